"""Times decisions and manifest updates on one core, for Skillway and semantic-router.

python -m benchmarks.routing SET [--peer PYTHON]

SET is a directory with skills.jsonl and test.jsonl. The catalogs have 150 and 10,000 skills, and
generated skills fill the larger one. PYTHON is an interpreter that has semantic-router,
transformers and torch.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import uvloop

from benchmarks.datasets import read_dataset
from router_svc.catalog.snapshot import Catalog, Snapshot
from router_svc.evaluation.predictions import build_candidate_catalog
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.decide import decide_route
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.result import Sentence
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.lexical import split_words
from router_svc.routing.retrieval.model_loader import load_encoder
from router_svc.routing.retrieval.profiles import get_profile_texts
from router_svc.routing.retrieval.query_rewrite import retrieve_candidates
from router_svc.routing.retrieval.search import Search
from skillway.caller import Caller
from skillway.manifest.model import Intent, Manifest, Policy
from skillway_common.api_keys import Key
from skillway_common.resources import Position
from skillway_common.server.tasks import run_in_background

SENTENCE_COUNT = 500
UPDATE_COUNT = 20
IDENTITY = Key("benchmark", "", ("caller",), ("*",)), Caller("skillway", "benchmark", "benchmark")

type Timings = dict[str, list[float]]


def generate_manifests(count: int, vocabulary: list[str], rng: random.Random) -> list[Manifest]:
    """Return `count` manifests, each with a description and four examples from `vocabulary`."""

    def generate_text() -> str:
        return " ".join(rng.choices(vocabulary, k=7))

    return [
        Manifest(
            f"generated.n{index}",
            "1.0.0",
            generate_text(),
            {"type": "object"},
            intent=Intent(examples=tuple(generate_text() for _ in range(4))),
            policy=Policy("read"),
        )
        for index in range(count)
    ]


async def measure_skillway(
    manifests: list[Manifest], added_manifests: list[Manifest], sentences: list[str]
) -> Timings:
    search = Search(EmbeddingCache(await load_encoder()))
    models = ArgumentModels(search.vectors)
    timings: Timings = {"decisions": [], "by keywords": [], "updates": []}
    async with run_in_background(search.run()):
        snapshot = Snapshot(Position(0, 1), build_candidate_catalog(Catalog(), manifests))
        search.apply_snapshot(snapshot)
        await search.wait_until_indexed()
        for text in sentences:
            started_at = time.perf_counter()
            ranking = await retrieve_candidates(
                search.rank_skills, snapshot.catalog, text, search.vectors.word_vectors
            )
            await decide_route(snapshot, Sentence(text), RoutingInputs(*IDENTITY, ranking), models)
            timings["decisions"].append(time.perf_counter() - started_at)
        for text in sentences:
            started_at = time.perf_counter()
            ranking = await search.rank_skills(text, by_keywords=True)
            await decide_route(snapshot, Sentence(text), RoutingInputs(*IDENTITY, ranking), models)
            timings["by keywords"].append(time.perf_counter() - started_at)
        for revision, manifest in enumerate(added_manifests, 2):
            started_at = time.perf_counter()
            snapshot = Snapshot(
                Position(0, revision), build_candidate_catalog(snapshot.catalog, [manifest])
            )
            search.apply_snapshot(snapshot)
            await search.wait_until_indexed()
            timings["updates"].append(time.perf_counter() - started_at)
    return timings


def measure_semantic_router(
    python: str, manifests: list[Manifest], sentences: list[str]
) -> Timings:
    workload = {
        "skills": {manifest.skill_name: get_profile_texts(manifest) for manifest in manifests},
        "sentences": sentences,
    }
    script = Path(__file__).with_name("semantic_router_baseline.py")
    output = subprocess.check_output(
        [python, "-P", script], input=json.dumps(workload).encode(), stderr=subprocess.DEVNULL
    )
    timings: Timings = json.loads(output.splitlines()[-1])
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", metavar="set", type=Path)
    parser.add_argument("--peer", dest="baseline_python", metavar="PEER")
    parser.add_argument("--skills", type=int, nargs="+", default=[150, 10_000])
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    rng = random.Random(0)
    dataset_manifests, cases = read_dataset(options.dataset_directory, "test")
    sentences = [case.text for case in rng.sample(cases, min(SENTENCE_COUNT, len(cases)))]
    vocabulary = [
        word
        for manifest in dataset_manifests
        for text in get_profile_texts(manifest)
        for word in split_words(text)
    ]
    for skill_count in options.skills:
        manifests = dataset_manifests[:skill_count] + generate_manifests(
            max(0, skill_count - len(dataset_manifests)) + UPDATE_COUNT, vocabulary, rng
        )
        timings_by_router = {
            "Skillway": uvloop.run(
                measure_skillway(manifests[:skill_count], manifests[skill_count:], sentences)
            )
        }
        if options.baseline_python:
            timings_by_router["semantic-router"] = measure_semantic_router(
                options.baseline_python, manifests[: skill_count + 1], sentences
            )
        for name, timings in timings_by_router.items():
            medians = (
                f"{label} {1000 * statistics.median(samples):.1f} ms"
                for label, samples in timings.items()
            )
            print(f"{skill_count:,} skills, {name}, medians: {', '.join(medians)}", flush=True)


if __name__ == "__main__":
    main()
