"""Mirrors a tool's name and its `x-mcp-header` arguments into HTTP headers."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from skillway.errors import format_value

HEADER_KEYWORD = "x-mcp-header"
PARAMETER_HEADER_PREFIX = "Mcp-Param-"

type PropertyPath = tuple[str, ...]
type HeaderParameters = dict[str, PropertyPath]
"""The path of each mirrored argument, by the name of its header without the prefix."""

_BASE64_PREFIX = "=?base64?"
_BASE64_SUFFIX = "?="
HEADER_NAME_PATTERN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_TYPES = ("string", "integer", "boolean")
_DATA_KEYWORDS = ("const", "default", "enum", "example", "examples", "dependentRequired")
_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def encode_header_value(text: str) -> str:
    """Return `text` unchanged if a header can carry it, and otherwise in the Base64 format."""
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _is_base64_format(text):
        return text
    return _BASE64_PREFIX + base64.b64encode(text.encode()).decode() + _BASE64_SUFFIX


def decode_header_value(value: str) -> str:
    """Reverse `encode_header_value`. Raise ValueError if the Base64 or its UTF-8 is invalid."""
    if not _is_base64_format(value):
        return value
    encoded = value[len(_BASE64_PREFIX) : -len(_BASE64_SUFFIX)]
    return base64.b64decode(encoded, validate=True).decode()


def find_header_parameters(input_schema: Any) -> HeaderParameters:
    """Return the annotated arguments of `input_schema`.

    Raise ValueError for an invalid annotation, which invalidates the whole tool.
    """
    parameters: HeaderParameters = {}
    lowercase_names = set()
    for path, schema in _iter_annotated_schemas(input_schema, ()):
        name = schema[HEADER_KEYWORD]
        subject = f"`{HEADER_KEYWORD}` {format_value(name)}"
        if not (isinstance(name, str) and HEADER_NAME_PATTERN.fullmatch(name)):
            raise ValueError(f"{subject} is not a valid header name")
        if not path:
            raise ValueError(f"{subject} is not on a property reached only through `properties`")
        if not _has_header_type(schema):
            raise ValueError(f"{subject} is not on a string, an integer or a boolean")
        if name.lower() in lowercase_names:
            raise ValueError(f"{subject} is on two properties")
        lowercase_names.add(name.lower())
        parameters[name] = path
    return parameters


def build_parameter_headers(
    parameters: HeaderParameters, arguments: dict[str, Any]
) -> dict[str, str]:
    """Return the header of each of `parameters` that has a value other than null in `arguments`."""
    headers = {}
    for name, path in parameters.items():
        value: Any = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str | int | float):
            headers[PARAMETER_HEADER_PREFIX + name] = encode_header_value(_format_scalar(value))
    return headers


def _is_base64_format(text: str) -> bool:
    return text.startswith(_BASE64_PREFIX) and text.endswith(_BASE64_SUFFIX)


def _format_scalar(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():  # JSON Schema counts 42.0 as an integer.
        return str(int(value))
    return str(value)


def _has_header_type(schema: dict[str, Any]) -> bool:
    """Return whether `schema` has only types that a header can carry, apart from null."""
    declared_types = schema.get("type")
    branches = schema.get("anyOf")
    if declared_types is None and isinstance(branches, list):
        declared_types = [isinstance(branch, dict) and branch.get("type") for branch in branches]
    types = declared_types if isinstance(declared_types, list) else [declared_types]
    non_null_types = [name for name in types if name != "null"]
    return bool(non_null_types) and all(name in HEADER_TYPES for name in non_null_types)


def _iter_annotated_schemas(
    schema: Any, path: PropertyPath | None
) -> Iterator[tuple[PropertyPath | None, dict[str, Any]]]:
    """Yield each annotated subschema with its path, which is None below any other keyword."""
    if isinstance(schema, list):
        for item in schema:
            yield from _iter_annotated_schemas(item, None)
    if not isinstance(schema, dict):
        return
    if HEADER_KEYWORD in schema:
        yield path, schema
    for keyword, value in schema.items():
        if keyword == "properties" and path is not None and isinstance(value, dict):
            for name, subschema in value.items():
                yield from _iter_annotated_schemas(subschema, (*path, name))
        elif keyword in _MAP_KEYWORDS and isinstance(value, dict):
            yield from _iter_annotated_schemas(list(value.values()), None)
        elif keyword not in _DATA_KEYWORDS:
            yield from _iter_annotated_schemas(value, None)
