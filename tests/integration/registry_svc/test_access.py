"""API key roles, prefixes and expiry, and the audit trail."""

from datetime import UTC, datetime

import pytest

from skillway import skill
from skillway.errors import Code, SkillwayError
from skillway.registry.v1 import access_pb2, lifecycle_pb2, registry_pb2
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_manifest, wait_until


@skill("a.one", version="1.0.0")
def return_constant() -> int:
    """Return 1."""
    return 1


async def is_authorized(operation):
    """Await `operation`, and return False if it raises FORBIDDEN."""
    try:
        await operation
    except SkillwayError as error:
        if error.code is Code.FORBIDDEN:
            return False
        raise
    return True


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("caller", {"call"}),
        ("publisher", {"push", "change", "list"}),
        ("operator", {"push", "change", "list", "keys", "audit", "export"}),
        ("router", {"subscribe"}),
        ("executor", {"register"}),
    ],
)
async def test_role_authorizes_only_its_operations(stack, upstream, role, expected):
    await stack.publish(upstream.make_manifest("a.get"))
    scopes = ["*"] if role == "caller" else []
    api_key = await stack.create_key("k", *scopes, roles=[role], prefixes=["a."])
    client = await stack.connect_client(api_key)
    operations = {
        "push": stack.publish(make_manifest("a.new"), client=client),
        "change": client.send(lifecycle_pb2.ActivateRequest(name="a.get", version="1.0.0")),
        "list": client.list_skills(),
        "keys": client.send(access_pb2.ListKeysRequest()),
        "audit": client.send(access_pb2.ListAuditRequest()),
        "export": client.send(registry_pb2.ExportRequest()),
        "subscribe": stack.add_router(api_key=api_key),
        "register": stack.add_executor(return_constant, api_key=api_key, publish=False),
    }
    authorized = {name for name, operation in operations.items() if await is_authorized(operation)}
    if (await stack.call("a.get", key=api_key)).status == 200:
        authorized.add("call")
    assert authorized == expected


async def test_operations_outside_key_prefixes_are_forbidden(stack):
    await stack.publish(make_manifest("b.other"))
    api_key = await stack.create_key("ci", roles=["publisher", "executor"], prefixes=["b.owned"])
    client = await stack.connect_client(api_key)
    for operation in (
        stack.publish(make_manifest("b.owned"), make_manifest("a.new"), client=client),
        stack.publish(make_manifest("b.owned"), client=client, prune_prefix="b."),
        client.send(lifecycle_pb2.RetireRequest(name="b.other", version="1.0.0", event="disable")),
        client.send(registry_pb2.GetManifestRequest(name="b.other")),
        client.push([], [b'{"registryState": {"format": 1}}']),
        stack.add_executor(return_constant, api_key=api_key),
    ):
        assert not await is_authorized(operation)
    assert await client.list_skills() == []
    assert await stack.get_version_states() == {"b.other@1.0.0": "active"}


async def test_expired_key_is_rejected_by_router_and_registry(stack):
    api_key = await stack.create_key(
        "brief", "*", roles=["caller", "operator"], expires_in_seconds=2
    )
    assert (await stack.get("/v1/skills", key=api_key)).status == 200

    async def is_key_expired():
        return "has expired" in str((await stack.get("/v1/skills", key=api_key)).body)

    await wait_until(is_key_expired)
    with pytest.raises(SkillwayError, match="has expired"):
        await (await stack.connect_client(api_key)).list_skills()


async def test_admin_key_stays_revoked_after_name_reuse_and_restart(empty_stack):
    registry = await empty_stack.add_registry()
    empty_stack.admin = await empty_stack.connect_client(
        await empty_stack.create_key("second", roles=["operator"])
    )
    await empty_stack.admin.send(access_pb2.RevokeKeyRequest(name="admin"))
    await empty_stack.create_key("admin", roles=["operator"])
    await registry.stop()
    revoked_client = await empty_stack.connect_client(
        ADMIN_KEY, (await empty_stack.add_registry()).address
    )
    with pytest.raises(SkillwayError, match="revoked"):
        await revoked_client.list_skills()


async def test_audit_trail_records_actor_and_timestamp_of_every_change(stack):
    start_time = datetime.now(UTC).replace(microsecond=0)
    ci_client = await stack.connect_client(
        await stack.create_key("ci", roles=["publisher"], prefixes=["*"])
    )
    await stack.publish(make_manifest("a"), client=ci_client)
    await ci_client.send(lifecycle_pb2.RetireRequest(name="a", version="1.0.0", event="drain"))
    await stack.admin.send(access_pb2.RevokeKeyRequest(name="ci"))
    entries = (await stack.admin.send(access_pb2.ListAuditRequest(limit=4))).entries
    rows = [(entry.actor, entry.changes[-1].subject, entry.changes[-1].action) for entry in entries]
    assert rows == [
        ("admin", "key ci", "revoked"),
        ("ci", "a@1.0.0", "draining"),
        ("ci", "a@1.0.0", "active"),
        ("admin", "key ci", "created with roles publisher; prefixes *"),
    ]
    for entry in entries:
        assert start_time <= datetime.fromisoformat(entry.at) <= datetime.now(UTC)
    page_request = access_pb2.ListAuditRequest(before=entries[1].revision, limit=1)
    assert list((await stack.admin.send(page_request)).entries) == [entries[2]]
