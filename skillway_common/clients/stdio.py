"""Runs an MCP server as a subprocess. Its command comes only from an operator's command line."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from skillway import json_codec
from skillway.errors import Code, SkillError, SkillwayError, get_exception_text
from skillway.messages import Message
from skillway_common.mcp.negotiation import open_session
from skillway_common.mcp.pending_requests import PendingRequests
from skillway_common.mcp.protocol import JsonObject, Reply
from skillway_common.mcp.session import Client
from skillway_common.server.message_batcher import MAX_RESULT_BYTES
from skillway_common.server.tasks import StartTask, reap_process, run_in_background

START_TIMEOUT_SECONDS = 60.0
EXIT_TIMEOUT_SECONDS = 2.0
"""How long the server has to exit after its input is closed, and again after SIGTERM."""
MAX_UNREAD_BYTES = MAX_RESULT_BYTES
"""Beyond this much input that the server has not read, messages to it are rejected or dropped."""


class StdioTransport:
    """The standard streams of one server process."""

    is_cancelled_by_disconnect = False

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        self._process = process
        self._input = process.stdin
        self._pending_requests = PendingRequests()

    @property
    def is_closed(self) -> bool:
        return self._pending_requests.is_closed or self._input.is_closing()

    async def send_message(self, message: JsonObject, headers: dict[str, str]) -> Reply:
        return await self._pending_requests.send_message(message, self._write_or_reject)

    def send_in_background(self, message: JsonObject, headers: dict[str, str]) -> None:
        self._try_write(message)

    async def receive_messages(self) -> None:
        assert self._process.stdout
        with suppress(ValueError):  # A line exceeds MAX_RESULT_BYTES.
            async for line in self._process.stdout:
                for response in self._pending_requests.receive_payload(line):
                    self._try_write(response)
        self._pending_requests.close()

    async def close(self) -> None:
        self._input.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), EXIT_TIMEOUT_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                self._process.terminate()
            await reap_process(self._process, EXIT_TIMEOUT_SECONDS)

    async def _write_or_reject(self, message: JsonObject) -> Reply | None:
        if self._try_write(message):
            return None
        raise SkillError(Message("mcp_server.not_reading"), code=Code.UNAVAILABLE)

    def _try_write(self, message: JsonObject) -> bool:
        if self.is_closed or self._input.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            return False
        self._input.write(json_codec.encode(message) + b"\n")
        return True


class StdioServer:
    def __init__(self, command: str, start_task: StartTask) -> None:
        self._command = command
        self._start_task = start_task
        self._transport: StdioTransport | None = None
        self._client: Client | None = None
        self._should_probe = True
        self._start_lock = asyncio.Lock()

    async def ensure_client(self) -> Client:
        """Return the client, after starting the server if it has not started or has exited."""
        async with self._start_lock:
            if self._client and self._transport and not self._transport.is_closed:
                return self._client
            self._client = None
            try:
                async with asyncio.timeout(START_TIMEOUT_SECONDS):
                    self._client = await self._start_client()
            except (OSError, ValueError, TypeError, SkillwayError) as error:
                message = Message("mcp_server.start_failed", reason=_describe_start_error(error))
                raise SkillError(message, code=Code.UNAVAILABLE) from None
            return self._client

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def _start_client(self) -> Client:
        transport = await self._start_process()
        try:
            session = await open_session(transport, should_probe=self._should_probe)
        except SkillwayError:
            if not (self._should_probe and transport.is_closed):
                raise
            # Some older servers exit on a request that precedes `initialize`.
            transport = await self._start_process()
            session = await open_session(transport, should_probe=False)
        self._should_probe = session.is_stateless
        return Client(transport, session)

    async def _start_process(self) -> StdioTransport:
        await self.close()
        process = await asyncio.create_subprocess_exec(
            *shlex.split(self._command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=MAX_RESULT_BYTES,
            env={
                name: value
                for name, value in os.environ.items()
                if not name.startswith("SKILLWAY_")
            },
        )
        self._transport = StdioTransport(process)
        self._start_task(self._transport.receive_messages())
        return self._transport


def _describe_start_error(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return Message("mcp_server.start_timed_out", seconds=f"{START_TIMEOUT_SECONDS:g}")
    return get_exception_text(error)


@asynccontextmanager
async def run_server(command: str) -> AsyncIterator[StdioServer]:
    async with run_in_background() as start_task:
        server = StdioServer(command, start_task)
        try:
            await server.ensure_client()
            yield server
        finally:
            await server.close()
