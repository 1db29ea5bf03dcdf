"""Finds the value that a term labels in an English or Chinese sentence."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Literal

from skillway.secret_detection import words
from skillway.secret_detection.budget import Budget
from skillway.secret_detection.names import classify_name, is_random_key
from skillway.secret_detection.patterns import Span, compile_pattern
from skillway.secret_detection.terms import (
    CHINESE_NUMBER_HOLDERS,
    NUMBER_HOLDERS,
    TERMS,
    Category,
    expand_separators,
)

type Label = Category | Literal["number_holder", "possible_key", "possible_code"]

MAX_DISTANCE_TOKENS = 10
"""The maximum number of tokens after a term that are searched for its value."""
MAX_CHINESE_GAP_CHARACTERS = 12
MAX_CHINESE_CLAUSE_CHARACTERS = 30
WINDOW_CHARACTERS = 400
MAX_LINK_CHARACTERS = 50
NEARBY_CHARACTERS = 80
MIN_SEED_WORDS = 6
POSSIBLE_CODE = r"(?:my|your|the|with|enter|entered|got|2 fa|mfa) code|\b2 fa\b"

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(
    rf"""(?P<quoted>"[^"]+"|(?<!\w)'[^']+'|`[^`]+`|“[^”]+”|「[^」]+」)|(?P<cjk>[{_CJK}]+)"""
    r"|(?P<number>[A-Z]{0,3} ?(?<![^\sA-Z])\d++(?:[ -]\d++)++(?![!-+/-9<->@-~])"
    r"|\d++(?:[ -]\d++)++(?![!-+/-9<->@-~]))"
    rf"|(?P<punctuation>[,.;:=?!()#。、—>-]+(?![!-~])|[,:=(#。、])"
    rf"|[^\s{_CJK}。、]*[^\s{_CJK}。、,.;:?!)]"
)
_CONNECTORS = frozenset(("is", "was", "are", "to", "as", "be", "from", "it's", "its", ":", "="))
_COPULAS = frozenset(("is", "was", ":", "="))
_FILLERS = frozenset(
    ("number", "numbers", "no", "num", "code", "id", "now", "still", "just", "value", "of", "'s")
)
_PREPOSITIONS = frozenset(("for", "of", "on", "to", "in", "at"))
_CHINESE_CONNECTOR = re.compile(r"(?:是|为|為|改成|换成|设成|[はの는은])$")
_CHINESE_OTHER_SUBJECT = re.compile(
    "订单|单号|手机|电话|用户|[账帐][号户]|邮箱|工号|编号|尾号|后四位|金额|额度|错误|报错|提示|工单"
    "|发[到送给至]|的号码"
)
_CHINESE_VALUE = re.compile(
    r"(?:就?是|改成|改为|设为|设置为|设置成)(?!.*(?:什么|多少|啥|不|错|对|否|几|怎|哪|正确|吗|呢|谁|的|了|"
    r"新|一个|一样|别|其他|空|必|默认|位))(.{2,})|(?:是|为)?([零〇一二三四五六七八九幺]{4,})"
)
_LINK_TO_TERM = re.compile(
    r"(?:,? (?:is|as|was|for|that's|which is) (?:my|the|your|our|his|her|a) "
    rf"(?:[A-Za-z-]+ ){{0,2}}| ?[就即]?[是为][我你您][{_CJK}]{{0,6}})$",
    re.IGNORECASE,
)
_DATE_OR_MEASURE = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?(?:/\d{2,4})?|\d\d?:\d\d\w*|[$€£¥][\d,.]+|\d+\.\d\d?"
    r"|\d{1,3}(?:st|nd|rd|th|am|pm|x|s|h|%|-[a-z-]+)|2fa|oauth2?|v\d[\d.]*|https?://\S+"
    r"|[\w.+-]+@[\w-]+\.[a-z.]+|[a-z]+(?:[-/'’][a-z]+)+|\[withheld\]\S*",
    re.IGNORECASE,
)
_GROUPED_CODE = re.compile(r"[A-Z]{4,6}(?:-[A-Z]{4,6})+|[a-z]{4}(?:-[a-z]{4}){2,}")
_CLAUSE_BREAK = re.compile(r"[,.?;。]| (?:and|but|if|it|that|what)\b")
_PLAIN_WORDS = re.compile(r"[A-Za-z'’-]+(?: [A-Za-z'’-]+)*")
_CHANGE_VERB = re.compile(r"\b(?:chang|set|reset|updat|switch)\w*(?: \w+){0,3} $")
_SEND_VERB = re.compile(r"\b(?:send|sent|resend|resent|text|mail|email|deliver)(?: \w+){0,3} $")
_FINANCIAL_PRODUCT = re.compile(r"(?:credit|debit|bank|checking|savings).(?:card|account)s?|.+卡")
_CHINESE_MOBILE_NUMBER = re.compile(r"1[3-9]\d{9}")
_TYPICAL_VALUES = {
    # A token with a letter, a digit and a symbol.
    "password": re.compile(
        r"(?<![!#-&*-~])(?=[\w!#$%&*@^.-]{0,40}[A-Za-z])(?=[\w!#$%&*@^.-]{0,40}\d)"
        r"(?=\w{1,40}[!#$%*@^])[\w!#$%&*@^.-]{6,}+(?![/:=])",
        re.ASCII,
    ),
    "code": re.compile(r"(?<![\w#$€£¥.,+-])\d{6}(?![\w-]|[.,]\d)", re.ASCII),
}
_UNIT = re.compile(r" ?(?:times|days|dollars|euros|pounds|usd|eur|char|digits|[次元块位天年])")
_FOLLOWING_VERB = re.compile(
    r" (?:does|did|is|was|has|won['’]?t|no longer|not|stopped|fail|keeps|works|expired|got|gets"
    r"|to (?:log|sign|connect|access))"
)
_SEED_WORDS = re.compile(
    rf"(?:(?:\d\d?[.)] ?)?[A-Za-z]{{3,8}}\b[,\s]*){{{MIN_SEED_WORDS},}}"
    rf"|(?:[{_CJK}][ ,、]+){{{MIN_SEED_WORDS},}}[{_CJK}]?"
)
_OVERLOADED_TERMS = frozenset(("pass", "secret", "cookie", "auth", "authorization", "bearer"))
_MIN_DIGITS = {"identifier": 5, "number_holder": 8, "code": 3, "possible_code": 6}


