"""Measures the CPU time that argument extraction adds to a decision, on one core.

python -m benchmarks.arguments SKILLS CASES

Each sentence is decided twice in turn: with the skills as they are, and with their input schemas
left open, so that no argument is read and nothing is reranked. A first pass over every tenth
sentence, which is then left out, loads the libraries and fits the taggers.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import msgspec
import uvloop
from msgspec.structs import replace

from benchmarks.routing import IDENTITY
from router_svc.catalog.snapshot import Catalog, Snapshot
from router_svc.evaluation.predictions import build_candidate_catalog, retrieve_from_index
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.decide import decide_route
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.result import Sentence
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.model_loader import load_encoder
from router_svc.routing.retrieval.search import Search
from skillway.manifest.cases import Case
from skillway.manifest.model import Manifest
from skillway_cli.manifest_loader import load_sources

WARM_UP_STEP = 10


async def measure_cpu(manifests: list[Manifest], texts: list[str]) -> dict[str, list[float]]:
    search = Search(EmbeddingCache(await load_encoder()))
    models = ArgumentModels(search.vectors)
    open_manifests = [replace(manifest, input_schema={"type": "object"}) for manifest in manifests]
    catalogs = {
        "without arguments": build_candidate_catalog(Catalog(), open_manifests),
        "with arguments": build_candidate_catalog(Catalog(), manifests),
    }
    indexes = {name: await search.build_index(catalog) for name, catalog in catalogs.items()}
    warm_up_texts = texts[::WARM_UP_STEP]
    cpu_seconds: dict[str, list[float]] = {name: [] for name in catalogs}
    for text in (*warm_up_texts, *(text for text in texts if text not in warm_up_texts)):
        for name, catalog in catalogs.items():
            started_at = time.process_time()
            ranking = await retrieve_from_index(search, indexes[name], catalog, text)
            routing_inputs = RoutingInputs(*IDENTITY, ranking, time.time(), is_evaluation=True)
            await decide_route(Snapshot(catalog=catalog), Sentence(text), routing_inputs, models)
            cpu_seconds[name].append(time.process_time() - started_at)
    return {name: values[len(warm_up_texts) :] for name, values in cpu_seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skills")
    parser.add_argument("cases", type=Path)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    cases = msgspec.json.Decoder(Case).decode_lines(options.cases.read_bytes())
    manifests = list(load_sources([options.skills]).get_valid_manifests())
    seconds = uvloop.run(measure_cpu(manifests, [case.text for case in cases]))
    for statistic in (statistics.median, statistics.fmean):
        baseline_ms, with_arguments_ms = (1000 * statistic(values) for values in seconds.values())
        overhead_percent = 100 * (with_arguments_ms / baseline_ms - 1)
        print(
            f"{statistic.__name__}: {baseline_ms:.2f} ms without, "
            f"{with_arguments_ms:.2f} ms with, {overhead_percent:+.0f}%"
        )


if __name__ == "__main__":
    main()
