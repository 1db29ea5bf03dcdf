"""Derives a skill's parameters and vocabulary from its manifest, for argument extraction."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from router_svc.catalog.snapshot import Version
from router_svc.catalog.tool_schemas import build_common_schema as flatten_schema
from router_svc.routing.arguments.parameters import (
    Parameter,
    build_parameter,
    get_phrase,
    get_shape,
)
from router_svc.routing.language import lexicon
from router_svc.routing.language.actions import get_actions, get_verb_classes
from router_svc.routing.language.segments import (
    LITERAL_KINDS,
    Segment,
    find_overlapping,
    split_segments,
)
from router_svc.routing.language.stems import get_content_stems, get_summary
from skillway.manifest.model import Example
from skillway.manifest.names import split_name_words

MAX_CACHED_SIGNATURES = 1024
MAX_DESCRIPTION_CHARACTERS = 600
USER_ARGUMENTS = ("userId", "user_id")
"""These are the caller's subject, and never come from a sentence."""


class AnnotatedValue(NamedTuple):
    parameter: Parameter
    start: int
    end: int


class Signature:
    def __init__(self, version: Version) -> None:
        manifest = version.manifest
        self.version = version
        self.is_read = version.effect == "read"
        self.has_examples = bool(manifest.intent.examples)
        self.action_stems = {
            stem for action in get_actions(manifest) for stem in get_content_stems(action)
        }
        self.name_stems = [
            lexicon.get_stem(word)
            for word in split_name_words(re.sub(r"\d+(?![a-zA-Z\d])", "", manifest.skill_name))
            if word not in lexicon.FUNCTION_WORDS or word == "get"
        ]
        self.verb_classes = get_verb_classes(manifest)
        schema = flatten_schema(manifest.input_schema)
        annotated_names = {
            name for example in manifest.intent.annotated_examples for name in example.arguments
        }
        self.parameters = [
            build_parameter(
                name,
                schema,
                is_required=name in schema.get("required", ()),
                is_annotated=name in annotated_names,
                object_words=self._get_object_words(name),
            )
            for name in schema["properties"]
            if name not in manifest.bindings
            and (manifest.policy.any_user or name not in USER_ARGUMENTS)
        ]
        self.parameters_by_name = {parameter.name: parameter for parameter in self.parameters}
        for name in manifest.intent.extract.keys() & self.parameters_by_name.keys():
            self.parameters_by_name[name].has_extract_pattern = True
        description = manifest.description[:MAX_DESCRIPTION_CHARACTERS]
        # After its first sentence, a description also explains the optional arguments.
        optional_stems = (
            parameter.description_stems
            for parameter in self.parameters
            if not parameter.is_required
        )
        self.vocabulary = {
            *self.action_stems,
            *self.name_stems,
            *get_content_stems(get_summary(description)),
            *set(get_content_stems(description)).difference(*optional_stems),
            *get_content_stems(", ".join(manifest.intent.keywords)),
        }
        """The stems that name the skill's intent, and so are not constraints."""
        self.word_pairs: set[tuple[str, str]] = set()
        """Adjacent words of the examples, outside their values."""
        self.value_words: set[str] = set()
        self.annotated_examples: list[tuple[str, list[AnnotatedValue]]] = []
        for example in manifest.intent.examples:
            self._learn_example(example if isinstance(example, Example) else Example(example))
        self.has_tagged_parameters = any(parameter.is_tagged for parameter in self.parameters)
        self.has_filters = not all(
            parameter.is_identifier or "reason" in parameter.name_stems
            for parameter in self.parameters
        )
        """Whether the skill takes more than identifiers, so that any word may be a value."""
        self.parameter_stems = {
            stem
            for parameter in self.parameters
            for stem in parameter.name_stems | parameter.key_stems
        }
        self.options: dict[str, list[tuple[tuple[str, ...], Parameter]]] = {}
        """Every parameter's option phrases, by their first word."""
        for parameter in self.parameters:
            for phrase in parameter.options:
                self.options.setdefault(phrase[0], []).append((phrase, parameter))

    @functools.cached_property
    def intent_words(self) -> list[str]:
        """Return one spelling of each content word in `vocabulary`, with the name's words first."""
        manifest = self.version.manifest
        required_words = (word for name in manifest.required for word in split_name_words(name))
        texts = [
            " ".join(
                [*split_name_words(manifest.skill_name), *required_words, *manifest.intent.actions]
            ),
            ", ".join(manifest.intent.keywords),
            manifest.description[:MAX_DESCRIPTION_CHARACTERS],
            *manifest.intent.example_texts,
        ]
        words: dict[str, str] = {}
        for index, text in enumerate(texts):
            for segment in split_segments(text):
                is_known = segment.stem in self.vocabulary or index == 0
                if (
                    is_known
                    and segment.kind == "word"
                    and not lexicon.is_closed_class(segment.lower)
                ):
                    words.setdefault(segment.stem, segment.lower)
        return list(words.values())

    @functools.cached_property
    def option_words(self) -> list[str]:
        """Return the single-word enum values and flags."""
        phrases = (phrase for parameter in self.parameters for phrase in parameter.options)
        return list(dict.fromkeys(phrase[0] for phrase in phrases if len(phrase) == 1))

    @functools.cached_property
    def name_words(self) -> list[str]:
        """Return the words in the names of the non-flag parameters."""
        names = (parameter.name for parameter in self.parameters if not parameter.is_flag)
        return list(dict.fromkeys(word for name in names for word in split_name_words(name)))

    def is_skill_word(self, segment: Segment) -> bool:
        """Return whether `segment` names the skill. A participle, such as "cancelled", does not."""
        is_named = segment.stem in self.name_stems or segment.stem in self.action_stems
        return is_named and not segment.lower.endswith("ed")

    def is_action(self, segment: Segment) -> bool:
        verb_class = lexicon.get_verb_class(segment.stem)
        return segment.stem in self.action_stems or verb_class in self.verb_classes

    def _get_object_words(self, name: str) -> list[str]:
        """Return the path segment before `{name}`, or else the last noun of the skill's name."""
        endpoint = self.version.endpoint
        parent = endpoint and re.search(rf"([\w-]+)/\{{{re.escape(name)}\}}", endpoint.url)
        if parent:
            return split_name_words(parent[1])
        nouns = [stem for stem in self.name_stems if stem not in self.action_stems]
        # A create operation takes the entity's name, and any other operation takes its identifier.
        is_name = split_name_words(name)[-1:] == ["name"]
        return nouns[-1:] if is_name == ("create" in self.verb_classes) else []

    def _learn_example(self, example: Example) -> None:
        values = [
            AnnotatedValue(self.parameters_by_name[name], *span)
            for name, _, span in example.locate_values()
            if span and name in self.parameters_by_name
        ]
        if example.arguments:
            self.annotated_examples.append((example.text, values))
        segments = split_segments(example.text)
        for value in values:
            _learn_value(value, example.text, segments)
            indexes = find_overlapping(segments, value.start, value.end)
            self.value_words.update(segments[index].lower for index in indexes)
        previous_word = ""
        for segment in self._get_carrier_segments(segments, values):
            if segment:
                self.vocabulary.add(segment.stem)
                self.word_pairs.add((previous_word, segment.lower))
            previous_word = segment.lower if segment else ""

    def _get_carrier_segments(
        self, segments: tuple[Segment, ...], values: list[AnnotatedValue]
    ) -> Iterator[Segment | None]:
        """Yield each of `segments`, or None in place of a segment that may be a value."""
        has_date_parameter = any(parameter.is_date for parameter in self.parameters)
        for segment in segments:
            is_value = any(segment.start < end and start < segment.end for _, start, end in values)
            is_literal = segment.kind in LITERAL_KINDS and (
                segment.kind != "date" or has_date_parameter
            )
            is_name = segment.is_proper_noun and not values and self.parameters
            yield None if is_value or is_literal or is_name else segment


