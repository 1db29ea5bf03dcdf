"""`ExecutorService`: receives calls from routers and returns outcomes, both in batches."""

import asyncio
import hmac
import random
import time
from collections.abc import AsyncIterator
from functools import partial

import msgspec

from executor_svc.api.routers import NestedCalls, RouterConnection
from executor_svc.runtime.attempt import build_unavailable_outcome
from executor_svc.runtime.dispatcher import Dispatcher
from executor_svc.runtime.invocation_store import (
    REDELIVERY_INTERVAL_SECONDS,
    InvocationEntry,
    InvocationStore,
)
from skillway.errors import Code, SkillwayError
from skillway.executor.v1 import executor_pb2 as pb
from skillway.executor.v1.executor_pb2_grpc import ExecutorServiceServicer
from skillway.messages import Message
from skillway_common.server.rpc import RpcContext, get_authorization, report_rpc_errors
from skillway_common.server.tasks import Signal, run_in_background

HEARTBEAT_INTERVAL_SECONDS = 5.0


class StreamApi(ExecutorServiceServicer):
    def __init__(self, dispatcher: Dispatcher, token: str) -> None:
        self.is_draining = False
        self.invocation_store = InvocationStore()
        self.changed = Signal()
        self._dispatcher = dispatcher
        self._expected_authorization = f"Bearer {token}".encode()
        self._routers: list[RouterConnection] = []
        self._nested_calls = NestedCalls(self._routers)

    async def Exchange(  # type: ignore[override]  # gRPC also accepts a coroutine.
        self, request_iterator: AsyncIterator[pb.ExchangeRequest], context: RpcContext
    ) -> None:
        async with report_rpc_errors(context):
            provided_authorization = (get_authorization(context) or "").encode()
            if not hmac.compare_digest(provided_authorization, self._expected_authorization):
                raise SkillwayError(Code.UNAUTHENTICATED, "Only routers may call an executor.")
        router = RouterConnection(self._nested_calls)
        router.batcher.open_message().draining = self.is_draining
        self._routers.append(router)
        self._nested_calls.send_unassigned_calls()
        try:
            async with run_in_background(self._read_requests(request_iterator, router)):
                async for message in router.batcher.iter_messages():
                    message.clock_seconds = time.monotonic()
                    await context.write(message)
        finally:
            self._routers.remove(router)
            self._nested_calls.handle_disconnect(router)
            # Cancel only reads. Writes continue, and the invocation store retains their outcomes.
            for ticket in list(router.read_attempts):
                router.cancel_read(ticket)
            self.changed.notify()

    async def run_maintenance(self) -> None:
        """Periodically expire overdue work, and resend unstored outcomes to a random router."""
        while True:
            await asyncio.sleep(REDELIVERY_INTERVAL_SECONDS / 2)
            self.invocation_store.cancel_abandoned_jobs()
            self._dispatcher.reclaim_overdue_slots()
            self._nested_calls.expire_calls()
            for invocation_id, outcome in (
                self.invocation_store.iter_overdue_outcomes() if self._routers else ()
            ):
                random.choice(self._routers).send_outcome(0, invocation_id, outcome)

    async def send_heartbeats(self) -> None:
        """Send empty messages, so that idle routers can update their estimate of this clock."""
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            for router in self._routers:
                router.batcher.open_message()

    def announce_drain(self) -> None:
        self.is_draining = True
        for router in self._routers:
            router.batcher.open_message().draining = True

    def is_drain_acknowledged(self) -> bool:
        return all(router.has_acknowledged_drain for router in self._routers)

    def close(self) -> None:
        """Close each router's stream after its queued outcomes are sent."""
        for router in self._routers:
            router.batcher.close()

    async def _read_requests(
        self, requests: AsyncIterator[pb.ExchangeRequest], router: RouterConnection
    ) -> None:
        async for request in requests:
            for call in request.calls:
                if call.claim:
                    self._submit_idempotent_call(call, router)
                else:
                    attempt = self._dispatcher.submit_call(
                        call, router, partial(router.send_outcome, call.ticket, "")
                    )
                    if attempt:
                        router.read_attempts[call.ticket] = attempt
            for ticket in request.cancelled:
                router.cancel_read(ticket)
            for invocation_id in request.stored:
                self.invocation_store.evict_entry(invocation_id)
            for inquiry in request.inquiries:
                self._handle_inquiry(inquiry, router)
            for outcome in request.nested_outcomes:
                self._nested_calls.resolve_call(outcome)
            if request.drain_heard:
                router.has_acknowledged_drain = True
                self.changed.notify()
        router.batcher.close()

    def _submit_idempotent_call(self, call: pb.Call, router: RouterConnection) -> None:
        invocation_store = self.invocation_store
        send_outcome = partial(router.send_outcome, call.ticket, call.invocation_id)
        entry = invocation_store.entries.get(call.invocation_id)
        if entry and entry.outcome:
            send_outcome(entry.outcome)
        elif entry:
            entry.callbacks.append(send_outcome)
        elif invocation_store.is_full or call.claim in invocation_store.closed_claims:
            send_outcome(build_unavailable_outcome(Message("executor.call_rejected")))
        else:
            entry = InvocationEntry(call.claim, [send_outcome])
            invocation_store.entries[call.invocation_id] = entry
            entry.attempt = self._dispatcher.submit_call(
                call, router, partial(invocation_store.store_outcome, call.invocation_id)
            )

    def _handle_inquiry(self, inquiry: pb.Inquiry, router: RouterConnection) -> None:
        entry = self.invocation_store.entries.get(inquiry.invocation_id)
        if entry and entry.outcome:
            router.send_outcome(inquiry.ticket, inquiry.invocation_id, entry.outcome)
            return
        attempt = entry.attempt if entry else None
        if entry and inquiry.polled:
            entry.polled_at = time.monotonic()
        if attempt and inquiry.cancel and not attempt.cancelled:
            attempt.cancel()
        should_fence = not entry and bool(inquiry.fence)
        never_ran = should_fence and self.invocation_store.fence_claim(
            inquiry.fence, inquiry.age_seconds
        )
        router.batcher.open_message().outcomes.add(
            ticket=inquiry.ticket,
            running=bool(entry),
            never_ran=never_ran,
            progress_json=msgspec.json.encode(attempt.progress)
            if attempt and attempt.progress
            else None,
        )
