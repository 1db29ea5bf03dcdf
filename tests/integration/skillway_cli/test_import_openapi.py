"""`import openapi` on small documents, checked against the requests that the upstream receives."""

import asyncio
import json

import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from skillway_cli.importers import manifest_writer, openapi
from skillway_cli.manifest_loader import load_sources
from tests.support.processes import run_cli
from tests.unit.skillway_cli.openapi_documents import STRING, make_document, make_parameter

ARRAY_VALUE = ["blue", "a,b"]
OBJECT_VALUE = {"R": 100, "G": 200}
FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"


def make_request_body(media_type, **properties):
    return {"content": {media_type: {"schema": {"type": "object", "properties": properties}}}}


def make_post_document(bodies_by_name):
    """Return a document with one POST operation for every item of `bodies_by_name`."""
    return make_document(
        {
            f"/{name}": {"post": {"operationId": name, "requestBody": request_body}}
            for name, request_body in bodies_by_name.items()
        }
    )


@pytest.fixture
def import_document(stack, upstream, tmp_path):
    async def import_document(document, upstream_name=None, **selection):
        """Import `document`, push all manifests of the output directory and return the report."""
        listing = openapi.read_document(
            document, openapi.Selection(**selection), upstream.url, upstream_name
        )
        report = manifest_writer.write_manifests(listing, tmp_path / "out", "")
        await stack.admin.push(
            load_sources([str(tmp_path / "out")]).encode_manifests(), activate=True
        )
        return report

    return import_document


@pytest.mark.parametrize(
    ("location", "style", "explode", "value", "expected"),
    [
        ("path", "simple", False, ARRAY_VALUE, "/p/blue,a%2Cb"),
        ("path", "simple", True, OBJECT_VALUE, "/p/R=100,G=200"),
        ("path", "label", False, OBJECT_VALUE, "/p/.R,100,G,200"),
        ("path", "label", True, ARRAY_VALUE, "/p/.blue.a%2Cb"),
        ("path", "matrix", False, "blue", "/p/;c=blue"),
        ("path", "matrix", True, ARRAY_VALUE, "/p/;c=blue;c=a%2Cb"),
        ("path", "matrix", True, OBJECT_VALUE, "/p/;R=100;G=200"),
        ("query", "form", True, ARRAY_VALUE, "/p?c=blue&c=a%2Cb"),
        ("query", "form", True, OBJECT_VALUE, "/p?R=100&G=200"),
        ("query", "form", False, OBJECT_VALUE, "/p?c=R,100,G,200"),
        ("query", "spaceDelimited", False, ARRAY_VALUE, "/p?c=blue%20a%2Cb"),
        ("query", "pipeDelimited", False, ARRAY_VALUE, "/p?c=blue%7Ca%2Cb"),
        ("query", "deepObject", True, OBJECT_VALUE, "/p?c%5BR%5D=100&c%5BG%5D=200"),
        ("header", "simple", True, OBJECT_VALUE, "R=100,G=200"),
        ("cookie", "form", False, ARRAY_VALUE, "c=blue,a%2Cb"),
    ],
)
async def test_parameter_is_serialized_in_declared_style(
    stack, upstream, import_document, location, style, explode, value, expected
):
    schema = {"type": {list: "array", dict: "object", str: "string"}[type(value)]}
    parameter = make_parameter("c", location, style=style, explode=explode, schema=schema)
    path = "/p/{c}" if location == "path" else "/p"
    operation = {"operationId": "a", "parameters": [parameter]}
    await import_document(make_document({path: {"get": operation}}))
    await stack.call("a", {"c": value})
    [request] = upstream.requests
    serialized_by_location = {
        "path": request.target,
        "query": request.target,
        "header": request.headers.get("c"),
        "cookie": request.headers.get("Cookie"),
    }
    assert serialized_by_location[location] == expected


