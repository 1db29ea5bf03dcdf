"""Tests of routers on a Valkey cluster, behind Sentinel, and behind a failover endpoint."""

import asyncio
import itertools
import signal
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
from redis import ResponseError
from redis.crc import key_slot

from router_svc.config import Config, Limits
from router_svc.state.redis import open_redis_state
from skillway_common.server.tasks import run_in_background
from tests.support.stack import wait_until
from tests.support.valkey import (
    SERVICE_NAME,
    PrimaryEndpoint,
    ValkeyGroup,
    count_calls,
    try_operation,
)

GAUGE = "skillway_shared_state_up{}"


@pytest.fixture
def group(tmp_path):
    with ValkeyGroup(tmp_path) as servers:
        yield servers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ValkeyGroup(tmp_path_factory.mktemp("cluster")) as servers:
        servers.nodes = servers.start_cluster(shard_count=3, has_replica=True)
        yield servers


async def start_routers(stack, url, **settings):
    await stack.add_registry()
    stack.routers = [await stack.add_router(redis=url, **settings) for _ in range(2)]
    stack.upstream = await stack.add_upstream()
    await stack.publish(stack.upstream.make_manifest(), stack.upstream.make_manifest("pay", "POST"))


async def wait_for_gauge(stack, expected):
    async def has_expected_value():
        return (await stack.get_metrics())[GAUGE] == expected

    await wait_until(has_expected_value)


@asynccontextmanager
async def check_writes_run_once(stack):
    """Send writes during the block, wait for recovery, and assert that no retry runs twice."""
    tags = []
    succeeded = []

    async def send_write(tag, router):
        key = f"key-{tag}"
        response = await stack.call("pay", {"tag": tag}, idempotency_key=key, router=router)
        return response.status == 200

    async def send_writes(router):
        while True:
            tag = len(tags)
            tags.append(tag)
            if await send_write(tag, router):
                succeeded.append(tag)
            await asyncio.sleep(0.02)

    async with run_in_background(*map(send_writes, stack.routers)):
        await wait_until(lambda: len(succeeded) >= 5)
        yield
        first_later_tag = len(tags)
        await wait_until(lambda: sum(tag >= first_later_tag for tag in succeeded) >= 20)
    await wait_for_gauge(stack, 1)
    for tag, router in zip(tags, itertools.cycle(stack.routers)):
        await send_write(tag, router)
    assert set(Counter(request.body for request in stack.upstream.requests).values()) == {1}


async def test_budgets_and_jobs_work_on_a_cluster(empty_stack, cluster):
    config = Config(limits=Limits(conversation_tokens=1))
    await start_routers(empty_stack, cluster.nodes[-1].url, config=config)
    job = await empty_stack.call("pay", **{"async": True})
    finished_job = await empty_stack.wait_for_job_status(
        job.body["job_id"], "succeeded", router=empty_stack.routers[1]
    )
    assert finished_job["result"]["count"] == 1
    assert (await empty_stack.call("thing.get", conversation_id="c")).status == 200

    async def is_budget_exhausted():
        response = await empty_stack.call(
            "thing.get", conversation_id="c", router=empty_stack.routers[1]
        )
        return response.status != 200 and response.error["code"] == "CONVERSATION_SPENT"

    await wait_until(is_budget_exhausted)
    await wait_for_gauge(empty_stack, 1)


async def test_keys_of_one_slot_are_read_with_one_command(cluster):
    def count_reads():
        return sum(
            count_calls(cluster, node, command)
            for node in cluster.nodes
            for command in ("get", "mget")
        )

    keys = [f"{{{tag}}}:{index}" for index in range(30) for tag in ("a", "b")]
    async with open_redis_state(cluster.nodes[0].url) as state:
        for key in keys[:4]:
            await state.set_if_absent(key, key.encode(), 60)
        read_count = count_reads()
        assert await state.get_many(keys) == [*map(str.encode, keys[:4]), *[None] * 56]
        assert count_reads() == read_count + 2


