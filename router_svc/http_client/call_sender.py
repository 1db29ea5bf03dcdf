"""Sends a call's HTTP request, within the caller's fair share and never after the deadline."""

import asyncio
import logging
import time
from contextlib import closing
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import aiohttp

from router_svc.dispatch import (
    Dispatch,
    NoOutcomeError,
    NotStartedError,
    make_not_started_timeout,
    make_timeout_error,
)
from router_svc.http_client import content_encoding
from router_svc.http_client.client import (
    HookedRequest,
    HttpClient,
)
from router_svc.http_client.egress import ForbiddenAddressError, make_not_allowed_error
from router_svc.http_client.messages import Request, ResponseHead
from router_svc.resilience.deadlines import DeadlineTimer, Timeout
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.fair_shares import FairSemaphore, FairShares
from skillway_common.mcp.http_port import EVENT_STREAM_TYPE, ReadStream
from skillway_common.server.message_batcher import MAX_RESULT_BYTES
from skillway_common.server.tasks import yield_to_event_loop

log = logging.getLogger(__name__)

CONNECTIONS_PER_HOST = 256
RESPONSE_CAPACITY_BYTES = 128 * 1024 * 1024
"""The limit for response bodies being read. Both limits are divided fairly among callers."""

_BODY_HEADERS = ["Content-Type"]


class _ConnectionLostError(Exception):
    pass


class _BodyStream:
    """A response body whose bytes count against the caller's share until they are released."""

    def __init__(
        self, response: aiohttp.ClientResponse, dispatch: Dispatch, shares: FairShares
    ) -> None:
        self._stream = response.content
        self._dispatch = dispatch
        self._shares = shares
        self._reserved_bytes = 0

    async def read_chunk(self) -> bytes:
        try:
            chunk = await self._stream.readany()
        except aiohttp.ClientError:
            raise _make_connection_lost_error(self._dispatch) from None
        if chunk and not self._shares.try_acquire(self._dispatch.caller, len(chunk)):
            raise _mark_overloaded(self._dispatch)
        self._reserved_bytes += len(chunk)
        return chunk

    def release_chunks(self) -> None:
        if self._reserved_bytes:
            self._shares.release(self._dispatch.caller, self._reserved_bytes)
            self._reserved_bytes = 0

    close = release_chunks


