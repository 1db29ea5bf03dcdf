"""Options that several commands share."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from click import BadParameter

from skillway.clients.settings import get_default_data_dir, resolve_address_and_key
from skillway.errors import Code, SkillwayError
from skillway_cli.parameters import Option

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from skillway_common.clients.registry import RegistryConnection
    from skillway_common.server.channels import Tls


Expires = Annotated[str | None, Option(help="Time until expiry: 30m, 12h, 90d.")]
Development = Annotated[str | None, Option(hidden=True)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DataDir = Annotated[Path | None, Option(help="The directory for embedded storage and client.json.")]
ApiKey = Annotated[str | None, Option(help="The API key. Prefer the variable: ps shows options.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[
    int,
    Option(min=0, max=65535, help="The port to listen on; 0 selects free ports for all listeners."),
]
AdminPort = Annotated[
    int | None,
    Option(min=0, max=65535, help="The port for probes and metrics; by default the port + 10."),
]
Etcd = Annotated[str | None, Option(help="Comma-separated etcd URLs, instead of SQLite.")]
Redis = Annotated[
    str | None,
    Option(
        help="Valkey or Redis, instead of SQLite: redis://HOST for a server or any cluster node, "
        "or redis+sentinel://HOST,HOST/SERVICE. Use rediss for TLS."
    ),
]
ClickHouse = Annotated[
    str | None, Option(help="A ClickHouse URL for the decision log, instead of SQLite.")
]
Router = Annotated[str | None, Option(help="The router's URL.")]
Config = Annotated[Path | None, Option(help="The router's configuration file.")]
KeywordsOnly = Annotated[
    bool, Option("--keywords-only", help="Route by keywords, with no embedding model.")
]


@dataclass(frozen=True)
class TlsOptions:
    tls_cert: Annotated[Path | None, Option(help="This process's PEM certificate, for gRPC.")] = (
        None
    )
    tls_key: Annotated[Path | None, Option(help="The certificate's private key.")] = None
    tls_ca: Annotated[Path | None, Option(help="The CA certificate for gRPC peers.")] = None
    mesh: Annotated[
        bool,
        Option(
            "--mesh",
            help="A service mesh encrypts gRPC, so allow plaintext on non-loopback addresses.",
        ),
    ] = False

    def build_tls(self) -> Tls:
        from skillway_common.server.channels import Tls

        return Tls(self.tls_cert, self.tls_key, self.tls_ca, self.mesh)


@dataclass(frozen=True)
class RegistryOptions(TlsOptions):
    registry: Annotated[
        str | None, Option(help="The registry's host:port; commas separate replicas.")
    ] = None
    api_key: ApiKey = None
    data_dir: DataDir = None

    @property
    def data_directory(self) -> Path:
        return self.data_dir or get_default_data_dir()

    def locate_registry(self) -> tuple[str, str]:
        return resolve_address_and_key("registry", self.registry, self.api_key, self.data_dir)

    def run_with_registry[T](self, operation: Callable[[RegistryConnection], Awaitable[T]]) -> T:
        import uvloop

        from skillway_common.clients.registry import connect_to_registry

        async def run_connected() -> T:
            async with connect_to_registry(*self.locate_registry(), self.build_tls()) as registry:
                return await operation(registry)

        return uvloop.run(run_connected())

    def locate_router(self, router: str | None) -> tuple[str, str]:
        """Return the router's URL and the API key.

        If --registry names a registry other than the local one, `router` is required, because the
        local router has no data about that registry.
        """
        if self.registry and not router:
            is_local = False
            with suppress(SkillwayError):
                is_local = (
                    resolve_address_and_key("registry", None, None, self.data_dir)[0]
                    == self.registry
                )
            if not is_local:
                raise SkillwayError(
                    Code.INVALID_SETTING, "No router is set.", "Set SKILLWAY_ROUTER."
                )
        return resolve_address_and_key("router", router, self.api_key, self.data_dir)

    def send_request(self, request: Message) -> Any:
        return self.run_with_registry(lambda registry: registry.send(request))


def parse_duration_seconds(duration: str | None, option_name: str = "--expires") -> int:
    """Convert a `duration` such as `90d` to seconds, and None to 0."""
    if duration is None:
        return 0
    match = re.fullmatch(r"([1-9][0-9]{0,3})([smhd])", duration)
    if not match:
        raise BadParameter(
            "specify a number followed by s, m, h or d, such as 90d", param_hint=option_name
        )
    return int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
