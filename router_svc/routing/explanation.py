"""Records the explanation of a routing result in its decision, and sets the redaction level."""

import re
from collections.abc import Iterable

import msgspec

from router_svc.catalog import sensitive
from router_svc.catalog.snapshot import Catalog
from router_svc.decisions.builder import DecisionBuilder
from router_svc.routing import policy
from router_svc.routing.dialogue.messages import GUARD_REASON_TEXTS
from router_svc.routing.dialogue.state import Question
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.language.segments import find_identifiers
from router_svc.routing.result import RoutingResult, Sentence
from router_svc.routing.retrieval.lexical import has_chinese
from skillway.secret_detection import is_sensitive_name
from skillway.secret_detection.text import has_sensitive_term, redact_text
from skillway_common.decisions import Features, RecordedRoutingInputs, ScoredCandidate

MAX_LOGGED_IDENTIFIERS = 10
_POSSIBLE_VALUE = re.compile(r"\d(?:[ -]?\d){3}|[A-Za-z]{2}\d|\d[A-Za-z]{3}")


def record_text(builder: DecisionBuilder, catalog: Catalog, text: str) -> None:
    """Record `text`. It stays redacted if it has a secret or the catalog has a sensitive skill.

    Before ranking, `text` may be intended for any skill.
    """
    builder.text = text or None
    if redact_text(text, builder.credential) != text:
        builder.mark_secret()
    elif not catalog.has_sensitive_skill:
        builder.mark_text_classified()


def update_redaction(
    builder: DecisionBuilder, catalog: Catalog, skills: Iterable[str | None]
) -> None:
    """Redact a ranked text if any of `skills` is sensitive, and otherwise allow it to be logged."""
    if sensitive.has_sensitive_skill(catalog, skills):
        builder.mark_secret()
    builder.mark_text_classified()


def record_explanation(
    builder: DecisionBuilder,
    catalog: Catalog,
    sentence: Sentence,
    inputs: RoutingInputs,
    result: RoutingResult | None,
) -> None:
    """Record the candidates, rules, features and inputs of a routing decision in `builder`.

    `result` is None if the request's arguments were rejected.
    """
    text = sentence.text
    forced_skill = policy.get_forced_skill(inputs, sentence.text)
    ranking = policy.adjust_ranking(catalog, inputs, None)
    policy_result = policy.apply_policy(catalog, ranking, inputs, text)

    def describe_filter(name: str, is_contender: bool) -> str | None:
        if forced_skill and name.partition("@")[0] != forced_skill:
            return "a hard rule selects another target"
        confidence = policy_result.confidence if is_contender and not forced_skill else 1.0
        filter_reason = policy.get_filter_reason(catalog, name, inputs, text, confidence)
        if filter_reason:
            return filter_reason
        if (
            result
            and result.guard_reason
            and name == (policy_result.skill or name)
            and is_contender
        ):
            return f"the sentence {GUARD_REASON_TEXTS[result.guard_reason]}"
        return "the skill is unavailable" if name in inputs.unavailable_skills else None

    builder.candidates = [
        ScoredCandidate(
            candidate.skill,
            round(candidate.score, 3),
            describe_filter(
                candidate.skill,
                candidate is ranking[0] or ranking[0].skill in candidate.similar_skills,
            ),
        )
        for candidate in ranking
    ]
    builder.rules = _describe_rules(inputs, forced_skill) or None
    builder.features = Features(
        "zh" if has_chinese(text) else "other",
        ranking[0].basis if ranking else None,
        find_identifiers(text)[:MAX_LOGGED_IDENTIFIERS],
        result.guard_reason if result else None,
    )
    builder.routing_inputs = _build_recorded_inputs(sentence, inputs, result)
    if _can_contain_sensitive_argument(catalog, sentence, result):
        builder.mark_secret()
    if result is None:
        skill = catalog.skills.get((forced_skill or policy_result.skill or "").partition("@")[0])
        builder.skill = skill.record.name if skill else None
        return
    builder.reason = result.reason
    builder.version = result.version.number if result.version else None
    offered_candidates = result.candidates if result.outcome == "clarify" else result.candidates[:1]
    skill_names = [
        result.skill,
        *(candidate.skill for candidate in (*ranking[:1], *offered_candidates)),
        forced_skill,
    ]
    # Ranking cannot return an unlisted sensitive skill, so the text may be intended for it.
    if catalog.has_unlisted_sensitive_skill and not result.skill:
        builder.mark_secret()
    elif ranking or sentence.pending_question:
        update_redaction(
            builder,
            catalog,
            [
                *skill_names,
                *(sentence.pending_question.skills if sentence.pending_question else ()),
            ],
        )
    elif builder.sensitive_paths is not None:
        builder.mark_secret()
    listed_name = next((name for name in skill_names if name in catalog.listed_versions), None)
    route = (
        catalog.skills[catalog.listed_versions[listed_name].name].record.route
        if listed_name
        else None
    )
    if route:
        labels = (
            condition.intent_model for condition in route.conditions if condition.intent_model
        )
        builder.intent_model = next(labels, None)


