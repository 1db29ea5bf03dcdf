"""Applies automatic transitions: resumes pending rollouts, and disables drained versions.

Every replica runs a reconciler, and the compare-and-swap lets only one of them commit a change.
"""

import logging
import time
from functools import partial

from registry_svc.catalog import lifecycle
from registry_svc.catalog.commits import Committer
from registry_svc.catalog.snapshot import Edit, Snapshot
from registry_svc.catalog.state_machine import SkillEditor
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.sync.ack_tracker import AckTracker
from skillway.errors import SkillwayError
from skillway_common.resources import SKILL_PREFIX, Position
from skillway_common.server.tasks import Signal

log = logging.getLogger(__name__)

DRAIN_POLL_SECONDS = 0.25
MIN_DRAIN_SECONDS = 3.0
"""The minimum time that a version drains, so that reconnecting routers are also counted."""


class Reconciler:
    def __init__(
        self, watch_cache: WatchCache, committer: Committer, ack_tracker: AckTracker
    ) -> None:
        self._watch_cache = watch_cache
        self._committer = committer
        self._ack_tracker = ack_tracker
        self._pending_skills: set[str] = set()
        self._draining: dict[str, dict[str, tuple[Position, float]]] = {}
        """The position and time at which each version was first seen draining, by skill name."""
        self._has_updates = False
        self._changed = Signal()

    def apply_snapshot(self, snapshot: Snapshot, changed_resources: set[str]) -> None:
        observation = snapshot.root.position, time.monotonic()
        for name in (
            resource_name.removeprefix(SKILL_PREFIX)
            for resource_name in changed_resources
            if resource_name.startswith(SKILL_PREFIX)
        ):
            record = snapshot.skills.get(name)
            previous_observations = self._draining.pop(name, {})
            self._pending_skills.discard(name)
            if record and record.pending_rollout:
                self._pending_skills.add(name)
            versions = record.get_versions_in_state("draining") if record else []
            if versions:
                self._draining[name] = {
                    version: previous_observations.get(version, observation) for version in versions
                }
        self._has_updates = True
        self._changed.notify()

    async def run(self) -> None:
        while True:
            await self._changed.wait_until(
                lambda: self._has_updates, DRAIN_POLL_SECONDS if self._draining else None
            )
            has_updates = self._has_updates
            self._has_updates = False
            pending_skills = list(self._pending_skills) if has_updates else []
            drained_versions = self._find_drained_versions()
            try:
                if pending_skills or drained_versions:
                    await self._committer.commit_plan(
                        partial(_plan_transitions, pending_skills, drained_versions), "registry"
                    )
            except SkillwayError as error:
                log.warning("Reconciliation failed and will be retried: %s", error)
                self._has_updates = error.retryable

    def _find_drained_versions(self) -> list[tuple[str, str]]:
        """Return the draining versions that all routers have applied and have no calls on."""
        if not self._draining:
            return []
        reports = self._ack_tracker.get_router_reports().values()
        if any(report.rejection for report in reports):
            return []  # That router still serves an older catalog.
        min_position = min(
            (report.position for report in reports),
            default=self._watch_cache.snapshot.root.position,
        )
        busy_versions = {ref for report in reports for ref in report.busy_versions}
        return [
            (name, version)
            for name, versions in self._draining.items()
            for version, (position, observed_at) in versions.items()
            if position <= min_position
            and time.monotonic() > observed_at + MIN_DRAIN_SECONDS
            and f"{name}@{version}" not in busy_versions
        ]


def _plan_transitions(
    pending_skills: list[str], drained_versions: list[tuple[str, str]], snapshot: Snapshot
) -> Edit:
    edit = Edit()
    for name, version in drained_versions:
        editor = SkillEditor(snapshot, edit, name)
        if version in editor.record.get_versions_in_state("draining"):
            editor.apply_transition(version, "disable")
    for name in pending_skills:
        editor = SkillEditor(snapshot, edit, name)
        pending_rollout = editor.record.pending_rollout
        if pending_rollout and editor.can_serve(pending_rollout.rollout.version):
            try:
                lifecycle.resume_pending_rollout(editor, pending_rollout)
            # The error is raised before any traffic is shifted.
            except SkillwayError as error:
                editor.record_change(
                    pending_rollout.rollout.version, f"is no longer awaited: {error}"
                )
    return edit
