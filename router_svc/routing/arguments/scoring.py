"""Proposes each possible value of a sentence to each parameter that it may belong to.

A score adds up the evidence: the parameter's name next to the value, a matching role, the
neighbors and shapes of the examples' values, and a type that few other parameters take.
"""

import itertools
import re
from collections.abc import Iterator

from router_svc.routing.arguments import cues
from router_svc.routing.arguments.analysis import Analysis, Proposal
from router_svc.routing.arguments.contexts import Context, is_pair_operator
from router_svc.routing.arguments.cues import Cue, find_cue
from router_svc.routing.arguments.parameters import Parameter, get_shape
from router_svc.routing.arguments.roles import is_role_allowed
from router_svc.routing.arguments.signature import is_skipped_in_context
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import Segment

MAX_VALUE_SPANS = 60
"""Values beyond this count stay unread."""
MIN_SCORE = 1.0
OPTION_SCORE = 2.0
TYPE_SCORE = 1.5
ROLE_SCORE = 1.5
LEFT_NEIGHBOR_SCORE = 1.0
RIGHT_NEIGHBOR_SCORE = 0.8
DISTANT_NAME_SCORE = 1.8
REQUIRED_BONUS = 0.3
BONUS_PER_WORD = 0.25
BONUS_PER_SEARCH_RANK = 0.3
KNOWN_WORD_PENALTY = 0.6

_PAGE_WORDS = frozenset(("top", "first", "limit", "前", "每页", "返回"))
_RESULT_WORDS = frozenset(("results", "items", "结果", "条"))
_LOCATION_WORDS = frozenset(("in", "from", "for", "of", "在"))
_RENAME_STEMS = frozenset(map(lexicon.get_stem, ("rename", "改名", "重命名")))
_YEAR = re.compile(r"(?:19|20)\d\d")
_QUANTITY = re.compile(r"[\d.,:/]+|\d{1,3}[a-z]{1,3}")


def generate_proposals(analysis: Analysis, *, is_name_required: bool) -> Iterator[Proposal]:
    """Yield the scored proposals for the sentence in `analysis`.

    If `is_name_required` is set, a free-text value is proposed only next to its parameter's name.
    """
    yield from _generate_option_proposals(analysis)
    signature = analysis.signature
    parameters = [
        parameter for parameter in signature.parameters if not parameter.has_extract_pattern
    ]
    has_name = not all(map(signature.parameter_stems.isdisjoint, analysis.stems))
    if is_name_required and not has_name and all(parameter.is_text for parameter in parameters):
        return
    for span in itertools.islice(analysis.find_value_spans(), MAX_VALUE_SPANS):
        context = analysis.get_context(span)
        neighbor_stems = (
            analysis.stems[index] for index in (*context.left[:2], *context.right[:1])
        )
        nearby_stems = frozenset[str]().union(*neighbor_stems)
        is_word = context.kind == "word"
        score_value = _score_words if is_word else _score_literal
        for parameter in parameters:
            has_nearby_cue = not parameter.cue_stems.isdisjoint(nearby_stems)
            if not has_nearby_cue and (is_name_required if parameter.is_text else is_word):
                continue
            cue = find_cue(analysis, parameter, context) if has_nearby_cue else Cue()
            score = score_value(analysis, parameter, context, cue)
            if score < MIN_SCORE:
                continue
            if not is_role_allowed(analysis, parameter, context, is_named=bool(cue.score)):
                continue
            value = analysis.convert_value(parameter, context)
            if value is not None:
                score += REQUIRED_BONUS * parameter.is_required
                is_paged = parameter.is_page_size and context.previous_word in _PAGE_WORDS
                indexes = [*cue.indexes, span.start - 1] if is_paged else cue.indexes
                yield Proposal(score, parameter, context, value, indexes)


def _generate_option_proposals(analysis: Analysis) -> Iterator[Proposal]:
    """Yield a proposal for each enum value and flag that appears in the sentence."""
    segments = analysis.segments
    options = analysis.signature.options
    for index, segment in enumerate(segments):
        entries = options.get(segment.lower) or options.get(segment.lower.removesuffix("s"), [])
        for phrase, parameter in entries:
            span = range(index, index + len(phrase))
            if (
                tuple(next_segment.lower for next_segment in segments[index + 1 : span.stop])
                != phrase[1:]
            ):
                continue
            context = analysis.get_context(span)
            cue = Cue() if parameter.is_flag else find_cue(analysis, parameter, context)
            is_name_required = len(phrase) == 1 and _is_name_required(analysis, parameter, segment)
            if is_name_required and cue.score < cues.MIN_CLEAR_SCORE:
                continue
            if parameter.is_flag or is_role_allowed(
                analysis, parameter, context, is_named=bool(cue.score)
            ):
                score = OPTION_SCORE + BONUS_PER_WORD * len(phrase) + cue.score
                score += _score_neighbors(analysis, parameter, context)
                is_after_number = index > 0 and segments[index - 1].kind == "number"
                score += is_after_number and parameter.side == "start"  # As in "80 GBP in yen".
                yield Proposal(score, parameter, context, parameter.options[phrase], cue.indexes)


