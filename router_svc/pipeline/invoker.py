"""Makes every child call: a composite's step, a call from a skill's code, or a precondition."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from router_svc.auth.authentication import refresh_key
from router_svc.catalog.snapshot import Snapshot
from router_svc.clock import Clock
from router_svc.decisions.builder import DecisionBuilder, Lineage, start_child_decision
from router_svc.invocations.records import Job, Outcome, copy_as
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.authorization import authorize_call
from router_svc.pipeline.calls import Call, ClaimedCall, ParentCall, ResolvedCall
from router_svc.pipeline.context import create_context, discard_progress
from router_svc.pipeline.request import CallRequest
from router_svc.pipeline.results import Accepted, ExecutionResult
from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError, copy_error, make_cancelled_error
from skillway.manifest.model import MAX_CALL_DEPTH
from skillway.messages import Message
from skillway_common.api_keys import ROLES, Key

POLL_INTERVAL_SECONDS = 0.1

type StoredOutcomes = Literal["writes", "writes_and_reads", "all_with_rejections"]
"""Which outcomes of a write's child calls are stored for its repeat."""


class RejectionNotStoredError(SkillwayError):
    """A child call's rejection could not be stored, so a repeat may get another outcome."""


class CallInvoker:
    def __init__(
        self,
        execute_call: Callable[[Call], Awaitable[ExecutionResult]],
        store: InvocationStore,
        *,
        get_snapshot: Callable[[], Snapshot],
        record_decision: Callable[[DecisionBuilder], None],
        clock: Clock,
    ) -> None:
        self._execute_call = execute_call
        self._store = store
        self._get_snapshot = get_snapshot
        self._record_decision = record_decision
        self._clock = clock

    async def invoke_child(
        self,
        parent: ParentCall,
        skill: str,
        arguments: dict[str, Any],
        *,
        child_key: str,
        stored_outcomes: StoredOutcomes,
    ) -> Outcome:
        """Call `skill` for `parent`, and raise its failure.

        Under a write, the calls that have the same `child_key` run once.
        """
        if parent.depth >= MAX_CALL_DEPTH:
            message = Message("child_call.too_deep", max_depth=MAX_CALL_DEPTH)
            raise SkillwayError(Code.SKILL_FAILED, message)
        request = CallRequest(
            arguments,
            context=parent.request_context,
            conversation_id=parent.conversation_id,
            key_for_writes=stored_outcomes == "writes",
        )
        child_id = json_codec.compute_digest(f"{parent.invocation_id} {child_key}".encode())
        while True:
            call = self._make_child_call(parent, skill, request, child_id)
            try:
                return await self._execute_and_record(call)
            except SkillwayError as error:
                # An earlier run of the parent may have started this child, so wait for it.
                is_running = error.code is Code.IN_PROGRESS and error.job_id == child_id
                has_time = self._clock.monotonic() + POLL_INTERVAL_SECONDS < parent.deadline
                if not (is_running and has_time):
                    disclosable_error = hide_forbidden_skill(error)
                    if stored_outcomes == "all_with_rejections" and parent.effect != "read":
                        await self._store_rejection(call, child_id, disclosable_error)
                    raise disclosable_error from None
            await self._clock.sleep(POLL_INTERVAL_SECONDS)

    async def invoke_precondition(
        self, call: ResolvedCall, skill: str, request: CallRequest
    ) -> Outcome:
        """Call the read `skill` with the key, the snapshot and the start time of `call`."""
        context = call.context
        decision = start_child_decision(
            context.decision.get_lineage(),
            "call",
            context.snapshot.position,
            context.caller,
            call.request.conversation_id,
            self._clock,
        )
        child_context = replace(
            context, decision=decision, trace=decision.trace, emit_progress=discard_progress
        )
        return await self._execute_and_record(
            Call(child_context, skill, request, parent=call.parent, is_precondition=True)
        )

    def restore_parent(self, job: Job, job_id: str) -> ParentCall:
        """Rebuild the parent from the record of a job that another router may have started."""
        supported_roles = tuple(role for role in job.key.roles if role in ROLES)
        return ParentCall(
            key=copy_as(replace(job.key, roles=supported_roles), Key),
            caller=copy_as(job.caller, Caller),
            request_context=job.request.context,
            conversation_id=job.request.conversation_id,
            effect=job.effect,
            invocation_id=job_id,
            lineage=copy_as(job.lineage, Lineage),
            deadline=self._clock.monotonic() + job.deadline - self._clock.time(),
            depth=0,
        )

    def _make_child_call(
        self, parent: ParentCall, skill: str, request: CallRequest, child_id: str
    ) -> Call:
        snapshot = self._get_snapshot()
        key = refresh_key(parent.key, parent.caller, snapshot)
        decision = start_child_decision(
            parent.lineage,
            "call",
            snapshot.position,
            parent.caller,
            parent.conversation_id,
            self._clock,
        )
        context = create_context(key, parent.caller, snapshot, decision)
        repeatable_id = None if parent.effect == "read" else child_id
        return Call(context, skill, request, repeatable_id, parent=parent)

    async def _execute_and_record(self, call: Call) -> Outcome:
        """Execute `call`, record its decision, and raise its failure."""
        decision = call.context.decision
        try:
            result = await self._execute_call(call)
            assert not isinstance(result, Accepted), "A child call is never a job."
            if result.outcome.failure:
                raise result.outcome.to_error()
        except SkillwayError as error:
            decision.record_error(error)
            raise
        except asyncio.CancelledError:
            decision.record_error(make_cancelled_error(call.name, has_possible_effect=False))
            raise
        finally:
            self._record_decision(decision)
        return result.outcome

    async def _store_rejection(self, call: Call, child_id: str, error: SkillwayError) -> None:
        with suppress(SkillwayError):  # A repeat compares the authorized name and arguments.
            call = authorize_call(call)
        try:
            await self._store.store_rejection(
                child_id,
                error,
                caller=call.context.caller,
                skill=call.name,
                arguments=call.request.arguments,
            )
        except SkillwayError:
            raise copy_error(RejectionNotStoredError, error) from None


def make_parent(call: ClaimedCall) -> ParentCall:
    context = call.context
    return ParentCall(
        key=context.key,
        caller=context.caller,
        request_context=call.request.context,
        conversation_id=call.request.conversation_id,
        effect=call.version.effect,
        invocation_id=call.invocation_id,
        lineage=context.decision.get_lineage(),
        deadline=call.deadline,
        depth=call.parent.depth + 1 if call.parent else 0,
    )


def hide_forbidden_skill(error: SkillwayError) -> SkillwayError:
    """Replace a child's FORBIDDEN error, whose message would disclose the child skill's name."""
    if error.code is Code.FORBIDDEN:
        return SkillwayError(Code.FORBIDDEN, Message("child_call.forbidden"))
    return error
