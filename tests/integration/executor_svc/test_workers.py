"""Skills in worker processes, and the startup and shutdown of resources."""

import sys

import pytest

from skillway import SkillwayError
from skillway.sdk.discovery import load_handlers
from tests.support.stack import wait_until

WORKER_SOURCE = '''
import os, time
from skillway import resource, skill

@resource
def pid():
    yield os.getpid()

@skill("risky", version="1.0.0", effect="read", isolation="process", memory_mb=200, concurrency=1)
def inject_fault(fault: str = "") -> int:
    """Trigger `fault`, if any, and return the worker's process ID."""
    if fault == "crash":
        os.kill(os.getpid(), 9)
    if fault == "out_of_memory":
        bytearray(400 << 20)
    if fault == "hang":
        time.sleep(60)
    return pid.value

@skill("risky.write", version="1.0.0", isolation="process", concurrency=1)
async def run_write(should_crash: bool = False) -> int:
    """Exit the process if `should_crash` is true, and return its ID otherwise."""
    return os._exit(1) if should_crash else pid.value
'''
RESOURCE_SOURCE = '''
from pathlib import Path
from skillway import resource, skill

LOG_PATH = Path(__file__).with_suffix(".log")

@resource
async def pool():
    LOG_PATH.write_text("open")
    yield FAULT_EXPRESSION or "pool"
    LOG_PATH.write_text("closed")

@skill("use", version="1.0.0", effect="read")
async def read_pool() -> str:
    """Return the value of the `pool` resource."""
    return pool.value
'''


@pytest.fixture
def load_source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load_source(source):
        (tmp_path / "my-skills.py").write_text(source)
        return load_handlers([str(tmp_path / "my-skills.py")])

    return load_source


@pytest.mark.parametrize(
    ("fault", "expected_code"),
    [
        ("crash", "SKILL_FAILED"),
        pytest.param(
            "out_of_memory",
            "SKILL_FAILED",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="memory_mb requires Linux."),
        ),
        ("hang", "TIMEOUT"),
    ],
)
async def test_fault_restarts_only_affected_worker(stack, load_source, fault, expected_code):
    async def get_worker_pid(skill_name):
        return (await stack.call(skill_name)).body.get("result")

    await stack.add_executor(*load_source(WORKER_SOURCE))
    reader_pid = await get_worker_pid("risky")
    writer_pid = await get_worker_pid("risky.write")
    assert await get_worker_pid("risky") == reader_pid
    assert await get_worker_pid("risky.write") == writer_pid
    response = await stack.call("risky", {"fault": fault}, deadline_ms=1000)
    assert response.error["code"] == expected_code
    assert await wait_until(lambda: get_worker_pid("risky")) != reader_pid
    assert await get_worker_pid("risky.write") == writer_pid


async def test_worker_crash_during_write_returns_outcome_unknown(stack, load_source):
    await stack.add_executor(*load_source(WORKER_SOURCE))
    for _ in range(2):
        response = await stack.call("risky.write", {"should_crash": True}, idempotency_key="k")
        assert response.error["code"] == "OUTCOME_UNKNOWN"


async def test_worker_does_not_restart_after_source_file_changes(stack, load_source, tmp_path):
    await stack.add_executor(*load_source(WORKER_SOURCE))
    (tmp_path / "my-skills.py").write_text(WORKER_SOURCE.replace("return pid.value", "return -1"))
    await stack.call("risky", {"fault": "crash"})
    assert (await stack.call("risky")).code == (503, "UNAVAILABLE")


async def test_resource_opens_before_readiness_and_closes_after_drain(stack, load_source, tmp_path):
    handlers = load_source(RESOURCE_SOURCE.replace("FAULT_EXPRESSION", "None"))
    executor = await stack.add_executor(*handlers)
    assert (tmp_path / "my-skills.log").read_text() == "open"
    assert (await stack.call("use")).body["result"] == "pool"
    await executor.stop()
    assert (tmp_path / "my-skills.log").read_text() == "closed"


@pytest.mark.parametrize("expression", ["1 / 0", "__import__('sys').exit('No URL')"])
async def test_resource_failure_aborts_startup(stack, load_source, expression):
    handlers = load_source(RESOURCE_SOURCE.replace("FAULT_EXPRESSION", expression))
    with pytest.raises(SkillwayError, match="A resource failed to start"):
        await stack.add_executor(*handlers)
