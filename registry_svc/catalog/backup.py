"""The export format: writes the registry as documents, and reads and verifies them.

An export has, in order: `start`; each skill's manifests and `skill`; each `key`; `emergency`; the
`audit` entries, newest first; and `end`. All but the manifests are fields of a state document.
Earlier releases write only manifests, `skill` and `key`, and ignore the other fields.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from registry_svc.catalog import audit
from registry_svc.catalog.audit import AuditEntry
from registry_svc.catalog.snapshot import Snapshot
from registry_svc.store.port import Store
from skillway import json_codec, validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest.model import STATE_KEY, Manifest
from skillway_common.api_keys import Key
from skillway_common.resources import Emergency, SkillRecord
from skillway_common.server.batches import MAX_BATCH_BYTES, split_into_batches
from skillway_common.server.database import FORMAT_VERSION, check_format

MAX_AUDIT_DOCUMENT_BYTES = MAX_BATCH_BYTES // 2
"""A larger entry is split into consecutive documents, so that each fits in a gRPC message."""
_MAX_STORED_ENTRY_BYTES = MAX_BATCH_BYTES + 4096


class _Header(msgspec.Struct):
    revision: int


class _Counts(msgspec.Struct):
    skills: int
    keys: int
    audit_entries: int
    audit_changes: int


class _StateDocument(msgspec.Struct, omit_defaults=True):
    format: int
    start: _Header | None = None
    skill: SkillRecord | None = None
    key: Key | None = None
    emergency: Emergency | None = None
    audit: AuditEntry | None = None
    end: _Counts | None = None


@dataclass(frozen=True)
class Backup:
    skills: list[SkillRecord]
    manifests: dict[str, list[Manifest]]
    """The manifests, indexed by skill name."""
    keys: list[Key]
    emergency: Emergency | None
    """None in an export by an earlier release."""
    audit_entries: list[AuditEntry]
    """The audit entries, oldest first."""


def export_skills(snapshot: Snapshot) -> list[bytes]:
    documents: list[bytes] = []
    for name in sorted(snapshot.skills):
        record = snapshot.skills[name]
        documents += (snapshot.blobs[release.digest] for release in record.releases.values())
        documents.append(_encode_state(skill=record))
    return documents


async def export_all(snapshot: Snapshot, store: Store) -> AsyncIterator[list[bytes]]:
    """Yield the export's documents in batches, all at the revision of `snapshot`."""
    yield [
        _encode_state(start=_Header(snapshot.root.revision)),
        *export_skills(snapshot),
        *(_encode_state(key=snapshot.keys[name]) for name in sorted(snapshot.keys)),
        _encode_state(emergency=snapshot.root.emergency),
    ]
    counts = _Counts(len(snapshot.skills), len(snapshot.keys), audit_entries=0, audit_changes=0)
    async for entries in audit.read_pages(store, snapshot.root.revision):
        counts.audit_entries += len(entries)
        counts.audit_changes += sum(len(entry.changes) for entry in entries)
        yield [document for entry in entries for document in _encode_audit_entry(entry)]
    yield [_encode_state(end=counts)]


def parse_backup(manifests: Sequence[Manifest], state_texts: Sequence[bytes]) -> Backup:
    """Build a backup from `manifests` and `state_texts`. Raise if incomplete or inconsistent."""
    states = [_decode_state(text) for text in state_texts]
    manifests_by_name = defaultdict(list)
    for manifest in manifests:
        manifests_by_name[manifest.skill_name].append(manifest)
    backup = Backup(
        skills=[state.skill for state in states if state.skill],
        manifests=manifests_by_name,
        keys=[state.key for state in states if state.key],
        emergency=next((state.emergency for state in states if state.emergency), None),
        audit_entries=_join_audit_entries([state.audit for state in states if state.audit]),
    )
    if any(state.start or state.emergency or state.audit or state.end for state in states):
        _check_completeness(backup, states)
    orphan_names = manifests_by_name.keys() - {record.name for record in backup.skills}
    if orphan_names:
        raise create_corruption_error(
            f"it has no {STATE_KEY} for {join_problems(sorted(orphan_names), ', ')}"
        )
    for record in backup.skills:
        _check_skill(record, manifests_by_name[record.name])
    return backup


