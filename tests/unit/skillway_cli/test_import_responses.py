"""Tests of the output schemas, untrusted paths and headers that importers derive."""

import msgspec
import pytest

from registry_svc.admission import compatibility
from skillway.manifest.model import Manifest
from skillway_cli.importers import functions, openapi, output_schemas
from skillway_cli.importers.diagnostics import Warnings
from skillway_cli.importers.manifest_merge import merge_manifests
from tests.support.stack import make_manifest
from tests.unit.skillway_cli.openapi_documents import STRING, make_document, make_reference


def make_object(**properties):
    return {"type": "object", "properties": properties}


def make_json_response(schema, media_type="application/json"):
    return {"content": {media_type: {"schema": schema}}}


def read_listing(responses, **schemas):
    document = make_document(
        {"/a": {"get": {"responses": responses}}}, components={"schemas": schemas}
    )
    return openapi.read_document(document, openapi.Selection(), "http://pets.test", None)


def read_manifest(responses, **schemas):
    [skill] = read_listing(responses, **schemas).skills
    return skill.manifest


def test_success_schemas_are_merged_without_constraints():
    manifest = read_manifest(
        {
            "200": make_json_response({"allOf": [make_reference("#/components/schemas/Pet")]}),
            "201": make_json_response(make_object(key=STRING | {"writeOnly": True}, tag=STRING)),
            "400": make_json_response(make_object(error=STRING)),
        },
        Pet=make_object(id={"type": "integer", "readOnly": True, "minimum": 1}),
    )
    assert manifest["outputSchema"] == make_object(id={"type": "integer"}, tag=STRING)
    assert manifest["output"] == {"enforceSchema": False}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"schema": STRING}, STRING),
        ({"schema": {"type": "file"}}, None),
        (make_json_response(STRING, "*/*"), STRING),
        (make_json_response(STRING | {"format": "binary"}, "image/png"), None),
        (make_json_response(make_object(a=STRING), "application/xml"), None),
        (make_json_response(STRING, "application/x-ndjson"), {"type": "array", "items": STRING}),
        (
            {"content": {"application/jsonl": {"itemSchema": STRING}}},
            {"type": "array", "items": STRING},
        ),
    ],
)
def test_schema_describes_decoded_result(response, expected):
    assert read_manifest({"2XX": response}).get("outputSchema") == expected


def test_recursive_schema_is_truncated_at_its_repetition():
    reference = make_reference("#/components/schemas/Node")
    manifest = read_manifest(
        {"200": make_json_response(reference)}, Node=make_object(next=reference)
    )
    assert manifest["outputSchema"] == make_object(next={"type": "object"})


def test_level_beyond_field_limit_is_omitted_but_still_marked_untrusted():
    fields = {f"f{index}": STRING for index in range(output_schemas.MAX_DOCUMENTED_FIELDS)}
    schema = make_object(item=make_object(comment=STRING, **fields))
    manifest = read_manifest({"200": make_json_response(schema)})
    assert manifest["outputSchema"] == make_object(item={"type": "object"})
    assert manifest["output"]["untrusted"] == ["item.comment"]


def test_unreadable_schema_is_a_warning():
    listing = read_listing({"200": make_json_response(make_reference("#/missing"))})
    assert "outputSchema" not in listing.skills[0].manifest
    assert list(listing.warnings.locations) == [output_schemas.UNREADABLE_SCHEMA]


def test_only_free_text_is_marked_untrusted():
    item = make_object(
        id=STRING,
        name=STRING,
        body=STRING,
        internalNotes={"type": "array", "items": STRING},
        message=STRING | {"enum": ["ok"]},
        content=STRING | {"format": "byte"},
        encrypted_text=STRING,
        comments={"type": "integer"},
        customer={"anyOf": [STRING, make_object(description=STRING)]},
    )
    manifest = read_manifest({"200": make_json_response({"type": "array", "items": item})})
    assert manifest["output"]["untrusted"] == ["[*].body", "[*].internalNotes[*]"]


def test_declared_headers_are_reported_except_transfer_headers():
    names = ("ETag", "Set-Cookie", "Link", "Access-Control-Allow-Origin", "X-Auth-Token")
    manifest = read_manifest({"200": {"headers": dict.fromkeys(names, STRING)}})
    assert manifest["output"] == {"headers": ["ETag"]}


def test_declared_redirect_reports_location():
    assert read_manifest({"302": {}})["output"] == {"headers": ["Location"]}


def test_valid_tool_schema_is_kept_intact():
    schema = make_object(comment=STRING) | {"required": ["comment"]}
    assert output_schemas.document_tool_output(schema, "tool", Warnings()) == {
        "outputSchema": schema,
        "output": {"enforceSchema": False, "untrusted": ["comment"]},
    }


def test_invalid_tool_schema_becomes_an_outline():
    schema = make_object(id=STRING | {"pattern": "(?=a)"})
    fields = output_schemas.document_tool_output(schema, "tool", Warnings())
    assert fields["outputSchema"] == make_object(id=STRING)


@pytest.mark.parametrize(
    ("new_schema", "expected"),
    [
        (make_object(a=make_object(b={"type": "integer"})), "identical"),
        (make_object(a={"type": "object"}), "identical"),
        (make_object(a=make_object(b=STRING, c=STRING)), "additive"),
        (make_object(a=make_object(c=STRING)), "breaking"),
    ],
)
def test_unenforced_schemas_are_compared_by_field_names(new_schema, expected):
    old, new = (
        msgspec.convert(
            make_manifest(outputSchema=schema, output={"enforceSchema": False}), Manifest
        )
        for schema in (make_object(a=make_object(b=STRING)), new_schema)
    )
    assert compatibility.get_overall_verdict(compatibility.compare_manifests(old, new)) == expected


IMPORTED_OUTPUT = {
    "outputSchema": make_object(body=STRING),
    "output": {"enforceSchema": False, "untrusted": ["body"]},
}


@pytest.mark.parametrize(
    ("local", "expected"),
    [
        ({}, IMPORTED_OUTPUT),
        ({"output": {"select": "data"}}, {"output": {"select": "data"}}),
        (
            {"outputSchema": make_object(id=STRING), "output": {"untrusted": ["name"]}},
            {"outputSchema": make_object(id=STRING), "output": {"untrusted": ["name", "body"]}},
        ),
    ],
)
def test_repeated_import_preserves_local_result_definition(local, expected):
    remote = make_manifest(**IMPORTED_OUTPUT)
    merged = merge_manifests(make_manifest(**local), make_manifest(), remote, [])
    assert merged == make_manifest(**expected)


def test_repeated_import_stops_enforcing_imported_schema():
    base = make_manifest(outputSchema=IMPORTED_OUTPUT["outputSchema"])
    remote = make_manifest(**IMPORTED_OUTPUT)
    assert merge_manifests(base, base, remote, []) == remote


def test_function_response_schema_is_imported():
    definition = {
        "name": "a b",
        "response": {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}},
    }
    [skill] = functions.read_functions([definition], "http://pets.test", None).skills
    assert skill.manifest["outputSchema"] == make_object(id=STRING)
    assert skill.manifest["endpoint"] == {"url": "http://pets.test/a%20b"}
