"""MCP's revisions and JSON-RPC messages, and the interface of a client's transport."""

import itertools
import secrets
from typing import Any, NamedTuple, Protocol

import msgspec

from skillway import json_codec
from skillway.errors import SkillwayError

STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
"""The revisions that start with `initialize`, newest first."""
META_PREFIX = "io.modelcontextprotocol/"
TASKS_EXTENSION = f"{META_PREFIX}tasks"

VERSION_HEADER = "MCP-Protocol-Version"
SESSION_HEADER = "Mcp-Session-Id"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
MISSING_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022

type JsonObject = dict[str, Any]

# A server without sessions cannot distinguish two routers, so with equal ids one router could
# cancel the request of another.
_request_ids = itertools.count(1 + secrets.randbelow(1 << 30))


class Reply(NamedTuple):
    """What a transport received for one message."""

    response: JsonObject | None
    status: int = 200
    session_id: str | None = None
    http_error: SkillwayError | None = None
    """The error that `status` represents, if it is not a success."""

    @property
    def result(self) -> JsonObject | None:
        result = self.response and self.response.get("result")
        return result if isinstance(result, dict) else None

    @property
    def error(self) -> JsonObject:
        """The JSON-RPC error object, which is empty if the response has none."""
        return read_error(self.response or {})


class _Envelope(msgspec.Struct):
    id: int | str
    result: msgspec.Raw


class Transport(Protocol):
    is_cancelled_by_disconnect: bool
    """Whether each request has its own connection, whose closing cancels a stateless request."""

    async def send_message(self, message: JsonObject, headers: dict[str, str]) -> Reply:
        """Send `message`, and wait for its response if it is a request."""

    def send_in_background(self, message: JsonObject, headers: dict[str, str]) -> None:
        """Send the cancellation `message` without waiting, and ignore any failure."""


def build_request(method: str, params: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": next(_request_ids), "method": method, "params": params}


def build_client_response(request: JsonObject) -> JsonObject:
    """Return the response to a server's `request`. Without capabilities, only `ping` succeeds."""
    response = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "ping":
        return response | {"result": {}}
    return response | {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}


def decode_messages(payload: bytes) -> list[JsonObject]:
    """Return the message or the batch in `payload`, or nothing if it is not JSON.

    A response whose result cannot be decoded keeps only its id, so that its request still ends.
    """
    try:
        value = json_codec.decode_exact(payload)
    except json_codec.InvalidJsonError:
        try:
            return [{"id": msgspec.json.decode(payload, type=_Envelope).id}]
        except msgspec.DecodeError, RecursionError:
            return []
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def is_request(message: JsonObject) -> bool:
    return "method" in message and message.get("id") is not None


def get_response_key(message: JsonObject) -> str | None:
    """Return the id of the response `message` as text, because some servers quote a number."""
    response_id = message.get("id")
    return None if "method" in message or response_id is None else str(response_id)


def read_error(container: JsonObject) -> JsonObject:
    """Return the error object of a response or a task, which is empty if it has none."""
    error = container.get("error")
    if isinstance(error, str):
        return {"message": error}
    return error if isinstance(error, dict) else {}
