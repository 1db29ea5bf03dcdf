"""Handles the user's confirmation or rejection of a call that was shown to them."""

from msgspec.structs import replace

from router_svc.application.input_collector import InputCollector
from router_svc.application.routing_types import Routed, RouteRequest, record_summary
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import RequestContext
from router_svc.routing.dialogue import messages
from router_svc.routing.dialogue.continuations import Continuation, ContinuationStore
from router_svc.routing.dialogue.replies import is_contradiction
from router_svc.routing.result import RoutingResult
from router_svc.routing.selection import get_denial_outcome
from skillway.errors import Code, SkillwayError
from skillway.messages import Message, join_messages
from skillway.sdk.context import Intent


class ConfirmationHandler:
    def __init__(
        self,
        input_collector: InputCollector,
        pipeline: CallPipeline,
        invocation_store: InvocationStore,
        continuation_store: ContinuationStore,
    ) -> None:
        self._input_collector = input_collector
        self._pipeline = pipeline
        self._invocation_store = invocation_store
        self._continuation_store = continuation_store

    async def get_precondition_failure(self, call: Call, invocation_id: str) -> str | None:
        """Return why `call` cannot run, so that the user is not asked to confirm it."""
        if call.request.idempotency_key and await self._invocation_store.read_record(invocation_id):
            return None  # The call has run, and a repeat will get its outcome.
        try:
            await self._pipeline.check_call(call)
        except SkillwayError as error:
            if error.code is not Code.PRECONDITION_FAILED:
                raise
            return join_messages([error.message, error.next_step], " ")
        return None

    async def get_denial_response(
        self, context: RequestContext, request: RouteRequest, skill: str, invocation_id: str
    ) -> Routed | None:
        """Return a response if `skill` has not run, and a rule has denied it since routing."""
        inputs = await self._input_collector.collect_inputs(context, replace(request, text=""))
        outcome = get_denial_outcome(context.snapshot.catalog, skill, inputs, request.text)
        if not outcome or await self._invocation_store.read_record(invocation_id):
            return None
        context.decision.reason = f"A hard rule or a route no longer allows {skill}."
        summary = record_summary(context, outcome)
        summary.next_step = messages.build_next_step(RoutingResult(outcome))
        return Routed(summary)

    async def confirm_call(
        self, context: RequestContext, request: RouteRequest, continuation: Continuation
    ) -> Routed:
        """Run exactly the call in `continuation`. Its fixed invocation id makes it run once."""
        [skill] = continuation.skills
        dialogue_request = replace(
            request, text=f"{continuation.text}\n{request.text}", context=continuation.context
        )
        denial = await self.get_denial_response(
            context, dialogue_request, skill, continuation.invocation_id
        )
        if denial:
            return denial
        _check_agreement(request, continuation)
        summary = record_summary(
            context, "call", skill, continuation.confidence, continuation.arguments
        )
        if request.dry_run:
            return Routed(summary)
        confirmed_request = replace(
            request,
            arguments=continuation.arguments,
            version=continuation.version,
            context=continuation.context,
        )
        intent = Intent(continuation.text, continuation.confidence)
        call = Call(context, skill, confirmed_request, continuation.invocation_id, intent)
        return Routed(summary, await self._pipeline.serve_call(call))

    async def decline_call(
        self, context: RequestContext, request: RouteRequest, continuation: Continuation
    ) -> Routed:
        if await self._invocation_store.read_record(continuation.invocation_id):
            raise SkillwayError(
                Code.CONFLICT,
                Message("confirmation.already_confirmed"),
                Message("confirmation.already_confirmed_next_step"),
            )
        if request.resume and not request.dry_run:
            await self._continuation_store.revoke_continuation(context.caller, request.resume)
        context.decision.declined = True
        summary = record_summary(context, "no_match")
        summary.next_step = "Nothing was run. Ask the user what they would like instead."
        return Routed(summary)


def _check_agreement(request: RouteRequest, continuation: Continuation) -> None:
    """Raise INVALID_REQUEST if the arguments or text of `request` contradict `continuation`."""
    if request.arguments and request.arguments != continuation.arguments:
        raise SkillwayError(
            Code.INVALID_REQUEST,
            Message("confirmation.arguments_differ"),
            Message("confirmation.arguments_differ_next_step"),
        )
    if is_contradiction(request.text, f"{continuation.text} {continuation.arguments}"):
        raise SkillwayError(
            Code.INVALID_REQUEST,
            Message("confirmation.text_differs"),
            Message("confirmation.text_differs_next_step"),
        )
