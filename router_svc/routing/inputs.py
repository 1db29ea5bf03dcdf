"""Defines the inputs of a routing decision, other than the snapshot and the sentence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from router_svc.config import MIN_CONFIDENCE, Pin
from router_svc.routing.language.dates import get_local_time
from router_svc.routing.language.segments import split_segments
from router_svc.routing.retrieval.index import Candidate
from skillway.caller import Caller
from skillway_common.api_keys import Key
from skillway_common.resources import Emergency


class Suggestion(msgspec.Struct, frozen=True):
    """The skill and arguments that a chat model suggests for the sentence."""

    skill: str | None = None
    arguments: dict[str, Any] = {}
    quotes: dict[str, Any] = {}
    """For each argument, the words of the sentence that state it."""


@dataclass(frozen=True)
class RoutingInputs:
    key: Key
    caller: Caller
    ranking: Sequence[Candidate]
    """The ranking over all skills, including those that the caller cannot access."""
    now: float = 0.0
    """The Unix timestamp of the request, in seconds."""
    context: dict[str, Any] = field(default_factory=dict)
    recent_skills: Collection[str] = ()
    """The skills that the conversation has used recently."""
    unavailable_skills: Collection[str] = ()
    is_budget_low: bool = False
    pins: Sequence[Pin] = ()
    emergency: Emergency = field(default_factory=Emergency)
    min_confidence: float = MIN_CONFIDENCE
    is_evaluation: bool = False
    """Whether this is an offline evaluation, with a synthetic caller.

    Invalid arguments are then tolerated, since no call is made.
    """
    suggestion: Suggestion = field(default_factory=Suggestion)

    def get_local_time(self, text: str) -> datetime:
        """Return `now` in `context.timezone` if `text` has a date, and otherwise in UTC.

        Raise SkillwayError if `text` has a date and `context.timezone` is invalid.
        """
        has_date = any(segment.kind == "date" for segment in split_segments(text))
        return get_local_time(self.now, self.context.get("timezone") if has_date else None)

    @property
    def has_encoder(self) -> bool:
        """Return whether the sentence was ranked by embeddings."""
        return bool(self.ranking) and not self.ranking[0].is_by_keywords
