"""Defines the sentence that is routed, and the routing result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from router_svc.catalog.snapshot import Version
from router_svc.routing.dialogue.state import Question
from router_svc.routing.retrieval.index import Candidate
from router_svc.routing.write_guard import GuardReason
from skillway.manifest.routes import Condition

Outcome = Literal["call", "confirm", "clarify", "handoff", "no_match"]


@dataclass(frozen=True)
class Sentence:
    text: str
    arguments: dict[str, Any] = field(default_factory=dict)
    version: str | None = None
    pending_question: Question | None = None


@dataclass(frozen=True)
class RoutingResult:
    outcome: Outcome
    confidence: float = 0.0
    candidates: Sequence[Candidate] = ()
    """The best candidates. For a `clarify` without a skill, these are the options to offer."""
    skill: str | None = None
    """The name of the skill to call."""
    version: Version | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    missing: Sequence[str] = ()
    unread: Sequence[str] = ()
    guard_reason: GuardReason | None = None
    message: str | None = None
    """The message of a route's fallback."""
    fallback_skill: str | None = None
    """The skill whose route's fallback applied."""
    failed_condition: Condition | None = None
    """A failed route condition that the caller can satisfy by sending a `context` key."""
    is_continuation: bool = False
    """Whether the sentence was treated as the reply to the pending question."""
    is_redirected: bool = False
    """Whether a pin, a fallback or the emergency switch chose the skill."""
    is_standalone_request: bool = False
    """Whether retrieval confidently selects the same skill from the reply alone."""
    is_inferred: bool = False
    """Whether the chat model supplied the skill or an argument."""
    reason: str = ""
    """The explanation that is written to the decision log."""
