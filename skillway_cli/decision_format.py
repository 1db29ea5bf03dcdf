"""Formats decisions for a terminal, as one line or in detail."""

from collections.abc import Iterator

import msgspec

from skillway import json_codec
from skillway.errors import truncate_text
from skillway_common.decisions import Decision

TABLE_HEADER = (
    f"{'TIME':21}{'ID':18}{'KIND':8}{'SKILL':28}{'ENDING':20}{'MS':>6}  {'CALLER':22}WHAT"
)


def format_line(decision: Decision, depth: int = 0) -> str:
    skill = "  " * depth + _format_skill(decision)
    summary = truncate_text(" ".join(decision.preview_text.split()))
    return (
        f"{decision.start_datetime.astimezone():%Y-%m-%d %H:%M:%S}  "
        f"{decision.id}  {decision.kind:8}"
        f"{skill:27} {decision.status_label:19} {decision.latency_ms:6.0f}  "
        f"{decision.caller_label:21} {summary}"
    ).rstrip()


def format_details(decision: Decision) -> str:
    rows = [
        (name, " ".join(text.splitlines())) for name, text in _iter_detail_rows(decision) if text
    ]
    return "\n".join(f"{name:14}{text}" for name, text in rows)


def _iter_detail_rows(decision: Decision) -> Iterator[tuple[str, str | None]]:
    dry_run_note = ", a dry run" if decision.dry_run else ""
    yield "Decision", f"{decision.id}, {decision.request or decision.kind}{dry_run_note}"
    yield "Time", decision.start_datetime.astimezone().isoformat(" ", "milliseconds")
    yield "Trace", decision.trace_id
    yield "Router", f"{decision.router}, at revision {decision.revision} of epoch {decision.epoch}"
    caller = decision.caller
    yield (
        "Caller",
        f"{decision.caller_label} of {caller.issuer} {caller.tier}".strip() if caller else None,
    )
    yield "Conversation", decision.conversation_id
    yield "Parent", decision.parent
    yield "Previous", decision.previous_decision_id
    yield "Text", decision.text or ("(redacted)" if decision.features else None)
    yield "Features", _format_json(decision.features)
    yield "Context", _format_json(decision.routing_inputs and decision.routing_inputs.context)
    applied_rules = "; ".join(decision.rules or ())
    yield "Hard rules", applied_rules or ("none applied" if decision.features else None)
    skill_width = max((len(candidate.skill) for candidate in decision.candidates or ()), default=0)
    for index, candidate in enumerate(decision.candidates or ()):
        filter_note = f"  filtered: {candidate.filter_reason}" if candidate.filter_reason else ""
        yield (
            "" if index else "Recall",
            f"{candidate.score:5.2f}  {candidate.skill:{skill_width}}{filter_note}".rstrip(),
        )
    yield "Policy", decision.reason
    outcome = "declined" if decision.declined else decision.outcome
    yield "Outcome", decision.outcome and f"{outcome}, confidence {decision.confidence}"
    yield "Skill", _format_skill(decision) + (f" on {decision.backend}" if decision.backend else "")
    yield "Arguments", _format_json(decision.arguments)
    yield "Job", decision.job_id
    result = decision.summary if decision.result is None else decision.result
    flags = ", ".join(filter(None, (decision.reused, "unanswerable" * decision.unanswerable)))
    yield "Result", f"{_format_json(result)} {flags}".strip()
    yield "Error", decision.error and f"{decision.error} {decision.message or ''}".strip()
    yield "Took", f"{decision.latency_ms:.1f} ms, {decision.tokens} tokens"


def _format_skill(decision: Decision) -> str:
    return "@".join(filter(None, (decision.skill, decision.version)))


def _format_json(value: object) -> str:
    return "" if value is None else msgspec.json.format(json_codec.encode(value), indent=0).decode()
