"""The middleware that every request passes through."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from aiohttp import web

from router_svc.auth.authentication import identify_caller
from router_svc.auth.jwt_verifier import JwtVerifier
from router_svc.catalog.snapshot import Snapshot
from router_svc.catalog.subscription import Subscription
from router_svc.config import Config
from router_svc.decisions.builder import DecisionBuilder, start_decision
from router_svc.decisions.recorder import Recorder
from router_svc.pipeline.context import create_context
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.resilience.shedding import LoadShedder, RequestLease
from router_svc.transport.http.messages import (
    HttpRequest,
    HttpResponse,
    get_retry_after_seconds,
    make_json_response,
    make_too_large_error,
)
from router_svc.transport.http.response_sender import (
    build_server_response,
    can_send_immediately,
    send_response,
)
from router_svc.transport.http.routes import Route, RouteTable
from router_svc.transport.localization import render_error, select_language
from skillway.errors import Code, SkillwayError, convert_exception
from skillway_common.api_keys import require_role
from skillway_common.fair_shares import current_caller
from skillway_common.server.tasks import yield_to_event_loop
from skillway_common.telemetry import traces

IDLE_TIMEOUT_SECONDS = 1.0
"""Draining ends once no request has arrived for this long."""

_RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"
_MCP_RESOURCE_METADATA_PATH = f"{_RESOURCE_METADATA_PATH}/mcp"


class RequestHandler:
    """A handler for aiohttp's low-level server, which saves a twentieth of a call's CPU."""

    def __init__(
        self,
        routes: Sequence[Route],
        public_documents: Mapping[str, object],
        *,
        subscription: Subscription,
        jwt_verifier: JwtVerifier,
        load_shedder: LoadShedder,
        quotas: CallerQuotas,
        recorder: Recorder,
        config: Config,
    ) -> None:
        """`public_documents` has the JSON documents that need no key, by path."""
        self._route_table = RouteTable(routes)
        self._public_documents = public_documents
        self._subscription = subscription
        self._jwt_verifier = jwt_verifier
        self._load_shedder = load_shedder
        self._quotas = quotas
        self._recorder = recorder
        self._config = config
        self._last_request_at = 0.0
        self._is_draining = False

    async def drain_connections(self, timeout_seconds: float) -> None:
        """Keep serving while requests arrive, and tell each client to close its connection.

        If the router closed an idle connection, a request could be in transit on it.
        """
        self._is_draining = True
        deadline = time.monotonic() + timeout_seconds
        while True:
            idle_at = self._last_request_at + IDLE_TIMEOUT_SECONDS
            delay_seconds = min(deadline, idle_at) - time.monotonic()
            if delay_seconds <= 0:
                return
            await asyncio.sleep(delay_seconds)

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Trace, authenticate, shed, apply the access rules and limits, serve, record and send."""
        path = request.path
        route = self._route_table.find_route(request.method, path)
        if route is None and request.method == "GET":
            document = self._get_public_document(request)
            if document:
                return build_server_response(make_json_response(document))
        path_parameter = path.rpartition("/")[2]
        snapshot = self._subscription.snapshot
        decision = self._start_decision(request, route, snapshot, path_parameter)
        lease = None
        try:
            try:
                if route is None:
                    raw_path = request.rel_url.raw_path
                    raise self._route_table.make_no_route_error(request.method, path, raw_path)
                if route.check_headers:
                    route.check_headers(request.headers)
                if (request.content_length or 0) > route.max_body_bytes:
                    raise make_too_large_error(route.max_body_bytes)
                authorization = request.headers.get("Authorization", "")
                decision.credential = authorization[len("Bearer ") :].strip()
                subject = request.headers.get("Skillway-Subject")
                key, caller = await identify_caller(
                    snapshot, self._jwt_verifier, authorization, subject
                )
                decision.caller = caller
                current_caller.set(caller)
                # Shed after authentication, since each caller has its own share.
                lease = RequestLease(self._load_shedder, caller, route.max_body_bytes)
                http_request = HttpRequest(request, path_parameter, lease)
                if self._config.rules:
                    key = http_request.apply_access_rules(key, self._config, route.decision_kind)
                context = create_context(key, caller, snapshot, decision)
                if route.rate_limit == "middleware":
                    await self._quotas.enforce_rate_limit(context)
                if route.required_roles:
                    require_role(key, *route.required_roles)
                response = await route.handler(http_request, context)
            except Exception as exception:
                error = convert_exception(exception, decision.trace_id)
                decision.record_error(error)
                response = self._make_error_response(request, error)
            if route and decision.kind == "other":
                decision.request = f"{route.method} {route.path}"
            self._recorder.record_decision(decision)
            await yield_to_event_loop()
            server_response = build_server_response(response)
            server_response.headers["Skillway-Trace-Id"] = decision.trace_id
            if self._is_draining:
                server_response.force_close()
            # Otherwise the server sends it as soon as this returns, before any other task runs.
            if not can_send_immediately(request, response):
                await send_response(request, response, server_response)
            return server_response
        finally:
            if lease:  # A response counts against its caller's share until it has been sent.
                lease.release()

    def _start_decision(
        self, request: web.BaseRequest, route: Route | None, snapshot: Snapshot, path_parameter: str
    ) -> DecisionBuilder:
        kind = route.decision_kind if route else "other"
        trace, span = traces.start_server_span(request.headers, self._config.trace_share)
        decision = start_decision(kind, snapshot.position, trace, span)
        traces.current_trace_id.set(trace.id)
        self._last_request_at = decision.monotonic_start
        if kind == "call" and path_parameter in snapshot.catalog.skills:
            decision.skill = path_parameter
        return decision

    def _make_error_response(self, request: web.BaseRequest, error: SkillwayError) -> HttpResponse:
        headers = {}
        if error.retryable:
            headers["Retry-After"] = str(get_retry_after_seconds(error))
        if error.code is Code.METHOD_NOT_ALLOWED:
            headers["Allow"] = ", ".join(self._route_table.list_methods(request.path))
        if error.code.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
            if request.path == "/mcp":
                metadata_url = self._build_public_url(request, _MCP_RESOURCE_METADATA_PATH)
                headers["WWW-Authenticate"] = f'Bearer resource_metadata="{metadata_url}"'
        language = select_language(request.headers.get("Accept-Language", ""))
        body = {"success": False, "error": render_error(error, language)}
        return make_json_response(body, error.code.status, headers)

    def _get_public_document(self, request: web.BaseRequest) -> object:
        if request.path not in (_RESOURCE_METADATA_PATH, _MCP_RESOURCE_METADATA_PATH):
            return self._public_documents.get(request.path)
        return {
            "resource": self._build_public_url(request, "/mcp"),
            "authorization_servers": [issuer.issuer for issuer in self._config.issuers],
            "bearer_methods_supported": ["header"],
        }

    def _build_public_url(self, request: web.BaseRequest, path: str) -> str:
        base_url = self._config.public_url or f"{request.scheme}://{request.host}"
        return quote(base_url.rstrip("/") + path, ":/[]", errors="replace")
