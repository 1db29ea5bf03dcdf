"""Decides whether a failed `tools/call` was rejected for its session, so the tool did not start.

Servers report a lost session with the same statuses and codes as a tool's own error, and a write
must not be repeated after the latter.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable

from skillway.errors import SkillwayError
from skillway_common.mcp import protocol
from skillway_common.mcp.protocol import Reply
from skillway_common.mcp.session import Client, Session

COMPARISON_TIMEOUT_SECONDS = 5.0

_LOST_SESSION_STATUSES = (400, 404)
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_SESSION_ERROR = re.compile("session|initializ", re.IGNORECASE)


def should_discard_session(reply: Reply) -> bool:
    """Return whether the failed `reply` may be a server's nonstandard report of a lost session."""
    if reply.status in _TRANSIENT_STATUSES:
        return False
    is_tool_error = reply.status < 400 and bool(reply.error) and not _mentions_session(reply)
    return not is_tool_error or _is_revision_rejection(reply)


async def has_lost_session(
    client: Client, reply: Reply, open_session: Callable[[], Awaitable[Session]]
) -> bool:
    """Return whether the failed `reply` proves that the server rejected the session of `client`."""
    if _is_revision_rejection(reply):
        return True
    if reply.status not in _LOST_SESSION_STATUSES:
        return False
    if client.session.id and _is_session_rejection(reply):
        return True
    # The session is lost if `tools/list` gets the same error in it, but not in a new session.
    try:
        async with asyncio.timeout(COMPARISON_TIMEOUT_SECONDS):
            if not await _has_same_error_for_listing(client, reply):
                return False
            new_client = Client(client.transport, await open_session())
            return not await _has_same_error_for_listing(new_client, reply)
    except SkillwayError, TimeoutError:
        return False


def _is_revision_rejection(reply: Reply) -> bool:
    match reply.error:  # Before revision 2026-07-28, a tool may use this code for its own error.
        case {"code": protocol.UNSUPPORTED_PROTOCOL_VERSION, "data": {"supported": list()}}:
            return True
    return False


def _is_session_rejection(reply: Reply) -> bool:
    if reply.status == 404:  # The specification reserves this status for a lost session.
        return not reply.error or _mentions_session(reply)
    return _mentions_session(reply) and (reply.response or {}).get("id") is None


def _mentions_session(reply: Reply) -> bool:
    return _SESSION_ERROR.search(str(reply.error.get("message"))) is not None


async def _has_same_error_for_listing(client: Client, reply: Reply) -> bool:
    """Send `tools/list`, which more servers have than `ping`, and compare its error to `reply`."""
    probe = await client.send_request("tools/list", {})
    return probe.status == reply.status and probe.error.get("code") == reply.error.get("code")
