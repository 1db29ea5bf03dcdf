"""Tests of the shared state on a Valkey that rejects writes, loses a replica or is demoted."""

import asyncio
import secrets
import signal

import pytest

from router_svc.state.port import NotSentError
from router_svc.state.redis import open_redis_state
from skillway.errors import SkillwayError
from tests.support.processes import find_free_ports
from tests.support.stack import wait_until
from tests.support.valkey import PrimaryEndpoint, ValkeyGroup, count_calls, try_operation


@pytest.fixture
def group(tmp_path):
    with ValkeyGroup(tmp_path) as servers:
        yield servers


@pytest.fixture
def fast_probes(monkeypatch):
    monkeypatch.setattr("router_svc.state.redis_primary.PROBE_INTERVAL_SECONDS", 0.02)


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.setattr("router_svc.state.redis_primary.PROBE_INTERVAL_SECONDS", 3600)


async def wait_until_writable(state):
    await wait_until(lambda: try_operation(state.set_if_absent(secrets.token_hex(), b"a", 60)))


@pytest.mark.parametrize(
    ("setting", "value", "default"), [("maxmemory", 1, 0), ("min-replicas-to-write", 1, 0)]
)
async def test_rejected_writes_mark_idle_state_down_and_reads_continue(
    group, fast_probes, setting, value, default
):
    server = group.start_server()
    async with open_redis_state(server.url) as state:
        await state.set_if_absent("old", b"a", 60)
        group.execute(server, "CONFIG", "SET", setting, value)
        await wait_until(lambda: not state.is_up)
        for write in (
            state.set_if_absent("new", b"a", 60),
            state.compare_and_set("old", b"a", b"b", 60),
            state.increment_counter("counter", 1, 60),
        ):
            with pytest.raises(NotSentError):
                await write
        assert await state.get_many(["old", "new", "counter"]) == [b"a", None, None]
        assert not state.is_up
        group.execute(server, "CONFIG", "SET", setting, default)
        await wait_until(lambda: state.is_up)
        await wait_until_writable(state)


async def test_full_server_still_deletes(group):
    server = group.start_server()
    async with open_redis_state(server.url) as state:
        await state.set_if_absent("old", b"a", 60)
        group.execute(server, "CONFIG", "SET", "maxmemory", 1)
        assert await state.compare_and_set("old", b"a", None, 60)


async def test_failed_snapshot_marks_state_down(group, fast_probes, tmp_path):
    server = group.start_server("--save", "3600 1")
    async with open_redis_state(server.url) as state:
        await wait_until_writable(state)
        (tmp_path / "valkey0" / "dump.rdb").mkdir()
        group.execute(server, "BGSAVE")
        await wait_until(lambda: not state.is_up)
        with pytest.raises(NotSentError):
            await state.increment_counter("counter", 1, 60)
        assert await state.get_many(["counter"]) == [None]


async def test_loading_server_is_down_until_it_has_loaded(group, fast_probes):
    server = group.start_server(
        *("--key-load-delay", 2000, "--loading-process-events-interval-bytes", 1024)
    )
    for index in range(300):
        group.execute(server, "SET", f"skillway:{index}", secrets.token_hex(512))
    group.execute(server, "SAVE")
    server.stop(signal.SIGKILL)
    server.start()

    async def read_all_keys():
        try:
            return await state.get_many([str(index) for index in range(300)])
        except NotSentError:
            return None

    async with open_redis_state(server.url) as state:
        assert None not in await wait_until(read_all_keys)
        await wait_until(lambda: state.is_up)


async def test_eviction_policy_rejects_claims_only_with_memory_limit(group, fast_probes, caplog):
    server = group.start_server("--maxmemory-policy", "volatile-lru")
    async with open_redis_state(server.url) as state:
        assert await state.set_if_absent("old", b"a", 60) is None
        group.execute(server, "CONFIG", "SET", "maxmemory", "1gb")
        await wait_until(lambda: not state.is_up)
        claim, values = await asyncio.gather(
            state.set_if_absent("new", b"a", 60), state.get_many(["old"]), return_exceptions=True
        )
        assert isinstance(claim, NotSentError)
        assert values == [b"a"]
        assert "maxmemory-policy volatile-lru" in caplog.text
        group.execute(server, "CONFIG", "SET", "maxmemory-policy", "noeviction")
        await wait_until_writable(state)


