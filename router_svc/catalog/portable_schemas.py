"""Converts a schema of any accepted dialect to the JSON Schema 2020-12 that every client reads.

The result has only standard keywords, valid property names, portable patterns, and references of
the form `#/$defs/NAME`. A constraint that has no such form is omitted; the gateway enforces it.
"""

import graphlib
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from router_svc.catalog.schema_patterns import convert_pattern, matches_pattern
from router_svc.catalog.schema_references import DEFINITION_PREFIX, ReferenceResolver
from skillway.errors import truncate_text
from skillway.manifest.model import KEY_ARGUMENT, Schema
from skillway.manifest.names import derive_argument_aliases, is_valid_argument_name
from skillway_common.mcp.headers import HEADER_KEYWORD

MAX_NOTE_CHARACTERS = 300
MAX_PATTERN_PROPERTIES = 16
"""For one object in a schema with aliases, where each name is matched against each pattern."""

_ANNOTATION_TYPES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
}
_PLAIN_KEYWORDS = frozenset(("type", "description", "format", "enum", "minLength", "maxLength"))
"""A subschema with only these keywords is the same in every dialect."""
_COUNT_KEYWORDS = frozenset(
    f"{bound}{noun}"
    for bound in ("min", "max")
    for noun in ("Length", "Items", "Properties", "Contains")
)
_NUMBER_KEYWORDS = frozenset(
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
)
_VALUE_KEYWORDS = frozenset(("enum", "const", "default", "examples"))
# These may reject more values when a subschema accepts more.
_NONMONOTONIC_KEYWORDS = frozenset(
    ("not", "if", "then", "else", "maxContains", "unevaluatedProperties")
)

_ADDED_IN_2020 = frozenset(("prefixItems", "$dynamicRef"))
_ADDED_SINCE_DRAFT_7 = _ADDED_IN_2020 | {
    *("dependentRequired", "dependentSchemas", "unevaluatedProperties", "unevaluatedItems"),
    *("minContains", "maxContains", "$recursiveRef"),
}
_ADDED_SINCE_DRAFT_6 = _ADDED_SINCE_DRAFT_7 | {"if", "then", "else"}
_IGNORED_KEYWORDS_BY_DIALECT = {
    "draft-04": _ADDED_SINCE_DRAFT_6 | {"const", "contains", "propertyNames"},
    "draft-06": _ADDED_SINCE_DRAFT_6,
    "draft-07": _ADDED_SINCE_DRAFT_7,
    "2019-09": _ADDED_IN_2020,
    "2020-12": frozenset(("$recursiveRef",)),
}
_DIALECT = re.compile("|".join(_IGNORED_KEYWORDS_BY_DIALECT))
_NAMED_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/([\w.-]{1,100})", re.ASCII)
_ANCHOR = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


class PortableSchema(msgspec.Struct, frozen=True):
    schema: Schema
    """It may share values with the source schema, so neither may be modified."""
    aliases: Mapping[str, str]
    """The alias of each property name that a provider would reject."""
    has_reference_loop: bool
    """Whether a chain of references returns to its start without descending into the value."""
    has_header_annotations: bool
    """Whether the source has `x-mcp-header`, which `schema` omits."""


def convert_schema(source: Schema) -> PortableSchema:
    converter = _Converter(source, {}, is_approximate=False)
    schema = converter.convert_root()
    aliases = derive_argument_aliases(converter.property_names)
    if aliases or converter.has_omissions:
        converter = _Converter(source, aliases, is_approximate=converter.has_omissions)
        schema = converter.convert_root()
        if converter.has_omissions and not converter.is_approximate:
            schema = _Converter(source, aliases, is_approximate=True).convert_root()
    return PortableSchema(
        schema, aliases, converter.has_reference_loop(), converter.has_header_annotations
    )


def add_note(schema: Schema, label: str, value: object) -> Schema:
    """Return `schema` with `value` appended to its description, for a model to read."""
    text = value if label == "pattern" else msgspec.json.encode(value).decode()
    note = f"({label}: {truncate_text(str(text), MAX_NOTE_CHARACTERS)})"
    description = schema.get("description")
    return schema | {"description": f"{description} {note}" if description else note}


