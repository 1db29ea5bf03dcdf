"""Validates the responses of `/mcp` against the specification's JSON schema for each revision."""

import asyncio
import json
from functools import partial

import jsonschema_rs
import pytest
from aiohttp import web

from skillway import Context, SkillError, skill
from tests.support.mcp_requests import (
    STATELESS_REVISION,
    TASKS_CAPABILITY,
    send_handshake_request,
    send_stateless_request,
)
from tests.support.stack import wait_until

HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
CONTENT_BLOCKS = [
    {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="},
    {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="},
    {"type": "resource", "resource": {"uri": "test://a", "blob": "AA=="}},
    {"type": "resource_link", "uri": "test://b", "name": "b"},
    {"type": "resource", "resource": {}},
]


@pytest.fixture(scope="module")
def validate(datasets_directory):
    """Return a function that validates a value against a definition in one of the schemas."""
    directory = datasets_directory / "mcp"
    if not directory.is_dir():
        pytest.skip(f"MCP's schemas are not in {directory}.")

    def validate_value(schema_name, definition, value):
        document = json.loads((directory / f"{schema_name}.json").read_text())
        section = "$defs" if "$defs" in document else "definitions"
        schema = {key: document[key] for key in ("$schema", section)}
        jsonschema_rs.validate(schema | {"$ref": f"#/{section}/{definition}"}, value)

    return validate_value


@skill("work", version="1.0.0", effect="read", policy={"async": True})
async def run_job(context: Context, outcome: str) -> int:
    """Return, fail, or wait to be cancelled, according to `outcome`."""
    if outcome == "failure":
        raise SkillError("It failed.")
    if outcome == "cancellation":
        context.progress(50, "Waiting")
        await asyncio.Event().wait()
    return 7


async def test_responses_match_schema_of_each_revision(stack, upstream, validate):
    upstream.respond = lambda _: web.json_response({"_content": CONTENT_BLOCKS})
    intent = {"examples": ["cancel my order"]}
    await stack.publish(upstream.make_manifest("order.cancel", "POST", intent=intent))
    for revision in (STATELESS_REVISION, *HANDSHAKE_REVISIONS):
        cases = [
            ("tools/list", {}, "ListToolsResult"),
            ("tools/call", {"name": "order_cancel"}, "CallToolResult"),
            ("tools/call", {"name": "skillway_job"}, "CallToolResult"),
        ]
        if revision == STATELESS_REVISION:
            send = partial(send_stateless_request, stack, capabilities={"elicitation": {}})
            route = {"name": "skillway_route", "arguments": {"text": "cancel my order"}}
            cases.append(("tools/call", route, "InputRequiredResult"))
            cases.append(("server/discover", {}, "DiscoverResult"))
        else:
            send = partial(send_handshake_request, stack, revision)
            cases.append(("initialize", {"protocolVersion": revision}, "InitializeResult"))
            cases.append(("ping", {}, "EmptyResult"))
        for method, params, definition in cases:
            body = (await send(method, params)).body
            validate(revision, "JSONRPCMessage", body)
            validate(revision, definition, body["result"])
        for method in ("tools/call", "tasks/get", "unknown"):
            validate(revision, "JSONRPCMessage", (await send(method, {"name": "a"})).body)
    error_responses = {
        "MissingRequiredClientCapabilityError": await send_stateless_request(stack, "tasks/get"),
        "UnsupportedProtocolVersionError": await send_stateless_request(stack, "a", version="1"),
        "HeaderMismatchError": await send_stateless_request(stack, "a", headers={"Mcp-Method": ""}),
        "JSONRPCErrorResponse": await stack.post(
            "/mcp", [], headers={"MCP-Protocol-Version": STATELESS_REVISION}
        ),
    }
    for definition, response in error_responses.items():
        validate(STATELESS_REVISION, definition, response.body)


async def test_task_results_match_schema_of_extension(stack, validate):
    async def send_request(method, params, definition):
        response = await send_stateless_request(
            stack, method, params, capabilities=TASKS_CAPABILITY
        )
        validate("tasks", definition, response.body["result"])
        return response.body["result"]

    async def get_finished_task(reference):
        task = await send_request("tasks/get", reference, "GetTaskResult")
        return task["status"] != "working" and task

    await stack.add_executor(run_job)
    for outcome in ("success", "failure", "cancellation"):
        call = {"name": "work", "arguments": {"outcome": outcome}}
        new_task = await send_request("tools/call", call, "CreateTaskResult")
        reference = {"taskId": new_task["taskId"]}
        responses = {"inputResponses": {"unrequested": {"action": "decline"}}}
        await send_request("tasks/update", reference | responses, "UpdateTaskResult")
        if outcome == "cancellation":
            await send_request("tasks/get", reference, "WorkingTask")
            await send_request("tasks/cancel", reference, "CancelTaskResult")
        task = await wait_until(partial(get_finished_task, reference))
        assert task["createdAt"] == new_task["createdAt"]
        assert task["status"] == ("cancelled" if outcome == "cancellation" else "completed")
        if "result" in task:
            validate(STATELESS_REVISION, "CallToolResult", task["result"])
