"""Finds the parts of a sentence that neither a value nor the skill's intent covers."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from router_svc.routing.arguments.analysis import Analysis
from router_svc.routing.arguments.assignment import Assignment
from router_svc.routing.arguments.scopes import Scopes
from router_svc.routing.arguments.signature import Signature
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import LITERAL_KINDS, Segment
from router_svc.routing.language.stems import split_name_stems
from router_svc.routing.retrieval.lexical import has_chinese
from skillway.errors import truncate_text

type Selector = Literal["retrieval", "user", "operator"]
"""The source of the skill selection. A redirected sentence need not use the skill's vocabulary."""

MAX_UNREAD_PARTS = 5
MIN_DEFINITE_DIGITS = 4
MAX_PART_CHARACTERS = 80

_PROPER_NOUN_HOMOGRAPHS = ("may", "us", "it", "will")
_CHINESE_QUANTITY = re.compile("[二两三四五六七八九十百千万]+|.*半.*")
_SPATIAL_WORDS = ("over", "under")
_ARTICLE_NUMBERS = ("one", "一")
_OPERATORS = lexicon.CONDITIONS.union(
    lexicon.POSTFIX_ROLES,
    (word for word, role in lexicon.PREFIX_ROLES.items() if role.is_comparison),
    ("other", "another", "另", "另一个", "其他", "其它", "别的", "half"),
)
_IGNORABLE_WORDS = (
    lexicon.FUNCTION_WORDS.union(lexicon.PREFIX_ROLES, lexicon.TOPIC_WORDS) - _OPERATORS
)


def find_uncovered_indexes(
    analysis: Analysis, scopes: Scopes, assignment: Assignment, selected_by: Selector
) -> tuple[set[int], set[int]]:
    """Return the indexes of unread constraints, and of unknown words that may be constraints."""
    segments = analysis.segments
    signature = analysis.signature
    remaining_indexes = set(range(len(segments))) - assignment.covered_indexes - scopes.ignored
    constraint_indexes = {
        index for index in remaining_indexes if _is_constraint(segments, index, signature, scopes)
    }
    if not signature.parameters:
        if selected_by == "operator":
            return set(), set()
        return _find_blocking_indexes(analysis, scopes, constraint_indexes), set()
    vocabulary = signature.vocabulary.union(
        *(parameter.cue_stems | parameter.description_stems for parameter in assignment.accepted),
        *(parameter.cue_stems for parameter in signature.parameters if parameter.is_required),
    )
    # A lookup by identifier returns the entire record, so other words do not constrain it.
    is_lookup = (
        signature.is_read
        and signature.has_examples
        and all(
            parameter.is_identifier and parameter in assignment.accepted
            for parameter in signature.parameters
        )
    )
    unknown_indexes = set()
    for index in remaining_indexes - constraint_indexes:
        segment = segments[index]
        if _is_known_word(segment, signature, vocabulary):
            continue
        is_label = _is_value_label(segments, index, assignment.value_indexes)
        is_ignorable = (
            (index in scopes.background and not _can_be_text_value(analysis, index))
            or selected_by == "operator"
            or (selected_by == "user" and (is_label or (index == 0 and not signature.is_read)))
            or (is_lookup and not is_label)
        )
        if _is_part_of_value(segments, index, assignment.value_indexes):
            constraint_indexes.add(index)
        elif segment.is_proper_noun or not is_ignorable:
            unknown_indexes.add(index)
    return constraint_indexes, unknown_indexes


def format_parts(analysis: Analysis, indexes: Iterable[int]) -> list[str]:
    """Return the text of the segments at `indexes`, joined where only function words intervene."""
    text = analysis.text
    segments = analysis.segments
    groups: list[list[int]] = []
    for index in sorted(indexes):
        gap_segments = segments[groups[-1][-1] + 1 : index] if groups else ()
        is_joined = groups and all(
            segment.lower in lexicon.FUNCTION_WORDS - {","} or segment.lower in "$¥€£#=-'’"
            for segment in gap_segments
        )
        if is_joined and len(gap_segments) < 3:
            groups[-1].append(index)
        else:
            groups.append([index])
    phrases = (text[segments[group[0]].start : segments[group[-1]].end] for group in groups)
    return [truncate_text(phrase, MAX_PART_CHARACTERS) for phrase in dict.fromkeys(phrases)][
        :MAX_UNREAD_PARTS
    ]


