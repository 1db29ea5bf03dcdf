"""The HTTP+SSE transport of revision 2024-11-05, where one GET carries all responses."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from skillway.errors import SkillwayError
from skillway.messages import Message
from skillway_common.mcp.event_stream import Event, read_events
from skillway_common.mcp.http_port import EVENT_STREAM_TYPE, ChunkStream, HttpPort, HttpRequest
from skillway_common.mcp.negotiation import HandshakeError, open_session
from skillway_common.mcp.pending_requests import PendingRequests
from skillway_common.mcp.protocol import JsonObject, Reply
from skillway_common.mcp.session import Client
from skillway_common.mcp.streamable_http import build_one_way_request
from skillway_common.server.tasks import run_in_background

CANCEL_TIMEOUT_SECONDS = 0.25
"""How long the stream stays open for a cancellation, which the server accepts only while it is."""


@asynccontextmanager
async def open_sse_client(port: HttpPort) -> AsyncIterator[Client]:
    """Yield a client whose session ends with the block. The caller must bound the wait."""
    transport = _SseTransport(port)
    async with run_in_background(transport.receive_messages()):
        await transport.wait_for_endpoint()
        try:
            yield Client(transport, await open_session(transport, should_probe=False))
        finally:
            await transport.send_cancellations()


class _SseTransport:
    is_cancelled_by_disconnect = False

    def __init__(self, port: HttpPort) -> None:
        self._port = port
        self._pending_requests = PendingRequests()
        self._endpoint: str | None = None
        self._is_ready = asyncio.Event()
        self._stream_error: SkillwayError | None = None
        self._cancellations: list[JsonObject] = []

    async def receive_messages(self) -> None:
        request = HttpRequest("GET", {"Accept": EVENT_STREAM_TYPE}, None, self._read_stream)
        try:
            self._stream_error = (await self._port.send_request(request)).error
        except SkillwayError as error:
            self._stream_error = error
        self._pending_requests.close()
        self._is_ready.set()

    async def wait_for_endpoint(self) -> None:
        await self._is_ready.wait()
        if self._endpoint is None:
            error = self._stream_error
            raise HandshakeError(error.message if error else Message("mcp_server.no_endpoint"))

    async def send_message(self, message: JsonObject, headers: dict[str, str]) -> Reply:
        reply = await self._pending_requests.send_message(message, self._post_message)
        if self._stream_error and not (reply.response or reply.http_error):
            raise self._stream_error
        return reply

    def send_in_background(self, message: JsonObject, headers: dict[str, str]) -> None:
        self._cancellations.append(message)

    async def send_cancellations(self) -> None:
        if not self._cancellations:
            return
        with suppress(SkillwayError, TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT_SECONDS):
                for message in self._cancellations:
                    await self._post_message(message)

    async def _post_message(self, message: JsonObject) -> Reply | None:
        request = build_one_way_request(message, {})._replace(target=self._endpoint)
        response = await self._port.send_request(request)
        return Reply(None, response.status, http_error=response.error) if response.error else None

    async def _read_stream(self, headers: Mapping[str, str], stream: ChunkStream) -> None:
        await read_events(stream, self._handle_event)

    async def _handle_event(self, event: Event) -> bool:
        if self._endpoint is None:
            if event.type == "endpoint":
                self._endpoint = event.data.strip()
                self._is_ready.set()
            return False
        payload = self._port.redact_secrets(event.data).encode()
        for response in self._pending_requests.receive_payload(payload):
            with suppress(SkillwayError):
                # A separate task, because the port's timeout for this stream is bound to this one.
                await asyncio.create_task(self._post_message(response))
        return False
