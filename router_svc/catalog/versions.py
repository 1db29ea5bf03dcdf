"""Selects the version of a skill that takes a call. No call crosses to another contract."""

from router_svc.catalog import visibility
from router_svc.catalog.snapshot import Catalog, Skill, Version
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.messages import Message, join_messages
from skillway_common.api_keys import Key, has_scope


def select_version(
    catalog: Catalog, called_name: str, requested_number: str | None, key: Key, caller: Caller
) -> Version:
    """Return the version for `called_name`, which is `name`, `name@major` or `name@version`.

    The caller must have authorized the name with `visibility.find_skill`.
    """
    name, _, suffix = called_name.partition("@")
    skill = catalog.skills[name]
    number = _resolve_number(skill, suffix, requested_number, key, caller)
    release = skill.record.releases.get(number)
    version = skill.versions.get(number)
    if (
        release
        and version
        and release.state == "draft"
        and visibility.can_access_draft(key, version)
    ):
        if number in (requested_number, suffix):
            return version
        raise SkillwayError(
            Code.SKILL_NOT_FOUND,
            Message("skill.is_draft", ref=version.ref),
            Message("skill.is_draft_next_step", ref=version.ref),
        )
    if not (release and release.activation_order):
        qualifier = requested_number or suffix
        raise SkillwayError(
            Code.SKILL_NOT_FOUND,
            Message(
                "skill.no_version", ref=truncate_text(f"{name}@{qualifier}" if qualifier else name)
            ),
            _suggest_successor(catalog, key, skill.callable_name, {}),
        )
    if not has_scope(key, release.scope, name):
        raise visibility.make_forbidden_error(name, release)
    if version is None or release.state == "draining":
        message = Message("skill.retired", ref=f"{name}@{number}", state=release.state)
        successor = release.successor or skill.callable_name
        next_step = _suggest_successor(catalog, key, successor, release.renames)
        raise SkillwayError(Code.SKILL_RETIRED, message, next_step)
    return version


def get_offered_version(skill: Skill, key: Key, caller: Caller) -> Version | None:
    """Return the canary if `caller` is in its rollout, and otherwise the stable version."""
    rollout = skill.record.rollout
    if rollout:
        # A caller stays in a growing rollout, and each rollout starts with different callers.
        bucket = int(derive_private_id(caller, f"{skill.record.name}@{rollout.version}"), 16) % 100
        is_in_group = any(group in key.groups for group in rollout.groups)
        canary = skill.versions[rollout.version]
        if (bucket < rollout.percent or is_in_group) and visibility.can_access(key, canary):
            return canary
    return skill.stable


def get_deprecation_advice(catalog: Catalog, key: Key, skill: Skill, number: str) -> str | None:
    """Return what to call instead if version `number` is deprecated, and otherwise None."""
    release = skill.record.releases.get(number)
    if release is None or release.state != "deprecated":
        return None
    successor = release.successor or skill.callable_name
    return _suggest_successor(catalog, key, successor, release.renames)


def _suggest_successor(catalog: Catalog, key: Key, successor: str, renames: dict[str, str]) -> str:
    """Return a next step that names `successor`, if `key` may access that skill."""
    skill = catalog.skills.get(successor.partition("@")[0])
    if not (skill and skill.stable and visibility.can_access(key, skill.stable)):
        return Code.SKILL_RETIRED.next_step
    next_step = Message("skill.successor", name=skill.callable_name, version=skill.stable.number)
    if not renames:
        return next_step
    rename_texts = [Message("skill.rename", old=old, new=new) for old, new in renames.items()]
    renames_message = Message("skill.renames", renames=join_messages(rename_texts, ", "))
    return join_messages([next_step, renames_message], " ")


def _resolve_number(
    skill: Skill, suffix: str, requested_number: str | None, key: Key, caller: Caller
) -> str:
    """Return the version number that `suffix` and `requested_number` select, in any state."""
    releases = skill.record.releases
    contract = skill.contracts.get(suffix)
    if requested_number:
        release = releases.get(requested_number)
        is_in_contract = release is not None and release.contract == contract
        if suffix not in ("", requested_number) and not is_in_contract:
            message = Message(
                "skill.version_conflict",
                version=truncate_text(requested_number),
                ref=f"{skill.record.name}@{truncate_text(suffix)}",
            )
            next_step = Message("skill.version_conflict_next_step")
            raise SkillwayError(Code.INVALID_REQUEST, message, next_step)
        return requested_number
    if contract is None:
        return suffix
    serving_number = skill.version_by_contract.get(contract)
    if serving_number:
        is_active = releases[serving_number].state == "active"
        version = get_offered_version(skill, key, caller) if is_active else None
        return version.number if version else serving_number
    numbers = [number for number, release in releases.items() if release.contract == contract]
    return max(reversed(numbers), key=lambda number: releases[number].activation_order, default="")
