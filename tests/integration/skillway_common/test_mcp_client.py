"""The MCP client against a scripted server over HTTP, without a router."""

import asyncio
import json
import math

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from skillway import SkillwayError
from skillway_cli.importers.mcp_port import ImportPort
from skillway_common.mcp import event_stream, negotiation, tools
from skillway_common.mcp.errors import NoResultError
from skillway_common.mcp.session import Client
from skillway_common.mcp.streamable_http import StreamableHttpTransport
from tests.support.scripted_mcp_server import (
    STATELESS,
    TEXT_RESULT,
    ScriptedMcpServer,
    format_event,
    is_probe,
    make_error_response,
    make_response,
    make_tool,
    open_event_stream,
    wait_for_disconnect,
)
from tests.support.stack import wait_until

DONE = {"result": "done"}
TOOL = tools.Tool("tool", is_write=True, requires_task=False, header_parameters={})
WORKING_TASK = {"taskId": "t 1", "status": "working", "pollInterval": 1, "pollIntervalMs": 1}


@pytest.fixture
async def upstream(empty_stack):
    return await empty_stack.add_upstream()


@pytest.fixture
def server(upstream):
    return ScriptedMcpServer(upstream)


@pytest.fixture
async def transport(server):
    async with aiohttp.ClientSession() as session:
        yield StreamableHttpTransport(ImportPort(session, URL(server.url), None))


@pytest.fixture
def call_tool(transport):
    async def call_tool(tool=TOOL, arguments=None, deadline=math.inf):
        client = Client(transport, await negotiation.open_session(transport))
        return await tools.call_tool(client, tool, arguments or {}, deadline)

    return call_tool


async def get_error(awaitable):
    with pytest.raises(SkillwayError) as raised:
        await awaitable
    return raised.value


def respond_in_order(*responses):
    remaining = list(responses)
    return lambda *_: remaining.pop(0)


def make_stream_response(body):
    return web.Response(body=body, content_type="text/event-stream")


@pytest.mark.parametrize(
    "revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS]
)
async def test_call_uses_the_servers_revision(server, call_tool, revision):
    server.revision = revision
    await call_tool()
    assert server.get_received("tools/call")[0].headers["MCP-Protocol-Version"] == revision


@pytest.mark.parametrize("status", [200, 202, 400, 404, 405, 500])
async def test_probe_without_mcp_response_falls_back_to_handshake(
    upstream, server, call_tool, status
):
    async def respond(request):
        if is_probe(request):
            return web.Response(status=status)
        return await server.handle_request(request)

    upstream.respond = respond
    assert await call_tool() == DONE


async def test_probe_that_disconnects_falls_back_to_handshake(upstream, server, call_tool):
    def respond(request):
        if not is_probe(request):
            return server.handle_request(request)
        request.transport.close()
        return web.Response()

    upstream.respond = respond
    assert await call_tool() == DONE


@pytest.mark.parametrize("code", [-32601, -32000])
async def test_server_without_initialize_is_called(upstream, call_tool, code):
    async def respond(request):
        message = await request.json()
        if message["method"] == "initialize":
            return make_error_response(message["id"], code, "Unknown method")
        return web.json_response(make_response(message))

    upstream.respond = respond
    assert await call_tool() == DONE


async def test_handshake_is_repeated_with_a_revision_that_the_server_lists(
    upstream, server, transport
):
    async def respond(request):
        message = await request.json()
        if message.get("params", {}).get("protocolVersion") == "2025-11-25":
            data = {"supported": ["2024-11-05"]}
            return make_error_response(message["id"], -32602, "Unsupported", data=data)
        return await server.handle_request(request)

    server.revision = "2024-11-05"
    upstream.respond = respond
    assert (await negotiation.open_session(transport)).revision == "2024-11-05"


async def test_server_with_only_unknown_revisions_is_reported(upstream, call_tool):
    data = {"supported": ["2030-01-01"]}
    upstream.respond = lambda _: make_error_response(None, -32022, "No", 400, data=data)
    assert "2030-01-01" in (await get_error(call_tool())).message


async def test_failed_handshake_keeps_the_servers_reason(upstream, call_tool):
    upstream.respond = lambda _: make_error_response(None, -32000, "Too many sessions", 400)
    assert "Too many sessions" in (await get_error(call_tool())).message


@pytest.mark.parametrize("revision", ["2025-11-25", STATELESS])
@pytest.mark.parametrize("status", [200, 400, 403, 404, 500])
@pytest.mark.parametrize("has_id", [True, False])
async def test_rpc_error_is_refused_with_message_and_data(
    server, call_tool, revision, status, has_id
):
    server.revision = revision
    server.handlers["tools/call"] = lambda _, message: make_error_response(
        message["id"] if has_id else None, 7, "Archived", status, data={"since": 2020}
    )
    error = await get_error(call_tool())
    assert error.code.name == "REFUSED"
    assert error.message == (
        "The MCP server rejected the request: ⟦untrusted⟧Archived⟦/untrusted⟧ "
        'Details: ⟦untrusted⟧{"since":2020}⟦/untrusted⟧'
    )


