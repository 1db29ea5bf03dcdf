"""Sends a pipeline on one connection, exactly once, and decodes the server's status replies.

redis-py's clients are not used for this. They resend commands after a connection error, so a
SET NX could find its own value and an increment could apply twice. Their cluster pipeline also
cannot send WAIT on the connection that wrote.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
from redis import BusyLoadingError, RedisError, ResponseError
from redis.asyncio.connection import AbstractConnection

type Command = tuple[str | bytes | int, ...]

TIMEOUT_SECONDS = 1.0
CONNECTION_ERRORS = (RedisError, OSError)
"""Includes `TimeoutError`, which is an `OSError`."""

_pack_command: Callable[[Any], bytes] = hiredis.pack_command  # Its stub allows only one argument.


async def send_pipeline(
    connection: AbstractConnection,
    commands: Sequence[Command],
    timeout_seconds: float = TIMEOUT_SECONDS,
) -> list[Any]:
    """Return one reply for each of `commands`. An error reply is returned as a `RedisError`."""
    replies: list[Any] = []
    try:
        async with asyncio.timeout(timeout_seconds):
            # The connection's own packer first converts each argument in Python.
            packed_commands = b"".join(map(_pack_command, commands))
            await connection.send_packed_command(packed_commands, check_health=False)
            for _ in commands:
                try:
                    replies.append(await connection.read_response(disconnect_on_error=False))
                except (ResponseError, BusyLoadingError) as error:
                    replies.append(error)
    except BaseException:
        # Otherwise the next pipeline would read this pipeline's remaining replies.
        await connection.disconnect(nowait=True)
        raise
    return replies


def get_error_code(reply: object) -> str | None:
    """Return the first word of an error reply, such as READONLY, or None for any other reply."""
    return (reply.status_code or "ERR") if isinstance(reply, RedisError) else None


def describe_error(error: Exception) -> str:
    code = getattr(error, "status_code", None) or type(error).__name__
    return f"{code} {str(error).removeprefix(code).strip()}".strip()


def parse_info(reply: object) -> dict[str, str]:
    """Return the fields of an INFO or CLUSTER INFO `reply`, or no fields for an error reply."""
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def parse_map(reply: object) -> dict[bytes, bytes]:
    """Convert a RESP3 map or a RESP2 flat list to a dict. An error reply gives an empty dict."""
    if isinstance(reply, list):
        return dict(zip(reply[::2], reply[1::2], strict=True))
    return reply if isinstance(reply, dict) else {}