def _can_contain_sensitive_argument(
    catalog: Catalog, sentence: Sentence, result: RoutingResult | None
) -> bool:
    """Return whether the text may contain a value of an argument that has a sensitive name."""
    if sentence.pending_question and _is_sensitive_question(catalog, sentence.pending_question):
        return True
    if not (result and result.version):
        return False
    if any(map(is_sensitive_name, result.arguments)):
        return True
    unread_text = sentence.text
    for value in result.arguments.values():
        unread_text = unread_text.replace(str(value), " ", 1)
    has_unread_value = _POSSIBLE_VALUE.search(unread_text) is not None
    return has_unread_value and any(map(is_sensitive_name, result.version.manifest.properties))


def _is_sensitive_question(catalog: Catalog, question: Question) -> bool:
    if any(map(is_sensitive_name, question.missing)):
        return True
    prompts = []
    for name in question.skills:
        version = catalog.listed_versions.get(name)
        if version:
            schemas = map(version.manifest.properties.get, question.missing)
            prompts += [schema.get("description") for schema in schemas if isinstance(schema, dict)]
    skill = catalog.skills.get((question.fallback_skill or "").partition("@")[0])
    if skill and skill.record.route and skill.record.route.fallback:
        prompts.append(skill.record.route.fallback.message)
    return any(has_sensitive_term(prompt) for prompt in prompts if isinstance(prompt, str))


def _describe_rules(inputs: RoutingInputs, forced_skill: str | None) -> list[str]:
    rules = [f"a rule denies {pattern} to this request" for pattern in inputs.key.denied_skills]
    if inputs.emergency.mode != "off":
        rules.append(f"the emergency mode is {inputs.emergency.mode} {inputs.emergency.skill}")
    if forced_skill and inputs.emergency.mode in ("off", "keywords"):
        rules.append(f"a pin routes the sentence to {forced_skill}")
    return [rule.strip() for rule in rules]


def _build_recorded_inputs(
    sentence: Sentence, inputs: RoutingInputs, result: RoutingResult | None
) -> RecordedRoutingInputs:
    return RecordedRoutingInputs(
        outcome=result.outcome if result else None,
        skill=result.skill if result else None,
        scopes=inputs.key.scopes,
        grants=inputs.key.grants,
        denied_skills=inputs.key.denied_skills,
        recent_skills=sorted(inputs.recent_skills),
        unavailable_skills=sorted(inputs.unavailable_skills),
        is_budget_tight=inputs.is_budget_low,
        emergency=None if inputs.emergency.mode == "off" else inputs.emergency,
        version=sentence.version,
        context=inputs.context or None,
        arguments=sentence.arguments or None,
        suggestion=msgspec.to_builtins(inputs.suggestion) if inputs.suggestion.skill else None,
    )
