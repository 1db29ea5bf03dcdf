"""Divides a bounded resource among callers, so that no caller can exhaust it for the others."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from skillway.caller import Caller

type _Client = tuple[str, str]

_SERVICE_CALLER = Caller("", "", "")

current_caller = ContextVar("current_caller", default=_SERVICE_CALLER)
"""The caller of the current request. The default represents the service's own work."""


class FairShares:
    """Limits each caller's usage to the unused part of twice `capacity`.

    A single caller can therefore use all of `capacity`, and some capacity remains for each later
    caller. A caller's usage is the mean of its own and its client's, so that a client gains little
    by using many subjects, and one subject cannot exclude the client's other subjects.
    """

    def __init__(self, capacity: int, *, admits_idle_clients: bool = False) -> None:
        """If `admits_idle_clients` is set, admit a client with zero usage even at the limit."""
        self.total_usage = 0
        self._admits_idle_clients = admits_idle_clients
        self._limit = 2 * capacity
        self._usage_by_client: dict[_Client, int] = {}
        self._usage_by_caller: dict[Caller, int] = {}

    def try_acquire(self, caller: Caller, amount: int = 1) -> bool:
        client = (caller.issuer, caller.client)
        client_usage = self._usage_by_client.get(client, 0)
        caller_usage = self._usage_by_caller.get(caller, 0)
        is_over_share = (client_usage + caller_usage) // 2 + amount > self._limit - self.total_usage
        if is_over_share and (client_usage or not self._admits_idle_clients):
            return False
        self.total_usage += amount
        self._usage_by_client[client] = client_usage + amount
        self._usage_by_caller[caller] = caller_usage + amount
        return True

    def release(self, caller: Caller, amount: int = 1) -> None:
        client = (caller.issuer, caller.client)
        self.total_usage -= amount
        client_usage = self._usage_by_client.pop(client, 0) - amount
        caller_usage = self._usage_by_caller.pop(caller, 0) - amount
        if client_usage:
            self._usage_by_client[client] = client_usage
        if caller_usage:
            self._usage_by_caller[caller] = caller_usage


class FairSemaphore(FairShares):
    """Blocks a caller that exceeds its fair share. The owner must bound the number of waiters."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._waiters: dict[_Client, dict[Caller, deque[asyncio.Future[None]]]] = {}

    async def acquire(self, caller: Caller) -> None:
        if self.try_acquire(caller):
            return
        future = asyncio.get_running_loop().create_future()
        queues = self._waiters.setdefault((caller.issuer, caller.client), {})
        queues.setdefault(caller, deque()).append(future)
        try:
            await future
        except asyncio.CancelledError:
            if not future.cancelled():  # The unit was granted just before the cancellation.
                self.release(caller)
            raise

    def release(self, caller: Caller, amount: int = 1) -> None:
        super().release(caller, amount)
        while self._waiters and self._grant_next_waiter():
            pass

    @asynccontextmanager
    async def acquire_for_current_caller(self) -> AsyncIterator[None]:
        """Acquire one unit for `current_caller`, and release it when the block ends."""
        caller = current_caller.get()
        await self.acquire(caller)
        try:
            yield
        finally:
            self.release(caller)

    def _grant_next_waiter(self) -> bool:
        """Serve the client and then the subject with the least usage, round-robin among equals."""
        client = min(self._waiters, key=lambda client: self._usage_by_client.get(client, 0))
        queues = self._waiters[client]
        caller = min(queues, key=lambda caller: self._usage_by_caller.get(caller, 0))
        queue = queues[caller]
        if not queue[0].cancelled():
            if not self.try_acquire(caller):
                return False
            queue[0].set_result(None)
        queue.popleft()
        del queues[caller]
        del self._waiters[client]
        if queue:
            queues[caller] = queue
        if queues:
            self._waiters[client] = queues
        return True
