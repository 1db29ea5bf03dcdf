"""Tests that stored regression cases block a change that would misroute them."""

import asyncio
import io
import json

import pytest

from skillway.registry.v1.lifecycle_pb2 import RetireRequest
from tests.support.processes import ADMIN_KEY, run_cli
from tests.support.stack import make_input_schema

CASE = {"text": "where is my parcel today", "skill": "order.track"}
NO_MATCH_CASE = {"text": "tell a joke about penguins", "skill": None}


@pytest.fixture
async def run_command(stack, upstream, tmp_path):
    """Push `order.track` with two cases, and return a function that runs a CLI command.

    That function first writes its `documents` to `push.jsonl`.
    """

    async def run_command(*cli_arguments, documents=(), key=ADMIN_KEY, with_router=True):
        (tmp_path / "push.jsonl").write_text("\n".join(map(json.dumps, documents)))
        flags = ["--registry", stack.registry.address, "--api-key", key]
        if with_router:
            flags += ["--router", stack.router.address]
        return await asyncio.to_thread(run_cli, *cli_arguments, *flags, cwd=tmp_path)

    tracking_skill = upstream.make_manifest(
        "order.track", owner="orders", intent={"examples": ["where is my parcel"]}
    )
    documents = [tracking_skill, CASE, NO_MATCH_CASE]
    result = await run_command("push", "push.jsonl", "--activate", documents=documents)
    assert result.returncode == 0
    assert result.stderr == "Regression cases: 2 pass, 0 fail as before.\n"
    return run_command


def make_conflicting_skill(upstream, case):
    """Return the manifest of a skill to which the text of `case` would be routed."""
    return upstream.make_manifest("fun.thing", intent={"examples": [case["text"]]})


async def test_skill_that_breaks_case_activates_only_with_skip_cases(stack, upstream, run_command):
    documents = [make_conflicting_skill(upstream, CASE)]
    result = await run_command("push", "push.jsonl", "--canary=5", documents=documents)
    expected = (
        '"where is my parcel today" should match order.track, but would be routed to fun.thing.'
    )
    assert expected in result.stderr
    assert result.returncode == 1
    assert await stack.get_version_states("fun") == {}

    result = await run_command("push", "push.jsonl", documents=documents, with_router=False)
    assert result.returncode == 0
    assert (await run_command("activate", "fun.thing@1.0.0")).returncode == 1
    result = await run_command("activate", "fun.thing@1.0.0", with_router=False)
    assert "Set SKILLWAY_ROUTER" in result.stderr
    assert await stack.get_version_states("fun") == {"fun.thing@1.0.0": "draft"}
    assert (await run_command("activate", "fun.thing@1.0.0", "--skip-cases")).returncode == 0

    documents = [upstream.make_manifest("other.thing")]
    result = await run_command("push", "push.jsonl", "--activate", documents=documents)
    assert result.returncode == 0
    assert result.stderr == "Regression cases: 1 pass, 1 fail as before.\n"


async def test_pushed_cases_must_pass_and_replace_stored_cases(upstream, run_command):
    command = ("push", "push.jsonl", "--activate")
    conflicting_skill = make_conflicting_skill(upstream, NO_MATCH_CASE)
    result = await run_command(*command, documents=[conflicting_skill])
    assert "should match no skill, but would be routed to fun.thing" in result.stderr
    failing_case = {"text": "sing", "skill": "order.track"}
    result = await run_command(*command, documents=[conflicting_skill, failing_case])
    assert '"sing" should match order.track, but would result in no_match' in result.stderr
    result = await run_command(*command, documents=[conflicting_skill, CASE])
    assert result.returncode == 0


async def test_reactivating_disabled_version_that_breaks_case_fails(stack, upstream, run_command):
    conflicting_skill = make_conflicting_skill(upstream, CASE)
    await stack.publish(conflicting_skill)
    await stack.admin.send(RetireRequest(name="fun.thing", version="1.0.0", event="disable"))
    result = await run_command("push", "push.jsonl", "--activate", documents=[conflicting_skill])
    assert result.returncode == 1


async def test_user_id_pattern_that_evaluation_subject_violates_breaks_no_case(
    stack, upstream, run_command
):
    schema = make_input_schema("userId") | {"properties": {"userId": {"pattern": "^u[0-9]+$"}}}
    await stack.publish(upstream.make_manifest("sing", inputSchema=schema))
    response = await stack.post("/v1/evaluate", {"cases": [{"text": "sing", "skill": "sing"}]})
    assert response.body["cases"] == 3
    assert response.body["broken"] == 0


async def test_key_cannot_read_or_change_cases_outside_its_prefixes(stack, upstream, run_command):
    key = await stack.create_key("fun", roles=["publisher"], prefixes=["fun."])
    documents = [make_conflicting_skill(upstream, CASE)]
    result = await run_command("push", "push.jsonl", "--activate", documents=documents, key=key)
    assert (
        "A sentence should match a skill of orders, but would be routed to fun.thing."
        in result.stderr
    )
    result = await run_command("push", "push.jsonl", documents=[CASE], key=key)
    assert "outside the prefixes" in result.stderr
    assert (await stack.post("/v1/evaluate", {"without": ["order.track"]}, key=key)).status == 403
    caller_key = await stack.create_key("agent", "*")
    assert (await stack.post("/v1/evaluate", {}, key=caller_key)).status == 403
    assert not upstream.requests


async def test_evaluate_accepts_body_above_default_size_limit(stack, upstream, run_command):
    manifests = [
        upstream.make_manifest(f"big.n{index}", description="word " * 3900) for index in range(60)
    ]
    body = io.BytesIO(json.dumps({"manifests": manifests}).encode())
    response = await stack.request("POST", "/v1/evaluate", data=body)
    assert response.body == {"cases": 2, "failing_already": 0, "broken": 0, "failures": []}
