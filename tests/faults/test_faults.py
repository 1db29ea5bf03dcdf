"""Tests the documented guarantees under load and a seeded schedule of faults."""

import asyncio
import itertools
import re
import statistics
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from skillway_common.server.tasks import run_in_background
from tests.faults.checkers import CHECKERS
from tests.faults.faults import FaultInjector
from tests.faults.history import History
from tests.faults.load import GROUP_SIZES, LoadGenerator
from tests.faults.system import System
from tests.support.binaries import provision_binary
from tests.support.processes import SKILLWAY_COMMAND
from tests.support.stack import wait_until

LONG_RUN_FAULT_COUNT = 200
LONG_RUN_CALL_COUNT = 1_000_000
MAX_MEMORY_GROWTH_RATIO = 1.1
"""The limit on memory in the last quarter of a long run, relative to the second quarter."""
BYTES_PER_VERSION = 3000
"""Additional growth allowed to a registry, which stores every published version."""


async def record_history(
    directory, seed, select_faults, *, skillway_command=SKILLWAY_COMMAND, is_long=False
):
    """Run a system under load, inject `select_faults(injector)`, and return the history."""
    history = History(GROUP_SIZES)
    min_call_count = LONG_RUN_CALL_COUNT if is_long else 0
    async with System(directory, history, skillway_command) as system:
        await system.start()
        load = LoadGenerator(system, Random(seed))
        injector = FaultInjector(system, load, Random(seed), is_long=is_long)
        async with run_in_background(*load.create_coroutines()):
            await injector.wait_for_recovery()
            for fault_number, fault in enumerate(select_faults(injector), 1):
                await injector.inject_fault(fault)
                print(fault_number, history.fault_windows[-1], len(history.attempts), flush=True)
                record_memory_usage(system)
            await wait_until(lambda: len(history.attempts) >= min_call_count, 3600)
            load.should_push = False
            push_count = len(history.pushes)
            await wait_until(lambda: len(history.pushes) > push_count)
            await record_final_listings(system, load)
        history.effects += system.read_executor_effects()
    return history


def record_memory_usage(system):
    history = system.history
    for server in (system.registries[-1], system.routers[-1], system.executors[-1]):
        samples = history.resident_bytes.setdefault(server.name, [])
        samples.append(read_resident_bytes(server.process.pid))
    history.version_counts.append(sum(GROUP_SIZES[push.group] for push in history.pushes))


async def record_final_listings(system, load):
    async def record_and_compare_listings():
        summaries = await system.registry_client.list_skills()
        history = system.history
        history.published_refs = {f"{summary.name}@{summary.version}" for summary in summaries}
        listings = {
            router.instance_id: await load.list_router_skills(router) for router in system.routers
        }
        listings["registry"] = {
            summary.name: summary.version for summary in summaries if summary.state == "active"
        }
        history.final_listings = listings
        return all(listing == listings["registry"] for listing in listings.values())

    # Listing a long run's versions can take seconds, so the first attempt has no timeout.
    if not await record_and_compare_listings():
        with suppress(TimeoutError):
            await wait_until(record_and_compare_listings, 3)


def read_resident_bytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def compute_quarter_medians(values):
    size = len(values) // 4
    return [statistics.median(values[index * size : (index + 1) * size]) for index in range(4)]


def compute_memory_growth_ratios(history):
    """Print each server's memory by quarter, and return its growth from the second to the last."""
    version_counts = compute_quarter_medians(history.version_counts)
    new_version_count = version_counts[3] - version_counts[1]
    ratios = []
    for server_name, samples in history.resident_bytes.items():
        median_bytes = compute_quarter_medians(samples)
        megabytes = [round(size / 1e6) for size in median_bytes]
        print(server_name, "MB in each quarter:", megabytes, "with", version_counts)
        is_registry = server_name.startswith("registry")
        allowance_bytes = BYTES_PER_VERSION * new_version_count if is_registry else 0
        ratios.append((median_bytes[3] - allowance_bytes) / median_bytes[1])
    return ratios


def find_violations(history):
    """Return up to five violations for each checker that fails on `history`, by checker name."""
    return {
        checker.__name__: violations
        for checker in CHECKERS
        if (violations := list(itertools.islice(checker(history), 5)))
    }


@pytest.fixture
def server_binaries(user_namespaces):
    """Provision etcd and Valkey before the test starts its own timeouts."""
    provision_binary("etcd")
    provision_binary("valkey-server", "redis-server")


@pytest.mark.timeout(0)
async def test_guarantees_hold_under_faults(tmp_path, request, server_binaries):
    is_long = request.config.getoption("long")
    seed = request.config.getoption("seed")
    min_fault_count = LONG_RUN_FAULT_COUNT if is_long else 0
    async with asyncio.timeout(7200 if is_long else 400):
        history = await record_history(
            tmp_path,
            seed,
            lambda injector: injector.build_schedule(min_fault_count),
            is_long=is_long,
        )
    error_counts = Counter(attempt.error for attempt in history.attempts)
    print(Counter(window.fault_name for window in history.fault_windows), error_counts)
    record_counts = {
        "attempts": len(history.attempts),
        "effects": len(history.effects),
        "pushes": len(history.pushes),
        "observations": len(history.observations),
    }
    acknowledged_count = sum(bool(push.acknowledged_at) for push in history.pushes)
    print(record_counts, "acknowledged:", acknowledged_count)
    growth_ratios = compute_memory_growth_ratios(history) if is_long else []
    violations = find_violations(history)
    print(*itertools.chain.from_iterable(violations.values()), sep="\n")
    assert violations == {}
    assert max(growth_ratios, default=1) <= MAX_MEMORY_GROWTH_RATIO
    assert all(record_counts.values())
    assert "INTERNAL" not in error_counts
    assert "KEY_REUSED" not in error_counts
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.timeout(300)
async def test_mutants_fail_every_checker(tmp_path, server_binaries, monkeypatch):
    def select_faults(injector):
        return [injector.restart_router, injector.stop_control_plane, injector.overload_routers]

    monkeypatch.setattr("tests.faults.faults.CONVERGENCE_TIMEOUT_SECONDS", 1)
    mutant_command = [sys.executable, "-P", Path(__file__).with_name("mutants.py")]
    history = await record_history(tmp_path, 1, select_faults, skillway_command=mutant_command)
    assert list(find_violations(history)) == [checker.__name__ for checker in CHECKERS]


def test_checker_names_match_guarantee_headings():
    page = (Path(__file__).parents[2] / "docs" / "guarantees.md").read_text()
    expected_names = [
        "check_" + heading.lower().replace("'", "").replace(" ", "_")
        for heading in re.findall(r"(?m)^### (.*)", page)
    ]
    assert [checker.__name__ for checker in CHECKERS] == expected_names
