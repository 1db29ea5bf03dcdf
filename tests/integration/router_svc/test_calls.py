"""Tests of the call pipeline through the HTTP API."""

import asyncio
import json

import pytest
from aiohttp import web

from skillway.registry.v1.access_pb2 import RevokeKeyRequest
from tests.support.stack import make_input_schema, wait_until


async def test_object_result_gains_gateway_key(stack, upstream):
    await stack.publish(upstream.make_manifest())
    status, body, _ = await stack.call("thing.get")
    gateway = body.pop("_gateway")
    assert status == 200
    assert body == {"count": 1}
    assert set(gateway) == {"skill", "version", "trace_id", "latency_ms", "tokens"}
    assert gateway["skill"] == "thing.get"
    assert gateway["version"] == "1.0.0"
    assert gateway["tokens"] == 3


@pytest.mark.parametrize("result", [[1], "text", None, {"_gateway": {"skill": "forged"}}])
async def test_non_object_or_reserved_key_result_is_wrapped(stack, upstream, result):
    upstream.respond = lambda _: web.json_response(result)
    await stack.publish(upstream.make_manifest())
    body = (await stack.call("thing.get")).body
    assert body["result"] == result
    assert body["_gateway"]["skill"] == "thing.get"


async def test_missing_or_invalid_key_returns_401(stack, upstream):
    await stack.publish(upstream.make_manifest())
    for key in (None, "guess"):
        for response in (
            await stack.call("thing.get", key=key),
            await stack.route("thing", key=key),
            await stack.get("/v1/skills", key=key),
        ):
            assert response.code == (401, "UNAUTHENTICATED")
            assert "Authorization" in response.error["message"]
    assert upstream.requests == []


async def test_key_is_valid_within_scopes_until_revoked(stack, upstream):
    await stack.publish(
        upstream.make_manifest("order.get"),
        upstream.make_manifest("pay", policy={"authScope": "bank"}),
    )
    key = await stack.create_key("agent", "order.*", "pay")
    assert (await stack.call("order.get", key=key)).status == 200
    rejected = await stack.call("pay", key=key)
    assert rejected.code == (403, "FORBIDDEN")
    assert "scope bank" in rejected.error["message"]
    await stack.admin.send(RevokeKeyRequest(name="agent"))
    assert (await stack.call("order.get", key=key)).status == 401


async def test_forbidden_skill_name_is_not_disclosed(stack, upstream):
    await stack.publish(upstream.make_manifest("order.get"), upstream.make_manifest("order.got"))
    key = await stack.create_key("agent", "order.get")
    misspelled_call = await stack.call("order.gt", key=key)
    assert misspelled_call.status == 404
    assert misspelled_call.error["message"].endswith("(did you mean order.get?).")
    for response in (
        await stack.get("/v1/skills", key=key),
        await stack.get("/v1/skills?query=order.got", key=key),
        await stack.route("order got", key=key),
    ):
        assert "order.got" not in json.dumps(response.body)


