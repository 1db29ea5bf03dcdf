"""The gRPC stream to one executor instance."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import grpc

from router_svc.backends.executor.remote_clock import RemoteClock
from router_svc.dispatch import NoOutcomeError, NotStartedError, make_timeout_error
from router_svc.pipeline.calls import ClaimedCall
from router_svc.resilience.deadlines import DeadlineTimer
from router_svc.resilience.outlier_detection import OutlierDetector
from skillway import json_codec
from skillway.errors import (
    Code,
    SkillwayError,
    decode_error,
)
from skillway.executor.v1 import executor_pb2 as pb
from skillway.executor.v1.executor_pb2_grpc import ExecutorServiceStub
from skillway.messages import Message
from skillway_common.resources import Instance
from skillway_common.server.channels import Tls, build_bearer_metadata, open_channel
from skillway_common.server.message_batcher import MAX_EXCHANGE_BYTES, MessageBatcher
from skillway_common.server.tasks import Backoff

log = logging.getLogger(__name__)

INQUIRY_TIMEOUT_SECONDS = 2.0


class StreamHandlers(NamedTuple):
    """The callbacks for the messages that an executor sends without being asked."""

    on_unclaimed_outcome: Callable[[ExecutorStream, pb.Outcome], object]
    """Receives a retained outcome that no call on this router is waiting for."""
    on_child_call: Callable[[ExecutorStream, pb.NestedCall, ClaimedCall | None], object]
    """Receives a skill's call to another skill, and its parent if that is in flight here."""


