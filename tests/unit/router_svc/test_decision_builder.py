"""The paths that a decision redacts do not depend on the order in which it is marked."""

from itertools import permutations
from operator import methodcaller

import pytest

from router_svc.decisions.builder import REDACT_ALL, start_decision
from skillway.trace import Trace
from skillway_common.resources import Position

CARD_PATHS = {"card": {}}

SECRET = methodcaller("mark_secret")
CLASSIFIED_TEXT = methodcaller("mark_text_classified")
VALIDATED_PATHS = methodcaller("record_validated_paths", CARD_PATHS)
PLAIN_CALL = methodcaller("record_call", "order.get", {"id": "1"}, is_sensitive=False)
SENSITIVE_CALL = methodcaller("record_call", "order.pay", {"card": "1"}, is_sensitive=True)
UNKNOWN_CALL = methodcaller("record_call", None, {"card": "1"}, is_sensitive=None)


def record_validated_call(decision):
    SENSITIVE_CALL(decision)
    VALIDATED_PATHS(decision)


def compute_sensitive_paths(operations):
    decision = start_decision("route", Position(), Trace("trace", "span"), None)
    for operation in operations:
        operation(decision)
    return decision.sensitive_paths


@pytest.mark.parametrize(
    ("operations", "expected_paths"),
    [
        pytest.param([], REDACT_ALL, id="unclassified"),
        pytest.param([UNKNOWN_CALL], REDACT_ALL, id="unknown_skill"),
        pytest.param([CLASSIFIED_TEXT, PLAIN_CALL], None, id="plain"),
        pytest.param([CLASSIFIED_TEXT, SENSITIVE_CALL], REDACT_ALL, id="not_validated"),
        pytest.param([CLASSIFIED_TEXT, record_validated_call], CARD_PATHS, id="validated"),
        pytest.param([SECRET, CLASSIFIED_TEXT, PLAIN_CALL], REDACT_ALL, id="secret_and_plain"),
        pytest.param(
            [SECRET, CLASSIFIED_TEXT, SENSITIVE_CALL, VALIDATED_PATHS],
            REDACT_ALL,
            id="secret_and_validated",
        ),
    ],
)
def test_sensitive_paths_are_equal_in_every_order(operations, expected_paths):
    for ordering in permutations(operations):
        assert compute_sensitive_paths(ordering) == expected_paths, ordering


def test_new_arguments_discard_paths_of_earlier_validation():
    assert compute_sensitive_paths([record_validated_call, SENSITIVE_CALL]) == REDACT_ALL
