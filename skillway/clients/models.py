"""The option and response types of the router clients."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import msgspec

from skillway.errors import Failure
from skillway.sdk.context import Progress

Provider = Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"]


class Options(TypedDict, total=False):
    """The optional request fields, as in the HTTP API."""

    version: str | None
    context: Mapping[str, Any]
    conversation_id: str | None
    idempotency_key: str | None
    deadline_ms: int | None
    max_output_characters: int | None
    view: Literal["concise", "full"]
    explain: bool


class Candidate(msgspec.Struct, frozen=True):
    skill: str
    score: float


class Routed(msgspec.Struct, frozen=True):
    outcome: Literal["call", "confirm", "clarify", "handoff", "no_match"]
    skill: str | None
    confidence: float
    arguments: dict[str, Any]
    candidates: list[Candidate]
    result: dict[str, Any] | None = None
    question: str | None = None
    resume: str | None = None
    next_step: str | None = None
    missing: list[str] = []
    unread: list[str] = []
    input_schema: dict[str, Any] | None = None
    """`missing`, `unread` and `input_schema` are set for a `clarify` outcome about arguments."""

    @property
    def job_id(self) -> str | None:
        """The id of the job to wait for, or None if the call did not become a job."""
        # A skill's result has a `_gateway` key, and a job status does not.
        return self.result["job_id"] if self.result and "_gateway" not in self.result else None


class SkillSummary(msgspec.Struct, frozen=True):
    name: str
    version: str
    effect: Literal["read", "write", "destructive"]
    description: str


class Job(msgspec.Struct, frozen=True):
    job_id: str
    skill: str
    status: Literal["running", "succeeded", "failed", "cancelled", "unknown"]
    poll_after_ms: int = 0
    progress: Progress | None = None
    result: dict[str, Any] | None = None
    error: Failure | None = None
    next_step: str | None = None
