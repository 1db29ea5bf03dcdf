"""Selects among the skills that serve the same intent. All functions here are pure."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from router_svc.catalog.snapshot import Catalog, Version
from router_svc.catalog.visibility import can_access
from router_svc.routing import write_guard
from router_svc.routing.confidence import compute_confidence
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.language.actions import get_actions
from router_svc.routing.retrieval.index import Candidate
from skillway.errors import truncate_text
from skillway.manifest import conditions
from skillway.manifest.routes import Condition, Fallback, Route
from skillway_common.api_keys import has_scope, matches_any_pattern

RECENT_BONUS = 0.05

_COST_LEVELS = (None, "low", "medium", "high")


class PolicyResult(NamedTuple):
    skill: str | None
    """None if the best candidate and all its peers are inaccessible or fail a route condition."""
    confidence: float
    fallback: Fallback | None = None


def get_forced_skill(inputs: RoutingInputs, text: str) -> str | None:
    """Return the skill or "handoff" that the emergency switch or a pin forces, or None."""
    if inputs.emergency.mode == "handoff":
        return "handoff"
    pinned_skills = (
        pin.to
        for pin in inputs.pins
        if not _find_failed_condition(pin.when, skill="", inputs=inputs, text=text, confidence=1.0)
    )
    return inputs.emergency.skill or next(pinned_skills, None)


def adjust_ranking(
    catalog: Catalog, inputs: RoutingInputs, forced_skill: str | None
) -> Sequence[Candidate]:
    """Return the listed candidates by descending score, with a bonus for recently used skills.

    If `forced_skill` is set, it is the only candidate.
    """
    if forced_skill:
        skill = catalog.skills.get(forced_skill)
        return [Candidate(skill.callable_name, 1.0, "operator")] if skill and skill.stable else []
    context_actions = inputs.context.get("recent_actions")
    recent_actions = context_actions if isinstance(context_actions, list) else ()
    boosted = (
        candidate._replace(score=candidate.score + RECENT_BONUS)
        if candidate.skill in inputs.recent_skills or candidate.skill in recent_actions
        else candidate
        for candidate in inputs.ranking
        if candidate.score > 0 and candidate.skill in catalog.listed_versions
    )
    return sorted(boosted, key=lambda candidate: -candidate.score)


def apply_policy(
    catalog: Catalog, ranking: Sequence[Candidate], inputs: RoutingInputs, text: str
) -> PolicyResult:
    """Select the best candidate or one of its peers, or else its route's fallback.

    Only a peer may replace the best candidate, since any other candidate performs a different
    action.
    """
    if not ranking:
        return PolicyResult(None, 0.0)
    listed_versions = catalog.listed_versions
    best = ranking[0]
    best_version = listed_versions[best.skill]
    write_features = None
    if best_version.effect != "read" and not best.is_reranked:
        write_features = write_guard.compute_write_features(text, best_version.manifest)

    def get_route(name: str) -> Route:
        return catalog.skills[listed_versions[name].name].record.route or Route(name)

    peers = [
        best,
        *(candidate for candidate in ranking[1:] if _is_peer(listed_versions, best, candidate)),
    ]
    # If no route, access rule or budget distinguishes the peers, they lower the confidence.
    if (
        all(
            get_route(peer.skill) == Route(peer.skill)
            and _is_skill_eligible(listed_versions, peer.skill, inputs)
            for peer in peers
        )
        and not inputs.is_budget_low
    ):
        return PolicyResult(best.skill, compute_confidence(best, ranking[1:], write_features))
    if best.is_reranked:  # Peers share one intent's probability.
        best = best._replace(score=sum(peer.score for peer in peers))
        peers[0] = best
    confidence = compute_confidence(
        best, [candidate for candidate in ranking if candidate not in peers], write_features
    )
    allowed_skills = [
        peer.skill
        for peer in peers
        if not get_filter_reason(catalog, peer.skill, inputs, text, confidence)
    ]

    def get_preference(name: str) -> tuple[int, int]:
        cost_rank = _COST_LEVELS.index(listed_versions[name].manifest.policy.cost_level)
        return -cost_rank if inputs.is_budget_low else 0, get_route(name).priority

    available_skills = [name for name in allowed_skills if name not in inputs.unavailable_skills]
    if available_skills:
        return PolicyResult(max(available_skills, key=get_preference), confidence)
    fallback = get_route(best.skill).fallback
    if fallback and can_access(inputs.key, listed_versions[best.skill]):
        return PolicyResult(None, confidence, fallback)
    # If the skill is unavailable, the call reports the reason.
    return PolicyResult(allowed_skills[0] if allowed_skills else None, confidence)


def can_offer_skill(catalog: Catalog, name: str, inputs: RoutingInputs, text: str) -> bool:
    """Return whether the route of skill `name` allows it to be offered as an option.

    The conditions are checked with a confidence of 1, since the user selects the option explicitly.
    """
    return not _find_failed_route_condition(catalog, name, inputs, text, confidence=1.0)


def find_context_condition(
    catalog: Catalog, name: str, inputs: RoutingInputs, text: str
) -> Condition | None:
    """Return the route's failing condition if it tests one key of the request's context."""
    condition = _find_failed_route_condition(catalog, name, inputs, text, confidence=1.0)
    return condition if condition and condition.key else None


def get_filter_reason(
    catalog: Catalog, name: str, inputs: RoutingInputs, text: str, confidence: float
) -> str | None:
    """Return why skill `name` cannot serve `text`, or None if it can."""
    version = catalog.listed_versions[name]
    if not can_access(inputs.key, version):
        is_denied = matches_any_pattern(inputs.key.denied_skills, version.name)
        return (
            "a hard rule denies the skill"
            if is_denied
            else f"the caller lacks the scope {version.scope}"
        )
    condition = _find_failed_route_condition(catalog, name, inputs, text, confidence=confidence)
    if condition:
        detail = condition.scope or condition.key or condition.expression or condition.threshold
        return f"its route's {condition.type} condition fails: {truncate_text(str(detail))}"
    return None


def _find_failed_route_condition(
    catalog: Catalog, name: str, inputs: RoutingInputs, text: str, confidence: float
) -> Condition | None:
    record = catalog.skills[catalog.listed_versions[name].name].record
    route_conditions = record.route.conditions if record.route else ()
    return _find_failed_condition(
        route_conditions, skill=record.name, inputs=inputs, text=text, confidence=confidence
    )


def _is_skill_eligible(
    listed_versions: dict[str, Version], name: str, inputs: RoutingInputs
) -> bool:
    return can_access(inputs.key, listed_versions[name]) and name not in inputs.unavailable_skills


def _is_peer(listed_versions: dict[str, Version], best: Candidate, other: Candidate) -> bool:
    best_version = listed_versions[best.skill]
    other_version = listed_versions[other.skill]
    if best.skill not in other.similar_skills or best_version.effect != other_version.effect:
        return False
    return best_version.effect == "read" or get_actions(best_version.manifest) == get_actions(
        other_version.manifest
    )


def _find_failed_condition(
    required_conditions: Sequence[Condition],
    *,
    skill: str,
    inputs: RoutingInputs,
    text: str,
    confidence: float,
) -> Condition | None:
    def is_condition_satisfied(condition: Condition) -> bool:
        if condition.scope:
            return has_scope(inputs.key, condition.scope, skill)
        if condition.key:
            return _get_nested_value(inputs.context, condition.key) in (
                condition.allowed_values or ()
            )
        if condition.expression:
            now = datetime.fromtimestamp(inputs.now, UTC)
            variables = {
                "tier": inputs.caller.tier,
                "hour": now.hour,
                "now": now,
                "context": inputs.context,
            }
            return conditions.is_condition_true(
                "route", condition.expression, text=text, **variables
            )
        return confidence >= (condition.threshold or 0)

    return next(
        (condition for condition in required_conditions if not is_condition_satisfied(condition)),
        None,
    )


def _get_nested_value(value: Any, path: str) -> Any:
    """Return the value at the dot-separated `path` in `value`, or Ellipsis if it is absent."""
    for key in path.split("."):
        value = value.get(key, ...) if isinstance(value, dict) else ...
    return value
