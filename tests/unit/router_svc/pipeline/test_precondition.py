"""A manifest's precondition, which a read skill evaluates before the call runs."""

import pytest

from router_svc.dispatch import NotStartedError
from skillway.errors import Code
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    ORDERS_ONLY_KEY,
    capture_error,
)

PRECONDITION = {
    "skill": "stock.get",
    "arguments": {"id": "id"},
    "require": "result.count > 0",
    "hint": "Offer another item.",
}


@pytest.fixture(autouse=True)
def publish_write_with_precondition(cluster):
    cluster.publish_manifests(
        make_manifest("stock.get", "read", policy={"cacheSeconds": 60}),
        make_manifest("order.pay", "write", policy={"precondition": PRECONDITION}),
    )


async def test_true_precondition_runs_read_and_then_write(router, backend):
    backend.queue_responses("stock.get", {"count": 1})
    await router.call_skill("order.pay", arguments={"id": "1"})
    assert [(call.name, call.arguments) for call in backend.calls] == [
        ("stock.get", {"id": "1"}),
        ("order.pay", {"id": "1"}),
    ]


async def test_false_precondition_rejects_write_with_hint(router, backend):
    backend.queue_responses("stock.get", {"count": 0})
    error = await capture_error(router.call_skill("order.pay"))
    assert error.code is Code.PRECONDITION_FAILED
    assert error.next_step == PRECONDITION["hint"]
    assert backend.count_calls("order.pay") == 0


async def test_failed_read_rejects_write_with_its_code(router, backend):
    backend.queue_responses("stock.get", NotStartedError(Code.UNAVAILABLE, "No connection."))
    error = await capture_error(router.call_skill("order.pay"))
    assert error.code is Code.UNAVAILABLE
    assert backend.count_calls("order.pay") == 0


async def test_precondition_bypasses_cache(router, backend):
    backend.queue_responses("stock.get", {"count": 1}, {"count": 0})
    await router.call_skill("stock.get")
    error = await capture_error(router.call_skill("order.pay"))
    assert error.code is Code.PRECONDITION_FAILED


async def test_false_precondition_leaves_idempotency_key_unused(router, backend):
    backend.queue_responses("stock.get", {"count": 0}, {"count": 1})
    await capture_error(router.call_skill("order.pay", idempotency_key="k"))
    response = await router.call_skill("order.pay", idempotency_key="k")
    assert response.content == {"run": 1}


async def test_repeat_does_not_evaluate_precondition(router, backend):
    backend.queue_responses("stock.get", {"count": 1})
    await router.call_skill("order.pay", idempotency_key="k")
    await router.call_skill("order.pay", idempotency_key="k")
    assert backend.count_calls("stock.get") == 1


async def test_forbidden_read_is_not_named_in_error(router):
    error = await capture_error(router.call_skill("order.pay", key=ORDERS_ONLY_KEY))
    assert error.code is Code.FORBIDDEN
    assert "stock.get" not in repr(error.failure)
