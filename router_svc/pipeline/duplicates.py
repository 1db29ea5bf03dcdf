"""The stage that gives a repeated request the outcome of the first one."""

from router_svc.invocations.errors import make_in_progress_error, make_unknown_outcome_error
from router_svc.invocations.records import Invocation, Outcome
from router_svc.invocations.recovery import InvocationRecovery, InvocationStatus, Running
from router_svc.invocations.store import InvocationStore, is_same_request
from router_svc.pipeline.calls import AuthorizedCall
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.results import Accepted, Repeated
from skillway.errors import Code, SkillwayError
from skillway.messages import Message

type Duplicate = Repeated | Accepted | Invocation | None
"""The first request's result; or a record that the call may replace; or None if there is none."""


class DuplicateFinder:
    def __init__(
        self, store: InvocationStore, recovery: InvocationRecovery, quotas: CallerQuotas
    ) -> None:
        self._store = store
        self._recovery = recovery
        self._quotas = quotas

    async def find_duplicate(self, call: AuthorizedCall, invocation_id: str) -> Duplicate:
        try:
            record = await self._store.read_record(invocation_id)
        except SkillwayError:
            # A read proceeds without shared state. A write may be a repeat, so it must not.
            if any(version.effect != "read" for version in call.skill.versions.values()):
                raise
            return None
        if record is None:
            return None
        await self._quotas.enforce_rate_limit(call.context)
        return await self.resolve_duplicate(call, invocation_id, record)

    async def resolve_duplicate(
        self, call: AuthorizedCall, invocation_id: str, record: Invocation
    ) -> Duplicate:
        """Decide what `call` receives, given that its id has `record`."""
        if not is_same_request(record, call.name, call.request.arguments):
            raise SkillwayError(Code.KEY_REUSED, Message("invocation.key_reused"))
        status = await self._recovery.get_status(invocation_id, record)
        if _can_run_again(record, status):
            return record
        if status == "never_started":
            return None
        decision = call.context.decision
        decision.version = record.version
        if record.job and not call.is_child:
            decision.reused = "repeated"
            return Accepted(invocation_id, call.name)
        if isinstance(status, Outcome):
            decision.reused = "repeated"
            return Repeated(call, status, record.version)
        if isinstance(status, Running):
            raise make_in_progress_error(invocation_id)
        message = Message("invocation.owner_unavailable", invocation_id=invocation_id)
        raise make_unknown_outcome_error(Code.OUTCOME_UNKNOWN, message, invocation_id)


def _can_run_again(record: Invocation, status: InvocationStatus) -> bool:
    if not isinstance(status, Outcome):
        return status == "orphaned"
    is_transient_failure = status.failure is not None and status.failure.retryable
    return not status.is_final or bool(record.job and record.is_read and is_transient_failure)
