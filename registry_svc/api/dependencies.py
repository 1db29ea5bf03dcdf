"""The dependencies that the gRPC services share, with authorization and the commit path."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.message import Message

from registry_svc.catalog.commits import CommitResult, Committer, Plan
from registry_svc.catalog.snapshot import Change, Snapshot
from registry_svc.catalog.watch_cache import WatchCache
from registry_svc.store.port import Store
from registry_svc.sync.ack_tracker import AckTracker
from registry_svc.sync.delta_builder import DeltaBuilder
from registry_svc.sync.reachability import Candidate, add_unreachable_versions
from skillway.errors import SkillwayError
from skillway.json_codec import compute_digest
from skillway.manifest.model import Manifest
from skillway.registry.v1 import registry_pb2 as pb
from skillway_common.api_keys import Key, Role, authenticate_api_key, require_role
from skillway_common.resources import SkillRecord
from skillway_common.server.rpc import RpcContext, get_authorization


@dataclass(frozen=True)
class Dependencies:
    store: Store
    watch_cache: WatchCache
    committer: Committer
    delta_builder: DeltaBuilder
    ack_tracker: AckTracker

    async def authorize_request(self, context: RpcContext, *roles: Role) -> tuple[Key, Snapshot]:
        """Return the caller's key and the current snapshot. The key must have one of `roles`."""
        snapshot = await self.watch_cache.get_current_snapshot()
        key = authenticate_api_key(get_authorization(context), snapshot.keys_by_hash)
        require_role(key, *roles)
        return key, snapshot

    async def commit_change(
        self, plan: Plan, key: Key, *requests: Message, affects_catalog: bool = True
    ) -> pb.Receipt:
        """Commit `plan`, and wait for the routers to apply it.

        If the first of `requests` has an `operation_id`, a retry is deduplicated.
        """
        operation_digest = None
        if getattr(requests[0], "operation_id", ""):
            # The same id with a different key or different content is a different operation.
            content = b"".join(
                request.SerializeToString(deterministic=True) for request in requests
            )
            operation_digest = compute_digest(
                f"{key.name} {type(requests[0]).__name__} ".encode() + content
            )
        result = await self.committer.commit_plan(plan, key.name, operation_digest)
        return build_receipt(
            result,
            await self.ack_tracker.wait_for_routers(
                result.position, affects_catalog=affects_catalog
            ),
        )

    async def check_reachability(
        self,
        receipt: pb.Receipt,
        manifests: Iterable[Manifest],
        *,
        is_activation: bool,
        planned_records: Mapping[str, SkillRecord] | None = None,
    ) -> None:
        """Report in `receipt` those of `manifests` that a connected router may not call.

        `planned_records` has the records that a dry run would have committed.
        """
        stored_records = self.watch_cache.snapshot.skills
        candidates = []
        for manifest in manifests:
            name = manifest.skill_name
            record = (planned_records or {}).get(name) or stored_records.get(name)
            releases = record.releases if record else {}
            release = releases.get(manifest.version)
            if release and release.state not in ("draining", "disabled") and manifest.http_endpoint:
                has_traffic = is_activation and release.state != "draft"
                candidates.append(Candidate(manifest, has_traffic and len(releases) > 1))
        router_ids = self.ack_tracker.get_router_reports()
        if candidates and router_ids:
            # The change is already committed, so a store outage must not fail the request.
            with suppress(SkillwayError):
                groups = await self.ack_tracker.read_router_groups()
                await asyncio.to_thread(
                    add_unreachable_versions, receipt, candidates, groups, router_ids
                )


def build_receipt(result: CommitResult, routers_behind: list[str]) -> pb.Receipt:
    return pb.Receipt(
        revision=result.position.revision,
        changes=build_change_messages(result.changes),
        notes=result.notes,
        routers_behind=routers_behind,
    )


def build_change_messages(plan_changes: Iterable[Change]) -> list[pb.Change]:
    return [pb.Change(subject=change.subject, action=change.action) for change in plan_changes]


def compute_expiry_time(expires_in_seconds: int) -> int | None:
    """Return the Unix time `expires_in_seconds` from now, or None if it is 0."""
    return math.ceil(time.time()) + expires_in_seconds if expires_in_seconds else None
