"""Supervised background tasks, retries with backoff, and change notification."""

import asyncio
import random
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import asynccontextmanager, suppress
from typing import Any

from skillway.errors import SkillwayError

INITIAL_DELAY_SECONDS = 0.05
MAX_DELAY_SECONDS = 1.0
# Long enough for etcd to elect a leader.
RETRY_TIMEOUT_SECONDS = 6.0

type TaskCoroutine = Coroutine[Any, Any, None]
type StartTask = Callable[[TaskCoroutine], asyncio.Task[None]]


@asynccontextmanager
async def run_in_background(*coroutines: TaskCoroutine) -> AsyncIterator[StartTask]:
    """Run `coroutines` as tasks during the block, and yield a function that starts more tasks.

    If any task fails, the block fails with its exception.
    """
    running_tasks: set[asyncio.Task[None]] = set()

    def start_task(coroutine: TaskCoroutine) -> asyncio.Task[None]:
        task = group.create_task(coroutine)
        running_tasks.add(task)
        task.add_done_callback(running_tasks.discard)
        return task

    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                start_task(coroutine)
            yield start_task
            for task in running_tasks:
                task.cancel()
    except BaseExceptionGroup as error_group:
        if len(error_group.exceptions) > 1:
            raise
        raise error_group.exceptions[0] from error_group.exceptions[0].__cause__


class Backoff:
    """A retry delay that doubles, with jitter, until `reset` is called."""

    def __init__(self) -> None:
        self._delay_seconds = INITIAL_DELAY_SECONDS

    @property
    def is_first(self) -> bool:
        return self._delay_seconds == INITIAL_DELAY_SECONDS

    def reset(self) -> None:
        self._delay_seconds = INITIAL_DELAY_SECONDS

    async def sleep(self) -> None:
        await asyncio.sleep(self._delay_seconds * random.uniform(0.5, 1))
        self._delay_seconds = min(2 * self._delay_seconds, MAX_DELAY_SECONDS)


async def call_with_retries[T](
    operation: Callable[[], Awaitable[T]], timeout_seconds: float = RETRY_TIMEOUT_SECONDS
) -> T:
    """Call `operation`, and retry on a retryable error until `timeout_seconds` have elapsed."""
    backoff = Backoff()
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return await operation()
        except SkillwayError as error:
            if not error.retryable or time.monotonic() > deadline:
                raise
        await backoff.sleep()


@types.coroutine
def yield_to_event_loop() -> Generator[None]:
    """Yield to the other requests of this event loop tick, before a write to a socket.

    Each stage then runs for all the requests in sequence, on warm CPU caches, and their writes are
    coalesced and wake the peer once. Under load this saves about a sixth of a call's CPU time.
    """
    yield  # As in `asyncio.sleep(0)`, without its extra coroutine.


async def reap_process(process: asyncio.subprocess.Process, timeout_seconds: float) -> int:
    """Wait up to `timeout_seconds` for `process` to exit, then kill it, and return its exit code.

    The caller must already have asked `process` to stop.
    """
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), timeout_seconds)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return await process.wait()


class Signal:
    """Lets tasks wait for a condition on shared state. The owner calls `notify` on each change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait_until(
        self, condition: Callable[[], object], timeout_seconds: float | None = None
    ) -> bool:
        """Wait for `condition`, and return whether it became true within `timeout_seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while not condition():
                    await self._event.wait()
        return bool(condition())
