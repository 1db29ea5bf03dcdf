"""Measures the decision log's false redactions on public data sets, and its CPU time per record.

python -m benchmarks.redaction DATA_DIRECTORY [--split valid|test] [--show]
"""

import argparse
import random
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.datasets import list_datasets
from router_svc.decisions import builder, redaction
from skillway.caller import Caller
from skillway.secret_detection import is_sensitive_name
from skillway_common.resources import Position
from skillway_common.telemetry import traces

CASES_PATH = Path(__file__).with_name("redaction_cases.jsonl")
GENERATED_VALUE_COUNT = 10_000
ROUND_COUNT = 7
ROUND_SECONDS = 0.05
ADVERSARIAL_UNITS = ("password ", "pin 1234 ", "4111 ", "a=", "DE89 ", "密码", '"token":"', "%41")


def create_builder(**fields: Any) -> builder.DecisionBuilder:
    decision_builder = builder.start_decision("call", Position(), *traces.start_server_span({}, 0))
    decision_builder.position = time.time_ns() // 1000
    decision_builder.caller = Caller("skillway", "agent", "user-7")
    decision_builder.credential = "sw_" + "k" * 40
    decision_builder.skill = "order.get"
    decision_builder.version = "1.0.0"
    decision_builder.tokens = 75
    decision_builder.mark_text_classified()
    for name, value in fields.items():
        setattr(decision_builder, name, value)
    if "result" in fields:
        decision_builder.record_result(fields["result"])
    return decision_builder


def is_redacted(**fields: Any) -> bool:
    decision, _ = redaction.redact_and_encode(create_builder(**fields), should_log_text=True)
    return any(getattr(decision, name) != value for name, value in fields.items())


def report_sentences(data_directory: Path, split: str, *, should_print_matches: bool) -> None:
    for group in ("routing", "arguments", "search"):
        for directory in list_datasets(data_directory / group, split):
            # The search set's cases have no `skill`, so `read_dataset` cannot decode them.
            cases = msgspec.json.Decoder().decode_lines((directory / f"{split}.jsonl").read_bytes())
            redacted_texts = [case["text"] for case in cases if is_redacted(text=case["text"])]
            arguments = [case["arguments"] for case in cases if case.get("arguments")]
            redacted_arguments = [
                argument_object
                for argument_object in arguments
                if is_redacted(arguments=argument_object)
            ]
            print(
                f"{group}/{directory.name}: {len(redacted_texts)} of {len(cases)} sentences,"
                f" {len(redacted_arguments)} of {len(arguments)} argument objects"
            )
            if should_print_matches:
                for match in (*redacted_texts, *redacted_arguments):
                    print(f"    {match!r}")


