"""Ranks a catalog's skills for a query. An index is immutable; an update creates a new index."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from router_svc.routing.retrieval import ridge
from router_svc.routing.retrieval.encoder import Vector
from router_svc.routing.retrieval.lexical import FEATURE_COUNT, Features
from router_svc.routing.retrieval.profiles import NO_VECTOR, Profile, Query

POOL_SIZE = 24
"""The number of skills that a coarse score selects for exact scoring."""
RERANKING_POOL_SIZE = 48
"""The number of skills returned for reranking, if the best candidate has only a schema."""
BLOCK_SIZE = 256
"""The number of skills in a block. An update rebuilds only the blocks that change."""
MIN_SIMILAR_COSINE = 0.85
MIN_SIMILAR_JACCARD = 0.6

Basis = Literal[
    "examples",
    "description",
    "Chinese examples",
    "Chinese description",
    "keywords",
    "schema",
    "schema by keywords",
    "operator",
]
type SkillFilter = Callable[[str], bool] | None


class Candidate(NamedTuple):
    skill: str
    score: float
    basis: Basis = "examples"
    """The kind of text that the query was compared with. Each kind has its own score scale."""
    text_count: int = 1
    """The number of the skill's texts. More texts raise the score of the same sentence."""
    similar_skills: frozenset[str] = frozenset()
    """The shortlisted skills with nearly the same texts, which therefore serve the same intent."""

    @property
    def is_by_keywords(self) -> bool:
        return self.basis in ("keywords", "schema by keywords")

    @property
    def is_reranked(self) -> bool:
        """Return whether the candidate was reranked, in which case `score` is a probability."""
        return self.basis in ("schema", "schema by keywords")


class _Block:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self.profiles = profiles
        self.model_counts = np.array(
            [profile.model_count for profile in profiles.values()], np.float32
        )
        centroids = [profile.centroid for profile in profiles.values()]
        self._centroids = np.stack(centroids, 1) if self.model_counts.all() else NO_VECTOR

    def score_by_vector(self, vector: Vector) -> Vector:
        """Return each skill's mean cosine with `vector`, over the models that encoded both."""
        cosines = np.matvec(self._centroids[: len(vector)], vector)
        return np.asarray(cosines.sum(axis=0) / np.minimum(self.model_counts, len(vector)))

    def score_by_keywords(self, query_weights: Vector) -> NDArray[np.float64]:
        features, starts, norms = self._feature_layout
        return np.asarray(np.add.reduceat(query_weights.take(features), starts) / norms)

    @cached_property
    def _feature_layout(self) -> tuple[Features, NDArray[np.intp], NDArray[np.float64]]:
        """Return the concatenated features, and each skill's start offset and norm."""
        # Append feature 0 to every skill, since `reduceat` cannot sum an empty slice.
        feature_arrays = [
            np.append(profile.features, np.int32(0)) for profile in self.profiles.values()
        ]
        counts = np.array([len(features) for features in feature_arrays])
        return np.concatenate(feature_arrays), counts.cumsum() - counts, np.sqrt(counts)


