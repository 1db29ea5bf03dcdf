"""Counts the requests that a limit or a circuit breaker rejected."""

from typing import Literal, get_args

from prometheus_client import Counter

LimitName = Literal[
    "caller_rate",
    "skill_rate",
    "daily_tokens",
    "conversation_tokens",
    "jobs",
    "overload",
    "breaker",
]

_LIMITED = Counter(
    "skillway_limited", "Requests that a limit or a circuit breaker rejected.", ["limit"]
)
for _limit_name in get_args(LimitName):
    _LIMITED.labels(_limit_name)


def count_rejection(limit_name: LimitName) -> None:
    _LIMITED.labels(limit_name).inc()
