"""Tests argument extraction through `skillway eval`, with the real models."""

import json
from pathlib import Path

import pytest

from tests.support.processes import run_cli

DATASETS_DIRECTORY = Path(__file__).parents[2] / "benchmarks" / "constraints"


def run_eval(directory, *flags):
    """Evaluate the data set in `directory`, and return the JSON report."""
    result = run_cli(
        "eval", directory / "skills.jsonl", directory / "valid.jsonl", "--json", *flags
    )
    return json.loads(result.stdout)


def test_constraint_cases_yield_no_incorrect_call_and_plain_cases_complete(
    datasets_directory, encoder, tmp_path
):
    report = run_eval(datasets_directory / "constraints", f"--predictions={tmp_path / 'out.jsonl'}")
    cases = map(
        json.loads, (datasets_directory / "constraints" / "valid.jsonl").read_text().splitlines()
    )
    predictions = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    outcomes = {
        prediction["outcome"]
        for case, prediction in zip(cases, predictions, strict=True)
        if case["kind"] == "plain"
    }
    assert report["incorrect"] == 0
    assert outcomes == {"call", "confirm"}


@pytest.mark.parametrize(("dataset_name", "min_f1", "min_complete"), [("xsid-zh-20", 68, 15)])
def test_free_text_values_are_learned_from_examples(
    datasets_directory, encoder, dataset_name, min_f1, min_complete
):
    report = run_eval(datasets_directory / "arguments" / dataset_name)
    assert report["argument_f1"] >= min_f1
    assert report["complete"] >= min_complete


def test_cases_with_arguments_report_completion_and_argument_f1(tmp_path):
    skills_jsonl = (DATASETS_DIRECTORY / "travel" / "skills.jsonl").read_text()
    cases = [
        ("list my pending bookings", {"status": "pending"}),
        ("list my pending bookings", {"status": "confirmed"}),
        ("list my bookings that aren't pending", None),
        ("list my pending overseas bookings", {"status": "pending"}),
    ]
    lines = (
        json.dumps({"text": text, "skill": "booking.list", "arguments": expected})
        for text, expected in cases
    )
    (tmp_path / "skills.jsonl").write_text(skills_jsonl)
    (tmp_path / "valid.jsonl").write_text("\n".join(lines))
    report = run_eval(tmp_path, "--keywords-only")
    assert report["complete"] == 25
    assert report["incorrect"] == 25
    assert report["argument_f1"] == 66.7
