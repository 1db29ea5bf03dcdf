"""Counts the tokens of each caller and conversation. It fails open without shared state."""

import time
from collections.abc import Sequence
from contextlib import suppress

from router_svc.config import Limits
from router_svc.resilience.metrics import count_rejection
from router_svc.state.port import State
from router_svc.state.quota import KEY_OVERHEAD_BYTES, Priority, StorageQuota
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.messages import Message

DAY_SECONDS = 86_400
SKILL_USE_TTL_SECONDS = 600
NEAR_LIMIT_RATIO = 0.8


class TokenBudgets:
    def __init__(self, state: State, quota: StorageQuota) -> None:
        self._quota = quota
        self._state = state

    async def check_budgets(
        self, caller: Caller, conversation_id: str | None, limits: Limits
    ) -> int:
        """Return the conversation's token count, or raise if a budget in `limits` is exhausted."""
        try:
            counts = await self._state.get_many(
                [_build_day_key(caller), _build_conversation_key(caller, conversation_id)]
            )
        except SkillwayError:
            return 0
        daily_total, conversation_total = (int(count or 0) for count in counts)
        if limits.conversation_tokens and conversation_total >= limits.conversation_tokens:
            count_rejection("conversation_tokens")
            message = Message("limit.conversation_tokens", limit=limits.conversation_tokens)
            raise SkillwayError(Code.CONVERSATION_SPENT, message)
        if limits.daily_tokens and daily_total >= limits.daily_tokens:
            count_rejection("daily_tokens")
            message = Message("limit.daily_tokens", limit=limits.daily_tokens)
            raise SkillwayError(
                Code.BUDGET_SPENT, message, retry_after=DAY_SECONDS - time.time() % DAY_SECONDS
            )
        needs_day_counter = limits.daily_tokens and not daily_total
        needs_conversation_counter = (
            conversation_id and limits.conversation_tokens and not conversation_total
        )
        if needs_day_counter or needs_conversation_counter:
            await self._quota.require_capacity(caller)
        return conversation_total

    async def get_history(
        self, caller: Caller, conversation_id: str | None, limits: Limits, skills: Sequence[str]
    ) -> tuple[set[str], bool]:
        """Return the `skills` that the conversation used recently, and a low-budget flag.

        The flag is True if a token count has reached `NEAR_LIMIT_RATIO` of its limit.
        """
        keys = [_build_day_key(caller), _build_conversation_key(caller, conversation_id)]
        keys += (_build_skill_use_key(caller, conversation_id, skill) for skill in skills)
        try:
            daily_total, conversation_total, *use_counts = (
                int(count or 0) for count in await self._state.get_many(keys)
            )
        except SkillwayError:
            return set(), False
        budgets = (
            (daily_total, limits.daily_tokens),
            (conversation_total, limits.conversation_tokens),
        )
        is_near_limit = any(limit and total >= NEAR_LIMIT_RATIO * limit for total, limit in budgets)
        return {
            skill for skill, count in zip(skills, use_counts, strict=True) if count
        }, is_near_limit

    async def record_skill_use(self, caller: Caller, conversation_id: str, skill: str) -> None:
        if await self._quota.has_capacity(caller, 0, Priority.RECORD):
            await self._increment_counter(
                caller,
                _build_skill_use_key(caller, conversation_id, skill),
                1,
                SKILL_USE_TTL_SECONDS,
            )

    async def charge_tokens(
        self, caller: Caller, conversation_id: str | None, limits: Limits, token_count: int
    ) -> None:
        if limits.daily_tokens:
            await self._increment_counter(caller, _build_day_key(caller), token_count, DAY_SECONDS)
        if conversation_id and (
            limits.conversation_tokens or await self._quota.has_capacity(caller, 0, Priority.RECORD)
        ):
            await self._increment_counter(
                caller, _build_conversation_key(caller, conversation_id), token_count, DAY_SECONDS
            )

    async def _increment_counter(
        self, caller: Caller, key: str, amount: int, ttl_seconds: float
    ) -> None:
        with suppress(SkillwayError):
            is_new = await self._state.increment_counter(key, amount, ttl_seconds) == amount
            if is_new:
                await self._quota.add_usage(caller, KEY_OVERHEAD_BYTES, ttl_seconds)


def _build_skill_use_key(caller: Caller, conversation_id: str | None, skill: str) -> str:
    return f"used:{derive_private_id(caller, conversation_id or '')}:{skill}"


def _build_day_key(caller: Caller) -> str:
    return f"day:{derive_private_id(caller, str(int(time.time() // DAY_SECONDS)))}"


def _build_conversation_key(caller: Caller, conversation_id: str | None) -> str:
    return f"conversation:{derive_private_id(caller, conversation_id or '')}"
