"""Summarizes an upstream's JSON error, of any shape, as one line of text."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from skillway import json_codec
from skillway.errors import truncate_text
from skillway.secret_detection.text import redact_text
from skillway.untrusted_text import clean_upstream_text

MAX_FRAGMENT_COUNT = 40
MAX_LABEL_CHARACTERS = 80
MAX_ENVELOPE_DEPTH = 2

_MESSAGE_KEY = re.compile(
    r"(?i)(err(or)?[_-]?)?(msg|messages?|details?|description|summary)|errors?|title"
    r"|non_field_errors"
)
# The message keys that are also common names of a resource's fields.
_AMBIGUOUS_KEYS = ("title", "description", "summary", "message")
_ENVELOPE_ERROR_KEY = re.compile(r"(?i).*(msg|message|reason)|err(or|no|code|_).*")
_DEBUG_KEY = re.compile(r"(?i)(stack|back)[_-]?trace|traceback|debug|^(trace|sql)$")
# Beside a message these hold boilerplate or echoed input. Without one they may be rejected fields.
_BOILERPLATE_KEY = re.compile(
    r"(?i)stack|trace|^(exception|input|ctx|timestamp|instance|kind|apiVersion|@type"
    r"|(documentation_)?url|more_info)$"
)
_PROSE = re.compile(r"(?i)\s|[^\x00-\x7f]|^(required|invalid|missing|blank|taken)\.?$")


def summarize_error(body: Any) -> str:
    """Return the messages in `body`, then its other values as `path: value`, without secrets."""
    fragments = itertools.islice(_iter_fragments(body, ""), MAX_FRAGMENT_COUNT)
    return "; ".join(dict.fromkeys(fragments))


def select_error_fields(envelope: Any, depth: int = 0) -> dict[str, Any]:
    """Return the fields of a response `envelope` that describe an error, and not its data."""
    if not isinstance(envelope, dict) or depth > MAX_ENVELOPE_DEPTH:
        return {}
    fields = {
        key: value
        for key, value in envelope.items()
        if _ENVELOPE_ERROR_KEY.fullmatch(key) or (depth == 0 and _MESSAGE_KEY.fullmatch(key))
    }
    if any(fields.values()):
        return fields
    nested_fields = {key: select_error_fields(value, depth + 1) for key, value in envelope.items()}
    return {key: value for key, value in nested_fields.items() if value}


def parse_field_error(item: Any) -> tuple[str, str] | None:
    """Return the field and the reason of `item`, if it has a common format of a field error."""
    match item:
        case (
            {"loc": ["body" | "query" | "path" | "header" | "cookie", *path], "msg": str(reason)}
            | {"loc": [*path], "msg": str(reason)}
            | {"path": [*path], "message": str(reason)}
        ):
            return ".".join(map(str, path)), reason
        case (
            {"pointer": str(pointer), "detail": str(reason)}
            | {"source": {"pointer": str(pointer)}, "detail": str(reason)}
            | {"instancePath": str(pointer), "message": str(reason)}
        ):
            return pointer.lstrip("#/").replace("/", "."), reason
        case (
            {"name": str(name), "reason": str(reason)}
            | {"field": str(name), "message": str(reason)}
            | {"field": str(name), "defaultMessage": str(reason)}
            | {"path": str(name), "msg": str(reason)}
            | {"resource": str(), "field": str(name), "code": str(reason)}
        ):
            return name, reason
    return None


def _iter_fragments(value: Any, label: str, *, is_field_map: bool = False) -> Iterator[str]:
    """Yield the text in `value`, whose path is `label`. The keys of a field map are field names."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            field_error = parse_field_error(item)
            if field_error:
                yield from _iter_fragments(field_error[1], field_error[0])
            else:
                has_index = label and isinstance(item, dict)
                yield from _iter_fragments(item, f"{label}.{index}" if has_index else label)
    elif isinstance(value, dict):
        yield from _iter_object_fragments(value, label, is_field_map=is_field_map)
    elif value is not None:
        text = value if isinstance(value, str) else json_codec.encode(value).decode()
        text = clean_upstream_text(text)
        if text:
            yield _format_fragment(truncate_text(label, MAX_LABEL_CHARACTERS), text)


def _iter_object_fragments(
    fields: dict[str, Any], label: str, *, is_field_map: bool
) -> Iterator[str]:
    message_keys = {
        key
        for key, value in fields.items()
        if _MESSAGE_KEY.fullmatch(key)
        and not (key in _AMBIGUOUS_KEYS and (is_field_map or _is_text_list(value)))
    }
    for key in sorted(fields, key=lambda key: key not in message_keys):
        value = fields[key]
        if key in message_keys:
            yield from _iter_fragments(value, label, is_field_map=key == "errors")
        elif not (_DEBUG_KEY.search(key) or (message_keys and _BOILERPLATE_KEY.search(key))):
            yield from _iter_fragments(value, f"{label}.{key}" if label else key)


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _format_fragment(label: str, text: str) -> str:
    if not label:
        return redact_text(text)
    # Under a label such as `password`, prose is the field's error, and any other value its echo.
    if _PROSE.search(text):
        return f"{redact_text(label)}: {redact_text(text)}"
    return redact_text(f"{label}: {text}")
