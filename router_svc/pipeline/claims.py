"""The stage that claims a call's invocation id, so that no other request can run it."""

from msgspec.structs import replace

from router_svc.clock import Clock
from router_svc.dispatch import Dispatch
from router_svc.invocations.effects import add_effects, get_previous_effects
from router_svc.invocations.job_limits import JobLimiter
from router_svc.invocations.records import (
    Invocation,
    Job,
    StoredCaller,
    StoredKey,
    StoredLineage,
    StoredRequest,
    copy_as,
)
from router_svc.invocations.store import (
    STORE_RETRY_SECONDS,
    Claim,
    InvocationStore,
    compute_fingerprint,
    generate_claim_token,
    generate_invocation_id,
)
from router_svc.pipeline.calls import ClaimedCall, ResolvedCall
from router_svc.pipeline.duplicates import DuplicateFinder
from router_svc.pipeline.results import Accepted, Repeated
from skillway.caller import derive_private_id
from skillway.errors import SkillwayError
from skillway.json_numbers import convert_to_normalized
from skillway_common.server.message_batcher import LATE_RESULT_GRACE_SECONDS
from skillway_common.telemetry import traces


class InvocationClaimer:
    def __init__(
        self,
        store: InvocationStore,
        duplicate_finder: DuplicateFinder,
        job_limiter: JobLimiter,
        clock: Clock,
    ) -> None:
        self._store = store
        self._duplicate_finder = duplicate_finder
        self._job_limiter = job_limiter
        self._clock = clock

    async def claim_invocation(
        self, call: ResolvedCall, instance_id: str | None
    ) -> ClaimedCall | Repeated | Accepted:
        """Claim the call's id, or return the result of a concurrent request that claimed it."""
        invocation_id = call.repeatable_id or generate_invocation_id()
        try:
            while True:
                result = await self._try_claim(call, invocation_id, instance_id)
                if isinstance(result, Invocation):
                    call = replace(call, previous_record=result)
                elif result:
                    return result
        except SkillwayError as error:
            effects = get_previous_effects(call.previous_record)
            raise add_effects(error, effects, is_repeatable=bool(call.repeatable_id)) from None

    async def _try_claim(
        self, call: ResolvedCall, invocation_id: str, instance_id: str | None
    ) -> ClaimedCall | Repeated | Accepted | Invocation | None:
        """Make one attempt. A record or None means that another attempt is needed."""
        caller = call.context.caller
        if call.is_job:
            is_rerun = call.previous_record is not None
            await self._job_limiter.admit_job(
                caller, invocation_id, call.deadline, is_rerun=is_rerun
            )
        # The child reads of a write must keep their outcomes, so that a repeat sees the same data.
        is_optional = _is_unrecorded_read(call) and not call.parent
        claim = Claim(invocation_id, self._build_record(call, instance_id), caller, is_optional)
        try:
            existing_record = await self._store.try_claim(claim, call.previous_record)
        except SkillwayError:
            if _is_unrecorded_read(call):
                return _make_claimed_call(call, invocation_id, None, instance_id)
            raise
        if existing_record is None:
            return _make_claimed_call(call, invocation_id, claim, instance_id)
        return await self._duplicate_finder.resolve_duplicate(call, invocation_id, existing_record)

    def _build_record(self, call: ResolvedCall, instance_id: str | None) -> Invocation:
        now = self._clock.time()
        unix_deadline = now + call.deadline - self._clock.monotonic()
        return Invocation(
            caller_digest=derive_private_id(call.context.caller, ""),
            skill=call.name,
            version=call.version.number,
            is_read=call.version.effect == "read",
            fingerprint=compute_fingerprint(call.name, call.request.arguments),
            instance_id=None if _is_unrecorded_read(call) else instance_id,
            router_id=self._store.router_id,
            claim_token=generate_claim_token(),
            claimed_at=now,
            expires_at=unix_deadline + LATE_RESULT_GRACE_SECONDS + STORE_RETRY_SECONDS,
            job=_build_job(call, unix_deadline) if call.is_job else None,
            is_resumable=call.backend.is_resumable,
        )


def skip_claim(call: ResolvedCall, instance_id: str | None) -> ClaimedCall | None:
    """Return `call` with a new id if it needs no record, and otherwise None."""
    if call.repeatable_id or not _is_unrecorded_read(call):
        return None
    # Nothing is stored under this id, so it need not be unpredictable.
    return _make_claimed_call(call, traces.generate_hex_id(128), None, instance_id)


def _is_unrecorded_read(call: ResolvedCall) -> bool:
    """Return whether `call` may run without a record."""
    return call.version.effect == "read" and not call.is_job


def _build_job(call: ResolvedCall, unix_deadline: float) -> Job:
    context = call.context
    effect = call.version.effect
    request = copy_as(call.request, StoredRequest)
    request.asynchronous = True
    # The first release can replace a record only if it encodes each number the same way.
    request.arguments = convert_to_normalized(request.arguments) if effect == "read" else {}
    request.context = convert_to_normalized(request.context)
    previous_record = call.previous_record
    orphaned_job = previous_record.job if previous_record and not previous_record.outcome else None
    return Job(
        key=replace(copy_as(context.key, StoredKey), sha256=""),
        caller=copy_as(context.caller, StoredCaller),
        request=request,
        effect=effect,
        lineage=copy_as(context.decision.get_lineage(), StoredLineage),
        deadline=unix_deadline,
        run_count=orphaned_job.run_count + 1 if orphaned_job else 1,
    )


def _make_claimed_call(
    call: ResolvedCall, invocation_id: str, claim: Claim | None, instance_id: str | None
) -> ClaimedCall:
    context = call.context
    stores_late_outcome = call.version.effect != "read" or (call.is_job and instance_id)
    hard_deadline = (
        call.deadline + LATE_RESULT_GRACE_SECONDS if stores_late_outcome else call.deadline
    )
    dispatch = Dispatch(
        call.version, context.caller, context.trace, call.deadline, hard_deadline, instance_id
    )
    return ClaimedCall(
        context,
        call.name,
        call.request,
        call.repeatable_id,
        call.intent,
        call.parent,
        call.is_precondition,
        skill=call.skill,
        version=call.version,
        backend=call.backend,
        statistics=call.statistics,
        override=call.override,
        arguments=call.arguments,
        deadline=call.deadline,
        is_deadline_shortened=call.is_deadline_shortened,
        is_job=call.is_job,
        previous_record=call.previous_record,
        conversation_tokens=call.conversation_tokens,
        invocation_id=invocation_id,
        claim=claim,
        dispatch=dispatch,
    )
