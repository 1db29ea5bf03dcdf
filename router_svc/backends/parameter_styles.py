"""Serializes an argument in an OpenAPI style, so that a value cannot add a parameter."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from skillway import json_codec
from skillway.manifest.model import Encoding

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_BARE_PERCENT_SIGN = re.compile(r"%(?![0-9A-Fa-f]{2})")


def format_text(value: object) -> str:
    return value if isinstance(value, str) else json_codec.encode(value).decode()


def percent_encode(value: object) -> str:
    return quote(format_text(value), safe="")


def format_pairs(name: str, value: Any, encoding: Encoding) -> list[str]:
    """Return the `name=value` pairs that encode `value` in a query, a form or cookies."""
    if encoding.style == "cookie":
        return _format_cookie_pairs(name, value, encoding)
    name = quote(name, safe="")
    encode = _encode_reserved_in_query if encoding.allow_reserved else percent_encode
    if encoding.style == "deepObject":
        return list(_iter_deep_object_pairs(name, value, encode))
    if encoding.style == "json" or not isinstance(value, list | dict):
        return [f"{name}={encode(_encode_if_json_style(value, encoding))}"]
    if encoding.explode is False or (encoding.style in _DELIMITERS and not encoding.explode):
        delimiter = percent_encode(_DELIMITERS.get(encoding.style or "", "")) or ","
        elements = (element.replace(",", "%2C") for element in _flatten_value(value, encode))
        return [f"{name}={delimiter.join(elements)}"]
    if isinstance(value, list):
        return [f"{name}={encode(item)}" for item in value if item is not None]
    if encoding.style is None:
        return [f"{name}={encode(value)}"]
    return [f"{percent_encode(key)}={encode(item)}" for key, item in _iter_defined_fields(value)]


def format_path_value(name: str, value: Any, encoding: Encoding) -> str:
    """Return `value` serialized for a path. Every slash in the result is percent-encoded."""
    encode: Callable[[object], str] = percent_encode
    if encoding.allow_reserved:
        is_compound = isinstance(value, list | dict)
        encode = _encode_reserved_in_element if is_compound else _encode_reserved_in_segment
    return format_inline(name, value, encoding, encode)


def format_inline(
    name: str,
    value: Any,
    encoding: Encoding,
    format_value: Callable[[object], str] = percent_encode,
) -> str:
    """Return `value` serialized for a path segment or a header, in the style of `encoding`."""
    if encoding.style is None or encoding.style == "json":
        return format_value(_encode_if_json_style(value, encoding))
    if encoding.style in _DELIMITERS:
        return format_value(_DELIMITERS[encoding.style]).join(_flatten_value(value, format_value))
    if isinstance(value, dict) and encoding.explode:
        elements = [
            f"{format_value(key)}={format_value(item)}" for key, item in _iter_defined_fields(value)
        ]
    else:
        elements = _flatten_value(value, format_value)
        elements = [",".join(elements)] if elements and not encoding.explode else elements
        if encoding.style == "matrix":
            elements = [f"{format_value(name)}={element}".removesuffix("=") for element in elements]
    prefix = {"label": ".", "matrix": ";"}.get(encoding.style)
    return "".join(prefix + element for element in elements) if prefix else ",".join(elements)


def _encode_reserved(value: object, *, safe: str) -> str:
    """Apply RFC 6570's reserved expansion to `value`, restricted to the characters in `safe`."""
    return quote(_BARE_PERCENT_SIGN.sub("%25", format_text(value)), safe=f"%{safe}")


# `&`, `;` and `#` are always encoded because they would add a parameter or a fragment, `+` because
# it means a space in a query, and brackets because RFC 3986 forbids them outside a host.
_encode_reserved_in_query = partial(_encode_reserved, safe=":@!$'()*,=/?")
_encode_reserved_in_segment = partial(_encode_reserved, safe=":@!$'()*,=&+")
_encode_reserved_in_element = partial(_encode_reserved, safe=":@!$'()*&+")


def _format_cookie_pairs(name: str, value: Any, encoding: Encoding) -> list[str]:
    """Return pairs in OpenAPI 3.2's `cookie` style. The caller must validate them.

    This style applies no percent-encoding.
    """
    if encoding.explode is False or not isinstance(value, list | dict):
        return [f"{name}={','.join(_flatten_value(value, format_text))}"]
    if isinstance(value, list):
        return [f"{name}={format_text(item)}" for item in value if item is not None]
    return [f"{key}={format_text(item)}" for key, item in _iter_defined_fields(value)]


def _encode_if_json_style(value: Any, encoding: Encoding) -> Any:
    return json_codec.encode(value).decode() if encoding.style == "json" else value


def _iter_defined_fields(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields of `value` that are not null, which RFC 6570 treats as undefined."""
    return ((key, item) for key, item in value.items() if item is not None)


def _flatten_value(value: Any, format_value: Callable[[object], str]) -> list[str]:
    if isinstance(value, dict):
        return [format_value(item) for pair in _iter_defined_fields(value) for item in pair]
    items = value if isinstance(value, list) else [value]
    return [format_value(item) for item in items if item is not None]


def _iter_deep_object_pairs(
    name: str, value: Any, encode: Callable[[object], str]
) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_deep_object_pairs(f"{name}%5B{percent_encode(key)}%5D", item, encode)
    elif value is not None:
        yield f"{name}={encode(value)}"
