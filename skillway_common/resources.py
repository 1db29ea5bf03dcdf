"""The records that the registry stores and streams to routers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from skillway.manifest.cases import Case
from skillway.manifest.routes import Route
from skillway.messages import Message

type Changes = Mapping[str, bytes | None]
"""JSON documents by resource name. None deletes the resource."""

State = Literal["draft", "active", "draining", "disabled", "deprecated"]

# Prefixes of resource names.
SKILL_PREFIX = "skill/"
MANIFEST_PREFIX = "manifest/"
KEY_PREFIX = "key/"
INSTANCE_PREFIX = "instance/"
CATALOG_PREFIXES = (SKILL_PREFIX, MANIFEST_PREFIX)
"""The resources of the catalog, which a router may NACK."""


class Position(NamedTuple):
    """The sort key of snapshots. A restore from backup lowers `revision` and raises `epoch`."""

    epoch: int = 0
    revision: int = 0


class Release(msgspec.Struct, frozen=True, omit_defaults=True):
    """The registry's metadata for a published version, stored alongside its manifest."""

    digest: str
    state: State
    scope: str
    """A copy of the manifest's scope, because routers receive no manifest for a disabled
    version."""
    contract: int = 0
    """0 for the contract that the unversioned name resolves to. Otherwise, the major version that
    introduced the breaking change."""
    dependencies: tuple[str, ...] = msgspec.field(default=(), name="needs")
    """The names of the skills that its steps call."""
    sensitive: bool = False
    """Whether the version has values to redact from the log, which old callers may still send."""
    activation_order: int = msgspec.field(default=0, name="turn")
    """Higher for a version that received traffic more recently; 0 if it never received traffic."""
    replaced_version: str | None = msgspec.field(default=None, name="replaced")
    """The version that served the traffic before this version received all of it."""
    manually_disabled: bool = msgspec.field(default=False, name="held")
    """Whether it was deliberately taken out of service. No push or rollback implicitly restores
    it."""
    development: bool = False
    """Whether it is a development pre-release, which is never a baseline for comparison."""
    successor: str | None = None
    """`name` or `name@version`. The default is the active version of the same skill."""
    renames: dict[str, str] = {}
    """The successor's names for this version's arguments."""


class Rollout(msgspec.Struct, frozen=True, omit_defaults=True):
    """The traffic that is sent to the newer of two active versions."""

    version: str
    percent: int
    groups: tuple[str, ...] = ()


class PendingRollout(msgspec.Struct, frozen=True, omit_defaults=True):
    """A traffic shift that is pending until its version has a ready instance."""

    rollout: Rollout = msgspec.field(name="split")
    rollback: bool = False


class Override(msgspec.Struct, frozen=True, omit_defaults=True):
    timeout_ms: int | None = None
    rate_limit: float | None = None
    max_output_characters: int | None = None
    expires: int | None = None
    """The expiration time, as a Unix timestamp in seconds."""


class SkillRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    releases: dict[str, Release] = {}
    rollout: Rollout | None = None
    pending_rollout: PendingRollout | None = msgspec.field(default=None, name="awaited")
    route: Route | None = None
    alias: str | None = None
    """The skill's tool name, if an older skill already has the default tool name."""
    cases: tuple[Case, ...] = ()
    overrides: dict[str, Override] = {}
    """The overrides by version. The empty key applies to all versions."""

    def get_versions_in_state(self, *states: State) -> list[str]:
        return [version for version, release in self.releases.items() if release.state in states]

    @property
    def stable_version(self) -> str | None:
        """The active version that receives all traffic except a rollout's percentage."""
        canary = self.rollout and self.rollout.version
        return next(
            (version for version in self.get_versions_in_state("active") if version != canary), None
        )

    def get_override(self, version: str, now: float) -> Override:
        """Merge the overrides that are in effect at `now`.

        The override for `version` takes precedence over the override for all versions.
        """
        values: dict[str, Any] = {}
        for entry in map(self.overrides.get, ("", version)):
            if entry and not (entry.expires and entry.expires <= now):
                values |= msgspec.to_builtins(entry)
        return Override(**values)

    def get_call_name(self, version: str) -> str:
        """Return the name that callers use for the contract of `version`."""
        contract = self.releases[version].contract
        return f"{self.name}@{contract}" if contract else self.name


class Emergency(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The destination of every sentence while normal routing is unreliable."""

    mode: Literal["off", "keywords", "skill", "handoff"] = "off"
    skill: str = ""

    def __post_init__(self) -> None:
        if (self.mode == "skill") != bool(self.skill):
            raise ValueError(Message("routing.invalid_emergency_skill"))


class Instance(msgspec.Struct, frozen=True):
    """A running executor."""

    id: str
    address: str
    token: str
    skills: dict[str, str]
    """The digest of the implementation's schemas, by `name@version`."""
    key_name: str
    lease: int
    draining: bool = False

    def can_serve(self, ref: str, schemas_digest: str) -> bool:
        return not self.draining and self.skills.get(ref) == schemas_digest


def filter_changes_by_prefix(prefix: str, changes: Changes) -> Changes:
    """Return the `changes` whose names start with `prefix`, with the prefix removed."""
    return {name[len(prefix) :]: text for name, text in changes.items() if name.startswith(prefix)}


def apply_record_changes[T](
    records: Mapping[str, T], changes: Changes, record_type: type[T]
) -> Mapping[str, T]:
    if not changes:
        return records
    updated = dict(records)
    for name, text in changes.items():
        if text is None:
            updated.pop(name, None)
        else:
            updated[name] = msgspec.json.decode(text, type=record_type)
    return updated
