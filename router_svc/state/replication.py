"""Decides how many replicas must acknowledge a write. It does no I/O and reads no clock."""

import math
from collections.abc import Sequence

FAILOVER_GRACE_SECONDS = 3.0
"""How long writes are rejected after a replica stops acknowledging: it may have been promoted."""
UNSTABLE_SECONDS = 60.0
"""How long after a replica's exclusion a late failover, or a second exclusion, is expected."""


class ReplicaQuorum:
    """Requires every replica of one primary, except those that lag beyond the grace period."""

    def __init__(self) -> None:
        self.minimum_count = 0
        """`required_count` never falls below this, however long the replicas are absent."""
        self._expected_count = 0
        self._blocked_since: float | None = None
        self._excluded_at = -math.inf
        self._readmit_at = -math.inf
        self._required_offset = 0
        """A replica counts only once it has acknowledged this replication offset."""

    @property
    def required_count(self) -> int:
        return max(self._expected_count, self.minimum_count)

    @property
    def is_blocked(self) -> bool:
        return self._blocked_since is not None

    def is_failover_suspected(self, now: float) -> bool:
        return self.is_blocked or now < self._excluded_at + UNSTABLE_SECONDS

    def record_offsets(self, replica_offsets: Sequence[int], now: float) -> None:
        """Update the quorum from the offset that each connected replica has acknowledged."""
        current_count = sum(offset >= self._required_offset for offset in replica_offsets)
        if current_count >= self.required_count:
            self._blocked_since = None
            if now >= self._readmit_at:
                self._expected_count = current_count
        elif self._blocked_since is None:
            self._blocked_since = now
        elif now >= self._blocked_since + FAILOVER_GRACE_SECONDS:
            self._exclude_replicas(current_count, now)

    def record_timeout(self, primary_offset: int, started_at: float) -> None:
        """Block writes after too few replicas acknowledged a WAIT for `primary_offset`."""
        self._required_offset = primary_offset
        if self._blocked_since is None:
            self._blocked_since = started_at

    def _exclude_replicas(self, current_count: int, now: float) -> None:
        remaining_count = max(current_count, self.minimum_count)
        if remaining_count == self.required_count:
            return
        if now < self._excluded_at + UNSTABLE_SECONDS:
            # A replica that is always slow would otherwise block writes again immediately.
            self._readmit_at = now + UNSTABLE_SECONDS
        self._excluded_at = now
        self._expected_count = remaining_count
        if current_count >= remaining_count:
            self._blocked_since = None
