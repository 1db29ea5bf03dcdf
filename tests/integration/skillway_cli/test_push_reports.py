"""Tests of what `push` and `lint` report: unreachable versions, summaries and progress."""

import json
from importlib.metadata import version

import pytest

from router_svc.config import Config, Upstream
from skillway.registry.v1 import lifecycle_pb2
from skillway_cli.summaries import MAX_DETAIL_LINES
from tests.support.processes import run_cli
from tests.support.stack import make_manifest
from tests.support.subscriber import Subscriber

BASE_URL = "http://127.0.0.1:9"
CONFIG = Config({"orders": Upstream(BASE_URL, ("order.*", "exact"))}, egress=(f"{BASE_URL}/v1",))
MANIFEST_COUNT = MAX_DETAIL_LINES + 1


def make_upstream_manifest(name, upstream_name, version="1.0.0"):
    return make_manifest(name, version, endpoint={"upstream": upstream_name, "url": "/"})


def write_manifests(directory, manifests):
    file = directory / "skills.jsonl"
    file.write_text("\n".join(map(json.dumps, manifests)))
    return file


def list_failures(receipt):
    return [finding.causes_outage for finding in receipt.unreachable]


@pytest.fixture
async def stack(empty_stack):
    await empty_stack.add_registry()
    await empty_stack.add_router(config=CONFIG)
    return empty_stack


async def test_push_lists_unreachable_versions_by_cause(stack):
    receipt = await stack.publish(
        make_upstream_manifest("order.get", "orders"),
        make_upstream_manifest("exact", "orders"),
        make_manifest("allowed", endpoint={"url": f"{BASE_URL}/v1/a"}),
        make_upstream_manifest("bill.get", "billing"),
        make_manifest("bill.tool", mcp={"tool": "a", "upstream": "billing", "url": "/mcp"}),
        make_upstream_manifest("other", "orders"),
        make_manifest("forbidden", endpoint={"url": f"{BASE_URL}/v2/a"}),
    )
    assert [(item.cause, item.target, item.versions) for item in receipt.unreachable] == [
        ("unknown_upstream", "billing", ["bill.get@1.0.0", "bill.tool@1.0.0"]),
        ("skill_not_allowed", "orders", ["other@1.0.0"]),
        ("url_not_allowed", BASE_URL, ["forbidden@1.0.0"]),
    ]


async def test_only_requests_that_shift_traffic_fail(stack):
    await stack.publish(make_upstream_manifest("order.get", "orders"))
    manifest = make_upstream_manifest("order.get", "billing", "1.1.0")
    fields = {"name": "order.get", "version": "1.1.0"}
    receipts = {
        "dry run": await stack.publish(manifest, dry_run=True),
        "draft": await stack.publish(manifest, activate=False),
    }
    requests = {
        "rollout 0": lifecycle_pb2.RolloutRequest(percent=0, **fields),
        "rollout 10": lifecycle_pb2.RolloutRequest(percent=10, **fields),
        "activate": lifecycle_pb2.ActivateRequest(**fields),
    }
    for label, request in requests.items():
        receipts[label] = (await stack.admin.send(request)).receipt
    receipts["repeated push"] = await stack.publish(manifest)
    rollback_request = lifecycle_pb2.RollbackRequest(name="order.get")
    receipts["rollback"] = (await stack.admin.send(rollback_request)).receipt
    assert {label: list_failures(receipt) for label, receipt in receipts.items()} == {
        "dry run": [True],
        "draft": [False],
        "rollout 0": [False],
        "rollout 10": [True],
        "activate": [True],
        "repeated push": [True],
        "rollback": [],
    }


async def test_router_of_another_replica_that_lacks_upstream_is_named(empty_stack, etcd_settings):
    await empty_stack.add_registry(etcd=etcd_settings)
    other_registry = await empty_stack.add_registry(etcd=etcd_settings)
    await empty_stack.add_router(config=CONFIG)
    await empty_stack.add_router(other_registry.address)
    await empty_stack.publish(make_upstream_manifest("order.get", "orders"))
    receipt = await empty_stack.publish(make_upstream_manifest("order.get", "orders", "1.0.1"))
    assert list_failures(receipt) == [False]
    assert receipt.notes[0].startswith(f"1 of 2 routers ({receipt.unreachable[0].routers[0]}) ")


async def test_router_that_reports_no_policy_is_assumed_to_serve(stack):
    await stack.publish(make_upstream_manifest("a", "billing", "0.9.0"))
    subscriber = Subscriber(stack.admin.channel, "released-router")
    await subscriber.send_hello()
    await subscriber.read_delta()
    receipt = await stack.publish(make_upstream_manifest("a", "billing", "0.9.1"), dry_run=True)
    subscriber.stream.cancel()
    assert list_failures(receipt) == [False]


async def test_push_without_routers_reports_nothing(empty_stack):
    await empty_stack.add_registry()
    assert not (await empty_stack.publish(make_upstream_manifest("a", "billing"))).notes


async def test_large_unreachable_push_prints_summary(stack, tmp_path):
    manifests = [make_upstream_manifest(f"a{index}", "order") for index in range(MANIFEST_COUNT)]
    process = await stack.run_cli("push", write_manifests(tmp_path, manifests), "--activate")
    assert process.returncode == 0
    assert process.stdout.splitlines()[:-1] == [
        f"{MANIFEST_COUNT} like this: a0@1.0.0 published",
        f"{MANIFEST_COUNT} like this: a0@1.0.0 active",
    ]
    assert process.stderr.startswith("Reading file 1 of 1")
    assert "the upstream order is not configured (did you mean orders?)" in process.stderr


async def test_unreachable_replacement_exits_4(stack, tmp_path):
    await stack.publish(make_upstream_manifest("order.get", "orders"))
    file = write_manifests(tmp_path, [make_upstream_manifest("order.get", "billing", "1.0.1")])
    assert (await stack.run_cli("push", file, "--activate")).returncode == 4


def test_rejected_push_lists_every_error_in_json(tmp_path):
    manifests = [make_manifest(f"a{index}", f"v{index}") for index in range(MANIFEST_COUNT)]
    process = run_cli("push", write_manifests(tmp_path, manifests), "--json")
    assert len(json.loads(process.stdout)["errors"]) == MANIFEST_COUNT


@pytest.mark.parametrize(("options", "expected_count"), [([], 1), (["--verbose"], MANIFEST_COUNT)])
def test_lint_groups_advice_unless_verbose(tmp_path, options, expected_count):
    manifests = [make_manifest(f"a{index}") for index in range(MANIFEST_COUNT)]
    process = run_cli("lint", write_manifests(tmp_path, manifests), *options)
    assert process.stdout.count("is vague") == expected_count


def test_version_option_prints_package_version():
    assert run_cli("--version").stdout == f"skillway {version('skillway')}\n"
