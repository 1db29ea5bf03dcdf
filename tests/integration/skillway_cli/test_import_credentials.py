"""The configuration that an import prints loads unedited, and calls arrive with its credentials."""

import asyncio
import base64
import json
from urllib.parse import parse_qsl

import pytest
from aiohttp import web

from router_svc.config import load_config
from tests.support.processes import run_cli
from tests.unit.skillway_cli.openapi_documents import make_document, make_parameter

SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "app": {"type": "apiKey", "in": "query", "name": "app_id"},
    "session": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "basic": {"type": "http", "scheme": "Basic"},
    "machine": {
        "type": "oauth2",
        "flows": {"clientCredentials": {"tokenUrl": "/token?audience=pets", "scopes": {}}},
    },
}
OPERATIONS = {
    "inherited": {},
    "pair": {"security": [{"key": [], "app": []}]},
    "cookie": {"security": [{"session": []}], "parameters": [make_parameter("theme", "cookie")]},
    "basic": {"security": [{"basic": []}]},
    "oauth": {"security": [{"machine": ["read"]}]},
    "public": {"security": []},
}
VARIABLES = {
    "PETS_SECRET": "key-secret",
    "PETS_APP_SECRET": "app-secret",
    "PETS_SESSION_SECRET": "session-secret",
    "PETS_BASIC_USER": "me",
    "PETS_BASIC_SECRET": "basic-secret",
    "PETS_MACHINE_CLIENT_ID": "client",
    "PETS_MACHINE_SECRET": "client-secret",
}


def get_credentials(request):
    names = ("Authorization", "X-Key", "Cookie")
    headers = {name: request.headers[name] for name in names if name in request.headers}
    return headers | dict(parse_qsl(request.target.partition("?")[2]))


@pytest.mark.parametrize("prefix", ["", "zoo."])
async def test_printed_configuration_sends_each_operations_credentials(
    empty_stack, tmp_path, monkeypatch, prefix
):
    await empty_stack.add_registry()
    upstream = await empty_stack.add_upstream()
    upstream.respond = lambda _: web.json_response({"access_token": "issued-token"})
    paths = {
        f"/{name}": {"get": {"operationId": name, **item}} for name, item in OPERATIONS.items()
    }
    document = make_document(
        paths,
        servers=[{"url": upstream.url}],
        security=[{"key": []}],
        components={"securitySchemes": SCHEMES},
    )
    (tmp_path / "api.json").write_text(json.dumps(document))
    command = "import", "openapi", tmp_path / "api.json", "--out", tmp_path / "out"
    process = await asyncio.to_thread(run_cli, *command, f"--prefix={prefix}")
    (tmp_path / "router.yaml").write_text(process.stderr.splitlines()[0].partition(": ")[2])
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    await empty_stack.add_router(config=load_config(tmp_path / "router.yaml"))
    assert (await empty_stack.run_cli("push", tmp_path / "out", "--activate")).returncode == 0

    received = {}
    for name in OPERATIONS:
        await empty_stack.call(prefix + name, {"theme": "dark"} if name == "cookie" else {})
        received[name] = get_credentials(upstream.requests[-1])
    assert received == {
        "inherited": {"X-Key": "key-secret"},
        "pair": {"X-Key": "key-secret", "app_id": "app-secret"},
        "cookie": {"Cookie": "theme=dark; sid=session-secret"},
        "basic": {"Authorization": f"Basic {base64.b64encode(b'me:basic-secret').decode()}"},
        "oauth": {"Authorization": "Bearer issued-token"},
        "public": {},
    }
    [token_request] = (request for request in upstream.requests if request.target == "/token")
    assert token_request.body == b"grant_type=client_credentials&scope=read&audience=pets"
