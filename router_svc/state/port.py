"""The shared state interface: four primitives with expiry, and a query for free space."""

from collections.abc import Sequence
from typing import Protocol

from skillway.errors import SkillwayError


class NotSentError(SkillwayError):
    """The operation was never sent, or the store rejected it: it was certainly not applied."""


class State(Protocol):
    """A key-value store whose methods are atomic.

    Each method raises a retryable `SkillwayError` if the store is unavailable. A write that fails
    this way may still have been applied.
    """

    @property
    def is_up(self) -> bool:
        """False while any kind of operation is rejected. Other kinds, such as reads, may work."""

    async def get_free_bytes(self) -> float:
        """Return the store's remaining capacity, or infinity if the store reports none."""

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the value of each of `keys`, or None for a missing key.

        Each key is read atomically, but a cluster reads different keys at different times.
        """

    async def set_if_absent(self, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        """Set `key` and return None, or return the existing value if `key` is already set."""

    async def compare_and_set(
        self, key: str, expected: bytes, value: bytes | None, ttl_seconds: float
    ) -> bool:
        """Set `key` to `value` if its value equals `expected`, and return whether it did.

        A `value` of None deletes `key`.
        """

    async def increment_counter(self, key: str, amount: int, ttl_seconds: float) -> int:
        """Add `amount` to the counter at `key`, and return the new total.

        `ttl_seconds` counts from the first addition.
        """