@functools.lru_cache(MAX_CACHED_SIGNATURES)
def get_signature(version: Version) -> Signature:
    return Signature(version)


def is_skipped_in_context(segment: Segment) -> bool:
    """Return whether `segment` is skipped when searching for the word that precedes a value."""
    return segment.lower in ("$", "¥", "#") or segment.lower in lexicon.DETERMINERS


def _learn_value(value: AnnotatedValue, text: str, segments: tuple[Segment, ...]) -> None:
    parameter, start, end = value
    previous_segments = [
        segment
        for segment in segments
        if segment.end <= start and not is_skipped_in_context(segment)
    ]
    next_segments = [segment for segment in segments if segment.start >= end]
    value_segments = [
        segment for segment in segments if segment.start < end and start < segment.end
    ]
    role = lexicon.PREFIX_ROLES.get(previous_segments[-1].lower) if previous_segments else None
    if role and not (parameter.example_count or parameter.side):
        parameter.side = role.side
        parameter.is_bound = role.is_comparison
    parameter.example_count += 1
    parameter.left_words.update(segment.stem for segment in previous_segments[-1:])
    parameter.right_words.update(segment.stem for segment in next_segments[:1])
    parameter.shapes.add(get_shape(text[start:end]))
    if parameter.is_flag:
        parameter.options[get_phrase(text[start:end]) or ("",)] = True
    elif not (len(value_segments) == 1 and any(map(str.isdigit, value_segments[0].lower))):
        parameter.has_word_values = True
