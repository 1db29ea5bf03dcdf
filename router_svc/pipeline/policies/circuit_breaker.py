"""Rejects calls to a version whose circuit breaker is open."""

from collections.abc import Awaitable

from router_svc.catalog.snapshot import Version
from router_svc.clock import Clock
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.policy import CallHandler, Policy
from router_svc.pipeline.results import ExecutionResult
from router_svc.resilience.metrics import count_rejection
from skillway.errors import Code, SkillwayError
from skillway.messages import Message


class CircuitBreakerPolicy(Policy):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def is_enabled(self, version: Version) -> bool:
        return bool(version.manifest.policy.circuit_breaker_threshold)

    def apply(self, next_handler: CallHandler, call: ResolvedCall) -> Awaitable[ExecutionResult]:
        breaker = call.statistics.breaker
        delay_seconds = breaker.acquire_permit(self._clock.monotonic()) if breaker else 0
        if delay_seconds:
            count_rejection("breaker")
            message = Message("call.breaker_open", skill=call.version.name)
            raise SkillwayError(Code.UNAVAILABLE, message, retry_after=delay_seconds)
        return next_handler(call)
