"""The time source that the call pipeline reads, which unit tests replace."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Clock(NamedTuple):
    monotonic: Callable[[], float]
    time: Callable[[], float]
    """Returns the Unix time, for values that other routers read."""
    sleep: Callable[[float], Awaitable[None]]


SYSTEM_CLOCK = Clock(time.monotonic, time.time, asyncio.sleep)
