"""Every part of a source is either imported or reported."""

import json

import pytest
from click.exceptions import Exit

from registry_svc.admission.lint import lint_manifest
from skillway_cli.commands.imports import ImportOptions
from skillway_cli.importers import functions, manifest_writer, openapi
from tests.unit.skillway_cli.openapi_documents import (
    STRING,
    make_document,
    make_json_operation,
    make_parameter,
)


@pytest.fixture
def import_paths(tmp_path):
    def run_import(paths, base_url="http://pets.test", **fields):
        listing = openapi.read_document(
            make_document(paths, "3.2.0", **fields), openapi.Selection(), base_url, None
        )
        return manifest_writer.write_manifests(listing, tmp_path / "out", "")

    return run_import


def convert_field(schema):
    document = make_document(
        {"/a": {"post": make_json_operation({"properties": {"a": schema}})}}, "3.2.0"
    )
    listing = openapi.read_document(document, openapi.Selection(), "http://pets.test", None)
    return listing.skills[0].manifest["inputSchema"]["properties"]["a"], listing.warnings


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        ({"method": "get"}, "upper case"),
        ({"method": "GET /other"}, "upper case"),
        ({"method": "TRACE"}, "credential"),
        ({"method": "CONNECT"}, "tunnel"),
        ({"method": "GET", "arguments": {"a": {"in": "querystring"}}}, "entire query string"),
        ({"arguments": {"a": {"in": "query", "style": "cookie"}}}, "requires `in: cookie`"),
        ({"arguments": {"a": {"in": "header", "name": "Content-Length"}}}, "cannot be sent"),
    ],
)
def test_lint_rejects_unsafe_endpoint(endpoint, message):
    document = {
        "skillName": "a",
        "version": "1.0.0",
        "description": "A",
        "inputSchema": {"properties": {"a": STRING, "b": STRING}},
        "endpoint": {"url": "http://pets.test/a", **endpoint},
    }
    [error] = lint_manifest(json.dumps(document).encode()).errors
    assert message in error.message


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"maximum": "1e3", "minimum": "-0.5"}, {"maximum": 1000, "minimum": -0.5}),
        ({"maxLength": "10", "minItems": 1.0}, {"maxLength": 10, "minItems": 1}),
        ({"minimum": "0", "exclusiveMinimum": "true"}, {"exclusiveMinimum": 0}),
        (
            {"exclusiveMinimum": 0, "uniqueItems": "true"},
            {"exclusiveMinimum": 0, "uniqueItems": True},
        ),
        ({"type": ["String", None]}, {"type": ["string", "null"]}),
        ({"type": "int", "nullable": "true"}, {"type": ["integer", "null"]}),
        ({"required": "b"}, {"required": ["b"]}),
        ({"properties": {"b": {"required": True}}}, {"properties": {"b": {}}, "required": ["b"]}),
        ({"items": [STRING], "additionalItems": False}, {"prefixItems": [STRING], "items": False}),
        ({"dependencies": {"b": ["c"]}}, {"dependentRequired": {"b": ["c"]}}),
        ({"allOf": STRING}, {"allOf": [STRING]}),
        ({"unevaluatedProperties": False}, {"unevaluatedProperties": False}),
    ],
)
def test_unambiguous_keyword_is_imported(source, expected):
    schema, warnings = convert_field(source)
    assert schema == expected
    assert warnings.locations == {}


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ({"maximum": "1,000"}, 'maximum: "1,000"'),
        ({"maxLength": -1}, "maxLength: -1"),
        ({"multipleOf": 0}, "multipleOf: 0"),
        ({"type": "datetime"}, 'type: "datetime"'),
        ({"enum": "a, b"}, 'enum: "a, b"'),
        ({"required": {"b": True}}, "required: "),
        ({"pattern": "(?!a)"}, "pattern: "),
        ({"not": {"pattern": "(?!a)"}}, "pattern: "),
        ({"maxlength": 3}, "maxlength"),
        ({"$dynamicRef": "#node"}, "$dynamicRef"),
        ("string", '"string"'),
    ],
)
def test_invalid_keyword_is_reported_with_its_location(source, detail):
    schema, warnings = convert_field(source)
    [note] = warnings.format_notes()
    assert schema == {}
    assert "POST /a: body.a" in note
    assert detail in note


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (None, "the operation is null"),
        ({"parameters": {"tag": STRING}}, "not an array"),
        ({"parameters": [{"in": "query"}]}, "has no `name`"),
        ({"parameters": [make_parameter("a", "url")]}, "unknown location"),
        ({"parameters": [make_parameter("a", "query", required="maybe")]}, "not a boolean"),
        ({"parameters": [make_parameter("X-Forwarded-For", "header", required=True)]}, "reserved"),
        ({"parameters": [make_parameter("a", "body"), make_parameter("b", "body")]}, "conflicts"),
        ({"paramters": [make_parameter("a", "query")]}, "`paramters` is not a field"),
        ({"requestBody": {"schema": STRING}}, "has no `content`"),
        ({"requestBody": "Pet"}, "not an object"),
        (make_json_operation({"properties": ["a"]}), "`properties` of body"),
        (make_json_operation({"oneOf": "Pet"}), "`oneOf` of body"),
    ],
)
def test_malformed_operation_is_skipped(import_paths, operation, reason):
    report = import_paths({"/a": {"delete": operation}})
    assert report.added == []
    assert reason in report.skipped["DELETE /a"]


