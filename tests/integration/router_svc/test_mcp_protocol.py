"""Tests of the rules that MCP's revisions set for a server's transport, errors and headers."""

import asyncio
import json
import subprocess
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

from router_svc.config import Config, Limits
from skillway import Context, skill
from tests.support.binaries import provision_npm_package
from tests.support.mcp_requests import (
    META_PREFIX,
    TASKS_CAPABILITY,
    build_stateless_request,
    call_tool,
    connect_mcp_client,
    send_handshake_request,
    send_stateless_request,
)
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema, make_manifest

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
TRACE_CONTEXT = {
    "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01",
    "tracestate": "vendor=1",
}
HEADER_SCHEMA = make_input_schema(
    region={"type": "string", "x-mcp-header": "Region"},
    count={"type": "integer", "x-mcp-header": "Count"},
    options={
        "type": "object",
        "properties": {"fast": {"type": "boolean", "x-mcp-header": "Fast"}},
    },
)
HEADER_MISMATCH = (400, -32020)
SUCCESS = (200, None)


def get_outcome(response):
    """Return the HTTP status and the error code, which is None if there is no error."""
    return response.status, (response.body or {}).get("error", {}).get("code")


async def test_invalid_stateless_request_gets_specified_status_and_code(stack):
    task = {"taskId": "unknown", "inputResponses": {}}
    with_tasks = {"capabilities": TASKS_CAPABILITY}
    route = {"name": "skillway_route", "requestState": "a"}
    cases = [
        ("tools/call", {"name": "a"}, {"headers": {"Mcp-Name": "b"}}, HEADER_MISMATCH),
        ("tools/call", {"name": ""}, {"headers": {"Mcp-Name": None}}, HEADER_MISMATCH),
        ("tools/call", {"name": "=?base64?!?="}, {}, HEADER_MISMATCH),
        ("tools/call", {"name": "订单"}, {}, HEADER_MISMATCH),
        ("tools/list", {}, {"headers": {"Mcp-Method": "ping"}}, HEADER_MISMATCH),
        ("tools/list", {}, {"headers": {"MCP-Protocol-Version": None}}, HEADER_MISMATCH),
        ("tasks/update", task, {"headers": {"Mcp-Name": "b"}, **with_tasks}, HEADER_MISMATCH),
        (
            "tools/list",
            {},
            {"version": "2031-01-01", "headers": {"Mcp-Method": None}},
            (400, -32022),
        ),
        ("tools/list", {}, {"version": "2025-11-25"}, SUCCESS),
        ("tools/list", {"_meta": {f"{META_PREFIX}clientCapabilities": 1}}, {}, (400, -32602)),
        ("tools/list", {}, {"query": "?tools=some"}, (400, -32602)),
        ("tools/list", {"cursor": "garbage"}, {}, (200, -32602)),
        ("tools/list", {"cursor": 7}, {}, (200, -32602)),
        ("tools/list", {"cursor": "garbage"}, {"query": "?tools=meta"}, (200, -32602)),
        ("tools/call", {}, {}, (400, -32602)),
        ("tools/call", {"name": "a", "arguments": []}, {}, (400, -32602)),
        ("tools/call", {"name": "unknown"}, {}, (200, -32602)),
        ("tools/call", route | {"requestState": 1}, {}, (400, -32602)),
        ("tools/call", route | {"inputResponses": []}, {}, (400, -32602)),
        ("tools/call", route | {"inputResponses": {"answer": 1}}, {}, (400, -32602)),
        ("tasks/get", task, {}, (400, -32021)),
        ("tasks/update", task, {}, (400, -32021)),
        ("tasks/cancel", task, {}, (400, -32021)),
        ("tasks/get", task, with_tasks, (200, -32602)),
        ("tasks/update", task, with_tasks, (200, -32602)),
        ("tasks/cancel", task, with_tasks, (200, -32602)),
        ("tasks/get", {}, with_tasks, (400, -32602)),
        ("tasks/list", {}, with_tasks, (404, -32601)),
        ("subscriptions/listen", {"notifications": {"taskIds": ["a"]}}, {}, (400, -32021)),
        ("subscriptions/listen", {}, {}, (400, -32602)),
        ("ping", {}, {}, (404, -32601)),
        ("prompts/list", {}, {}, (404, -32601)),
        (
            "tools/list",
            {},
            {"headers": {"Origin": "https://a.example"}, "key": None},
            (403, "FORBIDDEN"),
        ),
    ]
    for method, params, options, expected in cases:
        response = await send_stateless_request(stack, method, params, **options)
        assert get_outcome(response) == expected, (method, params, options)


