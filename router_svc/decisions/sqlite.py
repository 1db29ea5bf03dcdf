"""The decision log in an SQLite file.

Each row stores one batch and its search terms. That costs a call a tenth as much as an indexed row
for each decision, and a search decodes only the batches that contain its terms.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import astuple

from router_svc.decisions.port import DAY_SECONDS, FILTER_PATHS, MAX_PAGE_BYTES, Batch, Sink
from skillway.errors import SkillwayError
from skillway_common.decisions import ANY_ERROR, Decision, Usage
from skillway_common.server.database import Database, open_database
from skillway_common.server.tasks import run_in_background

PRUNE_INTERVAL_SECONDS = 60.0
MAX_DELETES_PER_TRANSACTION = 500
_TABLES = """
    CREATE TABLE IF NOT EXISTS batches (
        id INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL,
        words TEXT NOT NULL, decisions TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_last ON batches (last);
    CREATE TABLE IF NOT EXISTS usage (
        hour INTEGER, skill TEXT, version TEXT, matches INTEGER, errors INTEGER, tokens INTEGER,
        PRIMARY KEY (hour, skill, version)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS last_used (
        skill TEXT, version TEXT, at REAL, PRIMARY KEY (skill, version)
    ) WITHOUT ROWID
"""
_ADD_USAGE = """
    INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        matches = matches + excluded.matches, errors = errors + excluded.errors,
        tokens = tokens + excluded.tokens
"""
_ADD_LAST_USE = """
    INSERT INTO last_used VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET at = max(at, excluded.at)
"""
_USAGE_QUERY = """
    SELECT skill, version, sum(matches), sum(errors), sum(tokens), max(at) FROM (
        SELECT skill, version, matches, errors, tokens, 0 AS at FROM usage WHERE hour >= :since
        UNION ALL SELECT skill, version, 0, 0, 0, at FROM last_used
    ) GROUP BY skill, version ORDER BY skill, version
"""
_DELETE_OLDEST = """
    DELETE FROM batches WHERE id IN (SELECT id FROM batches WHERE last < ? ORDER BY last LIMIT ?)
"""


class SqliteSink:
    batch_bytes = 256 * 1024

    def __init__(self, database: Database, retention_days: int, max_bytes: int) -> None:
        self._database = database
        self._retention_seconds = retention_days * DAY_SECONDS
        self._max_bytes = max_bytes

    async def append_batch(self, batch: Batch) -> None:
        first_position = batch.decisions[0].position
        last_position = batch.decisions[-1].position
        search_terms = _build_search_terms(batch.decisions)
        row = first_position, last_position, search_terms, b"[%s]" % b",".join(batch.lines)

        def insert_batch(db: sqlite3.Connection) -> None:
            db.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?, CAST(? AS TEXT))", row)
            db.executemany(
                _ADD_USAGE, [(batch.hour, *astuple(usage)[:-1]) for usage in batch.usage]
            )
            db.executemany(
                _ADD_LAST_USE,
                [(usage.skill, usage.version, usage.last_used) for usage in batch.usage],
            )
            # Evict the oldest batches. A log far above its size limit shrinks over several appends.
            for _ in range(MAX_DELETES_PER_TRANSACTION):
                if (
                    _get_used_bytes(db) <= self._max_bytes
                    or not db.execute(_DELETE_OLDEST, (last_position, 1)).rowcount
                ):
                    break

        await self._database.write(insert_batch)

    async def query_decisions(
        self, filters: Mapping[str, str], start: int, end: int, limit: int
    ) -> list[bytes]:
        search_terms = [
            f"\n{_format_search_term(name, value)}\n" for name, value in filters.items()
        ]
        batch_query = f"""
            SELECT id, last FROM batches WHERE last >= ? AND first < ?
            {"AND instr(words, ?)" * len(search_terms)} ORDER BY last DESC
        """
        conditions = ""
        values: list[str] = []
        for name, value in filters.items():
            is_any_error = (name, value) == ("error", ANY_ERROR)
            conditions += f" AND json_extract(value, '$.{'.'.join(FILTER_PATHS[name])}')"
            # Both sides are read as JSON, since an older SQLite ends such a string at a NUL.
            conditions += " NOTNULL" if is_any_error else " = json_extract(?, '$')"
            values += [] if is_any_error else [json.dumps(value)]
        decision_query = f"""
            SELECT json_extract(value, '$.position') AS position, CAST(value AS BLOB)
            FROM batches, json_each(decisions)
            WHERE batches.id = ? AND position >= ? AND position < ? {conditions}
        """

        def select_decisions(db: sqlite3.Connection) -> list[bytes]:
            matches: list[tuple[int, bytes]] = []
            total_bytes = 0
            for batch_id, last_position in db.execute(batch_query, (start, end, *search_terms)):
                # Batches of different routers overlap, so a full page may still gain newer rows.
                if len(matches) >= limit or total_bytes >= MAX_PAGE_BYTES:
                    matches = sorted(matches, reverse=True)[:limit]
                    if last_position < matches[-1][0]:
                        break
                rows = db.execute(decision_query, (batch_id, start, end, *values)).fetchall()
                matches += rows
                total_bytes += sum(len(line) for _, line in rows)
            return [line for _, line in sorted(matches, reverse=True)[:limit]]

        return await self._database.read(select_decisions)

    async def query_usage(self, since_hour: int) -> list[Usage]:
        rows = await self._database.read(
            lambda db: db.execute(_USAGE_QUERY, {"since": since_hour}).fetchall()
        )
        return [Usage(*row) for row in rows]

    async def delete_expired(self) -> None:
        expired_before = time.time() - self._retention_seconds

        def delete_rows(db: sqlite3.Connection) -> int:
            db.execute("DELETE FROM usage WHERE hour < ?", (expired_before // 3600,))
            db.execute("DELETE FROM last_used WHERE at < ?", (expired_before,))
            return db.execute(
                _DELETE_OLDEST, (expired_before * 1e6, MAX_DELETES_PER_TRANSACTION)
            ).rowcount

        while await self._database.write(delete_rows):
            pass

    async def run_pruning(self) -> None:
        while True:
            with suppress(SkillwayError):  # A failed append already reports a database error.
                await self.delete_expired()
            await asyncio.sleep(PRUNE_INTERVAL_SECONDS)


def _build_search_terms(decisions: Sequence[Decision]) -> str:
    """Return the distinct filter values of `decisions`, each enclosed in newlines."""

    def iter_terms() -> Iterator[str]:
        yield from [decision.id for decision in decisions]
        yield from [decision.trace_id for decision in decisions]
        distinct_values = {
            (
                decision.kind,
                decision.skill,
                decision.version,
                decision.outcome,
                decision.error,
                decision.conversation_id,
                decision.caller,
            )
            for decision in decisions
        }
        for kind, skill, version, outcome, error, conversation_id, caller in distinct_values:
            fields = {"kind": kind, "skill": skill, "outcome": outcome, "error": error}
            fields |= {"version": version, "conversation_id": conversation_id}
            fields |= {"client": caller.client, "subject": caller.subject} if caller else {}
            yield from (_format_search_term(name, value) for name, value in fields.items() if value)
            if error:
                yield _format_search_term("error", ANY_ERROR)

    return "\n".join(["", *set(iter_terms()), ""])


def _format_search_term(name: str, value: str) -> str:
    """Prefix `value` with two letters of the filter's `name`. Random IDs need no prefix."""
    return value if name in ("id", "trace_id") else f"{name[:2]}{value}".replace("\0", "\1")


def _get_used_bytes(db: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size"
    tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(db.execute(f"{query} FROM {tables}").fetchone()[0])


@asynccontextmanager
async def open_sqlite_sink(file: Path, retention_days: int, max_bytes: int) -> AsyncIterator[Sink]:
    async with open_database(file, _TABLES, durable=False) as database:
        sink = SqliteSink(database, retention_days, max_bytes)
        async with run_in_background(sink.run_pruning()):
            yield sink
