"""The registry's state at one position, as a router serves it. A snapshot never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec

from router_svc.catalog.aliases import AliasTable
from router_svc.catalog.argument_aliases import ArgumentAliases, build_argument_aliases
from skillway.manifest import paths, sensitive
from skillway.manifest.contract import Contract
from skillway.manifest.model import Manifest
from skillway.manifest.user_arguments import get_unbound_user_arguments
from skillway_common.api_keys import Key
from skillway_common.resources import (
    INSTANCE_PREFIX,
    KEY_PREFIX,
    MANIFEST_PREFIX,
    SKILL_PREFIX,
    Changes,
    Emergency,
    Instance,
    Position,
    SkillRecord,
    apply_record_changes,
    filter_changes_by_prefix,
)


class Version(Contract):
    """A manifest with its compiled schemas."""

    def __init__(self, encoded: bytes) -> None:
        manifest = msgspec.json.decode(encoded, type=Manifest)
        super().__init__(manifest)
        self.number = manifest.version
        self.ref = manifest.ref
        self.scope = manifest.scope
        self.effect = manifest.effect
        self.schemas_digest = manifest.schemas_digest
        self.endpoint = manifest.http_endpoint
        target = manifest.mcp or manifest.endpoint
        self.timeout_ms = target.timeout_ms if target else None
        self.fields = paths.build_path_tree(manifest.output.fields)
        self.untrusted = paths.build_path_tree(manifest.output.untrusted)
        self.tool_definition_cache: dict[tuple[str, str], object] = {}
        """By alias and format. Only `tool_definitions.py` uses it."""

    @cached_property
    def has_user_arguments(self) -> bool:
        return bool(get_unbound_user_arguments(self.manifest))

    @cached_property
    def argument_aliases(self) -> ArgumentAliases | None:
        """None if tool definitions use the original name of every argument."""
        return build_argument_aliases(self.manifest.input_schema)


@dataclass(frozen=True)
class Skill:
    record: SkillRecord
    versions: Mapping[str, Version]
    """All but the disabled ones."""
    stable: Version | None
    callable_name: str
    """The name in listings and routing, such as `order.cancel@2`."""
    contracts: Mapping[str, int]
    """The contract that each `@major` reaches; the empty string is the bare name's."""
    version_by_contract: Mapping[int, str]
    """The version that serves each contract, ignoring rollouts."""
    sensitive_paths: paths.PathTree | None
    has_sensitive_release: bool
    """Whether any version has sensitive paths, even a disabled version."""
    dependencies: frozenset[str]
    """The skills that any version calls."""

    @property
    def display_version(self) -> Version:
        """The stable version, or else the newest one. The skill must have a version."""
        return self.stable or next(reversed(list(self.versions.values())))

    @cached_property
    def newest_argument_aliases(self) -> ArgumentAliases | None:
        """The aliases of the newest version that has any."""
        versions = reversed(list(self.versions.values()))
        return next(filter(None, (version.argument_aliases for version in versions)), None)


@dataclass(frozen=True)
class Catalog:
    skills: Mapping[str, Skill] = field(default_factory=dict)
    manifests: Mapping[str, Version] = field(default_factory=dict)
    """By digest."""
    draining_versions: Mapping[str, Sequence[Version]] = field(default_factory=dict)
    """By skill."""

    @cached_property
    def listed_versions(self) -> dict[str, Version]:
        """The stable version of each skill, sorted by the name to call."""
        stable_versions = {skill.callable_name: skill.stable for skill in self.skills.values()}
        return {
            name: version for name in sorted(stable_versions) if (version := stable_versions[name])
        }

    @cached_property
    def has_sensitive_skill(self) -> bool:
        return any(skill.sensitive_paths is not None for skill in self.skills.values())

    @cached_property
    def has_unlisted_sensitive_skill(self) -> bool:
        return any(
            skill.sensitive_paths is not None and not skill.stable for skill in self.skills.values()
        )

    @cached_property
    def aliases(self) -> AliasTable:
        return AliasTable(skill.record for skill in self.skills.values())

    def resolve_alias(self, name: str) -> str:
        """Return the name to call if `name` is a tool's alias, and otherwise `name`."""
        if name in self.skills or "@" in name:
            return name
        return self.aliases.name_by_alias.get(name, name)

    def apply_changes(self, changes: Changes) -> Self:
        """Return a catalog with `changes`, or raise a ValueError that names an invalid resource."""
        skills = dict(self.skills)
        manifests = dict(self.manifests)
        # A skill's record refers to its manifests, so those are applied first.
        for resource_name in sorted(changes, key=lambda name: name.startswith(SKILL_PREFIX)):
            kind, _, name = resource_name.partition("/")
            is_manifest = f"{kind}/" == MANIFEST_PREFIX
            encoded = changes[resource_name]
            try:
                if encoded is None:
                    (manifests if is_manifest else skills).pop(name, None)
                elif is_manifest:
                    manifests[name] = Version(encoded)
                else:
                    skills[name] = _decode_skill(encoded, manifests, skills.get(name))
            except (ValueError, KeyError, msgspec.DecodeError) as error:
                label = _describe_resource(resource_name, encoded)
                raise ValueError(f"{label}: {str(error).splitlines()[0]}") from None
        draining = {
            name: [skill.versions[number] for number in numbers]
            for name in {*self.draining_versions, *filter_changes_by_prefix(SKILL_PREFIX, changes)}
            if (skill := skills.get(name))
            and (numbers := skill.record.get_versions_in_state("draining"))
        }
        return replace(self, skills=skills, manifests=manifests, draining_versions=draining)


