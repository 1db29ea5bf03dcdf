"""An executor behind a real router: results, errors, concurrency, readiness and draining."""

import asyncio
import functools
import threading

import grpc
import pytest

from executor_svc.api.probes import TOKEN_HEADER
from skillway import Code, Context, SkillError, SkillwayError, skill
from skillway.executor.v1.executor_pb2_grpc import ExecutorServiceStub
from skillway_common.server.addresses import ListenConfig
from skillway_common.server.channels import build_bearer_metadata
from tests.support.processes import ADMIN_KEY, find_free_ports
from tests.support.stack import make_input_schema, make_manifest, wait_until


@skill("echo", version="1.0.0", effect="read")
async def echo_request(ctx: Context, number: int = 0, size: int = 0) -> dict:
    """Return `number`, the caller's subject and context, and `size` characters of padding."""
    return {
        "number": number,
        "subject": ctx.caller.subject,
        "context": ctx.context,
        "padding": "x" * size,
    }


@skill("fail", version="1.0.0", effect="read")
async def raise_error(is_skill_error: bool) -> None:
    """Raise a SkillError if `is_skill_error` is true, and a KeyError otherwise."""
    if is_skill_error:
        raise SkillError("Too late.", "Offer a return.")
    raise KeyError("db-password")


async def fetch_probe_status(stack, executor, path):
    async with stack.http.get(executor.admin_url + path) as response:
        return response.status


async def test_concurrent_calls_receive_their_own_results(stack):
    await stack.add_executor(echo_request)
    numbers = list(range(2**63, 2**63 + 300))
    calls = (stack.call("echo", {"number": number}, context={"n": number}) for number in numbers)
    bodies = [response.body for response in await asyncio.gather(*calls)]
    assert [body["number"] for body in bodies] == numbers
    assert [body["context"]["n"] for body in bodies] == numbers
    assert {body["subject"] for body in bodies} == {"admin"}


async def test_large_results_succeed_up_to_size_limit(stack):
    await stack.add_executor(echo_request)
    sizes = [6 << 20] * 4 + [17 << 20]
    responses = await asyncio.gather(
        *(stack.call("echo", {"size": size}, max_output_characters=2**25) for size in sizes)
    )
    assert [len(response.body["padding"]) for response in responses[:4]] == sizes[:4]
    assert responses[4].code == (502, "INVALID_RESULT")


async def test_only_skill_error_message_reaches_caller(stack, caplog):
    await stack.add_executor(raise_error)
    error = (await stack.call("fail", {"is_skill_error": True})).error
    assert error["message"] == "Too late."
    assert error["next_step"] == "Offer a return."
    response = await stack.call("fail", {"is_skill_error": False})
    assert response.code == (502, "SKILL_FAILED")
    assert "db-password" not in str(response.body)
    assert "db-password" in caplog.text


async def test_blocked_sync_skill_does_not_block_other_skills(stack):
    started = threading.Event()
    released = threading.Event()

    @skill("block", version="1.0.0", effect="read")
    def block_thread() -> bool:
        """Block until `released` is set."""
        started.set()
        return released.wait(20)

    await stack.add_executor(block_thread, echo_request)
    blocked_call = asyncio.create_task(stack.call("block"))
    await wait_until(started.is_set)
    assert (await stack.call("echo")).status == 200
    released.set()
    assert (await blocked_call).body["result"] is True


async def test_read_is_cancelled_at_deadline(stack):
    exited = threading.Event()

    @skill("hang", version="1.0.0", effect="read")
    async def wait_for_cancellation() -> None:
        """Wait until the task is cancelled, then set `exited`."""
        try:
            await asyncio.Event().wait()
        finally:
            exited.set()

    await stack.add_executor(wait_for_cancellation)
    assert (await stack.call("hang", deadline_ms=500)).code == (504, "TIMEOUT")
    await wait_until(exited.is_set)


async def test_drain_completes_in_flight_call_and_rejects_new_calls(stack):
    released = threading.Event()

    @skill("slow", version="1.0.0", effect="write")
    def block_thread() -> bool:
        """Block until `released` is set."""
        return released.wait(20)

    async def has_drain_state(state):
        async with stack.http.get(f"{executor.admin_url}/drainz") as response:
            return await response.json() == {"state": state, "in_flight": 1}

    async def is_rejecting_calls():
        return (await stack.call("echo")).status == 503

    executor = await stack.add_executor(block_thread, echo_request)
    assert await fetch_probe_status(stack, executor, "/readyz") == 200
    in_flight_call = asyncio.create_task(stack.call("slow"))
    await wait_until(lambda: has_drain_state("ready"))
    stop_task = asyncio.create_task(executor.stop())
    await wait_until(lambda: has_drain_state("draining"))
    assert await fetch_probe_status(stack, executor, "/readyz") == 503
    assert await fetch_probe_status(stack, executor, "/healthz") == 200
    await wait_until(is_rejecting_calls)
    released.set()
    assert (await in_flight_call).body["result"] is True
    await stop_task
    assert [version.instances for version in await stack.admin.list_skills()] == [0, 0]


async def test_drain_requires_local_post_or_token(stack):
    executor = await stack.add_executor(
        echo_request, drain_token="t0ken", request_shutdown=lambda: executor.request_stop()
    )
    url = f"{executor.admin_url}/drainz"
    for method, headers in (
        ("POST", {"Origin": "http://page.example"}),
        ("GET", {TOKEN_HEADER: "x"}),
    ):
        async with stack.http.request(method, url, headers=headers) as response:
            assert response.status == 403
    assert await fetch_probe_status(stack, executor, "/readyz") == 200
    async with stack.http.get(url, headers={TOKEN_HEADER: "t0ken"}) as response:
        assert await response.json() == {"state": "drained", "in_flight": 0}


