"""The HTTP middleware on a loopback server, with routes that the tests define."""

import asyncio
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import aiohttp
import pytest

from router_svc.auth.jwt_verifier import JwtVerifier
from router_svc.clock import SYSTEM_CLOCK
from router_svc.config import Config, Limits
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.resilience.budgets import TokenBudgets
from router_svc.resilience.rate_limiter import RateLimiter
from router_svc.resilience.shedding import LoadShedder
from router_svc.state.quota import StorageQuota
from router_svc.transport.http.messages import HttpResponse
from router_svc.transport.http.request_handler import RequestHandler
from router_svc.transport.http.routes import Route
from skillway_common.api_keys import Key, hash_secret
from skillway_common.server.http import serve_http
from tests.support.memory_state import MemoryState
from tests.support.snapshots import build_snapshot
from tests.support.stack import wait_until

API_KEY = "sw_request_handler"
LARGE_BODY_BYTES = 64 * 1024 * 1024
"""More than the socket buffers of both peers can hold."""
ONE_CALL_PER_MINUTE = Config(limits=Limits(calls_per_second=1 / 60))


def make_route(path, body, **options):
    async def handle_request(request, context):
        return HttpResponse(body)

    return Route("GET", path, "A test route.", handle_request, **options)


async def get_status(client, path):
    async with client.get(path) as response:
        await response.read()
        return response.status


async def read_line(response):
    return await asyncio.wait_for(response.content.readline(), 10)


@pytest.fixture
def load_shedder():
    return LoadShedder(max_in_flight=1)


@pytest.fixture
async def chunks():
    """The body of `/stream`, which ends when the queue is shut down."""
    return asyncio.Queue()


@pytest.fixture
async def start_server(load_shedder, chunks):
    """Yield a function that serves `/ping`, `/stream` and `extra_routes`, and returns a client."""

    async def stream_chunks():
        with suppress(asyncio.QueueShutDown):
            while True:
                yield await chunks.get()

    async def start_with_routes(*extra_routes, config=None):
        config = config or Config()
        state = MemoryState(SYSTEM_CLOCK)
        key = Key("agent", hash_secret(API_KEY), ("caller",))
        handler = RequestHandler(
            [make_route("/ping", b"pong"), make_route("/stream", stream_chunks()), *extra_routes],
            {},
            subscription=SimpleNamespace(snapshot=build_snapshot([], [key])),
            jwt_verifier=JwtVerifier((), None),
            load_shedder=load_shedder,
            quotas=CallerQuotas(
                config, RateLimiter(state), TokenBudgets(state, StorageQuota(state))
            ),
            recorder=SimpleNamespace(record_decision=lambda decision: None),
            config=config,
        )
        url = await stack.enter_async_context(serve_http(handler.handle_request, "127.0.0.1", 0))
        stack.callback(chunks.shutdown)  # The server waits for an open stream before it stops.
        client = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {API_KEY}"})
        return await stack.enter_async_context(client)

    async with AsyncExitStack() as stack:
        yield start_with_routes


async def test_each_chunk_is_delivered_before_next_is_produced(start_server, chunks):
    client = await start_server()
    async with client.get("/stream") as response:
        for chunk in (b"first\n", b"second\n"):
            chunks.put_nowait(chunk)
            assert await read_line(response) == chunk
        chunks.shutdown()
        assert await response.read() == b""


async def test_streamed_response_holds_slot_until_it_ends(start_server, chunks):
    client = await start_server()
    async with client.get("/stream") as response:
        assert await get_status(client, "/ping") == 503
        chunks.shutdown()
        await response.read()
    assert await get_status(client, "/ping") == 200


async def test_large_response_holds_slot_until_it_is_sent(start_server, load_shedder):
    client = await start_server(make_route("/large", bytes(LARGE_BODY_BYTES)))
    async with client.get("/large") as response:
        assert await get_status(client, "/ping") == 503
        await response.read()
    await wait_until(lambda: load_shedder.requests.total_usage == 0)
    assert await get_status(client, "/ping") == 200


async def test_client_that_stops_reading_is_disconnected(start_server, load_shedder, monkeypatch):
    monkeypatch.setattr("router_svc.transport.http.response_sender.SEND_TIMEOUT_SECONDS", 0.2)
    client = await start_server(make_route("/large", bytes(LARGE_BODY_BYTES)))
    async with client.get("/large") as response:
        await wait_until(lambda: load_shedder.requests.total_usage == 0)
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_disconnect_during_large_response_releases_slot(start_server, load_shedder):
    client = await start_server(make_route("/large", bytes(LARGE_BODY_BYTES)))
    response = await client.get("/large")
    assert load_shedder.requests.total_usage == 1
    response.close()
    await wait_until(lambda: load_shedder.requests.total_usage == 0)


async def test_disconnect_during_active_stream_releases_slot(start_server, load_shedder, chunks):
    def send_chunk_and_check_release():
        chunks.put_nowait(b"chunk\n")
        return load_shedder.requests.total_usage == 0

    client = await start_server()
    response = await client.get("/stream")
    assert load_shedder.requests.total_usage == 1
    response.close()
    await wait_until(send_chunk_and_check_release)


async def test_disconnect_during_idle_stream_releases_slot(start_server, load_shedder):
    client = await start_server()
    response = await client.get("/stream")
    response.close()
    await wait_until(lambda: load_shedder.requests.total_usage == 0, timeout_seconds=1)


async def test_new_route_is_rate_limited_by_default(start_server):
    client = await start_server(make_route("/new", b"{}"), config=ONE_CALL_PER_MINUTE)
    assert await get_status(client, "/new") == 200
    async with client.get("/new") as response:
        body = await response.json()
    assert body["error"]["code"] == "RATE_LIMITED"
    assert "Retry-After" in response.headers


async def test_rate_limited_request_releases_slot(start_server, load_shedder):
    client = await start_server(config=ONE_CALL_PER_MINUTE)
    await get_status(client, "/ping")
    assert await get_status(client, "/ping") == 429
    assert load_shedder.requests.total_usage == 0


async def test_exempt_route_is_not_rate_limited(start_server):
    route = make_route("/exempt", b"{}", rate_limit="exempt")
    client = await start_server(route, config=ONE_CALL_PER_MINUTE)
    await get_status(client, "/ping")
    assert await get_status(client, "/exempt") == 200
