"""Tests of the decision log's contents, its redaction, and the Prometheus metrics."""

import asyncio
import json

import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from skillway import Context, SkillError, skill
from skillway.registry.v1.lifecycle_pb2 import OverrideRequest, RetireRequest, SetEmergencyRequest
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema, make_manifest, wait_until

CARD = "90210555123"  # Matches no format that is redacted by default.
TRACK = {
    "intent": {"examples": ["where is my parcel"]},
    "inputSchema": make_input_schema("order_id"),
}
PAY = {
    "intent": {"examples": ["pay the bill with my card"], "actions": ["pay"]},
    "inputSchema": make_input_schema("card_id", amount={"type": "integer"}, who={"type": "object"}),
    "policy": {"sensitive": ["card_id", "who.name", "result.items[*].iban"], "logResult": True},
}


async def read_database(stack):
    await stack.get_decisions()  # A query flushes the pending decisions.
    content = b"".join(path.read_bytes() for path in stack.directory.glob("decisions.db*"))
    return content.decode(errors="replace")


async def restart_router(stack, **config):
    await stack.router.stop()
    stack.router = await stack.add_router(config=msgspec.convert(config, Config))


async def test_successful_and_rejected_calls_are_logged(stack, upstream):
    await stack.publish(upstream.make_manifest("parcel.track", **TRACK))
    response = await stack.call("parcel.track", {"order_id": "A1"}, conversation_id="c1")
    await stack.call("parcel.track", key="guess")
    await stack.call("parcel.track", {"order_id": 7})
    await stack.call("parcel.track", key=await stack.create_key("stranger", "other"))
    await stack.call("parcel.trakc", {"order_id": "A2"})
    await stack.post("/mcp", {}, key="guess")
    await stack.get("/v1/call/parcel.track")
    await stack.get("/v1/skills")
    succeeded, *rejected = await stack.get_decisions()
    assert succeeded["trace_id"] == response.body["_gateway"]["trace_id"]
    assert response.body["_gateway"]["trace_id"] == response.headers["Skillway-Trace-Id"]
    expected = {
        "skill": "parcel.track",
        "version": "1.0.0",
        "arguments": {"order_id": "A1"},
        "summary": {"count": "number"},
        "tokens": 3,
        "conversation_id": "c1",
        "caller": {"issuer": "skillway", "client": "admin", "subject": "admin", "tier": ""},
    }
    assert {name: succeeded[name] for name in expected} == expected
    assert "result" not in succeeded
    assert succeeded["revision"] > 0
    assert succeeded["latency_ms"] > 0
    assert [(entry["kind"], entry["error"], entry.get("skill")) for entry in rejected] == [
        ("call", "UNAUTHENTICATED", "parcel.track"),
        ("call", "INVALID_PARAMETER", "parcel.track"),
        ("call", "FORBIDDEN", "parcel.track"),
        ("call", "SKILL_NOT_FOUND", None),
        ("other", "UNAUTHENTICATED", None),
        ("other", "METHOD_NOT_ALLOWED", None),
    ]
    assert "order_id is 7" in rejected[1]["message"]
    assert rejected[3]["arguments"] == {"order_id": "[withheld]"}


async def test_route_decision_lists_candidates_with_filter_reasons(stack, upstream):
    names = ["track.ok", "track.scoped", "track.routed", "track.barred"]
    await stack.publish(
        *(upstream.make_manifest(name, **TRACK) for name in names),
        make_manifest("track.down", **TRACK),
    )
    condition = {"type": "context", "key": "page", "in": ["orders"]}
    routes = {"routes": [{"skill": "track.routed", "conditions": [condition]}]}
    await stack.admin.push([], routes_json=[json.dumps(routes)])
    await restart_router(stack, rules=[{"skills": ["track.barred"], "tls": True}])
    key = await stack.create_key("agent", "track.ok", "track.routed", "track.barred", "track.down")
    response = await stack.route("where is my parcel 88120345", key=key, explain=True)
    [decision] = await stack.get_decisions()
    assert {
        candidate["skill"]: candidate.get("filtered") for candidate in decision["candidates"]
    } == {
        "track.ok": None,
        "track.scoped": "the caller lacks the scope track.scoped",
        "track.routed": "its route's context condition fails: page",
        "track.barred": "a hard rule denies the skill",
        "track.down": "the skill is unavailable",
    }
    assert decision["rules"] == ["a rule denies track.barred to this request"]
    assert decision["features"] == {
        "language": "other",
        "compared_with": "keywords",
        "identifiers": ["88120345"],
    }
    assert decision["outcome"] == response.body["outcome"]
    assert decision["reason"] != ""
    assert "track.scoped" not in json.dumps(response.body)
    dry_run = await stack.route("where is my parcel", explain=True, dry_run=True)
    assert len(dry_run.body["explanation"]["candidates"]) == 5


