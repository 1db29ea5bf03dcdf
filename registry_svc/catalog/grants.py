"""Plans access requests for a skill's scope, and the owners' decisions on them.

A grant applies only to the requested skill. Scopes are shared and freely named, so a scope-wide
grant would let an owner grant access to another team's skills by naming their scope in a manifest.
"""

from typing import Literal

from msgspec.structs import replace

from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.model import Manifest
from skillway_common.api_keys import (
    AccessRequest,
    Key,
    can_browse_skill,
    can_publish_skill,
    has_scope,
)

MAX_REASON_CHARACTERS = 300
MAX_PENDING_REQUESTS = 50
"""The limit on a key's pending requests, and on the rejected requests that are retained."""
MAX_GRANTS = 500


def plan_access_request(
    snapshot: Snapshot, requester: Key, key_name: str, skill_name: str, reason: str, now: int
) -> Edit:
    if key_name != requester.name and not can_browse_skill(requester, skill_name):
        message = f"The key {requester.name} may request access only for itself."
        raise SkillwayError(Code.FORBIDDEN, message, "Omit --key, or use a viewer's key.")
    key = _get_valid_caller_key(snapshot, key_name)
    manifest = _get_active_manifest(snapshot, skill_name)
    edit = Edit(
        notes=_build_dependency_notes(snapshot, key, manifest)
        if can_browse_skill(requester, skill_name)
        else []
    )
    if has_scope(key, manifest.scope, skill_name):
        edit.notes.insert(0, f"{key.name} may call {skill_name} already.")
        return edit
    existing_request = key.requests.get(skill_name)
    if existing_request and existing_request.state == "asked":
        edit.notes.insert(
            0,
            f"{existing_request.requested_by} already has a pending request for {skill_name}.",
        )
        return edit
    if (
        sum(stored_request.state == "asked" for stored_request in key.requests.values())
        >= MAX_PENDING_REQUESTS
    ):
        message = f"{key.name} has {MAX_PENDING_REQUESTS} pending requests, which is the maximum."
        raise SkillwayError(
            Code.CONFLICT, message, "Ask the skill owners to approve or reject some requests first."
        )
    request = AccessRequest(
        state="asked",
        scope=manifest.scope,
        requested_by=requester.name,
        reason=_validate_reason(reason),
        updated_at=now,
    )
    edit.keys = [_apply_request(key, skill_name, request)]
    edit.changes = [Change(f"key {key.name}", f"asks for {manifest.scope} on {skill_name}")]
    return edit


def plan_access_decision(
    snapshot: Snapshot,
    owner: Key,
    key_name: str,
    skill_name: str,
    is_approved: bool,
    reason: str,
    now: int,
) -> Edit:
    """Plan the decision of `owner` on an access request. A rejection also revokes a grant."""
    if not can_decide_request(snapshot, owner, skill_name):
        raise SkillwayError(
            Code.FORBIDDEN,
            f"The key {owner.name} does not own {truncate_text(skill_name)}.",
            "Use the key of the skill's owner, its publisher or an operator.",
        )
    key = snapshot.keys.get(key_name)
    request = key.requests.get(skill_name) if key else None
    if not (key and request):
        message = (
            f"{truncate_text(key_name)} has not requested access to {truncate_text(skill_name)}."
        )
        raise SkillwayError(Code.NOT_FOUND, message, "See `skillway access list`.")
    scope = _get_active_manifest(snapshot, skill_name).scope if is_approved else request.scope
    if (
        is_approved
        and len(_get_valid_caller_key(snapshot, key_name).grants.keys() - {skill_name})
        >= MAX_GRANTS
    ):
        message = f"{key.name} has {MAX_GRANTS} grants, which is the maximum."
        raise SkillwayError(
            Code.CONFLICT, message, "Ask an operator to create a key with the required scopes."
        )
    state: Literal["granted", "refused"] = "granted" if is_approved else "refused"
    if (request.state, request.scope) == (state, scope):
        return Edit()
    decided_request = replace(
        request,
        state=state,
        scope=scope,
        updated_at=now,
        decided_by=owner.name,
        decision_reason=_validate_reason(reason),
    )
    change = Change(f"key {key.name}", f"is {state} {scope} on {skill_name}")
    return Edit(keys=[_apply_request(key, skill_name, decided_request)], changes=[change])


