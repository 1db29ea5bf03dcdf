"""Deletes the blobs that are unreachable from the root."""

import asyncio
import logging
from itertools import islice

import msgspec

from registry_svc.catalog import key_schema
from registry_svc.catalog.snapshot import Snapshot
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.store.port import Put, Store
from skillway.errors import SkillwayError

log = logging.getLogger(__name__)

COLLECTION_INTERVAL_SECONDS = 30.0
MAX_DELETES_PER_TRANSACTION = 120


class GarbageCollector:
    """Protects the blobs of an in-flight push in two ways.

    A blob is deleted only if two consecutive collections find it unreachable. A deletion also
    rewrites the root, so an even slower push fails its compare-and-swap and writes its blobs again.
    """

    def __init__(self, store: Store, watch_cache: WatchCache) -> None:
        self._store = store
        self._watch_cache = watch_cache
        self._unreachable: dict[str, int] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(COLLECTION_INTERVAL_SECONDS)
            try:
                await self.collect_garbage()
            except SkillwayError as error:
                log.warning("Garbage collection failed and will be retried: %s", error)

    async def collect_garbage(self) -> None:
        snapshot = await self._watch_cache.get_current_snapshot()
        previously_unreachable = self._unreachable
        self._unreachable = self._find_unreachable_blobs(snapshot)
        garbage = {
            key: revision
            for key, revision in self._unreachable.items()
            if previously_unreachable.get(key) == revision
        }
        while garbage:
            keys = list(islice(garbage, MAX_DELETES_PER_TRANSACTION))
            unchanged_root = Put(key_schema.ROOT_KEY, msgspec.json.encode(snapshot.root))
            if await self._store.commit(
                {key_schema.ROOT_KEY: snapshot.root_revision}, [unchanged_root], keys
            ):
                garbage = dict(islice(garbage.items(), len(keys), None))
            previous_root = snapshot.root
            snapshot = await self._watch_cache.get_current_snapshot()
            # Recheck and continue: aborting would let frequent pushes starve garbage collection.
            if snapshot.root != previous_root:
                unreachable = self._find_unreachable_blobs(snapshot)
                garbage = {
                    key: revision
                    for key, revision in garbage.items()
                    if unreachable.get(key) == revision
                }

    def _find_unreachable_blobs(self, snapshot: Snapshot) -> dict[str, int]:
        reachable_digests = set(snapshot.root.buckets.values())
        reachable_digests.update(
            release.digest
            for skill in snapshot.skills.values()
            for release in skill.releases.values()
        )
        keys = (
            key_schema.BLOB_PREFIX + digest for digest in snapshot.blobs.keys() - reachable_digests
        )
        return {key: self._watch_cache.revisions[key] for key in keys}
