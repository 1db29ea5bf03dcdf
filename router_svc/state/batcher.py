"""Sends the operations of many tasks to a store in one round trip."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from router_svc.state.port import NotSentError
from skillway.errors import Code, SkillwayError, copy_error
from skillway.messages import Message
from skillway_common.server.tasks import call_with_retries

MAX_PENDING_OPERATIONS = 10_000


class BatchError(SkillwayError):
    """A store failure. `results` has the result or the error of each operation in the batch."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__(Code.UNAVAILABLE, Message("storage.unavailable"))
        self.results = results


class Batcher[Operation]:
    """Keeps one batch in flight, and queues operations for the next batch.

    After a batch fails, operations are rejected immediately until a probe succeeds.
    """

    def __init__(
        self, execute_batch: Callable[[list[Operation]], Awaitable[Sequence[Any]]], probe: Operation
    ) -> None:
        self._probe = probe
        self.is_down = False
        self._execute_batch = execute_batch
        self._pending: list[tuple[Operation, asyncio.Future[Any]]] = []
        self._ready = asyncio.Event()

    def submit_operation(self, operation: Operation) -> asyncio.Future[Any]:
        if self.is_down or len(self._pending) >= MAX_PENDING_OPERATIONS:
            raise _create_not_sent_error()
        future = asyncio.get_running_loop().create_future()
        self._pending.append((operation, future))
        self._ready.set()
        return future

    async def run(self) -> None:
        while await self._ready.wait():
            self._ready.clear()
            batch = [
                (operation, future) for operation, future in self._pending if not future.done()
            ]
            self._pending = []
            if not batch:
                continue
            try:
                results = await self._execute_batch([operation for operation, _ in batch])
            except BatchError as error:
                self.is_down = True
                results = error.results
            except SkillwayError as error:
                self.is_down = True
                results = [copy_error(type(error), error) for _ in batch]
            for (_, future), result in zip(batch, results, strict=True):
                if future.done():
                    continue
                if isinstance(result, SkillwayError):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            if self.is_down:
                await self._wait_for_recovery()

    async def _wait_for_recovery(self) -> None:
        for _, future in self._pending:
            if not future.done():
                future.set_exception(_create_not_sent_error())
        await call_with_retries(lambda: self._execute_batch([self._probe]), math.inf)
        self.is_down = False


def _create_not_sent_error() -> NotSentError:
    return NotSentError(Code.UNAVAILABLE, Message("storage.unavailable"))
