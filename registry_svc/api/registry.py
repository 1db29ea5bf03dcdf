"""`RegistryService`: publishes and reads skills."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial

import msgspec
import semver
from msgspec.structs import replace

from registry_svc.api.dependencies import Dependencies, build_receipt
from registry_svc.api.restore import restore_backup
from registry_svc.catalog import backup, publish, routing
from registry_svc.catalog.commits import CommitResult, evaluate_plan
from registry_svc.catalog.snapshot import Snapshot
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.model import Manifest
from skillway.registry.v1 import registry_pb2 as pb
from skillway.registry.v1.registry_pb2_grpc import RegistryServiceServicer
from skillway_common.api_keys import (
    CATALOG_READER_ROLES,
    Key,
    Role,
    can_browse_skill,
    can_publish_skill,
    is_catalog_reader,
    require_owner,
    require_role,
)
from skillway_common.resources import Override, SkillRecord
from skillway_common.server.batches import split_into_batches
from skillway_common.server.rpc import RpcContext, report_rpc_errors

MAX_PUSH_MANIFESTS = 50_000
MAX_PUSH_BYTES = 256 * 1024 * 1024
MAX_LISTED_DESCRIPTION_CHARACTERS = 200
MAX_LISTED_VERSIONS = 20
_READER_ROLES: tuple[Role, ...] = ("publisher", *CATALOG_READER_ROLES)


class RegistryApi(RegistryServiceServicer):
    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies

    async def Push(
        self, request_iterator: AsyncIterator[pb.PushRequest], context: RpcContext
    ) -> pb.PushResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(
                context, "publisher", "operator"
            )
            requests = await _read_push_requests(request_iterator)
            if any(request.states_json for request in requests):
                return pb.PushResponse(
                    receipt=await restore_backup(self._dependencies, key, requests)
                )
            push = await asyncio.to_thread(_parse_push, requests, key)
            plan = partial(publish.plan_push, push=push, key=key)
            planned_records = None
            if requests[0].dry_run:
                edit = await asyncio.to_thread(evaluate_plan, plan, snapshot)
                dry_run_result = CommitResult(snapshot.root.position, edit.changes, edit.notes)
                receipt = build_receipt(dry_run_result, [])
                planned_records = edit.skills
            else:
                receipt = await self._dependencies.commit_change(plan, key, *requests)
            await self._dependencies.check_reachability(
                receipt,
                push.manifests,
                is_activation=bool(push.percent),
                planned_records=planned_records,
            )
            return pb.PushResponse(receipt=receipt)

    async def ListSkills(
        self, request: pb.ListSkillsRequest, context: RpcContext
    ) -> AsyncIterator[pb.ListSkillsResponse]:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(context, *_READER_ROLES)
            names = sorted(
                name
                for name, record in snapshot.skills.items()
                if name.startswith(request.prefix)
                and can_browse_skill(key, name)
                and (
                    not request.in_motion
                    or record.rollout
                    or record.pending_rollout
                    or record.get_versions_in_state("draining")
                )
            )
            versions = await asyncio.to_thread(
                _build_version_messages, snapshot, map(snapshot.get_skill, names)
            )
            for page in split_into_batches(versions, pb.SkillVersion.ByteSize):
                yield pb.ListSkillsResponse(versions=page)

    async def GetManifest(
        self, request: pb.GetManifestRequest, context: RpcContext
    ) -> pb.GetManifestResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(context, *_READER_ROLES)
            if not is_catalog_reader(key):
                require_owner(key, request.name)
            record = snapshot.get_skill(request.name)
            default_version = record.stable_version or max(
                record.releases, key=semver.Version.parse
            )
            release = snapshot.get_release(request.name, request.version or default_version)
            manifest_json = snapshot.blobs[release.digest]
            if not can_publish_skill(key, record.name):
                manifest_json = _redact_endpoint(snapshot.get_manifest(release)).encode()
            return pb.GetManifestResponse(
                manifest_json=manifest_json.decode(),
                versions=_build_version_messages(snapshot, [record]),
            )

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: RpcContext
    ) -> pb.GetStatusResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(context, *_READER_ROLES)
            position = snapshot.root.position
            epoch, revision = position
            status = pb.GetStatusResponse(
                epoch=epoch, revision=revision, skills=len(snapshot.skills)
            )
            status.cases = sum(len(record.cases) for record in snapshot.skills.values())
            status.emergency = (
                f"{snapshot.root.emergency.mode} {snapshot.root.emergency.skill}".strip()
            )
            for router_id, report in sorted(
                self._dependencies.ack_tracker.get_router_reports().items()
            ):
                status.routers.add(
                    id=router_id,
                    revision=report.position.revision,
                    state=report.get_sync_state(position),
                    rejection=report.rejection,
                )
            for instance in snapshot.instances.values():
                status.executors.add(
                    id=instance.id,
                    address=instance.address,
                    skills=len(instance.skills),
                    draining=instance.draining,
                    serves=[ref for ref in sorted(instance.skills) if can_browse_skill(key, ref)][
                        :MAX_LISTED_VERSIONS
                    ],
                )
            return status

    async def Export(
        self, request: pb.ExportRequest, context: RpcContext
    ) -> AsyncIterator[pb.ExportResponse]:
        async with report_rpc_errors(context):
            _, snapshot = await self._dependencies.authorize_request(context, "operator")
            if request.skills_only:
                for page in _paginate_export(backup.export_skills(snapshot)):
                    yield page
                return
            async for documents in backup.export_all(snapshot, self._dependencies.store):
                for page in _paginate_export(documents):
                    yield page


def _paginate_export(documents: list[bytes]) -> Iterator[pb.ExportResponse]:
    for page in split_into_batches(documents, len):
        yield pb.ExportResponse(documents_json=[document.decode() for document in page])


async def _read_push_requests(stream: AsyncIterator[pb.PushRequest]) -> list[pb.PushRequest]:
    requests = []
    manifest_count = 0
    total_bytes = 0
    is_restore = False
    async for request in stream:
        requests.append(request)
        # A restore is exempt from the manifest limit, because a registry can store more versions
        # than one push may add.
        is_restore = is_restore or bool(request.states_json)
        manifest_count += 0 if is_restore else len(request.manifests_json)
        total_bytes += request.ByteSize()
        if (
            max(manifest_count, len(requests) - 1) > MAX_PUSH_MANIFESTS
            or total_bytes > MAX_PUSH_BYTES
        ):
            raise SkillwayError(
                Code.TOO_LARGE,
                f"The push exceeds {MAX_PUSH_MANIFESTS} manifests or {MAX_PUSH_BYTES >> 20} MiB.",
                "Split it into several pushes. Nothing was changed.",
            )
    return requests


def _parse_push(requests: list[pb.PushRequest], key: Key) -> publish.Push:
    manifest_texts = [text.encode() for request in requests for text in request.manifests_json]
    routes = routing.parse_routes(
        [text.encode() for request in requests for text in request.routes_json]
    )
    cases = routing.parse_cases(
        [text.encode() for request in requests for text in request.cases_json]
    )
    if not (manifest_texts or routes or cases):
        raise SkillwayError(Code.INVALID_REQUEST, "manifests_json is empty")
    first_request = requests[0]
    manifests = publish.parse_manifests(manifest_texts)
    if first_request.prune_prefix and not manifests:
        raise SkillwayError(
            Code.INVALID_REQUEST,
            "A push with no manifest would prune every skill under prune_prefix.",
        )
    if first_request.development or routes:
        require_role(key, "operator")
    percent = first_request.canary_percent if first_request.HasField("canary_percent") else None
    if first_request.activate and percent is not None:
        raise SkillwayError(Code.INVALID_REQUEST, "Specify activate or canary_percent, not both.")
    return publish.Push(
        manifests=manifests,
        percent=100 if first_request.activate else percent,
        prune_prefix=first_request.prune_prefix,
        development=first_request.development,
        routes=routes,
        cases=cases,
    )


def _redact_endpoint(manifest: Manifest) -> Manifest:
    """Return `manifest` without `endpoint` and `mcp`, whose URLs may contain secrets."""
    policy = replace(manifest.policy, effect=manifest.effect)
    return replace(manifest, endpoint=None, mcp=None, policy=policy)


def _build_version_messages(
    snapshot: Snapshot, records: Iterable[SkillRecord]
) -> list[pb.SkillVersion]:
    versions = []
    for record in records:
        for version in sorted(record.releases, key=semver.Version.parse):
            release = record.releases[version]
            rollout = record.rollout
            manifest = snapshot.get_manifest(release)
            override = record.get_override(version, time.time())
            is_canary = rollout is not None and rollout.version == version
            canary_percent = rollout.percent if rollout else 0
            versions.append(
                pb.SkillVersion(
                    name=record.name,
                    version=version,
                    state=release.state,
                    effect=manifest.effect,
                    owner=manifest.owner or "",
                    description=truncate_text(
                        manifest.description, MAX_LISTED_DESCRIPTION_CHARACTERS
                    ),
                    instances=snapshot.count_ready_instances(manifest),
                    awaited=record.pending_rollout is not None
                    and record.pending_rollout.rollout.version == version,
                    called=record.get_call_name(version),
                    percent=canary_percent
                    if is_canary
                    else 100 - canary_percent
                    if version == record.stable_version
                    else 0,
                    groups=rollout.groups if rollout and is_canary else (),
                    successor=release.successor or "",
                    override_json=""
                    if override == Override()
                    else msgspec.json.encode(override).decode(),
                )
            )
    return versions
