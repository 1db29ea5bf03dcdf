"""The `log`, `trace`, `replay` and `wrong` commands on a misrouted conversation."""

import asyncio
import json
import signal
import subprocess

import pytest

from router_svc.config import Config
from tests.support.processes import ADMIN_KEY, SKILLWAY_COMMAND, Process
from tests.support.stack import make_input_schema, make_manifest

MISROUTED_TEXT = "where is my refund money"


@pytest.fixture
async def shop_upstream(stack, upstream):
    await stack.publish(
        upstream.make_manifest(
            "parcel.track", intent={"examples": ["where is my parcel", MISROUTED_TEXT + " parcel"]}
        ),
        upstream.make_manifest(
            "refund.status", intent={"examples": ["has the repayment been made"]}
        ),
        upstream.make_manifest(
            "order.cancel",
            "POST",
            intent={"examples": ["cancel my order"]},
            inputSchema=make_input_schema("order_id"),
        ),
        make_manifest(
            "both", steps=[{"id": "a", "skill": "parcel.track"}], policy={"effect": "read"}
        ),
    )
    return upstream


@pytest.fixture
def corrected_manifests(shop_upstream):
    """Return new versions whose examples route `MISROUTED_TEXT` to refund.status."""
    refund_examples = [MISROUTED_TEXT, "has my refund been paid"]
    parcel_examples = ["where is my parcel"]
    return [
        shop_upstream.make_manifest(
            "refund.status", version="1.1.0", intent={"examples": refund_examples}
        ),
        shop_upstream.make_manifest(
            "parcel.track", version="1.1.0", intent={"examples": parcel_examples}
        ),
    ]


