"""A snapshot of the registry's state, and an edit to it, both as plain values."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from registry_svc.catalog.key_schema import Root
from skillway.errors import Code, SkillwayError, format_suggestion, truncate_text
from skillway.manifest.model import Manifest
from skillway_common.api_keys import Key
from skillway_common.resources import Emergency, Instance, Release, SkillRecord


@dataclass(frozen=True)
class Snapshot:
    root: Root = field(default_factory=Root)
    root_revision: int = 0
    """The store revision of the root, which a commit uses as its compare-and-swap condition."""
    skills: Mapping[str, SkillRecord] = field(default_factory=dict)
    keys: Mapping[str, Key] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """Shared with later snapshots, which is safe because blobs are content-addressed."""

    @cached_property
    def keys_by_hash(self) -> dict[str, Key]:
        return {key.sha256: key for key in self.keys.values()}

    def get_skill(self, name: str) -> SkillRecord:
        if name not in self.skills:
            hint = format_suggestion(name, self.skills)
            raise SkillwayError(
                Code.NOT_FOUND,
                f"No skill is named {truncate_text(name)}{hint}.",
                "See `skillway list`.",
            )
        return self.skills[name]

    def get_release(self, name: str, version: str) -> Release:
        releases = self.get_skill(name).releases
        if version not in releases:
            raise SkillwayError(
                Code.NOT_FOUND,
                f"{name} has no version {truncate_text(version)}.",
                f"See its versions with `skillway list {name}`.",
            )
        return releases[version]

    def get_manifest(self, release: Release) -> Manifest:
        return msgspec.json.decode(self.blobs[release.digest], type=Manifest)

    def count_ready_instances(self, manifest: Manifest) -> int:
        instances = self._instances_by_skill.get(manifest.ref)
        if not instances:
            return 0
        digest = manifest.schemas_digest
        return sum(instance.can_serve(manifest.ref, digest) for instance in instances)

    @cached_property
    def _instances_by_skill(self) -> dict[str, list[Instance]]:
        instances_by_skill = defaultdict(list)
        for instance in self.instances.values():
            for ref in instance.skills:
                instances_by_skill[ref].append(instance)
        return instances_by_skill


class Change(msgspec.Struct, frozen=True, array_like=True):
    subject: str
    action: str


@dataclass
class Edit:
    """The writes of one commit. `changes` describes them for the receipt and the audit trail."""

    skills: dict[str, SkillRecord] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    keys: list[Key] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    epoch: int | None = None
    emergency: Emergency | None = None
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Messages that explain which requested changes were not applied."""
    is_restore: bool = False
    """If true, drafts are not validated, because they were validated when first pushed."""

    def __bool__(self) -> bool:
        return bool(self.changes or self.instances)
