"""Serves the calls that a skill's code makes through its `Context`."""

from collections import Counter
from typing import Any

import msgspec

from router_svc.backends.executor.stream import ExecutorStream
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.calls import ClaimedCall, ParentCall
from router_svc.pipeline.invoker import CallInvoker, make_parent
from skillway import json_codec
from skillway.errors import Code, SkillwayError, convert_exception, encode_error
from skillway.executor.v1 import executor_pb2 as pb
from skillway.messages import Message
from skillway_common.telemetry.traces import current_trace_id

MAX_CONCURRENT_CHILD_CALLS = 64
"""The limit for one parent call."""


class ChildCallServer:
    def __init__(self, invoker: CallInvoker, store: InvocationStore) -> None:
        self._invoker = invoker
        self._store = store
        self._in_flight_counts: Counter[str] = Counter()

    async def serve_child_call(
        self, stream: ExecutorStream, request: pb.NestedCall, parent_call: ClaimedCall | None
    ) -> None:
        """Make the call in `request`, and send its outcome on `stream`."""
        outcome = pb.Outcome(ticket=request.id)
        trace_id = ""
        try:
            if parent_call:
                parent = make_parent(parent_call)
            else:
                parent = await self._load_parent_job(stream, request.parent_job)
            trace_id = parent.lineage.trace.id
            current_trace_id.set(trace_id)
            outcome.result_json = json_codec.encode(await self._invoke_child(parent, request))
        except Exception as error:
            outcome.error_json = encode_error(convert_exception(error, trace_id))
        stream.send_child_outcome(outcome)

    async def _load_parent_job(self, stream: ExecutorStream, job_id: str) -> ParentCall:
        """Return the running job `job_id`, if the instance of `stream` owns it."""
        record = await self._store.read_record(job_id) if job_id else None
        is_running = record and not record.outcome and record.instance_id == stream.instance.id
        if not (record and record.job and is_running):
            raise SkillwayError(Code.CANCELLED, Message("child_call.parent_ended"))
        return self._invoker.restore_parent(record.job, job_id)

    async def _invoke_child(self, parent: ParentCall, request: pb.NestedCall) -> Any:
        arguments = _decode_arguments(request.arguments_json)
        parent_id = parent.invocation_id
        if self._in_flight_counts[parent_id] >= MAX_CONCURRENT_CHILD_CALLS:
            message = Message("child_call.too_many", limit=MAX_CONCURRENT_CHILD_CALLS)
            raise SkillwayError(Code.SKILL_FAILED, message)
        self._in_flight_counts[parent_id] += 1
        try:
            outcome = await self._invoker.invoke_child(
                parent, request.skill, arguments, child_key=request.key, stored_outcomes="writes"
            )
        finally:
            self._in_flight_counts[parent_id] -= 1
            if not self._in_flight_counts[parent_id]:
                del self._in_flight_counts[parent_id]
        return outcome.result


def _decode_arguments(arguments_json: bytes) -> dict[str, Any]:
    try:
        return msgspec.convert(json_codec.decode_exact(arguments_json), dict[str, Any])
    except (json_codec.InvalidJsonError, msgspec.ValidationError) as error:
        message = Message("validation.problem", subject="arguments", predicate=error.args[0])
        raise SkillwayError(Code.INVALID_PARAMETER, message) from None
