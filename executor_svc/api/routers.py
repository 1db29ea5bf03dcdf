"""Tracks the connected routers, and the nested calls that skills send through them."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from executor_svc.runtime.attempt import (
    CALL_ENDED_OUTCOME,
    Attempt,
    Outcome,
    build_failure_outcome,
    resolve_future,
)
from executor_svc.runtime.callback_queue import CallbackQueue
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.executor.v1 import executor_pb2 as pb
from skillway.json_codec import compute_digest
from skillway.messages import Message
from skillway.sdk.context import Progress
from skillway_common.server.message_batcher import MessageBatcher

NESTED_CALL_GRACE_SECONDS = 2.0
"""The time past its deadline that a nested call waits for the router's own timeout error."""


class RouterConnection:
    def __init__(self, nested_calls: NestedCalls) -> None:
        self.batcher = MessageBatcher(pb.ExchangeResponse)
        self.read_attempts: dict[int, Attempt] = {}
        self.has_acknowledged_drain = False
        self._nested_calls = nested_calls

    def send_outcome(self, ticket: int, invocation_id: str, outcome: Outcome) -> None:
        self.read_attempts.pop(ticket, None)
        self.batcher.open_message(outcome.size_bytes).outcomes.add(
            ticket=ticket,
            invocation_id=invocation_id,
            result_json=outcome.result_json,
            error_json=outcome.error_json,
            not_started=outcome.not_started,
            over_limit=outcome.over_limit,
        )

    def cancel_read(self, ticket: int) -> None:
        attempt = self.read_attempts.pop(ticket, None)
        if attempt:
            attempt.cancel()

    def call_skill(self, attempt: Attempt, skill: str, arguments_json: bytes) -> Future[bytes]:
        return self._nested_calls.start_call(self, attempt, skill, arguments_json)

    def report_progress(self, attempt: Attempt, progress: Progress) -> None:
        attempt.progress = progress


@dataclass
class _PendingCall:
    attempt: Attempt
    message: pb.NestedCall
    future: Future[bytes]
    router: RouterConnection | None
    """None while a job's nested call waits for a router to connect."""


class NestedCalls:
    def __init__(self, routers: Sequence[RouterConnection]) -> None:
        self._routers = routers
        self._callback_queue = CallbackQueue(asyncio.get_running_loop())
        self._call_ids = itertools.count(1)
        self._pending_calls: dict[int, _PendingCall] = {}
        self._call_counts: WeakKeyDictionary[Attempt, Counter[str]] = WeakKeyDictionary()

    def start_call(
        self, router: RouterConnection, attempt: Attempt, skill: str, arguments_json: bytes
    ) -> Future[bytes]:
        """Start a nested call of `skill`, and return a future for its result.

        This method is thread-safe.
        """
        message = pb.NestedCall(
            id=next(self._call_ids), skill=truncate_text(skill, 255), arguments_json=arguments_json
        )
        pending_call = _PendingCall(attempt, message, Future(), router)
        self._callback_queue.schedule_callback(self._register_call, pending_call)
        return pending_call.future

    def resolve_call(self, outcome: pb.Outcome) -> None:
        pending_call = self._pending_calls.pop(outcome.ticket, None)
        if pending_call:
            resolve_future(pending_call.future, Outcome(outcome.result_json, outcome.error_json))

    def handle_disconnect(self, router: RouterConnection) -> None:
        for pending_call in list(self._pending_calls.values()):
            if pending_call.router is router:
                self._send_call(pending_call)

    def send_unassigned_calls(self) -> None:
        for pending_call in list(self._pending_calls.values()):
            if pending_call.router is None:
                self._send_call(pending_call)

    def expire_calls(self) -> None:
        for pending_call in list(self._pending_calls.values()):
            attempt = pending_call.attempt
            is_sent = pending_call.router is not None
            if time.monotonic() > attempt.deadline + NESTED_CALL_GRACE_SECONDS:
                self._fail_call(
                    pending_call,
                    build_failure_outcome(
                        SkillwayError(Code.TIMEOUT, Message("child_call.timed_out"))
                    ),
                )
            elif (attempt.cancelled or attempt.has_ended) and not is_sent:
                self._fail_call(pending_call, CALL_ENDED_OUTCOME)

    def _register_call(self, pending_call: _PendingCall) -> None:
        attempt = pending_call.attempt
        message = pending_call.message
        if attempt.has_ended or attempt.cancelled:
            return resolve_future(pending_call.future, CALL_ENDED_OUTCOME)
        # A re-executed parent generates the same idempotency keys, even if it makes its calls in a
        # different order.
        call_digest = compute_digest(message.skill.encode() + b" " + message.arguments_json)
        call_counts = self._call_counts.setdefault(attempt, Counter())
        call_counts[call_digest] += 1
        message.key = f"{call_digest} {call_counts[call_digest]}"
        if attempt.call.job:
            message.parent_job = attempt.call.invocation_id
        else:
            message.parent_ticket = attempt.call.ticket
        self._pending_calls[message.id] = pending_call
        return self._send_call(pending_call)

    def _send_call(self, pending_call: _PendingCall) -> None:
        """Send `pending_call` to its router, failing over to another router if the parent is a job.

        A job outlives its router's connection, and the idempotency key makes resending safe.
        """
        if pending_call.router not in self._routers:
            if not pending_call.attempt.call.job:
                code = (
                    Code.UNAVAILABLE
                    if not pending_call.attempt.call.claim
                    else Code.OUTCOME_UNKNOWN
                )
                return self._fail_call(
                    pending_call,
                    build_failure_outcome(SkillwayError(code, Message("child_call.router_lost"))),
                )
            pending_call.router = random.choice(self._routers) if self._routers else None
        if pending_call.router:
            size_bytes = len(pending_call.message.arguments_json)
            pending_call.router.batcher.open_message(size_bytes).nested_calls.append(
                pending_call.message
            )
        return None

    def _fail_call(self, pending_call: _PendingCall, outcome: Outcome) -> None:
        del self._pending_calls[pending_call.message.id]
        resolve_future(pending_call.future, outcome)
