"""Serves a sentence: collects the inputs, decides, and then calls, asks or abstains."""

import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from router_svc.application.confirmations import ConfirmationHandler
from router_svc.application.input_collector import InputCollector
from router_svc.application.routing_types import (
    MAX_TEXT_CHARACTERS,
    InputRequired,
    Routed,
    RouteRequest,
    RoutingResponse,
    RoutingSummary,
    record_summary,
)
from router_svc.decisions.builder import DecisionBuilder
from router_svc.invocations.store import generate_invocation_id
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.routing import explanation
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.decide import decide_route
from router_svc.routing.dialogue import messages
from router_svc.routing.dialogue.continuations import Continuation, ContinuationStore
from router_svc.routing.dialogue.replies import is_rejection
from router_svc.routing.dialogue.result_store import ResultStore, StoredResult
from router_svc.routing.dialogue.state import DialogueState, Question
from router_svc.routing.result import RoutingResult, Sentence
from skillway.caller import derive_private_id
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.json_codec import digest_values
from skillway.messages import Message
from skillway.sdk.context import Intent
from skillway_common.api_keys import is_catalog_reader


@dataclass(frozen=True, kw_only=True)
class SentenceRouter:
    input_collector: InputCollector
    argument_models: ArgumentModels
    pipeline: CallPipeline
    quotas: CallerQuotas
    confirmations: ConfirmationHandler
    continuation_store: ContinuationStore
    result_store: ResultStore

    async def route_sentence(
        self, context: RequestContext, request: RouteRequest
    ) -> RoutingResponse:
        decision = context.decision
        decision.dry_run = request.dry_run
        decision.arguments = request.arguments or None
        explanation.record_text(decision, context.snapshot.catalog, request.text)
        can_browse = is_catalog_reader(context.key)
        if request.dry_run and can_browse and "caller" not in context.key.roles:
            # Such a key has no scopes, and may know of every skill.
            context = replace(context, key=replace(context.key, scopes=("*",)))
        response = await self._route_turn(context, request)
        # An explanation names skills that the caller may not call, so it needs a browsing key.
        if request.explain and can_browse:
            response.summary.explanation = decision.get_explanation()
        return response

    async def _route_turn(self, context: RequestContext, request: RouteRequest) -> RoutingResponse:
        # Every turn of one dialogue may carry the same idempotency key.
        result_key = None
        if request.idempotency_key and not request.dry_run:
            result_key = f"{request.resume} {request.idempotency_key}"
        fingerprint = digest_values(
            (request.text, request.arguments, request.version, request.confirm)
        )
        if result_key:
            stored_result = await self.result_store.load_result(
                context.caller, result_key, fingerprint
            )
            if stored_result:
                return await self._repeat_result(context, request, stored_result)
        continuation = None
        if request.resume:
            continuation = await self.continuation_store.load_continuation(
                context.caller, request.resume
            )
            _link_previous_turn(context.decision, continuation)
            if request.confirm is False or (request.confirm is None and is_rejection(request.text)):
                return await self.confirmations.decline_call(context, request, continuation)
            if request.confirm and continuation.is_awaiting_confirmation:
                context.decision.reply = "confirmation"
                return await self.confirmations.confirm_call(context, request, continuation)
        result = await self._decide_turn(context, request, continuation, fingerprint)
        needs_invocation_id = request.key_for_writes or not result_key
        if continuation and not continuation.is_awaiting_confirmation and needs_invocation_id:
            result.invocation_id = continuation.invocation_id  # One question leads to one write.
        if result_key:
            result = await self.result_store.store_result(context.caller, result_key, result)
        return await self._apply_result(context, request, result)

    async def _repeat_result(
        self, context: RequestContext, request: RouteRequest, result: StoredResult
    ) -> RoutingResponse:
        """Apply the stored `result` of an earlier request with the same idempotency key."""
        _link_previous_turn(context.decision, result)
        context.decision.reused = "repeated"
        if result.skill:
            denial = await self.confirmations.get_denial_response(
                context,
                replace(request, text=result.text, context=result.context),
                result.skill,
                result.invocation_id
                or derive_private_id(context.caller, request.idempotency_key or ""),
            )
            if denial:
                return denial
        return await self._apply_result(context, request, result)

    async def _decide_turn(
        self,
        context: RequestContext,
        request: RouteRequest,
        continuation: Continuation | None,
        fingerprint: str,
    ) -> StoredResult:
        question = None if continuation and continuation.is_awaiting_confirmation else continuation
        _require_input(request, continuation, question)
        await self.quotas.enforce_rate_limit(context)
        if request.resume and not (question or request.dry_run):
            # New text in place of a confirmation withdraws the call that was shown.
            await self.continuation_store.revoke_continuation(context.caller, request.resume)

        sentence = Sentence(request.text, request.arguments, request.version, question)
        result, dialogue_text = await self._decide_route(context, request, sentence)
        text = request.text
        request_context = request.context
        if continuation and result.is_continuation:
            context.decision.reply = "argument" if continuation.version else "choice"
            text = truncate_text(dialogue_text, MAX_TEXT_CHARACTERS)
            request_context = continuation.context | request_context
        return StoredResult(
            fingerprint=fingerprint,
            outcome=result.outcome,
            skill=result.skill,
            version=result.version.number if result.version else None,
            confidence=result.confidence,
            arguments=result.arguments if result.skill else request.arguments,
            candidates=[
                (candidate.skill, round(candidate.score, 2)) for candidate in result.candidates
            ],
            missing=list(result.missing),
            unread=list(result.unread),
            fallback_skill=result.fallback_skill,
            question=messages.build_question(
                result, context.snapshot.catalog.listed_versions, text
            ),
            next_step=messages.build_next_step(result),
            text=text,
            context=request_context,
            token=secrets.token_hex(12),
            is_inferred=result.is_inferred,
            decision_id=context.decision.id,
            is_secret=context.decision.sensitive_paths is not None,
        )

    async def _decide_route(
        self, context: RequestContext, request: RouteRequest, sentence: Sentence
    ) -> tuple[RoutingResult, str]:
        """Return the routing result, and the text of the turns that it is based on."""
        snapshot = context.snapshot
        question = sentence.pending_question
        inputs = await self.input_collector.collect_inputs(context, request)
        result = None
        try:
            result = await decide_route(snapshot, sentence, inputs, self.argument_models)
            dialogue_text = sentence.text
            if question and result.is_continuation:
                dialogue_text = f"{question.text}\n{sentence.text}"
            extended_inputs = await self.input_collector.add_suggestion(
                context, dialogue_text, inputs, result
            )
            if extended_inputs:
                inputs = extended_inputs
                result = await decide_route(snapshot, sentence, inputs, self.argument_models)
        finally:
            explanation.record_explanation(
                context.decision, snapshot.catalog, sentence, inputs, result
            )
        return result, dialogue_text

    async def _apply_result(
        self, context: RequestContext, request: RouteRequest, result: StoredResult
    ) -> RoutingResponse:
        """Call the chosen skill, or ask the user, according to `result.outcome`."""
        summary = _record_full_summary(context, result)
        if result.outcome in ("no_match", "handoff"):
            return Routed(summary)
        if request.dry_run:
            summary.next_step = "Nothing has run. Resend the request without dry_run."
            return Routed(summary)
        call = Call(
            context,
            result.skill or "",
            replace(request, arguments=result.arguments, context=result.context),
            intent=Intent(result.text, result.confidence),
        )
        if result.outcome != "call":
            return await self._request_input(call, result, summary)
        version = context.snapshot.catalog.listed_versions.get(call.name)
        if version and version.effect != "read":
            call = replace(call, repeatable_id=result.invocation_id)
        return Routed(summary, await self.pipeline.serve_call(call))

    async def _request_input(
        self, call: Call, result: StoredResult, summary: RoutingSummary
    ) -> RoutingResponse:
        """Store a continuation for a `confirm` or a `clarify`, unless a precondition fails."""
        context = call.context
        key = call.request.idempotency_key
        invocation_id = derive_private_id(context.caller, key) if key else generate_invocation_id()
        if result.outcome == "confirm":
            reason = await self.confirmations.get_precondition_failure(call, invocation_id)
            if reason:
                context.decision.outcome = "no_match"
                context.decision.reason = str(reason)
                return Routed(replace(summary, outcome="no_match", next_step=reason))
        continuation = Continuation(
            skills=[result.skill] if result.skill else [name for name, _ in result.candidates],
            invocation_id=invocation_id,
            **result.get_state_fields(),
        )
        await self.continuation_store.store_continuation(context.caller, result.token, continuation)
        return InputRequired(summary, result.token)


