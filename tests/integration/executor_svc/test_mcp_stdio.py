"""An executor as the client of a scripted stdio MCP server."""

import shlex
import sys

import pytest

from skillway_common.clients.stdio import run_server
from tests.support.mcp_imports import publish_stdio_server
from tests.support.stack import wait_until

SERVER_SOURCE = """
import json, sys

mode = sys.argv[1]
pending_ids = {}
cancelled_tools = []

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

print("A log line that is not JSON.")
for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    request_id = message.get("id")
    params = message.get("params", {})
    if method == "server/discover" and mode == "exits":
        break
    elif method == "server/discover" and mode == "stateless":
        send(id=request_id, result={"supportedVersions": ["2026-07-28"]})
    elif method == "initialize" and mode != "stateless":
        send(id=request_id, result={"protocolVersion": "2024-11-05"})
    elif method == "tools/list":
        names = ["archive", "ping", "hang", "list_cancelled"]
        hints = {name: {"readOnlyHint": name != "archive"} for name in names}
        tools = [{"name": name, "annotations": hints[name]} for name in names]
        send(id=request_id, result={"tools": tools})
    elif method == "notifications/cancelled":
        cancelled_id = params["requestId"]
        cancelled_tools += [name for name in pending_ids if pending_ids[name] == cancelled_id]
    elif method is None:
        send(id=pending_ids["ping"], result={"structuredContent": message})
    elif params.get("name") == "archive":
        send(id=request_id, error={"code": -32603, "message": "Repository is archived"})
    elif params.get("name") == "list_cancelled":
        send(id=request_id, result={"structuredContent": {"tools": cancelled_tools}})
    elif method == "tools/call":
        pending_ids[params["name"]] = request_id
        if params["name"] == "ping":
            send(id="p", method="ping")
    elif request_id:
        send(id=request_id, error={"code": -32601, "message": "Method not found"})
"""


def build_command(mode):
    return shlex.join([sys.executable, "-I", "-S", "-c", SERVER_SOURCE, mode])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("handshake", "2024-11-05"), ("exits", "2024-11-05"), ("stateless", "2026-07-28")],
)
async def test_revision_is_negotiated(mode, expected):
    async with run_server(build_command(mode)) as server:
        assert (await server.ensure_client()).session.revision == expected


async def test_internal_error_of_write_is_refused_with_its_message(stack):
    await publish_stdio_server(stack, build_command("handshake"), "x")
    response = await stack.call("x.archive")
    assert response.code == (400, "REFUSED")
    assert "⟦untrusted⟧Repository is archived⟦/untrusted⟧" in response.error["message"]
    assert "may have taken effect" in response.error["next_step"]


async def test_ping_gets_response(stack):
    await publish_stdio_server(stack, build_command("handshake"), "x")
    assert (await stack.call("x.ping")).body["result"] == {}


@pytest.mark.parametrize("mode", ["handshake", "stateless"])
async def test_timed_out_read_is_cancelled(stack, mode):
    async def get_cancelled_tools():
        return (await stack.call("x.list_cancelled")).body["tools"]

    await publish_stdio_server(stack, build_command(mode), "x")
    await get_cancelled_tools()
    assert (await stack.call("x.hang", deadline_ms=300)).error["code"] == "TIMEOUT"
    assert await wait_until(get_cancelled_tools) == ["hang"]
