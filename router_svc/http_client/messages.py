"""The request and response types that the HTTP client's callers use."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from yarl import URL

from skillway_common.mcp.http_port import ReadStream


class Request(NamedTuple):
    url: URL
    headers: dict[str, str]
    body: bytes | None


class RequestOptions(NamedTuple):
    """How a request of an MCP client differs from the request that its endpoint describes."""

    method: str
    headers: dict[str, str]
    target: str | None
    """A URL reference to use instead of the endpoint's URL, on the same origin."""
    read_stream: ReadStream | None
    """Receives the body as it arrives, if it is an uncompressed event stream."""
    is_control: bool
    """Whether the request counts against a second set of connections, which calls cannot fill."""


class ResponseHead(Protocol):
    """A response without its body."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def content_type(self) -> str: ...

    @property
    def charset(self) -> str | None: ...

    @property
    def url(self) -> URL: ...
