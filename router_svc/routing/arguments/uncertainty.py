"""Finds values that are valid for their parameter, but whose interpretation is uncertain."""

import re
from collections.abc import Iterator

from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.assignment import Assignment
from router_svc.routing.arguments.scopes import Scopes
from router_svc.routing.language import dates

_EXCLUSIVE_WORDS = ("before", "after", "earlier than", "later than", "早于", "晚于")
_EXCLUSIVE_FOR_PERIODS = ("之前", "以前", "前", "之后", "以后", "后")
_PRONOUNS = frozenset(("it", "that", "this", "them"))
_YEARLESS = re.compile(r"(?!.*\d{4})(?=.*\d)(?:.*月.*[日号]|(?!.*(?:ago|days|天)).*[a-z]{3}.*)")


def find_uncertain_indexes(analysis: Analysis, scopes: Scopes, assignment: Assignment) -> set[int]:
    accepted = [proposals[0] for proposals in assignment.accepted.values()]
    uncertain_proposals = [*_find_uncertain_dates(analysis, accepted)]
    # In "I still use 123, cancel my subscription", the request does not refer to the identifier.
    request_words = {
        segment.lower
        for index, segment in enumerate(analysis.segments)
        if index not in scopes.background
    }
    if not analysis.signature.is_read and analysis.text.isascii():
        uncertain_proposals += [
            proposal
            for proposal in accepted
            if proposal.context.span.start in scopes.background
            and proposal.parameter.is_identifier
            and _PRONOUNS.isdisjoint(request_words)
        ]
    return {
        index
        for proposal in uncertain_proposals
        for index in (*proposal.context.span, proposal.context.role_index)
        if index is not None
    }


def _find_uncertain_dates(analysis: Analysis, accepted: list[Proposal]) -> Iterator[Proposal]:
    proposals = [
        proposal
        for proposal in accepted
        if proposal.context.kind == "date" and proposal.parameter.is_date
    ]
    bounds = {proposal.parameter.side: proposal for proposal in proposals}
    if "start" in bounds and "end" in bounds and bounds["start"].value > bounds["end"].value:
        yield from proposals
    today = analysis.now.date()
    for proposal in proposals:
        text = analysis.segments[proposal.context.span.start].lower
        if _is_exclusive_bound(analysis, proposal, text):
            yield proposal
        elif _YEARLESS.fullmatch(text):
            # The current year would make a read start in the future, or a write act in the past.
            is_future = proposal.value[:10] > today.isoformat()
            is_open_start = proposal.parameter.is_bound and bounds.keys() == {"start"}
            is_past_date = proposal.value[:10] < today.isoformat()
            if (is_future and is_open_start) if analysis.signature.is_read else is_past_date:
                yield proposal


def _is_exclusive_bound(analysis: Analysis, proposal: Proposal, text: str) -> bool:
    """Return whether a word such as "before" excludes a date that the parameter may include."""
    role_index = proposal.context.role_index
    if role_index is None:
        return False
    role_word = analysis.segments[role_index]
    period = dates.parse_period(text, analysis.now.date())
    if period and period.first != period.last:
        return role_word.lower in _EXCLUSIVE_WORDS or role_word.lower in _EXCLUSIVE_FOR_PERIODS
    parameter_stems = proposal.parameter.name_stems | proposal.parameter.left_words
    is_exact = role_word.stem in parameter_stems or bool(period and period.instant)
    return role_word.lower in _EXCLUSIVE_WORDS and not is_exact
