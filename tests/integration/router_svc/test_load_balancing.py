"""Tests of instance selection, retries and traffic shifts between versions."""

import asyncio
import threading
from collections import Counter

import pytest
from aiohttp import web

from router_svc.backends import health
from router_svc.resilience import outlier_detection, retry_budget
from router_svc.resilience.outlier_detection import OutlierDetector
from skillway import Code, SkillError, skill
from skillway.registry.v1.lifecycle_pb2 import RollbackRequest
from skillway.sdk.skill import get_handlers
from skillway_common.server.addresses import ListenConfig, parse_host_port
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_manifest, wait_until


def make_labeled_skill(label, version="1.0.0", on_call=lambda: None, effect="read", **options):
    @skill("who", version=version, effect=effect, **options)
    def get_label() -> str:
        """Return the label of the instance."""
        on_call()
        return label

    return get_label


async def count_results(stack, call_count):
    responses = [await stack.call("who") for _ in range(call_count)]
    return Counter(response.body.get("result", "error") for response in responses)


async def wait_for_result(stack, label):
    async def has_expected_result():
        return label in await count_results(stack, 1)

    await wait_until(has_expected_result)


@pytest.fixture
def no_slow_start(monkeypatch):
    monkeypatch.setattr(outlier_detection, "INITIAL_WEIGHT", 1.0)


async def test_busy_instance_receives_no_calls(stack, no_slow_start):
    call_started = threading.Event()
    release = threading.Event()
    await stack.add_executor(
        make_labeled_skill("busy", on_call=lambda: call_started.set() or release.wait(20))
    )
    blocked_call = asyncio.create_task(stack.call("who"))
    await wait_until(call_started.is_set)
    await stack.add_executor(make_labeled_skill("free"))
    assert await count_results(stack, 30) == {"free": 30}
    release.set()
    await blocked_call


async def test_new_instance_receives_small_traffic_ratio(stack, monkeypatch):
    monkeypatch.setattr(outlier_detection, "SLOW_START_SECONDS", 1000)
    with monkeypatch.context() as patch:
        patch.setattr(
            "router_svc.backends.executor.stream.OutlierDetector",
            lambda now: OutlierDetector(now - 1000),
        )
        await stack.add_executor(make_labeled_skill("old"))
        await wait_for_result(stack, "old")
    await stack.add_executor(make_labeled_skill("new"))
    await wait_for_result(stack, "new")
    assert (await count_results(stack, 300))["new"] < 60


async def test_failing_instance_is_ejected_until_probe_succeeds(stack, no_slow_start):
    should_fail = True
    await stack.add_executor(make_labeled_skill("good"))
    await stack.add_executor(make_labeled_skill("bad", on_call=lambda: 1 / (not should_fail)))
    assert (
        outlier_detection.EJECTION_FAILURE_COUNT <= (await count_results(stack, 200))["error"] < 15
    )
    should_fail = False
    await wait_for_result(stack, "bad")
    assert (await count_results(stack, 100))["bad"] > 20


async def test_skill_errors_do_not_eject_instance(stack, no_slow_start):
    def reject_call():
        raise SkillError("No.")

    await stack.add_executor(make_labeled_skill("good"))
    await stack.add_executor(make_labeled_skill("strict", on_call=reject_call))
    assert (await count_results(stack, 200))["error"] > 50


async def test_write_rejected_by_one_instance_runs_once_on_another(stack, no_slow_start):
    def reject_call():
        raise SkillError("Not now.", code=Code.UNAVAILABLE)

    runs = []
    await stack.add_executor(make_labeled_skill("full", on_call=reject_call, effect="write"))
    await stack.add_executor(
        make_labeled_skill("free", on_call=lambda: runs.append(1), effect="write")
    )
    await wait_for_result(stack, "free")
    for index in (*range(20), *range(20)):
        assert (await stack.call("who", idempotency_key=f"{index}")).body["result"] == "free"
    assert len(runs) == 21


