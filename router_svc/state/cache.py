"""A per-caller cache with expiry, for read results and the later pages of long responses."""

from contextlib import suppress
from typing import Any

from router_svc.state import records
from router_svc.state.port import State
from router_svc.state.quota import KEY_OVERHEAD_BYTES, MAX_TTL_SECONDS, Priority, StorageQuota
from skillway import json_codec
from skillway.caller import Caller, derive_private_id
from skillway.errors import SkillwayError


class CacheEntry(records.Record):
    value: Any
    metadata: dict[str, Any] | None = None


class Cache:
    """A best-effort cache. Entries may be missing at any time, so store errors are suppressed."""

    def __init__(self, state: State, quota: StorageQuota) -> None:
        self._quota = quota
        self._state = state

    async def get_entry(self, caller: Caller, name: str) -> CacheEntry | None:
        with suppress(SkillwayError):
            [data] = await self._state.get_many([_build_key(caller, name)])
            return records.decode_record(data, CacheEntry) if data else None
        return None

    async def put_entry(
        self,
        caller: Caller,
        name: str,
        value: Any,
        ttl_seconds: float,
        *,
        metadata: dict[str, Any] | None = None,
    ) -> bool:
        """Store `value` under `name` unless an entry exists, and return whether one now exists."""
        data = json_codec.encode(CacheEntry(value, metadata))
        ttl_seconds = min(ttl_seconds, MAX_TTL_SECONDS)
        if not await self._quota.try_reserve_bytes(
            caller, len(data), ttl_seconds, Priority.CACHE_ENTRY
        ):
            return False
        is_stored = False
        is_new = False
        with suppress(SkillwayError):
            is_new = (
                await self._state.set_if_absent(_build_key(caller, name), data, ttl_seconds) is None
            )
            is_stored = True
        if not is_new:
            reserved_bytes = len(data) + KEY_OVERHEAD_BYTES
            await self._quota.add_usage(caller, -reserved_bytes, ttl_seconds, Priority.CACHE_ENTRY)
        return is_stored


def _build_key(caller: Caller, name: str) -> str:
    return f"shelf:{derive_private_id(caller, name)}"
