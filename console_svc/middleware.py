"""Wraps every page handler with session loading, CSRF verification, error pages and metrics."""

import time
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlencode

from aiohttp import web
from prometheus_client import Counter, Histogram

from console_svc.request_context import Page, RequestContext, build_redirect
from console_svc.sessions import CookieStore, Notice, Session, verify_csrf
from skillway import AsyncClient
from skillway.errors import Code, SkillwayError, convert_exception
from skillway_common.clients.registry import RegistryConnection
from skillway_common.server.http import DURATION_BUCKETS
from skillway_common.telemetry import traces

SECURITY_HEADERS = {
    # The policy allows no scripts, so script injection has no effect.
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_REQUESTS = Counter("skillway_console_requests", "Page and form requests.", ["route", "status"])
_DURATION = Histogram(
    "skillway_console_request_duration_seconds",
    "The time from receiving a request to building its response.",
    ["route"],
    buckets=DURATION_BUCKETS,
)


class RequestMiddleware:
    def __init__(
        self, cookie_store: CookieStore, registry: RegistryConnection, router_url: str
    ) -> None:
        self._cookie_store = cookie_store
        self._registry = registry
        self._router_url = router_url

    async def add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(SECURITY_HEADERS)

    def build_handler(self, page: Page) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle_request(request: web.Request) -> web.Response:
            started_at = time.monotonic()
            route = f"{page.method} {page.path}"
            stored_session = self._cookie_store.read_cookie(request, Session)
            session = stored_session or Session()
            notice = self._cookie_store.read_cookie(request, Notice) or Notice()
            api_key = session.api_key or "nobody"
            async with AsyncClient(self._router_url, api_key, retries=0) as router:
                registry = self._registry.copy_with_key(api_key)
                context = RequestContext(
                    request=request,
                    session=session,
                    notice=notice.text,
                    parameters=request.query,
                    registry=registry,
                    router=router,
                    router_url=self._router_url,
                )
                response = await _serve_page(page, context)
            # A cross-site POST has no cookie. Writing a new session for it would sign the user out.
            needs_initial_session = (
                not stored_session and page.is_public and request.method == "GET"
            )
            if needs_initial_session or context.session is not session:
                self._cookie_store.write_cookie(request, response, context.session)
            if context.notice != notice.text:
                self._cookie_store.write_cookie(request, response, Notice(context.notice))
            _REQUESTS.labels(route, response.status).inc()
            _DURATION.labels(route).observe(time.monotonic() - started_at)
            return response

        return handle_request


async def _serve_page(page: Page, context: RequestContext) -> web.Response:
    request = context.request
    trace_id = traces.generate_hex_id(128)
    traces.current_trace_id.set(trace_id)
    try:
        if request.method == "POST":
            context.parameters = await _parse_form(request)
            verify_csrf(request, context.session, context.get_parameter("csrf"))
        if not (page.is_public or context.session.api_key):
            return _redirect_to_sign_in(request)
        return await page.handler(context)
    except Exception as exception:
        error = convert_exception(exception, trace_id)
    if error.code is Code.UNAUTHENTICATED:
        context.session = Session()
        context.notice = "The key is unknown, revoked or expired. Sign in again."
        return _redirect_to_sign_in(request)
    return context.render_page("error", error.code.status, error=error)


async def _parse_form(request: web.Request) -> Mapping[str, str]:
    try:
        if request.content_type != "application/x-www-form-urlencoded":
            raise ValueError
        return {name: str(value) for name, value in (await request.post()).items()}
    except web.HTTPRequestEntityTooLarge:
        message = f"The form exceeds {request.client_max_size} bytes."
        raise SkillwayError(Code.TOO_LARGE, message) from None
    except ValueError, LookupError:
        message = "The form is not valid application/x-www-form-urlencoded data."
        raise SkillwayError(Code.INVALID_REQUEST, message) from None


def _redirect_to_sign_in(request: web.Request) -> web.Response:
    next_path = request.raw_path if request.method == "GET" and request.raw_path != "/" else None
    return build_redirect(
        "/sign-in?" + urlencode({"next": next_path}, errors="replace") if next_path else "/sign-in"
    )
