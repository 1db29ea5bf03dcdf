"""Invocation records in shared state: idempotency, recovery and the limits on jobs."""
