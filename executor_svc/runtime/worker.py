"""A worker process, which runs one skill's calls sequentially under a memory limit."""

import asyncio
import itertools
import os
import resource
import signal
import socket
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from executor_svc.runtime.attempt import (
    CALL_ENDED_OUTCOME,
    Attempt,
    Outcome,
    get_deadline,
    resolve_future,
)
from skillway.executor.v1.executor_pb2 import Call
from skillway.sdk.context import Progress
from skillway.sdk.discovery import load_handlers
from skillway.sdk.handler import Handler
from skillway.sdk.resource import open_resources
from skillway_common.telemetry.process import configure_telemetry


class RunFrame(msgspec.Struct, tag="Run"):
    call: bytes


class CancelFrame(msgspec.Struct, tag="Cancel"):
    pass


class NestedCallFrame(msgspec.Struct, tag="Nested"):
    call_id: int = msgspec.field(name="number")
    skill: str
    arguments_json: bytes


class OutcomeFrame(msgspec.Struct, tag="Answer"):
    call_id: int = msgspec.field(name="number")
    """The id of the nested call, or 0 when the worker reports the outcome of its own call."""
    outcome: Outcome


class ProgressFrame(msgspec.Struct, tag="Report"):
    progress: Progress | None
    """None when the worker signals that it is ready."""


Frame = RunFrame | CancelFrame | NestedCallFrame | OutcomeFrame | ProgressFrame


def write_frame(writer: asyncio.StreamWriter, frame: Frame) -> None:
    if not writer.is_closing():
        payload = msgspec.msgpack.encode(frame)
        writer.writelines([len(payload).to_bytes(4), payload])


async def read_frame(reader: asyncio.StreamReader) -> Frame:
    payload = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
    frame: Frame = msgspec.msgpack.decode(payload, type=Frame)
    return frame


class _GatewayProxy:
    """Forwards nested calls and progress reports to the parent executor process."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.pending_calls: dict[int, Future[bytes]] = {}
        self._call_ids = itertools.count(1)
        self._writer = writer
        self._loop = asyncio.get_running_loop()

    def call_skill(self, attempt: Attempt, skill: str, arguments_json: bytes) -> Future[bytes]:
        future = Future[bytes]()
        frame = NestedCallFrame(next(self._call_ids), skill, arguments_json)
        self._loop.call_soon_threadsafe(self._send_nested_call, attempt, frame, future)
        return future

    def report_progress(self, attempt: Attempt, progress: Progress) -> None:
        self._loop.call_soon_threadsafe(self._send_progress, attempt, ProgressFrame(progress))

    # Both methods check `has_ended` on the event loop, so that no frame of a call is sent after its
    # outcome and attributed to the next call.

    def _send_nested_call(
        self, attempt: Attempt, frame: NestedCallFrame, future: Future[bytes]
    ) -> None:
        if attempt.has_ended:
            resolve_future(future, CALL_ENDED_OUTCOME)
        else:
            self.pending_calls[frame.call_id] = future
            write_frame(self._writer, frame)

    def _send_progress(self, attempt: Attempt, frame: ProgressFrame) -> None:
        if not attempt.has_ended:
            write_frame(self._writer, frame)


async def _serve_calls(handler: Handler, parent_socket: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=parent_socket)
    gateway = _GatewayProxy(writer)
    attempt = None

    async def run_attempt(attempt: Attempt) -> None:
        if handler.is_async:
            attempt.interrupt = task.cancel
            outcome = await attempt.run()
        else:
            outcome = await asyncio.to_thread(attempt.run_sync)
        if attempt.out_of_memory:
            os._exit(1)
        attempt.interrupt = None
        write_frame(writer, OutcomeFrame(0, outcome))

    async with open_resources(handler.resources):
        write_frame(writer, ProgressFrame(None))
        with suppress(asyncio.IncompleteReadError):
            while True:
                match await read_frame(reader):
                    case RunFrame(serialized_call):
                        call = Call.FromString(serialized_call)
                        deadline = get_deadline(call, time.monotonic())
                        attempt = Attempt(handler, call, deadline, gateway)
                        task = asyncio.create_task(run_attempt(attempt))
                    case CancelFrame() if attempt:
                        attempt.cancel()
                    case OutcomeFrame(call_id, outcome):
                        resolve_future(gateway.pending_calls.pop(call_id), outcome)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when `parent_pid` is no longer the parent process, even if a call is hung."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(1)


def main(module_name: str, ref: str, digest: str, socket_fd: str, memory_mb: str) -> None:
    # Ignore signals sent to the process group: the executor handles them and drains its workers.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_DATA, (int(memory_mb) << 20,) * 2)
    parent_socket = socket.socket(fileno=int(socket_fd))
    parent_socket.set_inheritable(False)
    for handler in load_handlers([module_name]):
        if handler.source == (module_name, ref, digest):
            with configure_telemetry("executor"):
                return asyncio.run(_serve_calls(handler, parent_socket))
    sys.exit(f"{module_name} has changed since the executor started, so it may no longer be {ref}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
