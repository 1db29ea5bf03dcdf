"""Enforces one skill's concurrency limit, with a fair share for each caller."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from executor_svc.runtime.attempt import Attempt, FinishCallback, Outcome, build_failure_outcome
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError, make_cancelled_error
from skillway.messages import Message
from skillway_common.fair_shares import FairShares

OVERDUE_SECONDS = 2.0
"""A call that runs this long past its deadline frees its slot, unless the limit is strict."""
OVERDUE_CAPACITY_MULTIPLE = 4
"""The capacity for overdue calls, as a multiple of the limit. Each may hold a thread."""
EXPECTED_JOB_SECONDS = 3600
"""The minimum expected run time of a job, even if its caller set a shorter deadline."""


@dataclass(slots=True)
class _Slot:
    caller: Caller
    finish: FinishCallback
    shares: FairShares
    admitted_at: float
    timer: asyncio.TimerHandle | None = None


class ConcurrencyLimiter:
    """With `is_strict`, at most `limit` calls run at once, and further admitted calls queue."""

    def __init__(
        self,
        start_attempt: Callable[[Attempt, FinishCallback], None],
        limit: int,
        *,
        is_strict: bool,
    ) -> None:
        self._start_in_runtime = start_attempt
        self._limit = limit
        self._is_strict = is_strict
        self._shares = FairShares(limit, admits_idle_clients=is_strict)
        self._overdue_shares = FairShares(OVERDUE_CAPACITY_MULTIPLE * limit)
        self._running: dict[Attempt, _Slot] = {}
        self._queued: dict[Attempt, _Slot] = {}

    @property
    def in_flight_count(self) -> int:
        return len(self._running) + len(self._queued)

    def try_start_attempt(self, attempt: Attempt, finish: FinishCallback) -> bool:
        """Start or queue `attempt`, and return whether it was admitted.

        If it was admitted, `finish` must eventually call `release_slot`.
        """
        call = attempt.call
        caller = Caller(call.caller_issuer, call.caller_client, call.caller_subject)
        if not self._shares.try_acquire(caller):
            return False
        slot = _Slot(caller, finish, self._shares, time.monotonic())
        if self._is_strict and len(self._running) >= self._limit:
            delay_seconds = attempt.deadline - time.monotonic()
            timeout_outcome = build_failure_outcome(
                SkillwayError(Code.TIMEOUT, Message("call.deadline_before_start")), not_started=True
            )
            cancellation_outcome = build_failure_outcome(
                make_cancelled_error(call.skill, has_possible_effect=False)
            )
            loop = asyncio.get_running_loop()
            slot.timer = loop.call_later(
                delay_seconds, self._end_queued_attempt, attempt, timeout_outcome
            )
            attempt.interrupt = partial(self._end_queued_attempt, attempt, cancellation_outcome)
            self._queued[attempt] = slot
        else:
            self._start_attempt(attempt, slot)
        return True

    def release_slot(self, attempt: Attempt) -> None:
        slot = self._running.pop(attempt, None)
        if slot is None:  # The attempt ended while queued.
            return
        slot.shares.release(slot.caller)
        if self._queued:
            next_attempt = next(iter(self._queued))
            self._start_attempt(next_attempt, self._queued.pop(next_attempt))

    def reclaim_overdue_slots(self, now: float) -> None:
        """Move the calls that are overdue at `now` to the overdue capacity, freeing their slots.

        A thread cannot be stopped, so an overdue call continues to run.
        """
        for attempt, slot in () if self._is_strict else self._running.items():
            is_overdue = slot.shares is self._shares and now > attempt.deadline + OVERDUE_SECONDS
            if is_overdue and self._overdue_shares.try_acquire(slot.caller):
                self._shares.release(slot.caller)
                slot.shares = self._overdue_shares

    def is_exhausted_by(self, deadline: float) -> bool:
        """Return whether calls that were expected to end before `deadline` occupy every slot."""
        hung_count = sum(
            slot.shares is self._shares and _get_expected_end_time(attempt, slot) < deadline
            for attempt, slot in self._running.items()
        )
        return hung_count >= self._limit

    def _start_attempt(self, attempt: Attempt, slot: _Slot) -> None:
        if slot.timer:
            slot.timer.cancel()
            attempt.interrupt = None
        self._running[attempt] = slot
        self._start_in_runtime(attempt, slot.finish)

    def _end_queued_attempt(self, attempt: Attempt, outcome: Outcome) -> None:
        slot = self._queued.pop(attempt, None)
        if slot and slot.timer:
            slot.timer.cancel()
            slot.shares.release(slot.caller)
            slot.finish(outcome)


def _get_expected_end_time(attempt: Attempt, slot: _Slot) -> float:
    is_job = attempt.call.job or attempt.handler.manifest.policy.asynchronous
    return (
        max(attempt.deadline, slot.admitted_at + EXPECTED_JOB_SECONDS)
        if is_job
        else attempt.deadline
    )
