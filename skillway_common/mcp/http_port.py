"""The transports' interface to an HTTP client, which a router and the importer implement."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from yarl import URL

from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.mcp.protocol import JsonObject

EVENT_STREAM_TYPE = "text/event-stream"


class ChunkStream(Protocol):
    """A response body that is read as it arrives."""

    async def read_chunk(self) -> bytes:
        """Return the next bytes, or b"" at the end."""

    def release_chunks(self) -> None:
        """Report that the bytes read so far are no longer held in memory."""


type ReadStream = Callable[[Mapping[str, str], ChunkStream], Awaitable[None]]
"""Takes a response's headers and its event stream. The connection is released when it returns."""


class HttpRequest(NamedTuple):
    method: str
    headers: dict[str, str]
    message: JsonObject | None = None
    read_stream: ReadStream | None = None
    target: str | None = None
    """A URL reference to use instead of the server's URL. It must have the same origin."""


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content_type: str
    body: bytes
    """Empty if `read_stream` received the body."""
    error: SkillwayError | None
    """The error that `status` represents, if it is not a success."""


class HttpPort(Protocol):
    async def send_request(self, request: HttpRequest) -> HttpResponse:
        """Return the response. A failed connection raises an error with the code UNAVAILABLE."""

    def send_in_background(self, request: HttpRequest) -> None:
        """Send a cancellation or end a session without waiting, and ignore any failure."""

    def redact_secrets(self, text: str) -> str:
        """Return the event data `text` without the credential that was sent."""


def is_same_origin(first: URL, second: URL) -> bool:
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def resolve_target(url: URL, target: str) -> URL:
    """Resolve the server's `target` against `url`, and reject it if it has another origin."""
    with suppress(ValueError):
        resolved = url.join(URL(target))
        if is_same_origin(resolved, url):
            return resolved
    raise SkillwayError(Code.UNAVAILABLE, Message("mcp_server.foreign_endpoint"))
