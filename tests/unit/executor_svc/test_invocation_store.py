"""Fencing a claim returns True only if the claim provably never ran on this executor."""

import pytest

from executor_svc.runtime import invocation_store
from executor_svc.runtime.attempt import Outcome


def run_and_evict_claim(store, claim):
    store.entries[claim] = invocation_store.InvocationEntry(claim, [])
    store.store_outcome(claim, Outcome(b"1"))
    store.evict_entry(claim)


@pytest.fixture
def store(monkeypatch):
    """Return a store in which the claim "executed" has run and its entry has been evicted."""
    monkeypatch.setattr(invocation_store, "MAX_CLOSED_CLAIMS", 3)
    store = invocation_store.InvocationStore()
    run_and_evict_claim(store, "executed")
    return store


def test_fence_returns_false_for_executed_claim(store):
    assert not store.fence_claim("executed", age_seconds=60)


def test_fence_returns_true_for_unknown_claim(store):
    assert store.fence_claim("unknown", age_seconds=60)


def test_fence_returns_false_for_claim_older_than_retained_history(store):
    store.fence_claim("unknown", age_seconds=60)
    for claim in "abcd":
        run_and_evict_claim(store, claim)
    assert "executed" not in store.closed_claims
    assert not store.fence_claim("executed", age_seconds=60)
