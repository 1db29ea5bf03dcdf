"""Builds the deltas between each router's resources and the registry's current resources."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
from prometheus_client import Counter, Histogram

from registry_svc.catalog.key_schema import Root
from registry_svc.catalog.snapshot import Snapshot
from registry_svc.catalog.watch_cache import WatchCache
from skillway.json_codec import compute_digest
from skillway.registry.v1.sync_pb2 import Resource, SubscribeResponse
from skillway_common.resources import (
    INSTANCE_PREFIX,
    KEY_PREFIX,
    MANIFEST_PREFIX,
    SKILL_PREFIX,
    SkillRecord,
)
from skillway_common.server.batches import split_into_batches
from skillway_common.server.http import DURATION_BUCKETS
from skillway_common.server.tasks import Signal

PARTITION_TIMEOUT_SECONDS = 3.0

_DELAY = Histogram(
    "skillway_sync_delay_seconds",
    "The time from this replica receiving a change to a router accepting it.",
    buckets=DURATION_BUCKETS,
)
_NACKS = Counter("skillway_sync_nacks", "Deltas whose catalog a router rejected.")


@dataclass
class Subscriber:
    stale_names: set[str]
    """The resources that the router has yet to receive. A slow router uses no other memory."""
    waiting_since: float | None
    """The time of the oldest change that has not been sent to the router."""
    sent_since: float | None = None
    """The time of the oldest change that was sent but that the router has not accepted."""

    def pop_stale_names(self) -> set[str]:
        names = self.stale_names
        self.stale_names = set()
        self.sent_since = self.sent_since or self.waiting_since
        self.waiting_since = None
        return names

    def record_ack(self, *, is_accepted: bool) -> None:
        if not is_accepted:
            _NACKS.inc()
        elif self.sent_since:
            _DELAY.observe(time.monotonic() - self.sent_since)
            self.sent_since = None


class DeltaBuilder:
    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.is_partitioned = False
        """Whether the store has been unreachable so long that routers should use another replica.
        """
        self.changed = Signal()
        self._resources: dict[str, Resource] = {}
        self._subscribers: dict[object, Subscriber] = {}

    async def monitor_partition(self, watch_cache: WatchCache) -> None:
        while await watch_cache.changed.wait_until(lambda: not watch_cache.is_watching):
            if not await watch_cache.changed.wait_until(
                lambda: watch_cache.is_watching, PARTITION_TIMEOUT_SECONDS
            ):
                self.is_partitioned = True
                self.changed.notify()
                await watch_cache.changed.wait_until(lambda: watch_cache.is_watching)
                self.is_partitioned = False

    def apply_snapshot(self, snapshot: Snapshot, changed_resources: set[str]) -> None:
        bodies: dict[str, bytes | None] = {}
        for name in changed_resources:
            prefix, _, record_name = name.partition("/")
            records = {
                SKILL_PREFIX: snapshot.skills,
                KEY_PREFIX: snapshot.keys,
                INSTANCE_PREFIX: snapshot.instances,
            }[f"{prefix}/"]
            record = records.get(record_name)
            bodies[name] = None if record is None else msgspec.json.encode(record)
            if name.startswith(SKILL_PREFIX):
                old_digests = _get_served_digests(self.snapshot.skills.get(record_name))
                new_digests = _get_served_digests(snapshot.skills.get(record_name))
                bodies |= {
                    MANIFEST_PREFIX + manifest_digest: None
                    for manifest_digest in old_digests - new_digests
                }
                bodies |= {
                    MANIFEST_PREFIX + manifest_digest: snapshot.blobs[manifest_digest]
                    for manifest_digest in new_digests - old_digests
                }
        changed_names = {name for name, body in bodies.items() if self._set_resource(name, body)}
        for subscriber in self._subscribers.values():
            subscriber.stale_names |= changed_names
            subscriber.waiting_since = subscriber.waiting_since or time.monotonic()
        self.snapshot = snapshot
        self.changed.notify()

    def get_lag_seconds(self) -> float:
        now = time.monotonic()
        start_times = (
            subscriber.sent_since or subscriber.waiting_since
            for subscriber in self._subscribers.values()
        )
        return now - min(filter(None, start_times), default=now)

    def _set_resource(self, name: str, body: bytes | None) -> bool:
        old_resource = self._resources.pop(name, None)
        if body is not None:
            self._resources[name] = Resource(name=name, hash=compute_digest(body), json=body)
        return old_resource != self._resources.get(name)

    @contextmanager
    def open_subscription(self, resource_hashes: Mapping[str, str]) -> Iterator[Subscriber]:
        stale_names = {
            name
            for name, resource in self._resources.items()
            if resource_hashes.get(name) != resource.hash
        }
        stale_names |= resource_hashes.keys() - self._resources.keys()
        subscription_key = object()
        self._subscribers[subscription_key] = Subscriber(stale_names, time.monotonic())
        try:
            yield self._subscribers[subscription_key]
        finally:
            del self._subscribers[subscription_key]

    def build_delta(self, names: Iterable[str]) -> Iterator[SubscribeResponse]:
        """Return the current state of the resources in `names`, as lazily built chunks."""
        entries = [self._resources.get(name, name) for name in names]
        return _build_chunks(entries, self.snapshot.root)


def _get_served_digests(record: SkillRecord | None) -> set[str]:
    """Return the manifest digests of the versions in `record` that are not disabled."""
    releases = record.releases.values() if record else ()
    return {release.digest for release in releases if release.state != "disabled"}


def _build_chunks(entries: list[Resource | str], root: Root) -> Iterator[SubscribeResponse]:
    def get_size_bytes(entry: Resource | str) -> int:
        return len(entry) if isinstance(entry, str) else entry.ByteSize()

    batches = list(split_into_batches(entries, get_size_bytes)) or [[]]
    for batch in batches:
        yield SubscribeResponse(
            epoch=root.epoch,
            revision=root.revision,
            emergency_json=msgspec.json.encode(root.emergency),
            resources=[entry for entry in batch if not isinstance(entry, str)],
            removed=[entry for entry in batch if isinstance(entry, str)],
            last=batch is batches[-1],
        )
