"""Scores the words next to a value that name a parameter, as in "issue 12" or "the v2 tag"."""

from collections.abc import Sequence
from typing import NamedTuple

from router_svc.routing.arguments.analysis import Analysis
from router_svc.routing.arguments.contexts import Context
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.language import lexicon

FULL_NAME_SCORE = 4.0
KEY_WORDS_SCORE = 3.4
PARTIAL_NAME_SCORE = 2.0
GENERIC_NAME_SCORE = 1.0
SCORE_PER_WORD = 0.2
EXPLICIT_BONUS = 1.0
RIGHT_RATIO = 0.7
"""Scales the score of a name that follows its value, which is usually weaker evidence."""
ATTRIBUTIVE_RIGHT_RATIO = 1.05
"""Replaces RIGHT_RATIO for an attributive value, as in "6 shards" or "the v2 tag"."""
MIN_CLEAR_SCORE = KEY_WORDS_SCORE * RIGHT_RATIO
MIN_BARE_IDENTIFIER_DIGITS = 4


class Cue(NamedTuple):
    score: float = 0.0
    indexes: Sequence[int] = ()
    is_left: bool = False


def find_cue(analysis: Analysis, parameter: Parameter, context: Context) -> Cue:
    left_cue = find_left_cue(analysis, parameter, context)
    if left_cue.score and context.is_explicit:
        return left_cue._replace(score=left_cue.score + EXPLICIT_BONUS)
    right_cue = _match_name(analysis, parameter, context.right)
    if not right_cue.score:
        return left_cue
    is_count = context.kind == "number" and not parameter.is_identifier
    if context.kind == "number" and parameter.is_identifier:
        is_count = parameter.is_count and analysis.segments[right_cue.indexes[-1]].lower.endswith(
            "s"
        )
        if not is_count and len(analysis.get_text(context.span)) < MIN_BARE_IDENTIFIER_DIGITS:
            return left_cue
    is_attributive = is_count or context.previous_word == "the"
    score = right_cue.score * (ATTRIBUTIVE_RIGHT_RATIO if is_attributive else RIGHT_RATIO)
    return right_cue._replace(score=score) if score > left_cue.score else left_cue


def find_left_cue(analysis: Analysis, parameter: Parameter, context: Context) -> Cue:
    if context.connector == "of" and (context.kind != "number" or parameter.is_identifier):
        # In "the invoice of 2026", the value is not the invoice's identifier.
        return Cue()
    segments = analysis.segments
    if not context.left:
        return Cue()
    nearest = segments[context.left[0]]
    if nearest.stem == parameter.verb_stem and context.connector in ("to", "by"):
        return Cue(KEY_WORDS_SCORE, context.left[:1], is_left=True)
    cue = _match_name(analysis, parameter, context.left)
    if not cue.score and parameter.is_identifier and nearest.stem in analysis.signature.vocabulary:
        cue = _match_name(analysis, parameter, context.left[1:])  # As in "pull request 7".
        cue = cue._replace(score=min(cue.score, PARTIAL_NAME_SCORE))
    return cue._replace(is_left=True)


def _match_name(analysis: Analysis, parameter: Parameter, indexes: range) -> Cue:
    matched_stems: set[str] = set()
    word_count = 0
    for index in indexes:
        stems = analysis.stems[index]
        word = analysis.segments[index].lower
        if word == parameter.name.lower() and word not in lexicon.PREFIX_ROLES:
            stems = parameter.name_stems
        if not stems <= parameter.cue_stems or stems <= matched_stems:
            break
        matched_stems |= stems
        word_count += 1
    if not matched_stems:
        return Cue()
    has_key = bool(parameter.key_stems) and parameter.key_stems <= matched_stems
    has_name = parameter.name_stems <= matched_stems
    if has_key and has_name:
        score = FULL_NAME_SCORE
    elif has_key or has_name:
        score = KEY_WORDS_SCORE
    elif matched_stems & (parameter.key_stems | parameter.description_head):
        score = PARTIAL_NAME_SCORE
    else:
        score = GENERIC_NAME_SCORE
    return Cue(score + SCORE_PER_WORD * len(matched_stems), indexes[:word_count])
