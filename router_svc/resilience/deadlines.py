"""One timer for the deadlines of many calls. A timer per call would cost 5% of a call's CPU."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

RESOLUTION_SECONDS = 0.005


class DeadlineTimer[T]:
    def __init__(self, on_expiry: Callable[[T], object]) -> None:
        self._on_expiry = on_expiry
        self._deadline_by_item: dict[T, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next_deadline = math.inf

    def add(self, item: T, deadline: float) -> None:
        """Expire `item` at `deadline`, which is a `time.monotonic` value."""
        self._deadline_by_item[item] = deadline
        if deadline < self._next_deadline:
            self._schedule_timer(deadline)

    def remove(self, item: T) -> bool:
        """Remove `item`, and return False if it has already expired."""
        return self._deadline_by_item.pop(item, None) is not None

    def _schedule_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next_deadline = deadline
        delay_seconds = max(RESOLUTION_SECONDS, deadline - time.monotonic())
        loop = asyncio.get_running_loop()
        self._timer = (
            loop.call_later(delay_seconds, self._expire_items) if deadline < math.inf else None
        )

    def _expire_items(self) -> None:
        now = time.monotonic()
        for item in [item for item, deadline in self._deadline_by_item.items() if deadline <= now]:
            del self._deadline_by_item[item]
            self._on_expiry(item)
        self._schedule_timer(min(self._deadline_by_item.values(), default=math.inf))


class Timeout:
    """An equivalent of `asyncio.timeout_at`, on a `DeadlineTimer` that cancels expired tasks."""

    def __init__(self, timer: DeadlineTimer[asyncio.Task[Any]], deadline: float) -> None:
        self._timer = timer
        self._deadline = deadline

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._initial_cancel_count = task.cancelling()
        self._timer.add(task, self._deadline)

    def __exit__(self, *_: object) -> None:
        # If other code has also canceled the task, the cancellation propagates.
        if (
            not self._timer.remove(self._task)
            and self._task.uncancel() <= self._initial_cancel_count
        ):
            raise TimeoutError
