"""This router's live counters for each skill version, kept apart from the immutable snapshot."""

from weakref import WeakKeyDictionary

from router_svc.catalog.snapshot import Version
from router_svc.resilience.breaker import CircuitBreaker
from router_svc.resilience.metrics import count_rejection
from skillway.caller import Caller
from skillway_common.fair_shares import FairShares

TOKEN_SMOOTHING_FACTOR = 0.1
FAILING_THRESHOLD = 3
"""The number of consecutive failures at which a version is reported as failing."""


class VersionStatistics:
    def __init__(self, max_in_flight: int, breaker_threshold: float | None) -> None:
        self.max_in_flight = max_in_flight
        self.breaker = CircuitBreaker(breaker_threshold) if breaker_threshold else None
        self.consecutive_failures = 0
        self.mean_tokens = 0.0
        """An exponential moving average of the response size."""
        self._slots = FairShares(max_in_flight)

    @property
    def in_flight_count(self) -> int:
        return self._slots.total_usage

    def try_acquire_slot(self, caller: Caller) -> bool:
        """Bound the version's concurrency, so that it cannot hold all of `maxInFlight`."""
        if self._slots.try_acquire(caller):
            return True
        count_rejection("overload")
        return False

    def release_slot(self, caller: Caller) -> None:
        self._slots.release(caller)

    def record_result(self, started_at: float, ended_at: float, *, is_failure: bool) -> None:
        self.consecutive_failures = self.consecutive_failures + 1 if is_failure else 0
        if self.breaker:
            self.breaker.record_result(started_at, ended_at, is_failure=is_failure)

    def record_tokens(self, token_count: int) -> None:
        if self.mean_tokens:
            self.mean_tokens += TOKEN_SMOOTHING_FACTOR * (token_count - self.mean_tokens)
        else:
            self.mean_tokens = token_count


class RuntimeStatistics:
    """A version's entry is created by its first call, and is dropped with the version."""

    def __init__(self, max_in_flight_per_version: int) -> None:
        self._max_in_flight_per_version = max_in_flight_per_version
        self._by_version: WeakKeyDictionary[Version, VersionStatistics] = WeakKeyDictionary()

    def add_version(self, version: Version) -> VersionStatistics:
        threshold = version.manifest.policy.circuit_breaker_threshold
        statistics = VersionStatistics(self._max_in_flight_per_version, threshold)
        return self._by_version.setdefault(version, statistics)

    def has_calls_in_flight(self, version: Version) -> bool:
        statistics = self._by_version.get(version)
        return statistics is not None and statistics.in_flight_count > 0

    def is_failing(self, version: Version) -> bool:
        statistics = self._by_version.get(version)
        return statistics is not None and statistics.consecutive_failures >= FAILING_THRESHOLD

    def is_breaker_open(self, version: Version, now: float) -> bool:
        statistics = self._by_version.get(version)
        return bool(statistics and statistics.breaker and statistics.breaker.is_open(now))

    def estimate_response_tokens(self, version: Version) -> int:
        """Return the manifest's estimate, or else the measured mean, or else 0."""
        statistics = self._by_version.get(version)
        mean_tokens = statistics.mean_tokens if statistics else 0
        return round(version.manifest.output.token_estimation or mean_tokens)

    def list_breakers(self) -> list[tuple[Version, CircuitBreaker]]:
        return [
            (version, statistics.breaker)
            for version, statistics in self._by_version.items()
            if statistics.breaker
        ]
