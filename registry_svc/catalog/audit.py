"""The audit trail: one entry for each change, written in that change's own transaction."""

import zlib
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec

from registry_svc.catalog import key_schema
from registry_svc.catalog.snapshot import Change
from registry_svc.store.port import Put, Store

PAGE_SIZE = 1000


class AuditEntry(msgspec.Struct, frozen=True):
    revision: int
    timestamp: datetime = msgspec.field(name="at")
    actor: str
    changes: list[Change]

    def build_put(self) -> Put:
        # Compress the entry, so that it fits in one transaction even for the largest push.
        return Put(
            key_schema.build_audit_key(self.revision), zlib.compress(msgspec.json.encode(self))
        )


async def read_entries(store: Store, max_revision: int, limit: int) -> list[AuditEntry]:
    """Return up to `limit` entries with revision <= `max_revision`, newest first."""
    listing = await store.get_range(
        key_schema.AUDIT_PREFIX, start=key_schema.build_audit_key(max_revision), limit=limit
    )
    return [
        msgspec.json.decode(zlib.decompress(entry.value or b""), type=AuditEntry)
        for entry in listing.entries
    ]


async def read_pages(
    store: Store, max_revision: int, after_revision: int = 0
) -> AsyncIterator[list[AuditEntry]]:
    """Yield pages of entries with `after_revision` < revision <= `max_revision`, newest first."""
    while max_revision > after_revision:
        page = await read_entries(
            store, max_revision, limit=min(PAGE_SIZE, max_revision - after_revision)
        )
        if not page:
            return
        yield [entry for entry in page if entry.revision > after_revision]
        max_revision = page[-1].revision - 1
