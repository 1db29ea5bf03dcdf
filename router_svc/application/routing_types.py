"""The request to route a sentence, and its results."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.request import CallRequest, Name
from router_svc.pipeline.results import Accepted, Completed

MAX_TEXT_CHARACTERS = 20_000


class RouteRequest(CallRequest):
    text: Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)] = ""
    dry_run: bool = False
    resume: Name | None = None
    confirm: bool | None = None


class RoutingSummary(msgspec.Struct, omit_defaults=True):
    """The routing decision, with the fields that every transport shows under these names."""

    outcome: str
    skill: str | None
    confidence: float
    arguments: dict[str, Any]
    candidates: list[dict[str, Any]]
    question: str | None = None
    missing: list[str] | None = None
    unread: list[str] | None = None
    input_schema: dict[str, Any] | None = None
    next_step: str | None = None
    explanation: dict[str, Any] | None = None


class Routed(msgspec.Struct, frozen=True):
    """A sentence that needs no more input. It has a `result` if a skill was called."""

    summary: RoutingSummary
    result: Completed | Accepted | None = None


class InputRequired(msgspec.Struct, frozen=True):
    """A sentence that needs the user's confirmation or clarification."""

    summary: RoutingSummary
    resume_token: str


type RoutingResponse = Routed | InputRequired


def record_summary(
    context: RequestContext,
    outcome: str,
    skill: str | None = None,
    confidence: float = 0.0,
    arguments: dict[str, Any] | None = None,
) -> RoutingSummary:
    """Record a routing outcome in the request's decision, and return its summary."""
    summary = RoutingSummary(outcome, skill, round(confidence, 2), arguments or {}, [])
    context.decision.record_routing_outcome(outcome, skill, summary.confidence, summary.arguments)
    return summary
