"""Adapts a common schema to the strict mode of OpenAI or of Anthropic."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from router_svc.catalog.inline_schemas import merge_schemas, resolve_subschema
from router_svc.catalog.portable_schemas import add_note
from skillway.manifest.model import Schema

# OpenAI's limits for one schema. Anthropic documents none, so they bound its schemas too.
MAX_DEPTH = 9
"""The root has depth 0, so this allows ten levels."""
MAX_SUBSCHEMAS = 5000
MAX_ENUM_VALUES = 1000
MAX_NAME_AND_VALUE_CHARACTERS = 120_000
LARGE_ENUM_VALUES = 250
MAX_LARGE_ENUM_CHARACTERS = 15_000

MAX_ANTHROPIC_REPETITIONS = 99
"""Anthropic rejects a quantifier with a large range, and does not document the limit."""

_FORMATS = frozenset(
    ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
)
_NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_CONSTRAINTS_BY_TYPE = {
    "string": ("format", "pattern", "minLength", "maxLength"),
    "integer": _NUMBER_KEYWORDS,
    "number": _NUMBER_KEYWORDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNSUPPORTED_LITERAL = re.compile(r'["\\\x00-\x1f]')
_REPETITION_COUNT = re.compile(r"\{(?:\d+,)?(\d+),?\}")


class StrictMode(NamedTuple):
    is_supported: Callable[[str, Any], bool]
    """Takes a constraint's keyword and value. Any other constraint goes in the description."""
    requires_all_properties: bool
    """If True, null represents an omitted value."""


class StrictSchema(NamedTuple):
    schema: Schema
    optional_count: int
    union_count: int


class _NotStrictError(Exception):
    pass


