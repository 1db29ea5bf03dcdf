"""Injects faults into a running system. Each fault reverts its own effect before it returns."""

import asyncio
import json
import signal
import time
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

import aiohttp

from tests.faults.history import ConvergenceWait, FaultWindow
from tests.faults.load import LoadGenerator, parse_minor_version
from tests.faults.system import FLOOD_KEY, ROUTER_CONFIG, System
from tests.support.stack import wait_until
from tests.support.tcp_proxy import TcpProxy

STABLE_PERIOD_SECONDS = 1.0
RECOVERY_TIMEOUT_SECONDS = 60
CONVERGENCE_TIMEOUT_SECONDS = 20
REPLICATION_LAG_SECONDS = 0.5


class FaultInjector:
    def __init__(self, system: System, load: LoadGenerator, random, *, is_long):
        self._system = system
        self._load = load
        self._random = random
        # The longest duration exceeds the leases, the keep-alive timeouts and the call deadlines.
        self._durations_seconds = [0.3, 0.3, 1, 1, 1, 3, 3, 12] if is_long else [0.3, 1]
        self._combinable_faults = [
            self.kill_executor,
            self.kill_router,
            self.kill_valkey,
            self.kill_control_plane_process,
            self.freeze_process,
            self.partition_network,
        ]
        self._affected_servers = set()
        self._new_router_id = None

    def build_schedule(self, min_count):
        """Return every fault once, followed by random faults up to a total of `min_count`."""
        all_faults = [
            *self._combinable_faults,
            self.inject_two_faults,
            self.compact_etcd,
            self.fill_disk,
            self.restart_registry,
            self.restart_router,
            self.restart_executor,
            self.roll_out_version,
            self.stop_control_plane,
            self.fail_over_valkey,
            self.overload_routers,
        ]
        frequent_faults = [self.freeze_process, self.partition_network, self.inject_two_faults]
        random_count = max(0, min_count - len(all_faults))
        return all_faults + self._random.choices(all_faults + frequent_faults * 2, k=random_count)

    async def inject_fault(self, fault):
        """Run `fault`, record its time window, and wait until the system has recovered."""
        started_at = time.monotonic()
        self._new_router_id = None
        await fault()
        window = FaultWindow(fault.__name__, started_at, time.monotonic(), self._new_router_id)
        self._system.history.fault_windows.append(window)
        self._affected_servers.clear()
        await self.wait_for_recovery()

    async def wait_for_recovery(self):
        system = self._system
        started_at = time.monotonic()
        await system.wait_until_ready(
            *system.etcd_members, *system.registries, *system.routers, *system.executors
        )
        acknowledged_pushes = [push for push in system.history.pushes if push.acknowledged_at]
        if acknowledged_pushes:
            push = acknowledged_pushes[-1]
            for router in system.routers:
                has_converged = await self._wait_for_push(router, push)
                wait = ConvergenceWait(router.instance_id, push, has_converged)
                system.history.convergence_waits.append(wait)
        await wait_until(lambda: self._has_recovered(started_at), RECOVERY_TIMEOUT_SECONDS)

    async def kill_executor(self):
        await self._kill_one_of(*self._system.executors[:2])

    async def kill_router(self):
        await self._kill_one_of(self._system.routers[0])

    async def kill_valkey(self):
        await self._kill_one_of(self._system.valkey)

    async def fail_over_valkey(self):
        """Promote a replica that lacks the primary's last changes, and repeat recent writes."""
        system = self._system
        group = system.valkey_group
        primary = system.valkey
        replica = system.start_valkey()

        def is_replica_durable():
            info = group.execute(replica, "INFO", "persistence")
            return b"aof_rewrite_in_progress:0" in info and b"aof_rewrite_scheduled:0" in info

        async with TcpProxy(primary.address) as replication_proxy:
            group.execute(replica, "REPLICAOF", *replication_proxy.address.split(":"))
            await asyncio.to_thread(group.wait_until_replicating, primary, replica)
            await wait_until(is_replica_durable)
            lag_started_at = time.monotonic()
            replication_proxy.pause_forwarding()
            await asyncio.sleep(REPLICATION_LAG_SECONDS)
            group.promote(replica)
        system.switch_valkey(replica)
        if self._random.randrange(2):
            primary.stop(signal.SIGKILL)
        else:
            group.demote(primary, replica)
        await self._load.repeat_writes(since=lag_started_at - REPLICATION_LAG_SECONDS)
        if primary.process.poll() is None:
            primary.stop(signal.SIGKILL)

    async def overload_routers(self):
        """Send each router more slow calls with `FLOOD_KEY` than it admits for one version."""
        connector = aiohttp.TCPConnector(limit=0)
        headers = {"Authorization": f"Bearer {FLOOD_KEY}"}
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:

            async def send_slow_call(router):
                url = f"http://{router.address}/v1/call/moving.read"
                async with session.post(url, json={"arguments": {"tag": "slow"}}) as response:
                    return response.status

            routers = self._system.routers * ROUTER_CONFIG["maxInFlight"]
            assert 503 in await asyncio.gather(*map(send_slow_call, routers))

    async def kill_control_plane_process(self):
        await self._kill_one_of(*self._system.etcd_members, self._system.registries[0])

    async def freeze_process(self):
        system = self._system
        server = self._choose_server(
            *system.etcd_members,
            system.valkey,
            *system.registries,
            *system.routers,
            *system.executors,
        )
        server.process.send_signal(signal.SIGSTOP)
        await self._sleep_random_duration()
        server.process.send_signal(signal.SIGCONT)

    async def partition_network(self):
        system = self._system
        server = self._choose_server(
            *system.etcd_members, system.valkey, *system.registries, *system.executors
        )
        proxy = system.proxies[server]
        for action in self._random.choice(
            [
                [proxy.disconnect],
                [proxy.pause_forwarding],
                [proxy.pause_forwarding, proxy.disconnect],
            ]
        ):
            action()
            await self._sleep_random_duration()
        proxy.reconnect()

    async def inject_two_faults(self):
        # Sorting lets a kill choose its server first, because kills have the fewest candidates.
        indexes = sorted(self._random.sample(range(len(self._combinable_faults)), 2))
        await asyncio.gather(*(self._combinable_faults[index]() for index in indexes))

    async def compact_etcd(self):
        """Compact etcd while the registries are disconnected, so their watches cannot resume."""
        members = self._system.etcd_members
        for member in members:
            self._system.proxies[member].disconnect()
        with suppress(CalledProcessError):
            for _ in range(2):
                output = await asyncio.to_thread(
                    members[0].run_etcdctl, "put", "/other", "x", "--write-out=json"
                )
            revision = json.loads(output)["header"]["revision"]
            await asyncio.to_thread(members[0].run_etcdctl, "compact", revision)
        for member in members:
            self._system.proxies[member].reconnect()

    async def fill_disk(self):
        router = self._random.choice(self._system.routers)
        filler_file = Path(f"/proc/{router.process.pid}/root{self._system.directory}/disk/filler")
        with suppress(OSError):
            await asyncio.to_thread(filler_file.write_bytes, bytes(128 << 20))
        await self._sleep_random_duration()
        await asyncio.to_thread(filler_file.unlink)

    async def restart_registry(self):
        await self._restart_server(self._system.registries[0])

    async def restart_router(self):
        await self._restart_server(self._system.routers[0])

    async def restart_executor(self):
        await self._restart_server(self._random.choice(self._system.executors[:2]))

    async def roll_out_version(self):
        system = self._system
        old_version = system.version
        old_executors = system.executors[:2]
        system.version = f"1.{len(system.history.fault_windows) + 1}.0"
        system.executors[:2] = [await system.start_executor(system.version) for _ in range(2)]
        if self._random.randrange(2):
            await system.push_skills("--canary=50")
            await system.wait_until_ready(*system.executors)
        await system.push_skills("--activate")

        async def has_drained():
            summaries = await system.registry_client.list_skills("moving.")
            states = {summary.state for summary in summaries if summary.version == old_version}
            return states == {"disabled"}

        await wait_until(has_drained)
        await asyncio.gather(*(asyncio.to_thread(executor.stop) for executor in old_executors))
        system.stopped_executors += old_executors

    async def stop_control_plane(self):
        """Make every etcd member and registry unavailable, and start a router during the outage."""
        system = self._system
        killed_servers = [*system.etcd_members, system.registries[0]]
        frozen_registry = system.registries[1]
        frozen_registry.process.send_signal(signal.SIGSTOP)
        for server in killed_servers:
            server.stop(signal.SIGKILL)
        new_router = system.start_router()
        self._new_router_id = new_router.instance_id
        with suppress(TimeoutError):
            await system.wait_until_ready(new_router, timeout_seconds=15)
            system.routers.append(new_router)
            await wait_until(lambda: system.history.attempts[-1].router == new_router.instance_id)
            await self._sleep_random_duration()
        await asyncio.to_thread(new_router.stop)
        del system.routers[2:]
        frozen_registry.process.send_signal(signal.SIGCONT)
        for server in killed_servers:
            server.start()

    async def _kill_one_of(self, *candidates):
        server = self._choose_server(*candidates)
        server.stop(signal.SIGKILL)
        await self._sleep_random_duration()
        server.start()

    async def _restart_server(self, server):
        assert await asyncio.to_thread(server.stop) == 0
        server.start()
        await self._system.wait_until_ready(server)
        await asyncio.sleep(0.3)

    def _choose_server(self, *candidates):
        """Return a random server of `candidates` that no concurrent fault has chosen."""
        available = [server for server in candidates if server not in self._affected_servers]
        server = self._random.choice(available)
        self._affected_servers.add(server)
        return server

    def _sleep_random_duration(self):
        return asyncio.sleep(self._random.choice(self._durations_seconds))

    async def _wait_for_push(self, router, push):
        """Return whether `router` lists `push`, or a later push, before the timeout."""

        async def has_push():
            listing = await self._load.list_router_skills(router, f"{push.group}.")
            return listing and max(map(parse_minor_version, listing.values())) >= push.minor_version

        with suppress(TimeoutError):
            return await wait_until(has_push, CONVERGENCE_TIMEOUT_SECONDS)
        return False

    async def _has_recovered(self, since):
        """Return whether calls succeed and each router reaches a registry and all executors.

        Waiting for this state keeps the effects of one fault out of the next fault's window.
        """
        if not self._load.is_stable(STABLE_PERIOD_SECONDS, since):
            return False
        executor_count = len(self._system.executors)
        expected_samples = (
            f'skillway_executor_links{{state="ready"}} {executor_count}.0',
            "skillway_router_following 1.0",
        )
        for router in self._system.routers:
            async with self._system.http.get(f"{router.admin_url}/metrics") as response:
                exposition = await response.text()
            if not all(sample in exposition for sample in expected_samples):
                return False
        return True
