"""Writes imported manifests to a directory, preserving local edits on a repeated import."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import semver

from registry_svc.admission import compatibility
from registry_svc.admission.lint import lint_manifest
from skillway.errors import Code, SkillwayError, join_problems
from skillway.json_codec import compute_digest
from skillway.manifest import loader, yaml_codec
from skillway.manifest.model import Manifest, get_default_location
from skillway.manifest.user_arguments import get_unbound_user_arguments
from skillway_cli.importers import policies
from skillway_cli.importers.diagnostics import Warnings, format_examples
from skillway_cli.importers.manifest_merge import merge_manifests, rewrite_yaml

RECORD_FILE_NAME = ".imported.json"
MAX_NAME_CHARACTERS = 80
STALE_MANIFEST = "A skipped entry has a manifest from an earlier import; review or delete it"
TIMEOUT_NOT_APPLIED = (
    "The timeout is not written for skills without an endpoint. Specify --base-url or --upstream, "
    "or set it after the push with `skillway override NAME --timeout-ms`."
)


@dataclass
class ImportedSkill:
    key: str
    """The entry's identity in its source, which is stable when the entry is renamed."""
    name: str
    manifest: dict[str, Any]
    """The manifest without `skillName` and `version`."""
    server: str = ""


@dataclass
class Listing:
    source: str
    source_keys: set[str]
    """The keys of all entries in the source, whether selected or not."""
    skills: list[ImportedSkill] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_complete: bool = True
    warnings: Warnings = field(default_factory=Warnings)
    previous_source: str = ""
    """The value of `source` that an earlier release recorded for the same document."""
    upstreams: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The router's configuration of each upstream that the skills name, without `skills`."""


class RecordEntry(msgspec.Struct):
    source: str
    key: str
    manifest: dict[str, Any]
    """The manifest as last imported. Any difference from it is a local edit."""


class ImportRecord(msgspec.Struct):
    skills: dict[str, RecordEntry] = {}
    format: int = 1


class Report(msgspec.Struct):
    added: list[str] = []
    changed: dict[str, str] = {}
    unchanged: list[str] = []
    removed: list[str] = []
    skipped: dict[str, str] = {}
    notes: list[str] = []
    warnings: dict[str, list[str]] = {}
    """Every location, by cause. `notes` has only the first few."""
    any_user: list[str] = msgspec.field(default_factory=list, name="anyUser")
    """The skills to which this import added `policy.anyUser`."""
    upstreams: dict[str, dict[str, Any]] = {}
    """The value of `upstreams` that the router's configuration requires."""


def sanitize_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text).strip("_.-")[:MAX_NAME_CHARACTERS]


