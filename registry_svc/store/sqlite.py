"""The revisioned store in an SQLite file that one process owns."""

import asyncio
import secrets
import sqlite3
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from registry_svc.store.port import Entry, Listing, Put, Store
from skillway.errors import Code, SkillwayError
from skillway_common.server.database import Database, open_database
from skillway_common.server.tasks import Signal, run_in_background

# A watcher that lags by more than this many commits must list the store again.
HISTORY_COMMITS = 256
EXPIRY_CHECK_SECONDS = 0.25

# Leases are stored in memory, so a restart deletes their keys. Their owners then register again.
_SCHEMA_SQL = """
    CREATE TABLE IF NOT EXISTS entries (
        key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL, lease INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS leased ON entries (lease) WHERE lease != 0;
    CREATE TABLE IF NOT EXISTS head (revision INTEGER NOT NULL);
    INSERT INTO head SELECT 1 WHERE NOT EXISTS (SELECT * FROM head);
    DELETE FROM entries WHERE lease != 0
"""


@dataclass
class _Lease:
    ttl_seconds: int
    renewed_at: float = field(default_factory=time.monotonic)

    @property
    def is_expired(self) -> bool:
        return time.monotonic() > self.renewed_at + self.ttl_seconds


class SqliteStore:
    def __init__(self, database: Database, revision: int) -> None:
        self._database = database
        self._revision = revision
        self._history: deque[list[Entry]] = deque(maxlen=HISTORY_COMMITS)
        self._committed = Signal()
        self._leases: dict[int, _Lease] = {}
        self._write_lock = asyncio.Lock()

    async def get_range(self, prefix: str, *, start: str = "", limit: int | None = None) -> Listing:
        def read_range(connection: sqlite3.Connection) -> Listing:
            rows = connection.execute(
                "SELECT key, value, revision FROM entries"
                " WHERE key >= ? AND key < ? ORDER BY key LIMIT ?",
                (max(prefix, start), prefix + "\U0010ffff", limit or -1),
            )
            return Listing(_read_head_revision(connection), [Entry(*row) for row in rows])

        return await self._database.read(read_range)

    async def commit(
        self,
        expected_revisions: Mapping[str, int],
        puts: Sequence[Put] = (),
        deletes: Sequence[str] = (),
    ) -> bool:
        # Shield the commit, so that cancellation cannot leave it on disk without notifying
        # watchers.
        return await asyncio.shield(self._commit_and_notify(expected_revisions, puts, deletes))

    async def _commit_and_notify(
        self, expected_revisions: Mapping[str, int], puts: Sequence[Put], deletes: Sequence[str]
    ) -> bool:
        async with self._write_lock:
            if any(put.lease and put.lease not in self._leases for put in puts):
                raise SkillwayError(Code.UNAVAILABLE, "The lease has expired or was revoked.")
            changes = await self._database.write(
                lambda connection: _apply_transaction(connection, expected_revisions, puts, deletes)
            )
            if changes:
                self._revision = changes[0].revision
                self._history.append(changes)
                self._committed.notify()
            return changes is not None

    async def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Entry]]:
        while True:
            await self._committed.wait_until(lambda: self._revision > after_revision)  # noqa: B023
            lag_count = self._revision - after_revision
            if lag_count > len(self._history):
                raise SkillwayError(
                    Code.UNAVAILABLE,
                    "The watch revision is older than the store's retained history.",
                )
            after_revision += 1
            changes = [entry for entry in self._history[-lag_count] if entry.key.startswith(prefix)]
            if changes:
                yield changes

    async def grant_lease(self, ttl_seconds: int) -> int:
        lease = secrets.randbits(62) + 1
        self._leases[lease] = _Lease(ttl_seconds)
        return lease

    async def renew_lease(self, lease: int) -> bool:
        lease_state = self._leases.get(lease)
        if lease_state is None or lease_state.is_expired:
            return False
        lease_state.renewed_at = time.monotonic()
        return True

    async def revoke_lease(self, lease: int) -> None:
        async with self._write_lock:
            self._leases.pop(lease, None)
        query = "SELECT key, revision FROM entries WHERE lease != 0 AND lease = ?"
        for key, revision in await self._database.read(
            lambda connection: connection.execute(query, (lease,)).fetchall()
        ):
            await self.commit({key: revision}, deletes=[key])

    async def expire_leases(self) -> None:
        while True:
            await asyncio.sleep(EXPIRY_CHECK_SECONDS)
            for lease in [
                lease for lease, lease_state in self._leases.items() if lease_state.is_expired
            ]:
                with suppress(SkillwayError):
                    await self.revoke_lease(lease)


def _read_head_revision(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT revision FROM head").fetchone()[0])


def _apply_transaction(
    connection: sqlite3.Connection,
    expected_revisions: Mapping[str, int],
    puts: Sequence[Put],
    deletes: Sequence[str],
) -> list[Entry] | None:
    for key, expected_revision in expected_revisions.items():
        row = connection.execute("SELECT revision FROM entries WHERE key = ?", (key,)).fetchone()
        if (row[0] if row else 0) != expected_revision:
            return None
    revision = _read_head_revision(connection) + 1
    connection.executemany(
        "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)",
        [(put.key, put.value, revision, put.lease) for put in puts],
    )
    changes = [Entry(put.key, put.value, revision) for put in puts]
    for key in deletes:
        if connection.execute("DELETE FROM entries WHERE key = ?", (key,)).rowcount:
            changes.append(Entry(key, None, revision))
    if changes:
        connection.execute("UPDATE head SET revision = ?", (revision,))
    return changes


@asynccontextmanager
async def open_sqlite_store(database_path: Path) -> AsyncIterator[Store]:
    async with open_database(database_path, _SCHEMA_SQL, exclusive=True) as database:
        store = SqliteStore(database, await database.read(_read_head_revision))
        async with run_in_background(store.expire_leases()):
            yield store
