"""Redacts text, and screens JSON for anything that may need redaction."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any
from urllib.parse import unquote_plus

from skillway.secret_detection import cards, pairs, sentences
from skillway.secret_detection.assignments import find_assignments
from skillway.secret_detection.budget import CHARACTERS_PER_CHECK, Budget, BudgetExceededError
from skillway.secret_detection.formats import FORMATS, find_format
from skillway.secret_detection.numbers import NUMBER_CANDIDATES
from skillway.secret_detection.patterns import Span, compile_set
from skillway.secret_detection.terms import (
    CHINESE_NUMBER_HOLDERS,
    NUMBER_HOLDERS,
    TERMS,
    expand_separators,
)

type Finder = Callable[[str, Budget], Iterable[Span]]

REDACTION_PLACEHOLDER = "[withheld]"
MAX_PERCENT_DECODINGS = 2
_PERCENT_ESCAPE = "%[0-9A-Fa-f]{2}"
_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200a\u200b\u200c\u200d\u202f\u2060\u3000\ufeff"
_DASHES = "\u00ad\u2010\u2011\u2012\u2013\u2212"
_DIGIT_ZEROS = (0x660, 0x6F0, 0x966)
# Each character maps to one character, so a span in the result is a span in the original.
_TO_ASCII = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **{zero + digit: ord("0") + digit for zero in _DIGIT_ZEROS for digit in range(10)},
    **dict.fromkeys(map(ord, _SPACES + "\t"), ord(" ")),
    **dict.fromkeys(map(ord, _DASHES), ord("-")),
}


def is_possibly_sensitive(content: bytes) -> bool:
    """Screen `content`, UTF-8 text or JSON, in one pass. False means that it needs no redaction."""
    return _compile_screen().Match(content) is not None


def redact_text(text: str, credential: str = "", budget: Budget | None = None) -> str:
    """Replace each sensitive value in `text`, and `credential`, which may have any format."""
    if credential:
        text = text.replace(credential, REDACTION_PLACEHOLDER)
    if not is_possibly_sensitive(text.encode(errors="replace")):
        return text
    try:
        return _redact_encodings(text.encode(errors="replace").decode(), budget or Budget())
    except BudgetExceededError:
        return REDACTION_PLACEHOLDER


def _redact_encodings(text: str, budget: Budget) -> str:
    """Redact `text`, and return it percent-decoded if decoding reveals another value."""
    redacted = _redact_spans(text, budget)
    decoded = redacted
    for _ in range(MAX_PERCENT_DECODINGS):
        if not re.search(_PERCENT_ESCAPE, decoded):
            break
        decoded = unquote_plus(decoded)
        candidate = _redact_spans(decoded, budget)
        if candidate.count(REDACTION_PLACEHOLDER) > decoded.count(REDACTION_PLACEHOLDER):
            redacted = candidate
            decoded = candidate
    return redacted


def has_sensitive_term(text: str) -> bool:
    """Return whether `text` mentions a secret or an identifier, with or without its value."""
    budget = Budget(len(text) * len(TERMS))
    return any(any(sentences.find_terms(text, budget, category)) for category in TERMS)


def _redact_spans(text: str, budget: Budget) -> str:
    budget.consume_checks(len(text) // CHARACTERS_PER_CHECK)
    normalized = text.translate(_TO_ASCII)
    pattern_set, finders = _compile_finders()
    indexes = pattern_set.Match(normalized) or ()
    fragments = []
    position = 0
    spans = [span for index in indexes for span in finders[index](normalized, budget)]
    spans += pairs.find_table_rows(text)  # `normalized` has no tabs.
    for start, end in sorted(spans):
        if start >= position:
            fragments += [text[position:start], REDACTION_PLACEHOLDER]
        position = max(position, end)
    return "".join(fragments) + text[position:]


@cache
def _compile_finders() -> tuple[Any, list[Finder]]:
    """Return a pattern set, and for each pattern the finder to run if that pattern matches."""
    finders: dict[str, Finder] = {
        cards.CANDIDATE: cards.find_cards,
        r"""[:=<]|(?:^|\s)-|[\[(]\\*["']""": find_assignments,
    }
    for value_format in FORMATS:
        finders[value_format.pattern] = partial(find_format, value_format=value_format)
    for label, pattern in sentences.get_label_patterns().items():
        finders[pattern] = partial(sentences.find_labeled_values, label=label)
    return compile_set(finders), list(finders.values())


@cache
def _compile_screen() -> Any:
    """Compile the screen, which must match all that a finder, name or number check can match."""
    separator = '[^A-Za-z0-9"]*'
    distinctive = "|".join((*(terms.distinctive for terms in TERMS.values()), "driver s licen"))
    short_terms = "|".join(terms.short for terms in TERMS.values())
    # A record has its own field "tokens", which must not match.
    distinctive = distinctive.replace("|token|", '|token(?:[^s]|s[^"]|$)|[^"]tokens|')
    chinese = "|".join((*(terms.chinese for terms in TERMS.values()), CHINESE_NUMBER_HOLDERS))
    digit_ranges = "".join(f"{chr(zero)}-{chr(zero + 9)}" for zero in _DIGIT_ZEROS)
    english = expand_separators(f"{distinctive}|{sentences.POSSIBLE_CODE}", separator)
    patterns = (
        f"(?i:{english})|{chinese}",
        f"(?:(?:^|[^A-Za-z])(?i:{short_terms})|{short_terms.title()}|[a-z](?:{short_terms.upper()}))s?(?:[^a-z]|$)",
        rf"(?i:(?:{NUMBER_HOLDERS}|key)s?)(?:[^A-Za-z_.]|\.[^A-Za-z]|$)",
        # An escape or a non-ASCII form could hide a match of any other pattern.
        rf"\\|\t|{_PERCENT_ESCAPE}|[０-９Ａ-Ｚａ-ｚ－．{digit_ranges}{_SPACES}{_DASHES}]",
        # An option in an argument vector, and a possible one-time code.
        r'","-[A-Za-z-]|"code":"?[0-9]{4}',
        r'"tokens":[\["]',
        pairs.MARKER_CANDIDATE,
        cards.CANDIDATE,
        *NUMBER_CANDIDATES,
        *(value_format.pattern for value_format in FORMATS),
    )
    return compile_set(["|".join(f"(?:{pattern})" for pattern in patterns)])
