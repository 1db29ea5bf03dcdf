"""`SyncService`: one loop owns each router's stream."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from functools import partial

import msgspec

from registry_svc.api.dependencies import Dependencies
from registry_svc.catalog.key_schema import RouterReport
from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from registry_svc.sync.delta_builder import Subscriber
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.registry.v1 import sync_pb2 as pb
from skillway.registry.v1.sync_pb2_grpc import SyncServiceServicer
from skillway_common.api_keys import authenticate_api_key
from skillway_common.outbound import OutboundPolicy
from skillway_common.resources import CATALOG_PREFIXES, Position
from skillway_common.server.rpc import RpcContext, get_authorization, report_rpc_errors

# A router that exceeds this timeout in one exchange is disconnected, and resynchronizes when it
# reconnects.
EXCHANGE_TIMEOUT_SECONDS = 60.0
BUSY_POLL_SECONDS = 0.5
MAX_BUSY_VERSIONS = 1000
MAX_ROUTER_RESOURCES = 1_000_000
MAX_REJECTION_CHARACTERS = 300


class SyncApi(SyncServiceServicer):
    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies

    async def Subscribe(  # type: ignore[override]  # gRPC also accepts a coroutine.
        self, request_iterator: AsyncIterator[pb.SubscribeRequest], context: RpcContext
    ) -> None:
        dependencies = self._dependencies
        async with report_rpc_errors(context):
            key, _ = await dependencies.authorize_request(context, "router")
            try:
                hello, resource_hashes = await _read_hello(context)
                router_id = truncate_text(hello.router_id)
                position = Position(hello.epoch, hello.revision)
                # The commit reads the store's latest state. If the router's position is ahead of
                # that state, the store was restored from a backup, and the router would reject its
                # snapshots as stale.
                if position > dependencies.watch_cache.snapshot.root.position:
                    await dependencies.committer.commit_plan(
                        partial(_plan_epoch_increase, position=position), key.name
                    )
                    await dependencies.watch_cache.get_current_snapshot()
                dependencies.ack_tracker.add_stream(
                    context, router_id, _get_outbound_policy_json(hello)
                )
                await dependencies.ack_tracker.wait_until_published(router_id)
                with dependencies.delta_builder.open_subscription(resource_hashes) as subscriber:
                    resource_hashes.clear()
                    await self._stream_deltas(context, router_id, subscriber)
            except TimeoutError:
                raise SkillwayError(
                    Code.TIMEOUT,
                    f"The exchange with the router timed out after {EXCHANGE_TIMEOUT_SECONDS:g} s.",
                ) from None
            finally:
                dependencies.ack_tracker.remove_stream(context)

    async def _stream_deltas(
        self, context: RpcContext, router_id: str, subscriber: Subscriber
    ) -> None:
        delta_builder = self._dependencies.delta_builder
        position: Position | None = None
        rejected_names: set[str] = set()
        busy_versions: tuple[str, ...] = ()

        def has_updates() -> bool:
            return (
                bool(subscriber.stale_names)
                or delta_builder.is_partitioned
                or delta_builder.snapshot.root.position != position
            )

        while True:
            await delta_builder.changed.wait_until(
                has_updates, BUSY_POLL_SECONDS if busy_versions else None
            )
            if delta_builder.is_partitioned:
                raise SkillwayError(
                    Code.UNAVAILABLE, "This registry is disconnected from its store."
                )
            # Authenticate again, because the key may have been revoked.
            authenticate_api_key(get_authorization(context), delta_builder.snapshot.keys_by_hash)
            position = delta_builder.snapshot.root.position
            names = subscriber.pop_stale_names() | rejected_names
            ack = await _send_delta(context, delta_builder.build_delta(names))
            rejection = truncate_text(ack.error, MAX_REJECTION_CHARACTERS)
            busy_versions = tuple(ack.busy[:MAX_BUSY_VERSIONS])
            subscriber.record_ack(is_accepted=not rejection)
            # Rejected resources are resent with every delta until the router accepts the catalog.
            rejected_names = (
                {name for name in names if name.startswith(CATALOG_PREFIXES)}
                if rejection
                else set()
            )
            self._dependencies.ack_tracker.record_report(
                context, router_id, RouterReport(position, rejection, busy_versions)
            )


async def _read_hello(context: RpcContext) -> tuple[pb.Hello, dict[str, str]]:
    """Return the last chunk, and the resource hashes of all chunks."""
    resource_hashes: dict[str, str] = {}
    async with asyncio.timeout(EXCHANGE_TIMEOUT_SECONDS):
        while len(resource_hashes) <= MAX_ROUTER_RESOURCES:
            hello = (await _read_request(context, "hello")).hello
            resource_hashes.update(hello.held)
            if hello.last:
                return hello, resource_hashes
    raise SkillwayError(
        Code.TOO_LARGE, f"A router may report at most {MAX_ROUTER_RESOURCES} resources."
    )


def _get_outbound_policy_json(hello: pb.Hello) -> bytes:
    """Return the router's policy, or nothing if it sent none that this release can read."""
    try:
        msgspec.json.decode(hello.outbound_policy_json, type=OutboundPolicy)
    except msgspec.DecodeError:
        return b""
    return hello.outbound_policy_json


async def _send_delta(context: RpcContext, chunks: Iterator[pb.SubscribeResponse]) -> pb.Ack:
    async with asyncio.timeout(EXCHANGE_TIMEOUT_SECONDS):
        for chunk in chunks:
            await context.write(chunk)
        return (await _read_request(context, "ack")).ack


async def _read_request(context: RpcContext, expected_kind: str) -> pb.SubscribeRequest:
    request = await context.read()
    if not isinstance(request, pb.SubscribeRequest) or request.WhichOneof("kind") != expected_kind:
        raise SkillwayError(
            Code.INVALID_REQUEST, f"The next message must be the router's {expected_kind}."
        )
    return request


def _plan_epoch_increase(snapshot: Snapshot, position: Position) -> Edit:
    if position <= snapshot.root.position:
        return Edit()
    epoch = position.epoch + 1
    return Edit(epoch=epoch, changes=[Change("store", f"found restored; epoch {epoch} begins")])
