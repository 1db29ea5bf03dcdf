"""Stored records lose no field of their API types, and keep the first release's encoding.

The classes of commit 2050db4 generated `first_release_records.json`. Do not regenerate it.
"""

import json
from pathlib import Path

import msgspec
import pytest

from router_svc.decisions.builder import Lineage
from router_svc.invocations.records import (
    Invocation,
    Job,
    Outcome,
    StoredCaller,
    StoredKey,
    StoredLineage,
    StoredRequest,
    StoredTrace,
    copy_as,
)
from router_svc.pipeline.request import CallRequest
from router_svc.routing.dialogue.continuations import Continuation
from router_svc.routing.dialogue.result_store import StoredResult
from router_svc.state.records import decode_record
from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import Failure
from skillway.trace import Trace
from skillway_common.api_keys import Key

GOLDEN_DOCUMENTS = json.loads(Path(__file__).with_name("first_release_records.json").read_text())

KEY_FIELDS = {
    "name": "agent",
    "sha256": "digest",
    "roles": ("caller",),
    "scopes": ("order.*",),
    "prefixes": ("order.",),
    "groups": ("beta",),
    "tier": "vip",
    "expires": 1_800_000_000,
    "grants": {"payroll.get": ("payroll",)},
    "denied_skills": ("order.delete",),
}
CALLER_FIELDS = {"issuer": "skillway", "client": "agent", "subject": "user", "tier": "vip"}
REQUEST_FIELDS = {
    "arguments": {"id": "1"},
    "version": "1.2.0",
    "context": {"locale": "de"},
    "conversation_id": "conversation",
    "idempotency_key": "key",
    "deadline_ms": 5000,
    "max_output_characters": 900,
    "view": "full",
    "base_result_id": "result",
    "explain": True,
    "asynchronous": True,
    "key_for_writes": True,
}
TRACE_FIELDS = {"id": "trace", "span_id": "span", "sampled": True, "state": "vendor=1"}
STORED_LINEAGE = StoredLineage(StoredTrace(**TRACE_FIELDS), decision_id="parent", is_secret=True)

UNSTORED_FIELDS = {Key: {"revoked", "requests"}}
"""A revoked key starts no job, and access requests have no effect on a call."""

parametrize_type_pairs = pytest.mark.parametrize(
    ("api_value", "stored_value"),
    [
        pytest.param(Key(**KEY_FIELDS), StoredKey(**KEY_FIELDS), id="key"),
        pytest.param(Caller(**CALLER_FIELDS), StoredCaller(**CALLER_FIELDS), id="caller"),
        pytest.param(CallRequest(**REQUEST_FIELDS), StoredRequest(**REQUEST_FIELDS), id="request"),
        pytest.param(Trace(**TRACE_FIELDS), StoredTrace(**TRACE_FIELDS), id="trace"),
        pytest.param(
            Lineage(Trace(**TRACE_FIELDS), "parent", is_secret=True), STORED_LINEAGE, id="lineage"
        ),
    ],
)

INVOCATION_FIELDS = {
    "caller_digest": "caller-digest",
    "version": "1.2.0",
    "fingerprint": "fingerprint",
    "router_id": "router-1",
    "claim_token": "token",
    "claimed_at": 100.5,
    "expires_at": 200.5,
}
DIALOGUE_FIELDS = {
    "version": "1.2.0",
    "text": "pay order 1",
    "context": {"locale": "de"},
    "confidence": 0.9,
    "arguments": {"id": "1"},
    "missing": ["cents"],
    "is_inferred": True,
    "decision_id": "parent",
    "is_secret": True,
    "invocation_id": "invocation",
}
ADDED_DIALOGUE_FIELDS = {"unread": [], "fallback_skill": None}
"""The first release ignores these, and never replaces a dialogue record by encoding it again."""
RECORDS = {
    "running_read": Invocation(
        **INVOCATION_FIELDS, skill="order.get", is_read=True, instance_id=None
    ),
    "finished_job": Invocation(
        **INVOCATION_FIELDS,
        skill="order.pay",
        is_read=False,
        instance_id="executor-1",
        is_resumable=True,
        outcome=Outcome(
            result={"paid": True},
            failure=Failure(
                code="UNAVAILABLE",
                message="Failed.",
                next_step="Retry.",
                retryable=True,
                job_id="job",
                retry_after=5,
                steps={"pay": "done"},
            ),
            fields={"paid": {}},
            untrusted={"note": {}},
            max_characters=800,
            steps={"ship": "skipped"},
            is_final=False,
        ),
        job=Job(
            key=StoredKey(**KEY_FIELDS),
            caller=StoredCaller(**CALLER_FIELDS),
            request=StoredRequest(**REQUEST_FIELDS),
            effect="write",
            lineage=STORED_LINEAGE,
            deadline=300.5,
            run_count=2,
        ),
    ),
    "continuation": Continuation(**DIALOGUE_FIELDS, skills=["order.pay"]),
    "routing_result": StoredResult(
        **DIALOGUE_FIELDS,
        fingerprint="fingerprint",
        outcome="clarify",
        skill="order.pay",
        candidates=[("order.pay", 0.9)],
        question="How much?",
        next_step="Reply.",
        token="token",
    ),
}


def find_default_valued_fields(value):
    names = set()
    for field in msgspec.structs.fields(value):
        has_factory = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if has_factory else field.default
        if getattr(value, field.name) == default:
            names.add(field.name)
    return names


def encode_golden_document(name):
    return msgspec.json.encode(GOLDEN_DOCUMENTS[name])


@parametrize_type_pairs
def test_samples_set_every_stored_field(api_value, stored_value):
    """A field that is added to either type must be added to the samples, or to UNSTORED_FIELDS."""
    assert find_default_valued_fields(stored_value) == set()
    assert find_default_valued_fields(api_value) == UNSTORED_FIELDS.get(type(api_value), set())


@parametrize_type_pairs
def test_copy_to_stored_type_keeps_every_field(api_value, stored_value):
    assert copy_as(api_value, type(stored_value)) == stored_value


@parametrize_type_pairs
def test_copy_to_api_type_keeps_every_field(api_value, stored_value):
    assert copy_as(stored_value, type(api_value)) == api_value


@pytest.mark.parametrize("name", RECORDS)
def test_first_release_record_decodes(name):
    expected_record = RECORDS[name]
    assert decode_record(encode_golden_document(name), type(expected_record)) == expected_record


@pytest.mark.parametrize("name", ["running_read", "finished_job"])
def test_invocation_encodes_to_bytes_of_first_release(name):
    """The first release's compare-and-set uses its own encoding, so field order also matters."""
    assert RECORDS[name].encoded == encode_golden_document(name)


@pytest.mark.parametrize("name", ["continuation", "routing_result"])
def test_dialogue_record_encodes_field_names_of_first_release(name):
    document = json.loads(json_codec.encode(RECORDS[name]))
    assert document == GOLDEN_DOCUMENTS[name] | ADDED_DIALOGUE_FIELDS


def test_storing_outcome_preserves_unknown_field():
    document = GOLDEN_DOCUMENTS["running_read"] | {"added_later": [1]}
    record = Invocation.decode(msgspec.json.encode(document))
    completed_document = json.loads(record.encode_with_outcome(Outcome("ok")))
    assert completed_document == document | {"outcome": {"result": "ok"}}
