"""Sends the HTTP requests of `import mcp`, following redirects without leaking the token."""

from typing import Any

import aiohttp
from yarl import URL

from skillway import json_codec
from skillway.errors import Code, SkillwayError
from skillway.untrusted_text import (
    MIN_REDACTED_CHARACTERS,
    REDACTED_PLACEHOLDER,
    quote_upstream_text,
)
from skillway_common.mcp import errors
from skillway_common.mcp.http_port import (
    EVENT_STREAM_TYPE,
    HttpRequest,
    HttpResponse,
    is_same_origin,
    resolve_target,
)
from skillway_common.server.message_batcher import MAX_RESULT_BYTES

MAX_REDIRECT_COUNT = 5
MAX_QUOTED_BODY_BYTES = 4096
REQUEST_TIMEOUT_SECONDS = 30


class _ResponseStream:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.read_chunk = response.content.readany

    def release_chunks(self) -> None:
        return


class ImportPort:
    """An `HttpPort` whose `url` moves to the target of each 307 or 308 redirect."""

    def __init__(self, session: aiohttp.ClientSession, url: URL, token: str | None) -> None:
        self.url = url
        self._session = session
        self._initial_url = url
        self._token = token

    @property
    def is_cross_origin(self) -> bool:
        return not is_same_origin(self.url, self._initial_url)

    async def send_request(self, request: HttpRequest) -> HttpResponse:
        try:
            for _ in range(MAX_REDIRECT_COUNT + 1):
                response = await self._send_once(request)
                location = response.headers.get("Location")
                if not (response.status in (307, 308) and location and request.target is None):
                    return response
                self.url = self.url.join(URL(location)).with_fragment(None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = str(error) or f"timed out after {REQUEST_TIMEOUT_SECONDS} s"
            message = f"The MCP server did not respond: {cause}"
            raise SkillwayError(Code.UNAVAILABLE, message, "Check the URL.") from None
        message = f"The MCP server redirected more than {MAX_REDIRECT_COUNT} times."
        raise SkillwayError(Code.INVALID_SETTING, message, "Check the URL.")

    def send_in_background(self, request: HttpRequest) -> None:
        """Do nothing: an abandoned listing ends with its session."""

    def redact_secrets(self, text: str) -> str:
        if self._token and len(self._token) >= MIN_REDACTED_CHARACTERS:
            return text.replace(self._token, REDACTED_PLACEHOLDER)
        return text

    async def _send_once(self, request: HttpRequest) -> HttpResponse:
        headers = dict(request.headers)
        if self._token and not self.is_cross_origin:
            headers["Authorization"] = f"Bearer {self._token}"
        options: dict[str, Any] = {}
        if request.message:
            headers["Content-Type"] = "application/json"
            options["data"] = json_codec.encode(request.message)
        url = resolve_target(self.url, request.target) if request.target else self.url
        async with self._session.request(
            request.method,
            url,
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(REQUEST_TIMEOUT_SECONDS),
            **options,
        ) as response:
            body = b""
            if request.read_stream and response.content_type == EVENT_STREAM_TYPE:
                await request.read_stream(response.headers, _ResponseStream(response))
            else:
                text = (await _read_body(response)).decode(errors="surrogateescape")
                body = self.redact_secrets(text).encode(errors="surrogateescape")
        error = self._make_status_error(response, body) if response.status >= 300 else None
        return HttpResponse(response.status, response.headers, response.content_type, body, error)

    def _make_status_error(self, response: aiohttp.ClientResponse, body: bytes) -> SkillwayError:
        sentences = [f"The MCP server responded with HTTP {response.status}."]
        location = self.redact_secrets(response.headers.get("Location", ""))
        if location:
            sentences.append(f"It redirects to {quote_upstream_text(location)}.")
        if self._token and self.is_cross_origin:
            origin = self.url.origin()
            sentences.append(f"It redirected to {origin}, to which --token was not sent.")
        text = body[:MAX_QUOTED_BODY_BYTES].decode(errors="replace")
        sentences.append(quote_upstream_text(text))
        message = " ".join(sentences).strip()
        return SkillwayError(Code.UNAVAILABLE, message, "Check the URL and --token.")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_RESULT_BYTES:
            raise errors.make_too_large_error()
    return bytes(body)