async def test_context_includes_routed_intent_trace_and_deadline(stack):
    @skill("inspect", version="1.0.0", effect="write")
    def inspect_context(ctx: Context) -> list:
        """Return the intent text, the traceparent and the remaining seconds."""
        return [ctx.intent and ctx.intent.text, ctx.traceparent, ctx.seconds_left]

    await stack.add_executor(inspect_context)
    resume_token = (await stack.route("inspect now")).body["resume"]
    envelope = (await stack.route(resume=resume_token, confirm=True)).body["result"]
    intent_text, traceparent, remaining_seconds = envelope["result"]
    assert intent_text == "inspect now"
    assert 0 < remaining_seconds <= 10
    assert envelope["_gateway"]["trace_id"] in traceparent
    assert (await stack.call("inspect")).body["result"][0] is None


def wrap_in_sync_function(function):
    return functools.wraps(function)(lambda **kwargs: function(**kwargs))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "expected_code"),
    [
        (StopIteration(), "SKILL_FAILED"),
        (asyncio.CancelledError(), "SKILL_FAILED"),
        (SystemExit(), "SKILL_FAILED"),
        (SkillError.__new__(SkillError), "SKILL_FAILED"),
        (SkillwayError(Code.UNAUTHENTICATED, "inner"), "SKILL_FAILED"),
        (SkillError(ValueError("no"), code=Code.CONFLICT), "CONFLICT"),
    ],
    ids=repr,
)
async def test_skill_exception_becomes_error_response(stack, is_async, error, expected_code):
    def raise_sync_error() -> None:
        """Raise `error`."""
        raise error

    @wrap_in_sync_function
    async def raise_async_error() -> None:
        """Raise `error` from a coroutine."""
        raise_sync_error()

    function = raise_async_error if is_async else raise_sync_error
    await stack.add_executor(skill("x", version="1.0.0")(function), echo_request)
    assert (await stack.call("x")).error["code"] == expected_code
    assert (await stack.call("echo")).status == 200


async def test_calls_over_concurrency_limit_are_rejected_immediately(stack):
    released = threading.Event()

    @skill("limited", version="1.0.0", effect="read", concurrency=2)
    def block_thread() -> bool:
        """Block until `released` is set."""
        return released.wait(20)

    await stack.add_executor(block_thread, echo_request)
    calls = [asyncio.create_task(stack.call("limited")) for _ in range(6)]
    await wait_until(lambda: sum(call.done() for call in calls) == 4)
    assert (await stack.call("echo")).status == 200
    released.set()
    responses = await asyncio.gather(*calls)
    assert sorted(response.status for response in responses) == [200] * 2 + [503] * 4


async def test_blocked_event_loop_serves_probes_and_sync_skills_and_drops_expired_write(
    stack, caplog
):
    released = threading.Event()
    writes = []

    @skill("block", version="1.0.0", effect="read")
    async def block_event_loop() -> bool:
        """Block the event loop until `released` is set."""
        return released.wait(20)

    @skill("pay", version="1.0.0")
    async def record_write() -> None:
        """Append an item to `writes`."""
        writes.append(1)

    @skill("sync", version="1.0.0", effect="read")
    def return_none() -> None:
        """Return None."""

    executor = await stack.add_executor(block_event_loop, record_write, return_none)
    blocked_call = asyncio.create_task(stack.call("block"))
    await wait_until(lambda: "in block_event_loop" in caplog.text)
    assert await fetch_probe_status(stack, executor, "/readyz") == 200
    assert (await stack.call("sync")).status == 200
    assert (await stack.call("pay", deadline_ms=200)).status == 504
    await asyncio.sleep(0.2)  # The executor's deadline is later by the call's network latency.
    released.set()
    await blocked_call
    await executor.stop()
    assert writes == []


async def test_schema_mismatch_fails_readiness_with_reason(stack, caplog):
    await stack.publish(
        make_manifest("echo", inputSchema=make_input_schema(number={"type": "string"}))
    )
    [port] = find_free_ports(1)
    start_task = asyncio.create_task(
        stack.add_executor(echo_request, listen=ListenConfig(admin_port=port))
    )
    await wait_until(lambda: "Not ready: echo@1.0.0" in caplog.text)
    async with stack.http.get(f"http://127.0.0.1:{port}/readyz") as response:
        assert response.status == 503
        assert 'number.type was "string" and is "integer"' in await response.text()
    assert (await stack.call("echo")).status == 503
    start_task.cancel()


async def test_mismatched_schema_published_after_startup_fails_readiness(stack):
    executor = await stack.add_executor(echo_request, publish=False)
    await stack.publish(make_manifest("echo"))
    assert (await stack.call("echo")).status == 503

    async def is_executor_unready():
        return await fetch_probe_status(stack, executor, "/readyz") == 503

    await wait_until(is_executor_unready)


async def test_skill_without_executor_is_unavailable(stack):
    await stack.publish(make_manifest())
    assert (await stack.call("thing.get")).code == (503, "UNAVAILABLE")


async def test_only_routers_can_call_and_only_executors_can_register(stack):
    executor = await stack.add_executor(echo_request)
    async with grpc.aio.insecure_channel(executor.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await (
                ExecutorServiceStub(channel)
                .Exchange(metadata=build_bearer_metadata(ADMIN_KEY))
                .read()
            )
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    with pytest.raises(SkillwayError, match="lacks the role executor"):
        await stack.add_executor(echo_request, api_key=await stack.create_key("agent", "*"))
