"""Reads the description and the input schema of a function or an MCP tool."""

from collections.abc import Iterator
from typing import Any

from skillway.errors import format_value, truncate_text
from skillway.manifest.model import Schema
from skillway.manifest.schemas import compile_schema
from skillway_cli.importers import keywords
from skillway_cli.importers.definitions import COMPOSITION_KEYWORDS
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.references import References
from skillway_cli.importers.schemas import Converter

MAX_DESCRIPTION_CHARACTERS = 19_000

CONVERTED_SCHEMA = "An input schema that the gateway cannot use as it is was repaired"

# A schema that is imported unchanged keeps its dynamic references.
_KNOWN_KEYWORDS = keywords.KNOWN_KEYWORDS | {"$dynamicRef", "$recursiveRef"}
_MAP_KEYWORDS = (*keywords.SUBSCHEMA_MAP_KEYWORDS, "$defs", "definitions")


def read_description(*candidates: Any) -> str:
    """Return the first of `candidates` that is text, within a manifest's limit."""
    texts = (text.strip() for text in candidates if isinstance(text, str))
    return truncate_text(next(filter(None, texts), ""), MAX_DESCRIPTION_CHARACTERS)


def read_input_schema(source: Any, tool_name: str, warnings: Warnings) -> Schema:
    """Return `source` unchanged if the gateway can use it as it is, and otherwise repaired."""
    if not isinstance(source, dict):
        raise UnusableError(f"the input schema is {format_value(source)}, not an object")
    unknown_keys = keywords.find_unknown_keys(source, _KNOWN_KEYWORDS)
    has_fields = not source.keys().isdisjoint(("properties", "$ref", *COMPOSITION_KEYWORDS))
    if not has_fields and any(isinstance(source[key], dict) for key in unknown_keys):
        raise UnusableError(f"the input schema has `{unknown_keys[0]}`, but no `properties`")
    location = f"{tool_name}: arguments"
    try:
        subschemas = list(_iter_subschemas(source, location))
        if not _is_usable(source, [subschema for _, subschema in subschemas]):
            schema = _repair_schema(source, location, warnings)
            warnings.add(CONVERTED_SCHEMA, tool_name)
            return schema
    except RecursionError:
        raise UnusableError("the input schema nests too deeply") from None
    for subschema_location, subschema in subschemas:
        for key in keywords.find_unknown_keys(subschema, _KNOWN_KEYWORDS):
            warnings.add(keywords.UNSUPPORTED_KEYWORD, f"{subschema_location} ({key})")
    return source


def _is_usable(source: Schema, subschemas: list[Schema]) -> bool:
    # Arguments are read from the root's own `properties`, and a validator ignores `nullable`.
    if "$ref" in source or source.get("type", "object") != "object":
        return False
    if any(subschema.get("nullable") or subschema.get("x-nullable") for subschema in subschemas):
        return False
    try:
        compile_schema(source)
    except ValueError:
        return False
    return True


def _repair_schema(source: Schema, location: str, warnings: Warnings) -> Schema:
    converter = Converter(References(source), warnings, is_openapi=False)
    schema = converter.definitions.inline_reference(converter.convert_schema(source, location))
    if "$ref" in source and "allOf" in schema:
        schema = converter.expand_schema(schema)
    types = schema.get("type", "object")
    if "object" not in ([types] if isinstance(types, str) else types):
        raise UnusableError(f"the input schema has the type {format_value(types)}, not object")
    return converter.attach_definitions(schema | {"type": "object"})


def _iter_subschemas(schema: Any, location: str) -> Iterator[tuple[str, Schema]]:
    if not isinstance(schema, dict):
        return
    yield location, schema
    for keyword, value in schema.items():
        if keyword in _MAP_KEYWORDS and isinstance(value, dict):
            for name, subschema in value.items():
                yield from _iter_subschemas(subschema, f"{location}.{name}")
        elif keyword in (*keywords.SUBSCHEMA_KEYWORDS, *keywords.SUBSCHEMA_ARRAY_KEYWORDS):
            for subschema in value if isinstance(value, list) else [value]:
                yield from _iter_subschemas(subschema, location)
