"""Prometheus metrics for decisions. Every label value comes from the catalog or a fixed list."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from router_svc.decisions.builder import DecisionBuilder
from skillway.errors import Code
from skillway_common.server.http import DURATION_BUCKETS

_REQUESTS = Counter(
    "skillway_requests",
    "Requests, by `ok` or the error's code, and that code's HTTP status.",
    ["kind", "skill", "version", "code", "status"],
)
_DURATION = Histogram(
    "skillway_request_duration_seconds",
    "Seconds from the arrival of a request to its response.",
    ["kind", "skill"],
    buckets=DURATION_BUCKETS,
)
_TOKENS = Counter("skillway_answer_tokens", "Estimated response tokens.", ["skill", "cost_level"])
_UNANSWERABLE = Counter("skillway_unanswerable", "Results with `answerable: false`.", ["skill"])
_REUSED = Counter(
    "skillway_reused", "Responses that were `repeated` or `cached`.", ["skill", "source"]
)
_OUTCOMES = Counter(
    "skillway_routing_outcomes", "Routed sentences, excluding dry runs.", ["outcome"]
)
_CONFIDENCE = Histogram(
    "skillway_routing_confidence",
    "Confidence in the best skill for a sentence.",
    buckets=[step / 10 for step in range(1, 11)],
)
WRITTEN = Counter("skillway_decisions_written", "Decisions written to the log.")
DROPPED = Counter(
    "skillway_decisions_dropped",
    "Decisions dropped by a `full` queue or a `failed` write.",
    ["reason"],
)
for _reason in ("full", "failed"):
    DROPPED.labels(_reason)
for _outcome in ("call", "confirm", "clarify", "handoff", "no_match", "declined"):
    _OUTCOMES.labels(_outcome)


class _Series(NamedTuple):
    """The bound methods of one label set, cached because a lookup is slower than an update."""

    count_requests: Callable[[float], None]
    observe_duration: Callable[[float], None]
    add_tokens: Callable[[float], None]


type _Key = tuple[str, str | None, str | None, str | None, str | None]
_series_cache: dict[_Key, _Series] = {}


def record_decisions(builders: Iterable[DecisionBuilder]) -> None:
    """Update the metrics, with one increment of each counter for the whole batch."""
    builders_by_key: defaultdict[_Key, list[DecisionBuilder]] = defaultdict(list)
    for builder in builders:
        kind = "dry_run" if builder.dry_run else builder.kind
        key: _Key = kind, builder.skill, builder.version, builder.error, builder.cost_level
        builders_by_key[key].append(builder)
    for key, group in builders_by_key.items():
        series = _series_cache.get(key) or _series_cache.setdefault(key, _create_series(key))
        token_count = 0
        for builder in group:
            series.observe_duration(builder.latency_ms / 1000)
            token_count += builder.tokens
            if builder.unanswerable or builder.reused or builder.outcome:
                _record_outcome(builder)
        series.count_requests(len(group))
        series.add_tokens(token_count)


def _record_outcome(builder: DecisionBuilder) -> None:
    if builder.unanswerable:
        _UNANSWERABLE.labels(builder.skill).inc()
    if builder.reused:
        _REUSED.labels(builder.skill, builder.reused).inc()
    if builder.outcome and not builder.dry_run:
        _OUTCOMES.labels("declined" if builder.declined else builder.outcome).inc()
        if builder.routing_inputs and builder.confidence is not None:
            _CONFIDENCE.observe(builder.confidence)


def _create_series(key: _Key) -> _Series:
    kind, skill, _, _, cost_level = key
    return _Series(
        _REQUESTS.labels(*_get_request_labels(key)).inc,
        _DURATION.labels(kind, skill or "").observe,
        _TOKENS.labels(skill or "", cost_level or "").inc,
    )


def _get_request_labels(key: _Key) -> tuple[object, ...]:
    kind, skill, version, error, _ = key
    return kind, skill or "", version or "", error or "ok", Code[error].status if error else 200


def remove_stale_series(is_served: Callable[[str, str | None], bool]) -> None:
    """Remove the series of versions for which `is_served` is false, to bound cardinality."""
    for key in list(_series_cache):
        kind, skill, version, _, cost_level = key
        if skill and not is_served(skill, version):
            del _series_cache[key]
            _REQUESTS.remove(*_get_request_labels(key))
            if not is_served(skill, None):
                _DURATION.remove(kind, skill)
                _TOKENS.remove(skill, cost_level or "")
                _UNANSWERABLE.remove(skill)
                _REUSED.remove(skill, "repeated")
                _REUSED.remove(skill, "cached")
