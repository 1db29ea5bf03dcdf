"""Options and fixtures for all tests.

Each fixture imports and provisions what it needs, so that a unit run loads no service and
downloads nothing.
"""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from tests.support.binaries import lock_provisioning, provision_clickhouse_python
from tests.support.processes import Etcd, Process, Valkey, find_free_ports, is_listening, wait_for

# gRPC reads these variables on import, so no module above may import it.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # The services run on uvloop in production.


def pytest_addoption(parser):
    parser.addoption("--clickhouse", action="store_true", help="Also test on ClickHouse (750 MB).")
    parser.addoption("--long", action="store_true", help="Inject 200 faults, and fuzz far longer.")
    parser.addoption("--seed", type=int, default=1, help="Random seed of the fault schedule.")
    parser.addoption("--update-snapshot", action="store_true", help="Rewrite public_surface.json.")


def pytest_configure(config):
    """Make Hypothesis deterministic without `--long`, so that a short run cannot fail by chance."""
    is_long = config.getoption("long")
    settings.register_profile(
        "skillway",
        deadline=None,
        suppress_health_check=list(HealthCheck),
        database=None,
        max_examples=20_000 if is_long else 100,
        derandomize=not is_long,
    )
    settings.load_profile("skillway")


def pytest_sessionstart():
    # A shell's background job ignores SIGINT, and the tests' subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd.start_single_member(tmp_path_factory.mktemp("etcd")) as member:
        yield member


@pytest.fixture
def etcd_settings(etcd):
    """Return settings for the shared etcd, with a key prefix that no other test uses."""
    from registry_svc.store.etcd import EtcdSettings

    return EtcdSettings(etcd.url, prefix=f"/{secrets.token_hex(4)}/")


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse(request, tmp_path_factory):
    """Start a ClickHouse server, and yield its URL with credentials."""
    if not request.config.getoption("clickhouse"):
        pytest.skip("This test requires --clickhouse.")
    python = provision_clickhouse_python()
    [port] = find_free_ports(1)
    script = Path(__file__).parent / "support" / "clickhouse.py"
    with Process([python, "-P", script, port, tmp_path_factory.mktemp("clickhouse")]):
        wait_for(lambda: is_listening(port))
        yield f"http://me:p%40ss@127.0.0.1:{port}"


@pytest.fixture(scope="session")
def require_binary():
    """Return a function that finds a system binary on PATH, or skips the test if it is absent."""

    def find_or_skip(name):
        return shutil.which(name) or pytest.skip(f"Run scripts/system-programs to install {name}.")

    return find_or_skip


@pytest.fixture(scope="session")
def user_namespaces(require_binary):
    """Skip the test unless this user can create Linux user and network namespaces."""
    from tests.support.cluster import UNSHARE_FLAGS

    command = [
        require_binary("unshare"),
        *UNSHARE_FLAGS,
        require_binary("ip"),
        "link",
        "set",
        "lo",
        "up",
    ]
    if subprocess.run(command).returncode:
        pytest.skip("This test requires Linux user namespaces.")


@pytest.fixture(scope="session")
def encoder():
    """Return the default encoder. Subprocesses then find its models in the cache."""
    from router_svc.routing.retrieval.model_loader import load_encoder

    with lock_provisioning("embedding-models"):
        default_encoder = uvloop.run(load_encoder())
    assert default_encoder, "This test requires the embedding model, and its download failed."
    return default_encoder


@pytest.fixture(scope="session")
def datasets_directory():
    """Return the directory of the public data sets, which are not part of the repository."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("SKILLWAY_TEST_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip(f"No public data sets in {directory}; set SKILLWAY_TEST_DATA to their path.")
    return directory


@pytest.fixture
async def empty_stack(tmp_path, monkeypatch):
    """Yield a `Stack` with no services, and fail the test if an asyncio task outlives it."""
    from tests.support.stack import Stack

    # Versions stay in the `draining` state unless the test overrides this delay.
    monkeypatch.setattr("registry_svc.sync.reconciler.MIN_DRAIN_SECONDS", 3600)
    initial_tasks = asyncio.all_tasks()
    async with Stack(tmp_path) as stack:
        yield stack
    leaked_tasks = asyncio.all_tasks() - initial_tasks - {asyncio.current_task()}
    if leaked_tasks:
        _, leaked_tasks = await asyncio.wait(leaked_tasks, timeout=2)
    assert not leaked_tasks


@pytest.fixture
async def stack(empty_stack):
    await empty_stack.add_registry()
    await empty_stack.add_router()
    return empty_stack


@pytest.fixture
async def upstream(stack):
    return await stack.add_upstream()
