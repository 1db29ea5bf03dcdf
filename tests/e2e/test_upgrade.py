"""Tests that the current code reads the first release's data and runs alongside its routers."""

import asyncio
import io
import json
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from redis.asyncio import Redis

from skillway.registry.v1 import access_pb2
from tests.support.processes import ADMIN_KEY, Service, run_cli
from tests.support.stack import Stack, wait_until

RELEASED_COMMIT = "2050db4"
SUBJECT_HEADER = {"Skillway-Subject": "u1"}
ASYNC_FIELD = {"async": True}
JOB_WITH_TRAILING_ZEROS = '{"async":true,"arguments":{"hold":1.0,"p":19.90},"context":{"p":1.50}}'
WRITE_WITH_LONG_NUMBER = '{"idempotency_key":"k","arguments":{"p":12345678901234567.89}}'
SKILLS = '''
from skillway import skill

@skill("ledger.post", version="1.0.0", effect="write")
def post(cents: int) -> int:
    """Post an amount."""
    return cents
'''


@pytest.fixture(scope="module")
def released_variables(tmp_path_factory):
    """Return the environment variables that make `skillway` run `RELEASED_COMMIT`."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASED_COMMIT], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This test requires a clone with commit {RELEASED_COMMIT}.")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return {"PYTHONPATH": str(directory), "PYTHONSAFEPATH": "1"}


async def start_service(exit_stack, *arguments, **variables):
    return exit_stack.enter_context(await asyncio.to_thread(Service, *arguments, **variables))


async def publish_order_skills(stack):
    """Publish HTTP skills, and return their upstream, which blocks a request that has `?hold`."""
    upstream = await stack.add_upstream()
    release_event = asyncio.Event()
    stack.callback(release_event.set)

    async def handle_request(request):
        request_count = len(upstream.requests)
        if "hold" in request.query:
            await release_event.wait()
        return web.json_response({"count": request_count, "price": 19.5})

    upstream.respond = handle_request
    intent = {"examples": ["cancel my order"], "actions": ["cancel"]}
    await stack.publish(
        upstream.make_manifest("order.query"),
        upstream.make_manifest(
            "order.cancel", "POST", intent=intent, description="Cancel an order."
        ),
    )
    return upstream


async def test_data_stored_by_release_is_readable_after_upgrade(
    released_variables, empty_stack, tmp_path
):
    backup_file = tmp_path / "backup.json"
    variables = released_variables | {
        "SKILLWAY_DATA_DIR": str(tmp_path),
        "SKILLWAY_API_KEY": ADMIN_KEY,
    }
    async with Stack(tmp_path) as old_stack:
        exit_stack = old_stack.enter_context(ExitStack())
        old_stack.registry = await start_service(
            exit_stack, "registry", SKILLWAY_ADMIN_KEY=ADMIN_KEY, **variables
        )
        variables["SKILLWAY_REGISTRY"] = old_stack.registry.address
        old_stack.router = await start_service(
            exit_stack, "router", "--keywords-only", "--drain-seconds=0", **variables
        )
        old_stack.admin = await old_stack.connect_client(ADMIN_KEY)
        old_stack.http = await old_stack.enter_async_context(aiohttp.ClientSession())
        upstream = await publish_order_skills(old_stack)
        canary = upstream.make_manifest("order.query", version="1.1.0")
        await old_stack.publish(canary, activate=False, canary_percent=50)
        wildcard_key = await old_stack.create_key("wildcard", "*")
        granted_key = await old_stack.create_key("granted", "nothing")
        grant = {"skill": "order.query", "key": "granted"}
        await old_stack.admin.send(access_pb2.RequestAccessRequest(**grant))
        await old_stack.admin.send(access_pb2.AnswerAccessRequest(**grant, approve=True))

        assert (
            await old_stack.call("order.query", key=wildcard_key, headers=SUBJECT_HEADER)
        ).status == 200
        write_response = await old_stack.request(
            "POST", "/v1/call/order.cancel", data=WRITE_WITH_LONG_NUMBER
        )
        job_id = (await old_stack.call("order.query", **ASYNC_FIELD)).body["job_id"]
        job = await old_stack.wait_for_job_status(job_id, "succeeded")
        resume_token = (await old_stack.route("please cancel my order")).body["resume"]
        versions = await get_versions_by_subject(old_stack)
        skills = await old_stack.admin.list_skills("")
        decision_ids = {decision["id"] for decision in await old_stack.get_decisions()}
        export_result = await asyncio.to_thread(
            run_cli, "export", "--out", backup_file, **variables
        )
        assert export_result.returncode == 0

    await empty_stack.add_registry()
    await empty_stack.add_router()
    assert decision_ids <= {decision["id"] for decision in await empty_stack.get_decisions()}
    assert await empty_stack.admin.list_skills("") == skills
    retry_response = await empty_stack.request(
        "POST", "/v1/call/order.cancel", data=WRITE_WITH_LONG_NUMBER
    )
    assert retry_response.body["count"] == write_response.body["count"]
    assert retry_response.body["_gateway"]["repeated"] is True
    reopened_job = await empty_stack.wait_for_job_status(job_id, "succeeded")
    assert reopened_job["result"]["count"] == job["result"]["count"]
    assert (await empty_stack.route(resume=resume_token, confirm=True, dry_run=True)).body[
        "outcome"
    ] == "call"

    async with Stack(tmp_path / "restored") as restored_stack:
        await restored_stack.add_registry()
        await restored_stack.add_router()
        assert (await restored_stack.run_cli("push", backup_file)).returncode == 0
        for stack in (empty_stack, restored_stack):
            assert await get_versions_by_subject(stack) == versions
            assert (await stack.get("/v1/skills/order.query", key=granted_key)).status == 200
            assert (await stack.get("/v1/skills", key=wildcard_key)).status == 200
            assert (
                await stack.get("/v1/skills", key=wildcard_key, headers=SUBJECT_HEADER)
            ).status == 403


async def get_versions_by_subject(stack):
    """Return the canary split: the version that each of 20 subjects gets via the admin key."""
    responses = [
        await stack.get("/v1/skills/order.query", headers={"Skillway-Subject": f"u{index}"})
        for index in range(20)
    ]
    versions = [response.body["version"] for response in responses]
    assert set(versions) == {"1.0.0", "1.1.0"}
    return versions


async def test_old_and_new_routers_read_each_others_valkey_records(
    released_variables, empty_stack, valkey, tmp_path, monkeypatch
):
    # The new router must not cancel its own job, which would hide a failed compare-and-set.
    monkeypatch.setattr("router_svc.invocations.job_signals.CHECK_INTERVAL_SECONDS", 3600)
    await empty_stack.add_registry()
    new_router = await empty_stack.add_router(redis=valkey.url)
    variables = released_variables | {
        "SKILLWAY_DATA_DIR": str(tmp_path / "old"),
        "SKILLWAY_API_KEY": ADMIN_KEY,
        "SKILLWAY_REGISTRY": empty_stack.registry.address,
    }
    module_file = tmp_path / "ledger.py"
    module_file.write_text(SKILLS)
    exit_stack = ExitStack()
    empty_stack.push_async_callback(asyncio.to_thread, exit_stack.close)
    router_options = ["--keywords-only", "--drain-seconds=0", f"--redis={valkey.url}"]
    old_router = await start_service(exit_stack, "router", *router_options, **variables)
    await start_service(exit_stack, "executor", module_file, **variables)
    assert (await empty_stack.run_cli("push", module_file, "--activate")).returncode == 0
    upstream = await publish_order_skills(empty_stack)

    for direction, writer, reader in (
        ("old-to-new", old_router, new_router),
        ("new-to-old", new_router, old_router),
    ):
        for skill, arguments in (("order.cancel", {}), ("ledger.post", {"cents": 5})):
            options = {"idempotency_key": f"{direction} {skill}"}
            assert (
                await empty_stack.call(skill, arguments, router=writer, **options)
            ).status == 200
            retry_response = await empty_stack.call(skill, arguments, router=reader, **options)
            assert retry_response.body["_gateway"]["repeated"]

        job_id = (await empty_stack.call("order.cancel", router=writer, **ASYNC_FIELD)).body[
            "job_id"
        ]
        await empty_stack.wait_for_job_status(job_id, "succeeded", router=reader)

        # Canceling a read replaces the other router's record by compare-and-set.
        job_response = await empty_stack.request(
            "POST", "/v1/call/order.query", router=writer, data=JOB_WITH_TRAILING_ZEROS
        )
        path = f"/v1/jobs/{job_response.body['job_id']}"
        assert (await empty_stack.request("DELETE", path, router=reader)).body[
            "status"
        ] == "cancelled"

        resume_token = (await empty_stack.route("please cancel my order", router=writer)).body[
            "resume"
        ]
        confirm_response = await empty_stack.route(resume=resume_token, confirm=True, router=reader)
        assert "count" in confirm_response.body["result"]
    assert [request.method for request in upstream.requests].count("POST") == 6


async def test_job_cancellation_preserves_unknown_record_fields(empty_stack, valkey):
    await empty_stack.add_registry()
    await empty_stack.add_router(redis=valkey.url)
    upstream = await publish_order_skills(empty_stack)
    job_id = (await empty_stack.call("order.query", {"hold": 1}, **ASYNC_FIELD)).body["job_id"]
    await wait_until(lambda: upstream.requests)
    key = f"skillway:invocation:{job_id}"
    async with Redis.from_url(valkey.url) as client:
        record = json.loads(await client.get(key)) | {"approval": "pending"}
        record["job"]["request"]["priority"] = 1
        record["job"]["key"]["roles"].append("approver")
        await client.set(key, json.dumps(record), keepttl=True)
        cancel_response = await empty_stack.request("DELETE", f"/v1/jobs/{job_id}")
        updated_record = json.loads(await client.get(key))
    assert cancel_response.body["status"] == "cancelled"
    assert updated_record | {"outcome": None} == record