def _is_constraint(
    segments: Sequence[Segment], index: int, signature: Signature, scopes: Scopes
) -> bool:
    segment = segments[index]
    is_background = index in scopes.background
    if segment.kind in LITERAL_KINDS:
        is_in_vocabulary = segment.stem in signature.vocabulary and (
            signature.is_read or segment.kind != "date"
        )
        if segment.lower in _ARTICLE_NUMBERS or is_in_vocabulary:
            return index in scopes.negated and not is_background
        is_name = segment.kind == "code" and not any(map(str.isdigit, segment.lower))
        is_name = (
            is_name and split_name_stems(segment.lower, segment.stem) <= signature.parameter_stems
        )
        return not is_name and not (is_background and segment.kind == "date")
    is_option = any(len(phrase) == 1 for phrase, _ in signature.options.get(segment.lower, ()))
    is_skill_or_grammar_word = (
        signature.is_skill_word(segment) or segment.lower in lexicon.GRAMMAR_WORDS
    )
    if is_option and not is_skill_or_grammar_word and segment.lower != "all":
        return True
    if is_background:
        return False
    if index in scopes.negated:
        return segment.kind == "word" and segment.lower not in lexicon.FUNCTION_WORDS
    if _CHINESE_QUANTITY.fullmatch(segment.lower):
        return True
    if segment.lower in _OPERATORS:
        next_word = segments[index + 1].lower if index + 1 < len(segments) else ""
        if segment.lower in _SPATIAL_WORDS and next_word.isalpha():  # As in "send it over to".
            return segments[index + 1].kind != "word"
        return (segment.lower, next_word) not in signature.word_pairs
    return segment.is_proper_noun and segment.lower in _PROPER_NOUN_HOMOGRAPHS


def _find_blocking_indexes(
    analysis: Analysis, scopes: Scopes, constraint_indexes: set[int]
) -> set[int]:
    """Return the indexes that block a call to a skill without parameters.

    Most unknown words do not block such a call.
    """
    segments = analysis.segments
    signature = analysis.signature
    if not signature.is_read:
        return constraint_indexes | {
            index
            for index, segment in enumerate(segments[1:], 1)
            if segments[index - 1].lower in ("from", "by")
            and index not in scopes.background
            and not _is_known_word(segment, signature, signature.vocabulary)
        }
    if any(segment.lower in lexicon.EXCLUSIONS for segment in segments):
        return constraint_indexes
    value_indexes = {index for index in constraint_indexes if _is_definite_value(segments[index])}
    # For an imported list operation, a negation or a comparison is an unsupported filter.
    is_listing = signature.name_stems[:1] in (["list"], ["get"]) and not signature.has_examples
    operator_indexes = {index for index in constraint_indexes if segments[index].kind == "word"}
    return value_indexes | operator_indexes if is_listing else value_indexes


def _is_definite_value(segment: Segment) -> bool:
    """Return whether a segment is an identifier, a quotation or a date with its year."""
    has_long_number = sum(map(str.isdigit, segment.lower)) >= MIN_DEFINITE_DIGITS
    return segment.kind == "quoted" or (segment.kind in LITERAL_KINDS and has_long_number)


def _is_known_word(segment: Segment, signature: Signature, vocabulary: set[str]) -> bool:
    word = segment.lower
    if segment.kind != "word":
        return word not in lexicon.CURRENCIES and word not in ("%", "!=", "!~", "=~")
    if segment.stem in vocabulary or word in lexicon.CLAUSE_BREAKS or word in _SPATIAL_WORDS:
        return True
    if word in _IGNORABLE_WORDS or word.removesuffix("s") in _IGNORABLE_WORDS:
        is_flag_name = any(
            parameter.is_flag and segment.stem in parameter.key_stems
            for parameter in signature.parameters
        )
        return word in lexicon.GRAMMAR_WORDS or word in ("has", "only") or not is_flag_name
    if signature.is_action(segment) or word.removeprefix("re") in signature.action_stems:
        return True
    if word in ("new", "新"):
        return "create" in signature.verb_classes
    if word in lexicon.RECORD_WORDS and signature.is_read:
        return segment.stem not in signature.parameter_stems
    if word.isascii():
        return "-" in word and all(
            stem in vocabulary or stem in _IGNORABLE_WORDS
            for stem in split_name_stems(word, segment.stem)
        )
    # The segmenter may split one phrase in two ways, so compare characters too.
    content_characters = [
        char for char in word if char not in _IGNORABLE_WORDS and not lexicon.get_verb_class(char)
    ]
    return not segment.is_proper_noun and any(
        "".join(content_characters) in stem for stem in vocabulary
    )


def _can_be_text_value(analysis: Analysis, index: int) -> bool:
    follows_preposition = index > 0 and analysis.segments[index - 1].lower in lexicon.PREPOSITIONS
    return follows_preposition and analysis.signature.has_filters


def _is_value_label(
    segments: Sequence[Segment], index: int, value_indexes: Collection[int]
) -> bool:
    """Return whether the word at `index` labels the next value, as in "error 80070"."""
    # In "closest to 80070", the word also labels the value, as a reference point.
    is_relation = index + 1 < len(segments) and segments[index + 1].lower == "to"
    value_index = index + 1 + (is_relation and segments[index].lower.endswith(("est", "ar", "xt")))
    return value_index in value_indexes and segments[value_index].kind in LITERAL_KINDS


def _is_part_of_value(
    segments: Sequence[Segment], index: int, value_indexes: Collection[int]
) -> bool:
    """Return whether a single Chinese character may have been split from the adjacent value."""
    neighbors = (
        segments[neighbor_index]
        for neighbor_index in (index - 1, index + 1)
        if neighbor_index in value_indexes
    )
    is_character = len(segments[index].lower) == 1 and has_chinese(segments[index].lower)
    return is_character and any(
        neighbor.kind == "word" and has_chinese(neighbor.lower) for neighbor in neighbors
    )
