"""Starts the processes that the benchmarks measure, and generates load. It requires Linux.

The measured process has a dedicated core, and all other processes share the remaining cores.
"""

import compileall
import json
import os
import random
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.binaries import provision_binary, provision_fastmcp_python
from tests.support.processes import (
    ADMIN_KEY,
    Process,
    Service,
    Valkey,
    fetch_url,
    find_free_ports,
    is_listening,
    run_cli,
    wait_for,
)

CONNECTION_COUNT = 32
DEDICATED_CORE, *SHARED_CORES = sorted(os.sched_getaffinity(0))
BENCHMARK_DIRECTORY = Path(__file__).parent
ARGUMENTS = {"order_id": "88120345"}
MAX_CALLS_PER_SECOND = 10**6
"""The caller's rate limit, which is enforced but never reached."""
_NOUNS = "order parcel invoice account ticket report booking device payment contract refund coupon"


class Target(NamedTuple):
    url: str
    pid: int
    body: object
    expected_text: str = "shipped"


class Sample(NamedTuple):
    calls_per_second: float
    cpu_microseconds: float
    p50_ms: float
    p99_ms: float


class Harness(ExitStack):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        directory.mkdir(exist_ok=True)
        os.sched_setaffinity(0, SHARED_CORES)
        for package in (
            *BENCHMARK_DIRECTORY.parent.glob("skillway*"),
            *BENCHMARK_DIRECTORY.parent.glob("*_svc"),
        ):
            compileall.compile_dir(package, quiet=1)  # Installing a wheel also compiles it.

    def start(self) -> None:
        upstream_port, _ = self._start_server(
            lambda port: _build_baseline_command("upstream", port)
        )
        self.upstream_url = f"http://127.0.0.1:{upstream_port}"
        self.valkey = self.enter_context(Valkey(self.directory))
        self.environment = {
            "SKILLWAY_ADMIN_KEY": ADMIN_KEY,
            "SKILLWAY_DATA_DIR": str(self.directory),
        }
        self.registry = self.start_service("registry")
        self.environment |= {"SKILLWAY_REGISTRY": self.registry.address}
        self.environment |= {"SKILLWAY_API_KEY": ADMIN_KEY}
        self.start_service("executor", "benchmarks.baselines")
        (self.directory / "router.json").write_text(
            json.dumps(
                {
                    "limits": {"callsPerSecond": MAX_CALLS_PER_SECOND},
                    "log": {"maxMegabytes": 10_000},
                }
            )
        )
        step = {"skill": "executor.read", "arguments": {"order_id": "arguments.order_id"}}
        composite = {
            "steps": [step | {"id": step_id} for step_id in "ab"],
            "policy": {"effect": "read"},
        }
        self.run_command("push", "benchmarks.baselines", "--activate")
        self.publish_manifests(
            [
                self.make_read_manifest("http.read"),
                self.make_read_manifest("composite") | {"endpoint": None} | composite,
            ]
        )

    def start_service(self, *arguments: object) -> Service:
        return self.enter_context(Service(*arguments, port=0, **self.environment))

    def start_router(self, *options: str) -> Service:
        common_options = f"--redis={self.valkey.url}", f"--config={self.directory}/router.json"
        with self._pin_to_dedicated_core():
            return self.start_service("router", *common_options, "--drain-seconds=0", *options)

    def start_proxy(self) -> Target:
        with self._pin_to_dedicated_core():
            port, pid = self._start_server(
                lambda port: _build_baseline_command(
                    "proxy", port, f"{self.upstream_url}/0/88120345"
                )
            )
        return Target(f"http://127.0.0.1:{port}/", pid, {"arguments": ARGUMENTS})

    def start_fastmcp(self, tool_count: int) -> tuple[str, int]:
        command = [provision_fastmcp_python(), "-P", BENCHMARK_DIRECTORY / "fastmcp_baseline.py"]
        with self._pin_to_dedicated_core():
            port, pid = self._start_server(
                lambda port: [*command, port, self.upstream_url, tool_count]
            )
        return f"http://127.0.0.1:{port}/mcp", pid

    def start_response_server(self, megabytes: int) -> str:
        """Return the URL of an upstream whose responses have `megabytes`."""
        command = [sys.executable, "-P", BENCHMARK_DIRECTORY / "response_server.py"]
        port, _ = self._start_server(lambda port: [*command, port, megabytes])
        return f"http://127.0.0.1:{port}"

    def run_command(self, *arguments: object) -> float:
        """Run `skillway` with `arguments`, and return the elapsed seconds."""
        started_at = time.perf_counter()
        process = run_cli(*arguments, cwd=None, **self.environment)
        if process.returncode not in (0, 3):
            sys.exit(f"skillway {arguments} failed: {process.stderr}")
        return time.perf_counter() - started_at

    def publish_manifests(self, manifests: Sequence[dict[str, Any]]) -> float:
        file = self.directory / "push.json"
        file.write_text(json.dumps(manifests))
        return self.run_command("push", file, "--activate")

    def make_read_manifest(self, name: str) -> dict[str, Any]:
        """Return the manifest of a read skill `name` that matches the FastMCP baseline's tools."""
        return {
            "skillName": name,
            "version": "1.0.0",
            "description": "Returns an order.",
            "inputSchema": {
                "required": ["order_id"],
                "properties": {"order_id": {"type": "string"}},
            },
            "endpoint": {"method": "GET", "url": self.upstream_url + "/0/{order_id}"},
        }

    def _start_server(self, build_command: Callable[[int], Sequence[object]]) -> tuple[int, int]:
        """Start the server from `build_command` on a free port, and return its port and PID."""
        [port] = find_free_ports(1)
        process = self.enter_context(Process(build_command(port)))
        wait_for(lambda: is_listening(port), 120)
        return port, process.process.pid

    @contextmanager
    def _pin_to_dedicated_core(self) -> Iterator[None]:
        os.sched_setaffinity(0, [DEDICATED_CORE])
        yield
        os.sched_setaffinity(0, SHARED_CORES)