def create_corruption_error(reason: str) -> SkillwayError:
    message = f"The export is corrupt: {reason}."
    return SkillwayError(
        Code.INVALID_REQUEST, message, "Push one complete export, with no other documents."
    )


def _encode_state(**fields: Any) -> bytes:
    return msgspec.json.encode({STATE_KEY: _StateDocument(FORMAT_VERSION, **fields)})


def _encode_audit_entry(entry: AuditEntry) -> Iterator[bytes]:
    for changes in split_into_batches(
        entry.changes,
        lambda change: len(msgspec.json.encode(change)),
        max_bytes=MAX_AUDIT_DOCUMENT_BYTES,
    ):
        yield _encode_state(audit=replace(entry, changes=changes))


def _decode_state(text: bytes) -> _StateDocument:
    try:
        document = json_codec.decode(text)
        match isinstance(document, dict) and document.get(STATE_KEY):
            case {"format": int(format_version)} as state:
                check_format(format_version, "The export")
                return validation.convert_to_struct(state, _StateDocument)
    except validation.FieldValidationError as error:
        raise create_corruption_error(join_problems(error.problems)) from None
    except json_codec.InvalidJsonError as error:
        raise create_corruption_error(f"a document {error}") from None
    raise create_corruption_error(f"a {STATE_KEY} has no format")


def _join_audit_entries(chunks: list[AuditEntry]) -> list[AuditEntry]:
    entries: dict[int, AuditEntry] = {}
    for chunk in chunks:
        entries.setdefault(chunk.revision, replace(chunk, changes=[])).changes.extend(chunk.changes)
    for revision, entry in entries.items():
        if entry.timestamp.tzinfo is None:
            raise create_corruption_error(
                f"the timestamp of audit entry {revision} has no UTC offset"
            )
        if not entry.changes:
            raise create_corruption_error(f"audit entry {revision} has no changes")
        if len(entry.build_put().value) > _MAX_STORED_ENTRY_BYTES:
            raise create_corruption_error(
                f"audit entry {revision} exceeds {_MAX_STORED_ENTRY_BYTES} bytes"
            )
    return [entries[revision] for revision in sorted(entries)]


def _check_completeness(backup: Backup, states: list[_StateDocument]) -> None:
    for name in ("end", "start", "emergency"):
        count = sum(getattr(state, name) is not None for state in states)
        if count != 1:
            cause = "it concatenates several exports" if count else "it is truncated or edited"
            raise create_corruption_error(
                f"it has {count} `{name}` documents instead of 1, so {cause}"
            )
    [expected] = (state.end for state in states if state.end)
    actual = _Counts(
        skills=len({record.name for record in backup.skills}),
        keys=len({key.name for key in backup.keys}),
        audit_entries=len(backup.audit_entries),
        audit_changes=sum(len(entry.changes) for entry in backup.audit_entries),
    )
    for name, count in msgspec.structs.asdict(actual).items():
        if count != getattr(expected, name):
            raise create_corruption_error(
                f"it has {count} {name} instead of {getattr(expected, name)}"
            )


def _check_skill(record: SkillRecord, manifests: list[Manifest]) -> None:
    name = record.name
    if not manifests or record.releases.keys() != {manifest.version for manifest in manifests}:
        raise create_corruption_error(
            f"the manifests of {name} do not match the versions in its state"
        )
    active_versions = record.get_versions_in_state("active")
    if len({record.releases[version].contract for version in active_versions}) > 1 or (
        (len(active_versions) != 2 or record.rollout.version not in active_versions)
        if record.rollout
        else len(active_versions) > 1
    ):
        raise create_corruption_error(f"the active versions of {name} do not match its rollout")
    if record.pending_rollout and record.pending_rollout.rollout.version not in record.releases:
        raise create_corruption_error(f"the pending rollout of {name} references a missing version")