def _is_supported_by_openai(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return keyword not in ("uniqueItems", "minProperties", "maxProperties")


def _is_supported_by_anthropic(keyword: str, value: Any) -> bool:
    if keyword == "pattern":
        counts = map(int, _REPETITION_COUNT.findall(value))
        return "\\b" not in value.lower() and max(counts, default=0) <= MAX_ANTHROPIC_REPETITIONS
    if keyword == "format":
        return value in _FORMATS or value == "uri"
    return keyword == "minItems" and value <= 1


OPENAI_MODE = StrictMode(_is_supported_by_openai, requires_all_properties=True)
ANTHROPIC_MODE = StrictMode(_is_supported_by_anthropic, requires_all_properties=False)


def build_strict_schema(schema: Schema, mode: StrictMode) -> StrictSchema | None:
    """Return `schema` for `mode`, or None if that mode cannot express it."""
    adapter = _Adapter(schema.get("$defs", {}), mode)
    try:
        adapted = adapter.adapt_subschema(schema, 0)
    except _NotStrictError:
        return None
    return StrictSchema(adapted, adapter.optional_count, adapter.union_count)


class _Adapter:
    def __init__(self, definitions: Schema, mode: StrictMode) -> None:
        self.optional_count = 0
        self.union_count = 0
        self._definitions = definitions
        self._mode = mode
        self._subschema_count = 0
        self._enum_value_count = 0
        self._character_count = 0

    def adapt_subschema(self, source: Schema, depth: int) -> Schema:
        self._subschema_count += 1
        schema = source
        if "$ref" in source or "allOf" in source:
            schema, _ = resolve_subschema(self._definitions, source)
        if depth > MAX_DEPTH or self._subschema_count > MAX_SUBSCHEMAS or "prefixItems" in schema:
            raise _NotStrictError
        adapted = {"description": schema["description"]} if "description" in schema else {}
        if "enum" in schema or "const" in schema:
            return adapted | self._adapt_enum(schema)
        if "anyOf" in schema or "oneOf" in schema:
            return adapted | {"anyOf": self._adapt_branches(schema, depth)}
        type_names = _get_types(schema)
        adapted["type"] = self._format_types(type_names)
        for type_name in type_names:
            for keyword in filter(schema.__contains__, _CONSTRAINTS_BY_TYPE.get(type_name, ())):
                if self._mode.is_supported(keyword, schema[keyword]):
                    adapted[keyword] = schema[keyword]
                else:
                    adapted = add_note(adapted, keyword, schema[keyword])
        if "array" in type_names:
            adapted["items"] = self.adapt_subschema(schema.get("items", {}), depth + 1)
        if "object" in type_names:
            adapted |= self._adapt_object(schema, depth)
        return adapted

    def _format_types(self, type_names: list[str]) -> list[str] | str:
        if not type_names:
            raise _NotStrictError
        self.union_count += len(type_names) > 1
        return type_names if type_names[1:] else type_names[0]

    def _adapt_branches(self, schema: Schema, depth: int) -> list[Schema]:
        """Return the branches, each with the sibling keywords, which a union must not have."""
        self.union_count += 1
        keyword = "anyOf" if "anyOf" in schema else "oneOf"
        siblings = {key: schema[key] for key in schema if key not in (keyword, "description")}
        return [
            self.adapt_subschema(
                merge_schemas(resolve_subschema(self._definitions, branch)[0], siblings), depth + 1
            )
            for branch in schema[keyword]
        ]

    def _adapt_enum(self, schema: Schema) -> Schema:
        values = [schema["const"]] if "const" in schema else schema["enum"]
        texts = [value for value in values if isinstance(value, str)]
        character_count = sum(map(len, texts))
        self._enum_value_count += len(values)
        self._add_characters(character_count)
        if (
            self._enum_value_count > MAX_ENUM_VALUES
            or (len(values) > LARGE_ENUM_VALUES and character_count > MAX_LARGE_ENUM_CHARACTERS)
            or any(isinstance(value, dict | list) for value in values)
            or _UNSUPPORTED_LITERAL.search("".join(texts))
        ):
            raise _NotStrictError
        declared_types = _get_types(schema)
        if declared_types and "null" not in declared_types:
            values = [value for value in values if value is not None]
        type_names = {_TYPE_NAMES[type(value)] for value in values}
        if "number" in type_names:
            type_names.discard("integer")
        return {"type": self._format_types(sorted(type_names)), "enum": values}

    def _adapt_object(self, schema: Schema, depth: int) -> Schema:
        sources = schema.get("properties", {})
        required = set(schema.get("required", ()))
        is_open = schema.get("additionalProperties", depth > 0 and not sources)
        if is_open is not False or "patternProperties" in schema or required - sources.keys():
            raise _NotStrictError
        self._add_characters(sum(map(len, sources)))
        properties = {
            name: self.adapt_subschema(child, depth + 1) for name, child in sources.items()
        }
        self.optional_count += len(properties) - len(required)
        if self._mode.requires_all_properties:
            properties = {
                name: child if name in required else _make_nullable(child)
                for name, child in properties.items()
            }
            required = set(properties)
        return {
            "properties": properties,
            "required": [name for name in properties if name in required],
            "additionalProperties": False,
        }

    def _add_characters(self, character_count: int) -> None:
        self._character_count += character_count
        if self._character_count > MAX_NAME_AND_VALUE_CHARACTERS:
            raise _NotStrictError


def _make_nullable(schema: Schema) -> Schema:
    if _accepts_null(schema):
        raise _NotStrictError  # An omitted value and an explicit null would be ambiguous.
    annotations = {"description": schema.pop("description")} if "description" in schema else {}
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}], **annotations}


def _accepts_null(schema: Schema) -> bool:
    return "null" in schema.get("type", ()) or any(map(_accepts_null, schema.get("anyOf", ())))


def _get_types(schema: Schema) -> list[str]:
    declared_type = schema.get("type", ["object"] if "properties" in schema else [])
    return [declared_type] if isinstance(declared_type, str) else declared_type
