"""Runs a service as a child process that exits when this process does, even after a crash."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing

import msgspec

from skillway.errors import Code, SkillwayError
from skillway_cli.runner import stop_event
from skillway_common.server.addresses import ServiceAddresses
from skillway_common.server.tasks import reap_process, run_in_background

STOP_TIMEOUT_SECONDS = 30.0
SIGNAL_DELAY_SECONDS = 0.2


@asynccontextmanager
async def run_child_service(
    service: str, arguments: Sequence[object], environment: Mapping[str, str]
) -> AsyncIterator[ServiceAddresses]:
    """Start `service` in a child process, and yield its addresses.

    The child writes its addresses to a socket when it is ready, and stops when the socket closes.
    """
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-Pm", "skillway_cli", service, *map(str, arguments)),
            f"--supervisor-fd={child_socket.fileno()}",
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=[child_socket.fileno()],
            env=os.environ | environment,
        )
    exit_error = SkillwayError(Code.UNAVAILABLE, f"The {service} stopped.", "See the error above.")

    async def watch_process() -> None:
        await process.wait()
        # If the process group was signaled, wait for the signal to reach this process too.
        await asyncio.sleep(SIGNAL_DELAY_SECONDS)
        if not stop_event.is_set():
            raise exit_error

    try:
        reader, writer = await asyncio.open_unix_connection(sock=parent_socket)
        with closing(writer):
            ready_message = await reader.readline()
            if not ready_message:
                raise exit_error
            async with run_in_background(watch_process()):
                yield msgspec.json.decode(ready_message, type=ServiceAddresses)
    finally:
        await reap_process(process, STOP_TIMEOUT_SECONDS)
