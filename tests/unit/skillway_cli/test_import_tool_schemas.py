"""A tool's input schema is repaired so that it is admitted, and accepts what the source accepts."""

import json
import random

import jsonschema_rs
import pytest

from registry_svc.admission.lint import lint_manifest
from skillway.manifest.schemas import compile_schema
from skillway_cli.importers import functions
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.tool_schemas import read_input_schema

LOOK_AHEAD = {"type": "string", "pattern": "^(?!b)"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
SCALARS = (None, True, 1, 2.5, "a", "b", "aa")
VALUES = (*SCALARS, [], ["a"], ["b", "a"], [1, "b"], {}, {"a": "a"}, {"a": "b"}, {"a": 1, "b": "b"})


def repair_schema(source):
    schema = read_input_schema(source, "f", Warnings())
    manifest = {"skillName": "f", "version": "1.0.0", "description": "F", "inputSchema": schema}
    assert lint_manifest(json.dumps(manifest).encode()).errors == []
    return schema


@pytest.mark.parametrize(
    ("field", "valid_value", "invalid_value"),
    [
        (LOOK_AHEAD, "a", 1),
        ({"type": "string", "pattern": r"(a)\1"}, "aa", 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "description": None, "required": True}, "a", 1),
        (LOOK_AHEAD | {"readOnly": True}, "a", 1),
        (LOOK_AHEAD | {"format": "binary", "maxLength": 1}, "a", "aa"),
        ({"properties": {"a": {"$ref": "#/missing"}, "b": False}}, {"a": 1}, {"b": 1}),
        ({"type": "array", "items": {"$ref": "https://schemas.test/a.json"}}, [1], 1),
    ],
)
def test_field_is_repaired_with_its_other_constraints(field, valid_value, invalid_value):
    source = {"properties": {"v": field}, "additionalProperties": False}
    validator = compile_schema(repair_schema(source))
    assert validator.is_valid({"v": valid_value})
    assert not validator.is_valid({"v": invalid_value})


@pytest.mark.parametrize(
    "source",
    [
        {"$ref": "#/definitions/A", "definitions": {"A": {"properties": {"v": {"$ref": "#"}}}}},
        {"type": ["object", "null"], "properties": {"v": True}},
        {"$schema": "https://schemas.test/custom", "properties": {"v": {}}},
    ],
)
def test_repaired_root_is_object_with_own_properties(source):
    schema = repair_schema(source)
    assert schema["type"] == "object"
    assert list(schema["properties"]) == ["v"]


def test_repair_keeps_annotations():
    annotations = {"description": "A.\n\nB" * 200, "default": "a", "x-mcp-header": "Region"}
    schema = repair_schema({"properties": {"v": LOOK_AHEAD | annotations}})
    assert schema["properties"]["v"] == {"type": "string", **annotations}


def test_draft_7_ignores_keywords_beside_reference():
    field = {"$ref": "#/definitions/A", "maxLength": 1}
    source = {"$schema": DRAFT_7, "properties": {"v": field}, "definitions": {"A": LOOK_AHEAD}}
    assert compile_schema(repair_schema(source)).is_valid({"v": "aa"})


@pytest.mark.parametrize("source", [{"type": "array"}, {"$ref": "other.json"}])
def test_root_that_names_no_arguments_is_unusable(source):
    with pytest.raises(UnusableError):
        repair_schema(source)


def test_function_with_non_ascii_name_has_own_path():
    [skill] = functions.read_functions([{"name": "订"}], "http://pets.test", None).skills
    assert skill.manifest["endpoint"]["url"] == "http://pets.test/%E8%AE%A2"


def generate_schema(generator, depth, references):
    leaves = [
        *(LOOK_AHEAD, {"pattern": r"^(a)\1"}, {"pattern": "^a"}, {"const": "a"}, True, False),
        *({"type": name} for name in ("string", "object", "array", "number")),
        {"required": ["a"]},
        *references,
    ]
    if depth == 0:
        return generator.choice(leaves)
    children = [generate_schema(generator, generator.randrange(depth), references) for _ in "ab"]
    first, second = children
    compositions = [
        *({keyword: children} for keyword in ("allOf", "anyOf", "oneOf", "prefixItems")),
        *({keyword: first} for keyword in ("not", "items", "additionalProperties")),
        {"if": first, "then": second},
        {"if": first, "else": second},
        {"contains": first, "maxContains": 1},
        {"contains": first, "unevaluatedItems": False},
        {"properties": {"a": first, "b": second}},
        {"patternProperties": {"^(?!b)": first}},
        {"unevaluatedProperties": False},
        *references,
    ]
    return generator.choice(compositions) | generator.choice(compositions)


def test_repaired_schema_accepts_what_source_accepts():
    generator = random.Random(20)
    accepted_count = 0
    for _ in range(1000):
        source = {
            "properties": {"v": generate_schema(generator, 3, [{"$ref": "#/$defs/A"}])},
            "$defs": {"A": generate_schema(generator, 1, []), "B": LOOK_AHEAD},
            "propertyNames": LOOK_AHEAD,
        }
        source_validator = jsonschema_rs.Draft202012Validator(source)  # This one can backtrack.
        validator = compile_schema(read_input_schema(source, "f", Warnings()))
        for value in VALUES:
            if source_validator.is_valid({"v": value}):
                accepted_count += 1
                assert validator.is_valid({"v": value}), (source, value)
    assert accepted_count > 1000
