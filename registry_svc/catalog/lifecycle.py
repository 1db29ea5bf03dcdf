"""Plans the traffic shifts between a skill's versions."""

from collections.abc import Mapping

from msgspec.structs import replace

from registry_svc.admission import compatibility
from registry_svc.catalog import compatibility_check
from registry_svc.catalog.state_machine import TRANSITIONS, Event, SkillEditor
from skillway.errors import Code, SkillwayError, truncate_text
from skillway_common.resources import PendingRollout, Rollout, SkillRecord


def activate_version(editor: SkillEditor, version: str, *, is_checked: bool = False) -> None:
    """Shift all traffic of its contract to `version`.

    `is_checked` indicates that `version` has already passed the compatibility check.
    """
    release = editor.get_release(version)
    record = editor.record
    if not (is_checked or release.state == "active"):
        compatibility_check.check_version(editor, version)
    if _defer_if_not_ready(editor, PendingRollout(Rollout(version, 100))):
        return
    if _try_backport(editor, version):
        return
    for old_version in record.get_versions_in_state("active"):
        if editor.get_release(old_version).contract != release.contract:
            renames = compatibility.get_argument_renames(
                editor.get_manifest(old_version), editor.get_manifest(version)
            )
            editor.apply_transition(old_version, "deprecate", renames=renames)
        elif old_version != version:
            editor.apply_transition(old_version, "drain")
    if release.state != "active":
        editor.apply_transition(
            version, "activate", activation_order=_get_next_activation_order(editor)
        )
    if record.stable_version != version:
        editor.put_release(
            version, replace(editor.get_release(version), replaced_version=record.stable_version)
        )


def get_deprecated_peers(editor: SkillEditor, version: str) -> list[str]:
    """Return the other deprecated versions that have the same contract as `version`."""
    contract = editor.get_release(version).contract
    deprecated_versions = editor.record.get_versions_in_state("deprecated")
    return [
        peer
        for peer in deprecated_versions
        if peer != version and editor.get_release(peer).contract == contract
    ]


def _try_backport(editor: SkillEditor, version: str) -> bool:
    """Make `version` serve its outdated contract, and return whether it was backported.

    The active contract is not changed.
    """
    peers = get_deprecated_peers(editor, version)
    if (
        not (peers and is_outdated(editor, version))
        or editor.get_release(version).state == "deprecated"
    ):
        return False
    latest_peer = max(map(editor.get_release, peers), key=lambda release: release.activation_order)
    editor.apply_transition(
        version,
        "backport",
        activation_order=_get_next_activation_order(editor),
        manually_disabled=False,
        successor=latest_peer.successor,
        renames=latest_peer.renames,
    )
    for old_version in peers:
        editor.apply_transition(old_version, "drain")
    return True


def is_outdated(editor: SkillEditor, version: str) -> bool:
    """Return whether a later contract than that of `version` is active."""
    contract = editor.get_release(version).contract
    return any(
        editor.get_release(active_version).contract > contract
        for active_version in editor.record.get_versions_in_state("active")
    )


def roll_out_version(
    editor: SkillEditor, requested_rollout: Rollout, *, is_checked: bool = False
) -> None:
    """Split the traffic between the stable version and the version in `requested_rollout`."""
    version = requested_rollout.version
    ref = f"{editor.name}@{requested_rollout.version}"
    release = editor.get_release(version)
    other_versions = [
        active_version
        for active_version in editor.record.get_versions_in_state("active")
        if active_version != version
    ]
    if requested_rollout.percent > 100:
        raise SkillwayError(
            Code.INVALID_REQUEST, f"percent is {requested_rollout.percent}; the maximum is 100"
        )
    if requested_rollout.percent == 100:
        return activate_version(editor, version, is_checked=is_checked)
    if not other_versions or editor.get_release(other_versions[0]).contract != release.contract:
        raise SkillwayError(
            Code.CONFLICT,
            f"{ref} has no other active version of the same contract to split traffic with.",
            "Activate it with all traffic instead.",
        )
    if len(other_versions) > 1:
        raise SkillwayError(
            Code.CONFLICT,
            f"{editor.name} has two active versions already: {' and '.join(other_versions)}.",
            "End the current rollout first, with `skillway activate` or `skillway rollback`.",
        )
    if release.state == "active" and version == editor.record.stable_version:
        raise SkillwayError(
            Code.CONFLICT,
            f"{ref} is the stable version.",
            f"Set the percentage of {other_versions[0]} instead.",
        )
    if not (is_checked or release.state == "active"):
        compatibility_check.check_version(editor, version)
    if _defer_if_not_ready(editor, PendingRollout(requested_rollout)):
        return None
    if release.state != "active":
        editor.apply_transition(
            version, "activate", activation_order=_get_next_activation_order(editor)
        )
    if requested_rollout != editor.record.rollout:
        editor.update_record(rollout=requested_rollout)
        groups_suffix = (
            f" and the groups {', '.join(requested_rollout.groups)}"
            if requested_rollout.groups
            else ""
        )
        editor.record_change(
            version, f"takes {requested_rollout.percent}% of callers{groups_suffix}"
        )
    return None


