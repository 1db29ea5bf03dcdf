"""Scores a pool of skills for a query.

The skills are shortlisted by centroid similarity. A kernel ridge regression over the shortlist's
texts then attributes the query to them, which separates similar skills without training.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from router_svc.routing.retrieval.encoder import Vector, normalize_vectors
from router_svc.routing.retrieval.lexical import FEATURE_COUNT, Features
from router_svc.routing.retrieval.profiles import Profile, Query

SHORTLIST_SIZE = 8
MAX_TEXTS_PER_SKILL = 16
"""The regression uses at most this many texts of a skill: those most similar to the query."""
DENSE_WEIGHT = 0.85
"""The weight of embedding similarity. Lexical similarity has the weight 1 - DENSE_WEIGHT."""
DENSE_WEIGHT_FOR_DESCRIPTIONS = 0.7
DENSE_WEIGHT_FOR_CHINESE = 0.6
CENTROID_WEIGHT = 0.33
REGRESSION_SCORE_RATIO = 0.4
"""The typical ratio of regression score to centroid score for a skill without examples."""
KERNEL_GAMMA = 2.0
RIDGE_PENALTY = 0.1
COUNTER_EXAMPLE_MARGIN = 0.15
"""A counter-example is penalized if its cosine exceeds the best positive text's by this much."""

type IdfFunction = Callable[[Features], Vector]


def compute_scores(
    profiles: Sequence[Profile], compute_idf: IdfFunction, query: Query, limit: int | None
) -> dict[int, float]:
    """Return the best `limit` scores, keyed by index in `profiles`.

    If `limit` is None, return all scores, computed from the centroids only.
    """
    has_examples = bool(limit) and any(profile.has_examples for profile in profiles)
    dense_weight = DENSE_WEIGHT if has_examples else DENSE_WEIGHT_FOR_DESCRIPTIONS
    scorer = _TextScorer(
        profiles, compute_idf, query, DENSE_WEIGHT_FOR_CHINESE if query.is_chinese else dense_weight
    )
    compute_centroid_scores = scorer.compute_centroid_scores()
    shortlist = np.sort(np.argsort(-compute_centroid_scores, kind="stable")[:limit])
    # If no skill has examples, the regression only adds noise.
    regression_scores = (
        scorer.compute_regression_scores(shortlist)
        if has_examples
        else REGRESSION_SCORE_RATIO * compute_centroid_scores
    )
    blended_scores = (
        CENTROID_WEIGHT * compute_centroid_scores + (1 - CENTROID_WEIGHT) * regression_scores
    )
    return {
        int(index): float(blended_scores[index])
        - _compute_counter_example_penalty(profiles[index], query)
        for index in shortlist
    }


def concatenate_vectors(vectors: Vector, model_count: int) -> Vector:
    """Concatenate each row's vectors from the first `model_count` models into one unit vector."""
    return normalize_vectors(vectors[:, :model_count].reshape(len(vectors), -1))


def _compute_counter_example_penalty(profile: Profile, query: Query) -> float:
    if not (query.vector.size and profile.counter_vectors.size):
        return 0.0
    counter_similarity, positive_similarity = (
        (
            concatenate_vectors(vectors, len(query.vector))
            @ normalize_vectors(query.vector.ravel())
        ).max()
        for vectors in (profile.counter_vectors, profile.vectors)
    )
    return max(0.0, float(counter_similarity - positive_similarity) - COUNTER_EXAMPLE_MARGIN)


