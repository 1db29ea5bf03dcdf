"""Runs every service on this machine, as the same processes as in a cluster."""

import fcntl
import hmac
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from skillway.clients.settings import ADMIN_KEY_FILE, ClientFile, write_private_file
from skillway.errors import Code, SkillwayError
from skillway.registry.v1.access_pb2 import CreateKeyRequest
from skillway_cli.commands.services import CONSOLE_PORT, ROUTER_PORT
from skillway_cli.manifest_loader import load_sources
from skillway_cli.output import print_text
from skillway_cli.up.reload import Reloader
from skillway_cli.up.subprocesses import run_child_service
from skillway_common.api_keys import Role, hash_secret
from skillway_common.clients.registry import RegistryConnection, connect_to_registry
from skillway_common.server.addresses import LOOPBACK
from skillway_common.server.channels import Tls
from skillway_common.server.tasks import run_in_background

# Executors run third-party code, so they must not inherit any store credential.
_CLEARED_SECRET_VARIABLES = {
    f"SKILLWAY_{name}": ""
    for name in ("ADMIN_KEY", "ETCD", "ETCD_PASSWORD", "REDIS", "CLICKHOUSE", "SESSION_SECRET")
}


@dataclass(frozen=True)
class StackConfig:
    data_dir: Path
    port: int = 0
    modules: Sequence[str] = ()
    reload: bool = False
    manifests: Sequence[str] = ()
    """Published and activated along with the modules' skills."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables for every child process. URLs may contain passwords, so they stay out of argv."""


@asynccontextmanager
async def run_stack(config: StackConfig) -> AsyncIterator[ClientFile]:
    """Start the services, and stop them in reverse order on exit."""
    sys.dont_write_bytecode = sys.dont_write_bytecode or config.reload
    encoded_manifests = load_sources([*config.modules, *config.manifests]).encode_manifests()
    client_file = config.data_dir / "client.json"
    common_options = [f"--data-dir={config.data_dir}", f"--host={LOOPBACK}", "--admin-port=0"]
    async with AsyncExitStack() as stack:
        enter_async_context = stack.enter_async_context
        stack.enter_context(_lock_data_directory(config.data_dir))
        client_file.unlink(missing_ok=True)
        registry = await enter_async_context(
            run_child_service("registry", [*common_options, "--port=0"], config.environment)
        )
        admin_key = (
            os.environ.get("SKILLWAY_ADMIN_KEY") or (config.data_dir / ADMIN_KEY_FILE).read_text()
        ).strip()
        admin = await enter_async_context(connect_to_registry(registry.address, admin_key, Tls()))

        async def build_environment(role: Role) -> dict[str, str]:
            key = await _ensure_service_key(admin, admin_key, role)
            return {
                **config.environment,
                "SKILLWAY_REGISTRY": registry.address,
                "SKILLWAY_API_KEY": key,
            }

        router_options = [*common_options, f"--port={config.port}", "--drain-seconds=0"]
        router = await enter_async_context(
            run_child_service("router", router_options, await build_environment("router"))
        )
        address_variables = {
            "SKILLWAY_REGISTRY": registry.address,
            "SKILLWAY_ROUTER": router.address,
        }
        console = await enter_async_context(
            run_child_service(
                "console",
                [*common_options, f"--port={_choose_console_port(config.port)}"],
                {**config.environment, **address_variables},
            )
        )
        admin_urls = {
            "registry": registry.admin_url,
            "router": router.admin_url,
            "console": console.admin_url,
        }
        executor_options = [*common_options, "--port=0"]
        executor_environment = await build_environment("executor") | _CLEARED_SECRET_VARIABLES
        if config.reload:
            admin_environment = {
                "SKILLWAY_REGISTRY": registry.address,
                "SKILLWAY_API_KEY": admin_key,
            }
            reloader = Reloader(
                modules=config.modules,
                options=executor_options,
                executor_environment=executor_environment,
                admin_environment=admin_environment,
                start_task=await enter_async_context(run_in_background()),
            )
            if not await reloader.load_modules():
                raise SkillwayError(
                    Code.INVALID_MANIFEST,
                    "The modules could not be served.",
                    "See the error above.",
                )
            await enter_async_context(run_in_background(reloader.watch_files()))
        elif encoded_manifests:
            # Push drafts first, so that a rejected manifest fails before the executor starts.
            await admin.push(encoded_manifests)
            if config.modules:
                executor = await enter_async_context(
                    run_child_service(
                        "executor", [*executor_options, *config.modules], executor_environment
                    )
                )
                admin_urls["executor"] = executor.admin_url
            for note in (await admin.push(encoded_manifests, activate=True)).notes:
                print_text(note, to_stderr=True)

        client = ClientFile(
            router.address,
            registry.address,
            admin_key,
            f"{router.admin_url}/metrics",
            console.address,
        )
        _write_scrape_targets(config.data_dir / "targets.json", admin_urls)
        write_private_file(client_file, msgspec.json.format(msgspec.json.encode(client)))
        stack.callback(client_file.unlink, missing_ok=True)
        yield client


def _choose_console_port(router_port: int) -> int:
    """Return the port at the default offset from `router_port`, or 0 if it is unavailable.

    A stable port keeps browser bookmarks valid. Port 0 selects any free port.
    """
    port = router_port and router_port + CONSOLE_PORT - ROUTER_PORT
    with suppress(OSError, OverflowError), socket.create_server((LOOPBACK, port)):
        return port
    return 0


def _write_scrape_targets(file: Path, admin_urls: Mapping[str, str]) -> None:
    """Write `admin_urls` to `file` in the format of Prometheus's `file_sd_configs`."""
    targets = [
        {"targets": [url.removeprefix("http://")], "labels": {"service": service}}
        for service, url in admin_urls.items()
    ]
    write_private_file(file, msgspec.json.encode(targets))


async def _ensure_service_key(admin: RegistryConnection, admin_key: str, role: Role) -> str:
    """Return an API key that has only `role`, creating it if it does not exist.

    The key is derived from `admin_key`, so that a restart reuses it.
    """
    secret = "sw_" + hmac.digest(admin_key.encode(), role.encode(), "sha256").hex()
    sha256 = hash_secret(secret)
    try:
        request = CreateKeyRequest(
            name=f"up-{role}-{sha256[:8]}",
            sha256=sha256,
            roles=[role],
            prefixes=["*"] * (role == "executor"),
        )
        await admin.send(request)
    except SkillwayError as error:
        if error.code is not Code.CONFLICT:
            raise
    return secret


@contextmanager
def _lock_data_directory(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = (directory / "up.lock").open("w")
    except OSError as error:
        raise SkillwayError(Code.INVALID_SETTING, f"{directory}: {error.strerror}.") from None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SkillwayError(
                Code.INVALID_SETTING,
                f"Another `skillway up` is using {directory}.",
                "Stop that process, or specify another --data-dir.",
            ) from None
        yield
