"""Appends a backup's audit entries to this registry's trail, each exactly once.

An entry is identified by its time, actor and changes. It gets the next free revision, because
its original revision may belong to one of this registry's own entries.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

import msgspec

from registry_svc.catalog import audit
from registry_svc.catalog.audit import AuditEntry
from registry_svc.catalog.commits import MAX_BLOBS_PER_TRANSACTION, Committer
from registry_svc.catalog.snapshot import Change, Snapshot
from registry_svc.store.port import Store
from skillway.json_codec import compute_digest
from skillway_common.resources import Emergency
from skillway_common.server.batches import split_into_batches

AUDIT_SUBJECT = "audit trail"
EMERGENCY_SUBJECT = "emergency"
_MIN_TIMESTAMP = datetime.min.replace(tzinfo=UTC)


class AuditImport:
    def __init__(self, store: Store, entries: Sequence[AuditEntry], actor: str) -> None:
        """Prepare to import `entries`, oldest first, on behalf of the API key named `actor`."""
        self._store = store
        self._actor = actor
        self._backup_counts = Counter[str]()
        self._entries: list[tuple[str, int, AuditEntry]] = []
        """Tuples of identity, ordinal among the entries with that identity, and entry."""
        for entry in entries:
            identity = _compute_identity(entry)
            self._backup_counts[identity] += 1
            self._entries.append((identity, self._backup_counts[identity], entry))
        self._backup_switched_at = max(
            (entry.timestamp for entry in entries if _is_emergency_switch(entry)),
            default=_MIN_TIMESTAMP,
        )
        self._stored_counts = Counter[str]()
        self._scanned_revision = 0
        self._scanned_emergency = Emergency()
        self._locally_switched_at = _MIN_TIMESTAMP
        self._next_index = 0
        self._marker: AuditEntry | None = None

    async def scan_new_entries(self, snapshot: Snapshot) -> None:
        """Read the audit entries that were added between the previous scan and `snapshot`."""
        # Count locally first: a failed scan is retried, and must not count an entry twice.
        counts = Counter[str]()
        async for page in audit.read_pages(
            self._store, snapshot.root.revision, self._scanned_revision
        ):
            for entry in page:
                identity = _compute_identity(entry)
                counts[identity] += 1
                if identity not in self._backup_counts and _is_emergency_switch(entry):
                    self._locally_switched_at = max(self._locally_switched_at, entry.timestamp)
        self._stored_counts.update(counts)
        self._scanned_revision = snapshot.root.revision
        self._scanned_emergency = snapshot.root.emergency

    def count_missing_entries(self) -> int:
        return (self._backup_counts - self._stored_counts).total()

    def should_preserve_emergency(self, snapshot: Snapshot) -> bool:
        """Return whether the emergency switch has a local setting that a restore must retain."""
        if snapshot.root.emergency != self._scanned_emergency:
            return True
        if self._locally_switched_at == _MIN_TIMESTAMP:
            return False
        is_emergency_active = snapshot.root.emergency.mode != "off"
        return is_emergency_active or self._locally_switched_at >= self._backup_switched_at

    async def run(self, committer: Committer) -> None:
        """Append the missing entries through `committer`.

        Each transaction is valid on its own, so an interrupted import can be repeated.
        """
        missing_count = self.count_missing_entries()
        if missing_count:
            # Imported entries retain their original actors, so a marker entry records the importer.
            change = Change(AUDIT_SUBJECT, f"began restoring {missing_count} entries")
            self._marker = AuditEntry(0, datetime.now(UTC), self._actor, [change])
            while await committer.append_audit(self._select_entries):
                pass

    async def _select_entries(self, snapshot: Snapshot) -> list[AuditEntry]:
        await self.scan_new_entries(snapshot)
        entries = list(islice(self._iter_missing_entries(), MAX_BLOBS_PER_TRANSACTION - 1))
        if entries and self._marker and not self._stored_counts[_compute_identity(self._marker)]:
            entries.insert(0, self._marker)
        return next(split_into_batches(entries, lambda entry: len(entry.build_put().value)), [])

    def _iter_missing_entries(self) -> Iterator[AuditEntry]:
        for index in range(self._next_index, len(self._entries)):
            identity, ordinal, entry = self._entries[index]
            if self._stored_counts[identity] < ordinal:
                yield entry
            elif index == self._next_index:
                self._next_index += 1


def _compute_identity(entry: AuditEntry) -> str:
    return compute_digest(
        msgspec.json.encode((entry.timestamp.astimezone(UTC), entry.actor, entry.changes))
    )


def _is_emergency_switch(entry: AuditEntry) -> bool:
    """Return whether `entry` records an operator, not a restore, setting the emergency switch."""
    return any(
        change.subject == EMERGENCY_SUBJECT and not change.action.startswith("restored")
        for change in entry.changes
    )
