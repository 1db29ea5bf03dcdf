"""Shared state in an SQLite file, for the routers of one machine."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from router_svc.state.batcher import Batcher
from router_svc.state.port import State
from skillway.errors import SkillwayError
from skillway_common.server.database import Database, open_database
from skillway_common.server.tasks import run_in_background

PROBE_INTERVAL_SECONDS = 0.5

_TABLES = """
    CREATE TABLE IF NOT EXISTS state (
        key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_expiry ON state (expires)
"""


class _Transaction:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._now = time.time()

    def get(self, key: str) -> bytes | None:
        query = "SELECT value FROM state WHERE key = ? AND expires > ?"
        row = self._db.execute(query, (key, self._now)).fetchone()
        return cast(bytes, row[0]) if row else None

    def set(self, key: str, value: bytes | None, ttl_seconds: float) -> None:
        if value is None:
            self._db.execute("DELETE FROM state WHERE key = ?", (key,))
        else:
            row = key, value, self._now + ttl_seconds
            self._db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", row)

    def update_value(self, key: str, value: bytes) -> None:
        self._db.execute("UPDATE state SET value = ? WHERE key = ?", (value, key))

    def delete_expired(self, max_count: int) -> None:
        expired_query = "SELECT rowid FROM state WHERE expires <= ? LIMIT ?"
        self._db.execute(
            f"DELETE FROM state WHERE rowid IN ({expired_query})", (self._now, max_count)
        )


class SqliteState:
    def __init__(self, database: Database, directory: Path) -> None:
        self._directory = directory
        self._database = database
        self._has_error = False
        self.batcher = Batcher[Callable[[_Transaction], Any]](
            self._execute_batch, probe=lambda transaction: None
        )

    @property
    def is_up(self) -> bool:
        return not (self.batcher.is_down or self._has_error)

    async def run_probes(self) -> None:
        """Probe with a write after a failure, because reads succeed even on a full disk."""
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            if self._has_error:
                with suppress(SkillwayError):
                    await self.increment_counter("probe", 1, PROBE_INTERVAL_SECONDS)
                    self._has_error = False

    async def get_free_bytes(self) -> float:
        def measure_free_bytes(db: sqlite3.Connection) -> int:
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            return shutil.disk_usage(self._directory).free + int(db.execute(query).fetchone()[0])

        return await self._database.read(measure_free_bytes)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run_operation(lambda transaction: [transaction.get(key) for key in keys])

    async def set_if_absent(self, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        def apply_operation(transaction: _Transaction) -> bytes | None:
            existing_value = transaction.get(key)
            if existing_value is None:
                transaction.set(key, value, ttl_seconds)
            return existing_value

        return await self._run_operation(apply_operation)

    async def compare_and_set(
        self, key: str, expected: bytes, value: bytes | None, ttl_seconds: float
    ) -> bool:
        def apply_operation(transaction: _Transaction) -> bool:
            is_match = transaction.get(key) == expected
            if is_match:
                transaction.set(key, value, ttl_seconds)
            return is_match

        return await self._run_operation(apply_operation)

    async def increment_counter(self, key: str, amount: int, ttl_seconds: float) -> int:
        def apply_operation(transaction: _Transaction) -> int:
            existing_value = transaction.get(key)
            if existing_value is None:
                transaction.set(key, b"%d" % amount, ttl_seconds)
                return amount
            total = int(existing_value) + amount
            transaction.update_value(key, b"%d" % total)
            return total

        return await self._run_operation(apply_operation)

    async def _run_operation[T](self, operation: Callable[[_Transaction], T]) -> T:
        return cast(T, await self.batcher.submit_operation(operation))

    async def _execute_batch(self, operations: list[Callable[[_Transaction], Any]]) -> list[Any]:
        def apply_operations(db: sqlite3.Connection) -> list[Any]:
            transaction = _Transaction(db)
            # Delete expired rows faster than the operations can insert new rows.
            transaction.delete_expired(max_count=2 * len(operations))
            return [operation(transaction) for operation in operations]

        try:
            return await self._database.write(apply_operations)
        except SkillwayError:
            self._has_error = True
            raise


@asynccontextmanager
async def open_sqlite_state(file: Path) -> AsyncIterator[State]:
    async with open_database(file, _TABLES) as database:
        state = SqliteState(database, file.parent)
        async with run_in_background(state.batcher.run(), state.run_probes()):
            yield state
