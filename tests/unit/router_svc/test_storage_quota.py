"""Tests of the storage quota's usage accounting."""

import time

from router_svc.state.quota import MAX_OPTIONAL_BYTES, MAX_TTL_SECONDS, Priority, StorageQuota
from router_svc.state.sqlite import open_sqlite_state
from skillway.caller import Caller

CALLER = Caller("skillway", "agent", "u1")


async def test_optional_quota_is_shared_by_routers_and_expires_with_data(tmp_path, monkeypatch):
    async with open_sqlite_state(tmp_path / "state.db") as state:
        first_quota = StorageQuota(state)
        second_quota = StorageQuota(state)
        half_quota_bytes = MAX_OPTIONAL_BYTES // 2
        assert await first_quota.try_reserve_bytes(
            CALLER, half_quota_bytes, MAX_TTL_SECONDS, Priority.READ_OUTCOME
        )
        assert await first_quota.try_reserve_bytes(
            CALLER, half_quota_bytes - 1000, 60, Priority.CACHE_ENTRY
        )
        await first_quota.sync_usage()
        assert not await second_quota.has_capacity(CALLER, 1000, Priority.CACHE_ENTRY)

        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 3600)
        await second_quota.sync_usage()
        assert await second_quota.has_capacity(CALLER, 1000, Priority.CACHE_ENTRY)
        assert not await second_quota.has_capacity(CALLER, 1000, Priority.READ_OUTCOME)

        monkeypatch.setattr(time, "time", lambda: now + MAX_TTL_SECONDS + 3600)
        await second_quota.sync_usage()
        assert await second_quota.has_capacity(CALLER, half_quota_bytes, Priority.READ_OUTCOME)
