"""Tests that secrets and identifiers are redacted from decisions, and other values are not."""

import json

import pytest

from benchmarks.redaction import create_builder
from router_svc.decisions import redaction
from skillway.caller import Caller
from skillway.secret_detection import is_sensitive_name
from tests.unit.router_svc.redaction_samples import (
    CARD,
    NON_SENSITIVE_NAMES,
    READABLE_ARGUMENTS,
    READABLE_TEXTS,
    SENSITIVE_ARGUMENTS,
    SENSITIVE_NAMES,
    SENSITIVE_TEXTS,
    split_sample,
)


def redact_decision(**fields):
    decision, line = redaction.redact_and_encode(create_builder(**fields), should_log_text=True)
    decision_fields = json.loads(line)
    for generated_field in ("id", "trace_id", "at", "position"):
        del decision_fields[generated_field]
    return decision, json.dumps(decision_fields, ensure_ascii=False)


@pytest.mark.parametrize("sample", SENSITIVE_TEXTS)
def test_sensitive_sentence_is_redacted(sample):
    decision, _ = redact_decision(text=split_sample(sample)[0])
    assert decision.text is None


@pytest.mark.parametrize("sample", SENSITIVE_TEXTS)
def test_both_ends_of_value_are_redacted_in_a_string(sample):
    text, value = split_sample(sample)
    stored = redact_decision(arguments={"note": text})[0].arguments["note"]
    assert value[:4] not in stored
    assert value[-4:] not in stored


@pytest.mark.parametrize("text", READABLE_TEXTS)
def test_non_sensitive_text_is_stored(text):
    assert redact_decision(text=text)[0].text == text


@pytest.mark.parametrize("field", ["arguments", "result"])
@pytest.mark.parametrize(("value", "secret"), SENSITIVE_ARGUMENTS)
def test_sensitive_json_is_redacted(field, value, secret):
    assert secret not in redact_decision(**{field: value}, should_log_result=True)[1]


@pytest.mark.parametrize("value", READABLE_ARGUMENTS)
def test_non_sensitive_json_is_stored(value):
    decision, _ = redact_decision(arguments=value)
    assert decision.arguments == value
    assert not decision.altered


@pytest.mark.parametrize("name", SENSITIVE_NAMES.split())
def test_sensitive_name_matches(name):
    assert is_sensitive_name(name)
    assert "blowfish" not in redact_decision(arguments={name: "blowfish"})[1]


@pytest.mark.parametrize("name", NON_SENSITIVE_NAMES.split())
def test_non_sensitive_name_does_not_match(name):
    assert not is_sensitive_name(name)


@pytest.mark.parametrize(
    "fields",
    [
        {"conversation_id": CARD},
        {"message": f"{CARD} is blocked"},
        {"reason": f"{CARD} is blocked"},
        {"result": {CARD: 1}},
        {"caller": Caller("skillway", "agent", CARD)},
    ],
)
def test_card_is_redacted_in_other_fields(fields):
    assert CARD not in redact_decision(**fields)[1]


def test_text_exceeding_candidate_limit_is_fully_redacted():
    decision, _ = redact_decision(arguments={"note": "card " * 1000, "order_id": "88120345"})
    assert decision.arguments == {"note": "[withheld]", "order_id": "88120345"}
