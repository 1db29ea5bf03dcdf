"""Calls a read skill, and rejects the call unless the manifest's condition holds for its result."""

from router_svc.catalog.snapshot import Version
from router_svc.invocations.effects import get_previous_effects
from router_svc.invocations.records import Outcome
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.invoker import CallInvoker
from router_svc.pipeline.policy import CallHandler, Policy
from router_svc.pipeline.request import CallRequest
from router_svc.pipeline.results import ExecutionResult
from skillway.errors import (
    Code,
    SkillwayError,
    copy_error,
)
from skillway.manifest import conditions
from skillway.manifest.contract import is_unanswerable
from skillway.manifest.model import Precondition
from skillway.messages import Message

JOB_PRECONDITION_TIMEOUT_SECONDS = 10
"""A job's caller is still waiting for the 202 response, so the job's deadline does not apply."""


class PreconditionPolicy(Policy):
    runs_before_confirmation = True

    def __init__(self, invoker: CallInvoker) -> None:
        self._invoker = invoker

    def is_enabled(self, version: Version) -> bool:
        return version.manifest.policy.precondition is not None

    async def apply(self, next_handler: CallHandler, call: ResolvedCall) -> ExecutionResult:
        precondition = call.version.manifest.policy.precondition
        # The completed steps of an earlier run may be why the condition no longer holds.
        if precondition and not get_previous_effects(call.previous_record):
            await self._check_precondition(call, precondition)
        return await next_handler(call)

    async def _check_precondition(self, call: ResolvedCall, precondition: Precondition) -> None:
        result = (await self._call_read_skill(call, precondition)).result
        if is_unanswerable(result) or not conditions.is_condition_true(
            "precondition", precondition.require, result=result, arguments=call.arguments
        ):
            message = Message("precondition.not_met", skill=call.name)
            raise SkillwayError(Code.PRECONDITION_FAILED, message, precondition.hint)

    async def _call_read_skill(self, call: ResolvedCall, precondition: Precondition) -> Outcome:
        if call.is_job:
            timeout_seconds: float = JOB_PRECONDITION_TIMEOUT_SECONDS
        else:
            timeout_seconds = call.deadline - call.context.started_at
        request = CallRequest(
            arguments={
                target_name: call.arguments[source_name]
                for target_name, source_name in precondition.arguments.items()
                if source_name in call.arguments
            },
            context=call.request.context,
            deadline_ms=max(1, int(timeout_seconds * 1000)),
        )
        try:
            return await self._invoker.invoke_precondition(call, precondition.skill, request)
        except SkillwayError as error:
            if error.code is Code.FORBIDDEN:  # The read skill's name must not be disclosed.
                message = Message("precondition.forbidden", skill=call.name)
                raise SkillwayError(Code.FORBIDDEN, message) from None
            message = Message(
                "precondition.read_failed",
                skill=call.name,
                read_skill=precondition.skill,
                reason=error.message,
            )
            raise copy_error(SkillwayError, error, message) from None
