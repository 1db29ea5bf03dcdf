"""A circuit breaker for one skill version. It does no I/O and reads no clock."""

from collections import deque

WINDOW_SECONDS = 10
MIN_CALL_COUNT = 20
OPEN_SECONDS = 5.0
PROBE_TIMEOUT_SECONDS = 1.0
"""If a probe has no result after this time, another probe is allowed."""


class CircuitBreaker:
    def __init__(self, failure_ratio: float) -> None:
        self._failure_ratio = failure_ratio
        self._buckets: deque[list[int]] = deque(maxlen=WINDOW_SECONDS)
        """One `[second, call_count, failure_count]` for each second that had calls."""
        self._opened_at: float | None = None
        self._next_probe_at = 0.0

    @property
    def is_tripped(self) -> bool:
        """True from the time the breaker opens until a probe succeeds."""
        return self._opened_at is not None

    def is_open(self, now: float) -> bool:
        return self._opened_at is not None and now < self._next_probe_at

    def acquire_permit(self, now: float) -> float:
        """Admit a call and return 0, or return the seconds until a call can be admitted."""
        if self._opened_at is None:
            return 0.0
        if now < self._next_probe_at:
            return self._next_probe_at - now
        self._next_probe_at = now + PROBE_TIMEOUT_SECONDS
        return 0.0

    def record_result(self, started_at: float, now: float, *, is_failure: bool) -> None:
        if self._opened_at is not None:
            # A call that started before the breaker opened is not a probe.
            if started_at > self._opened_at:
                self._set_opened_at(now if is_failure else None)
            return
        if not self._buckets or self._buckets[-1][0] != int(now):
            self._buckets.append([int(now), 0, 0])
        self._buckets[-1][1] += 1
        self._buckets[-1][2] += is_failure
        if is_failure:
            buckets = [bucket for bucket in self._buckets if bucket[0] > now - WINDOW_SECONDS]
            call_count = sum(bucket[1] for bucket in buckets)
            failure_count = sum(bucket[2] for bucket in buckets)
            if call_count >= MIN_CALL_COUNT and failure_count >= self._failure_ratio * call_count:
                self._set_opened_at(now)

    def _set_opened_at(self, opened_at: float | None) -> None:
        """Open the breaker at `opened_at`, or close it if `opened_at` is None."""
        self._opened_at = opened_at
        self._next_probe_at = (opened_at or 0) + OPEN_SECONDS
        self._buckets.clear()
