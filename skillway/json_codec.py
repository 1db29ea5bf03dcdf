"""Encodes and hashes JSON, and decodes untrusted JSON within a nesting limit."""

import functools
import hashlib
import itertools
import re
from typing import Any

import msgspec

from skillway.json_numbers import ExactFloat, encode_exact, parse_exact
from skillway.messages import Message

MAX_DEPTH = 64
_JSON_TYPE_NAMES = {dict: "object", str: "string", bool: "boolean"}
_JSON_TYPE_NAMES |= dict.fromkeys((int, float, ExactFloat), "number")

_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'[]{}"'))

# msgspec has one exception type for every syntax error, so only its text identifies the reason.
_SYNTAX_ERROR = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")

_DECODER = msgspec.json.Decoder()
_EXACT_DECODER = msgspec.json.Decoder(float_hook=parse_exact)
_CANONICAL_ENCODER = msgspec.json.Encoder(enc_hook=encode_exact, order="sorted")


def encode_subclass(value: object) -> msgspec.Raw | str:
    """Encode a `Message` or an ExactFloat, which msgspec rejects as subclasses. An `enc_hook`."""
    return str(value) if isinstance(value, Message) else encode_exact(value)


encode = msgspec.json.Encoder(enc_hook=encode_subclass, decimal_format="number").encode


class InvalidJsonError(ValueError):
    """Invalid JSON. The message has no subject, as in "is not valid JSON"; the caller adds one."""


def decode(text: bytes) -> Any:
    """Decode a document or a setting, with plain floats."""
    return _decode_within_depth(_DECODER, text)


def decode_exact(text: bytes) -> Any:
    """Decode arguments or a result, so that `encode` reproduces the text of each number."""
    return _decode_within_depth(_EXACT_DECODER, text)


def _decode_within_depth(decoder: msgspec.json.Decoder[Any], text: bytes) -> Any:
    try:
        value = decoder.decode(text)
    except msgspec.DecodeError as error:
        reason = _describe_decode_error(error)
        raise InvalidJsonError(Message("json.invalid", reason=reason)) from None
    except RecursionError:
        pass
    else:
        if not _is_too_deep(text):
            return value
    raise InvalidJsonError(Message("json.too_deep", max_depth=MAX_DEPTH))


def _describe_decode_error(error: msgspec.DecodeError) -> str:
    """Return the reason for `error`, which stays in English if it is not a known reason."""
    match = _SYNTAX_ERROR.fullmatch(str(error))
    text = match[1] if match else str(error)
    is_escape_error = "escape" in text or "surrogate" in text
    reason = (
        Message("json.invalid_escape")
        if is_escape_error
        else _get_reason_messages().get(text, text)
    )
    return Message("json.at_offset", reason=reason, offset=match[2]) if match else reason


@functools.cache
def _get_reason_messages() -> dict[str, Message]:
    """Return the message for each of msgspec's reasons. Building them loads the catalog."""
    return {
        "Input data was truncated": Message("json.truncated"),
        "Invalid UTF-8 encoded string": Message("json.invalid_utf8"),
        "Number out of range": Message("json.number_out_of_range"),
        "Integer value out of range": Message("json.integer_out_of_range"),
        "invalid number": Message("json.invalid_number"),
        "invalid character": Message("json.invalid_character"),
        "trailing characters": Message("json.trailing_characters"),
        "trailing comma in array": Message("json.trailing_array_comma"),
        "trailing comma in object": Message("json.trailing_object_comma"),
        "object keys must be strings": Message("json.non_string_key"),
        "expected ',' or ']'": Message("json.expected_either", first="','", second="']'"),
        "expected ',' or '}'": Message("json.expected_either", first="','", second="'}'"),
        "expected ':'": Message("json.expected", token="':'"),
        "expected '\"'": Message("json.expected", token="'\"'"),
    }


def _is_too_deep(text: bytes) -> bool:
    """Return whether the valid JSON `text` nests deeper than `MAX_DEPTH`.

    Scanning the brackets is much faster than traversing the decoded value.
    """
    if len(text) <= 2 * MAX_DEPTH:
        return False
    # Unlike `count`, a bounded `replace` searches with memchr and stops early.
    stripped = text.replace(b"[", b"", MAX_DEPTH + 1).replace(b"{", b"", MAX_DEPTH + 1)
    if len(text) - len(stripped) <= MAX_DEPTH:
        return False
    delimiters = (
        text.replace(b"\\\\", b"")
        .replace(b'\\"', b"")
        .translate(_BRACES_TO_BRACKETS, _NON_DELIMITER_BYTES)
    )
    brackets = b"".join(delimiters.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def encode_canonical(value: object) -> bytes:
    """Encode `value` with sorted keys, so that the result does not depend on key order."""
    return _CANONICAL_ENCODER.encode(value)


def digest_values(value: object, *, rounds_numbers: bool = False) -> str:
    """Return a digest of `value` that ignores key order and the formatting of numbers."""
    hook = float if rounds_numbers else _encode_normalized
    return compute_digest(msgspec.json.encode(value, enc_hook=hook, order="sorted"))


def _encode_normalized(number: ExactFloat) -> float | msgspec.Raw:
    return encode_exact(number) if number.is_rounded else float(number)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def summarize_fields(value: dict[str, Any], max_fields: int | None = None) -> dict[str, str]:
    """Return the JSON type of each of the first `max_fields` fields of `value`."""
    return {
        name: describe_json_type(item) for name, item in itertools.islice(value.items(), max_fields)
    }


def describe_json_type(value: object) -> str:
    return _JSON_TYPE_NAMES.get(type(value)) or (
        f"list of {len(value)}" if type(value) is list else "null"
    )
