"""Tests that a running router's errors are in Chinese when Accept-Language asks for it."""

import asyncio
import sys
from functools import partial
from typing import Any

import pytest
from aiohttp import web

from skillway import Context, NestedError, NotAnswerable, SkillError, skill
from skillway.sdk.discovery import load_handlers
from tests.support.languages import CHINESE_HEADERS, assert_chinese
from tests.support.processes import find_free_ports
from tests.support.stack import make_input_schema, make_manifest

WORKER_SOURCE = '''
import os
from skillway import Context, NestedError, skill

@skill("isolated", version="1.0.0", effect="read", isolation="process", concurrency=1)
def inject_fault(context: Context, fault: str) -> str:
    """Trigger `fault` in a worker process."""
    if fault == "crash":
        os._exit(1)
    if fault == "exception":
        raise RuntimeError
    try:
        return context.call_sync("thing.get")
    except NestedError as error:
        if fault == "child_call":
            raise
        context.progress(message=error.message)
        return error.message
'''
UPSTREAM_503_TEXT = "thing.get 的后端服务返回 HTTP 503。"


@skill("broken", version="1.0.0", effect="write")
async def run_faulty_skill(fault: str = "") -> Any:
    """Return a value that is not JSON, reject the call, or raise."""
    if fault == "result":
        return object()
    if fault == "rejection":
        raise SkillError("The order has shipped.", "Offer a return.")
    raise RuntimeError


@skill("outer", version="1.0.0", effect="read")
async def call_child(context: Context, mode: str = "raise") -> dict[str, str] | NotAnswerable:
    """Call thing.get, and raise or return its error."""
    try:
        return await context.call("thing.get")
    except NestedError as error:
        if mode == "result":
            return {"reason": error.message}
        if mode == "hint":
            return NotAnswerable(error.message)
        raise


def assert_chinese_error(error, expected_code):
    assert error["code"] == expected_code, error
    assert_chinese(error["message"], error["next_step"])


@pytest.fixture
def call(stack):
    return partial(stack.call, headers=CHINESE_HEADERS)


@pytest.fixture
async def failing_upstream(stack, upstream):
    upstream.respond = lambda _: web.Response(status=503, headers={"Retry-After": "17"})
    await stack.publish(upstream.make_manifest())
    return upstream


