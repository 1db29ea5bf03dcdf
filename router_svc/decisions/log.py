"""The router's decision log: written in the background in batches, and read in pages."""

import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence

import msgspec
from msgspec.structs import replace

from router_svc.decisions import metrics
from router_svc.decisions.port import DAY_SECONDS, FILTER_PATHS, MAX_PAGE_BYTES, Batch, Sink
from skillway.errors import SkillwayError
from skillway.json_numbers import parse_exact
from skillway_common.decisions import MAX_PAGE_SIZE, Decision, DecisionFilter, Usage
from skillway_common.server.tasks import Signal, call_with_retries

log = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 0.1
MAX_PENDING_BYTES = 32 * 1024 * 1024
"""Above this limit, new decisions are dropped and counted, so a slow sink never delays a call."""
RETRY_TIMEOUT_SECONDS = 30.0
FLUSH_TIMEOUT_SECONDS = 2.0
"""How long a reader, or a router that is stopping, waits for pending decisions to be written."""
_decode_decision = msgspec.json.Decoder(Decision, float_hook=parse_exact).decode


class DecisionLog:
    def __init__(
        self, sink: Sink, retention_days: int, before_flush: Callable[[], None] = lambda: None
    ) -> None:
        """`before_flush` must add the decisions that have ended but are not yet in the log."""
        self.pending_bytes = 0
        self._before_flush = before_flush
        self._sink = sink
        self._retention_seconds = retention_days * DAY_SECONDS
        self._batches: deque[tuple[list[Decision], list[bytes]]] = deque()
        self._batch_free_bytes = 0
        """The remaining capacity of the last batch."""
        self._written_position = 0
        """The position of the last decision that was written or dropped."""
        self._flush_position = 0
        """The position of the last decision that `flush` waits for."""
        self._changed = Signal()

    def add_decision(self, decision: Decision, line: bytes) -> None:
        if self.pending_bytes > MAX_PENDING_BYTES:
            metrics.DROPPED.labels("full").inc()
            return
        if self._batch_free_bytes <= 0:
            self._batches.append(([], []))
            self._batch_free_bytes = self._sink.batch_bytes
        decisions, lines = self._batches[-1]
        # `line` already contains these fields, and a pending batch must not retain their objects.
        decision.arguments = None
        decision.result = None
        decision.summary = None
        decision.routing_inputs = None
        decisions.append(decision)
        lines.append(line)
        self._batch_free_bytes -= len(line)
        self.pending_bytes += len(line)

    async def run(self) -> None:
        while True:
            await self._changed.wait_until(
                lambda: self._flush_position > self._written_position or len(self._batches) > 1,
                FLUSH_INTERVAL_SECONDS,
            )
            if self._batches:
                if len(self._batches) == 1:
                    self._batch_free_bytes = 0
                await self._write_batch(*self._batches[0])

    async def flush(self) -> None:
        """Wait up to `FLUSH_TIMEOUT_SECONDS` until all pending decisions are written."""
        self._before_flush()
        if self._batches:
            last_position = self._batches[-1][0][-1].position
            self._flush_position = last_position
            self._changed.notify()
            await self._changed.wait_until(
                lambda: self._written_position >= last_position, FLUSH_TIMEOUT_SECONDS
            )

    async def read_page(self, selection: DecisionFilter) -> tuple[list[bytes], int | None]:
        """Return the JSON of the decisions in `selection`, newest first, and the next cursor.

        The cursor is None if there are no more decisions.
        """
        await self.flush()
        filters = {name: value for name in FILTER_PATHS if (value := getattr(selection, name))}
        start = max(selection.since or 0, time.time() - self._retention_seconds)
        upper_bounds = (selection.cursor, selection.until and int(selection.until * 1e6), 2**62)
        end = min(bound for bound in upper_bounds if bound is not None)
        lines = await self._sink.query_decisions(
            filters, int(start * 1e6), int(end), selection.limit
        )
        is_page_full = len(lines) == selection.limit or sum(map(len, lines)) >= MAX_PAGE_BYTES / 2
        return lines, _decode_decision(lines[-1]).position if is_page_full else None

    async def iter_pages(self, selection: DecisionFilter) -> AsyncGenerator[list[Decision]]:
        """Yield every page of `selection`, ignoring its `limit`."""
        selection = replace(selection, limit=MAX_PAGE_SIZE)
        while True:
            lines, selection.cursor = await self.read_page(selection)
            yield list(map(_decode_decision, lines))
            if selection.cursor is None:
                return

    async def get_usage(self) -> list[Usage]:
        """Return the usage of each skill version in the current hour and the 24 hours before it."""
        await self.flush()
        return await self._sink.query_usage(int(time.time() - DAY_SECONDS) // 3600)

    async def _write_batch(self, decisions: list[Decision], lines: list[bytes]) -> None:
        batch = Batch(decisions, lines, _aggregate_usage(decisions))
        try:
            await call_with_retries(lambda: self._sink.append_batch(batch), RETRY_TIMEOUT_SECONDS)
            metrics.WRITTEN.inc(len(lines))
        except SkillwayError as error:
            metrics.DROPPED.labels("failed").inc(len(lines))
            log.warning("Dropped %d decisions: %s", len(lines), error)
        self._batches.popleft()
        self.pending_bytes -= sum(map(len, lines))
        self._written_position = decisions[-1].position
        self._changed.notify()


def _aggregate_usage(decisions: Sequence[Decision]) -> list[Usage]:
    usage_by_version: dict[tuple[str, str], Usage] = {}
    for decision in decisions:
        if decision.skill and not decision.dry_run:
            key = decision.skill, decision.version or ""
            usage = usage_by_version.get(key) or usage_by_version.setdefault(key, Usage(*key))
            if decision.caller and decision.kind in ("call", "route"):
                usage.matches += decision.reply in (None, "choice")
                usage.last_used = max(usage.last_used, decision.started_at)
            usage.errors += decision.error is not None
            usage.tokens += decision.tokens
    return list(usage_by_version.values())
