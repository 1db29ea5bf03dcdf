"""Starts and stops executor and router processes under continuous load, with a real Valkey."""

import itertools
import secrets
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPException
from typing import NamedTuple

import pytest

from tests.support.processes import ADMIN_KEY, Service, fetch_url, run_cli, wait_for

CLIENT_COUNT = 8
MAX_LOAD_SECONDS = 100
BLOCKED_TAG = "blocked"

SKILLS = '''
import asyncio, os
from pathlib import Path
from skillway import skill

DIRECTORY = Path(__file__).parent

@skill("read", version="VERSION", effect="read")
async def read(tag: str) -> dict[str, str]:
    """Return the tag and the code version."""
    await asyncio.sleep(0.01)
    return {"code": "VERSION", "tag": tag}

@skill("write", version="VERSION", effect="write")
async def write(tag: str) -> dict[str, str]:
    """Append a line. If the tag is "blocked", then wait until the release file exists."""
    with (DIRECTORY / "effects").open("a") as effects_file:
        effects_file.write(f"{tag} {os.getpid()}\\n")
    await asyncio.sleep(0.01)
    while tag == "blocked" and not (DIRECTORY / "release").exists():
        await asyncio.sleep(0.01)
    return {"code": "VERSION", "tag": tag}
'''


class CallRecord(NamedTuple):
    skill_name: str
    tag: str
    status: int
    body: dict


