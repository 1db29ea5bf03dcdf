"""Measures one key's latency while another key floods each shared resource in turn.

python -m benchmarks.fairness [SCENARIO...]
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import secrets
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.harness import Harness, generate_manifest, wait_until_embedded
from skillway import skill
from skillway_common.server.http import serve_http
from tests.support.processes import ADMIN_KEY, Valkey, find_free_ports, run_cli

PROBE_COUNT = 1000
PROBE_INTERVAL_SECONDS = 0.01
RAMP_SECONDS = 5.0
HOLD_SECONDS = 5.0
RETRY_SECONDS = 1.0
"""A flooding task waits about this long after a rejection, as `Retry-After` specifies."""
MAX_FLOOD_SECONDS = 120
STORE_MEGABYTES = 256
SENTENCE = "I ordered some shoes last week and would like to know where my parcel is now. "


class Request(NamedTuple):
    path: str
    body: dict[str, Any]
    is_stalled: bool = False
    """Whether the last byte of the body is sent HOLD_SECONDS late."""


class Scenario(NamedTuple):
    probe: Request
    flood: list[tuple[int, Request]]
    """Each request with the number of tasks that repeat it."""
    ramp_seconds: float = RAMP_SECONDS


def make_call(name: str, **arguments: object) -> Request:
    return Request(f"/v1/call/{name}", {"arguments": arguments, "idempotency_key": None})


def make_keyed_call(name: str, **arguments: object) -> Request:
    return Request(f"/v1/call/{name}", {"arguments": arguments, "idempotency_key": "unique"})


def make_route(text: str) -> Request:
    return Request("/v1/route", {"text": text, "dry_run": True})


SCENARIOS = {
    "requests": Scenario(
        make_call("wait.first"),
        [(1250, make_call(name, seconds=HOLD_SECONDS)) for name in ("wait.first", "wait.second")],
    ),
    "body-bytes": Scenario(
        make_call("http.get"),
        [(100, Request("/v1/call/http.get", {"context": {"x": "x" * 10**6}}, is_stalled=True))],
    ),
    "connections": Scenario(
        make_keyed_call("http.post"), [(1000, make_call("http.get", seconds=HOLD_SECONDS))]
    ),
    "encoder": Scenario(make_route("where is my parcel"), [(400, make_route(SENTENCE * 12))]),
    "stored-bytes": Scenario(
        make_keyed_call("http.post"),
        [(4, make_keyed_call("http.post", size=8 * 10**6))],
        ramp_seconds=0,
    ),
}


@skill("wait.first", version="1.0.0", effect="read")
@skill("wait.second", version="1.0.0", effect="read")
async def sleep_for_duration(seconds: float = 0) -> None:
    """Sleeps for some seconds; returns nothing."""
    await asyncio.sleep(seconds)


async def serve_upstream(port: int) -> None:
    async def handle_request(request: web.BaseRequest) -> web.Response:
        arguments = await request.json() if request.body_exists else request.query
        await asyncio.sleep(float(arguments.get("seconds", 0)))
        text = secrets.token_hex(8) + "x" * int(arguments.get("size", 0))
        return web.Response(text=f'{{"text": "{text}"}}', content_type="application/json")

    async with serve_http(handle_request, "127.0.0.1", port):
        await asyncio.Event().wait()


def run_upstream(port: int) -> None:
    uvloop.run(serve_upstream(port))


async def send_request(session: aiohttp.ClientSession, request: Request, body: bytes) -> int:
    async def generate_stalled_body() -> AsyncIterator[bytes]:
        yield body[:-1]
        await asyncio.sleep(HOLD_SECONDS)
        yield body[-1:]

    if request.body.get("idempotency_key"):
        body = body.replace(b"unique", secrets.token_hex(8).encode())
    data = generate_stalled_body() if request.is_stalled else body
    async with session.post(request.path, data=data) as response:
        await response.read()
        return response.status


def open_session(url: str, key: str) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(
        url, connector=connector, headers={"Authorization": f"Bearer {key}"}
    )


async def generate_flood(url: str, scenario: Scenario, pipe: Connection) -> None:
    """Run until the pipe is readable, and then send back the count of each status."""
    status_counts: Counter[int] = Counter()

    async def repeat_request(request: Request, body: bytes) -> None:
        await asyncio.sleep(random.uniform(0, scenario.ramp_seconds))
        while True:
            try:
                status = await send_request(session, request, body)
            except aiohttp.ClientError:
                status = 0
            status_counts[status] += 1
            if status != 200:
                await asyncio.sleep(RETRY_SECONDS * random.uniform(0.5, 1.5))

    async with open_session(url, ADMIN_KEY) as session, asyncio.TaskGroup() as group:
        tasks = []
        for task_count, request in scenario.flood:
            body = json.dumps(request.body).encode()
            tasks += [group.create_task(repeat_request(request, body)) for _ in range(task_count)]
        pipe.send(None)
        await asyncio.to_thread(pipe.poll, MAX_FLOOD_SECONDS)
        for task in tasks:
            task.cancel()
    pipe.send(dict(status_counts))


def run_flood(url: str, name: str, pipe: Connection) -> None:
    os.nice(10)  # The probe shares this core, and must measure the router alone.
    uvloop.run(generate_flood(url, SCENARIOS[name], pipe))


async def measure_latency(
    url: str, key: str, request: Request, request_count: int
) -> tuple[float, float, int]:
    """Return the p50 and p99 in milliseconds, and the number of failures."""
    latencies_ms = []
    failure_count = 0
    body = json.dumps(request.body).encode()
    async with open_session(url, key) as session:
        for _ in range(request_count):
            started_at = time.perf_counter()
            failure_count += await send_request(session, request, body) != 200
            latencies_ms.append((time.perf_counter() - started_at) * 1000)
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
    percentiles = statistics.quantiles(latencies_ms, n=100)
    return percentiles[49], percentiles[98], failure_count


def measure_scenario(harness: Harness, name: str, key: str) -> None:
    scenario = SCENARIOS[name]
    harness.valkey = harness.enter_context(
        Valkey(harness.directory, "--maxmemory", f"{STORE_MEGABYTES}mb")
    )
    with harness.start_router() as router:
        wait_until_embedded(router)
        uvloop.run(measure_latency(router.address, key, scenario.probe, 50))
        idle_p50, idle_p99, _ = uvloop.run(
            measure_latency(router.address, key, scenario.probe, PROBE_COUNT)
        )
        pipe, child_pipe = multiprocessing.Pipe()
        process = multiprocessing.Process(target=run_flood, args=(router.address, name, child_pipe))
        process.start()
        pipe.recv()
        time.sleep(scenario.ramp_seconds)
        p50, p99, failure_count = uvloop.run(
            measure_latency(router.address, key, scenario.probe, PROBE_COUNT)
        )
        pipe.send(None)
        status_counts = pipe.recv()
        process.join()
    print(
        f"{name}: {failure_count} of {PROBE_COUNT} failed; p50 {idle_p50:.1f} -> {p50:.1f} ms; "
        f"p99 {idle_p99:.1f} -> {p99:.1f} ms ({p99 / idle_p99:.1f} x); "
        f"flood statuses: {status_counts}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    names = parser.parse_args().scenarios or SCENARIOS
    with tempfile.TemporaryDirectory() as directory, Harness(Path(directory)) as harness:
        harness.start()
        (harness.directory / "router.json").write_text("{}")
        [port] = find_free_ports(1)
        upstream = multiprocessing.Process(target=run_upstream, args=(port,))
        upstream.start()
        harness.callback(upstream.kill)
        url = f"http://127.0.0.1:{port}/"
        manifests = [generate_manifest(f"generated.{index}", url) for index in range(100)]
        for method in ("GET", "POST"):
            endpoint = {"method": method, "url": url}
            fields = {"inputSchema": {"type": "object"}, "endpoint": endpoint}
            manifests.append(harness.make_read_manifest(f"http.{method.lower()}") | fields)
        harness.publish_manifests(manifests)
        harness.start_service("executor", "benchmarks.fairness")
        harness.run_command("push", "benchmarks.fairness", "--activate")
        key = run_cli(
            "keys", "create", "quiet", "--scope=*", cwd=None, **harness.environment
        ).stdout.strip()
        for name in names:
            measure_scenario(harness, name, key)


if __name__ == "__main__":
    main()
