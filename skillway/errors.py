"""The error codes, and the one shape that every failure has."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Self

import msgspec
from msgspec.structs import asdict

from skillway import json_codec
from skillway.messages import Message, MessageReference, join_messages

log = logging.getLogger(__name__)

MAX_PROBLEMS = 20
MAX_SKILL_ERROR_CHARACTERS = 1000
MAX_QUOTED_CHARACTERS = 80
MIN_SIMILARITY_PERCENT = 60


class Code(Enum):
    """A kind of failure, with its HTTP status and whether a retry can succeed."""

    INVALID_REQUEST = auto(), 400, False
    INVALID_PARAMETER = auto(), 400, False
    INVALID_MANIFEST = auto(), 400, False
    INVALID_SETTING = auto(), 400, False
    REFUSED = auto(), 400, False
    PRECONDITION_FAILED = auto(), 400, False
    UNAUTHENTICATED = auto(), 401, False
    TOKEN_EXPIRED = auto(), 401, False
    FORBIDDEN = auto(), 403, False
    CONVERSATION_SPENT = auto(), 403, False
    NOT_FOUND = auto(), 404, False
    SKILL_NOT_FOUND = auto(), 404, False
    SKILL_RETIRED = auto(), 404, False
    RESUME_EXPIRED = auto(), 404, False
    METHOD_NOT_ALLOWED = auto(), 405, False
    CONFLICT = auto(), 409, False
    INCOMPATIBLE = auto(), 409, False
    IN_PROGRESS = auto(), 409, True
    CANCELLED = auto(), 409, False
    TOO_LARGE = auto(), 413, False
    KEY_REUSED = auto(), 422, False
    RATE_LIMITED = auto(), 429, True
    BUDGET_SPENT = auto(), 429, True
    INTERNAL = auto(), 500, False
    SKILL_FAILED = auto(), 502, False
    INVALID_RESULT = auto(), 502, False
    OUTCOME_UNKNOWN = auto(), 502, False
    UNAVAILABLE = auto(), 503, True
    TIMEOUT = auto(), 504, True

    def __init__(self, ordinal: int, status: int, retryable: bool) -> None:
        """`ordinal` only makes the values distinct, since equal values would be aliases."""
        self.status = status
        self.retryable = retryable

    @property
    def next_step(self) -> str:
        """The default next step for an error with this code."""
        return Message(f"default_next_step.{self.name}")


class Problem(msgspec.Struct, frozen=True):
    """A validation error. `message` is the predicate of a sentence whose subject is the field."""

    path: tuple[str | int, ...]
    message: str

    @property
    def field(self) -> str:
        segments = (
            f"[{key}]" if isinstance(key, int) else f".{truncate_text(key)}" for key in self.path
        )
        return "".join(segments).removeprefix(".")

    def to_message(self, root_name: str = "") -> str:
        """Return the translatable sentence. `root_name` is its subject if the path is empty."""
        subject = self.field or root_name
        if not subject:
            return self.message
        return Message("validation.problem", subject=subject, predicate=self.message)

    def __str__(self) -> str:
        return str(self.to_message())


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """An error as it is sent and stored."""

    code: str
    message: str
    next_step: str
    retryable: bool
    job_id: str | None = None
    """The job that will have the outcome, if the outcome is not known yet."""
    retry_after: int | None = None
    """The delay before a retry, in seconds, if it is known."""
    steps: dict[str, str] = {}
    """A composite's writes that took effect ("done"), or may have ("unknown"), by step id."""


class _EncodedError(Failure, frozen=True):
    """A failure between two services. A peer that does not know `message_ids` ignores it."""

    message_ids: dict[str, MessageReference] = {}


class SkillwayError(Exception):
    """A failure that is safe to show to the caller."""

    def __init__(
        self,
        code: Code,
        message: str,
        next_step: str | None = None,
        *,
        retryable: bool | None = None,
        job_id: str | None = None,
        retry_after: float | None = None,
        steps: dict[str, str] | None = None,
    ) -> None:
        super().__init__(str(message))
        self.code = code
        self.retry_after = math.ceil(retry_after) if retry_after and retry_after > 0 else None
        self.job_id = job_id
        self.steps = steps or {}
        self.message = message
        self.next_step = next_step or code.next_step
        self.retryable = code.retryable if retryable is None else retryable

    @property
    def failure(self) -> Failure:
        """The error in English, without message ids."""
        return Failure(
            code=self.code.name,
            message=str(self.message),
            next_step=str(self.next_step),
            retryable=self.retryable,
            job_id=self.job_id,
            retry_after=self.retry_after,
            steps=self.steps,
        )

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return restore_error(cls, failure, {})


class SkillError(SkillwayError):
    """Raised by a skill to reject a call. The caller sees the message and the next step.

    `Code.UNAVAILABLE` promises that nothing has taken effect, so the call may be made again.
    """

    CODES = (
        Code.REFUSED,
        Code.INVALID_PARAMETER,
        Code.FORBIDDEN,
        Code.NOT_FOUND,
        Code.CONFLICT,
        Code.UNAVAILABLE,
    )

    def __init__(
        self, message: object, next_step: object = "", *, code: Code = Code.REFUSED
    ) -> None:
        if code not in self.CODES:
            code_names = ", ".join(allowed_code.name for allowed_code in self.CODES)
            raise ValueError(f"`code` must be one of {code_names}.")
        super().__init__(code, sanitize_error_text(message), sanitize_error_text(next_step or ""))


