"""A write under one caller's idempotency key runs at most once in 24 hours."""

import asyncio

import pytest

from router_svc.dispatch import NoOutcomeError, NotStartedError
from router_svc.pipeline.results import Completed
from skillway.errors import Code, SkillwayError
from skillway_common.server.tasks import Backoff
from tests.unit.router_svc.pipeline.harness import DAY_SECONDS, OTHER_KEY, capture_error

HEARTBEAT_TIMEOUT_SECONDS = 4


def call_write(router, **options):
    return router.call_skill("order.pay", idempotency_key="k", **options)


async def test_repeat_returns_first_outcome(router):
    await call_write(router)
    repeat = await call_write(router)
    assert repeat.content == {"run": 1}
    assert repeat.metadata["repeated"]


async def test_repeat_returns_first_failure(router, backend):
    backend.queue_responses("order.pay", SkillwayError(Code.REFUSED, "Declined."))
    await capture_error(call_write(router))
    error = await capture_error(call_write(router))
    assert error.code is Code.REFUSED


async def test_repeat_through_second_router_returns_first_outcome(router, second_router):
    await call_write(router)
    repeat = await call_write(second_router)
    assert repeat.content == {"run": 1}


async def test_concurrent_duplicates_on_two_routers_run_once(router, second_router, backend):
    duplicates = [call_write(target) for target in (router, second_router) * 4]
    results = await asyncio.gather(*duplicates, return_exceptions=True)
    assert backend.count_calls("order.pay") == 1
    assert {result.code for result in results if isinstance(result, Exception)} <= {
        Code.IN_PROGRESS
    }


async def test_requests_without_key_are_separate_writes(router, backend):
    await router.call_skill("order.pay")
    await router.call_skill("order.pay")
    assert backend.count_calls("order.pay") == 2


async def test_key_is_private_to_caller(router):
    await call_write(router)
    response = await call_write(router, key=OTHER_KEY)
    assert response.content == {"run": 2}


@pytest.mark.parametrize(
    ("elapsed_seconds", "expected_count"), [(DAY_SECONDS - 1, 1), (DAY_SECONDS, 2)]
)
async def test_key_expires_after_24_hours(router, backend, clock, elapsed_seconds, expected_count):
    await call_write(router)
    await clock.advance_time(elapsed_seconds)
    await call_write(router)
    assert backend.count_calls("order.pay") == expected_count


@pytest.mark.parametrize(("skill", "order_id"), [("order.pay", "2"), ("order.get", "1")])
async def test_key_with_different_request_is_key_reused(router, skill, order_id):
    await call_write(router, arguments={"id": "1"})
    error = await capture_error(
        router.call_skill(skill, arguments={"id": order_id}, idempotency_key="k")
    )
    assert error.code is Code.KEY_REUSED


async def test_repeat_of_running_write_is_in_progress(router, backend):
    backend.queue_pending_response("order.pay")
    await router.start_call("order.pay", idempotency_key="k")
    error = await capture_error(call_write(router))
    assert error.code is Code.IN_PROGRESS
    assert error.retryable
    assert error.job_id == backend.calls[0].invocation_id


async def test_write_that_did_not_start_releases_key(router, backend):
    backend.queue_responses("order.pay", NotStartedError(Code.UNAVAILABLE, "No connection."))
    error = await capture_error(call_write(router, arguments={"id": "1"}))
    assert error.retryable
    assert isinstance(await call_write(router, arguments={"id": "2"}), Completed)


async def test_lost_write_is_outcome_unknown(router, backend):
    backend.queue_responses("order.pay", NoOutcomeError(Code.UNAVAILABLE, "Connection reset."))
    error = await capture_error(call_write(router))
    assert error.code is Code.OUTCOME_UNKNOWN
    assert not error.retryable


async def test_lost_write_never_runs_again(router, second_router, backend, clock):
    backend.queue_responses("order.pay", NoOutcomeError(Code.UNAVAILABLE, "Connection reset."))
    await capture_error(call_write(router))
    await clock.advance_time(3600)
    error = await capture_error(call_write(second_router))
    assert error.code is Code.OUTCOME_UNKNOWN
    assert backend.count_calls("order.pay") == 1


