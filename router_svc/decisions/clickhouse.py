"""The decision log in ClickHouse, over its HTTP interface."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec
from msgspec.structs import astuple
from yarl import URL

from router_svc.decisions.port import FILTER_PATHS, MAX_PAGE_BYTES, Batch, Sink
from router_svc.http_client.client import HttpClient, HttpClientError, open_http_client
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.decisions import ANY_ERROR, Usage
from skillway_common.server.database import FORMAT_VERSION, check_format

REQUEST_TIMEOUT_SECONDS = 20.0
_COLUMNS = "".join(
    f"{name} String MATERIALIZED JSONExtractString(decision, {', '.join(map(repr, path))}), "
    for name, path in FILTER_PATHS.items()
)
_INDEXES = ", ".join(
    f"INDEX by_{name} {name} TYPE bloom_filter(0.001) GRANULARITY 1"
    for name in ("id", "trace_id", "conversation_id", "skill", "subject")
)
# Each table's definition, and the time expression from which its TTL counts.
# ReplacingMergeTree deduplicates a batch of decisions that is sent twice.
_TABLES = {
    "skillway_decisions": (
        f"""(
            decision String CODEC(ZSTD(1)),
            position Int64 MATERIALIZED JSONExtractInt(decision, 'position'), {_COLUMNS} {_INDEXES}
        ) ENGINE = ReplacingMergeTree
        PARTITION BY intDiv(position, 86400000000) ORDER BY (position, id)""",
        "toDateTime(intDiv(position, 1000000))",
    ),
    "skillway_usage": (
        """(
            hour Int64, skill String, version String,
            matches SimpleAggregateFunction(sum, Int64), errors SimpleAggregateFunction(sum, Int64),
            tokens SimpleAggregateFunction(sum, Int64),
            last_used SimpleAggregateFunction(max, Float64)
        ) ENGINE = AggregatingMergeTree ORDER BY (hour, skill, version)""",
        "toDateTime(hour * 3600)",
    ),
}
# The server batches the inserts of all routers, so that more routers do not create more parts.
_ASYNC_INSERT = "SETTINGS async_insert = 1, wait_for_async_insert = 1"
_USAGE_QUERY = """
    WITH hour >= {since:Int64} AS recent
    SELECT skill, version, sumIf(matches, recent), sumIf(errors, recent), sumIf(tokens, recent),
        max(last_used)
    FROM skillway_usage GROUP BY skill, version ORDER BY skill, version
    SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSONCompactEachRow
"""
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"})


class ClickHouseSink:
    batch_bytes = 8 * 1024 * 1024

    def __init__(self, http_client: HttpClient, url: URL, retention_days: int) -> None:
        self._http_client = http_client
        self._url = url
        self._retention_days = retention_days
        self._has_tables = False

    async def append_batch(self, batch: Batch) -> None:
        await self._run_query(
            f"INSERT INTO skillway_decisions (decision) {_ASYNC_INSERT} FORMAT LineAsString",
            b"\n".join(batch.lines),
        )
        rows = [(batch.hour, *astuple(skill_usage)) for skill_usage in batch.usage]
        if rows:
            await self._run_query(
                f"INSERT INTO skillway_usage {_ASYNC_INSERT} FORMAT JSONCompactEachRow",
                msgspec.json.Encoder().encode_lines(rows),
            )

    async def query_decisions(
        self, filters: Mapping[str, str], start: int, end: int, limit: int
    ) -> list[bytes]:
        conditions = "".join(
            " AND error != ''"
            if (name, value) == ("error", ANY_ERROR)
            else f" AND {name} = {{{name}:String}}"
            for name, value in filters.items()
            if name in FILTER_PATHS
        )
        query = f"""
            SELECT decision FROM skillway_decisions
            WHERE position >= {start:d} AND position < {end:d} {conditions}
            ORDER BY position DESC LIMIT 1 BY id LIMIT {limit:d}
            SETTINGS max_result_bytes = {MAX_PAGE_BYTES}, result_overflow_mode = 'break'
            FORMAT LineAsString
        """
        return (await self._run_query(query, parameters=filters)).splitlines()

    async def query_usage(self, since_hour: int) -> list[Usage]:
        text = await self._run_query(_USAGE_QUERY, parameters={"since": str(since_hour)})
        return [Usage(*row) for row in msgspec.json.Decoder().decode_lines(text)]

    async def _run_query(
        self, query: str, rows: bytes = b"", parameters: Mapping[str, str] = {}
    ) -> bytes:
        # Tables are created lazily, so that a router can start while ClickHouse is unavailable.
        if not self._has_tables:
            for name, (definition, time_expression) in _TABLES.items():
                await self._ensure_table(name, definition, time_expression)
            self._has_tables = True
        try:
            return await self._send_query(query, rows, parameters)
        except SkillwayError:
            self._has_tables = False  # The tables may have been dropped.
            raise

    async def _ensure_table(self, name: str, definition: str, time_expression: str) -> None:
        """Create table `name` or update its TTL. Its comment records the format and retention."""
        ttl = f"TTL {time_expression} + INTERVAL {self._retention_days} DAY"
        comment = f"format {FORMAT_VERSION}, kept {self._retention_days} days"
        condition = f"database = currentDatabase() AND name = '{name}'"
        stored_comment = await self._send_query(
            f"SELECT comment FROM system.tables WHERE {condition} FORMAT LineAsString"
        )
        if not stored_comment:
            await self._send_query(
                f"CREATE TABLE IF NOT EXISTS {name} {definition} {ttl} COMMENT '{comment}'"
            )
            return
        format_match = re.match(rb"format (\d+)", stored_comment)
        if format_match and stored_comment.decode().strip() != comment:
            check_format(int(format_match[1]), f"ClickHouse's {name}")
            await self._send_query(f"ALTER TABLE {name} MODIFY {ttl}")
            await self._send_query(f"ALTER TABLE {name} MODIFY COMMENT '{comment}'")

    async def _send_query(
        self, query: str, rows: bytes = b"", parameters: Mapping[str, str] = {}
    ) -> bytes:
        # Without this option, a query that fails after its first output would return status 200.
        options = {"wait_end_of_query": "1"}
        options |= {
            f"param_{name}": value.translate(_ESCAPES) for name, value in parameters.items()
        }
        body = query.encode() + b"\n" + rows
        try:
            status, content = await self._http_client.post_bytes(
                self._url.update_query(options), body, REQUEST_TIMEOUT_SECONDS
            )
        except HttpClientError as error:
            reason = str(error)
        else:
            if status == 200:
                return content
            # The response body may quote a row, so report only the error's name.
            error_names = re.findall(rb"\(([A-Z_]{4,})\)", content)
            reason = f"HTTP {status} {b''.join(error_names[-1:]).decode()}".strip()
        raise SkillwayError(Code.UNAVAILABLE, Message("storage.clickhouse_failed", detail=reason))


@asynccontextmanager
async def open_clickhouse_sink(address: str, retention_days: int) -> AsyncIterator[Sink]:
    """Open the sink at `address`, which has the form `http://user:password@host:8123/database`."""
    try:
        url = URL(address)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError
    except ValueError:
        message = "--clickhouse must have the form http://user:password@host:8123/database."
        raise SkillwayError(Code.INVALID_SETTING, message) from None
    url = url.with_path("/", keep_query=True).update_query(
        {"database": url.name} if url.name else {}
    )
    async with open_http_client(should_check_addresses=False) as http_client:
        yield ClickHouseSink(http_client, url, retention_days)
