"""Uncommon OpenAPI features reach the upstream, and the import report has a bounded size."""

import json

import pytest

from skillway_cli.commands.imports import MAX_SKIPPED_LINES
from skillway_cli.importers import manifest_writer, openapi
from skillway_cli.manifest_loader import load_sources
from tests.support.processes import run_cli
from tests.unit.skillway_cli.openapi_documents import (
    STRING,
    make_document,
    make_json_operation,
    make_parameter,
)

FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"


def make_querystring_operation(name, media_type, schema):
    content = {media_type: {"schema": schema}}
    return {
        "operationId": name,
        "parameters": [{"name": "q", "in": "querystring", "content": content}],
    }


@pytest.fixture
def publish_paths(stack, upstream, tmp_path):
    async def publish_paths(paths):
        document = make_document(paths, "3.2.0")
        listing = openapi.read_document(document, openapi.Selection(), upstream.url, None)
        assert manifest_writer.write_manifests(listing, tmp_path / "out", "").skipped == {}
        manifests = load_sources([str(tmp_path / "out")])
        await stack.admin.push(manifests.encode_manifests(), activate=True)
        return {manifest.skill_name: manifest for manifest in manifests.get_valid_manifests()}

    return publish_paths


async def test_query_and_additional_methods_are_sent(stack, upstream, publish_paths):
    path_item = {
        "query": make_json_operation({"properties": {"term": STRING}}),
        "additionalOperations": {"PURGE": {"parameters": [make_parameter("tag", "query")]}},
    }
    manifests = await publish_paths({"/a": path_item})
    assert manifests["query_a"].effect == "read"
    assert manifests["purge_a"].effect == "destructive"
    await stack.call("query_a", {"term": "x"})
    await stack.call("purge_a", {"tag": "y"})
    assert [(request.method, request.target, request.body) for request in upstream.requests] == [
        ("QUERY", "/a", b'{"term":"x"}'),
        ("PURGE", "/a?tag=y", b""),
    ]


async def test_querystring_parameters_are_sent(stack, upstream, publish_paths):
    fields = {"properties": {"foo": STRING, "bar": {"type": "boolean"}}}
    operations = {
        "form": make_querystring_operation("form", FORM_MEDIA_TYPE, fields),
        "map": make_querystring_operation("map", FORM_MEDIA_TYPE, {"additionalProperties": STRING}),
        "json": make_querystring_operation("json", "application/json", fields),
        "text": make_querystring_operation("text", "application/jsonpath", STRING),
    }
    await publish_paths({f"/{name}": {"get": operation} for name, operation in operations.items()})
    await stack.call("form", {"foo": "a + b", "bar": True})
    await stack.call("map", {"q": {"a": "1&", "b": "2"}})
    await stack.call("json", {"q": {"bar": True}})
    await stack.call("text", {"q": "$.a[1:1]"})
    assert [request.target for request in upstream.requests] == [
        "/form?foo=a%20%2B%20b&bar=true",
        "/map?a=1%26&b=2",
        "/json?%7B%22bar%22%3Atrue%7D",
        "/text?%24.a%5B1%3A1%5D",
    ]


async def test_content_md5_and_string_bound_are_enforced(stack, upstream, publish_paths):
    parameters = [
        make_parameter("Content-MD5", "header", required=True),
        make_parameter("n", "query", schema={"type": "integer", "maximum": "1000"}),
    ]
    await publish_paths({"/a": {"put": {"parameters": parameters}}})
    assert (await stack.call("put_a", {})).error["message"] == "Content-MD5 is required"
    assert (await stack.call("put_a", {"Content-MD5": "QQ==", "n": 1001})).status == 400
    await stack.call("put_a", {"Content-MD5": "QQ==", "n": 1000})
    assert [request.headers["Content-MD5"] for request in upstream.requests] == ["QQ=="]


async def test_cookie_style_is_unescaped_and_rejects_separators(stack, upstream, publish_paths):
    parameter = make_parameter("c", "cookie", style="cookie", schema={"type": "object"})
    await publish_paths({"/a": {"get": {"parameters": [parameter]}}})
    assert (await stack.call("get_a", {"c": {"a": "1; user=other"}})).status == 400
    await stack.call("get_a", {"c": {"greeting": "Hello%2C!", "code": 42}})
    assert [request.headers["Cookie"] for request in upstream.requests] == [
        "greeting=Hello%2C!; code=42"
    ]


def test_report_of_large_document_is_bounded(tmp_path):
    operation = {"parameters": [make_parameter("a", "query", schema={"maximum": "many"})]}
    paths = {f"/{index}": {"get": operation, "put": None} for index in range(100)}
    source = tmp_path / "api.json"
    source.write_text(json.dumps(make_document(paths | {"/last": "text"}, "3.2.0")))
    process = run_cli("import", "openapi", source, "--out", tmp_path / "out")
    assert "100 added, 0 changed, 0 unchanged, 0 removed, 101 skipped" in process.stdout
    assert "skipped: /last" in process.stdout
    assert len(process.stdout.splitlines()) == MAX_SKIPPED_LINES + 3
    assert "and 95 more" in process.stderr
