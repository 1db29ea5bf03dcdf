"""Tests that one API key's calls succeed while another key saturates a shared resource."""

import asyncio
import threading

import numpy as np
import pytest
from aiohttp import web

from executor_svc.runtime import concurrency_limiter, dispatcher
from router_svc.config import Config
from router_svc.http_client import call_sender
from router_svc.resilience import shedding
from router_svc.routing.retrieval import embedding_cache
from router_svc.routing.retrieval.encoder import Encoder
from skillway import skill
from tests.support.stack import wait_until


@pytest.fixture
async def blocking_upstream(empty_stack):
    """Yield an upstream that blocks each request with `?hold` until `release` is set."""
    await empty_stack.add_registry()
    upstream = await empty_stack.add_upstream()
    upstream.release = asyncio.Event()

    async def handle_request(request):
        if "hold" in request.query:
            await upstream.release.wait()
        return web.json_response({})

    upstream.respond = handle_request
    await empty_stack.publish(
        upstream.make_manifest(policy={"circuitBreakerThreshold": 0.5}),
        upstream.make_manifest("other.get"),
    )
    upstream.other_key = await empty_stack.create_key("other", "*")
    yield upstream
    upstream.release.set()


def start_calls(stack, count, name="thing.get", **options):
    return asyncio.gather(*(stack.call(name, {"hold": 1}, **options) for _ in range(count)))


async def test_other_key_succeeds_at_in_flight_limit(empty_stack, blocking_upstream):
    await empty_stack.add_router(config=Config(max_in_flight=8))
    blocked_calls = asyncio.gather(
        start_calls(empty_stack, 4), start_calls(empty_stack, 4, "other.get")
    )
    await wait_until(lambda: len(blocking_upstream.requests) == 8)
    assert (await empty_stack.get("/v1/skills")).code == (503, "UNAVAILABLE")
    assert (await empty_stack.call("thing.get", key=blocking_upstream.other_key)).status == 200
    blocking_upstream.release.set()
    await blocked_calls


async def test_rejected_flood_does_not_open_the_breaker(empty_stack, blocking_upstream):
    await empty_stack.add_router(config=Config(max_in_flight=8))
    blocked_calls = start_calls(empty_stack, 4)
    await wait_until(lambda: len(blocking_upstream.requests) == 4)
    assert {(await empty_stack.call("thing.get")).status for _ in range(25)} == {503}
    assert (await empty_stack.call("thing.get", key=blocking_upstream.other_key)).status == 200
    blocking_upstream.release.set()
    await blocked_calls


async def test_other_key_succeeds_at_upstream_connection_limit(
    empty_stack, blocking_upstream, monkeypatch
):
    monkeypatch.setattr(call_sender, "CONNECTIONS_PER_HOST", 4)
    await empty_stack.add_router()
    blocked_calls = start_calls(empty_stack, 20)
    await wait_until(lambda: len(blocking_upstream.requests) == 4)
    assert (await empty_stack.call("thing.get", key=blocking_upstream.other_key)).status == 200
    assert len(blocking_upstream.requests) == 5
    blocking_upstream.release.set()
    assert {response.status for response in await blocked_calls} == {200}


async def test_chunked_bodies_count_only_the_bytes_that_arrived(empty_stack, blocking_upstream):
    await empty_stack.add_router()

    async def generate_body():
        yield b'{"arguments": {"hold": 1}}'

    blocked_calls = asyncio.gather(
        *(
            empty_stack.request("POST", "/v1/call/thing.get", data=generate_body())
            for _ in range(80)
        )
    )
    await wait_until(lambda: len(blocking_upstream.requests) == 80)
    blocking_upstream.release.set()
    assert {response.status for response in await blocked_calls} == {200}


async def test_other_key_succeeds_at_body_capacity_limit(
    empty_stack, blocking_upstream, monkeypatch
):
    monkeypatch.setattr(shedding, "BODY_CAPACITY_BYTES", 100_000)
    await empty_stack.add_router()
    context = {"padding": "x" * 24_000}
    blocked_calls = start_calls(empty_stack, 4, context=context)
    await wait_until(lambda: len(blocking_upstream.requests) == 4)
    assert (await empty_stack.call("thing.get", context=context)).code == (503, "UNAVAILABLE")
    response = await empty_stack.call("thing.get", key=blocking_upstream.other_key, context=context)
    assert response.status == 200
    blocking_upstream.release.set()
    await blocked_calls
    assert (await empty_stack.call("thing.get", context=context)).status == 200


class SlowModel:
    name = "slow"
    concurrency = 1

    def __init__(self):
        self.texts = []

    async def embed(self, texts):
        self.texts += texts
        await asyncio.sleep(0.02)
        return [np.random.default_rng(list(text.encode())).normal(size=8) for text in texts]