def _build_baseline_command(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "benchmarks.baselines", *arguments]


def generate_manifest(name: str, url: str) -> dict[str, Any]:
    """Return the manifest of a skill `name` with three arguments and three examples."""
    first_noun, second_noun, third_noun = random.Random(name).sample(_NOUNS.split(), 3)
    properties = {
        f"{noun}_id": {"type": "string", "pattern": "^[0-9]{8}$"}
        for noun in (first_noun, second_noun, third_noun)
    }
    return {
        "skillName": name,
        "version": "1.0.0",
        "description": (
            f"Look up the {first_noun} of a {second_noun}; "
            f"returns its state and its latest {third_noun}."
        ),
        "intent": {
            "examples": [
                f"where is my {first_noun}",
                f"show the {second_noun}",
                f"check that {third_noun}",
            ]
        },
        "inputSchema": {"type": "object", "properties": properties},
        "endpoint": {"method": "GET", "url": url},
    }


def make_rest_target(router: Service, skill: str, **extra_fields: object) -> Target:
    return Target(
        f"{router.address}/v1/call/{skill}",
        router.process.pid,
        {"arguments": ARGUMENTS, **extra_fields},
    )


def make_rpc_message(method: str, **params: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def make_mcp_target(url: str, pid: int, tool: str) -> Target:
    return Target(url, pid, make_rpc_message("tools/call", name=tool, arguments=ARGUMENTS))


def measure_target(
    target: Target, duration_seconds: int, connection_count: int = CONNECTION_COUNT
) -> Sample:
    options = [
        "-t1",
        f"-c{connection_count}",
        f"-d{duration_seconds}s",
        "--timeout=9s",
        f"-s{BENCHMARK_DIRECTORY}/load.lua",
    ]
    headers = [
        f"-HAuthorization: Bearer {ADMIN_KEY}",
        "-HAccept: application/json, text/event-stream",
    ]
    script_arguments = [json.dumps(target.body), target.expected_text, secrets.token_hex(4)]
    start_cpu_seconds = get_cpu_seconds(target.pid)
    report = subprocess.check_output(
        [provision_binary("wrk"), *options, *headers, target.url, "--", *script_arguments]
    )
    cpu_seconds = get_cpu_seconds(target.pid) - start_cpu_seconds
    success_count, failure_count, elapsed_microseconds, p50, p99 = map(
        float, report.splitlines()[-1].split()
    )
    if failure_count or not success_count:
        sys.exit(
            f"{failure_count:.0f} responses from {target.url} failed or lacked the expected text"
        )
    return Sample(
        success_count / elapsed_microseconds * 1e6,
        cpu_seconds / success_count * 1e6,
        p50 / 1000,
        p99 / 1000,
    )


def get_cpu_seconds(pid: int) -> float:
    """Return the user and system CPU time of all threads of process `pid`."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def get_rss_megabytes(pid: int) -> float:
    [kilobytes] = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def wait_until_embedded(router: Service) -> None:
    def is_embedded() -> bool:
        body = {"text": "where is my parcel", "dry_run": True, "explain": True}
        status, response = fetch_url(f"{router.address}/v1/route", body)
        time.sleep(0.05)
        return status == 200 and response["explanation"]["features"]["compared_with"] != "keywords"

    wait_for(is_embedded, 900)
