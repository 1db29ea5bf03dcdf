"""Routes logged sentences again with their recorded inputs, without calling any skill."""

from collections.abc import Sequence
from typing import Any

import msgspec

from router_svc.catalog.snapshot import Catalog, Snapshot
from router_svc.config import Config
from router_svc.evaluation.predictions import retrieve_from_index
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.binding import add_defaults
from router_svc.routing.decide import decide_route
from router_svc.routing.inputs import RoutingInputs, Suggestion
from router_svc.routing.result import Sentence
from router_svc.routing.retrieval.index import Candidate
from router_svc.routing.retrieval.search import Search
from skillway.errors import SkillwayError
from skillway_common.api_keys import Key
from skillway_common.decisions import Decision, RecordedRoutingInputs
from skillway_common.resources import Emergency


class ReplayResult(msgspec.Struct):
    outcome: str | None
    """The routing outcome, or the error code."""
    skill: str | None
    arguments: dict[str, Any]
    confidence: float | None


async def replay_decisions(
    catalog: Catalog,
    decisions: Sequence[Decision],
    search: Search,
    models: ArgumentModels,
    config: Config,
) -> dict[str, Any]:
    """Route `decisions` again on `catalog`, and report those whose result changes.

    Replies to questions are skipped, and so are sentences that were redacted or truncated.
    """
    snapshot = Snapshot(catalog=catalog)
    index = await search.build_index(catalog)
    rankings: dict[tuple[str, bool], list[Candidate]] = {}
    changes = []
    replayed_count = 0
    for decision in decisions:
        if (
            not (decision.text and decision.routing_inputs)
            or decision.altered
            or decision.previous_decision_id
        ):
            continue
        query_key = decision.text, decision.routing_inputs.emergency == Emergency("keywords")
        if query_key not in rankings:
            rankings[query_key] = await retrieve_from_index(search, index, catalog, *query_key)
        logged_result = _get_logged_result(decision, decision.routing_inputs)
        new_result = await _replay_decision(
            snapshot, decision, rankings[query_key], models=models, config=config
        )
        replayed_count += 1
        if _get_comparison_key(catalog, logged_result) != _get_comparison_key(catalog, new_result):
            changes.append(
                {
                    "id": decision.id,
                    "text": decision.text,
                    "before": logged_result,
                    "after": new_result,
                }
            )
    return {
        "replayed": replayed_count,
        "skipped": len(decisions) - replayed_count,
        "changes": changes,
    }


def _get_logged_result(decision: Decision, recorded_inputs: RecordedRoutingInputs) -> ReplayResult:
    arguments = (recorded_inputs.skill and decision.arguments) or {}
    return ReplayResult(
        recorded_inputs.outcome or decision.error,
        recorded_inputs.skill,
        arguments,
        decision.confidence,
    )


async def _replay_decision(
    snapshot: Snapshot,
    decision: Decision,
    ranking: list[Candidate],
    *,
    models: ArgumentModels,
    config: Config,
) -> ReplayResult:
    recorded_inputs = decision.routing_inputs
    caller = decision.caller
    assert recorded_inputs
    assert caller
    inputs = RoutingInputs(
        key=Key(
            caller.client,
            "",
            ("caller",),
            recorded_inputs.scopes,
            grants=recorded_inputs.grants,
            denied_skills=recorded_inputs.denied_skills,
        ),
        caller=caller,
        ranking=ranking,
        now=decision.started_at,
        context=recorded_inputs.context or {},
        recent_skills=recorded_inputs.recent_skills,
        unavailable_skills=recorded_inputs.unavailable_skills,
        is_budget_low=recorded_inputs.is_budget_tight,
        pins=config.pins,
        emergency=recorded_inputs.emergency or Emergency(),
        min_confidence=config.min_confidence,
        suggestion=msgspec.convert(recorded_inputs.suggestion or {}, Suggestion),
    )
    sentence = Sentence(
        decision.text or "", recorded_inputs.arguments or {}, recorded_inputs.version
    )
    try:
        result = await decide_route(snapshot, sentence, inputs, models)
    except SkillwayError as error:
        return ReplayResult(error.code.name, None, {}, None)
    return ReplayResult(result.outcome, result.skill, result.arguments, round(result.confidence, 2))


def _get_comparison_key(catalog: Catalog, result: ReplayResult) -> object:
    """Return the outcome, skill name and arguments of `result`, for comparison.

    The confidence, the version suffix and explicit default values do not affect the call, so they
    are ignored.
    """
    name = (result.skill or "").partition("@")[0]
    skill = catalog.skills.get(name)
    version = skill and skill.stable
    arguments = add_defaults(version, result.arguments) if version else result.arguments
    return result.outcome, name, arguments
