"""Generates input schemas from a seed, in every dialect, each with a value that satisfies it."""

import random
from typing import Any, NamedTuple

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_6 = "http://json-schema.org/draft-06/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
OPENAPI_DIALECT = "https://spec.openapis.org/oas/3.1/dialect/base"
PROPERTY_NAMES = (
    *("a", "top", "$top", "top[]", "filter[id]", "filter_id", "filter{id}", "订单号", "备注", ""),
    *("a b", "a/b~c", "n" * 70, "n" * 71, "type", "properties", "$ref", "idempotency key", "😀"),
    *("constructor", "age<", "X-Trace.id"),
)
TEXT_BY_ECMA_PATTERN = {r"^[a-z]+$": "abc", r"^\p{L}+$": "订单", r"^(?<year>\d{4})$": "2027"}
"""Draft 7 and earlier validate each `pattern` as ECMAScript."""
TEXT_BY_PATTERN = TEXT_BY_ECMA_PATTERN | {
    r"(?i)^abc$": "ABC",
    r"^\p{Han}+$": "订单",
    r"^\_\-\:\#$": "_-:#",
    r"^[[:alpha:]]+$": "a]",
    r"^(?P<year>\d{4})$": "2027",
    r"\Aa]\z": "a]",
    r"^[\x{4e00}-\x{9fa5}\_\-]{1,500}$": "订-",
    r"\bword\b": "a word",
}
ANNOTATIONS = (
    {"description": "Text."},
    {"nullable": True},
    {"x-mcp-header": "Region"},
    {"x-mcp-header": "not a token"},
    {"discriminator": {"propertyName": 1}},
    {"default": {"$top": 1}},
    {"format": "unknown"},
)
MAX_DEPTH = 3


class Key(str):
    """A key that the schema declares, unlike the keys of a free-form object."""


class Sample(NamedTuple):
    schema: Any
    value: Any


def generate_sample(seed):
    """Return an input schema and valid arguments for it."""
    return _Generator(random.Random(seed)).generate_root()


def rename_keys(value, alias_by_name):
    """Return `value` as a model would send it, with the alias of each declared key."""
    if isinstance(value, list):
        return [rename_keys(item, alias_by_name) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        str(alias_by_name.get(key, key) if isinstance(key, Key) else key): rename_keys(
            item, alias_by_name
        )
        for key, item in value.items()
    }


