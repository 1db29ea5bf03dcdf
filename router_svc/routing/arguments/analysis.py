"""Segments a sentence, and finds the spans that may be argument values of one skill."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from router_svc.routing.arguments.contexts import Context, build_context, is_pair_operator
from router_svc.routing.arguments.conversion import convert_text
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.arguments.signature import Signature
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import LITERAL_KINDS, split_segments, substitute_synonyms
from router_svc.routing.language.stems import split_name_stems

MAX_NAME_CHARACTERS = 64


class Proposal(NamedTuple):
    """A candidate interpretation of one span as an argument value, or as one item of a list."""

    score: float
    parameter: Parameter
    context: Context
    value: Any
    cues: Sequence[int] = ()
    """The indexes of the segments that name the parameter."""


class Analysis:
    def __init__(
        self, text: str, signature: Signature, now: datetime, synonyms: Mapping[str, str]
    ) -> None:
        self.text = text
        self.signature = signature
        self.now = now
        self.segments = substitute_synonyms(split_segments(text), synonyms)
        self.stems = [
            frozenset([segment.stem])
            if segment.kind not in ("word", "code") or segment.lower in synonyms.values()
            else split_name_stems(
                text[segment.start : segment.end][:MAX_NAME_CHARACTERS], segment.stem
            )
            for segment in self.segments
        ]
        """Each segment's stems. A compound such as `lastName` has several."""

    def get_text(self, span: range) -> str:
        first = self.segments[span.start]
        text = self.text[first.start : self.segments[span.stop - 1].end]
        return text[1:-1] if first.kind == "quoted" and len(span) == 1 else text

    def get_context(self, span: range) -> Context:
        """Return the context of `span`.

        A currency that is an enum value is not counted as a mark.
        """
        context = build_context(self.segments, span)
        if not context.currency:
            return context
        options = self.signature.options
        marks = [index for index in context.marks if self.segments[index].lower not in options]
        return context._replace(marks=marks)

    def convert_value(self, parameter: Parameter, context: Context) -> Any:
        text = self.get_text(context.span)
        return convert_text(self.signature.version, parameter, text, context.kind, self.now)

    def find_value_spans(self) -> Iterator[range]:
        """Yield the spans that may be values.

        Spans may overlap: a sequence of unknown words is yielded along with its first and last
        word. A `key=value` whose key names no parameter is one span.
        """
        segments = self.segments
        unknown_span = range(0)
        pairs = [
            range(index - 1, index + 2)
            for index in range(len(segments))
            if is_pair_operator(segments, index) and not self._is_parameter_name(index - 1)
        ]
        yield from pairs
        paired_indexes = {index for pair in pairs for index in pair}
        for index, segment in enumerate(segments):
            is_unknown = index not in paired_indexes and self._is_unknown_word(index)
            is_same_script = segment.lower.isascii() == segments[index - 1].lower.isascii()
            if unknown_span and not (is_unknown and is_same_script):
                yield from dict.fromkeys((unknown_span, unknown_span[:1], unknown_span[-1:]))
                unknown_span = range(0)
            if is_unknown:
                unknown_span = range(unknown_span.start if unknown_span else index, index + 1)
            elif index in paired_indexes:
                continue
            elif segment.kind in LITERAL_KINDS or self._can_be_value(index):
                yield range(index, index + 1)
        yield from (
            dict.fromkeys((unknown_span, unknown_span[:1], unknown_span[-1:]))
            if unknown_span
            else ()
        )

    def _is_parameter_name(self, index: int) -> bool:
        stems = self.stems[index]
        word = self.segments[index].lower
        return any(
            word == parameter.name.lower() or stems <= parameter.name_stems | parameter.key_stems
            for parameter in self.signature.parameters
        )

    def _is_unknown_word(self, index: int) -> bool:
        segment = self.segments[index]
        signature = self.signature
        if segment.kind != "word" or segment.stem in signature.vocabulary:
            return False
        if self.stems[index] <= signature.parameter_stems or segment.lower in lexicon.NEGATIONS:
            return False
        if is_pair_operator(self.segments, index + 1):
            return False
        is_verb = lexicon.get_verb_class(segment.stem) and not segment.lower.endswith("ing")
        return segment.is_proper_noun or not (is_verb or lexicon.is_closed_class(segment.lower))

    def _can_be_value(self, index: int) -> bool:
        """Return whether a known word may be a value, like `events` in "collection events"."""
        segment = self.segments[index]
        if segment.kind != "word":
            return False
        previous_word = self.segments[index - 1].lower if index else ""
        if previous_word == "=" or previous_word in lexicon.NAMING_WORDS:
            return segment.lower not in lexicon.DETERMINERS
        if segment.lower in lexicon.BOOLEANS:
            return True
        signature = self.signature
        is_skill_word = segment.stem in signature.name_stems or signature.is_action(segment)
        is_excluded = signature.has_examples or lexicon.is_closed_class(segment.lower)
        return segment.lower.isascii() and not (is_skill_word or is_excluded)