class Index:
    def __init__(
        self, profiles: Mapping[str, Profile], previous_index: Index | None = None
    ) -> None:
        self.profiles = profiles
        reused_blocks: list[_Block] = []
        changed_blocks: list[_Block] = []
        for block in previous_index._blocks if previous_index else ():
            is_reusable = (
                len(block.profiles) == BLOCK_SIZE and block.profiles.items() <= profiles.items()
            )
            (reused_blocks if is_reusable else changed_blocks).append(block)
        reused_names = set().union(*(block.profiles for block in reused_blocks))
        remaining_items = [
            (name, profile) for name, profile in profiles.items() if name not in reused_names
        ]
        self._blocks: list[_Block] = reused_blocks + [
            _Block(dict(batch))
            for batch in itertools.batched(remaining_items, BLOCK_SIZE, strict=False)
        ]
        self._names = [name for block in self._blocks for name in block.profiles]
        self.has_vectors = all(block.model_counts.all() for block in self._blocks)

        old_profiles = {profile for block in changed_blocks for profile in block.profiles.values()}
        new_profiles = {profile for _, profile in remaining_items}
        self._document_frequencies: NDArray[np.float32] = (
            previous_index._document_frequencies.copy()
            if previous_index
            else np.zeros(FEATURE_COUNT, np.float32)
        )
        """The number of texts that contain each feature."""
        self._text_count: int = previous_index._text_count if previous_index else 0
        for changed_profiles, sign in (
            (new_profiles - old_profiles, 1),
            (old_profiles - new_profiles, -1),
        ):
            for profile in changed_profiles:
                np.add.at(self._document_frequencies, profile.features, np.float32(sign))
                self._text_count += sign * len(profile.feature_counts)

    def rank_skills(
        self, query: Query, skill_filter: SkillFilter = None, *, for_reranking: bool = False
    ) -> list[Candidate]:
        """Return the shortlist for `query` by descending score, from the skills in `skill_filter`.

        If `for_reranking` is set and the best candidate has only a schema, return up to
        RERANKING_POOL_SIZE candidates.
        """
        query = query if self.has_vectors else Query(query.features)
        coarse_ranking = filter(skill_filter, self._iterate_by_coarse_score(query))
        names = sorted(itertools.islice(coarse_ranking, POOL_SIZE))
        is_reranking_pool = for_reranking and all(
            self.profiles[name].has_only_schema for name in names
        )
        if not is_reranking_pool:
            ranking = self._rank_pool(names, query, ridge.SHORTLIST_SIZE)
            if not (for_reranking and ranking and self.profiles[ranking[0].skill].has_only_schema):
                return ranking
        names = sorted([*names, *itertools.islice(coarse_ranking, RERANKING_POOL_SIZE - POOL_SIZE)])
        return self._rank_pool(names, query, None)

    def _rank_pool(self, names: Sequence[str], query: Query, limit: int | None) -> list[Candidate]:
        if not names:
            return []
        profiles = [self.profiles[name] for name in names]
        # Use only the models that encoded every skill; another model would bias the scores.
        query = query._replace(
            vector=query.vector[: min(profile.model_count for profile in profiles)]
        )
        if query.is_chinese and not any(profile.has_chinese for profile in profiles):
            # No profile has Chinese terms to match.
            query = query._replace(is_chinese=False)
        scores = ridge.compute_scores(profiles, self._compute_idf, query, limit)
        ranked_indexes = sorted(scores, key=lambda index: -scores[index])
        shortlist = [names[index] for index in ranked_indexes[: ridge.SHORTLIST_SIZE]]
        similarity_matrix = _build_similarity_matrix(
            [profiles[index] for index in ranked_indexes[: ridge.SHORTLIST_SIZE]], len(query.vector)
        )
        return [
            Candidate(
                names[index],
                scores[index],
                _get_basis(profiles[index], query),
                len(profiles[index].feature_counts),
                frozenset(itertools.compress(shortlist, similarity_row or ())),
            )
            for index, similarity_row in itertools.zip_longest(
                ranked_indexes, similarity_matrix.tolist()
            )
        ]

    def _compute_idf(self, features: Features) -> Vector:
        return np.log((1 + self._text_count) / (1 + self._document_frequencies.take(features))) + 1

    def _iterate_by_coarse_score(self, query: Query) -> Iterator[str]:
        """Yield every skill name, the best POOL_SIZE first. The remainder is sorted lazily."""
        if len(self._names) <= POOL_SIZE:
            yield from self._names
            return
        negated_scores: NDArray[np.floating]
        if query.vector.size:
            negated_scores = -np.concatenate(
                [block.score_by_vector(query.vector) for block in self._blocks]
            )
        else:
            query_weights = np.zeros(FEATURE_COUNT, np.float32)
            query_weights[query.features] = self._compute_idf(query.features) ** 2
            negated_scores = -np.concatenate(
                [block.score_by_keywords(query_weights) for block in self._blocks]
            )
        order = np.argpartition(negated_scores, POOL_SIZE)
        yield from (self._names[row] for row in order[:POOL_SIZE])
        yield from (
            self._names[row]
            for row in order[POOL_SIZE:][np.argsort(negated_scores[order[POOL_SIZE:]])]
        )


def _get_basis(profile: Profile, query: Query) -> Basis:
    if not query.vector.size:
        return "keywords"
    if query.is_chinese:
        return "Chinese examples" if profile.has_examples else "Chinese description"
    return "examples" if profile.has_examples else "description"


def _build_similarity_matrix(profiles: Sequence[Profile], model_count: int) -> NDArray[np.bool_]:
    """Return which pairs of `profiles` are similar, by cosine or else by Jaccard index."""
    if model_count:
        centroids = ridge.concatenate_vectors(
            np.array([profile.centroid for profile in profiles]), model_count
        )
        return np.asarray(centroids @ centroids.T >= MIN_SIMILAR_COSINE)
    rows = np.repeat(np.arange(len(profiles)), [len(profile.features) for profile in profiles])
    unique_features, columns = np.unique(
        np.concatenate([profile.features for profile in profiles]), return_inverse=True
    )
    incidence = np.zeros((len(profiles), len(unique_features)), np.float32)
    incidence[rows, columns] = 1
    intersection_sizes = incidence @ incidence.T
    union_sizes = (
        intersection_sizes.diagonal() + intersection_sizes.diagonal()[:, None] - intersection_sizes
    )
    return np.asarray(intersection_sizes >= MIN_SIMILAR_JACCARD * union_sizes)
