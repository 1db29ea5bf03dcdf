"""Determines the status of an invocation whose record has no outcome yet."""

from typing import Literal, NamedTuple, Protocol

from router_svc.invocations.records import Invocation, Outcome
from router_svc.invocations.store import InvocationStore
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.sdk.context import Progress


class Running(NamedTuple):
    progress: Progress | None = None


type InvocationStatus = Outcome | Running | Literal["unknown", "never_started", "orphaned"]
"""An "orphaned" invocation has no owner, and a repeat may replace its record and run it again."""


class InstanceStatusClient(Protocol):
    async def fetch_status(
        self, invocation_id: str, record: Invocation, *, is_poll: bool, should_cancel: bool
    ) -> InvocationStatus:
        """Query the instance that owns `record`, and store the outcome if it has one."""


class InvocationRecovery:
    def __init__(self, store: InvocationStore, instance_client: InstanceStatusClient) -> None:
        self._store = store
        self._instance_client = instance_client

    async def get_status(
        self,
        invocation_id: str,
        record: Invocation,
        *,
        is_poll: bool = False,
        should_cancel: bool = False,
    ) -> InvocationStatus:
        """Return the status. After "never_started" the id is released; a job keeps its record."""
        if record.outcome:
            return record.outcome
        if record.instance_id is None:
            status = await self._get_status_from_heartbeats(record)
        else:
            status = await self._instance_client.fetch_status(
                invocation_id, record, is_poll=is_poll, should_cancel=should_cancel
            )
        if isinstance(status, Outcome):
            return status
        if isinstance(status, str) and (record.is_resumable or (record.job and record.is_read)):
            status = "orphaned"
        if status == "never_started":
            error = SkillwayError(Code.UNAVAILABLE, Message("job.never_started"))
            outcome = Outcome.from_error(error, is_final=False) if record.job else None
            if await self._store.store_outcome(invocation_id, record, outcome):
                return outcome or status
        # The owner may have finished during the query, and discarded its stored outcome.
        latest_record = await self._store.read_record(invocation_id)
        if latest_record is None:
            return "never_started"
        return latest_record.outcome or (status if latest_record == record else Running())

    async def _get_status_from_heartbeats(self, record: Invocation) -> InvocationStatus:
        if await self._store.is_router_alive(record):
            return Running()
        return "never_started" if record.is_read else "unknown"  # A read is safe to run again.
