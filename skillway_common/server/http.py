"""HTTP listeners, and the admin port that every service has."""

import asyncio
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import prometheus_client
from aiohttp import web

from skillway_common.server import addresses

type Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

SHUTDOWN_TIMEOUT_SECONDS = 25.0
BACKLOG = 1024
MAX_OPEN_FILES = 65_536
MAX_URL_BYTES = 96 * 1024
"""A percent-encoded Chinese character takes 9 bytes of a query string."""
DURATION_BUCKETS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


@asynccontextmanager
async def serve_http(
    application: web.Application | Handler, host: str, port: int
) -> AsyncIterator[str]:
    """Serve `application` and yield its URL.

    On exit, in-flight requests have `SHUTDOWN_TIMEOUT_SECONDS` to finish.
    """
    _raise_open_file_limit()
    runner: web.BaseRunner
    if isinstance(application, web.Application):
        runner = web.AppRunner(
            application, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS
        )
    else:
        server = web.Server(application, access_log=None, max_line_size=MAX_URL_BYTES)
        runner = web.ServerRunner(server, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
        except OSError:
            raise addresses.build_listen_error(addresses.format_host_port(host, port)) from None
        yield f"http://{addresses.format_host_port(host, runner.addresses[0][1])}"
    finally:
        await runner.cleanup()


def _raise_open_file_limit() -> None:
    """Raise the soft limit on open files to `MAX_OPEN_FILES`, or to the hard limit if lower.

    With the common soft limit of 1,024, one caller's connections could use every descriptor.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = (
        MAX_OPEN_FILES if hard_limit == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, hard_limit)
    )
    if 0 <= soft_limit < limit:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


def serve_admin(
    listen: addresses.ListenConfig,
    get_unready_reason: Callable[[], str],
    refresh_gauges: Callable[[], object] = lambda: None,
    extra_routes: Iterable[web.RouteDef] = (),
    *,
    get_hang_reason: Callable[[], str] = lambda: "",
) -> AbstractAsyncContextManager[str]:
    scrape_lock = asyncio.Lock()

    async def handle_healthz(_: web.Request) -> web.Response:
        # Liveness depends on no other service, or one outage would restart every pod.
        reason = get_hang_reason()
        if reason:
            return web.Response(text=f"hung: {reason}\n", status=503)
        return web.Response(text="ok\n")

    async def handle_readyz(_: web.Request) -> web.Response:
        reason = get_unready_reason()
        if reason:
            return web.Response(text=f"not ready: {reason}\n", status=503)
        return web.Response(text="ready\n")

    async def handle_metrics(_: web.Request) -> web.Response:
        # With thousands of skills, rendering is slow, so it runs in a thread and calls continue.
        async with scrape_lock:
            refresh_gauges()
            body = await asyncio.to_thread(prometheus_client.generate_latest)
        return web.Response(
            body=body, headers={"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        )

    application = web.Application()
    application.add_routes(
        [
            web.get("/healthz", handle_healthz),
            web.get("/readyz", handle_readyz),
            web.get("/metrics", handle_metrics),
        ]
    )
    application.add_routes(extra_routes)
    return serve_http(application, listen.host, listen.admin_port)
