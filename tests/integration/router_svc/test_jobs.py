"""Tests of asynchronous jobs on executors and on HTTP endpoints."""

import asyncio
import threading

import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from skillway import Context, skill
from skillway.sdk.skill import get_handlers
from tests.support.stack import wait_until


def make_blocking_skill(effect, is_sync=False, **options):
    """Return a skill that runs until its `release` event is set or its call is canceled."""

    def record_start(context):
        blocking_skill.run_count += 1
        context.progress(40, "Reading")

    async def run_async(context: Context) -> dict[str, int]:
        record_start(context)
        try:
            while not blocking_skill.release.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        finally:
            blocking_skill.finished.set()
        return {"total": 7, "detail": 1}

    def run_sync(context: Context) -> dict[str, int]:
        record_start(context)
        try:
            while not blocking_skill.release.wait(0.01):
                context.raise_if_cancelled()
        finally:
            blocking_skill.finished.set()
        return {"total": 7, "detail": 1}

    decorate = skill("work", version="1.0.0", effect=effect, description="Works.", **options)
    blocking_skill = decorate(run_sync if is_sync else run_async)
    blocking_skill.run_count = 0
    blocking_skill.release = threading.Event()
    blocking_skill.finished = threading.Event()
    return blocking_skill


async def add_blocking_endpoint(stack, method):
    async def respond_after_release(_):
        await upstream.release.wait()
        return web.json_response({"total": 7})

    upstream = await stack.add_upstream()
    upstream.respond = respond_after_release
    upstream.release = asyncio.Event()
    stack.callback(upstream.release.set)
    await stack.publish(upstream.make_manifest("work", method))
    return upstream


async def start_job(stack, **options):
    response = await stack.call("work", **{"async": True}, **options)
    assert response.status == 202, response.body
    return response.body["job_id"]


async def add_router_with_job_limits(stack, **job_limits):
    stack.router = await stack.add_router(config=msgspec.convert({"jobs": job_limits}, Config))


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_async_skill_reports_progress_then_projected_result(stack, effect):
    blocking_skill = make_blocking_skill(
        effect, policy={"async": True}, output={"fields": ["total"]}
    )
    await stack.add_executor(blocking_skill)
    response = await stack.call("work", idempotency_key="k")
    job_id = response.body["job_id"]
    assert response.status == 202
    assert response.headers["Location"] == f"/v1/jobs/{job_id}"
    assert response.body["poll_after_ms"] > 0
    assert job_id in response.body["next_step"]
    await wait_until(lambda: blocking_skill.run_count)
    other_router = await stack.add_router()
    job = await stack.wait_for_job_status(job_id, "running", router=other_router)
    assert job["progress"] == {"percent": 40, "message": "Reading"}
    assert (await stack.call("work", idempotency_key="k")).body["job_id"] == job_id

    blocking_skill.release.set()
    result = (await stack.wait_for_job_status(job_id, "succeeded", router=other_router))["result"]
    assert result.pop("_gateway")["skill"] == "work"
    assert result == {"total": 7}
    assert blocking_skill.run_count == 1


async def test_job_is_hidden_from_other_subjects_and_invalid_arguments_create_no_job(stack):
    blocking_skill = make_blocking_skill("read")
    await stack.add_executor(blocking_skill)
    response = await stack.call("work", headers={"Prefer": "respond-async"})
    for method in ("GET", "DELETE"):
        path = response.headers["Location"]
        other_subject = {"Skillway-Subject": "someone"}
        assert (await stack.request(method, path, headers=other_subject)).code == (404, "NOT_FOUND")
    assert (await stack.call("work", {"odd": 1}, **{"async": True})).status == 400
    blocking_skill.release.set()
    await stack.wait_for_job_status(response.body["job_id"], "succeeded")


@pytest.mark.parametrize("is_sync", [False, True])
@pytest.mark.parametrize("effect", ["read", "write"])
async def test_executor_job_can_be_canceled_through_any_router(stack, effect, is_sync):
    blocking_skill = make_blocking_skill(effect, is_sync)
    await stack.add_executor(blocking_skill)
    job_id = await start_job(stack)
    await wait_until(lambda: blocking_skill.run_count)
    response = await stack.request("DELETE", f"/v1/jobs/{job_id}", router=await stack.add_router())
    assert response.body["status"] == "cancelled"
    assert ("may have taken effect" in response.error["next_step"]) == (effect == "write")
    await wait_until(blocking_skill.finished.is_set)
    assert (await stack.get(f"/v1/jobs/{job_id}")).body["status"] == "cancelled"


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_endpoint_job_succeeds_unless_canceled(stack, method):
    upstream = await add_blocking_endpoint(stack, method)
    canceled_job_id = await start_job(stack)
    completed_job_id = await start_job(stack)
    await wait_until(lambda: len(upstream.requests) == 2)
    await stack.request("DELETE", f"/v1/jobs/{canceled_job_id}", router=await stack.add_router())
    await stack.wait_for_job_status(canceled_job_id, "cancelled")
    upstream.release.set()
    assert (await stack.wait_for_job_status(completed_job_id, "succeeded"))["result"]["total"] == 7
    assert (await stack.request("DELETE", f"/v1/jobs/{completed_job_id}")).body[
        "status"
    ] == "succeeded"


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_idle_timeout_cancels_read_job_but_not_write_job(stack, effect):
    await add_router_with_job_limits(stack, idleSeconds=1)
    blocking_skill = make_blocking_skill(effect)
    await stack.add_executor(blocking_skill)
    job_id = await start_job(stack)
    for _ in range(20):
        assert (await stack.get(f"/v1/jobs/{job_id}")).body["status"] == "running"
        await asyncio.sleep(0.1)
    has_finished = await asyncio.to_thread(
        blocking_skill.finished.wait, 20 if effect == "read" else 2
    )
    assert has_finished == (effect == "read")
    blocking_skill.release.set()
    await stack.wait_for_job_status(job_id, "cancelled" if effect == "read" else "succeeded")


