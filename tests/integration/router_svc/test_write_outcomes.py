"""Tests that no write starts after its deadline, and no executed write is reported as failed."""

import asyncio
import gzip
import zlib
from compression import zstd

import pytest
from aiohttp import web

from router_svc import config
from router_svc.http_client import call_sender
from skillway import skill
from skillway.executor.v1.executor_pb2_grpc import ExecutorServiceStub
from tests.support.stack import wait_until

WRITE = {"effect": "write"}
SUCCESS_WHEN = {"successWhen": "code == `0`", "select": "data"}


def assert_never_started(response):
    assert response.code == (504, "TIMEOUT")
    assert "never started" in response.error["message"]
    assert response.error["retryable"]
    assert "job_id" not in response.error


async def test_write_waiting_for_a_connection_is_not_sent_late(stack, upstream, monkeypatch):
    monkeypatch.setattr(call_sender, "CONNECTIONS_PER_HOST", 2)
    release = asyncio.Event()

    async def handle_request(request):
        await release.wait()
        return web.json_response({})

    upstream.respond = handle_request
    await stack.publish(
        upstream.make_manifest(), upstream.make_manifest("thing.put", "PUT", policy=WRITE)
    )
    reads = asyncio.gather(*(stack.call("thing.get") for _ in range(2)))
    await wait_until(lambda: len(upstream.requests) == 2)
    assert_never_started(await stack.call("thing.put", deadline_ms=200, idempotency_key="k"))
    release.set()
    await reads
    assert (await stack.call("thing.put", idempotency_key="k")).status == 200
    assert [request.method for request in upstream.requests] == ["GET", "GET", "PUT"]


async def test_write_waiting_for_a_tls_handshake_never_started(stack):
    writers = []
    async with await asyncio.start_server(
        lambda _, writer: writers.append(writer), "127.0.0.1"
    ) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        upstream = await stack.add_upstream()
        await stack.publish(
            upstream.make_manifest("thing.put", policy=WRITE) | {"endpoint": {"url": url}}
        )
        response = await stack.call("thing.put", deadline_ms=300)
        for writer in writers:
            writer.close()
    assert_never_started(response)


async def test_write_waiting_for_a_token_is_not_sent_late(empty_stack, monkeypatch):
    await empty_stack.add_registry()
    upstream = await empty_stack.add_upstream()
    release = asyncio.Event()

    async def handle_request(request):
        await release.wait()
        return web.json_response({"access_token": "a-token"})

    upstream.respond = handle_request
    monkeypatch.setenv("CLIENT_SECRET", "a-secret")
    credential = config.Credential(
        "oauth2", secret_env="CLIENT_SECRET", user="client", token_url=f"{upstream.url}/token"
    )
    upstreams = {"api": config.Upstream(upstream.url, ("*",), credential)}
    await empty_stack.add_router(config=config.Config(upstreams=upstreams))
    endpoint = {"upstream": "api", "url": "/write"}
    await empty_stack.publish(
        upstream.make_manifest("thing.put", policy=WRITE) | {"endpoint": endpoint}
    )
    assert_never_started(await empty_stack.call("thing.put", deadline_ms=100))
    release.set()
    assert (await empty_stack.call("thing.put")).status == 200
    assert [request.target for request in upstream.requests] == ["/token", "/write"]


async def test_write_delayed_in_transit_to_an_executor_does_not_start(stack, monkeypatch):
    runs = []
    release = asyncio.Event()

    @skill("thing.put", version="1.0.0", effect="write")
    async def put_item() -> None:
        """Store a thing."""
        runs.append(1)

    async def delay_messages(messages):
        async for message in messages:
            await release.wait()
            yield message

    def make_delayed_stub(channel):
        stub = ExecutorServiceStub(channel)
        exchange = stub.Exchange
        stub.Exchange = lambda messages, **options: exchange(delay_messages(messages), **options)
        return stub

    monkeypatch.setattr(
        "router_svc.backends.executor.stream.ExecutorServiceStub", make_delayed_stub
    )
    await stack.add_executor(put_item)
    response = await stack.call("thing.put", deadline_ms=500, idempotency_key="k")
    release.set()
    job = await stack.wait_for_job_status(response.error["job_id"], "failed")
    assert "never started" in job["error"]["message"]
    assert runs == []
    assert (await stack.call("thing.put", idempotency_key="k")).status == 200
    assert runs == [1]


@pytest.mark.parametrize("template", ["/orders/7", "{}/authors/7", "/lessons/7"])
async def test_write_with_303_response_returns_location(stack, upstream, template):
    location = template.format(upstream.url)
    upstream.respond = lambda _: web.Response(status=303, headers={"Location": location})
    await stack.publish(upstream.make_manifest("thing.put", "POST", policy=WRITE))
    assert (await stack.call("thing.put")).body["location"] == location


@pytest.mark.parametrize(
    ("status", "location", "output", "expected_code"),
    [
        (303, "/login?next=/orders", {}, "OUTCOME_UNKNOWN"),
        (303, "/ServiceLogin", {}, "OUTCOME_UNKNOWN"),
        (303, "/session/new", {}, "OUTCOME_UNKNOWN"),
        (303, "https://id.example.com/start", {}, "OUTCOME_UNKNOWN"),
        (303, "/orders/7", SUCCESS_WHEN, "INVALID_RESULT"),
        (302, "/orders/7", {}, "OUTCOME_UNKNOWN"),
        (301, "/orders/7", {}, "OUTCOME_UNKNOWN"),
        (307, "/v2/orders", {}, "SKILL_FAILED"),
    ],
)
async def test_redirected_write_reports_whether_it_ran(
    stack, upstream, status, location, output, expected_code
):
    upstream.respond = lambda _: web.Response(status=status, headers={"Location": location})
    await stack.publish(upstream.make_manifest("thing.put", "POST", policy=WRITE, output=output))
    assert (await stack.call("thing.put")).error["code"] == expected_code


