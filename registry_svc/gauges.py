"""Exports the registry's state as Prometheus gauges. Every replica reports cluster-wide values."""

from collections import Counter
from typing import get_args

from prometheus_client import Gauge

from registry_svc.api.dependencies import Dependencies
from skillway_common.resources import State

_REVISION = Gauge("skillway_registry_revision", "The latest revision that this replica has.")
_WATCHING = Gauge("skillway_registry_following", "1 while this replica's store watch is active.")
_ROUTERS = Gauge("skillway_routers", "Routers that are connected to any replica.", ["state"])
_LAG = Gauge(
    "skillway_sync_lag_seconds",
    "The age of the oldest change that a router on this replica has not accepted.",
)
_INSTANCES = Gauge("skillway_instances", "Registered executors.", ["state"])
_VERSIONS = Gauge("skillway_versions", "Published versions.", ["state"])
_PENDING_ROLLOUTS = Gauge(
    "skillway_versions_awaited", "Versions whose rollout is pending until an executor is ready."
)
_ROLLOUTS = Gauge(
    "skillway_rollout_ratio", "A canary's fraction of callers, from 0 to 1.", ["skill", "version"]
)


def refresh_gauges(dependencies: Dependencies) -> None:
    snapshot = dependencies.watch_cache.snapshot
    _REVISION.set(snapshot.root.revision)
    _WATCHING.set(dependencies.watch_cache.is_watching)
    _LAG.set(dependencies.delta_builder.get_lag_seconds())
    router_counts = Counter(
        report.get_sync_state(snapshot.root.position)
        for report in dependencies.ack_tracker.get_router_reports().values()
    )
    for state in ("current", "behind", "nack"):
        _ROUTERS.labels(state).set(router_counts[state])
    draining_count = sum(instance.draining for instance in snapshot.instances.values())
    _INSTANCES.labels("draining").set(draining_count)
    _INSTANCES.labels("ready").set(len(snapshot.instances) - draining_count)
    skills = snapshot.skills.values()
    version_counts = Counter(
        release.state for skill in skills for release in skill.releases.values()
    )
    for version_state in get_args(State):
        _VERSIONS.labels(version_state).set(version_counts[version_state])
    _PENDING_ROLLOUTS.set(sum(skill.pending_rollout is not None for skill in skills))
    _ROLLOUTS.clear()
    for skill in skills:
        rollout = skill.rollout
        if rollout:
            _ROLLOUTS.labels(skill.name, rollout.version).set(rollout.percent / 100)
