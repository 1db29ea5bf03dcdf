"""Collects the inputs of a routing decision. The decision itself does no I/O."""

from dataclasses import replace
from functools import partial

from router_svc.application.routing_types import RouteRequest
from router_svc.catalog.snapshot import Snapshot
from router_svc.config import Config
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.language.dates import get_local_time
from router_svc.routing.llm_fallback import LlmFallback
from router_svc.routing.result import RoutingResult
from router_svc.routing.retrieval.query_rewrite import retrieve_candidates
from router_svc.routing.retrieval.search import Search
from skillway_common.resources import Emergency


class EmergencySwitch:
    """The registry's emergency setting, unless an operator has overridden it on this router."""

    def __init__(self) -> None:
        self._local_setting: Emergency | None = None
        self._overridden_setting: Emergency | None = None

    def set_local_emergency(self, setting: Emergency, snapshot: Snapshot) -> None:
        """Use `setting` until the registry's setting differs from the one in `snapshot`."""
        self._local_setting = setting
        self._overridden_setting = snapshot.emergency

    def get_emergency(self, snapshot: Snapshot) -> Emergency:
        if self._local_setting and self._overridden_setting != snapshot.emergency:
            self._local_setting = None
        return self._local_setting or snapshot.emergency


class InputCollector:
    def __init__(
        self,
        *,
        search: Search,
        pipeline: CallPipeline,
        quotas: CallerQuotas,
        emergency_switch: EmergencySwitch,
        llm_fallback: LlmFallback | None,
        config: Config,
    ) -> None:
        self._search = search
        self._pipeline = pipeline
        self._quotas = quotas
        self._emergency_switch = emergency_switch
        self._llm_fallback = llm_fallback
        self._config = config

    async def collect_inputs(self, context: RequestContext, request: RouteRequest) -> RoutingInputs:
        catalog = context.snapshot.catalog
        emergency = self._emergency_switch.get_emergency(context.snapshot)
        ranking = []
        # An emergency redirect or handoff must work even when retrieval is what has failed.
        if request.text.strip() and emergency.mode in ("off", "keywords"):
            rank_skills = partial(
                self._search.rank_skills, by_keywords=emergency.mode == "keywords"
            )
            ranking = await retrieve_candidates(
                rank_skills, catalog, request.text, self._search.vectors.word_vectors
            )
        listed_versions = catalog.listed_versions
        names = [candidate.skill for candidate in ranking if candidate.skill in listed_versions]
        recent_skills, is_budget_low = await self._quotas.get_history(
            context, request.conversation_id, names
        )
        unavailable_skills = {
            name for name in names if self._pipeline.get_unavailable_reason(listed_versions[name])
        }
        return RoutingInputs(
            key=context.key,
            caller=context.caller,
            ranking=ranking,
            now=context.received_at,
            context=request.context,
            recent_skills=recent_skills,
            unavailable_skills=unavailable_skills,
            is_budget_low=is_budget_low,
            pins=self._config.pins,
            emergency=emergency,
            min_confidence=self._config.min_confidence,
        )

    async def add_suggestion(
        self, context: RequestContext, text: str, inputs: RoutingInputs, result: RoutingResult
    ) -> RoutingInputs | None:
        """Return `inputs` with the chat model's suggestion, or None if it adds nothing."""
        if not self._llm_fallback or inputs.emergency.mode != "off":
            return None
        today = get_local_time(inputs.now, inputs.context.get("timezone")).date()
        listed_versions = context.snapshot.catalog.listed_versions
        suggestion = await self._llm_fallback.get_suggestion(
            text, str(today), result, listed_versions
        )
        return replace(inputs, suggestion=suggestion) if suggestion else None
