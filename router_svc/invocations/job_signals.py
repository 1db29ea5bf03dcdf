"""Carries polls and cancellations through shared state, to the router that owns a job."""

import math
from contextlib import suppress

from router_svc.clock import Clock
from router_svc.invocations.records import Invocation
from router_svc.state.port import State
from skillway.errors import SkillwayError

CHECK_INTERVAL_SECONDS = 0.5
POLL_BUCKET_COUNT = 4
"""The idle timeout is divided into this many buckets, each with a key that a poll sets."""


class JobSignals:
    def __init__(self, state: State, idle_timeout_seconds: float, clock: Clock) -> None:
        self._state = state
        self._idle_timeout_seconds = idle_timeout_seconds
        self._bucket_seconds = idle_timeout_seconds / POLL_BUCKET_COUNT
        self._clock = clock

    async def record_poll(self, record: Invocation) -> None:
        ttl_seconds = self._bucket_seconds * (POLL_BUCKET_COUNT + 2)
        await self._state.increment_counter(
            self._make_poll_key(record, self._clock.time()), 1, ttl_seconds
        )

    async def request_cancellation(self, record: Invocation) -> None:
        ttl_seconds = max(1, record.expires_at - self._clock.time())
        await self._state.set_if_absent(_make_cancellation_key(record), b"1", ttl_seconds)

    async def wait_for_stop_request(self, record: Invocation) -> None:
        """Return once the job is cancelled, or is a read that had no poll in the idle timeout."""
        while True:
            await self._clock.sleep(CHECK_INTERVAL_SECONDS)
            with suppress(SkillwayError):
                if await self._should_stop(record):
                    return

    async def _should_stop(self, record: Invocation) -> bool:
        now = self._clock.time()
        poll_keys = [
            self._make_poll_key(record, now - index * self._bucket_seconds)
            for index in range(POLL_BUCKET_COUNT + 1)
        ]
        cancellation, *polls = await self._state.get_many(
            [_make_cancellation_key(record), *poll_keys]
        )
        is_idle = now > record.claimed_at + self._idle_timeout_seconds and not any(polls)
        return bool(cancellation) or (record.is_read and is_idle)

    def _make_poll_key(self, record: Invocation, timestamp: float) -> str:
        return f"job-polled:{record.claim_token}:{math.floor(timestamp / self._bucket_seconds)}"


def _make_cancellation_key(record: Invocation) -> str:
    return f"job-cancelled:{record.claim_token}"
