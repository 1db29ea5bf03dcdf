"""Finds values assigned to sensitive names in text: `KEY=value`, JSON, XML, YAML and options."""

import re
from collections.abc import Iterator

from skillway.secret_detection.budget import Budget
from skillway.secret_detection.names import (
    classify_name,
    is_sensitive_field,
    is_sensitive_name,
    split_words,
)
from skillway.secret_detection.patterns import Span

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,128}+)"
_QUOTE = r"""(?:\\{0,7}["'])"""
_PREFIXES = (
    re.compile(rf"{_NAME}{_QUOTE}?\]?[ \t]{{0,40}}(?:=>|:=|[:=])\s{{0,40}}"),
    re.compile(r"(?<![\w-])--?(?P<name>[A-Za-z][\w.-]{0,127}+) {1,8}(?!-)"),
    re.compile(r"<(?P<name>[\w.:-]{1,128}+)(?: [^<>]{0,200})?>\s{0,40}"),
    # A name and its value as separate attributes, or as the two items of an array.
    re.compile(
        rf"{_NAME}{_QUOTE}?[\s,;]{{1,40}}{_QUOTE}?(?i:value){_QUOTE}? {{0,8}}[:=] {{0,8}}",
    ),
    re.compile(rf"[\[(]{_QUOTE}(?P<name>[\w.-]{{1,128}}+){_QUOTE}, {{0,8}}"),
)
# A value with no closing delimiter extends to the end of the text.
_DELIMITED_VALUE = re.compile(
    r"""\\+"(?:[^\\]|\\++(?!"))*+(?:\\+")?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
    r"|\[[^\]]*+\]?|\{[^}]*+\}?",
    re.DOTALL,
)
_BARE_VALUE = re.compile(
    r"(?i:(?:bearer|basic|token|digest|bot|apikey) +)?"
    r"(?:\d{1,6}(?: \d{1,6})++(?![^\s,;.])|(?:(?![&;][\w.-]{1,40}=|</)\S)++)"
)
_LINE = re.compile(r"[^\r\n]*+")
_ELEMENT_CONTENT = re.compile(r"<!\[CDATA\[[^\]]*+|[^<]*+")
_SCALAR = re.compile(r"""[\\"']{0,8}(\d[\d -]{6,40}\d(?!\w)|[\w+/=-]{1,256})""", re.ASCII)
_EMPTY_VALUE = re.compile(r"""(?i:true|false|null|none|""|'')[,;.}\]]*""")
_MULTIWORD_NAMES = frozenset(("cookie", "authorization", "mnemonic", "phrase", "passphrase"))


def find_assignments(text: str, budget: Budget) -> Iterator[Span]:
    for prefix in _PREFIXES:
        position = 0
        while match := prefix.search(text, position):
            position = match.end()
            if classify_name(match["name"]) is None:
                continue
            budget.consume_checks()
            span = _find_value(text, match)
            if span:
                position = span[1]
                yield span


def _find_value(text: str, prefix: re.Match[str]) -> Span | None:
    name = prefix["name"]
    start = prefix.end()
    if not is_sensitive_name(name):
        scalar = _SCALAR.match(text, start)
        return scalar.span(1) if scalar and is_sensitive_field(name, scalar[1]) else None
    value = _DELIMITED_VALUE.match(text, start) or _get_value_pattern(prefix).match(text, start)
    if not (value and value[0]) or _EMPTY_VALUE.fullmatch(value[0]):
        return None
    return value.span()


def _get_value_pattern(prefix: re.Match[str]) -> re.Pattern[str]:
    if prefix[0].startswith("<"):
        return _ELEMENT_CONTENT
    is_multiword = ":" in prefix[0] and split_words(prefix["name"])[-1] in _MULTIWORD_NAMES
    return _LINE if is_multiword else _BARE_VALUE
