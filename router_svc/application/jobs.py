"""Reports the status of one of a caller's own invocations, or cancels it."""

from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec.structs import replace

from router_svc.catalog import visibility
from router_svc.clock import Clock
from router_svc.invocations.job_signals import JobSignals
from router_svc.invocations.records import Invocation, Job, Outcome, copy_as
from router_svc.invocations.recovery import InvocationRecovery, InvocationStatus, Running
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.request import CallRequest
from router_svc.pipeline.response_builder import ResponseBuilder
from router_svc.pipeline.results import Accepted, Completed
from router_svc.responses import prompt_injection
from skillway.caller import derive_private_id
from skillway.errors import Code, SkillwayError, make_cancelled_error
from skillway.messages import Message

MAX_RUN_COUNT = 3
"""Bounds the reruns of a read job, which may itself be what crashes its executors."""
DEADLINE_GRACE_SECONDS = 3.0
CANCEL_TIMEOUT_SECONDS = 2.0
"""How long a cancellation waits for a write to stop."""
CANCEL_POLL_INTERVAL_SECONDS = 0.05


class JobSucceeded(msgspec.Struct, frozen=True):
    job_id: str
    skill: str
    result: Completed


class JobFailed(msgspec.Struct, frozen=True):
    job_id: str
    skill: str
    status: Literal["failed", "cancelled", "unknown"]
    error: SkillwayError | None
    """None if the job's owner is unavailable."""
    next_step: str | None = None


type JobState = Accepted | JobSucceeded | JobFailed


