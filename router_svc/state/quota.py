"""Bounds the bytes that one client can make the routers store in shared state.

A client's usage is a set of counters, one for each expiry time, which expire with the records that
they count. Each router adds its own reservations to them in the background.
"""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum

from router_svc.state.port import State
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest, encode_canonical
from skillway.messages import Message

MAX_TTL_SECONDS = 24 * 60 * 60
MAX_OPTIONAL_BYTES = 128 * 1024 * 1024
KEY_OVERHEAD_BYTES = 200
ALLOCATION_RATIO = 1.5
"""The maximum memory per stored byte. Valkey's allocator rounds sizes up by a quarter."""
SYNC_INTERVAL_SECONDS = 1.0
IDLE_SECONDS = 60.0
"""A router stops tracking a client that has reserved nothing for this long."""

_SHORT_TTL_SECONDS = 1800
_SHORT_BUCKET_SECONDS = 300
_LONG_BUCKET_SECONDS = 3600

type _Bucket = tuple[bool, int]
"""Whether the data is optional, and its expiry time rounded up."""


class Priority(Enum):
    """The limits for one kind of data. Data with a lower priority is rejected first."""

    READ_OUTCOME = 1, MAX_OPTIONAL_BYTES // 2
    """Read outcomes last a day, so half of the optional bytes stay free for pages and the cache."""
    CACHE_ENTRY = 1, MAX_OPTIONAL_BYTES
    RECORD = 4, None
    WRITE_OUTCOME = 8, None

    def __init__(self, free_space_multiple: int, max_optional_bytes: int | None) -> None:
        self.free_space_multiple = free_space_multiple
        """A client's usage is limited to this multiple of the store's free bytes."""
        self.max_optional_bytes = max_optional_bytes


@dataclass
class _Usage:
    key_prefix: str
    total_bytes: int = 0
    optional_bytes: int = 0
    unsynced: Counter[_Bucket] = field(default_factory=Counter)
    used_at: float = 0.0

    def add_bytes(self, is_optional: bool, size_bytes: int) -> None:
        self.total_bytes += size_bytes
        self.optional_bytes += size_bytes if is_optional else 0


class StorageQuota:
    def __init__(self, state: State) -> None:
        self._state = state
        self._usage: dict[tuple[str, str], _Usage] = {}
        self._free_bytes = math.inf
        self._unmeasured_bytes = 0
        """The bytes that this router has reserved since it last queried the free space."""

    async def has_capacity(self, caller: Caller, size_bytes: int, priority: Priority) -> bool:
        usage = await self._get_usage(caller)
        limit = priority.max_optional_bytes
        if limit is not None and usage.optional_bytes + size_bytes > limit:
            return False
        free_bytes = self._free_bytes - ALLOCATION_RATIO * (self._unmeasured_bytes + size_bytes)
        return usage.total_bytes + size_bytes <= priority.free_space_multiple * free_bytes

    async def require_capacity(self, caller: Caller, size_bytes: int = 0) -> None:
        if not await self.has_capacity(caller, size_bytes, Priority.RECORD):
            raise SkillwayError(
                Code.BUDGET_SPENT,
                Message("storage.quota_spent"),
                Message("storage.quota_spent_next_step"),
                retry_after=_LONG_BUCKET_SECONDS - time.time() % _LONG_BUCKET_SECONDS,
            )

    async def try_reserve_bytes(
        self, caller: Caller, size_bytes: int, ttl_seconds: float, priority: Priority
    ) -> bool:
        has_capacity = await self.has_capacity(caller, size_bytes, priority)
        if has_capacity:
            await self.add_usage(caller, size_bytes + KEY_OVERHEAD_BYTES, ttl_seconds, priority)
        return has_capacity

    async def reserve_bytes(self, caller: Caller, size_bytes: int, ttl_seconds: float) -> None:
        """Reserve `size_bytes` bytes for a required record, or raise BUDGET_SPENT."""
        await self.require_capacity(caller, size_bytes)
        await self.add_usage(caller, size_bytes + KEY_OVERHEAD_BYTES, ttl_seconds)

    async def add_usage(
        self,
        caller: Caller,
        size_bytes: int,
        ttl_seconds: float,
        priority: Priority = Priority.RECORD,
    ) -> None:
        """Add `size_bytes` to the usage unchecked. A negative value releases a reservation."""
        usage = await self._get_usage(caller)
        is_optional = priority.max_optional_bytes is not None
        bucket_seconds = (
            _SHORT_BUCKET_SECONDS if ttl_seconds <= _SHORT_TTL_SECONDS else _LONG_BUCKET_SECONDS
        )
        expires_at = math.ceil((time.time() + ttl_seconds) / bucket_seconds) * bucket_seconds
        usage.unsynced[is_optional, expires_at] += size_bytes
        usage.add_bytes(is_optional, size_bytes)
        self._unmeasured_bytes += size_bytes

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SYNC_INTERVAL_SECONDS)
            idle_since = time.monotonic() - IDLE_SECONDS
            self._usage = {
                client: usage for client, usage in self._usage.items() if usage.used_at > idle_since
            }
            await self.sync_usage()

    async def sync_usage(self) -> None:
        if self._usage:
            await asyncio.gather(
                self._load_free_bytes(), *map(self._sync_client, self._usage.values())
            )

    async def _get_usage(self, caller: Caller) -> _Usage:
        client = (caller.issuer, caller.client)
        usage = self._usage.get(client)
        if usage is None:
            usage = _Usage(f"stored:{{{compute_digest(encode_canonical(client))}}}")
            await asyncio.gather(self._load_free_bytes(), self._sync_client(usage))
            usage = self._usage.setdefault(client, usage)
        usage.used_at = time.monotonic()
        return usage

    async def _load_free_bytes(self) -> None:
        measured_bytes = self._unmeasured_bytes
        with suppress(SkillwayError):
            self._free_bytes = await self._state.get_free_bytes()
            self._unmeasured_bytes = max(0, self._unmeasured_bytes - measured_bytes)

    async def _sync_client(self, usage: _Usage) -> None:
        """Flush `usage` to the store and reload its totals, which an outage leaves unchanged."""
        now = time.time()
        buckets = _list_live_buckets(now)
        with suppress(SkillwayError):
            for bucket in list(usage.unsynced):
                size_bytes = usage.unsynced.pop(bucket, 0)
                if bucket[1] > now:
                    await self._state.increment_counter(
                        _get_key(usage, bucket), size_bytes, bucket[1] - now
                    )
            counts = await self._state.get_many([_get_key(usage, bucket) for bucket in buckets])
            usage.total_bytes = 0
            usage.optional_bytes = 0
            for bucket, count in zip(buckets, counts, strict=True):
                usage.add_bytes(bucket[0], int(count or 0))
            for bucket, size_bytes in usage.unsynced.items():
                usage.add_bytes(bucket[0], size_bytes)


def _list_live_buckets(now: float) -> list[_Bucket]:
    expiry_times = {
        (int(now // bucket_seconds) + index) * bucket_seconds
        for bucket_seconds, max_ttl_seconds in (
            (_SHORT_BUCKET_SECONDS, _SHORT_TTL_SECONDS),
            (_LONG_BUCKET_SECONDS, MAX_TTL_SECONDS),
        )
        for index in range(1, max_ttl_seconds // bucket_seconds + 2)
    }
    return [
        (is_optional, expires_at) for expires_at in expiry_times for is_optional in (False, True)
    ]


def _get_key(usage: _Usage, bucket: _Bucket) -> str:
    is_optional, expires_at = bucket
    return f"{usage.key_prefix}:{'optional' if is_optional else 'required'}:{expires_at}"
