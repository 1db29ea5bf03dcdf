"""The in-flight state of one backend call, and the two errors that leave it without an outcome."""

import msgspec

from router_svc.catalog.snapshot import Version
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.trace import Trace


class Dispatch(msgspec.Struct, gc=False):
    """The mutable state that the pipeline and a backend share while a call is in flight."""

    version: Version
    caller: Caller
    trace: Trace
    """The parent span of the current attempt."""
    deadline: float
    """The monotonic time after which a backend must not start the call."""
    hard_deadline: float
    """When the router stops waiting. It is later for a write, whose outcome must be stored."""
    instance_id: str | None
    """The backend instance of the current attempt, if the backend has instances."""
    is_owned_by_instance: bool = False
    """Whether the instance received the claim, and so may still complete the record."""
    is_sent: bool = False
    """Whether a write may have reached its backend."""
    is_over_share: bool = False
    """Whether the caller's own load delayed or rejected the call, so the skill is not at fault."""
    is_overdue: bool = False
    """Whether the caller was told to poll for the outcome."""
    is_stop_requested: bool = False
    """Whether the job was cancelled, so the backend must start no more child calls."""


class NotStartedError(SkillwayError):
    """The skill provably did not start, so the call may be made again."""


class NoOutcomeError(SkillwayError):
    """The skill may have started, and its outcome is unknown."""


def make_not_started_timeout() -> NotStartedError:
    return NotStartedError(Code.TIMEOUT, Message("call.deadline_before_start"))


def make_timeout_error(version: Version) -> NoOutcomeError:
    return NoOutcomeError(Code.TIMEOUT, Message("call.timed_out", skill=version.name))
