"""Fits the curves in `router_svc/routing/confidence.py`.

python -m benchmarks.calibration DIRECTORY

Each subdirectory of DIRECTORY is a data set with skills.jsonl and valid.jsonl. Catalogs of several
sizes are sampled from each of these and from each set in `domains/`, with all, three, one or none
of their examples. A third of the sentences are out of scope: half for excluded skills, and half
from the other data sets. The curve for writes is then fitted on `domains/`, with some of
DIRECTORY's sentences as out-of-scope cases.
"""

import asyncio
import random
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.datasets import DOMAINS_DIRECTORY, list_datasets, read_dataset
from router_svc.catalog.snapshot import Catalog
from router_svc.evaluation.predictions import build_candidate_catalog
from router_svc.routing import confidence, write_guard
from router_svc.routing.retrieval import lexical
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.encoder import Encoder
from router_svc.routing.retrieval.index import Index
from router_svc.routing.retrieval.model_loader import load_encoder
from router_svc.routing.retrieval.profiles import Profile, Query, get_profile_texts
from router_svc.routing.retrieval.query_rewrite import get_nearby_writes, retrieve_candidates
from router_svc.routing.retrieval.search import Search
from skillway.manifest.cases import Case

CATALOGS_PER_SIZE = 16
SENTENCES_PER_CATALOG = 40
OUT_OF_SCOPE_PER_DOMAIN = 30
NEWTON_STEPS = 25
PRIOR = 0.01

type Row = tuple[float, ...]
"""The feature values, followed by the label: whether the top-ranked skill was correct."""


class LabeledQuery(NamedTuple):
    query: Query
    skill: str | None


def generate_trials(
    profiles: dict[str, Profile],
    dataset_queries: list[LabeledQuery],
    foreign_queries: list[LabeledQuery],
    rng: random.Random,
) -> Iterator[tuple[Index, LabeledQuery]]:
    repeat_count = min(CATALOGS_PER_SIZE, len(dataset_queries) // SENTENCES_PER_CATALOG)
    for skill_count in (2, 8, int(0.8 * len(profiles))) * repeat_count:
        index = Index({name: profiles[name] for name in rng.sample(list(profiles), skill_count)})
        in_scope = [query for query in dataset_queries if query.skill in index.profiles]
        out_of_scope = [query for query in dataset_queries if query.skill not in index.profiles]
        query_count = min(len(in_scope), SENTENCES_PER_CATALOG)
        for pool, ratio in ((in_scope, 1), (out_of_scope, 0.25), (foreign_queries, 0.25)):
            yield from ((index, query) for query in rng.choices(pool, k=round(query_count * ratio)))


async def generate_write_rows(
    directory: Path, encoder: Encoder, out_of_scope_texts: list[str]
) -> AsyncIterator[Row]:
    """Yield a row for each sentence whose top candidate is a write that the write guard allows."""
    manifests, cases = read_dataset(directory, "valid")
    catalog = build_candidate_catalog(Catalog(), manifests)
    search = Search(EmbeddingCache(encoder))
    rank_text = partial(search.rank_in_index, await search.build_index(catalog))
    for case in (*cases, *(Case(text, None) for text in out_of_scope_texts)):
        ranking = await retrieve_candidates(
            rank_text, catalog, case.text, search.vectors.word_vectors
        )
        top_match, *other_matches = ranking
        manifest = catalog.listed_versions[top_match.skill].manifest
        similar_writes = get_nearby_writes(catalog, ranking)
        if manifest.effect != "read" and not write_guard.find_guard_reason(
            case.text, manifest, similar_writes
        ):
            write_features = write_guard.compute_write_features(case.text, manifest)
            log_odds = confidence.compute_log_odds(top_match, other_matches)
            yield log_odds, *write_features, 1, top_match.skill == case.skill


def fit_weights(rows: list[Row], score_index: int = 0) -> tuple[float, ...]:
    """Fit a logistic regression to `rows`, with a non-negative weight at `score_index`.

    That feature is a score, and a higher score must not lower the confidence.
    """
    matrix = np.array(rows, float)
    features = matrix[:, :-1]
    labels = matrix[:, -1]
    weights = np.zeros(features.shape[1])
    for _ in range(NEWTON_STEPS):
        probabilities = 1 / (1 + np.exp(-features @ weights))
        variances = probabilities * (1 - probabilities)
        curvature = (features.T * variances) @ features + PRIOR * np.eye(len(weights))
        gradient = features.T @ (labels - probabilities) - PRIOR * weights
        weights += np.linalg.solve(curvature, gradient)
    if weights[score_index] < 0:
        return fit_weights([(*row[:score_index], 0, *row[score_index + 1 :]) for row in rows])
    return tuple(weights.round(2).tolist())


async def main(directories: list[Path]) -> None:
    encoder = await load_encoder()
    assert encoder
    rng = random.Random(0)
    datasets = {directory: read_dataset(directory, "valid") for directory in directories}
    out_of_scope_texts = [case.text for _, cases in datasets.values() for case in cases]
    # Skip the domains' cases with no skill: only the write guard can detect their wrong action.
    for directory in list_datasets(DOMAINS_DIRECTORY, "valid"):
        manifests, cases = read_dataset(directory, "valid")
        datasets[directory] = manifests, [case for case in cases if case.skill]
    queries_by_dataset = {}
    for directory, (_, cases) in datasets.items():
        texts = [lexical.normalize_text(case.text) for case in cases]
        queries = map(Query.from_text, texts, await encoder.encode(texts), strict=True)
        labels = (case.skill for case in cases)
        queries_by_dataset[directory] = list(map(LabeledQuery, queries, labels, strict=True))
    rows_by_basis = defaultdict(list)
    for directory, (manifests, _) in sorted(datasets.items()):
        dataset_queries = queries_by_dataset[directory]
        skill_names = {query.skill for query in dataset_queries} - {None}
        # A data set that shares a skill with this data set cannot supply out-of-scope queries.
        foreign_queries = [
            query._replace(skill=None)
            for _, other_queries in sorted(queries_by_dataset.items())
            if skill_names.isdisjoint(query.skill for query in other_queries)
            for query in other_queries
        ]
        for max_examples in (None, 3, 1, 0):
            profiles = {}
            for manifest in manifests:
                intent = replace(manifest.intent, examples=manifest.intent.examples[:max_examples])
                reduced_manifest = replace(manifest, intent=intent)
                embeddings = await encoder.encode(get_profile_texts(reduced_manifest))
                profiles[manifest.skill_name] = Profile.from_manifest(reduced_manifest, embeddings)
            trials = generate_trials(profiles, dataset_queries, foreign_queries, rng)
            for index, (query, expected_skill) in trials:
                for top_match, *other_matches in map(
                    index.rank_skills, (query, Query(query.features))
                ):
                    features = confidence.compute_score_features(top_match, other_matches)
                    is_correct = top_match.skill == expected_skill
                    rows_by_basis[top_match.basis].append((*features, is_correct))
    for basis, rows in rows_by_basis.items():
        confidence.WEIGHTS_BY_BASIS[basis] = fit_weights(rows, score_index=1)
        print(basis, confidence.WEIGHTS_BY_BASIS[basis])
    write_rows = [
        row
        for directory in list_datasets(DOMAINS_DIRECTORY, "valid")
        async for row in generate_write_rows(
            directory, encoder, rng.sample(out_of_scope_texts, OUT_OF_SCOPE_PER_DOMAIN)
        )
    ]
    print("a write", fit_weights(write_rows))


if __name__ == "__main__":
    asyncio.run(main(list_datasets(Path(sys.argv[1]), "valid")))