@pytest.mark.parametrize("content_type", ["text/plain", "text/html", "application/octet-stream"])
async def test_envelope_is_read_under_any_content_type(stack, upstream, content_type):
    body = b'{"code": 0, "data": {"id": 7}}'
    upstream.respond = lambda _: web.Response(body=body, content_type=content_type)
    await stack.publish(
        upstream.make_manifest("thing.put", "POST", policy=WRITE, output=SUCCESS_WHEN)
    )
    assert (await stack.call("thing.put")).body["id"] == 7


@pytest.mark.parametrize(
    ("body", "expected_code"),
    [
        ("OK", "OUTCOME_UNKNOWN"),
        ("", "OUTCOME_UNKNOWN"),
        ('{"id": 7}', "OUTCOME_UNKNOWN"),
        ('{"code": 3}', "REFUSED"),
        ('{"error": "no stock"}', "REFUSED"),
    ],
)
async def test_write_is_rejected_only_if_envelope_reports_failure(
    stack, upstream, body, expected_code
):
    upstream.respond = lambda _: web.Response(text=body)
    await stack.publish(
        upstream.make_manifest("thing.put", "POST", policy=WRITE, output=SUCCESS_WHEN)
    )
    assert (await stack.call("thing.put")).error["code"] == expected_code


@skill("thing.put", version="1.0.0", effect="write")
def return_unencodable_value():
    """Store a thing."""
    return {"handle": object()}


async def test_write_with_unencodable_result_is_reported_as_run(stack):
    await stack.add_executor(return_unencodable_value)
    response = await stack.call("thing.put")
    assert response.code == (502, "INVALID_RESULT")
    assert "ran, but" in response.error["message"]


async def test_write_job_with_invalid_result_is_not_failed(stack):
    await stack.add_executor(return_unencodable_value)
    job_id = (await stack.call("thing.put", **{"async": True})).body["job_id"]
    assert (await stack.wait_for_job_status(job_id, "unknown"))["error"]["code"] == "INVALID_RESULT"


async def test_write_that_raises_may_have_taken_effect(stack):
    @skill("thing.put", version="1.0.0", effect="write")
    def put_item() -> None:
        """Store a thing."""
        raise KeyError

    await stack.add_executor(put_item)
    assert "may have taken effect" in (await stack.call("thing.put")).error["next_step"]


TEXT = " ".join(map(str, range(2000)))
COMPRESSED = {
    "gzip": gzip.compress(TEXT.encode()),
    "deflate": zlib.compress(TEXT.encode()),
    "zstd": zstd.compress(TEXT.encode()),
}


def make_encoded_handler(body, encoding):
    headers = {"Content-Encoding": encoding}
    return lambda _: web.Response(body=body, content_type="text/plain", headers=headers)


@pytest.mark.parametrize("encoding", COMPRESSED)
async def test_compressed_response_is_decoded(stack, upstream, encoding):
    upstream.respond = make_encoded_handler(COMPRESSED[encoding], encoding)
    await stack.publish(upstream.make_manifest())
    assert (await stack.call("thing.get")).body["result"] == TEXT


@pytest.mark.parametrize("encoding", COMPRESSED)
@pytest.mark.parametrize("missing_bytes", [4, 1000])
async def test_truncated_compressed_response_is_an_error(stack, upstream, encoding, missing_bytes):
    upstream.respond = make_encoded_handler(COMPRESSED[encoding][:-missing_bytes], encoding)
    await stack.publish(
        upstream.make_manifest(), upstream.make_manifest("thing.put", "PUT", policy=WRITE)
    )
    assert (await stack.call("thing.get")).code == (503, "UNAVAILABLE")
    assert (await stack.call("thing.put")).code == (502, "OUTCOME_UNKNOWN")


async def test_response_that_decompresses_over_limit_is_rejected(stack, upstream):
    upstream.respond = make_encoded_handler(gzip.compress(bytes(17 << 20), 1), "gzip")
    await stack.publish(upstream.make_manifest())
    assert (await stack.call("thing.get")).code == (502, "INVALID_RESULT")


async def test_gzip_members_are_joined_and_trailing_bytes_ignored(stack, upstream):
    upstream.respond = make_encoded_handler(
        gzip.compress(b"one ") + gzip.compress(b"two") + b"\r\n", "gzip"
    )
    await stack.publish(upstream.make_manifest())
    assert (await stack.call("thing.get")).body["result"] == "one two"


@pytest.mark.parametrize(
    ("body", "expected_code"),
    [({"data": {"id": 7}}, "OUTCOME_UNKNOWN"), ({"data": {"ok": False}}, "REFUSED")],
)
async def test_success_when_requires_full_path_to_report_rejection(
    stack, upstream, body, expected_code
):
    upstream.respond = lambda _: web.json_response(body, status=201)
    output = {"successWhen": "data.ok"}
    await stack.publish(upstream.make_manifest("thing.put", "POST", policy=WRITE, output=output))
    assert (await stack.call("thing.put")).error["code"] == expected_code


async def test_text_that_only_starts_like_json_stays_text(stack, upstream):
    upstream.respond = lambda _: web.Response(text="[INFO] started")
    await stack.publish(upstream.make_manifest(output={"select": "{log: @}"}))
    assert (await stack.call("thing.get")).body["log"] == "[INFO] started"
