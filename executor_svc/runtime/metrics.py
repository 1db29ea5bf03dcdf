"""Records the Prometheus run count and duration of one skill."""

from prometheus_client import Counter, Histogram

from skillway.manifest.model import Manifest
from skillway_common.server.http import DURATION_BUCKETS

_RUNS = Counter(
    "skillway_executor_runs", "Calls, by `ok` or the error's code.", ["skill", "version", "code"]
)
_DURATION = Histogram(
    "skillway_executor_run_duration_seconds",
    "Execution time of the skill function, in seconds.",
    ["skill"],
    buckets=DURATION_BUCKETS,
)


class SkillMetrics:
    def __init__(self, manifest: Manifest) -> None:
        self._labels = manifest.skill_name, manifest.version
        self._success_counter = _RUNS.labels(*self._labels, "ok")
        self._duration_histogram = _DURATION.labels(manifest.skill_name)

    def record_run(self, code: str, duration_seconds: float) -> None:
        (self._success_counter if code == "ok" else _RUNS.labels(*self._labels, code)).inc()
        self._duration_histogram.observe(duration_seconds)
