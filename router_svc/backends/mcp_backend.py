"""Calls a tool on an MCP server over HTTP."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from router_svc.backends.attempts import send_with_retries
from router_svc.backends.mcp_lost_sessions import has_lost_session, should_discard_session
from router_svc.backends.mcp_port import CallPort, CleanupSender
from router_svc.backends.mcp_sessions import SessionCache
from router_svc.backends.upstream_sender import UpstreamSender
from router_svc.catalog.snapshot import Version
from router_svc.dispatch import (
    NoOutcomeError,
    NotStartedError,
    make_not_started_timeout,
    make_timeout_error,
)
from router_svc.invocations.records import Outcome
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import EmitProgress
from router_svc.resilience.retry_budget import RetryBudget
from skillway.errors import Code, SkillwayError, copy_error
from skillway.messages import Message
from skillway_common.mcp.errors import NoResultError, append_details
from skillway_common.mcp.protocol import Reply
from skillway_common.mcp.session import Client
from skillway_common.mcp.sse import open_sse_client
from skillway_common.mcp.streamable_http import StreamableHttpTransport
from skillway_common.mcp.tools import CheckSession, Tool, call_tool
from skillway_common.server.tasks import StartTask


class _SessionLostError(NotStartedError):
    """The server no longer has the session or its revision, so it did not process the call."""


class McpBackend(Backend):
    is_access_dependent = False

    def __init__(
        self, sender: UpstreamSender, retry_budget: RetryBudget, start_task: StartTask
    ) -> None:
        self._sender = sender
        self._retry_budget = retry_budget
        self._cleanup_sender = CleanupSender(sender, start_task)
        self._sessions = SessionCache(self._cleanup_sender)
        self._tools: WeakKeyDictionary[Version, Tool] = WeakKeyDictionary()

    def can_serve(self, version: Version) -> bool:
        # An executor hosts a stdio server, which has no endpoint.
        return version.endpoint is not None and version.manifest.mcp is not None

    def get_unavailable_reason(self, version: Version) -> str | None:
        return self._sender.get_unavailable_reason(version)

    def invoke(self, call: ClaimedCall, emit_progress: EmitProgress) -> Awaitable[Outcome]:
        return send_with_retries(self._send_call, call, self._retry_budget)

    async def close(self) -> None:
        self._sessions.end_all_sessions()
        await self._cleanup_sender.wait_until_sent()

    async def _send_call(self, call: ClaimedCall) -> Outcome:
        self._sender.check_health(call.version)
        target = call.version.manifest.mcp
        assert target
        port = CallPort(call, self._sender, self._cleanup_sender)
        call_with_transport = (
            self._call_over_sse if target.transport == "sse" else self._call_over_http
        )
        try:
            async with asyncio.timeout(call.dispatch.deadline - time.monotonic()) as timeout:
                result = await call_with_transport(call, port, timeout)
        except TimeoutError:
            if port.has_sent_call:
                raise make_timeout_error(call.version) from None
            raise make_not_started_timeout() from None
        except NoResultError as error:
            raise copy_error(NoOutcomeError, error) from None
        except NotStartedError:
            raise
        except SkillwayError as error:
            if port.has_sent_call:
                raise
            raise NotStartedError(Code.UNAVAILABLE, error.message) from None
        return Outcome.from_result(call.version, call.version.check_result(result))

    async def _call_over_http(
        self, call: ClaimedCall, port: CallPort, timeout: asyncio.Timeout
    ) -> Any:
        """Call the tool in the caller's session, or once more in a new one if that was lost."""
        transport = StreamableHttpTransport(port)
        session = self._sessions.get_session(call)
        can_repeat = session is not None
        while True:
            session = session or await self._sessions.open_session(call, transport)
            client = Client(transport, session)
            check_session = partial(self._check_session, call, client)
            try:
                return await self._call_tool(call, client, timeout, check_session=check_session)
            except _SessionLostError:
                port.mark_call_rejected()
                if not can_repeat:
                    raise
            can_repeat = False
            session = self._sessions.get_session(call)

    async def _check_session(self, call: ClaimedCall, client: Client, reply: Reply) -> None:
        """Raise _SessionLostError if the failed `reply` proves that the session is lost."""
        if should_discard_session(reply):
            self._sessions.discard_session(call, client.session)
        open_session = partial(self._sessions.open_session, call, client.transport)
        if await has_lost_session(client, reply, open_session):
            message = append_details(Message("mcp_server.session_lost"), reply.error.get("message"))
            raise _SessionLostError(Code.UNAVAILABLE, message)

    async def _call_over_sse(
        self, call: ClaimedCall, port: CallPort, timeout: asyncio.Timeout
    ) -> Any:
        """Call the tool in a session of its own, because a session lasts as long as its stream."""
        async with open_sse_client(port) as client:
            return await self._call_tool(call, client, timeout)

    def _call_tool(
        self,
        call: ClaimedCall,
        client: Client,
        timeout: asyncio.Timeout,
        *,
        check_session: CheckSession | None = None,
    ) -> Awaitable[Any]:
        dispatch = call.dispatch
        if dispatch.hard_deadline > dispatch.deadline and not timeout.expired():
            remaining_seconds = dispatch.hard_deadline - time.monotonic()
            timeout.reschedule(asyncio.get_running_loop().time() + remaining_seconds)
        tool = self._tools.get(call.version)
        if tool is None:
            tool = self._tools[call.version] = Tool.from_manifest(call.version.manifest)
        return call_tool(
            client, tool, call.arguments, dispatch.deadline, check_session=check_session
        )
