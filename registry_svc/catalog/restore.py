"""Plans the restore of a backup's skills, keys and emergency switch."""

from msgspec.structs import replace

from registry_svc.catalog import keys, publish
from registry_svc.catalog.audit_import import EMERGENCY_SUBJECT
from registry_svc.catalog.backup import Backup, create_corruption_error
from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from registry_svc.catalog.state_machine import SkillEditor
from skillway.errors import Code, SkillwayError
from skillway.manifest.model import Manifest
from skillway_common.api_keys import Key
from skillway_common.resources import Emergency, SkillRecord


def plan_restore(snapshot: Snapshot, backup: Backup, *, preserve_emergency: bool) -> Edit:
    """Plan to add only the missing parts of `backup`, so that it cannot undo a later change."""
    edit = Edit(is_restore=True)
    for record in backup.skills:
        _restore_skill(
            SkillEditor(snapshot, edit, record.name), record, backup.manifests[record.name]
        )
    for key in backup.keys:
        existing_key = snapshot.keys_by_hash.get(key.sha256)
        if existing_key:
            _merge_key(edit, existing_key, key)
        else:
            _add_key(snapshot, edit, key)
    if backup.emergency and backup.emergency != snapshot.root.emergency:
        if preserve_emergency:
            edit.notes.append(
                f"The emergency switch remains at {_describe_emergency(snapshot.root.emergency)}, "
                f"as set in this registry. The export has {_describe_emergency(backup.emergency)}."
            )
        else:
            _restore_emergency(snapshot, edit, backup.emergency)
    return edit


def _restore_skill(
    editor: SkillEditor, backup_record: SkillRecord, manifests: list[Manifest]
) -> None:
    change_count = len(editor.edit.changes)
    for manifest in manifests:
        publish.add_draft(editor, manifest)
    # Recompute the fields derived from each manifest, because the file may have been reformatted.
    releases = {
        version: replace(
            release,
            digest=editor.get_release(version).digest,
            scope=editor.get_release(version).scope,
            dependencies=editor.get_release(version).dependencies,
            sensitive=editor.get_release(version).sensitive,
        )
        for version, release in backup_record.releases.items()
    }
    del editor.edit.changes[change_count:]
    if editor.name not in editor.snapshot.skills:
        editor.edit.skills[editor.name] = replace(backup_record, releases=releases)
        editor.record_change("", "restored")
    elif replace(backup_record, releases=releases) != editor.snapshot.skills[editor.name]:
        raise SkillwayError(
            Code.CONFLICT,
            f"{editor.name} already exists in this registry, with a different state.",
            "Restore into a registry without this skill. Nothing was changed.",
        )


def _add_key(snapshot: Snapshot, edit: Edit, key: Key) -> None:
    key = keys.migrate_key(key)
    if key.name == keys.ADMIN:  # Every registry has its own admin key.
        key = replace(key, name=keys.choose_admin_name(snapshot, key.sha256))
    # Retain the revoked hash under another name, so that the key cannot be created again.
    if key.revoked and key.name in snapshot.keys:
        key = replace(key, name=f"{key.name[:100]}.revoked-{key.sha256[:8]}")
    keys.validate_key(key)
    if key.name in snapshot.keys:
        edit.notes.append(f"The key {key.name} was not restored: another key has the same name.")
    else:
        edit.keys.append(key)
        edit.changes.append(Change(f"key {key.name}", "restored"))


def _merge_key(edit: Edit, existing_key: Key, backup_key: Key) -> None:
    """Merge `backup_key` into `existing_key`, such as a key that the registry creates at startup.

    A revocation is final, so it always applies. Grants and access requests apply only to the skills
    that this restore adds, because no local change can have affected those.
    """
    grants = {name: scopes for name, scopes in backup_key.grants.items() if name in edit.skills}
    requests = {
        name: request for name, request in backup_key.requests.items() if name in edit.skills
    }
    merged_key = replace(
        existing_key,
        revoked=existing_key.revoked or backup_key.revoked,
        grants=existing_key.grants | grants,
        requests=existing_key.requests | requests,
    )
    if merged_key != existing_key:
        action = "restored as revoked" if merged_key.revoked != existing_key.revoked else "restored"
        edit.keys.append(merged_key)
        edit.changes.append(Change(f"key {existing_key.name}", action))


def _restore_emergency(snapshot: Snapshot, edit: Edit, emergency: Emergency) -> None:
    if emergency.skill and not (
        emergency.skill in edit.skills or emergency.skill in snapshot.skills
    ):
        raise create_corruption_error(
            f"the emergency switch references the missing skill {emergency.skill}"
        )
    edit.emergency = emergency
    edit.changes.append(Change(EMERGENCY_SUBJECT, f"restored as {_describe_emergency(emergency)}"))


def _describe_emergency(emergency: Emergency) -> str:
    return f"{emergency.mode} {emergency.skill}".strip()
