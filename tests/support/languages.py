"""Detects English prose in text that should be Chinese."""

import re

CHINESE_HEADERS = {"Accept-Language": "zh-CN,zh;q=0.9,en;q=0.8"}

_CHINESE_CHARACTER = re.compile("[\u4e00-\u9fff]")
# Commands, JSON strings, template parameters, request lines and protocol terms are not prose.
_LITERAL = re.compile(
    r"`[^`]*`|\"[^\"]*\"|\{\w+\}|\b(GET|POST|PUT|DELETE) /\S*|trace id|Authorization: Bearer"
)
_ENGLISH_PROSE = re.compile(
    r"[A-Za-z]{2,}[,;:.]? [A-Za-z]{2,}|\b(?i:is|it|the|to|and|or|not|of|must)\b(?![-_])"
)


def has_chinese(text: str) -> bool:
    return _CHINESE_CHARACTER.search(text) is not None


def find_english_prose(text: str) -> str | None:
    """Return the first two consecutive English words or English function word in `text`."""
    match = _ENGLISH_PROSE.search(_LITERAL.sub("#", text.replace("confirm: true", "#")))
    return match[0] if match else None


def assert_chinese(*texts: str) -> None:
    for text in texts:
        assert has_chinese(text), text
        assert find_english_prose(text) is None, text
