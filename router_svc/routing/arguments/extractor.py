"""Extracts one skill's arguments from a sentence. All functions here are pure."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from router_svc.routing.arguments import constructions, coverage, tagging, value_locator
from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.assignment import Assignment
from router_svc.routing.arguments.contexts import END, is_pair_operator
from router_svc.routing.arguments.conversion import is_valid_value
from router_svc.routing.arguments.cues import FULL_NAME_SCORE
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.arguments.roles import is_role_allowed
from router_svc.routing.arguments.scopes import Scopes, find_scopes
from router_svc.routing.arguments.scoring import generate_proposals
from router_svc.routing.arguments.signature import Signature
from router_svc.routing.arguments.uncertainty import find_uncertain_indexes
from router_svc.routing.language import lexicon

MAX_PROPOSALS = 200


@dataclass(frozen=True)
class ExtractionInputs:
    now: datetime
    provided: Mapping[str, Any] = field(default_factory=dict)
    """The request's own arguments, which the sentence may repeat."""
    suggested: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that a chat model suggested."""
    quotes: Mapping[str, Any] = field(default_factory=dict)
    """For each suggested argument, the chat model's supporting quote from the sentence."""
    other_actions: Collection[str] = ()
    """The actions of the writes that ranked near the skill."""
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """Maps a word of the sentence to the skill's word for the same thing."""
    selected_by: coverage.Selector = "retrieval"
    tagger_inputs: tagging.TaggerInputs | None = None


class Extraction(NamedTuple):
    values: dict[str, Any]
    unread: list[str]
    """The parts of the sentence that may be constraints, and that `values` may not cover."""
    unknown_words: list[str]
    """The unread words for which a synonym could complete the extraction."""


def extract_arguments(signature: Signature, text: str, inputs: ExtractionInputs) -> Extraction:
    return _Extractor(Analysis(text, signature, inputs.now, inputs.synonyms), inputs).run()


