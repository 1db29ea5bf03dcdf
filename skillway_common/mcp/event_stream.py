"""Parses a stream of server-sent events as it arrives, with a limit on each event's size."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Awaitable, Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.mcp import errors
from skillway_common.mcp.http_port import EVENT_STREAM_TYPE, ChunkStream
from skillway_common.server.message_batcher import MAX_RESULT_BYTES

MAX_STREAM_BYTES = 4 * MAX_RESULT_BYTES
END_TIMEOUT_SECONDS = 0.02
"""How long to wait for a stream's end after its last event, so that the connection is reused."""

_DECODER_TYPE = codecs.getincrementaldecoder("utf-8-sig")
_HEADERS = {"content-type": EVENT_STREAM_TYPE}


class Event(NamedTuple):
    type: str
    data: str
    id: str
    retry_ms: int | None


class BufferedStream:
    """A body that has already been read."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def read_chunk(self) -> bytes:
        chunk = self._body
        self._body = b""
        return chunk

    def release_chunks(self) -> None:
        return


async def read_events(
    stream: ChunkStream, handle_event: Callable[[Event], Awaitable[bool]]
) -> None:
    """Pass each event of `stream` to `handle_event`, until that returns True or the stream ends."""
    import httpx2  # Imported lazily: it is slow to load, and only its parser is used.

    is_done = False
    is_at_end = False

    async def iter_text() -> AsyncIterator[str]:
        nonlocal is_at_end
        decoder = _DECODER_TYPE("replace")
        size_bytes = 0
        while not (is_done or is_at_end):
            chunk = await stream.read_chunk()
            size_bytes += len(chunk)
            if size_bytes > MAX_STREAM_BYTES:
                message = Message(
                    "mcp_server.stream_too_long", max_mebibytes=MAX_STREAM_BYTES >> 20
                )
                raise errors.NoResultError(Code.SKILL_FAILED, message)
            is_at_end = not chunk
            # Some servers omit the blank line after the last event.
            yield decoder.decode(chunk or b"\n\n")

    # The parser reads only these members, and a real response costs several times the parsing.
    response: Any = SimpleNamespace(headers=_HEADERS, request=None, aiter_text=iter_text)
    try:
        async for event in httpx2.EventSource(response, MAX_RESULT_BYTES):
            stream.release_chunks()
            # An unterminated event may be truncated, so a resumed stream must not skip it.
            event_id = "" if is_at_end else event.id
            is_done = is_done or await handle_event(
                Event(event.event, event.data, event_id, event.retry)
            )
    except httpx2.SSEError:
        raise errors.make_too_large_error() from None
    if not is_at_end:
        await _wait_for_end(stream)


async def _wait_for_end(stream: ChunkStream) -> None:
    try:
        async with asyncio.timeout(END_TIMEOUT_SECONDS):
            await stream.read_chunk()
    except TimeoutError, SkillwayError:
        return