class Cluster:
    def __init__(self, exit_stack, directory, valkey):
        self._exit_stack = exit_stack
        self._idempotency_key_prefix = secrets.token_hex(4)
        self.directory = directory
        (directory / "effects").touch()
        self.variables = {"SKILLWAY_ADMIN_KEY": ADMIN_KEY, "SKILLWAY_DATA_DIR": str(directory)}
        registry = self.start_service("registry")
        self.variables |= {"SKILLWAY_REGISTRY": registry.address, "SKILLWAY_API_KEY": ADMIN_KEY}
        self.routers = [
            self.start_service("router", "--keywords-only", "--redis", valkey.url) for _ in range(2)
        ]
        self.push_version("1.0.0")
        self.executors = self.start_executors("1.0.0")

    def start_service(self, *arguments):
        return self._exit_stack.enter_context(Service(*arguments, **self.variables))

    def start_executors(self, version):
        return [self.start_service("executor", self.write_module(version)) for _ in range(2)]

    def write_module(self, version):
        module_file = self.directory / f"v{version.replace('.', '_')}.py"
        module_file.write_text(SKILLS.replace("VERSION", version))
        return module_file

    def push_version(self, version):
        run_cli(
            "push", self.write_module(version), "--activate", **self.variables
        ).check_returncode()

    def call_skill(self, router, skill_name, tag):
        """Return the response's status and body, or status 0 if the connection fails."""
        idempotency_key = self._idempotency_key_prefix + tag if skill_name == "write" else None
        body = {"arguments": {"tag": tag}, "idempotency_key": idempotency_key}
        try:
            return fetch_url(f"{router.address}/v1/call/{skill_name}", body)
        except OSError, HTTPException:
            return 0, {}

    def read_effects(self):
        """Return the tag and the executor's process ID for each write that ran."""
        return [line.split() for line in (self.directory / "effects").read_text().splitlines()]

    def find_duplicate_effects(self):
        tag_counts = Counter(tag for tag, _ in self.read_effects())
        return [tag for tag, count in tag_counts.items() if count > 1]

    @contextmanager
    def generate_load(self, max_attempts=1):
        """Yield a growing list of `CallRecord`. A call is attempted up to `max_attempts` times."""
        calls = []
        stop_event = threading.Event()
        call_numbers = itertools.count()
        deadline = time.monotonic() + MAX_LOAD_SECONDS

        def run_client():
            while not stop_event.is_set() and time.monotonic() < deadline:
                call_number = next(call_numbers)
                skill_name = ("read", "write")[call_number % 2]
                tag = f"t{call_number}"
                for attempt_index in range(max_attempts):
                    router = self.routers[(call_number // 2 + attempt_index) % 2]
                    status, body = self.call_skill(router, skill_name, tag)
                    if status == 200:
                        break
                calls.append(CallRecord(skill_name, tag, status, body))

        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            futures = [pool.submit(run_client) for _ in range(CLIENT_COUNT)]
            try:
                wait_for_more_calls(calls)
                yield calls
                wait_for_more_calls(calls)
            finally:
                stop_event.set()
        for future in futures:
            future.result()


def wait_for_more_calls(calls):
    expected_count = len(calls) + 200
    wait_for(lambda: len(calls) >= expected_count)


@pytest.fixture
def cluster(tmp_path, valkey):
    with ExitStack() as exit_stack:
        yield Cluster(exit_stack, tmp_path, valkey)
        (tmp_path / "release").touch()


@contextmanager
def start_blocked_write(cluster):
    """Yield the process ID of the executor in which a write is blocked after its side effect."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cluster.call_skill, cluster.routers[0], "write", BLOCKED_TAG)
        yield int(wait_for(lambda: dict(cluster.read_effects()).get(BLOCKED_TAG)))


def test_version_replacement_under_load_fails_no_call_and_runs_matching_code(cluster):
    def get_upgraded_skills(calls):
        return {call.skill_name for call in calls if call.body["code"] == "1.1.0"}

    with cluster.generate_load() as calls:
        cluster.push_version("1.1.0")
        wait_for_more_calls(calls)
        assert {call.body["code"] for call in list(calls)} == {"1.0.0"}
        new_executors = cluster.start_executors("1.1.0")
        wait_for(lambda: get_upgraded_skills(calls[-50:]) == {"read", "write"})
        assert cluster.executors[0].stop() == 0
        assert fetch_url(f"{cluster.executors[1].admin_url}/drainz", {})[1]["state"] == "drained"
        assert cluster.executors[1].process.wait(30) == 0
        assert new_executors[0].stop() == 0  # An instance with live traffic also exits cleanly.
        wait_for(lambda: run_cli("list", **cluster.variables).stdout.count("disabled") == 2)
    assert {call.status for call in calls} == {200}
    assert all(call.body["code"] == call.body["_gateway"]["version"] for call in calls)
    assert all(call.body["tag"] == call.tag for call in calls)
    write_tags = sorted(call.tag for call in calls if call.skill_name == "write")
    assert sorted(tag for tag, _ in cluster.read_effects()) == write_tags


def test_executor_crash_during_write_duplicates_no_effect(cluster):
    with cluster.generate_load(max_attempts=3) as calls, start_blocked_write(cluster) as pid:
        [executor] = (executor for executor in cluster.executors if executor.process.pid == pid)
        executor.stop(signal.SIGKILL)
        for router in cluster.routers:
            error = cluster.call_skill(router, "write", BLOCKED_TAG)[1]["error"]
            assert error["code"] == "OUTCOME_UNKNOWN"
            assert error["retryable"] is False
        assert fetch_url(f"{router.address}/v1/jobs/{error['job_id']}")[1]["status"] == "unknown"
    assert cluster.find_duplicate_effects() == []
    failures = {
        (call.skill_name, call.body["error"]["code"]) for call in calls if call.status != 200
    }
    assert failures <= {("write", "OUTCOME_UNKNOWN")}


def test_retry_on_other_router_returns_original_result_after_router_crash(cluster):
    retry_call = partial(cluster.call_skill, cluster.routers[1])
    with cluster.generate_load(max_attempts=3) as calls, start_blocked_write(cluster):
        cluster.routers[0].stop(signal.SIGKILL)
        assert retry_call("write", BLOCKED_TAG)[0] == 409
        (cluster.directory / "release").touch()
        wait_for(lambda: retry_call("write", BLOCKED_TAG)[0] != 409)
        status, body = retry_call("write", BLOCKED_TAG)
        assert status == 200
        assert body["tag"] == BLOCKED_TAG
        assert body["_gateway"]["repeated"] is True
    for call in calls:  # A retry must complete every call that the crash interrupted.
        if call.status != 200:
            wait_for(lambda call=call: retry_call(call.skill_name, call.tag)[0] == 200)
    assert cluster.find_duplicate_effects() == []
