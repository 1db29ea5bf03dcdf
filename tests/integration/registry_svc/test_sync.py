"""Routers stay synchronized with interchangeable registry replicas on real etcd under faults."""

import asyncio
import json
import shutil
import signal
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from registry_svc.admission import lint
from registry_svc.catalog import watch_cache
from registry_svc.store.etcd import EtcdSettings, EtcdStore
from registry_svc.sync import ack_tracker
from skillway.manifest.model import Manifest
from skillway.registry.v1.access_pb2 import RevokeKeyRequest
from skillway.registry.v1.lifecycle_pb2 import RetireRequest
from skillway.registry.v1.registry_pb2 import GetStatusRequest
from tests.support.binaries import provision_binary
from tests.support.processes import ADMIN_KEY, Etcd, find_free_ports, run_cli
from tests.support.stack import make_manifest, wait_until
from tests.support.subscriber import Subscriber
from tests.support.tcp_proxy import TcpProxy


async def list_skill_names(stack):
    return [skill["name"] for skill in (await stack.get("/v1/skills?limit=1000")).body["skills"]]


async def wait_for_skills(stack, *expected_names):
    async def has_expected_skills():
        return await list_skill_names(stack) == list(expected_names)

    await wait_until(has_expected_skills)


def disable_skill(stack, name):
    return stack.admin.send(RetireRequest(name=name, version="1.0.0", event="disable"))


async def start_subscriber(stack, name, resource_hashes=None):
    subscriber = Subscriber(stack.admin.channel, name)
    stack.callback(subscriber.stream.cancel)
    await subscriber.send_hello(resource_hashes)
    return subscriber


def list_resource_types(delta):
    return sorted(
        resource.name.partition("/")[0] for chunk in delta for resource in chunk.resources
    )


async def test_write_returns_after_router_of_another_replica_applies_change(
    empty_stack, etcd_settings
):
    await empty_stack.add_registry(etcd=etcd_settings)
    await empty_stack.add_router((await empty_stack.add_registry(etcd=etcd_settings)).address)
    for index in range(10):
        key = await empty_stack.create_key(f"k{index}", "*")
        await empty_stack.publish(make_manifest(f"s{index}"))
        assert (await empty_stack.get(f"/v1/skills/s{index}", key=key)).status == 200
        await empty_stack.admin.send(RevokeKeyRequest(name=f"k{index}"))
        assert (await empty_stack.get("/v1/skills", key=key)).status == 401


async def test_router_fails_over_when_replica_stops(empty_stack, etcd_settings):
    fallback_replica = await empty_stack.add_registry(etcd=etcd_settings)
    preferred_replica = await empty_stack.add_registry(etcd=etcd_settings)
    await empty_stack.add_router(f"{preferred_replica.address},{fallback_replica.address}")
    await preferred_replica.stop()
    await empty_stack.publish(make_manifest("a"))
    await wait_for_skills(empty_stack, "a")


async def test_lagging_replica_does_not_revert_router_catalog(
    empty_stack, etcd_settings, monkeypatch
):
    watch_resumed = asyncio.Event()
    original_watch = EtcdStore.watch

    async def delay_watch(store, *args):
        async for entries in original_watch(store, *args):
            await watch_resumed.wait()
            yield entries

    current_replica = await empty_stack.add_registry(etcd=etcd_settings)
    monkeypatch.setattr(EtcdStore, "watch", delay_watch)
    monkeypatch.setattr(watch_cache, "CATCH_UP_TIMEOUT_SECONDS", 0.1)
    lagging_replica = await empty_stack.add_registry(etcd=etcd_settings)
    proxy = await empty_stack.enter_async_context(TcpProxy(current_replica.address))
    await empty_stack.add_router(f"{proxy.address},{lagging_replica.address}")
    await empty_stack.publish(make_manifest("a"))
    proxy.disconnect()
    await empty_stack.publish(make_manifest("b"))
    subscriber = Subscriber(
        (await empty_stack.connect_client(ADMIN_KEY, lagging_replica.address)).channel, "probe"
    )
    await subscriber.send_hello()
    assert "did not sync with its store" in await subscriber.stream.details()
    assert await list_skill_names(empty_stack) == ["a"]
    watch_resumed.set()
    await wait_for_skills(empty_stack, "a", "b")


