"""The decision log's contract, on the SQLite and ClickHouse sinks."""

import secrets
import time
from contextlib import asynccontextmanager

import msgspec
import pytest

from router_svc.decisions.clickhouse import open_clickhouse_sink
from router_svc.decisions.log import DecisionLog
from router_svc.decisions.port import Batch
from router_svc.decisions.sqlite import open_sqlite_sink
from skillway.caller import Caller
from skillway.errors import SkillwayError
from skillway_common.decisions import Decision, DecisionFilter, ScoredCandidate, Usage
from skillway_common.server.tasks import run_in_background
from tests.support.stack import wait_until

BASE_TIME = int(time.time()) - 100
DAY_SECONDS = 86_400
SPECIAL_STRINGS = ["'; DROP TABLE x--", "a\\tb\\", "a\tb\nc\r", "{p:String}", "张\0三", "%_", "\\N"]


def make_decision(offset_seconds, **fields):
    """Return a decision at `BASE_TIME + offset_seconds` whose ID is `d<offset_seconds>`."""
    timestamp = BASE_TIME + offset_seconds
    fields.setdefault("caller", Caller("i", "x", "x"))
    decision_id = f"d{offset_seconds}"
    trace_id = f"t{offset_seconds}"
    return Decision(decision_id, trace_id, timestamp, "call", 0, 1, timestamp * 10**6, **fields)


@pytest.fixture(params=["sqlite", "clickhouse"])
def open_test_sink(request, tmp_path):
    """Return a function that opens a sink on the same database at every call."""
    if request.param == "sqlite":
        path = tmp_path / "log.db"
        return lambda retention_days=14: open_sqlite_sink(path, retention_days, 2**30)
    url = f"{request.getfixturevalue('clickhouse')}/log_{secrets.token_hex(4)}"
    return lambda retention_days=14: open_clickhouse_sink(url, retention_days)


@asynccontextmanager
async def run_decision_log(sink_context, retention_days=14):
    async with sink_context as sink:
        log = DecisionLog(sink, retention_days)
        async with run_in_background(log.run()):
            yield log


@pytest.fixture
async def log(open_test_sink):
    async with run_decision_log(open_test_sink()) as log:
        yield log


async def write_decisions(log, *decisions):
    for decision in decisions:
        log.add_decision(msgspec.structs.replace(decision), msgspec.json.encode(decision))
    await log.flush()


async def query_ids(log, **filters):
    lines, _ = await log.read_page(DecisionFilter(**filters))
    return [msgspec.json.decode(line)["id"] for line in lines]


async def test_decision_round_trips_unchanged(log):
    decision = make_decision(
        1,
        caller=Caller("i", "c", "张三"),
        text=" \u2028".join(SPECIAL_STRINGS),
        candidates=[ScoredCandidate("a", 0.5, "it is down")],
        arguments={"n": 12345678901234567890123, "f": 0.1 + 0.2},
    )
    await write_decisions(log, decision)
    assert [page async for page in log.iter_pages(DecisionFilter())] == [[decision]]


async def test_filters_return_matching_decisions_newest_first(log):
    decisions = [
        make_decision(index, skill="ab"[index % 2], caller=Caller("i", "c", f"u{index}"))
        for index in range(5)
    ]
    await write_decisions(log, *decisions)
    await write_decisions(
        log, make_decision(5, error="TIMEOUT", outcome="call", conversation_id="c")
    )
    assert await query_ids(log, skill="a", limit=2) == ["d4", "d2"]
    assert await query_ids(log, skill="a", trace_id="t1") == []
    assert await query_ids(log, id="d3") == ["d3"]
    assert await query_ids(log, subject="u3", client="c") == ["d3"]
    assert await query_ids(log, error="any") == ["d5"]
    assert await query_ids(log, error="TIMEOUT", outcome="call") == ["d5"]
    assert await query_ids(log, conversation_id="c", kind="call") == ["d5"]
    assert await query_ids(log, since=BASE_TIME + 2, until=BASE_TIME + 4) == ["d3", "d2"]


