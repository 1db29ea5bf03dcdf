"""Rewrites a `pattern` in the regular expression syntax that every client and provider compiles.

The gateway compiles patterns with Rust's `regex`, MCP clients with JavaScript's `u` flag or with
Python's `re`, and OpenAI rejects a request with a pattern that Python cannot compile.
"""

import functools
import re
from typing import Any

import re2

MAX_PATTERN_CHARACTERS = 2000

_ESCAPE = r"\\(?:[xu]\{[0-9A-Fa-f]{1,4}\}|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|.)"
_TOKEN = re.compile(
    rf"(?P<escape>{_ESCAPE})"
    r"|(?P<set>\[\^?(?:\\.|[^\\\[\]])+\])"
    r"|(?P<group>\((?:\?:|\?P?<\w+>)?)"
    r"|(?P<quantifier>(?:[*+?]|\{[0-9]{1,9}(?:,[0-9]{0,9})?\})\??)"
    r"|(?P<literal>[^\\\[\](){}*+?^$|]+|.)",
    re.DOTALL,
)
_ESCAPE_SEQUENCE = re.compile(_ESCAPE, re.DOTALL)
# Rust reads these as set operations or an empty set, and JavaScript as a range from a class.
_AMBIGUOUS_SET = re.compile(r"&&|--|~~|\|\||^\[\^\]|\\[dDwWsS]-[^\]]")
_PORTABLE_ESCAPES = frozenset("dDwWsSfnrtv^$\\.*+?()[]{}|/")
_ANCHOR_BY_ESCAPE = {r"\A": "^", r"\z": "$", r"\b": r"\b", r"\B": r"\B"}
_UNREPEATABLE_TOKENS = frozenset(("", "^", "$", "|", "(", "(?:", r"\b", r"\B"))


class _NotPortableError(Exception):
    pass


@functools.lru_cache(4096)
def convert_pattern(pattern: str) -> str | None:
    """Return the portable equivalent of `pattern`, which Rust compiles, or None if it has none."""
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        return None
    tokens = []
    can_repeat = False
    try:
        for match in _TOKEN.finditer(pattern):
            is_quantifier = match.lastgroup == "quantifier"
            if is_quantifier and not can_repeat:  # Such as the flag `(?i)`, or `a**`.
                return None
            token = _convert_token(match.lastgroup, match[0])
            can_repeat = not is_quantifier and token not in _UNREPEATABLE_TOKENS
            tokens.append(token)
    except _NotPortableError:
        return None
    return "".join(tokens)


def matches_pattern(portable_pattern: str, name: str) -> bool:
    """Return whether `name` matches `portable_pattern`, in linear time."""
    compiled = _compile_pattern(portable_pattern)
    return compiled is not None and compiled.search(name.encode()) is not None


@functools.lru_cache(256)
def _compile_pattern(portable_pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    pattern = re.sub(r"(?<!\\)\\u(\w{4})", r"\\x{\1}", portable_pattern)
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error:  # RE2 has a lower limit on repetition counts.
        return None


def _convert_token(kind: str | None, token: str) -> str:
    match kind:
        case "escape":
            return _ANCHOR_BY_ESCAPE.get(token) or _convert_escape(token)
        case "set" if not _AMBIGUOUS_SET.search(token):
            return _ESCAPE_SEQUENCE.sub(_convert_set_escape, token)
        case "group":
            return token if token == "(?:" else "("
        case "literal" if token in ("]", "}"):
            return f"\\{token}"
        case "literal" | "quantifier" if token not in ("[", "{"):
            return token
    raise _NotPortableError


def _convert_set_escape(match: re.Match[str]) -> str:
    return match[0] if match[0] == r"\-" else _convert_escape(match[0])


def _convert_escape(escape: str) -> str:
    character = escape[1]
    if escape[2:3] == "{":
        return f"\\u{escape[3:-1]:0>4}"
    if len(escape) > 2 or character in _PORTABLE_ESCAPES:
        return escape
    if character.isalnum() or character in "<>":  # Such as `\p{Han}`, or a word boundary.
        raise _NotPortableError
    # With the `u` flag, JavaScript rejects an unnecessary escape.
    return f"\\x{ord(character):02x}" if character in "&~" else character
