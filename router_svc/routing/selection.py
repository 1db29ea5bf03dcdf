"""Selects the skill for a sentence. It is pure: all data that needs I/O is in `RoutingInputs`."""

from collections.abc import Sequence
from dataclasses import replace

from router_svc.catalog.snapshot import Catalog, Version
from router_svc.catalog.visibility import can_access
from router_svc.routing import policy, write_guard
from router_svc.routing.arguments.extractor import Extraction, ExtractionInputs, extract_arguments
from router_svc.routing.arguments.signature import get_signature
from router_svc.routing.confidence import adjust_for_extraction
from router_svc.routing.dialogue import replies, reply_values
from router_svc.routing.dialogue.state import Question
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.policy import PolicyResult
from router_svc.routing.result import Outcome, RoutingResult, Sentence
from router_svc.routing.retrieval.index import Candidate
from router_svc.routing.retrieval.query_rewrite import get_nearby_writes
from skillway.manifest.model import Manifest
from skillway.manifest.routes import Condition, Fallback

MIN_CONFIDENCE_TO_WRITE = 0.7
MIN_CONFIDENCE_TO_CHANGE_TOPIC = 0.7
MIN_SCORE = 0.1
"""If the best score is lower, no skill is selected or offered, regardless of the margin."""
MAX_CANDIDATES = 3

_FALLBACK_REASON = "The best candidate was filtered, so its route's fallback applied."
_AMBIGUOUS_ACTION_REASON = "The write guard found the requested action ambiguous."
_FALLBACK_ANSWERED_REASON = "The route still rejects the request after the reply to its fallback."


def select_skill(catalog: Catalog, sentence: Sentence, inputs: RoutingInputs) -> RoutingResult:
    """Select the skill for `sentence`. If one is selected, `bind_arguments` sets the outcome."""
    text = sentence.text
    forced_skill = policy.get_forced_skill(inputs, text)
    if forced_skill == "handoff":
        return RoutingResult("handoff", reason="A hard rule requires a handoff.")
    ranking = policy.adjust_ranking(catalog, inputs, forced_skill)
    policy_result = policy.apply_policy(catalog, ranking, inputs, text)
    question = sentence.pending_question
    if not question:
        return _select_from_ranking(catalog, ranking, policy_result, text=text, inputs=inputs)

    is_request = policy_result.confidence >= MIN_CONFIDENCE_TO_CHANGE_TOPIC
    requested_skill = ranking[0].skill if is_request else None
    name = _find_answered_skill(
        catalog, question, text, requested_skill=requested_skill, inputs=inputs
    )
    if name and can_access(inputs.key, catalog.listed_versions[name]):
        return replace(
            _continue_dialogue(catalog, name, question, text=text, inputs=inputs),
            is_standalone_request=requested_skill == name,
        )
    result = _select_from_ranking(catalog, ranking, policy_result, text=text, inputs=inputs)
    is_same_fallback = result.fallback_skill and question.fallback_skill in (
        None,  # Continuations from the previous release do not store `fallback_skill`.
        result.fallback_skill,
    )
    if result.outcome == "clarify" and is_same_fallback and not question.skills:
        return replace(result, outcome="no_match", message=None, reason=_FALLBACK_ANSWERED_REASON)
    return result


def get_denial_outcome(
    catalog: Catalog, name: str, inputs: RoutingInputs, text: str
) -> Outcome | None:
    """Return the outcome for a previously selected skill that is now denied, or None if allowed."""
    if policy.get_forced_skill(inputs, text) == "handoff":
        return "handoff"
    is_allowed = name not in catalog.listed_versions or policy.can_offer_skill(
        catalog, name, inputs, text
    )
    return None if is_allowed else "no_match"


