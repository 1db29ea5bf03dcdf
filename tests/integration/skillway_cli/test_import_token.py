"""`--token` is sent to the origin of the imported URL, and to no other."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiohttp.test_utils import TestServer as HttpServer

from skillway_cli.importers.loader import Loader
from tests.support.processes import run_cli
from tests.unit.skillway_cli.openapi_documents import make_document, make_reference

DOCUMENTS = {
    "/openapi": make_document({"/pets": {"get": make_reference("operation")}}),
    "/operation": {"operationId": "listPets"},
    "/functions": [{"name": "listPets"}],
}


@pytest.fixture
async def document_server():
    async def handle_request(request):
        if request.headers.get("Authorization") != "Bearer s3cret":
            raise web.HTTPForbidden
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        return web.json_response(DOCUMENTS[request.path])

    application = web.Application()
    application.router.add_get("/{name}", handle_request)
    async with HttpServer(application) as server:
        yield server


@pytest.mark.parametrize("importer", ["openapi", "functions"])
async def test_token_authorizes_fetch(document_server, tmp_path, importer):
    url = document_server.make_url(f"/{importer}")
    options = ("--out", tmp_path, "--token", "s3cret")
    await asyncio.to_thread(run_cli, "import", importer, str(url), *options)
    assert (tmp_path / "listPets.yaml").exists()


async def test_token_does_not_follow_redirect_to_other_origin(document_server):
    authorizations = []

    async def record_authorization(request):
        authorizations.append(request.headers.get("Authorization"))
        return web.json_response({})

    async with RawTestServer(record_authorization) as other_server:
        url = document_server.make_url("/openapi").with_query(to=str(other_server.make_url("/a")))
        loader = await asyncio.to_thread(Loader, str(url), "s3cret")
        await asyncio.to_thread(loader.load_file, str(other_server.make_url("/b")))
    assert authorizations == [None, None]
