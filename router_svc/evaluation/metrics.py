"""Computes routing metrics from labeled cases and their predictions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from router_svc.catalog.snapshot import Catalog, Version
from router_svc.evaluation.predictions import SUBJECT, Prediction
from router_svc.routing.arguments.signature import USER_ARGUMENTS
from router_svc.routing.binding import add_defaults
from skillway.manifest.cases import Case

TARGET_COVERAGE = 0.8
MAX_MISROUTED_PERCENT = 5.0
"""The maximum percentage of cases that the suggested threshold may route to a wrong skill."""
MAX_CONFUSED_PAIRS = 5
THRESHOLD_STEP_COUNT = 20
CALIBRATION_BINS = 10

type CasePredictions = Sequence[tuple[Case, Prediction]]


def compute_metrics(pairs: CasePredictions, catalog: Catalog) -> dict[str, Any]:
    """Return the metrics for `pairs`. A rate is a percentage, or None if no case applies to it."""
    versions = {version.name: version for version in catalog.listed_versions.values()}
    write_skills = {name for name, version in versions.items() if version.effect != "read"}
    in_scope_pairs = [(case, prediction) for case, prediction in pairs if case.skill]
    write_pairs = [(case, prediction) for case, prediction in pairs if case.skill in write_skills]
    misrouted = [
        (case, prediction)
        for case, prediction in pairs
        if prediction.is_chosen and prediction.skill != case.skill
    ]
    threshold = float(
        np.quantile(
            [prediction.confidence for _, prediction in in_scope_pairs] or [0], 1 - TARGET_COVERAGE
        )
    )
    curve = [
        _measure_at_threshold(step / THRESHOLD_STEP_COUNT, pairs)
        for step in range(THRESHOLD_STEP_COUNT)
    ]
    acceptable_thresholds = (
        point["threshold"] for point in curve if (point["wrong"] or 0) <= MAX_MISROUTED_PERCENT
    )
    confusion_counts = Counter((case.skill, prediction.skill) for case, prediction in misrouted)
    return {
        "cases": len(pairs),
        "top_1": _compute_percentage(
            prediction.skill == case.skill for case, prediction in in_scope_pairs
        ),
        "coverage": _compute_percentage(prediction.is_chosen for _, prediction in in_scope_pairs),
        "wrong": round(100 * len(misrouted) / len(pairs), 1),
        "threshold_80": round(threshold, 3),
        "wrong_80": _measure_at_threshold(threshold, pairs)["wrong"],
        "suggested_threshold": next(acceptable_thresholds, None),
        "calibration_error": _compute_calibration_error(pairs),
        "harm": round(
            100 * sum(prediction.skill in write_skills for _, prediction in misrouted) / len(pairs),
            1,
        ),
        "reach": _compute_percentage(
            prediction.is_correct_for(case) for case, prediction in write_pairs
        ),
        "reach_with_clarify": _compute_percentage(
            prediction.is_correct_for(case)
            if prediction.is_chosen
            else prediction.outcome == "clarify" and case.skill in prediction.candidates
            for case, prediction in write_pairs
        ),
        **_measure_arguments(pairs, versions),
        "confused": [
            {"meant": expected_skill, "got": actual_skill, "count": count}
            for (expected_skill, actual_skill), count in confusion_counts.most_common(
                MAX_CONFUSED_PAIRS
            )
        ],
        "curve": curve,
    }


def _measure_arguments(
    pairs: CasePredictions, versions: Mapping[str, Version]
) -> dict[str, float | None]:
    """Return the metrics for complete calls, over the cases that have `arguments`."""
    call_results: list[tuple[bool, bool]] = []
    match_count = 0
    value_count = 0
    offer_results = []
    for case, prediction in pairs:
        if case.skill:
            options = [prediction.skill] if prediction.is_chosen else prediction.candidates
            is_chosen_or_offered = prediction.is_chosen or prediction.outcome == "clarify"
            offer_results.append(is_chosen_or_offered and case.skill in options)
        if case.arguments is UNSET:
            continue
        is_exact = False
        if case.skill and case.skill == prediction.skill and case.arguments is not None:
            expected = _get_explicit_values(versions[case.skill], case.arguments)
            actual = _get_explicit_values(versions[case.skill], prediction.arguments)
            is_exact = actual == expected
            match_count += sum(expected.get(name, UNSET) == value for name, value in actual.items())
            value_count += len(expected) + len(actual)
        is_call = prediction.outcome in ("call", "confirm")
        call_results.append((is_call and is_exact, is_call and not is_exact))
    return {
        "chosen_or_offered": _compute_percentage(offer_results),
        "complete": _compute_percentage(is_complete for is_complete, _ in call_results),
        "incorrect": _compute_percentage(is_incorrect for _, is_incorrect in call_results),
        "argument_f1": round(200 * match_count / value_count, 1) if value_count else None,
    }


def _get_explicit_values(version: Version, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` without the values that the gateway supplies: defaults and the subject."""
    implicit_values = add_defaults(version, {}) | dict.fromkeys(USER_ARGUMENTS, SUBJECT)
    return {
        name: value
        for name, value in arguments.items()
        if implicit_values.get(name, UNSET) != value
    }


def _measure_at_threshold(threshold: float, pairs: CasePredictions) -> dict[str, float | None]:
    """Return the coverage and the misroute rate if only `confidence >= threshold` were applied."""
    return {
        "threshold": threshold,
        "coverage": _compute_percentage(
            prediction.confidence >= threshold for case, prediction in pairs if case.skill
        ),
        "wrong": _compute_percentage(
            prediction.confidence >= threshold and prediction.skill != case.skill
            for case, prediction in pairs
        ),
    }


def _compute_calibration_error(pairs: CasePredictions) -> float:
    """Return the expected calibration error over CALIBRATION_BINS bins, in percentage points."""
    confidences = np.array([prediction.confidence for _, prediction in pairs])
    is_correct = np.array([prediction.skill == case.skill for case, prediction in pairs])
    gaps = np.bincount((confidences * CALIBRATION_BINS).astype(int), confidences - is_correct)
    return round(100 * float(np.abs(gaps).sum()) / len(pairs), 1)


def _compute_percentage(flags: Iterable[bool]) -> float | None:
    values = list(flags)
    return round(100 * sum(values) / len(values), 1) if values else None
