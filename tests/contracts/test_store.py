"""The revisioned store's contract, on SQLite and on etcd."""

import asyncio
from contextlib import aclosing

import pytest

from registry_svc.store import sqlite
from registry_svc.store.etcd import PAGE_KEYS, open_etcd_store
from registry_svc.store.port import Put
from skillway.errors import SkillwayError
from tests.support.stack import wait_until


@pytest.fixture(params=["sqlite", "etcd"])
async def store(request, tmp_path, etcd_settings):
    if request.param == "etcd":
        store_context = open_etcd_store(etcd_settings)
    else:
        store_context = sqlite.open_sqlite_store(tmp_path / "store.db")
    async with store_context as store:
        yield store


async def read_values(store, prefix="", **options):
    return {entry.key: entry.value for entry in (await store.get_range(prefix, **options)).entries}


async def test_range_is_sorted_and_respects_prefix_start_and_limit(store):
    await store.commit({}, [Put(key, b"x") for key in ("a/订", "a/2", "a/1", "a0", "b/1")])
    assert list(await read_values(store, "a/")) == ["a/1", "a/2", "a/订"]
    assert list(await read_values(store, "a/", start="a/2", limit=1)) == ["a/2"]


async def test_range_larger_than_page_returns_all_keys(store):
    for start in range(0, PAGE_KEYS + 100, 100):
        await store.commit({}, [Put(f"k{index:05}", b"") for index in range(start, start + 100)])
    assert len(await read_values(store)) == PAGE_KEYS + 100


async def test_commit_is_atomic(store):
    assert await store.commit({"a": 0}, [Put("a", b"1"), Put("b", b"1")])
    assert not await store.commit({"a": 0}, [Put("c", b"2")], ["b"])
    assert await read_values(store) == {"a": b"1", "b": b"1"}
    revision = (await store.get_range("a")).entries[0].revision
    assert await store.commit({"a": revision}, [Put("c", b"2")], ["b"])
    assert await read_values(store) == {"a": b"1", "c": b"2"}


async def test_exactly_one_concurrent_conditional_commit_succeeds(store):
    results = await asyncio.gather(
        *(store.commit({"k": 0}, [Put("k", b"%d" % index)]) for index in range(20))
    )
    assert results.count(True) == 1
    assert await read_values(store) == {"k": b"%d" % results.index(True)}


async def test_watch_from_listing_revision_yields_one_batch_per_commit(store):
    await store.commit({}, [Put("w/old", b"0")])
    listing = await store.get_range("w/")
    await store.commit({}, [Put("w/a", b"1"), Put("other", b"1")], ["w/old"])
    async with aclosing(store.watch("w/", listing.revision)) as watch:
        first_batch = await anext(watch)
        await store.commit({}, [Put("w/a", b"2")])
        [second_entry] = await anext(watch)
    assert [(entry.key, entry.value) for entry in first_batch] == [("w/a", b"1"), ("w/old", None)]
    assert second_entry.value == b"2"
    assert first_batch[0].revision > listing.revision
    assert first_batch[1].revision == first_batch[0].revision
    assert second_entry.revision > first_batch[0].revision


async def test_watch_from_compacted_revision_raises_retryable_error(store, etcd):
    start_revision = (await store.get_range("")).revision
    for index in range(sqlite.HISTORY_COMMITS + 1):
        await store.commit({}, [Put("k", b"%d" % index)])
    if not isinstance(store, sqlite.SqliteStore):
        etcd.run_etcdctl("compact", (await store.get_range("")).revision)
    with pytest.raises(SkillwayError) as raised:
        await anext(store.watch("", start_revision))
    assert raised.value.retryable


async def test_lease_revocation_deletes_only_attached_keys(store):
    lease = await store.grant_lease(30)
    await store.commit({}, [Put("leased", b"1", lease), Put("unleased", b"1")])
    assert await store.renew_lease(lease)
    await store.revoke_lease(lease)
    await store.revoke_lease(lease)
    assert await read_values(store) == {"unleased": b"1"}
    assert not await store.renew_lease(lease)
    with pytest.raises(SkillwayError):
        await store.commit({}, [Put("late", b"1", lease)])


async def test_lease_expires_without_keep_alive(store):
    renewed_lease = await store.grant_lease(2)
    idle_lease = await store.grant_lease(2)
    await store.commit({}, [Put("renewed", b"1", renewed_lease), Put("idle", b"1", idle_lease)])

    async def has_only_renewed_key():
        assert await store.renew_lease(renewed_lease)
        return list(await read_values(store)) == ["renewed"]

    await wait_until(has_only_renewed_key)