def find_property_names(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(node.get("properties"), dict):
            yield from map(str, node["properties"])
        if "in" in node and isinstance(node.get("name"), str):
            yield node["name"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from find_property_names(child)


def report_names(data_directory: Path, split: str, *, should_print_matches: bool) -> None:
    """Print how many OpenAPI property names are detected as the names of secrets.

    The documents have no splits, so they alternate between `valid` and `test` in alphabetical
    order.
    """
    directory = data_directory / "openapi"
    paths = sorted((*directory.glob("*.json"), *directory.glob("*.yaml")))
    names: set[str] = set()
    for path in paths[split == "valid" :: 2]:
        decode = msgspec.json.decode if path.suffix == ".json" else msgspec.yaml.decode
        names.update(find_property_names(decode(path.read_bytes())))
    matches = sorted(filter(is_sensitive_name, names))
    print(f"openapi: {len(matches)} of {len(names)} distinct property and parameter names")
    if should_print_matches:
        print(f"    {' '.join(matches)}")


def report_generated_values() -> None:
    generator = random.Random(0)

    def generate_digits(count: int) -> str:
        return str(generator.randrange(10 ** (count - 1), 10**count))

    def generate_timestamp(scale: int) -> int:
        return generator.randrange(1_500_000_000 * scale, 2_000_000_000 * scale)

    generators_by_kind: dict[str, Callable[[], object]] = {
        "timestamps in ms, µs and ns": lambda: generate_timestamp(1000 ** generator.randint(1, 3)),
        "UUIDs": lambda: str(uuid.UUID(int=generator.getrandbits(128), version=4)),
        "hex digests": lambda: generator.randbytes(20).hex(),
        "phone numbers": lambda: f"+{generator.choice((1, 44, 49, 86))} {generate_digits(10)}",
        "floats": lambda: generator.uniform(-180, 180),
        "12-digit ids": lambda: generate_digits(12),
        "16-digit ids": lambda: generate_digits(16),
        "18-digit ids": lambda: generate_digits(18),
        "22-digit tracking numbers": lambda: f"94{generate_digits(20)}",
    }
    for kind, generate_value in generators_by_kind.items():
        count = sum(
            is_redacted(arguments={"id": generate_value()}) for _ in range(GENERATED_VALUE_COUNT)
        )
        print(f"generated {kind}: {count} of {GENERATED_VALUE_COUNT}")


def report_labeled_cases(*, should_print_matches: bool) -> None:
    """Print the leaks among cases with a `secret`, and the false redactions among the others."""
    cases = msgspec.json.Decoder().decode_lines(CASES_PATH.read_bytes())
    leaks = []
    false_redactions = []
    for case in cases:
        fields = {name: case[name] for name in ("text", "arguments") if name in case}
        decision, _ = redaction.redact_and_encode(create_builder(**fields), should_log_text=True)
        if "secret" in case and case["secret"] in f"{decision.text} {decision.arguments}":
            leaks.append(case)
        elif "secret" not in case and is_redacted(**fields):
            false_redactions.append(case)
    secret_count = sum("secret" in case for case in cases)
    print(f"labeled secrets: {secret_count - len(leaks)} of {secret_count} redacted")
    print(f"labeled non-secrets: {len(false_redactions)} of {len(cases) - secret_count} redacted")
    if should_print_matches:
        for case in (*leaks, *false_redactions):
            print(f"    {case}")


def measure_microseconds(decision_builder: builder.DecisionBuilder) -> float:
    """Return the median CPU time of encoding `decision_builder`, with warm caches."""
    redaction.redact_and_encode(decision_builder, should_log_text=True)
    samples = []
    for _ in range(ROUND_COUNT):
        start_cpu_seconds = time.process_time()
        call_count = 0
        while time.process_time() - start_cpu_seconds < ROUND_SECONDS:
            batch_size = call_count + 1
            for _ in range(batch_size):
                redaction.redact_and_encode(decision_builder, should_log_text=True)
            call_count += batch_size
        samples.append((time.process_time() - start_cpu_seconds) / call_count * 1e6)
    return statistics.median(samples)


def report_cpu_time() -> None:
    generator = random.Random(0)
    rows = [
        {
            "id": str(uuid.UUID(int=generator.getrandbits(128))),
            "title": f"Item {index}",
            "at": 1736437875000 + index,
        }
        for index in range(60)
    ]
    builders = {
        "small call": create_builder(arguments={"order_id": "88120345"}, result={"status": "sent"}),
        "sentence": create_builder(text="where has my order 88120345 got to"),
        "sentence with a term": create_builder(text="I forgot my password and cannot log in"),
        "call with a secret": create_builder(arguments={"user": "ann", "password": "hunter2"}),
        "5 KB of arguments": create_builder(arguments={"rows": rows}),
        "5 KB with a secret": create_builder(arguments={"rows": rows, "password": "hunter2"}),
        "500 KB result": create_builder(result=rows * 100, should_log_result=True),
        "500 KB with a secret": create_builder(
            result=[*rows * 100, {"password": "hunter2"}], should_log_result=True
        ),
    }
    for name, decision_builder in builders.items():
        print(f"{name}: {measure_microseconds(decision_builder):.1f} µs")
    for character_count in (8_000, 80_000):
        max_microseconds = max(
            measure_microseconds(
                create_builder(result=unit * (character_count // len(unit)), should_log_result=True)
            )
            for unit in ADVERSARIAL_UNITS
        )
        print(f"worst adversarial text of {character_count} characters: {max_microseconds:.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", choices=("valid", "test"), default="valid")
    parser.add_argument("--show", action="store_true", help="print what was redacted")
    options = parser.parse_args()
    report_sentences(options.data_directory, options.split, should_print_matches=options.show)
    report_names(options.data_directory, options.split, should_print_matches=options.show)
    report_labeled_cases(should_print_matches=options.show)
    report_generated_values()
    report_cpu_time()


if __name__ == "__main__":
    main()
