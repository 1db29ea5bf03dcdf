"""Plans the creation and revocation of API keys."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from registry_svc.admission.lint import NAME_PATTERN, NAME_RULE
from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from skillway.errors import Code, SkillwayError, format_suggestion, format_value, truncate_text
from skillway_common.api_keys import ACT_FOR_USERS, ROLES, Key, hash_secret

ADMIN = "admin"
MAX_PATTERNS = 200
MIN_ADMIN_KEY_CHARACTERS = 24

_ADMIN_NAME_PATTERN = re.compile(rf"{ADMIN}(-[0-9a-f]{{8}})?")
_WILDCARD_PATTERN = re.compile(r"[^\s*,]{1,200}\*?|\*")


def create_key(snapshot: Snapshot, key: Key) -> Edit:
    validate_key(key)
    existing_key = snapshot.keys.get(key.name)
    if existing_key and not existing_key.revoked:
        raise SkillwayError(
            Code.CONFLICT,
            f"A key named {key.name} exists.",
            f"Choose another name, or first run `skillway keys revoke {key.name}`.",
        )
    if key.sha256 in snapshot.keys_by_hash:
        raise SkillwayError(Code.CONFLICT, "sha256 matches an existing key.", "Generate a new key.")
    list_fields = {name: getattr(key, name) for name in ("roles", "scopes", "prefixes", "groups")}
    summary = "; ".join(f"{name} {' '.join(items)}" for name, items in list_fields.items() if items)
    summary += f"; tier {key.tier}" if key.tier else ""
    # Retain the revoked key's hash under another name, so that it cannot be reused.
    archived_keys = (
        [replace(existing_key, name=f"{existing_key.name[:100]}.revoked-{existing_key.sha256[:8]}")]
        if existing_key
        else []
    )
    return Edit(
        keys=[key, *archived_keys], changes=[Change(f"key {key.name}", f"created with {summary}")]
    )


def revoke_key(snapshot: Snapshot, name: str) -> Edit:
    if name not in snapshot.keys:
        hint = format_suggestion(name, snapshot.keys)
        raise SkillwayError(Code.NOT_FOUND, f"No key is named {truncate_text(name)}{hint}.")
    if snapshot.keys[name].revoked:
        return Edit()
    # Retain the record, so that a restart with this admin key does not create it again.
    revoked_key = replace(snapshot.keys[name], revoked=True)
    return Edit(keys=[revoked_key], changes=[Change(f"key {name}", "revoked")])


def bootstrap_admin_key(snapshot: Snapshot, secret: str) -> Edit:
    """Plan an admin key for `secret` with every role and scope, unless it has been revoked."""
    if len(secret) < MIN_ADMIN_KEY_CHARACTERS:
        raise SkillwayError(
            Code.INVALID_SETTING,
            f"The admin key has fewer than {MIN_ADMIN_KEY_CHARACTERS} characters.",
            "Use a random key, such as the output of `openssl rand -hex 32`.",
        )
    sha256 = hash_secret(secret)
    existing_key = snapshot.keys_by_hash.get(sha256)
    if existing_key:
        is_admin = (
            existing_key.name in (ADMIN, f"{ADMIN}-{sha256[:8]}") and not existing_key.revoked
        )
        missing_roles = [role for role in ROLES if role not in existing_key.roles]
        if is_admin and missing_roles:
            change = Change(
                f"key {existing_key.name}", f"has the new roles {' '.join(missing_roles)}"
            )
            return Edit(keys=[replace(existing_key, roles=ROLES)], changes=[change])
        return Edit()
    admin_key = Key(
        name=choose_admin_name(snapshot, sha256),
        sha256=sha256,
        roles=ROLES,
        scopes=("*", ACT_FOR_USERS),
        prefixes=("*",),
    )
    return create_key(snapshot, admin_key)


def migrate_admin_keys(snapshot: Snapshot) -> Edit:
    """Add the literal scope to the stored admin keys that had it through the wildcard."""
    migrated_keys = [migrate_key(key) for key in snapshot.keys.values()]
    changed_keys = [key for key in migrated_keys if key is not snapshot.keys[key.name]]
    changes = [
        Change(f"key {key.name}", f"has the new scope {ACT_FOR_USERS}") for key in changed_keys
    ]
    return Edit(keys=changed_keys, changes=changes)


def migrate_key(key: Key) -> Key:
    is_admin = (
        _ADMIN_NAME_PATTERN.fullmatch(key.name) and "operator" in key.roles and "*" in key.scopes
    )
    if not is_admin or key.revoked or ACT_FOR_USERS in key.scopes:
        return key
    return replace(key, scopes=(*key.scopes, ACT_FOR_USERS))


def provision_keys(snapshot: Snapshot, configured_keys: Sequence[Key]) -> Edit:
    """Create the `configured_keys` whose hash is not stored, so revoked keys stay revoked."""
    edits = [
        create_key(snapshot, key)
        for key in configured_keys
        if key.sha256 not in snapshot.keys_by_hash
    ]
    return Edit(
        keys=[key for edit in edits for key in edit.keys],
        changes=[change for edit in edits for change in edit.changes],
    )


def choose_admin_name(snapshot: Snapshot, sha256: str) -> str:
    return f"{ADMIN}-{sha256[:8]}" if ADMIN in snapshot.keys else ADMIN


def validate_key(key: Key) -> None:
    errors = []
    if not NAME_PATTERN.fullmatch(key.name):
        errors.append(f"name is {format_value(key.name)}; {NAME_RULE}")
    if key.tier and not NAME_PATTERN.fullmatch(key.tier):
        errors.append(f"tier is {format_value(key.tier)}; {NAME_RULE}")
    if not re.fullmatch("[0-9a-f]{64}", key.sha256):
        errors.append("sha256 must be 64 lower-case hex digits")
    if not key.roles or not set(key.roles) <= set(ROLES):
        errors.append(f"roles is {format_value(key.roles)}; choose among {', '.join(ROLES)}")
    if "caller" in key.roles and not key.scopes:
        errors.append(
            "scopes is empty, so the key could call no skill; specify a scope, such as 'order.*'"
        )
    if key.scopes and "caller" not in key.roles:
        errors.append("scopes require the role caller")
    if {"publisher", "executor"} & set(key.roles) and not key.prefixes:
        errors.append("prefixes is empty; specify a skill name prefix, or * for all")
    for field_name in ("scopes", "prefixes", "groups"):
        items = getattr(key, field_name)
        invalid_items = [
            item for item in items[:MAX_PATTERNS] if not _WILDCARD_PATTERN.fullmatch(item)
        ]
        if len(items) > MAX_PATTERNS:
            errors.append(f"{field_name} has {len(items)} items; the maximum is {MAX_PATTERNS}")
        elif invalid_items:
            errors.append(
                f"{field_name} has {format_value(invalid_items[0])}; "
                "each is one word, with * only at its end"
            )
    if errors:
        raise SkillwayError(Code.INVALID_REQUEST, "; ".join(errors))
