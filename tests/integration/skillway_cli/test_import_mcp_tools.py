"""`import mcp` on unusual tool definitions and on redirects."""

import pytest
from aiohttp import web

from skillway import SkillwayError
from skillway_cli.importers import manifest_writer, mcp
from skillway_cli.manifest_loader import load_sources
from skillway_common.mcp.headers import decode_header_value
from tests.support.scripted_mcp_server import (
    STATELESS,
    ScriptedMcpServer,
    make_tool,
    open_event_stream,
    wait_for_disconnect,
)

REGION = {"type": "string", "x-mcp-header": "Region"}


@pytest.fixture
async def upstream(empty_stack):
    return await empty_stack.add_upstream()


@pytest.fixture
def server(upstream):
    return ScriptedMcpServer(upstream)


@pytest.fixture
def import_manifests(server, tmp_path):
    async def import_manifests():
        """Import the tools of `server`, and return their manifests by tool name."""
        listing = await mcp.read_tools_from_url(server.url, None, None, None)
        manifest_writer.write_manifests(listing, tmp_path / "out", "")
        manifests = load_sources([str(tmp_path / "out")]).get_valid_manifests()
        return {manifest.mcp.tool: manifest for manifest in manifests}

    return import_manifests


def redirect_to(upstream, server, location, status=307):
    async def respond(request):
        if request.path == "/mcp":
            return web.Response(status=status, headers={"Location": location})
        return await server.handle_request(request)

    upstream.respond = respond


async def test_every_tool_name_is_imported_and_mapped_back(empty_stack, server, import_manifests):
    names = ["get user", "get/user", "get_user", "Get_User", "查询订单", "取消订单", " a\n", "../b"]
    names += ["x" * 300, "x" * 301, "=?base64?a?="]
    server.revision = STATELESS
    server.tools = [make_tool(name) for name in names]
    manifests = await import_manifests()
    await empty_stack.add_registry()
    await empty_stack.add_router()
    encoded_manifests = [manifest.encode() for manifest in manifests.values()]
    await empty_stack.admin.push(encoded_manifests, activate=True)
    for name in names:
        assert (await empty_stack.call(manifests[name].skill_name)).status == 200
    calls = server.get_received("tools/call")
    assert [call.message["params"]["name"] for call in calls] == names
    assert [decode_header_value(call.headers["Mcp-Name"]) for call in calls] == names
    assert manifests["get_user"].skill_name == "get_user"


async def test_output_schema_is_documentation(server, import_manifests):
    schema = {"properties": {"at": {"type": "string", "format": "date-time"}}}
    server.tools = [make_tool(outputSchema=schema)]
    manifest = (await import_manifests())["tool"]
    assert manifest.output_schema == schema
    assert not manifest.output.enforce_schema


@pytest.mark.parametrize(
    "schema",
    [{"type": "thing"}, {"$ref": "#/missing"}, {"pattern": "(?=a)"}, {"properties": []}, "text"],
)
async def test_invalid_output_schema_does_not_skip_tool(server, import_manifests, schema):
    server.tools = [make_tool(outputSchema=schema)]
    assert "tool" in await import_manifests()


async def test_header_annotation_survives_schema_repair(server, import_manifests):
    server.tools = [make_tool(inputSchema={"properties": {"a": REGION, "b": {"type": "Int"}}})]
    assert (await import_manifests())["tool"].properties["a"]["x-mcp-header"] == "Region"


async def test_import_ends_its_session(server, import_manifests):
    await import_manifests()
    [request] = server.get_received("DELETE")
    assert {request.headers["Mcp-Session-Id"]} == server.session_ids


@pytest.mark.parametrize(
    ("status", "base_url", "upstream_name", "expected"),
    [
        (307, None, None, "{origin}/mcp/"),
        (308, None, "tracker", "/mcp/"),
        (307, "http://tracker.test/api/mcp", None, "http://tracker.test/api/mcp/"),
    ],
)
async def test_redirect_target_is_stored(
    upstream, server, status, base_url, upstream_name, expected
):
    redirect_to(upstream, server, "/mcp/", status)
    listing = await mcp.read_tools_from_url(server.url, "token", base_url, upstream_name)
    assert listing.skills[0].manifest["mcp"]["url"] == expected.format(origin=upstream.url)
    assert server.received[-1].headers["Authorization"] == "Bearer token"


async def test_token_is_not_sent_to_another_origin(empty_stack, upstream, server):
    other_server = ScriptedMcpServer(await empty_stack.add_upstream())
    redirect_to(upstream, server, other_server.url)
    listing = await mcp.read_tools_from_url(server.url, "token", None, None)
    assert listing.skills[0].manifest["mcp"]["url"] == other_server.url
    assert not any("Authorization" in entry.headers for entry in other_server.received)


@pytest.mark.parametrize(
    ("location", "status", "expected"), [("/mcp", 307, "more than 5"), ("/login", 302, "/login")]
)
async def test_unusable_redirect_is_reported(upstream, server, location, status, expected):
    redirect_to(upstream, server, location, status)
    with pytest.raises(SkillwayError, match=expected):
        await mcp.read_tools_from_url(server.url, None, None, None)


async def test_sse_endpoint_on_another_origin_is_rejected(empty_stack, upstream, server):
    def respond(request):
        if request.method == "POST":
            return web.Response(status=405)
        return stream_endpoint(request)

    async def stream_endpoint(request):
        stream = await open_event_stream(request)
        await stream.write(f"event: endpoint\ndata: {other_upstream.url}/messages\n\n".encode())
        await wait_for_disconnect(request)
        return stream

    other_upstream = await empty_stack.add_upstream()
    upstream.respond = respond
    with pytest.raises(SkillwayError, match="another origin"):
        await mcp.read_tools_from_url(server.url, "token", None, None)
    assert other_upstream.requests == []


async def test_echoed_token_is_redacted(upstream):
    upstream.respond = lambda request: web.Response(
        status=401, text=request.headers["Authorization"]
    )
    with pytest.raises(SkillwayError, match=r"Bearer \[redacted\]"):
        await mcp.read_tools_from_url(upstream.url, "s3cret-value", None, None)
