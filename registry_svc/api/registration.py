"""`PresenceService`: executor registration, heartbeats and deregistration."""

from functools import partial

from registry_svc.api.dependencies import Dependencies
from registry_svc.catalog import instances
from skillway.registry.v1 import presence_pb2 as pb
from skillway.registry.v1.presence_pb2_grpc import PresenceServiceServicer
from skillway_common.resources import Instance
from skillway_common.server.rpc import RpcContext, report_rpc_errors


class PresenceApi(PresenceServiceServicer):
    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies

    async def Register(
        self, request: pb.RegisterRequest, context: RpcContext
    ) -> pb.RegisterResponse:
        async with report_rpc_errors(context):
            key, _ = await self._dependencies.authorize_request(context, "executor")
            instance = Instance(
                id=request.instance_id,
                address=request.address,
                token=request.token,
                skills=dict(request.skills),
                draining=request.draining,
                key_name=key.name,
                lease=await self._dependencies.store.grant_lease(instances.LEASE_TTL_SECONDS),
            )
            plan = partial(instances.plan_registration, instance=instance, key=key)
            await self._dependencies.commit_change(plan, key, request, affects_catalog=False)
            return pb.RegisterResponse()

    async def Heartbeat(
        self, request: pb.HeartbeatRequest, context: RpcContext
    ) -> pb.HeartbeatResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(context, "executor")
            instance = instances.get_owned_instance(snapshot, request.instance_id, key)
            mismatched_schemas = instances.find_schema_mismatch(snapshot, request.skills, key)
            is_registered = instance is not None and await self._dependencies.store.renew_lease(
                instance.lease
            )
            return pb.HeartbeatResponse(
                registered=is_registered, other_schemas_json=mismatched_schemas
            )

    async def Deregister(
        self, request: pb.DeregisterRequest, context: RpcContext
    ) -> pb.DeregisterResponse:
        async with report_rpc_errors(context):
            key, snapshot = await self._dependencies.authorize_request(context, "executor")
            instance = instances.get_owned_instance(snapshot, request.instance_id, key)
            if instance:
                await self._dependencies.store.revoke_lease(instance.lease)
            return pb.DeregisterResponse()
