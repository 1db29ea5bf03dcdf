"""Tests of the circuit breaker's state transitions."""

from router_svc.resilience import breaker


def make_open_breaker(now):
    circuit_breaker = breaker.CircuitBreaker(0.1)
    for _ in range(breaker.MIN_CALL_COUNT):
        circuit_breaker.record_result(now, now, is_failure=True)
    return circuit_breaker


def test_breaker_stays_closed_below_minimum_call_count():
    circuit_breaker = breaker.CircuitBreaker(0.1)
    for _ in range(breaker.MIN_CALL_COUNT):
        assert circuit_breaker.acquire_permit(100) == 0
        circuit_breaker.record_result(100, 100, is_failure=True)


def test_open_breaker_allows_one_probe_at_a_time():
    circuit_breaker = make_open_breaker(now=100)
    circuit_breaker.record_result(
        99, 101, is_failure=False
    )  # This call predates the opening, so is not a probe.
    assert [circuit_breaker.acquire_permit(now) for now in (102, 105, 105.5)] == [3, 0, 0.5]


def test_failed_probe_reopens_breaker():
    circuit_breaker = make_open_breaker(now=100)
    assert circuit_breaker.acquire_permit(105) == 0
    circuit_breaker.record_result(105, 106, is_failure=True)
    assert circuit_breaker.acquire_permit(106) == breaker.OPEN_SECONDS
