"""A TCP proxy between two of a test's servers, which the test can disconnect or pause."""

import asyncio
from contextlib import closing, suppress

from skillway_common.server.addresses import format_host_port, parse_host_port


class TcpProxy:
    def __init__(self, target, host="127.0.0.1", port=0):
        self._listen_address = host, port
        self._forwarding = asyncio.Event()
        self._forwarding.set()
        self._target = parse_host_port(target.removeprefix("http://"))
        self._writers = set()
        self._is_disconnected = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle_connection, *self._listen_address)
        self.address = format_host_port(*self._server.sockets[0].getsockname())
        return self

    async def __aexit__(self, *_):
        self.disconnect()
        self._server.close()

    def disconnect(self):
        """Close all connections, and close new ones until `reconnect` is called."""
        self._is_disconnected = True
        self._forwarding.set()
        for writer in self._writers:
            writer.close()

    def pause_forwarding(self):
        """Stop forwarding bytes, and leave all connections open."""
        self._forwarding.clear()

    def reconnect(self):
        self._is_disconnected = False
        self._forwarding.set()

    async def _handle_connection(self, reader, writer):
        with closing(writer), suppress(OSError):
            target_reader, target_writer = await asyncio.open_connection(*self._target)
            with closing(target_writer):
                if not self._is_disconnected:
                    self._writers |= {writer, target_writer}
                    await asyncio.gather(
                        self._forward_bytes(reader, target_writer),
                        self._forward_bytes(target_reader, writer),
                    )
                    self._writers -= {writer, target_writer}

    async def _forward_bytes(self, reader, writer):
        with closing(writer), suppress(OSError, RuntimeError):
            while chunk := await reader.read(65536):
                await self._forwarding.wait()
                writer.write(chunk)
                await writer.drain()
