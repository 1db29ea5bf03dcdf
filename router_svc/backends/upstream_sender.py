"""Builds and sends the HTTP request for a call, with the upstream's credential."""

from functools import lru_cache
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, urlsplit
from weakref import WeakKeyDictionary

from router_svc.backends import requests
from router_svc.backends.health import POLL_INTERVAL_SECONDS, HealthChecker
from router_svc.catalog.snapshot import Version
from router_svc.dispatch import Dispatch, NotStartedError
from router_svc.http_client.call_sender import HttpSender
from router_svc.http_client.client import (
    HttpClient,
)
from router_svc.http_client.content_encoding import ACCEPT_ENCODING
from router_svc.http_client.credentials import CredentialProvider
from router_svc.http_client.messages import Request, RequestOptions, ResponseHead
from skillway.errors import Code
from skillway.manifest.model import Endpoint
from skillway.messages import Message
from skillway_common.fair_shares import FairSemaphore
from skillway_common.mcp.http_port import resolve_target

_HEADER_SAFE_CHARACTERS = "".join(chr(code) for code in range(33, 127) if chr(code) != "%")


class UpstreamCall(Protocol):
    """The parts of a `ClaimedCall` that a request needs. An MCP session outlives its call."""

    @property
    def version(self) -> Version: ...

    @property
    def dispatch(self) -> Dispatch: ...

    @property
    def invocation_id(self) -> str: ...


class _Route(NamedTuple):
    endpoint: Endpoint
    url_template: list[str]
    connections: FairSemaphore
    control_connections: FairSemaphore
    constant_headers: dict[str, str]


class UpstreamSender:
    def __init__(
        self,
        http_client: HttpClient,
        targets: requests.UrlResolver,
        health_checker: HealthChecker,
    ) -> None:
        self._health_checker = health_checker
        self._targets = targets
        self._credential_providers = {
            name: CredentialProvider(upstream.all_credentials, http_client)
            for name, upstream in targets.upstreams.items()
            if upstream.all_credentials
        }
        self._sender = HttpSender(http_client)
        self._routes: WeakKeyDictionary[Version, _Route] = WeakKeyDictionary()

    def get_unavailable_reason(self, version: Version) -> str | None:
        return "unhealthy" if self._health_checker.is_down(version) else None

    def check_health(self, version: Version) -> None:
        """Raise NotStartedError if the endpoint of `version` fails its health check."""
        endpoint = version.endpoint
        if endpoint and endpoint.health_url and self._health_checker.is_down(version):
            message = Message("upstream.unhealthy", skill=version.name)
            raise NotStartedError(Code.UNAVAILABLE, message, retry_after=POLL_INTERVAL_SECONDS)

    async def send_request(
        self,
        call: UpstreamCall,
        dispatch: Dispatch,
        arguments: dict[str, Any],
        options: RequestOptions | None = None,
    ) -> tuple[ResponseHead, bytes]:
        """Return the response and its body. After a 401, send once more with a new token."""
        endpoint = call.version.endpoint
        assert endpoint
        provider = self._credential_providers.get(endpoint.upstream or "")
        can_renew_token = True
        while True:
            credential = await provider.get_values() if provider else None
            route = self._routes.get(call.version) or self._add_route(call.version, endpoint)
            request = _build_request(call, route, arguments, options)
            if provider and credential:
                request = provider.add_to_request(request, credential)
            dispatch.is_sent = False  # Any earlier request was rejected, as with a 401.
            response, content = await self._sender.send_request(
                dispatch,
                options.method if options else endpoint.method,
                request,
                route.control_connections if options and options.is_control else route.connections,
                options.read_stream if options else None,
            )
            is_rejected = response.status == 401 and can_renew_token
            if not (
                is_rejected and provider and credential and provider.handle_rejection(credential)
            ):
                break
            can_renew_token = False
        return response, provider.redact_secrets(content) if provider else content

    def redact_secrets(self, version: Version, text: str) -> str:
        """Return a response's `text` without the credential of the upstream of `version`."""
        assert version.endpoint
        provider = self._credential_providers.get(version.endpoint.upstream or "")
        return provider.redact_secrets(text.encode()).decode() if provider else text

    def _add_route(self, version: Version, endpoint: Endpoint) -> _Route:
        url_template = self._targets.build_template(version.name, endpoint.url, endpoint.upstream)
        host = urlsplit(url_template[0]).netloc
        connections = self._sender.get_connections(host)
        control_connections = self._sender.get_connections(f"{host} control")
        constant_headers = {
            "Accept": "application/json, */*;q=0.1",
            "Accept-Encoding": ACCEPT_ENCODING,
            "User-Agent": "skillway",
            "Skillway-Skill": version.ref,
        }
        route = _Route(endpoint, url_template, connections, control_connections, constant_headers)
        self._routes[version] = route
        return route


def _build_request(
    call: UpstreamCall,
    route: _Route,
    arguments: dict[str, Any],
    options: RequestOptions | None,
) -> Request:
    url, headers, body = requests.build_request(route.url_template, route.endpoint, arguments)
    headers |= route.constant_headers
    headers |= call.dispatch.trace.headers
    headers["Idempotency-Key"] = call.invocation_id
    headers["Skillway-Subject"] = _encode_subject(call.dispatch.caller.subject)
    if options:
        headers |= options.headers
        if options.target:
            url = resolve_target(url, options.target)
        if options.method != "POST":
            headers.pop("Content-Type", None)
            body = None
    return Request(url, headers, body)


@lru_cache(4096)
def _encode_subject(subject: str) -> str:
    return quote(subject, _HEADER_SAFE_CHARACTERS)
