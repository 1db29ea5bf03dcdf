"""Sends requests in the form that a negotiated revision requires, and cancels abandoned ones."""

import asyncio
from typing import NamedTuple

from skillway.errors import Code, SkillwayError
from skillway_common.mcp import errors, protocol
from skillway_common.mcp.headers import encode_header_value
from skillway_common.mcp.protocol import (
    META_PREFIX,
    STATELESS_REVISION,
    JsonObject,
    Reply,
    Transport,
)

CLIENT_INFO = {"name": "skillway", "version": "1"}

_REQUEST_META = {
    f"{META_PREFIX}protocolVersion": STATELESS_REVISION,
    f"{META_PREFIX}clientInfo": CLIENT_INFO,
    f"{META_PREFIX}clientCapabilities": {"extensions": {protocol.TASKS_EXTENSION: {}}},
}
_CANCELLABLE_METHODS = ("tools/call", "tools/list")
"""A task is cancelled with `tasks/cancel`, and a handshake must not be cancelled."""


class Session(NamedTuple):
    revision: str
    id: str | None = None
    accepts_task_calls: bool = False
    """Whether the server declared the task-augmented `tools/call` of revision 2025-11-25."""

    @property
    def is_stateless(self) -> bool:
        return self.revision == STATELESS_REVISION

    def build_headers(self) -> dict[str, str]:
        headers = {protocol.VERSION_HEADER: self.revision}
        if self.id:
            headers[protocol.SESSION_HEADER] = self.id
        return headers

    def build_request(self, method: str, params: JsonObject) -> tuple[JsonObject, dict[str, str]]:
        """Return the JSON-RPC request, and its HTTP headers."""
        headers = self.build_headers()
        if self.is_stateless:
            params = params | {"_meta": _REQUEST_META}
            headers["Mcp-Method"] = method
            name = params.get("name", params.get("taskId"))
            if name is not None:
                headers["Mcp-Name"] = encode_header_value(name)
        return protocol.build_request(method, params), headers


class Client(NamedTuple):
    transport: Transport
    session: Session

    async def fetch_result(self, method: str, params: JsonObject) -> JsonObject:
        return get_result(await self.send_request(method, params))

    async def send_request(
        self, method: str, params: JsonObject, extra_headers: dict[str, str] | None = None
    ) -> Reply:
        request, headers = self.session.build_request(method, params)
        try:
            return await self.transport.send_message(request, headers | (extra_headers or {}))
        except BaseException as error:
            if method in _CANCELLABLE_METHODS and is_abandoned(error):
                self._cancel_request(request["id"])
            raise

    def _cancel_request(self, request_id: int) -> None:
        if self.session.is_stateless and self.transport.is_cancelled_by_disconnect:
            return
        params = {"requestId": request_id, "reason": "The call timed out or was cancelled."}
        notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
        self.transport.send_in_background(notification, self.session.build_headers())


def get_result(reply: Reply) -> JsonObject:
    """Return the result in `reply`, or raise its error."""
    result = reply.result
    if result is None:
        raise errors.convert_failed_reply(reply)
    return result


def is_abandoned(error: BaseException) -> bool:
    """Return whether `error` means that the client stopped waiting for the server."""
    if isinstance(error, SkillwayError):
        return error.code is Code.TIMEOUT
    return isinstance(error, asyncio.CancelledError)