def _is_name_required(analysis: Analysis, parameter: Parameter, segment: Segment) -> bool:
    """Return whether `segment` is too ambiguous to be an option without the parameter's name."""
    word = segment.lower
    if "sort" in parameter.name_stems or parameter.name_stems == {"order", "by"}:
        return True  # The options of a sort parameter are field names.
    if word == "all":  # As in "all open issues".
        phrases = (
            (other_segment.lower,)
            for other_segment in analysis.segments
            if other_segment.lower != "all"
        )
        return any(phrase in parameter.options for phrase in phrases)
    is_upper = analysis.text[segment.start : segment.end].isupper() and len(word) > 1
    is_function_word = word in lexicon.GRAMMAR_WORDS or (
        word in lexicon.QUALIFIERS and word != "new"
    )
    is_letter_or_number = word.isascii() and word.isalnum() and (len(word) == 1 or word.isdigit())
    return (
        (is_function_word and not is_upper)
        or is_letter_or_number
        or analysis.signature.is_skill_word(segment)
    )


def _score_neighbors(analysis: Analysis, parameter: Parameter, context: Context) -> float:
    """Score the value's role, and the neighbors that it shares with the examples' values."""
    score = ROLE_SCORE if context.role and context.role.side == parameter.side else 0.0
    if not parameter.example_count:
        return score
    start = context.span.start
    stop = context.span.stop
    previous_segments = [
        segment
        for segment in analysis.segments[max(start - 3, 0) : start]
        if not is_skipped_in_context(segment)
    ]
    next_segments = analysis.segments[stop : stop + 1]
    score += LEFT_NEIGHBOR_SCORE * any(
        segment.stem in parameter.left_words for segment in previous_segments[-1:]
    )
    return score + RIGHT_NEIGHBOR_SCORE * any(
        segment.stem in parameter.right_words for segment in next_segments
    )


def _score_literal(analysis: Analysis, parameter: Parameter, context: Context, cue: Cue) -> float:
    kind = context.kind
    if parameter.is_flag or (parameter.is_date and kind not in ("date", "quoted")):
        return 0.0
    if kind == "date" and not parameter.is_date:
        return cue.score * context.is_explicit
    score = cue.score + _score_neighbors(analysis, parameter, context)
    if kind == "date":
        return score + TYPE_SCORE
    if kind == "json":
        is_structured = parameter.is_list or "object" in parameter.types
        return (score + MIN_SCORE * parameter.is_required) * is_structured
    text = analysis.get_text(context.span)
    has_known_shape = bool(parameter.shapes) and get_shape(text) in parameter.shapes
    if kind == "number" and not parameter.is_identifier:
        if parameter.is_text and not (cue.score >= cues.MIN_CLEAR_SCORE or has_known_shape):
            return 0.0
        is_page_size = context.previous_word in _PAGE_WORDS and not context.is_explicit
        if is_page_size and not (parameter.is_page_size or parameter.is_required):
            return 0.0
        score += 0 if cue.score else _score_distant_name(analysis, parameter, context)
        return score + _score_quantity(analysis, parameter, context)
    if parameter.name_pattern and not parameter.name_pattern.fullmatch(text):
        return cue.score * (cue.is_left or kind == "quoted")
    if parameter.format or parameter.has_pattern or parameter.name_pattern:
        score += TYPE_SCORE
    if not cue.score:
        score += _score_distant_name(analysis, parameter, context)
    if parameter.is_identifier:
        return _score_identifier(analysis, parameter, context, cue, score)
    score += _score_topic(parameter, context)
    if kind == "quoted":
        is_likely_parameter = parameter.is_text and (
            parameter.is_required or parameter.search_rank > 0
        )
        return score + is_likely_parameter * (
            MIN_SCORE + BONUS_PER_SEARCH_RANK * parameter.search_rank
        )
    is_likely_parameter = (
        parameter.is_required and parameter.is_text and not parameter.example_count
    )
    return score + MIN_SCORE * (has_known_shape or is_likely_parameter)


def _score_identifier(
    analysis: Analysis, parameter: Parameter, context: Context, cue: Cue, score: float
) -> float:
    """Score an identifier. Without a cue, it must be plausible and match the examples' shapes."""
    text = analysis.get_text(context.span)
    has_known_shape = get_shape(text) in parameter.shapes
    is_numeric = context.kind == "number" and any(map(str.isdigit, parameter.shapes))
    if parameter.shapes and not (has_known_shape or is_numeric or parameter.has_pattern):
        return cue.score
    if context.kind == "number":
        is_plausible_identifier = text.isdigit() and len(text) >= cues.MIN_BARE_IDENTIFIER_DIGITS
        is_plausible_identifier = is_plausible_identifier and not _YEAR.fullmatch(text)
    else:
        is_plausible_identifier = any(map(str.isdigit, text)) and not _QUANTITY.fullmatch(
            text.lower()
        )
    has_number_sign = any(analysis.segments[index].lower == "#" for index in context.marks)
    if not (cue.score or is_plausible_identifier or has_number_sign):
        return 0.0
    identifier_count = sum(
        other_parameter.is_identifier for other_parameter in analysis.signature.parameters
    )
    is_likely_parameter = parameter.is_required or identifier_count == 1
    return score + MIN_SCORE * (is_likely_parameter + has_known_shape)