class _Converter:
    def __init__(self, root: Schema, aliases: Mapping[str, str], *, is_approximate: bool) -> None:
        """`is_approximate` omits the keywords that an omission elsewhere could make stricter."""
        self.property_names = {KEY_ARGUMENT}
        self.is_approximate = is_approximate
        self.has_omissions = False
        self.has_header_annotations = False
        self._root = root
        self._aliases = aliases
        self._name_by_object_id: dict[int, str] = {}
        self._pending_definitions: list[tuple[str, Any]] = []
        self._in_place_references: dict[str, list[str]] = {}
        """The definitions that each definition applies to the same value."""

    @cached_property
    def _resolver(self) -> ReferenceResolver:
        return ReferenceResolver(self._root)

    def convert_root(self) -> Schema:
        dialect = _get_dialect(self._root, "2020-12")
        schema = self._convert_subschema(self._root, dialect)
        definitions = {}
        anchors = set()
        # The list grows during the loop, since a chain of references may exceed the stack depth.
        for name, target in self._pending_definitions:
            definitions[name] = self._convert_subschema(target, dialect, name)
            anchor = target.get("$anchor") if isinstance(target, dict) else None
            if isinstance(anchor, str) and _ANCHOR.fullmatch(anchor) and anchor not in anchors:
                anchors.add(anchor)
                definitions[name]["$anchor"] = anchor
        return schema | {"$defs": definitions} if definitions else schema

    def has_reference_loop(self) -> bool:
        try:
            if any(self._in_place_references.values()):
                graphlib.TopologicalSorter(self._in_place_references).prepare()
        except graphlib.CycleError:
            return True
        return False

    def _convert_subschema(self, source: Any, dialect: str, definition: str = "") -> Schema:
        """`definition` names the definition that applies `source` to its own value, if any."""
        if type(source) is not dict:
            return {"not": {}} if source is False else {}
        if (
            _PLAIN_KEYWORDS.issuperset(source)
            and "array" not in source.get("type", "")
            and type(source.get("description", "")) is str
            and ("enum" not in source or (source["enum"] and not self._aliases))
        ):
            return source
        if "$schema" in source:
            dialect = _get_dialect(source, dialect)
        ignores_siblings = "$ref" in source and dialect.startswith("draft")
        ignored_keywords = _IGNORED_KEYWORDS_BY_DIALECT[dialect]
        schema: Schema = {}
        for keyword, value in source.items():
            if keyword == "type" and not ignores_siblings:
                schema[keyword] = value
            elif keyword in _ANNOTATION_TYPES:
                if type(value) is _ANNOTATION_TYPES[keyword]:
                    schema[keyword] = value
            elif ignores_siblings and keyword not in ("$ref", "default"):
                continue
            elif keyword == "properties":
                schema[keyword] = self._convert_properties(value, dialect)
            elif keyword == "required":
                schema[keyword] = self._convert_names(value)
            elif keyword in ("anyOf", "allOf") and value:
                schema[keyword] = self._convert_subschemas(value, dialect, definition)
            elif keyword == "$ref":
                schema |= self._convert_reference(source, keyword, definition)
            elif keyword in _VALUE_KEYWORDS and keyword not in ignored_keywords:
                schema |= self._convert_values(keyword, value)
            elif keyword not in ignored_keywords:
                schema |= self._convert_keyword(source, keyword, dialect, definition)
        if "patternProperties" in source or "pattern" in source:
            schema = _adjust_for_omitted_patterns(source, schema)
        if "type" in schema and "array" in schema["type"]:
            schema.setdefault("items", {})  # OpenAI rejects an array without `items`.
        return schema

    def _convert_subschemas(
        self, sources: list[Any], dialect: str, definition: str = ""
    ) -> list[Schema]:
        return [self._convert_subschema(source, dialect, definition) for source in sources]

    def _convert_keyword(
        self, source: Schema, keyword: str, dialect: str, definition: str
    ) -> Schema:
        """Return the keywords that replace `keyword` of `source`."""
        value = source[keyword]
        if self.is_approximate and keyword in _NONMONOTONIC_KEYWORDS:
            return {}
        if keyword in _NUMBER_KEYWORDS or keyword in _COUNT_KEYWORDS:
            return self._convert_bound(source, keyword)
        if keyword in ("$dynamicRef", "$recursiveRef"):
            return self._convert_reference(source, keyword, definition)
        match keyword:
            case "pattern":
                pattern = convert_pattern(value)
                return self._omit_keyword() if pattern is None else {keyword: pattern}
            case "oneOf" if value:
                branches = self._convert_subschemas(value, dialect, definition)
                if self.is_approximate:
                    return {} if "anyOf" in source else {"anyOf": branches}
                return {keyword: branches}
            case "additionalProperties" | "unevaluatedProperties" if isinstance(value, bool):
                return {keyword: value}
            case "additionalProperties" | "unevaluatedProperties" | "contains":
                return {keyword: self._convert_subschema(value, dialect)}
            case "items" | "prefixItems":
                return self._convert_items(source, keyword, dialect)
            case "not" | "if" | "then" | "else" if keyword == "not" or "if" in source:
                return {keyword: self._convert_subschema(value, dialect, definition)}
            case "patternProperties":
                return self._convert_pattern_properties(source, dialect)
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                return self._convert_dependencies(value, dialect, definition)
            case "propertyNames" if not self._aliases:
                return {keyword: self._convert_subschema(value, dialect)}
            case "propertyNames" | "unevaluatedItems":
                return self._omit_keyword()
            case "uniqueItems":
                return {keyword: value is True}
        self.has_header_annotations |= keyword == HEADER_KEYWORD
        return {}

    def _omit_keyword(self) -> Schema:
        self.has_omissions = True
        return {}

    def _convert_names(self, names: Iterable[str]) -> list[str]:
        self.property_names.update(names)
        return [self._aliases.get(name, name) for name in names] if self._aliases else list(names)

    def _convert_properties(self, properties: Schema, dialect: str) -> Schema:
        self.property_names.update(properties)
        converted = {}
        for name, source in properties.items():
            if source is False:  # A model would try to fill in a listed property.
                self._omit_keyword()
            elif name in self._aliases:
                schema = self._convert_subschema(source, dialect)
                converted[self._aliases[name]] = add_note(schema, "original name", name)
            else:
                converted[name] = self._convert_subschema(source, dialect)
        return converted

    def _convert_pattern_properties(self, parent: Schema, dialect: str) -> Schema:
        """Omit the keyword if an alias would change which patterns a property matches."""
        if self._aliases and len(parent["patternProperties"]) > MAX_PATTERN_PROPERTIES:
            return self._omit_keyword()
        declared_names = (*parent.get("properties", ()), *parent.get("required", ()))
        aliases = {name: self._aliases[name] for name in declared_names if name in self._aliases}
        converted = {}
        for pattern, source in parent["patternProperties"].items():
            portable_pattern = convert_pattern(pattern)
            if portable_pattern is None or not all(
                matches_pattern(portable_pattern, name) == matches_pattern(portable_pattern, alias)
                for name, alias in aliases.items()
            ):
                return self._omit_keyword()
            converted[portable_pattern] = self._convert_subschema(source, dialect)
        return {"patternProperties": converted}

    def _convert_dependencies(self, sources: Schema, dialect: str, definition: str) -> Schema:
        converted: Schema = {}
        for name, source in zip(self._convert_names(sources), sources.values(), strict=True):
            if isinstance(source, list):
                converted.setdefault("dependentRequired", {})[name] = self._convert_names(source)
            else:
                schema = self._convert_subschema(source, dialect, definition)
                converted.setdefault("dependentSchemas", {})[name] = schema
        return converted

    def _convert_items(self, source: Schema, keyword: str, dialect: str) -> Schema:
        value = source[keyword]
        if keyword == "items" and dialect == "2020-12" and "prefixItems" in source:
            return {}  # It is converted together with `prefixItems`.
        prefix = value if isinstance(value, list) else []
        rest = value
        if isinstance(value, list):
            rest = source.get("additionalItems" if keyword == "items" else "items", True)
        converted: Schema = {"items": self._convert_subschema(rest or True, dialect)}
        if prefix:
            converted["prefixItems"] = self._convert_subschemas(prefix, dialect)
        if rest is False:
            converted["maxItems"] = int(min(len(prefix), source.get("maxItems", len(prefix))))
        return converted

    def _convert_values(self, keyword: str, value: Any) -> Schema:
        if keyword in ("enum", "examples") and not (isinstance(value, list) and value):
            return self._omit_keyword()
        if self._aliases and _has_invalid_key(value):
            return self._omit_keyword()
        return {keyword: value}

    def _convert_bound(self, source: Schema, keyword: str) -> Schema:
        value = source[keyword]
        if isinstance(value, bool):
            return {}  # In draft 4, it modifies `minimum` or `maximum`.
        if abs(value) > sys.float_info.max:
            return self._omit_keyword()
        if keyword in ("minimum", "maximum") and source.get(f"exclusive{keyword.title()}") is True:
            return {f"exclusive{keyword.title()}": value}
        return {keyword: int(value) if keyword in _COUNT_KEYWORDS else value}

    def _convert_reference(self, source: Schema, keyword: str, definition: str) -> Schema:
        reference = source[keyword]
        target = self._resolver.resolve_reference(source, reference)
        if target is None:  # Such as a meta-schema, which validators have built in.
            return self._omit_keyword()
        self.has_omissions |= keyword != "$ref"  # Its dynamic scope is not followed.
        name = self._name_by_object_id.get(id(target))
        if name is None:
            match = _NAMED_DEFINITION.fullmatch(reference)
            name = match[1] if match else "schema"
            while name in self._in_place_references:
                name += f"_{len(self._in_place_references)}"
            self._name_by_object_id[id(target)] = name
            self._in_place_references[name] = []
            self._pending_definitions.append((name, target))
        if definition:
            self._in_place_references[definition].append(name)
        return {"$ref": DEFINITION_PREFIX + name}


def _adjust_for_omitted_patterns(source: Schema, schema: Schema) -> Schema:
    """Adjust `schema` for a `pattern` or `patternProperties` of `source` that it omits."""
    if "patternProperties" in source and "patternProperties" not in schema:
        schema.pop("additionalProperties", None)
    if "pattern" in source and "pattern" not in schema:
        return add_note(schema, "pattern", source["pattern"])
    return schema


def _get_dialect(schema: Schema, default: str) -> str:
    match = "$schema" in schema and _DIALECT.search(str(schema["$schema"]))
    return match[0] if match else default


def _has_invalid_key(value: Any) -> bool:
    if isinstance(value, dict):
        return not all(map(is_valid_argument_name, value)) or _has_invalid_key(list(value.values()))
    return isinstance(value, list) and any(map(_has_invalid_key, value))
