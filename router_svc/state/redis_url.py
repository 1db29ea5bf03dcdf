"""Parses `--redis`, and creates connections with its credentials and TLS options."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import RedisError
from redis.asyncio.connection import (
    AbstractConnection,
    Connection,
    UnixDomainSocketConnection,
    parse_url,
)

from skillway.errors import Code, SkillwayError

type Address = tuple[str, int]

DEFAULT_SENTINEL_PORT = 26379
_SENTINEL_SUFFIX = "+sentinel"
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_POOL_OPTIONS = ("max_connections", "timeout", "decode_responses")


@dataclass(frozen=True)
class RedisUrl:
    options: dict[str, Any] = field(repr=False)
    """Keyword arguments for a redis-py connection, and its `connection_class`."""
    sentinels: tuple[Address, ...] = ()
    service_name: str = ""
    sentinel_credentials: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def host(self) -> str:
        return str(self.options.get("host", "localhost"))

    def create_connection(
        self, address: Address | None = None, **overrides: Any
    ) -> AbstractConnection:
        """Return an unopened connection to `address`, or by default to the URL's own server."""
        options: dict[str, Any] = {"socket_timeout": None} | self.options | overrides
        connection_class = options.pop("connection_class", Connection)
        if address:
            options |= {"host": address[0], "port": address[1]}
            if connection_class is UnixDomainSocketConnection:
                connection_class = Connection
                del options["path"]
        connection: AbstractConnection = connection_class(**options)
        return connection


def parse_redis_url(text: str) -> RedisUrl:
    """Parse `text`. Error messages never quote it, because it may contain a password."""
    scheme = text.partition("://")[0].lower()
    if scheme not in _SCHEMES:
        raise _create_error(f"the scheme must be one of {', '.join(_SCHEMES)}")
    try:
        is_sentinel = scheme.endswith(_SENTINEL_SUFFIX)
        url = _parse_sentinel_url(text) if is_sentinel else RedisUrl(_parse_options(text))
    except ValueError:
        reason = "a host, port, database or option is invalid, or a password is not percent-encoded"
        raise _create_error(reason) from None
    try:
        url.create_connection()
    except (TypeError, ValueError, RedisError) as error:
        raise _create_error(str(error)) from None
    return url


def _parse_options(text: str) -> dict[str, Any]:
    return {name: value for name, value in parse_url(text).items() if name not in _POOL_OPTIONS}


def _parse_sentinel_url(text: str) -> RedisUrl:
    """Parse `redis[s]+sentinel://[user:password@]host[:port][,...]/service[/database]`."""
    scheme, _, remainder = text.partition("://")
    location, _, query = remainder.partition("?")
    authority, _, path = location.partition("/")
    credentials, _, hosts = authority.rpartition("@")
    service_name, _, database = path.rstrip("/").partition("/")
    sentinels = tuple(_parse_sentinel_address(host) for host in hosts.split(","))
    if not service_name:
        raise _create_error(
            "a Sentinel URL requires the service name as its path, such as /mymaster"
        )
    base_scheme = scheme.lower().removesuffix(_SENTINEL_SUFFIX)
    options = _parse_options(f"{base_scheme}://{credentials}@/{int(database or 0)}?{query}")
    sentinel_credentials = {
        name: options.pop(f"sentinel_{name}")
        for name in ("username", "password")
        if f"sentinel_{name}" in options
    }
    return RedisUrl(options, sentinels, unquote(service_name), sentinel_credentials)


def _parse_sentinel_address(text: str) -> Address:
    url_components = urlsplit(f"//{text}")
    if not url_components.hostname:
        raise ValueError("a Sentinel address has no host")
    return url_components.hostname, url_components.port or DEFAULT_SENTINEL_PORT


def _create_error(reason: str) -> SkillwayError:
    return SkillwayError(Code.INVALID_SETTING, f"--redis is invalid: {reason}.")
