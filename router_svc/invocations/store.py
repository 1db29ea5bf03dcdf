"""Claims and completes invocation records, which make a call run once however often it is sent."""

import logging
import os
import secrets
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from router_svc.clock import Clock
from router_svc.invocations.records import Invocation, Outcome
from router_svc.state.port import NotSentError, State
from router_svc.state.quota import Priority, StorageQuota
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.json_codec import digest_values
from skillway.messages import Message
from skillway_common.server.tasks import StartTask, call_with_retries

log = logging.getLogger(__name__)

INVOCATION_TTL_SECONDS = 24 * 60 * 60
STORE_RETRY_SECONDS = 60.0
"""How long a router keeps trying to store an outcome or to release a claim."""
HEARTBEAT_TIMEOUT_SECONDS = 4.0


class Claim(msgspec.Struct):
    """This router's claim of an invocation id. It must end in `complete_claim`."""

    invocation_id: str
    record: Invocation
    """Replaced when the claim is transferred to another instance."""
    caller: Caller
    is_optional: bool
    """Whether the outcome may be dropped, since a repeat may run the call again."""


def generate_invocation_id() -> str:
    return os.urandom(16).hex()


def generate_claim_token() -> str:
    return secrets.token_hex(8)


def compute_fingerprint(skill: str, arguments: dict[str, Any]) -> str:
    return digest_values((skill, arguments))


def is_same_request(record: Invocation, skill: str, arguments: dict[str, Any]) -> bool:
    if record.fingerprint == compute_fingerprint(skill, arguments):
        return True
    # A record that the first release stored has the fingerprint of the rounded numbers.
    return record.fingerprint == digest_values((skill, arguments), rounds_numbers=True)