async def test_malformed_message_is_rejected_with_its_id_if_readable(stack):
    omitted = object()
    cases = [
        ("2026-07-28", "{", -32700, omitted),
        ("2025-11-25", "{", -32700, omitted),
        ("2025-06-18", "{", -32700, None),
        ("2026-07-28", '{"jsonrpc": "2.0", "id": null, "method": "a"}', -32600, omitted),
        ("2026-07-28", '{"jsonrpc": "2.0", "id": true, "method": "a"}', -32600, omitted),
        ("2026-07-28", '{"jsonrpc": "2.0", "id": 1.5, "method": "a"}', -32600, omitted),
        ("2026-07-28", '{"jsonrpc": "2.0", "id": 0, "result": {}}', -32600, 0),
        ("2026-07-28", '[{"jsonrpc": "2.0", "id": 1, "method": "a"}]', -32600, omitted),
        ("2025-11-25", '{"jsonrpc": "2.0", "id": "a"}', -32600, "a"),
        ("2025-11-25", '{"jsonrpc": "1.0", "id": 2, "method": "ping"}', -32600, 2),
        ("2025-11-25", '{"jsonrpc": "2.0", "id": 3, "method": "ping", "params": []}', -32600, 3),
        ("1999-01-01", '{"jsonrpc": "2.0", "method": "notifications/a"}', -32022, omitted),
    ]
    for revision, body, expected_code, expected_id in cases:
        headers = {"MCP-Protocol-Version": revision}
        response = await stack.request("POST", "/mcp", data=body, headers=headers)
        assert get_outcome(response) == (400, expected_code), body
        assert response.body.get("id", omitted) == expected_id, body


async def test_http_methods_and_messages_without_response_get_specified_status(stack):
    notification = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    cases = [
        ("GET", "2025-11-25", None, 405),
        ("DELETE", "2025-11-25", None, 405),
        ("POST", "2026-07-28", notification, 202),
        ("POST", "2025-03-26", [notification], 202),
        ("POST", "2025-11-25", {"jsonrpc": "2.0", "id": 1, "result": {}}, 202),
    ]
    for method, revision, body, expected_status in cases:
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "MCP-Protocol-Version": revision}
        url = f"{stack.router.address}/mcp"
        async with stack.http.request(method, url, json=body, headers=headers) as response:
            assert response.status == expected_status, (method, body)
            assert (await response.read() == b"") == (expected_status == 202), (method, body)


async def test_rate_limited_listing_is_json_rpc_error_that_keeps_other_batch_results(stack):
    stack.router = await stack.add_router(config=Config(limits=Limits(calls_per_second=1 / 60)))
    batch = [{"jsonrpc": "2.0", "id": index, "method": "tools/list"} for index in range(2)]
    first, second = (await stack.post("/mcp", batch)).body
    assert first["result"] == {"tools": []}
    assert second["error"]["data"]["code"] == "RATE_LIMITED"
    response = await send_stateless_request(stack, "tools/list")
    assert get_outcome(response) == (429, 429)
    assert response.body["id"] == 1
    assert response.headers["Retry-After"] == str(response.error["data"]["retry_after"])