def write_manifests(
    source_listing: Listing, directory: Path, prefix: str, timeout_ms: int | None = None
) -> Report:
    """Write the skills of `source_listing` to `directory`, with `prefix` before each name.

    No file is deleted: a skill that was removed from the source is only reported. Without
    `timeout_ms`, a skill retains the timeout of its previous import.
    """
    prefix += "." if prefix and prefix[-1] not in "._-" else ""
    record = _read_record(directory)
    report = Report(
        skipped=dict(source_listing.skipped),
        notes=[*source_listing.notes, *source_listing.warnings.format_notes()],
        warnings=dict(source_listing.warnings.locations),
    )
    source = f"{source_listing.source} {prefix}".strip()
    for entry in record.skills.values() if source_listing.previous_source else ():
        is_previous = entry.source == f"{source_listing.previous_source} {prefix}".strip()
        if is_previous and entry.key in source_listing.source_keys:
            entry.source = source
    names_by_key = {
        entry.key: name for name, entry in record.skills.items() if entry.source == source
    }
    # Names that differ only by case would share a file on some systems.
    used_names = {
        name.lower() for key, name in names_by_key.items() if key in source_listing.source_keys
    }
    file_contents = {}
    for skill in source_listing.skills:
        name = names_by_key.get(skill.key)
        if not name:
            name = prefix + skill.name
            if name.lower() in used_names or not skill.name:
                name += f"_{compute_digest(skill.key.encode())[:6]}"
            used_names.add(name.lower())
        file = directory / f"{name}.yaml"
        previous_entry = record.skills.get(name)
        imported_manifest = {"skillName": name, "version": "1.0.0", **skill.manifest}
        _set_timeout(imported_manifest, timeout_ms, previous_entry)
        try:
            if (
                previous_entry
                and previous_entry.source != source
                and previous_entry.key != skill.key
            ):
                raise SkillwayError(Code.CONFLICT, f"{name} is from another source; use --prefix")
            policy = policies.derive_policy(_validate_manifest(imported_manifest))
            if policy:
                imported_manifest["policy"] = imported_manifest.get("policy", {}) | policy
            base = previous_entry.manifest if previous_entry else None
            content = _update_file(file, base, imported_manifest, report)
            if content:
                file_contents[file] = content
        except SkillwayError as error:
            report.skipped[skill.key] = str(error.message)
        else:
            record.skills[name] = RecordEntry(source, skill.key, imported_manifest)
    _report_upstreams(source_listing, record, prefix, report)
    if timeout_ms and not all(_get_target_key(skill.manifest) for skill in source_listing.skills):
        report.notes.append(TIMEOUT_NOT_APPLIED)
    stale_names = [
        name
        for key, name in names_by_key.items()
        if key in report.skipped and (directory / f"{name}.yaml").exists()
    ]
    if stale_names:
        report.warnings[STALE_MANIFEST] = stale_names
        report.notes.append(f"{STALE_MANIFEST}: {format_examples(stale_names)}.")
    if report.any_user:
        report.notes.append(policies.format_any_user_note(report.any_user))
    if source_listing.is_complete:
        report.removed = [
            name
            for name in names_by_key.values()
            if record.skills[name].key not in source_listing.source_keys
        ]
    file_contents[directory / RECORD_FILE_NAME] = msgspec.json.encode(record)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for file, content in file_contents.items():
            temp_file = directory / ".importing"
            temp_file.write_bytes(content)
            temp_file.replace(file)
    except OSError as error:
        message = f"Cannot write in {directory}: {error.strerror}."
        raise SkillwayError(Code.INVALID_SETTING, message, "Specify another --out.") from None
    return report


def _get_target_key(manifest: dict[str, Any]) -> str:
    """Return the key of the section that has `upstream` and `timeoutMs`, or "" if there is none."""
    return next((key for key in ("endpoint", "mcp") if key in manifest), "")


def _set_timeout(
    manifest: dict[str, Any], timeout_ms: int | None, previous_entry: RecordEntry | None
) -> None:
    key = _get_target_key(manifest)
    if previous_entry and not timeout_ms:
        timeout_ms = previous_entry.manifest.get(key, {}).get("timeoutMs")
    if key and timeout_ms:
        manifest[key] = manifest[key] | {"timeoutMs": timeout_ms}


def _report_upstreams(listing: Listing, record: ImportRecord, prefix: str, report: Report) -> None:
    """Report the router's configuration, which also allows the directory's earlier imports."""
    patterns: dict[str, set[str]] = {name: set() for name in listing.upstreams}
    for name, entry in record.skills.items():
        upstream_name = entry.manifest.get(_get_target_key(entry.manifest), {}).get("upstream")
        if upstream_name in patterns:
            # Without a prefix, `*` would let any publisher's skill use the credential.
            patterns[upstream_name].add(
                f"{prefix}*" if prefix and name.startswith(prefix) else name
            )
    for name, upstream in sorted(listing.upstreams.items()):
        has_credentials = not upstream.keys().isdisjoint(("credential", "credentials"))
        if patterns[name]:
            skills = {"skills": sorted(patterns[name])} if has_credentials else {}
            report.upstreams[name] = {"baseUrl": upstream["baseUrl"], **skills, **upstream}
    if report.upstreams:
        text = msgspec.json.format(msgspec.json.encode({"upstreams": report.upstreams}), indent=0)
        report.notes.insert(0, f"The router's configuration requires: {text.decode()}")


def _read_record(directory: Path) -> ImportRecord:
    try:
        return msgspec.json.decode((directory / RECORD_FILE_NAME).read_bytes(), type=ImportRecord)
    except FileNotFoundError, NotADirectoryError:
        return ImportRecord()
    except (OSError, msgspec.DecodeError) as error:
        message = f"{directory / RECORD_FILE_NAME} cannot be read: {error}"
        raise SkillwayError(Code.INVALID_SETTING, message, "Restore or delete the file.") from None


