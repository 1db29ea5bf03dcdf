"""Commits on real etcd are atomic and apply exactly once under injected faults."""

import asyncio
import itertools
from functools import partial

import msgspec
import pytest

from registry_svc.catalog import key_schema, publish
from registry_svc.catalog.garbage_collector import GarbageCollector
from registry_svc.service import open_dependencies
from registry_svc.store.etcd import open_etcd_store
from registry_svc.store.port import Put
from skillway.errors import Code, SkillwayError
from skillway.manifest.model import Manifest
from skillway.registry.v1.access_pb2 import ListAuditRequest
from skillway_common.api_keys import Key
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema, make_manifest

OPERATOR_KEY = Key("operator", "", ("operator",))


@pytest.fixture
async def replicas(empty_stack, etcd_settings):
    async def open_replica():
        store = await empty_stack.enter_async_context(open_etcd_store(etcd_settings))
        return await empty_stack.enter_async_context(open_dependencies(store))

    return await open_replica(), await open_replica()


def push_skills(replica, skill_count, version="1.0.0"):
    manifests = [
        msgspec.convert(make_manifest(f"s{index}", version), Manifest)
        for index in range(skill_count)
    ]
    planner = partial(publish.plan_push, push=publish.Push(manifests, 100), key=OPERATOR_KEY)
    return replica.committer.commit_plan(planner, "test")


async def count_blobs(replica):
    return len((await replica.store.get_range(key_schema.BLOB_PREFIX)).entries)


def intercept_root_swap(replica, interceptor):
    """Replace the next transaction that swaps the root with `interceptor(swap_root)`."""
    original_commit = replica.store.commit

    async def intercept_commit(expected_revisions, *changes):
        if key_schema.ROOT_KEY not in expected_revisions:
            return await original_commit(expected_revisions, *changes)
        replica.store.commit = original_commit
        return await interceptor(partial(original_commit, expected_revisions, *changes))

    replica.store.commit = intercept_commit


async def test_push_failing_before_root_swap_is_invisible_and_garbage_collected(replicas):
    async def raise_error(_):
        raise RuntimeError

    failing_replica, healthy_replica = replicas
    intercept_root_swap(failing_replica, raise_error)
    with pytest.raises(RuntimeError):
        await push_skills(failing_replica, 300)
    await push_skills(healthy_replica, 1, "2.0.0")
    catalog_state = await healthy_replica.watch_cache.get_current_snapshot()
    assert list(catalog_state.skills) == ["s0"]
    assert len(catalog_state.blobs) > 300
    collector = GarbageCollector(healthy_replica.store, healthy_replica.watch_cache)
    await collector.collect_garbage()
    assert await count_blobs(healthy_replica) > 300
    await collector.collect_garbage()
    assert await count_blobs(healthy_replica) == 2  # One manifest and one bucket remain.


async def test_garbage_collection_completes_after_concurrent_push(replicas):
    writer_replica, collector_replica = replicas

    async def push_before_swap(swap_root):
        await push_skills(writer_replica, 1, "4.0.0")
        return await swap_root()

    await collector_replica.store.commit({}, [Put(f"{key_schema.BLOB_PREFIX}unused", b"{}")])
    await push_skills(writer_replica, 1)
    collector = GarbageCollector(collector_replica.store, collector_replica.watch_cache)
    await collector.collect_garbage()
    intercept_root_swap(collector_replica, push_before_swap)
    await collector.collect_garbage()
    # Two manifests and their bucket remain. The push deleted the bucket that it replaced.
    assert await count_blobs(collector_replica) == 3


async def test_push_succeeds_after_garbage_collection_deletes_its_blobs(replicas):
    writer_replica, collector_replica = replicas

    async def collect_garbage_before_swap(swap_root):
        blob_count = await count_blobs(collector_replica)
        await collector_replica.watch_cache.changed.wait_until(
            lambda: len(collector_replica.watch_cache.snapshot.blobs) == blob_count, 20
        )
        collector = GarbageCollector(collector_replica.store, collector_replica.watch_cache)
        await collector.collect_garbage()
        await collector.collect_garbage()
        assert await count_blobs(collector_replica) == 0
        return await swap_root()

    intercept_root_swap(writer_replica, collect_garbage_before_swap)
    await push_skills(writer_replica, 300)
    catalog_state = await collector_replica.watch_cache.get_current_snapshot()
    for index in range(300):
        name = f"s{index}"
        assert (
            catalog_state.get_manifest(catalog_state.get_release(name, "1.0.0")).skill_name == name
        )


async def test_commit_with_lost_response_applies_once(replicas):
    async def drop_response(swap_root):
        await swap_root()
        raise SkillwayError(Code.UNAVAILABLE, "timed out")

    intercept_root_swap(replicas[0], drop_response)
    result = await push_skills(replicas[0], 1)
    assert result.position.revision == 1
    assert len(result.changes) == 2


async def test_concurrent_pushes_through_several_replicas_preserve_invariants(
    empty_stack, etcd_settings
):
    addresses = [(await empty_stack.add_registry(etcd=etcd_settings)).address for _ in range(3)]
    clients = itertools.cycle(
        [await empty_stack.connect_client(ADMIN_KEY, address) for address in addresses]
    )

    async def push_concurrently(batches, **options):
        """Push all `batches` concurrently, and return the indexes of the accepted batches."""
        pushes = (empty_stack.publish(*batch, client=next(clients), **options) for batch in batches)
        results = await asyncio.gather(*pushes, return_exceptions=True)
        error_codes = {result.code for result in results if isinstance(result, Exception)}
        assert error_codes <= {Code.CONFLICT, Code.INCOMPATIBLE}
        return [index for index, result in enumerate(results) if not isinstance(result, Exception)]

    [accepted_index] = await push_concurrently(
        [make_manifest("a", description=f"{index}"), make_manifest(f"with{index}")]
        for index in range(9)
    )
    assert list(await empty_stack.get_version_states("with")) == [f"with{accepted_index}@1.0.0"]
    # These versions are compatible with 1.0.0, but not with each other.
    conflicting_batches = [
        [make_manifest("a", f"1.{index + 1}.0", inputSchema=make_input_schema(**{f"f{index}": {}}))]
        for index in range(9)
    ]
    assert len(await push_concurrently(conflicting_batches)) == 1
    await empty_stack.publish(make_manifest("b"))
    canary_batches = [[make_manifest("b", f"1.{index + 1}.0")] for index in range(9)]
    assert len(await push_concurrently(canary_batches, activate=False, canary_percent=5)) == 1
    assert len(await push_concurrently([make_manifest(f"own{index}")] for index in range(12))) == 12
    assert len(await empty_stack.get_version_states("own")) == 12
    revisions = [
        entry.revision for entry in (await empty_stack.admin.send(ListAuditRequest())).entries
    ]
    assert revisions == list(range(17, 0, -1))
