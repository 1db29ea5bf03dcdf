"""Ends each decision: closes its span, updates the metrics, and passes it to the log."""

import asyncio
import logging
import time

from router_svc.decisions import metrics, redaction
from router_svc.decisions.builder import DecisionBuilder
from router_svc.decisions.log import DecisionLog
from skillway.errors import Code
from skillway_common.telemetry.traces import Span

log = logging.getLogger(__name__)

BATCH_DELAY_SECONDS = 0.01


class Recorder:
    def __init__(self, decision_log: DecisionLog, router_id: str, *, should_log_text: bool) -> None:
        self._decision_log = decision_log
        self._router_id = router_id
        self._should_log_text = should_log_text
        self._last_position = 0
        self._pending_decisions: list[DecisionBuilder] = []

    def record_decision(self, decision: DecisionBuilder) -> None:
        """End `decision`. Most of the work is deferred, since it costs less in a batch."""
        decision.latency_ms = int((time.monotonic() - decision.monotonic_start) * 1e6) / 1000
        if decision.kind != "other" or decision.error or decision.tokens:
            self._last_position = max(self._last_position + 1, time.time_ns() // 1000)
            decision.position = self._last_position
        if decision.span:
            _end_span(decision.span, decision)
        if not self._pending_decisions:
            asyncio.get_running_loop().call_later(BATCH_DELAY_SECONDS, self.process_pending)
        self._pending_decisions.append(decision)

    def process_pending(self) -> None:
        decisions = self._pending_decisions
        self._pending_decisions = []
        for decision in decisions:
            try:
                if decision.position:
                    decision.router = self._router_id
                    redacted, encoded = redaction.redact_and_encode(
                        decision, should_log_text=self._should_log_text
                    )
                    self._decision_log.add_decision(redacted, encoded)
            except Exception:
                metrics.DROPPED.labels("failed").inc()
                log.exception("A decision could not be recorded")
        metrics.record_decisions(decisions)


def _end_span(span: Span, decision: DecisionBuilder) -> None:
    """End `span` with no user-written value, since reading traces needs no gateway role."""
    attributes = {
        "skillway.decision.id": decision.id if decision.position else None,
        "skillway.skill": decision.skill,
        "skillway.version": decision.version,
        "skillway.outcome": decision.outcome,
        "skillway.confidence": decision.confidence,
        "skillway.reused": decision.reused,
        "skillway.error": decision.error,
        "skillway.tokens": decision.tokens,
        "skillway.revision": decision.revision,
    }
    if decision.kind == "other":
        name = decision.request or decision.kind
    else:
        name = f"{decision.kind} {decision.skill or ''}".strip()
    is_server_error = decision.error and Code[decision.error].status >= 500
    span.end(name, attributes, decision.error if is_server_error else None)
