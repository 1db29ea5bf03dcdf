"""The order of the pipeline's stages, as a caller observes it."""

import pytest

from router_svc.config import Limits
from router_svc.pipeline.results import Completed
from skillway.errors import Code, SkillwayError
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    ORDERS_ONLY_KEY,
    capture_error,
)

ONE_CALL_PER_SECOND = Limits(calls_per_second=1)


@pytest.mark.parametrize(
    "request_fields", [{"arguments": {"id": 7}}, {"version": "9.0.0"}], ids=["schema", "version"]
)
async def test_authorization_precedes_errors_that_disclose_metadata(
    cluster, router, request_fields
):
    cluster.publish_manifests(make_manifest("payroll.get", "read"))
    error = await capture_error(
        router.call_skill("payroll.get", key=ORDERS_ONLY_KEY, **request_fields)
    )
    assert error.code is Code.FORBIDDEN


async def test_authorization_precedes_stored_outcome(cluster, router):
    await router.call_skill("order.pay", key=ORDERS_ONLY_KEY, idempotency_key="k")
    cluster.publish_manifests(make_manifest("order.pay", "write", policy={"authScope": "billing"}))
    error = await capture_error(
        router.call_skill("order.pay", key=ORDERS_ONLY_KEY, idempotency_key="k")
    )
    assert error.code is Code.FORBIDDEN


async def test_duplicate_lookup_precedes_version_selection(cluster, router):
    await router.call_skill("order.pay", version="1.0.0", idempotency_key="k")
    cluster.publish_manifests(make_manifest("order.pay", "write", version="1.1.0"))
    repeat = await router.call_skill("order.pay", version="1.0.0", idempotency_key="k")
    assert repeat.metadata["version"] == "1.0.0"


async def test_invalid_call_consumes_no_rate_limit(cluster):
    router = cluster.add_router(limits=ONE_CALL_PER_SECOND)
    await capture_error(router.call_skill("order.get", arguments={"id": 7}))
    assert isinstance(await router.call_skill("order.get"), Completed)


async def test_validation_error_precedes_rate_limit_error(cluster):
    router = cluster.add_router(limits=ONE_CALL_PER_SECOND)
    await router.call_skill("order.get")
    error = await capture_error(router.call_skill("order.get", arguments={"id": 7}))
    assert error.code is Code.INVALID_PARAMETER


async def test_rate_limit_precedes_cache(cluster):
    cluster.publish_manifests(make_manifest("order.get", "read", policy={"cacheSeconds": 60}))
    router = cluster.add_router(limits=ONE_CALL_PER_SECOND)
    await router.call_skill("order.get")
    error = await capture_error(router.call_skill("order.get"))
    assert error.code is Code.RATE_LIMITED


async def test_cache_serves_while_breaker_is_open(cluster, router, backend):
    policy = {"cacheSeconds": 60, "circuitBreakerThreshold": 0.5}
    cluster.publish_manifests(make_manifest("order.get", "read", policy=policy))
    await router.call_skill("order.get", arguments={"id": "cached"})
    for _ in range(20):
        backend.queue_responses("order.get", SkillwayError(Code.SKILL_FAILED, "Failed."))
        last_error = await capture_error(router.call_skill("order.get"))
    assert last_error.code is Code.UNAVAILABLE
    response = await router.call_skill("order.get", arguments={"id": "cached"})
    assert response.metadata["cached"]


async def test_policy_rejection_is_not_stored_under_idempotency_key(cluster, clock):
    router = cluster.add_router(limits=ONE_CALL_PER_SECOND)
    await router.call_skill("order.get")
    await capture_error(router.call_skill("order.pay", idempotency_key="k"))
    await clock.advance_time(1)
    response = await router.call_skill("order.pay", idempotency_key="k")
    assert response.content == {"run": 1}


async def test_repeat_gets_first_outcome_after_token_budget_is_spent(cluster):
    router = cluster.add_router(limits=Limits(conversation_tokens=1))
    await router.call_skill("order.pay", conversation_id="c", idempotency_key="k")
    error = await capture_error(router.call_skill("order.pay", conversation_id="c"))
    assert error.code is Code.CONVERSATION_SPENT
    repeat = await router.call_skill("order.pay", conversation_id="c", idempotency_key="k")
    assert repeat.metadata["repeated"]
