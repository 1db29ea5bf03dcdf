"""Bounds the work of redaction, which runs on the router's event loop."""

from dataclasses import dataclass

DEFAULT_CHECK_COUNT = 300
CHARACTERS_PER_CHECK = 200
"""Searching this much text for candidates costs about as much as checking one candidate."""


class BudgetExceededError(Exception):
    """The text has more candidates than the budget allows, so all of it must be redacted."""


@dataclass
class Budget:
    remaining_checks: int = DEFAULT_CHECK_COUNT

    def consume_checks(self, check_count: int = 1) -> None:
        self.remaining_checks -= check_count
        if self.remaining_checks < 0:
            raise BudgetExceededError
