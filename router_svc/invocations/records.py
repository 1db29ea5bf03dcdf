"""The invocation record, as routers of any release store it.

These types copy the API's types, so that a change to those leaves the stored form as it is. A new
field needs a default that is not encoded, such as `msgspec.UNSET`: the first release replaces a
record by comparing it with its own encoding, and so cannot replace one with an unknown field.
"""

from functools import cached_property
from typing import Any

import msgspec

from router_svc.catalog.snapshot import Version
from router_svc.state import records
from skillway import json_codec
from skillway.errors import (
    Failure,
    SkillwayError,
    get_message_ids,
    restore_error,
)
from skillway.manifest.model import Effect
from skillway.messages import MessageReference


class Outcome(msgspec.Struct, omit_defaults=True):
    """The result or the failure of one invocation."""

    result: Any = None
    """For a failure it holds the message ids, since every release preserves this field."""
    failure: Failure | None = None
    # The manifest's output settings. A repeat may arrive after the version has left the snapshot.
    fields: dict[str, Any] | None = None
    untrusted: dict[str, Any] | None = None
    max_characters: int | None = None
    steps: dict[str, str] = {}
    """The status of each composite step that gave no result."""
    is_final: bool = True
    """If False, a repeat runs the call again: it never started, or it is resumable."""
    metadata: dict[str, Any] | None = None
    """The status and the headers of an upstream's response, as fields of `_gateway`."""

    @staticmethod
    def from_result(
        version: Version, result: Any, metadata: dict[str, Any] | None = None
    ) -> Outcome:
        max_characters = version.manifest.output.max_output_characters
        return Outcome(
            result, None, version.fields, version.untrusted, max_characters, metadata=metadata
        )

    @staticmethod
    def from_error(error: SkillwayError, *, is_final: bool = True) -> Outcome:
        message_ids = msgspec.to_builtins(get_message_ids(error)) or None
        return Outcome(message_ids, error.failure, is_final=is_final)

    def to_error(self) -> SkillwayError:
        """Return the failure as an error. The caller must check that there is a failure."""
        assert self.failure
        message_ids = msgspec.convert(self.result or {}, dict[str, MessageReference])
        return restore_error(SkillwayError, self.failure, message_ids)


class StoredKey(msgspec.Struct, omit_defaults=True):
    name: str
    sha256: str
    roles: tuple[str, ...]
    scopes: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    tier: str = ""
    expires: int | None = None
    grants: dict[str, tuple[str, ...]] = {}
    denied_skills: tuple[str, ...] = msgspec.field(default=(), name="barred")


class StoredCaller(msgspec.Struct):
    issuer: str
    client: str
    subject: str
    tier: str = ""


class StoredRequest(msgspec.Struct):
    arguments: dict[str, Any] = {}
    version: str | None = None
    context: dict[str, Any] = {}
    conversation_id: str | None = None
    idempotency_key: str | None = None
    deadline_ms: int | None = None
    max_output_characters: int | None = None
    view: str = "concise"
    base_result_id: str | None = msgspec.field(default=None, name="holds")
    explain: bool = False
    asynchronous: bool = msgspec.field(default=False, name="async")
    key_for_writes: bool = False


class StoredTrace(msgspec.Struct, omit_defaults=True):
    id: str
    span_id: str
    sampled: bool = False
    state: str = ""


class StoredLineage(msgspec.Struct):
    trace: StoredTrace
    decision_id: str = msgspec.field(name="decision")
    is_secret: bool


class Job(msgspec.Struct):
    """What any router needs to build a job's response, serve its child calls, or rerun a read."""

    key: StoredKey
    caller: StoredCaller
    request: StoredRequest
    """For a write, it has no arguments."""
    effect: Effect
    lineage: StoredLineage
    deadline: float
    """A Unix time."""
    run_count: int = msgspec.field(name="runs")


class Invocation(records.Record, dict=True):
    caller_digest: str = msgspec.field(name="caller")
    """A record is shown only to the caller with this digest."""
    skill: str
    """The name that was called."""
    version: str
    is_read: bool
    fingerprint: str
    """A digest of the skill's name and of the arguments as the caller sent them."""
    instance_id: str | None = msgspec.field(name="executor")
    """The backend instance that owns a write or a job. If None, the router is the owner."""
    router_id: str = msgspec.field(name="router")
    claim_token: str = msgspec.field(name="claim")
    """Distinguishes this claim from any other claim of the same invocation id."""
    claimed_at: float = msgspec.field(name="at")
    expires_at: float = msgspec.field(name="due")
    """When the router stops trying to store an outcome. Both times are Unix times."""
    outcome: Outcome | None = None
    job: Job | None = None
    is_resumable: bool = msgspec.field(default=False, name="is_composite")
    """Whether its child calls have their own records, so that a repeat may run it again."""

    @cached_property
    def encoded(self) -> bytes:
        """The bytes that were read or will be written, for compare-and-set."""
        return json_codec.encode(self)

    @staticmethod
    def decode(encoded: bytes) -> Invocation:
        record = records.decode_record(encoded, Invocation)
        record.encoded = encoded
        return record

    def encode_with_outcome(self, outcome: Outcome) -> bytes:
        """Encode the record with `outcome`, preserving any field that a later release wrote."""
        return json_codec.encode(_decode_fields(self.encoded) | {"outcome": outcome})


_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def copy_as[T](source: object, target_type: type[T]) -> T:
    """Convert between a stored type and its API type, by the attributes that both have."""
    return msgspec.convert(source, target_type, from_attributes=True)
