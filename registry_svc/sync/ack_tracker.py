"""Publishes router acknowledgments to all replicas, so that any replica can wait for a change."""

import secrets
import time
from collections import defaultdict
from contextlib import suppress

import msgspec

from registry_svc.catalog import key_schema
from registry_svc.catalog.key_schema import RouterReport
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.store.port import Put, Store
from registry_svc.sync.reachability import RouterGroup
from skillway.errors import SkillwayError
from skillway_common.resources import Position
from skillway_common.server.batches import MAX_BATCH_BYTES
from skillway_common.server.tasks import Backoff, Signal

LEASE_TTL_SECONDS = 10
ACK_TIMEOUT_SECONDS = 5.0


class AckTracker:
    def __init__(self, store: Store, watch_cache: WatchCache) -> None:
        self._store = store
        self._watch_cache = watch_cache
        self._replica_id = secrets.token_hex(8)
        self._lease = 0
        self._streams: dict[object, tuple[str, RouterReport]] = {}
        self._outbound_policies: dict[object, bytes] = {}
        self._published_groups: tuple[int, dict[bytes, list[str]]] | None = None
        """The lease, and the router ids by policy, that were last written to the store."""
        self._has_unpublished_reports = False
        self._reports_changed = Signal()

    def add_stream(self, stream: object, router_id: str, outbound_policy_json: bytes) -> None:
        """Register a router. `outbound_policy_json` must be a valid `OutboundPolicy`, or empty."""
        if outbound_policy_json:
            self._outbound_policies[stream] = outbound_policy_json
        self.record_report(stream, router_id, RouterReport(Position()))

    def record_report(self, stream: object, router_id: str, report: RouterReport) -> None:
        self._streams[stream] = router_id, report
        self._has_unpublished_reports = True
        self._reports_changed.notify()

    def remove_stream(self, stream: object) -> None:
        self._streams.pop(stream, None)
        self._outbound_policies.pop(stream, None)
        self._has_unpublished_reports = True
        self._reports_changed.notify()

    async def wait_until_published(self, router_id: str) -> None:
        """Wait until the store lists `router_id`, so that every replica's commits wait for it."""
        await self._watch_cache.changed.wait_until(
            lambda: router_id in self._watch_cache.reports.get(self._replica_id, ()),
            ACK_TIMEOUT_SECONDS,
        )

    def get_router_reports(self) -> dict[str, RouterReport]:
        """Return the report of every connected router, indexed by router id.

        A router that has just reconnected appears under two replicas; the higher position is used.
        """
        reports = [
            item
            for replica_reports in self._watch_cache.reports.values()
            for item in replica_reports.items()
        ]
        return dict(sorted(reports, key=lambda item: item[1].position))

    async def read_router_groups(self) -> list[RouterGroup]:
        """Return the outbound policies that the routers of all replicas reported."""
        entries = (await self._store.get_range(key_schema.OUTBOUND_PREFIX)).entries
        return [
            group
            for entry in entries
            for group in msgspec.json.decode(entry.value or b"[]", type=list[RouterGroup])
        ]

    async def wait_for_routers(self, position: Position, *, affects_catalog: bool) -> list[str]:
        """Wait up to ACK_TIMEOUT_SECONDS for `position`, and return the ids of lagging routers.

        If `affects_catalog` is true, a router that rejected its catalog also counts as lagging.
        """
        watch_cache = self._watch_cache
        await watch_cache.changed.wait_until(
            lambda: (
                watch_cache.snapshot.root.position >= position
                and all(
                    report.position >= position for report in self.get_router_reports().values()
                )
            ),
            ACK_TIMEOUT_SECONDS,
        )
        return sorted(
            router_id
            for router_id, report in self.get_router_reports().items()
            if report.position < position or (affects_catalog and report.rejection)
        )

    async def run(self) -> None:
        backoff = Backoff()
        renewed_at = 0.0
        while True:
            try:
                if time.monotonic() > renewed_at + LEASE_TTL_SECONDS / 4:
                    await self._renew_lease()
                    renewed_at = time.monotonic()
                if await self._reports_changed.wait_until(
                    lambda: self._has_unpublished_reports, LEASE_TTL_SECONDS / 4
                ):
                    self._has_unpublished_reports = False
                    body = msgspec.json.encode(dict(self._streams.values()))
                    await self._publish_router_groups()  # First, so that a listed router has one.
                    await self._store.commit(
                        {}, [Put(key_schema.REPLICA_PREFIX + self._replica_id, body, self._lease)]
                    )
                backoff.reset()
            except SkillwayError:  # The watch cache logs store outages.
                self._has_unpublished_reports = True
                renewed_at = 0.0
                await backoff.sleep()

    async def _publish_router_groups(self) -> None:
        """Store each distinct policy once, apart from the reports, which change with every ACK."""
        ids_by_policy: dict[bytes, list[str]] = defaultdict(list)
        for stream, policy_json in self._outbound_policies.items():
            ids_by_policy[policy_json].append(self._streams[stream][0])
        if self._published_groups == (self._lease, ids_by_policy):
            return
        groups = []
        size_bytes = 0
        for policy_json, router_ids in ids_by_policy.items():
            group = msgspec.json.encode(
                {"policy": msgspec.Raw(policy_json), "router_ids": router_ids}
            )
            size_bytes += len(group)
            if size_bytes <= MAX_BATCH_BYTES:  # The other routers count as not having reported.
                groups.append(msgspec.Raw(group))
        key = key_schema.OUTBOUND_PREFIX + self._replica_id
        self._published_groups = None  # A commit that fails may still have been applied.
        await self._store.commit({}, [Put(key, msgspec.json.encode(groups), self._lease)])
        self._published_groups = self._lease, ids_by_policy

    async def _renew_lease(self) -> None:
        if not (self._lease and await self._store.renew_lease(self._lease)):
            self._lease = await self._store.grant_lease(LEASE_TTL_SECONDS)
            self._has_unpublished_reports = True

    async def release_lease(self) -> None:
        with suppress(SkillwayError):  # If the call fails, the lease expires.
            await self._store.revoke_lease(self._lease)