@pytest.fixture
async def worker_stack(stack, failing_upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source_file = tmp_path / "localized-skills.py"
    source_file.write_text(WORKER_SOURCE)
    await stack.add_executor(*load_handlers([str(source_file)]))
    return stack


async def test_invalid_requests_are_described_in_chinese(stack, upstream):
    schema = make_input_schema(day={"type": "string", "format": "date"})
    await stack.publish(
        upstream.make_manifest(inputSchema=schema, intent={"examples": ["get the thing tomorrow"]})
    )
    invalid_timezone_body = '{"text": "get the thing tomorrow", "context": {"timezone": "x"}}'
    requests = [
        ("GET", "/v1/nothing", None, "NOT_FOUND"),
        ("GET", "/v1/route", None, "METHOD_NOT_ALLOWED"),
        ("GET", "/v1/skills?limit=0&zzz=1", None, "INVALID_REQUEST"),
        ("GET", "/v1/skills/nothing", None, "SKILL_NOT_FOUND"),
        ("GET", "/v1/decisions?error=TIMEOT", None, "INVALID_REQUEST"),
        ("GET", "/v1/jobs/nothing", None, "NOT_FOUND"),
        ("GET", "/v1/results/nothing", None, "NOT_FOUND"),
        ("POST", "/v1/route", '{"text": 1,}', "INVALID_REQUEST"),
        ("POST", "/v1/route", "[" * 100 + "]" * 100, "INVALID_REQUEST"),
        ("POST", "/v1/route", "[]", "INVALID_REQUEST"),
        ("POST", "/v1/route", "{}", "INVALID_REQUEST"),
        ("POST", "/v1/route", '{"txt": "a", "text": 1, "confirm": 1}', "INVALID_REQUEST"),
        ("POST", "/v1/route", invalid_timezone_body, "INVALID_REQUEST"),
        ("POST", "/v1/route", '{"resume": "old", "confirm": true}', "RESUME_EXPIRED"),
    ]
    for method, path, body, expected_code in requests:
        response = await stack.request(method, path, data=body, headers=CHINESE_HEADERS)
        assert response.status >= 400, (path, body)
        assert_chinese_error(response.error, expected_code)


async def test_authentication_and_authorization_errors_are_in_chinese(stack, call):
    await stack.publish(make_manifest())
    limited_key = await stack.create_key("agent", "other")
    assert_chinese_error((await call("thing.get", key=None)).error, "UNAUTHENTICATED")
    assert_chinese_error((await call("thing.get", key="unknown")).error, "UNAUTHENTICATED")
    assert_chinese_error((await call("thing.get", key="ey.not.one")).error, "UNAUTHENTICATED")
    assert_chinese_error((await call("thing.get", key=limited_key)).error, "FORBIDDEN")
    response = await stack.get("/v1/decisions", key=limited_key, headers=CHINESE_HEADERS)
    assert_chinese_error(response.error, "FORBIDDEN")


async def test_call_rejections_are_in_chinese(stack, upstream, call):
    [closed_port] = find_free_ports(1)
    closed_endpoint = {"method": "GET", "url": f"http://127.0.0.1:{closed_port}/"}
    schema = make_input_schema("id", count={"multipleOf": 2}, tags={"uniqueItems": True})
    await stack.publish(
        upstream.make_manifest("typed", path="/{id}", inputSchema=schema),
        upstream.make_manifest("limited", policy={"rateLimit": 0.01}),
        upstream.make_manifest("pay", "POST", policy={"effect": "write"}),
        make_manifest("unreachable", endpoint=closed_endpoint),
        make_manifest("unconfigured", endpoint={"method": "GET", "upstream": "none", "url": "/"}),
        make_manifest("unserved"),
    )
    await call("limited")
    await call("pay", idempotency_key="k")
    for response, expected_code in [
        (await call("limited"), "RATE_LIMITED"),
        (await call("typed", {"count": 1, "tags": [1, 1]}), "INVALID_PARAMETER"),
        (await call("typed", {"id": ".."}), "INVALID_PARAMETER"),
        (await call("typd"), "SKILL_NOT_FOUND"),
        (await call("typed@9.0.0"), "SKILL_NOT_FOUND"),
        (await call("pay", {"count": 1}, idempotency_key="k"), "KEY_REUSED"),
        (await call("unreachable"), "UNAVAILABLE"),
        (await call("unconfigured"), "SKILL_FAILED"),
        (await call("unserved"), "UNAVAILABLE"),
    ]:
        assert_chinese_error(response.error, expected_code)


async def test_upstream_errors_are_in_chinese(stack, upstream, call):
    await stack.publish(
        upstream.make_manifest(
            method="POST", policy={"effect": "write"}, outputSchema=make_input_schema("id")
        )
    )
    field_errors = '{"errors": {"count": ["数量过多"]}}'.encode()
    for status, content_type, body, expected_code in [
        (400, "application/json", b"{}", "REFUSED"),
        (422, "application/json", field_errors, "INVALID_PARAMETER"),
        (401, "application/json", b"{}", "SKILL_FAILED"),
        (429, "application/json", b"{}", "UNAVAILABLE"),
        (500, "application/json", b"{}", "OUTCOME_UNKNOWN"),
        (200, "application/json", b"{", "INVALID_RESULT"),
        (200, "application/json", b"{}", "INVALID_RESULT"),
        (200, "application/json", b"[]", "INVALID_RESULT"),
        (200, "text/plain", b"\xff", "INVALID_RESULT"),
    ]:
        options = {"status": status, "content_type": content_type, "body": body}
        upstream.respond = lambda _, options=options: web.Response(**options)
        assert_chinese_error((await call("thing.get")).error, expected_code)


async def test_timeout_is_in_chinese(stack, upstream, call):
    is_released = asyncio.Event()

    async def respond_after_release(_):
        await is_released.wait()
        return web.json_response({})

    upstream.respond = respond_after_release
    await stack.publish(upstream.make_manifest())
    response = await call("thing.get", deadline_ms=100)
    is_released.set()
    assert_chinese_error(response.error, "TIMEOUT")


async def test_composite_error_translates_its_cause(stack, failing_upstream, call):
    steps = [{"id": "first", "skill": "thing.get"}]
    await stack.publish(make_manifest("both", steps=steps, policy={"effect": "read"}))
    error = (await call("both")).error
    assert UPSTREAM_503_TEXT in error["message"]
    assert_chinese_error(error, "UNAVAILABLE")


async def test_failed_precondition_of_routed_sentence_is_in_chinese(stack, upstream):
    precondition = {"skill": "thing.get", "require": "false", "hint": "请稍后再试。"}
    await stack.publish(
        upstream.make_manifest(),
        upstream.make_manifest(
            "order.cancel",
            "POST",
            intent={"examples": ["cancel my order"]},
            policy={"effect": "destructive", "precondition": precondition},
        ),
    )
    response = await stack.route("cancel my order", headers=CHINESE_HEADERS)
    assert response.body["outcome"] == "no_match"
    assert_chinese(response.body["next_step"])


async def test_mcp_protocol_errors_are_in_chinese(stack):
    for body in [
        "{",
        "[]",
        '{"jsonrpc": "1.0", "id": null, "method": 1}',
        '{"jsonrpc": "2.0", "id": 1, "method": "nothing"}',
        '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 1}}',
    ]:
        response = await stack.request("POST", "/mcp", data=body, headers=CHINESE_HEADERS)
        assert_chinese(response.error["message"])


async def test_mcp_tool_error_is_in_chinese(stack, failing_upstream):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "thing.get"}}
    response = await stack.post("/mcp", body, headers=CHINESE_HEADERS)
    assert UPSTREAM_503_TEXT in response.body["result"]["content"][0]["text"]


