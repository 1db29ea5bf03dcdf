"""Retains each write and job started on this executor until a router has stored its outcome."""

import time
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from executor_svc.runtime.attempt import Attempt, Outcome

# At either limit, new writes are rejected. An outcome is never evicted to free capacity.
MAX_ENTRIES = 100_000
MAX_BYTES = 256 * 1024 * 1024
MAX_CLOSED_CLAIMS = 100_000
"""The limit for each of two generations of closed claims.

The older generation is discarded as a unit, so claims need no individual timestamps.
"""
REDELIVERY_INTERVAL_SECONDS = 1.0
"""The time that a router has to store an outcome before it is resent to any router."""
OUTCOME_TTL_SECONDS = 24 * 60 * 60
"""The lifetime of an outcome that no router stores. It equals that of the router's record."""


@dataclass(slots=True)
class InvocationEntry:
    claim: str
    callbacks: list[Callable[[Outcome], None]]
    polled_at: float = field(default_factory=time.monotonic)
    attempt: Attempt | None = None
    outcome: Outcome | None = None
    finished_at: float = 0.0
    sent_at: float = 0.0


class InvocationStore:
    def __init__(self) -> None:
        self.entries: dict[str, InvocationEntry] = {}
        """The entries, indexed by invocation id."""
        self.closed_claims: ChainMap[str, bool] = ChainMap()
        """Maps each claim that must not start again to whether it may have run."""
        self._history_started_at = -float("inf")
        self._generation_started_at = -float("inf")
        self._total_bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.entries) >= MAX_ENTRIES or self._total_bytes >= MAX_BYTES

    def fence_claim(self, claim: str, age_seconds: float) -> bool:
        """Block `claim` from starting, and return whether it provably never ran on this executor.

        `claim` must have no entry. `age_seconds` is the time since the claim was created.
        """
        if claim not in self.closed_claims:
            self._close_claim(
                claim, may_have_run=time.monotonic() - age_seconds <= self._history_started_at
            )
        return not self.closed_claims[claim]

    def store_outcome(self, invocation_id: str, outcome: Outcome) -> None:
        entry = self.entries[invocation_id]
        if outcome.not_started:
            del self.entries[invocation_id]
        else:
            entry.outcome = outcome
            entry.attempt = None
            entry.finished_at = time.monotonic()
            entry.sent_at = entry.finished_at
            self._total_bytes += outcome.size_bytes
        while entry.callbacks:
            entry.callbacks.pop()(outcome)

    def evict_entry(self, invocation_id: str) -> None:
        entry = self.entries.get(invocation_id)
        if entry and entry.outcome:
            del self.entries[invocation_id]
            self._total_bytes -= entry.outcome.size_bytes
            self._close_claim(entry.claim, may_have_run=True)

    def cancel_abandoned_jobs(self) -> None:
        """Cancel the read jobs that have passed their deadline or their idle timeout."""
        now = time.monotonic()
        for entry in self.entries.values():
            attempt = entry.attempt
            if (
                attempt
                and attempt.call.idle_ms
                and not attempt.cancelled
                and now > min(attempt.deadline, entry.polled_at + attempt.call.idle_ms / 1000)
            ):
                attempt.cancel()

    def iter_overdue_outcomes(self) -> Iterator[tuple[str, Outcome]]:
        now = time.monotonic()
        for invocation_id, entry in list(self.entries.items()):
            if entry.outcome and now > entry.finished_at + OUTCOME_TTL_SECONDS:
                self.evict_entry(invocation_id)
            elif entry.outcome and now > entry.sent_at + REDELIVERY_INTERVAL_SECONDS:
                entry.sent_at = now
                yield invocation_id, entry.outcome

    def _close_claim(self, claim: str, *, may_have_run: bool) -> None:
        self.closed_claims[claim] = may_have_run
        current_generation = self.closed_claims.maps[0]
        if len(current_generation) >= MAX_CLOSED_CLAIMS:
            self.closed_claims = ChainMap({}, current_generation)
            self._history_started_at = self._generation_started_at
            self._generation_started_at = time.monotonic()