class InvocationStore:
    def __init__(
        self, state: State, quota: StorageQuota, router_id: str, start_task: StartTask, clock: Clock
    ) -> None:
        self.router_id = router_id
        self._state = state
        self._quota = quota
        self._start_task = start_task
        self._clock = clock
        self._owned_count = 0

    async def read_record(self, invocation_id: str) -> Invocation | None:
        [encoded] = await self._state.get_many([_make_record_key(invocation_id)])
        return Invocation.decode(encoded) if encoded else None

    async def try_claim(
        self, claim: Claim, previous_record: Invocation | None
    ) -> Invocation | None:
        """Store `claim.record` in place of `previous_record`, or where there is no record.

        Return None on success, and otherwise the record that another request stored.
        """
        invocation_id = claim.invocation_id
        record = claim.record
        await self._reserve_quota(claim)
        existing = None
        try:
            is_replaced = previous_record and await self._replace_record(
                invocation_id, previous_record, record.encoded
            )
            if not is_replaced:
                existing = await self._state.set_if_absent(
                    _make_record_key(invocation_id), record.encoded, INVOCATION_TTL_SECONDS
                )
        except NotSentError:
            raise
        except SkillwayError:  # The store may still apply the claim, so roll it back.
            previous_encoded = previous_record.encoded if previous_record else None
            self._start_task(self._retry_replacement(invocation_id, record, previous_encoded))
            raise
        if existing:
            return Invocation.decode(existing)
        self._owned_count += record.instance_id is None
        return None

    async def try_transfer_claim(self, claim: Claim, instance_id: str) -> bool:
        """Make `instance_id` the owner. Return False if a repeat has replaced the record."""
        new_record = replace(
            claim.record,
            instance_id=instance_id,
            claim_token=generate_claim_token(),
            claimed_at=self._clock.time(),
        )
        if not await self._replace_record(claim.invocation_id, claim.record, new_record.encoded):
            return False
        claim.record = new_record
        return True

    async def complete_claim(self, claim: Claim, outcome: Outcome | None) -> bool:
        """Store `outcome`, or release the id if it is None. Return whether the store replied."""
        record = claim.record
        encoded = await self._encode_within_quota(claim, outcome) if outcome else None
        try:
            await self._replace_record(claim.invocation_id, record, encoded)
        except SkillwayError:  # The caller still receives the outcome.
            self._start_task(self._retry_replacement(claim.invocation_id, record, encoded))
            return False
        finally:
            self._owned_count -= record.instance_id is None
        return True

    async def store_outcome(
        self, invocation_id: str, record: Invocation, outcome: Outcome | None
    ) -> bool:
        """Store `outcome`, or release the id if it is None. Return False if `record` is stale."""
        encoded = record.encode_with_outcome(outcome) if outcome else None
        return await self._replace_record(invocation_id, record, encoded)

    async def store_rejection(
        self,
        invocation_id: str,
        error: SkillwayError,
        *,
        caller: Caller,
        skill: str,
        arguments: dict[str, Any],
    ) -> None:
        """Store `error` as the final outcome of an id that the rejected call left unclaimed."""
        now = self._clock.time()
        encoded = Invocation(
            caller_digest=derive_private_id(caller, ""),
            skill=skill,
            version="",
            is_read=True,
            fingerprint=compute_fingerprint(skill, arguments),
            instance_id=None,
            router_id=self.router_id,
            claim_token="",
            claimed_at=now,
            expires_at=now,
            outcome=Outcome.from_error(error),
        ).encoded
        await self._quota.reserve_bytes(caller, len(encoded), INVOCATION_TTL_SECONDS)
        key = _make_record_key(invocation_id)
        existing = await self._state.set_if_absent(key, encoded, INVOCATION_TTL_SECONDS)
        if existing:
            existing_record = Invocation.decode(existing)
            outcome = existing_record.outcome
            if outcome and not (outcome.is_final or error.steps):
                await self._replace_record(invocation_id, existing_record, encoded)

    async def is_router_alive(self, record: Invocation) -> bool:
        """Return whether the router that owns `record` may still store its outcome."""
        now = self._clock.time()
        if now > record.expires_at:
            return False
        if now < record.claimed_at + HEARTBEAT_TIMEOUT_SECONDS:
            return True
        heartbeat_keys = [
            _make_heartbeat_key(record.router_id, now - age_seconds)
            for age_seconds in range(int(HEARTBEAT_TIMEOUT_SECONDS))
        ]
        return any(await self._state.get_many(heartbeat_keys))

    async def send_heartbeats(self) -> None:
        """Write a heartbeat key each second while this router owns an invocation."""
        while True:
            await self._clock.sleep(1)
            if self._owned_count:
                key = _make_heartbeat_key(self.router_id, self._clock.time())
                with suppress(SkillwayError):
                    await self._state.increment_counter(key, 1, 2 * HEARTBEAT_TIMEOUT_SECONDS)

    async def _replace_record(
        self, invocation_id: str, expected: Invocation, encoded: bytes | None
    ) -> bool:
        """Return False if the stored record is not `expected`. An `encoded` of None deletes it."""
        key = _make_record_key(invocation_id)
        return await self._state.compare_and_set(
            key, expected.encoded, encoded, INVOCATION_TTL_SECONDS
        )

    async def _retry_replacement(
        self, invocation_id: str, expected: Invocation, encoded: bytes | None
    ) -> None:
        try:
            await call_with_retries(
                lambda: self._replace_record(invocation_id, expected, encoded), STORE_RETRY_SECONDS
            )
        except SkillwayError as error:
            log.warning("Could not update the record of invocation %s: %s", invocation_id, error)

    async def _reserve_quota(self, claim: Claim) -> None:
        size_bytes = len(claim.record.encoded)
        if not claim.is_optional:
            await self._quota.reserve_bytes(claim.caller, size_bytes, INVOCATION_TTL_SECONDS)
        elif not await self._quota.try_reserve_bytes(
            claim.caller, size_bytes, INVOCATION_TTL_SECONDS, Priority.READ_OUTCOME
        ):
            raise NotSentError(Code.BUDGET_SPENT, Message("invocation.read_over_quota"))

    async def _encode_within_quota(self, claim: Claim, outcome: Outcome) -> bytes | None:
        """Encode the completed record. Return None for an optional one that exceeds the quota."""
        record = claim.record
        encoded = record.encode_with_outcome(outcome)
        added_bytes = len(encoded) - len(record.encoded)
        priority = Priority.READ_OUTCOME if claim.is_optional else Priority.WRITE_OUTCOME
        if outcome.failure or await self._quota.has_capacity(claim.caller, added_bytes, priority):
            await self._quota.add_usage(claim.caller, added_bytes, INVOCATION_TTL_SECONDS, priority)
            return encoded
        if claim.is_optional:
            return None
        message = Message("invocation.result_over_quota", skill=record.skill)
        failed_outcome = Outcome.from_error(SkillwayError(Code.INVALID_RESULT, message))
        return min(encoded, record.encode_with_outcome(failed_outcome), key=len)


def _make_record_key(invocation_id: str) -> str:
    return f"invocation:{invocation_id}"


def _make_heartbeat_key(router_id: str, timestamp: float) -> str:
    return f"alive:{router_id}:{int(timestamp)}"
