"""Reranks skills that have a schema and no examples, such as imported API operations.

An API's operations differ by a verb, a noun or an identifier, which a sentence embedding
distinguishes poorly. A linear model over those differences assigns a probability to each skill and
to "no skill". `benchmarks/reranker.py` fits its weights.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from router_svc.catalog.snapshot import Catalog
from router_svc.routing.language.segments import Segment, split_segments, substitute_synonyms
from router_svc.routing.retrieval.index import Candidate
from router_svc.routing.retrieval.ridge import SHORTLIST_SIZE
from router_svc.routing.retrieval.terms import (
    SentenceTerms,
    SkillTerms,
    get_sentence_terms,
    get_skill_terms,
    is_noun,
)
from router_svc.routing.retrieval.word_vectors import WordVectors

MAX_TRANSLATED_WORDS = 6
MAX_VOCABULARY_WORDS = 80
MIN_TRANSLATION_COSINE = 0.55
MIN_PEER_RATIO = 0.5
"""The minimum ratio to the best probability at which a similar skill counts as a peer."""


class Features(NamedTuple):
    bias: float
    embedding_score: float
    embedding_gap: float
    """The difference from the best candidate's score."""
    keyword_bias: float
    keyword_score: float
    name_matches: float
    name_misses: float
    """The number of nouns in the skill's name that the sentence lacks."""
    summary_matches: float
    summary_ratio: float
    parameter_matches: float
    unexplained_ratio: float
    """The ratio of the sentence's content words that are not in the skill's vocabulary."""
    last_noun_matches: float
    number_agrees: float
    """Whether the noun is plural for a list operation, or singular for a single record."""
    verb_agrees: float
    verb_disagrees: float
    write_without_verb: float
    missing_values: float
    """The number of required arguments in excess of the sentence's possible values."""
    missing_identifiers: float
    surplus_identifiers: float
    unplaced_identifiers: float
    """The number of nouns with an identifier for which the skill has no required argument."""


WEIGHTS = Features(
    bias=-1.17,
    embedding_score=18.37,
    embedding_gap=-11.56,
    keyword_bias=1.71,
    keyword_score=8.34,
    name_matches=1.04,
    name_misses=-0.82,
    summary_matches=1.24,
    summary_ratio=0.95,
    parameter_matches=4.07,
    unexplained_ratio=-2.63,
    last_noun_matches=-0.45,
    number_agrees=1.05,
    verb_agrees=1.26,
    verb_disagrees=-1.81,
    write_without_verb=1.52,
    missing_values=-0.87,
    missing_identifiers=-2.56,
    surplus_identifiers=-1.08,
    unplaced_identifiers=-0.65,
)


async def rerank_candidates(
    catalog: Catalog, text: str, ranking: Sequence[Candidate], word_vectors: WordVectors
) -> list[Candidate]:
    """Return the shortlist, with probabilities as scores."""
    ranking = [candidate for candidate in ranking if candidate.skill in catalog.listed_versions]
    features = await compute_features(catalog, text, ranking, word_vectors)
    odds = [math.exp(min(math.sumprod(WEIGHTS, feature_row), 50)) for feature_row in features]
    total = 1 + sum(odds)
    order = sorted(range(len(ranking)), key=lambda index: -odds[index])[:SHORTLIST_SIZE]
    possible_peers = {
        ranking[index].skill for index in order if odds[index] >= MIN_PEER_RATIO * odds[order[0]]
    }
    return [
        ranking[index]._replace(
            score=odds[index] / total,
            basis="schema by keywords" if ranking[index].basis == "keywords" else "schema",
            similar_skills=ranking[index].similar_skills
            if ranking[index].skill in possible_peers
            else frozenset(),
        )
        for index in order
    ]


async def compute_features(
    catalog: Catalog, text: str, ranking: Sequence[Candidate], word_vectors: WordVectors
) -> list[Features]:
    skills = [get_skill_terms(catalog.listed_versions[candidate.skill]) for candidate in ranking]
    by_keywords = any(candidate.is_by_keywords for candidate in ranking)
    segments: Sequence[Segment] = split_segments(text)
    if not (by_keywords or text.isascii()):
        segments = substitute_synonyms(
            segments, await _translate_words(segments, skills, word_vectors)
        )
    sentence = get_sentence_terms(
        segments, frozenset[str]().union(*(skill.nouns for skill in skills))
    )
    best_score = max((candidate.score for candidate in ranking), default=0)
    return [
        _compare_terms(sentence, skill, candidate, best_score)
        for candidate, skill in zip(ranking, skills, strict=True)
    ]


def _compare_terms(
    sentence: SentenceTerms, skill: SkillTerms, candidate: Candidate, best_score: float
) -> Features:
    stems = sentence.stems
    by_keywords = candidate.is_by_keywords
    name_matches = len(skill.nouns & stems)
    summary_matches = skill.summary & stems
    parameter_matches = len((skill.parameters & stems) - skill.nouns - summary_matches)
    has_last_noun = skill.last_noun in stems
    is_plural = skill.last_noun in sentence.plural_stems
    verb_agrees = sentence.verb_class in skill.verb_classes
    identifier_surplus = sentence.identifier_count - skill.required_identifier_count
    return Features(
        bias=1,
        embedding_score=0 if by_keywords else candidate.score,
        embedding_gap=0 if by_keywords else best_score - candidate.score,
        keyword_bias=by_keywords,
        keyword_score=candidate.score if by_keywords else 0,
        name_matches=name_matches,
        name_misses=len(skill.nouns) - name_matches,
        summary_matches=len(summary_matches - skill.nouns),
        summary_ratio=len(summary_matches) / (len(skill.summary) or 1),
        parameter_matches=parameter_matches / math.log(3 + len(skill.parameters)),
        unexplained_ratio=len(stems - skill.vocabulary) / (len(stems) or 1),
        last_noun_matches=has_last_noun,
        number_agrees=has_last_noun and is_plural != skill.is_single_record,
        verb_agrees=verb_agrees,
        verb_disagrees=bool(sentence.verb_class) and not verb_agrees,
        write_without_verb=skill.is_write and not sentence.verb_class,
        missing_values=max(0, skill.required_count - sentence.value_count),
        missing_identifiers=max(0, -identifier_surplus),
        surplus_identifiers=max(0, identifier_surplus),
        unplaced_identifiers=len(sentence.identified_nouns - skill.identified_nouns),
    )


async def _translate_words(
    segments: Sequence[Segment], skills: Sequence[SkillTerms], word_vectors: WordVectors
) -> Mapping[str, str]:
    """Map each Chinese word that no candidate contains to the most similar noun in their names."""
    chinese_words = [
        segment.lower
        for segment in segments
        if segment.kind == "word"
        and not segment.stem.isascii()
        and is_noun(segment.lower)
        and not any(segment.stem in skill.vocabulary for skill in skills)
    ][:MAX_TRANSLATED_WORDS]
    vocabulary = list(dict.fromkeys(word for skill in skills for word in skill.noun_words))
    vocabulary = vocabulary[:MAX_VOCABULARY_WORDS]
    cosines = await word_vectors.compute_cosines(chinese_words, vocabulary)
    return {
        word: vocabulary[row.argmax()]
        for word, row in zip(chinese_words, () if cosines is None else cosines, strict=False)
        if row.max() >= MIN_TRANSLATION_COSINE
    }