async def test_removal_during_disconnect_applies_after_reconnect(empty_stack, etcd_settings):
    proxy = await empty_stack.enter_async_context(
        TcpProxy((await empty_stack.add_registry(etcd=etcd_settings)).address)
    )
    await empty_stack.add_router(proxy.address)
    await empty_stack.publish(make_manifest("a"), make_manifest("b"))
    proxy.disconnect()
    await disable_skill(empty_stack, "a")
    assert await list_skill_names(empty_stack) == ["a", "b"]
    proxy.reconnect()
    await wait_for_skills(empty_stack, "b")


async def test_delta_contains_only_changed_resources(stack):
    await stack.publish(*(make_manifest(f"s{index}") for index in range(50)))
    first_subscriber = await start_subscriber(stack, "first")
    delta = await first_subscriber.read_delta()
    hashes = {resource.name: resource.hash for chunk in delta for resource in chunk.resources}
    first_subscriber.stream.cancel()
    await stack.publish(make_manifest("new"))
    await disable_skill(stack, "s0")
    second_subscriber = await start_subscriber(stack, "second", hashes | {"instance/gone": "x"})
    delta = await second_subscriber.read_delta()
    assert list_resource_types(delta) == ["manifest", "skill", "skill"]
    assert sorted(name.partition("/")[0] for name in delta[0].removed) == ["instance", "manifest"]


async def test_replica_resynchronizes_after_compaction(empty_stack, etcd, etcd_settings):
    await empty_stack.add_registry(etcd=etcd_settings)
    proxy = await empty_stack.enter_async_context(TcpProxy(etcd.url))
    partitioned_replica = await empty_stack.add_registry(
        etcd=replace(etcd_settings, urls=proxy.address)
    )
    await empty_stack.add_router(partitioned_replica.address)
    await empty_stack.publish(make_manifest("a"))
    proxy.disconnect()
    await asyncio.gather(disable_skill(empty_stack, "a"), empty_stack.publish(make_manifest("b")))
    etcd.run_etcdctl(
        "compact", json.loads(etcd.run_etcdctl("put", "x", "y", "-w", "json"))["header"]["revision"]
    )
    proxy.reconnect()
    await wait_for_skills(empty_stack, "b")


async def test_router_fails_over_when_replica_loses_etcd(empty_stack, etcd, etcd_settings):
    healthy_replica = await empty_stack.add_registry(etcd=etcd_settings)
    proxy = await empty_stack.enter_async_context(TcpProxy(etcd.url))
    partitioned_replica = await empty_stack.add_registry(
        etcd=replace(etcd_settings, urls=proxy.address)
    )
    await empty_stack.add_router(f"{partitioned_replica.address},{healthy_replica.address}")
    proxy.disconnect()
    await empty_stack.publish(make_manifest("a"))
    await wait_for_skills(empty_stack, "a")


async def test_router_resynchronizes_after_etcd_snapshot_restore(empty_stack, tmp_path):
    etcd = empty_stack.enter_context(Etcd.start_single_member(tmp_path))
    await empty_stack.add_registry(etcd=EtcdSettings(etcd.url))
    await empty_stack.add_router()
    await empty_stack.publish(make_manifest("saved"))
    etcd.run_etcdctl("snapshot", "save", tmp_path / "backup")
    for index in range(5):
        await empty_stack.publish(make_manifest(f"lost{index}"))

    def restore_snapshot():
        etcd.stop(signal.SIGKILL)
        shutil.rmtree(etcd.directory)
        etcd_binary = shutil.which("etcdutl") or provision_binary("etcdctl")
        subprocess.run(
            [etcd_binary, "snapshot", "restore", tmp_path / "backup", *etcd.identity_flags],
            check=True,
        )
        etcd.start()
        etcd.wait_until_healthy()

    await asyncio.to_thread(restore_snapshot)
    await wait_for_skills(empty_stack, "saved")
    assert not (await empty_stack.publish(make_manifest("then"))).routers_behind
    assert await list_skill_names(empty_stack) == ["saved", "then"]
    assert (await empty_stack.admin.send(GetStatusRequest())).epoch == 1


