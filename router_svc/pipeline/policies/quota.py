"""Rejects a call that exceeds a rate limit or a token budget."""

from msgspec.structs import replace

from router_svc.catalog.snapshot import Version
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.policy import CallHandler, Policy
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.results import ExecutionResult


class QuotaPolicy(Policy):
    def __init__(self, quotas: CallerQuotas) -> None:
        self._quotas = quotas

    def is_enabled(self, version: Version) -> bool:
        return True

    async def apply(self, next_handler: CallHandler, call: ResolvedCall) -> ExecutionResult:
        conversation_tokens = await self._quotas.enforce_call_limits(call)
        if conversation_tokens:
            call = replace(call, conversation_tokens=conversation_tokens)
        return await next_handler(call)
