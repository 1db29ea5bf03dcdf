"""Tests of the conversion of a skill's schemas to each provider's tool definition."""

import json

import jsonschema_rs
import pytest

from registry_svc.admission.lint import lint_manifest
from router_svc.catalog import tool_definitions
from router_svc.catalog.aliases import META_TOOL_NAMES
from router_svc.catalog.mcp_schemas import move_mistyped_fields
from router_svc.catalog.schema_patterns import convert_pattern
from router_svc.catalog.snapshot import Version
from router_svc.transport.mcp import meta_tools
from skillway.manifest.names import derive_argument_aliases, sanitize_argument_name
from tests.support import providers
from tests.support.schema_generator import DRAFT_4, DRAFT_7, generate_sample, rename_keys
from tests.support.snapshots import build_snapshot, make_manifest
from tests.support.unusual_schemas import TEXT, UNUSUAL_SCHEMAS, make_object

QUERY_BY_FORMAT = {
    query.replace("&strict=true", "-strict"): query for query in providers.TOOL_FORMATS
}
SEED_COUNT = 200


def make_version(input_schema, effect="read", **fields):
    encoded = make_manifest("a", effect, inputSchema=input_schema, **fields).encode()
    assert lint_manifest(encoded).errors == []
    return Version(encoded)


def build_tool(version, tool_format):
    tool = json.loads(bytes(tool_definitions.get_tool_definition("a", version, tool_format)))
    if tool_format in QUERY_BY_FORMAT:
        providers.assert_valid_tool(QUERY_BY_FORMAT[tool_format], tool)
    return tool


def convert_input_schema(input_schema, tool_format="mcp", **fields):
    return providers.get_input_schema(build_tool(make_version(input_schema, **fields), tool_format))


def convert_property(subschema, tool_format="mcp"):
    schema = make_object({"a": subschema}, required=["a"])
    return convert_input_schema(schema, tool_format)["properties"]["a"]


def build_output_schema(output_schema, **output):
    version = make_version({}, outputSchema=output_schema, output=output)
    return build_tool(version, "mcp")["outputSchema"]


@pytest.mark.parametrize("name", UNUSUAL_SCHEMAS)
def test_unusual_schema_is_converted_without_fallback(name, caplog):
    version = make_version(UNUSUAL_SCHEMAS[name], "write", outputSchema=UNUSUAL_SCHEMAS[name])
    for tool_format in ("openai-strict", "gemini", "mcp"):
        build_tool(version, tool_format)
    assert caplog.records == []


def test_generated_schemas_give_valid_definitions_that_accept_valid_arguments(caplog):
    for seed in range(SEED_COUNT):
        schema, value = generate_sample(seed)
        version = make_version(schema, "write", outputSchema=schema)
        aliases = version.argument_aliases
        arguments = rename_keys(value, aliases.alias_by_name if aliases else {})
        for tool_format in QUERY_BY_FORMAT:
            tool = build_tool(version, tool_format)
            if not tool.get("function", tool).get("strict"):
                validator = jsonschema_rs.Draft202012Validator(providers.get_input_schema(tool))
                assert validator.is_valid(arguments), (seed, tool_format)
    assert caplog.records == []


def test_generated_arguments_map_back_exactly():
    renamed_count = 0
    for seed in range(SEED_COUNT):
        schema, value = generate_sample(seed)
        version = make_version(schema)
        expected = rename_keys(value, {})
        assert version.input_validator.is_valid(expected), seed
        aliases = version.argument_aliases
        if aliases:
            arguments = rename_keys(value, aliases.alias_by_name)
            renamed_count += arguments != expected
            assert aliases.restore_names(arguments) == expected, seed
            assert aliases.restore_names(expected) == expected, seed
    assert renamed_count > SEED_COUNT / 2


@pytest.mark.parametrize("tool_format", QUERY_BY_FORMAT)
def test_failed_conversion_gives_open_schema(tool_format, monkeypatch):
    monkeypatch.setattr(tool_definitions, "convert_schema", lambda schema: 1 / 0)
    assert convert_input_schema(make_object({"a": TEXT}), tool_format)["additionalProperties"]


