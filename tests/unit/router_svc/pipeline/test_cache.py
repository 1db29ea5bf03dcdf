"""The cache of a read that has `policy.cacheSeconds`."""

import pytest

from skillway.errors import Code, SkillwayError
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    DAY_SECONDS,
    OTHER_KEY,
    capture_error,
)


@pytest.fixture(autouse=True)
def publish_cached_read(cluster):
    cluster.publish_manifests(make_manifest("order.get", "read", policy={"cacheSeconds": 60}))


async def test_hit_on_second_router_is_marked_cached(router, second_router):
    await router.call_skill("order.get")
    response = await second_router.call_skill("order.get")
    assert response.content == {"run": 1}
    assert response.metadata["cached"]


@pytest.mark.parametrize(("elapsed_seconds", "expected_count"), [(59, 1), (60, 2)])
async def test_entry_expires_after_cache_seconds(
    router, backend, clock, elapsed_seconds, expected_count
):
    await router.call_skill("order.get")
    await clock.advance_time(elapsed_seconds)
    await router.call_skill("order.get")
    assert backend.count_calls("order.get") == expected_count


async def test_entry_expires_after_24_hours_at_most(cluster, router, backend, clock):
    policy = {"cacheSeconds": 2 * DAY_SECONDS}
    cluster.publish_manifests(make_manifest("order.get", "read", policy=policy))
    await router.call_skill("order.get")
    await clock.advance_time(DAY_SECONDS)
    await router.call_skill("order.get")
    assert backend.count_calls("order.get") == 2


@pytest.mark.parametrize(
    "options",
    [
        {"key": OTHER_KEY},
        {"arguments": {"id": "2"}},
        {"context": {"locale": "de"}},
        {"conversation_id": "c"},
        {"idempotency_key": "k"},
    ],
    ids=lambda options: next(iter(options)),
)
async def test_different_request_misses(router, options):
    await router.call_skill("order.get")
    response = await router.call_skill("order.get", **options)
    assert response.content == {"run": 2}


async def test_new_version_misses(cluster, router):
    await router.call_skill("order.get")
    cluster.publish_manifests(
        make_manifest("order.get", "read", version="1.1.0", policy={"cacheSeconds": 60})
    )
    response = await router.call_skill("order.get")
    assert response.content == {"run": 2}


async def test_key_for_writes_does_not_bypass_cache(router):
    await router.call_skill("order.get")
    response = await router.call_skill("order.get", idempotency_key="k", key_for_writes=True)
    assert response.metadata["cached"]


async def test_failure_is_not_cached(router, backend):
    backend.queue_responses("order.get", SkillwayError(Code.SKILL_FAILED, "Failed."))
    await capture_error(router.call_skill("order.get"))
    response = await router.call_skill("order.get")
    assert response.content == {"run": 2}


async def test_read_succeeds_without_state(cluster, router):
    cluster.state.failure_mode = "not_sent"
    response = await router.call_skill("order.get")
    assert response.content == {"run": 1}
