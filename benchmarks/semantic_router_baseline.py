"""Times semantic-router on all-MiniLM-L6-v2, in its own environment, for `benchmarks.routing`.

It reads {"skills": {name: texts}, "sentences": [...]}, and prints its timings in seconds.
"""

import importlib
import json
import sys
import time

WARM_UP_COUNT = 20


def main() -> None:
    semantic_router = importlib.import_module("semantic_router")
    importlib.import_module("torch").set_num_threads(1)
    workload = json.load(sys.stdin)
    *routes, added_route = (
        semantic_router.Route(name=skill_name, utterances=utterances)
        for skill_name, utterances in workload["skills"].items()
    )
    encoder = importlib.import_module("semantic_router.encoders").HuggingFaceEncoder()
    router = semantic_router.IndexedRouter(encoder=encoder, routes=routes)
    decision_seconds = []
    for text in workload["sentences"][:WARM_UP_COUNT] + workload["sentences"]:
        started_at = time.perf_counter()
        router(text)
        decision_seconds.append(time.perf_counter() - started_at)
    started_at = time.perf_counter()
    router.add([added_route])
    update_seconds = time.perf_counter() - started_at
    print(json.dumps({"decisions": decision_seconds[WARM_UP_COUNT:], "updates": [update_seconds]}))


if __name__ == "__main__":
    main()
