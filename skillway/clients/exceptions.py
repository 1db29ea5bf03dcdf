"""The exceptions that a client raises: one class for each way that a program can handle them."""

from skillway.errors import Code, Failure, SkillwayError


class RequestError(SkillwayError):
    """The request is invalid and must be corrected."""


class AccessError(SkillwayError):
    """The credential is invalid or lacks the required access."""


class NotFoundError(SkillwayError):
    """The skill, job or token does not exist."""


class RefusedError(SkillwayError):
    """The skill or the current state does not allow the request."""


class LimitError(SkillwayError):
    """A rate limit or a budget is exceeded. `retry_after`, if set, is the delay until it resets."""


class UnavailableError(SkillwayError):
    """The service is unavailable, and a later retry may succeed."""


class OutcomeUnknownError(SkillwayError):
    """The call may have taken effect. If `job_id` is set, that job reports the outcome."""


class SkillFailedError(SkillwayError):
    """The skill or the gateway failed. Do not retry."""


_ERROR_CLASS_BY_STATUS = {
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    409: RefusedError,
    429: LimitError,
    500: SkillFailedError,
    502: SkillFailedError,
    503: UnavailableError,
    504: UnavailableError,
}
_ERROR_CLASS_BY_CODE = {
    Code.REFUSED: RefusedError,
    Code.PRECONDITION_FAILED: RefusedError,
    Code.CONVERSATION_SPENT: LimitError,
    Code.OUTCOME_UNKNOWN: OutcomeUnknownError,
    Code.IN_PROGRESS: OutcomeUnknownError,
}


def convert_failure(failure: Failure) -> SkillwayError:
    """Return the typed exception that corresponds to `failure`."""
    code = Code.__members__.get(failure.code, Code.INTERNAL)
    if failure.job_id or "unknown" in failure.steps.values():
        return OutcomeUnknownError.of(failure)
    return (
        _ERROR_CLASS_BY_CODE.get(code) or _ERROR_CLASS_BY_STATUS.get(code.status, RequestError)
    ).of(failure)