def test_invalid_path_items_are_skipped(import_paths):
    path_item = {"additionalOperations": {"CONNECT": {}, "Copy": {}}}
    report = import_paths({"/a": {"GET": {}}, "/b": "text", "/c": path_item})
    assert set(report.skipped) == {"/a (GET)", "/b", "CONNECT /c", "Copy /c"}


def test_omitted_parts_are_reported(import_paths):
    parameters = [
        make_parameter("Accept", "header"),
        make_parameter("id", "path"),
        make_parameter("access_token", "query"),
    ]
    paths = {
        "/a": {"get": {"parameters": parameters}, "put": {}},
        "/b": {"get": {"servers": [{"url": "https://uploads.test"}]}},
        "/empty": {"summary": "Nothing"},
    }
    report = import_paths(paths, webhooks={"petAdded": {"post": {}}})
    assert sorted(report.warnings.values()) == [
        ["/empty"],
        ["GET /a: Accept"],
        ["GET /a: id"],
        ['GET /b ("https://uploads.test")'],
        ["access_token (query)"],
        ["petAdded"],
    ]


def test_swagger_parameters_in_openapi_3_are_imported():
    parameters = [
        {"name": "n", "in": "Query", "type": "integer", "required": "false"},
        make_parameter("pet", "body", schema={"properties": {"name": STRING}}),
    ]
    document = make_document({"/a": {"post": {"parameters": parameters}}}, "3.2.0")
    [skill] = openapi.read_document(document, openapi.Selection(), None, None).skills
    assert skill.manifest["inputSchema"]["properties"] == {"n": {"type": "integer"}, "name": STRING}
    assert "required" not in skill.manifest["inputSchema"]


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ({"name": "f", "parameters": []}, "not an object"),
        ({"name": "f", "parameters": {"city": STRING}}, "no `properties`"),
        ({"name": "f", "arguments": {"city": STRING}}, "no `parameters`"),
        ({"name": "f", "required": "city"}, "not an array"),
        ({"name": "f", "type": "web_search"}, "not a function"),
        ({"name": "first"}, "also named first"),
    ],
)
def test_invalid_function_is_skipped(definition, reason):
    listing = functions.read_functions(
        [{"tools": [{"name": "first"}], "functions": [definition]}], None, None
    )
    assert [skill.name for skill in listing.skills] == ["first"]
    assert reason in "".join(listing.skipped.values())


def test_invalid_function_schema_is_converted():
    schema = {"type": "OBJECT", "properties": {"n": {"type": "INTEGER", "maximum": "5"}}}
    definitions = [{"functionDeclarations": [{"name": "f", "parameters": schema}]}]
    listing = functions.read_functions(definitions, None, None)
    expected = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}
    assert listing.skills[0].manifest["inputSchema"] == expected
    assert list(listing.warnings.locations.values()) == [["f"]]


def test_unknown_keyword_of_function_is_reported():
    definition = {"name": "f", "inputSchema": {"properties": {"n": {"max": 5}}}}
    listing = functions.read_functions([definition], None, None)
    assert list(listing.warnings.locations.values()) == [["f: arguments.n (max)"]]


def test_required_list_outside_parameters_is_merged_with_warning():
    function = {
        "name": "get weather",
        "parameters": {"properties": {"city": STRING}},
        "required": ["city"],
    }
    listing = functions.read_functions(
        [{"tools": [{"type": "function", "function": function}, 7]}], None, None
    )
    [skill] = listing.skills
    assert skill.name == "get_weather"
    assert skill.manifest["inputSchema"]["required"] == ["city"]
    assert listing.warnings.locations == {functions.MISPLACED_REQUIRED: ["get weather"]}
    assert list(listing.skipped) == ["item 2"]


def test_long_list_of_changes_is_summarized(tmp_path, capsys):
    def import_functions(description):
        definitions = [{"name": f"f{index}", "description": description} for index in range(41)]
        listing = functions.read_functions(definitions, None, None)
        with pytest.raises(Exit):
            ImportOptions(tmp_path).write_and_report(listing)
        return capsys.readouterr().out.splitlines()

    import_functions("Get a pet.")
    assert import_functions("Get one pet.")[:2] == [
        "41 like this: changed: f0, 1.0.0 to 1.0.1, identical",
        "--json lists every change.",
    ]
