"""Sends one attempt of a call, and retries a read whose response was lost."""

import time
from collections.abc import Awaitable, Callable

from router_svc.dispatch import Dispatch, NoOutcomeError, make_not_started_timeout
from router_svc.invocations.records import Outcome
from router_svc.pipeline.calls import ClaimedCall
from router_svc.resilience.retry_budget import RetryBudget
from skillway.errors import Code, SkillwayError
from skillway_common.telemetry import traces

MAX_ATTEMPTS = 3

type SendCall[T] = Callable[[ClaimedCall], Awaitable[T]]


def send_attempt[T](send_call: SendCall[T], call: ClaimedCall) -> Awaitable[T]:
    """Send `call` unless its deadline has passed, in a client span if its trace is sampled."""
    if time.monotonic() >= call.dispatch.deadline:
        raise make_not_started_timeout()
    return _send_in_span(send_call, call) if call.dispatch.trace.sampled else send_call(call)


async def send_with_retries(
    send_call: SendCall[Outcome], call: ClaimedCall, retry_budget: RetryBudget
) -> Outcome:
    """Send `call` to a backend without instances, and return its outcome."""
    retry_budget.deposit_for_call()
    attempt_count = 1
    while True:
        try:
            return await send_attempt(send_call, call)
        except NoOutcomeError as error:
            is_retryable = call.version.effect == "read" and is_transient_error(error)
            if not (
                is_retryable and attempt_count < MAX_ATTEMPTS and retry_budget.try_withdraw_retry()
            ):
                raise
        reset_attempt(call.dispatch)
        attempt_count += 1


def is_transient_error(error: SkillwayError) -> bool:
    """Return whether an immediate retry may succeed."""
    return error.code is Code.UNAVAILABLE and not error.retry_after


def reset_attempt(dispatch: Dispatch) -> None:
    dispatch.is_sent = False
    dispatch.is_over_share = False


async def _send_in_span[T](send_call: SendCall[T], call: ClaimedCall) -> T:
    dispatch = call.dispatch
    parent_trace = dispatch.trace
    dispatch.trace, span = traces.start_child_span(parent_trace, "CLIENT")
    error_code = None
    try:
        return await send_call(call)
    except SkillwayError as error:
        error_code = error.code.name
        raise
    finally:
        dispatch.trace = parent_trace
        if span:
            method = call.version.endpoint and call.version.endpoint.method
            span.end(f"send {call.version.name}", {"http.request.method": method}, error_code)
