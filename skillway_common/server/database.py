"""An SQLite database with a format version, accessed from one dedicated thread."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from skillway.errors import Code, SkillwayError
from skillway.messages import Message

FORMAT_VERSION = 1
BUSY_TIMEOUT_SECONDS = 2.0


def check_format(format_version: int, source: object) -> None:
    """Reject `source` if its `format_version` is newer, to avoid misreading or corrupting it."""
    if format_version > FORMAT_VERSION:
        raise SkillwayError(
            Code.INVALID_SETTING,
            Message(
                "storage.newer_format",
                source=source,
                format=format_version,
                supported_format=FORMAT_VERSION,
            ),
            Message("storage.newer_format_next_step"),
        )


class Database:
    def __init__(self, connection: sqlite3.Connection, executor: ThreadPoolExecutor) -> None:
        self._connection = connection
        self._executor = executor

    async def read[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        return await self._run_transaction("BEGIN", operation)

    async def write[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        return await self._run_transaction("BEGIN IMMEDIATE", operation)

    async def _run_transaction[T](
        self, begin_statement: str, operation: Callable[[sqlite3.Connection], T]
    ) -> T:
        def run_in_thread() -> T:
            with self._connection as connection:
                connection.execute(begin_statement)
                return operation(connection)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, run_in_thread)
        except sqlite3.DatabaseError as error:
            raise SkillwayError(
                Code.UNAVAILABLE, Message("storage.sqlite_failed", detail=str(error))
            ) from error


@asynccontextmanager
async def open_database(
    file: Path, schema_sql: str, *, durable: bool = True, exclusive: bool = False
) -> AsyncIterator[Database]:
    """Open `file`, and run `schema_sql` to create its tables.

    `durable` syncs to disk at each commit. `exclusive` locks out other processes.
    """
    connection = _open_connection(file, schema_sql, durable, exclusive)
    try:
        with ThreadPoolExecutor(1, thread_name_prefix=file.stem) as executor:
            yield Database(connection, executor)
    finally:
        connection.close()


def _open_connection(
    file: Path, schema_sql: str, durable: bool, exclusive: bool
) -> sqlite3.Connection:
    connection = None
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
        connection = sqlite3.connect(
            file, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if exclusive else 'NORMAL'}")
        check_format(connection.execute("PRAGMA user_version").fetchone()[0], file)
        connection.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA temp_store = MEMORY;
            PRAGMA synchronous = {"FULL" if durable else "NORMAL"};
            BEGIN IMMEDIATE; {schema_sql}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;
            """
        )
    except (OSError, sqlite3.Error, SkillwayError) as error:
        if connection:
            connection.close()
        if isinstance(error, SkillwayError):
            raise
        raise SkillwayError(
            Code.INVALID_SETTING,
            f"Cannot open {file}: {error}.",
            "Stop any other Skillway that uses this directory, or choose another --data-dir.",
        ) from None
    return connection
