"""The shared state's contract, in memory, on SQLite and on Valkey, with two connections."""

import asyncio
import secrets
import sqlite3
from contextlib import closing, nullcontext, suppress

import pytest

from router_svc.clock import SYSTEM_CLOCK
from router_svc.state.batcher import MAX_PENDING_OPERATIONS
from router_svc.state.port import NotSentError
from router_svc.state.redis import open_redis_state
from router_svc.state.sqlite import open_sqlite_state
from skillway.errors import SkillwayError
from tests.support.memory_state import MemoryState
from tests.support.processes import find_free_ports
from tests.support.stack import wait_until
from tests.support.valkey import SERVICE_NAME, ValkeyGroup


@pytest.fixture(scope="module", params=["memory", "sqlite", "standalone", "sentinel", "cluster"])
def adapter_name(request):
    return request.param


@pytest.fixture(scope="module")
def redis_url(adapter_name, tmp_path_factory, valkey):
    with ValkeyGroup(tmp_path_factory.mktemp("state")) as group:
        if adapter_name == "sentinel":
            primary = group.start_server()
            group.start_replica(primary)
            yield f"redis+sentinel://{group.start_sentinel(primary).address}/{SERVICE_NAME}"
        elif adapter_name == "cluster":
            yield group.start_cluster(shard_count=3)[0].url
        else:
            yield valkey.url if adapter_name == "standalone" else None


@pytest.fixture
async def connections(adapter_name, redis_url, tmp_path):
    memory_state = MemoryState(SYSTEM_CLOCK)

    def open_state():
        if adapter_name == "memory":
            return nullcontext(memory_state)
        if redis_url:
            return open_redis_state(redis_url)
        return open_sqlite_state(tmp_path / "state.db")

    async with open_state() as first_connection, open_state() as second_connection:
        yield first_connection, second_connection


@pytest.fixture
def key():
    return secrets.token_hex(8)


async def test_get_many_preserves_order_and_binary_values(connections, key):
    first_connection, second_connection = connections
    await first_connection.set_if_absent(key, b"\x00\xff\r\n", 60)
    await first_connection.set_if_absent(key + "empty", b"", 60)
    assert await second_connection.get_many(["absent", key, key + "empty"]) == [
        None,
        b"\x00\xff\r\n",
        b"",
    ]
    assert await second_connection.get_many([]) == []


async def test_get_many_reads_more_keys_than_queue_capacity(connections, key):
    first_connection, second_connection = connections
    keys = [f"{key}:{index}" for index in range(MAX_PENDING_OPERATIONS + 1)]
    await first_connection.set_if_absent(keys[-1], b"last", 60)
    assert await second_connection.get_many(keys) == [None] * MAX_PENDING_OPERATIONS + [b"last"]


async def test_concurrent_set_if_absent_stores_one_value_and_returns_it_to_other_writers(
    connections, key
):
    previous_values = await asyncio.gather(
        *(connections[index % 2].set_if_absent(key, b"%d" % index, 60) for index in range(40))
    )
    assert previous_values.count(None) == 1
    assert set(previous_values) == {None, b"%d" % previous_values.index(None)}


async def test_compare_and_set_replaces_or_deletes_only_the_expected_value(connections, key):
    first_connection, second_connection = connections
    assert not await first_connection.compare_and_set(key, b"a", b"b", 60)
    await first_connection.set_if_absent(key, b"a", 60)
    assert not await second_connection.compare_and_set(key, b"x", None, 60)
    assert await second_connection.compare_and_set(key, b"a", b"b", 60)
    assert await first_connection.get_many([key]) == [b"b"]
    assert await first_connection.compare_and_set(key, b"b", None, 60)
    assert await second_connection.get_many([key]) == [None]


async def test_concurrent_counter_increments_are_atomic(connections, key):
    totals = await asyncio.gather(
        *(connections[index % 2].increment_counter(key, 2, 60) for index in range(100))
    )
    assert sorted(totals) == list(range(2, 202, 2))


async def test_keys_expire_and_increment_does_not_extend_ttl(connections, key):
    first_connection, second_connection = connections
    await first_connection.set_if_absent(key + "set", b"a", 0.2)
    await first_connection.set_if_absent(key + "swapped", b"a", 60)
    await first_connection.compare_and_set(key + "swapped", b"a", b"b", 0.2)
    await first_connection.increment_counter(key, 1000, 0.2)

    async def has_counter_reset():
        return await second_connection.increment_counter(key, 1, 60) < 1000

    await wait_until(has_counter_reset)
    assert await second_connection.get_many([key + "set", key + "swapped"]) == [None, None]
    assert await second_connection.set_if_absent(key + "set", b"again", 60) is None


async def test_unreachable_server_raises_retryable_error(key):
    async with open_redis_state(f"redis://127.0.0.1:{find_free_ports(1)[0]}") as state:
        with pytest.raises(NotSentError) as raised:
            await state.get_many([key])
        assert not state.is_up
    assert raised.value.retryable


async def test_sqlite_reports_down_while_writes_fail(tmp_path, key):
    async def can_read():
        with suppress(SkillwayError):
            return await state.get_many([key]) == [None]

    async with open_sqlite_state(tmp_path / "state.db") as state:
        with closing(sqlite3.connect(tmp_path / "state.db", autocommit=True)) as database:
            database.execute(
                "CREATE TRIGGER full BEFORE INSERT ON state BEGIN SELECT RAISE(FAIL, 'full'); END"
            )
            with pytest.raises(SkillwayError):
                await state.set_if_absent(key, b"a", 60)
            await wait_until(can_read)
            assert not state.is_up
            database.execute("DROP TRIGGER full")
        await wait_until(lambda: state.is_up)


async def test_free_space_is_reported(connections):
    assert 1 << 20 < await connections[0].get_free_bytes() < 1 << 60