@pytest.mark.parametrize(
    "options", [(), ("--replica-serve-stale-data", "no"), ("--replica-read-only", "no")]
)
@pytest.mark.parametrize("first_operation", ["read", "write"])
async def test_demoted_primary_is_never_used(group, no_probes, options, first_operation):
    old_primary = group.start_server(*options)
    new_primary = group.start_server()
    group.execute(new_primary, "SET", "skillway:key", "current")
    async with (
        PrimaryEndpoint(old_primary.address) as endpoint,
        open_redis_state(endpoint.url) as state,
    ):
        await state.set_if_absent("key", b"stale", 60)
        group.execute(old_primary, "REPLICAOF", "127.0.0.1", find_free_ports(1)[0])
        operations = {
            "read": lambda: state.get_many(["key"]),
            "write": lambda: state.set_if_absent("new", b"a", 60),
        }
        with pytest.raises(SkillwayError) as raised:
            await operations[first_operation]()
        was_applied = first_operation == "write" and "--replica-read-only" in options
        assert isinstance(raised.value, NotSentError) != was_applied
        assert not state.is_up
        endpoint.switch_to(new_primary.address)
        await wait_until_writable(state)
        assert await state.get_many(["key"]) == [b"current"]


async def test_operation_with_a_lost_reply_is_not_resent(group):
    server = group.start_server()
    async with open_redis_state(server.url) as state:
        await state.increment_counter("counter", 1, 60)
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(SkillwayError) as raised:
            await state.increment_counter("counter", 1, 60)
        assert not isinstance(raised.value, NotSentError)
        server.process.send_signal(signal.SIGCONT)
        await wait_until_writable(state)
        assert await state.get_many(["counter"]) in ([b"1"], [b"2"])


async def test_closed_idle_connection_fails_no_operation(group, no_probes):
    server = group.start_server()
    async with open_redis_state(server.url) as state:
        await state.increment_counter("counter", 1, 60)
        await state.increment_counter("counter", 1, 60)
        group.execute(server, "CLIENT", "KILL", "TYPE", "normal")
        await asyncio.sleep(0.05)  # Lets the event loop read the end of the stream.
        assert await state.increment_counter("counter", 1, 60) == 3


async def test_write_without_replicas_sends_no_wait_command(group):
    server = group.start_server()
    async with open_redis_state(server.url) as state:
        await wait_until_writable(state)
        wait_count = count_calls(group, server, "wait")
        await wait_until_writable(state)
        assert count_calls(group, server, "wait") == wait_count


async def test_user_without_admin_commands_works_with_a_warning(group, caplog):
    server = group.start_server()
    group.execute(server, "ACL", "SETUSER", "me", "on", ">secret", "~*", "+@all", "-@dangerous")
    async with open_redis_state(f"redis://me:secret@{server.address}") as state:
        assert await state.set_if_absent("key", b"a", 60) is None
        assert await state.get_many(["key"]) == [b"a"]
        assert state.is_up
    assert "rejects ROLE or WAIT" in caplog.text


async def test_stopped_replica_blocks_claims_and_rejoins_quorum_after_resuming(
    group, fast_probes, monkeypatch
):
    monkeypatch.setattr("router_svc.state.replication.FAILOVER_GRACE_SECONDS", 0.3)
    monkeypatch.setattr("router_svc.state.redis_primary.REPLICA_TIMEOUT_SECONDS", 0.3)
    primary = group.start_server()
    replica = group.start_replica(primary)

    async with open_redis_state(primary.url) as state:
        await wait_until_writable(state)
        replica.process.send_signal(signal.SIGSTOP)
        with pytest.raises(SkillwayError):
            await state.set_if_absent("unreplicated", b"a", 60)
        await wait_until_writable(state)
        replica.process.send_signal(signal.SIGCONT)

        async def is_claim_replicated_first():
            wait_count = count_calls(group, primary, "wait")
            reconnect_count = count_calls(group, primary, "config|get")
            await wait_until_writable(state)
            wait_count = count_calls(group, primary, "wait") - wait_count
            return wait_count > count_calls(group, primary, "config|get") - reconnect_count

        await wait_until(is_claim_replicated_first)


async def test_primary_acknowledges_no_claim_after_its_replica_is_promoted(group, fast_probes):
    old_primary = group.start_server()
    async with (
        PrimaryEndpoint(old_primary.address) as endpoint,
        open_redis_state(endpoint.url) as state,
    ):
        await wait_until_writable(state)
        replica = group.start_replica(old_primary)
        await wait_until(lambda: try_operation(state.set_if_absent("before", b"a", 60)))
        connection_count = count_calls(group, old_primary, "config|get")
        group.promote(replica)
        await wait_until(lambda: count_calls(group, old_primary, "config|get") > connection_count)
        assert not await try_operation(state.set_if_absent("during", b"a", 60))
        assert not state.is_up
        endpoint.switch_to(replica.address)  # The old primary is never demoted.
        await wait_until(lambda: try_operation(state.set_if_absent("after", b"a", 60)))
    names = ["skillway:before", "skillway:during", "skillway:after"]
    assert group.execute(replica, "MGET", *names) == [b"a", None, b"a"]
