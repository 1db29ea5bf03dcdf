"""Admits calls within each skill's concurrency limit, and dispatches them to its runtime."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from executor_svc.runtime.attempt import (
    Attempt,
    FinishCallback,
    Gateway,
    Outcome,
    build_unavailable_outcome,
    get_deadline,
)
from executor_svc.runtime.callback_queue import CallbackQueue
from executor_svc.runtime.concurrency_limiter import ConcurrencyLimiter
from executor_svc.runtime.loop import SkillLoop, open_skill_loop
from executor_svc.runtime.metrics import SkillMetrics
from executor_svc.runtime.thread_pool import ThreadPool
from executor_svc.runtime.worker_pool import open_worker_pool
from skillway.errors import Code
from skillway.executor.v1.executor_pb2 import Call
from skillway.messages import Message
from skillway.sdk.handler import Handler
from skillway_common.server.message_batcher import LATE_RESULT_GRACE_SECONDS

ASYNC_CONCURRENCY = 1024
THREAD_CONCURRENCY = 128
PROCESS_CONCURRENCY = 4
HUNG_READ_SECONDS = 10.0
"""The time past its deadline after which a read is hung. Writes use LATE_RESULT_GRACE_SECONDS."""


class _SkillRuntime:
    def __init__(
        self,
        handler: Handler,
        start_attempt: Callable[[Attempt, FinishCallback], None],
        default_concurrency: int,
    ) -> None:
        options = handler.runtime_options
        self.handler = handler
        self.metrics = SkillMetrics(handler.manifest)
        self.limiter = ConcurrencyLimiter(
            start_attempt,
            options.concurrency or default_concurrency,
            is_strict=bool(options.concurrency or options.isolation),
        )


class Dispatcher:
    def __init__(self, instance_id: str) -> None:
        self.instance_id = instance_id
        self._skills: dict[str, _SkillRuntime] = {}
        self._skill_loop: SkillLoop | None = None
        self._callback_queue = CallbackQueue(asyncio.get_running_loop())

    @property
    def in_flight_count(self) -> int:
        return sum(runtime.limiter.in_flight_count for runtime in self._skills.values())

    def submit_call(
        self, call: Call, gateway: Gateway, deliver_outcome: Callable[[Outcome], None]
    ) -> Attempt | None:
        """Start `call` and return its attempt, or None if the call is rejected.

        `deliver_outcome` receives the outcome on the current event loop in both cases.
        """
        runtime = self._skills.get(call.skill)
        if runtime is None or call.instance_id != self.instance_id:
            deliver_outcome(
                build_unavailable_outcome(Message("executor.skill_not_served", skill=call.skill))
            )
            return None

        def finish_attempt(outcome: Outcome) -> None:
            runtime.limiter.release_slot(attempt)
            runtime.metrics.record_run(outcome.code, time.monotonic() - started_at)
            deliver_outcome(outcome)

        started_at = time.monotonic()
        attempt = Attempt(runtime.handler, call, get_deadline(call, started_at), gateway)
        if runtime.limiter.try_start_attempt(
            attempt, partial(self._callback_queue.schedule_callback, finish_attempt)
        ):
            return attempt
        runtime.metrics.record_run(Code.UNAVAILABLE.name, 0)
        rejection = build_unavailable_outcome(
            Message("executor.concurrency_limit", skill=call.skill)
        )
        deliver_outcome(rejection._replace(over_limit=True))
        return None

    def reclaim_overdue_slots(self) -> None:
        now = time.monotonic()
        for runtime in self._skills.values():
            runtime.limiter.reclaim_overdue_slots(now)

    def get_hang_reason(self) -> str:
        """Return the reason that a skill needs an executor restart, or an empty string."""
        if self._skill_loop and self._skill_loop.blocked_seconds > LATE_RESULT_GRACE_SECONDS:
            return "an async skill is blocking the event loop"
        now = time.monotonic()
        for ref, runtime in self._skills.items():
            is_read = runtime.handler.manifest.effect == "read"
            if runtime.limiter.is_exhausted_by(
                now - (HUNG_READ_SECONDS if is_read else LATE_RESULT_GRACE_SECONDS)
            ):
                return f"timed-out calls occupy every concurrency slot of {ref}"
        return ""

    @asynccontextmanager
    async def open_runtimes(self, handlers: Sequence[Handler]) -> AsyncIterator[None]:
        """Open the resources of `handlers`, and start their event loop and worker processes."""
        in_process_handlers = [
            handler for handler in handlers if not handler.runtime_options.isolation
        ]
        async with AsyncExitStack() as stack:
            resources = [
                resource for handler in in_process_handlers for resource in handler.resources
            ]
            skill_loop = await stack.enter_async_context(open_skill_loop(resources))
            self._skill_loop = skill_loop
            for handler in handlers:
                ref = handler.manifest.ref
                if handler.runtime_options.isolation:
                    worker_count = handler.runtime_options.concurrency or PROCESS_CONCURRENCY
                    worker_pool = await stack.enter_async_context(
                        open_worker_pool(handler, worker_count)
                    )
                    self._skills[ref] = _SkillRuntime(
                        handler, worker_pool.start_attempt, worker_count
                    )
                elif handler.is_async:
                    self._skills[ref] = _SkillRuntime(
                        handler, skill_loop.start_attempt, ASYNC_CONCURRENCY
                    )
                else:
                    thread_pool = ThreadPool(ref)
                    stack.callback(thread_pool.close)
                    self._skills[ref] = _SkillRuntime(
                        handler, thread_pool.start_attempt, THREAD_CONCURRENCY
                    )
            yield
