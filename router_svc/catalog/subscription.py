"""Subscribes to the registry's stream, and retains the last valid snapshot during an outage."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import grpc
import msgspec

from router_svc.catalog.snapshot import Snapshot, Version
from router_svc.state.snapshot_backup import REFRESH_INTERVAL_SECONDS, BackupRecord, SnapshotBackup
from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest, encode_canonical
from skillway.registry.v1 import sync_pb2 as pb
from skillway.registry.v1.sync_pb2_grpc import SyncServiceStub
from skillway_common.clients.registry import RegistryConnection
from skillway_common.outbound import MAX_OUTBOUND_POLICY_BYTES, OutboundPolicy
from skillway_common.resources import CATALOG_PREFIXES, Changes, Emergency, Position
from skillway_common.server.batches import split_into_batches
from skillway_common.server.tasks import Backoff, Signal

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 3.0
"""How long a new router waits for each registry, before it starts from the snapshot backup."""
MIN_BACKUP_DELAY_SECONDS = 0.5
BACKUP_DELAY_FACTOR = 20
"""The delay after a backup is at least this multiple of the CPU time of encoding the backup."""


class Subscription:
    def __init__(
        self,
        registry: RegistryConnection,
        router_id: str,
        backup: SnapshotBackup,
        *,
        outbound_policy: OutboundPolicy,
        listeners: Sequence[Callable[[Snapshot], None]],
        has_calls_in_flight: Callable[[Version], bool],
    ) -> None:
        """Each of `listeners` receives a new snapshot before the registry receives its ACK."""
        self.snapshot = Snapshot()
        self.is_synced = False
        """Whether a complete catalog has ever been applied."""
        self.is_connected = False
        self.changed = Signal()
        self._listeners = listeners
        self._has_calls_in_flight = has_calls_in_flight
        self._registry = registry
        self._router_id = router_id
        self._backup = backup
        # Sorted, so that routers with equal policies send equal bytes.
        self._outbound_policy_json = msgspec.json.encode(outbound_policy, order="deterministic")
        if len(self._outbound_policy_json) > MAX_OUTBOUND_POLICY_BYTES:
            log.warning("The upstreams' skill lists are too large for pushes to be checked")
            self._outbound_policy_json = b""
        self._resource_hashes: dict[str, str] = {}
        self._backed_up_snapshot: Snapshot | None = None
        self._backoff = Backoff()

    async def run(self) -> None:
        for attempt in itertools.count(1):
            is_first_round = attempt <= self._registry.replica_count and not self.is_synced
            try:
                await self._consume_stream(CONNECT_TIMEOUT_SECONDS if is_first_round else None)
            except TimeoutError:
                self._registry.rotate_replica()
            except grpc.aio.AioRpcError as error:
                failure = self._registry.handle_rpc_error(error)
                if not self.is_synced and failure.code in (Code.UNAUTHENTICATED, Code.FORBIDDEN):
                    raise failure from None
                if self._backoff.is_first:
                    log.warning("The subscription to the registry failed: %s", failure)
            if attempt >= self._registry.replica_count and not self.is_synced:
                await self._restore_from_backup()
            await self._backoff.sleep()

    async def run_backups(self) -> None:
        while await self.changed.wait_until(lambda: self.is_synced):
            await self.changed.wait_until(
                lambda: self.snapshot is not self._backed_up_snapshot, REFRESH_INTERVAL_SECONDS
            )
            snapshot = self.snapshot
            # The expiry of an executor's lease changes the snapshot, but not its position.
            snapshot_id = compute_digest(
                encode_canonical((snapshot.position, sorted(snapshot.instances)))
            )
            with suppress(SkillwayError):
                build_record = partial(_build_backup_record, snapshot)
                if await self._backup.save_record(
                    snapshot_id, build_record, is_connected=self.is_connected
                ):
                    self._backed_up_snapshot = snapshot
            await asyncio.sleep(
                max(
                    MIN_BACKUP_DELAY_SECONDS,
                    BACKUP_DELAY_FACTOR * self._backup.encoding_cpu_seconds,
                )
            )

    async def _restore_from_backup(self) -> None:
        record = await self._backup.load_record()
        if record is None:
            return
        resources = {name: bytes(data) for name, data in record.resources.items()}
        hashes = {name: compute_digest(data) for name, data in resources.items()}
        rejection = await self._apply_changes(record.position, resources, hashes, record.emergency)
        if not rejection:
            log.warning(
                "No registry is available; starting from the snapshot backup of revision %d",
                record.position.revision,
            )

    async def _consume_stream(self, timeout_seconds: float | None) -> None:
        """Apply and acknowledge updates. `timeout_seconds` bounds the wait for the first chunk."""
        stream = SyncServiceStub(self._registry.channel).Subscribe(metadata=self._registry.metadata)
        try:
            async with asyncio.timeout(timeout_seconds):
                for hello in self._iter_hello_messages():
                    await stream.write(pb.SubscribeRequest(hello=hello))
                await stream.initial_metadata()  # The metadata arrives with the first chunk.
            chunks = []
            async for chunk in stream:
                chunks.append(chunk)
                if not chunk.last:
                    continue
                position = Position(chunk.epoch, chunk.revision)
                if position < self.snapshot.position:
                    log.warning(
                        "A registry sent %s, which is older than the current snapshot", position
                    )
                    return
                rejection = await self._apply_chunks(position, chunks)
                draining = self.snapshot.catalog.draining_versions.values()
                busy_refs = [
                    version.ref
                    for versions in draining
                    for version in versions
                    if self._has_calls_in_flight(version)
                ]
                await stream.write(pb.SubscribeRequest(ack=pb.Ack(error=rejection, busy=busy_refs)))
                self._backoff.reset()
                self.is_connected = True
                chunks = []
        except asyncio.InvalidStateError:
            await stream.read()  # The stream ended during a write. A read raises its status.
        finally:
            self.is_connected = False
            stream.cancel()

    def _iter_hello_messages(self) -> Iterator[pb.Hello]:
        for batch in split_into_batches(
            self._resource_hashes.items(), lambda entry: len(entry[0]) + len(entry[1])
        ):
            yield pb.Hello(held=dict(batch))
        epoch, revision = self.snapshot.position
        yield pb.Hello(
            router_id=self._router_id,
            epoch=epoch,
            revision=revision,
            outbound_policy_json=self._outbound_policy_json,
            last=True,
        )

    async def _apply_chunks(self, position: Position, chunks: list[pb.SubscribeResponse]) -> str:
        resources = {resource.name: resource for chunk in chunks for resource in chunk.resources}
        changes: dict[str, bytes | None] = {
            name: resource.json for name, resource in resources.items()
        }
        changes |= dict.fromkeys(name for chunk in chunks for name in chunk.removed)

        hashes = {name: resource.hash for name, resource in resources.items()}
        emergency = msgspec.json.decode(chunks[-1].emergency_json, type=Emergency)
        return await self._apply_changes(position, changes, hashes, emergency)

    async def _apply_changes(
        self, position: Position, changes: Changes, hashes: dict[str, str], emergency: Emergency
    ) -> str:
        """Apply `changes`, and return the reason if the catalog changes were rejected, or "".

        Changes to other resources are applied in either case.
        """
        catalog = self.snapshot.catalog
        rejection = ""
        catalog_changes = {
            name: data for name, data in changes.items() if name.startswith(CATALOG_PREFIXES)
        }
        if catalog_changes:
            try:
                catalog = await asyncio.to_thread(catalog.apply_changes, catalog_changes)
            except ValueError as error:
                rejection = str(error)
                log.error(
                    "Rejected a catalog update; the last valid catalog stays in use: %s", rejection
                )
                changes = {
                    name: data for name, data in changes.items() if name not in catalog_changes
                }
        self.snapshot = self.snapshot.apply_changes(position, catalog, changes, emergency)
        for name in changes:
            if name in hashes:
                self._resource_hashes[name] = hashes[name]
            else:
                self._resource_hashes.pop(name, None)
        self.is_synced = self.is_synced or not rejection
        for listener in self._listeners:
            listener(self.snapshot)
        self.changed.notify()
        return rejection


def _build_backup_record(snapshot: Snapshot) -> BackupRecord:
    resources = {name: msgspec.Raw(data) for name, data in snapshot.encode_resources().items()}
    return BackupRecord(snapshot.position, snapshot.emergency, resources)