def _update_file(
    file: Path, base: dict[str, Any] | None, imported_manifest: dict[str, Any], report: Report
) -> bytes | None:
    """Return the new content of `file`, or None if it is unchanged.

    `imported_manifest` is updated in place to the value that must be recorded.
    """
    name = imported_manifest["skillName"]
    if not file.exists():
        if _validate_manifest(imported_manifest).policy.any_user:
            report.any_user.append(name)
        report.added.append(name)
        report.notes += [f"{file} was missing, and is recreated at 1.0.0."] if base else []
        return yaml_codec.serialize_yaml(imported_manifest)
    if base == imported_manifest:
        report.unchanged.append(name)
        return None
    documents = loader.load_documents(file)
    if len(documents) != 1:
        raise SkillwayError(Code.INVALID_MANIFEST, f"{file} must contain exactly one manifest")
    local = documents[0].value
    old_manifest = _validate_manifest(local)
    # Without a record, assume that the contract was imported and that all other keys are local.
    base = base or {key: local[key] for key in ("inputSchema", "endpoint", "mcp") if key in local}
    conflicts: list[str] = []
    merged = merge_manifests(local, base, imported_manifest, conflicts)
    report.notes += (
        f"{name}: your edit of {path} was retained, and overrides a change in the source."
        for path in conflicts
    )
    new_manifest = _validate_manifest(merged)
    user_arguments = get_unbound_user_arguments(new_manifest)
    if new_manifest.policy.any_user and not old_manifest.policy.any_user and not user_arguments:
        # Omit `anyUser` from the record too, so that its absence is not treated as a local removal.
        for manifest in (merged, imported_manifest):
            del manifest["policy"]["anyUser"]
            if not manifest["policy"]:
                del manifest["policy"]
        new_manifest = _validate_manifest(merged)
    if new_manifest == old_manifest:
        report.unchanged.append(name)
        return None
    verdict = compatibility.get_overall_verdict(
        compatibility.compare_manifests(old_manifest, new_manifest)
    )
    version = semver.Version.parse(old_manifest.version)
    relocated_names = _find_relocated_arguments(old_manifest, new_manifest)
    if relocated_names:
        bound_names = relocated_names & new_manifest.bindings.keys()
        if bound_names:
            message = f"the bound argument {min(bound_names)} would change location; edit {file}"
            raise SkillwayError(Code.CONFLICT, message)
        verdict = "breaking"
    # An existing `compatibility` is preserved, because its version may not have been pushed yet.
    if verdict in compatibility.BLOCKING_VERDICTS:
        merged |= {"version": str(version.bump_major()), "compatibility": "breaking"}
    else:
        bump_version = version.bump_patch if verdict == "identical" else version.bump_minor
        merged["version"] = str(bump_version())
    report.changed[name] = f"{old_manifest.version} to {merged['version']}, {verdict}"
    new_arguments = set(user_arguments) - set(get_unbound_user_arguments(old_manifest))
    if new_manifest.policy.any_user and not old_manifest.policy.any_user:
        report.any_user.append(name)
    elif new_arguments:
        state = "set" if new_manifest.policy.any_user else "not set"
        report.notes.append(
            f"{name}: the new argument {min(new_arguments)} identifies a user; review "
            f"policy.anyUser, which is {state}."
        )
    return rewrite_yaml(file, local, merged)


def _find_relocated_arguments(old_manifest: Manifest, new_manifest: Manifest) -> set[str]:
    """Return the arguments that are in both manifests, but at different request locations."""

    def get_location(manifest: Manifest, name: str) -> tuple[str, str]:
        endpoint = manifest.endpoint
        if not endpoint:
            return "", name
        declared_location = endpoint.arguments.get(name)
        default_location = (
            "path" if f"{{{name}}}" in endpoint.url else get_default_location(endpoint.method)
        )
        return (
            (declared_location.location, declared_location.name or name)
            if declared_location
            else (default_location, name)
        )

    return {
        name
        for name in old_manifest.properties
        if name in new_manifest.properties
        and get_location(old_manifest, name) != get_location(new_manifest, name)
    }


def _validate_manifest(document: Any) -> Manifest:
    report = lint_manifest(msgspec.json.encode(document))
    if not report.manifest:
        raise SkillwayError(Code.INVALID_MANIFEST, join_problems(report.errors))
    return report.manifest