async def test_read_retries_stay_within_retry_budget(stack, upstream):
    upstream.respond = lambda _: web.Response(status=503)
    await stack.publish(upstream.make_manifest("who"))
    await count_results(stack, 1)
    assert len(upstream.requests) == 3
    await count_results(stack, 299)
    assert len(upstream.requests) <= 300 + retry_budget.MAX_BALANCE + 300 * retry_budget.RETRY_RATIO


async def test_unhealthy_endpoint_receives_no_calls(empty_stack, monkeypatch):
    monkeypatch.setattr(health, "POLL_INTERVAL_SECONDS", 0.02)
    await empty_stack.add_registry()
    await empty_stack.add_router()
    upstream = await empty_stack.add_upstream()
    status = 500
    upstream.respond = lambda request: web.json_response(
        "up", status=status if request.path == "/h" else 200
    )
    endpoint = {"url": upstream.url, "healthUrl": f"{upstream.url}/h"}
    await empty_stack.publish(make_manifest("who", endpoint=endpoint))
    await wait_for_result(empty_stack, "error")
    status = 200
    await wait_for_result(empty_stack, "up")


async def test_traffic_shifts_only_to_version_with_ready_instance(stack):
    first_executor = await stack.add_executor(make_labeled_skill("v1"))
    second_version = make_labeled_skill("v2", "1.1.0")
    receipt = await stack.admin.push(
        [get_handlers(second_version)[0].manifest.encode()], activate=True
    )
    assert len(receipt.notes) == 1
    assert await count_results(stack, 5) == {"v1": 5}
    await stack.add_executor(second_version, publish=False)
    await wait_for_result(stack, "v2")

    await first_executor.stop()
    await stack.admin.send(RollbackRequest(name="who"))
    assert await count_results(stack, 5) == {"v2": 5}
    await stack.add_executor(make_labeled_skill("v1"), publish=False)
    await wait_for_result(stack, "v1")


async def test_rollback_cancels_pending_activation(stack):
    await stack.add_executor(make_labeled_skill("v1"))
    second_version = make_labeled_skill("v2", "1.1.0")
    await stack.admin.push([get_handlers(second_version)[0].manifest.encode()], activate=True)
    await stack.admin.send(RollbackRequest(name="who"))
    await stack.add_executor(second_version)
    assert await stack.get_version_states() == {"who@1.0.0": "active", "who@1.1.0": "draft"}


async def test_draining_version_is_disabled_after_in_flight_calls_finish(
    stack, upstream, monkeypatch
):
    async def is_version_disabled(reference):
        return (await stack.get_version_states())[reference] == "disabled"

    monkeypatch.setattr("registry_svc.sync.reconciler.MIN_DRAIN_SECONDS", 0)
    call_started = threading.Event()
    release = threading.Event()
    await stack.add_executor(
        make_labeled_skill("v1", on_call=lambda: call_started.set() or release.wait(20))
    )
    in_flight_call = asyncio.create_task(stack.call("who"))
    await wait_until(call_started.is_set)
    await stack.add_executor(make_labeled_skill("v2", "1.1.0"))
    for version in ("1.0.0", "1.1.0"):  # The drain of an idle skill proves that the reconciler ran.
        await stack.publish(upstream.make_manifest("idle", version=version))
    await wait_until(lambda: is_version_disabled("idle@1.0.0"))
    assert not await is_version_disabled("who@1.0.0")
    release.set()
    assert (await in_flight_call).body["result"] == "v1"
    await wait_until(lambda: is_version_disabled("who@1.0.0"))


async def test_instances_serve_calls_across_registry_restart(stack):
    async def is_executor_registered():
        assert await count_results(stack, 1) == {"v1": 1}
        return (await stack.admin.list_skills())[0].instances

    await stack.add_executor(make_labeled_skill("v1"))
    await wait_for_result(stack, "v1")
    await stack.registry.stop()
    assert await count_results(stack, 20) == {"v1": 20}
    await stack.add_registry(listen=ListenConfig(port=parse_host_port(stack.registry.address)[1]))
    stack.admin = await stack.connect_client(ADMIN_KEY)
    await wait_until(is_executor_registered)
