"""Tests of `/mcp`, through the official client and through raw JSON-RPC requests."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial

import mcp_types
import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from router_svc.responses.envelope import estimate_tokens
from skillway import Context, NotAnswerable, skill
from tests.support.mcp_requests import TASKS_CAPABILITY, connect_mcp_client, send_stateless_request
from tests.support.stack import make_input_schema, make_manifest, wait_until

PROTOCOL_MODES = pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])


@dataclass
class Order:
    order_id: int
    lines: list[str]


@skill("order.query", version="1.0.0", effect="read", output={"maxOutputCharacters": 600})
async def query_order(order_id: int) -> Order | NotAnswerable:
    """Look up an order."""
    return Order(order_id, ["a line"] * (order_id % 1000)) if order_id else NotAnswerable("None.")


@pytest.fixture
async def cancel_upstream(stack, upstream):
    intent = {"examples": ["cancel my order"]}
    await stack.publish(
        upstream.make_manifest(
            "order.cancel", "POST", inputSchema=make_input_schema("orderId"), intent=intent
        )
    )
    return upstream


@PROTOCOL_MODES
async def test_tools_are_listed_and_results_match_output_schema(stack, cancel_upstream, mode):
    await stack.add_executor(query_order)
    async with connect_mcp_client(
        stack, mode
    ) as client:  # The client validates results against the schema.
        write_tool, read_tool, *_ = (await client.list_tools()).tools
        assert write_tool.name == "order_cancel"
        assert write_tool.annotations.destructive_hint is True
        assert read_tool.annotations.read_only_hint is True
        assert list(read_tool.output_schema["properties"]) == ["order_id", "lines"]
        large_id = 9223372036854775001
        result = await client.call_tool("order_query", {"order_id": large_id})
        assert result.structured_content["order_id"] == large_id
        assert json.loads(result.content[0].text)["order_id"] == large_id
        assert (await client.call_tool("order_query", {"order_id": 0})).structured_content["hint"]
        truncated = (await client.call_tool("order_query", {"order_id": 500})).structured_content
        assert "skillway_more" not in truncated["_gateway"]["next_step"]
        next_page = await client.call_tool("skillway_more", {"page": truncated["_gateway"]["more"]})
        assert next_page.structured_content["lines"]
        error_result = await client.call_tool("order_query", {})
        assert error_result.is_error
        assert "Correct order_id" in json.loads(error_result.content[0].text)["error"]["next_step"]
        for _ in range(2):
            await client.call_tool("order_cancel", {"orderId": "1", "idempotency_key": "k"})
    assert [request.body for request in cancel_upstream.requests] == [b'{"orderId":"1"}']


async def test_large_catalog_lists_meta_tools_unless_url_or_scope_selects_skills(
    stack, cancel_upstream
):
    small_listing = await send_stateless_request(stack, "tools/list")
    assert small_listing.body["result"]["tools"][0]["name"] == "order_cancel"
    await stack.publish(*(make_manifest(f"many.n{index}") for index in range(1001)))
    async with connect_mcp_client(stack) as client:
        tools = (await client.list_tools()).tools
        assert tools[0].name == "skillway_search"
        definitions = [tool.model_dump(exclude_none=True) for tool in tools]
        assert estimate_tokens(json.dumps(definitions).encode()) < 1000

        async def call_meta_tool(name, **tool_arguments):
            return (await client.call_tool(f"skillway_{name}", tool_arguments)).structured_content

        assert (await call_meta_tool("search", query="cancel order"))["skills"][0][
            "name"
        ] == "order.cancel"
        description = await call_meta_tool("describe", skill="order.cancel")
        assert description["input_schema"]["required"] == ["orderId"]
        assert (await call_meta_tool("call", skill="order.cancel", arguments={"orderId": "1"}))[
            "count"
        ] == 1
    async with connect_mcp_client(stack, query="?tools=all") as client:
        first_page = await client.list_tools()
        second_page = await client.list_tools(cursor=first_page.next_cursor)
        assert len(first_page.tools) + len(second_page.tools) == 1002
    for options in (
        {"query": "?prefix=order."},
        {"key": await stack.create_key("agent", "order.*")},
    ):
        async with connect_mcp_client(stack, **options) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["order_cancel"]


@pytest.mark.parametrize("is_confirmed", [True, False])
async def test_elicitation_collects_argument_and_confirmation(stack, cancel_upstream, is_confirmed):
    async def respond_to_elicitation(_, params):
        prompts.append(params.message)
        content = {"text": "88120345"} if len(prompts) == 1 else {"confirm": is_confirmed}
        return mcp_types.ElicitResult(action="accept", content=content)

    prompts = []
    async with connect_mcp_client(stack, elicitation_callback=respond_to_elicitation) as client:
        result = await client.call_tool("skillway_route", {"text": "cancel my order"})
    assert prompts == ["Please give orderId.", 'Run order.cancel with {"orderId":"88120345"}?']
    assert (result.structured_content["outcome"] == "call") == is_confirmed
    assert len(cancel_upstream.requests) == int(is_confirmed)


async def test_forbidden_skill_is_not_disclosed_by_meta_tools(stack, cancel_upstream):
    await stack.publish(make_manifest("order.track", intent={"examples": ["track my order"]}))
    async with connect_mcp_client(
        stack, key=await stack.create_key("agent", "order.track")
    ) as client:
        for tool, tool_arguments in (
            ("skillway_search", {"query": "order.cancel"}),
            ("skillway_route", {"text": "track or cancel my order"}),
            ("skillway_call", {"skill": "order.cance"}),
        ):
            assert (
                "order.cancel" not in (await client.call_tool(tool, tool_arguments)).content[0].text
            )


@PROTOCOL_MODES
async def test_confirmation_without_elicitation_is_tool_result(stack, cancel_upstream, mode):
    async with connect_mcp_client(stack, mode) as client:
        confirmation = await client.call_tool(
            "skillway_route", {"text": "cancel my order 88120345"}
        )
        assert not cancel_upstream.requests
        confirm_arguments = {"resume": confirmation.structured_content["resume"], "confirm": True}
        result = await client.call_tool("skillway_route", confirm_arguments)
        assert result.structured_content["outcome"] == "call"


async def test_job_is_task_with_tasks_capability_and_polled_by_tool_otherwise(stack):
    @skill("work", version="1.0.0", effect="read", policy={"async": True})
    async def sleep_and_return(context: Context, seconds: int = 0) -> int:
        """Sleep for `seconds`, and return 7."""
        await asyncio.sleep(seconds)
        return 7

    send_task_request = partial(send_stateless_request, stack, capabilities=TASKS_CAPABILITY)

    async def wait_for_task_status(task, status):
        async def get_task_if_status_matches():
            current_task = (await send_task_request("tasks/get", {"taskId": task["taskId"]})).body[
                "result"
            ]
            return current_task["status"] == status and current_task

        return await wait_until(get_task_if_status_matches)

    async def start_task(seconds):
        params = {"name": "work", "arguments": {"seconds": seconds}}
        return (await send_task_request("tools/call", params)).body["result"]

    await stack.add_executor(sleep_and_return)
    quick_task = await start_task(0)
    slow_task = await start_task(60)
    assert quick_task["resultType"] == "task"
    assert quick_task["status"] == "working"
    assert (await wait_for_task_status(quick_task, "completed"))["result"]["structuredContent"][
        "result"
    ] == 7
    await send_task_request("tasks/cancel", {"taskId": slow_task["taskId"]})
    await wait_for_task_status(slow_task, "cancelled")
    async with connect_mcp_client(stack) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == [
            "work",
            "skillway_job",
        ]
        job = (await client.call_tool("work", {})).structured_content
        await stack.wait_for_job_status(job["job_id"], "succeeded")
        poll_result = await client.call_tool("skillway_job", {"job_id": job["job_id"]})
        assert poll_result.structured_content["result"]["result"] == 7


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-06-18", "2025-11-25"])
async def test_initialize_negotiates_revision_without_session(stack, revision):
    initialize_request = {
        "jsonrpc": "2.0",
        "id": 0,
        "method": "initialize",
        "params": {"protocolVersion": revision},
    }
    response = await stack.post("/mcp", initialize_request)
    assert response.body["result"]["protocolVersion"] == revision
    assert "Mcp-Session-Id" not in response.headers
    batch = [{"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"jsonrpc": "2.0", "method": "x"}]
    response = await stack.post("/mcp", batch, headers={"MCP-Protocol-Version": revision})
    assert response.status == (200 if revision == "2025-03-26" else 400)


async def test_401_links_to_resource_metadata_and_access_rules_apply(stack, cancel_upstream):
    document = {
        "publicUrl": "https://gw.example",
        "rules": [{"skills": ["order.*"], "methods": ["route"]}],
    }
    stack.router = await stack.add_router(config=msgspec.convert(document, Config))
    path = "/.well-known/oauth-protected-resource/mcp"
    rejected = await stack.post("/mcp", {}, key=None)
    assert (
        rejected.headers["WWW-Authenticate"]
        == f'Bearer resource_metadata="https://gw.example{path}"'
    )
    assert (await stack.get(path, key=None)).body["resource"] == "https://gw.example/mcp"
    response = await send_stateless_request(
        stack, "tools/call", {"name": "order_cancel", "arguments": {"orderId": "1"}}
    )
    assert response.body["result"]["isError"] is True
    assert cancel_upstream.requests == []
    assert (await stack.get("/v1/decisions")).body["decisions"][0]["error"] == "FORBIDDEN"


async def test_batch_items_share_deadline_of_request(stack, upstream):
    async def respond_after_delay(request):
        await asyncio.sleep(0.2)
        return web.json_response({})

    upstream.respond = respond_after_delay
    await stack.publish(upstream.make_manifest("slow"))
    batch = [
        {"jsonrpc": "2.0", "id": index, "method": "tools/call", "params": {"name": "slow"}}
        for index in range(2)
    ]
    await stack.post("/mcp", batch)
    first_ms, second_ms = (
        int(request.headers["Skillway-Deadline-Ms"]) for request in upstream.requests
    )
    assert second_ms <= first_ms - 190