def _score_quantity(analysis: Analysis, parameter: Parameter, context: Context) -> float:
    next_segments = analysis.segments[context.span.stop : context.span.stop + 2]
    if parameter.is_page_size:
        is_result_count = any(
            segment.lower in _RESULT_WORDS or segment.stem in analysis.signature.name_stems
            for segment in next_segments
        )
        is_limit = bool(context.role and context.role.is_comparison) and not context.currency
        return TYPE_SCORE * (context.previous_word in _PAGE_WORDS or is_result_count or is_limit)
    if context.currency:
        return TYPE_SCORE * parameter.is_money
    # In "room 7", the number is an identifier.
    if context.left and not context.connector:
        label = analysis.segments[context.left[0]]
        is_label = label.stem in analysis.signature.name_stems and label.lower.isascii()
        if is_label and not analysis.signature.is_action(label):
            return 0.0
    is_described = any(segment.stem in parameter.description_stems for segment in next_segments[:1])
    return MIN_SCORE * (parameter.is_required or is_described)


def _score_words(analysis: Analysis, parameter: Parameter, context: Context, cue: Cue) -> float:
    signature = analysis.signature
    span = context.span
    first_segment = analysis.segments[span.start]
    if "boolean" in parameter.types and first_segment.lower in lexicon.BOOLEANS:
        return cue.score + 1 if cue.is_left and cue.score >= cues.KEY_WORDS_SCORE else 0.0
    if len(span) == 3 and is_pair_operator(analysis.segments, span.start + 1):
        if cue.score >= cues.MIN_CLEAR_SCORE:
            return cue.score + 2 * BONUS_PER_WORD
        return parameter.can_take_expressions * (OPTION_SCORE + parameter.search_rank)
    is_explicit = context.is_explicit and cue.is_left and cue.score > 0
    has_clear_cue = cue.score >= cues.MIN_CLEAR_SCORE and (cue.is_left or parameter.is_required)
    is_phrase = len(span) > 1
    if not parameter.is_text or parameter.name_pattern:
        is_name = "-" in first_segment.lower or first_segment.is_proper_noun or is_explicit
        return cue.score * (has_clear_cue and is_name and not is_phrase)
    if first_segment.lower in lexicon.BOOLEANS and not is_explicit:
        return 0.0
    is_known = (
        first_segment.stem in signature.vocabulary
        or first_segment.stem in signature.parameter_stems
    )
    if is_known and not context.is_explicit:
        return (cue.score - KNOWN_WORD_PENALTY) * (has_clear_cue and parameter.is_required)
    topic_score = _score_topic(parameter, context)
    if is_phrase and context.connector == "=":
        return 0.0
    is_title = all(segment.is_proper_noun for segment in analysis.segments[span.start : span.stop])
    if (
        is_phrase
        and not (topic_score or context.is_explicit or is_title)
        and first_segment.lower.isascii()
    ):
        return 0.0
    score = (
        cue.score
        if has_clear_cue or is_explicit
        else _score_distant_name(analysis, parameter, context)
    )
    score += topic_score + _score_neighbors(analysis, parameter, context)
    if not score and parameter.is_required and not parameter.example_count:
        is_last = parameter.search_rank > 1 and span.stop == len(analysis.segments)
        score = MIN_SCORE * (context.previous_word in _LOCATION_WORDS or is_last)
    return score and score + BONUS_PER_WORD * len(span)


def _score_topic(parameter: Parameter, context: Context) -> float:
    """Score a value that follows "about" or "search for", for a search term."""
    is_topic = parameter.search_rank > 1 and context.previous_word in lexicon.TOPIC_WORDS
    return is_topic * (MIN_SCORE + BONUS_PER_SEARCH_RANK * parameter.search_rank)


def _score_distant_name(analysis: Analysis, parameter: Parameter, context: Context) -> float:
    """Score "called X" for a name, and a non-adjacent name as in "set the title of 3 to X"."""
    if context.connector in lexicon.NAMING_WORDS:
        is_name = not parameter.name_stems.isdisjoint(("name", "titl", "usernam"))
        return is_name * (cues.PARTIAL_NAME_SCORE + (len(parameter.name_stems) == 1))
    if not (context.is_explicit or context.connector == "to" or context.kind == "quoted"):
        return 0.0
    preceding_stems = frozenset[str]().union(*analysis.stems[: context.span.start])
    if (
        preceding_stems & _RENAME_STEMS
        and "name" in parameter.name_stems
        and not parameter.is_required
    ):
        return DISTANT_NAME_SCORE
    is_mentioned = parameter.name_stems <= preceding_stems.difference(analysis.signature.name_stems)
    return DISTANT_NAME_SCORE * is_mentioned
