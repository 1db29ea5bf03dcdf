"""Builds a router's snapshot from manifests and keys, without a registry."""

import msgspec

from router_svc.catalog.snapshot import Catalog, Snapshot
from skillway.json_codec import compute_digest
from skillway.manifest.model import Manifest
from skillway_common.resources import MANIFEST_PREFIX, SKILL_PREFIX, Release, SkillRecord


def make_manifest(name, effect, *, policy=None, **fields):
    """Return a manifest with one optional string argument, `id`. Keys are spelled as in YAML."""
    document = {
        "skillName": name,
        "version": "1.0.0",
        "description": f"The skill {name}.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}},
        "policy": {"effect": effect, **(policy or {})},
        **fields,
    }
    return msgspec.convert(document, Manifest)


def build_snapshot(manifests, keys):
    """Return a snapshot in which each of `manifests` is its skill's only version, and is active."""
    changes = {}
    for manifest in manifests:
        encoded = manifest.encode()
        digest = compute_digest(encoded)
        release = Release(digest, "active", manifest.scope, activation_order=1)
        record = SkillRecord(manifest.skill_name, {manifest.version: release})
        changes[MANIFEST_PREFIX + digest] = encoded
        changes[SKILL_PREFIX + record.name] = msgspec.json.encode(record)
    return Snapshot(catalog=Catalog().apply_changes(changes), keys={key.name: key for key in keys})
