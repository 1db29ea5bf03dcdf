"""Tests that one client cannot fill the shared state that all clients' writes depend on."""

import asyncio
import secrets

import pytest
from aiohttp import web
from redis.asyncio import Redis

from tests.support.processes import Valkey

STORE_BYTES = 32 << 20
RESULT_BYTES = 1 << 20
UNPAGED = {"maxOutputCharacters": 2 * RESULT_BYTES}


@pytest.fixture
async def small_store(empty_stack, tmp_path):
    """Yield an upstream with large results, behind a router whose Valkey holds STORE_BYTES."""
    with Valkey(tmp_path, "--maxmemory", STORE_BYTES) as valkey:
        await empty_stack.add_registry()
        router = await empty_stack.add_router(redis=valkey.url)
        upstream = await empty_stack.add_upstream()
        upstream.valkey_url = valkey.url
        upstream.respond = lambda request: web.json_response(
            {"text": secrets.token_hex(RESULT_BYTES // 2 if "large" in request.path else 8)}
        )
        intent = {"examples": ["cancel my order"], "actions": ["cancel"]}
        await empty_stack.publish(
            upstream.make_manifest("large.read", path="/large", output=UNPAGED),
            upstream.make_manifest("large.paged", path="/large"),
            upstream.make_manifest("large.write", "POST", "/large", output=UNPAGED),
            upstream.make_manifest(
                "order.cancel", "POST", intent=intent, description="Cancel an order."
            ),
        )
        upstream.other_key = await empty_stack.create_key("other", "*")
        yield upstream
        await router.stop()


async def assert_other_client_can_write(stack, upstream):
    for _ in range(2):
        response = await stack.call("order.cancel", key=upstream.other_key, idempotency_key="k")
    assert response.body["_gateway"]["repeated"]
    async with Redis.from_url(upstream.valkey_url) as client:
        assert "errorstat_OOM" not in await client.info("errorstats")


@pytest.mark.parametrize("skill", ["large.read", "large.paged"])
async def test_reads_over_quota_succeed_and_are_not_stored(empty_stack, small_store, skill):
    for index in range(40):
        assert (await empty_stack.call(skill, idempotency_key=str(index))).status == 200
    replays = [await empty_stack.call(skill, idempotency_key=str(index)) for index in range(20)]
    assert 0 < sum("repeated" in replay.body["_gateway"] for replay in replays) < 20
    assert (await empty_stack.call("order.cancel")).status == 200
    await assert_other_client_can_write(empty_stack, small_store)


async def test_writes_over_quota_are_rejected_before_execution(empty_stack, small_store):
    responses = [
        await empty_stack.call("large.write", headers={"Skillway-Subject": f"u{index}"})
        for index in range(40)
    ]
    success_count = sum(response.status == 200 for response in responses)
    assert success_count >= 12
    assert {response.status for response in responses} == {200, 429}
    assert len(small_store.requests) == success_count
    await assert_other_client_can_write(empty_stack, small_store)


async def test_burst_of_large_writes_stores_every_invocation_record(empty_stack, small_store):
    release = asyncio.Event()
    original_handler = small_store.respond
    write_count = 40

    async def respond_when_all_have_arrived(request):
        if len(small_store.requests) >= write_count:
            release.set()
        await release.wait()
        return original_handler(request)

    small_store.respond = respond_when_all_have_arrived
    keys = list(map(str, range(write_count)))
    responses = await asyncio.gather(
        *(empty_stack.call("large.write", idempotency_key=key) for key in keys)
    )
    assert {response.status for response in responses} == {200}
    replays = [await empty_stack.call("large.write", idempotency_key=key) for key in keys]
    assert {replay.body.get("error", {}).get("code") for replay in replays} == {
        None,
        "INVALID_RESULT",
    }
    assert len(small_store.requests) == write_count
    await assert_other_client_can_write(empty_stack, small_store)


async def test_route_requests_with_large_contexts_are_limited_by_quota(empty_stack, small_store):
    context = {"padding": "x" * 900_000}
    responses = [
        await empty_stack.route("cancel my order", context=context, idempotency_key=str(index))
        for index in range(30)
    ]
    assert {response.status for response in responses} == {200, 429}
    await assert_other_client_can_write(empty_stack, small_store)
