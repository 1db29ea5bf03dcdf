"""Tests of slow start, ejection and probing for one instance."""

from router_svc.resilience import outlier_detection
from router_svc.resilience.outlier_detection import OutlierDetector


def make_ejected_instance(now):
    instance_health = OutlierDetector(now=0)
    for _ in range(outlier_detection.EJECTION_FAILURE_COUNT):
        instance_health.record_failure(now)
    return instance_health


def test_slow_start_increases_weight():
    instance_health = OutlierDetector(now=0)
    weights = [round(instance_health.get_weight(now), 1) for now in (0, 4, 9, 60)]
    assert weights == [0.1, 0.5, 1.0, 1.0]


def test_consecutive_failures_eject_instance():
    instance_health = OutlierDetector(now=0)
    for _ in range(outlier_detection.EJECTION_FAILURE_COUNT):
        assert instance_health.get_weight(100) == 1
        instance_health.record_failure(100)
    assert instance_health.get_weight(100.9) == 0
    assert instance_health.get_weight(101) == 1


def test_failed_probe_doubles_probe_interval():
    instance_health = make_ejected_instance(now=100)
    instance_health.record_selection(101)
    instance_health.record_failure(101)
    assert instance_health.get_weight(102.9) == 0
    assert instance_health.get_weight(103) == 1


def test_successful_probe_restores_weight():
    instance_health = make_ejected_instance(now=100)
    instance_health.record_selection(101)
    instance_health.record_failure(101)
    instance_health.record_selection(103)
    instance_health.record_success()
    assert instance_health.get_weight(103) == 1
