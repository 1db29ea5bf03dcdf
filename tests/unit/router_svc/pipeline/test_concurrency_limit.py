"""One caller's calls to one version may use half of a router's `maxInFlight`."""

import pytest

from router_svc.pipeline.results import Completed
from skillway.errors import Code
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    OTHER_KEY,
    capture_error,
    run_ready_tasks,
)

VERSION_CAPACITY = 2


@pytest.fixture
async def router(cluster):
    return cluster.add_router(max_in_flight=2 * VERSION_CAPACITY)


@pytest.fixture(autouse=True)
async def pending_responses(cluster, router, backend):
    """Fill the capacity of `order.pay`, and return the futures that its calls wait for."""
    cluster.publish_manifests(
        make_manifest("order.pay", "write", policy={"circuitBreakerThreshold": 0.5})
    )
    futures = [backend.queue_pending_response("order.pay") for _ in range(VERSION_CAPACITY)]
    for _ in futures:
        await router.start_call("order.pay")
    return futures


async def test_call_over_capacity_is_rejected_before_backend(router, backend):
    error = await capture_error(router.call_skill("order.pay"))
    assert error.code is Code.UNAVAILABLE
    assert error.retryable
    assert backend.count_calls("order.pay") == VERSION_CAPACITY


async def test_other_skill_has_its_own_capacity(router):
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_other_caller_has_its_own_share(router):
    assert isinstance(await router.call_skill("order.pay", key=OTHER_KEY), Completed)


async def test_rejected_write_runs_under_same_key_once_slot_is_free(router, pending_responses):
    await capture_error(router.call_skill("order.pay", idempotency_key="k"))
    pending_responses[0].set_result({})
    await run_ready_tasks()
    assert isinstance(await router.call_skill("order.pay", idempotency_key="k"), Completed)


async def test_rejections_do_not_open_breaker(router):
    for _ in range(20):
        await capture_error(router.call_skill("order.pay"))
    assert isinstance(await router.call_skill("order.pay", key=OTHER_KEY), Completed)
