"""The operations for auditors, publishers and operators: the log, evaluation and emergencies."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from router_svc.application.input_collector import EmergencySwitch
from router_svc.decisions.log import DecisionLog
from router_svc.evaluation import misroute_detector
from router_svc.evaluation.regressions import Proposal, RegressionChecker
from router_svc.pipeline.context import RequestContext
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.messages import Message
from skillway_common.api_keys import can_browse_skill
from skillway_common.decisions import MAX_REPLAYED_DECISIONS, Decision, DecisionFilter, Usage
from skillway_common.resources import Emergency

log = logging.getLogger(__name__)


class ReplayRequest(Proposal):
    select: DecisionFilter = msgspec.field(default_factory=DecisionFilter)
    limit: Annotated[int, Meta(ge=1, le=MAX_REPLAYED_DECISIONS)] = 1000


class PrefixQuery(msgspec.Struct, forbid_unknown_fields=True):
    prefix: str = ""


class DecisionPage(msgspec.Struct, omit_defaults=True):
    decisions: list[msgspec.Raw]
    next_cursor: int | None = None


class UsageReport(msgspec.Struct):
    usage: list[Usage]


class EmergencyStatus(msgspec.Struct):
    mode: str
    skill: str | None


@dataclass(frozen=True)
class Administration:
    """The transport must check the key's role before it calls an operation."""

    decision_log: DecisionLog
    regression_checker: RegressionChecker
    emergency_switch: EmergencySwitch

    async def list_decisions(self, context: RequestContext, query: DecisionFilter) -> DecisionPage:
        encoded_decisions, next_cursor = await self.decision_log.read_page(query)
        return DecisionPage(list(map(msgspec.Raw, encoded_decisions)), next_cursor or None)

    async def find_misroutes(self, context: RequestContext, query: DecisionFilter) -> object:
        return await misroute_detector.find_misroutes(self.decision_log, query)

    async def get_usage(self, context: RequestContext, query: PrefixQuery) -> UsageReport:
        return UsageReport(
            [
                usage
                for usage in await self.decision_log.get_usage()
                if usage.skill.startswith(query.prefix)
                and can_browse_skill(context.key, usage.skill)
            ]
        )

    async def replay_decisions(self, context: RequestContext, request: ReplayRequest) -> object:
        pages = self.decision_log.iter_pages(replace(request.select, kind="route"))
        decisions = await _take_decisions(pages, request.limit)
        return await self.regression_checker.replay_decisions(
            context.snapshot.catalog, request, decisions
        )

    async def find_regressions(self, context: RequestContext, proposal: Proposal) -> object:
        return await self.regression_checker.find_regressions(
            context.key, context.snapshot.catalog, proposal
        )

    async def set_emergency(self, context: RequestContext, setting: Emergency) -> EmergencyStatus:
        """Apply `setting` to this router only, which works without a registry."""
        if setting.skill and setting.skill not in context.snapshot.catalog.skills:
            message = Message("skill.not_found", name=truncate_text(setting.skill), suggestion="")
            raise SkillwayError(Code.SKILL_NOT_FOUND, message)
        log.warning(
            "%s switched this router to %s %s", context.key.name, setting.mode, setting.skill
        )
        self.emergency_switch.set_local_emergency(setting, context.snapshot)
        return EmergencyStatus(setting.mode, setting.skill)


async def _take_decisions(pages: AsyncGenerator[list[Decision]], limit: int) -> list[Decision]:
    """Return the first `limit` decisions of `pages`, and close the generator."""
    decisions: list[Decision] = []
    async with aclosing(pages):
        async for page in pages:
            decisions += page
            if len(decisions) >= limit:
                break
    return decisions[:limit]
