"""Computes the routing decision. Serving, `eval` and `replay` all call `decide_route`.

Each step is a pure function. Between the steps, `models` supplies the encoder outputs for the
selected skill, which depend only on its manifest and the sentence.
"""

from dataclasses import replace
from typing import Any

import msgspec

from router_svc.catalog import versions
from router_svc.catalog.snapshot import Snapshot, Version
from router_svc.routing.arguments.coverage import MAX_UNREAD_PARTS
from router_svc.routing.arguments.extractor import Extraction, ExtractionInputs
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.arguments.signature import get_signature
from router_svc.routing.binding import bind_arguments
from router_svc.routing.dialogue import replies, reply_values
from router_svc.routing.dialogue.state import Question
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.language.actions import get_actions
from router_svc.routing.language.segments import split_segments
from router_svc.routing.result import RoutingResult, Sentence
from router_svc.routing.retrieval.query_rewrite import get_nearby_writes
from router_svc.routing.selection import select_skill


async def decide_route(
    snapshot: Snapshot, sentence: Sentence, inputs: RoutingInputs, models: ArgumentModels
) -> RoutingResult:
    """Select a skill for `sentence`, and extract and bind its arguments.

    Raise SkillwayError if the request's arguments are invalid for the selected skill.
    """
    result = select_skill(snapshot.catalog, sentence, inputs)
    if not result.skill:
        return result
    version = versions.select_version(
        snapshot.catalog, result.skill, sentence.version, inputs.key, inputs.caller
    )
    if not version.manifest.declares_arguments:
        previous_arguments = (
            sentence.pending_question.arguments
            if sentence.pending_question and result.is_continuation
            else {}
        )
        return bind_arguments(
            result, version, sentence, inputs, values=previous_arguments, unread=()
        )
    previous_text = (
        sentence.pending_question.text
        if sentence.pending_question and result.is_continuation
        else ""
    )
    neighbors = get_nearby_writes(snapshot.catalog, inputs.ranking)
    extraction_inputs = ExtractionInputs(
        inputs.get_local_time(
            f"{previous_text}\n{sentence.text}" if previous_text else sentence.text
        ),
        sentence.arguments,
        selected_by="operator" if result.is_redirected else "retrieval",
        other_actions={action for neighbor in neighbors for action in get_actions(neighbor)},
    )
    if inputs.suggestion.skill == result.skill and inputs.suggestion.arguments:
        suggestion = inputs.suggestion
        extraction_inputs = replace(
            extraction_inputs, suggested=suggestion.arguments, quotes=suggestion.quotes
        )
        result = replace(result, is_inferred=True)
    if sentence.pending_question and result.is_continuation:
        extraction = await _extract_from_dialogue(
            version=version,
            sentence=sentence,
            result=result,
            inputs=inputs,
            extraction_inputs=extraction_inputs,
            models=models,
        )
    else:
        extraction = await models.extract_arguments(
            version, sentence.text, extraction_inputs, has_encoder=inputs.has_encoder
        )
    return bind_arguments(
        result, version, sentence, inputs, values=extraction.values, unread=extraction.unread
    )


async def _extract_from_dialogue(
    *,
    version: Version,
    sentence: Sentence,
    result: RoutingResult,
    inputs: RoutingInputs,
    extraction_inputs: ExtractionInputs,
    models: ArgumentModels,
) -> Extraction:
    """Merge the values in a reply with the values from the previous turns."""
    question = sentence.pending_question
    assert question
    if not question.is_about_arguments:
        provided = question.arguments | sentence.arguments
        first_turn = await models.extract_arguments(
            version,
            question.text,
            replace(extraction_inputs, provided=provided, selected_by="user"),
            has_encoder=inputs.has_encoder,
        )
        return first_turn._replace(values=first_turn.values | question.arguments)
    signature = get_signature(version)
    missing_names = [name for name in question.missing if name not in sentence.arguments]
    reply = reply_values.parse_reply(
        signature,
        msgspec.structs.replace(question, missing=missing_names),
        sentence.text,
        await models.extract_arguments(
            version, sentence.text, extraction_inputs, has_encoder=inputs.has_encoder
        ),
        now=extraction_inputs.now,
        is_request=result.is_standalone_request,
    )
    # Sending arguments, agreeing or restating the request acknowledges the unread parts.
    is_restated = result.is_standalone_request and any(
        map(signature.is_action, split_segments(sentence.text))
    )
    is_accepted = not sentence.text.strip() or replies.is_affirmation(sentence.text)
    unresolved_parts = [
        unread_phrase
        for unread_phrase in (
            () if sentence.arguments or is_accepted or is_restated else question.unread
        )
        if not reply_values.is_resolved_by(
            signature, unread_phrase, question, reply.values, extraction_inputs.now
        )
    ]
    unread = list(dict.fromkeys([*reply.unread, *unresolved_parts]))[:MAX_UNREAD_PARTS]
    previous_arguments = _drop_reassigned_values(question, reply.values | sentence.arguments)
    return Extraction(previous_arguments | reply.values, unread, [])


def _drop_reassigned_values(question: Question, corrections: dict[str, Any]) -> dict[str, Any]:
    """Return `question.arguments` without uncertain values that `corrections` has reassigned."""
    return {
        name: value
        for name, value in question.arguments.items()
        if not (
            value in corrections.values()
            and any(str(value) in unread_phrase for unread_phrase in question.unread)
        )
    }
