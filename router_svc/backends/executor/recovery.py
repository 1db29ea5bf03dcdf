"""Gets the status and the outcome of an invocation from the executor that owns it."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from router_svc.backends.executor.pool import ExecutorPool
from router_svc.backends.executor.stream import ExecutorStream, get_result_json
from router_svc.catalog.snapshot import Snapshot
from router_svc.clock import Clock
from router_svc.invocations.records import Invocation, Outcome
from router_svc.invocations.recovery import InvocationStatus, Running
from router_svc.invocations.store import InvocationStore
from skillway import json_codec
from skillway.errors import Code, SkillwayError
from skillway.executor.v1 import executor_pb2 as pb
from skillway.messages import Message
from skillway.sdk.context import Progress

MAX_CLOCK_SKEW_SECONDS = 5.0
MAX_TRANSIT_SECONDS = 1.0
"""A claim that is younger than this is assumed to be in transit to its executor."""


class OutcomeCollector:
    """Stores the outcomes that no call on this router is waiting for."""

    def __init__(self, store: InvocationStore, get_snapshot: Callable[[], Snapshot]) -> None:
        self._store = store
        self._get_snapshot = get_snapshot

    async def adopt_outcome(self, stream: ExecutorStream, message: pb.Outcome) -> None:
        """Store an outcome that arrived late, or whose router has stopped."""
        with suppress(SkillwayError):  # The executor will offer the outcome again.
            record = await self._store.read_record(message.invocation_id)
            if record and not record.outcome and record.instance_id == stream.instance.id:
                await self.store_outcome(stream, record, message)
            elif record:  # With no record here, another router's shared state may have one.
                stream.acknowledge_outcome(message.invocation_id)

    async def store_outcome(
        self, stream: ExecutorStream, record: Invocation, message: pb.Outcome
    ) -> Outcome:
        outcome = self._decode_outcome(record, message)
        if await self._store.store_outcome(message.invocation_id, record, outcome):
            stream.acknowledge_outcome(message.invocation_id)
        return outcome

    def _decode_outcome(self, record: Invocation, message: pb.Outcome) -> Outcome:
        skill = self._get_snapshot().catalog.skills.get(record.skill.partition("@")[0])
        version = skill.versions.get(record.version) if skill else None
        try:
            if version:
                return Outcome.from_result(version, version.parse_result(get_result_json(message)))
            # The version has been disabled, so all of its text is treated as untrusted.
            return Outcome(json_codec.decode_exact(get_result_json(message)), untrusted={})
        except json_codec.InvalidJsonError as error:
            text = Message("result.invalid_json", skill=record.skill, reason=error.args[0])
            return Outcome.from_error(SkillwayError(Code.INVALID_RESULT, text))
        except SkillwayError as error:
            return Outcome.from_error(error)


class ExecutorStatusClient:
    def __init__(self, pool: ExecutorPool, collector: OutcomeCollector, clock: Clock) -> None:
        self._pool = pool
        self._collector = collector
        self._clock = clock

    async def fetch_status(
        self, invocation_id: str, record: Invocation, *, is_poll: bool, should_cancel: bool
    ) -> InvocationStatus:
        age_seconds = self._clock.time() - record.claimed_at
        # An executor that has not received a fenced claim promises never to start it.
        fence = record.claim_token if age_seconds > MAX_TRANSIT_SECONDS else ""
        stream = await self._pool.wait_for_instance(record.instance_id or "")
        inquiry = pb.Inquiry(
            invocation_id=invocation_id,
            fence=fence,
            age_seconds=age_seconds + MAX_CLOCK_SKEW_SECONDS,
            polled=is_poll,
            cancel=should_cancel,
        )
        response = await stream.send_inquiry(inquiry) if stream else None
        if stream is None or response is None:
            # A recent claim may name an executor that is not in this router's snapshot yet.
            is_recent = self._clock.time() - record.claimed_at <= MAX_TRANSIT_SECONDS
            return Running() if is_recent else "unknown"
        if response.invocation_id:
            return await self._collector.store_outcome(stream, record, response)
        if response.running or not fence:
            return Running(
                msgspec.json.decode(response.progress_json or b"null", type=Progress | None)
            )
        return "never_started" if response.never_ran else "unknown"