@dataclass(frozen=True)
class Mention:
    label: Label
    term: str
    is_changed: bool
    """Whether "to" introduces a new value, as in "change my password to"."""
    is_sent: bool
    """Whether "to" introduces a recipient, as in "send the code to"."""


@cache
def get_label_patterns() -> dict[Label, str]:
    patterns: dict[Label, str] = {
        category: _create_pattern(f"{terms.distinctive}|{terms.short}", terms.chinese)
        for category, terms in TERMS.items()
    }
    patterns["password"] += "|pass(?:word|wd)"
    patterns["number_holder"] = _create_pattern(NUMBER_HOLDERS, CHINESE_NUMBER_HOLDERS)
    patterns["possible_key"] = _create_pattern("key")
    patterns["possible_code"] = _create_pattern(POSSIBLE_CODE)
    return patterns


def _create_pattern(english: str, chinese: str = "") -> str:
    pattern = rf"(?i)(?:\b|_)(?:{expand_separators(english, '[ _.-]?')})s?"
    return f"{pattern}|{chinese}" if chinese else pattern


def find_terms(text: str, budget: Budget, label: Label) -> Iterator[Span]:
    for match in compile_pattern(get_label_patterns()[label], longest_match=True).finditer(text):
        budget.consume_checks()
        start, end = match.span()
        is_word_prefix = text[end - 1].isascii() and re.match("[A-Za-z_]", text[end : end + 1])
        if not is_word_prefix and not _is_non_sensitive_term(text, start, end):
            yield start, end


def _is_non_sensitive_term(text: str, start: int, end: int) -> bool:
    """Return whether the term is not sensitive, as in "page token", "100 tokens" or "bus pass"."""
    if not text[start:end].lower().endswith(("token", "tokens", "pass", "id number")):
        return False
    qualifier = re.findall(r"[A-Za-z]*[ -]?$", text[max(0, start - 20) : start])[0]
    kind = classify_name(qualifier + text[start:end])
    is_count = kind == "possible_key" and text[start:end].lower().endswith("tokens")
    return is_count or kind in (None, "possible_flag")


