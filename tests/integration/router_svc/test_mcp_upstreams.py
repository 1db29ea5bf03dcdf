"""A router as the client of a scripted MCP server: sessions, streams, deadlines and secrets."""

import asyncio
import json

import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from tests.support.scripted_mcp_server import (
    STATELESS,
    ScriptedMcpServer,
    format_event,
    is_probe,
    make_error_response,
    make_response,
    open_event_stream,
    wait_for_disconnect,
)
from tests.support.stack import make_manifest, wait_until

WORKING_TASK = {"taskId": "t1", "status": "working", "pollInterval": 1, "pollIntervalMs": 1}


@pytest.fixture
async def server(stack, upstream):
    server = ScriptedMcpServer(upstream)
    target = {"tool": "tool", "url": server.url}
    await stack.publish(
        make_manifest("read", mcp=target, policy={"effect": "read"}),
        make_manifest("write", mcp=target, policy={"effect": "write"}),
        make_manifest("task", mcp=target | {"requiresTask": True}, policy={"effect": "read"}),
    )
    return server


async def start_call(stack, server, skill):
    """Start `skill` as a job, and return the job's id once the server has the call."""
    job_id = (await stack.call(skill, **{"async": True})).body["job_id"]
    await wait_until(lambda: server.get_received("tools/call"))
    return job_id


def make_failure(status, code=None, text="Rejected", *, has_id=True):
    """Return a handler that responds with `status`, and with a JSON-RPC error if `code` is set."""

    def respond(_, message):
        if code is None:
            return web.Response(status=status, text=text)
        return make_error_response(message.get("id") if has_id else None, code, text, status)

    return respond


async def test_rpc_error_is_refused_and_keeps_the_session(stack, server):
    server.handlers["tools/call"] = make_failure(200, -32000, "Repository is archived")
    await stack.call("write")
    response = await stack.call("write")
    assert response.code == (400, "REFUSED")
    assert "⟦untrusted⟧Repository is archived⟦/untrusted⟧" in response.error["message"]
    assert len(server.session_ids) == 1


async def test_tool_error_that_resembles_lost_session_does_not_repeat_write(stack, server):
    failures = [
        make_failure(400),
        make_failure(400, -32000, "The session is fully booked"),
        make_failure(400, -32000, has_id=False),
        make_failure(404, -32601),
        make_failure(200, -32022),
    ]
    for failure in failures:
        for list_handler in (lambda *_: {"tools": []}, make_failure(404), failure):
            server.handlers = {"tools/call": lambda *_: {}}
            await stack.call("write")
            server.received.clear()
            server.handlers = {"tools/call": failure, "tools/list": list_handler}
            assert (await stack.call("write")).code == (400, "REFUSED")
            assert len(server.get_received("tools/call")) == 1


async def test_write_is_sent_on_new_session_after_session_is_lost(stack, server):
    await stack.call("write")
    for status in (400, 404):
        for failure in (
            make_failure(status),
            make_failure(status, -32601),
            make_failure(status, -32000, "No valid session ID provided", has_id=False),
        ):
            server.reject_session = failure
            server.session_ids.clear()
            assert (await stack.call("write")).body["result"] == "done"


async def test_nonstandard_report_of_lost_session_fails_only_one_write(stack, server):
    await stack.call("write")
    for failure in (make_failure(401), make_failure(500), make_failure(200, 1, "Not initialized")):
        server.reject_session = failure
        server.session_ids.clear()
        assert (await stack.call("write")).status != 200
        assert (await stack.call("write")).status == 200


async def test_revision_is_negotiated_again_after_upgrade_and_downgrade(stack, server):
    server.reject_session = make_failure(400, -32000)
    for revision in ("2025-06-18", STATELESS, "2025-03-26"):
        server.revision = revision
        server.session_ids.clear()
        assert (await stack.call("write")).status == 200
        assert server.received[-1].headers["MCP-Protocol-Version"] == revision


async def test_concurrent_calls_of_one_caller_share_a_session(stack, server):
    await asyncio.gather(*(stack.call("read") for _ in range(4)))
    calls = server.get_received("tools/call")
    assert len({call.headers["Mcp-Session-Id"] for call in calls}) == 1


async def test_evicted_and_remaining_sessions_are_ended(stack, server, monkeypatch):
    monkeypatch.setattr("router_svc.backends.mcp_sessions.MAX_SESSIONS", 1)
    for subject in ("ann", "bob"):
        await stack.call("read", headers={"Skillway-Subject": subject})
    await stack.router.stop()
    ended_ids = {entry.headers["Mcp-Session-Id"] for entry in server.get_received("DELETE")}
    assert ended_ids == server.session_ids