def _describe_resource(resource_name: str, encoded: bytes | None) -> str:
    """Return `name@version` for a manifest, even an invalid one, and otherwise `resource_name`."""
    match msgspec.json.decode(encoded or b"null"):
        case {"skillName": name, "version": version}:
            return f"{name}@{version}"
    return resource_name


def _decode_skill(
    encoded: bytes, manifests: Mapping[str, Version], previous_skill: Skill | None
) -> Skill:
    record = msgspec.json.decode(encoded, type=SkillRecord)
    releases = record.releases
    if previous_skill:  # Reusing equal releases lets the snapshots in use share a long history.
        for number, release in previous_skill.record.releases.items():
            if releases.get(number) == release:
                releases[number] = release
    versions = {
        number: manifests[release.digest]
        for number, release in releases.items()
        if release.state != "disabled"
    }
    contracts = {number.partition(".")[0]: release.contract for number, release in releases.items()}
    deprecated_numbers = sorted(
        record.get_versions_in_state("deprecated"),
        key=lambda number: releases[number].activation_order,
    )
    stable_number = record.stable_version
    served_manifests = [version.manifest for version in versions.values()]
    return Skill(
        record=record,
        versions=versions,
        stable=versions[stable_number] if stable_number else None,
        callable_name=record.get_call_name(stable_number) if stable_number else record.name,
        contracts={"": 0} | contracts,
        version_by_contract={
            releases[number].contract: number
            for number in (*deprecated_numbers, stable_number)
            if number
        },
        sensitive_paths=paths.build_path_tree(
            path
            for manifest in served_manifests
            for path in sensitive.get_sensitive_paths(manifest)
        ),
        has_sensitive_release=any(release.sensitive for release in releases.values()),
        dependencies=frozenset(
            name for manifest in served_manifests for name in _list_callees(manifest)
        ),
    )


def _list_callees(manifest: Manifest) -> list[str]:
    """Return the skills that the steps and the precondition of `manifest` call."""
    names = [step.skill for step in manifest.steps]
    if manifest.policy.precondition:
        names.append(manifest.policy.precondition.skill)
    return names


@dataclass(frozen=True)
class Snapshot:
    position: Position = field(default_factory=Position)
    catalog: Catalog = field(default_factory=Catalog)
    keys: Mapping[str, Key] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)
    emergency: Emergency = field(default_factory=Emergency)

    @cached_property
    def keys_by_hash(self) -> dict[str, Key]:
        return {key.sha256: key for key in self.keys.values()}

    def encode_resources(self) -> dict[str, bytes]:
        """Encode each resource as the registry sent it, without fields unknown to this release."""
        encode = msgspec.json.encode
        manifests = self.catalog.manifests
        skills = self.catalog.skills
        return {
            **{
                MANIFEST_PREFIX + digest: version.manifest.encode()
                for digest, version in manifests.items()
            },
            **{SKILL_PREFIX + name: encode(skill.record) for name, skill in skills.items()},
            **{KEY_PREFIX + name: encode(key) for name, key in self.keys.items()},
            **{
                INSTANCE_PREFIX + name: encode(instance)
                for name, instance in self.instances.items()
            },
        }

    def apply_changes(
        self, position: Position, catalog: Catalog, changes: Changes, emergency: Emergency
    ) -> Snapshot:
        return Snapshot(
            position,
            catalog,
            apply_record_changes(self.keys, filter_changes_by_prefix(KEY_PREFIX, changes), Key),
            apply_record_changes(
                self.instances, filter_changes_by_prefix(INSTANCE_PREFIX, changes), Instance
            ),
            emergency,
        )
