"""The Streamable HTTP transport: one POST for each message, and a GET to resume its stream."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from skillway.errors import Code, SkillwayError
from skillway_common.mcp import protocol
from skillway_common.mcp.event_stream import BufferedStream, Event, read_events
from skillway_common.mcp.http_port import (
    EVENT_STREAM_TYPE,
    ChunkStream,
    HttpPort,
    HttpRequest,
    HttpResponse,
)
from skillway_common.mcp.protocol import SESSION_HEADER, VERSION_HEADER, JsonObject, Reply
from skillway_common.mcp.session import Session

DEFAULT_RETRY_MS = 250
MIN_RETRY_MS = 10
MAX_RETRY_MS = 3_600_000
MAX_RESUMPTION_COUNT = 10_000
MAX_CONSECUTIVE_FAILURES = 3
"""The limit on consecutive resumptions that fail without delivering an event."""

_ACCEPT_HEADERS = {"Accept": f"application/json, {EVENT_STREAM_TYPE}"}
_TRANSPORT_STATUSES = (401, 407, 408, 429, 502, 503, 504)
"""With these statuses, an error that names no request is about the connection, not the tool."""


class StreamableHttpTransport:
    is_cancelled_by_disconnect = True

    def __init__(self, port: HttpPort) -> None:
        self._port = port

    async def send_message(self, message: JsonObject, headers: dict[str, str]) -> Reply:
        if protocol.is_request(message):
            return await _Exchange(self._port, message, headers).fetch_reply()
        response = await self._port.send_request(build_one_way_request(message, headers))
        return Reply(None, response.status, http_error=response.error)

    def send_in_background(self, message: JsonObject, headers: dict[str, str]) -> None:
        self._port.send_in_background(build_one_way_request(message, headers))


def build_one_way_request(message: JsonObject, headers: dict[str, str]) -> HttpRequest:
    """Return the POST for a `message` whose response is not read."""
    return HttpRequest("POST", headers | _ACCEPT_HEADERS, message, _ignore_stream)


def build_termination_request(session: Session) -> HttpRequest:
    return HttpRequest("DELETE", session.build_headers() | _ACCEPT_HEADERS, None, _ignore_stream)


async def _ignore_stream(headers: Mapping[str, str], stream: ChunkStream) -> None:
    return


class _Exchange:
    """One request, and the connections over which its response may arrive."""

    def __init__(self, port: HttpPort, request: JsonObject, headers: dict[str, str]) -> None:
        self._port = port
        self._request = request
        self._request_key = str(request["id"])
        self._headers = headers
        self._session_id = headers.get(SESSION_HEADER)
        self._response: JsonObject | None = None
        self._unmatched_response: JsonObject | None = None
        """A response with another id. It counts only if no matching one arrives."""
        self._last_event_id = ""
        self._retry_ms = DEFAULT_RETRY_MS

    async def fetch_reply(self) -> Reply:
        headers = self._headers | _ACCEPT_HEADERS
        reply = await self._send_request(
            HttpRequest("POST", headers, self._request, self._read_stream)
        )
        unmatched_response = self._unmatched_response  # A GET may replay other requests' responses.
        failure_count = 0
        for _ in range(MAX_RESUMPTION_COUNT):
            if reply.response or not self._can_resume or failure_count == MAX_CONSECUTIVE_FAILURES:
                break
            await asyncio.sleep(self._retry_ms / 1000)
            event_id = self._last_event_id
            headers = self._build_session_headers()
            headers |= {"Accept": EVENT_STREAM_TYPE, "Last-Event-ID": event_id}
            resumed = await self._send_request(HttpRequest("GET", headers, None, self._read_stream))
            has_failed = resumed.http_error is not None and event_id == self._last_event_id
            failure_count = failure_count + 1 if has_failed else 0
            # The status of a GET is not the request's own, and must not suggest a lost session.
            if resumed.response and not resumed.http_error:
                return resumed
            self._response = None
            if 400 <= resumed.status < 500 and resumed.status not in _TRANSPORT_STATUSES:
                break
        return reply if reply.response else reply._replace(response=unmatched_response)

    @property
    def _can_resume(self) -> bool:
        is_stateless = self._headers.get(VERSION_HEADER) == protocol.STATELESS_REVISION
        return bool(self._last_event_id) and not is_stateless

    async def _send_request(self, request: HttpRequest) -> Reply:
        try:
            response = await self._port.send_request(request)
        except SkillwayError as error:
            if self._response:  # Only the end of the stream is missing.
                return Reply(self._response, session_id=self._session_id)
            if error.code is Code.UNAVAILABLE and self._can_resume:
                return Reply(None, http_error=error)
            raise
        self._session_id = self._session_id or response.headers.get(SESSION_HEADER)
        if response.content_type != EVENT_STREAM_TYPE:
            self._read_json_body(response)
        elif response.body:
            await self._read_stream(response.headers, BufferedStream(response.body))
        return Reply(self._response, response.status, self._session_id, response.error)

    def _read_json_body(self, response: HttpResponse) -> None:
        for message in protocol.decode_messages(response.body):
            if protocol.get_response_key(message) == self._request_key:
                self._response = message
                return
            # A server that rejects a request before it reads the id cannot echo that id.
            is_rpc_error = "code" in protocol.read_error(message)
            if is_rpc_error and response.status not in _TRANSPORT_STATUSES:
                self._response = message
            elif "result" in message and response.error is None:
                self._unmatched_response = message

    async def _read_stream(self, headers: Mapping[str, str], stream: ChunkStream) -> None:
        self._session_id = self._session_id or headers.get(SESSION_HEADER)
        await read_events(stream, self._handle_event)

    async def _handle_event(self, event: Event) -> bool:
        """Process `event`, and return whether the response has arrived."""
        if event.id and event.id.isprintable():
            self._last_event_id = event.id
        if event.retry_ms is not None:
            self._retry_ms = min(max(event.retry_ms, MIN_RETRY_MS), MAX_RETRY_MS)
        if not event.data:
            return False
        for message in protocol.decode_messages(self._port.redact_secrets(event.data).encode()):
            key = protocol.get_response_key(message)
            if protocol.is_request(message):
                # A separate task, because the port's timeout for this stream is bound to this one.
                await asyncio.create_task(self._respond_to_server(message))
            elif key == self._request_key or (key is None and "error" in message):
                self._response = message
                return True
            elif "result" in message or "error" in message:
                self._unmatched_response = message
        return False

    async def _respond_to_server(self, request: JsonObject) -> None:
        response = protocol.build_client_response(request)
        with suppress(SkillwayError):  # The tool may still return a result.
            await self._port.send_request(
                build_one_way_request(response, self._build_session_headers())
            )

    def _build_session_headers(self) -> dict[str, str]:
        headers = {
            VERSION_HEADER: self._headers.get(VERSION_HEADER),
            SESSION_HEADER: self._session_id,
        }
        return {name: value for name, value in headers.items() if value}