def _select_from_ranking(
    catalog: Catalog,
    ranking: Sequence[Candidate],
    policy_result: PolicyResult,
    *,
    text: str,
    inputs: RoutingInputs,
) -> RoutingResult:
    """Apply the fallback, the access check, the write guard and the thresholds, in that order."""
    listed_versions = catalog.listed_versions
    name = policy_result.skill
    fallback = policy_result.fallback
    if fallback and policy_result.confidence >= inputs.min_confidence:
        substitute = catalog.skills.get(fallback.skill or "")
        if not substitute:
            best_skill = ranking[0].skill
            condition = policy.find_context_condition(catalog, best_skill, inputs, text)
            return _build_fallback_result(fallback, best_skill, policy_result.confidence, condition)
        name = (
            None
            if get_denial_outcome(catalog, substitute.callable_name, inputs, text)
            else substitute.callable_name
        )
    if not (name and name in listed_versions and can_access(inputs.key, listed_versions[name])):
        reason = "The best candidate was filtered, and no peer is eligible."
        return RoutingResult(
            "no_match", reason=reason if ranking else "No skill matches the sentence."
        )

    version = listed_versions[name]
    best = ranking[0]
    accessible = [
        candidate
        for candidate in ranking
        if can_access(inputs.key, listed_versions[candidate.skill])
    ]
    result = RoutingResult("no_match", policy_result.confidence, accessible[:MAX_CANDIDATES])
    writes = get_nearby_writes(catalog, ranking)
    guard_reason = _check_write_guard(version, text, writes)
    if guard_reason:
        reason = f"The write guard found no request for {name}."
        return replace(result, confidence=0.0, guard_reason=guard_reason, reason=reason)
    if best.score < MIN_SCORE:
        return replace(result, reason=f"The best score is below {MIN_SCORE}.")

    confidence = _refine_confidence(version, best, result.confidence, text=text, inputs=inputs)
    result = replace(result, confidence=confidence)
    if _has_sufficient_confidence(version, confidence, text=text, writes=writes, inputs=inputs):
        is_redirected = bool(fallback) or best.basis == "operator"
        reason = _describe_selection(name, best, policy_result)
        return replace(result, skill=name, is_redirected=is_redirected, reason=reason)
    return _resolve_low_confidence(catalog, result, name, text=text, writes=writes, inputs=inputs)


def _build_fallback_result(
    fallback: Fallback, skill: str, confidence: float, failed_condition: Condition | None
) -> RoutingResult:
    """Return the result of a `fallback` on the route of `skill` that has no substitute skill."""
    return RoutingResult(
        "clarify" if fallback.type == "clarify" else "handoff",
        confidence,
        message=fallback.message,
        fallback_skill=skill,
        failed_condition=failed_condition,
        reason=_FALLBACK_REASON,
    )


def _check_write_guard(
    version: Version, text: str, writes: Sequence[Manifest]
) -> write_guard.GuardReason | None:
    """Return why the write guard rejects `text`, or None if it passes or `version` is a read."""
    return (
        None
        if version.effect == "read"
        else write_guard.find_guard_reason(text, version.manifest, writes)
    )


def _refine_confidence(
    version: Version, best: Candidate, confidence: float, *, text: str, inputs: RoutingInputs
) -> float:
    """Return `confidence`, adjusted for how much of `text` the arguments of `version` cover."""
    full_coverage_confidence, partial_coverage_confidence = adjust_for_extraction(best, confidence)
    min_confidence = _get_min_confidence(version, inputs)
    # Extraction is expensive, so run it only if it can change the outcome.
    can_change_outcome = partial_coverage_confidence < min_confidence <= full_coverage_confidence
    if not (can_change_outcome and version.manifest.properties):
        return confidence
    extraction = extract_arguments(
        get_signature(version), text, ExtractionInputs(inputs.get_local_time(text))
    )
    if extraction.unread:
        return partial_coverage_confidence
    return (
        full_coverage_confidence if _is_complete_request(version, text, extraction) else confidence
    )


def _resolve_low_confidence(
    catalog: Catalog,
    result: RoutingResult,
    name: str,
    *,
    text: str,
    writes: Sequence[Manifest],
    inputs: RoutingInputs,
) -> RoutingResult:
    """Return the chat model's suggested skill if it is acceptable, or else a `clarify`.

    `name` is the skill that the policy selected. The outcome stays `no_match` if no candidate can
    be offered.
    """
    min_confidence = _get_min_confidence(catalog.listed_versions[name], inputs)
    reason = (
        f"Confidence is below {min_confidence}."
        if result.confidence < min_confidence
        else _AMBIGUOUS_ACTION_REASON
    )
    result = replace(result, reason=reason)
    options = [
        candidate
        for candidate in result.candidates
        if policy.can_offer_skill(catalog, candidate.skill, inputs, text)
    ]
    if not options:
        return result
    # The chat model may select only an option that the user could, and must pass the write guard.
    suggested_skill = inputs.suggestion.skill
    if suggested_skill and any(option.skill == suggested_skill for option in options):
        version = catalog.listed_versions[suggested_skill]
        is_rejected = _check_write_guard(version, text, writes) is not None
        if not is_rejected and _has_sufficient_confidence(
            version, 1.0, text=text, writes=writes, inputs=inputs
        ):
            confidence = result.confidence
            if suggested_skill != name:
                confidence = min(confidence, 1 - confidence)
            return replace(
                result,
                skill=suggested_skill,
                confidence=confidence,
                is_inferred=True,
                reason=f"{reason} The chat model selected {suggested_skill}.",
            )
    return replace(result, outcome="clarify", candidates=options)


