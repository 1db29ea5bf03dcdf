"""Shared state on Valkey or Redis 7 and later: standalone, behind Sentinel, or a cluster."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import batched, chain
from typing import cast

from redis.crc import key_slot

from router_svc.state.port import State
from router_svc.state.redis_primary import Kind, Operation, RedirectError
from router_svc.state.redis_protocol import Command
from router_svc.state.redis_topology import Topology
from router_svc.state.redis_url import parse_redis_url
from skillway_common.server.tasks import run_in_background

KEY_PREFIX = "skillway:"
MAX_CONCURRENT_CLUSTER_READS = 500
"""The limit for one `get_many`, so that a long list of keys cannot fill a primary's queue."""

_COMPARE_AND_SET = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
else redis.call('DEL', KEYS[1]) end
return 1"""
_ADD = """
local total = redis.call('INCRBY', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2], 'NX')
return total"""


class RedisState:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    @property
    def is_up(self) -> bool:
        return self._topology.is_up

    async def get_free_bytes(self) -> float:
        """Return the free bytes of the fullest shard times the shard count.

        A cluster distributes keys evenly, so the fullest shard limits its capacity.
        """
        primaries = self._topology.get_primaries()
        free_bytes = await asyncio.gather(*(primary.fetch_free_bytes() for primary in primaries))
        return min(free_bytes) * len(free_bytes) if free_bytes else math.inf

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        prefixed_keys = [KEY_PREFIX + key for key in keys]
        if not prefixed_keys:
            return []
        if len(prefixed_keys) > 1 and self._topology.is_cluster:
            return await self._get_from_cluster(prefixed_keys)
        return await self._send_mget(prefixed_keys)

    async def set_if_absent(self, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        prefixed_key = KEY_PREFIX + key
        command = (
            "SET",
            prefixed_key,
            value,
            "NX",
            "GET",
            "PX",
            _convert_to_milliseconds(ttl_seconds),
        )
        existing_value = await self._topology.execute_operation(
            prefixed_key, Operation(Kind.SET_IF_ABSENT, command)
        )
        return cast(bytes | None, existing_value)

    async def compare_and_set(
        self, key: str, expected: bytes, value: bytes | None, ttl_seconds: float
    ) -> bool:
        prefixed_key = KEY_PREFIX + key
        replacement: Command = (
            () if value is None else (value, _convert_to_milliseconds(ttl_seconds))
        )
        command = ("EVAL", _COMPARE_AND_SET, 1, prefixed_key, expected, *replacement)
        return bool(
            await self._topology.execute_operation(
                prefixed_key, Operation(Kind.COMPARE_AND_SET, command)
            )
        )

    async def increment_counter(self, key: str, amount: int, ttl_seconds: float) -> int:
        prefixed_key = KEY_PREFIX + key
        command = ("EVAL", _ADD, 1, prefixed_key, amount, _convert_to_milliseconds(ttl_seconds))
        return int(
            await self._topology.execute_operation(prefixed_key, Operation(Kind.ADD, command))
        )

    async def _get_from_cluster(self, prefixed_keys: list[str]) -> list[bytes | None]:
        """Send one MGET per slot, because a cluster rejects an MGET that spans slots."""
        keys_by_slot = defaultdict(list)
        for prefixed_key in prefixed_keys:
            keys_by_slot[key_slot(prefixed_key.encode())].append(prefixed_key)
        values: dict[str, bytes | None] = {}
        for groups in batched(keys_by_slot.values(), MAX_CONCURRENT_CLUSTER_READS, strict=False):
            replies = await asyncio.gather(*map(self._get_from_slot, groups))
            values.update(zip(chain(*groups), chain(*replies), strict=True))
        return [values[prefixed_key] for prefixed_key in prefixed_keys]

    async def _get_from_slot(self, prefixed_keys: list[str]) -> list[bytes | None]:
        try:
            return await self._send_mget(prefixed_keys)
        except RedirectError as redirect:
            if redirect.redirect_code != "TRYAGAIN":
                raise
        # The slot is migrating, so its keys are on two nodes.
        return [
            value
            for prefixed_key in prefixed_keys
            for value in await self._send_mget([prefixed_key])
        ]

    async def _send_mget(self, prefixed_keys: list[str]) -> list[bytes | None]:
        return list(
            await self._topology.execute_operation(
                prefixed_keys[0], Operation(Kind.READ, ("MGET", *prefixed_keys))
            )
        )


def _convert_to_milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


@asynccontextmanager
async def open_redis_state(url: str) -> AsyncIterator[State]:
    """Open the state at `url`. If the server is unreachable, operations fail until it is up."""
    parsed_url = parse_redis_url(url)
    async with AsyncExitStack() as cleanup, run_in_background() as start_task:
        topology = Topology(parsed_url, start_task)
        cleanup.push_async_callback(topology.close)
        await topology.refresh_primaries()
        start_task(topology.run())
        yield RedisState(topology)
