"""The store interface that the registry requires: range, compare-and-swap, watch and lease."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    key: str
    value: bytes | None
    """None in a watch event for a deletion."""
    revision: int
    """The store's revision when the key last changed."""


class Listing(NamedTuple):
    revision: int
    entries: list[Entry]


class Put(NamedTuple):
    key: str
    value: bytes
    lease: int = 0


class Store(Protocol):
    """Every method raises a retryable `SkillwayError` when the store is unavailable.

    A commit that fails with that error may still have been applied.
    """

    async def get_range(self, prefix: str, *, start: str = "", limit: int | None = None) -> Listing:
        """Return up to `limit` entries under `prefix`, from the key `start`, in key order.

        All entries are read at the same, latest revision.
        """

    async def commit(
        self,
        expected_revisions: Mapping[str, int],
        puts: Sequence[Put] = (),
        deletes: Sequence[str] = (),
    ) -> bool:
        """Apply `puts` and `deletes` atomically, and return whether the transaction succeeded.

        It succeeds only if every key in `expected_revisions` is at its revision; 0 means absent.
        """

    def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Entry]]:
        """Yield the changes under `prefix` since `after_revision`, in order, in whole commits.

        Raise if changes would be skipped, as after compaction. The caller must then list again.
        """

    async def grant_lease(self, ttl_seconds: int) -> int:
        """Create a lease and return its id. Keys attached to it are deleted when it expires."""

    async def renew_lease(self, lease: int) -> bool:
        """Renew `lease`, or return False if it has already expired."""

    async def revoke_lease(self, lease: int) -> None:
        """Revoke `lease`, unless it has already expired."""