def test_lone_surrogate_is_rejected_before_it_can_be_listed():
    encoded = make_manifest("a", "read").encode().replace(b'"id"', rb'"\ud800"')
    assert lint_manifest(encoded).errors


@pytest.mark.parametrize("name", meta_tools.DEFINITIONS)
def test_meta_tool_is_valid(name):
    providers.assert_valid_tool("mcp", meta_tools.DEFINITIONS[name])


def test_every_meta_tool_name_is_reserved():
    assert meta_tools.DEFINITIONS.keys() == META_TOOL_NAMES


@pytest.mark.parametrize("name", ["skillway.job", "skillway_job"])
def test_skill_named_like_meta_tool_gets_another_alias(name):
    catalog = build_snapshot([make_manifest(name, "read")], []).catalog
    alias = catalog.aliases.alias_by_name[name]
    assert alias not in META_TOOL_NAMES
    assert catalog.resolve_alias(alias) == name


def test_draft_7_tuple_becomes_prefix_items():
    point = convert_input_schema(UNUSUAL_SCHEMAS["tuple"])["properties"]["point"]
    assert point == {"type": "array", "prefixItems": [TEXT], "items": {}, "maxItems": 1}


def test_draft_4_exclusive_bound_becomes_number():
    bounds = {"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}
    schema = convert_input_schema(make_object({"n": bounds}) | {"$schema": DRAFT_4})
    assert schema == make_object({"n": {"exclusiveMinimum": 0, "maximum": 9}})


def test_dependencies_are_split_by_kind():
    dependencies = {"a": ["b"], "b": {"required": ["c"]}}
    schema = convert_input_schema({"$schema": DRAFT_7, "dependencies": dependencies})
    assert schema["dependentRequired"] == {"a": ["b"]}
    assert schema["dependentSchemas"] == {"b": {"required": ["c"]}}


@pytest.mark.parametrize(
    ("name", "argument"), [("reference_into_root_union", "b"), ("embedded_resource", "a")]
)
def test_reference_keeps_its_target(name, argument):
    assert convert_input_schema(UNUSUAL_SCHEMAS[name], "gemini")["properties"][argument] == TEXT


def test_reference_into_bound_property_keeps_its_target():
    source = make_object({"owner": TEXT, "b": {"$ref": "#/properties/owner"}})
    schema = convert_input_schema(source, bindings={"owner": "caller.subject"})
    assert "owner" not in str(schema)
    assert not jsonschema_rs.is_valid(schema, {"b": 1})


def test_bound_argument_is_hidden_in_root_branch():
    branch = make_object({"user[id]": TEXT}, required=["user[id]"])
    source = make_object({"user[id]": TEXT}, allOf=[branch])
    assert convert_input_schema(source, bindings={"user[id]": "caller.subject"}) == make_object({})


def test_root_union_keeps_property_of_every_branch():
    branches = [make_object({"kind": {"const": kind}}, required=["kind"]) for kind in "ab"]
    expected = make_object({"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}}, required=["kind"])
    assert convert_input_schema({"oneOf": branches}) == expected


def test_root_constraint_is_kept_for_newest_mcp_revision():
    constraints = [{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}]
    source = make_object({"a": TEXT, "b": TEXT}, allOf=constraints)
    assert convert_input_schema(source, "mcp-2026-07-28") == source


def test_only_valid_header_annotation_is_kept():
    properties = convert_input_schema(UNUSUAL_SCHEMAS["invalid_headers"])["properties"]
    assert [name for name in properties if "x-mcp-header" in str(properties[name])] == ["valid"]


def test_oversized_schema_keeps_required_argument():
    source = UNUSUAL_SCHEMAS["many_properties"] | {"required": ["property_5499"]}
    assert convert_input_schema(source)["properties"]["property_5499"] == TEXT


def test_alias_description_has_original_name():
    [subschema] = convert_input_schema(make_object({"订单号": TEXT}))["properties"].values()
    assert "订单号" in subschema["description"]


def test_example_request_uses_alias():
    intent = {"examples": [{"text": "first 5", "arguments": {"$top": "5"}}]}
    version = make_version(make_object({"$top": TEXT}), intent=intent)
    assert build_tool(version, "mcp")["description"].endswith("(top: 5)")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.b-c", "a.b-c"), ("$top", "top"), ("filter[id]", "filter_id"), ("Date<", "Date_lt")],
)
def test_argument_name_is_sanitized(name, expected):
    assert sanitize_argument_name(name) == expected


def test_colliding_names_get_distinct_aliases_in_any_order():
    names = ["top", "$top", "top[]", "订单号", "备注"]
    aliases = derive_argument_aliases(names)
    assert len({*aliases.values()} - {"top"}) == 4
    assert derive_argument_aliases(names[::-1]) == aliases


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"^[a-z\-]{1,3}(?:\.\d+)?$", r"^[a-z\-]{1,3}(?:\.\d+)?$"),
        (r"\A\_\-(?P<n>a)]\z", r"^_-(a)\]$"),
        (r"[\x{4e00}-\x{9fa5}]", r"[\u4e00-\u9fa5]"),
        (r"(?i)a", None),
        (r"\p{Han}", None),
        (r"a**", None),
    ],
)
def test_pattern_is_made_portable(pattern, expected):
    assert convert_pattern(pattern) == expected


