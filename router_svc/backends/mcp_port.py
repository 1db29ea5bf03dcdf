"""Sends an MCP client's HTTP requests through the router's sender, which enforces its limits."""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from router_svc.backends import response_errors
from router_svc.backends.upstream_sender import UpstreamSender
from router_svc.catalog.snapshot import Version
from router_svc.dispatch import Dispatch, NoOutcomeError, NotStartedError, make_not_started_timeout
from router_svc.http_client.messages import RequestOptions
from router_svc.pipeline.calls import ClaimedCall
from skillway.errors import SkillwayError, copy_error
from skillway_common.mcp.http_port import HttpRequest, HttpResponse
from skillway_common.mcp.protocol import is_request
from skillway_common.server.tasks import StartTask

CLEANUP_TIMEOUT_SECONDS = 2.0
"""The time that a cancellation, or the request that ends a session, has to complete."""

# A compressed stream could not be read event by event.
_CONSTANT_HEADERS = {"Accept-Encoding": "identity"}


class _AuxiliaryCall(NamedTuple):
    """A request other than the one that starts the tool, with its own idempotency key."""

    version: Version
    dispatch: Dispatch
    invocation_id: str

    @staticmethod
    def from_dispatch(dispatch: Dispatch, deadline: float) -> _AuxiliaryCall:
        own_dispatch = replace(dispatch, deadline=deadline, hard_deadline=deadline)
        return _AuxiliaryCall(dispatch.version, own_dispatch, secrets.token_hex(16))


class CleanupSender:
    """Sends requests in the background, so that they delay no caller's response."""

    def __init__(self, sender: UpstreamSender, start_task: StartTask) -> None:
        self._sender = sender
        self._start_task = start_task
        self._tasks: set[asyncio.Task[None]] = set()

    def start_request(self, dispatch: Dispatch, request: HttpRequest) -> None:
        call = _AuxiliaryCall.from_dispatch(dispatch, time.monotonic() + CLEANUP_TIMEOUT_SECONDS)
        with suppress(RuntimeError):  # A failing router's task group takes no more tasks.
            task = self._start_task(self._send_request(call, request))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def wait_until_sent(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLEANUP_TIMEOUT_SECONDS)

    async def _send_request(self, call: _AuxiliaryCall, request: HttpRequest) -> None:
        with suppress(SkillwayError):
            await _send_request(self._sender, call, request, is_control=True)


class CallPort:
    """The `HttpPort` of one attempt of a call. Only its first `tools/call` counts as the call."""

    def __init__(
        self, call: ClaimedCall, sender: UpstreamSender, cleanup_sender: CleanupSender
    ) -> None:
        self._call = call
        self._sender = sender
        self._cleanup_sender = cleanup_sender
        self._has_started_call = False

    @property
    def has_sent_call(self) -> bool:
        """Whether the server may have received a `tools/call` that it did not reject."""
        call = self._call
        return self._has_started_call and (call.dispatch.is_sent or call.version.effect == "read")

    def mark_call_rejected(self) -> None:
        self._has_started_call = False
        self._call.dispatch.is_sent = False

    async def send_request(self, request: HttpRequest) -> HttpResponse:
        message = request.message or {}
        method = message.get("method")
        # These may be sent while the call holds a connection, so they must not wait for another.
        is_control = request.target is not None or (bool(message) and not is_request(message))
        if method == "tools/call" and not self._has_started_call:
            self._has_started_call = True
            try:
                return await _send_request(self._sender, self._call, request, is_control=is_control)
            except NotStartedError:
                self.mark_call_rejected()
                raise
        if method == "notifications/cancelled" and not self.has_sent_call:
            raise make_not_started_timeout()
        return await self._send_auxiliary_request(request, is_control=is_control)

    def send_in_background(self, request: HttpRequest) -> None:
        if self.has_sent_call:
            self._cleanup_sender.start_request(self._call.dispatch, request)

    def redact_secrets(self, text: str) -> str:
        return self._sender.redact_secrets(self._call.version, text)

    async def _send_auxiliary_request(
        self, request: HttpRequest, *, is_control: bool
    ) -> HttpResponse:
        dispatch = self._call.dispatch
        method = request.message and request.message.get("method")
        is_follow_up = self._has_started_call or request.method == "GET"
        deadline = dispatch.deadline
        if is_follow_up and method != "tools/call":
            # The backend's own timeout ends the call, and an open stream must time out later.
            deadline = dispatch.hard_deadline + CLEANUP_TIMEOUT_SECONDS
        call = _AuxiliaryCall.from_dispatch(dispatch, deadline)
        try:
            response = await _send_request(self._sender, call, request, is_control=is_control)
        except NotStartedError as error:
            raise self._convert_error(error) from None
        finally:
            dispatch.is_over_share |= call.dispatch.is_over_share
        return response._replace(error=response.error and self._convert_error(response.error))

    def _convert_error(self, error: SkillwayError) -> SkillwayError:
        """Return the `error` of an auxiliary request as an error of the call."""
        return copy_error(NoOutcomeError, error) if self.has_sent_call else error


async def _send_request(
    sender: UpstreamSender,
    call: ClaimedCall | _AuxiliaryCall,
    request: HttpRequest,
    *,
    is_control: bool,
) -> HttpResponse:
    options = RequestOptions(
        method=request.method,
        headers=request.headers | _CONSTANT_HEADERS,
        target=request.target,
        read_stream=request.read_stream,
        is_control=is_control,
    )
    head, body = await sender.send_request(call, call.dispatch, request.message or {}, options)
    error = response_errors.get_error(call.version, head, body) if head.status >= 300 else None
    return HttpResponse(head.status, head.headers, head.content_type, body, error)
