"""Applies a caller's rate limit and token budgets, according to its tier."""

from router_svc.config import Config, Limits
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.context import RequestContext
from router_svc.resilience.budgets import TokenBudgets
from router_svc.resilience.rate_limiter import RateLimit, RateLimiter


class CallerQuotas:
    def __init__(self, config: Config, rate_limiter: RateLimiter, budgets: TokenBudgets) -> None:
        self._config = config
        self._rate_limiter = rate_limiter
        self._budgets = budgets

    async def enforce_rate_limit(self, context: RequestContext) -> None:
        await self._rate_limiter.acquire_permits(
            _take_caller_rate(context, self._get_limits(context))
        )

    async def enforce_call_limits(self, call: ResolvedCall) -> int:
        """Apply the budgets and the rate limits of the caller and the skill.

        Return the tokens that the conversation has used, or 0 if no limit or policy needs them.
        """
        context = call.context
        policy = call.version.manifest.policy
        limits = self._get_limits(context)
        conversation_id = call.request.conversation_id
        conversation_tokens = 0
        if limits.daily_tokens or (
            conversation_id and (limits.conversation_tokens or policy.cache_after_tokens)
        ):
            conversation_tokens = await self._budgets.check_budgets(
                context.caller, conversation_id, limits
            )
        rate_limits = _take_caller_rate(context, limits)
        skill_rate = call.override.rate_limit or policy.rate_limit
        if skill_rate:
            rate_limits.append(RateLimit(call.version.name, skill_rate))
        if rate_limits:
            await self._rate_limiter.acquire_permits(rate_limits)
        return conversation_tokens

    async def enforce_budgets(self, context: RequestContext, conversation_id: str | None) -> None:
        limits = self._get_limits(context)
        if limits.daily_tokens or limits.conversation_tokens:
            await self._budgets.check_budgets(context.caller, conversation_id, limits)

    async def get_history(
        self, context: RequestContext, conversation_id: str | None, skills: list[str]
    ) -> tuple[set[str], bool]:
        """Return which of `skills` the conversation used recently, and whether a budget is low."""
        limits = self._get_limits(context)
        if not (conversation_id or limits.daily_tokens):
            return set(), False
        return await self._budgets.get_history(context.caller, conversation_id, limits, skills)

    async def charge_tokens(
        self,
        context: RequestContext,
        conversation_id: str | None,
        token_count: int,
        used_skill: str | None = None,
    ) -> None:
        """Charge `token_count` to the budgets, and add `used_skill` to the conversation."""
        if conversation_id and used_skill:
            await self._budgets.record_skill_use(context.caller, conversation_id, used_skill)
        limits = self._get_limits(context)
        if limits.daily_tokens or conversation_id:
            await self._budgets.charge_tokens(context.caller, conversation_id, limits, token_count)

    def _get_limits(self, context: RequestContext) -> Limits:
        return self._config.tiers.get(context.caller.tier, self._config.limits)


def _take_caller_rate(context: RequestContext, limits: Limits) -> list[RateLimit]:
    """Return the caller's rate limit the first time that it is requested for `context`."""
    charge = context.rate_limit_charge
    if charge.is_applied or not limits.calls_per_second:
        return []
    charge.is_applied = True
    return [RateLimit(context.caller, limits.calls_per_second)]
