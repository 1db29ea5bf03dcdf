"""Accepting, polling, canceling, limiting and recovering the jobs that a router owns."""

import pytest

from router_svc.application.jobs import JobFailed, JobSucceeded
from router_svc.config import JobLimits
from router_svc.dispatch import NoOutcomeError, NotStartedError
from router_svc.pipeline.results import Accepted
from skillway.errors import Code, SkillwayError
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    DAY_SECONDS,
    OTHER_KEY,
    capture_error,
    run_ready_tasks,
)

OWNER_EXPIRY_SECONDS = 5
"""Longer than the heartbeat timeout."""


async def test_async_request_is_accepted_before_skill_finishes(router, backend):
    backend.queue_pending_response("order.get")
    accepted = await router.call_skill("order.get", asynchronous=True)
    assert accepted.skill == "order.get"
    assert accepted.poll_after_ms == 250


async def test_async_policy_makes_every_call_a_job(cluster, router):
    cluster.publish_manifests(make_manifest("order.export", "read", policy={"async": True}))
    assert isinstance(await router.call_skill("order.export"), Accepted)


async def test_job_is_validated_before_it_is_accepted(router):
    error = await capture_error(router.start_job("order.get", arguments={"id": 7}))
    assert error.code is Code.INVALID_PARAMETER


async def test_repeat_of_finished_job_gets_same_job_id(router, backend):
    job_id = await router.start_job("order.pay", idempotency_key="k")
    assert await router.start_job("order.pay", idempotency_key="k") == job_id
    assert backend.count_calls("order.pay") == 1


@pytest.mark.parametrize(("age_seconds", "expected_ms"), [(0, 250), (8, 2000), (200, 10_000)])
async def test_poll_interval_grows_to_10_seconds(router, backend, clock, age_seconds, expected_ms):
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get")
    await clock.advance_time(age_seconds)
    job = await router.poll_job(job_id)
    assert job.poll_after_ms == expected_ms


async def test_poll_on_second_router_returns_result(router, second_router):
    job = await second_router.poll_job(await router.start_job("order.get"))
    assert job.result.content == {"run": 1}


@pytest.mark.parametrize(
    ("view", "expected_fields"), [("concise", {"id"}), ("full", {"id", "note"})]
)
async def test_result_has_view_of_original_request(cluster, router, backend, view, expected_fields):
    cluster.publish_manifests(make_manifest("order.get", "read", output={"fields": ["id"]}))
    backend.queue_responses("order.get", {"id": "1", "note": "gift"})
    job = await router.poll_job(await router.start_job("order.get", view=view))
    assert job.result.content.keys() == expected_fields


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_code"),
    [
        (SkillwayError(Code.REFUSED, "Declined."), "failed", Code.REFUSED),
        (SkillwayError(Code.INVALID_RESULT, "Not JSON."), "unknown", Code.INVALID_RESULT),
        (NoOutcomeError(Code.UNAVAILABLE, "Connection reset."), "unknown", Code.OUTCOME_UNKNOWN),
    ],
    ids=["refused", "invalid_result", "lost"],
)
async def test_write_job_reports_its_error(router, backend, error, expected_status, expected_code):
    backend.queue_responses("order.pay", error)
    job = await router.poll_job(await router.start_job("order.pay"))
    assert job.status == expected_status
    assert job.error.code is expected_code


async def test_job_with_retryable_error_runs_again_under_same_key(router, backend):
    backend.queue_responses("order.pay", NotStartedError(Code.UNAVAILABLE, "No connection."))
    await router.start_job("order.pay", idempotency_key="k")
    job = await router.poll_job(await router.start_job("order.pay", idempotency_key="k"))
    assert isinstance(job, JobSucceeded)


@pytest.mark.parametrize("operation", ["poll_job", "cancel_job"])
async def test_job_does_not_exist_for_other_caller(router, operation):
    job_id = await router.start_job("order.get")
    error = await capture_error(getattr(router, operation)(job_id, key=OTHER_KEY))
    assert error.code is Code.NOT_FOUND


async def test_job_record_expires_after_24_hours(router, clock):
    job_id = await router.start_job("order.get")
    await clock.advance_time(DAY_SECONDS)
    error = await capture_error(router.poll_job(job_id))
    assert error.code is Code.NOT_FOUND


async def test_read_job_is_canceled_immediately(router, backend):
    backend.queue_pending_response("order.get")
    job = await router.cancel_job(await router.start_job("order.get"))
    assert job.status == "cancelled"


async def test_cancellation_on_second_router_stops_backend(router, second_router, backend, clock):
    pending_response = backend.queue_pending_response("order.get")
    await second_router.cancel_job(await router.start_job("order.get"))
    await clock.advance_time(1)
    assert pending_response.cancelled()


