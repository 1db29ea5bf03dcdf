"""Edits one skill's record during a plan, and enforces the version state machine."""

from typing import Any, Literal

import msgspec
import semver
from msgspec.structs import replace

from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from skillway.errors import Code, SkillwayError
from skillway.manifest.model import Manifest
from skillway_common.resources import Release, SkillRecord, State

Event = Literal["activate", "drain", "disable", "deprecate", "backport"]

TRANSITIONS: dict[Event, tuple[tuple[State, ...], State]] = {
    "activate": (("draft", "draining", "disabled", "deprecated"), "active"),
    "drain": (("active", "deprecated"), "draining"),
    "disable": (("draft", "active", "draining", "deprecated"), "disabled"),
    "deprecate": (("active", "draining", "disabled"), "deprecated"),
    # A fix for a deprecated contract takes over that contract's traffic, and is also deprecated.
    "backport": (("draft", "draining", "disabled"), "deprecated"),
}


def get_major_version(version: str) -> int:
    return semver.Version.parse(version).major


class SkillEditor:
    def __init__(self, snapshot: Snapshot, edit: Edit, name: str) -> None:
        self.snapshot = snapshot
        self.edit = edit
        self.name = name

    @property
    def record(self) -> SkillRecord:
        return (
            self.edit.skills.get(self.name)
            or self.snapshot.skills.get(self.name)
            or SkillRecord(self.name)
        )

    def get_release(self, version: str) -> Release:
        return self.record.releases.get(version) or self.snapshot.get_release(self.name, version)

    def get_manifest(self, version: str) -> Manifest:
        digest = self.get_release(version).digest
        return msgspec.json.decode(
            self.edit.blobs.get(digest) or self.snapshot.blobs[digest], type=Manifest
        )

    def can_serve(self, version: str) -> bool:
        manifest = self.get_manifest(version)
        return bool(
            manifest.http_endpoint
            or manifest.steps
            or self.snapshot.count_ready_instances(manifest)
        )

    def cancel_pending_rollout(self, version: str | None = None) -> None:
        pending_rollout = self.record.pending_rollout
        if pending_rollout and version in (None, pending_rollout.rollout.version):
            self.update_record(pending_rollout=None)
            self.record_change(pending_rollout.rollout.version, "is no longer awaited")

    def update_record(self, **fields: Any) -> None:
        self.edit.skills[self.name] = replace(self.record, **fields)

    def put_release(self, version: str, release: Release) -> None:
        self.update_record(releases=self.record.releases | {version: release})

    def record_change(self, version: str, action: str) -> None:
        self.edit.changes.append(Change(f"{self.name}@{version}" if version else self.name, action))

    def apply_transition(self, version: str, event: Event, **fields: Any) -> None:
        """Apply `event` to `version`, and set `fields` on its release.

        Every change of a version's state must go through this method.
        """
        release = self.get_release(version)
        source_states, target_state = TRANSITIONS[event]
        if release.state not in source_states:
            raise SkillwayError(
                Code.CONFLICT,
                f"{self.name}@{version} is {release.state}, so it cannot become {target_state}.",
                f"Only a version that is {' or '.join(source_states)} can become {target_state}.",
            )
        if event == "deprecate" and not release.activation_order:
            message = f"{self.name}@{version} has never been active, so it cannot be deprecated."
            raise SkillwayError(
                Code.CONFLICT, message, "The version has no callers, so no action is required."
            )
        if target_state == "active":
            fields = {"manually_disabled": False, "successor": None, "renames": {}} | fields
        self.put_release(version, replace(release, state=target_state, **fields))
        if release.state == "active":  # A rollout needs both of its versions.
            self.update_record(rollout=None)
        self.record_change(version, target_state)
