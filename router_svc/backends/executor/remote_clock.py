"""Converts a deadline to an executor's monotonic clock, with no need for synchronized clocks."""

import math

MAX_DRIFT_RATIO = 0.001
"""Twice the rate at which NTP may slew one clock."""


class RemoteClock:
    """Estimates the offset of an executor's clock from the local clock.

    A message takes time to arrive, so each sample is a lower bound of the offset. A converted
    deadline is therefore slightly early and never late.
    """

    def __init__(self) -> None:
        self._offset = -math.inf
        self._sampled_at = 0.0

    def add_sample(self, remote_time: float, local_time: float) -> None:
        """Update the offset. A `remote_time` of 0 means that the executor reports no clock."""
        if remote_time:
            drift = (local_time - self._sampled_at) * MAX_DRIFT_RATIO
            self._offset = max(remote_time - local_time, self._offset - drift)
            self._sampled_at = local_time

    def convert_deadline(self, local_time: float) -> float:
        """Return `local_time` on the executor's clock, or 0 if there is no sample."""
        return local_time + self._offset if self._sampled_at else 0.0
