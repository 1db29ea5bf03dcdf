"""Finds the newest revision that a server supports, and opens a session in it."""

import asyncio
import re
from typing import Any

from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.mcp import errors, protocol
from skillway_common.mcp.protocol import (
    HANDSHAKE_REVISIONS,
    STATELESS_REVISION,
    JsonObject,
    Reply,
    Transport,
)
from skillway_common.mcp.session import CLIENT_INFO, Client, Session

PROBE_TIMEOUT_SECONDS = 2.0
"""How long to wait for `server/discover`, which an older server may ignore.

A server that is only slow still works: it accepts `initialize`, or names its revisions in an error.
"""

_STATELESS_SESSION = Session(STATELESS_REVISION)
_STATELESS_ONLY_CODES = (
    protocol.UNSUPPORTED_PROTOCOL_VERSION,
    protocol.HEADER_MISMATCH,
    protocol.METHOD_NOT_FOUND,
    protocol.INVALID_REQUEST,
    protocol.INVALID_PARAMS,
)
"""The codes with which a server that has no handshake may reject `initialize`."""
_REVISION_PATTERN = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_SESSION_ID_PATTERN = re.compile(r"[ -~]*")


class HandshakeError(SkillwayError):
    """The server responded, but no session could be opened."""

    def __init__(self, reason: str, status: int = 200) -> None:
        super().__init__(
            Code.UNAVAILABLE,
            Message("mcp_server.handshake_failed", reason=reason),
            Message("mcp_server.handshake_failed_next_step"),
        )
        self.status = status


async def open_session(
    transport: Transport,
    *,
    should_probe: bool = True,
    probe_timeout_seconds: float = PROBE_TIMEOUT_SECONDS,
) -> Session:
    """Open a session. Without `should_probe`, start with `initialize` as older servers expect."""
    revisions = await _discover_revisions(transport, probe_timeout_seconds) if should_probe else []
    if STATELESS_REVISION in revisions:
        return _STATELESS_SESSION
    revision = _select_handshake_revision(revisions) or HANDSHAKE_REVISIONS[0]
    reply = await _send_initialize(transport, revision)
    revisions = _read_revisions(reply) or revisions
    other_revision = _select_handshake_revision(revisions)
    if reply.error and other_revision and other_revision != revision:
        reply = await _send_initialize(transport, other_revision)
    if reply.result is not None:
        return await _complete_handshake(transport, reply, reply.result)
    if STATELESS_REVISION in revisions:
        return _STATELESS_SESSION
    if revisions and not other_revision:
        raise _make_unsupported_error(revisions)
    if not revisions and await _has_no_handshake(transport, reply):
        return _STATELESS_SESSION
    raise HandshakeError(errors.convert_failed_reply(reply).message, reply.status)


async def _discover_revisions(transport: Transport, timeout_seconds: float) -> list[str]:
    """Return the revisions that the server lists, which are none if it has only the handshake."""
    client = Client(transport, _STATELESS_SESSION)
    try:
        async with asyncio.timeout(timeout_seconds):
            return _read_revisions(await client.send_request("server/discover", {}))
    except TimeoutError, SkillwayError:  # An older server may disconnect on an unknown method.
        return []


async def _has_no_handshake(transport: Transport, reply: Reply) -> bool:
    """Return whether `reply`, a failed `initialize`, is from a server that does not need one."""
    if "code" not in reply.error:
        return False
    if reply.error["code"] in _STATELESS_ONLY_CODES:
        return True
    listing = await Client(transport, _STATELESS_SESSION).send_request("tools/list", {})
    return listing.result is not None


def _read_revisions(reply: Reply) -> list[str]:
    match reply.response:
        case {"result": {"supportedVersions": list(revisions)}} | {
            "error": {"data": {"supported": list(revisions)}}
        }:
            return [revision for revision in revisions if isinstance(revision, str)]
    return []


def _select_handshake_revision(revisions: list[str]) -> str | None:
    return next((revision for revision in HANDSHAKE_REVISIONS if revision in revisions), None)


async def _send_initialize(transport: Transport, revision: str) -> Reply:
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": CLIENT_INFO}
    return await transport.send_message(protocol.build_request("initialize", params), {})


async def _complete_handshake(transport: Transport, reply: Reply, result: JsonObject) -> Session:
    revision = result.get("protocolVersion")
    is_revision = isinstance(revision, str) and _REVISION_PATTERN.fullmatch(revision)
    if not (is_revision and _SESSION_ID_PATTERN.fullmatch(reply.session_id or "")):
        raise HandshakeError(Message("mcp_server.invalid_handshake"))
    if str(revision) > STATELESS_REVISION:
        raise _make_unsupported_error(revision)
    session = Session(str(revision), reply.session_id, _accepts_task_calls(result))
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    await transport.send_message(notification, session.build_headers())
    return session


def _accepts_task_calls(result: JsonObject) -> bool:
    match result:
        case {"capabilities": {"tasks": {"requests": {"tools": {"call": dict() | True}}}}}:
            return True
    return False


def _make_unsupported_error(revisions: Any) -> HandshakeError:
    return HandshakeError(
        Message("mcp_server.unsupported_revisions", revisions=errors.quote_value(revisions))
    )
