"""Stores a routing result under its idempotency key, so that a retry is not routed again."""

from contextlib import suppress

from router_svc.invocations.store import INVOCATION_TTL_SECONDS
from router_svc.routing.dialogue.state import DialogueState
from router_svc.state import records
from router_svc.state.port import State
from router_svc.state.quota import StorageQuota
from skillway import json_codec
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.messages import Message


class StoredResult(DialogueState, kw_only=True):
    fingerprint: str
    """The digest of the request's `text`, `arguments`, `version` and `confirm`."""
    outcome: str
    skill: str | None
    candidates: list[tuple[str, float]]
    question: str | None
    next_step: str | None
    token: str
    """The `resume` token, which is returned only if the dialogue continues."""
    invocation_id: str | None = None
    """The id from the pending question, unless the caller sent an idempotency key."""


class ResultStore:
    """Stores results on a best-effort basis.

    If shared state is unavailable or the quota is exhausted, a retry is routed again. That is safe,
    since no write can run in either case.
    """

    def __init__(self, state: State, quota: StorageQuota) -> None:
        self._quota = quota
        self._state = state

    async def load_result(
        self, caller: Caller, idempotency_key: str, fingerprint: str
    ) -> StoredResult | None:
        stored = None
        with suppress(SkillwayError):
            [stored] = await self._state.get_many([_build_state_key(caller, idempotency_key)])
        return _decode_matching_result(stored, fingerprint) if stored else None

    async def store_result(
        self, caller: Caller, idempotency_key: str, result: StoredResult
    ) -> StoredResult:
        """Store and return `result`.

        If a concurrent request has already stored a result, return that result instead.
        """
        stored = None
        with suppress(SkillwayError):
            encoded = json_codec.encode(result)
            await self._quota.reserve_bytes(caller, len(encoded), INVOCATION_TTL_SECONDS)
            stored = await self._state.set_if_absent(
                _build_state_key(caller, idempotency_key), encoded, INVOCATION_TTL_SECONDS
            )
        return _decode_matching_result(stored, result.fingerprint) if stored else result


def _decode_matching_result(encoded: bytes, fingerprint: str) -> StoredResult:
    result = records.decode_record(encoded, StoredResult)
    if result.fingerprint != fingerprint:
        raise SkillwayError(Code.KEY_REUSED, Message("routing.key_reused"))
    return result


def _build_state_key(caller: Caller, idempotency_key: str) -> str:
    return f"verdict:{derive_private_id(caller, idempotency_key)}"
