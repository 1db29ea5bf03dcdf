"""Tests etcd, Valkey, a registry, two routers and an executor as separate processes."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.processes import ADMIN_KEY, Service, fetch_url, run_cli

SKILLS = '''
from skillway import skill

@skill("parcel.track", version="1.0.0", effect="read", examples=["where is my parcel", "查快递"])
async def track(parcel_id: str) -> dict[str, str]:
    """Track a parcel."""
    return {"parcel": parcel_id, "at": "the depot"}

@skill("sum", version="1.0.0", effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


@pytest.fixture(scope="module")
def cluster(etcd, valkey, encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    (directory / "skills.py").write_text(SKILLS)
    with ExitStack() as exit_stack:

        def start_service(*arguments, **variables):
            service = Service(*arguments, SKILLWAY_DATA_DIR=str(directory), **variables)
            return exit_stack.enter_context(service)

        registry = start_service(
            "registry", "--etcd", etcd.url, "--etcd-prefix=/cluster/", SKILLWAY_ADMIN_KEY=ADMIN_KEY
        )

        def run_as_admin(*arguments):
            result = run_cli(
                *arguments, SKILLWAY_REGISTRY=registry.address, SKILLWAY_API_KEY=ADMIN_KEY
            )
            assert result.returncode == 0, result.stderr
            return result.stdout

        def create_role_variables(role):
            """Create an API key with `role`, and return the environment variables that use it."""
            output = run_as_admin("keys", "create", role, "--role", role, "--prefix=*", "--json")
            api_key = json.loads(output)["api_key"]
            return {"SKILLWAY_REGISTRY": registry.address, "SKILLWAY_API_KEY": api_key}

        variables = create_role_variables("router")
        routers = [start_service("router", "--redis", valkey.url, **variables) for _ in range(2)]
        variables = create_role_variables("executor")
        executor = start_service("executor", directory / "skills.py", **variables)
        yield SimpleNamespace(
            directory=directory,
            run_as_admin=run_as_admin,
            registry=registry,
            routers=routers,
            executor=executor,
        )


def test_both_routers_route_text_to_pushed_skill(cluster):
    cluster.run_as_admin("push", cluster.directory / "skills.py", "--activate")
    for router in cluster.routers:
        for text in ("has package 70015 arrived yet?", "包裹70015到哪了"):
            status, body = fetch_url(f"{router.address}/v1/route", {"text": text})
            assert status == 200
            assert body["outcome"] == "call"
            assert body["result"]["parcel"] == "70015"
            assert body["result"]["at"] == "the depot"


def test_new_skill_is_callable_when_push_returns(cluster):
    url = f"{cluster.registry.admin_url}/healthz"
    manifest_file = cluster.directory / "new.yaml"
    for index in range(3):
        name = f"new{index}"
        manifest_file.write_text(
            f"skillName: {name}\nversion: 1.0.0\ndescription: Ask.\ninputSchema: {{}}\n"
            f"endpoint: {{method: GET, url: '{url}'}}"
        )
        assert fetch_url(f"{cluster.routers[0].address}/v1/call/{name}", {})[0] == 404
        cluster.run_as_admin("push", manifest_file, "--activate")
        for router in cluster.routers:
            assert fetch_url(f"{router.address}/v1/call/{name}", {})[1]["result"] == "ok\n"


def test_services_listen_on_loopback_and_pass_probes(cluster):
    for service in (cluster.registry, cluster.executor, *cluster.routers):
        assert "127.0.0.1:" in service.address
        assert service.admin_url.startswith("http://127.0.0.1:")
        for path in ("/healthz", "/readyz", "/metrics"):
            assert fetch_url(service.admin_url + path)[0] == 200
