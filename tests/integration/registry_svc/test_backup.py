"""Export and restore between real registries, on SQLite and on etcd."""

import asyncio
import json
import secrets
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from registry_svc.catalog import key_schema
from registry_svc.store.etcd import EtcdStore
from skillway.errors import Code, SkillwayError
from skillway.registry.v1 import access_pb2, lifecycle_pb2, registry_pb2
from skillway_common.api_keys import hash_secret
from tests.support.processes import ADMIN_KEY, run_cli
from tests.support.stack import Stack, make_manifest

FORMAT_1_EXPORT = Path(__file__).with_name("export_without_audit.json")


@pytest.fixture
def store_kind():
    return "etcd"


@pytest.fixture
def start_registry(empty_stack, tmp_path, etcd_settings, store_kind):
    async def start_registry():
        name = secrets.token_hex(4)
        stack = await empty_stack.enter_async_context(Stack(tmp_path / name))
        etcd = replace(etcd_settings, prefix=f"/{name}/") if store_kind == "etcd" else None
        await stack.add_registry(etcd=etcd)
        return stack

    return start_registry


@pytest.fixture
async def source(start_registry):
    """Return a stack whose registry stores at least one record of every type."""
    stack = await start_registry()
    send = stack.admin.send
    publisher = await stack.connect_client(
        await stack.create_key("ci", roles=["publisher"], prefixes=["*"])
    )
    await stack.publish(make_manifest("a"), make_manifest("b"), client=publisher)
    await stack.publish(make_manifest("a", "1.1.0"), activate=False)
    await send(lifecycle_pb2.RolloutRequest(name="a", version="1.1.0", percent=5, groups=["beta"]))
    await send(lifecycle_pb2.OverrideRequest(name="a", timeout_ms=500, reason="incident"))
    await stack.admin.push(
        [],
        cases=[b'{"text": "do a", "skill": "a"}'],
        routes_json=['{"routes": [{"skill": "a", "priority": 70}]}'],
    )
    await stack.publish(make_manifest("step"))
    await stack.publish(
        make_manifest("draft", steps=[{"id": "s", "skill": "step"}]), activate=False
    )
    await send(lifecycle_pb2.RetireRequest(name="step", version="1.0.0", event="disable"))
    stack.agent_secret = await stack.create_key("agent", "other")
    for skill in ("a", "b"):
        await send(access_pb2.RequestAccessRequest(skill=skill, key="agent", reason="For work"))
    await send(access_pb2.AnswerAccessRequest(skill="a", key="agent", approve=True))
    stack.leaked_secret = await stack.create_key("leaked", "*")
    await send(access_pb2.RevokeKeyRequest(name="leaked"))
    await send(lifecycle_pb2.SetEmergencyRequest(mode="skill", skill="b"))
    return stack


@pytest.fixture
async def target(start_registry):
    return await start_registry()


async def export_documents(stack):
    pages = await stack.admin.send(registry_pb2.ExportRequest())
    return [json.loads(text) for page in pages for text in page.documents_json]


async def restore_documents(client, documents, **options):
    manifests = [json.dumps(document).encode() for document in select_manifests(documents)]
    states = [
        json.dumps(document).encode() for document in documents if "registryState" in document
    ]
    return await client.push(manifests, states, **options)


def select_manifests(documents):
    return [document for document in documents if "registryState" not in document]


def select_states(documents, *names):
    states = (document.get("registryState", {}) for document in documents)
    return [state[name] for state in states for name in names if name in state]


async def read_audit_trail(stack):
    """Return all audit entries as (timestamp, actor, changes) tuples, oldest first."""
    entries = []
    request = access_pb2.ListAuditRequest()
    while page := (await stack.admin.send(request)).entries:
        entries += page
        request = access_pb2.ListAuditRequest(before=entries[-1].revision)
    return [
        (
            entry.at,
            entry.actor,
            [(change.subject, change.action) for change in entry.changes],
        )
        for entry in reversed(entries)
    ]


async def get_emergency_mode(stack):
    return (await stack.admin.send(registry_pb2.GetStatusRequest())).emergency


