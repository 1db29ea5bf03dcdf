"""Assembles and runs the executor service."""

import asyncio
import ipaddress
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from executor_svc.api.probes import Probes
from executor_svc.api.stream import StreamApi
from executor_svc.registration.client import Registration
from executor_svc.runtime.dispatcher import Dispatcher
from skillway.errors import Code, SkillwayError
from skillway.executor.v1.executor_pb2_grpc import add_ExecutorServiceServicer_to_server
from skillway.registry.v1.presence_pb2 import RegisterRequest
from skillway.sdk.handler import Handler
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server import addresses
from skillway_common.server.addresses import ListenConfig, ServiceAddresses
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_admin
from skillway_common.server.message_batcher import MAX_EXCHANGE_BYTES
from skillway_common.server.rpc import serve_rpc
from skillway_common.server.tasks import run_in_background

log = logging.getLogger(__name__)

DRAIN_POLL_SECONDS = 0.02
DRAIN_ACK_TIMEOUT_SECONDS = 3.0
"""The time that a draining executor waits for its routers and the registry to acknowledge."""


@dataclass(frozen=True)
class Settings:
    handlers: Sequence[Handler]
    registry: str
    api_key: str = field(repr=False)
    listen: ListenConfig = field(default_factory=ListenConfig)
    tls: Tls = field(default_factory=Tls)
    advertise: str | None = None
    """The host that routers connect to, if it differs from the listen host."""
    grace_seconds: float = 20.0
    drain_token: str | None = field(default=None, repr=False)
    request_shutdown: Callable[[], object] = lambda: None
    """Called on a preStop request. It must make the caller exit the `serve_executor` block."""


@asynccontextmanager
async def serve_executor(settings: Settings) -> AsyncIterator[ServiceAddresses]:
    """Run the executor, and yield its addresses once it is initialized and registered.

    Exiting the block drains the executor.
    """
    dispatcher = Dispatcher(addresses.generate_process_id("executor"))
    token = secrets.token_urlsafe(32)
    advertised_host = _get_advertised_host(settings)
    stream = StreamApi(dispatcher, token)
    probes = Probes(dispatcher, stream, settings.request_shutdown, settings.drain_token)
    async with AsyncExitStack() as stack:
        enter_context = stack.enter_async_context
        routes = [web.route(method, "/drainz", probes.handle_drainz) for method in ("GET", "POST")]
        admin_url = await enter_context(
            serve_admin(
                settings.listen,
                probes.get_not_ready_reason,
                probes.refresh_gauges,
                routes,
                get_hang_reason=dispatcher.get_hang_reason,
            )
        )
        stack.callback(probes.drained.set)
        await enter_context(dispatcher.open_runtimes(settings.handlers))
        listen_address = await enter_context(
            serve_rpc(
                settings.listen,
                settings.tls,
                partial(add_ExecutorServiceServicer_to_server, stream),
                ["skillway.executor.v1.ExecutorService"],
                [("grpc.max_receive_message_length", MAX_EXCHANGE_BYTES)],
            )
        )
        address = addresses.format_host_port(
            advertised_host, addresses.parse_host_port(listen_address)[1]
        )
        registration = Registration(
            await enter_context(
                connect_to_registry(settings.registry, settings.api_key, settings.tls)
            ),
            RegisterRequest(instance_id=dispatcher.instance_id, address=address, token=token),
            [handler.manifest for handler in settings.handlers],
        )
        probes.registration = registration
        async with run_in_background(
            registration.maintain_registration(), stream.run_maintenance(), stream.send_heartbeats()
        ):
            await registration.changed.wait_until(lambda: registration.registered_request)
            yield ServiceAddresses(address, admin_url)
            await _drain_executor(dispatcher, stream, registration, settings.grace_seconds)
        await registration.deregister_instance()
        stream.close()


async def _drain_executor(
    dispatcher: Dispatcher, stream: StreamApi, registration: Registration, grace_seconds: float
) -> None:
    stream.announce_drain()
    await asyncio.gather(
        registration.announce_drain(DRAIN_ACK_TIMEOUT_SECONDS),
        stream.changed.wait_until(stream.is_drain_acknowledged, DRAIN_ACK_TIMEOUT_SECONDS),
    )
    deadline = time.monotonic() + grace_seconds
    while dispatcher.in_flight_count or stream.invocation_store.entries:
        if time.monotonic() >= deadline:
            log.warning(
                "The grace period ended: %d calls in flight, %d writes not stored",
                dispatcher.in_flight_count,
                len(stream.invocation_store.entries),
            )
            return
        await asyncio.sleep(DRAIN_POLL_SECONDS)


def _get_advertised_host(settings: Settings) -> str:
    host = settings.advertise or settings.listen.host
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            message = f"Routers cannot connect to {host}."
            raise SkillwayError(Code.INVALID_SETTING, message, "Specify --advertise HOST.")
    return host
