"""Sends a response, and bounds the time for which a client can delay that."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress

from aiohttp import web

from router_svc.transport.http.messages import HttpResponse

SEND_TIMEOUT_SECONDS = 60.0
"""The connection is aborted if the client takes longer to accept a body or one of its chunks."""
MAX_NONBLOCKING_BYTES = 16 * 1024
"""The low-water mark of a transport. A write that buffers no more than this never waits."""
DISCONNECT_POLL_SECONDS = 0.25


def build_server_response(response: HttpResponse) -> web.StreamResponse:
    body = response.body
    if isinstance(body, bytes):
        return web.Response(body=body or None, status=response.status, headers=response.headers)
    return web.StreamResponse(status=response.status, headers=response.headers)


def can_send_immediately(request: web.BaseRequest, response: HttpResponse) -> bool:
    """Return whether the server can send `response` without waiting for the client."""
    transport = request.transport
    if transport is None:  # The client has disconnected.
        return True
    body = response.body
    return (
        isinstance(body, bytes)
        and len(body) + transport.get_write_buffer_size() <= MAX_NONBLOCKING_BYTES
    )


async def send_response(
    request: web.BaseRequest, response: HttpResponse, server_response: web.StreamResponse
) -> None:
    """Send `response`, and return once the socket has accepted it or the client is gone."""
    transport = request.transport
    assert transport
    with suppress(ConnectionError):
        await server_response.prepare(request)
        if isinstance(response.body, bytes):
            await _wait_for_write(server_response.write_eof(), transport)
        else:
            await _send_stream(server_response, response.body, transport)


async def _send_stream(
    response: web.StreamResponse, chunks: AsyncIterator[bytes], transport: asyncio.Transport
) -> None:
    """Write `chunks`, and cancel their producer if the client disconnects while it is idle."""

    async def write_chunks() -> None:
        async for chunk in chunks:
            await _wait_for_write(response.write(chunk), transport)
        await _wait_for_write(response.write_eof(), transport)

    writer = asyncio.create_task(write_chunks())
    try:
        while not writer.done():
            if transport.is_closing():
                return
            await asyncio.wait([writer], timeout=DISCONNECT_POLL_SECONDS)
        writer.result()
    finally:
        writer.cancel()


async def _wait_for_write(write: Awaitable[None], transport: asyncio.Transport) -> None:
    try:
        await asyncio.wait_for(write, SEND_TIMEOUT_SECONDS)
    except TimeoutError:
        transport.abort()
        raise ConnectionAbortedError("The client did not accept the response in time.") from None