def create_audit_export(change_lists):
    """Return an export that contains only one audit entry per item of `change_lists`."""
    start_time = datetime(2020, 1, 1, tzinfo=UTC)
    entries = [
        {
            "revision": index + 1,
            "at": (start_time + timedelta(seconds=index // 2)).isoformat(),
            "actor": "ci",
            "changes": changes,
        }
        for index, changes in enumerate(change_lists)
    ]
    counts = {"audit_entries": len(entries), "audit_changes": sum(map(len, change_lists))}
    states = [
        {"start": {"revision": len(entries)}},
        {"emergency": {}},
        *({"audit": entry} for entry in reversed(entries)),
        {"end": {"skills": 0, "keys": 0, **counts}},
    ]
    return [{"registryState": {"format": 1, **state}} for state in states]


@pytest.mark.parametrize("store_kind", ["sqlite", "etcd"])
async def test_round_trip_restores_everything_exactly_once(source, target):
    await target.create_key("local", roles=["viewer"])
    target_trail = await read_audit_trail(target)
    documents = await export_documents(source)
    await restore_documents(target.admin, documents)

    target_export = await export_documents(target)
    assert select_manifests(target_export) == select_manifests(documents)
    assert select_states(target_export, "skill") == select_states(documents, "skill")
    assert select_states(target_export, "key")[:-1] == select_states(documents, "key")
    assert await get_emergency_mode(target) == "skill b"
    trail = await read_audit_trail(target)
    source_trail = await read_audit_trail(source)
    assert trail[: len(target_trail)] == target_trail
    start_entry, *imported_entries, _ = trail[len(target_trail) :]
    assert start_entry[1:] == (
        "admin",
        [("audit trail", f"began restoring {len(imported_entries)} entries")],
    )
    assert imported_entries == source_trail

    assert not (await restore_documents(target.admin, documents)).changes
    assert await export_documents(target) == target_export


async def test_restore_into_source_registry_changes_nothing(source):
    assert not (await restore_documents(source.admin, await export_documents(source))).changes


@pytest.mark.parametrize("store_kind", ["sqlite", "etcd"])
async def test_long_audit_trail_preserves_identical_and_large_entries(target):
    # `large_change_lists` exceeds one etcd transaction, and each item exceeds one export document.
    large_change_lists = [
        [["a", secrets.token_urlsafe(3000)] for _ in range(140)] for _ in range(4)
    ]
    change_lists = [[["a", f"change {index // 2}"]] for index in range(1100)] + large_change_lists
    await restore_documents(target.admin, create_audit_export(change_lists))
    assert not (await restore_documents(target.admin, await export_documents(target))).changes
    trail = [changes for _, actor, changes in await read_audit_trail(target) if actor == "ci"]
    assert trail == [list(map(tuple, changes)) for changes in change_lists]


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("is_retryable", [False, True])
async def test_interrupted_restore_is_completed_without_duplicates(
    target, monkeypatch, is_committed, is_retryable
):
    original_commit = EtcdStore.commit
    transactions = []

    async def fail_second_transaction(store, expected_revisions, *changes):
        if key_schema.ROOT_KEY in expected_revisions:
            transactions.append(expected_revisions)
            if len(transactions) == 2:
                if is_committed:
                    await original_commit(store, expected_revisions, *changes)
                raise SkillwayError(Code.UNAVAILABLE, "Interrupted.", retryable=is_retryable)
        return await original_commit(store, expected_revisions, *changes)

    monkeypatch.setattr(EtcdStore, "commit", fail_second_transaction)
    documents = create_audit_export([[["a", str(index)]] for index in range(300)])
    if not is_retryable:
        with pytest.raises(SkillwayError, match="Interrupted"):
            await restore_documents(target.admin, documents)
    await restore_documents(target.admin, documents)
    actions = [
        changes[0][1] for _, actor, changes in await read_audit_trail(target) if actor == "ci"
    ]
    assert actions == list(map(str, range(300)))


async def test_concurrent_restores_and_pushes_record_each_audit_entry_once(
    empty_stack, etcd_settings
):
    registries = [await empty_stack.add_registry(etcd=etcd_settings) for _ in range(2)]
    clients = [
        await empty_stack.connect_client(ADMIN_KEY, registry.address) for registry in registries
    ]
    documents = create_audit_export([[["a", str(index)]] for index in range(500)])
    await asyncio.gather(
        *(restore_documents(client, documents) for client in clients),
        *(
            empty_stack.publish(make_manifest(f"s{index}"), client=clients[index % 2])
            for index in range(6)
        ),
    )
    trail = await read_audit_trail(empty_stack)
    assert [changes[0][1] for _, actor, changes in trail if actor == "ci"] == [
        str(index) for index in range(500)
    ]
    assert sum(changes[0][1] == "published" for _, _, changes in trail) == 6


async def test_stale_backup_does_not_revert_emergency_mode_revocation_or_denial(source, target):
    documents = await export_documents(source)
    await restore_documents(target.admin, documents)
    await target.admin.send(lifecycle_pb2.SetEmergencyRequest(mode="off"))
    await target.admin.send(access_pb2.AnswerAccessRequest(skill="a", key="agent", approve=False))
    await target.admin.send(access_pb2.RevokeKeyRequest(name="ci"))
    receipt = await restore_documents(target.admin, documents)
    assert not receipt.changes
    assert "emergency switch remains at off" in receipt.notes[0]


async def test_emergency_mode_of_newest_backup_takes_precedence(source, target):
    older_export = await export_documents(source)
    await source.admin.send(lifecycle_pb2.SetEmergencyRequest(mode="off"))
    newer_export = await export_documents(source)
    for documents, expected in (
        (older_export, "skill b"),
        (newer_export, "off"),
        (older_export, "off"),
    ):
        await restore_documents(target.admin, documents)
        assert await get_emergency_mode(target) == expected


async def test_restore_merges_grants_and_revocation_into_existing_key(source, target):
    for name, secret in (("agent", source.agent_secret), ("leaked", source.leaked_secret)):
        await target.admin.send(
            access_pb2.CreateKeyRequest(
                name=name, sha256=hash_secret(secret), roles=["caller"], scopes=["other"]
            )
        )
    await restore_documents(target.admin, await export_documents(source))
    keys = {key["name"]: key for key in select_states(await export_documents(target), "key")}
    assert list(keys["agent"]["grants"]) == ["a"]
    assert list(keys["agent"]["requests"]) == ["b", "a"]
    assert keys["leaked"]["revoked"]


async def test_rejected_or_dry_run_restore_changes_nothing(source, target):
    documents = await export_documents(source)
    publisher = await target.connect_client(
        await target.create_key("own", roles=["publisher"], prefixes=["*"])
    )
    trail = await read_audit_trail(target)
    with pytest.raises(SkillwayError, match="operator"):
        await restore_documents(publisher, documents)
    assert (await restore_documents(target.admin, documents, dry_run=True)).changes
    assert await read_audit_trail(target) == trail
    await target.publish(make_manifest("a"))
    trail = await read_audit_trail(target)
    with pytest.raises(SkillwayError, match="already exists in this registry"):
        await restore_documents(target.admin, documents)
    assert await read_audit_trail(target) == trail


async def test_export_with_missing_document_is_rejected(source, target):
    documents = await export_documents(source)
    empty_export = await export_documents(target)
    for index in range(1, len(documents)):
        for incomplete_export in (documents[:index], documents[: index - 1] + documents[index:]):
            with pytest.raises(SkillwayError, match="The export is corrupt"):
                await restore_documents(target.admin, incomplete_export)
    assert await export_documents(target) == empty_export


async def test_restore_is_exempt_from_push_manifest_limit(source, target, monkeypatch):
    monkeypatch.setattr("registry_svc.api.registry.MAX_PUSH_MANIFESTS", 3)
    await restore_documents(target.admin, await export_documents(source))
    assert await target.get_version_states() == await source.get_version_states()


async def test_export_of_earlier_release_is_fully_restored(target):
    documents = json.loads(FORMAT_1_EXPORT.read_text())
    await target.admin.send(lifecycle_pb2.SetEmergencyRequest(mode="handoff"))
    await restore_documents(target.admin, documents)
    target_export = await export_documents(target)
    assert select_states(target_export, "skill") == select_states(documents, "skill")
    hashes = {key["sha256"] for key in select_states(target_export, "key")}
    assert hashes > {key["sha256"] for key in select_states(documents, "key")}
    assert await get_emergency_mode(target) == "handoff"


async def test_cli_restores_export_and_rejects_truncated_file(source, target, tmp_path):
    def run_command(stack, *argv):
        variables = {"SKILLWAY_REGISTRY": stack.registry.address, "SKILLWAY_API_KEY": ADMIN_KEY}
        return asyncio.to_thread(run_cli, *argv, **variables)

    backup_path = tmp_path / "backup.json"
    truncated_path = tmp_path / "truncated.json"
    assert (await run_command(source, "export", "--out", backup_path)).stderr == ""
    truncated_path.write_bytes(backup_path.read_bytes()[:-200])
    assert (await run_command(target, "push", truncated_path)).returncode == 1
    assert await target.get_version_states() == {}
    assert not json.loads((await run_command(target, "lint", backup_path, "--json")).stdout)[
        "errors"
    ]
    assert (await run_command(target, "push", backup_path)).returncode == 0
    assert await get_emergency_mode(target) == "skill b"