def test_unportable_pattern_moves_to_description():
    expected = TEXT | {"description": "(pattern: (?i)a)"}
    assert convert_property(TEXT | {"pattern": "(?i)a"}) == expected


@pytest.mark.parametrize("tool_format", ["openai-strict", "openai-responses-strict", "gemini"])
@pytest.mark.parametrize(
    "subschema",
    [
        {"type": "string", "pattern": "^[0-9]+$", "minLength": 1, "maxLength": 8},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 5, "multipleOf": 0.5},
        {"type": "array", "items": TEXT, "minItems": 2, "maxItems": 3},
    ],
)
def test_pattern_and_bounds_are_kept(tool_format, subschema):
    assert convert_property(subschema, tool_format) == subschema


def test_anthropic_strict_mode_describes_unsupported_bound():
    converted = convert_property(TEXT | {"pattern": "^a+$", "maxLength": 8}, "anthropic-strict")
    assert converted == TEXT | {"pattern": "^a+$", "description": "(maxLength: 8)"}


def test_strict_mode_merges_all_of():
    members = [make_object({name: TEXT}, required=[name]) for name in "xy"]
    expected = make_object({"x": TEXT, "y": TEXT}, required=["x", "y"], additionalProperties=False)
    assert convert_property({"allOf": members}, "openai-strict") == expected


def test_responses_format_is_not_strict_by_default():
    assert build_tool(make_version({}), "openai-responses")["strict"] is False


def test_enforced_output_schema_keeps_types():
    assert build_output_schema(make_object({"a": TEXT | {"maxLength": 1}})) == make_object(
        {"a": TEXT}
    )


@pytest.mark.parametrize("name", ["_gateway", "result", "patch", "progress", "status", "hint"])
def test_output_field_that_gateway_may_replace_has_no_type(name):
    assert build_output_schema(make_object({name: TEXT})) == make_object({name: {}})


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (make_object({"a": TEXT | {"description": "Text."}}, required=["a"]), "a"),
        ({"type": "array", "description": "Text."}, "result"),
    ],
)
def test_unenforced_output_schema_has_only_descriptions(source, name):
    expected = make_object({name: {"description": "Text."}})
    assert build_output_schema(source, enforceSchema=False) == expected


def test_mistyped_field_of_unanswerable_result_moves_to_metadata():
    manifest = make_manifest("a", "read", outputSchema=make_object({"a": TEXT, "b": TEXT}))
    metadata = {"skill": "a", "version": manifest.version}
    valid_fields = {"answerable": False, "b": "x", "undeclared": 1}
    response = valid_fields | {"a": None, "_gateway": metadata}
    expected = valid_fields | {"_gateway": metadata | {"mistyped_fields": {"a": None}}}
    assert move_mistyped_fields(response, build_snapshot([manifest], []).catalog) == expected


def test_output_schema_stays_small():
    source = make_object({f"field_{index}": {"description": "a" * 1000} for index in range(500)})
    assert len(json.dumps(build_output_schema(source, enforceSchema=False))) < 10_000
