"""Runs gRPC servers with health checks, reflection, TLS and error reporting."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import grpc
import msgspec
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import Counter, Histogram

from skillway.errors import Code, SkillwayError, truncate_text
from skillway_common.server import addresses
from skillway_common.server.channels import ERROR_TRAILER, KEEPALIVE, Tls, read_pem
from skillway_common.server.http import DURATION_BUCKETS

log = logging.getLogger(__name__)

type RpcContext = grpc.aio.ServicerContext[Any, Any]

STOP_GRACE_SECONDS = 1.0
# Clients reject large trailers, and would then show no error message.
MAX_DETAILS_CHARACTERS = 500
MAX_MESSAGE_CHARACTERS = 6000

_GRPC_STATUS_BY_HTTP_STATUS = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


_REQUESTS = Counter(
    "skillway_grpc_requests", "Calls, by `ok` or the error's code.", ["method", "code", "status"]
)
_DURATION = Histogram(
    "skillway_grpc_request_duration_seconds",
    "Call duration in seconds. For a stream, the time until it disconnects.",
    ["method"],
    buckets=DURATION_BUCKETS,
)
_current_method: ContextVar[str] = ContextVar("method", default="")


class _MethodNameInterceptor(grpc.aio.ServerInterceptor):
    """Records the method name, which gRPC does not pass to a handler.

    Only methods that have a handler are counted in the metrics.
    """

    async def intercept_service(
        self,
        continuation: Callable[[Any], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        _current_method.set(handler_call_details.method.rpartition("/")[2])
        return await continuation(handler_call_details)


@asynccontextmanager
async def serve_rpc(
    listen: addresses.ListenConfig,
    tls: Tls,
    add_services: Callable[[grpc.aio.Server], None],
    service_names: Iterable[str],
    options: Sequence[tuple[str, Any]] = (),
) -> AsyncIterator[str]:
    """Serve the services that `add_services` registers, and yield the bound address."""
    # With so_reuseport enabled, a second server could bind a port in use and share its traffic.
    server = grpc.aio.server(
        interceptors=[_MethodNameInterceptor()],
        options=[*KEEPALIVE, ("grpc.so_reuseport", 0), *options],
    )
    port = _bind_port(server, listen, tls)
    add_services(server)
    health_servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    names = list(service_names)
    for name in names:
        await health_servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    await server.start()
    try:
        yield addresses.format_host_port(listen.host, port)
    finally:
        await health_servicer.enter_graceful_shutdown()
        await server.stop(STOP_GRACE_SECONDS)


def _bind_port(server: grpc.aio.Server, listen: addresses.ListenConfig, tls: Tls) -> int:
    address = addresses.format_host_port(listen.host, listen.port)
    key = read_pem(tls.key)
    cert = read_pem(tls.cert)
    if not (cert or tls.mesh or addresses.is_loopback(listen.host)):
        raise SkillwayError(
            Code.INVALID_SETTING,
            f"gRPC on {listen.host} would send API keys over the network unencrypted.",
            "Specify --tls-cert and --tls-key, or --mesh if a service mesh encrypts the traffic.",
        )
    try:
        if key and cert:
            return server.add_secure_port(address, grpc.ssl_server_credentials([(key, cert)]))
        return server.add_insecure_port(address)
    except RuntimeError:
        error = addresses.build_listen_error(address)
        if cert:
            error.next_step += f" Also check that {tls.cert} and {tls.key} are a matching PEM pair."
        raise error from None


def get_authorization(context: RpcContext) -> str | None:
    for name, value in context.invocation_metadata() or ():
        if name == "authorization":
            return str(value)
    return None


@asynccontextmanager
async def report_rpc_errors(context: RpcContext) -> AsyncIterator[None]:
    """Abort the RPC with a status and an error trailer if the block raises an exception."""
    start_time = time.monotonic()
    error = None
    try:
        yield
        return
    except SkillwayError as raised_error:
        error = raised_error
    except Exception:
        log.exception("A gRPC call failed")
        error = SkillwayError(Code.INTERNAL, "The server failed.", "See the server's log.")
    finally:
        status_labels = (error.code.name, error.code.status) if error else ("ok", 200)
        _REQUESTS.labels(_current_method.get(), *status_labels).inc()
        _DURATION.labels(_current_method.get()).observe(time.monotonic() - start_time)
    error.message = truncate_text(error.message, MAX_MESSAGE_CHARACTERS)
    await context.abort(
        _GRPC_STATUS_BY_HTTP_STATUS.get(error.code.status, grpc.StatusCode.INTERNAL),
        f"{truncate_text(error.message, MAX_DETAILS_CHARACTERS)} {error.next_step}",
        ((ERROR_TRAILER, msgspec.json.encode(error.failure)),),
    )
