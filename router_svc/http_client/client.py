"""The connection pool for outbound HTTP, and the requests that are not a skill's call."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec
from aiohttp.connector import Connection
from yarl import URL

from router_svc.http_client.egress import create_checked_socket
from skillway import json_codec
from skillway.errors import truncate_text
from skillway.secret_detection.text import redact_text

KEEPALIVE_TIMEOUT_SECONDS = 4.0
"""Shorter than the idle timeout of common servers, so that the router closes a connection first."""
FETCH_TIMEOUT_SECONDS = 3.0
MAX_ERROR_BODY_BYTES = 4096
MAX_JSON_BYTES = 32 * 1024 * 1024
MAX_REDACTED_BODY_BYTES = 64 * 1024
"""Much more than an excerpt, so that truncation does not leave the start of a secret in one."""
MAX_EXCERPT_CHARACTERS = 500


class HttpClientError(OSError):
    """A request got no response. The message omits the URL, which may contain a secret."""


class UnexpectedResponseError(OSError):
    """A response has an error status, or a body that is not the expected JSON."""

    def __init__(self, url: str, status: int, problem: str, excerpt: str) -> None:
        super().__init__(f"{url} returned status {status}{problem}: {excerpt or 'no body'}")
        self.status = status
        self.excerpt = excerpt
        """The start of the body, on one line and with secrets redacted."""


class HookedRequest(aiohttp.ClientRequest):
    before_send: Callable[[], None] | None = None
    """A callback that runs after connecting. If it raises, the request is not sent."""

    def send(self, conn: Connection) -> Coroutine[Any, Any, aiohttp.ClientResponse]:
        if self.before_send:
            self.before_send()
        return super().send(conn)


class HttpClient:
    """No method follows a redirect."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        """Only for this package. Its user must disable redirects."""

    async def fetch_json(
        self,
        method: str,
        url: str,
        timeout_seconds: float = FETCH_TIMEOUT_SECONDS,
        *,
        response_type: Any = Any,
        redact_secrets: Callable[[bytes], bytes] = bytes,
        **options: Any,
    ) -> Any:
        """Return the JSON at `url`, or raise OSError with a message that is safe to log.

        `redact_secrets` removes the request's credentials from a body that the message quotes.
        """
        try:
            async with (
                asyncio.timeout(timeout_seconds),
                self.session.request(method, url, allow_redirects=False, **options) as response,
            ):
                is_success = response.status == 200
                max_bytes = MAX_JSON_BYTES if is_success else MAX_REDACTED_BODY_BYTES
                body = await _read_prefix(response, max_bytes)
        except aiohttp.ClientError as error:
            raise OSError(f"{url}: {error}") from None
        except TimeoutError:
            raise TimeoutError(f"{url} did not respond within {timeout_seconds:g} s") from None
        problem = ""
        if is_success:
            try:
                return msgspec.convert(json_codec.decode(body), response_type)
            except (json_codec.InvalidJsonError, msgspec.ValidationError) as error:
                problem = f" with an unexpected body ({error})"
        text = redact_secrets(body[:MAX_REDACTED_BODY_BYTES]).decode(errors="replace")
        redacted_text = redact_text(" ".join(text.split())[:MAX_ERROR_BODY_BYTES])
        excerpt = truncate_text(redacted_text, MAX_EXCERPT_CHARACTERS)
        raise UnexpectedResponseError(url, response.status, problem, excerpt)

    async def fetch_status(self, url: URL, timeout_seconds: float) -> int:
        """Return the status of a GET request without reading its body, or raise HttpClientError."""
        async with self._open_response("GET", url, None, timeout_seconds) as response:
            return response.status

    async def post_bytes(self, url: URL, body: bytes, timeout_seconds: float) -> tuple[int, bytes]:
        """Return the status and the body, which is truncated unless the status is 200."""
        async with self._open_response("POST", url, body, timeout_seconds) as response:
            if response.status == 200:
                return response.status, await response.read()
            return response.status, await response.content.read(MAX_ERROR_BODY_BYTES)

    @asynccontextmanager
    async def _open_response(
        self, method: str, url: URL, body: bytes | None, timeout_seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with (
                asyncio.timeout(timeout_seconds),
                self.session.request(method, url, data=body, allow_redirects=False) as response,
            ):
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise HttpClientError(type(error).__name__) from None


async def _read_prefix(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    try:
        return await response.content.readexactly(max_bytes)
    except asyncio.IncompleteReadError as error:
        return error.partial


@asynccontextmanager
async def open_http_client(*, should_check_addresses: bool = True) -> AsyncIterator[HttpClient]:
    """Open a client that, by default, does not connect to link-local or metadata addresses."""
    connector = aiohttp.TCPConnector(
        limit=0,
        keepalive_timeout=KEEPALIVE_TIMEOUT_SECONDS,
        socket_factory=create_checked_socket if should_check_addresses else None,
    )
    async with aiohttp.ClientSession(
        connector=connector,
        # A cookie from one caller's response must not be sent with another caller's request.
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        request_class=HookedRequest,
    ) as session:
        yield HttpClient(session)
