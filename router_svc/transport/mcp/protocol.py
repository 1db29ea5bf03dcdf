"""JSON-RPC as MCP uses it, and the differences between MCP's revisions."""

from importlib.metadata import version
from typing import Any, Literal

import msgspec

from router_svc.transport.http.messages import HttpRequest
from skillway.errors import truncate_text
from skillway.messages import Message
from skillway_common.mcp.headers import decode_header_value
from skillway_common.mcp.protocol import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    META_PREFIX,
    MISSING_CLIENT_CAPABILITY,
    STATELESS_REVISION,
    TASKS_EXTENSION,
    UNSUPPORTED_PROTOCOL_VERSION,
    VERSION_HEADER,
)

HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
REVISIONS = (STATELESS_REVISION, *HANDSHAKE_REVISIONS)
OLDEST_REVISION = "2025-03-26"
"""Only it has batches. It has no resource links, and no MCP-Protocol-Version header."""
SUBSCRIPTION_ID_KEY = f"{META_PREFIX}subscriptionId"
SERVER_INFO = {"name": "skillway", "version": version("skillway")}
RESULT_METADATA: dict[str, object] = {f"{META_PREFIX}serverInfo": SERVER_INFO}

INTERNAL_ERROR = -32603

_VERSION_KEY = f"{META_PREFIX}protocolVersion"
_CAPABILITIES_KEY = f"{META_PREFIX}clientCapabilities"
_NAME_PARAMETERS = {
    "tools/call": "name",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
"""By method, the parameter that the Mcp-Name header repeats."""


class ProtocolError(Exception):
    """A JSON-RPC error. `status` is its HTTP status on the stateless revision."""

    def __init__(self, code: int, message: str, data: object = None, *, status: int = 400) -> None:
        self.code = code
        self.message = message
        self.data = data
        self.status = status


class JsonRpcMessage(msgspec.Struct):
    jsonrpc: Literal["2.0"]
    method: str = ""
    """Empty in a response."""
    id: str | int | msgspec.UnsetType = msgspec.UNSET
    params: dict[str, Any] | None = None
    result: Any = None
    error: Any = None


class Client(msgspec.Struct, frozen=True, gc=False):
    """What a request declares. Only the stateless revision has capabilities in each request."""

    revision: str
    is_stateless: bool = False
    can_elicit: bool = False
    has_tasks: bool = False


_HANDSHAKE_CLIENTS = {revision: Client(revision) for revision in HANDSHAKE_REVISIONS}


def get_metadata(params: dict[str, Any]) -> dict[str, Any]:
    metadata = params.get("_meta")
    return metadata if isinstance(metadata, dict) else {}


def parse_client(
    request: HttpRequest, method: str, params: dict[str, Any], metadata: dict[str, Any]
) -> Client:
    """Return the revision and the capabilities of a request, or raise if it is malformed."""
    if _VERSION_KEY not in metadata:
        if method == "initialize":  # Its revision is in `params`, and is negotiated.
            return _HANDSHAKE_CLIENTS[HANDSHAKE_REVISIONS[0]]
        revision = request.headers.get(VERSION_HEADER, OLDEST_REVISION)
    else:
        revision = metadata[_VERSION_KEY]
        if not isinstance(revision, str):
            raise _make_metadata_error()
        check_header(request, VERSION_HEADER, revision)
    check_revision(revision)
    if revision != STATELESS_REVISION:
        return _HANDSHAKE_CLIENTS[revision]
    capabilities = metadata.get(_CAPABILITIES_KEY)
    if _VERSION_KEY not in metadata or not isinstance(capabilities, dict):
        raise _make_metadata_error()
    check_header(request, "Mcp-Method", method)
    name = params.get(_NAME_PARAMETERS.get(method, ""))
    if isinstance(name, str) and read_encoded_header(request, "Mcp-Name") != name:
        raise make_header_error("Mcp-Name")
    elicitation = capabilities.get("elicitation")
    extensions = capabilities.get("extensions")
    can_elicit = isinstance(elicitation, dict) and (not elicitation or "form" in elicitation)
    has_tasks = isinstance(extensions, dict) and TASKS_EXTENSION in extensions
    return Client(revision, is_stateless=True, can_elicit=can_elicit, has_tasks=has_tasks)


def check_revision(revision: str) -> None:
    if revision not in REVISIONS:
        requested = truncate_text(revision).encode(errors="replace").decode()
        data = {"supported": REVISIONS, "requested": requested}
        raise ProtocolError(UNSUPPORTED_PROTOCOL_VERSION, Message("mcp.unsupported_revision"), data)


def check_header(request: HttpRequest, name: str, expected: str) -> None:
    """Require that the header `name` repeats the body, since a proxy may act on it alone."""
    if request.get_header_values(name) != [expected]:
        raise make_header_error(name)


def read_encoded_header(request: HttpRequest, name: str) -> str | None:
    """Return the header `name`, which may be in Base64, or raise if it is repeated or malformed."""
    values = request.get_header_values(name)
    if not values:
        return None
    if len(values) > 1 or not values[0].isascii():
        raise make_header_error(name)
    try:
        return decode_header_value(values[0])
    except ValueError:
        raise make_header_error(name) from None


def make_header_error(name: str) -> ProtocolError:
    return ProtocolError(HEADER_MISMATCH, Message("mcp.header_mismatch", header=name))


def require_tasks(client: Client) -> None:
    if not client.has_tasks:
        data: dict[str, Any] = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        message = Message("mcp.missing_capability", extension=TASKS_EXTENSION)
        raise ProtocolError(MISSING_CLIENT_CAPABILITY, message, data)


def make_parameter_error(name: str, expected: str) -> ProtocolError:
    """Return the error for a parameter `name` that is missing, or is not of the type `expected`."""
    message = Message("mcp.invalid_parameter", name=name, expected=expected)
    return ProtocolError(INVALID_PARAMS, message)


def _make_metadata_error() -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, Message("mcp.missing_metadata"))
