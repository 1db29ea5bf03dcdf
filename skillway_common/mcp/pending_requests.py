"""Matches responses to requests, on a transport where all of them share one stream."""

import asyncio
from collections.abc import Awaitable, Callable

from skillway_common.mcp import protocol
from skillway_common.mcp.protocol import JsonObject, Reply


class PendingRequests:
    def __init__(self) -> None:
        self.is_closed = False
        self._futures: dict[str, asyncio.Future[JsonObject | None]] = {}

    async def send_message(
        self, message: JsonObject, write_message: Callable[[JsonObject], Awaitable[Reply | None]]
    ) -> Reply:
        """Send `message` with `write_message`, which returns a reply only if it was rejected."""
        if self.is_closed:
            return Reply(None)
        if not protocol.is_request(message):
            return await write_message(message) or Reply(None)
        key = str(message["id"])
        future = self._futures[key] = asyncio.get_running_loop().create_future()
        try:
            return await write_message(message) or Reply(await future)
        finally:
            del self._futures[key]

    def receive_payload(self, payload: bytes) -> list[JsonObject]:
        """Deliver the responses in `payload`, and return the client's responses to its requests."""
        client_responses = []
        for message in protocol.decode_messages(payload):
            future = self._futures.get(protocol.get_response_key(message) or "")
            if future and not future.done():
                future.set_result(message)
            elif protocol.is_request(message):
                client_responses.append(protocol.build_client_response(message))
        return client_responses

    def close(self) -> None:
        """End every pending request without a response."""
        self.is_closed = True
        for future in self._futures.values():
            if not future.done():
                future.set_result(None)
