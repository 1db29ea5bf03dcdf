"""Tests of invocation records under late responses, broken streams and store failures."""

import asyncio
import signal
import threading

import pytest
from aiohttp import web

from router_svc.backends.executor.stream import ExecutorStream
from skillway import Context, skill
from skillway.sdk.skill import get_handlers
from skillway_common.server import channels
from skillway_common.server.addresses import ListenConfig
from tests.support.processes import Valkey, find_free_ports
from tests.support.stack import wait_until
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture
def pay_skill():
    @skill("pay", version="1.0.0", effect="write")
    def make_payment(context: Context) -> int:
        """Record the invocation, and return the run count after `release` is set."""
        make_payment.runs.append(context.invocation_id)
        make_payment.release.wait(20)
        return len(make_payment.runs)

    make_payment.runs = []
    make_payment.release = threading.Event()
    return make_payment


async def test_timed_out_write_stores_outcome_under_job_id(stack, pay_skill):
    await stack.add_executor(pay_skill)
    response = await stack.call("pay", deadline_ms=500, idempotency_key="k")
    assert response.code == (504, "TIMEOUT")
    assert response.error["retryable"] is False
    job_id = response.error["job_id"]
    await stack.wait_for_job_status(job_id, "running")
    assert (await stack.call("pay", idempotency_key="k")).code == (409, "IN_PROGRESS")
    pay_skill.release.set()
    assert (await stack.wait_for_job_status(job_id, "succeeded"))["result"]["result"] == 1
    assert (await stack.get(f"/v1/jobs/{job_id}", headers={"Skillway-Subject": "x"})).status == 404
    assert pay_skill.runs == [job_id]


async def test_late_endpoint_response_is_stored(stack, upstream):
    release = asyncio.Event()

    async def respond_after_release(_):
        await release.wait()
        return web.json_response({"detail": "No funds."}, status=409)

    upstream.respond = respond_after_release
    await stack.publish(upstream.make_manifest(method="POST"))
    job_id = (await stack.call("thing.get", deadline_ms=300)).error["job_id"]
    release.set()
    assert "No funds." in (await stack.wait_for_job_status(job_id, "failed"))["error"]["message"]


async def test_outcome_is_recovered_after_stream_disconnect(stack, pay_skill, monkeypatch):
    [port] = find_free_ports(1)
    proxy = await stack.enter_async_context(TcpProxy(f"127.0.0.1:{port}"))
    monkeypatch.setattr(
        "router_svc.backends.executor.stream.open_channel",
        lambda _, *args: channels.open_channel(proxy.address, *args),
    )
    executor = await stack.add_executor(pay_skill, listen=ListenConfig(port=port))
    pending_call = asyncio.create_task(stack.call("pay", idempotency_key="k"))
    await wait_until(lambda: pay_skill.runs)
    proxy.disconnect()
    assert (await pending_call).code == (502, "OUTCOME_UNKNOWN")
    pay_skill.release.set()
    proxy.reconnect()
    await executor.stop()  # The drain waits until a router has acknowledged the outcome.
    replay = (await stack.call("pay", idempotency_key="k")).body
    assert replay["result"] == 1
    assert replay["_gateway"]["repeated"] is True


async def test_claimed_unsent_write_is_taken_over_and_fenced(stack, pay_skill, monkeypatch):
    async def is_retry_successful():
        return (await stack.call("pay", idempotency_key="k", router=second_router)).status == 200

    async def block_before_sending(stream, dispatch):
        monkeypatch.setattr(ExecutorStream, "send_call", original_call)
        claimed.set()
        await release.wait()
        return await original_call(stream, dispatch)

    original_call = ExecutorStream.send_call
    claimed = asyncio.Event()
    release = asyncio.Event()
    second_router = await stack.add_router()
    await stack.add_executor(pay_skill)
    pay_skill.release.set()
    monkeypatch.setattr(ExecutorStream, "send_call", block_before_sending)
    first_call = asyncio.create_task(stack.call("pay", idempotency_key="k"))
    await claimed.wait()
    await wait_until(is_retry_successful)
    # After one more call, the executor has evicted the outcome for key "k".
    await stack.call("pay", router=second_router)
    release.set()
    assert (await first_call).error["retryable"]
    assert (await stack.call("pay", idempotency_key="k")).body["result"] == 1
    assert len(pay_skill.runs) == 2


async def test_retry_on_router_with_stale_snapshot_returns_in_progress(
    stack, pay_skill, monkeypatch
):
    monkeypatch.setattr("router_svc.backends.executor.recovery.MAX_TRANSIT_SECONDS", 60)
    proxy = await stack.enter_async_context(TcpProxy(stack.registry.address))
    stale_router = await stack.add_router(proxy.address)
    await stack.admin.push(
        [handler.manifest.encode() for handler in get_handlers(pay_skill)], activate=True
    )
    proxy.disconnect()
    await stack.add_executor(pay_skill, publish=False)
    first_call = asyncio.create_task(stack.call("pay", idempotency_key="k"))
    await wait_until(lambda: pay_skill.runs)
    retry = await stack.call("pay", idempotency_key="k", router=stale_router)
    pay_skill.release.set()
    assert (await first_call).status == 200
    assert retry.code == (409, "IN_PROGRESS")
    assert (await stack.call("pay", idempotency_key="k", router=stale_router)).body["result"] == 1


@pytest.mark.parametrize("fault_signal", [signal.SIGSTOP, signal.SIGKILL])
async def test_shared_state_outage_allows_reads_and_rejects_writes(
    empty_stack, pay_skill, tmp_path, fault_signal
):
    async def is_write_successful():
        return (await empty_stack.call("pay", idempotency_key="k")).status == 200

    valkey = empty_stack.enter_context(Valkey(tmp_path))
    await empty_stack.add_registry()
    await empty_stack.add_router(redis=valkey.url)
    await empty_stack.publish((await empty_stack.add_upstream()).make_manifest())
    await empty_stack.add_executor(pay_skill)
    pay_skill.release.set()
    assert (await empty_stack.call("pay")).status == 200
    valkey.process.send_signal(fault_signal)
    for key in (None, "k"):
        response = await empty_stack.call("pay", idempotency_key=key)
        assert response.code == (503, "UNAVAILABLE")
        assert response.error["retryable"] is True
    for key in (None, "r"):  # The deadline is shorter than the store's timeout.
        assert (
            await empty_stack.call("thing.get", idempotency_key=key, deadline_ms=900)
        ).status == 200
    assert len(pay_skill.runs) == 1
    if fault_signal == signal.SIGKILL:
        valkey.stop()
        valkey.start()
    valkey.process.send_signal(signal.SIGCONT)
    await wait_until(is_write_successful)
    assert len(pay_skill.runs) == 2
