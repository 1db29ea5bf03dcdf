"""Bounds the number of jobs that a caller runs at once and starts in a day."""

import asyncio

from router_svc.clock import Clock
from router_svc.config import JobLimits
from router_svc.invocations.recovery import InvocationRecovery, Running
from router_svc.invocations.store import INVOCATION_TTL_SECONDS, InvocationStore
from router_svc.resilience.metrics import count_rejection
from router_svc.state.port import State
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.server.message_batcher import LATE_RESULT_GRACE_SECONDS

CLAIM_TIMEOUT_SECONDS = 2.0
"""How long a slot is reserved for a job that has no record yet."""
RETRY_AFTER_SECONDS = 5


class JobLimiter:
    def __init__(
        self,
        state: State,
        store: InvocationStore,
        recovery: InvocationRecovery,
        limits: JobLimits,
        clock: Clock,
    ) -> None:
        self._state = state
        self._store = store
        self._recovery = recovery
        self._limits = limits
        self._clock = clock

    async def admit_job(
        self, caller: Caller, job_id: str, deadline: float, *, is_rerun: bool
    ) -> None:
        """Take one of the caller's slots for `job_id`, and count the job against the daily limit.

        A slot is never released: a later job takes it over, so that a crash cannot leak it.
        """
        caller_digest = derive_private_id(caller, "")
        keys = [f"job-place:{caller_digest}:{index}" for index in range(self._limits.max_running)]
        holders = dict(zip(keys, await self._state.get_many(keys), strict=True))
        if any(holder and holder.startswith(job_id.encode()) for holder in holders.values()):
            # A concurrent duplicate holds the slot and was counted, but may still be rejected.
            if not is_rerun:
                await self._check_daily_limit(caller_digest, None)
            return
        new_holder = f"{job_id} {self._clock.time()}".encode()
        ttl_seconds = deadline - self._clock.monotonic() + LATE_RESULT_GRACE_SECONDS
        key = await self._acquire_slot(holders, new_holder, ttl_seconds)
        await self._check_daily_limit(caller_digest, (key, new_holder))

    async def _acquire_slot(
        self, holders: dict[str, bytes | None], new_holder: bytes, ttl_seconds: float
    ) -> str:
        """Write `new_holder` to a free slot or to a finished job's slot, and return its key."""
        for key, holder in holders.items():
            if not holder and not await self._state.set_if_absent(key, new_holder, ttl_seconds):
                return key
        occupied = {key: holder for key, holder in holders.items() if holder}
        finished_flags = await asyncio.gather(*map(self._is_job_finished, occupied.values()))
        for (key, holder), is_finished in zip(occupied.items(), finished_flags, strict=True):
            if is_finished and await self._state.compare_and_set(
                key, holder, new_holder, ttl_seconds
            ):
                return key
        count_rejection("jobs")
        raise SkillwayError(
            Code.RATE_LIMITED,
            Message("job.too_many_running", limit=self._limits.max_running),
            Message("job.too_many_running_next_step"),
            retry_after=RETRY_AFTER_SECONDS,
        )

    async def _is_job_finished(self, holder: bytes) -> bool:
        job_id, acquired_at = holder.decode().split()
        record = await self._store.read_record(job_id)
        if record:
            return not isinstance(await self._recovery.get_status(job_id, record), Running)
        return self._clock.time() > float(acquired_at) + CLAIM_TIMEOUT_SECONDS

    async def _check_daily_limit(
        self, caller_digest: str, new_slot: tuple[str, bytes] | None
    ) -> None:
        """Count the job that took `new_slot`, if any, and raise BUDGET_SPENT above the limit."""
        day_number = int(self._clock.time() // INVOCATION_TTL_SECONDS)
        key = f"job-count:{caller_digest}:{day_number}"
        job_count = await self._state.increment_counter(
            key, 1 if new_slot else 0, INVOCATION_TTL_SECONDS
        )
        if job_count <= self._limits.max_daily:
            return
        if new_slot:  # Otherwise a retry would find the slot, and pass as a duplicate.
            await self._state.compare_and_set(*new_slot, None, CLAIM_TIMEOUT_SECONDS)
        count_rejection("jobs")
        raise SkillwayError(
            Code.BUDGET_SPENT,
            Message("job.too_many_today", limit=self._limits.max_daily),
            retry_after=(day_number + 1) * INVOCATION_TTL_SECONDS - self._clock.time(),
        )
