"""Tests of the conversion of deadlines to an executor's clock."""

from router_svc.backends.executor.remote_clock import RemoteClock


def test_remote_clock_uses_the_least_delayed_sample():
    clock = RemoteClock()
    clock.add_sample(remote_time=1010, local_time=10.5)
    clock.add_sample(remote_time=1011, local_time=11)
    clock.add_sample(remote_time=1012, local_time=17)
    assert 1019.99 < clock.convert_deadline(20) <= 1020


def test_remote_clock_without_samples_returns_zero_deadline():
    clock = RemoteClock()
    clock.add_sample(remote_time=0, local_time=10)
    assert clock.convert_deadline(20) == 0
