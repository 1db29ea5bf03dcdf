"""Tests of the requests sent to an HTTP upstream, and of how its responses are interpreted."""

import asyncio
import json

import pytest
from aiohttp import web

from router_svc.config import Config, Upstream
from tests.support.processes import ADMIN_KEY, find_free_ports
from tests.support.stack import make_input_schema, make_manifest

LARGE_INTEGER = 9223372036854775809


async def test_arguments_map_to_path_query_or_body_without_precision_loss(stack, upstream):
    schema = make_input_schema("id", id={"type": "integer"})
    await stack.publish(
        *(
            upstream.make_manifest(method, method, "/a/{id}", inputSchema=schema)
            for method in ("GET", "POST")
        )
    )
    upstream.respond = lambda _: web.json_response({"id": LARGE_INTEGER})
    for method in ("GET", "POST"):
        assert (await stack.call(method, {"id": LARGE_INTEGER, "n": [LARGE_INTEGER, True]})).body[
            "id"
        ] == LARGE_INTEGER
    get_request, post_request = upstream.requests
    assert get_request.target == f"/a/{LARGE_INTEGER}?n={LARGE_INTEGER}&n=true"
    assert get_request.body == b""
    assert post_request.target == f"/a/{LARGE_INTEGER}"
    assert json.loads(post_request.body) == {"n": [LARGE_INTEGER, True]}


async def test_arguments_cannot_alter_url_structure(stack, upstream):
    await stack.publish(
        upstream.make_manifest(path="/a/{id}/b?fixed=1", inputSchema=make_input_schema("id"))
    )
    await stack.call("thing.get", {"id": "xy?z#\r\n%", "q": "1&admin=1"})
    assert upstream.requests[0].target == "/a/xy%3Fz%23%0D%0A%25/b?fixed=1&q=1%26admin%3D1"
    for value in ("..", ".", "", "../admin", "1/payment", "x\\..\\y"):
        assert (await stack.call("thing.get", {"id": value})).code == (400, "INVALID_PARAMETER")
    response = await stack.call("thing.get", {"id": "1", "fixed": "2"})
    assert response.code == (400, "INVALID_PARAMETER")
    assert len(upstream.requests) == 1


async def test_slashes_in_allows_slash_but_not_path_traversal(stack, upstream):
    endpoint = {"method": "GET", "url": upstream.url + "/{file}", "slashesIn": ["file"]}
    await stack.publish(make_manifest(endpoint=endpoint, inputSchema=make_input_schema("file")))
    assert (await stack.call("thing.get", {"file": "a/b"})).status == 200
    assert (await stack.call("thing.get", {"file": "a/../b"})).status == 400
    assert upstream.requests[0].target == "/a%2Fb"


async def test_upstream_receives_gateway_headers_but_no_key_or_cookie(stack, upstream):
    upstream.respond = lambda _: web.json_response({}, headers={"Set-Cookie": "session=1"})
    upstream.url = upstream.url.replace("127.0.0.1", "localhost")
    await stack.publish(upstream.make_manifest())
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    for _ in range(2):
        await stack.call(
            "thing.get", headers={"traceparent": traceparent, "Skillway-Subject": "张"}
        )
    headers = upstream.requests[1].headers
    assert headers["traceparent"].startswith(f"00-{'a' * 32}-")
    assert headers["Skillway-Subject"] == "%E5%BC%A0"
    assert headers["Skillway-Skill"] == "thing.get@1.0.0"
    assert 0 < int(headers["Skillway-Deadline-Ms"]) <= 10_000
    assert headers["Idempotency-Key"] != upstream.requests[0].headers["Idempotency-Key"]
    assert "Cookie" not in headers
    assert ADMIN_KEY not in str(headers)


@pytest.mark.parametrize(
    ("method", "status", "expected_code", "is_retryable"),
    [
        ("GET", 302, "SKILL_FAILED", False),
        ("GET", 401, "SKILL_FAILED", False),
        ("GET", 404, "REFUSED", False),
        ("GET", 500, "SKILL_FAILED", True),
        ("POST", 429, "UNAVAILABLE", True),
        ("POST", 500, "OUTCOME_UNKNOWN", False),
    ],
)
async def test_upstream_error_status_maps_to_error_code(
    stack, upstream, method, status, expected_code, is_retryable
):
    error_page = {"text": "<b>Traceback</b>", "headers": {"Location": "/elsewhere"}}
    upstream.respond = lambda _: web.Response(status=status, **error_page)
    await stack.publish(upstream.make_manifest(method=method))
    error = (await stack.call("thing.get")).error
    assert error["code"] == expected_code
    assert error["retryable"] == is_retryable
    assert "Traceback" not in error["message"]
    assert len(upstream.requests) == 1


async def test_upstream_404_with_hint_returns_unanswerable_result(stack, upstream):
    upstream.respond = lambda _: web.Response(status=404)
    await stack.publish(
        upstream.make_manifest(output={"notFoundHint": "Ask."}, outputSchema=make_input_schema("a"))
    )
    status, body, _ = await stack.call("thing.get")
    assert status == 200
    assert body["answerable"] is False
    assert body["hint"] == "Ask."


@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST"])
async def test_write_is_not_resent_after_connection_loss(stack, upstream, method):
    await stack.publish(upstream.make_manifest(method=method))
    await stack.call("thing.get")  # The next call reuses this call's connection.
    upstream.respond = lambda request: request.transport.close() or web.Response()
    for _ in range(2):
        assert (await stack.call("thing.get", idempotency_key="k")).code == (502, "OUTCOME_UNKNOWN")
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(("method", "is_retryable"), [("GET", True), ("POST", False)])
async def test_timeout_is_retryable_only_for_read(stack, upstream, method, is_retryable):
    release = asyncio.Event()

    async def respond_after_release(_):
        await release.wait()
        return web.Response()

    upstream.respond = respond_after_release
    await stack.publish(upstream.make_manifest(method=method))
    response = await stack.call("thing.get", deadline_ms=500)
    release.set()
    assert response.code == (504, "TIMEOUT")
    assert response.error["retryable"] == is_retryable


async def test_unsent_write_can_be_retried_with_same_idempotency_key(stack, upstream):
    await stack.publish(
        make_manifest(endpoint={"url": f"http://127.0.0.1:{find_free_ports(1)[0]}/"})
    )
    response = await stack.call("thing.get", idempotency_key="k")
    assert response.code == (503, "UNAVAILABLE")
    assert response.headers["Retry-After"] == "1"
    await stack.publish(upstream.make_manifest(method="POST", version="1.0.1"))
    assert (await stack.call("thing.get", idempotency_key="k")).status == 200


async def test_named_upstream_serves_only_allowlisted_skills(stack, upstream):
    config = Config({"orders": Upstream(f"{upstream.url}/base/", skills=("order.*",))})
    router = await stack.add_router(config=config)
    endpoint = {"upstream": "orders", "url": "/list"}
    await stack.publish(
        make_manifest("order.list", endpoint=endpoint), make_manifest("spy", endpoint=endpoint)
    )
    assert (await stack.call("order.list", router=router)).status == 200
    assert (await stack.call("spy", router=router)).status == 502
    assert [request.target for request in upstream.requests] == ["/base/list"]
