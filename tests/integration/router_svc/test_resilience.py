"""Tests of rate limits, budgets, caching, the circuit breaker and load shedding."""

import asyncio
import math
import secrets
import signal
import time

import pytest
from aiohttp import web
from redis.asyncio import Redis

from router_svc.config import Config, Limits
from router_svc.resilience import breaker
from skillway.registry.v1.lifecycle_pb2 import OverrideRequest, RetireRequest
from tests.support.processes import Valkey
from tests.support.stack import make_input_schema, wait_until


@pytest.fixture
def start_two_routers(empty_stack, tmp_path):
    """Return a function that starts two routers with a shared Valkey server, and an upstream."""

    async def start_routers(config=Config()):  # noqa: B008
        empty_stack.valkey = empty_stack.enter_context(Valkey(tmp_path))
        await empty_stack.add_registry()
        empty_stack.routers = [
            await empty_stack.add_router(redis=empty_stack.valkey.url, config=config)
            for _ in range(2)
        ]
        return empty_stack, await empty_stack.add_upstream()

    return start_routers


async def collect_statuses(stack, call_count, name="thing.get", **options):
    """Call the skill `call_count` times, alternating between routers, and return the statuses."""
    return [
        (await stack.call(name, router=stack.routers[index % 2], **options)).status
        for index in range(call_count)
    ]


@pytest.mark.parametrize("limit_scope", ["skill", "caller"])
async def test_rate_limit_applies_across_routers_with_few_round_trips(
    start_two_routers, limit_scope
):
    calls_per_second = 200
    duration_seconds = 4
    stack, upstream = await start_two_routers(
        Config(limits=Limits(calls_per_second if limit_scope == "caller" else None))
    )
    await stack.publish(
        upstream.make_manifest(
            policy={"rateLimit": calls_per_second} if limit_scope == "skill" else {}
        )
    )
    deadline = time.monotonic() + duration_seconds

    async def generate_load(router):
        while time.monotonic() < deadline:
            if (await stack.call("thing.get", router=router)).status == 429:
                await asyncio.sleep(0.005)

    await asyncio.gather(*map(generate_load, stack.routers * 4))
    # The offered load depends on the CPU, so test_rate_limiter.py checks the exact rate.
    window_count = math.ceil(time.monotonic() - deadline + duration_seconds)
    assert calls_per_second < len(upstream.requests) <= calls_per_second * window_count
    async with Redis.from_url(stack.valkey.url) as redis:
        command_stats = await redis.info("commandstats")
    round_trip_count = (
        command_stats["cmdstat_eval"]["calls"] + command_stats["cmdstat_set"]["calls"]
    )
    assert round_trip_count < len(upstream.requests) / 5


async def test_call_succeeds_after_retry_after_delay(start_two_routers):
    stack, upstream = await start_two_routers()
    await stack.publish(upstream.make_manifest(policy={"rateLimit": 0.4}))
    assert await collect_statuses(stack, 3) == [200, 429, 429]
    rejected = await stack.call("thing.get", router=stack.routers[1])
    assert rejected.error["code"] == "RATE_LIMITED"
    assert rejected.error["retryable"] is True
    await asyncio.sleep(int(rejected.headers["Retry-After"]))
    assert await collect_statuses(stack, 2) == [200, 429]


async def test_rate_limit_is_per_caller_and_depends_on_tier(start_two_routers):
    stack, upstream = await start_two_routers(Config(limits=Limits(0.01), tiers={"vip": Limits()}))
    await stack.publish(upstream.make_manifest())
    assert await collect_statuses(stack, 2, context={"tier": "vip"}) == [200, 429]
    assert (await stack.route("anything")).status == 429
    response = await stack.route("thing get", headers={"Skillway-Subject": "u2"})
    assert response.body["outcome"] == "call"
    assert (
        await collect_statuses(stack, 3, key=await stack.create_key("k", "*", tier="vip"))
        == [200] * 3
    )


async def test_overridden_rate_limit_applies_locally_without_shared_state(start_two_routers):
    stack, upstream = await start_two_routers()
    await stack.publish(upstream.make_manifest())
    await stack.admin.send(OverrideRequest(name="thing.get", rate_limit=0.01))
    stack.valkey.stop(signal.SIGKILL)
    assert await collect_statuses(stack, 4) == [200, 200, 429, 429]


async def test_exhausted_daily_or_conversation_budget_rejects_calls(start_two_routers):
    stack, upstream = await start_two_routers(
        Config(limits=Limits(daily_tokens=15, conversation_tokens=6))
    )
    await stack.publish(upstream.make_manifest())
    assert await collect_statuses(stack, 3, conversation_id="c1") == [200, 200, 403]
    assert await collect_statuses(stack, 2, conversation_id="c2") == [200, 200]
    assert await collect_statuses(stack, 2) == [200, 429]
    rejected = await stack.call("thing.get")
    assert int(rejected.headers["Retry-After"]) == pytest.approx(
        86_400 - time.time() % 86_400, abs=5
    )
    other_subject = {"Skillway-Subject": "u2"}
    assert await collect_statuses(stack, 1, conversation_id="c1", headers=other_subject) == [200]
    assert (await stack.get("/v1/skills/thing.get")).body["tokens"] == 3


async def test_result_pages_count_against_conversation_budget(start_two_routers):
    stack, upstream = await start_two_routers(Config(limits=Limits(conversation_tokens=300)))
    upstream.respond = lambda _: web.json_response("x" * 9000)
    await stack.publish(upstream.make_manifest())
    first_page = await stack.call("thing.get", conversation_id="c", max_output_characters=1200)
    second_page = await stack.get(first_page.body["_gateway"]["more"])
    assert (await stack.get(second_page.body["_gateway"]["more"])).code == (
        403,
        "CONVERSATION_SPENT",
    )