async def test_all_invalid_arguments_are_reported_in_one_error(stack, upstream):
    schema = make_input_schema(
        "id", page_size={"maximum": 50}, day={"format": "date"}, by={"enum": ["a"]}
    )
    await stack.publish(
        upstream.make_manifest(inputSchema=schema | {"additionalProperties": False})
    )
    response = await stack.call("thing.get", {"page_size": 80, "day": "soon", "by": "b", "idd": 1})
    assert response.code == (400, "INVALID_PARAMETER")
    assert response.body["success"] is False
    assert set(response.error["message"].split("; ")) == {
        *("page_size is 80", "the maximum is 50", 'day is "soon"', "it must be a valid date"),
        *('by is "b"', 'it must be one of "a"', "id is required (you sent idd)"),
        "idd is not a known field (did you mean id?)",
    }
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_message"),
    [
        (b"{", 400, "The body is not valid JSON"),
        (b"[]", 400, "The body is []; it must be an object"),
        (b'{"argumnts": {}}', 400, "argumnts is not a known key (did you mean arguments?)"),
        (b'{"arguments": "{}"}', 400, 'arguments is "{}"; it must be an object'),
        (b'{"deadline_ms": 0}', 400, "deadline_ms is 0; the minimum is 1"),
        (b'{"arguments": {"a": ' + b"[" * 70 + b"]" * 70 + b"}}", 400, "nests deeper than 64"),
        (b" " * (2**20 + 1), 413, "The body exceeds"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_invalid_body_is_rejected_before_execution(
    stack, upstream, body, expected_status, expected_message
):
    await stack.publish(upstream.make_manifest())
    response = await stack.request("POST", "/v1/call/thing.get", data=body)
    assert response.status == expected_status
    assert expected_message in response.error["message"]
    assert upstream.requests == []


async def test_unknown_path_or_method_returns_standard_error(stack):
    assert (await stack.get("/nothing")).code == (404, "NOT_FOUND")
    assert (await stack.get("/v1/route")).code == (405, "METHOD_NOT_ALLOWED")


async def test_bound_argument_is_hidden_and_cannot_be_overridden(stack, upstream):
    bindings = {"user": "caller.subject"}
    await stack.publish(
        upstream.make_manifest(inputSchema=make_input_schema("user"), bindings=bindings)
    )
    agent_key = await stack.create_key("agent", "thing.*")
    frontend_key = await stack.create_key("f", "thing.*", "act-for-users")
    await stack.call("thing.get", {"user": "other"}, key=agent_key)
    await stack.call("thing.get", key=frontend_key, headers={"Skillway-Subject": "u7"})
    rejected = await stack.call("thing.get", key=agent_key, headers={"Skillway-Subject": "u7"})
    assert rejected.status == 403
    assert [request.target for request in upstream.requests] == ["/?user=agent", "/?user=u7"]
    assert "user" not in json.dumps((await stack.get("/v1/skills/thing.get")).body)


async def test_result_violating_output_schema_returns_502(stack, upstream):
    await stack.publish(upstream.make_manifest(outputSchema=make_input_schema("name")))
    assert (await stack.call("thing.get")).code == (502, "INVALID_RESULT")


async def test_draft_version_is_not_callable_or_listed(stack, upstream):
    await stack.publish(upstream.make_manifest(), activate=False)
    assert (await stack.call("thing.get", key=await stack.create_key("agent", "*"))).status == 404
    assert (await stack.get("/v1/skills")).body == {"skills": []}


async def test_skill_listing_paginates_in_name_order(stack, upstream):
    await stack.publish(*(upstream.make_manifest(name) for name in "cab"))
    first_page = (await stack.get("/v1/skills?limit=2")).body
    second_page = (await stack.get(f"/v1/skills?limit=2&cursor={first_page['next_cursor']}")).body
    assert [skill["name"] for skill in first_page["skills"] + second_page["skills"]] == [
        "a",
        "b",
        "c",
    ]
    assert "next_cursor" not in second_page
    assert (await stack.get("/v1/skills?limit=x")).status == 400


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
async def test_idempotency_key_executes_once_across_routers(empty_stack, valkey, backend, tmp_path):
    await empty_stack.add_registry()
    routers = [
        await empty_stack.add_router(redis=valkey.url if backend == "redis" else None)
        for _ in range(2)
    ]
    upstream = await empty_stack.add_upstream()
    release = asyncio.Event()

    async def respond_after_release(_):
        await release.wait()
        return web.json_response({"count": len(upstream.requests)})

    def call_pay(router, amount=1, **options):
        return empty_stack.call(
            "pay", {"n": amount}, idempotency_key=tmp_path.name, router=router, **options
        )

    upstream.respond = respond_after_release
    await empty_stack.publish(upstream.make_manifest("pay", "POST"))
    tasks = [asyncio.create_task(call_pay(router)) for router in routers * 4]
    await wait_until(lambda: sum(task.done() for task in tasks) == 7)
    release.set()
    assert sorted(response.status for response in await asyncio.gather(*tasks)) == [200] + [409] * 7
    for router in routers:
        replay = (await call_pay(router)).body
        assert replay["count"] == 1
        assert replay["_gateway"]["repeated"] is True
    assert (await call_pay(routers[0], 2)).code == (422, "KEY_REUSED")
    assert (await call_pay(routers[0], key=await empty_stack.create_key("other", "*"))).body[
        "count"
    ] == 2
