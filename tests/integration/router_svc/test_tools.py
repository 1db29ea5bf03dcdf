"""Tests of tool definitions, tool aliases and the example agent's loop."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from skillway import AsyncClient, SkillwayError
from tests.support import providers
from tests.support.processes import ADMIN_KEY, build_environment
from tests.support.stack import make_input_schema


async def list_tool_names(stack):
    return [tool["name"] for tool in (await stack.get("/v1/tools?format=anthropic")).body["tools"]]


async def test_tool_alias_is_valid_and_stable_across_publishes(stack, upstream):
    await stack.publish(upstream.make_manifest("z.a_b"), upstream.make_manifest("1." + "long" * 20))
    initial_names = await list_tool_names(stack)
    await stack.publish(upstream.make_manifest("z.a.b"))
    with pytest.raises(SkillwayError, match="tool name of another skill"):
        await stack.publish(upstream.make_manifest("z_a_b"))
    breaking_fields = {
        "version": "2.0.0",
        "compatibility": "breaking",
        "inputSchema": make_input_schema("x"),
    }
    await stack.publish(upstream.make_manifest("z.a_b", **breaking_fields))
    current_names = await list_tool_names(stack)
    assert initial_names[1] == "z_a_b"
    assert current_names[0] == initial_names[0]
    assert current_names[2] == "z_a_b_v2"
    called_skills = [
        (await stack.call(alias, {"x": "1"})).body["_gateway"]["skill"]
        for alias in ("z_a_b", *current_names[1:])
    ]
    assert called_skills == ["z.a_b", "z.a.b", "z.a_b@2"]


async def test_tool_schema_is_adapted_and_original_schema_is_enforced(stack, upstream):
    schema = make_input_schema("userId", tags={"type": "array"}, note={"type": "string"})
    schema["oneOf"] = [{"required": ["tags"]}, {"required": ["note"]}]
    bindings = {"userId": "caller.subject"}
    await stack.publish(
        upstream.make_manifest("a.b", "POST", inputSchema=schema, bindings=bindings)
    )
    for tool_format in providers.TOOL_FORMATS:
        response = (await stack.get(f"/v1/tools?format={tool_format}")).body
        providers.assert_valid_tools(tool_format, response["tools"])
        assert "userId" not in str(response)
        assert "idempotency_key" in str(response)
        assert 30 < response["tokens"] < 200
    assert (await stack.call("a_b")).status == 400


async def test_null_argument_is_dropped_unless_schema_allows_null(stack, upstream):
    schema = make_input_schema(a={"type": "string"}, b={"type": ["string", "null"]})
    await stack.publish(upstream.make_manifest("clear", "POST", inputSchema=schema))
    await stack.publish(
        upstream.make_manifest("plain", "POST", inputSchema=make_input_schema(a={"type": "string"}))
    )
    tools = (await stack.get("/v1/tools?strict=true")).body["tools"]
    assert [tool["function"]["strict"] for tool in tools] == [False, True]
    await stack.call("clear", {"a": None, "b": None, "idempotency_key": None})
    assert upstream.requests[0].body == b'{"b":null}'


async def test_idempotency_key_applies_despite_same_named_argument_in_older_version(
    stack, upstream
):
    await stack.publish(
        upstream.make_manifest("w", "POST", inputSchema=make_input_schema("idempotency_key"))
    )
    schema = {"allOf": [make_input_schema("x")]}
    await stack.publish(
        upstream.make_manifest(
            "w", "POST", "/", "2.0.0", compatibility="breaking", inputSchema=schema
        )
    )
    [tool] = (await stack.get("/v1/tools?format=anthropic")).body["tools"]
    for _ in range(2):
        await stack.call(tool["name"], {"x": "1", "idempotency_key": "k"})
    assert tool["input_schema"]["required"] == ["x"]
    assert len(upstream.requests) == 1


async def test_client_runs_provider_tool_calls_and_returns_errors(stack, upstream):
    await stack.publish(upstream.make_manifest("a.b"))
    async with AsyncClient(stack.router.address, ADMIN_KEY) as client:
        [tool] = await client.tools("gemini")
        assert tool["functionDeclarations"][0]["name"] == "a_b"
        openai_reply, anthropic_reply, gemini_reply = await client.run_tools(
            [
                {"id": "1", "function": {"name": "a_b", "arguments": "{oops"}},
                {"type": "text", "text": "Let me see."},
                {"type": "tool_use", "id": "2", "name": "a_b", "input": {"n": 1}},
                {"functionCall": {"name": "nothing", "args": {}}},
            ]
        )
    assert openai_reply["tool_call_id"] == "1"
    assert "not a JSON object" in openai_reply["content"]
    assert anthropic_reply["is_error"] is False
    assert json.loads(anthropic_reply["content"])["count"] == 1
    assert gemini_reply["functionResponse"]["response"]["error"]["code"] == "SKILL_NOT_FOUND"


async def test_example_agent_prints_tool_result(stack, upstream):
    async def respond_as_model(request):
        body = await request.json()
        tool_call = {
            "id": "1",
            "function": {"name": body["tools"][0]["function"]["name"], "arguments": ""},
        }
        last_message = body["messages"][-1]
        message = (
            {"content": last_message["content"]}
            if last_message["role"] == "tool"
            else {"tool_calls": [tool_call]}
        )
        return web.json_response({"choices": [{"message": {"role": "assistant", **message}}]})

    model = await stack.add_upstream()
    model.respond = respond_as_model
    await stack.publish(upstream.make_manifest("a.b"))
    variables = {"OPENAI_BASE_URL": model.url, "MODEL": "m", "SKILLWAY_API_KEY": ADMIN_KEY}
    command = [sys.executable, Path(__file__).parents[3] / "examples" / "agent.py", "count"]
    env = build_environment(variables | {"SKILLWAY_ROUTER": stack.router.address})
    output = await asyncio.to_thread(subprocess.check_output, command, env=env)
    assert json.loads(output)["count"] == 1
