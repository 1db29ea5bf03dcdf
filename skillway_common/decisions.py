"""The decision log's records, as routers write them and the CLI and the console read them."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import Code, format_suggestion
from skillway.messages import Message
from skillway_common.resources import Emergency

Kind = Literal["call", "route", "search", "job", "other"]
"""A job is recorded again when it ends. An `other` request is recorded only if it is rejected or
consumes tokens."""
MAX_PAGE_SIZE = 1000
MAX_REPLAYED_DECISIONS = 20_000
ANY_ERROR = "any"


class _LogStruct(msgspec.Struct, omit_defaults=True, gc=False):
    """The base of the log's records, which omit defaults and contain no reference cycles."""


class ScoredCandidate(_LogStruct):
    skill: str
    score: float
    filter_reason: str | None = msgspec.field(default=None, name="filtered")
    """The reason that the skill was excluded, regardless of its score."""


class Features(_LogStruct):
    """The features extracted from the sentence."""

    language: Literal["zh", "other"]
    compared_with: str | None = None
    identifiers: list[str] = []
    guard_reason: str | None = msgspec.field(default=None, name="objection")


class RecordedRoutingInputs(_LogStruct):
    """The inputs and the outcome of a routing decision, which are sufficient to replay it."""

    outcome: str | None = None
    """None if the arguments were rejected."""
    skill: str | None = None
    scopes: tuple[str, ...] = ()
    grants: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict, name="granted")
    denied_skills: tuple[str, ...] = msgspec.field(default=(), name="barred")
    recent_skills: list[str] = msgspec.field(default_factory=list, name="recent")
    unavailable_skills: list[str] = msgspec.field(default_factory=list, name="down")
    is_budget_tight: bool = False
    emergency: Emergency | None = None
    version: str | None = None
    context: Any = None
    arguments: Any = None
    suggestion: Any = None


class Decision(_LogStruct):
    id: str
    trace_id: str
    started_at: float = msgspec.field(name="at")
    """The arrival time of the request, as a Unix timestamp in seconds."""
    kind: Kind
    epoch: int
    revision: int
    """`epoch` and `revision` identify the snapshot that served the request."""
    position: int = 0
    """The end time of the request, as a Unix timestamp in microseconds. It is the log's sort
    key."""
    router: str = ""
    request: str | None = None
    """The HTTP method and route, if `kind` does not imply them."""
    parent: str | None = None
    """The id of the decision that made this child call or started this job."""
    previous_decision_id: str | None = msgspec.field(default=None, name="follows")
    """The id of the decision whose question this request replies to."""
    reply: Literal["choice", "argument", "confirmation"] | None = None
    """The type of the reply to that question, or None if the request changed the topic."""
    caller: Caller | None = None
    conversation_id: str | None = None
    text: str | None = None
    features: Features | None = None
    rules: list[str] | None = None
    """The hard rules that applied to the request."""
    candidates: list[ScoredCandidate] | None = None
    confidence: float | None = None
    intent_model: str | None = None
    """The label of the semantic condition in the skill's route."""
    outcome: str | None = None
    reason: str | None = None
    routing_inputs: RecordedRoutingInputs | None = msgspec.field(default=None, name="grounds")
    declined: bool = False
    dry_run: bool = False
    skill: str | None = None
    version: str | None = None
    arguments: Any = None
    backend: str | None = None
    """The executor instance that handled the call."""
    job_id: str | None = None
    reused: Literal["repeated", "cached"] | None = None
    summary: Any = None
    result: Any = None
    unanswerable: bool = False
    error: str | None = None
    message: str | None = None
    latency_ms: float = 0.0
    tokens: int = 0
    altered: bool = False
    """Whether any of the request's content was redacted or truncated."""

    @property
    def start_datetime(self) -> datetime:
        return datetime.fromtimestamp(self.started_at, UTC)

    @property
    def status_label(self) -> str:
        """A one-word label for the error or the outcome of the request."""
        special_status = "declined" if self.declined else self.unanswerable and "unanswerable"
        return self.error or special_status or self.outcome or self.reused or "ok"

    @property
    def preview_text(self) -> str:
        arguments = json_codec.encode(self.arguments).decode() if self.arguments else ""
        return self.text or self.message or self.request or arguments

    @property
    def caller_label(self) -> str:
        caller = self.caller or Caller("", "", "")
        return "/".join(dict.fromkeys((caller.client, caller.subject)))


FilterValue = Annotated[str, Meta(max_length=1000)]
Timestamp = Annotated[float, Meta(ge=0, le=10**10)]


class DecisionFilter(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A filter and a page limit for a query of the newest decisions."""

    id: FilterValue | None = None
    trace_id: FilterValue | None = None
    conversation_id: FilterValue | None = None
    kind: Kind | None = None
    skill: FilterValue | None = None
    version: FilterValue | None = None
    outcome: Literal["call", "confirm", "clarify", "handoff", "no_match"] | None = None
    error: FilterValue | None = None
    """An error code, or `any`."""
    client: FilterValue | None = None
    subject: FilterValue | None = None
    since: Timestamp | None = None
    until: Timestamp | None = None
    """`since` and `until` bound the request's end time, as Unix timestamps in seconds."""
    cursor: Annotated[int, Meta(ge=0, le=10**16)] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 20

    def __post_init__(self) -> None:
        if self.skill and "@" in self.skill:
            self.skill, _, version = self.skill.partition("@")
            self.version = version if "." in version else self.version
        if self.error and self.error not in (ANY_ERROR, *Code.__members__):
            hint = format_suggestion(self.error, Code.__members__)
            raise ValueError(Message("request.unknown_error_code", suggestion=hint))


class Suspect(_LogStruct):
    signals: list[str] = msgspec.field(name="signs")
    decision: Decision


class Usage(msgspec.Struct, gc=False):
    skill: str
    version: str
    """Empty for requests that were rejected before a version was selected."""
    matches: int = 0
    """The number of calls and of sentences routed to the skill. A multi-turn dialogue counts
    once."""
    errors: int = 0
    tokens: int = 0
    last_used: float = 0.0

    @staticmethod
    def sum_by_skill(version_usages: Iterable[Usage]) -> dict[str, Usage]:
        totals: dict[str, Usage] = {}
        for usage in version_usages:
            total = totals.setdefault(usage.skill, Usage(usage.skill, ""))
            total.matches += usage.matches
            total.errors += usage.errors
            total.tokens += usage.tokens
            total.last_used = max(total.last_used, usage.last_used)
        return totals


def format_age(timestamp: float) -> str:
    age_seconds = max(0, int(time.time() - timestamp))
    count, unit = next(
        (age_seconds // unit_seconds, unit)
        for unit_seconds, unit in ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))
        if age_seconds >= unit_seconds or unit_seconds == 1
    )
    return f"{count}{unit} ago"
