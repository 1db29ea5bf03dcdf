"""The accuracy of a rate limit that several routers share, on an injected clock."""

from contextlib import suppress

import pytest

from router_svc.resilience.rate_limiter import RateLimit, RateLimiter
from skillway.caller import Caller
from skillway.errors import SkillwayError
from tests.support.memory_state import MemoryState
from tests.unit.router_svc.pipeline.harness import ManualClock

CALLS_PER_SECOND = 200
DURATION_SECONDS = 5
ATTEMPTS_PER_SECOND = 250


@pytest.mark.parametrize("owner", ["order.get", Caller("skillway", "agent", "agent")], ids=repr)
async def test_two_overloaded_routers_admit_the_configured_rate(owner):
    clock = ManualClock()
    state = MemoryState(clock.source)
    limiters = [RateLimiter(state, clock.source) for _ in range(2)]
    admitted_count = 0
    for _ in range(DURATION_SECONDS * ATTEMPTS_PER_SECOND):
        for limiter in limiters:
            with suppress(SkillwayError):
                await limiter.acquire_permits([RateLimit(owner, CALLS_PER_SECOND)])
                admitted_count += 1
        clock.skip_time(1 / ATTEMPTS_PER_SECOND)
    assert admitted_count == pytest.approx(CALLS_PER_SECOND * DURATION_SECONDS, rel=0.05)
