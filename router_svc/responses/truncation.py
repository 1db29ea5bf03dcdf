"""Splits a JSON value losslessly, between list items or fields, or inside long strings."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import UNSET

from router_svc.responses.sanitizer import JsonPath
from skillway import json_codec
from skillway.errors import Problem
from skillway.untrusted_text import CLOSE_MARKER, OPEN_MARKER
from skillway_common.server.batches import split_into_batches

MIN_FIELD_CHARACTERS = 60
"""A field gets at least this many characters, or is deferred to the remainder."""
MAX_OMISSIONS = 3


def get_json_length(value: object) -> int:
    """Return the length of `value` in characters of compact JSON."""
    text = json_codec.encode(value)
    return len(text) if text.isascii() else len(text.decode())


def split_value(
    value: Any, max_length: int, omissions: dict[str, str], path: JsonPath = ()
) -> tuple[Any, Any]:
    """Split `value` into a head of at most `max_length` characters and a remainder.

    The remainder has the same shape as `value`, and is UNSET if the head is complete. The head is
    never empty, so repeated splitting terminates. `omissions` receives a description of the
    remainder for each truncated path.
    """
    if isinstance(value, list) and value:
        return _split_list(value, max_length, omissions, path)
    if isinstance(value, dict) and value:
        return _split_object(value, max_length, omissions, path)
    if isinstance(value, str) and get_json_length(value) > max_length:
        return _split_text(value, max_length, omissions, path)
    return value, UNSET


def iter_chunks(value: Any, max_length: int) -> Iterator[Any]:
    """Yield `value` in chunks of its own shape and of about `max_length`, in one pass."""
    if isinstance(value, str):
        prefix, text, suffix = _split_markers(value)
        yield from (
            prefix + text[offset : offset + max_length] + suffix
            for offset in range(0, len(text) or 1, max_length)
        )
    elif isinstance(value, list) and value:
        chunks = (chunk for item in value for chunk in _chunk_if_oversized(item, max_length))
        yield from split_into_batches(chunks, get_json_length, max_bytes=max_length)
    elif isinstance(value, dict) and value:
        small_fields = {
            key: item for key, item in value.items() if get_json_length(item) <= max_length
        }
        yield from map(
            dict, split_into_batches(small_fields.items(), get_json_length, max_bytes=max_length)
        )
        for key in (key for key in value if key not in small_fields):
            yield from ({key: chunk} for chunk in iter_chunks(value[key], max_length))
    else:
        yield value


def _chunk_if_oversized(value: Any, max_length: int) -> Iterable[Any]:
    return [value] if get_json_length(value) <= max_length else iter_chunks(value, max_length)


def _split_markers(text: str) -> tuple[str, str, str]:
    """Return the opening marker, the content and the closing marker of `text`."""
    if text.startswith(OPEN_MARKER) and text.endswith(CLOSE_MARKER):
        return OPEN_MARKER, text[len(OPEN_MARKER) : -len(CLOSE_MARKER)], CLOSE_MARKER
    return "", text, ""


def _split_text(
    text: str, max_length: int, omissions: dict[str, str], path: JsonPath
) -> tuple[str, Any]:
    prefix, text, suffix = _split_markers(text)
    max_length -= len(prefix + suffix)
    length = max(1, max_length - 2)
    # An escaped character takes more than one character of JSON.
    while length > 1 and (encoded_length := get_json_length(text[:length])) > max_length:
        length = max(1, min(length - 1, length * max_length // encoded_length))
    if length >= len(text):
        return prefix + text + suffix, UNSET
    _record_omission(omissions, path, f"{len(text) - length} more characters")
    return prefix + text[:length] + suffix, prefix + text[length:] + suffix


def _split_list(
    items: list[Any], max_length: int, omissions: dict[str, str], path: JsonPath
) -> tuple[list[Any], Any]:
    head_count = 0
    head_length = 1
    for item in items:
        head_length += get_json_length(item) + 1
        if head_length > max_length:
            break
        head_count += 1
    head = items[:head_count]
    remainder = items[head_count or 1 :]
    if remainder:
        _record_omission(omissions, path, f"{len(remainder)} more items")
    if not head_count:
        item_head, item_remainder = split_value(items[0], max_length - 2, omissions, (*path, 0))
        head = [item_head]
        if item_remainder is not UNSET:
            remainder = [item_remainder, *remainder]
    return head, remainder or UNSET


def _split_object(
    fields: dict[str, Any], max_length: int, omissions: dict[str, str], path: JsonPath
) -> tuple[dict[str, Any], Any]:
    """Keep small `fields` intact, and divide the remaining length among the large fields."""
    lengths = {key: get_json_length(value) for key, value in fields.items()}
    head: dict[str, Any] = {}
    remainder = {}
    free_length = max_length - 1
    for index, key in enumerate(sorted(fields, key=lengths.__getitem__)):
        key_length = get_json_length(key) + 2
        field_length = max(free_length // (len(fields) - index), MIN_FIELD_CHARACTERS + key_length)
        max_value_length = min(free_length, field_length) - key_length
        if head and max_value_length < min(lengths[key], MIN_FIELD_CHARACTERS):
            remainder[key] = fields[key]
            continue
        if lengths[key] <= max_value_length:
            head[key] = fields[key]
        else:
            head[key], value_remainder = split_value(
                fields[key], max_value_length, omissions, (*path, key)
            )
            if value_remainder is not UNSET:
                remainder[key] = value_remainder
        free_length -= key_length + get_json_length(head[key])
    deferred_count = len(remainder.keys() - head.keys())
    if deferred_count:
        _record_omission(omissions, path, f"{deferred_count} more fields")
    ordered_head = {key: head[key] for key in fields if key in head}
    ordered_remainder = {key: remainder[key] for key in fields if key in remainder}
    return ordered_head, ordered_remainder or UNSET


def _record_omission(omissions: dict[str, str], path: JsonPath, description: str) -> None:
    if len(omissions) < MAX_OMISSIONS:
        omissions[Problem(path, "").field or "@"] = description