class _Generator:
    def __init__(self, rng):
        self._rng = rng
        self._dialect = rng.choice(
            (None, DRAFT_4, DRAFT_6, DRAFT_7, DRAFT_2019, DRAFT_2020, OPENAPI_DIALECT)
        )
        self._is_draft = self._dialect in (DRAFT_4, DRAFT_6, DRAFT_7)
        self._definitions_keyword = "definitions" if self._is_draft else "$defs"
        self._definitions = {}

    def generate_root(self):
        schema, value = self._generate_object(0)
        match self._rng.randrange(6):
            case 0:
                schema = {"anyOf": [schema, {"required": ["absent"]}]}
            case 1:
                schema = {"allOf": [self._add_definition(schema), {"minProperties": 0}]}
            case 2:
                schema = self._add_definition(schema)
        if self._dialect:
            schema["$schema"] = self._dialect
        return Sample(schema | {self._definitions_keyword: self._definitions}, value)

    def _generate_subschema(self, depth):
        generators = [self._generate_scalar, self._generate_scalar, self._generate_unconstrained]
        if depth < MAX_DEPTH:
            generators += [
                *(self._generate_object, self._generate_map, self._generate_array),
                *(self._generate_union, self._generate_reference, self._generate_tree),
            ]
        schema, value = self._rng.choice(generators)(depth + 1)
        if isinstance(schema, dict) and self._rng.random() < 0.3:
            schema = self._rng.choice(ANNOTATIONS) | schema
        return Sample(schema, value)

    def _generate_unconstrained(self, depth):
        schema = {} if self._dialect == DRAFT_4 else True
        return Sample(schema, {"top": 1, "filter_id": [{"a_b": 2}]})

    def _generate_scalar(self, depth):
        text_by_pattern = TEXT_BY_ECMA_PATTERN if self._is_draft else TEXT_BY_PATTERN
        pattern, text = self._rng.choice(list(text_by_pattern.items()))
        bound = {"exclusiveMinimum": 0}
        if self._dialect == DRAFT_4:
            bound = {"minimum": 0, "exclusiveMinimum": True}
        return self._rng.choice(
            (
                Sample({"type": "string", "pattern": pattern, "maxLength": 9}, text),
                Sample({"type": "string", "not": {"pattern": pattern}}, "!"),
                Sample({"type": "number", **bound, "multipleOf": 0.5}, 1.5),
                Sample({"type": ["integer", "null"]}, None),
                Sample({"type": "boolean"}, False),
                Sample({"enum": ["a", 1, None]}, 1),
                Sample({"enum": ['"quoted"', {"k": 1}]}, {"k": 1}),
                Sample({"type": "string", "format": "uri"}, "https://example.com/"),
            )
        )

    def _generate_object(self, depth):
        names = self._rng.sample(PROPERTY_NAMES, self._rng.randint(1, 4))
        samples = {name: self._generate_subschema(depth) for name in names}
        properties = {name: sample.schema for name, sample in samples.items()}
        schema = {"type": "object", "properties": properties, "required": names[:2]}
        match self._rng.randrange(8):
            case 0 | 1:
                schema["additionalProperties"] = False
            case 2:
                schema["dependencies"] = {names[0]: names[-1:], "absent": {"required": ["a"]}}
            case 3 if self._dialect != DRAFT_4:
                properties["forbidden"] = False
            case 4:
                schema["propertyNames"] = {"enum": names}
            case 5:
                schema["patternProperties"] = {"^value_|^age_": {"type": "null"}}
        return Sample(schema, {Key(name): sample.value for name, sample in samples.items()})

    def _generate_map(self, depth):
        schema, value = self._generate_subschema(depth)
        keywords = self._rng.choice(
            ({"additionalProperties": schema}, {"patternProperties": {"^t.p$": schema}})
        )
        return Sample({"type": "object", **keywords}, {"top": value})

    def _generate_array(self, depth):
        schema, value = self._generate_subschema(depth)
        is_closed = self._rng.random() < 0.5
        keywords = {"prefixItems": [schema], "items": not is_closed}
        if self._is_draft or self._dialect == DRAFT_2019:
            keywords = {"items": [schema], "additionalItems": not is_closed}
        if self._rng.random() < 0.5:
            keywords = {"items": schema, "minItems": 1, "uniqueItems": True}
        return Sample({"type": "array", **keywords}, [value])

    def _generate_union(self, depth):
        schema, value = self._generate_subschema(depth)
        keyword = self._rng.choice(("anyOf", "oneOf", "allOf"))
        other = {"type": "string", "pattern": r"^\p{Lu}{20}$"}
        if keyword == "allOf":
            other = {"title": "Title"}
        return Sample({keyword: [schema, other]}, value)

    def _generate_reference(self, depth):
        schema, value = self._generate_subschema(depth)
        return Sample(self._add_definition({"allOf": [schema]}), value)

    def _generate_tree(self, depth):
        properties = {}
        reference = self._add_definition({"type": "object", "properties": properties})
        properties["child[]"] = reference
        return Sample(reference, {Key("child[]"): {Key("child[]"): {}}})

    def _add_definition(self, schema):
        """Add `schema` to the definitions, and return a reference to it."""
        name = f"D{len(self._definitions)}"
        self._definitions[name] = schema
        if self._rng.random() < 0.6:
            return {"$ref": f"#/{self._definitions_keyword}/{name}"}
        if self._is_draft:
            schema["id" if self._dialect == DRAFT_4 else "$id"] = f"#{name}"
        elif self._dialect == DRAFT_2020:
            schema["$dynamicAnchor"] = name
            return {"$dynamicRef": f"#{name}"}
        else:
            schema["$anchor"] = name
        return {"$ref": f"#{name}"}
