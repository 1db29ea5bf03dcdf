"""`import openapi` follows `$ref`s over HTTP, and the imported skills reach their upstream."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from skillway_cli.importers import manifest_writer
from skillway_cli.manifest_loader import load_sources
from tests.support.processes import run_cli
from tests.unit.skillway_cli.openapi_documents import (
    STRING,
    TAG_PARAMETER,
    encode_yaml,
    make_document,
    make_post_item,
    make_reference,
    read_files,
    read_source,
    write_files,
)


async def test_referenced_delete_is_sent_with_its_filter(stack, upstream, tmp_path):
    contents = {
        "api.yaml": make_document({"/pets": {"delete": make_reference("pets/delete.yaml")}}),
        "pets/delete.yaml": {
            "operationId": "purge",
            "parameters": [make_reference("../shared.json#/tag")],
        },
        "shared.json": {"tag": TAG_PARAMETER},
    }
    write_files(tmp_path, contents)
    output_directory = tmp_path / "out"
    options = ("--out", output_directory, "--base-url", upstream.url)
    process = await asyncio.to_thread(
        run_cli, "import", "openapi", "api.yaml", *options, cwd=tmp_path
    )
    assert "1 added" in process.stdout
    await stack.admin.push(load_sources([str(output_directory)]).encode_manifests(), activate=True)
    assert (await stack.call("purge", {})).error["message"] == "tag is required"
    await stack.call("purge", {"tag": "old"})
    assert [request.target for request in upstream.requests] == ["/pets?tag=old"]


async def test_recursive_schemas_with_same_name_stay_distinct(stack, upstream, tmp_path):
    contents = {
        "api.yaml": make_document({"/n": make_post_item(make_reference("a/node.yaml"))}),
        "a/node.yaml": {"properties": {"id": STRING, "next": make_reference("../b/node.yaml")}},
        "b/node.yaml": {
            "properties": {"id": {"type": "integer"}, "next": make_reference("../a/node.yaml")}
        },
    }
    manifest_writer.write_manifests(
        read_files(tmp_path, contents, base_url=upstream.url), tmp_path / "out", ""
    )
    await stack.admin.push(load_sources([str(tmp_path / "out")]).encode_manifests(), activate=True)
    assert (await stack.call("post_n", {"next": {"id": 1, "next": {"id": "a"}}})).status == 200
    assert (await stack.call("post_n", {"next": {"id": 1, "next": {"id": 2}}})).status == 400


async def test_url_references_stay_within_the_origin(upstream, tmp_path):
    # `server` is the origin of the root document, and `upstream` is a different origin.
    write_files(tmp_path, {"local.yaml": {"summary": "Local"}})
    targets = {
        "/followed": "moved.yaml",
        "/absolute": f"{upstream.url}/op.yaml",
        "/redirected": "away.yaml",
        "/file": (tmp_path / "local.yaml").as_uri(),
        "/loop": "loop.yaml",
        "/missing": "missing.yaml",
    }
    redirects = {
        "/latest": "/v2/api.yaml",
        "/v2/moved.yaml": "/ops/get.yaml",
        "/v2/away.yaml": f"{upstream.url}/op.yaml",
        "/v2/loop.yaml": "loop.yaml",
    }
    contents = {
        "/v2/api.yaml": make_document(
            {path: {"get": make_reference(uri)} for path, uri in targets.items()}
        ),
        "/ops/get.yaml": {"parameters": [make_reference("tag.yaml")]},
        "/ops/tag.yaml": TAG_PARAMETER,
    }

    async def handle_request(request):
        if request.path in redirects:
            raise web.HTTPFound(redirects[request.path])
        if request.path not in contents:
            raise web.HTTPNotFound
        return web.Response(text=encode_yaml(contents[request.path]))

    application = web.Application()
    application.router.add_get("/{path:.*}", handle_request)
    async with HttpServer(application) as server:
        listing = await asyncio.to_thread(read_source, server.make_url("/latest"))
    assert [skill.manifest["inputSchema"]["required"] for skill in listing.skills] == [["tag"]]
    assert "is outside the origin" in listing.skipped["GET /absolute"]
    assert "redirects outside the origin" in listing.skipped["GET /redirected"]
    assert "is outside the origin" in listing.skipped["GET /file"]
    assert "redirects more than 5 times" in listing.skipped["GET /loop"]
    assert "the status is 404" in listing.skipped["GET /missing"]
    assert upstream.requests == []
