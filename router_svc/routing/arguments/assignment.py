"""Assigns proposed values to parameters by descending score, and leaves ties unassigned."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from router_svc.routing.arguments.analysis import Proposal
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import Segment

TIE_MARGIN = 0.25
"""A value stays unread if two parameters' scores for it differ by less than this."""
COMPETING_VALUE_MARGIN = 0.5
"""A parameter stays unfilled if two values' scores for it differ by less than this."""


class Assignment:
    """Tracks the accepted proposals. Every index refers to the sentence's segments."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self.accepted: dict[Parameter, list[Proposal]] = {}
        self.uncertain_indexes: set[int] = set()
        """The indexes that are part of the best extraction, but need the user's confirmation."""
        self.value_indexes: set[int] = set()
        self.covered_indexes: set[int] = set()
        """The indexes of the values, their cues and their role words."""

    def get_values(self) -> dict[str, Any]:
        values = {}
        for parameter, proposals in self.accepted.items():
            items = [
                proposal.value
                for proposal in sorted(proposals, key=lambda proposal: proposal.context.span.start)
            ]
            is_item = parameter.is_list and not isinstance(items[0], list)
            values[parameter.name] = items if is_item else items[0]
        return values

    def is_available(self, proposal: Proposal) -> bool:
        can_accept_value = proposal.parameter not in self.accepted or proposal.parameter.is_list
        return (
            can_accept_value
            and self.covered_indexes.isdisjoint(proposal.context.span)
            and self.value_indexes.isdisjoint(proposal.cues)
        )

    def accept_proposal(self, proposal: Proposal) -> None:
        self.accepted.setdefault(proposal.parameter, []).append(proposal)
        self._mark_covered(proposal)

    def accept_best_proposals(
        self, proposals: Iterable[Proposal], competitors: Collection[Proposal]
    ) -> None:
        """Accept each of `proposals`, unless another parameter in `competitors` ties with it."""
        pending = sorted(
            proposals, key=lambda proposal: (-proposal.score, proposal.context.span.start)
        )
        while best := next(
            (
                proposal
                for proposal in pending
                if self._is_proposal_unambiguous(proposal, competitors)
            ),
            None,
        ):
            self.accept_proposal(best)
            pending = list(filter(self.is_available, pending))

    def remove_ambiguous_values(self, proposals: Collection[Proposal]) -> None:
        """Unassign each single-valued parameter for which the sentence has a second value."""
        for parameter, (accepted_proposal, *_) in list(self.accepted.items()):
            unused_proposals = [
                proposal
                for proposal in proposals
                if proposal.parameter is parameter
                and self.covered_indexes.isdisjoint(proposal.context.span)
            ]
            for duplicate in (
                proposal
                for proposal in unused_proposals
                if proposal.value == accepted_proposal.value
            ):
                self._mark_covered(duplicate)
            has_competing_value = any(
                proposal.value != accepted_proposal.value
                and proposal.context.kind == accepted_proposal.context.kind
                and (accepted_proposal.context.kind != "word" or bool(parameter.options))
                and proposal.score > accepted_proposal.score - COMPETING_VALUE_MARGIN
                for proposal in unused_proposals
            )
            if not parameter.is_list and (
                has_competing_value or self._has_alternative(accepted_proposal)
            ):
                del self.accepted[parameter]
                self.covered_indexes.difference_update(accepted_proposal.context.span)

    def find_conjunct(self, span: range) -> int | None:
        """Return the index of the segment that a conjunction joins to `span`, or None.

        The segment must be unread, and of the same kind as `span`.
        """
        index = span.stop
        while index < len(self._segments) and self._segments[index].lower in lexicon.CONJUNCTIONS:
            index += 1
        if index in (span.stop, len(self._segments)) or index in self.covered_indexes:
            return None
        return index if self._segments[index].kind == self._segments[span.start].kind else None

    def _has_alternative(self, proposal: Proposal) -> bool:
        is_literal = proposal.context.kind != "word"
        return is_literal and self.find_conjunct(proposal.context.span) is not None

    def _mark_covered(self, proposal: Proposal) -> None:
        self.value_indexes.update(proposal.context.span)
        self.covered_indexes.update(proposal.context.span, proposal.cues, proposal.context.marks)
        if proposal.context.role_index is not None:
            self.covered_indexes.add(proposal.context.role_index)

    def _is_proposal_unambiguous(
        self, proposal: Proposal, competitors: Collection[Proposal]
    ) -> bool:
        return self.is_available(proposal) and not any(
            competitor.context.span == proposal.context.span
            and competitor.parameter is not proposal.parameter
            and competitor.score > proposal.score - TIE_MARGIN
            and self.is_available(competitor)
            for competitor in competitors
        )
