"""The interface of a decision log's storage: append a batch, and query."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from skillway_common.decisions import Decision, Usage

FILTER_PATHS = {
    "id": ("id",),
    "trace_id": ("trace_id",),
    "conversation_id": ("conversation_id",),
    "kind": ("kind",),
    "skill": ("skill",),
    "version": ("version",),
    "outcome": ("outcome",),
    "error": ("error",),
    "client": ("caller", "client"),
    "subject": ("caller", "subject"),
}
"""The path in a decision's JSON for each filter name."""
DAY_SECONDS = 86_400
MAX_PAGE_BYTES = 16 * 1024 * 1024


class Batch(NamedTuple):
    decisions: Sequence[Decision]
    """The decisions, in order of position."""
    lines: Sequence[bytes]
    """The JSON of each decision."""
    usage: Sequence[Usage]
    """The usage to add to the hour in which the last decision ended."""

    @property
    def hour(self) -> int:
        return self.decisions[-1].position // 3600_000_000


class Sink(Protocol):
    """Decision storage. Every method raises a retryable `SkillwayError` if it is unavailable."""

    batch_bytes: int
    """The sink's preferred batch size."""

    async def append_batch(self, batch: Batch) -> None:
        """Store `batch`. The caller may resend a batch after an error, even if it was stored."""

    async def query_decisions(
        self, filters: Mapping[str, str], start: int, end: int, limit: int
    ) -> list[bytes]:
        """Return up to `limit` decisions that match `filters`, as JSON, newest first.

        Each has `start <= position < end`. The sink may stop early at `MAX_PAGE_BYTES`.
        """

    async def query_usage(self, since_hour: int) -> list[Usage]:
        """Return usage totals from `since_hour` on. `last_used` covers all retained data."""