async def test_flattened_arguments_map_to_original_locations(stack, upstream, import_document):
    parameters = [
        make_parameter("id", "query", schema={"type": "integer"}),
        make_parameter("Sent<", "query"),
        make_parameter("X-Note", "header"),
    ]
    request_body = make_request_body(
        "application/json", id=STRING, size={"default": 5}, created={"readOnly": True}
    )
    path_item = {
        "parameters": [make_parameter("id", "path")],
        "patch": {"parameters": parameters, "requestBody": request_body},
    }
    report = await import_document(make_document({"/pets/{id}/{undeclared}#x": path_item}))
    skill_name = "patch_pets_by_id_by_undeclared_x"
    assert report.added == [skill_name]
    assert (await stack.call(skill_name, {"undeclared": "u"})).error["message"] == "id is required"
    valid_arguments = {
        "id": "a b?",
        "undeclared": "u",
        "id_query": 9223372036854775809,
        "Sent_lt": "x",
        "id_body": "b",
    }
    await stack.call(skill_name, valid_arguments)
    [request] = upstream.requests
    assert request.target == "/pets/a%20b%3F/u?id=9223372036854775809&Sent%3C=x"
    assert request.body == b'{"id":"b"}'
    for invalid_arguments in ({"X-Note": "a\r\nHost: b"}, {"created": 1}):
        response = await stack.call(skill_name, valid_arguments | invalid_arguments)
        assert response.code == (400, "INVALID_PARAMETER")


async def test_array_form_and_multipart_bodies_are_encoded(stack, upstream, import_document):
    bodies_by_name = {
        "form": make_request_body(FORM_MEDIA_TYPE, a=STRING),
        "multipart": make_request_body("multipart/form-data", a=STRING, file={"format": "binary"}),
        "array": {"content": {"application/json": {"schema": {"type": "array"}}}},
    }
    await import_document(make_post_document(bodies_by_name))
    await stack.call("array", {"body": [1]})
    await stack.call("form", {"a": "é&b=1"})
    await stack.call("multipart", {"a": "é", "file": "AP8="})
    array_body, form_body, multipart_body = (request.body for request in upstream.requests)
    assert array_body == b"[1]"
    assert form_body == b"a=%C3%A9%26b%3D1"
    assert b'name="file"; filename="file"' in multipart_body
    assert b"\r\n\r\n\x00\xff\r\n" in multipart_body


async def test_upstream_credential_replaces_api_key_parameter(
    stack, upstream, import_document, monkeypatch
):
    parameters = [make_parameter("api_key", "query"), make_parameter("PageToken", "query")]
    document = make_document({"/p": {"get": {"parameters": parameters}}})
    note = (await import_document(document, "pets")).notes[0]
    assert '{"type": "query", "parameter": "api_key", "secretEnv": "PETS_SECRET"}' in note
    monkeypatch.setenv("PETS_SECRET", "s3cret&")
    config = json.loads(note.partition(": ")[2])
    stack.router = await stack.add_router(config=msgspec.convert(config, Config))
    assert (await stack.call("get_p", {"api_key": "mine"})).status == 400
    await stack.call("get_p", {"PageToken": "2, 3"})
    assert upstream.requests[0].target == "/p?PageToken=2%2C%203&api_key=s3cret%26"


async def test_reimport_preserves_edits_bumps_versions_and_reports_removals(
    import_document, tmp_path
):
    def make_tagged_document(names, **parameters_by_name):
        path_items = {}
        for name in names:
            parameters = parameters_by_name.get(name, [])
            operation = {"operationId": name, "tags": [name], "parameters": parameters}
            path_items[f"/{name}"] = {"get": operation}
        return make_document(path_items)

    retained_names = ["unchanged", "additive", "breaking", "unselected"]
    await import_document(make_tagged_document([*retained_names, "removed"]))
    manifest_path = tmp_path / "out" / "additive.yaml"
    local_edits = "# Local comment.\nintent:\n  examples: [show me more]\n"
    manifest_path.write_text(
        manifest_path.read_text().replace("GET /additive", "Local description.") + local_edits
    )
    changed_document = make_tagged_document(
        retained_names,
        additive=[make_parameter("n", "query")],
        breaking=[make_parameter("n", "query", required=True)],
    )
    report = await import_document(changed_document, tags=["unchanged", "additive"], paths=["/b*"])
    assert report.unchanged == ["unchanged"]
    assert report.removed == ["removed"]
    version_changes = [summary.partition(",")[0] for summary in report.changed.values()]
    assert version_changes == ["1.0.0 to 1.1.0", "1.0.0 to 2.0.0"]
    assert local_edits in manifest_path.read_text()
    assert "Local description." in manifest_path.read_text()
    assert not (await import_document(changed_document)).changed


