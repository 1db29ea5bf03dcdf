"""Measures each performance target against its baseline from the same run.

python -m benchmarks.targets
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import redis

from benchmarks.harness import (
    Harness,
    Sample,
    Target,
    generate_manifest,
    get_rss_megabytes,
    make_mcp_target,
    make_rest_target,
    make_rpc_message,
    measure_target,
    wait_until_embedded,
)
from tests.support.processes import Service

LISTED_TOOL_COUNT = 1000
LARGE_CATALOG_SIZE = 10_000
PROXY = "Bare aiohttp proxy"
FASTMCP = "FastMCP, to an HTTP upstream"
MCP_HTTP = "MCP, to an HTTP upstream"
REST_READ = "REST read on an executor"
MCP_READ = "MCP read on an executor"
WRITE = "Write with a key, on Valkey"


def print_result(
    label: str, value: float, unit: str, *, minimum: float = 0, maximum: float = 0
) -> None:
    bound = f"≥ {minimum:g}" if minimum else f"≤ {maximum:g}"
    is_met = value >= minimum if minimum else value <= maximum
    print(f"{label:62}{value:8.2f} {unit:4}{bound:8}{'met' if is_met else 'MISSED'}", flush=True)


def compare_targets(
    targets: dict[str, Target], options: argparse.Namespace, connection_count: int = 32
) -> dict[str, Sample]:
    """Measure `targets` in alternating rounds, and print and return their medians.

    The first round is a warm-up. Alternating spreads the machine's drift over all targets.
    """
    rounds = [
        [measure_target(target, seconds, connection_count) for target in targets.values()]
        for seconds in [1] + [options.seconds] * options.rounds
    ][1:]
    medians = {
        name: Sample(*map(statistics.median, zip(*samples, strict=True)))
        for name, samples in zip(targets, zip(*rounds, strict=True), strict=True)
    }
    title = f"Connections: {connection_count}"
    print(f"\n{title:36}{'CPU µs':>9}{'calls/s':>9}{'p50 ms':>9}{'p99 ms':>9}")
    for name, (calls_per_second, cpu_microseconds, p50, p99) in medians.items():
        print(f"{name:36}{cpu_microseconds:9,.0f}{calls_per_second:9,.0f}{p50:9.2f}{p99:9.2f}")
    return medians


def benchmark_calls(harness: Harness, router: Service, options: argparse.Namespace) -> None:
    mcp_server = f"{router.address}/mcp", router.process.pid
    targets = {
        PROXY: harness.start_proxy(),
        FASTMCP: make_mcp_target(*harness.start_fastmcp(10), "listed_0"),
        MCP_HTTP: make_mcp_target(*mcp_server, "http_read"),
        "REST, to an HTTP upstream": make_rest_target(router, "http.read"),
        REST_READ: make_rest_target(router, "executor.read"),
        MCP_READ: make_mcp_target(*mcp_server, "executor_read"),
        WRITE: make_rest_target(router, "executor.write", idempotency_key="#"),
        "Composite of two reads": make_rest_target(router, "composite"),
        "Read with one nested call": make_rest_target(router, "executor.nested"),
    }
    cpu_microseconds = {
        name: sample.cpu_microseconds for name, sample in compare_targets(targets, options).items()
    }
    print("\nRatios of calls per CPU second:")
    print_result(
        f"{MCP_HTTP}, vs. FastMCP",
        cpu_microseconds[FASTMCP] / cpu_microseconds[MCP_HTTP],
        "×",
        minimum=8,
    )
    for name, minimum in ((MCP_HTTP, 0.6), (REST_READ, 1.1), (MCP_READ, 1.1)):
        print_result(
            f"{name}, vs. the proxy",
            cpu_microseconds[PROXY] / cpu_microseconds[name],
            "×",
            minimum=minimum,
        )
    print_result(
        f"{WRITE}, vs. the read",
        cpu_microseconds[REST_READ] / cpu_microseconds[WRITE],
        "×",
        minimum=0.5,
    )
    with redis.Redis(port=harness.valkey.port) as valkey:
        bytes_per_write = valkey.info("memory")["used_memory"] / valkey.dbsize()
    print(f"Valkey stores {bytes_per_write:.0f} bytes per write")
    single_connection_samples = compare_targets(
        {name: targets[name] for name in (PROXY, MCP_HTTP, REST_READ, MCP_READ)}, options, 1
    )
    print_result(
        "One connection, maximum p50",
        max(sample.p50_ms for sample in single_connection_samples.values()),
        "ms",
        maximum=0.5,
    )


def benchmark_listing(harness: Harness, router: Service, options: argparse.Namespace) -> None:
    harness.publish_manifests(
        [harness.make_read_manifest(f"listed.{index}") for index in range(LISTED_TOOL_COUNT)]
    )
    wait_until_embedded(router)
    request = make_rpc_message("tools/list")
    expected_text = f"listed_{LISTED_TOOL_COUNT - 1}"
    url = f"{router.address}/mcp?tools=all&prefix=listed."
    targets = {
        "FastMCP's list": Target(*harness.start_fastmcp(LISTED_TOOL_COUNT), request, expected_text),
        "Skillway's list": Target(url, router.process.pid, request, expected_text),
    }
    samples = compare_targets(targets, options, 1)
    speedup = samples["FastMCP's list"].p50_ms / samples["Skillway's list"].p50_ms
    label = f"Listing {LISTED_TOOL_COUNT:,} tools, speedup over FastMCP"
    print_result(label, speedup, "×", minimum=15)


def benchmark_scale(harness: Harness, small_router: Service, options: argparse.Namespace) -> None:
    """Compare a router with a large catalog to `small_router`.

    A second registry has the large catalog, so that the two routers can be measured alternately.
    """
    with Harness(harness.directory / "many") as large_harness:
        large_harness.start()
        large_harness.publish_manifests(
            [
                generate_manifest(f"many.{index}", large_harness.upstream_url)
                for index in range(LARGE_CATALOG_SIZE)
            ]
        )
        started_at = time.perf_counter()
        first_router = large_harness.start_router()
        wait_until_embedded(first_router)
        elapsed_seconds = time.perf_counter() - started_at
        print(
            f"\nThe first router embedded {LARGE_CATALOG_SIZE:,} skills in {elapsed_seconds:.0f} s"
        )
        rss_megabytes = get_rss_megabytes(first_router.process.pid)
        first_router.stop()
        started_at = time.perf_counter()
        large_router = large_harness.start_router()
        print_result(
            f"Router start with {LARGE_CATALOG_SIZE:,} skills, until ready",
            time.perf_counter() - started_at,
            "s",
            maximum=5,
        )
        wait_until_embedded(large_router)
        print_result(
            "Router start, until routing with cached embeddings",
            time.perf_counter() - started_at,
            "s",
            maximum=5,
        )
        targets = {
            "Small catalog": make_rest_target(small_router, "executor.read"),
            "Large catalog": make_rest_target(large_router, "executor.read"),
        }
        small_cpu, large_cpu = (
            sample.cpu_microseconds for sample in compare_targets(targets, options).values()
        )
        print_result(
            f"CPU per call with {LARGE_CATALOG_SIZE:,} skills, vs. fewer than 10",
            large_cpu / small_cpu,
            "×",
            maximum=1.1,
        )
        rss_megabytes = max(rss_megabytes, get_rss_megabytes(large_router.process.pid))
        print_result(
            f"Router memory with the models and {LARGE_CATALOG_SIZE:,} skills",
            rss_megabytes,
            "MB",
            maximum=900,
        )
        print(f"Registry memory: {get_rss_megabytes(large_harness.registry.process.pid):.0f} MB")


def benchmark_memory_and_cli(harness: Harness, _: Service, options: argparse.Namespace) -> None:
    keyword_router = harness.start_router("--keywords-only")
    measure_target(make_rest_target(keyword_router, "executor.read"), options.seconds)
    print()
    print_result(
        "Router memory without the models, after load",
        get_rss_megabytes(keyword_router.process.pid),
        "MB",
        maximum=120,
    )
    harness.environment["SKILLWAY_ROUTER"] = keyword_router.address
    file = harness.directory / "one.yaml"
    file.write_text(json.dumps(generate_manifest("one", harness.upstream_url), indent=1))
    for arguments, maximum in ((["--help"], 0.2), (["lint", str(file)], 0.5), (["list"], 0.5)):
        seconds = statistics.median(harness.run_command(*arguments) for _ in range(7))
        print_result(f"skillway {arguments[0]}", seconds, "s", maximum=maximum)
    keyword_router.stop()


def main() -> None:
    benchmarks = {
        "calls": benchmark_calls,
        "memory_and_cli": benchmark_memory_and_cli,
        "scale": benchmark_scale,
        "listing": benchmark_listing,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Harness(Path(directory)) as harness:
        harness.start()
        router = harness.start_router()
        for name in options.only:
            benchmarks[name](harness, router, options)


if __name__ == "__main__":
    main()
