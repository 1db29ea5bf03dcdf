"""Schedules callbacks on an event loop from other threads, with one wakeup for each batch."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class CallbackQueue:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._callbacks: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_wakeup_scheduled = False

    def schedule_callback(self, callback: Callable[..., object], *arguments: Any) -> None:
        self._callbacks.append((callback, arguments))
        if not self._is_wakeup_scheduled:
            self._is_wakeup_scheduled = True
            # A closed loop raises RuntimeError, and has no task that needs the callback.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._run_callbacks)

    def _run_callbacks(self) -> None:
        # Clear the flag first, so that a callback added concurrently is not missed.
        self._is_wakeup_scheduled = False
        while self._callbacks:
            callback, arguments = self._callbacks.popleft()
            callback(*arguments)