class ExecutorStream:
    def __init__(
        self,
        instance: Instance,
        tls: Tls,
        handlers: StreamHandlers,
        on_connected: Callable[[], None],
    ) -> None:
        self.instance = instance
        self.is_registered = True
        self.is_connected = False
        self.is_draining = False
        self.pending_requests: dict[int, asyncio.Future[pb.Outcome | None]] = {}
        self.outlier_detectors: dict[str, OutlierDetector] = {}
        self._tls = tls
        self._handlers = handlers
        self._on_connected = on_connected
        self._calls_by_ticket: dict[int, ClaimedCall] = {}
        self._tickets = itertools.count(1)
        self._batcher = MessageBatcher(pb.ExchangeRequest)
        self._backoff = Backoff()
        self._remote_clock = RemoteClock()
        self._loop = asyncio.get_running_loop()
        self._deadlines = DeadlineTimer[int](lambda ticket: self._complete_request(ticket, None))

    @property
    def state(self) -> str:
        if self.is_draining:
            return "draining"
        return "ready" if self.is_connected else "lost"

    async def send_call(self, call: ClaimedCall, idle_timeout_ms: int = 0) -> bytes:
        """Return the result as JSON. A read job stops after `idle_timeout_ms` without a poll."""
        if self.is_draining or not self.is_connected:
            raise NotStartedError(Code.UNAVAILABLE, Message("executor.disconnected_before_call"))
        dispatch = call.dispatch
        outlier_detector = self.outlier_detectors[call.version.ref]
        ticket = next(self._tickets)
        self._enqueue_call(call, ticket, idle_timeout_ms)
        dispatch.is_sent = True
        self._calls_by_ticket[ticket] = call
        outcome = None
        try:
            outcome = await self._wait_for_outcome(ticket, dispatch.hard_deadline)
        finally:
            del self._calls_by_ticket[ticket]
            if outcome is None and not dispatch.is_owned_by_instance:
                self._batcher.open_message().cancelled.append(ticket)
        if outcome is None:
            if not call.is_deadline_shortened:
                outlier_detector.record_failure(time.monotonic())
            raise make_timeout_error(call.version)
        dispatch.is_over_share = outcome.over_limit
        try:
            result_json = get_result_json(outcome)
        except SkillwayError as error:
            # A rejection is not a failure of the instance, or one caller could eject it.
            if error.code in (Code.SKILL_FAILED, Code.OUTCOME_UNKNOWN):
                outlier_detector.record_failure(time.monotonic())
            raise
        outlier_detector.record_success()
        return result_json

    async def send_inquiry(self, inquiry: pb.Inquiry) -> pb.Outcome | None:
        """Return the executor's response, or None if there is none in time."""
        ticket = next(self._tickets)
        inquiry.ticket = ticket
        self._batcher.open_message().inquiries.append(inquiry)
        try:
            return await self._wait_for_outcome(ticket, time.monotonic() + INQUIRY_TIMEOUT_SECONDS)
        except NoOutcomeError:
            return None

    def send_child_outcome(self, outcome: pb.Outcome) -> None:
        self._batcher.open_message(outcome.ByteSize()).nested_outcomes.append(outcome)

    def acknowledge_outcome(self, invocation_id: str) -> None:
        if self.is_connected:  # Otherwise the executor offers the outcome again when it reconnects.
            self._batcher.open_message().stored.append(invocation_id)

    async def run(self) -> None:
        """Keep the stream open until the instance is both unregistered and disconnected."""
        options = [("grpc.max_receive_message_length", MAX_EXCHANGE_BYTES)]
        async with open_channel(self.instance.address, self._tls, options) as channel:
            while self.is_registered:
                try:
                    await self._exchange_messages(channel)
                except grpc.aio.AioRpcError as error:
                    if self._backoff.is_first and self.is_registered and not self.is_draining:
                        log.warning(
                            "Lost the connection to executor %s: %s",
                            self.instance.id,
                            error.details(),
                        )
                await self._backoff.sleep()

    def _enqueue_call(self, call: ClaimedCall, ticket: int, idle_timeout_ms: int) -> None:
        dispatch = call.dispatch
        caller = dispatch.caller
        trace = dispatch.trace
        arguments_json = json_codec.encode(call.arguments)
        context_json = json_codec.encode(call.request.context) if call.request.context else b""
        message = self._batcher.open_message(len(arguments_json) + len(context_json)).calls.add(
            ticket=ticket,
            instance_id=self.instance.id,
            skill=call.version.ref,
            invocation_id=call.invocation_id,
            arguments_json=arguments_json,
            caller_issuer=caller.issuer,
            caller_client=caller.client,
            caller_subject=caller.subject,
            timeout_ms=max(1, int((dispatch.deadline - time.monotonic()) * 1000)),
            deadline_clock_seconds=self._remote_clock.convert_deadline(dispatch.deadline),
            trace_id=trace.id,
            span_id=trace.span_id,
        )
        # Setting even an empty field takes time, so each optional field is set only if needed.
        if context_json:
            message.context_json = context_json
        if caller.tier:
            message.caller_tier = caller.tier
        if call.claim and dispatch.is_owned_by_instance:
            message.claim = call.claim.record.claim_token
        if call.intent:
            message.intent_text = call.intent.text
            message.intent_confidence = call.intent.confidence
            self._batcher.open_message(4 * len(call.intent.text))
        if trace.sampled or trace.state:
            message.sampled = trace.sampled
            message.trace_state = trace.state
        if call.is_job:
            message.job = True
            message.idle_ms = idle_timeout_ms

    async def _wait_for_outcome(self, ticket: int, deadline: float) -> pb.Outcome | None:
        future = self._loop.create_future()
        self.pending_requests[ticket] = future
        self._deadlines.add(ticket, deadline)
        try:
            return await self.pending_requests[ticket]
        finally:
            self._deadlines.remove(ticket)
            del self.pending_requests[ticket]

    def _complete_request(self, ticket: int, outcome: pb.Outcome | None) -> None:
        future = self.pending_requests.get(ticket)
        if future and not future.done():
            future.set_result(outcome)
        elif outcome and outcome.invocation_id and not outcome.not_started:
            self._handlers.on_unclaimed_outcome(self, outcome)

    async def _exchange_messages(self, channel: grpc.aio.Channel) -> None:
        batcher = MessageBatcher(pb.ExchangeRequest)
        self._batcher = batcher
        rpc = ExecutorServiceStub(channel).Exchange(
            batcher.iter_messages(), metadata=build_bearer_metadata(self.instance.token)
        )
        try:
            async for message in rpc:
                self._handle_message(message)
        finally:
            rpc.cancel()
            batcher.close()
            self.is_connected = False
            for future in self.pending_requests.values():
                if not future.done():
                    error = NoOutcomeError(Code.UNAVAILABLE, Message("executor.lost_during_call"))
                    future.set_exception(error)

    def _handle_message(self, message: pb.ExchangeResponse) -> None:
        self._remote_clock.add_sample(message.clock_seconds, time.monotonic())
        for outcome in message.outcomes:
            self._complete_request(outcome.ticket, outcome)
        for child_call in message.nested_calls:
            parent_call = self._calls_by_ticket.get(child_call.parent_ticket)
            self._handlers.on_child_call(self, child_call, parent_call)
        if message.draining:
            self.is_draining = True
            self._batcher.open_message().drain_heard = True
        if not self.is_connected:
            self.is_connected = True
            self.outlier_detectors = {
                ref: OutlierDetector(time.monotonic()) for ref in self.instance.skills
            }
            self._backoff.reset()
            self._on_connected()


def get_result_json(outcome: pb.Outcome) -> bytes:
    """Return the result of `outcome`, or raise its error."""
    if not outcome.error_json:
        return outcome.result_json
    error_type = NotStartedError if outcome.not_started else SkillwayError
    raise decode_error(error_type, outcome.error_json)
