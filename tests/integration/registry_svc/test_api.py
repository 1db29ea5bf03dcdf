"""The registry's gRPC API on SQLite and on etcd, and its startup errors."""

import json
import sqlite3
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from skillway.errors import Code, SkillwayError
from skillway.registry.v1 import registry_pb2 as pb
from skillway.registry.v1.registry_pb2_grpc import RegistryServiceStub
from skillway_common.server.addresses import ListenConfig, parse_host_port
from tests.support.stack import make_manifest


@pytest.fixture(params=["sqlite", "etcd"])
async def stack(request, empty_stack, etcd_settings):
    await empty_stack.add_registry(etcd=etcd_settings if request.param == "etcd" else None)
    return empty_stack


async def test_push_creates_draft_unless_activate_is_set(stack):
    await stack.publish(make_manifest("a"), activate=False)
    await stack.publish(make_manifest("b"))
    assert await stack.get_version_states() == {"a@1.0.0": "draft", "b@1.0.0": "active"}


async def test_get_manifest_returns_pushed_document_unchanged(stack):
    document = make_manifest(
        description="a | `b` SELECT * FROM c; 订单",
        inputSchema={"properties": {"z": {"const": 9223372036854775809}, "a": {}}},
    )
    await stack.publish(document)
    response = await stack.admin.send(pb.GetManifestRequest(name="thing.get"))
    assert json.dumps(json.loads(response.manifest_json)) == json.dumps(document)


async def test_invalid_manifest_rejects_entire_push_and_names_field(stack):
    with pytest.raises(SkillwayError, match=r"manifest 2: policy\.efect is not a known key"):
        await stack.publish(make_manifest("good"), make_manifest("bad", policy={"efect": "read"}))
    assert await stack.get_version_states() == {}


async def test_dry_run_reports_changes_without_applying_them(stack):
    assert (await stack.publish(make_manifest(), dry_run=True)).changes
    assert await stack.get_version_states() == {}


async def test_push_over_message_and_transaction_limits_succeeds(stack):
    await stack.publish(
        *(make_manifest(f"s{index}", description=f"{index} " * 4000) for index in range(400))
    )
    assert len(await stack.get_version_states()) == 400


async def test_request_without_authorized_key_is_rejected(stack):
    caller_client = await stack.connect_client(await stack.create_key("agent", "*"))
    for client, expected_code in (
        (await stack.connect_client("guess"), Code.UNAUTHENTICATED),
        (caller_client, Code.FORBIDDEN),
    ):
        with pytest.raises(SkillwayError) as raised:
            await stack.publish(make_manifest(), client=client)
        assert raised.value.code is expected_code
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await RegistryServiceStub(stack.admin.channel).GetManifest(pb.GetManifestRequest(name="a"))
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert await stack.get_version_states() == {}


async def test_invalid_create_key_request_names_field(stack):
    await stack.create_key("taken", "a")
    for name, scopes, message in [
        ("a b", ["a"], "name is"),
        ("k", ["a*b"], 'scopes has "a\\*b"'),
        ("k", [], "scopes is empty"),
        ("taken", ["a"], "A key named taken exists"),
    ]:
        with pytest.raises(SkillwayError, match=message):
            await stack.create_key(name, *scopes)


async def test_health_and_reflection_services_respond(stack):
    service_name = "skillway.registry.v1.RegistryService"
    health = health_pb2_grpc.HealthStub(stack.admin.channel)
    for service in ("", service_name):
        response = await health.Check(health_pb2.HealthCheckRequest(service=service))
        assert response.status == response.SERVING
    reflection = reflection_pb2_grpc.ServerReflectionStub(stack.admin.channel)
    request = reflection_pb2.ServerReflectionRequest(file_containing_symbol=service_name)
    [response] = [message async for message in reflection.ServerReflectionInfo(iter([request]))]
    assert b"PushRequest" in response.file_descriptor_response.file_descriptor_proto[0]


async def test_port_in_use_fails_startup(empty_stack, etcd_settings):
    registry = await empty_stack.add_registry()
    with pytest.raises(SkillwayError, match="Cannot listen"):
        await empty_stack.add_registry(
            etcd=etcd_settings, listen=ListenConfig(port=parse_host_port(registry.address)[1])
        )


async def test_newer_sqlite_format_is_rejected_without_modifying_file(empty_stack):
    with closing(sqlite3.connect(empty_stack.directory / "registry.db")) as database:
        database.execute("PRAGMA user_version = 99")
    original_bytes = (empty_stack.directory / "registry.db").read_bytes()
    with pytest.raises(SkillwayError, match="has format 99"):
        await empty_stack.add_registry()
    assert (empty_stack.directory / "registry.db").read_bytes() == original_bytes


async def test_newer_etcd_format_is_rejected(empty_stack, etcd, etcd_settings):
    etcd.run_etcdctl(
        "put", f"{etcd_settings.prefix}live/root", '{"format": 99, "buckets": "another shape"}'
    )
    with pytest.raises(SkillwayError, match="has format 99"):
        await empty_stack.add_registry(etcd=etcd_settings)
