"""Runs three etcd members, two registries, two routers, three executors and Valkey as processes.

Connections between the servers pass through TCP proxies, so that a fault can interrupt them.
"""

import asyncio
import itertools
import json
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from skillway.registry.v1.access_pb2 import CreateKeyRequest
from skillway_common.api_keys import hash_secret
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server.addresses import parse_host_port
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_http
from tests.support.processes import ADMIN_KEY, Etcd, Process, find_free_ports, run_cli
from tests.support.stack import make_input_schema, make_manifest
from tests.support.tcp_proxy import TcpProxy
from tests.support.valkey import PrimaryEndpoint, ValkeyGroup

SKILLS_FILE = Path(__file__).with_name("skills.py")
STARTUP_TIMEOUT_SECONDS = 60
LOG_DISK_MEGABYTES = 64
ROUTER_CONFIG = {"log": {"maxMegabytes": 24}, "jobs": {"maxDaily": 10**9}, "maxInFlight": 256}
FLOOD_KEY = "a-key-that-floods-the-routers-in-tests"


class Server(Process):
    """A Skillway service process that reuses its ports, with a new `instance_id`, on restart."""

    def __init__(self, name, command, variables, log_file):
        self.name = name
        self._start_counter = itertools.count()
        port, admin_port = find_free_ports(2)
        self.address = f"127.0.0.1:{port}"
        self.admin_url = f"http://127.0.0.1:{admin_port}"
        port_variables = {"SKILLWAY_PORT": str(port), "SKILLWAY_ADMIN_PORT": str(admin_port)}
        super().__init__(command, variables | port_variables, stdout=log_file, stderr=log_file)

    def start(self):
        self.instance_id = f"{self.name}#{next(self._start_counter)}"
        super().start()

    def set_skill_version(self, version):
        """Set the skill version that this executor serves after its next start."""
        self._options["env"]["FAULTS_VERSION"] = version


