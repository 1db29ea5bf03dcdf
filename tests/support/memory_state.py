"""An in-memory adapter of the shared state port, whose keys expire on an injected clock."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

from router_svc.clock import Clock
from router_svc.state.port import NotSentError, State
from skillway.errors import Code, SkillwayError

FREE_BYTES = 1 << 30

type FailureMode = Literal["not_sent", "write_reply_lost"]
"""With "not_sent" every operation is rejected. With "write_reply_lost" a write is applied, and
then raises."""


class _Entry(NamedTuple):
    value: bytes
    expires_at: float


class MemoryState(State):
    def __init__(self, clock: Clock) -> None:
        self.failure_mode: FailureMode | None = None
        self._clock = clock
        self._entries: dict[str, _Entry] = {}

    @property
    def is_up(self) -> bool:
        return self.failure_mode is None

    async def get_free_bytes(self) -> float:
        async with self._simulate_round_trip(is_write=False):
            return FREE_BYTES

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        async with self._simulate_round_trip(is_write=False):
            return [self._get_value(key) for key in keys]

    async def set_if_absent(self, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        async with self._simulate_round_trip(is_write=True):
            existing_value = self._get_value(key)
            if existing_value is None:
                self._set_value(key, value, ttl_seconds)
            return existing_value

    async def compare_and_set(
        self, key: str, expected: bytes, value: bytes | None, ttl_seconds: float
    ) -> bool:
        async with self._simulate_round_trip(is_write=True):
            if self._get_value(key) != expected:
                return False
            if value is None:
                del self._entries[key]
            else:
                self._set_value(key, value, ttl_seconds)
            return True

    async def increment_counter(self, key: str, amount: int, ttl_seconds: float) -> int:
        async with self._simulate_round_trip(is_write=True):
            if self._get_value(key) is None:
                self._set_value(key, b"0", ttl_seconds)
            entry = self._entries[key]
            total = int(entry.value) + amount
            self._entries[key] = entry._replace(value=b"%d" % total)
            return total

    @asynccontextmanager
    async def _simulate_round_trip(self, *, is_write: bool) -> AsyncIterator[None]:
        await asyncio.sleep(0)  # Concurrent requests interleave, as they do with a real store.
        if self.failure_mode == "not_sent":
            raise NotSentError(Code.UNAVAILABLE, "The shared state rejected the operation.")
        yield
        if is_write and self.failure_mode == "write_reply_lost":
            raise SkillwayError(Code.UNAVAILABLE, "The shared state did not reply to the write.")

    def _get_value(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        return entry.value if entry and self._clock.monotonic() < entry.expires_at else None

    def _set_value(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._entries[key] = _Entry(value, self._clock.monotonic() + ttl_seconds)
