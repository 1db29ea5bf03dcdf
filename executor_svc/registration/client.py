"""Registers this executor, and restores the registration after registry outages."""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

import grpc
import msgspec

from skillway.errors import join_problems
from skillway.manifest.model import Manifest
from skillway.registry.v1 import presence_pb2 as pb
from skillway.registry.v1.presence_pb2_grpc import PresenceServiceStub
from skillway_common.clients.registry import RegistryConnection
from skillway_common.json_diff import find_differences
from skillway_common.server.tasks import Backoff, Signal

log = logging.getLogger(__name__)

RPC_TIMEOUT_SECONDS = 15.0
DEREGISTER_TIMEOUT_SECONDS = 1.0
HEARTBEAT_INTERVAL_SECONDS = 2.0


class Registration:
    def __init__(
        self,
        registry: RegistryConnection,
        request: pb.RegisterRequest,
        manifests: Sequence[Manifest],
    ) -> None:
        self.registered_request: pb.RegisterRequest | None = None
        """The last request that the registry accepted, or None before the first registration."""
        self.schema_mismatch = ""
        """A description of how the local schemas differ from the published schemas, or empty."""
        self.changed = Signal()
        self._registry = registry
        self._manifests = {manifest.ref: manifest for manifest in manifests}
        self._request = request
        request.skills.update({manifest.ref: manifest.schemas_digest for manifest in manifests})

    async def maintain_registration(self) -> None:
        backoff = Backoff()
        while True:
            try:
                await self._send_heartbeat()
            except grpc.aio.AioRpcError as error:
                failure = self._registry.handle_rpc_error(error)
                if not (failure.retryable or self.registered_request):
                    raise failure from None
                if backoff.is_first:
                    log.warning("The registry is unreachable: %s", failure)
                await backoff.sleep()
            else:
                backoff.reset()
                self.changed.notify()
                await self.changed.wait_until(self._has_unsent_changes, HEARTBEAT_INTERVAL_SECONDS)

    async def announce_drain(self, timeout_seconds: float) -> None:
        self._request.draining = True
        self.changed.notify()
        await self.changed.wait_until(lambda: not self._has_unsent_changes(), timeout_seconds)

    async def deregister_instance(self) -> None:
        request = pb.DeregisterRequest(instance_id=self._request.instance_id)
        with suppress(grpc.aio.AioRpcError):  # If the call fails, the lease expires.
            await PresenceServiceStub(self._registry.channel).Deregister(
                request, metadata=self._registry.metadata, timeout=DEREGISTER_TIMEOUT_SECONDS
            )

    def _has_unsent_changes(self) -> bool:
        return self.registered_request is not None and self.registered_request != self._request

    async def _send_heartbeat(self) -> None:
        stub = PresenceServiceStub(self._registry.channel)
        metadata = self._registry.metadata
        heartbeat = pb.HeartbeatRequest(
            instance_id=self._request.instance_id, skills=self._request.skills
        )
        response = await stub.Heartbeat(heartbeat, metadata=metadata, timeout=RPC_TIMEOUT_SECONDS)
        self._update_schema_mismatch(response.other_schemas_json)
        # A schema mismatch blocks only the first registration. A registered executor continues to
        # serve its other skills, and routers skip it for the mismatched skill.
        if self.schema_mismatch and self.registered_request is None:
            return
        if not response.registered or self.registered_request != self._request:
            request = copy.deepcopy(self._request)
            await stub.Register(request, metadata=metadata, timeout=RPC_TIMEOUT_SECONDS)
            self.registered_request = request

    def _update_schema_mismatch(self, published_schemas: Mapping[str, str]) -> None:
        mismatch = "\n".join(
            f"{ref} is published with schemas that differ from this code's: "
            + join_problems(
                list(
                    find_differences(
                        msgspec.json.decode(schemas_json), self._manifests[ref].schemas
                    )
                )
            )
            + ". Increment the skill's version, or deploy the published code."
            for ref, schemas_json in published_schemas.items()
        )
        if mismatch and mismatch != self.schema_mismatch:
            log.error("Not ready: %s", mismatch)
        self.schema_mismatch = mismatch