class HttpSender:
    def __init__(self, client: HttpClient) -> None:
        self._session = client.session
        self._connections: WeakValueDictionary[str, FairSemaphore] = WeakValueDictionary()
        self._response_bytes = FairShares(RESPONSE_CAPACITY_BYTES)
        self._deadline_timer = DeadlineTimer[asyncio.Task[Any]](asyncio.Task.cancel)

    def get_connections(self, host: str) -> FairSemaphore:
        """Return the connection semaphore of `host`, which exists while it is referenced."""
        return self._connections.setdefault(host, FairSemaphore(CONNECTIONS_PER_HOST))

    async def send_request(
        self,
        dispatch: Dispatch,
        method: str,
        request: Request,
        connections: FairSemaphore,
        read_stream: ReadStream | None = None,
    ) -> tuple[ResponseHead, bytes]:
        """Return the response and its body, which is empty if `read_stream` received it."""
        await yield_to_event_loop()
        if not connections.try_acquire(dispatch.caller):
            await self._wait_for_connection(dispatch, connections)
        try:
            return await self._perform_request(dispatch, method, request, read_stream)
        finally:
            connections.release(dispatch.caller)

    async def _wait_for_connection(self, dispatch: Dispatch, connections: FairSemaphore) -> None:
        dispatch.is_over_share = True
        try:
            async with asyncio.timeout(dispatch.deadline - time.monotonic()):
                await connections.acquire(dispatch.caller)
        except TimeoutError:
            raise make_not_started_timeout() from None

    async def _perform_request(
        self, dispatch: Dispatch, method: str, request: Request, read_stream: ReadStream | None
    ) -> tuple[ResponseHead, bytes]:
        version = dispatch.version
        is_read = version.effect == "read"
        remaining_seconds = dispatch.deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise make_not_started_timeout()
        request.headers["Skillway-Deadline-Ms"] = str(max(1, int(remaining_seconds * 1000)))
        try:
            with Timeout(self._deadline_timer, dispatch.deadline):
                async with self._session.request(
                    method,
                    request.url,
                    data=request.body,
                    headers=request.headers,
                    allow_redirects=False,
                    auto_decompress=False,
                    skip_auto_headers=None if request.body or method == "GET" else _BODY_HEADERS,
                    middlewares=None if is_read else (partial(self._send_write, dispatch),),
                ) as response:
                    if read_stream and _is_plain_event_stream(response):
                        with closing(_BodyStream(response, dispatch, self._response_bytes)) as body:
                            await read_stream(response.headers, body)
                        return response, b""
                    return response, await self._read_body(response, dispatch)
        except TimeoutError:
            if is_read or dispatch.is_sent:
                raise make_timeout_error(version) from None
            raise make_not_started_timeout() from None
        except aiohttp.ClientConnectorError as error:
            log.debug("%s: %s", version.ref, error)
            if isinstance(error.os_error, ForbiddenAddressError):
                message = Message("egress.link_local", skill=version.name)
                raise make_not_allowed_error(message) from None
            message = Message("upstream.unreachable", skill=version.name)
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                message = Message("upstream.untrusted_certificate", skill=version.name)
            raise NotStartedError(Code.UNAVAILABLE, message) from None
        except (
            aiohttp.ClientError,
            content_encoding.ContentEncodingError,
            _ConnectionLostError,
        ) as error:
            log.debug(
                "%s: %s", version.ref, type(error).__name__
            )  # The message may contain the URL.
            raise _make_connection_lost_error(dispatch) from None

    async def _send_write(
        self, dispatch: Dispatch, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send `request` as a middleware, wrapping the errors on which aiohttp would resend it.

        aiohttp otherwise retries a PUT or DELETE after a lost connection.
        """
        cast(HookedRequest, request).before_send = partial(self._mark_sent, dispatch)
        try:
            return await send(request)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            raise _ConnectionLostError from error

    def _mark_sent(self, dispatch: Dispatch) -> None:
        """Mark `dispatch` as sent, and extend its timeout so that a late response can be stored."""
        if time.monotonic() >= dispatch.deadline:
            raise make_not_started_timeout()
        dispatch.is_sent = True
        task = asyncio.current_task()
        assert task
        self._deadline_timer.add(task, dispatch.hard_deadline)

    async def _read_body(self, response: aiohttp.ClientResponse, dispatch: Dispatch) -> bytes:
        stream = response.content
        chunks = []
        size_bytes = 0
        # A fully received body is read without waiting, so it needs no reservation.
        is_buffered = stream.is_eof()
        try:
            while not stream.at_eof() and size_bytes <= MAX_RESULT_BYTES:
                chunk = await stream.readany()
                if not (
                    is_buffered or self._response_bytes.try_acquire(dispatch.caller, len(chunk))
                ):
                    raise _mark_overloaded(dispatch)
                chunks.append(chunk)
                size_bytes += len(chunk)
        finally:
            if not is_buffered:
                self._response_bytes.release(dispatch.caller, size_bytes)
        content = b"".join(chunks)
        encoding = response.headers.get("Content-Encoding")
        if encoding and 0 < size_bytes <= MAX_RESULT_BYTES:
            content = content_encoding.decompress_body(content, encoding, MAX_RESULT_BYTES + 1)
        if len(content) > MAX_RESULT_BYTES:
            message = Message(
                "upstream.response_too_large",
                skill=dispatch.version.name,
                max_mebibytes=MAX_RESULT_BYTES >> 20,
            )
            raise SkillwayError(Code.INVALID_RESULT, message)
        return content


def _is_plain_event_stream(response: aiohttp.ClientResponse) -> bool:
    encoding = response.headers.get("Content-Encoding", "identity")
    return response.content_type == EVENT_STREAM_TYPE and encoding in ("identity", "none")


def _mark_overloaded(dispatch: Dispatch) -> NoOutcomeError:
    """Record that the caller exceeded its share of response bytes, and return the error."""
    dispatch.is_over_share = True
    return NoOutcomeError(Code.UNAVAILABLE, Message("limit.overloaded"))


def _make_connection_lost_error(dispatch: Dispatch) -> NoOutcomeError:
    message = Message("upstream.connection_lost", skill=dispatch.version.name)
    return NoOutcomeError(Code.UNAVAILABLE, message)