async def run_json_command(stack, *argv):
    process = await stack.run_cli(*argv, "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


async def test_log_filters_decisions_and_trace_explains_decision_or_conversation(
    stack, shop_upstream
):
    response = await stack.route("where is my parcel\x1b[2J", conversation_id="c")
    await stack.call("both", conversation_id="c")
    await stack.call("order.cancel")
    output = await run_json_command(stack, "log", "--error=any", "--since=5m")
    [failed_decision] = output["decisions"]
    assert failed_decision["skill"] == "order.cancel"
    trace_output = (await stack.run_cli("trace", response.headers["Skillway-Trace-Id"])).stdout
    assert "parcel.track has the highest score" in trace_output
    assert "\x1b" not in trace_output
    _, *lines = (await stack.run_cli("trace", "c")).stdout.splitlines()
    assert [line[39:67].rstrip() for line in lines] == [
        "route   parcel.track@1.0.0",
        "call    both@1.0.0",
        "call      parcel.track@1.0.0",
    ]
    assert len((await run_json_command(stack, "trace", lines[1].split()[2]))["decisions"]) == 2
    assert (await stack.run_cli("trace", "nothing")).returncode == 1
    assert (await stack.run_cli("log", "--since=yesterday")).returncode == 2


async def test_log_follow_prints_each_new_decision_once(stack, shop_upstream):
    for number in range(3):
        await stack.call("parcel.track", {"n": number})
    variables = {"SKILLWAY_ROUTER": stack.router.address, "SKILLWAY_API_KEY": ADMIN_KEY}
    command = [*SKILLWAY_COMMAND, "log", "--follow", "--json", "--limit=2", "--skill=parcel.track"]
    with Process(command, variables, stdout=subprocess.PIPE) as follower:

        async def read_next_number():
            line = await asyncio.to_thread(follower.process.stdout.readline)
            return json.loads(line)["arguments"]["n"]

        assert await read_next_number() == 1
        assert await read_next_number() == 2
        for number in (3, 4):
            await stack.call("refund.status", {"n": 0})
            await stack.call("parcel.track", {"n": number})
            assert await read_next_number() == number
        assert follower.stop(signal.SIGINT) == 0


async def test_log_suspect_lists_only_likely_misroutes(stack, shop_upstream):
    async def send_message(conversation_id, text, **options):
        return (await stack.route(text, conversation_id=conversation_id, **options)).body

    await stack.publish(
        shop_upstream.make_manifest(
            "fog.report", intent={"examples": ["fog warning on the coast road"]}
        ),
        shop_upstream.make_manifest(
            "ice.report", intent={"examples": ["ice warning on the coast road"]}
        ),
    )
    await stack.router.stop()
    stack.router = await stack.add_router(config=Config(min_confidence=0))
    await send_message("correct", "where is my parcel 88120345")
    await send_message("correct", "where is my parcel 88120346")
    confirmation = await send_message("correct", "cancel my order 88120345")
    await send_message("correct", "", resume=confirmation["resume"], confirm=True)
    confirmation = await send_message("declined", "cancel my order 88120346")
    await send_message("declined", "", resume=confirmation["resume"], confirm=False)
    for _ in range(2):
        confirmation = await send_message(
            "abandoned", "cancel my order 88120347", idempotency_key="k"
        )
    await send_message("abandoned", "where is my parcel", resume=confirmation["resume"])
    await send_message("rephrased", MISROUTED_TEXT)
    await send_message("rephrased", "no, where is my refund, has the repayment been made")
    await send_message("unmatched", "sing a lullaby")
    await send_message("ambiguous", "warning on the coast road")
    await send_message("dry_run", "sing a lullaby", dry_run=True)
    suspects = (await run_json_command(stack, "log", "--suspect"))["suspects"]
    assert [(suspect["decision"]["conversation_id"], suspect["signs"]) for suspect in suspects] == [
        ("declined", ["refused confirmation"]),
        ("abandoned", ["refused confirmation"]),
        ("rephrased", ["quick rephrasing"]),
        ("unmatched", ["unmet"]),
        ("ambiguous", ["low margin"]),
    ]
    first_page = (await stack.get("/v1/suspects?limit=2")).body
    second_page = (await stack.get(f"/v1/suspects?cursor={first_page['next_cursor']}")).body
    assert first_page["suspects"] + second_page["suspects"] == suspects[::-1]


async def test_replay_reports_routing_changes_without_executing_skills(
    stack, shop_upstream, corrected_manifests, tmp_path
):
    restricted_key = await stack.create_key("limited", "parcel.track")
    for text, api_key in (
        (MISROUTED_TEXT, ADMIN_KEY),
        ("cancel my order 88120345", ADMIN_KEY),
        ("cancel my order", restricted_key),
    ):
        await stack.route(text, key=api_key)
    request_count = len(shop_upstream.requests)
    output = await run_json_command(stack, "replay", "--check")
    assert output == {"replayed": 3, "skipped": 0, "changes": []}

    manifest_path = tmp_path / "corrected.json"
    manifest_path.write_text(json.dumps(corrected_manifests))
    [change] = (await run_json_command(stack, "replay", manifest_path))["changes"]
    assert change["text"] == MISROUTED_TEXT
    assert change["before"]["skill"] == "parcel.track"
    assert change["after"]["skill"] == "refund.status"
    assert list((await stack.get_version_states()).values()) == ["active"] * 4

    await stack.publish(*corrected_manifests)
    process = await stack.run_cli("replay", "--check")
    assert process.returncode == 1
    assert "1 of 3 sentences would change" in process.stdout
    assert len(shop_upstream.requests) == request_count


async def test_replay_with_embedding_model_matches_text_that_keywords_missed(
    stack, shop_upstream, encoder, tmp_path
):
    assert (await stack.route("我的包裹到哪里了")).body["outcome"] == "no_match"
    config_path = tmp_path / "router.yaml"
    config_path.write_text("minConfidence: 0.2")
    [change] = (await run_json_command(stack, "replay", "--with-config", config_path))["changes"]
    assert change["after"]["skill"] == "parcel.track"


async def test_wrong_command_adds_regression_case_that_blocks_regressing_push(
    stack, shop_upstream, corrected_manifests, tmp_path
):
    async def push_documents(*documents):
        path = tmp_path / "push.json"
        path.write_text(json.dumps(documents))
        return await stack.run_cli("push", path, "--activate")

    trace_id = (await stack.route(MISROUTED_TEXT)).headers["Skillway-Trace-Id"]
    unrelated_key = await stack.create_key(
        "other-team", roles=["auditor", "publisher"], prefixes=["order."]
    )
    assert (
        await stack.run_cli("wrong", trace_id, "refund.status", key=unrelated_key)
    ).returncode == 1
    assert (await stack.run_cli("wrong", trace_id, "refund.status")).returncode == 0
    process = await push_documents(
        *corrected_manifests, {"text": "has my refund been paid", "skill": "refund.status"}
    )
    assert "2 pass" in process.stderr
    regressing_manifest = shop_upstream.make_manifest(
        "refund.status", version="1.2.0", intent={"examples": ["has my refund been paid"]}
    )
    process = await push_documents(regressing_manifest)
    assert f'"{MISROUTED_TEXT}" should match refund.status' in process.stderr
    assert (await stack.run_cli("wrong", trace_id, "--undo")).returncode == 0
    assert (await push_documents(regressing_manifest)).returncode == 0