def roll_back_version(editor: SkillEditor, version: str | None) -> None:
    """Shift traffic back to `version`, or to the previous version if `version` is empty.

    The compatibility check is skipped, because a rollback must be able to undo a faulty release.
    """
    record = editor.record
    if not version and record.pending_rollout and not record.pending_rollout.rollback:
        # No traffic has shifted yet, so the rollback only cancels the pending rollout.
        pending_version = record.pending_rollout.rollout.version
        editor.put_release(
            pending_version, replace(editor.get_release(pending_version), manually_disabled=True)
        )
        editor.cancel_pending_rollout()
        return
    version = version or (
        record.stable_version if record.rollout else _find_previous_version(editor)
    )
    if not (version and editor.get_release(version).activation_order):
        raise SkillwayError(
            Code.CONFLICT,
            f"{editor.name} has no earlier version to roll back to.",
            "Specify a previously active version, as NAME@VERSION.",
        )
    if _defer_if_not_ready(editor, PendingRollout(Rollout(version, 100), rollback=True)):
        return
    if _try_backport(editor, version):
        return
    for active_version in record.get_versions_in_state("active"):
        if active_version != version:
            editor.apply_transition(active_version, "drain", manually_disabled=True)
    if editor.get_release(version).state != "active":
        editor.apply_transition(
            version, "activate", activation_order=_get_next_activation_order(editor)
        )


def retire_version(
    editor: SkillEditor, version: str, event: Event, successor: str, renames: Mapping[str, str]
) -> None:
    """Drain, disable or deprecate `version` on an explicit request, according to `event`."""
    release = editor.get_release(version)
    if editor.record.rollout and version == editor.record.stable_version:
        raise SkillwayError(
            Code.CONFLICT,
            f"Retiring {editor.name}@{version} would shift all traffic "
            f"to {editor.record.rollout.version}.",
            "End the rollout first, with `skillway activate` or `skillway rollback`.",
        )
    editor.cancel_pending_rollout(version)
    if release.state != TRANSITIONS[event][1]:
        editor.apply_transition(version, event, manually_disabled=True)
    elif not release.manually_disabled:
        editor.put_release(version, replace(release, manually_disabled=True))
        editor.record_change(version, f"stays {release.state} until it is activated by name")
    if not (successor or renames):
        return
    unknown_arguments = renames.keys() - editor.get_manifest(version).properties.keys()
    if unknown_arguments:
        raise SkillwayError(
            Code.INVALID_REQUEST,
            f"{editor.name}@{version} has no argument {truncate_text(min(unknown_arguments))}.",
        )
    declared_renames = release.renames
    if successor:
        successor_name, _, successor_version = successor.partition("@")
        successor_record = editor.snapshot.skills.get(successor_name, SkillRecord(successor_name))
        successor_version = successor_version or successor_record.stable_version or ""
        is_same_version = successor_name == editor.name and successor_version == version
        if (
            successor_version not in successor_record.get_versions_in_state("active")
            or is_same_version
        ):
            raise SkillwayError(
                Code.CONFLICT,
                f"The successor {truncate_text(successor)} is not another active skill or version.",
            )
        successor_manifest = editor.snapshot.get_manifest(
            successor_record.releases[successor_version]
        )
        declared_renames = compatibility.get_argument_renames(
            editor.get_manifest(version), successor_manifest
        )
    old_release = editor.get_release(version)
    new_release = replace(
        old_release,
        successor=successor or old_release.successor,
        renames={**declared_renames, **renames},
    )
    if new_release != old_release:
        editor.put_release(version, new_release)
        editor.record_change(version, f"points to {new_release.successor or 'the active version'}")


def resume_pending_rollout(editor: SkillEditor, pending_rollout: PendingRollout) -> None:
    """Apply `pending_rollout`, whose version now has a ready executor."""
    editor.update_record(pending_rollout=None)
    if pending_rollout.rollback:
        roll_back_version(editor, pending_rollout.rollout.version)
    else:
        roll_out_version(editor, pending_rollout.rollout)


def _defer_if_not_ready(editor: SkillEditor, pending_rollout: PendingRollout) -> bool:
    """Record `pending_rollout` if its version is not ready, and return whether it was deferred.

    Traffic never shifts from a version that can serve it to a version that cannot.
    """
    version = pending_rollout.rollout.version
    record = editor.record
    serving_versions = [
        candidate
        for candidate in record.get_versions_in_state("active", "deprecated")
        if candidate != version
    ]
    if editor.can_serve(version) or not any(map(editor.can_serve, serving_versions)):
        editor.cancel_pending_rollout()
        return False
    if record.pending_rollout != pending_rollout:
        editor.update_record(pending_rollout=pending_rollout)
        editor.record_change(version, "awaited")
    editor.edit.notes.append(
        f"{editor.name}@{version} receives traffic once an executor is ready to serve it."
    )
    return True


def _find_previous_version(editor: SkillEditor) -> str | None:
    """Return the stable version's latest predecessor that is not active or manually disabled."""
    releases = editor.record.releases
    version = editor.record.stable_version or max(
        releases, key=lambda candidate: releases[candidate].activation_order
    )
    visited = set()
    while version in releases and version not in visited:
        visited.add(version)
        if not (releases[version].manually_disabled or releases[version].state == "active"):
            return version
        version = releases[version].replaced_version or ""
    return None


def _get_next_activation_order(editor: SkillEditor) -> int:
    return 1 + max(release.activation_order for release in editor.record.releases.values())