async def test_lost_read_runs_again(router, backend):
    backend.queue_responses("order.get", NoOutcomeError(Code.UNAVAILABLE, "Connection reset."))
    await capture_error(router.call_skill("order.get", idempotency_key="k"))
    response = await router.call_skill("order.get", idempotency_key="k")
    assert response.content == {"run": 2}


async def test_write_past_its_deadline_is_not_retryable(router, backend):
    backend.queue_pending_response("order.pay")
    error = await capture_error(call_write(router, deadline_ms=1))
    assert error.code is Code.TIMEOUT
    assert not error.retryable


async def test_outcome_after_deadline_is_stored(router, backend):
    pending_response = backend.queue_pending_response("order.pay")
    error = await capture_error(call_write(router, deadline_ms=1))
    pending_response.set_result({"paid": True})
    job = await router.poll_job(error.job_id)
    assert job.result.content == {"paid": True}


async def test_heartbeats_keep_write_in_progress(router, second_router, backend, clock):
    backend.queue_pending_response("order.pay")
    await router.start_call("order.pay", idempotency_key="k")
    await clock.advance_time(2 * HEARTBEAT_TIMEOUT_SECONDS)
    error = await capture_error(call_write(second_router))
    assert error.code is Code.IN_PROGRESS


@pytest.mark.parametrize(
    ("elapsed_seconds", "expected_code"),
    [
        (HEARTBEAT_TIMEOUT_SECONDS - 1, Code.IN_PROGRESS),
        (HEARTBEAT_TIMEOUT_SECONDS, Code.OUTCOME_UNKNOWN),
    ],
)
async def test_write_of_crashed_router_is_unknown_once_heartbeat_expires(
    router, second_router, backend, clock, elapsed_seconds, expected_code
):
    backend.queue_pending_response("order.pay")
    await router.start_call("order.pay", idempotency_key="k")
    await clock.advance_time(HEARTBEAT_TIMEOUT_SECONDS)
    await router.kill_tasks()
    await clock.advance_time(elapsed_seconds)
    error = await capture_error(call_write(second_router))
    assert error.code is expected_code
    assert backend.count_calls("order.pay") == 1


@pytest.mark.parametrize("failure_mode", ["not_sent", "write_reply_lost"])
@pytest.mark.parametrize("idempotency_key", ["k", None])
async def test_write_does_not_run_without_confirmed_claim(
    cluster, router, backend, failure_mode, idempotency_key
):
    cluster.state.failure_mode = failure_mode
    error = await capture_error(router.call_skill("order.pay", idempotency_key=idempotency_key))
    assert error.code is Code.UNAVAILABLE
    assert backend.calls == []


async def test_unconfirmed_claim_is_rolled_back(cluster, router, clock):
    cluster.state.failure_mode = "write_reply_lost"
    await capture_error(call_write(router))
    cluster.state.failure_mode = None
    await clock.advance_time(1)
    response = await call_write(router)
    assert response.content == {"run": 1}


async def test_outcome_is_stored_once_state_recovers(cluster, router, backend, clock, monkeypatch):
    monkeypatch.setattr(Backoff, "sleep", lambda backoff: clock.sleep(0.05))
    pending_response = backend.queue_pending_response("order.pay")
    first_call = await router.start_call("order.pay", idempotency_key="k")
    cluster.state.failure_mode = "not_sent"
    pending_response.set_result({"paid": True})
    await first_call
    await clock.advance_time(1)
    cluster.state.failure_mode = None
    await clock.advance_time(1)
    repeat = await call_write(router)
    assert repeat.content == {"paid": True}


async def test_read_with_key_succeeds_without_state(cluster, router):
    cluster.state.failure_mode = "not_sent"
    response = await router.call_skill("order.get", idempotency_key="k")
    assert response.content == {"run": 1}
