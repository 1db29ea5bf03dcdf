"""Deploys each overlay as the docs describe. Run it under `unshare` with `UNSHARE_FLAGS`."""

import json
import shutil
import sys
from pathlib import Path

from tests.e2e.deploy import checks
from tests.support.cluster import Cluster
from tests.support.processes import Valkey, fetch_url, run_cli, wait_for

ROUTER_URL = "http://skillway-router:8700"
PROMETHEUS_URL = "http://skillway-prometheus:9090"


def run_checked(*arguments, **variables):
    """Run `skillway` with `arguments`, assert that it succeeds, and return its stdout."""
    result = run_cli(*arguments, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def deploy_self_contained(cluster, k8s_directory):
    secrets_directory = k8s_directory / "overlays" / "self-contained" / "secrets"
    run_checked("secrets", secrets_directory)
    admin_key = apply_overlay(cluster, secrets_directory)
    for text, expected in (
        ("订单88120345到哪了", "Hangzhou"),
        ("how much money do I have", "balance_cents"),
    ):
        assert expected in json.dumps(route_text(text, admin_key)["result"])
    resume_token = route_text("please cancel order 88120346", admin_key)["resume"]
    _, body = fetch_url(
        f"{ROUTER_URL}/v1/route", {"resume": resume_token, "confirm": True}, admin_key
    )
    assert body["result"]["refund_cents"] == 12990
    checks.assert_ingress_only_from(cluster, "etcd", 2379, "registry")
    checks.assert_ingress_only_from(cluster, "valkey", 6379, "router")


def deploy_production(cluster, k8s_directory):
    secrets_directory = k8s_directory / "overlays" / "production" / "secrets"
    team_directory = k8s_directory / "team-template"
    valkey = cluster.enter_context(Valkey(cluster.directory))
    run_checked(
        "secrets", secrets_directory, SKILLWAY_ETCD=cluster.etcd.url, SKILLWAY_REDIS=valkey.url
    )
    admin_key = apply_overlay(cluster, secrets_directory)
    admin_variables = {
        "SKILLWAY_REGISTRY": "skillway-registry:8701",
        "SKILLWAY_API_KEY": admin_key,
        "SKILLWAY_TLS_CA": str(secrets_directory / "ca.crt"),
    }
    run_checked("secrets", secrets_directory, "--for-executor", team_directory / "secrets")
    executor_key = run_checked(
        "keys", "create", "greeter", "--role=executor", "--prefix=greet", **admin_variables
    )
    (team_directory / "secrets" / "api.key").write_text(executor_key)
    cluster.run_kubectl("apply", "--kustomize", team_directory)
    cluster.run_workloads({"greeter": team_directory})
    run_checked("push", team_directory / "greeter.py", "--activate", **admin_variables)
    assert route_text("please say hello", admin_key)["result"]["greeting"] == "Hello, world"
    checks.assert_egress_only_from(cluster, 2379, "registry")
    checks.assert_egress_only_from(cluster, 6379, "router")


def apply_overlay(cluster, secrets_directory):
    """Apply the overlay that contains `secrets_directory`, start it, and return the admin key."""
    # The second apply runs under the new namespace's security profile, and fails if the overlay
    # changes an immutable field.
    for _ in range(2):
        cluster.run_kubectl("apply", "--kustomize", secrets_directory.parent)
    images = ("skillway", "valkey/valkey", "prom/prometheus")
    cluster.run_workloads(dict.fromkeys(images, cluster.directory))
    return (secrets_directory / "admin.key").read_text()


def route_text(text, api_key):
    status, body = fetch_url(f"{ROUTER_URL}/v1/route", {"text": text}, api_key)
    assert status == 200, body
    return body


def get_scraped_targets():
    """Return the job and service labels of each Prometheus target that is up."""
    _, body = fetch_url(f"{PROMETHEUS_URL}/api/v1/query?query=up==1")
    samples = body["data"]["result"]
    return {(sample["metric"]["job"], sample["metric"]["service"]) for sample in samples}


def main(scenario, directory):
    deploy_directory = shutil.copytree(
        Path(__file__).parents[3] / "deploy",
        directory / "deploy",
        ignore=shutil.ignore_patterns("secrets"),
    )
    with Cluster(directory) as cluster:
        cluster.start()
        scenario(cluster, deploy_directory / "k8s")
        checks.assert_services_are_production_ready(cluster)
        checks.assert_ingress_only_from(cluster, "executor", 8702, "router")
        checks.assert_ingress_only_from(cluster, "router", 8710, "prometheus")
        checks.assert_required_connections_are_allowed(cluster)
        assert "Sign in" in fetch_url("http://skillway-console:8703/")[1]
        wait_for(lambda: len(get_scraped_targets()) == 4, 60)
        assert get_scraped_targets() == {("skillway", name) for name in checks.SERVICE_NAMES}
        _, body = fetch_url(f"{PROMETHEUS_URL}/api/v1/rules")
        assert body["data"]["groups"][0]["rules"]
        for service_name in reversed(checks.SERVICE_NAMES):
            assert checks.find_pod(cluster, service_name).terminate() == 0, service_name


SCENARIOS = {"self-contained": deploy_self_contained, "production": deploy_production}

if __name__ == "__main__":
    main(SCENARIOS[sys.argv[1]], Path(sys.argv[2]))