async def test_route_with_invalid_arguments_logs_candidates(stack, upstream):
    await stack.publish(upstream.make_manifest("parcel.track", **TRACK))
    await stack.route("where is my parcel", arguments={"order_id": 7})
    await stack.get("/v1/skills?query=parcel")
    rejected, search = await stack.get_decisions()
    assert rejected["error"] == "INVALID_PARAMETER"
    assert rejected["text"] == "where is my parcel"
    assert search["kind"] == "search"
    assert search["text"] == "parcel"
    assert rejected["candidates"][0]["skill"] == "parcel.track"
    assert search["candidates"][0]["skill"] == "parcel.track"


async def test_dialog_counts_as_one_match_and_precondition_is_logged(stack, upstream):
    policy = {"precondition": {"skill": "look", "require": "true"}}
    cancel_fields = {
        "intent": {"examples": ["cancel my order"]},
        "inputSchema": make_input_schema("order_id"),
    }
    await stack.publish(
        upstream.make_manifest("look"),
        upstream.make_manifest("cancel", "POST", policy=policy, **cancel_fields),
    )
    question = (await stack.route("cancel my order")).body
    confirmation = (await stack.route("88120345", resume=question["resume"])).body
    await stack.route(resume=confirmation["resume"], confirm=True)
    viewer_key = await stack.create_key("viewer", roles=["viewer"])
    dry_run = await stack.route("cancel my order", key=viewer_key, dry_run=True)
    assert dry_run.body["skill"] == "cancel"
    assert (await stack.route("cancel my order", key=viewer_key)).body["outcome"] == "no_match"
    usage = (await stack.get("/v1/usage")).body["usage"]
    assert {row["skill"]: row["matches"] for row in usage} == {"cancel": 1, "look": 2}
    route_decisions = await stack.get_decisions("skill=cancel")
    precondition_decisions = await stack.get_decisions("skill=look@1.0.0")
    assert [decision["parent"] for decision in precondition_decisions] == [
        decision["id"] for decision in route_decisions[1:3]
    ]
    assert (await stack.get("/v1/decisions?error=TIMEOT")).status == 400


async def test_finished_job_is_logged_with_its_call_as_parent(stack):
    @skill("report", version="1.0.0", effect="read", policy={"async": True})
    async def make_report(context: Context) -> str:
        """Make a report."""
        raise SkillError("There is nothing to report.")

    await stack.add_executor(make_report)
    job_id = (await stack.call("report")).body["job_id"]
    await stack.wait_for_job_status(job_id, "failed")
    [call_decision] = await stack.get_decisions("kind=call")
    [job_decision] = await wait_until(lambda: stack.get_decisions("kind=job"))
    assert call_decision["job_id"] == job_id
    assert job_decision["job_id"] == job_id
    assert job_decision["parent"] == call_decision["id"]
    assert job_decision["error"] == "REFUSED"
    assert job_decision["trace_id"] == call_decision["trace_id"]


async def test_only_sensitive_fields_are_redacted(stack, upstream):
    await stack.publish(upstream.make_manifest("bill.pay", "POST", **PAY))
    upstream.respond = lambda _: web.json_response(
        {"card_id": CARD, "items": [{"iban": CARD, "n": 1}]}
    )
    await stack.call("bill.pay", {"card_id": CARD, "amount": 5, "who": {"name": CARD, "age": 3}})
    [decision] = await stack.get_decisions()
    placeholder = "[withheld]"
    assert decision["arguments"] == {
        "card_id": placeholder,
        "amount": 5,
        "who": {"name": placeholder, "age": 3},
    }
    assert decision["result"] == {"card_id": placeholder, "items": [{"iban": placeholder, "n": 1}]}


