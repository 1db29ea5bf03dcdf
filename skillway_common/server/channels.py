"""Opens gRPC channels with keepalive and TLS, and converts RPC errors for clients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import msgspec

from skillway.errors import Code, Failure, SkillwayError
from skillway_common.server import addresses

ERROR_TRAILER = "skillway-error-bin"

# Both peers send pings, and both must allow them. A broken connection is detected in about 15 s.
KEEPALIVE: list[tuple[str, Any]] = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
CLIENT_OPTIONS: list[tuple[str, Any]] = [
    *KEEPALIVE,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.max_metadata_size", 256 * 1024),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclass(frozen=True)
class Tls:
    """TLS settings. By default, gRPC uses plaintext on loopback and requires TLS elsewhere."""

    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    mesh: bool = False
    """Whether the operator declares that a service mesh encrypts the traffic."""
    peer_name: str | None = None
    """The name that a server's certificate must have, instead of the target host."""

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise SkillwayError(
                Code.INVALID_SETTING, "A TLS certificate and its key must be specified together."
            )

    def is_required_for(self, address: str) -> bool:
        """Return whether a client must use TLS to connect to `address`."""
        allows_plaintext = self.mesh or addresses.is_loopback(addresses.parse_host_port(address)[0])
        return bool(self.ca) or not allows_plaintext

    def build_client_credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(*map(read_pem, (self.ca, self.key, self.cert)))


def read_pem(file: Path | None) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise SkillwayError(Code.INVALID_SETTING, f"{file}: {error.strerror}.") from None


def open_channel(
    address: str, tls: Tls, options: Sequence[tuple[str, Any]] = ()
) -> grpc.aio.Channel:
    target = f"dns:///{address}"
    options = [*CLIENT_OPTIONS, *options]
    if tls.is_required_for(address):
        options += [("grpc.default_authority", tls.peer_name)] if tls.peer_name else []
        return grpc.aio.secure_channel(target, tls.build_client_credentials(), options)
    return grpc.aio.insecure_channel(target, options)


def build_bearer_metadata(secret: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {secret}"),)


def convert_rpc_error(error: grpc.aio.AioRpcError, peer: str) -> SkillwayError:
    trailers = error.trailing_metadata()
    failure_json = trailers.get(ERROR_TRAILER) if trailers else None
    if failure_json:
        return SkillwayError.of(msgspec.json.decode(failure_json, type=Failure))
    return SkillwayError(
        Code.UNAVAILABLE,
        f"No response from {peer}: {error.details()}",
        "Check the address, the TLS settings and that the server is running, then try again.",
    )
