"""The errors that refer a caller to an invocation whose outcome is not known yet."""

from skillway.errors import Code, SkillwayError
from skillway.messages import Message


def make_in_progress_error(invocation_id: str) -> SkillwayError:
    return SkillwayError(Code.IN_PROGRESS, Message("invocation.in_progress"), job_id=invocation_id)


def make_unknown_outcome_error(code: Code, message: str, invocation_id: str) -> SkillwayError:
    next_step = Message("invocation.unknown_outcome_next_step", job_id=invocation_id)
    return SkillwayError(code, message, next_step, retryable=False, job_id=invocation_id)
