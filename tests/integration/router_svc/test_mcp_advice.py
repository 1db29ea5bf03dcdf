"""Tests that the advice in an MCP response can be followed with the caller's listed tools."""

import asyncio
import json
import re
from functools import partial

import pytest
from aiohttp import web

from skillway.registry.v1.lifecycle_pb2 import RetireRequest
from tests.support.languages import CHINESE_HEADERS, assert_chinese
from tests.support.mcp_requests import call_tool, send_stateless_request
from tests.support.stack import make_input_schema, wait_until

LISTINGS = pytest.mark.parametrize("query", ["?tools=all", "?tools=meta"])


def get_payload(response):
    """Return the JSON in the text block of a tool's result."""
    return json.loads(response.body["result"]["content"][0]["text"])


async def list_tool_names(stack, query):
    response = await send_stateless_request(stack, "tools/list", query=query)
    return {tool["name"] for tool in response.body["result"]["tools"]}


@LISTINGS
async def test_responses_name_only_listed_tools(stack, upstream, query):
    upstream.respond = lambda _: web.Response(status=503)
    await stack.publish(
        upstream.make_manifest("order.get", inputSchema=make_input_schema("id")),
        upstream.make_manifest("order.old"),
    )
    await stack.publish(upstream.make_manifest("order.draft"), activate=False)
    await stack.admin.send(RetireRequest(name="order.old", version="1.0.0", event="disable"))
    tool_names = await list_tool_names(stack, query)
    calls = [
        ("order_get", {}),
        ("order_get", {"id": "1"}),
        ("order_old", {}),
        ("order_draft", {}),
        ("unknown", {}),
        ("skillway_call", {"skill": "unknown"}),
        ("skillway_route", {"text": "zzz qqq"}),
    ]
    for name, arguments in calls:
        for headers in ({}, CHINESE_HEADERS):
            response = await call_tool(stack, name, arguments, query=query, headers=headers)
            payload = response.error["data"] if "error" in response.body else get_payload(response)
            next_step = payload.get("error", payload)["next_step"]
            assert not re.search("/v1/|Retry-After", next_step), next_step
            assert set(re.findall("skillway_[a-z]+", next_step)) <= tool_names, next_step
            if headers:
                assert_chinese(next_step)


async def test_truncated_result_continues_with_listed_tool(stack, upstream):
    query = "?tools=meta"
    upstream.respond = lambda _: web.json_response({"lines": ["a line"] * 500})
    await stack.publish(upstream.make_manifest("a", output={"maxOutputCharacters": 600}))
    metadata = get_payload(await call_tool(stack, "a", query=query))["_gateway"]
    [tool_name] = re.findall("skillway_[a-z]+", metadata["next_step"])
    assert tool_name in await list_tool_names(stack, query)
    assert "/v1/" not in metadata["more"]
    assert get_payload(await call_tool(stack, tool_name, {"page": metadata["more"]}))["lines"]


async def test_timed_out_write_is_polled_with_listed_tool(stack, upstream):
    is_released = asyncio.Event()

    async def respond_after_release(request):
        await is_released.wait()
        return web.json_response({})

    upstream.respond = respond_after_release
    manifest = upstream.make_manifest("order.pay", "POST")
    manifest["endpoint"]["timeoutMs"] = 300
    await stack.publish(manifest)
    error = get_payload(await call_tool(stack, "order_pay", query="?tools=meta"))["error"]
    is_released.set()
    assert f"call skillway_job with job_id {error['job_id']}" in error["next_step"]
    assert "skillway_job" in await list_tool_names(stack, "?tools=meta")

    async def is_finished():
        job = get_payload(await call_tool(stack, "skillway_job", {"job_id": error["job_id"]}))
        return job["status"] != "running"

    await wait_until(is_finished)


async def test_stored_failure_is_rendered_by_transport_that_replays_it(stack, upstream):
    def drop_connection(request):
        request.transport.abort()
        return web.Response()

    upstream.respond = drop_connection
    await stack.publish(upstream.make_manifest("order.pay", "POST"))
    arguments = {"idempotency_key": "k"}
    first = get_payload(await call_tool(stack, "order_pay", arguments))["error"]
    rest_replay = (await stack.call("order.pay", arguments)).error
    mcp_replay = get_payload(await call_tool(stack, "order_pay", arguments))["error"]
    assert len(upstream.requests) == 1
    assert "GET /v1/jobs/" in rest_replay["next_step"]
    assert "same idempotency_key" in mcp_replay["next_step"]
    assert mcp_replay == first


async def test_deprecation_advice_names_successor_as_caller_can_call_it(stack, upstream):
    await stack.publish(upstream.make_manifest("order.old"), upstream.make_manifest("bill.new"))
    await stack.admin.send(
        RetireRequest(name="order.old", version="1.0.0", event="deprecate", successor="bill.new")
    )
    expected_by_query = {
        "": "Call the tool bill_new instead",
        "?tools=meta": "Call skillway_call with skill bill.new instead",
        "?prefix=order.": "its successor, bill.new, is not among the listed tools",
    }
    for query, expected in expected_by_query.items():
        call = partial(call_tool, stack, query=query)
        assert expected in get_payload(await call("order_old"))["_gateway"]["suggestion"]
        description = get_payload(await call("skillway_describe", {"skill": "order.old"}))
        assert expected in description["suggestion"]
