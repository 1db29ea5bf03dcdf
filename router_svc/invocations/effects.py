"""Reports which child writes of a resumable invocation took effect before it failed."""

from collections.abc import Sequence

from router_svc.invocations.records import Invocation
from skillway.errors import Code, SkillwayError
from skillway.messages import Message, join_messages

_PENDING_CODES = (Code.TIMEOUT, Code.OUTCOME_UNKNOWN)


def get_previous_effects(
    previous_record: Invocation | None, write_step_ids: Sequence[str] = ("any step",)
) -> dict[str, str]:
    """Return "done" or "unknown" by step id, for the run that `previous_record` describes.

    If that run stored no failure, each of `write_step_ids` is "unknown".
    """
    if not (previous_record and previous_record.is_resumable) or previous_record.is_read:
        return {}
    failure = previous_record.outcome and previous_record.outcome.failure
    return dict(failure.steps) if failure else dict.fromkeys(write_step_ids, "unknown")


def add_effects(
    error: SkillwayError, effects: dict[str, str], *, is_repeatable: bool
) -> SkillwayError:
    """Return `error` with `effects` in its message, and a next step that repeats no write."""
    if not effects:
        return error
    sentences = [error.message]
    done_step_ids = [step_id for step_id, status in effects.items() if status == "done"]
    unknown_step_ids = [step_id for step_id, status in effects.items() if status == "unknown"]
    if done_step_ids:
        sentences.append(Message("composite.done_steps", steps=", ".join(done_step_ids)))
    if unknown_step_ids:
        sentences.append(Message("composite.unknown_steps", steps=", ".join(unknown_step_ids)))
    if is_repeatable and (error.retryable or error.code in _PENDING_CODES):
        next_step = Message("composite.resume_next_step")
    else:
        next_step = Message("composite.partial_next_step")
    return SkillwayError(
        error.code,
        join_messages(sentences, " "),
        next_step,
        retryable=error.retryable and is_repeatable,
        retry_after=error.retry_after,
        steps=effects,
    )
