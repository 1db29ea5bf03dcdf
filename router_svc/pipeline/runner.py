"""The stages that invoke a claimed call's backend and store its outcome."""

import asyncio
import math
from collections.abc import Callable

import msgspec

from router_svc.clock import Clock
from router_svc.decisions.builder import DecisionBuilder
from router_svc.dispatch import (
    NoOutcomeError,
    NotStartedError,
    make_not_started_timeout,
    make_timeout_error,
)
from router_svc.invocations.errors import make_unknown_outcome_error
from router_svc.invocations.job_signals import JobSignals
from router_svc.invocations.records import Outcome
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import discard_progress
from skillway.errors import (
    Code,
    convert_exception,
    copy_error,
    make_cancelled_error,
)
from skillway.messages import Message
from skillway_common.server.tasks import StartTask

SHUTDOWN_TIMEOUT_SECONDS = 5.0
"""How long a stopping router waits for its own jobs and for overdue writes."""
RELEASE_TIMEOUT_SECONDS = 0.25
"""How long an unsent write has to release its idempotency key before its caller is told."""
RESUMABLE_GRACE_SECONDS = 0.25
"""How long past its deadline a resumable write has to report which steps took effect."""


class _RunResult(msgspec.Struct, frozen=True, gc=False):
    outcome: Outcome
    may_have_started: bool = True