async def test_unknown_tool_suggests_only_listed_tools(stack):
    await stack.publish(make_manifest("order.cancel"), make_manifest("order.track"))
    key = await stack.create_key("agent", "order.track")
    error = (await call_tool(stack, "order_trancel", key=key)).error
    assert error["message"] == (
        "No tool is named order_trancel (did you mean order_track?)."
        " Use one of the listed tools. If none fits, tell the user."
    )
    assert "cancel" not in json.dumps(error)
    assert (await stack.get_decisions())[-1]["error"] == "SKILL_NOT_FOUND"
    response = await send_handshake_request(stack, "2025-06-18", "tools/call", {"name": "a"})
    assert get_outcome(response) == (200, -32602)


async def test_missing_child_skill_is_tool_error_and_not_unknown_tool(stack):
    @skill("outer", version="1.0.0", effect="read")
    async def call_missing_skill(context: Context) -> int:
        """Call a skill that does not exist."""
        return await context.call("missing")

    await stack.add_executor(call_missing_skill)
    assert (await call_tool(stack, "outer")).body["result"]["isError"] is True


async def test_parameter_headers_must_agree_with_arguments(stack, upstream):
    await stack.publish(upstream.make_manifest("a.b", "POST", inputSchema=HEADER_SCHEMA))
    cases = [
        ({}, {}, SUCCESS),
        ({"region": None}, {}, SUCCESS),
        ({"region": "eu"}, {"mcp-param-region": "eu", "Mcp-Param-Other": "x"}, SUCCESS),
        ({"region": ""}, {"Mcp-Param-Region": ""}, SUCCESS),
        ({"region": "世界"}, {"Mcp-Param-Region": "=?base64?5LiW55WM?="}, SUCCESS),
        ({"count": 42}, {"Mcp-Param-Count": "42.0"}, SUCCESS),
        ({"options": {"fast": False}}, {"Mcp-Param-Fast": "false"}, SUCCESS),
        ({"region": "eu"}, {}, HEADER_MISMATCH),
        ({}, {"Mcp-Param-Region": "eu"}, HEADER_MISMATCH),
        ({"region": "eu"}, {"Mcp-Param-Region": "EU"}, HEADER_MISMATCH),
        ({"region": "42"}, {"Mcp-Param-Region": "42.0"}, HEADER_MISMATCH),
        ({"region": "世界"}, {"Mcp-Param-Region": "世界"}, HEADER_MISMATCH),
        ({"region": "=?base64?a?="}, {"Mcp-Param-Region": "=?base64?a?="}, HEADER_MISMATCH),
        ({"count": 1}, {"Mcp-Param-Count": "true"}, HEADER_MISMATCH),
        ({"options": {"fast": True}}, {"Mcp-Param-Fast": "True"}, HEADER_MISMATCH),
        ({"region": "eu"}, {"Mcp-Param-Region": "eu", "mcp-param-region": "us"}, HEADER_MISMATCH),
    ]
    for arguments, headers, expected in cases:
        body, standard_headers = build_stateless_request(
            "tools/call", {"name": "a_b", "arguments": arguments}
        )
        header_pairs = [
            ("Authorization", f"Bearer {ADMIN_KEY}"),
            *standard_headers.items(),
            *headers.items(),
        ]
        url = f"{stack.router.address}/mcp"
        async with stack.http.post(url, json=body, headers=header_pairs) as response:
            code = (await response.json()).get("error", {}).get("code")
            assert (response.status, code) == expected, (arguments, headers)
    assert len(upstream.requests) == sum(expected == SUCCESS for *_, expected in cases)


async def test_parameter_headers_are_required_only_where_client_can_know_them(stack, upstream):
    await stack.publish(upstream.make_manifest("a.b", "POST", inputSchema=HEADER_SCHEMA))
    arguments = {"region": " 世界", "count": 7, "options": {"fast": True}}
    async with connect_mcp_client(stack) as client:
        await client.list_tools()
        assert not (await client.call_tool("a_b", arguments)).is_error
    await call_tool(stack, "a_b", arguments, query="?tools=meta")
    await send_handshake_request(
        stack, "2025-11-25", "tools/call", {"name": "a_b", "arguments": arguments}
    )
    assert len(upstream.requests) == 3
    forbidden = await call_tool(stack, "a_b", arguments, key=await stack.create_key("agent", "c"))
    assert "FORBIDDEN" in forbidden.body["result"]["content"][0]["text"]