class NestedError(SkillwayError):
    """A call that a skill made through its `Context` has failed."""


def get_message_ids(error: SkillwayError) -> dict[str, MessageReference]:
    """Return the references for `message` and `next_step`, where those are translatable."""
    texts = {"message": error.message, "next_step": error.next_step}
    return {
        name: MessageReference.from_message(text)
        for name, text in texts.items()
        if isinstance(text, Message)
    }


def restore_error[E: SkillwayError](
    error_type: type[E], failure: Failure, message_ids: Mapping[str, MessageReference]
) -> E:
    """Rebuild an error from `failure`. A newer peer's unknown code becomes INTERNAL."""
    return error_type(
        Code.__members__.get(failure.code, Code.INTERNAL),
        _restore_message(failure.message, message_ids.get("message")),
        _restore_message(failure.next_step, message_ids.get("next_step")),
        retryable=failure.retryable,
        job_id=failure.job_id,
        retry_after=failure.retry_after,
        steps=failure.steps,
    )


def copy_error[E: SkillwayError](
    error_type: type[E], error: SkillwayError, message: str | None = None
) -> E:
    """Copy `error` as an `error_type`, with another `message` if one is provided."""
    return error_type(
        error.code,
        message or error.message,
        error.next_step,
        retryable=error.retryable,
        job_id=error.job_id,
        retry_after=error.retry_after,
        steps=error.steps,
    )


def encode_error(error: SkillwayError) -> bytes:
    """Encode `error` as JSON, with its message ids, for another service."""
    fields = asdict(error.failure)
    return msgspec.json.encode(_EncodedError(**fields, message_ids=get_message_ids(error)))


def decode_error[E: SkillwayError](error_type: type[E], encoded: bytes) -> E:
    decoded = msgspec.json.decode(encoded, type=_EncodedError)
    return restore_error(error_type, decoded, decoded.message_ids)


def _restore_message(text: str, reference: MessageReference | None) -> str:
    """Return the referenced message, or `text` if this release's catalog does not have it."""
    if reference:
        with suppress(KeyError):
            return reference.to_message()
    return text


def make_cancelled_error(skill: str, *, has_possible_effect: bool) -> SkillwayError:
    next_step = Message("call.cancelled_next_step") if has_possible_effect else None
    return SkillwayError(Code.CANCELLED, Message("call.cancelled", skill=skill), next_step)


def convert_exception(error: Exception, trace_id: str) -> SkillwayError:
    """Return `error` if it is safe to show. Otherwise log it, and return an INTERNAL error."""
    if isinstance(error, SkillwayError):
        # A handler that keeps the error would form a reference cycle with its own frame. Under a
        # flood of rejections, collecting those cycles pauses every caller.
        return error.with_traceback(None)
    log.error("The request with trace id %s failed", trace_id, exc_info=error)
    return SkillwayError(Code.INTERNAL, Message("request.internal_error", trace_id=trace_id))


def get_exception_text(error: BaseException) -> str:
    """Return the text of `error` as `str` does, but keep the id of a `Message`."""
    if isinstance(error, SkillwayError):
        return error.message
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    return str(error)


def sanitize_error_text(text: object, limit: int = MAX_SKILL_ERROR_CHARACTERS) -> str:
    """Truncate `text` to `limit` characters, and replace surrogates, which UTF-8 cannot encode."""
    sanitized = truncate_text(str(text), limit).encode(errors="replace").decode()
    return text if isinstance(text, Message) and text == sanitized else sanitized


def join_problems(problems: Sequence[object], separator: str = "; ") -> str:
    """Join the first MAX_PROBLEMS of `problems` into one translatable message."""
    problem_messages = [_convert_to_message(problem) for problem in problems[:MAX_PROBLEMS]]
    if len(problems) > MAX_PROBLEMS:
        problem_messages.append(Message("validation.more_problems"))
    return join_messages(problem_messages, separator)


def _convert_to_message(problem: object) -> str:
    if isinstance(problem, Problem):
        return problem.to_message()
    return problem if isinstance(problem, str) else str(problem)


def truncate_text(text: str, limit: int = MAX_QUOTED_CHARACTERS) -> str:
    """Truncate `text` to `limit` characters, ending with an ellipsis if it was longer."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_value(value: object) -> str:
    """Return `value` as truncated JSON, for quoting in a message."""
    return truncate_text(json_codec.encode(value).decode())


def describe_violation(value: object, constraint: str) -> str:
    """Return the predicate of a `Problem` that quotes `value` and the `constraint` it violates."""
    return Message("validation.violation", value=format_value(value), constraint=constraint)


def find_similar_words(
    word: str, candidates: Iterable[str], max_count: int | None = 1
) -> list[str]:
    """Return up to `max_count` of `candidates` that are spelled like `word`, closest first."""
    from rapidfuzz import fuzz, process  # Imported lazily: only error paths need it.

    matches = process.extract(
        truncate_text(word),
        list(candidates),
        scorer=fuzz.ratio,
        processor=str.lower,
        limit=max_count,
        score_cutoff=MIN_SIMILARITY_PERCENT,
    )
    return [name for name, _, _ in matches]


def format_suggestion(word: str, candidates: Iterable[str], max_count: int = 1) -> str:
    """Return " (did you mean x?)", or "" if none of `candidates` is spelled like `word`."""
    names = find_similar_words(word, candidates, max_count)
    return Message("validation.suggestion", names=join_messages(names, " or ")) if names else ""