async def test_operations_follow_a_slot_through_its_migration(cluster):
    source, target = cluster.nodes[1:3]
    tag = next(
        f"{{{number}}}" for number in itertools.count() if 6000 < key_slot(b"%d" % number) < 10000
    )
    slot = key_slot(tag.encode())
    moved, unmoved, new, counter = (tag + name for name in ("moved", "unmoved", "new", "counter"))

    def migrate_key(key):
        cluster.execute(source, "MIGRATE", "127.0.0.1", target.port, f"skillway:{key}", 0, 5000)

    async with open_redis_state(source.url) as state:
        await state.set_if_absent(moved, b"a", 60)
        await state.set_if_absent(unmoved, b"b", 60)
        target_id = cluster.get_node_id(target)
        cluster.execute(
            target, "CLUSTER", "SETSLOT", slot, "IMPORTING", cluster.get_node_id(source)
        )
        cluster.execute(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        migrate_key(moved)
        assert await state.set_if_absent(moved, b"again", 60) == b"a"
        assert await state.compare_and_set(moved, b"a", b"c", 60)
        assert await state.set_if_absent(new, b"d", 60) is None
        assert await state.increment_counter(counter, 1, 60) == 1
        assert await state.get_many([moved, unmoved, new]) == [b"c", b"b", b"d"]
        migrate_key(unmoved)
        for node in (target, source):
            cluster.execute(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert await state.increment_counter(counter, 1, 60) == 2
        assert await state.get_many([moved, unmoved, new]) == [b"c", b"b", b"d"]


async def test_no_write_runs_twice_when_the_shard_of_the_url_fails_over(empty_stack, cluster):
    primary, *_, replica = cluster.nodes
    await start_routers(empty_stack, primary.url)
    async with check_writes_run_once(empty_stack):
        primary.stop(signal.SIGKILL)
        await wait_for_gauge(empty_stack, 0)
        await wait_until(lambda: cluster.execute(replica, "ROLE")[0] == b"master")


async def test_cluster_of_one_shard_is_detected_after_the_router_starts(group):
    [node] = group.start_cluster(shard_count=1)
    async with PrimaryEndpoint(node.address) as endpoint:
        endpoint.disconnect()
        async with open_redis_state(endpoint.url) as state:
            assert not state.is_up
            endpoint.reconnect()
            await wait_until(lambda: try_operation(state.increment_counter("a", 1, 60)))
            assert await state.get_many(["a", "b"]) == [b"1", None]
            group.execute(node, "CLUSTER", "DELSLOTS", 0)
            await wait_until(lambda: not state.is_up)


async def test_no_write_runs_twice_when_endpoint_switches_primary(empty_stack, group):
    primary = group.start_server()
    replica = group.start_replica(primary)
    endpoint = await empty_stack.enter_async_context(PrimaryEndpoint(primary.address))
    await start_routers(empty_stack, endpoint.url)
    async with check_writes_run_once(empty_stack):
        group.promote(replica)
        await wait_for_gauge(empty_stack, 0)
        group.demote(primary, replica)
        endpoint.switch_to(replica.address)


async def test_no_write_runs_twice_in_a_sentinel_failover_with_tls_and_passwords(
    empty_stack, tmp_path
):
    group = empty_stack.enter_context(ValkeyGroup(tmp_path, password="secret", tls=True))
    primary = group.start_server()
    replica = group.start_replica(primary)
    stopped_sentinel = group.start_sentinel(primary)
    stopped_sentinel.stop(signal.SIGKILL)
    sentinel = group.start_sentinel(primary, password="other")
    url = (
        f"rediss+sentinel://:secret@{stopped_sentinel.address},{sentinel.address}/{SERVICE_NAME}/1"
        f"?sentinel_password=other&ssl_ca_certs={group.ca_file}"
    )

    def start_failover():
        with suppress(ResponseError):  # The Sentinel may not know the replica yet.
            return group.execute(sentinel, "SENTINEL", "FAILOVER", SERVICE_NAME)

    def is_replica_announced():
        address = group.execute(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE_NAME)
        return int(address[1]) == replica.port

    await start_routers(empty_stack, url)
    async with check_writes_run_once(empty_stack):
        await wait_until(start_failover)
        await wait_until(is_replica_announced)
        await wait_for_gauge(empty_stack, 1)
        primary.stop(signal.SIGKILL)


async def test_sentinel_accepts_shared_password_and_its_outage_blocks_no_operation(
    tmp_path, caplog
):
    with ValkeyGroup(tmp_path, password="secret") as group:
        sentinel = group.start_sentinel(group.start_server(), password="secret")
        url = f"redis+sentinel://:secret@{sentinel.address}/{SERVICE_NAME}"
        async with open_redis_state(url) as state:
            await wait_until(lambda: state.is_up)
            sentinel.stop(signal.SIGKILL)
            await wait_until(lambda: "cannot be looked up" in caplog.text)
            assert await state.increment_counter("counter", 1, 60) == 1