def _is_complete_request(version: Version, text: str, extraction: Extraction) -> bool:
    """Return whether `extraction` is not empty and has every required argument.

    For a write, `text` must also request the skill's action.
    """
    required_names = {
        parameter.name for parameter in get_signature(version).parameters if parameter.is_required
    }
    has_action = version.effect == "read" or write_guard.has_action_request(text, version.manifest)
    return has_action and bool(extraction.values) and required_names <= extraction.values.keys()


def _has_sufficient_confidence(
    version: Version,
    confidence: float,
    *,
    text: str,
    writes: Sequence[Manifest],
    inputs: RoutingInputs,
) -> bool:
    return confidence >= _get_min_confidence(version, inputs) and (
        version.effect == "read"
        or not write_guard.is_action_ambiguous(text, version.manifest, writes)
    )


def _get_min_confidence(version: Version, inputs: RoutingInputs) -> float:
    return max(inputs.min_confidence, 0 if version.effect == "read" else MIN_CONFIDENCE_TO_WRITE)


def _describe_selection(name: str, best: Candidate, policy_result: PolicyResult) -> str:
    if policy_result.fallback:
        return _FALLBACK_REASON
    if best.basis == "operator":
        return f"A hard rule routes the sentence to {name}."
    if name != best.skill:
        return f"{name} is a peer of {best.skill}, preferred for its scope, route, health or cost."
    return f"{name} has the highest score and meets the confidence threshold."


def _find_answered_skill(
    catalog: Catalog,
    question: Question,
    text: str,
    *,
    requested_skill: str | None,
    inputs: RoutingInputs,
) -> str | None:
    """Return the skill that the reply `text` continues with, or None if it changes the topic.

    `requested_skill` is the skill that retrieval confidently selects from the reply alone, if any.
    """
    listed_versions = catalog.listed_versions
    if question.fallback_skill in listed_versions:
        return (
            question.fallback_skill if requested_skill in (None, question.fallback_skill) else None
        )
    if question.is_about_arguments:
        name = question.skills[0]
        is_continuation = name in listed_versions and (
            requested_skill in (None, name)
            or _has_argument_values(listed_versions[name], question, text, inputs)
        )
        return name if is_continuation else None
    for option_number, name in enumerate(question.skills, 1):
        is_only_option_accepted = len(question.skills) == 1 and replies.is_affirmation(text)
        if name in listed_versions and (
            text.strip() in (name, str(option_number)) or is_only_option_accepted
        ):
            return name
    return None


def _has_argument_values(
    version: Version, question: Question, text: str, inputs: RoutingInputs
) -> bool:
    """Return whether the reply `text` agrees, or contains only argument values for `version`."""
    signature = get_signature(version)
    now = inputs.get_local_time(text)
    sentence_extraction = extract_arguments(signature, text, ExtractionInputs(now))
    reply = reply_values.parse_reply(
        signature, question, text, sentence_extraction, now=now, is_request=True
    )
    is_value_only = reply_values.is_value_only_reply(signature, question, text, now)
    return is_value_only or replies.is_affirmation(text) or bool(reply.values and not reply.unread)


def _continue_dialogue(
    catalog: Catalog, name: str, question: Question, *, text: str, inputs: RoutingInputs
) -> RoutingResult:
    """Return the result for a reply that continues with skill `name`."""
    merged_inputs = replace(inputs, context=question.context | inputs.context)
    outcome = get_denial_outcome(catalog, name, merged_inputs, f"{question.text}\n{text}")
    if outcome:
        condition = policy.find_context_condition(catalog, name, merged_inputs, question.text)
        reason = f"A hard rule or a route does not allow {name}."
        return RoutingResult(outcome, failed_condition=condition, reason=reason)
    version = catalog.listed_versions[name]
    candidates = [Candidate(name, 1.0)]
    # A fallback is applied before the write guard, so the first sentence is still unchecked.
    is_guard_pending = question.fallback_skill and version.effect != "read"
    guard_reason = (
        write_guard.find_guard_reason(question.text, version.manifest, ())
        if is_guard_pending
        else None
    )
    if guard_reason:
        reason = f"The write guard found no request for {name}."
        return RoutingResult(
            "no_match", candidates=candidates, guard_reason=guard_reason, reason=reason
        )
    if (
        version.effect != "read"
        and write_guard.find_guard_reason(text, version.manifest, ()) == "negated"
    ):
        return RoutingResult(
            "no_match",
            candidates=candidates,
            guard_reason="negated",
            reason="The reply cancels the request.",
        )
    return RoutingResult(
        "no_match",
        question.confidence,
        skill=name,
        is_continuation=True,
        is_inferred=question.is_inferred,
        reason="The sentence answers the pending question.",
    )