async def test_encoder_queue_is_fair_and_does_not_degrade_routing(
    empty_stack, blocking_upstream, monkeypatch
):
    model = SlowModel()

    async def load_encoder():
        return Encoder(model)

    monkeypatch.setattr("router_svc.routing.retrieval.model_loader.load_encoder", load_encoder)
    monkeypatch.setattr(embedding_cache, "SENTENCE_TIMEOUT_SECONDS", 1.0)
    await empty_stack.add_router(keywords_only=False)
    await empty_stack.get("/v1/skills?query=start")
    concurrent_searches = asyncio.gather(
        *(empty_stack.get("/v1/skills?query=flood") for _ in range(70))
    )
    await wait_until(lambda: model.texts.count("flood") >= 3)
    assert (
        await empty_stack.get("/v1/skills?query=quiet", key=blocking_upstream.other_key)
    ).status == 200
    await concurrent_searches
    assert model.texts[model.texts.index("quiet") :].count("flood") > 20
    assert model.texts.count("flood") == 70
    assert (await empty_stack.get_metrics())["skillway_routing_degraded{}"] == 0


@pytest.fixture
def make_blocking_skill():
    """Yield a factory of synchronous skills that block, if `hold` is set, until `release`."""
    release = threading.Event()
    running = []

    def make_skill(**options):
        @skill("thing.get", version="1.0.0", effect="read", **options)
        def count_blocked_calls(hold: int = 0) -> int:
            """Return the number of calls that are blocked."""
            if hold:
                running.append(1)
                release.wait()
                running.pop()
            return len(running)

        return count_blocked_calls

    make_skill.release = release
    make_skill.running = running
    yield make_skill
    release.set()


async def test_other_key_succeeds_at_executor_thread_limit(stack, make_blocking_skill, monkeypatch):
    monkeypatch.setattr(dispatcher, "THREAD_CONCURRENCY", 4)
    await stack.add_executor(make_blocking_skill())
    other_key = await stack.create_key("other", "*")
    blocked_calls = start_calls(stack, 4)
    await wait_until(lambda: len(make_blocking_skill.running) == 4)
    assert (await stack.call("thing.get")).code == (503, "UNAVAILABLE")
    assert (await stack.call("thing.get", key=other_key)).body["result"] == 4
    make_blocking_skill.release.set()
    await blocked_calls


async def test_declared_concurrency_queues_another_callers_call(stack, make_blocking_skill):
    executor = await stack.add_executor(make_blocking_skill(concurrency=1))
    other_key = await stack.create_key("other", "*")
    blocked_calls = start_calls(stack, 1)
    await wait_until(lambda: make_blocking_skill.running)
    assert (await stack.call("thing.get", key=other_key, deadline_ms=100)).status == 504

    async def has_in_flight(count):
        return (await stack.get_metrics(executor))["skillway_executor_in_flight{}"] == count

    await wait_until(lambda: has_in_flight(1))
    queued = asyncio.ensure_future(stack.call("thing.get", key=other_key))
    await wait_until(lambda: has_in_flight(2))
    make_blocking_skill.release.set()
    assert (await queued).body["result"] == 0
    await blocked_calls


async def test_executor_recovers_from_hung_calls(stack, make_blocking_skill, monkeypatch):
    monkeypatch.setattr(dispatcher, "THREAD_CONCURRENCY", 4)
    monkeypatch.setattr(concurrency_limiter, "OVERDUE_SECONDS", 0)
    await stack.add_executor(make_blocking_skill())
    assert (await stack.call("thing.get")).status == 200
    await start_calls(stack, 4, deadline_ms=500)

    async def get_call_result():
        return (await stack.call("thing.get")).body.get("result")

    assert await wait_until(get_call_result) == 4
    make_blocking_skill.release.set()


async def test_liveness_fails_while_hung_calls_hold_a_declared_limit(
    stack, make_blocking_skill, monkeypatch
):
    monkeypatch.setattr(dispatcher, "HUNG_READ_SECONDS", 0)
    executor = await stack.add_executor(make_blocking_skill(concurrency=2))

    async def has_liveness_status(expected):
        async with stack.http.get(f"{executor.admin_url}/healthz") as response:
            return response.status == expected

    assert (await stack.call("thing.get")).status == 200
    await start_calls(stack, 1, deadline_ms=500)
    assert await has_liveness_status(200)
    await start_calls(stack, 1, deadline_ms=500)
    await wait_until(lambda: has_liveness_status(503))
    make_blocking_skill.release.set()
    await wait_until(lambda: has_liveness_status(200))


async def test_two_subjects_do_not_exclude_another_key_from_one_slot(stack, make_blocking_skill):
    await stack.add_executor(make_blocking_skill(concurrency=1))
    other_key = await stack.create_key("other", "*")
    blocked_calls = start_calls(stack, 1, headers={"Skillway-Subject": "u1"})
    await wait_until(lambda: make_blocking_skill.running)
    second_subject = {"Skillway-Subject": "u2"}
    queued_call = await stack.call("thing.get", headers=second_subject, **{"async": True})
    other_call = await stack.call("thing.get", key=other_key, **{"async": True})
    await stack.request("DELETE", f"/v1/jobs/{queued_call.body['job_id']}", headers=second_subject)
    await stack.wait_for_job_status(queued_call.body["job_id"], "cancelled", headers=second_subject)
    make_blocking_skill.release.set()
    await stack.wait_for_job_status(other_call.body["job_id"], "succeeded", key=other_key)
    await blocked_calls