async def test_filter_values_are_not_interpreted_as_sql(log):
    decisions = [
        make_decision(index, conversation_id=text) for index, text in enumerate(SPECIAL_STRINGS)
    ]
    await write_decisions(log, *decisions)
    for index, text in enumerate(SPECIAL_STRINGS):
        assert await query_ids(log, conversation_id=text) == [f"d{index}"]
    assert await query_ids(log, skill="' OR '1'='1") == []


async def test_pagination_returns_all_interleaved_decisions_of_two_routers(open_test_sink):
    async with (
        run_decision_log(open_test_sink()) as first_log,
        run_decision_log(open_test_sink()) as second_log,
    ):
        await write_decisions(first_log, *map(make_decision, range(0, 20, 2)))
        await write_decisions(second_log, *map(make_decision, range(1, 9, 2)))
        await write_decisions(second_log, *map(make_decision, range(9, 20, 2)))
        decision_ids = []
        cursor = None
        for _ in range(7):
            lines, cursor = await first_log.read_page(DecisionFilter(limit=3, cursor=cursor))
            decision_ids += (msgspec.json.decode(line)["id"] for line in lines)
    assert decision_ids == [f"d{index}" for index in reversed(range(20))]
    assert cursor is None


async def test_usage_counts_cover_last_day_and_last_use_covers_all_history(log):
    await write_decisions(log, make_decision(-3 * DAY_SECONDS, skill="old", version="1", tokens=9))
    await write_decisions(
        log,
        make_decision(1, skill="a", version="1", tokens=5),
        make_decision(2, skill="a", error="X"),
    )
    await write_decisions(
        log,
        make_decision(3, skill="a", version="1", tokens=7),
        make_decision(4, skill="a", dry_run=True),
    )
    assert await log.get_usage() == [
        Usage("a", "", 1, 1, 0, BASE_TIME + 2),
        Usage("a", "1", 2, 0, 12, BASE_TIME + 3),
        Usage("old", "1", 0, 0, 0, BASE_TIME - 3 * DAY_SECONDS),
    ]


async def test_reduced_retention_deletes_expired_decisions(open_test_sink):
    async with run_decision_log(open_test_sink()) as log:
        await write_decisions(log, make_decision(-3 * DAY_SECONDS, skill="old"))
        await write_decisions(log, make_decision(1))
        assert await query_ids(log) == ["d1", f"d{-3 * DAY_SECONDS}"]
    async with open_test_sink(retention_days=2) as sink:

        async def is_pruned():
            return len(
                await sink.query_decisions({}, 0, 2**62, 9)
            ) == 1 and not await sink.query_usage(0)

        await wait_until(is_pruned)


async def test_sqlite_evicts_oldest_decisions_over_size_limit(tmp_path):
    async with run_decision_log(open_sqlite_sink(tmp_path / "log.db", 14, 300_000)) as log:
        for index in range(30):
            await write_decisions(log, make_decision(index, text="x" * 50_000))
        retained_ids = await query_ids(log, limit=99)
    assert retained_ids == [f"d{index}" for index in range(29, 29 - len(retained_ids), -1)]
    assert 3 <= len(retained_ids) <= 6


async def test_clickhouse_deduplicates_batch_and_omits_password_from_errors(clickhouse):
    batch = Batch([make_decision(1)], [msgspec.json.encode(make_decision(1))], [])
    async with open_clickhouse_sink(f"{clickhouse}/twice", 14) as sink:
        await sink.append_batch(batch)
        await sink.append_batch(batch)
        assert await sink.query_decisions({}, 0, 2**62, 9) == batch.lines
    async with open_clickhouse_sink(f"{clickhouse.replace('p%40ss', 'guess')}/twice", 14) as sink:
        with pytest.raises(SkillwayError, match=r"failed: HTTP 500 AUTHENTICATION_FAILED\.$"):
            await sink.append_batch(batch)