async def test_bound_argument_cannot_be_overridden_by_reimport_or_exploded_object(
    stack, import_document, tmp_path
):
    request_body = make_request_body(FORM_MEDIA_TYPE, user=STRING, meta={"type": "object"})
    request_body["content"][FORM_MEDIA_TYPE]["encoding"] = {"meta": {"explode": True}}
    operation = {"operationId": "a", "requestBody": request_body}
    await import_document(make_document({"/a": {"post": operation}}))
    manifest_path = tmp_path / "out" / "a.yaml"
    manifest_path.write_text(
        manifest_path.read_text().replace("1.0.0", "2.0.0")
        + "compatibility: breaking\nbindings: {user: caller.subject}\n"
    )
    operation["parameters"] = [make_parameter("user", "query")]
    report = await import_document(make_document({"/a": {"post": operation}}))
    assert "user would change location" in report.skipped["POST /a"]
    response = await stack.call("a@2", {"meta": {"user": "victim"}})
    assert response.error["message"] == "user cannot be set; omit it"


async def test_name_collision_is_skipped_and_unpushed_import_does_not_block_push(
    stack, import_document, tmp_path
):
    def make_query_document(*names):
        parameters = [make_parameter(name, "query", required=name == "x") for name in names]
        return make_document({"/a": {"get": {"operationId": "a", "parameters": parameters}}})

    await import_document(make_query_document())
    colliding_document = make_document(
        {"/b": {"delete": {"operationId": "a"}}}, info={"title": "Other"}
    )
    assert "use --prefix" in (await import_document(colliding_document)).skipped["DELETE /b"]
    unpushed_listing = openapi.read_document(
        make_query_document("x"), openapi.Selection(), "http://127.0.0.1:9", None
    )
    manifest_writer.write_manifests(unpushed_listing, tmp_path / "out", "")
    await import_document(make_query_document("x", "y"))
    assert (await stack.get_version_states())["a@2.1.0"] == "active"


async def test_read_only_field_is_optional_and_ndjson_body_is_sent_as_text(
    stack, upstream, import_document
):
    base_schema = {"properties": {"id": {"readOnly": True}, "name": STRING}}
    schema = {"allOf": [base_schema, {"required": ["id", "name"]}]}
    bodies_by_name = {
        "a": {"content": {"application/json": {"schema": schema}}},
        "b": {"content": {"application/x-ndjson": {}}},
    }
    await import_document(make_post_document(bodies_by_name))
    await stack.call("a", {"name": "x"})
    await stack.call("b", {"body": "{}\n"})
    assert [request.body for request in upstream.requests] == [b'{"name":"x"}', b"{}\n"]


async def test_command_imports_url_and_reports_skipped_operations(stack, upstream, tmp_path):
    other_origin = await stack.add_upstream()
    external_url = f"{other_origin.url}/other.json"
    document = make_document({"/a": {"get": {}, "post": {"requestBody": {"$ref": external_url}}}})
    upstream.respond = lambda _: web.json_response(document)
    command = "import", "openapi", upstream.url, "--out", tmp_path / "out", "--prefix=pets"
    process = await asyncio.to_thread(run_cli, *command)
    assert f"skipped: POST /a: the $ref {external_url} is outside" in process.stdout
    assert other_origin.requests == []
    assert "upstream: pets" in (tmp_path / "out" / "pets.get_a.yaml").read_text()
    assert (
        "No operation of the document"
        in (await asyncio.to_thread(run_cli, *command, "--tag=none")).stderr
    )
