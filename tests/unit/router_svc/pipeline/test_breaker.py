"""The circuit breaker of a version that has `policy.circuitBreakerThreshold`."""

import pytest

from router_svc.pipeline.results import Completed
from skillway.errors import Code, SkillwayError
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    capture_error,
)

MIN_CALL_COUNT = 20
OPEN_SECONDS = 5


@pytest.fixture(autouse=True)
def publish_read_with_breaker(cluster):
    cluster.publish_manifests(
        make_manifest("order.get", "read", policy={"circuitBreakerThreshold": 0.5})
    )


@pytest.fixture
def fail_calls(router, backend):
    async def send_failing_calls(call_count, code=Code.SKILL_FAILED, **options):
        for _ in range(call_count):
            backend.queue_responses("order.get", SkillwayError(code, "Failed."))
            error = await capture_error(router.call_skill("order.get", **options))
            assert error.code is code

    return send_failing_calls


async def test_open_breaker_rejects_without_invoking_backend(router, backend, fail_calls):
    await fail_calls(MIN_CALL_COUNT)
    error = await capture_error(router.call_skill("order.get"))
    assert error.code is Code.UNAVAILABLE
    assert error.retry_after == OPEN_SECONDS
    assert backend.count_calls("order.get") == MIN_CALL_COUNT


async def test_failures_older_than_10_seconds_do_not_count(router, clock, fail_calls):
    await fail_calls(MIN_CALL_COUNT - 1)
    await clock.advance_time(10)
    await fail_calls(1)
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_refusals_do_not_count(router, fail_calls):
    await fail_calls(MIN_CALL_COUNT, Code.REFUSED)
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_timeouts_of_shortened_deadline_do_not_count(router, fail_calls):
    await fail_calls(MIN_CALL_COUNT, Code.TIMEOUT, deadline_ms=100)
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_breaker_is_local_to_router(second_router, fail_calls):
    await fail_calls(MIN_CALL_COUNT)
    assert isinstance(await second_router.call_skill("order.get"), Completed)


async def test_breaker_admits_one_probe_at_a_time(router, backend, clock, fail_calls):
    await fail_calls(MIN_CALL_COUNT)
    await clock.advance_time(OPEN_SECONDS)
    backend.queue_pending_response("order.get")
    await router.start_call("order.get")
    await capture_error(router.call_skill("order.get"))
    assert backend.count_calls("order.get") == MIN_CALL_COUNT + 1


async def test_successful_probe_closes_breaker(router, clock, fail_calls):
    await fail_calls(MIN_CALL_COUNT)
    await clock.advance_time(OPEN_SECONDS)
    await router.call_skill("order.get")
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_failed_probe_reopens_breaker(router, clock, fail_calls):
    await fail_calls(MIN_CALL_COUNT)
    await clock.advance_time(OPEN_SECONDS)
    await fail_calls(1)
    error = await capture_error(router.call_skill("order.get"))
    assert error.retry_after == OPEN_SECONDS
