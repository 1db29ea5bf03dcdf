"""Tests of routing text to the example shop's skills, with the real embedding model."""

import pytest

import skillway_shop
from router_svc.config import Config, Upstream
from skillway_cli.manifest_loader import load_sources
from skillway_common.server.http import serve_http
from skillway_shop import orders, parcels, skills
from tests.support.stack import make_input_schema


@pytest.fixture
async def shop_stack(empty_stack, encoder, monkeypatch):
    async def load_encoder():
        return encoder

    # Reuse the session's encoder, so that the model is loaded only once.
    monkeypatch.setattr("router_svc.routing.retrieval.model_loader.load_encoder", load_encoder)
    for name, service in (("ORDERS", orders), ("PARCELS", parcels)):
        url = await empty_stack.enter_async_context(
            serve_http(service.create_app(), "127.0.0.1", 0)
        )
        monkeypatch.setenv(f"SHOP_{name}_URL", url)
        if service is orders:
            config = Config({"orders": Upstream(url)})
    await empty_stack.add_registry()
    await empty_stack.add_router(keywords_only=False, config=config)
    empty_stack.second_router = await empty_stack.add_router(keywords_only=False, config=config)
    await empty_stack.add_executor(skills.query_order)
    await empty_stack.admin.push(
        load_sources([str(skillway_shop.MANIFESTS)]).encode_manifests(), activate=True
    )
    return empty_stack


async def get_order_status(shop_stack, order_id):
    return (await shop_stack.call("order.query", {"order_id": order_id})).body["status"]


@pytest.mark.parametrize("text", ["any news on shipment 88120345?", "订单８８１２０３４５到哪了"])
async def test_read_executes_without_confirmation_in_english_and_chinese(shop_stack, text):
    response = (await shop_stack.route(text)).body
    assert response["outcome"] == "call"
    assert response["skill"] == "order.query"
    assert response["arguments"] == {"order_id": "88120345"}
    assert response["result"]["tracking"]["status"] == "in transit"
    assert response["candidates"][0]["skill"] == "order.query"


async def test_search_matches_semantically_without_shared_keywords(shop_stack):
    response = (await shop_stack.get("/v1/skills", params={"query": "Gutscheine und Rabatte"})).body
    assert response["skills"][0]["name"] == "coupon.list"


async def test_unrelated_text_returns_no_match(shop_stack):
    response = (await shop_stack.route("write me a poem about penguins")).body
    assert response["outcome"] == "no_match"
    assert response["skill"] is None
    assert response["next_step"]


async def test_confirmed_write_executes_once_on_any_router(shop_stack):
    confirmation = (await shop_stack.route("cancel order 88120346", confirm=True)).body
    assert confirmation["outcome"] == "confirm"
    assert confirmation["skill"] == "order.cancel"
    assert await get_order_status(shop_stack, "88120346") == "paid"
    first_response = (
        await shop_stack.route(
            resume=confirmation["resume"], confirm=True, router=shop_stack.second_router
        )
    ).body
    replay = (await shop_stack.route(resume=confirmation["resume"], confirm=True)).body
    assert first_response["result"]["refund_cents"] == 12990
    assert replay["result"]["refund_cents"] == 12990
    assert replay["result"]["_gateway"]["repeated"]
    assert await get_order_status(shop_stack, "88120346") == "cancelled"
    assert (await shop_stack.route(resume=confirmation["resume"], confirm=False)).status == 409


async def test_resume_token_is_bound_to_its_arguments_and_subject(shop_stack):
    resume = (await shop_stack.route("cancel order 88120346")).body["resume"]
    other_subject = {"Skillway-Subject": "stranger"}
    assert (
        await shop_stack.route(resume=resume, confirm=True, headers=other_subject)
    ).status == 404
    changed_arguments = await shop_stack.route(
        resume=resume, confirm=True, arguments={"order_id": "1"}
    )
    assert changed_arguments.status == 400
    assert (await shop_stack.route(resume=resume)).error["message"] == "confirm is required"
    assert "result" not in (await shop_stack.route(resume=resume, confirm=True, dry_run=True)).body
    assert (await shop_stack.route(resume=resume, confirm=False)).body["outcome"] == "no_match"
    assert (await shop_stack.route(resume=resume, confirm=True)).code == (404, "RESUME_EXPIRED")
    assert await get_order_status(shop_stack, "88120346") == "paid"


@pytest.mark.parametrize("text", ["cancel my order", "cancel order 88120346 or 88120345"])
async def test_missing_or_ambiguous_argument_returns_clarify(shop_stack, text):
    question = (await shop_stack.route(text)).body
    assert question["outcome"] == "clarify"
    assert question["arguments"] == {}
    assert "order_id" in question["question"]
    response = (
        await shop_stack.route("it's order 88120346", resume=question["resume"], confirm=True)
    ).body
    assert response["outcome"] == "confirm"
    assert response["skill"] == "order.cancel"
    assert response["arguments"] == {"order_id": "88120346"}


@pytest.mark.parametrize("reply", ["never mind", "算了不用了", "no", "tell me a joke", "我不知道"])
async def test_declining_or_unrelated_reply_is_not_used_as_argument(stack, upstream, reply):
    await stack.publish(
        upstream.make_manifest("weather.get", inputSchema=make_input_schema("city"))
    )
    resume = (await stack.route("weather get")).body["resume"]
    assert (await stack.route(reply, resume=resume)).body["outcome"] in ("no_match", "clarify")
    assert upstream.requests == []


