"""Fits the weights in `router_svc/routing/retrieval/reranker.py`.

python -m benchmarks.reranker DATA

DATA is the directory of the public data sets. The weights are fitted on the validation sentences
in `apis/`, on those in `constraints/` with the skills' examples removed, and on some of BFCL's.
Sentences from the routing sets represent requests that are out of scope. Each set is first scored
with weights fitted on the other sets.
"""

import asyncio
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from benchmarks.datasets import list_datasets, read_dataset
from router_svc.catalog.snapshot import Catalog
from router_svc.evaluation.predictions import build_candidate_catalog
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.model_loader import load_encoder
from router_svc.routing.retrieval.reranker import Features, compute_features
from router_svc.routing.retrieval.search import Search
from skillway.manifest.cases import Case
from skillway.manifest.model import Intent, Manifest
from skillway_cli.manifest_loader import load_sources

DOCUMENTS = {
    "alertmanager": "alertmanager-v2.yaml",
    "keycloak": "keycloak-21.0.2.json",
    "openai": "openai.yaml",
    "qdrant": "qdrant-v1.19.json",
    "weknora": "weknora-zh.json",
}
BFCL_CASE_COUNT = 150
OUT_OF_SCOPE_RATIO = 1 / 3
KEYWORD_WEIGHT = 0.3
NEWTON_STEPS = 20
MAX_STEP = 3.0
PRIOR = 0.3

_DIRECTORY = Path(__file__).parent


class Sample(NamedTuple):
    features: NDArray[np.float64]
    """A row for each candidate, and a last row of zeros for no skill."""
    expected_row: int
    weight: float
    is_scored: bool


def read_datasets(data_directory: Path) -> Iterator[tuple[str, list[Manifest], list[Case]]]:
    for name, document in DOCUMENTS.items():
        with tempfile.TemporaryDirectory() as output_directory:
            command = [sys.executable, "-m", "skillway_cli", "import", "openapi"]
            options = [f"--out={output_directory}", "--base-url=http://127.0.0.1"]
            path = str(data_directory / "openapi" / document)
            subprocess.run([*command, path, *options], check=True, capture_output=True)
            manifests = list(load_sources([output_directory]).get_valid_manifests())
        lines = (_DIRECTORY / "apis" / name / "valid.jsonl").read_bytes()
        yield name, manifests, msgspec.json.Decoder(Case).decode_lines(lines)
    for directory in list_datasets(_DIRECTORY / "constraints", "valid"):
        yield directory.name, *read_dataset(directory, "valid")
    bfcl = data_directory / "search" / "bfcl-live"
    queries = msgspec.json.Decoder().decode_lines((bfcl / "valid.jsonl").read_bytes())
    cases = [Case(query["text"], query["skills"][0]) for query in queries[:BFCL_CASE_COUNT]]
    yield "bfcl", list(load_sources([str(bfcl / "skills.jsonl")]).get_valid_manifests()), cases


async def build_samples(
    search: Search, manifests: list[Manifest], cases: list[Case]
) -> list[Sample]:
    catalog = build_candidate_catalog(
        Catalog(), [replace(manifest, intent=Intent()) for manifest in manifests]
    )
    index = await search.build_index(catalog)
    samples = []
    for case in cases:
        for by_keywords in (False, True):
            ranking = await search.rank_in_index(
                index, case.text, by_keywords=by_keywords, for_reranking=True
            )
            rows = await compute_features(catalog, case.text, ranking, search.vectors.word_vectors)
            names = [match.skill for match in ranking]
            samples.append(
                Sample(
                    features=np.array([*rows, [0] * len(Features._fields)], float),
                    expected_row=names.index(case.skill) if case.skill in names else len(names),
                    weight=KEYWORD_WEIGHT if by_keywords else 1,
                    is_scored=bool(case.skill) and not by_keywords,
                )
            )
    return samples


def fit_weights(samples: list[Sample]) -> NDArray[np.float64]:
    """Fit a conditional logit by Newton's method."""
    weights = np.zeros(len(Features._fields))
    for _ in range(NEWTON_STEPS):
        gradient = -PRIOR * weights
        curvature = PRIOR * np.eye(len(weights))
        for features, expected_row, weight, _ in samples:
            logits = features @ weights
            probabilities = np.exp(logits - np.logaddexp.reduce(logits))
            mean = probabilities @ features
            gradient += weight * (features[expected_row] - mean)
            curvature += weight * ((features.T * probabilities) @ features - np.outer(mean, mean))
        step = np.linalg.solve(curvature, gradient)
        weights += step * min(1, MAX_STEP / np.abs(step).max())
    return weights


async def main(data_directory: Path) -> None:
    search = Search(EmbeddingCache(await load_encoder()))
    out_of_scope = [
        Case(case.text, None)
        for name in ("clinc150", "xsid-zh")
        for case in random.Random(0).sample(
            read_dataset(data_directory / "routing" / name, "valid")[1], 100
        )
    ]
    samples = {}
    for name, manifests, cases in read_datasets(data_directory):
        # BFCL has a function for most everyday requests.
        extra_count = 0 if name == "bfcl" else int(OUT_OF_SCOPE_RATIO * len(cases))
        extra_cases = random.Random(name).sample(out_of_scope, extra_count)
        samples[name] = await build_samples(search, manifests, cases + extra_cases)
    for name, held_out in samples.items():
        weights = fit_weights(
            [
                sample
                for other_name in samples
                if other_name != name
                for sample in samples[other_name]
            ]
        )
        rankings = [
            (sample.expected_row, np.argsort(-sample.features[:-1] @ weights))
            for sample in held_out
            if sample.is_scored
        ]
        top_1, top_3 = (np.mean([row in ranking[:k] for row, ranking in rankings]) for k in (1, 3))
        print(f"{name}: top 1 {top_1:.2f}, top 3 {top_3:.2f}")
    weights = fit_weights(
        [sample for dataset_samples in samples.values() for sample in dataset_samples]
    )
    print(Features(*weights.round(2).tolist()))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
