"""Finds the clauses of a sentence, and the parts that it negates or excludes."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from router_svc.routing.arguments.signature import Signature
from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import Segment

MAX_WORDS_BEFORE_VERB = 3

_CHINESE_PARTICLES = ("了", "啦")
_PROHIBITIONS = ("not", "dont", "never", "别", "勿", "不要", "不用", "不")
_PLAIN_NEGATIONS = frozenset(
    ("not", "no longer", "never", "不", "没", "没有", "还没", "不想", "不要")
)
_CONSTRAINT_WORDS = lexicon.EXCLUSIONS.union(
    lexicon.POSTFIX_NEGATIONS,
    ("should", "must", "prefer", "rather", "only", "just", "instead", "but", "只", "但"),
)
_CONTINUATIONS = frozenset(
    ("and", "then", "also", "using", "via", "然后", "并", "并且", "顺便", "用")
)
_COPULAS = frozenset(("is", "was", "are", "were"))
_REQUEST_WORDS = {"want", "need", "like", "mean", "meant", "要", "想", "需要"}


class Scopes(NamedTuple):
    """Sets of indexes into a sentence's segments."""

    negated: set[int]
    """The negated segments, from which no value is extracted."""
    ignored: set[int]
    """The negations that do not constrain the call, such as of another skill's action."""
    background: set[int]
    """The segments of clauses that only give a reason."""


def split_clauses(
    segments: Sequence[Segment], opaque_indexes: Collection[int] = ()
) -> Iterator[range]:
    """Yield the index range of each clause. A separator such as "but" starts the next clause."""
    start = 0
    for index, segment in enumerate(segments):
        if segment.lower in lexicon.CLAUSE_BREAKS and index > start and index not in opaque_indexes:
            is_list = segment.lower == "," and _is_between_literals(segments, index)
            if not is_list:
                yield range(start, index)
                start = index
    yield range(start, len(segments))


def find_scopes(
    segments: Sequence[Segment],
    signature: Signature,
    other_actions: Collection[str],
    opaque_indexes: Collection[int],
) -> Scopes:
    """Return the negated, ignored and background segments of a sentence.

    `opaque_indexes` are the segments inside text values, where no word is an operator.
    """
    scopes = Scopes(set(), set(), set())
    clauses = list(split_clauses(segments, opaque_indexes))
    background_clauses = [
        clause
        for clause in clauses
        if _is_background_clause(segments[clause.start : clause.stop], signature)
    ]
    has_words = (any(segments[index].kind != "symbol" for index in clause) for clause in clauses)
    if len(background_clauses) < sum(has_words):  # Some clause must be the request.
        scopes.background.update(*background_clauses)
    for clause in clauses:
        for index in clause:
            word = segments[index].lower
            if index in opaque_indexes:
                continue
            if word in lexicon.POSTFIX_NEGATIONS:
                scopes.negated.update(range(clause.start, index + 1))
            if word not in lexicon.NEGATIONS:
                continue
            ignorable_span = _find_ignorable_negation(
                segments, index, clause, signature=signature, other_actions=other_actions
            )
            if ignorable_span:
                scopes.ignored.update(ignorable_span)
            else:
                scopes.negated.update(range(index, clause.stop))
    return scopes


def _find_ignorable_negation(
    segments: Sequence[Segment],
    index: int,
    clause: range,
    *,
    signature: Signature,
    other_actions: Collection[str],
) -> range | None:
    """Return the span of the negation at `index` if it does not constrain the call, or None."""
    negation = segments[index]
    next_segments = segments[index + 1 : clause.stop]
    if negation.stem in signature.action_stems or negation.stem in signature.name_stems:
        return range(index, index + 1)
    if negation.lower in ("没", "没有", "不") and (
        not next_segments or (index and segments[index - 1].lower == next_segments[0].lower)
    ):
        return range(index, index + 1)  # A question, as in 发货了没有.
    # In "order 7 hasn't arrived", the negation describes the record and is not a filter.
    is_predicate = negation.lower == "no longer" or (
        negation.lower == "not" and negation.end - negation.start > 3
    )
    is_predicate = is_predicate or negation.lower in ("还没", "没", "没有")
    has_subject = any(segment.kind != "symbol" for segment in segments[clause.start : index])
    if is_predicate and has_subject and not signature.has_filters:
        is_action_negated = any(segment.stem in signature.action_stems for segment in next_segments)
        return None if is_action_negated and not signature.is_read else range(index, index + 1)
    if negation.lower == "but" and next_segments and next_segments[0].lower in lexicon.SUBJECTS:
        return range(index, index + 1)
    # As in "don't cancel it, return it", where another clause has the request.
    is_prohibition = negation.lower in _PROHIBITIONS and len(clause) < len(segments) - 1
    for offset, segment in enumerate(next_segments[:MAX_WORDS_BEFORE_VERB], 2):
        if signature.is_action(segment):
            return None
        if is_prohibition and segment.lower in other_actions:
            return range(index, index + offset)
    is_in_examples = (
        next_segments and (negation.lower, next_segments[0].lower) in signature.word_pairs
    )
    if is_in_examples and all(
        segment.lower in lexicon.FUNCTION_WORDS or segment.stem in signature.vocabulary
        for segment in next_segments
    ):
        return range(index, index + 1)
    return None


def _is_background_clause(clause: Sequence[Segment], signature: Signature) -> bool:
    """Return whether `clause` only gives a reason or background information for the request."""
    words = [segment for segment in clause if segment.kind != "symbol"]
    texts = [segment.lower for segment in words]
    if (
        not words
        or not lexicon.CONDITIONS.isdisjoint(texts)
        or any(map(signature.is_action, words))
    ):
        return False
    is_negated = "not" in texts or "no longer" in texts
    if not (_REQUEST_WORDS.isdisjoint(texts) or is_negated) or not _CONSTRAINT_WORDS.isdisjoint(
        texts
    ):
        return False
    if texts[0] in lexicon.PREPOSITIONS or texts[0] in _CONTINUATIONS:
        return False
    is_statement = texts[0] in lexicon.SUBJECTS or texts[-1] in _CHINESE_PARTICLES
    if not is_statement and any(segment.kind == "date" for segment in words):
        return False
    # Without filter parameters, the clause cannot refer to another argument.
    if not signature.has_filters:
        return not any(word in lexicon.NEGATIONS and word not in _PLAIN_NEGATIONS for word in texts)
    if any(segment.stem in signature.parameter_stems - signature.vocabulary for segment in words):
        return False
    return is_statement or (texts[0] in lexicon.DETERMINERS and not _COPULAS.isdisjoint(texts))


def _is_between_literals(segments: Sequence[Segment], index: int) -> bool:
    kinds = {segment.kind for segment in segments[index - 1 : index + 2 : 2]}
    return index + 1 < len(segments) and len(kinds) == 1 and "word" not in kinds
