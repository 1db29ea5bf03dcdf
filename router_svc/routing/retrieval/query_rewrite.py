"""Retrieves candidates, and discounts negations and reason clauses if a write ranks highly."""

from collections.abc import Sequence
from typing import Protocol

from router_svc.catalog.snapshot import Catalog
from router_svc.routing import write_guard
from router_svc.routing.retrieval.index import Candidate
from router_svc.routing.retrieval.reranker import rerank_candidates
from router_svc.routing.retrieval.ridge import SHORTLIST_SIZE
from router_svc.routing.retrieval.word_vectors import WordVectors
from skillway.manifest.model import Manifest

NEIGHBOR_COUNT = 4
LAST_REQUEST_CLAUSE_WEIGHT = 0.4


class RankFunction(Protocol):
    async def __call__(self, text: str, *, for_reranking: bool = False) -> list[Candidate]: ...


async def retrieve_candidates(
    rank_skills: RankFunction, catalog: Catalog, text: str, word_vectors: WordVectors
) -> list[Candidate]:
    """Return the candidates for `text`, by descending score."""
    ranking = await rank_skills(text, for_reranking=True)
    best_version = catalog.listed_versions.get(ranking[0].skill) if ranking else None
    if best_version and best_version.manifest.has_only_schema:
        return await rerank_candidates(catalog, text, ranking, word_vectors)
    ranking = ranking[:SHORTLIST_SIZE]
    writes = get_nearby_writes(catalog, ranking)
    if not writes:
        return ranking
    rewritten_text = write_guard.remove_negated_actions(text, writes)
    if rewritten_text is not None:
        ranking = await rank_skills(rewritten_text)
    request_clause = write_guard.find_last_request_clause(text, writes)
    if request_clause:
        clause_scores = {
            candidate.skill: candidate.score for candidate in await rank_skills(request_clause)
        }
        ranking = [
            candidate._replace(
                score=candidate.score
                + LAST_REQUEST_CLAUSE_WEIGHT
                * (clause_scores.get(candidate.skill, 0) - candidate.score)
            )
            for candidate in ranking
        ]
    return sorted(ranking, key=lambda candidate: -candidate.score)


def get_nearby_writes(catalog: Catalog, ranking: Sequence[Candidate]) -> list[Manifest]:
    """Return the manifests of the write skills among the first NEIGHBOR_COUNT candidates."""
    top_versions = (
        catalog.listed_versions.get(candidate.skill) for candidate in ranking[:NEIGHBOR_COUNT]
    )
    return [version.manifest for version in top_versions if version and version.effect != "read"]