def find_labeled_values(text: str, budget: Budget, label: Label) -> Iterator[Span]:
    for start, end in find_terms(text, budget, label):
        window = text[end : end + WINDOW_CHARACTERS]
        if label == "seed":
            spans = _find_seed_words(window)
        else:
            spans = _find_values_after(window, _create_mention(text, (start, end), label))
        for value_start, value_end in spans:
            # The value may continue past the window.
            is_truncated = value_end == WINDOW_CHARACTERS
            yield end + value_start, len(text) if is_truncated else end + value_end
        span = _find_value_before(text, start, label)
        if span:
            yield span
        yield from _find_nearby_values(text, (start, end), label)


def _find_nearby_values(text: str, term: Span, label: Label) -> Iterator[Span]:
    """Yield the values near `term` whose format is typical of `label`, regardless of grammar."""
    pattern = _TYPICAL_VALUES.get(label)
    if not pattern:
        return
    start = max(0, term[0] - NEARBY_CHARACTERS)
    for match in pattern.finditer(text, start, term[1] + NEARBY_CHARACTERS):
        preceding_text = text[max(0, match.start() - 20) : match.start()].lower()
        has_other_subject = _CHINESE_OTHER_SUBJECT.search(preceding_text[-5:]) or any(
            word in words.OTHER_SUBJECTS for word in re.findall("[a-z]+", preceding_text)[-2:]
        )
        is_complete = not re.match("[A-Za-z0-9]", text[match.end() : match.end() + 1])
        if is_complete and not (has_other_subject or _DATE_OR_MEASURE.fullmatch(match[0])):
            yield match.span()


def _create_mention(text: str, span: Span, label: Label) -> Mention:
    term = text[span[0] : span[1]].lower().strip("_")
    preceding_text = text[max(0, span[0] - MAX_LINK_CHARACTERS) : span[0]].lower()
    if label == "identifier" and _FINANCIAL_PRODUCT.fullmatch(term):
        label = "number_holder"  # A short number after "credit card" is an amount.
    return Mention(
        label,
        term,
        is_changed=_CHANGE_VERB.search(preceding_text) is not None,
        is_sent=_SEND_VERB.search(preceding_text) is not None,
    )


def _find_value_before(text: str, term_start: int, label: Label) -> Span | None:
    """Find the value in a sentence such as "482913 is your verification code"."""
    link = _LINK_TO_TERM.search(text, max(0, term_start - MAX_LINK_CHARACTERS), term_start)
    if not link:
        return None
    start = max(0, link.start() - WINDOW_CHARACTERS)
    reversed_value = re.match("[!-~]+", text[start : link.start()][::-1])
    if reversed_value and _has_value_form(reversed_value[0][::-1], label):
        return link.start() - reversed_value.end(), link.start()
    return None


def _find_seed_words(window: str) -> Iterator[Span]:
    for match in _SEED_WORDS.finditer(window):
        matched_words = match[0].lower().split()
        if sum(map(words.is_common_word, matched_words)) * 3 <= len(matched_words):
            yield match.span()


def _find_values_after(window: str, mention: Mention) -> Iterator[Span]:
    """Yield the values that directly follow the term, or follow a connector such as "is"."""
    label = mention.label
    connectors = _CONNECTORS - {"to"} if mention.is_sent else _CONNECTORS
    clause_break = _CLAUSE_BREAK.search(window)
    clause_end = clause_break.start() if clause_break else len(window)
    previous_word = ""
    expects_value = True
    is_qualified = False  # Within a phrase such as "for account 7".
    has_value = False
    for token in islice(_TOKEN.finditer(window), MAX_DISTANCE_TOKENS):
        word = token[0].lower().strip()
        # Only the term's own clause introduces a plain word.
        accepts_plain_word = expects_value and token.start() <= clause_end
        if token["cjk"]:
            clause = word[:MAX_CHINESE_CLAUSE_CHARACTERS]
            value = _CHINESE_VALUE.search(clause) if label in ("password", "code") else None
            if value:
                yield token.start() + value.start(value.lastindex or 0), token.end()
            if clause != word or (_CHINESE_OTHER_SUBJECT.search(word) and not has_value):
                return
            expects_value = _can_precede_chinese_value(word, label)
            word = "is" if _CHINESE_CONNECTOR.search(word) else word
        elif (
            expects_value
            and _has_value_form(token[0], label)
            and not _UNIT.match(window, token.end())
        ):
            has_value = True
            yield token.span()
        elif accepts_plain_word and (
            end := _find_plain_value(window, token, mention, previous_word)
        ):
            yield token.start(), end
            return
        elif word in words.OTHER_SUBJECTS and not is_qualified and (previous_word or word != "id"):
            return
        else:
            ends_sentence = word in (".", "?", "。") and previous_word != "no"
            is_filler = word in _FILLERS or (bool(token["punctuation"]) and not ends_sentence)
            continues_list = has_value and word in ("and", "or")
            expects_value = word in connectors or (expects_value and (is_filler or continues_list))
            ends_phrase = bool(token["punctuation"]) or word in ("and", "but")
            is_qualified = word in _PREPOSITIONS or (is_qualified and not ends_phrase)
        previous_word = word


