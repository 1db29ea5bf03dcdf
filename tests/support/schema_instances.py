"""Generates a value that is valid against a JSON Schema."""

import base64
import copy
import itertools
import re
from functools import cache, reduce

from hypothesis import HealthCheck, Phase, find, settings, strategies

from skillway.manifest.schemas import compile_schema, extract_definitions

EXAMPLE_BY_FORMAT = {
    "date-time": "2027-01-02T03:04:05Z",
    "date": "2027-01-02",
    "uuid": "6f1c1b1e-0000-4000-8000-000000000000",
    "uri": "https://example.com/a",
    "email": "a@example.com",
}
BINARY_CONTENT = b"\x89PNG\r\n\x1a\n\x00\xff"
CONDITIONS_KEY = "x-conditions"
MAX_OPTIONAL_DEPTH = 2
MAX_ARRAY_DEPTH = 4
MAX_DEPTH = 12
# A nested string has no comma or space, because some OpenAPI styles cannot escape them.
TOP_LEVEL_SUFFIX = " &é,+%41=?#;"
NESTED_SUFFIX = "&é+"
_NO_SHRINKING = settings(
    database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def make_instance(root_schema, **options):
    """Return a valid instance of `root_schema`. `InstanceGenerator` describes `options`."""
    definitions = extract_definitions(root_schema)

    def is_valid(schema, value):
        return compile_schema(definitions | {"allOf": [schema]}).is_valid(value)

    return InstanceGenerator(root_schema, is_valid=is_valid, **options).make_value(root_schema)


class InstanceGenerator:
    """Generates values whose strings and numbers differ, so that exchanged values are detected.

    A `$ref` is a JSON pointer into `root`. `is_valid(schema, value)` accepts a union's candidate.
    `has_optional` adds optional properties, and `is_reversed` starts from the last alternative of
    each union and enum. `text` replaces every unconstrained string.
    """

    def __init__(self, root, *, is_valid, has_optional=True, is_reversed=False, text=None):
        self._root = root
        self._is_valid = is_valid
        self._has_optional = has_optional
        self._step = -1 if is_reversed else 1
        self._text = text
        self._counter = itertools.count(1)

    def make_value(self, schema, depth=0):
        if depth > MAX_DEPTH or schema is False:
            return None
        schema = self._flatten_schema(schema)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                return self._make_union_value(schema, keyword, depth)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return next((item for item in schema["enum"][:: self._step] if item is not None), None)
        match _get_type(schema):
            case "object":
                return self._make_object(schema, depth)
            case "array":
                return self._make_array(schema, depth)
            case "integer" | "number":
                return self._make_number(schema)
            case "string":
                return self._make_string(schema, depth)
            case "boolean":
                return self._step == 1
        return None

    def _flatten_schema(self, schema):
        """Return `schema` with the target of its `$ref` and the members of its `allOf` merged."""
        if not isinstance(schema, dict):
            return {}
        members = list(schema.get("allOf", ()))
        if "$ref" in schema:
            members.append(reduce(dict.get, schema["$ref"].split("/")[1:], self._root))
        own_keywords = _omit_keywords(schema, "$ref", "allOf", "if", "then")
        if "if" in schema:
            own_keywords[CONDITIONS_KEY] = [(schema["if"], schema.get("then", {}))]
        return reduce(_merge_schemas, map(self._flatten_schema, members), own_keywords)

    def _make_union_value(self, schema, keyword, depth):
        base_schema = _omit_keywords(schema, keyword)
        # Optional properties can exclude each other, so the second attempt omits them.
        minimal_generator = copy.copy(self)
        minimal_generator._has_optional = False
        for generator in (self, minimal_generator):
            for branch in schema[keyword][:: self._step]:
                merged_schema = _merge_schemas(base_schema, self._flatten_schema(branch))
                candidate = generator.make_value(merged_schema, depth)
                if candidate is not None and self._is_valid(schema, candidate):
                    return candidate
        return None

    def _make_object(self, schema, depth):
        properties = schema.get("properties", {})
        names = list(schema.get("required", ()))
        if self._has_optional and depth <= MAX_OPTIONAL_DEPTH:
            names += [name for name in properties if properties[name] is not False]
            if not properties and schema.get("additionalProperties") is not False and depth:
                names.append(f"key{next(self._counter)}")
        elif depth == 1 and not names:
            names += list(properties)[:1]  # A parameter cannot represent an empty object.
        default_schema = schema.get("additionalProperties", {})
        value = {
            name: self.make_value(properties.get(name, default_schema), depth + 1)
            for name in dict.fromkeys(names)
        }
        for condition, consequence in schema.get(CONDITIONS_KEY, ()):
            if self._is_valid(condition, value):
                overrides = consequence.get("properties", {})
                for name in (*consequence.get("required", ()), *sorted(overrides & value.keys())):
                    property_schema = overrides.get(name, properties.get(name, {}))
                    value[name] = self.make_value(property_schema, depth + 1)
        return value

    def _make_array(self, schema, depth):
        item_schemas = list(schema.get("prefixItems", ()))
        if schema.get("items") is not False:
            preferred_count = 2 if depth < 2 else int(depth < MAX_ARRAY_DEPTH)
            item_count = max(schema.get("minItems", 0), preferred_count)
            item_count = min(item_count, schema.get("maxItems", item_count))
            item_schemas += [schema.get("items", {})] * (item_count - len(item_schemas))
        items = [self.make_value(item_schema, depth + 1) for item_schema in item_schemas]
        return items[:1] if schema.get("uniqueItems") and items[:1] == items[1:] else items

    def _make_number(self, schema):
        minimum = schema.get("minimum", schema.get("exclusiveMinimum", 0))
        value = minimum + next(self._counter) * schema.get("multipleOf", 1)
        if "exclusiveMaximum" in schema:
            value = min(value, schema["exclusiveMaximum"] - 1)
        return min(value, schema.get("maximum", value))

    def _make_string(self, schema, depth):
        min_length = schema.get("minLength", 1)
        max_length = schema.get("maxLength", 99)
        if schema.get("pattern"):
            return _find_matching_text(schema["pattern"], min_length, max_length)
        described_value = _find_described_value(schema.get("description", ""))
        if described_value:
            return described_value
        number = next(self._counter)
        if "contentEncoding" in schema or schema.get("format") == "byte":
            return base64.b64encode(BINARY_CONTENT + b"%d" % number).decode()
        text = self._text or f"v{number}{TOP_LEVEL_SUFFIX if depth == 1 else NESTED_SUFFIX}"
        return EXAMPLE_BY_FORMAT.get(schema.get("format"), text.ljust(min_length, "a")[:max_length])


def _find_described_value(description):
    """Return a value that the importer's `description` prescribes but no keyword enforces."""
    tag_match = re.search(r'Use "(\w+)"\.$', description)
    range_match = re.search(r"One type among (\w+)/\*", description)
    return (tag_match and tag_match[1]) or (range_match and f"{range_match[1]}/example")


def _get_type(schema):
    default_type = "string"
    if schema.keys() & {"properties", "required"}:
        default_type = "object"
    elif "items" in schema:
        default_type = "array"
    type_names = schema.get("type", default_type)
    if isinstance(type_names, str):
        return type_names
    return next((name for name in type_names if name != "null"), "null")


def _omit_keywords(schema, *keywords):
    return {key: value for key, value in schema.items() if key not in keywords}


def _merge_schemas(first, second):
    """Return a schema that approximates `allOf: [first, second]`."""
    merged = first | second
    for keyword in ("required", CONDITIONS_KEY):
        if keyword in first and keyword in second:
            merged[keyword] = [*first[keyword], *second[keyword]]
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
        for name in first["properties"].keys() & second["properties"].keys():
            members = [first["properties"][name], second["properties"][name]]
            merged["properties"][name] = False not in members and {"allOf": members}
    return merged


@cache
def _find_matching_text(pattern, min_length, max_length):
    return find(
        strategies.from_regex(pattern, alphabet=strategies.characters(codec="ascii")),
        lambda text: min_length <= len(text) <= max_length and text.isprintable(),
        settings=_NO_SHRINKING,
    )
