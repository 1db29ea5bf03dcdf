"""Sends requests to a router's `/mcp`, through the official client or as raw JSON-RPC."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import ADMIN_KEY

META_PREFIX = "io.modelcontextprotocol/"
STATELESS_REVISION = "2026-07-28"
TASKS_CAPABILITY = {"extensions": {f"{META_PREFIX}tasks": {}}}


@asynccontextmanager
async def connect_mcp_client(stack, mode="auto", query="", key=ADMIN_KEY, **options):
    async with httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {key}"}, trust_env=False
    ) as http_client:
        transport = streamable_http_client(
            f"{stack.router.address}/mcp{query}", http_client=http_client
        )
        async with Client(transport, mode=mode, **options) as client:
            yield client


def build_stateless_request(method, params=(), *, capabilities=(), version=STATELESS_REVISION):
    """Return the body and the headers of a valid request."""
    params = dict(params)
    params["_meta"] = {
        f"{META_PREFIX}protocolVersion": version,
        f"{META_PREFIX}clientCapabilities": dict(capabilities),
        **params.get("_meta", {}),
    }
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    name = params.get("name", params.get("taskId"))
    if isinstance(name, str):
        headers["Mcp-Name"] = name
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


async def send_stateless_request(
    stack, method, params=(), *, headers=(), query="", key=ADMIN_KEY, **options
):
    """Send a request. A value of None in `headers` removes that header."""
    body, default_headers = build_stateless_request(method, params, **options)
    merged_headers = default_headers | dict(headers)
    sent_headers = {name: value for name, value in merged_headers.items() if value is not None}
    return await stack.post(f"/mcp{query}", body, headers=sent_headers, key=key)


async def call_tool(stack, name, arguments=(), **options):
    params = {"name": name, "arguments": dict(arguments)}
    return await send_stateless_request(stack, "tools/call", params, **options)


async def send_handshake_request(stack, revision, method, params=()):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": dict(params)}
    return await stack.post("/mcp", body, headers={"MCP-Protocol-Version": revision})
