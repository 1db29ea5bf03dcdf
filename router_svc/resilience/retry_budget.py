"""Bounds the extra load that retried reads put on a failing backend."""

RETRY_RATIO = 0.1
"""The fraction of a retry that each call deposits."""
MAX_BALANCE = 100.0
"""Enough to retry the reads that were in flight on an instance that crashed."""


class RetryBudget:
    def __init__(self) -> None:
        self._balance = MAX_BALANCE

    def deposit_for_call(self) -> None:
        if self._balance < MAX_BALANCE:
            self._balance += RETRY_RATIO

    def try_withdraw_retry(self) -> bool:
        if self._balance < 1:
            return False
        self._balance -= 1
        return True
