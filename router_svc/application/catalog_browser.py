"""Lists skills for people. Unlike an agent's listing, it includes those the key cannot call."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from router_svc.application.administration import PrefixQuery
from router_svc.catalog.snapshot import Skill
from router_svc.catalog.visibility import can_access
from router_svc.decisions.log import DecisionLog
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.context import RequestContext
from router_svc.resilience.statistics import RuntimeStatistics
from router_svc.routing.retrieval.search import Search
from router_svc.routing.selection import MIN_SCORE
from skillway.errors import SkillwayError
from skillway_common.api_keys import can_browse_skill
from skillway_common.decisions import MAX_PAGE_SIZE, Usage


class CatalogQuery(PrefixQuery):
    query: Annotated[str, Meta(max_length=1000)] = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 50
    cursor: str = ""


class CatalogEntry(msgspec.Struct, kw_only=True):
    name: str
    callable_name: str = msgspec.field(name="called")
    version: str
    state: str
    description: str
    owner: str | None
    effect: str
    scope: str
    can_call: bool = msgspec.field(name="may_call")
    cost_level: str | None
    tokens: int | None
    health: str
    usage: Usage | None
    """None while the decision log is unavailable."""


class CatalogPage(msgspec.Struct, omit_defaults=True):
    skills: list[CatalogEntry]
    total: int
    next_cursor: str | None = None


@dataclass(frozen=True)
class CatalogBrowser:
    search: Search
    decision_log: DecisionLog
    pipeline: CallPipeline
    statistics: RuntimeStatistics

    async def browse_skills(self, context: RequestContext, query: CatalogQuery) -> CatalogPage:
        skills = context.snapshot.catalog.skills

        def is_browsable(callable_name: str) -> bool:
            name = callable_name.partition("@")[0]
            return (
                name in skills
                and name.startswith(query.prefix)
                and can_browse_skill(context.key, name)
            )

        all_names = [
            name for name in sorted(skills) if skills[name].versions and is_browsable(name)
        ]
        words = query.query.casefold().split()
        if words:
            ranking = await self.search.rank_skills(query.query, is_browsable)
            semantic_matches = [
                candidate.skill.partition("@")[0]
                for candidate in ranking
                if candidate.score > MIN_SCORE
            ]
            literal_matches = [name for name in all_names if _has_words(skills[name], words)]
            common_matches = [name for name in semantic_matches if name in literal_matches]
            names = list(dict.fromkeys([*common_matches, *literal_matches, *semantic_matches]))
        else:
            names = [name for name in all_names if name > query.cursor]
        usage_by_skill = await self._get_usage_by_skill()
        page_names = names[: query.limit]
        has_next_page = len(names) > len(page_names) and not words
        return CatalogPage(
            skills=[
                self._build_entry(context, skills[name], usage_by_skill) for name in page_names
            ],
            total=len(all_names),
            next_cursor=page_names[-1] if has_next_page else None,
        )

    async def _get_usage_by_skill(self) -> dict[str, Usage] | None:
        """Return None while the decision log is unavailable."""
        with suppress(SkillwayError):
            return Usage.sum_by_skill(await self.decision_log.get_usage())
        return None

    def _build_entry(
        self, context: RequestContext, skill: Skill, usage_by_skill: dict[str, Usage] | None
    ) -> CatalogEntry:
        version = skill.display_version
        name = skill.record.name
        health = self.pipeline.get_unavailable_reason(version)
        if health is None:
            health = "failing" if self.statistics.is_failing(version) else "up"
        return CatalogEntry(
            name=name,
            callable_name=skill.callable_name,
            version=version.number,
            state=skill.record.releases[version.number].state,
            description=version.manifest.description,
            owner=version.manifest.owner,
            effect=version.effect,
            scope=version.scope,
            can_call=can_access(context.key, version),
            cost_level=version.manifest.policy.cost_level,
            tokens=self.statistics.estimate_response_tokens(version) or None,
            health=health,
            usage=None if usage_by_skill is None else usage_by_skill.get(name, Usage(name, "")),
        )


def _has_words(skill: Skill, words: list[str]) -> bool:
    """Return whether each of `words` occurs in the name, description, owner or keywords."""
    manifest = skill.display_version.manifest
    fields = (
        manifest.skill_name,
        manifest.description,
        manifest.owner or "",
        *manifest.intent.keywords,
    )
    text = " ".join(fields).casefold()
    return all(word in text for word in words)
