"""A composite's steps, its reported effects, and its resumption under an idempotency key."""

import pytest

from router_svc.dispatch import NoOutcomeError, NotStartedError
from router_svc.pipeline.duplicates import DuplicateFinder
from skillway.errors import Code
from skillway.sdk.context import Progress
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    ORDERS_ONLY_KEY,
    capture_error,
)

GET_STEP = {"id": "get", "skill": "order.get"}
PAY_STEP = {"id": "pay", "skill": "order.pay", "after": ["get"]}
SHIP_STEP = {"id": "ship", "skill": "parcel.ship", "after": ["pay"]}


def make_checkout(*steps, **fields):
    return make_manifest("order.checkout", "write", steps=steps, **fields)


def make_outage_error():
    return NotStartedError(Code.UNAVAILABLE, "No connection.")


def call_checkout(router, **options):
    return router.call_skill("order.checkout", idempotency_key="k", **options)


@pytest.fixture(autouse=True)
def publish_checkout(cluster):
    cluster.publish_manifests(
        make_manifest("parcel.ship", "write"), make_checkout(GET_STEP, PAY_STEP, SHIP_STEP)
    )


async def test_mappings_pass_results_between_steps(cluster, router, backend):
    pay_step = PAY_STEP | {"arguments": {"id": "steps.get.invoice"}}
    cluster.publish_manifests(make_checkout(GET_STEP, pay_step, result={"paid": "steps.pay.cents"}))
    backend.queue_responses("order.get", {"invoice": "i-1"})
    backend.queue_responses("order.pay", {"cents": 500})
    response = await call_checkout(router)
    assert backend.get_calls("order.pay")[0].arguments == {"id": "i-1"}
    assert response.content == {"paid": 500}


async def test_independent_steps_run_concurrently(cluster, router, backend):
    cluster.publish_manifests(make_checkout(GET_STEP, PAY_STEP | {"after": []}))
    backend.queue_pending_response("order.get")
    await router.start_call("order.checkout")
    assert backend.count_calls("order.pay") == 1


async def test_false_condition_skips_step_and_its_dependents(cluster, router):
    pay_step = PAY_STEP | {"when": "steps.get.run == 0"}
    cluster.publish_manifests(make_checkout(GET_STEP, pay_step, SHIP_STEP))
    response = await call_checkout(router)
    assert response.metadata["steps"] == {"pay": "skipped", "ship": "skipped"}


async def test_forbidden_step_rejects_composite_before_first_step(router, backend):
    error = await capture_error(call_checkout(router, key=ORDERS_ONLY_KEY))
    assert error.code is Code.FORBIDDEN
    assert backend.calls == []


async def test_steps_are_logged_under_trace_id_of_composite(cluster, router):
    response = await call_checkout(router)
    assert [decision.trace_id for decision in cluster.decisions] == [
        response.metadata["trace_id"]
    ] * 3


async def test_each_finished_step_emits_progress(cluster, router, backend):
    cluster.publish_manifests(make_checkout(GET_STEP, PAY_STEP))
    pending_response = backend.queue_pending_response("order.pay")
    progress_events = []
    checkout = await router.start_call("order.checkout", emit_progress=progress_events.append)
    assert progress_events == [Progress(50, "get")]
    pending_response.set_result({})
    await checkout
    assert progress_events == [Progress(50, "get"), Progress(100, "pay")]


async def test_job_emits_no_progress_to_finished_request(router):
    progress_events = []
    await router.start_job("order.checkout", emit_progress=progress_events.append)
    assert progress_events == []


async def test_error_has_code_of_failed_step_and_lists_completed_writes(router, backend):
    backend.queue_responses("parcel.ship", make_outage_error())
    error = await capture_error(call_checkout(router))
    assert error.code is Code.UNAVAILABLE
    assert error.steps == {"pay": "done"}
    assert error.retryable


async def test_error_lists_lost_write_as_unknown(router, backend):
    backend.queue_responses("parcel.ship", NoOutcomeError(Code.UNAVAILABLE, "Connection reset."))
    error = await capture_error(call_checkout(router))
    assert error.steps == {"pay": "done", "ship": "unknown"}


async def test_failure_after_write_is_not_retryable_without_key(router, backend):
    backend.queue_responses("parcel.ship", make_outage_error())
    error = await capture_error(router.call_skill("order.checkout"))
    assert not error.retryable


async def test_repeat_runs_only_unfinished_steps(router, second_router, backend):
    backend.queue_responses("parcel.ship", make_outage_error())
    await capture_error(call_checkout(router))
    response = await call_checkout(second_router)
    assert response.content == {"get": {"run": 1}, "pay": {"run": 1}, "ship": {"run": 2}}


async def test_repeat_does_not_rerun_lost_write(router, backend):
    backend.queue_responses("order.pay", NoOutcomeError(Code.UNAVAILABLE, "Connection reset."))
    await capture_error(call_checkout(router))
    error = await capture_error(call_checkout(router))
    assert error.steps == {"pay": "unknown"}
    assert backend.count_calls("order.pay") == 1


async def test_repeat_keeps_failure_of_optional_step(cluster, router, backend):
    cluster.publish_manifests(
        make_checkout(GET_STEP | {"optional": True}, PAY_STEP | {"after": []}, SHIP_STEP)
    )
    backend.queue_responses("order.get", make_outage_error())
    backend.queue_responses("parcel.ship", make_outage_error())
    await capture_error(call_checkout(router))
    response = await call_checkout(router)
    assert response.metadata["steps"] == {"get": "failed"}


async def test_repeat_resumes_after_router_crash(cluster, router, second_router, backend, clock):
    cluster.publish_manifests(
        make_checkout(PAY_STEP | {"after": []}, GET_STEP | {"after": ["pay"]})
    )
    backend.queue_pending_response("order.get")
    await router.start_call("order.checkout", idempotency_key="k")
    await router.kill_tasks()
    await clock.advance_time(5)
    response = await call_checkout(second_router)
    assert response.content == {"pay": {"run": 1}, "get": {"run": 2}}


async def test_rejected_repeat_lists_effects_of_first_run(cluster, backend):
    cluster.publish_manifests(make_checkout(GET_STEP, PAY_STEP, SHIP_STEP, policy={"rateLimit": 1}))
    router = cluster.add_router()
    backend.queue_responses("parcel.ship", make_outage_error())
    await capture_error(call_checkout(router))
    error = await capture_error(call_checkout(router))
    assert error.code is Code.RATE_LIMITED
    assert error.steps == {"pay": "done"}


async def test_canceled_job_finishes_running_write_and_starts_no_other(router, backend, clock):
    pending_response = backend.queue_pending_response("order.pay")
    job_id = await router.start_job("order.checkout")
    router.start_task(router.cancel_job(job_id))
    await clock.advance_time(1)
    pending_response.set_result({})
    job = await router.poll_job(job_id)
    assert job.status == "cancelled"
    assert job.error.steps == {"pay": "done"}
    assert backend.count_calls("parcel.ship") == 0


async def test_repeat_that_finds_record_only_at_claim_lists_effects(cluster, backend, monkeypatch):
    async def find_no_duplicate(*_):
        return None

    router = cluster.add_router(max_in_flight=2)
    backend.queue_responses("parcel.ship", make_outage_error())
    await capture_error(call_checkout(router))
    backend.queue_pending_response("order.get")
    await router.start_call("order.checkout")  # It holds the version's only slot.
    monkeypatch.setattr(DuplicateFinder, "find_duplicate", find_no_duplicate)
    error = await capture_error(call_checkout(router))
    assert error.steps == {"pay": "done"}