async def test_idle_timeout_cancels_endpoint_read_job(stack):
    await add_router_with_job_limits(stack, idleSeconds=0.2)
    await add_blocking_endpoint(stack, "GET")
    job_id = await start_job(stack)

    async def is_canceled_after_idle_period():
        await asyncio.sleep(1)
        return (await stack.get(f"/v1/jobs/{job_id}")).body["status"] == "cancelled"

    await wait_until(is_canceled_after_idle_period)


async def test_read_job_times_out_at_deadline(stack):
    blocking_skill = make_blocking_skill("read")
    await stack.add_executor(blocking_skill)
    job_id = await start_job(stack, deadline_ms=300, idempotency_key="k")
    assert (await stack.wait_for_job_status(job_id, "failed"))["error"]["code"] == "TIMEOUT"
    blocking_skill.release.set()
    await stack.wait_for_job_status(await start_job(stack, idempotency_key="k"), "succeeded")


async def test_poll_does_not_rerun_read_that_became_write(stack, upstream):
    blocking_skill = make_blocking_skill("read")
    executor = await stack.add_executor(blocking_skill, grace_seconds=0)
    job_id = await start_job(stack)
    await wait_until(lambda: blocking_skill.run_count)
    schemas = get_handlers(blocking_skill)[0].manifest.schemas
    await stack.publish(upstream.make_manifest("work", "POST", version="1.1.0", **schemas))
    await executor.stop()
    job = await stack.wait_for_job_status(job_id, "failed")
    assert job["error"]["message"] == "work is no longer a read."
    assert upstream.requests == []


async def test_concurrent_and_daily_job_limits_apply_per_caller(stack):
    await add_router_with_job_limits(stack, maxRunning=2, maxDaily=3)
    blocking_skill = make_blocking_skill("read")
    await stack.add_executor(blocking_skill)
    first_job_id = await start_job(stack)
    await start_job(stack)
    assert (await stack.call("work", **{"async": True})).code == (429, "RATE_LIMITED")
    await start_job(stack, headers={"Skillway-Subject": "someone"})
    await stack.request("DELETE", f"/v1/jobs/{first_job_id}")
    third_job_id = await start_job(stack)
    blocking_skill.release.set()
    await stack.wait_for_job_status(third_job_id, "succeeded")
    assert (await stack.call("work", **{"async": True})).code == (429, "BUDGET_SPENT")
    for _ in range(2):
        retried = await stack.call("work", idempotency_key="again", **{"async": True})
        assert retried.code == (429, "BUDGET_SPENT")
    for key in "abcde":
        duplicate_calls = (
            stack.call("work", idempotency_key=key, **{"async": True}) for _ in range(30)
        )
        assert {response.status for response in await asyncio.gather(*duplicate_calls)} == {429}


async def test_unstarted_job_fails_retryably_and_releases_idempotency_key(stack):
    blocking_skill = make_blocking_skill("write", concurrency=1)
    await stack.add_executor(blocking_skill)
    first_job_id = await start_job(stack)
    second_job_id = await start_job(stack, idempotency_key="k")
    assert (await stack.wait_for_job_status(second_job_id, "failed"))["error"]["retryable"]
    blocking_skill.release.set()
    await stack.wait_for_job_status(first_job_id, "succeeded")
    assert await start_job(stack, idempotency_key="k") == second_job_id
    await stack.wait_for_job_status(second_job_id, "succeeded")
    assert blocking_skill.run_count == 2


async def test_executor_drain_waits_for_running_job(stack):
    blocking_skill = make_blocking_skill("read")
    executor = await stack.add_executor(blocking_skill)
    job_id = await start_job(stack)
    await wait_until(lambda: blocking_skill.run_count)
    stop_task = asyncio.ensure_future(executor.stop())

    async def is_call_rejected():
        return (await stack.call("work", deadline_ms=100)).status == 503

    await wait_until(is_call_rejected)
    assert not stop_task.done()
    blocking_skill.release.set()
    await stop_task
    assert (await stack.get(f"/v1/jobs/{job_id}")).body["status"] == "succeeded"
