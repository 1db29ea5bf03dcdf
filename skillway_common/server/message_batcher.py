"""Batches the messages of many tasks for the single task that writes to a stream."""

import asyncio
from collections.abc import AsyncIterator, Callable

from skillway_common.server.batches import MAX_BATCH_BYTES

# Bounds one message between router and executor: a full batch plus the largest result.
MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_EXCHANGE_BYTES = MAX_RESULT_BYTES + 2 * MAX_BATCH_BYTES
# The time to wait for a write's result after its deadline, so that its outcome can be stored.
LATE_RESULT_GRACE_SECONDS = 60.0
BATCHING_TICKS = 2
"""A message costs as much CPU as a call, and a request takes this many loop ticks to arrive."""
_FRAMING_BYTES = 512


class MessageBatcher[M]:
    """Combines the items that are added while the writer is busy, or within a few loop ticks."""

    def __init__(self, create_message: Callable[[], M]) -> None:
        self._create_message = create_message
        self._messages: list[M] = []
        self._batch_bytes = 0
        self._closed = False
        self._ready = asyncio.Event()

    def open_message(self, size_bytes: int = 0) -> M:
        """Return the open message. The caller must add its `size_bytes` before the next `await`."""
        if not self._messages or self._batch_bytes > MAX_BATCH_BYTES:
            self._messages.append(self._create_message())
            self._batch_bytes = 0
            self._ready.set()
        self._batch_bytes += size_bytes + _FRAMING_BYTES
        return self._messages[-1]

    def close(self) -> None:
        """End `iter_messages` after the pending messages."""
        self._closed = True
        self._ready.set()

    async def iter_messages(self) -> AsyncIterator[M]:
        while self._messages or not self._closed:
            await self._ready.wait()
            for _ in range(BATCHING_TICKS):
                await asyncio.sleep(0)
            self._ready.clear()
            while self._messages:
                yield self._messages.pop(0)
