"""Tests recovery after a router or an executor is killed during a job or a composite call."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from skillway import Client, OutcomeUnknownError
from tests.support.processes import ADMIN_KEY, Service, Valkey, run_cli, wait_for

SKILLS = '''
import os, pathlib, time
from skillway import Context, skill

DIRECTORY = pathlib.Path(os.environ["TEST_DIRECTORY"])

def record_run(name, should_block=False):
    with (DIRECTORY / "runs").open("a") as runs_file:
        print(name, file=runs_file)
    while should_block and not (DIRECTORY / "release").exists():
        time.sleep(0.02)
    return name

@skill("reserve", version="1.0.0", effect="write")
def reserve() -> str:
    """Return immediately."""
    return record_run("reserve")

@skill("pay", version="1.0.0", effect="write")
def pay() -> str:
    """Block until the release file exists."""
    return record_run("pay", should_block=True)

@skill("ship", version="1.0.0", effect="write")
def ship() -> str:
    """Return immediately."""
    return record_run("ship")

@skill("report", version="1.0.0", effect="read")
def report() -> str:
    """Block until the release file exists."""
    return record_run("report", should_block=True)

@skill("settle", version="1.0.0", effect="write")
def settle(ctx: Context) -> list[str]:
    """Call pay, and then ship."""
    return [ctx.call_sync("pay"), ctx.call_sync("ship")]
'''


def make_sequential_composite(name, effect, *skill_names):
    steps = [
        {"id": skill_name, "skill": skill_name, "after": skill_names[:index]}
        for index, skill_name in enumerate(skill_names)
    ]
    return {
        "skillName": name,
        "version": "1.0.0",
        "description": "Has steps.",
        "inputSchema": {},
        "steps": steps,
        "policy": {"effect": effect},
    }


class Cluster(ExitStack):
    """`primary_client` uses `router`, which tests kill. `backup_client` uses a second router."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        (directory / "skills.py").write_text(SKILLS)
        (directory / "runs").touch()
        composites = [
            make_sequential_composite("checkout", "write", "reserve", "pay", "ship"),
            make_sequential_composite("review", "read", "report"),
        ]
        (directory / "composites.json").write_text(json.dumps(composites))

    def start(self):
        valkey = self.enter_context(Valkey(self.directory))
        variables = {
            "TEST_DIRECTORY": str(self.directory),
            "SKILLWAY_DATA_DIR": str(self.directory),
        }
        self.registry = self.enter_context(
            Service("registry", SKILLWAY_ADMIN_KEY=ADMIN_KEY, **variables)
        )
        variables |= {"SKILLWAY_REGISTRY": self.registry.address, "SKILLWAY_API_KEY": ADMIN_KEY}
        router_command = ("router", "--keywords-only", f"--redis={valkey.url}")
        commands = [router_command, router_command, ("executor", self.directory / "skills.py")]
        with ThreadPoolExecutor() as pool:
            services = pool.map(lambda command: Service(*command, **variables), commands)
            self.router, backup_router, self.executor = map(self.enter_context, services)
        self.callback(self.unblock_skills)
        files = (self.directory / "skills.py", self.directory / "composites.json")
        run_cli("push", *files, "--activate", **variables).check_returncode()
        self.primary_client = self.enter_context(Client(self.router.address, ADMIN_KEY, retries=0))
        self.backup_client = self.enter_context(Client(backup_router.address, ADMIN_KEY))

    def read_runs(self):
        """Return the skill name of each run so far, in start order."""
        return (self.directory / "runs").read_text().split()

    def kill_during_run(self, skill_name, *services):
        wait_for(lambda: skill_name in self.read_runs())
        for service in services:
            service.stop(signal.SIGKILL)

    def unblock_skills(self):
        (self.directory / "release").touch()


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start()
        yield cluster


def test_executor_jobs_complete_after_router_and_registry_crash(cluster):
    read_job = cluster.primary_client.start("report")
    write_job = cluster.primary_client.start("settle")
    wait_for(lambda: "report" in cluster.read_runs())
    cluster.kill_during_run("pay", cluster.router, cluster.registry)
    assert cluster.backup_client.job(write_job).status == "running"
    cluster.unblock_skills()
    assert cluster.backup_client.wait(read_job, 30)["result"] == "report"
    assert cluster.backup_client.wait(write_job, 30)["result"] == ["pay", "ship"]
    assert sorted(cluster.read_runs()) == ["pay", "report", "ship"]


def test_executor_crash_reruns_read_job_and_reports_write_outcome_unknown(cluster):
    read_job = cluster.primary_client.start("report")
    write_job = cluster.primary_client.start("pay", idempotency_key="k")
    wait_for(lambda: "report" in cluster.read_runs())
    cluster.kill_during_run("pay", cluster.executor)
    cluster.unblock_skills()
    cluster.executor.start()
    assert cluster.backup_client.wait(read_job, 30)["result"] == "report"
    with pytest.raises(OutcomeUnknownError):
        cluster.backup_client.wait(write_job, 30)
    assert cluster.backup_client.start("pay", idempotency_key="k").job_id == write_job.job_id
    assert sorted(cluster.read_runs()) == ["pay", "report", "report"]


def test_after_router_crash_retry_resumes_composite_and_poll_reruns_read_job(cluster):
    review_job = cluster.primary_client.start("review")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(cluster.primary_client.call, "checkout", idempotency_key="k")
        wait_for(lambda: "report" in cluster.read_runs())
        cluster.kill_during_run("pay", cluster.router)
    assert isinstance(future.exception(), OutcomeUnknownError)
    cluster.unblock_skills()
    assert cluster.backup_client.wait(review_job, 30)["report"] == "report"
    assert cluster.backup_client.call("checkout", idempotency_key="k")["ship"] == "ship"
    assert sorted(cluster.read_runs()) == ["pay", "report", "report", "reserve", "ship"]


def test_after_executor_crash_composite_reports_step_states_and_repeats_no_step(cluster):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(cluster.primary_client.call, "checkout", idempotency_key="k")
        cluster.kill_during_run("pay", cluster.executor)
    cluster.unblock_skills()
    cluster.executor.start()
    with pytest.raises(OutcomeUnknownError) as retry_error:
        cluster.backup_client.call("checkout", idempotency_key="k")
    for error in (future.exception(), retry_error.value):
        assert error.steps == {"reserve": "done", "pay": "unknown"}
        assert error.retryable is False
    assert cluster.read_runs() == ["reserve", "pay"]
