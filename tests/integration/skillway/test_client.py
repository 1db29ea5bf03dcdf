"""`Client` and `AsyncClient` against a real router and against a faulty mock server."""

import asyncio
import json
import time
from functools import partial

import pytest
from aiohttp import web

import skillway
from skillway import AsyncClient, Client, Context, skill
from skillway.clients import protocol
from tests.support.processes import ADMIN_KEY, find_free_ports
from tests.support.stack import make_input_schema


class ThreadedClient:
    """An adapter that runs `Client` methods in a thread, to give the `AsyncClient` interface."""

    def __init__(self, *args, **kwargs):
        self._client = Client(*args, **kwargs)

    def __getattr__(self, name):
        return partial(asyncio.to_thread, getattr(self._client, name))


@pytest.fixture(params=[ThreadedClient, AsyncClient])
def create_client(request, stack, monkeypatch):
    def create_client(url=None, api_key=ADMIN_KEY, **options):
        client = request.param(url or stack.router.address, api_key, **options)
        stack.push_async_callback(client.close)
        return client

    monkeypatch.setattr(protocol, "INITIAL_RETRY_DELAY_SECONDS", 0.01)
    return create_client


def collect_idempotency_keys(upstream):
    return {json.loads(request.body)["idempotency_key"] for request in upstream.requests}


async def test_call_search_route_and_confirm_return_router_results(stack, upstream, create_client):
    await stack.publish(
        upstream.make_manifest("order.track", policy={"cacheSeconds": 60}),
        upstream.make_manifest("order.cancel", "POST", intent={"examples": ["cancel my order"]}),
    )
    client = create_client(subject="安")
    await client.call("order.track", {"id": 9223372036854775809})
    assert (await client.call("order.track", {"id": 9223372036854775809}))["_gateway"]["cached"]
    [request] = upstream.requests
    assert request.target == "/?id=9223372036854775809"
    assert request.headers["Skillway-Subject"] == "%E5%AE%89"
    assert (await client.search("cancel & more"))[0].name == "order.cancel"
    confirmation = await client.route("cancel my order", conversation_id="c")
    assert confirmation.outcome == "confirm"
    assert confirmation.skill == "order.cancel"
    assert confirmation.job_id is None
    assert (await client.confirm(confirmation)).result["count"] == 2
    confirmation = await client.route("cancel my order")
    assert (await client.confirm(confirmation, False)).outcome == "no_match"


async def test_job_returns_result_reports_progress_and_can_be_cancelled(stack, create_client):
    @skill("work", version="1.0.0", effect="read", policy={"async": True}, examples=["work"])
    async def run_job(ctx: Context, seconds: float = 0) -> int:
        """Report progress, sleep for `seconds` and return 7."""
        ctx.progress(50)
        await asyncio.sleep(seconds)
        return 7

    await stack.add_executor(run_job)
    client = create_client()
    progress_updates = []
    assert (await client.call("work"))["result"] == 7
    assert (await client.wait((await client.route("work")).job_id))["result"] == 7
    job = await client.start("work", {"seconds": 60})
    with pytest.raises(skillway.OutcomeUnknownError, match="still running"):
        await client.wait(job, timeout=1, on_progress=progress_updates.append)
    assert progress_updates == [skillway.Progress(50)]
    assert (await client.cancel(job)).status == "cancelled"
    with pytest.raises(skillway.RefusedError, match="was cancelled"):
        await client.wait(job.job_id)


async def test_error_responses_raise_typed_exceptions(stack, upstream, create_client):
    upstream.respond = lambda _: web.Response(status=500)
    await stack.publish(upstream.make_manifest("pay", "POST"))
    for error_type, api_key, skill_name, options in [
        (skillway.NotFoundError, ADMIN_KEY, "a/b?c", {}),
        (skillway.AccessError, "wrong", "pay", {}),
        (skillway.RequestError, ADMIN_KEY, "pay", {"deadline_ms": 0}),
        ((skillway.SkillFailedError, skillway.OutcomeUnknownError), ADMIN_KEY, "pay", {}),
    ]:
        with pytest.raises(error_type):
            await create_client(api_key=api_key).call(skill_name, **options)
    assert len(upstream.requests) == 1


def make_rate_limit_response(retry_after):
    error = {
        "code": "RATE_LIMITED",
        "message": "Slow down.",
        "next_step": "Wait.",
        "retryable": True,
    }
    return web.json_response({"error": error}, status=429, headers={"Retry-After": retry_after})


async def test_short_retry_after_is_retried_with_same_key_and_long_retry_after_raises(
    upstream, create_client
):
    request_times = []

    def handle_request(_):
        request_times.append(time.monotonic())
        return make_rate_limit_response("1" if len(request_times) == 1 else "7200")

    upstream.respond = handle_request
    with pytest.raises(skillway.LimitError) as raised:
        await create_client(upstream.url).call("pay")
    assert raised.value.retry_after == 7200
    assert request_times[1] - request_times[0] >= 1
    assert len(collect_idempotency_keys(upstream)) == 1


@pytest.mark.parametrize("fault", ["html_error_page", "disconnect"])
async def test_lost_response_reports_idempotency_key_after_three_retries(
    upstream, create_client, fault
):
    def handle_request(request):
        if fault == "disconnect":
            request.transport.close()
        return web.Response(status=502, text="<html>Bad gateway</html>")

    upstream.respond = handle_request
    with pytest.raises(skillway.OutcomeUnknownError) as raised:
        await create_client(upstream.url, retries=9).call("pay")
    [idempotency_key] = collect_idempotency_keys(upstream)
    assert len(upstream.requests) == 4
    assert idempotency_key in raised.value.next_step


@pytest.mark.parametrize("first_response", ["steps", "job"])
async def test_outage_after_write_started_is_not_retryable(upstream, create_client, first_response):
    def handle_request(_):
        error = {"code": "UNAVAILABLE", "message": "", "next_step": "", "retryable": True}
        if len(upstream.requests) == 1 and first_response == "job":
            return web.json_response({"job_id": "j"}, status=202)
        error["steps"] = {"pay": "done"} if len(upstream.requests) == 1 else {}
        return web.json_response({"error": error}, status=503)

    upstream.respond = handle_request
    with pytest.raises(skillway.OutcomeUnknownError) as raised:
        await create_client(upstream.url).call("pay")
    assert not raised.value.retryable
    if first_response == "job":
        assert raised.value.job_id == "j"
    else:
        assert raised.value.steps == {"pay": "done"}


async def test_reused_resume_token_executes_write_once(stack, upstream, create_client):
    policy = {"effect": "write", "confirm": False}
    await stack.publish(
        upstream.make_manifest(
            "order.cancel", "POST", inputSchema=make_input_schema("orderId"), policy=policy
        )
    )
    client = create_client()
    clarification = await client.route("cancel order")
    for _ in range(2):  # The client generates a new idempotency key for every request.
        assert (await client.route("88120345", resume=clarification.resume)).result["count"] == 1


async def test_unreachable_router_raises_unavailable_error(create_client):
    with pytest.raises(skillway.UnavailableError, match="No response from a router"):
        await create_client(f"http://127.0.0.1:{find_free_ports(1)[0]}").call("pay")
