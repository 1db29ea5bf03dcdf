"""Measures how fast a change reaches routers, with 10,000 skills on etcd and 100 subscribers.

python -m benchmarks.sync
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.harness import generate_manifest
from skillway.registry.v1.registry_pb2 import GetStatusRequest
from skillway_common.clients.registry import RegistryConnection, connect_to_registry
from skillway_common.server.channels import Tls, open_channel
from skillway_common.server.tasks import run_in_background
from tests.support.processes import ADMIN_KEY, Etcd, Process, Service
from tests.support.subscriber import Subscriber

SUBSCRIBER_COUNT = 100


def encode_manifest(name: str, url: str) -> bytes:
    return json.dumps(generate_manifest(name, url)).encode()


async def run_subscribers(address: str) -> None:
    """Run subscribers that acknowledge every delta, each on its own connection to `address`."""

    async def acknowledge_deltas(index: int) -> None:
        async with open_channel(address, Tls()) as channel:
            subscriber = Subscriber(channel, f"subscriber-{index}")
            await subscriber.send_hello()
            while await subscriber.read_delta():
                await subscriber.send_ack()

    async with run_in_background(*map(acknowledge_deltas, range(SUBSCRIBER_COUNT))):
        await asyncio.Event().wait()


async def measure_delta_bytes(registry: RegistryConnection, manifest_json: bytes) -> int:
    subscriber = Subscriber(registry.channel, "measuring")
    await subscriber.send_hello()
    await subscriber.read_delta()
    await subscriber.send_ack()
    push_task = asyncio.ensure_future(registry.push([manifest_json], activate=True))
    size_bytes = sum(chunk.ByteSize() for chunk in await subscriber.read_delta())
    await subscriber.send_ack()
    await push_task
    subscriber.stream.cancel()
    return size_bytes


async def run_benchmark(directory: Path, skill_count: int, push_count: int) -> None:
    async with AsyncExitStack() as stack:
        etcd = stack.enter_context(Etcd.start_single_member(directory))
        service = stack.enter_context(
            Service("registry", f"--etcd={etcd.url}", SKILLWAY_ADMIN_KEY=ADMIN_KEY)
        )
        router_options = [
            f"--registry={service.address}",
            f"--api-key={ADMIN_KEY}",
            f"--data-dir={directory}",
        ]
        router = stack.enter_context(Service("router", *router_options))
        registry = await stack.enter_async_context(
            connect_to_registry(service.address, ADMIN_KEY, Tls())
        )
        session = await stack.enter_async_context(
            aiohttp.ClientSession(router.address, headers={"Authorization": f"Bearer {ADMIN_KEY}"})
        )

        def encode_manifests(prefix: str, count: int) -> list[bytes]:
            return [
                encode_manifest(f"{prefix}.{index}", f"{service.admin_url}/healthz")
                for index in range(count)
            ]

        async def wait_until_synced(router_count: int) -> None:
            """Wait until the router has embedded every skill and all subscribers are current."""
            while True:
                status = await registry.send(GetStatusRequest())
                states = [router_status.state for router_status in status.routers]
                async with session.get("/v1/skills?query=order") as response:
                    if response.ok and states == ["current"] * router_count:
                        return
                await asyncio.sleep(0.5)

        probe_manifests = encode_manifests("probe", 2)
        await registry.push(encode_manifests("few", 10), activate=True)
        delta_bytes = await measure_delta_bytes(registry, probe_manifests[0])
        print(f"A delta for one skill among 10: {delta_bytes} bytes")
        await registry.push(encode_manifests("many", skill_count), activate=True)
        delta_bytes = await measure_delta_bytes(registry, probe_manifests[1])
        print(f"A delta for one skill among {skill_count:,}: {delta_bytes} bytes")
        stack.enter_context(
            Process([sys.executable, "-m", __spec__.name, "--subscribe", service.address])
        )
        await wait_until_synced(1 + SUBSCRIBER_COUNT)

        latencies_ms = []
        for index, manifest_json in enumerate(encode_manifests("new", push_count)):
            started_at = time.perf_counter()
            receipt = await registry.push([manifest_json], activate=True)
            async with session.post(f"/v1/call/new.{index}") as response:
                if receipt.routers_behind or not response.ok:
                    sys.exit(f"new.{index} was not callable when its push returned")
            latencies_ms.append(1000 * (time.perf_counter() - started_at))
        p50 = statistics.median(latencies_ms)
        p99 = statistics.quantiles(latencies_ms, n=100)[98]
        print(f"Push to first response, {push_count} pushes: p50 {p50:.0f} ms, p99 {p99:.0f} ms")

        await wait_until_synced(1 + SUBSCRIBER_COUNT)
        started_at = time.perf_counter()
        receipt = await registry.push(encode_manifests("bulk", 1000), activate=True)
        elapsed_seconds = time.perf_counter() - started_at
        lagging_count = len(receipt.routers_behind)
        print(
            f"1,000 manifests, committed and delivered: {elapsed_seconds:.2f} s, "
            f"with {lagging_count} lagging routers"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skills", type=int, default=10_000)
    parser.add_argument("--pushes", type=int, default=300)
    parser.add_argument("--subscribe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.subscribe:
        uvloop.run(run_subscribers(options.subscribe))
    with tempfile.TemporaryDirectory() as directory:
        uvloop.run(
            asyncio.wait_for(run_benchmark(Path(directory), options.skills, options.pushes), 900)
        )


if __name__ == "__main__":
    main()
