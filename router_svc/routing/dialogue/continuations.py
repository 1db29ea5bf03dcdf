"""Stores the dialogue of each `resume` token in shared state, where any router can load it."""

from router_svc.invocations.store import INVOCATION_TTL_SECONDS
from router_svc.routing.dialogue.state import Question
from router_svc.state import records
from router_svc.state.port import State
from router_svc.state.quota import KEY_OVERHEAD_BYTES, StorageQuota
from skillway import json_codec
from skillway.caller import Caller, derive_private_id
from skillway.errors import Code, SkillwayError
from skillway.messages import Message

CONTINUATION_TTL_SECONDS = 15 * 60


class Continuation(Question, kw_only=True):
    """A question or a confirmation, as it is stored until the user replies."""

    invocation_id: str

    @property
    def is_awaiting_confirmation(self) -> bool:
        return bool(self.version and not (self.missing or self.unread))


class ContinuationStore:
    def __init__(self, state: State, quota: StorageQuota) -> None:
        self._quota = quota
        self._state = state

    async def store_continuation(
        self, caller: Caller, token: str, continuation: Continuation
    ) -> None:
        """Store `continuation` under `token`.

        `token` must be random: it is then unforgeable, yet short enough to cost a model few tokens.
        """
        encoded = json_codec.encode(continuation)
        await self._quota.reserve_bytes(caller, len(encoded), CONTINUATION_TTL_SECONDS)
        await self._state.set_if_absent(
            _build_state_key(caller, token), encoded, CONTINUATION_TTL_SECONDS
        )

    async def load_continuation(self, caller: Caller, token: str) -> Continuation:
        [encoded] = await self._state.get_many([_build_state_key(caller, token)])
        if not encoded:
            message = Message("routing.resume_expired")
            raise SkillwayError(Code.RESUME_EXPIRED, message)
        return records.decode_record(encoded, Continuation)

    async def revoke_continuation(self, caller: Caller, token: str) -> None:
        """Replace the record with a tombstone, so that a retry cannot restore `token`."""
        key = _build_state_key(caller, token)
        encoded = (await self._state.get_many([key]))[0]
        if encoded:
            await self._quota.add_usage(caller, KEY_OVERHEAD_BYTES, INVOCATION_TTL_SECONDS)
            await self._state.compare_and_set(key, encoded, b"", INVOCATION_TTL_SECONDS)


def _build_state_key(caller: Caller, token: str) -> str:
    return f"continuation:{derive_private_id(caller, token)}"
