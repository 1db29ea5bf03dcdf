"""Slow start and outlier ejection for one skill instance, with no I/O and no clock."""

SLOW_START_SECONDS = 10.0
INITIAL_WEIGHT = 0.1
EJECTION_FAILURE_COUNT = 5
INITIAL_EJECTION_SECONDS = 1.0
MAX_EJECTION_SECONDS = 30.0


class OutlierDetector:
    def __init__(self, now: float) -> None:
        self._started_at = now
        self._failure_count = 0
        self._ejection_seconds = 0.0
        self._next_probe_at = 0.0

    def get_weight(self, now: float) -> float:
        """Return the load balancing weight: 0 while ejected, and below 1 during slow start."""
        if self._ejection_seconds:
            return float(now >= self._next_probe_at)
        return min(1.0, INITIAL_WEIGHT + (now - self._started_at) / SLOW_START_SECONDS)

    def record_selection(self, now: float) -> None:
        """Record a call. For an ejected instance the call is a probe, and doubles the ejection."""
        if self._ejection_seconds and now >= self._next_probe_at:
            self._ejection_seconds = min(2 * self._ejection_seconds, MAX_EJECTION_SECONDS)
            self._next_probe_at = now + self._ejection_seconds

    def record_success(self) -> None:
        self._failure_count = 0
        self._ejection_seconds = 0.0

    def record_failure(self, now: float) -> None:
        self._failure_count += 1
        if self._failure_count == EJECTION_FAILURE_COUNT:
            self._ejection_seconds = INITIAL_EJECTION_SECONDS
            self._next_probe_at = now + INITIAL_EJECTION_SECONDS
