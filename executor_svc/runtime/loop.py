"""Runs async skills and resources on an event loop in a dedicated thread.

They share one loop so that they can share connection pools and locks. It is separate from the loop
that serves routers and probes, so blocking code stalls neither those nor synchronous and isolated
skills.
"""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from executor_svc.runtime.attempt import Attempt, FinishCallback
from executor_svc.runtime.callback_queue import CallbackQueue
from skillway.errors import Code, SkillwayError
from skillway.sdk.resource import Resource, open_resources
from skillway_common.server.tasks import run_in_background

log = logging.getLogger(__name__)

WATCHDOG_INTERVAL_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 5.0


class SkillLoop:
    def __init__(self, resources: Sequence[Resource[Any]]) -> None:
        self._resources = resources
        self._loop = uvloop.new_event_loop()
        self._callback_queue = CallbackQueue(self._loop)
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop_requested = asyncio.Event()
        self.blocked_seconds = 0.0
        self.resources_opened: Future[None] = Future()
        # The thread is a daemon, so that a skill that never returns cannot block process exit.
        self.thread = threading.Thread(
            target=self._run_event_loop, name="async-skills", daemon=True
        )

    def start_attempt(self, attempt: Attempt, finish: FinishCallback) -> None:
        self._callback_queue.schedule_callback(self._create_attempt_task, attempt, finish)

    def stop(self) -> None:
        self._callback_queue.schedule_callback(self._stop_requested.set)

    async def run_watchdog(self) -> None:
        """Raise if the loop's thread has exited, and log its stack trace while it is blocked."""
        while True:
            probe_completed = threading.Event()
            self._callback_queue.schedule_callback(probe_completed.set)
            await asyncio.sleep(WATCHDOG_INTERVAL_SECONDS)
            self.blocked_seconds = (
                0 if probe_completed.is_set() else self.blocked_seconds + WATCHDOG_INTERVAL_SECONDS
            )
            if not self.thread.is_alive():
                message = "A resource failed, so async skills cannot run."
                raise SkillwayError(
                    Code.INTERNAL, message, "See the resource's error earlier in the log."
                )
            if probe_completed.is_set():
                continue
            frame = sys._current_frames().get(self.thread.ident or 0)
            if frame:
                stack_trace = "".join(traceback.format_stack(frame, limit=3))
                log.warning(
                    "An async skill is blocking the event loop. Make the skill synchronous:\n%s",
                    stack_trace,
                )

    def _create_attempt_task(self, attempt: Attempt, finish: FinishCallback) -> None:
        async def run_attempt() -> None:
            attempt.interrupt = lambda: self._callback_queue.schedule_callback(task.cancel)
            finish(await attempt.run())
            attempt.interrupt = None
            self._tasks.discard(task)

        task = self._loop.create_task(run_attempt())
        self._tasks.add(task)

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            resource_task = self._loop.create_task(self._manage_resources())
            while not resource_task.done():
                try:
                    runner.get_loop().run_until_complete(resource_task)
                except SystemExit:
                    log.exception("A task that a skill started raised SystemExit")

    async def _manage_resources(self) -> None:
        try:
            async with open_resources(self._resources):
                self.resources_opened.set_result(None)
                await self._stop_requested.wait()
                for task in self._tasks:
                    task.cancel()
        except BaseException as error:
            log.exception("A resource failed")
            if not self.resources_opened.done():
                message = f"A resource failed to start: {type(error).__name__}: {error}"
                self.resources_opened.set_exception(SkillwayError(Code.INVALID_SETTING, message))


@asynccontextmanager
async def open_skill_loop(resources: Sequence[Resource[Any]]) -> AsyncIterator[SkillLoop]:
    skill_loop = SkillLoop(resources)
    skill_loop.thread.start()
    try:
        await asyncio.wrap_future(skill_loop.resources_opened)
        async with run_in_background(skill_loop.run_watchdog()):
            yield skill_loop
    finally:
        skill_loop.stop()
        await asyncio.to_thread(skill_loop.thread.join, SHUTDOWN_TIMEOUT_SECONDS)
