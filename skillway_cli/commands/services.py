"""The commands `registry`, `router`, `executor` and `console`, which each run one service."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from click import BadParameter

from skillway.clients.settings import get_default_data_dir, resolve_address_and_key
from skillway.errors import Code, SkillwayError
from skillway_cli.options import (
    AdminPort,
    ClickHouse,
    Config,
    DataDir,
    Development,
    Etcd,
    Host,
    Json,
    KeywordsOnly,
    Port,
    Redis,
    RegistryOptions,
    TlsOptions,
)
from skillway_cli.parameters import Argument, Option
from skillway_common.api_keys import Key
from skillway_common.server.addresses import LOOPBACK, ListenConfig

ROUTER_PORT = 8700
REGISTRY_PORT = 8701
EXECUTOR_PORT = 8702
CONSOLE_PORT = 8703
ADMIN_PORT_OFFSET = 10


@dataclass(frozen=True)
class ServiceOptions:
    host: Host = LOOPBACK
    admin_port: AdminPort = None
    supervisor_fd: Annotated[int | None, Option(hidden=True)] = None
    json: Json = False

    def get_listen_address(self, port: int) -> ListenConfig:
        default_admin_port = port and (port + ADMIN_PORT_OFFSET) % 2**16
        return ListenConfig(
            self.host, port, default_admin_port if self.admin_port is None else self.admin_port
        )


@dataclass(frozen=True)
class EtcdOptions:
    etcd: Etcd = None
    etcd_prefix: Annotated[str, Option(help="The registry's key prefix in etcd.")] = "/skillway/"
    etcd_user: Annotated[str | None, Option(help="The user, if etcd requires authentication.")] = (
        None
    )
    etcd_password: Annotated[str | None, Option(help="The etcd user's password.")] = None
    etcd_ca: Annotated[Path | None, Option(help="The CA certificate for etcd.")] = None
    etcd_cert: Annotated[Path | None, Option(help="A client certificate for etcd.")] = None
    etcd_key: Annotated[Path | None, Option(help="The client certificate's private key.")] = None


def run_registry(
    service: ServiceOptions,
    store: EtcdOptions,
    security: TlsOptions,
    port: Port = REGISTRY_PORT,
    data_dir: DataDir = None,
    admin_key: Annotated[
        str | None,
        Option(help="The initial admin key; by default generated in the data directory."),
    ] = None,
    keys: Annotated[
        Path | None, Option(help="Or a file of hashed keys to create, from `skillway secrets`.")
    ] = None,
) -> None:
    """Run a registry."""
    from registry_svc.service import Settings, serve_registry
    from registry_svc.store.etcd import EtcdSettings
    from skillway_cli import runner
    from skillway_common.server.channels import Tls

    etcd = None
    if store.etcd:
        tls = Tls(store.etcd_cert, store.etcd_key, store.etcd_ca, security.mesh)
        etcd = EtcdSettings(
            store.etcd, store.etcd_prefix, tls, store.etcd_user, store.etcd_password
        )
    settings = Settings(
        data_dir or get_default_data_dir(),
        service.get_listen_address(port),
        security.build_tls(),
        etcd,
        admin_key,
        _read_keys_file(keys),
    )
    runner.run_service("registry", serve_registry(settings), service.supervisor_fd)


def _read_keys_file(file: Path | None) -> list[Key]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[Key]) if file else []
    except (OSError, msgspec.DecodeError) as error:
        raise SkillwayError(Code.INVALID_SETTING, f"--keys is invalid: {error}") from None


def run_router(
    service: ServiceOptions,
    options: RegistryOptions,
    port: Port = ROUTER_PORT,
    redis: Redis = None,
    clickhouse: ClickHouse = None,
    config: Config = None,
    keywords_only: KeywordsOnly = False,
    drain_seconds: Annotated[
        float,
        Option(min=0, help="The maximum time to continue serving new requests after SIGTERM."),
    ] = 10,
    executor_name: Annotated[
        str | None, Option(help="The name in executor certificates, if not their host names.")
    ] = None,
) -> None:
    """Run a router."""
    from router_svc.config import load_config
    from router_svc.service import Settings, serve
    from skillway_cli import runner

    settings = Settings(
        *options.locate_registry(),
        data_dir=options.data_directory,
        listen=service.get_listen_address(port),
        tls=options.build_tls(),
        redis=redis,
        clickhouse=clickhouse,
        config=load_config(config),
        keywords_only=keywords_only,
        drain_seconds=drain_seconds,
        executor_name=executor_name,
        is_standalone=service.supervisor_fd is not None,
    )
    runner.run_service("router", serve(settings), service.supervisor_fd)


def run_executor(
    modules: Annotated[list[str], Argument(help="Dotted names or .py paths.")],
    service: ServiceOptions,
    options: RegistryOptions,
    port: Port = EXECUTOR_PORT,
    advertise: Annotated[
        str | None, Option(help="The host that routers dial, if it is not --host.")
    ] = None,
    grace_seconds: Annotated[
        float, Option(min=0, help="The time that in-flight calls have to finish after SIGTERM.")
    ] = 20,
    drain_token: Annotated[
        str | None, Option(help="Lets a preStop request from another host start the drain.")
    ] = None,
    mcp: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Host this stdio MCP server, for the specified manifests."),
    ] = None,
    development: Development = None,
) -> None:
    """Run the skills in Python modules."""
    from executor_svc.service import Settings, serve_executor
    from skillway.sdk.discovery import load_handlers
    from skillway_cli import runner

    if mcp:
        from skillway_cli.manifest_loader import load_sources
        from skillway_common.mcp_handlers import build_mcp_handlers

        handlers = build_mcp_handlers(mcp, load_sources(modules).get_valid_manifests())
    else:
        handlers = load_handlers(modules, development)
    settings = Settings(
        handlers,
        *options.locate_registry(),
        listen=service.get_listen_address(port),
        tls=options.build_tls(),
        advertise=advertise,
        grace_seconds=grace_seconds,
        drain_token=drain_token,
        request_shutdown=lambda: signal.raise_signal(signal.SIGTERM),
    )
    runner.run_service("executor", serve_executor(settings), service.supervisor_fd)


def run_console(
    service: ServiceOptions,
    security: TlsOptions,
    port: Port = CONSOLE_PORT,
    registry: Annotated[
        str | None, Option(help="The registry's host:port; commas separate replicas.")
    ] = None,
    router: Annotated[str | None, Option(help="The router's URL.")] = None,
    data_dir: DataDir = None,
    session_secret: Annotated[
        str | None,
        Option(help="Encrypts session cookies. Replicas must share it; random by default."),
    ] = None,
) -> None:
    """Run the web console. It has no API key, and uses the key of the signed-in user."""
    from console_svc.service import Settings, serve_console
    from skillway_cli import runner

    if bool(registry) != bool(router):
        raise BadParameter("specify both --registry and --router, or neither for `skillway up`'s")
    settings = Settings(
        registry or resolve_address_and_key("registry", None, None, data_dir)[0],
        router or resolve_address_and_key("router", None, None, data_dir)[0],
        service.get_listen_address(port),
        security.build_tls(),
        session_secret,
    )
    runner.run_service("console", serve_console(settings), service.supervisor_fd)
