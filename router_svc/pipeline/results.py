"""The results of the pipeline, which each transport encodes in its own way."""

from typing import Any

import msgspec

from router_svc.invocations.records import Outcome
from router_svc.pipeline.calls import AuthorizedCall, ResolvedCall
from skillway.sdk.context import Progress

MIN_POLL_SECONDS = 0.25
MAX_POLL_SECONDS = 10.0


class Completed(msgspec.Struct, frozen=True, gc=False):
    """A result that has been projected, sanitized and paginated."""

    content: dict[str, Any]
    metadata: dict[str, Any]
    """The fields of `_gateway`."""
    token_count: int
    next_page_token: str | None = None


class Accepted(msgspec.Struct, frozen=True):
    """A job that is running."""

    job_id: str
    skill: str
    age_seconds: float = 0.0
    progress: Progress | None = None

    @property
    def poll_after_ms(self) -> int:
        """The poll interval, which grows with the job's age."""
        return round(min(MAX_POLL_SECONDS, max(MIN_POLL_SECONDS, self.age_seconds / 4)) * 1000)


class Executed(msgspec.Struct, frozen=True, gc=False):
    """An outcome from the backend, or from the cache."""

    call: ResolvedCall
    outcome: Outcome
    is_cached: bool = False

    @property
    def version_number(self) -> str:
        return self.call.version.number


class Repeated(msgspec.Struct, frozen=True):
    """The stored outcome of an earlier request with the same invocation id."""

    call: AuthorizedCall
    outcome: Outcome
    version_number: str


type ExecutionResult = Executed | Repeated | Accepted