async def test_trace_context_in_metadata_reaches_upstream_executor_and_log(stack, upstream):
    @skill("trace", version="1.0.0", effect="read")
    async def get_trace_headers(context: Context) -> dict[str, str]:
        """Return the headers that continue the trace."""
        return context.trace_headers

    await stack.add_executor(get_trace_headers)
    await stack.publish(upstream.make_manifest("a"))
    other_trace = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-00"}
    send_call = partial(send_stateless_request, stack, "tools/call", headers=other_trace)
    response = await send_call({"name": "a", "_meta": TRACE_CONTEXT})
    assert {name: upstream.requests[0].headers[name] for name in TRACE_CONTEXT} == TRACE_CONTEXT
    assert response.headers["Skillway-Trace-Id"] == TRACE_ID
    assert (await stack.get_decisions())[0]["trace_id"] == TRACE_ID
    result = (await send_call({"name": "trace", "_meta": TRACE_CONTEXT})).body["result"]
    assert result["structuredContent"].items() >= TRACE_CONTEXT.items()
    for invalid_value in (7, "a=1\r\nX: y", "a=世界", "a=" + "1" * 9000):
        await send_call({"name": "a", "_meta": dict.fromkeys(TRACE_CONTEXT, invalid_value)})
        assert upstream.requests[-1].headers["traceparent"] == other_trace["traceparent"]


async def test_content_block_that_revision_cannot_represent_becomes_text(stack, upstream):
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    malformed_image = {"type": "image", "data": "A" * 5000}
    upstream.respond = lambda _: web.json_response({"_content": [link, malformed_image]})
    await stack.publish(upstream.make_manifest("a"))
    current, oldest = [
        (await send_handshake_request(stack, revision, "tools/call", {"name": "a"})).body["result"]
        for revision in ("2025-06-18", "2025-03-26")
    ]
    assert current["content"][1] == link
    assert json.loads(oldest["content"][1]["text"]) == link
    assert len(current["content"][2]["text"]) == 1000


@pytest.mark.parametrize("responses", [{}, {"other": {}}, {"answer": {"action": "accept"}}])
async def test_retry_without_reply_repeats_elicitation(stack, upstream, responses):
    intent = {"examples": ["cancel my order"]}
    await stack.publish(upstream.make_manifest("order.cancel", "POST", intent=intent))
    send_call = partial(
        send_stateless_request, stack, "tools/call", capabilities={"elicitation": {}}
    )
    params = {"name": "skillway_route", "arguments": {"text": "cancel my order"}}
    first = (await send_call(params)).body["result"]
    retry_params = params | {"requestState": first["requestState"], "inputResponses": responses}
    second = (await send_call(retry_params)).body["result"]
    assert second["inputRequests"] == first["inputRequests"]
    assert upstream.requests == []


async def test_subscription_acknowledges_no_notification_and_ends(stack):
    async with (
        connect_mcp_client(stack) as client,
        client.listen(tools_list_changed=True) as events,
    ):
        assert not events.honored.tools_list_changed
        assert [event async for event in events] == []


async def test_typescript_client_lists_and_calls_tools_on_both_kinds_of_revision(stack, upstream):
    await stack.publish(upstream.make_manifest("a.b", inputSchema=HEADER_SCHEMA))
    node, modules = provision_npm_package("@modelcontextprotocol/client", "2.6.0")
    script = Path(__file__).with_name("mcp_endpoint_client.mjs")
    command = [node, script, modules, f"{stack.router.address}/mcp", ADMIN_KEY]
    output = await asyncio.to_thread(subprocess.check_output, command, timeout=30)
    expected = {"tools": ["a_b"], "skill": "a.b", "unknownToolCode": -32602}
    assert json.loads(output) == {"2026-07-28": expected, "2025-11-25": expected}
