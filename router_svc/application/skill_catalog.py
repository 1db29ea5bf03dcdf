"""Lists, searches and describes the skills that a caller may access."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from router_svc.application.routing_types import MAX_TEXT_CHARACTERS
from router_svc.catalog import versions, visibility
from router_svc.catalog.snapshot import Version
from router_svc.catalog.tool_definitions import MAX_EXAMPLES
from router_svc.pipeline.context import RequestContext
from router_svc.resilience.statistics import RuntimeStatistics
from router_svc.routing import explanation
from router_svc.routing.retrieval.search import Search
from router_svc.routing.selection import MAX_CANDIDATES
from skillway.errors import truncate_text
from skillway_common.decisions import ScoredCandidate

MAX_PAGE_SIZE = 1000


class SkillQuery(msgspec.Struct, forbid_unknown_fields=True):
    query: str = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 50
    cursor: str = ""
    prefix: str = ""


class VersionPage(NamedTuple):
    versions: dict[str, Version]
    """The version that the caller would get, by the name to call."""
    next_cursor: str | None


class SkillSummary(msgspec.Struct, omit_defaults=True):
    name: str
    version: str
    effect: str
    description: str


class SkillList(msgspec.Struct, omit_defaults=True):
    skills: list[SkillSummary]
    next_cursor: str | None = None


class SkillDescription(SkillSummary):
    input_schema: dict[str, Any]
    deprecated: bool = False
    suggestion: str | None = None
    examples: Any = None
    tokens: int = 0
    is_asynchronous: bool = msgspec.field(default=False, name="async")
    output_schema: dict[str, Any] | None = None


class SkillCatalog:
    def __init__(self, search: Search, statistics: RuntimeStatistics) -> None:
        self._search = search
        self._statistics = statistics

    async def list_skills(self, context: RequestContext, query: SkillQuery) -> SkillList:
        page = await self.find_versions(context, query)
        summaries = [
            SkillSummary(name, version.number, version.effect, version.manifest.description)
            for name, version in page.versions.items()
        ]
        return SkillList(summaries, page.next_cursor)

    async def find_versions(self, context: RequestContext, query: SkillQuery) -> VersionPage:
        """Return the best matches for `query.query`, or else one page of all skills by name."""
        next_cursor = None
        if query.query.strip():
            names = await self._search_names(context, query)
        else:
            accessible_names = iter_accessible_names(context, query.prefix)
            remaining_names = (name for name in accessible_names if name > query.cursor)
            names = list(itertools.islice(remaining_names, query.limit))
            if next(remaining_names, None):
                next_cursor = names[-1]
        return VersionPage(
            {name: _get_offered_version(context, name) for name in names}, next_cursor
        )

    def describe_skill(self, context: RequestContext, name: str) -> SkillDescription:
        catalog = context.snapshot.catalog
        name = catalog.resolve_alias(name)
        version = resolve_version(context, name)
        skill = catalog.skills[version.name]
        manifest = version.manifest
        suggestion = versions.get_deprecation_advice(catalog, context.key, skill, version.number)
        return SkillDescription(
            name=name,
            version=version.number,
            effect=version.effect,
            description=manifest.description,
            input_schema=version.public_schema,
            deprecated=suggestion is not None,
            suggestion=suggestion,
            examples=manifest.intent.annotated_examples[:MAX_EXAMPLES] or None,
            tokens=self._statistics.estimate_response_tokens(version),
            is_asynchronous=manifest.policy.asynchronous,
            output_schema=manifest.output_schema or None,
        )

    async def _search_names(self, context: RequestContext, query: SkillQuery) -> list[str]:
        text = query.query.strip()
        decision = context.decision
        catalog = context.snapshot.catalog
        is_accessible = partial(is_skill_accessible, context, query.prefix)
        decision.kind = "search"
        explanation.record_text(decision, catalog, truncate_text(text, MAX_TEXT_CHARACTERS))
        ranking = await self._search.rank_skills(text, is_accessible)
        matches = [candidate for candidate in ranking if candidate.score > 0]
        decision.candidates = [
            ScoredCandidate(match.skill, round(match.score, 3)) for match in matches
        ]
        if catalog.has_sensitive_skill and not catalog.has_unlisted_sensitive_skill:
            # The text may be meant for a sensitive skill that this caller cannot access.
            full_ranking = await self._search.rank_skills(text)
            nearest_names = [candidate.skill for candidate in full_ranking if candidate.score > 0]
            explanation.update_redaction(decision, catalog, nearest_names[:MAX_CANDIDATES])
        exact_names = [text] if is_accessible(text) else []
        names = dict.fromkeys([*exact_names, *(match.skill for match in matches)])
        return list(names)[: query.limit]


def resolve_version(context: RequestContext, name: str) -> Version:
    """Return the version that a call to the skill or alias `name` gets, or raise its error."""
    catalog = context.snapshot.catalog
    name = catalog.resolve_alias(name)
    visibility.find_skill(catalog, context.key, name)
    return versions.select_version(catalog, name, None, context.key, context.caller)


def iter_accessible_names(context: RequestContext, prefix: str) -> Iterator[str]:
    return filter(
        partial(is_skill_accessible, context, prefix), context.snapshot.catalog.listed_versions
    )


def is_skill_accessible(context: RequestContext, prefix: str, name: str) -> bool:
    version = context.snapshot.catalog.listed_versions.get(name)
    return (
        version is not None
        and name.startswith(prefix)
        and visibility.can_access(context.key, version)
    )


def _get_offered_version(context: RequestContext, name: str) -> Version:
    catalog = context.snapshot.catalog
    stable_version = catalog.listed_versions[name]
    skill = catalog.skills[stable_version.name]
    return versions.get_offered_version(skill, context.key, context.caller) or stable_version