def _can_precede_chinese_value(gap: str, label: Label) -> bool:
    if _CHINESE_CONNECTOR.search(gap):
        return True
    return len(gap) <= (2 if label == "number_holder" else MAX_CHINESE_GAP_CHARACTERS)


def _has_value_form(token: str, label: Label) -> bool:
    """Return whether `token` has the form of a value, as opposed to a word, date or amount."""
    is_quoted = token[0] in "\"'`“「"
    value = token.strip("\"'`“”「」 ")
    if label in ("code", "key", "password") and _GROUPED_CODE.fullmatch(value):
        return True
    if _DATE_OR_MEASURE.fullmatch(value):
        return False
    if label == "possible_key":
        return is_random_key(value)
    digit_count = sum(map(str.isdigit, value))
    if label in ("number_holder", "possible_code"):
        if _CHINESE_MOBILE_NUMBER.fullmatch(value):  # A common login name.
            return False
        return digit_count >= _MIN_DIGITS[label] and re.fullmatch(r"[\d .-]+", value) is not None
    if label == "identifier":
        return digit_count >= _MIN_DIGITS[label] or (digit_count >= 3 and len(value) >= 9)
    if label == "code":
        is_grouped = re.fullmatch(r"[A-Z0-9]{4,}(?:-[A-Z0-9]{4,})+|\w{6,}", value) is not None
        return digit_count >= _MIN_DIGITS[label] or (
            is_grouped and (digit_count > 0 or "-" in value)
        )
    if len(value) < (3 if label == "password" else 6):
        return False
    has_symbol = re.search(r"[a-z][A-Z].*[A-Z]|\w[!@#$%^&*+_~]|^[!@#$%^&*]\w", value) is not None
    if label == "password":
        has_symbol = has_symbol or re.search("[a-z]{2}[A-Z]", value) is not None
    return digit_count > 0 or has_symbol or (is_quoted and not words.is_common_word(value))


def _find_plain_value(
    window: str, token: re.Match[str], mention: Mention, previous_word: str
) -> int | None:
    """Return the end index of a value that consists of plain words, if one starts at `token`."""
    clause = _PLAIN_WORDS.match(window, token.start())
    if not clause or mention.label not in ("password", "key", "code"):
        return None
    clause_words = re.split("[ -]", clause[0].lower().replace("’", "'"))
    if len(clause_words) >= 4 and words.NUMBER_WORDS.issuperset(clause_words[:4]):
        return clause.end()
    if mention.term == "pass" or len(token[0]) < 4:
        return None
    is_uncommon_word = not words.is_common_word(clause_words[0]) and "'" not in clause_words[0]
    is_last_word = clause.end() <= token.end()
    if previous_word in _COPULAS or (previous_word in ("to", "as") and mention.is_changed):
        if mention.label == "code" or mention.term in _OVERLOADED_TERMS:
            # "The secret is fresh basil" has more than one word.
            return token.end() if is_uncommon_word and is_last_word else None
        has_common_word = any(map(words.is_common_word, clause_words[1:4]))
        is_passphrase = len(clause_words) >= 4 and not has_common_word
        return max(clause.end(), token.end()) if is_uncommon_word or is_passphrase else None
    if (
        previous_word
        or mention.label != "password"
        or mention.term.endswith("s")
        or not is_uncommon_word
    ):
        return None
    return token.end() if is_last_word or _FOLLOWING_VERB.match(window, token.end()) else None