@pytest.mark.parametrize(
    ("code", "is_write", "expected"),
    [(-32603, True, True), (-32603, False, False), (-32602, True, True), (-32601, True, False)],
)
async def test_rpc_error_of_write_may_have_taken_effect_unless_rejected(
    server, call_tool, code, is_write, expected
):
    server.handlers["tools/call"] = lambda _, message: make_error_response(message["id"], code, "x")
    error = await get_error(call_tool(TOOL._replace(is_write=is_write)))
    assert ("may have taken effect" in error.next_step) == expected


@pytest.mark.parametrize("is_write", [True, False])
async def test_tool_error_of_write_may_have_taken_effect(server, call_tool, is_write):
    server.handlers["tools/call"] = lambda *_: {"isError": True}
    error = await get_error(call_tool(TOOL._replace(is_write=is_write)))
    assert ("may have taken effect" in error.next_step) == is_write


@pytest.mark.parametrize(
    "template",
    [
        "data: {response}\n\n",
        "\ufeffdata:{response}\r\n\r\n",
        ": comment\rdata: {response}\r\r",
        "data: {response}",
        "data: [\ndata: {response}]\n\n",
        'data: not JSON\n\ndata: {{"id": "other", "result": {{}}}}\n\ndata: {response}\n\n',
    ],
)
async def test_response_is_found_in_event_stream(server, call_tool, template):
    server.handlers["tools/call"] = lambda _, message: make_stream_response(
        template.format(response=json.dumps(make_response(message))).encode()
    )
    assert await call_tool() == DONE


async def test_result_that_is_too_deep_ends_request_on_open_stream(server, call_tool):
    async def respond(request, message):
        stream = await open_event_stream(request)
        result = {"structuredContent": json.loads("[" * 100 + "]" * 100)}
        await stream.write(format_event(make_response(message, result)))
        await wait_for_disconnect(request)
        return stream

    server.handlers["tools/call"] = respond
    assert isinstance(await get_error(call_tool()), NoResultError)


@pytest.mark.parametrize("response_id", [0, None])
@pytest.mark.parametrize("is_stream", [True, False])
async def test_only_response_is_accepted_with_wrong_id(server, call_tool, response_id, is_stream):
    response = make_response({"id": response_id})
    server.handlers["tools/call"] = lambda *_: (
        make_stream_response(format_event(response)) if is_stream else web.json_response(response)
    )
    assert await call_tool() == DONE


@pytest.mark.parametrize(
    ("limit_name", "body"),
    [("MAX_RESULT_BYTES", b"data: " + b"x" * 200), ("MAX_STREAM_BYTES", b"data: {}\n\n" * 20)],
)
async def test_event_stream_is_bounded(server, call_tool, monkeypatch, limit_name, body):
    monkeypatch.setattr(event_stream, limit_name, 100)
    server.handlers["tools/call"] = lambda *_: make_stream_response(body)
    assert "MiB" in (await get_error(call_tool())).message


@pytest.mark.parametrize(("method", "key"), [("ping", "result"), ("roots/list", "error")])
async def test_server_request_with_the_calls_id_gets_response(server, call_tool, method, key):
    async def respond(request, message):
        stream = await open_event_stream(request)
        await stream.write(format_event({"jsonrpc": "2.0", "id": message["id"], "method": method}))
        await wait_until(lambda: server.get_received("response"))
        await stream.write(format_event(make_response(message)))
        return stream

    server.handlers["tools/call"] = respond
    assert await call_tool() == DONE
    assert key in server.get_received("response")[0].message


async def test_closed_stream_is_resumed_from_its_last_event(server, call_tool):
    def resume(request, _):
        if request.headers["Last-Event-ID"] == "1":
            return make_stream_response(b"id: 2\ndata:\n\n")
        call = server.get_received("tools/call")[0].message
        return make_stream_response(format_event(make_response(call)))

    server.handlers["tools/call"] = lambda *_: make_stream_response(b"id: 1\nretry: 1\ndata:\n\n")
    server.handlers["GET"] = resume
    assert await call_tool() == DONE
    assert [entry.headers["Last-Event-ID"] for entry in server.get_received("GET")] == ["1", "2"]


@pytest.mark.parametrize(("status", "expected_count"), [(404, 1), (405, 1), (503, 3)])
async def test_failed_resumption_has_no_result(server, call_tool, status, expected_count):
    server.handlers["tools/call"] = lambda *_: make_stream_response(b"id: 1\nretry: 1\ndata:\n\n")
    server.handlers["GET"] = lambda *_: make_error_response(None, -32000, "No", status)
    assert isinstance(await get_error(call_tool()), NoResultError)
    assert len(server.get_received("GET")) == expected_count


