"""Classifies the names of fields, variables, headers and command-line options."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Literal

from skillway.secret_detection.terms import (
    CHINESE_NUMBER_HOLDERS,
    NUMBER_HOLDERS,
    TERMS,
    Category,
    expand_separators,
)

type NameKind = Literal[
    "secret", "identifier", "possible_key", "possible_identifier", "possible_flag"
]
"""For a `possible_` kind, sensitivity depends on the value: `key` may be an API key or a path."""

MAX_NAME_CHARACTERS = 128
"""Only this many trailing characters of a name are classified."""
CACHED_NAME_COUNT = 4096
MIN_KEY_CHARACTERS = 16

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-zñ]+|\d+|[^\W\dA-Za-z_]+")
_FLAG_PREFIX = re.compile(
    r"(?:is|has|requires?|enable|disable|allow|include|show|hide|max|min|remember|total) |是否"
)
_FLAG_VALUE = re.compile(
    r"(?i)[\d.-]*|.{,5}|always|(?:en|dis)abled?|required|optional|default|unknown|unlimited"
)
# A name that continues with one of these describes the value and does not hold it.
_METADATA = re.compile(
    r"\b(?:types?|kind|names?|ids?|ur[li]s?|endpoint|path|file|dir|arn|sid|ref|refs|policy|policies"
    r"|length|len|size|count|limit|usage|budget|used|enabled|disabled|required|supported|verified"
    r"|expir\w+|exp|ttl|timeout|lifespan|lifetime|age|at|date|time|status|state|format|mode|method"
    r"|methods|provider|scopes?|issuer|version|algorithm|alg|strength|attempts|country|brand"
    r"|holder|owner|label|description|prefix|settings|options|flow|flows|last (?:4|four)|index"
    r"|details|symbol|address|price|amount|balance|fee|rate|level|consent|domain|question|reason"
    r"|changed|updated|link|email|year|month|region|scheme|server|user|username|allowed)$"
    r"|^ (?:reset|change)$"
    r"|(?:类型|名称|长度|策略|规则|状态|时间|日期|有效期|次数|数量|开关|地址|姓名|额度)$"
)
# A short or overloaded term must end the name, unless only these words follow it.
_VALUE_SUFFIX = re.compile(
    r"(?: (?:\d+|values?|val|numbers?|num|nbr|no|codes?|hash|data|string|str|text|raw|plain|hex|pem"
    r"|b|base|json|list|header|new|old|current|confirm|confirmation|again|digits|encrypted|enc"
    r"|prod|production|dev|test|live|staging|input|basic|info|config|v|(?:for|of) .*)|[码号]+)*"
)
_NON_SENSITIVE = re.compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|scroll|sync|delta"
    r"|skip|marker|offset|resume|resumption|idempoten\w+|dedup\w*|deduplication|client request"
    r"|\b(?:start|starting|end|before|after|forward|backward|eos|bos|pad|unk|sep|cls|mask|stop|per"
    r"|first|last|input|output|prompt|completion|design))(?: ?token)"
    r"|(?:boarding|day|season|bus|first|second|multi|single|render|map|drop) pass\b|\bmap pin\b"
    r"|(?:order|ticket|tracking|product|item|invoice|booking|transaction) id (?:number|num|no)"
    r"|(?:分页|翻页|下一页|幂等)令牌"
)
_SECRET_TOKENS = re.compile(r"(?:api|access|auth|refresh|bearer|session|id|oauth) ?tokens$")
_NON_SENSITIVE_KEY = re.compile(
    r"\b(?:sort|partition|primary|foreign|range|hash|row|shard|cache|lookup|group|idempoten\w+"
    r"|dedup\w*|public|pub|publishable|object|s 3|file|project|issue|routing|message|start|next"
    r"|page|evaluated|translation|i 18 n|order|item|record|unique|index) keys?$"
)
_OVERLOADED_TERMS = frozenset(("token", "cookie", "authorization", "authorisation"))
_NUMBER_HOLDER = re.compile(rf"(?:\b(?:{NUMBER_HOLDERS})s?|{CHINESE_NUMBER_HOLDERS})$")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_KEY_CHARACTERS = re.compile(r"[A-Za-z0-9+/=_-]+")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_LONG_NUMBER = re.compile(r"\d(?:[ -]?\d){7,33}(?:\.0+)?")


def is_sensitive_name(name: str) -> bool:
    """Return whether a field called `name` holds a secret or a financial or government id."""
    return classify_name(name) in ("secret", "identifier")


def is_secret_name(name: str) -> bool:
    """Return whether a field called `name` holds a secret, which may have any format."""
    return classify_name(name) == "secret"


def is_sensitive_field(name: str, value: str) -> bool:
    """Return whether the scalar `value` is sensitive under `name`, which may be ambiguous."""
    match classify_name(name):
        case "possible_key":
            return is_random_key(value)
        case "possible_identifier":
            return _LONG_NUMBER.fullmatch(value) is not None
        case "possible_flag":
            return _FLAG_VALUE.fullmatch(value) is None
        case kind:
            return kind is not None


def is_random_key(value: str) -> bool:
    """Return whether `value` looks generated, and is not a UUID, a path or a slug."""
    if len(value) < MIN_KEY_CHARACTERS or not _KEY_CHARACTERS.fullmatch(value):
        return False
    if _UUID.search(value) or ("/" in value and value == value.lower()):
        return False
    return any(not (run.isalpha() or run.isdigit()) for run in _ALPHANUMERIC_RUN.findall(value))


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, in any case style."""
    normalized = unicodedata.normalize("NFKC", name[-MAX_NAME_CHARACTERS:])
    return [word.lower() for word in _WORD.findall(normalized)]


