"""An MCP server over HTTP whose revision and responses a test sets."""

import json
from typing import NamedTuple

from aiohttp import web

from tests.support.stack import wait_until

STATELESS = "2026-07-28"
TEXT_RESULT = {"content": [{"type": "text", "text": "done"}]}


class Received(NamedTuple):
    method: str
    """The JSON-RPC method, "response" for a response, or the HTTP method if it is not POST."""
    message: dict
    headers: dict


def make_tool(name="tool", **fields):
    return {"name": name, "description": "Does it.", "inputSchema": {"type": "object"}} | fields


def make_response(message, result=TEXT_RESULT):
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def make_error_response(request_id, code, text, status=200, **fields):
    error = {"code": code, "message": text, **fields}
    return web.json_response({"jsonrpc": "2.0", "id": request_id, "error": error}, status=status)


def is_probe(request):
    return request.headers.get("Mcp-Method") == "server/discover"


def format_event(message):
    return f"event: message\ndata: {json.dumps(message)}\n\n".encode()


async def open_event_stream(request):
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    return stream


async def wait_for_disconnect(request, _=None):
    await wait_until(lambda: request.transport is None or request.transport.is_closing())
    return web.Response()


class ScriptedMcpServer:
    """`handlers` maps a method to a function of the HTTP request and the JSON-RPC message.

    The function returns an HTTP response or a JSON-RPC result, and may be asynchronous.
    """

    def __init__(self, upstream, revision="2025-11-25"):
        upstream.respond = self.handle_request
        self.url = f"{upstream.url}/mcp"
        self.revision = revision
        self.tools = [make_tool()]
        self.received = []
        self.session_ids = set()
        self.reject_session = lambda _, message: make_error_response(
            message.get("id"), -32000, "Bad Request", 404
        )
        self.handlers = {
            "tools/list": lambda *_: {"tools": self.tools},
            "tools/call": lambda *_: TEXT_RESULT,
        }

    def get_received(self, method):
        return [entry for entry in self.received if entry.method == method]

    async def handle_request(self, request):
        message = await request.json() if request.method == "POST" else {}
        method = message.get("method", "response") if message else request.method
        self.received.append(Received(method, message, request.headers))
        response = self._negotiate(request, method, message)
        if response is None and method in self.handlers:
            response = self.handlers[method](request, message)
            if hasattr(response, "__await__"):
                response = await response
        if isinstance(response, dict):
            return web.json_response(make_response(message, response))
        if response is None and "id" in message and "method" in message:
            return make_error_response(message["id"], -32601, "Method not found")
        return web.Response(status=202) if response is None else response

    def _negotiate(self, request, method, message):
        """Return the response that the revision dictates, or None to use the handler."""
        request_id = message.get("id")
        if self.revision == STATELESS:
            if request.headers.get("MCP-Protocol-Version") != STATELESS:
                data = {"supported": [STATELESS]}
                return make_error_response(request_id, -32022, "Unsupported", 400, data=data)
            return {"supportedVersions": [STATELESS]} if method == "server/discover" else None
        if method == "initialize":
            session_id = f"session-{len(self.received)}"
            self.session_ids.add(session_id)
            capabilities = {"tasks": {"requests": {"tools": {"call": {}}}}}
            result = {"protocolVersion": self.revision, "capabilities": capabilities}
            headers = {"Mcp-Session-Id": session_id}
            return web.json_response(make_response(message, result), headers=headers)
        if request.headers.get("Mcp-Session-Id") not in self.session_ids:
            return self.reject_session(request, message)
        return None