async def test_executor_errors_are_in_chinese(stack, call):
    await stack.add_executor(run_faulty_skill)
    assert_chinese_error((await call("broken")).error, "SKILL_FAILED")
    assert_chinese_error((await call("broken", {"fault": "result"})).error, "INVALID_RESULT")


async def test_text_of_skill_is_kept_with_chinese_summary(stack, call):
    await stack.add_executor(run_faulty_skill)
    error = (await call("broken", {"fault": "rejection"})).error
    summary, _, text = error["message"].partition("\N{FULLWIDTH COLON}")
    assert_chinese(summary)
    assert text == "The order has shipped."
    assert "Offer a return." in error["next_step"]


async def test_child_call_error_keeps_its_id(stack, failing_upstream, call):
    await stack.add_executor(call_child)
    assert (await call("outer")).error["message"] == UPSTREAM_503_TEXT


@pytest.mark.parametrize("mode", ["result", "hint"])
async def test_skill_can_return_message_of_child_call_error(stack, failing_upstream, mode):
    await stack.add_executor(call_child)
    response = await stack.call("outer", {"mode": mode})
    assert response.status == 200
    assert "returned HTTP 503" in str(response.body)


async def test_worker_errors_keep_their_ids(worker_stack, call):
    assert (await call("isolated", {"fault": "child_call"})).error["message"] == UPSTREAM_503_TEXT
    assert_chinese_error((await call("isolated", {"fault": "exception"})).error, "SKILL_FAILED")
    assert_chinese_error((await call("isolated", {"fault": "crash"})).error, "SKILL_FAILED")


async def test_worker_can_report_message_of_child_call_error_as_progress(worker_stack):
    response = await worker_stack.call("isolated", {"fault": "progress"})
    assert "returned HTTP 503" in response.body["result"]


async def test_repeat_renders_stored_error_in_its_own_language(stack, call):
    await stack.add_executor(run_faulty_skill)
    first_response = await stack.call("broken", idempotency_key="k")
    repeat_response = await call("broken", idempotency_key="k")
    first_trace_id = first_response.error["message"].rstrip(".").rpartition(" ")[2]
    assert first_response.error["message"].isascii()
    assert first_trace_id in repeat_response.error["message"]
    assert_chinese_error(repeat_response.error, "SKILL_FAILED")


async def test_job_poll_renders_stored_error_in_its_own_language(stack):
    await stack.add_executor(run_faulty_skill)
    job_id = (await stack.call("broken", **{"async": True})).body["job_id"]
    job = await stack.wait_for_job_status(job_id, "failed", headers=CHINESE_HEADERS)
    assert_chinese_error(job["error"], "SKILL_FAILED")
