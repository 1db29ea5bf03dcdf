"""Tests the reports and exit codes of `skillway eval`."""

import json
import re

import skillway_shop
from tests.support.processes import run_cli

CASES = [
    {"text": "what is my balance", "skill": "account.balance", "other": "ignored"},
    {"text": "cancel my order", "skill": "order.cancel"},
    {"text": "cancel my order", "skill": "order.return"},
    {"text": "penguins", "skill": None},
]


def run_eval(directory, cases, *flags):
    (directory / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    return run_cli(
        "eval", skillway_shop.MANIFESTS, "cases.jsonl", "--keywords-only", *flags, cwd=directory
    )


def test_eval_above_max_harm_writes_report_and_predictions_and_exits_1(tmp_path):
    result = run_eval(tmp_path, CASES, "--json", "--predictions=out.jsonl", "--max-harm=10")
    report = json.loads(result.stdout)
    assert result.returncode == 1
    assert report["top_1"] == 66.7
    assert report["harm"] == 25
    assert report["reach"] == 50
    assert report["confused"] == [{"meant": "order.return", "got": "order.cancel", "count": 1}]
    predictions = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    outcomes = [prediction["outcome"] for prediction in predictions]
    assert outcomes == ["call", "clarify", "clarify", "no_match"]


def test_case_with_unknown_skill_is_reported_with_line_and_suggestion(tmp_path):
    result = run_eval(tmp_path, [CASES[0], {"text": "x", "skill": "order.cancle"}])
    expected = "cases.jsonl:2: no skill is named order.cancle (did you mean order.cancel?)"
    assert expected in result.stderr


def test_eval_with_plot_suggests_threshold_and_writes_svg(tmp_path):
    result = run_eval(tmp_path, [CASES[0], CASES[3]], "--plot=curves.svg")
    assert result.returncode == 0
    assert "THRESHOLD  COVERAGE %" in result.stdout
    suggested_threshold = float(re.search(r"suggested_threshold +(\S+)", result.stdout)[1])
    assert 0 < suggested_threshold <= 0.5
    assert "Confidence threshold" in (tmp_path / "curves.svg").read_text()
