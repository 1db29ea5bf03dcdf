"""Assembles and runs the console service."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from console_svc.middleware import RequestMiddleware
from console_svc.pages import access, catalog, log, operations, playground, sign_in
from console_svc.request_context import Page
from console_svc.sessions import CookieStore
from skillway import AsyncClient
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server.addresses import ListenConfig, ServiceAddresses, is_loopback
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_admin, serve_http

MAX_FORM_BYTES = 256 * 1024
PAGES = [
    *sign_in.PAGES,
    *catalog.PAGES,
    *playground.PAGES,
    *log.PAGES,
    *operations.PAGES,
    *access.PAGES,
    Page("GET", "/{other:.*}", catalog.raise_not_found),
]


@dataclass(frozen=True)
class Settings:
    registry: str
    router: str
    listen: ListenConfig = field(default_factory=ListenConfig)
    tls: Tls = field(default_factory=Tls)
    session_secret: str | None = field(default=None, repr=False)


@asynccontextmanager
async def serve_console(settings: Settings) -> AsyncIterator[ServiceAddresses]:
    """Run the console, and yield its addresses.

    Readiness does not depend on the registry or the router, so that pages can report which of them
    is unavailable.
    """
    # Validate the router URL at startup instead of on every request.
    AsyncClient(settings.router, "unused")
    cookie_store = CookieStore(settings.session_secret, is_local=is_loopback(settings.listen.host))
    url = None
    async with AsyncExitStack() as stack:
        enter_context = stack.enter_async_context
        admin_url = await enter_context(
            serve_admin(settings.listen, lambda: "" if url else "not serving")
        )
        registry = await enter_context(connect_to_registry(settings.registry, "", settings.tls))
        middleware = RequestMiddleware(cookie_store, registry, settings.router)
        application = web.Application(client_max_size=MAX_FORM_BYTES)
        application.on_response_prepare.append(middleware.add_headers)
        application.router.add_static("/static", Path(__file__).with_name("static"))
        application.add_routes(
            web.route(page.method, page.path, middleware.build_handler(page)) for page in PAGES
        )
        url = await enter_context(
            serve_http(application, settings.listen.host, settings.listen.port)
        )
        yield ServiceAddresses(url, admin_url)
        url = None
