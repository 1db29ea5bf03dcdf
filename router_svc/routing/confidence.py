"""Converts retrieval scores to the probability that the best candidate is the intended skill.

The weights are logistic regression coefficients, fitted by `benchmarks/calibration.py`.
"""

import math
from collections.abc import Iterable, Sequence

from router_svc.routing.retrieval.index import Basis, Candidate
from router_svc.routing.write_guard import WriteFeatures

WEIGHTS_BY_BASIS: dict[Basis, tuple[float, ...]] = {
    "examples": (6.16, 6.08, 2.66, -4.94),
    "description": (11.96, 9.3, -0.07, -4.06),
    "Chinese examples": (7.0, 2.14, 2.41, -2.51),
    "Chinese description": (8.36, 6.74, -0.83, -1.66),
    "keywords": (9.34, 0.0, 1.25, -3.07),
}
WRITE_WEIGHTS = (0.51, 1.09, 0.35, -1.57, 0.85)
FULL_COVERAGE_ODDS_FACTOR = 4.0
"""Multiplies the odds of a skill whose intent and arguments cover the entire sentence."""
PARTIAL_COVERAGE_ODDS_FACTOR = 0.5
"""Multiplies the odds of a reranked skill that leaves part of the sentence unread."""


def compute_confidence(
    best: Candidate, other_candidates: Sequence[Candidate], write_features: WriteFeatures | None
) -> float:
    """Return the probability that `best` is the intended skill.

    `other_candidates` must be sorted by descending score. `write_features` is None unless `best` is
    a write.
    """
    if best.basis == "operator":
        return 1.0
    if best.is_reranked:
        return min(best.score, 1.0)
    logit = compute_log_odds(best, other_candidates)
    if write_features:
        logit = _compute_weighted_sum(WRITE_WEIGHTS, (logit, *write_features, 1))
    return 1 / (1 + math.exp(-logit))


def adjust_for_extraction(best: Candidate, confidence: float) -> tuple[float, float]:
    """Return `confidence` adjusted for full coverage of the sentence, and for partial coverage."""
    partial_coverage_confidence = (
        _scale_odds(confidence, PARTIAL_COVERAGE_ODDS_FACTOR) if best.is_reranked else confidence
    )
    return _scale_odds(confidence, FULL_COVERAGE_ODDS_FACTOR), partial_coverage_confidence


def _scale_odds(probability: float, factor: float) -> float:
    return factor * probability / (factor * probability + 1 - probability)


def compute_log_odds(best: Candidate, other_candidates: Sequence[Candidate]) -> float:
    return _compute_weighted_sum(
        WEIGHTS_BY_BASIS[best.basis], compute_score_features(best, other_candidates)
    )


def compute_score_features(
    best: Candidate, other_candidates: Sequence[Candidate]
) -> tuple[float, ...]:
    """Return the root of the margin, the score, the inverse text count and a bias term."""
    score = max(0.0, best.score)
    second_score = max(0.0, other_candidates[0].score) if other_candidates else 0.0
    return math.sqrt(max(0.0, score - second_score)), score, 1 / best.text_count, 1.0


def _compute_weighted_sum(weights: Iterable[float], values: Iterable[float]) -> float:
    return sum(weight * value for weight, value in zip(weights, values, strict=True))
