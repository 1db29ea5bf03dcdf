"""Tests of composite skills, from registry validation to retries after a failure."""

import asyncio
import json

import msgspec
import pytest
from aiohttp import web

from router_svc.config import Config
from skillway.errors import SkillwayError
from skillway.registry.v1.lifecycle_pb2 import RetireRequest
from tests.support.stack import make_input_schema, make_manifest, wait_until

LARGE_INTEGER = 9223372036854775809


def make_composite(*steps, name="both", effect="write", version="1.0.0", **fields):
    definitions = [{"id": step, "skill": step} if isinstance(step, str) else step for step in steps]
    return make_manifest(name, version, steps=definitions, policy={"effect": effect}, **fields)


@pytest.fixture
async def mock_upstream(stack, upstream):
    """Return an upstream whose `responses` maps a path to a body, a status or a function."""

    async def handle_request(request):
        configured_response = upstream.responses.get(request.path[1:], {"ok": True})
        configured_response = (
            await configured_response() if callable(configured_response) else configured_response
        )
        status = configured_response if type(configured_response) is int else 200
        return web.json_response(configured_response, status=status)

    upstream.respond = handle_request
    upstream.responses = {}
    upstream.get_paths = lambda: [
        request.target[1:].partition("?")[0] for request in upstream.requests
    ]
    await stack.publish(
        upstream.make_manifest("look", "GET", "/look", output={"notFoundHint": "No such order."}),
        upstream.make_manifest("notes", "GET", "/notes", output={"untrusted": ["note"]}),
        *(
            upstream.make_manifest(name, "POST", f"/{name}", policy={"effect": "write"})
            for name in ("pay", "ship")
        ),
    )
    return upstream


async def test_independent_steps_run_concurrently_with_callers_identity_and_trace(
    stack, mock_upstream
):
    barrier = asyncio.Barrier(2)

    async def wait_at_barrier():
        await barrier.wait()
        return {"n": 42}

    mock_upstream.responses = {"look": wait_at_barrier, "notes": wait_at_barrier}
    await stack.publish(make_composite("look", "notes", effect="read"))
    response = (await stack.call("both", headers={"Skillway-Subject": "ann"})).body
    trace_id = response.pop("_gateway")["trace_id"]
    assert response == {"look": {"n": 42}, "notes": {"n": 42}}
    assert {request.headers["Skillway-Subject"] for request in mock_upstream.requests} == {"ann"}
    assert {request.headers["traceparent"][3:35] for request in mock_upstream.requests} == {
        trace_id
    }
    decisions = (await stack.get(f"/v1/decisions?trace_id={trace_id}")).body["decisions"]
    assert {decision["skill"] for decision in decisions} == {"both", "look", "notes"}


async def test_mappings_preserve_types_and_omit_nulls(stack, mock_upstream):
    mock_upstream.responses = {"look": {"n": 42, "id": LARGE_INTEGER, "note": "x"}}
    mappings = {
        "n": "steps.look.n",
        "id": "steps.look.id",
        "who": {"name": "arguments.name", "kind": "'gift'", "count": 2},
        "absent": "steps.look.nothing",
    }
    pay_step = {"id": "pay", "skill": "pay", "arguments": mappings}
    await stack.publish(
        make_composite(
            "look", pay_step, inputSchema=make_input_schema("name"), result={"id": "steps.look.id"}
        )
    )
    assert (await stack.call("both", {"name": "steps.look"})).body["id"] == LARGE_INTEGER
    expected_recipient = {"name": "steps.look", "kind": "gift", "count": 2}
    assert json.loads(mock_upstream.requests[-1].body) == {
        "n": 42,
        "id": LARGE_INTEGER,
        "who": expected_recipient,
    }


async def test_skipped_and_failed_steps_are_reported(stack, mock_upstream):
    mock_upstream.responses = {"look": {"paid": True}, "notes": 500}
    await stack.publish(
        make_composite(
            "look",
            {"id": "notes", "skill": "notes", "optional": True},
            {"id": "pay", "skill": "pay", "when": "!steps.look.paid"},
            {"id": "gift", "skill": "pay", "arguments": {"note": "steps.notes.note"}},
            {"id": "ship", "skill": "ship", "when": "steps.notes == null"},
        )
    )
    response = (await stack.call("both")).body
    assert response["_gateway"]["steps"] == {"notes": "failed", "pay": "skipped", "gift": "skipped"}
    assert response["ship"] == {"ok": True}
    assert response["pay"] is None
    assert "pay" not in mock_upstream.get_paths()


