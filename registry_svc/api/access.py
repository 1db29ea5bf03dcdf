"""`AccessService`: keys, grants and the audit trail."""

import asyncio
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial
from typing import cast

from registry_svc.api.dependencies import Dependencies, build_change_messages, compute_expiry_time
from registry_svc.catalog import audit, grants, keys
from registry_svc.catalog.snapshot import Snapshot
from skillway.registry.v1 import access_pb2 as pb
from skillway.registry.v1.access_pb2_grpc import AccessServiceServicer
from skillway_common.api_keys import CATALOG_READER_ROLES, ROLES, Key, Role
from skillway_common.server.rpc import RpcContext, report_rpc_errors

MAX_AUDIT_PAGE_SIZE = 1000
_ACCESS_REQUEST_ROLES: tuple[Role, ...] = ("caller", "publisher", *CATALOG_READER_ROLES)


class AccessApi(AccessServiceServicer):
    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies

    async def CreateKey(
        self, request: pb.CreateKeyRequest, context: RpcContext
    ) -> pb.CreateKeyResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "operator")
            new_key = Key(
                name=request.name,
                sha256=request.sha256,
                # The plan validates the roles.
                roles=cast(tuple[Role, ...], tuple(request.roles)),
                scopes=tuple(request.scopes),
                prefixes=tuple(request.prefixes),
                groups=tuple(request.groups),
                tier=request.tier,
                expires=compute_expiry_time(request.expires_in_seconds),
            )
            plan = partial(keys.create_key, key=new_key)
            return pb.CreateKeyResponse(
                receipt=await self._dependencies.commit_change(
                    plan, key, request, affects_catalog=False
                )
            )

    async def RevokeKey(
        self, request: pb.RevokeKeyRequest, context: RpcContext
    ) -> pb.RevokeKeyResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "operator")
            plan = partial(keys.revoke_key, name=request.name)
            return pb.RevokeKeyResponse(
                receipt=await self._dependencies.commit_change(
                    plan, key, request, affects_catalog=False
                )
            )

    async def ListKeys(
        self, request: pb.ListKeysRequest, context: RpcContext
    ) -> pb.ListKeysResponse:
        async with report_rpc_errors(context):
            _, snapshot = await self._dependencies.authorize_request(context, "operator")
            return pb.ListKeysResponse(
                keys=[_build_key_info(snapshot.keys[name]) for name in sorted(snapshot.keys)]
            )

    async def ListAudit(
        self, request: pb.ListAuditRequest, context: RpcContext
    ) -> pb.ListAuditResponse:
        async with report_rpc_errors(context):
            _, snapshot = await self._dependencies.authorize_request(context, "operator")
            max_revision = min(
                snapshot.root.revision,
                request.before - 1 if request.before else snapshot.root.revision,
            )
            limit = min(request.limit or MAX_AUDIT_PAGE_SIZE, MAX_AUDIT_PAGE_SIZE)
            return pb.ListAuditResponse(
                entries=[
                    pb.AuditEntry(
                        revision=entry.revision,
                        at=entry.timestamp.isoformat(timespec="seconds"),
                        actor=entry.actor,
                        changes=build_change_messages(entry.changes),
                    )
                    for entry in await audit.read_entries(
                        self._dependencies.store, max_revision, limit
                    )
                ]
            )

    async def GetIdentity(
        self, request: pb.GetIdentityRequest, context: RpcContext
    ) -> pb.GetIdentityResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, *ROLES)
            return pb.GetIdentityResponse(key=_build_key_info(key))

    async def RequestAccess(
        self, request: pb.RequestAccessRequest, context: RpcContext
    ) -> pb.RequestAccessResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, *_ACCESS_REQUEST_ROLES)
            plan = partial(
                grants.plan_access_request,
                requester=key,
                key_name=request.key or key.name,
                skill_name=request.skill,
                reason=request.reason,
                now=int(time.time()),
            )
            receipt = await self._dependencies.commit_change(
                plan, key, request, affects_catalog=False
            )
            return pb.RequestAccessResponse(receipt=receipt)

    async def AnswerAccess(
        self, request: pb.AnswerAccessRequest, context: RpcContext
    ) -> pb.AnswerAccessResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, *_ACCESS_REQUEST_ROLES)
            plan = partial(
                grants.plan_access_decision,
                owner=key,
                key_name=request.key,
                skill_name=request.skill,
                is_approved=request.approve,
                reason=request.reason,
                now=int(time.time()),
            )
            receipt = await self._dependencies.commit_change(
                plan, key, request, affects_catalog=False
            )
            return pb.AnswerAccessResponse(receipt=receipt)

    async def ListAccess(
        self, request: pb.ListAccessRequest, context: RpcContext
    ) -> pb.ListAccessResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(
                context, *_ACCESS_REQUEST_ROLES
            )
            access_requests = await asyncio.to_thread(list, _iter_access_requests(snapshot, key))
            access_requests.sort(key=lambda info: (info.state == "asked", info.at), reverse=True)
            return pb.ListAccessResponse(requests=access_requests)


def _iter_access_requests(snapshot: Snapshot, reader_key: Key) -> Iterator[pb.AccessInfo]:
    can_decide = cache(partial(grants.can_decide_request, snapshot, reader_key))
    for key in (
        candidate
        for candidate in snapshot.keys.values()
        if not (candidate.revoked or candidate.is_expired)
    ):
        for skill, request in key.requests.items():
            if can_decide(skill) or grants.can_read_request(reader_key, key, request):
                yield pb.AccessInfo(
                    skill=skill,
                    key=key.name,
                    state="lapsed"
                    if grants.is_grant_obsolete(snapshot, skill, request)
                    else request.state,
                    scope=request.scope,
                    asked_by=request.requested_by,
                    reason=request.reason,
                    decided_by=request.decided_by,
                    answer=request.decision_reason,
                    at=datetime.fromtimestamp(request.updated_at, UTC).isoformat(),
                    may_answer=can_decide(skill),
                )


def _build_key_info(key: Key) -> pb.KeyInfo:
    return pb.KeyInfo(
        name=key.name,
        state="revoked" if key.revoked else "expired" if key.is_expired else "live",
        roles=key.roles,
        scopes=key.scopes,
        prefixes=key.prefixes,
        groups=key.groups,
        tier=key.tier,
        granted=sorted(key.grants),
        expires=datetime.fromtimestamp(key.expires, UTC).isoformat() if key.expires else "",
    )
