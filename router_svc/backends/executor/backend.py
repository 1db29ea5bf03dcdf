"""Sends a call to an executor instance, and fails over to another instance where that is safe."""

from functools import partial

from router_svc.backends.attempts import (
    MAX_ATTEMPTS,
    SendCall,
    is_transient_error,
    reset_attempt,
    send_attempt,
)
from router_svc.backends.executor.pool import ExecutorPool
from router_svc.catalog.snapshot import Version
from router_svc.dispatch import NoOutcomeError, NotStartedError
from router_svc.invocations.errors import make_in_progress_error
from router_svc.invocations.records import Outcome
from router_svc.invocations.store import Claim, InvocationStore
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import EmitProgress
from router_svc.resilience.retry_budget import RetryBudget
from skillway.errors import (
    Code,
    SkillwayError,
    copy_error,
)
from skillway.messages import Message


class ExecutorBackend(Backend):
    def __init__(
        self,
        pool: ExecutorPool,
        store: InvocationStore,
        retry_budget: RetryBudget,
        job_idle_timeout_seconds: float,
    ) -> None:
        self._pool = pool
        self._store = store
        self._retry_budget = retry_budget
        self._job_idle_timeout_ms = int(job_idle_timeout_seconds * 1000)

    def can_serve(self, version: Version) -> bool:
        """Accept every version: a manifest that names no other backend runs in an executor."""
        return True

    def get_unavailable_reason(self, version: Version) -> str | None:
        return None if self._pool.has_instance(version) else "no executor"

    async def select_instance(self, version: Version, deadline: float) -> str:
        stream = self._pool.select_stream(version)
        if stream is None:
            stream = await self._pool.wait_for_stream(version, deadline)
        return stream.instance.id

    def acknowledge_outcome(self, instance_id: str, invocation_id: str) -> None:
        stream = self._pool.get_stream(instance_id)
        if stream:
            stream.acknowledge_outcome(invocation_id)

    async def invoke(self, call: ClaimedCall, emit_progress: EmitProgress) -> Outcome:
        version = call.version
        dispatch = call.dispatch
        dispatch.is_owned_by_instance = bool(call.claim and call.claim.record.instance_id)
        attempted_ids = [dispatch.instance_id]
        self._retry_budget.deposit_for_call()
        while True:
            try:
                result_json = await send_attempt(self._get_sender(call), call)
                return Outcome.from_result(version, version.parse_result(result_json))
            except (NotStartedError, NoOutcomeError) as error:
                next_stream = self._pool.select_stream(version, attempted_ids)
                has_attempts_left = len(attempted_ids) < MAX_ATTEMPTS
                if not (next_stream and has_attempts_left and self._try_allow_retry(call, error)):
                    raise
            reset_attempt(dispatch)
            if call.claim and dispatch.is_owned_by_instance:
                await self._transfer_claim(call.claim, next_stream.instance.id)
            dispatch.instance_id = next_stream.instance.id
            attempted_ids.append(dispatch.instance_id)

    def _get_sender(self, call: ClaimedCall) -> SendCall[bytes]:
        stream = self._pool.get_stream(call.dispatch.instance_id or "")
        if stream is None:
            raise NotStartedError(Code.UNAVAILABLE, Message("executor.disconnected_before_call"))
        if call.is_job and call.version.effect == "read":
            return partial(stream.send_call, idle_timeout_ms=self._job_idle_timeout_ms)
        return stream.send_call

    def _try_allow_retry(self, call: ClaimedCall, error: SkillwayError) -> bool:
        """Return whether `call` may go to another instance. A lost read uses the retry budget."""
        if not is_transient_error(error):
            return False
        if isinstance(error, NotStartedError):
            return True
        # A job may still be running behind a broken stream.
        is_synchronous_read = call.version.effect == "read" and not call.is_job
        return is_synchronous_read and self._retry_budget.try_withdraw_retry()

    async def _transfer_claim(self, claim: Claim, instance_id: str) -> None:
        try:
            is_transferred = await self._store.try_transfer_claim(claim, instance_id)
        except SkillwayError as error:
            raise copy_error(NotStartedError, error) from None
        if not is_transferred:  # A repeat has claimed the id.
            raise copy_error(NotStartedError, make_in_progress_error(claim.invocation_id))
