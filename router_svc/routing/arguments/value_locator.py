"""Locates a value from a pattern, the tagger, the caller or a chat model in the sentence."""

import itertools
from collections.abc import Iterator
from typing import Any

import re2

from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.conversion import convert_text
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.arguments.roles import is_role_allowed
from router_svc.routing.language.segments import (
    Kind,
    find_overlapping,
    fold_width,
    split_segments,
)

MAX_PATTERN_MATCHES = 20
MAX_QUOTE_SEGMENTS = 3
MAX_LOCATED_ITEMS = 50


def find_pattern_values(analysis: Analysis) -> Iterator[Proposal]:
    """Yield the matches of `intent.extract`, except those that are part of a longer number."""
    text = fold_width(analysis.text)
    signature = analysis.signature
    for name, pattern in signature.version.manifest.intent.extract.items():
        parameter = signature.parameters_by_name.get(name)
        if not parameter:
            continue
        for match in itertools.islice(re2.finditer(pattern, text), MAX_PATTERN_MATCHES):
            start, end = match.span(1 if match.groups() else 0)
            edges = text[max(start - 1, 0) : start + 1], text[end - 1 : end + 1]
            if start >= end or any(len(edge) == 2 and edge.isdecimal() for edge in edges):
                continue
            proposal = propose_characters(analysis, parameter, start, end)
            if not proposal:
                continue
            match_indexes = find_overlapping(analysis.segments, *match.span())
            cues = [index for index in match_indexes if index not in proposal.context.span]
            # A role word inside the match is required by the pattern, so it needs no check.
            has_role_in_match = proposal.context.role_index in cues
            if has_role_in_match or is_role_allowed(analysis, parameter, proposal.context):
                yield proposal._replace(cues=cues)


def propose_characters(
    analysis: Analysis, parameter: Parameter, start: int, end: int
) -> Proposal | None:
    """Propose the characters from `start` to `end`, which may be part of a segment."""
    text = analysis.text[start:end]
    span = find_overlapping(analysis.segments, start, end)
    if not (span and text.strip()):
        return None
    kind: Kind = "word"
    inner_segments = () if parameter.is_text else split_segments(text)
    if len(inner_segments) == 1:
        kind = inner_segments[0].kind
    value = convert_text(analysis.signature.version, parameter, text, kind, analysis.now)
    return None if value is None else Proposal(0, parameter, analysis.get_context(span), value)


def locate_value(analysis: Analysis, parameter: Parameter, value: Any) -> Iterator[Proposal]:
    """Yield a proposal for each span that matches `value`, or an item of it."""
    for item in value[:MAX_LOCATED_ITEMS] if isinstance(value, list) else [value]:
        if isinstance(item, str):
            yield from locate_quote(analysis, parameter, item, item)
        for index, segment in enumerate(analysis.segments):
            if segment.kind in ("number", "date"):
                context = analysis.get_context(range(index, index + 1))
                if analysis.convert_value(parameter, context) == item:
                    yield Proposal(0, parameter, context, item)


def locate_suggestion(
    analysis: Analysis, parameter: Parameter, value: Any, quote: object
) -> Iterator[Proposal]:
    """Yield the spans that support a chat model's `value`.

    A short `quote` may represent a typed value, such as "settled" for `paid`. Text values and
    identifiers must appear verbatim.
    """
    is_verbatim = parameter.is_text or parameter.is_identifier or parameter.has_extract_pattern
    is_short_quote = isinstance(quote, str) and len(split_segments(quote)) <= MAX_QUOTE_SEGMENTS
    if is_verbatim or not is_short_quote:
        return locate_value(analysis, parameter, value)
    return locate_quote(analysis, parameter, value, str(quote))


def locate_quote(
    analysis: Analysis, parameter: Parameter, value: Any, quote: str
) -> Iterator[Proposal]:
    """Yield `value` for the first segment sequence or quotation that matches `quote`."""
    segments = analysis.segments
    quote_words = (
        [segment.lower for segment in split_segments(quote)]
        if len(quote) <= len(analysis.text)
        else []
    )
    for index, segment in enumerate(segments if quote_words else ()):
        span = range(index, index + 1)
        if segment.kind != "quoted" or analysis.get_text(span) != quote:
            span = range(index, index + len(quote_words))
            if (
                segment.lower != quote_words[0]
                or [next_segment.lower for next_segment in segments[index : span.stop]]
                != quote_words
            ):
                continue
        yield Proposal(0, parameter, analysis.get_context(span), value)
        return
