"""One Valkey or Redis primary: its pipeline, its replicas' acknowledgements and its health."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from redis import RedisError
from redis.asyncio.connection import AbstractConnection

from router_svc.state.batcher import Batcher, BatchError
from router_svc.state.port import NotSentError
from router_svc.state.redis_protocol import (
    CONNECTION_ERRORS,
    TIMEOUT_SECONDS,
    Command,
    describe_error,
    get_error_code,
    parse_info,
    parse_map,
    send_pipeline,
)
from router_svc.state.replication import ReplicaQuorum
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.server.tasks import run_in_background

log = logging.getLogger(__name__)

PROBE_INTERVAL_SECONDS = 0.5
REPLICA_TIMEOUT_SECONDS = 1.0

_UNAVAILABLE_MESSAGE = Message("storage.unavailable")
_WRITES_REJECTED_MESSAGE = Message("storage.writes_rejected")
_DURABLE_SETTINGS = {b"appendonly": b"yes", b"appendfsync": b"always"}

_REDIRECT_CODES = frozenset({"MOVED", "ASK", "CROSSSLOT", "TRYAGAIN"})
_NOT_SERVING_CODES = frozenset({"READONLY", "MASTERDOWN", "LOADING"})
_WRITE_REJECTION_CODES = frozenset(
    {"OOM", "NOREPLICAS", "MISCONF", "CLUSTERDOWN", "BUSY", "NOPERM"}
)
# The server returns these before a script's first write, so the script has changed nothing.
_REJECTION_CODES = _NOT_SERVING_CODES | _WRITE_REJECTION_CODES


class Kind(Enum):
    READ = auto()
    ADD = auto()
    SET_IF_ABSENT = auto()
    COMPARE_AND_SET = auto()


class Operation(NamedTuple):
    kind: Kind
    command: Command
    is_asking: bool = False
    """Whether the operation follows a cluster's ASK redirect."""


_REPLICATED_KINDS = (Kind.SET_IF_ABSENT, Kind.COMPARE_AND_SET)
# A script with a shebang and no flags is declared to write. The server rejects it whenever it
# would reject a write, unlike PING, and yet it stores nothing.
_WRITE_PROBE = Operation(Kind.READ, ("EVAL", "#!lua\nreturn 1", 0))
_INFO = Operation(Kind.READ, ("INFO", "memory", "replication"))


class RedirectError(NotSentError):
    """A cluster node rejected the operation, because it does not serve the key."""

    redirect_code = ""
    redirect_target = ""
    """`slot host:port`, for MOVED and ASK."""