async def test_sensitive_value_is_not_stored_by_any_request_type(stack, upstream):
    step = {"id": "a", "skill": "bill.pay", "arguments": {"card_id": "arguments.number"}}
    forwarding_step = {"id": "a", "skill": "plain", "arguments": {"x": "arguments.card_id"}}
    await stack.publish(
        upstream.make_manifest("bill.pay", "POST", **PAY),
        upstream.make_manifest("plain"),
        upstream.make_manifest(
            "login",
            inputSchema=make_input_schema(
                phrase={"format": "password"}, inner={"$ref": "#/$defs/x"}
            )
            | {"$defs": {"x": {"anyOf": [{"writeOnly": True}]}}},
        ),
        upstream.make_manifest("unlock", inputSchema=make_input_schema("newPwd")),
        make_manifest("wraps", steps=[step], inputSchema=make_input_schema("number")),
        make_manifest("hands.on", steps=[forwarding_step], **PAY | {"intent": {}}),
    )
    sentence = f"pay the bill with my card {CARD}"
    valid_arguments = {"card_id": CARD}
    confirmation = (await stack.route(sentence, idempotency_key="k")).body
    assert confirmation["outcome"] == "confirm"
    assert confirmation["arguments"] == valid_arguments
    requests = [
        stack.route(sentence, idempotency_key="k"),
        stack.route(f"yes, {CARD}", resume=confirmation["resume"], confirm=True),
        stack.route(sentence, arguments={"amount": CARD}),
        stack.route(
            sentence, key=await stack.create_key("stranger", "plain"), context={"card": CARD}
        ),
        stack.get(f"/v1/skills?query={sentence}"),
        stack.call("bill.pay", {"card_id": int(CARD)}),
        stack.call("bill.pay", valid_arguments | {"card_no": CARD}),
        stack.call("bill.pay", valid_arguments, version="9.0.0"),
        stack.call("bill.pay", valid_arguments, **{"async": True}),
        stack.call("bill.pai", valid_arguments),
        stack.post("/v1/call/bill.pay", {"arguments": CARD}),
        stack.call("login", {"phrase": CARD}),
        stack.call("login", {"inner": {"a": [CARD]}}),
        stack.get(f"/v1/skills?query={sentence}", key=await stack.create_key("blind", "plain")),
        stack.route(CARD, resume=(await stack.route("unlock")).body["resume"]),
        stack.call("wraps", {"number": CARD}),
        stack.call("hands.on", valid_arguments),
    ]
    for request in requests:
        await request
    upstream.respond = lambda _: web.json_response({"detail": f"{CARD} is blocked"}, status=400)
    assert CARD in (await stack.call("bill.pay", valid_arguments)).error["message"]
    await stack.admin.send(RetireRequest(name="wraps", version="1.0.0", event="disable"))
    await stack.admin.send(RetireRequest(name="bill.pay", version="1.0.0", event="drain"))
    await stack.route(sentence)
    await stack.admin.send(RetireRequest(name="bill.pay", version="1.0.0", event="disable"))
    await stack.call("bill.pay", valid_arguments)
    await stack.admin.send(SetEmergencyRequest(mode="handoff"))
    await stack.route(sentence)
    assert len(await stack.get_decisions()) >= len(requests) + 3
    assert CARD not in await read_database(stack)


SECRETS = [
    ("sw_" + "aB3-" * 10, "{}"),
    ("eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2lnbmF0dXJl", "use\n{} please"),
    ("0123abcd4567efgh", "Authorization: Bearer {}"),
    ("hunter2024", "my password is {}"),
    ("hunter2025", "我的密码是{}"),
    ("hunter2026", "postgres://me:{}@db/x"),
    ("MIIEvQIBADANBg", "-----BEGIN RSA PRIVATE KEY-----\n{}"),
    ("hunter2027", "Uid=a;Pwd={};"),
    ("4111 1111 1111 1111", "put it on {}"),
    (ADMIN_KEY, "this {} has no known shape"),
]


async def test_credentials_are_redacted_in_every_field(stack, upstream):
    await stack.publish(upstream.make_manifest("parcel.track", policy={"logResult": True}, **TRACK))
    for secret, template in SECRETS:
        text = template.format(secret)
        upstream.respond = lambda _, text=text: web.json_response(
            {text: [text], "apiKey": 123456789}
        )
        call_arguments = {
            "order_id": text,
            "deep": [
                {
                    "refresh_token": "opaque-1",
                    "PIN": "opaque-2",
                    "cardCvv": "opaque-4",
                    "otpCode": "opaque-5",
                    "shipping": "kept",
                }
            ],
        }
        response = await stack.call("parcel.track", call_arguments, conversation_id=text)
        assert response.status == 200
        await stack.call("parcel.track", {"order_id": [text], "big": "x " * 9000})
        await stack.route(f"where is my parcel? {text}")
        await stack.route("where is my parcel", context={"note": text, "sessionKey": "opaque-3"})
    stored = await read_database(stack)
    secret_values = [*(secret for secret, _ in SECRETS), "opaque-", "123456789"]
    assert [secret for secret in secret_values if secret in stored] == []
    assert "where is my parcel" in stored
    assert '"shipping":"kept"' in stored