async def test_correction_invalidates_previous_confirmation(shop_stack):
    resume = (await shop_stack.route("cancel order 88120346")).body["resume"]
    corrected = (await shop_stack.route("no, cancel order 88120345 instead", resume=resume)).body
    assert corrected["arguments"] == {"order_id": "88120345"}
    assert (await shop_stack.route(resume=resume, confirm=True)).status == 404


async def test_reply_on_new_topic_is_routed_as_new_request(shop_stack):
    resume = (await shop_stack.route("取消订单")).body["resume"]
    response = (await shop_stack.route("where is my parcel 88120345", resume=resume)).body
    assert response["outcome"] == "call"
    assert response["skill"] == "order.query"


@pytest.mark.parametrize(
    "text",
    [
        "please do not cancel order 88120346",
        "订单88120346先别取消",
        "what does it cost to cancel an order",
        "取消订单要收费吗",
        "who cancelled order 88120346",
        "if it is late I will cancel order 88120346",
        "undo the cancellation of my order",
    ],
)
async def test_text_that_requests_no_action_gets_no_confirmation(shop_stack, text):
    response = (await shop_stack.route(text)).body
    assert response["skill"] in (None, "order.query")
    assert response["outcome"] in ("no_match", "call")


@pytest.mark.parametrize(
    "text", ["don't cancel order 88120344, I want to return it", "别取消88120344，我要退货"]
)
async def test_negated_action_is_skipped_for_requested_action(shop_stack, text):
    response = (await shop_stack.route(text)).body
    assert response["outcome"] == "confirm"
    assert response["skill"] == "order.return"
    assert response["arguments"] == {"order_id": "88120344"}


async def test_action_on_unknown_object_requires_clarification_then_confirmation(shop_stack):
    question = (await shop_stack.route("cancel thingummy 88120346")).body
    assert question["outcome"] == "clarify"
    assert question["skill"] is None
    assert question["candidates"][0]["skill"] == "order.cancel"
    response = (await shop_stack.route("1", resume=question["resume"], confirm=True)).body
    assert response["outcome"] == "confirm"
    assert response["arguments"] == {"order_id": "88120346"}


async def test_precondition_is_checked_on_call_route_and_resume(shop_stack):
    direct_call = await shop_stack.call("order.cancel", {"order_id": "88120345"})
    assert direct_call.code == (400, "PRECONDITION_FAILED")
    assert "offer a return" in direct_call.error["next_step"]
    unknown_order = await shop_stack.call("order.cancel", {"order_id": "00000000"})
    assert unknown_order.error["code"] == "PRECONDITION_FAILED"
    routed = (await shop_stack.route("cancel order 88120345")).body
    assert routed["outcome"] == "no_match"
    assert "resume" not in routed
    writer_key = await shop_stack.create_key("writer", "shop.order.write")
    rejected = await shop_stack.call("order.cancel", {"order_id": "88120346"}, key=writer_key)
    assert rejected.status == 403
    assert "order.query" not in str(rejected.body)
    resume = (await shop_stack.route("cancel order 88120346")).body["resume"]
    assert (await shop_stack.call("order.cancel", {"order_id": "88120346"})).status == 200
    assert (await shop_stack.route(resume=resume, confirm=True)).error[
        "code"
    ] == "PRECONDITION_FAILED"


@pytest.mark.parametrize(("method", "condition"), [("GET", "result.absent == 1"), ("POST", "true")])
async def test_unevaluable_or_non_read_precondition_rejects_call(
    stack, upstream, method, condition
):
    policy = {"precondition": {"skill": "check", "require": condition}}
    await stack.publish(
        upstream.make_manifest("check", method),
        upstream.make_manifest("act", "POST", policy=policy),
    )
    assert (await stack.call("act")).status != 200
    assert "POST" not in [request.method for request in upstream.requests]


async def test_write_guard_applies_when_confirmation_is_disabled(stack, upstream):
    await stack.publish(
        upstream.make_manifest("note.add", "POST", policy={"effect": "write", "confirm": False})
    )
    assert (await stack.route("never add a note")).body["outcome"] == "no_match"
    assert (await stack.route("add a note")).body["outcome"] == "call"
    assert len(upstream.requests) == 1


async def test_forbidden_skill_does_not_fall_back_to_similar_skill(shop_stack):
    key = await shop_stack.create_key("reader", "shop.order.read")
    response = (await shop_stack.route("cancel order 88120346", key=key)).body
    assert response["outcome"] == "no_match"
    assert response["candidates"] == []


async def test_new_skill_is_routable_when_push_returns(shop_stack):
    upstream = await shop_stack.add_upstream()
    intent = {"examples": ["what is the weather forecast", "will it rain"]}
    await shop_stack.publish(
        upstream.make_manifest("weather.get", intent=intent, inputSchema=make_input_schema("city"))
    )
    question = (await shop_stack.route("is it going to rain")).body
    assert (await shop_stack.route("Oslo", resume=question["resume"])).body["outcome"] == "call"
    assert upstream.requests[0].target == "/?city=Oslo"


async def test_dry_run_executes_nothing_and_sensitive_text_is_not_logged(stack, upstream):
    await stack.publish(upstream.make_manifest("card.check", policy={"sensitive": ["number"]}))
    response = (await stack.route("card check 4111", dry_run=True)).body
    assert response["outcome"] == "call"
    assert upstream.requests == []
    assert "text" not in (await stack.get("/v1/decisions")).body["decisions"][0]
