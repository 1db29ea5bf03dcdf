"""Tests of calls that a skill makes to other skills through its Context."""

import asyncio
import threading

import pytest
from aiohttp import web

from skillway import Code, Context, NestedError, SkillError, skill
from skillway.registry.v1.access_pb2 import RevokeKeyRequest
from skillway.sdk.discovery import load_handlers
from tests.support.stack import make_manifest, wait_until

ISOLATED_SKILL_SOURCE = '''
import time
from skillway import Context, skill

@skill("outer", version="1.0.0", effect="read", isolation="process", concurrency=1)
def call_from_worker(context: Context, forever: bool = False) -> int:
    """Call another skill from a worker process."""
    context.progress(message="Begun")
    while forever:
        context.raise_if_cancelled()
        time.sleep(0.01)
    return context.call_sync("look")["count"]
'''


def make_parent_skill(inner_name, effect="read"):
    @skill("outer", version="1.0.0", effect=effect)
    async def call_inner_skill(context: Context) -> dict[str, int]:
        """Call another skill."""
        call_inner_skill.context = context
        return await context.call(inner_name, {"n": 42})

    return call_inner_skill


@pytest.fixture
async def inner_upstream(stack, upstream):
    await stack.publish(
        upstream.make_manifest("look"),
        upstream.make_manifest("pay", "POST", policy={"effect": "write"}),
    )
    return upstream


async def test_nested_call_inherits_caller_and_trace_until_parent_returns(stack, inner_upstream):
    parent_skill = make_parent_skill("look")
    await stack.add_executor(parent_skill)
    response = (
        await stack.call("outer", headers={"Skillway-Subject": "ann"}, deadline_ms=5000)
    ).body
    [request] = inner_upstream.requests
    assert response["count"] == 1
    assert request.target == "/?n=42"
    assert request.headers["Skillway-Subject"] == "ann"
    assert response["_gateway"]["trace_id"] in request.headers["traceparent"]
    assert int(request.headers["Skillway-Deadline-Ms"]) < 5000
    with pytest.raises(NestedError, match="has ended"):
        await parent_skill.context.call("look")
    assert len(inner_upstream.requests) == 1


async def test_nested_call_requires_callers_scope_and_read_cannot_call_write(stack, inner_upstream):
    await stack.add_executor(make_parent_skill("pay"))
    assert (
        "cannot call a skill whose effect is write" in (await stack.call("outer")).error["message"]
    )
    rejected = await stack.call("outer", key=await stack.create_key("agent", "outer"))
    assert rejected.status == 403
    assert "pay" not in str(rejected.body)
    assert inner_upstream.requests == []


async def test_nested_calls_stop_at_depth_limit(stack):
    @skill("outer", version="1.0.0", effect="read")
    async def call_recursively(context: Context, depth: int = 0) -> int:
        """Recurse until the depth limit rejects the call."""
        try:
            return await context.call("outer", {"depth": depth + 1})
        except NestedError:
            return depth

    await stack.add_executor(call_recursively)
    assert (await stack.call("outer")).body["result"] == 4


async def test_retried_parent_does_not_repeat_nested_writes(stack, inner_upstream):
    @skill("outer", version="1.0.0", effect="write")
    def pay_twice(context: Context) -> list[int]:
        """Pay twice, and raise a retryable error on the first run."""
        runs.append([context.call_sync("pay")["count"] for _ in range(2)])
        if len(runs) == 1:
            raise SkillError("Not now.", code=Code.UNAVAILABLE)
        return runs[-1]

    runs = []
    await stack.add_executor(pay_twice)
    assert (await stack.call("outer", idempotency_key="k")).status == 503
    assert (await stack.call("outer", idempotency_key="k")).body["result"] == [1, 2]


async def test_uncaught_nested_error_in_write_is_not_retryable(stack, inner_upstream):
    inner_upstream.respond = lambda _: web.Response(status=503)
    await stack.add_executor(make_parent_skill("look", "write"))
    assert (await stack.call("outer")).error["retryable"] is False
    steps = [{"id": "a", "skill": "outer"}]
    await stack.publish(make_manifest("both", steps=steps, policy={"effect": "write"}))
    assert (await stack.call("both")).error["steps"] == {"a": "unknown"}


async def test_nested_call_after_deadline_times_out_unsent(stack, inner_upstream):
    @skill("outer", version="1.0.0", effect="write")
    async def call_after_deadline(context: Context) -> None:
        """Call another skill after the deadline."""
        await asyncio.sleep(context.seconds_left + 0.05)
        calls = (context.call("pay", {"n": number}) for number in range(20))
        errors.extend(await asyncio.gather(*calls, return_exceptions=True))

    errors = []
    await stack.add_executor(call_after_deadline)
    await stack.call("outer", deadline_ms=300)
    assert {error.code for error in await wait_until(lambda: errors)} == {Code.TIMEOUT}
    assert inner_upstream.requests == []


async def test_job_with_revoked_key_cannot_make_nested_call(stack, inner_upstream):
    @skill("outer", version="1.0.0", effect="read", policy={"async": True})
    def call_after_release(context: Context) -> None:
        """Call another skill after `release` is set."""
        release.wait(20)
        try:
            context.call_sync("look")
        except NestedError as error:
            codes.append(error.code)

    release = threading.Event()
    codes = []
    await stack.add_executor(call_after_release)
    await stack.call("outer", key=await stack.create_key("agent", "*"))
    await stack.admin.send(RevokeKeyRequest(name="agent"))
    release.set()
    assert await wait_until(lambda: codes) == [Code.UNAUTHENTICATED]
    assert inner_upstream.requests == []


async def test_worker_process_supports_nested_calls_progress_and_cancellation(
    stack, inner_upstream, tmp_path
):
    (tmp_path / "isolated_outer.py").write_text(ISOLATED_SKILL_SOURCE)
    await stack.add_executor(*load_handlers([str(tmp_path / "isolated_outer.py")]))
    job_path = (await stack.call("outer", {"forever": True}, **{"async": True})).headers["Location"]

    async def has_job_started():
        return (await stack.get(job_path)).body.get("progress") == {"message": "Begun"}

    async def is_worker_available():
        return (await stack.call("outer")).body.get("result") == 1

    await wait_until(has_job_started)
    assert (await stack.request("DELETE", job_path)).body["status"] == "cancelled"
    await wait_until(is_worker_available)