async def test_condition_evaluation_error_fails_composite(stack, mock_upstream):
    await stack.publish(
        make_composite("look", {"id": "pay", "skill": "pay", "when": "steps.look.typo"})
    )
    assert "step pay: The step's condition could not" in (await stack.call("both")).error["message"]


async def test_not_found_step_returns_hint_and_skips_later_steps(stack, mock_upstream):
    mock_upstream.responses = {"look": 404}
    await stack.publish(make_composite("look", {"id": "pay", "skill": "pay", "after": ["look"]}))
    assert (await stack.call("both")).body["hint"] == "No such order."
    assert mock_upstream.get_paths() == ["look"]


async def test_untrusted_text_is_delimited_in_result_but_not_in_arguments(stack, mock_upstream):
    mock_upstream.responses = {"notes": {"note": "hello"}}
    pay_step = {"id": "pay", "skill": "pay", "arguments": {"memo": "steps.notes.note"}}
    inner = make_composite(
        "notes", name="inner", effect="read", result={"note": "steps.notes.note"}
    )
    result = {
        "quoted": ["steps.notes.note"],
        "length": "length(steps.notes.note)",
        "constant": "'hi'",
    }
    await stack.publish(
        inner, make_composite({"id": "notes", "skill": "inner"}, pay_step, result=result)
    )
    response = (await stack.call("both")).body
    assert response["quoted"] == ["⟦untrusted⟧hello⟦/untrusted⟧"]
    assert response["length"] == 5
    assert response["constant"] == "hi"
    assert json.loads(mock_upstream.requests[-1].body) == {"memo": "hello"}


@pytest.mark.parametrize("idempotency_key", [None, "k"])
async def test_failure_lists_completed_writes_and_retry_runs_remaining_steps(
    stack, mock_upstream, idempotency_key
):
    rate_limited_skill = mock_upstream.make_manifest(
        "ship", "POST", "/ship", "1.0.1", policy={"effect": "write", "rateLimit": 1}
    )
    await stack.publish(
        rate_limited_skill, make_composite("pay", {"id": "ship", "skill": "ship", "after": ["pay"]})
    )

    async def get_rate_limited_response():
        await stack.call("ship")
        response = await stack.call(
            "both",
            idempotency_key=idempotency_key and f"{idempotency_key}{len(mock_upstream.requests)}",
        )
        return response.status == 429 and response

    failed = await wait_until(get_rate_limited_response)
    assert failed.error["steps"] == {"pay": "done"}
    assert failed.error["retryable"] == bool(idempotency_key)
    assert "Steps that took effect: pay." in failed.error["message"]
    if idempotency_key:
        request_count = len(mock_upstream.requests)

        async def is_retry_successful():
            return (await stack.call("both", idempotency_key=f"k{request_count - 1}")).status == 200

        await wait_until(is_retry_successful)
        assert mock_upstream.get_paths()[request_count:] == ["ship"]


async def test_timed_out_write_step_is_unknown_until_retry(stack, mock_upstream):
    release = asyncio.Event()

    async def respond_after_release():
        await release.wait()
        return {"paid": 1}

    mock_upstream.responses = {"pay": respond_after_release}
    await stack.publish(make_composite("pay", {"id": "ship", "skill": "ship", "after": ["pay"]}))
    failed = await stack.call("both", deadline_ms=500, idempotency_key="k")
    assert failed.code == (504, "TIMEOUT")
    assert failed.error["steps"] == {"pay": "unknown"}
    release.set()
    assert (await stack.call("both", idempotency_key="k")).body["pay"] == {"paid": 1}
    assert mock_upstream.get_paths() == ["pay", "ship"]


async def test_retry_follows_original_branch_after_upgrade_and_precondition_change(
    stack, mock_upstream
):
    def make_step_skill(name, version):
        endpoint = (
            {"endpoint": {"url": f"{mock_upstream.url}/{name}"}} if version != "1.0.0" else {}
        )
        return make_manifest(name, version, policy={"effect": "write"}, **endpoint)

    def make_checkout(version):
        steps = (
            {"id": "card", "skill": "card", "optional": True},
            {"id": "pay", "skill": "pay", "when": "steps.card == null"},
            {"id": "last", "skill": "last", "after": ["pay"]},
        )
        document = make_composite(*steps, version=version)
        document["policy"]["precondition"] = {"skill": "look", "require": "result.ok"}
        return document

    await stack.publish(
        make_step_skill("card", "1.0.0"), make_step_skill("last", "1.0.0"), make_checkout("1.0.0")
    )
    assert (await stack.call("both", idempotency_key="k")).error["steps"] == {"pay": "done"}
    mock_upstream.responses["look"] = {"ok": False}
    await stack.publish(
        make_step_skill("card", "1.0.1"), make_step_skill("last", "1.0.1"), make_checkout("1.0.1")
    )
    response = (await stack.call("both", idempotency_key="k")).body
    assert response["_gateway"]["steps"] == {"card": "failed"}
    assert mock_upstream.get_paths() == ["look", "pay", "last"]


