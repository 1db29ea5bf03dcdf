"""Plans a push."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import semver
from msgspec.structs import replace

from registry_svc.admission.lint import lint_manifest
from registry_svc.catalog import compatibility_check, lifecycle, routing
from registry_svc.catalog.snapshot import Edit, Snapshot
from registry_svc.catalog.state_machine import TRANSITIONS, SkillEditor
from skillway import json_codec
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest import sensitive
from skillway.manifest.cases import Case
from skillway.manifest.model import DEVELOPMENT_MARKER, Manifest
from skillway.manifest.names import derive_alias
from skillway.manifest.routes import Route
from skillway_common.api_keys import Key, require_owner
from skillway_common.json_diff import find_differences
from skillway_common.resources import Release, Rollout

MAX_VERSIONS_PER_SKILL = 2000


@dataclass(frozen=True)
class Push:
    manifests: Sequence[Manifest]
    percent: int | None = None
    """The percentage of traffic for the pushed versions, or None to leave them as drafts."""
    prune_prefix: str = ""
    development: bool = False
    routes: Sequence[Route] = ()
    cases: Mapping[str, tuple[Case, ...]] = field(default_factory=dict)


def parse_manifests(texts: Sequence[bytes]) -> list[Manifest]:
    """Parse and lint the manifests in `texts`. Reject all of them if any is invalid."""
    manifests = []
    errors = []
    for number, text in enumerate(texts, 1):
        report = lint_manifest(text)
        errors += [f"manifest {number}: {problem}" for problem in report.errors]
        if report.manifest:
            manifests.append(report.manifest)
    ref_counts = Counter(manifest.ref for manifest in manifests)
    errors += [
        f"{ref} is in the push {count} times" for ref, count in ref_counts.items() if count > 1
    ]
    if errors:
        raise SkillwayError(Code.INVALID_MANIFEST, join_problems(errors, "\n"))
    return manifests


def plan_push(snapshot: Snapshot, push: Push, key: Key) -> Edit:
    edit = Edit()
    manifests_by_name = defaultdict(list)
    if push.prune_prefix:
        require_owner(key, push.prune_prefix)
    for manifest in push.manifests:
        manifests_by_name[manifest.skill_name].append(manifest)
    for name, manifests in manifests_by_name.items():
        require_owner(key, name)
        manifests.sort(key=lambda manifest: semver.Version.parse(manifest.version))
        _push_skill(SkillEditor(snapshot, edit, name), manifests, push)
    # A development push contains all of the code, so it prunes the pre-releases that it omits.
    for name in (
        snapshot.skills.keys() - manifests_by_name.keys()
        if push.prune_prefix or push.development
        else ()
    ):
        editor = SkillEditor(snapshot, edit, name)
        for version in editor.record.get_versions_in_state(*TRANSITIONS["disable"][0]):
            if (
                editor.get_release(version).development
                if push.development
                else name.startswith(push.prune_prefix)
            ):
                editor.cancel_pending_rollout()
                editor.apply_transition(version, "disable")
    routing.put_routes(snapshot, edit, push.routes)
    _assign_aliases(snapshot, edit)
    for name in push.cases:
        require_owner(key, name)
    # A push without any cases does not prune cases, because another pipeline may manage them.
    pruned_names = (
        name
        for name in snapshot.skills
        if push.cases and push.prune_prefix and name.startswith(push.prune_prefix)
    )
    routing.put_cases(snapshot, edit, {**dict.fromkeys(pruned_names, ()), **push.cases})
    return edit


def add_draft(editor: SkillEditor, manifest: Manifest) -> bool:
    """Store `manifest` as a draft. Return False if that version is already stored."""
    blob = manifest.encode()
    record = editor.record
    digest = json_codec.compute_digest(blob)
    release = record.releases.get(manifest.version)
    if release:
        if release.digest != digest:
            _require_identical_manifests(editor.get_manifest(manifest.version), manifest)
        return False
    if len(record.releases) >= MAX_VERSIONS_PER_SKILL:
        message = f"{editor.name} has {MAX_VERSIONS_PER_SKILL} versions, which is the maximum."
        raise SkillwayError(Code.TOO_LARGE, message, "Publish under a new name.")
    editor.edit.blobs[digest] = blob
    contract = compatibility_check.select_contract(record, manifest)
    dependencies = tuple(sorted({step.skill.partition("@")[0] for step in manifest.steps}))
    editor.put_release(
        manifest.version,
        Release(
            digest=digest,
            state="draft",
            scope=manifest.scope,
            contract=contract,
            dependencies=dependencies,
            sensitive=bool(sensitive.get_sensitive_paths(manifest)),
        ),
    )
    editor.record_change(manifest.version, "published")
    return True


def _assign_aliases(snapshot: Snapshot, edit: Edit) -> None:
    """Assign a tool alias to each new skill in `edit`, never reusing an existing skill's alias."""
    new_names = edit.skills.keys() - snapshot.skills.keys()
    if not new_names:
        return
    used_aliases = {record.alias or derive_alias(name) for name, record in snapshot.skills.items()}
    for name in sorted(new_names, key=lambda name: (derive_alias(name) != name, name)):
        if name in used_aliases:
            message = f"{name} is already the tool name of another skill."
            raise SkillwayError(Code.CONFLICT, message, "Choose another name. Nothing was changed.")
        alias = derive_alias(name)
        if alias in used_aliases:
            alias = derive_alias(name, unique=True)
            SkillEditor(snapshot, edit, name).update_record(alias=alias)
        used_aliases.add(alias)


