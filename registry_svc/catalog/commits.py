"""Commits every state change: evaluates a plan on a snapshot, then compare-and-swaps the root."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from registry_svc.catalog import audit, composites, key_schema
from registry_svc.catalog.key_schema import Root
from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.store.port import Put, Store
from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest, encode_canonical
from skillway_common.resources import INSTANCE_PREFIX, KEY_PREFIX, SKILL_PREFIX, Position
from skillway_common.server.batches import MAX_BATCH_BYTES, split_into_batches
from skillway_common.server.tasks import call_with_retries

type Plan = Callable[[Snapshot], Edit]
"""A pure function that may run several times. It raises to reject the change."""

MAX_RECENT_OPERATIONS = 128
COMMIT_TIMEOUT_SECONDS = 30.0
# etcd allows 128 operations per transaction. The remainder is for the root and related keys.
MAX_BLOBS_PER_TRANSACTION = 120


class CommitResult(NamedTuple):
    position: Position
    changes: list[Change]
    notes: Sequence[str] = ()


def evaluate_plan(plan: Plan, snapshot: Snapshot) -> Edit:
    edit = plan(snapshot)
    # A restored draft composite may call versions that are no longer active.
    if edit.is_restore:
        snapshot = replace(snapshot, skills={**snapshot.skills, **edit.skills})
    return composites.check_composites(snapshot, edit)


class Committer:
    def __init__(self, store: Store, watch_cache: WatchCache) -> None:
        self._store = store
        self._watch_cache = watch_cache
        self._commit_lock = asyncio.Lock()

    async def commit_plan(
        self, plan: Plan, actor: str, operation_digest: str | None = None
    ) -> CommitResult:
        """Apply `plan` exactly once, retrying after a conflict or a lost response."""
        operation_id = (operation_digest or secrets.token_hex())[:16]
        return await call_with_retries(
            lambda: self._attempt_commit(plan, actor, operation_id), COMMIT_TIMEOUT_SECONDS
        )

    async def append_audit(
        self, select_entries: Callable[[Snapshot], Awaitable[Sequence[audit.AuditEntry]]]
    ) -> int:
        """Store entries under the next revisions in one transaction, and return their count.

        `select_entries` runs again after a conflict or a lost response, on a snapshot that shows
        whether the previous attempt was committed.
        """

        async def attempt_append() -> int:
            async with self._commit_lock:
                snapshot = await self._watch_cache.get_current_snapshot()
                entries = await select_entries(snapshot)
                if not entries:
                    return 0
                puts = [
                    msgspec.structs.replace(entry, revision=revision).build_put()
                    for revision, entry in enumerate(entries, snapshot.root.revision + 1)
                ]
                root = msgspec.structs.replace(
                    snapshot.root, revision=snapshot.root.revision + len(puts)
                )
                puts.append(Put(key_schema.ROOT_KEY, msgspec.json.encode(root)))
                if await self._store.commit({key_schema.ROOT_KEY: snapshot.root_revision}, puts):
                    return len(entries)
            raise SkillwayError(
                Code.UNAVAILABLE, "The commit repeatedly conflicted with other commits."
            )

        return await call_with_retries(attempt_append, COMMIT_TIMEOUT_SECONDS)

    async def _attempt_commit(self, plan: Plan, actor: str, operation_id: str) -> CommitResult:
        async with self._commit_lock:
            snapshot = await self._watch_cache.get_current_snapshot()
            revision = snapshot.root.recent_operations.get(operation_id)
            if revision:
                entries = await audit.read_entries(self._store, revision, limit=1)
                changes = [
                    change
                    for entry in entries
                    if entry.revision == revision
                    for change in entry.changes
                ]
                return CommitResult(snapshot.root.position, changes)
            edit = await asyncio.to_thread(evaluate_plan, plan, snapshot)
            if not edit:
                return CommitResult(snapshot.root.position, [], edit.notes)
            # If the root has changed, the snapshot's bucket blobs may have been deleted.
            if self._watch_cache.snapshot.root is snapshot.root:
                root, (*blob_transactions, root_transaction) = _build_transactions(
                    snapshot, edit, actor, operation_id
                )
                for puts in blob_transactions:
                    await self._store.commit({}, puts)
                obsolete_keys = _get_replaced_bucket_keys(snapshot.root, root)[
                    : max(0, MAX_BLOBS_PER_TRANSACTION - len(root_transaction))
                ]
                if await self._store.commit(
                    {key_schema.ROOT_KEY: snapshot.root_revision}, root_transaction, obsolete_keys
                ):
                    return CommitResult(root.position, edit.changes, edit.notes)
        raise SkillwayError(
            Code.UNAVAILABLE, "The commit repeatedly conflicted with other commits."
        )


def _get_replaced_bucket_keys(old_root: Root, new_root: Root) -> list[str]:
    """Return the keys of the buckets that `old_root` references and `new_root` does not.

    The root transaction deletes as many as fit. Otherwise every replica would cache them until the
    next garbage collection.
    """
    return [
        key_schema.BLOB_PREFIX + bucket_digest
        for bucket_digest in {*old_root.buckets.values()} - {*new_root.buckets.values()}
    ]


def _build_transactions(
    snapshot: Snapshot, edit: Edit, actor: str, operation_id: str
) -> tuple[Root, list[list[Put]]]:
    """Return the new root and the transactions that store `edit`.

    All transactions but the last write only blobs, which have no effect until the last one writes
    the root that references them.
    """
    buckets = _encode_changed_buckets(snapshot, edit)
    digests = {name: compute_digest(blob) for name, blob in buckets.items()}
    revision = snapshot.root.revision + 1
    recent_operations = [*snapshot.root.recent_operations.items(), (operation_id, revision)][
        -MAX_RECENT_OPERATIONS:
    ]
    root = Root(
        epoch=edit.epoch or snapshot.root.epoch,
        revision=revision,
        buckets=snapshot.root.buckets | digests,
        emergency=edit.emergency or snapshot.root.emergency,
        recent_operations=dict(recent_operations),
    )
    root_transaction = [Put(key_schema.ROOT_KEY, msgspec.json.encode(root))]
    root_transaction += (
        Put(
            key_schema.LIVE_PREFIX + INSTANCE_PREFIX + instance.id,
            encode_canonical(instance),
            instance.lease,
        )
        for instance in edit.instances
    )
    if edit.changes:
        root_transaction.append(
            audit.AuditEntry(revision, datetime.now(UTC), actor, edit.changes).build_put()
        )

    blobs = edit.blobs | {digests[name]: blob for name, blob in buckets.items()}
    puts = [Put(key_schema.BLOB_PREFIX + name, blob) for name, blob in blobs.items()]
    if max(map(_get_size_bytes, [*puts, *root_transaction])) > MAX_BATCH_BYTES + 4096:
        raise SkillwayError(
            Code.TOO_LARGE,
            f"The change exceeds the store's limit of {MAX_BATCH_BYTES} bytes per record.",
        )
    if (
        len(puts + root_transaction) <= MAX_BLOBS_PER_TRANSACTION
        and sum(map(_get_size_bytes, puts + root_transaction)) <= MAX_BATCH_BYTES
    ):
        return root, [puts + root_transaction]
    return root, [
        *split_into_batches(puts, _get_size_bytes, MAX_BLOBS_PER_TRANSACTION),
        root_transaction,
    ]


def _get_size_bytes(put: Put) -> int:
    return len(put.value)


def _encode_changed_buckets(snapshot: Snapshot, edit: Edit) -> dict[str, bytes]:
    records_by_bucket: dict[str, dict[str, object]] = defaultdict(dict)
    records: dict[str, object] = {
        SKILL_PREFIX + name: record for name, record in edit.skills.items()
    }
    for name, record in (records | {KEY_PREFIX + key.name: key for key in edit.keys}).items():
        records_by_bucket[key_schema.get_bucket_name(name)][name] = record
    buckets = {}
    for bucket, records in records_by_bucket.items():
        old_digest = snapshot.root.buckets.get(bucket)
        existing_records = (
            key_schema.decode_bucket(snapshot.blobs[old_digest]) if old_digest else {}
        )
        buckets[bucket] = msgspec.json.encode({**existing_records, **records})
    return buckets
