"""Rejects a version that could break the existing callers of its contract."""

from registry_svc.admission import compatibility
from registry_svc.admission.compatibility import BLOCKING_VERDICTS
from registry_svc.catalog.state_machine import SkillEditor, get_major_version
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest.model import Manifest
from skillway_common.resources import SkillRecord


def select_contract(record: SkillRecord, manifest: Manifest) -> int:
    """Return the contract that `manifest` belongs to.

    A new contract requires `compatibility: breaking` and a major version above all existing ones.
    """
    major_version = get_major_version(manifest.version)
    contracts = {
        get_major_version(version): release.contract for version, release in record.releases.items()
    }
    if contracts and major_version > max(contracts) and manifest.compatibility == "breaking":
        return major_version
    # An abandoned draft's contract is inherited only within its own major version.
    used_majors = {
        get_major_version(version)
        for version, release in record.releases.items()
        if release.activation_order or release.state == "draft"
    }
    candidate_majors = [
        candidate
        for candidate in contracts
        if candidate == major_version or (candidate < major_version and candidate in used_majors)
    ]
    return contracts[max(candidate_majors)] if candidate_majors else 0


def check_version(editor: SkillEditor, version: str) -> None:
    """Raise if `version` could break its contract, and record changes to its safeguards."""
    if editor.get_release(version).development:
        return
    new_manifest = editor.get_manifest(version)
    contract = editor.get_release(version).contract
    baselines = [
        baseline
        for baseline in _get_baseline_versions(editor.record, contract)
        if baseline != version
    ]
    for baseline in baselines:
        findings = compatibility.compare_manifests(editor.get_manifest(baseline), new_manifest)
        blocking_findings = [
            finding for finding in findings if finding.verdict in BLOCKING_VERDICTS
        ]
        if blocking_findings:
            raise SkillwayError(
                Code.INCOMPATIBLE,
                f"{new_manifest.ref} could break the callers of {baseline}:\n"
                + join_problems(blocking_findings, "\n"),
                _build_next_step(editor, version),
            )
    for old_version in dict.fromkeys([*baselines, *editor.record.get_versions_in_state("active")]):
        for finding in compatibility.compare_safeguards(
            editor.get_manifest(old_version), new_manifest
        ):
            editor.record_change(
                version, f"against {old_version}, {finding.path} {finding.message}"
            )


def _get_baseline_versions(record: SkillRecord, contract: int) -> list[str]:
    """Return the versions that serve `contract`, or otherwise the last version that served it."""
    served_releases = {
        version: release
        for version, release in record.releases.items()
        if release.contract == contract and release.activation_order and not release.development
    }
    for state in ("active", "deprecated"):
        versions = [
            version for version, release in served_releases.items() if release.state == state
        ]
        if versions:
            return versions
    return sorted(served_releases, key=lambda version: served_releases[version].activation_order)[
        -1:
    ]


def _build_next_step(editor: SkillEditor, version: str) -> str:
    if editor.get_release(version).activation_order:
        return f"To restore that version anyway, run `skillway rollback {editor.name}@{version}`."
    published_releases = editor.snapshot.skills.get(editor.name, editor.record).releases
    next_major = max(
        max(map(get_major_version, published_releases)) + 1, get_major_version(version)
    )
    return f"Restore compatibility, or publish as {next_major}.0.0 with `compatibility: breaking`."