async def test_disabled_text_logging_stores_no_user_input(stack, upstream):
    await stack.publish(upstream.make_manifest("parcel.track", policy={"logResult": True}, **TRACK))
    upstream.respond = lambda _: web.json_response({"88120345": "88120345"})
    await restart_router(stack, log={"text": False})
    await stack.route("where is my parcel 88120345", context={"a": "88120345"})
    await stack.call("parcel.track", {"order_id": 88120345})
    await stack.call("88120345", {"a88120345": 1})
    decision, *_ = await stack.get_decisions()
    assert decision["skill"] == "parcel.track"
    assert decision["candidates"][0]["skill"] == "parcel.track"
    assert "88120345" not in await read_database(stack)


async def test_large_arguments_are_truncated(stack, upstream):
    await stack.publish(upstream.make_manifest("take", "POST"))
    await stack.call("take", {"rows": [{"text": "x" * 500}] * 1500, "n": 1})
    [decision] = await stack.get_decisions()
    assert decision["altered"] is True
    assert decision["arguments"]["rows"][-1] == "… 1480 more"
    assert len(json.dumps(decision)) < 10_000


@pytest.mark.parametrize("path", ["/v1/decisions", "/v1/suspects"])
async def test_reading_log_requires_auditor_role(stack, path):
    non_auditor_key = await stack.create_key(
        "o", "*", roles=["caller", "operator", "viewer", "publisher"], prefixes=["*"]
    )
    assert (await stack.get(path, key=non_auditor_key)).code == (403, "FORBIDDEN")
    assert (await stack.post("/v1/replay", {}, key=non_auditor_key)).code == (403, "FORBIDDEN")
    assert (await stack.get(path, key=await stack.create_key("a", roles=["auditor"]))).status == 200


async def test_blocked_log_sink_delays_no_call_and_drops_are_counted(empty_stack, monkeypatch):
    monkeypatch.setattr("router_svc.decisions.log.MAX_PENDING_BYTES", 4000)
    monkeypatch.setattr("router_svc.decisions.log.FLUSH_TIMEOUT_SECONDS", 0.1)
    await empty_stack.add_registry()
    sink = await empty_stack.add_upstream()
    upstream = await empty_stack.add_upstream()
    release = asyncio.Event()

    async def respond_after_release(_):
        await release.wait()
        return web.Response()

    sink.respond = respond_after_release
    await empty_stack.add_router(clickhouse=sink.url)
    await empty_stack.publish(upstream.make_manifest())
    initial_metrics = await empty_stack.get_metrics()
    assert {(await empty_stack.call("thing.get")).status for _ in range(50)} == {200}
    await wait_until(lambda: sink.requests)
    dropped_count = (await empty_stack.get_metrics() - initial_metrics)[
        "skillway_decisions_dropped_total{reason=full}"
    ]
    release.set()

    async def has_written_remaining_decisions():
        return (await empty_stack.get_metrics() - initial_metrics)[
            "skillway_decisions_written_total{}"
        ] == 50 - dropped_count

    assert dropped_count > 30
    await wait_until(has_written_remaining_decisions)


async def test_metrics_are_per_skill_and_removed_for_disabled_skill(stack, upstream):
    await stack.publish(
        upstream.make_manifest("counted", policy={"cacheSeconds": 9, "costLevel": "high"})
    )
    upstream.respond = lambda _: web.json_response({"answerable": False})
    initial_metrics = await stack.get_metrics()
    await stack.route("counted")
    await stack.admin.send(OverrideRequest(name="counted", rate_limit=0.01))
    for name in ("counted", "counted", "made.up"):
        await stack.call(name)
    final_metrics = await stack.get_metrics()
    label_template = "kind=call,skill=counted,status={},version=1.0.0}}"
    expected = {
        "skillway_requests_total{code=ok," + label_template.format(200): 1,
        "skillway_requests_total{code=RATE_LIMITED," + label_template.format(429): 1,
        "skillway_requests_total{code=SKILL_NOT_FOUND,kind=call,skill=,status=404,version=}": 1,
        "skillway_request_duration_seconds_count{kind=call,skill=counted}": 2,
        "skillway_answer_tokens_total{cost_level=high,skill=counted}": 10,
        "skillway_unanswerable_total{skill=counted}": 2,
        "skillway_reused_total{skill=counted,source=cached}": 1,
        "skillway_limited_total{limit=skill_rate}": 1,
        "skillway_routing_outcomes_total{outcome=call}": 1,
        "skillway_routing_confidence_count{}": 1,
    }
    assert {name: final_metrics[name] - initial_metrics[name] for name in expected} == expected
    [listed_skill] = json.loads((await stack.run_cli("list", "--json")).stdout)["skills"]
    assert listed_skill["matches"] == 3
    assert listed_skill["errors"] == 1
    assert listed_skill["last_used"]
    await stack.admin.send(RetireRequest(name="counted", version="1.0.0", event="disable"))
    assert not [
        name for name in await stack.get_metrics() if "counted" in name or "made.up" in name
    ]
