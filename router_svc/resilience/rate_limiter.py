"""Rate limits that apply across all routers.

A limit allows a number of calls in a window of about a second, which starts at its first call.
Routers reserve permits from the window's shared counter in batches, and grant them locally with no
round trip.
"""

import asyncio
import math
from collections.abc import Sequence

import msgspec

from router_svc.clock import SYSTEM_CLOCK, Clock
from router_svc.resilience.metrics import count_rejection
from router_svc.state.port import State
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.messages import Message

BATCHES_PER_WINDOW = 25
"""Keeps the permits that a router reserves and does not use within 4% of the limit."""
RECHECK_SECONDS = 0.005
EVICTION_SECONDS = 10.0


class RateLimit(msgspec.Struct, gc=False):
    owner: Caller | str
    """A caller, or a skill's name."""
    calls_per_second: float


class _LocalWindow:
    """This router's permits in the current window of one limit."""

    def __init__(self) -> None:
        self.window_id = b""
        """The window's start time, as stored in shared state."""
        self.ends_at = 0.0
        self.available_count = 0
        self.used_count = 0
        self.is_exhausted = False
        self.refill_lock = asyncio.Lock()

    def try_acquire(self, now: float) -> bool | None:
        """Return whether a permit was granted, or None if the shared counter must decide."""
        if now >= self.ends_at:
            return None
        if self.available_count:
            self.available_count -= 1
            self.used_count += 1
            return True
        return False if self.is_exhausted else None


class RateLimiter:
    def __init__(self, state: State, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._state = state
        self._windows: dict[object, _LocalWindow] = {}

    async def acquire_permits(self, limits: Sequence[RateLimit]) -> None:
        """Acquire one permit from each of `limits`, or acquire none and raise RATE_LIMITED."""
        acquired_windows = []
        rejections = []
        for limit in limits:
            owner = limit.owner
            key = owner if isinstance(owner, str) else (owner.issuer, owner.client, owner.subject)
            window = self._windows.get(key) or self._windows.setdefault(key, _LocalWindow())
            is_granted = window.try_acquire(self._clock.time())
            if is_granted is None:
                async with window.refill_lock:
                    while (is_granted := window.try_acquire(self._clock.time())) is None:
                        await self._refill_window(limit, window)
            if is_granted:
                acquired_windows.append(window)
            else:
                rejections.append((window.ends_at - self._clock.time(), limit))
        if rejections:
            for window in acquired_windows:
                window.available_count += 1
            delay_seconds, limit = max(rejections, key=lambda rejection: rejection[0])
            skill = limit.owner if isinstance(limit.owner, str) else None
            count_rejection("skill_rate" if skill else "caller_rate")
            rate = f"{limit.calls_per_second:g}"
            if skill:
                message = Message("limit.skill_rate", skill=skill, rate=rate)
            else:
                message = Message("limit.caller_rate", rate=rate)
            raise SkillwayError(Code.RATE_LIMITED, message, retry_after=delay_seconds)

    async def run(self) -> None:
        while True:
            await self._clock.sleep(EVICTION_SECONDS)
            expired_before = self._clock.time() - EVICTION_SECONDS
            self._windows = {
                key: window
                for key, window in self._windows.items()
                if window.ends_at > expired_before or window.refill_lock.locked()
            }

    async def _refill_window(self, limit: RateLimit, window: _LocalWindow) -> None:
        """Reserve a batch of permits for `window` from the shared counter of `limit`."""
        max_calls = math.ceil(limit.calls_per_second)
        window_seconds = max_calls / limit.calls_per_second
        now = self._clock.time()
        key = limit.owner if isinstance(limit.owner, str) else derive_private_id(limit.owner, "")
        batch_size = max(1, max_calls // BATCHES_PER_WINDOW)
        try:
            if now >= window.ends_at:
                proposed_id = b"%.3f" % now
                existing_id = await self._state.set_if_absent(
                    f"window:{key}", proposed_id, window_seconds - RECHECK_SECONDS
                )
                window_id = existing_id or proposed_id
                if window_id != window.window_id:
                    # Expect at least half as many calls as in the window that has just ended.
                    if now < window.ends_at + window_seconds:
                        batch_size = max(batch_size, window.used_count // 2)
                    window.window_id = window_id
                    window.available_count = 0
                    window.used_count = 0
                    window.is_exhausted = False
                window.ends_at = min(
                    max(float(window_id) + window_seconds, self._clock.time() + RECHECK_SECONDS),
                    now + window_seconds,
                )
                if window.available_count or window.is_exhausted:
                    return
            counter_key = f"rate:{key}:{window.window_id.decode()}"
            total = await self._state.increment_counter(counter_key, batch_size, 2 * window_seconds)
            window.available_count = max(0, min(batch_size, max_calls - total + batch_size))
            window.is_exhausted = total >= max_calls
        except SkillwayError:  # Without shared state, this router enforces the limit locally.
            if now >= window.ends_at:
                window.window_id = b""
                window.used_count = 0
                window.ends_at = self._clock.time() + window_seconds
            window.available_count = max(0, max_calls - window.used_count)
            window.is_exhausted = True
