"""One replica's cache of the store, updated by a watch."""

import logging
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import replace

import msgspec

from registry_svc.catalog import key_schema
from registry_svc.catalog.key_schema import Root, RouterReport
from registry_svc.catalog.snapshot import Snapshot
from registry_svc.store.port import Entry, Store
from skillway.errors import Code, SkillwayError
from skillway_common.api_keys import Key
from skillway_common.resources import (
    INSTANCE_PREFIX,
    KEY_PREFIX,
    SKILL_PREFIX,
    Instance,
    SkillRecord,
    apply_record_changes,
    filter_changes_by_prefix,
)
from skillway_common.server.tasks import Backoff, Signal, call_with_retries

log = logging.getLogger(__name__)

CATCH_UP_TIMEOUT_SECONDS = 3.0


class WatchCache:
    def __init__(self, store: Store) -> None:
        self._blobs: dict[str, bytes] = {}
        self.snapshot = Snapshot(blobs=self._blobs)
        self.reports: Mapping[str, dict[str, RouterReport]] = {}
        """The router reports, indexed by replica id and then by router id."""
        self.revisions: dict[str, int] = {}
        """The store revision of every cached key."""
        self.is_watching = False
        self.changed = Signal()
        self.listeners: list[Callable[[Snapshot, set[str]], None]] = []
        """Callbacks that receive each new snapshot and the names of possibly changed resources."""
        self._store = store
        self._buckets: dict[str, dict[str, msgspec.Raw]] = {}

    async def get_current_snapshot(self) -> Snapshot:
        """Return a snapshot with every change that any replica acknowledged before this call."""

        async def wait_for_latest_root() -> Snapshot:
            root_entries = (await self._store.get_range(key_schema.ROOT_KEY)).entries
            required_revision = root_entries[0].revision if root_entries else 0
            if await self.changed.wait_until(
                lambda: self.is_watching and self.snapshot.root_revision >= required_revision,
                CATCH_UP_TIMEOUT_SECONDS,
            ):
                return self.snapshot
            raise SkillwayError(
                Code.UNAVAILABLE,
                f"This registry did not sync with its store within {CATCH_UP_TIMEOUT_SECONDS:g} s.",
            )

        return await call_with_retries(wait_for_latest_root)

    async def watch_store(self) -> None:
        # Every failed watch is followed by a full listing. One code path therefore handles a lost
        # connection, compaction, and a restore that decreased the revision.
        backoff = Backoff()
        while True:
            try:
                revision, entries = await self._store.get_range(key_schema.LIVE_PREFIX)
                deleted_keys = self.revisions.keys() - {entry.key for entry in entries}
                self.is_watching = True
                self._apply_entries(
                    [*entries, *(Entry(key, None, revision) for key in deleted_keys)]
                )
                async with aclosing(self._store.watch(key_schema.LIVE_PREFIX, revision)) as watch:
                    async for entries in watch:
                        self._apply_entries(entries)
                        backoff.reset()
            except SkillwayError as error:
                if not error.retryable:
                    raise
                if self.is_watching or backoff.is_first:
                    log.warning("The store watch failed: %s", error)
            self.is_watching = False
            self.changed.notify()
            await backoff.sleep()

    def _apply_entries(self, entries: list[Entry]) -> None:
        latest_values = {entry.key: entry.value for entry in entries}
        for key, value, revision in entries:
            if value is None:
                self.revisions.pop(key, None)
            else:
                self.revisions[key] = revision
        for digest, blob in filter_changes_by_prefix(key_schema.BLOB_PREFIX, latest_values).items():
            if blob is None:
                self._blobs.pop(digest, None)
            else:
                self._blobs[digest] = blob
        self.reports = apply_record_changes(
            self.reports,
            filter_changes_by_prefix(key_schema.REPLICA_PREFIX, latest_values),
            dict[str, RouterReport],
        )

        instances = filter_changes_by_prefix(
            key_schema.LIVE_PREFIX + INSTANCE_PREFIX, latest_values
        )
        if instances or key_schema.ROOT_KEY in latest_values:
            root = self.snapshot.root
            if key_schema.ROOT_KEY in latest_values:
                root_json = latest_values[key_schema.ROOT_KEY]
                root = key_schema.decode_root(root_json) if root_json else Root()
            records = self._update_buckets(root)
            self.snapshot = replace(
                self.snapshot,
                root=root,
                root_revision=self.revisions.get(key_schema.ROOT_KEY, 0),
                skills=apply_record_changes(
                    self.snapshot.skills,
                    filter_changes_by_prefix(SKILL_PREFIX, records),
                    SkillRecord,
                ),
                keys=apply_record_changes(
                    self.snapshot.keys, filter_changes_by_prefix(KEY_PREFIX, records), Key
                ),
                instances=apply_record_changes(self.snapshot.instances, instances, Instance),
            )
            for listener in self.listeners:
                listener(self.snapshot, {*records, *(INSTANCE_PREFIX + name for name in instances)})
        self.changed.notify()

    def _update_buckets(self, root: Root) -> dict[str, bytes | None]:
        changed_records: dict[str, bytes | None] = {}
        for bucket in {
            name for name, _ in self.snapshot.root.buckets.items() ^ root.buckets.items()
        }:
            old_records = self._buckets.get(bucket, {})
            digest = root.buckets.get(bucket)
            new_records = key_schema.decode_bucket(self._blobs[digest]) if digest else {}
            self._buckets[bucket] = new_records
            changed_records |= {
                name: bytes(text)
                for name, text in new_records.items()
                if old_records.get(name) != text
            }
            changed_records |= dict.fromkeys(old_records.keys() - new_records.keys())
        return changed_records