async def test_inner_unknown_write_is_reported_and_skips_fallback(stack, mock_upstream):
    mock_upstream.responses = {"pay": 500}
    fallback = {"id": "ship", "skill": "ship", "when": "steps.pay == null"}
    inner = make_composite({"id": "pay", "skill": "pay", "optional": True}, fallback, name="inner")
    await stack.publish(inner, make_composite("inner"))
    step_statuses = (await stack.call("both")).body["_gateway"]["steps"]
    assert step_statuses == {"inner.pay": "unknown", "inner.ship": "skipped"}
    assert mock_upstream.get_paths() == ["pay"]


async def test_cached_result_is_denied_when_step_is_forbidden(stack, mock_upstream):
    cached = make_composite("look", effect="read")
    cached["policy"]["cacheSeconds"] = 60
    await stack.publish(cached)
    rules = {"trustedProxies": ["127.0.0.1"], "rules": [{"skills": ["look"], "tls": True}]}
    stack.router = await stack.add_router(config=msgspec.convert(rules, Config))
    assert (await stack.call("both", headers={"X-Forwarded-Proto": "https"})).status == 200
    assert (await stack.call("both")).status == 403


async def test_forbidden_step_rejects_composite_before_execution(stack, mock_upstream):
    last_step = {"id": "last", "skill": "ship", "after": ["pay"]}
    await stack.publish(make_composite("pay", last_step))
    response = await stack.call("both", key=await stack.create_key("agent", "both", "pay"))
    assert response.status == 403
    assert mock_upstream.requests == []
    assert "ship" not in str(response.body)


async def test_canceled_composite_finishes_current_write_and_starts_no_more(stack, mock_upstream):
    release = asyncio.Event()
    mock_upstream.responses = {"pay": release.wait}
    await stack.publish(make_composite("pay", {"id": "ship", "skill": "ship", "after": ["pay"]}))
    job_id = (await stack.call("both", **{"async": True})).body["job_id"]
    await wait_until(lambda: mock_upstream.requests)
    assert (await stack.request("DELETE", f"/v1/jobs/{job_id}")).body["status"] == "running"
    release.set()
    job = await stack.wait_for_job_status(job_id, "cancelled")
    assert job["error"]["steps"] == {"pay": "done"}
    assert mock_upstream.get_paths() == ["pay"]


@pytest.mark.parametrize("activate", [False, True])
@pytest.mark.parametrize(
    ("manifests", "expected_message"),
    [
        ([make_composite("loook")], r"no skill is named loook \(did you mean look\?\)"),
        ([make_composite("pay", effect="read")], "declares read, but pay@1.0.0 is write"),
        ([make_composite("both")], "both -> both"),
        ([make_composite("b", name="a"), make_composite("a", name="b")], "a -> b -> a"),
        (
            [
                make_composite(f"n{depth + 1}" if depth < 4 else "pay", name=f"n{depth}")
                for depth in range(5)
            ],
            "exceed 4 levels",
        ),
    ],
)
async def test_registry_rejects_invalid_composite(
    stack, mock_upstream, manifests, expected_message, activate
):
    with pytest.raises(SkillwayError, match=expected_message):
        await stack.publish(*manifests, activate=activate)


async def test_dependency_of_active_composite_cannot_be_removed_or_become_write(
    stack, mock_upstream
):
    def disable_skill(name):
        return stack.admin.send(RetireRequest(name=name, version="1.0.0", event="disable"))

    await stack.publish(make_composite("look", effect="read"))
    for change in (
        lambda: disable_skill("look"),
        lambda: stack.publish(mock_upstream.make_manifest("lot"), prune_prefix="lo"),
        lambda: stack.publish(mock_upstream.make_manifest("look", "POST", version="1.1.0")),
    ):
        with pytest.raises(SkillwayError, match=r"The composite both@1\.0\.0"):
            await change()
    await stack.publish(mock_upstream.make_manifest("look", version="1.2.0"))
    await disable_skill("both")
    await stack.publish(mock_upstream.make_manifest("lot"), prune_prefix="lo")
