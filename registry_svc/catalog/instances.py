"""Plans an executor's registration."""

from collections.abc import Mapping

import msgspec

from registry_svc.admission.lint import NAME_PATTERN, NAME_RULE
from registry_svc.catalog.snapshot import Edit, Snapshot
from skillway.errors import Code, SkillwayError, format_value
from skillway_common.api_keys import Key, require_owner
from skillway_common.resources import Instance
from skillway_common.server import addresses

LEASE_TTL_SECONDS = 10


def plan_registration(snapshot: Snapshot, instance: Instance, key: Key) -> Edit:
    if not NAME_PATTERN.fullmatch(instance.id):
        raise SkillwayError(
            Code.INVALID_REQUEST, f"instance_id is {format_value(instance.id)}; {NAME_RULE}"
        )
    if not (instance.token.isascii() and instance.token.isprintable()):
        raise SkillwayError(Code.INVALID_REQUEST, "token must be printable ASCII.")
    addresses.parse_host_port(instance.address)
    for ref in instance.skills:
        require_owner(key, ref.partition("@")[0])
    get_owned_instance(snapshot, instance.id, key)
    return Edit(instances=[instance])


def find_schema_mismatch(
    snapshot: Snapshot, schema_digests: Mapping[str, str], key: Key
) -> dict[str, str]:
    """Return the published schemas of the first version that does not match `schema_digests`."""
    for ref in sorted(schema_digests):
        name, _, version = ref.partition("@")
        require_owner(key, name)
        release = snapshot.skills[name].releases.get(version) if name in snapshot.skills else None
        if release:
            manifest = snapshot.get_manifest(release)
            if manifest.schemas_digest != schema_digests[ref]:
                return {ref: msgspec.json.encode(manifest.schemas).decode()}
    return {}


def get_owned_instance(snapshot: Snapshot, instance_id: str, key: Key) -> Instance | None:
    """Return the registered instance or None. Raise if a key other than `key` registered it."""
    instance = snapshot.instances.get(instance_id)
    if instance and instance.key_name != key.name:
        raise SkillwayError(Code.FORBIDDEN, f"Another key registered the instance {instance_id}.")
    return instance
