"""Applies a skill's tagger to the unassigned spans, and flags uncertain tags."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.assignment import Assignment
from router_svc.routing.arguments.roles import is_role_allowed
from router_svc.routing.arguments.tagger import FORBIDDEN_SCORE, EncodedText, TaggedValue, Tagger
from router_svc.routing.arguments.value_locator import propose_characters
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import Segment, find_overlapping

MIN_MARGIN = 0.19
MARGIN_PER_DOUBLING = 0.08
"""The required margin grows by this much as the unfilled free-text parameters double."""
MARGIN_PER_EXAMPLE_DOUBLING = 0.02
"""The required margin falls by this much as the examples double beyond FEW_EXAMPLES_THRESHOLD."""
FEW_EXAMPLES_THRESHOLD = 7
"""Up to this many examples, the tagger relies on the lexicon and on rule-based confirmation."""
KNOWN_WORD_BONUS = 0.6
UNKNOWN_WORD_BONUS = -0.2
"""Both bonuses are added to a token's score for the outside label, and decay with more examples."""


class TaggerInputs(NamedTuple):
    tagger: Tagger
    encoded_text: EncodedText


def tag_values(
    analysis: Analysis,
    inputs: TaggerInputs,
    assignment: Assignment,
    rule_proposals: Collection[Proposal],
    ignored_indexes: Collection[int],
) -> tuple[list[Proposal], set[int]]:
    """Return the tagged values, and the indexes of the segments whose tag is uncertain."""
    signature = analysis.signature
    filled_names = {parameter.name for parameter in assignment.accepted}
    bonuses = _get_outside_bonuses(
        analysis, inputs.encoded_text, assignment.covered_indexes.union(ignored_indexes)
    )
    tagging = inputs.tagger.tag_text(inputs.encoded_text, bonuses, filled_names)
    unfilled_count = sum(
        parameter.is_text and parameter.name not in filled_names
        for parameter in signature.parameters
    )
    min_margin = MIN_MARGIN + MARGIN_PER_DOUBLING * math.log2(max(unfilled_count, 1))
    example_ratio = max(len(signature.annotated_examples) / FEW_EXAMPLES_THRESHOLD, 1)
    min_margin -= MARGIN_PER_EXAMPLE_DOUBLING * math.log2(example_ratio)
    uncertain_indexes = {
        index
        for span, margin in tagging.margins
        if margin < max(min_margin, MIN_MARGIN)
        for index in find_overlapping(analysis.segments, *span)
        if analysis.segments[index].kind != "symbol"
    }
    proposals = list(filter(None, (_build_proposal(analysis, value) for value in tagging.values)))
    if has_few_examples(analysis):
        proposals = [
            proposal
            for proposal in proposals
            if is_role_allowed(analysis, proposal.parameter, proposal.context)
            and not all(
                _is_known_word(analysis, analysis.segments[index])
                and analysis.segments[index].lower not in signature.value_words
                for index in proposal.context.span
            )
        ]
        tagged_indexes = {index for proposal in proposals for index in proposal.context.span}
        uncertain_indexes = {
            index
            for index in uncertain_indexes
            if index in tagged_indexes or not _is_known_word(analysis, analysis.segments[index])
        }
        available_proposals = list(filter(assignment.is_available, rule_proposals))
        for proposal in proposals:
            _compare_with_rules(analysis, proposal, available_proposals, uncertain_indexes)
    return proposals, uncertain_indexes


def has_few_examples(analysis: Analysis) -> bool:
    return len(analysis.signature.annotated_examples) <= FEW_EXAMPLES_THRESHOLD


def _build_proposal(analysis: Analysis, value: TaggedValue) -> Proposal | None:
    """Propose `value`, extended to cover an entire code, quotation or (with few examples) name."""
    name, start, end = value
    span = find_overlapping(analysis.segments, start, end)
    segments = analysis.segments[span.start : span.stop]
    if len(segments) == 1 and segments[0].kind == "quoted":
        start = segments[0].start + 1
        end = segments[0].end - 1
    elif segments:
        start = segments[0].start if _is_atomic_segment(analysis, segments[0]) else start
        end = segments[-1].end if _is_atomic_segment(analysis, segments[-1]) else end
    return propose_characters(analysis, analysis.signature.parameters_by_name[name], start, end)


