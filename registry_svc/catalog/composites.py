"""Rejects a change that would leave a composite with an unresolvable or disallowed step."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import semver

from registry_svc.catalog.snapshot import Edit, Snapshot
from registry_svc.catalog.state_machine import SkillEditor
from skillway.errors import Code, SkillwayError, format_suggestion
from skillway.manifest.model import MAX_CALL_DEPTH, Manifest, Step, is_less_severe
from skillway_common.resources import SkillRecord

MAX_CALLS = 200
"""The maximum number of nested calls, at all depths, in one call of a composite."""


def check_composites(snapshot: Snapshot, edit: Edit) -> Edit:
    skills = {**snapshot.skills, **edit.skills} if edit.skills else {}
    for name in sorted(_find_affected_skills(skills, set(edit.skills))):
        live_versions = _get_live_versions(skills[name])
        existing_releases = snapshot.skills.get(name, SkillRecord(name)).releases
        for version, release in skills[name].releases.items():
            is_new_draft = release.state == "draft" and version not in existing_releases
            if release.dependencies and (version in live_versions or is_new_draft):
                manifest = SkillEditor(snapshot, edit, name).get_manifest(version)
                validator = _CallGraphValidator(
                    snapshot,
                    edit,
                    skills=skills,
                    root=manifest,
                    allow_drafts=version not in live_versions,
                )
                validator.visit_manifest(manifest)
    return edit


def _find_affected_skills(skills: Mapping[str, SkillRecord], changed_names: set[str]) -> set[str]:
    """Return `changed_names` and the composites that transitively depend on any of them."""
    dependents = defaultdict(set)
    for name, record in skills.items():
        for release in record.releases.values():
            for dependency in release.dependencies:
                dependents[dependency].add(name)
    affected_names = set(changed_names)
    stack = list(changed_names)
    while stack:
        new_names = dependents[stack.pop()] - affected_names
        affected_names |= new_names
        stack += new_names
    return affected_names


def _get_live_versions(record: SkillRecord) -> list[str]:
    """Return the versions in `record` that receive calls or have a pending rollout."""
    pending_versions = [record.pending_rollout.rollout.version] if record.pending_rollout else []
    return [*record.get_versions_in_state("active", "deprecated"), *pending_versions]


class _CallGraphValidator:
    def __init__(
        self,
        snapshot: Snapshot,
        edit: Edit,
        skills: Mapping[str, SkillRecord],
        root: Manifest,
        *,
        allow_drafts: bool,
    ) -> None:
        self._snapshot = snapshot
        self._edit = edit
        self._skills = skills
        self._root = root
        self._allow_drafts = allow_drafts
        self._call_count = 0

    def visit_manifest(self, manifest: Manifest, ancestors: tuple[str, ...] = ()) -> None:
        path = (*ancestors, manifest.skill_name)
        for step in manifest.steps:
            self._call_count += 1
            name = step.skill.partition("@")[0]
            if name in path:
                raise self._build_error(f"would call itself: {' -> '.join((*path, name))}")
            if len(path) > MAX_CALL_DEPTH or self._call_count > MAX_CALLS:
                raise self._build_error(
                    f"would exceed {MAX_CALL_DEPTH} levels or {MAX_CALLS} calls"
                )
            for callee in self._resolve_step(step):
                if is_less_severe(manifest.effect, callee.effect):
                    reason = f"{manifest.ref} declares {manifest.effect}, but {callee.ref} is"
                    raise self._build_error(f"is unsafe: {reason} {callee.effect}")
                self.visit_manifest(callee, path)

    def _resolve_step(self, step: Step) -> Iterator[Manifest]:
        """Return the manifests of all versions that may serve `step`."""
        name, _, requested_major = step.skill.partition("@")
        record = self._skills.get(name)
        if not record:
            hint = format_suggestion(name, self._skills)
            raise self._build_error(f"has the step {step.id}, but no skill is named {name}{hint}")
        contracts = {
            version.partition(".")[0]: release.contract
            for version, release in record.releases.items()
        }
        requested_contract = contracts.get(requested_major) if requested_major else 0
        contract_versions = [
            version
            for version, release in record.releases.items()
            if release.contract == requested_contract
        ]
        candidates = [
            version for version in _get_live_versions(record) if version in contract_versions
        ]
        if self._allow_drafts and not candidates:
            drafts = (
                version
                for version in record.get_versions_in_state("draft")
                if version in contract_versions
            )
            candidates = sorted(drafts, key=semver.Version.parse)[-1:]
        if not candidates:
            raise self._build_error(f"requires {step.skill}, which would have no callable version")
        return map(SkillEditor(self._snapshot, self._edit, name).get_manifest, candidates)

    def _build_error(self, reason: str) -> SkillwayError:
        return SkillwayError(
            Code.CONFLICT,
            f"The composite {self._root.ref} {reason}.",
            "Change or disable the composite, or push its steps with it. Nothing was changed.",
        )
