"""Sets the router's gauges when Prometheus scrapes them."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args, get_type_hints

from prometheus_client import Gauge

from router_svc.catalog.subscription import Subscription
from router_svc.decisions import metrics
from router_svc.decisions.log import DecisionLog
from router_svc.decisions.recorder import Recorder
from router_svc.resilience.shedding import LoadShedder
from router_svc.wiring import CallComponents, RoutingComponents
from skillway_common.resources import Emergency

_REVISION = Gauge("skillway_router_revision", "The catalog revision that the router serves.")
_SUBSCRIBED = Gauge("skillway_router_following", "1 while the router is subscribed to a registry.")
_IN_FLIGHT = Gauge("skillway_requests_in_flight", "Requests in flight.")
_STATE_UP = Gauge("skillway_shared_state_up", "1 while the shared state responds, otherwise 0.")
_DEGRADED = Gauge("skillway_routing_degraded", "1 while the embedding model is unavailable.")
_EMERGENCY = Gauge("skillway_emergency", "1 for the current emergency mode.", ["mode"])
_BREAKERS = Gauge(
    "skillway_breaker_open", "1 while the circuit breaker is open.", ["skill", "version"]
)
_STREAMS = Gauge("skillway_executor_links", "Streams to executors, by state.", ["state"])
_PENDING_BYTES = Gauge("skillway_decisions_waiting_bytes", "Bytes of decisions queued for the log.")


@dataclass(frozen=True, kw_only=True)
class Gauges:
    calls: CallComponents
    routing: RoutingComponents
    subscription: Subscription
    load_shedder: LoadShedder
    recorder: Recorder
    decision_log: DecisionLog

    def update_values(self) -> None:
        snapshot = self.subscription.snapshot
        self.recorder.process_pending()
        _REVISION.set(snapshot.position.revision)
        _SUBSCRIBED.set(self.subscription.is_connected)
        _IN_FLIGHT.set(self.load_shedder.requests.total_usage)
        _STATE_UP.set(self.calls.state.is_up)
        _DEGRADED.set(self.routing.search.is_degraded)
        _PENDING_BYTES.set(self.decision_log.pending_bytes)
        current_mode = self.routing.emergency_switch.get_emergency(snapshot).mode
        for mode in get_args(get_type_hints(Emergency)["mode"]):
            _EMERGENCY.labels(mode).set(mode == current_mode)
        stream_counts = Counter(self.calls.executor_pool.list_stream_states())
        for stream_state in ("ready", "draining", "lost"):
            _STREAMS.labels(stream_state).set(stream_counts[stream_state])
        _BREAKERS.clear()
        for version, breaker in self.calls.statistics.list_breakers():
            if self._is_version_served(version.name, version.number):
                _BREAKERS.labels(version.name, version.number).set(breaker.is_tripped)
        metrics.remove_stale_series(self._is_version_served)

    def _is_version_served(self, name: str, version_number: str | None) -> bool:
        """Return whether the snapshot has that version of `name`, or any if the number is None."""
        skill = self.subscription.snapshot.catalog.skills.get(name)
        if skill is None:
            return False
        return version_number in skill.versions if version_number else bool(skill.versions)
