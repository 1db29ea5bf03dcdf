"""Routes each key to its primary, on a standalone server, behind Sentinel or in a cluster."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from router_svc.state.port import NotSentError
from router_svc.state.redis_discovery import ClusterDiscovery, ClusterLayout, SentinelDiscovery
from router_svc.state.redis_primary import Operation, Primary, RedirectError
from router_svc.state.redis_url import Address, RedisUrl
from skillway.errors import Code
from skillway.messages import Message
from skillway_common.server.tasks import StartTask

log = logging.getLogger(__name__)

MAX_REDIRECTS = 5
MIN_REFRESH_SECONDS = 0.25
MAX_REFRESH_SECONDS = 1.0
IDLE_PRIMARY_TTL_SECONDS = 30.0
"""How long an idle primary stays open. This far exceeds the timeout of any operation."""


class Topology:
    """Each primary has its own pipeline, so a failing shard does not delay the others.

    The address None stands for the URL's own server.
    """

    def __init__(self, url: RedisUrl, start_task: StartTask) -> None:
        self._url = url
        self._start_task = start_task
        self._discovery = SentinelDiscovery(url) if url.sentinels else ClusterDiscovery(url)
        self._primaries: dict[Address | None, Primary] = {}
        self._tasks: dict[Address | None, asyncio.Task[None]] = {}
        self._last_used_at: dict[Address | None, float] = {}
        self._active_addresses: set[Address | None] = set()
        self._single_primary: Primary | None = None
        self._slots: list[Address | None] = []
        self._is_layout_healthy = False
        self._is_discovery_failing = False
        self._refresh_requested = asyncio.Event()

    @property
    def is_cluster(self) -> bool:
        return bool(self._slots)

    @property
    def is_up(self) -> bool:
        return self._is_layout_healthy and all(primary.is_up for primary in self.get_primaries())

    def get_primaries(self) -> list[Primary]:
        return [self._primaries[address] for address in self._active_addresses]

    async def execute_operation(self, key: str, operation: Operation) -> Any:
        if self._single_primary is None:
            return await self._execute_in_cluster(key, operation)
        try:
            return await self._single_primary.submit_operation(operation)
        except RedirectError:
            self._refresh_requested.set()  # The server has become a cluster node.
            raise

    async def run(self) -> None:
        while True:
            await asyncio.sleep(MIN_REFRESH_SECONDS)
            if self.is_up:
                with suppress(TimeoutError):
                    async with asyncio.timeout(MAX_REFRESH_SECONDS - MIN_REFRESH_SECONDS):
                        await self._refresh_requested.wait()
            is_standalone = self._active_addresses == {None}
            if self._refresh_requested.is_set() or not is_standalone:
                await self.refresh_primaries()
            self._close_idle_primaries()

    async def refresh_primaries(self) -> None:
        """Discover the primaries. If discovery fails, the current primaries stay in use."""
        self._refresh_requested.clear()
        try:
            if isinstance(self._discovery, SentinelDiscovery):
                self._use_single_primary(await self._discovery.find_primary())
            else:
                layout = await self._discovery.fetch_layout()
                if layout:
                    self._use_cluster(layout)
                else:
                    self._use_single_primary(None)
        except ConnectionError as error:
            if not self._is_discovery_failing:
                log.warning("The shared state's primary cannot be looked up: %s", error)
            self._is_discovery_failing = True
        else:
            self._is_discovery_failing = False

    async def close(self) -> None:
        await self._discovery.close()

    async def _execute_in_cluster(self, key: str, operation: Operation) -> Any:
        """Execute `operation`, following redirects.

        A redirected operation was not applied, so it is safe to send it again.
        """
        slot = key_slot(key.encode())
        address = self._slots[slot] if self._slots else None
        for _ in range(MAX_REDIRECTS + 1):
            if address is None:
                break
            try:
                return await self._get_primary(address).submit_operation(operation)
            except RedirectError as redirect:
                if redirect.redirect_code not in ("MOVED", "ASK"):
                    raise
                address = _parse_redirect(redirect.redirect_target, default_host=address[0])
                operation = operation._replace(is_asking=redirect.redirect_code == "ASK")
                if self._slots and not operation.is_asking:
                    self._slots[slot] = address
                    self._refresh_requested.set()
        raise NotSentError(Code.UNAVAILABLE, Message("storage.unavailable"))

    def _use_single_primary(self, address: Address | None) -> None:
        self._single_primary = self._get_primary(address)
        self._active_addresses = {address}
        self._slots = []
        self._is_layout_healthy = True

    def _use_cluster(self, layout: ClusterLayout) -> None:
        slots: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        for first_slot, last_slot, address, _ in layout.ranges:
            slots[first_slot : last_slot + 1] = [address] * (last_slot + 1 - first_slot)
            self._get_primary(address)
        self._single_primary = None
        self._active_addresses = {slot_range.primary for slot_range in layout.ranges}
        self._slots = slots
        self._is_layout_healthy = layout.is_healthy and all(slots)

    def _get_primary(self, address: Address | None) -> Primary:
        self._last_used_at[address] = time.monotonic()
        if address not in self._primaries:
            name = f"{address[0]}:{address[1]}" if address else self._url.host
            self._primaries[address] = Primary(self._url.create_connection(address), name)
            self._tasks[address] = self._start_task(self._primaries[address].run())
        return self._primaries[address]

    def _close_idle_primaries(self) -> None:
        now = time.monotonic()
        for address in list(self._primaries):
            if address in self._active_addresses:
                self._last_used_at[address] = now
            elif now > self._last_used_at[address] + IDLE_PRIMARY_TTL_SECONDS:
                self._tasks.pop(address).cancel()
                del self._primaries[address]
                del self._last_used_at[address]


def _parse_redirect(target: str, default_host: str) -> Address:
    host, _, port = target.split()[-1].rpartition(":")
    return (default_host if host in ("", "?") else host.strip("[]")), int(port)