async def test_stateless_stream_is_not_resumed(server, call_tool):
    server.revision = STATELESS
    server.handlers["tools/call"] = lambda *_: make_stream_response(b"id: 1\ndata:\n\n")
    await get_error(call_tool())
    assert server.get_received("GET") == []


async def test_request_state_is_echoed_until_the_result(server, call_tool):
    server.revision = STATELESS
    server.handlers["tools/call"] = respond_in_order(
        {"resultType": "input_required", "requestState": "a"},
        {"resultType": "input_required", "requestState": "", "inputRequests": {}},
        TEXT_RESULT,
    )
    assert await call_tool() == DONE
    calls = server.get_received("tools/call")
    assert [call.message["params"].get("requestState") for call in calls] == [None, "a", ""]


@pytest.mark.parametrize(("deadline", "expected_count"), [(math.inf, 3), (0, 1)])
async def test_continuations_are_bounded(server, call_tool, monkeypatch, deadline, expected_count):
    monkeypatch.setattr(tools, "MAX_CONTINUATION_COUNT", 2)
    server.revision = STATELESS
    server.handlers["tools/call"] = lambda *_: {"resultType": "input_required", "requestState": "a"}
    assert isinstance(await get_error(call_tool(deadline=deadline)), NoResultError)
    assert len(server.get_received("tools/call")) == expected_count


async def test_elicitation_is_refused_with_its_question(server, call_tool):
    request = {"method": "elicitation/create", "params": {"message": "Which branch?"}}
    server.revision = STATELESS
    server.handlers["tools/call"] = lambda *_: {
        "resultType": "input_required",
        "inputRequests": {"a": request},
    }
    assert "Which branch?" in (await get_error(call_tool())).message


async def test_header_mismatch_is_repeated_with_current_annotations(server, call_tool):
    def respond(request, message):
        if request.headers.get("Mcp-Param-Region") == "eu":
            return TEXT_RESULT
        return make_error_response(message["id"], -32020, "Header mismatch", 400)

    properties = {"region": {"type": "string", "x-mcp-header": "Region"}}
    server.revision = STATELESS
    server.tools = [make_tool(inputSchema={"properties": properties})]
    server.handlers["tools/call"] = respond
    assert await call_tool(arguments={"region": "eu"}) == DONE


async def test_session_lost_after_task_creation_is_not_repeatable(server, call_tool):
    def create_task(*_):
        server.session_ids.clear()
        return {"task": WORKING_TASK}

    server.handlers["tools/call"] = create_task
    error = await get_error(call_tool(TOOL._replace(requires_task=True)))
    assert isinstance(error, NoResultError)


async def test_failed_core_task_keeps_its_status_message(server, call_tool):
    server.handlers["tools/call"] = lambda *_: {"task": WORKING_TASK}
    server.handlers["tasks/get"] = lambda *_: {"status": "failed", "statusMessage": "Disk full"}
    assert "Disk full" in (await get_error(call_tool(TOOL._replace(requires_task=True)))).message


@pytest.mark.parametrize("status", ["working", "completed"])
async def test_extension_task_is_polled_through_a_failure(server, call_tool, status):
    server.revision = STATELESS
    server.handlers["tools/call"] = lambda *_: (
        WORKING_TASK | {"resultType": "task", "status": status}
    )
    server.handlers["tasks/get"] = respond_in_order(
        WORKING_TASK, web.Response(status=503), {"status": "completed", "result": TEXT_RESULT}
    )
    assert await call_tool() == DONE
    assert server.get_received("tasks/get")[0].headers["Mcp-Name"] == "t 1"


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ({"status": "failed", "error": {"code": -32603, "message": "Disk full"}}, "Disk full"),
        ({"status": "cancelled"}, "cancelled the task"),
        ({"status": "input_required", "inputRequests": {}}, "requires more input"),
        ({"status": "completed", "result": TEXT_RESULT | {"isError": True}}, "The tool failed"),
    ],
)
async def test_unsuccessful_extension_task_is_refused(server, call_tool, task, expected):
    server.revision = STATELESS
    server.handlers["tools/call"] = lambda *_: WORKING_TASK | {"resultType": "task"}
    server.handlers["tasks/get"] = lambda *_: task
    error = await get_error(call_tool())
    assert error.code.name == "REFUSED"
    assert expected in error.message


async def test_ignored_probe_falls_back_to_handshake(upstream, server, transport):
    async def respond(request):
        if is_probe(request):
            await is_released.wait()
        return await server.handle_request(request)

    is_released = asyncio.Event()
    upstream.respond = respond
    session = await negotiation.open_session(transport, probe_timeout_seconds=0.01)
    is_released.set()
    assert session.revision == "2025-11-25"