class System(AsyncExitStack):
    """Owns all servers.

    The last registry, router and executor are never restarted, so that their memory growth can be
    measured.
    """

    def __init__(self, directory, history, skillway_command):
        super().__init__()
        self.directory = directory
        self.history = history
        self.proxies: dict[Process, TcpProxy] = {}
        self.version = "1.0.0"
        self.stopped_executors = []
        self._skillway_command = skillway_command
        self._log_file = self.enter_context((directory / "log").open("ab"))
        self._server_numbers = itertools.count()
        self._address_order_steps = itertools.cycle((1, -1))

    async def start(self):
        self.http = await self.enter_async_context(aiohttp.ClientSession())
        ports = find_free_ports(6)
        self.etcd_members: list[Etcd] = [
            self._kill_on_exit(Etcd(self.directory, ports[index], ports[3:], index))
            for index in range(3)
        ]
        self.valkey_group = self.enter_context(ValkeyGroup(self.directory))
        self.valkey = self.start_valkey()
        etcd_addresses = [
            await self._start_proxy(member, member.url) for member in self.etcd_members
        ]
        variables = {"SKILLWAY_ETCD": ",".join(etcd_addresses), "SKILLWAY_ADMIN_KEY": ADMIN_KEY}
        self.registries = [self._start_server("registry", [], variables) for _ in range(2)]
        self._registry_addresses = [
            await self._start_proxy(registry, registry.address) for registry in self.registries
        ]
        self._valkey_endpoint = await self.enter_async_context(PrimaryEndpoint(self.valkey.address))
        self.proxies[self.valkey] = self._valkey_endpoint
        await self.wait_until_ready(*self.registries)
        self.registry_client = await self.enter_async_context(
            connect_to_registry(",".join(self._registry_addresses), ADMIN_KEY, Tls())
        )
        await self.registry_client.send(
            CreateKeyRequest(
                name="flood", sha256=hash_secret(FLOOD_KEY), roles=["caller"], scopes=["*"]
            )
        )
        (self.directory / "router.json").write_text(json.dumps(ROUTER_CONFIG))
        self.routers = [self.start_router() for _ in range(2)]
        self.executors = [
            await self.start_executor(version) for version in ("1.0.0", "1.0.0", "0.1.0")
        ]
        await self.wait_until_ready(*self.routers, *self.executors)
        await self.push_skills("--activate")
        await self._publish_http_and_composite_skills()

    def start_valkey(self):
        durability_flags = ["--appendonly", "yes", "--appendfsync", "always"]
        return self.valkey_group.start_server(*durability_flags, "--logfile", "valkey.log")

    def switch_valkey(self, primary):
        """Send the routers' new connections to `primary`. Open connections are unaffected."""
        self._valkey_endpoint.switch_to(primary.address)
        self.proxies[primary] = self.proxies.pop(self.valkey)
        self.valkey = primary

    def start_router(self):
        """Start a router whose data directory is a private tmpfs of `LOG_DISK_MEGABYTES`."""
        mount_point = self.directory / "disk"
        mount_point.mkdir(exist_ok=True)
        script = f'mount -t tmpfs -o size={LOG_DISK_MEGABYTES}m tmpfs {mount_point} && exec "$@"'
        flags = [
            "--keywords-only",
            f"--redis={self._valkey_endpoint.url}",
            f"--data-dir={mount_point}",
            f"--config={self.directory}/router.json",
        ]
        wrapper_command = ["unshare", "-rm", "sh", "-c", script, "-"]
        return self._start_server("router", flags, self._build_variables(), wrapper_command)

    async def start_executor(self, version):
        """Start an executor for `version`, reusing a stopped executor's address as a pod may."""
        if self.stopped_executors:
            executor = self.stopped_executors.pop(0)
            executor.set_skill_version(version)
            executor.start()
            return executor
        executor = self._start_server(
            "executor", [SKILLS_FILE, "--advertise=127.0.0.2"], self._build_variables(version)
        )
        _, port = parse_host_port(executor.address)
        await self._start_proxy(executor, executor.address, "127.0.0.2", port)
        return executor

    async def push_skills(self, *flags):
        variables = self._build_variables(self.version)
        result = await asyncio.to_thread(run_cli, "push", SKILLS_FILE, *flags, **variables)
        assert result.returncode in (0, 3), result.stderr

    async def is_ready(self, server):
        url = f"{server.url}/health" if isinstance(server, Etcd) else f"{server.admin_url}/readyz"
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(2), self.http.get(url) as response:
                return response.status == 200
        return False

    async def wait_until_ready(self, *servers, timeout_seconds=STARTUP_TIMEOUT_SECONDS):
        async with asyncio.timeout(timeout_seconds):
            for server in servers:
                while not await self.is_ready(server):
                    assert server.process.poll() is None, f"{server.process.args} has exited."
                    await asyncio.sleep(0.05)

    def read_executor_effects(self):
        """Return the subject and tag of each write that an executor ran."""
        lines = (self.directory / "effects").read_text().splitlines()
        return [tuple(line.split()) for line in lines]

    async def _publish_http_and_composite_skills(self):
        async def handle_write(request):
            result = {"subject": request.headers["Skillway-Subject"], **await request.json()}
            self.history.effects.append((result["subject"], result["tag"]))
            await asyncio.sleep(0.005)
            return web.json_response(result)

        url = await self.enter_async_context(serve_http(handle_write, "127.0.0.1", 0))
        steps = [
            {
                "id": "a",
                "skill": "http.write",
                "arguments": {"tag": "join('', [arguments.tag, '-a'])"},
            },
            {
                "id": "b",
                "skill": "steady.write",
                "arguments": {"tag": "arguments.tag"},
                "after": ["a"],
            },
        ]
        manifests = [
            make_manifest("http.write", endpoint={"url": url}),
            make_manifest(
                "composite.write",
                steps=steps,
                result="steps.b",
                inputSchema=make_input_schema("tag"),
            ),
        ]
        encoded_manifests = [json.dumps(document).encode() for document in manifests]
        await self.registry_client.push(encoded_manifests, activate=True)

    def _build_variables(self, version=""):
        """Return a client's environment variables, reversing the registry order on each call."""
        registry_addresses = self._registry_addresses[:: next(self._address_order_steps)]
        return {
            "SKILLWAY_REGISTRY": ",".join(registry_addresses),
            "SKILLWAY_API_KEY": ADMIN_KEY,
            "FAULTS_VERSION": version,
            "FAULTS_EFFECTS": str(self.directory / "effects"),
        }

    def _start_server(self, service_name, flags, variables, wrapper_command=()):
        name = f"{service_name}-{next(self._server_numbers)}"
        command = [*wrapper_command, *self._skillway_command, service_name, *flags]
        return self._kill_on_exit(Server(name, command, variables, self._log_file))

    def _kill_on_exit(self, process):
        self.callback(process.stop, signal.SIGKILL)
        return process

    async def _start_proxy(self, server, target, *listen_address):
        """Start a proxy to `target`, which is the address of `server`, and return its address."""
        self.proxies[server] = await self.enter_async_context(TcpProxy(target, *listen_address))
        return self.proxies[server].address