async def test_open_stream_with_ping_returns_result_with_only_one_connection(
    empty_stack, monkeypatch
):
    async def respond(request, message):
        stream = await open_event_stream(request)
        await stream.write(format_event({"jsonrpc": "2.0", "id": "p", "method": "ping"}))
        await wait_until(lambda: server.get_received("response"))
        text_block = {"type": "text", "text": request.headers["Authorization"]}
        event = format_event(make_response(message, {"content": [text_block]}))
        for index in range(len(event)):
            await stream.write(event[index : index + 1])
        await wait_for_disconnect(request)
        return stream

    monkeypatch.setattr("router_svc.http_client.call_sender.CONNECTIONS_PER_HOST", 1)
    monkeypatch.setenv("TRACKER_SECRET", "a-secret-token-value")
    upstream = await empty_stack.add_upstream()
    server = ScriptedMcpServer(upstream)
    server.handlers["tools/call"] = respond
    credential = {"type": "bearer", "secretEnv": "TRACKER_SECRET"}
    upstreams = {"tracker": {"baseUrl": upstream.url, "credential": credential, "skills": ["*"]}}
    await empty_stack.add_registry()
    await empty_stack.add_router(config=msgspec.convert({"upstreams": upstreams}, Config))
    target = {"tool": "tool", "upstream": "tracker", "url": "/mcp"}
    await empty_stack.publish(make_manifest("write", mcp=target, policy={"effect": "write"}))
    assert (await empty_stack.call("write")).body["result"] == "Bearer [redacted]"


async def test_write_with_broken_connection_is_resumed_and_not_repeated(stack, server):
    async def break_connection(request, _):
        stream = await open_event_stream(request)
        await stream.write(b"id: 1\nretry: 1\ndata:\n\n")
        await stream.write(format_event({"jsonrpc": "2.0", "id": "p", "method": "ping"}))
        await wait_until(lambda: server.get_received("response"))
        request.transport.close()
        return stream

    def resume(*_):
        [call] = server.get_received("tools/call")
        body = format_event(make_response(call.message))
        return web.Response(body=body, content_type="text/event-stream")

    server.handlers |= {"tools/call": break_connection, "GET": resume}
    assert (await stack.call("write")).body["result"] == "done"


async def test_rate_limited_continuation_of_write_has_unknown_outcome(stack, server):
    def respond(_, message):
        if "requestState" in message["params"]:
            return web.Response(status=429)
        return {"resultType": "input_required", "requestState": "a"}

    server.revision = STATELESS
    server.handlers["tools/call"] = respond
    assert (await stack.call("write")).error["code"] == "OUTCOME_UNKNOWN"


async def test_timed_out_read_is_cancelled_with_notification(stack, server):
    await stack.call("read")
    server.handlers["tools/call"] = wait_for_disconnect
    assert (await stack.call("read", deadline_ms=300)).error["code"] == "TIMEOUT"
    [notification] = await wait_until(lambda: server.get_received("notifications/cancelled"))
    call = server.get_received("tools/call")[-1]
    assert notification.message["params"]["requestId"] == call.message["id"]


async def test_cancelled_stateless_job_closes_its_connection(stack, server):
    def respond(request, _):
        connections.append(request.transport)
        return wait_for_disconnect(request)

    connections = []
    server.revision = STATELESS
    server.handlers["tools/call"] = respond
    job_id = await start_call(stack, server, "write")
    await stack.request("DELETE", f"/v1/jobs/{job_id}")
    await wait_until(connections[0].is_closing)
    await stack.router.stop()
    assert server.get_received("notifications/cancelled") == []


@pytest.mark.parametrize(
    ("revision", "result"),
    [("2025-11-25", {"task": WORKING_TASK}), (STATELESS, WORKING_TASK | {"resultType": "task"})],
)
async def test_cancelled_job_cancels_the_servers_task(stack, server, revision, result):
    server.revision = revision
    server.handlers["tools/call"] = lambda *_: result
    server.handlers["tasks/get"] = lambda *_: WORKING_TASK
    job_id = await start_call(stack, server, "task")
    await wait_until(lambda: server.get_received("tasks/get"))
    await stack.request("DELETE", f"/v1/jobs/{job_id}")
    [request] = await wait_until(lambda: server.get_received("tasks/cancel"))
    assert request.message["params"]["taskId"] == "t1"


async def test_write_is_not_sent_after_handshake_exceeds_deadline(stack, server):
    server.handlers["notifications/initialized"] = wait_for_disconnect
    response = await stack.call("write", deadline_ms=200)
    await stack.router.stop()
    assert response.error["retryable"]
    assert server.get_received("tools/call") + server.get_received("notifications/cancelled") == []


async def test_ignored_probe_leaves_time_for_the_call(stack, upstream, server):
    upstream.respond = lambda request: (
        wait_for_disconnect(request) if is_probe(request) else server.handle_request(request)
    )
    assert (await stack.call("read", deadline_ms=1500)).status == 200


async def test_added_text_counts_against_the_size_limit(stack, server):
    content = [{"type": "text", "text": "word " * 20_000}]
    server.handlers["tools/call"] = lambda *_: {"structuredContent": {"a": 1}, "content": content}
    assert len(json.dumps((await stack.call("read")).body)) < 25_000


async def test_only_the_call_has_the_invocations_idempotency_key(stack, server):
    await stack.call("write")
    keys = [entry.headers["Idempotency-Key"] for entry in server.received]
    assert len(set(keys)) == len(keys)
