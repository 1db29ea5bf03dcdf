"""Finds values that fill two parameters, or that extend to the end of a clause."""

import itertools
import re
from collections.abc import Iterator

from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.contexts import END, is_pair_operator
from router_svc.routing.arguments.cues import (
    KEY_WORDS_SCORE,
    MIN_CLEAR_SCORE,
    PARTIAL_NAME_SCORE,
    find_cue,
    find_left_cue,
)
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import LITERAL_KINDS

_OWNER_STEMS = frozenset(map(lexicon.get_stem, ("owner", "org", "organization", "namespace")))
_OWNER_AND_NAME = re.compile(r"([\w.-]+)/([\w.-]+)")
_PROSE_OPENERS = (":", "saying")
_REASON_OPENERS = ("because", "因为")
_CLOSING_WORDS = (",", ".", "。", "!", "please", "thanks", "谢谢")
_NAME_CONNECTORS = ("is", "为", "是")


def find_prose(analysis: Analysis) -> Iterator[Proposal]:
    """Yield the text after a colon, "because" or "title is" as the value of a prose parameter."""
    segments = analysis.segments
    all_parameters = analysis.signature.parameters
    prose_parameters = [parameter for parameter in all_parameters if parameter.is_prose]
    for index, segment in enumerate(segments[:-1] if prose_parameters else ()):
        is_opener = segment.lower in _PROSE_OPENERS
        is_reason = segment.lower in _REASON_OPENERS
        if not (is_opener or is_reason or segment.lower in _NAME_CONNECTORS):
            continue
        span = range(index + 1, _find_prose_end(analysis, index + 1))
        if not span or segments[span.start].kind == "quoted":
            continue
        context = analysis.get_context(span)._replace(kind="word", role=None, marks=[index])
        scores = {
            parameter: find_left_cue(analysis, parameter, context).score
            for parameter in all_parameters
        }
        named_parameters = [
            parameter for parameter in prose_parameters if scores[parameter] >= KEY_WORDS_SCORE
        ]
        if is_opener and max(scores.values()) < KEY_WORDS_SCORE:
            named_parameters = [
                parameter
                for parameter in prose_parameters
                if parameter.is_required or ":" in parameter.left_words
            ]
        elif is_reason:
            named_parameters = [
                parameter for parameter in prose_parameters if "reason" in parameter.name_stems
            ]
        value = (
            analysis.convert_value(named_parameters[0], context)
            if len(named_parameters) == 1
            else None
        )
        if value:
            yield Proposal(0, named_parameters[0], context, value)


def find_owner_and_name(analysis: Analysis) -> list[Proposal]:
    """Split `owner/name` between an owner parameter and the parameter that follows it."""
    parameters = analysis.signature.parameters
    pairs = [
        (first, second)
        for first, second in itertools.pairwise(parameters)
        if _OWNER_STEMS & first.name_stems and first.is_text and second.is_text
    ]
    if not pairs:
        return []
    other_parameters = [parameter for parameter in parameters if parameter not in pairs[0]]
    spans = (range(index, index + 1) for index in range(len(analysis.segments)))
    contexts = [
        analysis.get_context(span)
        for span in spans
        if _OWNER_AND_NAME.fullmatch(analysis.get_text(span))
    ]
    contexts_without_cue = [
        context
        for context in contexts
        if all(
            find_cue(analysis, parameter, context).score < MIN_CLEAR_SCORE
            for parameter in other_parameters
        )
    ]
    if len(contexts_without_cue) != 1:
        return []
    values = analysis.get_text(contexts_without_cue[0].span).split("/")
    return [
        Proposal(0, parameter, contexts_without_cue[0], value)
        for parameter, value in zip(pairs[0], values, strict=True)
    ]


def find_period(analysis: Analysis) -> list[Proposal]:
    """Fill both ends of a date range from the sentence's only date, as in "yesterday's orders"."""
    date_indexes = [
        index for index, segment in enumerate(analysis.segments) if segment.kind == "date"
    ]
    if len(date_indexes) != 1:
        return []
    context = analysis.get_context(range(date_indexes[0], date_indexes[0] + 1))
    next_segments = analysis.segments[date_indexes[0] + 1 : date_indexes[0] + 2]
    if any(lexicon.PREFIX_ROLES.get(segment.lower) == END for segment in next_segments):
        return []  # The other end is abbreviated, as in "January 1 to 15".
    is_relative = not any(map(str.isdigit, analysis.segments[date_indexes[0]].lower[-2:]))
    if context.role and not (context.previous_word == "from" and is_relative):
        return []
    date_parameters = [
        parameter for parameter in analysis.signature.parameters if parameter.is_date
    ]
    bound_parameters = [
        parameter
        for parameter in date_parameters
        if find_left_cue(analysis, parameter, context).score >= PARTIAL_NAME_SCORE
    ]
    bound_parameters = bound_parameters or date_parameters
    if (
        sorted(parameter.side or "" for parameter in bound_parameters if parameter.is_bound)
        != ["end", "start"]
        or bound_parameters[2:]
    ):
        return []
    proposals = [
        Proposal(0, parameter, context, analysis.convert_value(parameter, context))
        for parameter in bound_parameters
    ]
    return proposals if all(proposal.value for proposal in proposals) else []


def _find_prose_end(analysis: Analysis, start: int) -> int:
    """Return the end index of the prose that begins at `start`.

    A comma ends the prose only if the text after it may contain another argument.
    """
    segments = analysis.segments
    signature = analysis.signature
    last_marker_index = max(
        (
            index
            for index, segment in enumerate(segments)
            if segment.kind in LITERAL_KINDS
            or segment.lower in signature.options
            or segment.stem in signature.parameter_stems
            or signature.is_action(segment)
        ),
        default=0,
    )
    for index in range(start, len(segments)):
        word = segments[index].lower
        remaining_segments = segments[index:]
        if word in (",", ";", "\n") and index < last_marker_index:
            return index
        if word in (",", ".", "。") and all(
            segment.lower in _CLOSING_WORDS for segment in remaining_segments
        ):
            return index
        if is_pair_operator(segments, index + 1):
            return index
    return len(segments)
