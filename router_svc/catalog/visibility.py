"""Decides which skills a caller can access, for listing, search, routing, hints and calls."""

from itertools import islice

from router_svc.catalog.snapshot import Catalog, Skill, Version
from skillway.errors import (
    Code,
    SkillwayError,
    find_similar_words,
    format_suggestion,
    truncate_text,
)
from skillway.messages import Message
from skillway_common.api_keys import Key, can_publish_skill, has_scope, matches_any_pattern
from skillway_common.resources import Release

MAX_SUGGESTIONS = 3


def can_access(key: Key, version: Version) -> bool:
    is_denied = key.denied_skills and matches_any_pattern(key.denied_skills, version.name)
    return not is_denied and has_scope(key, version.scope, version.name)


def can_access_draft(key: Key, draft: Version) -> bool:
    """Return whether `key` can publish `draft`, or is its owner and can access it."""
    return can_publish_skill(key, draft.name) or (
        key.name == draft.manifest.owner and can_access(key, draft)
    )


def make_forbidden_error(name: str, version: Version | Release) -> SkillwayError:
    return SkillwayError(
        Code.FORBIDDEN, Message("skill.missing_scope", name=name, scope=version.scope)
    )


def find_skill(catalog: Catalog, key: Key, requested_name: str) -> Skill:
    """Return the skill for `requested_name`, or raise if `key` can access none of its versions."""
    name = requested_name.partition("@")[0]
    if key.denied_skills and matches_any_pattern(key.denied_skills, name):
        raise SkillwayError(
            Code.FORBIDDEN, Message("skill.denied_by_rule", name=truncate_text(name))
        )
    skill = catalog.skills.get(name)
    if skill and skill.stable and can_access(key, skill.stable):
        return skill
    if skill:
        served_releases = [
            release for release in skill.record.releases.values() if release.activation_order
        ]
        drafts = (
            skill.versions[version] for version in skill.record.get_versions_in_state("draft")
        )
        is_in_scope = any(has_scope(key, release.scope, name) for release in served_releases)
        if is_in_scope or any(can_access_draft(key, draft) for draft in drafts):
            return skill
        if served_releases:
            raise make_forbidden_error(skill.record.name, skill.stable or served_releases[-1])
    listed_versions = catalog.listed_versions
    similar_names = (
        name
        for name in find_similar_words(requested_name, listed_versions, None)
        if can_access(key, listed_versions[name])
    )
    hint = format_suggestion(
        requested_name, islice(similar_names, MAX_SUGGESTIONS), MAX_SUGGESTIONS
    )
    raise SkillwayError(
        Code.SKILL_NOT_FOUND,
        Message("skill.not_found", name=truncate_text(requested_name), suggestion=hint),
    )