@dataclass(frozen=True, kw_only=True)
class JobService:
    pipeline: CallPipeline
    store: InvocationStore
    recovery: InvocationRecovery
    signals: JobSignals
    response_builder: ResponseBuilder
    quotas: CallerQuotas
    clock: Clock

    async def poll_job(self, context: RequestContext, job_id: str) -> JobState:
        record = await self._read_own_record(context, job_id)
        status = await self.recovery.get_status(job_id, record, is_poll=True)
        if record.job and record.is_read and not isinstance(status, Outcome):
            status = await self._continue_read_job(context, job_id, record, status)
        return await self._build_state(context, job_id, record, status)

    async def cancel_job(self, context: RequestContext, job_id: str) -> JobState:
        record, status = await self.stop_job(context, job_id)
        return await self._build_state(context, job_id, record, status)

    async def stop_job(
        self, context: RequestContext, job_id: str
    ) -> tuple[Invocation, InvocationStatus]:
        """Cancel a read. A write is only asked to stop, and its outcome says whether it did."""
        record = await self._read_own_record(context, job_id)
        if not (record.job or record.outcome):
            next_step = Message("job.not_a_job_next_step", job_id=job_id)
            raise SkillwayError(Code.CONFLICT, Message("job.not_a_job"), next_step)
        if not (record.outcome or record.instance_id):
            await self.signals.request_cancellation(record)
        status = await self.recovery.get_status(job_id, record, should_cancel=True)
        if record.is_read and not isinstance(status, Outcome):
            await self._fail_job(
                job_id, record, make_cancelled_error(record.skill, has_possible_effect=False)
            )
        deadline = self.clock.monotonic() + CANCEL_TIMEOUT_SECONDS
        while not isinstance(status, Outcome):
            record = await self._read_own_record(context, job_id)
            status = await self.recovery.get_status(job_id, record, should_cancel=True)
            if not isinstance(status, Running) or self.clock.monotonic() > deadline:
                break
            await self.clock.sleep(CANCEL_POLL_INTERVAL_SECONDS)
        return record, status

    async def get_start_time(self, context: RequestContext, job_id: str) -> float:
        return (await self._read_own_record(context, job_id)).claimed_at

    async def _read_own_record(self, context: RequestContext, job_id: str) -> Invocation:
        record = await self.store.read_record(job_id)
        if not record or record.caller_digest != derive_private_id(context.caller, ""):
            raise _make_job_not_found_error()
        visibility.find_skill(context.snapshot.catalog, context.key, record.skill)
        return record

    async def _continue_read_job(
        self, context: RequestContext, job_id: str, record: Invocation, status: InvocationStatus
    ) -> InvocationStatus:
        """Keep a read job without an outcome running, and rerun it if its owner is unavailable."""
        job = record.job
        assert job
        if self.clock.time() > job.deadline + DEADLINE_GRACE_SECONDS:
            error = SkillwayError(Code.TIMEOUT, Message("job.timed_out", skill=record.skill))
            return await self._fail_job(job_id, record, error)
        if isinstance(status, Running):
            if not record.instance_id:
                await self.signals.record_poll(record)
            return status
        if job.run_count >= MAX_RUN_COUNT:
            message = Message("job.owner_lost", skill=record.skill, count=MAX_RUN_COUNT)
            return await self._fail_job(job_id, record, SkillwayError(Code.SKILL_FAILED, message))
        try:
            await self.pipeline.serve_call(_make_rerun_call(context, job_id, record.skill, job))
        except SkillwayError as error:
            if not error.retryable:  # Otherwise the next poll tries again.
                return await self._fail_job(job_id, record, error)
        return Running()

    async def _fail_job(
        self, job_id: str, record: Invocation, error: SkillwayError
    ) -> InvocationStatus:
        outcome = Outcome.from_error(error)
        is_stored = await self.store.store_outcome(job_id, record, outcome)
        return outcome if is_stored else Running()

    async def _build_state(
        self, context: RequestContext, job_id: str, record: Invocation, status: InvocationStatus
    ) -> JobState:
        match status:
            case Running(progress):
                if progress:
                    progress = replace(
                        progress, message=prompt_injection.strip_injections(progress.message)[0]
                    )
                age_seconds = self.clock.time() - record.claimed_at
                return Accepted(job_id, record.skill, age_seconds, progress)
            case Outcome(failure=None):
                result = await self._build_result(context, job_id, record, status)
                return JobSucceeded(job_id, record.skill, result)
            case Outcome():
                return _build_failed_state(job_id, record, status.to_error())
            case "unknown" | "orphaned" if record.is_resumable:
                next_step = Message("job.resumable_next_step")
                return JobFailed(job_id, record.skill, "unknown", None, next_step)
            case "unknown" | "orphaned":
                next_step = Message("job.unknown_next_step")
                return JobFailed(job_id, record.skill, "unknown", None, next_step)
        raise _make_job_not_found_error()

    async def _build_result(
        self, context: RequestContext, job_id: str, record: Invocation, outcome: Outcome
    ) -> Completed:
        request = copy_as(record.job.request, CallRequest) if record.job else CallRequest()
        context.decision.record_job_result(record.skill, record.version, job_id)
        await self.quotas.enforce_budgets(context, request.conversation_id)
        result = await self.response_builder.build_response(
            context, request, outcome, name=record.skill, version_number=record.version
        )
        await self.quotas.charge_tokens(context, request.conversation_id, result.token_count)
        return result


def _make_rerun_call(context: RequestContext, job_id: str, skill: str, job: Job) -> Call:
    # The access rules for calls were not applied to the poll's key, so keep the job's denials.
    key = replace(context.key, denied_skills=(*context.key.denied_skills, *job.key.denied_skills))
    return Call(replace(context, key=key), skill, copy_as(job.request, CallRequest), job_id)


def _build_failed_state(job_id: str, record: Invocation, error: SkillwayError) -> JobFailed:
    has_written = error.code is Code.INVALID_RESULT and not record.is_read
    if has_written or error.code is Code.OUTCOME_UNKNOWN:
        return JobFailed(job_id, record.skill, "unknown", error, Message("job.unknown_next_step"))
    if error.code is Code.CANCELLED:
        return JobFailed(job_id, record.skill, "cancelled", error)
    return JobFailed(job_id, record.skill, "failed", error)


def _make_job_not_found_error() -> SkillwayError:
    return SkillwayError(
        Code.NOT_FOUND, Message("job.not_found"), Message("job.not_found_next_step")
    )
