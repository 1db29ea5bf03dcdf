"""A minimal client of the registry's sync stream, which sends messages only on request."""

from typing import Any

import grpc

from skillway.registry.v1 import sync_pb2 as pb
from skillway.registry.v1.sync_pb2_grpc import SyncServiceStub
from skillway_common.server.channels import build_bearer_metadata
from tests.support.processes import ADMIN_KEY


class Subscriber:
    def __init__(self, channel: grpc.aio.Channel, router_id: str) -> None:
        self.stream: Any = SyncServiceStub(channel).Subscribe(
            metadata=build_bearer_metadata(ADMIN_KEY)
        )
        self._router_id = router_id

    async def send_hello(self, resource_hashes: dict[str, str] | None = None) -> None:
        hello = pb.Hello(router_id=self._router_id, held=resource_hashes, last=True)
        await self.stream.write(pb.SubscribeRequest(hello=hello))

    async def read_delta(self) -> list[pb.SubscribeResponse]:
        chunks = [await self.stream.read()]
        while not chunks[-1].last:
            chunks.append(await self.stream.read())
        return chunks

    async def send_ack(self) -> None:
        await self.stream.write(pb.SubscribeRequest(ack=pb.Ack()))
