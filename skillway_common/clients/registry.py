"""A registry connection that fails over to the next replica when one is unavailable."""

import asyncio
import copy
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import grpc
from google.protobuf.message import Message

from skillway.errors import Code, SkillwayError
from skillway.registry.v1 import registry_pb2 as pb
from skillway.registry.v1.access_pb2_grpc import AccessServiceStub
from skillway.registry.v1.lifecycle_pb2_grpc import LifecycleServiceStub
from skillway.registry.v1.registry_pb2_grpc import RegistryServiceStub
from skillway_common.server.batches import split_into_batches
from skillway_common.server.channels import (
    Tls,
    build_bearer_metadata,
    convert_rpc_error,
    open_channel,
)

TIMEOUT_SECONDS = 120.0
# A long audit trail takes thousands of transactions.
RESTORE_TIMEOUT_SECONDS = 3600.0
ATTEMPTS_PER_REPLICA = 3
RETRY_DELAY_SECONDS = 0.2
# Large enough for a receipt that lists every change of the largest push.
MAX_RESPONSE_BYTES = 64 * 1024 * 1024

_STUBS: dict[str, Callable[[grpc.aio.Channel], object]] = {
    "RegistryService": RegistryServiceStub,
    "LifecycleService": LifecycleServiceStub,
    "AccessService": AccessServiceStub,
}


class RegistryConnection:
    def __init__(self, channels: dict[str, grpc.aio.Channel], api_key: str) -> None:
        self._channels = list(channels.items())
        self.metadata = _build_auth_metadata(api_key)

    @property
    def channel(self) -> grpc.aio.Channel:
        return self._channels[0][1]

    @property
    def replica_count(self) -> int:
        return len(self._channels)

    def copy_with_key(self, api_key: str) -> RegistryConnection:
        """Return a connection that shares these channels and authenticates with `api_key`."""
        connection = copy.copy(self)
        connection.metadata = _build_auth_metadata(api_key)
        return connection

    def handle_rpc_error(self, error: grpc.aio.AioRpcError) -> SkillwayError:
        """Convert `error` to a `SkillwayError`, and rotate to the next replica if retryable."""
        failure = convert_rpc_error(error, f"the registry at {self._channels[0][0]}")
        if failure.retryable:
            self.rotate_replica()
        return failure

    def rotate_replica(self) -> None:
        self._channels.append(self._channels.pop(0))

    async def send(self, *requests: Message, timeout_seconds: float | None = None) -> Any:
        """Call the RPC that takes `requests`, and return its response, or a list for a stream.

        Retryable errors are retried. An operation id makes the retries idempotent.
        """
        first_request = requests[0]
        if hasattr(first_request, "operation_id"):
            first_request.operation_id = secrets.token_urlsafe(12)
        [service] = first_request.DESCRIPTOR.file.services_by_name.values()
        [method] = (rpc for rpc in service.methods if rpc.input_type is first_request.DESCRIPTOR)
        remaining_attempts = ATTEMPTS_PER_REPLICA * len(self._channels)
        while True:
            call = getattr(_STUBS[service.name](self.channel), method.name)(
                iter(requests) if method.client_streaming else first_request,
                metadata=self.metadata,
                timeout=timeout_seconds or TIMEOUT_SECONDS,
            )
            try:
                return (
                    [response async for response in call] if method.server_streaming else await call
                )
            except grpc.aio.AioRpcError as error:
                failure = self.handle_rpc_error(error)
            remaining_attempts -= 1
            if not (failure.retryable and remaining_attempts):
                raise failure
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def push(
        self,
        manifests: Sequence[bytes],
        states: Sequence[bytes] = (),
        cases: Sequence[bytes] = (),
        **options: Any,
    ) -> pb.Receipt:
        """Push the JSON documents. `options` are the fields of the first `PushRequest`."""
        requests = [pb.PushRequest(**options)]
        # States come first: they mark a restore, which may have more manifests than a push.
        documents_by_field = {
            "states_json": states,
            "manifests_json": manifests,
            "cases_json": cases,
        }
        for field_name, documents in documents_by_field.items():
            for batch in split_into_batches(documents, len):
                fields: dict[str, Any] = {field_name: [document.decode() for document in batch]}
                requests.append(pb.PushRequest(**fields))
        timeout_seconds = RESTORE_TIMEOUT_SECONDS if states else None
        response: pb.PushResponse = await self.send(*requests, timeout_seconds=timeout_seconds)
        return response.receipt

    async def list_skills(
        self, prefix: str = "", *, is_in_transition: bool = False
    ) -> list[pb.SkillVersion]:
        pages = await self.send(pb.ListSkillsRequest(prefix=prefix, in_motion=is_in_transition))
        return [version for page in pages for version in page.versions]


def _build_auth_metadata(api_key: str) -> tuple[tuple[str, str]]:
    if not (api_key.isascii() and api_key.isprintable()):
        raise SkillwayError(
            Code.UNAUTHENTICATED, "The API key must contain only printable ASCII characters."
        )
    return build_bearer_metadata(api_key)


@asynccontextmanager
async def connect_to_registry(
    addresses: str, api_key: str, tls: Tls
) -> AsyncIterator[RegistryConnection]:
    """Connect to the replicas in `addresses`, a comma-separated list of `host:port`."""
    options = [("grpc.max_receive_message_length", MAX_RESPONSE_BYTES)]
    async with AsyncExitStack() as stack:
        channels = {
            address: await stack.enter_async_context(open_channel(address, tls, options))
            for address in map(str.strip, addresses.split(","))
        }
        yield RegistryConnection(channels, api_key)