def _is_atomic_segment(analysis: Analysis, segment: Segment) -> bool:
    return segment.kind == "code" or (segment.is_proper_noun and has_few_examples(analysis))


def _compare_with_rules(
    analysis: Analysis,
    tagged: Proposal,
    rule_proposals: Sequence[Proposal],
    uncertain_indexes: set[int],
) -> None:
    """Update `uncertain_indexes` by whether `rule_proposals` confirm `tagged`.

    An optional value that is not a proper noun or a quotation also needs an introducing word.
    """
    span = tagged.context.span
    same_span_proposals = [proposal for proposal in rule_proposals if proposal.context.span == span]
    best = max(same_span_proposals, key=lambda proposal: proposal.score, default=None)
    is_confirmed = bool(best and best.parameter is tagged.parameter)
    is_name = analysis.segments[span.start].is_proper_noun or tagged.context.kind == "quoted"
    is_expected = tagged.parameter.is_required or is_name
    previous_word = tagged.context.previous_word
    is_introduced = (
        bool(best and best.cues)
        or previous_word in lexicon.PREPOSITIONS
        or _has_example_neighbors(analysis, tagged)
    )
    if _has_other_preposition(analysis, tagged, is_confirmed) or not (
        is_expected or (is_confirmed and is_introduced)
    ):
        uncertain_indexes.update(span)
    elif is_confirmed:
        uncertain_indexes.difference_update(span)


def _is_known_word(analysis: Analysis, segment: Segment) -> bool:
    return not segment.is_proper_noun and (
        segment.kind == "symbol"
        or lexicon.is_closed_class(segment.lower)
        or segment.stem in analysis.signature.vocabulary
        or segment.stem in analysis.signature.parameter_stems
        or bool(lexicon.get_verb_class(segment.stem) and not segment.lower.endswith("ing"))
    )


def _has_other_preposition(analysis: Analysis, tagged: Proposal, is_confirmed: bool) -> bool:
    """Return whether `tagged` follows a preposition that the examples do not use for it.

    For example, "about" instead of "by" may indicate another role.
    """
    parameter = tagged.parameter
    previous_word = tagged.context.previous_word
    is_preposition = previous_word in lexicon.PREPOSITIONS or previous_word == "about"
    has_competing_parameters = (
        parameter.side
        or sum(other_parameter.is_text for other_parameter in analysis.signature.parameters) > 1
    )
    is_new_left_context = previous_word not in parameter.left_words and not is_confirmed
    return bool(is_preposition and is_new_left_context and has_competing_parameters)


def _has_example_neighbors(analysis: Analysis, tagged: Proposal) -> bool:
    """Return whether the words on both sides of `tagged` also surround an example's value."""
    stop = tagged.context.span.stop
    next_segments = [
        segment for segment in analysis.segments[stop : stop + 1] if segment.kind != "symbol"
    ]
    return lexicon.get_stem(tagged.context.previous_word) in tagged.parameter.left_words and all(
        segment.stem in tagged.parameter.right_words for segment in next_segments
    )


def _get_outside_bonuses(
    analysis: Analysis, encoded_text: EncodedText, covered_indexes: Collection[int]
) -> list[float]:
    signature = analysis.signature
    ratio = min(1, 0.7 * FEW_EXAMPLES_THRESHOLD / len(signature.annotated_examples)) ** 2
    bonuses = []
    for span in encoded_text.spans:
        indexes = find_overlapping(analysis.segments, *span)
        if not indexes or indexes.start in covered_indexes:
            bonuses.append(-FORBIDDEN_SCORE)
            continue
        segment = analysis.segments[indexes.start]
        if segment.lower in signature.value_words:
            bonuses.append(0.0)
        elif _is_known_word(analysis, segment):
            bonuses.append(ratio * KNOWN_WORD_BONUS)
        else:
            bonuses.append(ratio * UNKNOWN_WORD_BONUS)
    return bonuses