def classify_name(name: str) -> NameKind | None:
    return _classify_bounded_name(name[-MAX_NAME_CHARACTERS:])


@lru_cache(CACHED_NAME_COUNT)
def _classify_bounded_name(name: str) -> NameKind | None:
    phrase = " ".join(split_words(name))
    kind = _classify_phrase(phrase)
    if _FLAG_PREFIX.match(phrase):  # `enable_password` is a flag, or a network device's password.
        return "possible_flag" if kind == "secret" else None
    return kind


def _classify_phrase(phrase: str) -> NameKind | None:
    phrase = _NON_SENSITIVE.sub("", phrase)
    if phrase.endswith("client token"):  # An idempotency token in some APIs, a secret in others.
        return "possible_key"
    if _SECRET_TOKENS.search(phrase):
        return "secret"
    for category, pattern in _compile_terms().items():
        if any(_is_value_reference(match, phrase) for match in pattern.finditer(phrase)):
            return "identifier" if category == "identifier" else "secret"
    if _NUMBER_HOLDER.search(phrase):
        return "possible_identifier"
    if phrase.endswith(("key", "keys", "tokens")) and not _NON_SENSITIVE_KEY.search(phrase):
        return "possible_key"
    return None


def _is_value_reference(match: re.Match[str], phrase: str) -> bool:
    """Return whether the words after the matched term still refer to the value itself."""
    suffix = phrase[match.end() :]
    if match[0] == "tokens":
        return False
    if _VALUE_SUFFIX.fullmatch(suffix):
        return True
    if match["short"] or match[0] in _OVERLOADED_TERMS:
        return False
    if suffix == " id":  # The id of a stored card is a reference; a passport's is its number.
        return match[0].endswith(("passport", "license", "licence", "security", "insurance"))
    is_qualifier = suffix.startswith((" for ", " of "))
    return is_qualifier or not _METADATA.search(suffix)


@cache
def _compile_terms() -> dict[Category, re.Pattern[str]]:
    patterns = {}
    for category, terms in TERMS.items():
        distinctive = expand_separators(terms.distinctive.replace("er's", "er s"), " ?")
        # `valid number` ends in `id number`, so only secrets may end a longer word.
        boundary = r"\b" if category == "identifier" else ""
        patterns[category] = re.compile(
            rf"{boundary}(?:{distinctive})(?:s|hash|value|number|no|num)?\b"
            rf"|\b(?P<short>{terms.short})s?\b|{terms.chinese}"
        )
    return patterns