def can_decide_request(snapshot: Snapshot, key: Key, skill_name: str) -> bool:
    record = snapshot.skills.get(skill_name)
    if can_publish_skill(key, skill_name):
        return True
    return bool(
        record
        and record.stable_version
        and snapshot.get_manifest(record.releases[record.stable_version]).owner == key.name
    )


def can_read_request(key: Key, grantee: Key, request: AccessRequest) -> bool:
    """Return whether `key` is the grantee, the requester or an auditor.

    A key that can decide `request` can also read it; the caller checks that separately.
    """
    return key.name in (grantee.name, request.requested_by) or "auditor" in key.roles


def is_grant_obsolete(snapshot: Snapshot, skill_name: str, request: AccessRequest) -> bool:
    record = snapshot.skills.get(skill_name)
    served_scopes = (
        [
            record.releases[version].scope
            for version in record.get_versions_in_state("active", "deprecated")
        ]
        if record
        else []
    )
    return request.state == "granted" and request.scope not in served_scopes


def _apply_request(key: Key, skill_name: str, request: AccessRequest) -> Key:
    requests = {
        name: stored_request for name, stored_request in key.requests.items() if name != skill_name
    } | {skill_name: request}
    for name in [
        name for name, stored_request in requests.items() if stored_request.state == "refused"
    ][:-MAX_PENDING_REQUESTS]:
        del requests[name]
    grants = dict(key.grants)
    # Retain earlier scopes, because an older contract may still require them.
    if request.state == "granted":
        grants[skill_name] = tuple(dict.fromkeys([*grants.get(skill_name, ()), request.scope]))
    elif request.state == "refused":
        grants.pop(skill_name, None)
    return replace(key, requests=requests, grants=grants)


def _get_valid_caller_key(snapshot: Snapshot, name: str) -> Key:
    key = snapshot.keys.get(name)
    if not key or key.revoked or key.is_expired or "caller" not in key.roles:
        message = f"No valid key with the role caller is named {truncate_text(name)}."
        raise SkillwayError(
            Code.NOT_FOUND, message, "Specify the name of the key that your agent uses."
        )
    return key


def _get_active_manifest(snapshot: Snapshot, skill_name: str) -> Manifest:
    """Return the manifest of the stable version of `skill_name`.

    The error suggests no similar names, because the requester may not be authorized to see them.
    """
    record = snapshot.skills.get(skill_name)
    if not (record and record.stable_version):
        message = f"No active skill is named {truncate_text(skill_name)}."
        raise SkillwayError(Code.NOT_FOUND, message, "Specify the skill name without a version.")
    return snapshot.get_manifest(record.releases[record.stable_version])


def _build_dependency_notes(snapshot: Snapshot, key: Key, manifest: Manifest) -> list[str]:
    precondition = manifest.policy.precondition
    called_skills = [
        *(step.skill for step in manifest.steps),
        *([precondition.skill] if precondition else ()),
    ]
    records = filter(
        None,
        (
            snapshot.skills.get(reference.partition("@")[0])
            for reference in dict.fromkeys(called_skills)
        ),
    )
    return [
        f"{manifest.skill_name} calls {record.name} as its caller, so request access to both."
        for record in records
        if record.stable_version
        and not has_scope(key, record.releases[record.stable_version].scope, record.name)
    ]


def _validate_reason(reason: str) -> str:
    if len(reason) > MAX_REASON_CHARACTERS:
        message = (
            f"The reason has {len(reason)} characters; the maximum is {MAX_REASON_CHARACTERS}."
        )
        raise SkillwayError(Code.INVALID_REQUEST, message)
    return reason