class CallRunner:
    def __init__(
        self,
        store: InvocationStore,
        job_signals: JobSignals,
        *,
        start_task: StartTask,
        record_decision: Callable[[DecisionBuilder], None],
        clock: Clock,
    ) -> None:
        self._store = store
        self._job_signals = job_signals
        self._start_task = start_task
        self._record_decision = record_decision
        self._clock = clock
        self._background_tasks: set[asyncio.Task[None]] = set()

    async def run_call(self, call: ClaimedCall) -> Outcome:
        """Return the outcome, which is stored by then. Raise NotStartedError if nothing ran."""
        if call.version.effect == "read":
            result = await self._invoke_and_store(call)
        else:
            result = await self._run_write(call)
        outcome = result.outcome
        self._record_health(call, outcome)
        call.context.decision.backend = call.dispatch.instance_id
        if not result.may_have_started:
            raise copy_error(NotStartedError, outcome.to_error())
        return outcome

    def start_job(self, call: ClaimedCall) -> None:
        """Run `call` in the background. Its outcome goes only to its record and to the log."""
        decision = call.context.decision.start_job_decision(
            call.invocation_id, call.request.conversation_id
        )
        call.dispatch.trace = decision.trace
        task = self._start_task(self._run_job(call, decision))
        if call.dispatch.instance_id is None:  # A job that an instance owns needs no router.
            self._track_until_done(task)

    async def wait_for_background_calls(self) -> None:
        if self._background_tasks:
            await asyncio.wait(self._background_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)

    def _track_until_done(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    async def _run_job(self, call: ClaimedCall, decision: DecisionBuilder) -> None:
        outcome = (await self._invoke_and_store(call)).outcome
        self._record_health(call, outcome)
        decision.backend = call.dispatch.instance_id
        if outcome.failure:
            decision.record_error(outcome.to_error())
        else:
            decision.record_result(outcome.result)
        self._record_decision(decision)

    async def _run_write(self, call: ClaimedCall) -> _RunResult:
        """Run a write in its own task, so that its outcome is stored even after the deadline."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[_RunResult | None] = loop.create_future()

        def set_result_once(result: _RunResult | None) -> None:
            if not future.done():
                future.set_result(result)

        async def run_to_completion() -> None:
            set_result_once(await self._invoke_and_store(call))

        task = self._start_task(run_to_completion())
        grace_seconds = RESUMABLE_GRACE_SECONDS if call.backend.is_resumable else 0
        timeout_seconds = call.deadline - self._clock.monotonic() + grace_seconds
        timer = loop.call_later(timeout_seconds, set_result_once, None)
        result = await future
        timer.cancel()
        if result is None:
            self._track_until_done(task)
            return await self._get_overdue_result(call, task)
        return result

    async def _get_overdue_result(self, call: ClaimedCall, task: asyncio.Task[None]) -> _RunResult:
        """Return the result to report for a write whose `task` is running at the deadline."""
        dispatch = call.dispatch
        if dispatch.is_sent or call.backend.is_resumable:
            dispatch.is_overdue = True
            message = make_timeout_error(call.version).message
            error = make_unknown_outcome_error(Code.TIMEOUT, message, call.invocation_id)
            return _RunResult(Outcome.from_error(error))
        dispatch.deadline = -math.inf  # A timer may fire early, and nothing may be sent after this.
        await asyncio.wait([task], timeout=RELEASE_TIMEOUT_SECONDS)
        return _RunResult(Outcome.from_error(make_not_started_timeout(), is_final=False))

    async def _invoke_and_store(self, call: ClaimedCall) -> _RunResult:
        """Invoke the backend, and complete the claim. Every error becomes a failed outcome."""
        dispatch = call.dispatch
        may_have_started = True
        should_store = True
        has_slot = call.statistics.try_acquire_slot(dispatch.caller)
        try:
            if not has_slot:
                dispatch.is_over_share = True
                raise _make_concurrency_error(call)
            if call.is_job and dispatch.instance_id is None:
                outcome = await self._invoke_until_stopped(call)
            else:
                emit_progress = discard_progress if call.is_job else call.context.emit_progress
                outcome = await call.backend.invoke(call, emit_progress)
        except NotStartedError as error:
            outcome = Outcome.from_error(error, is_final=False)
            may_have_started = False
            should_store = call.is_job or dispatch.is_overdue
        except NoOutcomeError as error:
            outcome = _convert_missing_outcome(call, error)
            if dispatch.is_owned_by_instance:  # The instance may still complete the record.
                return _RunResult(outcome)
            should_store = call.is_job or call.version.effect != "read"
        except Exception as error:
            outcome = _convert_failure(call, error)
        finally:
            if has_slot:
                call.statistics.release_slot(dispatch.caller)
        if call.claim:
            is_stored = await self._store.complete_claim(
                call.claim, outcome if should_store else None
            )
            if is_stored and dispatch.is_owned_by_instance and dispatch.instance_id:
                call.backend.acknowledge_outcome(dispatch.instance_id, call.invocation_id)
        return _RunResult(outcome, may_have_started)

    async def _invoke_until_stopped(self, call: ClaimedCall) -> Outcome:
        """Invoke a job that this router owns, and stop it when it is cancelled or idle."""
        assert call.claim
        record = call.claim.record

        async def stop_on_request() -> None:
            await self._job_signals.wait_for_stop_request(record)
            call.dispatch.is_stop_requested = True
            if record.is_read or not record.is_resumable:  # Child writes in flight must finish.
                timeout.reschedule(0)

        watcher = self._start_task(stop_on_request())
        try:
            async with asyncio.timeout(None) as timeout:
                return await call.backend.invoke(call, discard_progress)
        except TimeoutError:
            raise make_cancelled_error(
                call.version.name, has_possible_effect=not record.is_read
            ) from None
        finally:
            watcher.cancel()

    def _record_health(self, call: ClaimedCall, outcome: Outcome) -> None:
        """Update the statistics, ignoring a failure that the caller's deadline or load caused."""
        code = Code.__members__.get(outcome.failure.code) if outcome.failure else None
        is_caller_timeout = code is Code.TIMEOUT and call.is_deadline_shortened
        if is_caller_timeout or (code and call.dispatch.is_over_share):
            return
        call.statistics.record_result(
            call.context.started_at,
            self._clock.monotonic(),
            is_failure=code is not None and code.status >= 500,
        )


def _make_concurrency_error(call: ClaimedCall) -> NotStartedError:
    message = Message(
        "call.concurrency_limit", skill=call.version.name, limit=call.statistics.max_in_flight
    )
    return NotStartedError(Code.UNAVAILABLE, message)


def _convert_missing_outcome(call: ClaimedCall, error: NoOutcomeError) -> Outcome:
    """Return a retryable failure for a read, and a final OUTCOME_UNKNOWN for a write."""
    if call.version.effect == "read":
        return Outcome.from_error(error, is_final=False)
    return Outcome.from_error(
        make_unknown_outcome_error(Code.OUTCOME_UNKNOWN, error.message, call.invocation_id)
    )


def _convert_failure(call: ClaimedCall, exception: Exception) -> Outcome:
    dispatch = call.dispatch
    error = convert_exception(exception, dispatch.trace.id)
    if error.code is Code.INTERNAL and dispatch.is_sent and call.version.effect != "read":
        error.next_step = Message("call.may_have_run_next_step")
    if error.code is Code.OUTCOME_UNKNOWN and not error.job_id:
        error.job_id = call.invocation_id
    is_final = not call.backend.is_resumable or dispatch.is_stop_requested
    return Outcome.from_error(error, is_final=is_final)