class Primary:
    """A connection to one primary.

    Every pipeline ends with ROLE, so a demoted primary's replies are never used.
    """

    def __init__(self, connection: AbstractConnection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._batcher = Batcher[Operation](self._execute_batch, probe=_WRITE_PROBE)
        self._quorum = ReplicaQuorum()
        self._run_id: str | None = None
        self._is_inspected = False
        self._supports_role = True
        self._supports_wait = True
        self._should_reconnect = False
        self._has_error = False
        self._can_evict = False
        self._logged_warnings: set[str] = set()

    @property
    def is_up(self) -> bool:
        is_rejecting = self._has_error or self._can_evict or self._quorum.is_blocked
        return not (self._batcher.is_down or is_rejecting)

    def submit_operation(self, operation: Operation) -> asyncio.Future[Any]:
        return self._batcher.submit_operation(operation)

    async def fetch_free_bytes(self) -> float:
        fields = parse_info(await self.submit_operation(_INFO))
        capacity_bytes = int(fields.get("maxmemory", 0)) or int(
            fields.get("total_system_memory", 0)
        )
        # Replicas' and the append-only file's buffers do not count against maxmemory.
        used_bytes = int(fields.get("used_memory", 0)) - int(
            fields.get("mem_not_counted_for_evict", 0)
        )
        return capacity_bytes - used_bytes if capacity_bytes else math.inf

    async def run(self) -> None:
        try:
            async with run_in_background(self._batcher.run()):
                while True:
                    await self._probe_server()
                    await asyncio.sleep(PROBE_INTERVAL_SECONDS)
        finally:
            await self._connection.disconnect(nowait=True)

    async def _probe_server(self) -> None:
        """Keep `is_up` accurate on an idle router, and detect when writes succeed again."""
        if self._quorum.is_failover_suspected(time.monotonic()):
            self._should_reconnect = True  # The address may now resolve to a new primary.
        with suppress(SkillwayError):
            info = await self.submit_operation(_INFO)
            if info:
                self._apply_info(parse_info(info))
        with suppress(SkillwayError):
            await self.submit_operation(_WRITE_PROBE)
            if self._has_error:
                log.info("The shared state at %s accepts writes again", self._name)
            self._has_error = False

    async def _execute_batch(self, operations: list[Operation]) -> list[Any]:
        try:
            await self._ensure_connected()
        except CONNECTION_ERRORS as error:
            self._record_error(describe_error(error))
            raise NotSentError(Code.UNAVAILABLE, _UNAVAILABLE_MESSAGE) from None
        if not (self._can_evict or self._quorum.is_blocked):
            return await self._send_operations(operations)
        allowed_operations = [
            operation for operation in operations if self._is_operation_allowed(operation)
        ]
        is_sent = [self._is_operation_allowed(operation) for operation in operations]
        try:
            return _merge_results(is_sent, await self._send_operations(allowed_operations))
        except BatchError as error:
            raise BatchError(_merge_results(is_sent, error.results)) from None

    def _is_operation_allowed(self, operation: Operation) -> bool:
        if self._can_evict and operation.kind is Kind.SET_IF_ABSENT:
            return False  # The key may be absent only because the server evicted it.
        return not (self._quorum.is_blocked and operation.kind in _REPLICATED_KINDS)

    async def _send_operations(self, operations: list[Operation]) -> list[Any]:
        try:
            replies, role = await self._send_with_role(operations)
        except CONNECTION_ERRORS as error:
            self._record_error(describe_error(error))
            raise BatchError([_create_unknown_error() for _ in operations]) from None
        results = [
            self._convert_error(operation, reply) if isinstance(reply, RedisError) else reply
            for operation, reply in zip(operations, replies, strict=True)
        ]
        is_demoted = isinstance(role, list) and role[0] != b"master"
        if is_demoted or any(
            reply.status_code in _NOT_SERVING_CODES
            for reply in (*replies, role)
            if isinstance(reply, RedisError)
        ):
            self._record_error("the server is not a primary, or is loading its data")
            await self._connection.disconnect(nowait=True)
            raise BatchError(list(map(_discard_result, operations, results, strict=True)))
        if isinstance(role, list) and self._supports_wait:
            self._record_replicas(role)
            if self._quorum.required_count:
                await self._wait_for_replicas(operations, results, primary_offset=role[1])
        return results

    async def _send_with_role(self, operations: list[Operation]) -> tuple[list[Any], Any]:
        commands: list[Command] = []
        reply_indexes = []
        for operation in operations:
            if operation.is_asking:
                commands.append(("ASKING",))
            reply_indexes.append(len(commands))
            commands.append(operation.command)
        if self._supports_role:
            commands.append(("ROLE",))
        replies = await send_pipeline(self._connection, commands)
        role = replies[-1] if self._supports_role else None
        return [replies[index] for index in reply_indexes], role

    def _record_replicas(self, role: list[Any]) -> None:
        previous_count = self._quorum.required_count
        was_blocked = self._quorum.is_blocked
        self._quorum.record_offsets([int(replica[2]) for replica in role[2]], time.monotonic())
        if self._quorum.is_blocked and not was_blocked:
            log.warning("The shared state at %s lacks a replica; writes are blocked", self._name)
        if self._quorum.required_count < previous_count:
            log.warning(
                "The shared state at %s continues with %d of %d replicas; "
                "promoting an absent replica would lose records of writes",
                self._name,
                self._quorum.required_count,
                previous_count,
            )

    async def _wait_for_replicas(
        self, operations: list[Operation], results: list[Any], primary_offset: int
    ) -> None:
        """Replace each result that a failover could undo with an error."""
        indexes = [
            index
            for index, operation in enumerate(operations)
            if operation.kind in _REPLICATED_KINDS and not isinstance(results[index], SkillwayError)
        ]
        if indexes and not await self._confirm_replication(primary_offset):
            for index in indexes:
                results[index] = _create_unknown_error()

    async def _confirm_replication(self, primary_offset: int) -> bool:
        started_at = time.monotonic()
        required_count = self._quorum.required_count
        if self._quorum.is_blocked:
            return False
        command = ("WAIT", required_count, int(REPLICA_TIMEOUT_SECONDS * 1000))
        try:
            [reply] = await send_pipeline(
                self._connection, [command], REPLICA_TIMEOUT_SECONDS + TIMEOUT_SECONDS
            )
        except CONNECTION_ERRORS as error:
            reply = error
        if isinstance(reply, Exception):
            self._record_error(describe_error(reply))
            return False
        if reply < required_count:
            log.warning("The shared state at %s has a slow replica; writes are blocked", self._name)
            self._quorum.record_timeout(primary_offset, started_at)
        return bool(reply >= required_count)

    def _convert_error(self, operation: Operation, error: RedisError) -> SkillwayError | None:
        code = get_error_code(error)
        if code in _REDIRECT_CODES:
            redirect = RedirectError(Code.UNAVAILABLE, _UNAVAILABLE_MESSAGE)
            redirect.redirect_code = code
            redirect.redirect_target = str(error)
            return redirect
        if operation is _INFO or (operation is _WRITE_PROBE and code not in _REJECTION_CODES):
            return None  # A managed service or a proxy may not support the command.
        self._record_error(describe_error(error))
        if operation is _WRITE_PROBE and code != "OOM":
            self._should_reconnect = True
        if code in _REJECTION_CODES or operation.command[0] != "EVAL":
            return NotSentError(Code.UNAVAILABLE, _WRITES_REJECTED_MESSAGE)
        return _create_unknown_error()

    async def _ensure_connected(self) -> None:
        connection = self._connection
        if connection.is_connected and self._is_inspected and not self._should_reconnect:
            with suppress(*CONNECTION_ERRORS):
                if not await connection.can_read():  # Otherwise the server has disconnected.
                    return
        self._is_inspected = False
        self._should_reconnect = False
        await connection.disconnect(nowait=True)
        await self._inspect_server()
        self._is_inspected = True

    async def _inspect_server(self) -> None:
        """Open the connection and inspect the server, which may differ from the previous one."""
        commands: list[Command] = [
            ("ROLE",),
            ("WAIT", 0, 1),
            (*_INFO.command, "server"),
            ("CONFIG", "GET", *_DURABLE_SETTINGS),
        ]
        role_reply, wait_reply, info_reply, settings_reply = await send_pipeline(
            self._connection, commands
        )
        for reply in (role_reply, wait_reply):
            if get_error_code(reply) in ("LOADING", "MASTERDOWN", "BUSY"):
                raise reply
        self._supports_role = not isinstance(role_reply, RedisError)
        if self._supports_role and role_reply[0] != b"master":
            raise ConnectionError(
                f"ROLE is {role_reply[0].decode()}, so the server is not a primary"
            )
        self._supports_wait = not isinstance(wait_reply, RedisError)
        if not (self._supports_role and self._supports_wait):
            self._warn_once("rejects ROLE or WAIT, so a write may run twice after a failover")
        fields = parse_info(info_reply)
        # Not master_replid, which also changes when a server gets its first replica.
        if fields.get("run_id") != self._run_id:
            self._run_id = fields.get("run_id")
            self._quorum = ReplicaQuorum()
        self._apply_info(fields)
        actual_settings = parse_map(settings_reply)
        missing_settings = [
            b"%s %s" % (name, value)
            for name, value in _DURABLE_SETTINGS.items()
            if actual_settings.get(name, value) != value
        ]
        if missing_settings:
            names = b", ".join(missing_settings).decode()
            self._warn_once(f"requires {names}, or a write may run twice after a crash")

    def _apply_info(self, fields: dict[str, str]) -> None:
        # INFO has this field only if min-replicas-to-write is set.
        self._quorum.minimum_count = int("min_slaves_good_slaves" in fields)
        policy = fields.get("maxmemory_policy", "noeviction")
        can_evict = policy != "noeviction" and fields.get("maxmemory", "0") != "0"
        if can_evict and not self._can_evict:
            log.error(
                "The shared state at %s has maxmemory-policy %s, which can evict the record of "
                "a write. Writes are rejected until it has maxmemory-policy noeviction",
                self._name,
                policy,
            )
        self._can_evict = can_evict

    def _record_error(self, description: str) -> None:
        if not self._has_error:
            log.warning("The shared state is failing at %s: %s", self._name, description)
        self._has_error = True

    def _warn_once(self, problem: str) -> None:
        if problem not in self._logged_warnings:
            self._logged_warnings.add(problem)
            log.warning("The shared state at %s %s", self._name, problem)


def _create_unknown_error() -> SkillwayError:
    """Return the error for an operation that may have been applied."""
    return SkillwayError(Code.UNAVAILABLE, _UNAVAILABLE_MESSAGE)


def _discard_result(operation: Operation, result: object) -> SkillwayError:
    """Replace `result` with an error: a demoted primary's read may be stale, or its write lost."""
    if isinstance(result, SkillwayError):
        return result
    if operation.kind is Kind.READ:
        return NotSentError(Code.UNAVAILABLE, _UNAVAILABLE_MESSAGE)
    return _create_unknown_error()


def _merge_results(is_sent: list[bool], results: list[Any]) -> list[Any]:
    remaining_results = iter(results)
    return [
        next(remaining_results)
        if was_sent
        else NotSentError(Code.UNAVAILABLE, _WRITES_REJECTED_MESSAGE)
        for was_sent in is_sent
    ]