class _Extractor:
    def __init__(self, analysis: Analysis, inputs: ExtractionInputs) -> None:
        self._analysis = analysis
        self._inputs = inputs
        self._assignment = Assignment(analysis.segments)
        prose = list(constructions.find_prose(analysis))
        self._assignment.accept_best_proposals(prose, prose)
        self._scopes = self._find_scopes(self._assignment.value_indexes)

    def run(self) -> Extraction:
        """Apply the extraction steps, ordered from the strongest evidence to the weakest."""
        analysis = self._analysis
        assignment = self._assignment
        self._accept_provided_values()
        pattern_matches = self._filter_negated(value_locator.find_pattern_values(analysis))
        assignment.accept_best_proposals(pattern_matches, pattern_matches)
        for find_pair in (constructions.find_owner_and_name, constructions.find_period):
            pair = self._filter_negated(find_pair(analysis))
            for proposal in pair if all(map(assignment.is_available, pair)) else ():
                assignment.accept_proposal(proposal)
        is_name_required = bool(self._inputs.tagger_inputs) and not tagging.has_few_examples(
            analysis
        )
        generated = generate_proposals(analysis, is_name_required=is_name_required)
        proposals = self._filter_negated(itertools.islice(generated, MAX_PROPOSALS))
        assignment.accept_best_proposals(
            filter(self._has_priority_over_tagger, proposals), proposals
        )
        self._accept_suggested_values()
        tagger_inputs = self._inputs.tagger_inputs
        if tagger_inputs:
            self._apply_tagger(tagger_inputs, proposals)
        self._extend_lists()
        self._cover_previous_values()
        assignment.remove_ambiguous_values([*pattern_matches, *proposals])
        return self._build_extraction()

    def _find_scopes(self, opaque_indexes: Collection[int]) -> Scopes:
        analysis = self._analysis
        return find_scopes(
            analysis.segments, analysis.signature, self._inputs.other_actions, opaque_indexes
        )

    def _filter_negated(self, proposals: Iterable[Proposal]) -> list[Proposal]:
        """Drop the proposals that are negated, except a flag that directly follows its negation."""
        negated = self._scopes.negated
        affirmed = []
        for proposal in proposals:
            context = proposal.context
            start = context.span.start
            if context.kind == "word" and start in self._scopes.background and not proposal.cues:
                continue
            if negated.isdisjoint(context.span):
                affirmed.append(proposal)
            elif (
                proposal.value is True
                and context.previous_word in lexicon.FLAG_NEGATIONS
                and start - 2 not in negated
            ):
                affirmed.append(proposal._replace(value=False, cues=[start - 1]))
        return affirmed

    def _accept_provided_values(self) -> None:
        """Accept the spans that repeat the request's own arguments."""
        for name, value in self._inputs.provided.items():
            parameter = self._get_parameter_if_valid(name, value)
            if parameter:
                for proposal in self._filter_negated(
                    value_locator.locate_value(self._analysis, parameter, value)
                ):
                    if self._assignment.is_available(proposal):
                        self._assignment.accept_proposal(proposal)

    def _accept_suggested_values(self) -> None:
        """Accept a chat model's values where the sentence states them."""
        analysis = self._analysis
        proposals = [
            proposal
            for name, value in self._inputs.suggested.items()
            if (parameter := self._get_parameter_if_valid(name, value))
            for proposal in self._filter_negated(
                value_locator.locate_suggestion(
                    analysis, parameter, value, self._inputs.quotes.get(name)
                )
            )
            if self._assignment.is_available(proposal)
        ]
        for proposal in proposals:
            # One period, such as "March", may give both ends of a range.
            sides = {
                other_proposal.parameter.side
                for other_proposal in proposals
                if other_proposal.context == proposal.context
            }
            is_range = sides == {"start", "end"} and proposal.parameter.is_date
            is_range = is_range and not (
                proposal.context.role and proposal.context.role.is_comparison
            )
            if is_range or (
                self._assignment.is_available(proposal)
                and is_role_allowed(analysis, proposal.parameter, proposal.context)
            ):
                self._assignment.accept_proposal(proposal)

    def _get_parameter_if_valid(self, name: str, value: Any) -> Parameter | None:
        signature = self._analysis.signature
        parameter = signature.parameters_by_name.get(name)
        return parameter if parameter and is_valid_value(signature.version, name, value) else None

    def _has_priority_over_tagger(self, proposal: Proposal) -> bool:
        if not (self._inputs.tagger_inputs and proposal.parameter.is_text):
            return True
        context = proposal.context
        is_labeled = context.connector in ("=", ":") and proposal.score >= FULL_NAME_SCORE
        return is_labeled or (context.kind == "quoted" and bool(proposal.cues))

    def _apply_tagger(self, inputs: tagging.TaggerInputs, proposals: list[Proposal]) -> None:
        analysis = self._analysis
        assignment = self._assignment
        tagged_proposals, uncertain_indexes = tagging.tag_values(
            analysis, inputs, assignment, proposals, self._scopes.ignored
        )
        span_indexes = {index for proposal in tagged_proposals for index in proposal.context.span}
        if any(analysis.segments[index].lower in lexicon.NEGATIONS for index in span_indexes):
            self._scopes = self._find_scopes(span_indexes | assignment.value_indexes)
        for proposal in tagged_proposals:
            is_duplicate = (
                proposal.parameter in assignment.accepted and not proposal.parameter.is_list
            )
            if is_duplicate:
                uncertain_indexes.update(proposal.context.span)
            elif self._scopes.negated.isdisjoint(proposal.context.span):
                assignment.accept_proposal(proposal)
        tagged_indexes = set(assignment.value_indexes)
        if not tagging.has_few_examples(analysis):
            proposals = [
                proposal
                for proposal in proposals
                if not proposal.parameter.example_count and proposal.score >= FULL_NAME_SCORE
            ]
        # For an optional parameter, a context word shared with an example cannot override the
        # tagger.
        proposals = [
            proposal
            for proposal in proposals
            if proposal.cues
            or proposal.parameter.is_required
            or not proposal.parameter.example_count
            or proposal.context.kind != "word"
        ]
        assignment.accept_best_proposals(proposals, proposals)
        assignment.uncertain_indexes |= uncertain_indexes - (
            assignment.value_indexes - tagged_indexes
        )

    def _extend_lists(self) -> None:
        """Add the items that "and" or a comma joins to a list's first item."""
        analysis = self._analysis
        assignment = self._assignment
        for parameter, proposals in assignment.accepted.items():
            # Accepted items are appended to `proposals`, so this loop also visits them.
            for proposal in proposals if parameter.is_list else ():
                index = assignment.find_conjunct(proposal.context.span)
                if index is None or index in self._scopes.negated:
                    continue
                is_pair = is_pair_operator(analysis.segments, index + 1)
                context = analysis.get_context(range(index, index + (3 if is_pair else 1)))
                is_function_word = lexicon.is_closed_class(analysis.segments[index].lower)
                value = None if is_function_word else analysis.convert_value(parameter, context)
                if value is not None:
                    assignment.accept_proposal(Proposal(proposal.score, parameter, context, value))

    def _cover_previous_values(self) -> None:
        """Mark A in "change it from A to B" as covered, since A is only the current value."""
        analysis = self._analysis
        for parameter, (proposal, *_) in self._assignment.accepted.items():
            role_index = proposal.context.role_index or 0
            is_new_value = proposal.context.role == END and not parameter.is_identifier
            if analysis.signature.is_read or not is_new_value or role_index < 2:
                continue
            context = analysis.get_context(range(role_index - 1, role_index))
            is_previous = (
                context.previous_word in ("from", "从") and context.kind == proposal.context.kind
            )
            if is_previous and analysis.convert_value(parameter, context) is not None:
                self._assignment.covered_indexes.update(context.span, context.marks)

    def _build_extraction(self) -> Extraction:
        analysis = self._analysis
        assignment = self._assignment
        values = assignment.get_values()
        for parameter, proposals in assignment.accepted.items():
            name = parameter.name
            version = analysis.signature.version
            if not parameter.is_list:
                continue
            if len(proposals) == 1 and is_valid_value(version, name, proposals[0].value):
                # The schema accepts a scalar as well as a list.
                values[name] = proposals[0].value
            elif not is_valid_value(version, name, values[name]):
                del values[name]
                assignment.uncertain_indexes.update(
                    *(proposal.context.span for proposal in proposals)
                )
        assignment.uncertain_indexes |= find_uncertain_indexes(analysis, self._scopes, assignment)
        constraint_indexes, unknown_indexes = coverage.find_uncovered_indexes(
            analysis, self._scopes, assignment, self._inputs.selected_by
        )
        unread = coverage.format_parts(
            analysis, constraint_indexes | unknown_indexes | assignment.uncertain_indexes
        )
        # Synonyms cannot resolve an uncertain value or a negated constraint.
        can_use_synonyms = not assignment.uncertain_indexes and constraint_indexes.isdisjoint(
            self._scopes.negated
        )
        unknown_words = (
            [analysis.segments[index].lower for index in sorted(unknown_indexes)]
            if can_use_synonyms
            else []
        )
        return Extraction(values, unread, unknown_words)