class _TextScorer:
    """Compares the texts of several skills with one query. Lexical features are a sparse matrix."""

    def __init__(
        self,
        profiles: Sequence[Profile],
        compute_idf: IdfFunction,
        query: Query,
        dense_weight: float,
    ) -> None:
        self._profiles = profiles
        self._model_count = len(query.vector)
        self._query_vector = normalize_vectors(query.vector.ravel())
        self._dense_weight = dense_weight if self._model_count else 0.0
        feature_counts = np.concatenate([profile.feature_counts for profile in profiles])
        self._skill_indexes = np.repeat(
            np.arange(len(profiles)), [len(profile.feature_counts) for profile in profiles]
        )
        self._rows = np.repeat(np.arange(len(feature_counts)), feature_counts)
        self._columns = np.concatenate([profile.features for profile in profiles])
        idf_values = compute_idf(self._columns)
        self._values = idf_values / np.sqrt(np.bincount(self._rows, idf_values**2))[self._rows]

        is_query_feature = np.zeros(FEATURE_COUNT, bool)
        is_query_feature[query.features] = True
        matching_entries = np.flatnonzero(is_query_feature.take(self._columns))
        products = (
            self._values[matching_entries]
            * idf_values[matching_entries]
            / np.linalg.norm(compute_idf(query.features))
        )
        self._lexical_scores = _sum_by_group(
            self._rows[matching_entries], products, len(feature_counts)
        )

    def compute_centroid_scores(self) -> NDArray[np.float64]:
        # Texts share few features, so the square root of their count approximates their sum's norm.
        lexical_scores = np.bincount(self._skill_indexes, self._lexical_scores) / np.sqrt(
            np.bincount(self._skill_indexes)
        )
        scores: NDArray[np.float64] = (1 - self._dense_weight) * np.minimum(lexical_scores, 1)
        if self._model_count:
            centroids = concatenate_vectors(
                np.array([profile.centroid for profile in self._profiles]), self._model_count
            )
            scores += self._dense_weight * (centroids @ self._query_vector)
        return scores

    def compute_regression_scores(self, shortlist: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return each skill's sum of regression weights, which is 0 if it is not in `shortlist`."""
        is_shortlisted = np.zeros(len(self._profiles), bool)
        is_shortlisted[shortlist] = True
        rows = np.flatnonzero(is_shortlisted[self._skill_indexes])
        vectors = np.empty((len(rows), 0), np.float32)
        if self._model_count:
            vectors = np.concatenate([self._profiles[skill].vectors for skill in shortlist])
            vectors = concatenate_vectors(vectors, self._model_count)
        query_kernel = self._compute_kernel(
            vectors @ self._query_vector, self._lexical_scores[rows]
        )
        nearest = _select_nearest_texts(self._skill_indexes[rows], query_kernel)
        rows = rows[nearest]
        vectors = vectors[nearest]
        query_kernel = query_kernel[nearest]

        gram_matrix = self._compute_kernel(
            vectors @ vectors.T, self._compute_lexical_similarities(rows)
        )
        weights = np.linalg.solve(gram_matrix + RIDGE_PENALTY * np.eye(len(rows)), query_kernel)
        return _sum_by_group(self._skill_indexes[rows], weights, len(self._profiles))

    def _compute_kernel(
        self, cosine: Vector, lexical_similarity: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        floor = np.exp(-KERNEL_GAMMA)
        dense_similarity = (np.exp(KERNEL_GAMMA * (cosine - 1)) - floor) / (1 - floor)
        return self._dense_weight * dense_similarity + (1 - self._dense_weight) * lexical_similarity

    def _compute_lexical_similarities(self, rows: NDArray[np.intp]) -> Vector:
        """Return the pairwise lexical cosine similarities of the texts at `rows`."""
        output_rows = np.full(len(self._skill_indexes), -1)
        output_rows[rows] = np.arange(len(rows))
        entry_rows = output_rows[self._rows]
        entries = np.flatnonzero(entry_rows >= 0)
        _, columns, counts = np.unique(
            self._columns[entries], return_inverse=True, return_counts=True
        )
        # A feature of a single text contributes only to the diagonal, which is always 1.
        is_shared = counts > 1
        entries = entries[is_shared[columns]]
        columns = columns[is_shared[columns]]
        matrix = np.zeros((len(rows), is_shared.sum()), np.float32)
        matrix[entry_rows[entries], (is_shared.cumsum() - 1)[columns]] = self._values[entries]
        similarities: Vector = matrix @ matrix.T
        np.fill_diagonal(similarities, 1)
        return similarities


def _sum_by_group(
    groups: NDArray[np.intp], values: NDArray[np.floating], group_count: int
) -> NDArray[np.float64]:
    return np.bincount(groups, values, minlength=group_count).astype(np.float64)


def _select_nearest_texts(
    skill_indexes: NDArray[np.intp], similarities: NDArray[np.floating]
) -> NDArray[np.intp]:
    """Return the indexes of each skill's most similar texts. `skill_indexes` must be sorted."""
    order = np.lexsort((-similarities, skill_indexes))
    rank_in_skill = np.arange(len(order)) - np.searchsorted(skill_indexes, skill_indexes)
    return order[rank_in_skill < MAX_TEXTS_PER_SKILL]
