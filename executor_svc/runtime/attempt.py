"""Invokes a skill's function once, and converts its result or exception to an outcome."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, cast

import msgspec

from skillway.caller import Caller
from skillway.errors import (
    Code,
    Failure,
    NestedError,
    SkillError,
    SkillwayError,
    decode_error,
    encode_error,
    make_cancelled_error,
)
from skillway.executor.v1.executor_pb2 import Call
from skillway.messages import Message
from skillway.sdk.codecs import decode_value
from skillway.sdk.context import Context, Intent, Progress
from skillway.sdk.handler import Handler
from skillway.trace import Trace
from skillway_common.server.message_batcher import MAX_RESULT_BYTES
from skillway_common.telemetry import traces

log = logging.getLogger(__name__)

# A nested call's error with one of these codes propagates to the caller. Any other code is a
# failure of the skill that made the nested call.
_PROPAGATED_CODES = (
    Code.REFUSED,
    Code.PRECONDITION_FAILED,
    Code.FORBIDDEN,
    Code.CONVERSATION_SPENT,
    Code.RATE_LIMITED,
    Code.BUDGET_SPENT,
    Code.OUTCOME_UNKNOWN,
    Code.UNAVAILABLE,
    Code.TIMEOUT,
)


class Outcome(NamedTuple):
    result_json: bytes | None = None
    error_json: bytes | None = None
    not_started: bool = False
    over_limit: bool = False

    @property
    def size_bytes(self) -> int:
        return len(self.result_json or self.error_json or b"")

    @property
    def code(self) -> str:
        return msgspec.json.decode(self.error_json, type=Failure).code if self.error_json else "ok"

    @property
    def is_fault(self) -> bool:
        return self.error_json is not None and Code[self.code].status >= 500


def build_failure_outcome(error: SkillwayError, *, not_started: bool = False) -> Outcome:
    return Outcome(None, encode_error(error), not_started)


CALL_ENDED_OUTCOME = build_failure_outcome(
    SkillwayError(Code.CANCELLED, Message("child_call.parent_ended"))
)


def resolve_future(future: Future[bytes], outcome: Outcome) -> None:
    """Set the result or exception of `future` from `outcome`, unless `future` is already done."""
    with suppress(InvalidStateError):
        if outcome.error_json:
            future.set_exception(decode_error(NestedError, outcome.error_json))
        else:
            future.set_result(outcome.result_json or b"null")


def build_unavailable_outcome(reason: str) -> Outcome:
    return build_failure_outcome(SkillwayError(Code.UNAVAILABLE, reason), not_started=True)


def get_deadline(call: Call, received_at: float) -> float:
    return min(received_at + call.timeout_ms / 1000, call.deadline_clock_seconds or math.inf)


class Gateway(Protocol):
    """Receives an attempt's nested calls and progress reports, on the skill's own thread."""

    def call_skill(self, attempt: Attempt, skill: str, arguments_json: bytes) -> Future[bytes]: ...

    def report_progress(self, attempt: Attempt, progress: Progress) -> None: ...


@dataclass(slots=True, eq=False, weakref_slot=True)
class Attempt:
    handler: Handler
    call: Call
    deadline: float
    gateway: Gateway
    progress: Progress | None = None
    has_ended: bool = False
    cancelled: bool = False
    interrupt: Callable[[], object] | None = None
    """A callback that interrupts the attempt, set by a runtime that supports interruption."""
    out_of_memory: bool = False

    async def run(self) -> Outcome:
        """Run the skill and return its outcome, without raising.

        The attempt needs a dedicated task or thread, because it sets the current trace.
        """
        call = self.call
        parent_trace = Trace(call.trace_id, call.span_id, call.sampled, call.trace_state)
        trace, span = traces.start_child_span(parent_trace, "SERVER")
        traces.current_trace_id.set(trace.id)
        if traces.exporter:
            traces.exporter.make_current(trace)
        outcome = await self._invoke_handler(trace)
        if span:
            name, _, version = call.skill.partition("@")
            attributes = {"skillway.skill": name, "skillway.version": version}
            span.end(f"run {name}", attributes, outcome.code if outcome.is_fault else None)
        return outcome

    async def _invoke_handler(self, trace: Trace) -> Outcome:
        has_started = False
        try:
            if self.cancelled:
                raise asyncio.CancelledError
            kwargs = self.handler.build_kwargs(
                self.call.arguments_json, partial(self._build_context, trace)
            )
            # A write that started after the deadline could take effect after its caller had checked
            # for the effect.
            if time.monotonic() >= self.deadline:
                raise SkillwayError(Code.TIMEOUT, Message("call.deadline_before_start"))
            has_started = True
            result = self.handler.function(**kwargs)
            if self.handler.is_async and inspect.isawaitable(result):
                result = await result
        except BaseException as error:
            return self._convert_exception(error, has_started)
        finally:
            self.has_ended = True
        return self._encode_result(result)

    def _encode_result(self, result: object) -> Outcome:
        call = self.call
        try:
            result_json = self.handler.encode_result(result)
        except BaseException as error:  # A custom serializer is also skill code.
            self.out_of_memory = isinstance(error, MemoryError)
            log.error("%s returned a value that cannot be encoded", call.skill, exc_info=error)
            message = Message("result.not_serializable", skill=call.skill, trace_id=call.trace_id)
        else:
            if len(result_json) <= MAX_RESULT_BYTES:
                return Outcome(result_json)
            message = Message(
                "result.too_large", skill=call.skill, max_mebibytes=MAX_RESULT_BYTES >> 20
            )
        return build_failure_outcome(SkillwayError(Code.INVALID_RESULT, message))

    def run_sync(self) -> Outcome:
        """Run a synchronous skill function on a thread that has no event loop."""
        try:
            self.run().send(None)
        except StopIteration as stop:
            return cast(Outcome, stop.value)
        raise AssertionError("A synchronous skill function must not suspend.")

    def cancel(self) -> None:
        self.cancelled = True
        interrupt = self.interrupt
        if interrupt:
            interrupt()

    def _convert_exception(self, error: BaseException, has_started: bool) -> Outcome:
        if isinstance(error, SkillwayError) and not has_started:
            return build_failure_outcome(error, not_started=True)
        if isinstance(error, SkillError):
            # A subclass may not have initialized its attributes correctly.
            with suppress(AttributeError, TypeError):
                return build_failure_outcome(error, not_started=error.retryable)
        call = self.call
        is_read = self.handler.manifest.effect == "read"
        is_nested_cancellation = isinstance(error, NestedError) and error.code is Code.CANCELLED
        if self.cancelled and (is_nested_cancellation or isinstance(error, asyncio.CancelledError)):
            if is_read and time.monotonic() >= self.deadline:
                return build_failure_outcome(
                    SkillwayError(Code.TIMEOUT, Message("call.timed_out", skill=call.skill))
                )
            return build_failure_outcome(
                make_cancelled_error(call.skill, has_possible_effect=has_started and not is_read)
            )
        if isinstance(error, NestedError) and error.code in _PROPAGATED_CODES:
            if is_read:
                return build_failure_outcome(error)
            return build_failure_outcome(
                SkillwayError(
                    error.code,
                    error.message,
                    Message("call.may_have_run_next_step"),
                    retryable=False,
                    job_id=call.invocation_id,
                )
            )
        self.out_of_memory = isinstance(error, MemoryError)
        log.error("%s failed; trace id %s", call.skill, call.trace_id, exc_info=error)
        message = Message("call.failed", skill=call.skill, trace_id=call.trace_id)
        next_step = Message("call.may_have_run_next_step") if has_started and not is_read else None
        return build_failure_outcome(SkillwayError(Code.SKILL_FAILED, message, next_step))

    def _build_context(self, trace: Trace) -> Context:
        call = self.call
        return Context(
            Caller(call.caller_issuer, call.caller_client, call.caller_subject, call.caller_tier),
            decode_value(call.context_json) if call.context_json else {},
            Intent(call.intent_text, call.intent_confidence) if call.intent_text else None,
            call.invocation_id,
            trace,
            self.deadline,
            _AttemptChannel(self),
        )


class _AttemptChannel(NamedTuple):
    attempt: Attempt

    @property
    def cancelled(self) -> bool:
        return self.attempt.cancelled

    def report(self, progress: Progress) -> None:
        self.attempt.gateway.report_progress(self.attempt, progress)

    def call(self, skill: str, arguments_json: bytes) -> Future[bytes]:
        return self.attempt.gateway.call_skill(self.attempt, skill, arguments_json)


type FinishCallback = Callable[[Outcome], None]
"""A thread-safe callback that reports an attempt's outcome."""
