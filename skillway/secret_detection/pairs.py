"""Finds values that an adjacent field names, as in `{"name": "DB_PASSWORD", "value": "…"}`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from skillway.secret_detection.names import (
    CACHED_NAME_COUNT,
    MAX_NAME_CHARACTERS,
    classify_name,
    is_sensitive_name,
    split_words,
)
from skillway.secret_detection.patterns import Span

MAX_LABEL_WORDS = 8
MAX_COLUMN_COUNT = 500
HEADER_KEYS = ("columns", "header", "headers", "fields", "keys", "names")
MARKER_CANDIDATE = r'(?i:"(?:is_?)?(?:sensitive|masked|secured?)":true)|"SecureString"|"kty":'
"""Screens JSON for the markers of a secret that contain no term."""
_SECRET_FLAG = re.compile(r"(?i)(?:is_?)?(?:secret|sensitive|masked|secured?)")
_PRIVATE_JWK_MEMBERS = ("d", "p", "q", "dp", "dq", "qi", "oth", "k")
_CHANGE_KEYS = ("from", "to", "old", "new", "before", "after", "previous", "current")
_DELIMITERS = ",;|\t"
_FIRST_TWO_LINES = re.compile(r"\s*+([^\n]{3,4096}+)\n([^\n]++)")
_COLUMN_NAME = re.compile(r"[\w .#()/-]{,64}")
_ONE_TIME_CODE = re.compile(r"\d{4,8}")
_NAME_KEY = re.compile(
    "(?:^| )(?:name|key|k|n|field|header|param|parameter|label|type|kind|id|var|variable|env"
    "|attribute|attr|property|path|option|setting|question)$|(?:名称?|键|字段|类型)$"
)
_VALUE_KEY = re.compile(
    "(?:^| )(?:values?|val|v|data|content|text|number|no|default|answer)$"
    "|^value (?!from|type)|(?:值|内容|号码)$"
)


def find_paired_names(fields: Mapping[str, Any]) -> dict[str, str]:
    """Map each key that holds a value to the sensitive name that another field gives it."""
    if "kty" in fields:
        return dict.fromkeys(_PRIVATE_JWK_MEMBERS, "private key")
    label = _find_label(fields)
    if label:
        value_keys = [key for key in fields if _classify_key(key) == "value"]
        # If the label is a type, as in a search for card payments, `from` and `to` are not values.
        if label not in (fields.get("type"), fields.get("kind")):
            value_keys += _CHANGE_KEYS
        return dict.fromkeys(value_keys, label)
    code = fields.get("code")
    is_numeric_code = isinstance(code, str | int) and _ONE_TIME_CODE.fullmatch(str(code))
    if is_numeric_code and any(map(_is_recipient_key, fields)):
        return {"code": "verification code"}
    return {}


def _find_label(fields: Mapping[str, Any]) -> str:
    """Return the most specific sensitive label in `fields`, or else "".

    An ambiguous `"type": "account"` must not take precedence over `"name": "DB_PASSWORD"`.
    """
    ambiguous_label = ""
    for key, value in fields.items():
        if value == "SecureString" or (value is True and _SECRET_FLAG.fullmatch(key)):
            return "secret"
        if isinstance(value, str) and _classify_key(key) == "name" and _is_label(value):
            if is_sensitive_name(value):
                return value
            ambiguous_label = ambiguous_label or value
    return ambiguous_label


def _is_recipient_key(key: str) -> bool:
    return key.lower().startswith(("phone", "mobile", "email"))


def find_sensitive_columns(header: object) -> set[int]:
    """Return the indexes of the sensitive names in a table's header row."""
    if not isinstance(header, list) or len(header) > MAX_COLUMN_COUNT:
        return set()
    names = (column.get("name") if isinstance(column, dict) else column for column in header)
    return {
        index
        for index, name in enumerate(names)
        if isinstance(name, str) and _is_label(name) and is_sensitive_name(name)
    }


def find_table_rows(text: str) -> Iterator[Span]:
    """Yield the rows of a CSV, TSV or Markdown table whose header has a sensitive name."""
    match = _FIRST_TWO_LINES.match(text)
    if not match:
        return
    header, first_row = match.groups()
    for delimiter in _DELIMITERS:
        # In prose, a space follows a comma.
        if ", " in header or not 0 < header.count(delimiter) <= first_row.count(delimiter):
            continue
        names = [cell.strip("\ufeff\"' \r") for cell in header.split(delimiter)]
        if all(map(_COLUMN_NAME.fullmatch, names)) and find_sensitive_columns(names):
            yield match.start(2), len(text)


def get_preceding_name(items: Sequence[Any], index: int) -> str:
    """Return the name that the previous item gives to `items[index]`, or else ""."""
    label = items[index - 1] if index else None
    if not (isinstance(label, str) and _is_label(label)):
        return ""
    if len(items) == 2 or label.startswith("-"):
        return label
    # A longer array may be a list of field names, so the item must not look like one.
    item = items[index]
    return "" if is_possible_field_name(item) or isinstance(item, dict | list) else label


def is_possible_field_name(item: object) -> bool:
    return isinstance(item, str) and re.fullmatch(r"[^\W\d]+", item.replace(" ", "_")) is not None


def _is_label(text: str) -> bool:
    if len(text) > MAX_NAME_CHARACTERS or text.count(" ") >= MAX_LABEL_WORDS or "=" in text:
        return False
    return classify_name(text) is not None


def _classify_key(key: str) -> Literal["name", "value"] | None:
    return _classify_bounded_key(key[-MAX_NAME_CHARACTERS:])


@lru_cache(CACHED_NAME_COUNT)
def _classify_bounded_key(key: str) -> Literal["name", "value"] | None:
    phrase = " ".join(split_words(key))
    if _VALUE_KEY.search(phrase):
        return "value"
    return "name" if _NAME_KEY.search(phrase) else None