async def test_nack_retains_last_valid_catalog_and_appears_in_status(stack, monkeypatch):
    def accept_manifest(text):
        return lint.LintReport(msgspec.json.decode(text, type=Manifest))

    await stack.publish(make_manifest("good"))
    # Simulate a newer registry, which accepts a manifest that the router cannot load.
    with monkeypatch.context() as patch:
        patch.setattr("registry_svc.catalog.publish.lint_manifest", accept_manifest)
        receipt = await stack.publish(
            make_manifest("bad", inputSchema={"type": 1}), make_manifest("with")
        )
    assert len(receipt.routers_behind) == 1
    assert await list_skill_names(stack) == ["good"]
    assert (await stack.get("/v1/skills", key=await stack.create_key("new", "*"))).status == 200

    connection_flags = ["--registry", stack.registry.address, "--api-key", ADMIN_KEY]
    status_output = (await asyncio.to_thread(run_cli, "status", *connection_flags)).stdout
    assert "NACK" in status_output
    metrics = await stack.get_metrics(stack.registry)
    assert metrics["skillway_routers{state=nack}"] == 1
    assert metrics["skillway_sync_nacks_total{}"] >= 1
    assert metrics["skillway_sync_lag_seconds{}"] > 0
    assert "bad@1.0.0" in status_output
    assert (
        await asyncio.to_thread(run_cli, "drain", "good@1.0.0", *connection_flags)
    ).returncode == 3
    assert not (await disable_skill(stack, "bad")).receipt.routers_behind
    assert await list_skill_names(stack) == ["with"]
    assert (await stack.get_metrics(stack.registry))["skillway_sync_lag_seconds{}"] == 0


async def test_unresponsive_router_does_not_block_pushes_and_receives_one_delta(stack, monkeypatch):
    stalled_subscriber = await start_subscriber(stack, "frozen")
    await stalled_subscriber.read_delta()
    monkeypatch.setattr(ack_tracker, "ACK_TIMEOUT_SECONDS", 0.02)
    for index in range(40):
        receipt = await stack.publish(make_manifest("a", f"1.{index}.0"))
        assert "frozen" in receipt.routers_behind
        if index < 39:
            await stack.admin.send(RetireRequest(name="a", version=f"1.{index}.0", event="disable"))
    await wait_for_skills(stack, "a")
    await stalled_subscriber.send_ack()
    delta = await stalled_subscriber.read_delta()
    assert list_resource_types(delta) == ["manifest", "skill"]
    assert delta[-1].revision == receipt.revision


async def test_etcd_leader_crash_loses_no_push(empty_stack, tmp_path):
    ports = find_free_ports(6)
    exit_stack = empty_stack.enter_context(ExitStack())
    members = [
        exit_stack.enter_context(Etcd(tmp_path, ports[index], ports[3:], index))
        for index in range(3)
    ]

    def is_follower(member):
        [endpoint_status] = json.loads(
            member.wait_until_healthy().run_etcdctl("endpoint", "status", "-w", "json")
        )
        return (
            endpoint_status["Status"]["leader"] != endpoint_status["Status"]["header"]["member_id"]
        )

    members.sort(key=is_follower)
    await empty_stack.add_registry(etcd=EtcdSettings(",".join(member.url for member in members)))
    await empty_stack.add_router()
    for index in range(10):
        push_task = asyncio.create_task(empty_stack.publish(make_manifest(f"s{index}")))
        if index == 5:
            await asyncio.to_thread(members[0].stop, signal.SIGKILL)
        assert len((await push_task).changes) == 2
    await wait_for_skills(empty_stack, *(f"s{index}" for index in range(10)))
