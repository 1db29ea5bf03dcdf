"""Queries Sentinels or cluster nodes for the addresses of the primaries."""

import asyncio
from typing import Any, NamedTuple

from redis import AuthenticationError, RedisError
from redis.asyncio.connection import AbstractConnection

from router_svc.state.redis_protocol import (
    CONNECTION_ERRORS,
    describe_error,
    get_error_code,
    parse_info,
    parse_map,
    send_pipeline,
)
from router_svc.state.redis_url import Address, RedisUrl


class SlotRange(NamedTuple):
    first_slot: int
    last_slot: int
    primary: Address
    replicas: list[Address]


class ClusterLayout(NamedTuple):
    ranges: list[SlotRange]
    is_healthy: bool


class SentinelDiscovery:
    """Queries every Sentinel, and uses the newest configuration.

    redis-py's `discover_master` uses the first reply to SENTINEL MASTERS, which names the old
    primary until a failover has ended.
    """

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        credentials = {"username": None, "password": None} | url.sentinel_credentials
        self._connections = {
            address: url.create_connection(address, db=0, **credentials)
            for address in url.sentinels
        }
        self._epoch = 0

    async def find_primary(self) -> Address:
        """Return the primary's address, or raise `ConnectionError` if no Sentinel is current."""
        replies = await asyncio.gather(*map(self._query_server, self._connections))
        configurations = [reply for reply in replies if not isinstance(reply, str)]
        if not configurations:
            raise ConnectionError("; ".join(map(str, replies)))
        epoch, address = max(configurations)
        # If every Sentinel reports a lower epoch, the Sentinels have been reinitialized.
        if epoch < self._epoch and len(configurations) < len(replies):
            raise ConnectionError(f"config-epoch {epoch} is older than {self._epoch}")
        self._epoch = epoch
        return address

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.disconnect(nowait=True)

    async def _query_server(self, address: Address) -> tuple[int, Address] | str:
        """Return the configuration's epoch and its primary, or a description of the error."""
        name = self._url.service_name
        commands = [("SENTINEL", "MASTER", name), ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)]
        try:
            try:
                state, primary = await send_pipeline(self._connections[address], commands)
            except AuthenticationError:
                if self._url.sentinel_credentials:
                    raise
                # Sentinels often have the same password as the servers.
                self._connections[address] = self._url.create_connection(address, db=0)
                state, primary = await send_pipeline(self._connections[address], commands)
            for reply in (state, primary):
                if isinstance(reply, RedisError):
                    raise reply
        except CONNECTION_ERRORS as error:
            return f"Sentinel {address[0]}:{address[1]}, service {name}: {describe_error(error)}"
        return int(parse_map(state)[b"config-epoch"]), (primary[0].decode(), int(primary[1]))


class ClusterDiscovery:
    """Starts from the URL's server, and then also queries every node that it has discovered."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._connections: dict[Address | None, AbstractConnection] = {
            None: url.create_connection()
        }

    async def fetch_layout(self) -> ClusterLayout | None:
        """Return the cluster's layout, or None for a standalone server.

        Raise `ConnectionError` if no node replies.
        """
        layout = None
        errors = []
        for address in list(self._connections):
            try:
                node_layout = await self._query_server(address)
            except CONNECTION_ERRORS as error:
                errors.append(describe_error(error))
            else:
                if node_layout is None:
                    return None
                layout = node_layout
                if layout.is_healthy:
                    break
            self._connections[address] = self._connections.pop(address)  # Move it to the end.
        if layout is None:
            raise ConnectionError("; ".join(errors))
        await self._update_nodes(layout)
        return layout

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.disconnect(nowait=True)

    async def _query_server(self, address: Address | None) -> ClusterLayout | None:
        connection = self._connections[address]
        slots, info = await send_pipeline(connection, [("CLUSTER", "SLOTS"), ("CLUSTER", "INFO")])
        if isinstance(slots, RedisError):
            await connection.disconnect(nowait=True)
            if address is None and get_error_code(slots) in ("ERR", "NOPERM"):
                return None
            raise slots
        default_host = address[0] if address else self._url.host
        ranges = []
        for first_slot, last_slot, *nodes in slots:
            primary, *replicas = (_parse_node(node, default_host) for node in nodes)
            ranges.append(SlotRange(first_slot, last_slot, primary, replicas))
        return ClusterLayout(ranges, parse_info(info).get("cluster_state", "ok") == "ok")

    async def _update_nodes(self, layout: ClusterLayout) -> None:
        addresses = {
            node
            for slot_range in layout.ranges
            for node in (slot_range.primary, *slot_range.replicas)
        }
        for address in addresses - self._connections.keys():
            self._connections[address] = self._url.create_connection(address)
        if layout.is_healthy:
            for removed_address in self._connections.keys() - addresses - {None}:
                await self._connections.pop(removed_address).disconnect(nowait=True)


def _parse_node(node: list[Any], default_host: str) -> Address:
    """Return the address of `node`, using `default_host` if the node announces no host."""
    host = default_host if node[0] in (None, b"", b"?") else node[0].decode()
    return host, int(node[1])
