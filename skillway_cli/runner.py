"""Runs a service in an event loop until it receives a stop signal."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import msgspec
import uvloop

from skillway_cli import memory_tuning, output
from skillway_common.server.addresses import ServiceAddresses
from skillway_common.telemetry.process import configure_telemetry

stop_event = asyncio.Event()
"""Set when this process receives a request to stop."""


def run_until_stopped[T](
    name: str,
    service: AbstractAsyncContextManager[T],
    on_ready: Callable[[T], Awaitable[bool]],
    supervisor: socket.socket | None = None,
) -> None:
    """Run `service` until SIGTERM, SIGINT or the closing of the `supervisor` socket.

    `on_ready` is awaited after startup, and returns whether to keep running.
    """

    async def run_until_signal() -> None:
        async with _handle_stop_signals(supervisor) as wait_for_stop, service as started_service:
            if await on_ready(started_service):
                await wait_for_stop()

    with suppress(asyncio.CancelledError), configure_telemetry(name):
        uvloop.run(run_until_signal())


def run_service(
    name: str, service: AbstractAsyncContextManager[ServiceAddresses], supervisor_fd: int | None
) -> None:
    """Run `service`, and send its addresses to the supervisor, or print them if there is none."""
    supervisor = None if supervisor_fd is None else socket.socket(fileno=supervisor_fd)

    async def report_ready(addresses: ServiceAddresses) -> bool:
        memory_tuning.tune_gc()
        if supervisor:
            supervisor.sendall(msgspec.json.encode(addresses) + b"\n")
        elif output.is_json_mode:
            output.print_json(addresses)
        else:
            output.print_text(
                f"The {name} is ready at {addresses.address}; probes at {addresses.admin_url}"
            )
        return True

    if name != "executor":  # An executor's threads run third-party code.
        memory_tuning.limit_malloc_arenas()
    run_until_stopped(name, service, report_ready, supervisor)


@asynccontextmanager
async def _handle_stop_signals(
    supervisor: socket.socket | None,
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Install the stop handlers, and yield a function that waits for a stop request.

    A stop request cancels a service that is still starting, and lets a running service shut down
    gracefully.
    """
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    is_waiting = False

    def request_stop() -> None:
        if supervisor:
            loop.remove_reader(supervisor)
        if task and not (is_waiting or stop_event.is_set()):
            task.cancel()
        stop_event.set()

    def handle_interrupt() -> None:
        if stop_event.is_set():
            os._exit(128 + signal.SIGINT)
        output.print_text("Stopping. Press Ctrl-C again to exit immediately.", to_stderr=True)
        request_stop()

    async def wait_for_stop() -> None:
        nonlocal is_waiting
        is_waiting = True
        await stop_event.wait()

    loop.add_signal_handler(signal.SIGTERM, request_stop)
    if supervisor:
        # Ctrl-C reaches every process in the terminal, but the supervisor stops them in order.
        loop.add_signal_handler(signal.SIGINT, lambda: None)
        supervisor.set_inheritable(False)
        loop.add_reader(supervisor, request_stop)
    else:
        loop.add_signal_handler(signal.SIGINT, handle_interrupt)
    yield wait_for_stop