async def test_write_job_is_canceled_only_once_it_has_stopped(router, backend, clock):
    backend.queue_pending_response("order.pay")
    job_id = await router.start_job("order.pay")
    router.start_task(router.cancel_job(job_id))
    assert isinstance(await router.poll_job(job_id), Accepted)
    await clock.advance_time(1)
    job = await router.poll_job(job_id)
    assert job.status == "cancelled"


async def test_canceling_finished_job_returns_its_result(router):
    job = await router.cancel_job(await router.start_job("order.pay"))
    assert isinstance(job, JobSucceeded)


async def test_read_job_without_polls_is_canceled_after_idle_timeout(router, backend, clock):
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get")
    await clock.advance_time(301)
    job = await router.poll_job(job_id)
    assert job.status == "cancelled"


async def test_poll_restarts_idle_timeout(router, backend, clock):
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get")
    await clock.advance_time(200)
    await router.poll_job(job_id)
    await clock.advance_time(200)
    assert isinstance(await router.poll_job(job_id), Accepted)


async def test_write_job_has_no_idle_timeout(router, backend, clock):
    backend.queue_pending_response("order.pay")
    job_id = await router.start_job("order.pay")
    await clock.advance_time(301)
    assert isinstance(await router.poll_job(job_id), Accepted)


async def test_read_job_times_out_after_max_seconds(cluster, backend, clock):
    router = cluster.add_router(jobs=JobLimits(max_seconds=10))
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get")
    await clock.advance_time(20)
    job = await router.poll_job(job_id)
    assert job.error.code is Code.TIMEOUT


async def test_max_running_applies_across_routers(cluster, backend):
    limits = JobLimits(max_running=1)
    backend.queue_pending_response("order.get")
    await cluster.add_router(jobs=limits).start_job("order.get")
    error = await capture_error(cluster.add_router(jobs=limits).start_job("order.get"))
    assert error.code is Code.RATE_LIMITED


async def test_max_running_applies_per_caller(cluster, backend):
    router = cluster.add_router(jobs=JobLimits(max_running=1))
    backend.queue_pending_response("order.get")
    await router.start_job("order.get")
    await router.start_job("order.get", key=OTHER_KEY)
    assert backend.count_calls("order.get") == 2


async def test_finished_job_does_not_count_toward_max_running(cluster, backend):
    router = cluster.add_router(jobs=JobLimits(max_running=1))
    await router.start_job("order.get")
    await router.start_job("order.get")
    assert backend.count_calls("order.get") == 2


async def test_max_daily_rejects_jobs_until_utc_midnight(cluster, clock):
    router = cluster.add_router(jobs=JobLimits(max_daily=1))
    await clock.advance_time(DAY_SECONDS - 60)
    await router.start_job("order.get")
    error = await capture_error(router.start_job("order.get"))
    assert error.code is Code.BUDGET_SPENT
    assert error.retry_after == 60


async def test_max_daily_resets_at_utc_midnight(cluster, backend, clock):
    router = cluster.add_router(jobs=JobLimits(max_daily=1))
    await clock.advance_time(DAY_SECONDS - 60)
    await router.start_job("order.get")
    await clock.advance_time(60)
    await router.start_job("order.get")
    assert backend.count_calls("order.get") == 2


async def test_poll_reruns_orphaned_read_with_its_arguments(router, second_router, backend, clock):
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get", arguments={"id": "1"})
    await router.kill_tasks()
    await clock.advance_time(OWNER_EXPIRY_SECONDS)
    await second_router.poll_job(job_id)
    job = await second_router.poll_job(job_id)
    assert job.result.content == {"run": 2}
    assert backend.calls[1].arguments == {"id": "1"}


async def test_orphaned_read_fails_after_three_runs(cluster, router, backend, clock):
    backend.queue_pending_response("order.get")
    job_id = await router.start_job("order.get")
    for _ in range(3):
        await run_ready_tasks()
        await router.kill_tasks()
        await clock.advance_time(OWNER_EXPIRY_SECONDS)
        backend.queue_pending_response("order.get")
        router = cluster.add_router()
        job = await router.poll_job(job_id)
    assert isinstance(job, JobFailed)
    assert backend.count_calls("order.get") == 3


async def test_orphaned_write_is_unknown_and_never_reruns(router, second_router, backend, clock):
    backend.queue_pending_response("order.pay")
    job_id = await router.start_job("order.pay", idempotency_key="k")
    await router.kill_tasks()
    await clock.advance_time(OWNER_EXPIRY_SECONDS)
    await second_router.start_job("order.pay", idempotency_key="k")
    job = await second_router.poll_job(job_id)
    assert job.status == "unknown"
    assert backend.count_calls("order.pay") == 1
