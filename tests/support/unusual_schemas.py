"""Schemas that the registry accepts, and that a client or a provider would reject unconverted."""

from tests.support.schema_generator import DRAFT_4, DRAFT_7, OPENAPI_DIALECT

TEXT = {"type": "string"}


def make_object(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def _make_nested_object(depth):
    return make_object({"a": _make_nested_object(depth - 1)}) if depth else TEXT


def _make_reference_chain(length, make_link):
    definitions = {f"d{index}": make_link(f"#/$defs/d{index + 1}") for index in range(length)}
    return make_object({"a": {"$ref": "#/$defs/d0"}}) | {
        "$defs": definitions | {f"d{length}": TEXT}
    }


UNUSUAL_SCHEMAS = {
    "boolean_properties": make_object({"x": True, "y": False, "z": {"items": False}}),
    "empty": {},
    "tuple": make_object({"point": {"type": "array", "items": [TEXT], "additionalItems": False}})
    | {"$schema": DRAFT_7},
    "exclusive_bound": make_object({"n": {"minimum": 0, "exclusiveMinimum": True}})
    | {"$schema": DRAFT_4},
    "ignored_keywords": make_object({"a": TEXT}, prefixItems=3, dependentRequired=4)
    | {"$schema": DRAFT_7, "$defs": {"a": 5}},
    "openapi_dialect": make_object({"a": {"nullable": True}}) | {"$schema": OPENAPI_DIALECT},
    "invalid_names": make_object(dict.fromkeys(("filter[id]", "$top", "订单号", ""), TEXT)),
    "reference_into_root_union": {
        "oneOf": [make_object({"a": TEXT}), make_object({"b": {"$ref": "#/oneOf/0/properties/a"}})]
    },
    "reference_to_non_schema": make_object({"a": {"$ref": "#/x"}}, x=TEXT | {"description": 3}),
    "reference_to_meta_schema": make_object(
        {"a": {"$ref": "https://json-schema.org/draft/2020-12/schema"}}
    ),
    "broken_unused_definition": make_object({}) | {"$defs": {"a": {"$ref": "#/absent"}}},
    "recursive_root": make_object({"next": {"$ref": "#"}}, required=["next"]),
    "reference_loop": make_object({"a": {"$ref": "#/properties/a"}}, allOf=[{"$ref": "#"}]),
    "embedded_resource": make_object({"a": {"$ref": "item"}})
    | {
        "$id": "https://example.com/root",
        "$defs": {
            "item": {"$id": "item", "$ref": "#/$defs/text", "$defs": {"text": TEXT}},
            "text": {"type": "integer"},
        },
    },
    "rust_pattern": make_object({"a": TEXT | {"pattern": r"(?i)^\p{Han}\_$"}}),
    "invalid_headers": make_object(
        {
            "valid": TEXT | {"x-mcp-header": "Region"},
            "duplicate": TEXT | {"x-mcp-header": "region"},
            "number": {"type": "number", "x-mcp-header": "Number"},
            "list": {"type": "array", "items": TEXT | {"x-mcp-header": "Item"}},
            "space": TEXT | {"x-mcp-header": "a b"},
        }
    ),
    "inherited_names": make_object({"constructor": TEXT, "toString": TEXT, "__proto__": TEXT}),
    "empty_enum": make_object({"a": {"enum": []}}),
    "huge_bound": make_object({"a": {"type": "integer", "maximum": 10**400}}),
    "large_enum": make_object({"a": {"enum": [f"{index:060}" for index in range(300)]}}),
    "long_description": make_object({"a": TEXT | {"description": "word " * 40_000}}),
    "many_properties": make_object({f"property_{index}": TEXT for index in range(5500)}),
    "many_patterns": make_object(
        {f"${index}": TEXT for index in range(100)},
        patternProperties={f"^a{index}$": TEXT for index in range(100)},
    ),
    "deep": _make_nested_object(30),
    "exponential_references": _make_reference_chain(
        30, lambda target: make_object({"a": {"$ref": target}, "b": {"$ref": target}})
    ),
}