def _push_skill(editor: SkillEditor, manifests: list[Manifest], push: Push) -> None:
    new_versions = {manifest.version for manifest in manifests if add_draft(editor, manifest)}
    if push.development:
        _mark_development(editor, new_versions)
    # A directory may contain both old and new versions. Only the highest version of each contract
    # receives traffic.
    highest_by_contract = {
        editor.get_release(manifest.version).contract: manifest.version for manifest in manifests
    }
    for manifest in manifests:
        version = manifest.version
        if version in new_versions:
            compatibility_check.check_version(editor, version)
        if push.percent is not None and version in highest_by_contract.values():
            _assign_traffic(
                editor, Rollout(version, push.percent), is_checked=version in new_versions
            )


def _mark_development(editor: SkillEditor, versions: set[str]) -> None:
    """Mark `versions` as development releases, and delete the disabled development releases.

    Without the deletion, every file save would add a permanent version.
    """
    releases = editor.record.releases
    editor.update_record(
        releases={
            version: release
            for version, release in releases.items()
            if not (release.development and release.state == "disabled")
        }
    )
    for version in versions:
        if DEVELOPMENT_MARKER not in version:
            raise SkillwayError(
                Code.INVALID_REQUEST, f"version {version} lacks {DEVELOPMENT_MARKER}"
            )
        editor.put_release(version, replace(editor.get_release(version), development=True))


def _assign_traffic(editor: SkillEditor, requested_rollout: Rollout, *, is_checked: bool) -> None:
    version = requested_rollout.version
    record = editor.record
    state = editor.get_release(version).state
    ref = f"{editor.name}@{version}"
    current_rollout = record.rollout if state == "active" else None
    if version == record.stable_version:
        editor.cancel_pending_rollout()  # The push reverts to the stable version.
    elif current_rollout and requested_rollout.percent < current_rollout.percent:
        editor.edit.notes.append(
            f"{ref} remains at {current_rollout.percent}%. Lower it with `skillway rollout`."
        )
    elif current_rollout or _can_receive_traffic(editor, version):
        lifecycle.roll_out_version(
            editor,
            replace(requested_rollout, groups=current_rollout.groups if current_rollout else ()),
            is_checked=is_checked,
        )
    elif state != "deprecated":
        editor.edit.notes.append(
            f"{ref} remains {state}. Run `skillway activate {ref}` to activate it."
        )


def _can_receive_traffic(editor: SkillEditor, version: str) -> bool:
    """Return whether a push may shift traffic to `version`.

    A pipeline that is rerun, or that runs on an old branch, must not undo later changes.
    """
    release = editor.get_release(version)
    if lifecycle.is_outdated(editor, version):
        return release.state == "draft" and bool(lifecycle.get_deprecated_peers(editor, version))
    if release.manually_disabled or release.state == "deprecated":
        return False
    live_versions = [
        candidate
        for candidate in editor.record.get_versions_in_state("active", "deprecated")
        if not editor.get_release(candidate).development
    ]
    is_only_ready_version = editor.can_serve(version) and not any(
        map(editor.can_serve, live_versions)
    )
    return release.state == "draft" or not live_versions or is_only_ready_version


def _require_identical_manifests(old: Manifest, new: Manifest) -> None:
    differences = list(
        find_differences(*(msgspec.json.decode(manifest.encode()) for manifest in (old, new)))
    )
    if differences:
        raise SkillwayError(
            Code.CONFLICT,
            f"{new.ref} is already published, with different content:\n"
            + join_problems(differences, "\n"),
            "A published version is immutable. Specify a new version.",
        )