def _require_input(
    request: RouteRequest, continuation: Continuation | None, question: Question | None
) -> None:
    """Raise INVALID_REQUEST unless `request` has text or otherwise replies to `question`."""
    has_reply = question and (
        request.arguments
        or (question.unread and request.confirm)
        or (question.fallback_skill and request.context)
    )
    if not (request.text.strip() or has_reply):
        field_name = "confirm" if continuation and not question else "text"
        raise SkillwayError(Code.INVALID_REQUEST, Message("request.missing_field", name=field_name))


def _record_full_summary(context: RequestContext, result: StoredResult) -> RoutingSummary:
    summary = record_summary(
        context, result.outcome, result.skill, result.confidence, result.arguments
    )
    summary.candidates = [{"skill": name, "score": score} for name, score in result.candidates]
    summary.question = result.question or None
    summary.next_step = result.next_step or None
    if result.missing or result.unread:
        skill = context.snapshot.catalog.skills.get((result.skill or "").partition("@")[0])
        version = skill.versions.get(result.version or "") if skill else None
        summary.missing = result.missing
        summary.unread = result.unread
        summary.input_schema = version.public_schema if version else None
    return summary


def _link_previous_turn(decision: DecisionBuilder, previous: DialogueState) -> None:
    """Record the previous turn's id. A later turn is redacted if the first sentence was."""
    decision.previous_decision_id = previous.decision_id
    if previous.is_secret:
        decision.mark_secret()
