"""The pool of worker processes of one isolated skill."""

import asyncio
import logging
import os
import socket
import sys
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from executor_svc.runtime import worker
from executor_svc.runtime.attempt import (
    Attempt,
    FinishCallback,
    Outcome,
    build_failure_outcome,
    build_unavailable_outcome,
)
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.sdk.handler import Handler
from skillway_common.server.message_batcher import LATE_RESULT_GRACE_SECONDS
from skillway_common.server.tasks import Backoff, Signal, reap_process, run_in_background

log = logging.getLogger(__name__)

EXIT_TIMEOUT_SECONDS = 2.0


class WorkerPool:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._attempts: asyncio.Queue[tuple[Attempt, FinishCallback]] = asyncio.Queue()
        self._ready_count = 0
        self._is_start_failing = False
        self.started_count = 0
        self.changed = Signal()

    def start_attempt(self, attempt: Attempt, finish: FinishCallback) -> None:
        """Queue `attempt` for a worker. It waits only while a worker is being restarted."""
        self._attempts.put_nowait((attempt, finish))
        self._reject_calls_if_unavailable()

    def _reject_calls_if_unavailable(self) -> None:
        while self._is_start_failing and not self._ready_count and not self._attempts.empty():
            attempt, finish = self._attempts.get_nowait()
            finish(
                build_unavailable_outcome(
                    Message("executor.worker_unavailable", skill=attempt.call.skill)
                )
            )

    async def supervise_worker(self) -> None:
        backoff = Backoff()
        has_ever_started = False
        while True:
            is_started = False
            with suppress(asyncio.IncompleteReadError, OSError):
                async with self._spawn_process() as (process, reader, writer):
                    await worker.read_frame(reader)
                    self.started_count += not has_ever_started
                    self.changed.notify()
                    has_ever_started = True
                    is_started = True
                    self._ready_count += 1
                    self._is_start_failing = False
                    backoff.reset()
                    try:
                        await self._dispatch_attempts(process, reader, writer)
                    finally:
                        self._ready_count -= 1
            self._is_start_failing = not is_started
            self._reject_calls_if_unavailable()
            if not has_ever_started:
                message = f"A worker for {self._handler.manifest.ref} could not start."
                raise SkillwayError(
                    Code.INVALID_SETTING, message, "See the log, or increase memory_mb."
                )
            await backoff.sleep()

    async def _dispatch_attempts(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Send queued attempts to `process`, returning or raising once it has exited."""
        is_read = self._handler.manifest.effect == "read"
        while True:
            attempt, finish = await self._attempts.get()
            if process.returncode is not None:  # The worker exited while idle.
                return self.start_attempt(attempt, finish)
            remaining_seconds = max(0.0, attempt.deadline - time.monotonic())
            # The worker shares this process's monotonic clock.
            attempt.call.deadline_clock_seconds = attempt.deadline
            outcome = self._build_crash_outcome(attempt)
            try:
                worker.write_frame(writer, worker.RunFrame(attempt.call.SerializeToString()))
                attempt.interrupt = partial(worker.write_frame, writer, worker.CancelFrame())
                if attempt.cancelled:
                    attempt.interrupt()
                async with asyncio.timeout(
                    remaining_seconds
                    + (EXIT_TIMEOUT_SECONDS if is_read else LATE_RESULT_GRACE_SECONDS)
                ):
                    outcome = await _wait_for_outcome(attempt, reader, writer)
            except TimeoutError:
                log.error("%s exceeded its deadline; killing its worker", attempt.call.skill)
                await reap_process(process, 0)
                return None
            finally:
                attempt.interrupt = None
                attempt.has_ended = True
                finish(outcome)

    def _build_crash_outcome(self, attempt: Attempt) -> Outcome:
        code = (
            Code.SKILL_FAILED if self._handler.manifest.effect == "read" else Code.OUTCOME_UNKNOWN
        )
        message = Message("executor.worker_crashed", skill=attempt.call.skill)
        return build_failure_outcome(SkillwayError(code, message))

    @asynccontextmanager
    async def _spawn_process(
        self,
    ) -> AsyncIterator[
        tuple[asyncio.subprocess.Process, asyncio.StreamReader, asyncio.StreamWriter]
    ]:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pm", worker.__name__, *self._handler.source),
                *(str(child_socket.fileno()), str(self._handler.runtime_options.memory_mb)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                env={
                    name: value for name, value in os.environ.items() if name != "SKILLWAY_API_KEY"
                },
            )
        try:
            reader, writer = await asyncio.open_unix_connection(sock=parent_socket)
            with closing(writer):
                yield process, reader, writer
        finally:
            exit_status = await reap_process(process, EXIT_TIMEOUT_SECONDS)
            if exit_status:
                log.warning(
                    "A worker for %s exited with status %d", self._handler.manifest.ref, exit_status
                )


async def _wait_for_outcome(
    attempt: Attempt, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> Outcome:
    """Forward the worker's progress reports and nested calls, and return the call's outcome."""

    def send_nested_outcome(call_id: int, future: Future[bytes]) -> None:
        error = future.exception()
        outcome = (
            build_failure_outcome(error)
            if isinstance(error, SkillwayError)
            else Outcome(future.result())
        )
        worker.write_frame(writer, worker.OutcomeFrame(call_id, outcome))

    while True:
        match await worker.read_frame(reader):
            case worker.OutcomeFrame(outcome=outcome):
                return outcome
            case worker.ProgressFrame(progress):
                attempt.progress = progress
            case worker.NestedCallFrame(call_id, skill, arguments_json):
                nested_future = attempt.gateway.call_skill(attempt, skill, arguments_json)
                nested_future.add_done_callback(partial(send_nested_outcome, call_id))


@asynccontextmanager
async def open_worker_pool(handler: Handler, worker_count: int) -> AsyncIterator[WorkerPool]:
    """Start `worker_count` workers for `handler`, and yield the pool once all are ready."""
    pool = WorkerPool(handler)
    async with run_in_background(*(pool.supervise_worker() for _ in range(worker_count))):
        await pool.changed.wait_until(lambda: pool.started_count == worker_count)
        yield pool