async def test_retry_does_not_restore_declined_confirmation(stack, upstream):
    await stack.publish(upstream.make_manifest("garden.water", "POST"))
    resume = (await stack.route("water the garden", idempotency_key="k")).body["resume"]
    await stack.route(resume=resume, confirm=False)
    await stack.route("water the garden", idempotency_key="k")
    assert (await stack.route(resume=resume, confirm=True)).status == 404


async def test_cache_stores_only_successful_cacheable_reads_per_caller(start_two_routers):
    stack, upstream = await start_two_routers()
    await stack.publish(
        upstream.make_manifest(policy={"cacheSeconds": 60}), upstream.make_manifest("plain")
    )
    await stack.call("thing.get")
    cache_hit = (await stack.call("thing.get", router=stack.routers[1])).body
    assert cache_hit["count"] == 1
    assert cache_hit["_gateway"]["cached"] is True
    await stack.call("thing.get", {"other": 1})
    await stack.call("thing.get", headers={"Skillway-Subject": "u2"})
    await collect_statuses(stack, 2, "plain")
    assert len(upstream.requests) == 5
    upstream.respond = lambda _: web.Response(status=404)
    await collect_statuses(stack, 2, arguments={"fails": 1})
    assert len(upstream.requests) == 7


async def test_caching_starts_after_conversation_token_threshold(start_two_routers):
    stack, upstream = await start_two_routers()
    await stack.publish(upstream.make_manifest(policy={"cacheSeconds": 60, "cacheAfterTokens": 6}))
    responses = [(await stack.call("thing.get", conversation_id="c")).body for _ in range(5)]
    assert [response["count"] for response in responses] == [1, 2, 3, 3, 3]
    assert (await stack.call("thing.get", conversation_id="new")).body["count"] == 4


async def test_breaker_opens_only_on_server_errors_and_closes_after_probe(
    stack, upstream, monkeypatch
):
    async def collect_call_statuses(call_count):
        return [(await stack.call("thing.get")).status for _ in range(call_count)]

    async def is_breaker_closed():
        return await collect_call_statuses(1) == [200]

    status = 409
    upstream.respond = lambda _: web.json_response({}, status=status)
    await stack.publish(upstream.make_manifest(policy={"circuitBreakerThreshold": 0.5}))
    monkeypatch.setattr(breaker, "OPEN_SECONDS", 2)
    assert set(await collect_call_statuses(25)) == {400}
    status = 500
    assert await collect_call_statuses(30) == [502] * 25 + [503] * 5
    assert (await stack.call("thing.get")).headers["Retry-After"] in ("1", "2")
    status = 200
    await wait_until(is_breaker_closed)
    assert await collect_call_statuses(5) == [200] * 5
    assert len(upstream.requests) == 56


async def test_overloaded_router_sheds_load_and_slow_skill_cannot_exhaust_it(empty_stack):
    async def respond_after_release(request):
        if request.path != "/quick":
            await release.wait()
        return web.json_response({})

    await empty_stack.add_registry()
    await empty_stack.add_router(config=Config(max_in_flight=8))
    upstream = await empty_stack.add_upstream()
    release = asyncio.Event()
    upstream.respond = respond_after_release
    await empty_stack.publish(
        *(upstream.make_manifest(name, path=f"/{name}") for name in ("a", "b", "quick"))
    )
    calls = [asyncio.create_task(empty_stack.call("a")) for _ in range(10)]
    await wait_until(lambda: sum(task.done() for task in calls) == 6)
    assert (await empty_stack.call("quick")).status == 200
    calls += [asyncio.create_task(empty_stack.call("b")) for _ in range(4)]
    await wait_until(lambda: len(upstream.requests) == 9)
    rejected = await empty_stack.call("quick")
    assert rejected.status == 503
    assert rejected.error["message"] == "The gateway is overloaded."
    release.set()
    assert [response.status for response in await asyncio.gather(*calls)].count(200) == 8
    assert (await empty_stack.call("quick")).status == 200


async def test_retry_returns_original_outcome_after_rollout(start_two_routers):
    stack, upstream = await start_two_routers()
    await stack.publish(upstream.make_manifest(method="POST", output={"fields": ["count"]}))
    await stack.call("thing.get", idempotency_key="k")
    await stack.publish(
        upstream.make_manifest(method="POST", version="1.1.0"), upstream.make_manifest("other")
    )
    await stack.admin.send(RetireRequest(name="thing.get", version="1.0.0", event="disable"))
    replay = (await stack.call("thing.get", idempotency_key="k", router=stack.routers[1])).body
    assert replay["count"] == 1
    assert replay["_gateway"]["version"] == "1.0.0"
    assert (await stack.call("other", idempotency_key="k")).status == 422


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_retried_route_request_reuses_original_decision(start_two_routers, method):
    stack, upstream = await start_two_routers()
    text = "look at the garden"
    idempotency_key = secrets.token_hex(4)
    await stack.publish(
        upstream.make_manifest("garden.look", method, inputSchema=make_input_schema())
    )
    first_response = (await stack.route(text, idempotency_key=idempotency_key)).body
    await stack.publish(upstream.make_manifest("better", intent={"examples": [text] * 3}))
    assert (await stack.route(text, dry_run=True)).body["skill"] == "better"
    replay = (
        await stack.route(text, idempotency_key=idempotency_key, router=stack.routers[1])
    ).body
    assert replay["skill"] == "garden.look"
    assert replay.get("resume") == first_response.get("resume")
    assert len(upstream.requests) == (method == "GET")
    assert (await stack.route("something else", idempotency_key=idempotency_key)).status == 422
