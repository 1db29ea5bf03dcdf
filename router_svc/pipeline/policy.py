"""The interface of a stage that runs between validation and the claim."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

from router_svc.catalog.snapshot import Version
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.results import ExecutionResult

type CallHandler = Callable[[ResolvedCall], Awaitable[ExecutionResult]]


class Policy(Protocol):
    runs_before_confirmation: bool = False
    """Whether it also runs before a user is asked to confirm. It must have no side effects then."""

    @abstractmethod
    def is_enabled(self, version: Version) -> bool:
        """Return whether calls to `version` pass through `apply`. It is called once per version."""

    @abstractmethod
    def apply(self, next_handler: CallHandler, call: ResolvedCall) -> Awaitable[ExecutionResult]:
        """Pass `call` to `next_handler`, return a result in its place, or raise a SkillwayError."""


def chain_policies(policies: Sequence[Policy], last_handler: CallHandler) -> CallHandler:
    """Return a handler that applies `policies` in order, and then calls `last_handler`."""
    handler = last_handler
    for policy in reversed(policies):
        handler = partial(policy.apply, handler)
    return handler
