"""Tests of access rules, pins, routes, the emergency mode and encoder failures."""

import asyncio
import json

import msgspec
import pytest

from router_svc.config import Config
from router_svc.routing import policy
from router_svc.routing.retrieval import embedding_cache, search
from skillway.errors import SkillwayError
from skillway.registry.v1.lifecycle_pb2 import SetEmergencyRequest
from tests.support.processes import ADMIN_KEY, run_cli
from tests.support.stack import make_manifest, wait_until

SEARCH = {
    "description": "Search the web.",
    "intent": {"examples": ["search the web for news", "look this up online"]},
}
WEATHER = {"description": "Get the forecast.", "intent": {"examples": ["will it rain today"]}}
TEXT = "search the web"


@pytest.fixture
async def stack(empty_stack, encoder, monkeypatch):
    async def load_encoder():
        return empty_stack.encoder

    monkeypatch.setattr("router_svc.routing.retrieval.model_loader.load_encoder", load_encoder)
    empty_stack.encoder = RecordingEncoder(encoder)
    await empty_stack.add_registry()
    await empty_stack.add_router(keywords_only=False)
    return empty_stack


class RecordingEncoder:
    def __init__(self, encoder):
        self.name = encoder.name
        self.delegate = encoder
        self.texts = []
        self.should_fail = False
        self.models = encoder.models
        self.get_dimension = encoder.get_dimension

    async def encode(self, texts):
        self.texts += texts
        if self.should_fail:
            raise RuntimeError("broken")
        return await self.delegate.encode(texts)


async def add_configured_router(stack, **document):
    stack.router = await stack.add_router(
        config=msgspec.convert(document, Config), keywords_only=False
    )


def push_routes(stack, *routes, client=None):
    return (client or stack.admin).push([], routes_json=[json.dumps({"routes": routes})])


async def get_route_target(stack, text=TEXT, **options):
    """Return the skill that a dry run selects for `text`, or the outcome if there is none."""
    response = (await stack.route(text, dry_run=True, **options)).body
    return response["skill"] or response["outcome"]


@pytest.mark.parametrize(
    ("rule", "proxies", "headers", "is_allowed"),
    [
        ({"networks": ["127.0.0.0/8"]}, [], {}, True),
        ({"networks": ["192.0.2.0/24"]}, [], {"X-Forwarded-For": "192.0.2.1"}, False),
        ({"networks": ["192.0.2.0/24"]}, ["127.0.0.1"], {"X-Forwarded-For": "192.0.2.1"}, True),
        (
            {"networks": ["192.0.2.0/24"]},
            ["127.0.0.1"],
            {"X-Forwarded-For": "192.0.2.1, 198.51.100.1"},
            False,
        ),
        ({"tls": True}, [], {"X-Forwarded-Proto": "https"}, False),
        ({"tls": True}, ["127.0.0.1"], {"X-Forwarded-Proto": "https"}, True),
        ({"zones": ["eu"]}, [], {}, False),
        ({"scopes": ["staff"]}, [], {}, False),
    ],
)
async def test_access_rule_applies_to_calls_routing_and_listings(
    stack, upstream, rule, proxies, headers, is_allowed
):
    await add_configured_router(
        stack, zone="us", trustedProxies=proxies, rules=[{"skills": ["web.*"], **rule}]
    )
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    options = {"headers": headers, "key": await stack.create_key("agent", "web.*")}
    assert (await stack.call("web.search", **options)).status == (200 if is_allowed else 403)
    assert await get_route_target(stack, **options) == ("web.search" if is_allowed else "no_match")
    assert len((await stack.get("/v1/skills", **options)).body["skills"]) == is_allowed


async def test_call_only_rule_excludes_skill_from_routing(stack, upstream):
    await add_configured_router(stack, rules=[{"skills": ["web.search"], "methods": ["call"]}])
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    assert (await stack.call("web.search")).status == 200
    assert await get_route_target(stack) == "no_match"


async def test_matching_pin_overrides_retrieval(stack, upstream):
    await stack.publish(
        upstream.make_manifest("web.search", **SEARCH), upstream.make_manifest("weather", **WEATHER)
    )
    pins = [
        {"when": [{"type": "cel", "expression": "text.contains('lawyer')"}], "to": "handoff"},
        {"when": [{"type": "context", "key": "page.name", "in": ["sky"]}], "to": "weather"},
    ]
    await add_configured_router(stack, pins=pins)
    assert await get_route_target(stack, f"{TEXT} for a lawyer") == "handoff"
    assert await get_route_target(stack, context={"page": {"name": "sky"}}) == "weather"
    assert await get_route_target(stack, context={"page": "sky"}) == "web.search"


async def test_equivalent_skills_are_selected_by_tier_scope_and_health(stack, upstream):
    await stack.publish(
        *(upstream.make_manifest(f"search.{variant}", **SEARCH) for variant in ("basic", "premium"))
    )
    assert (
        await get_route_target(stack, key=await stack.create_key("a", "search.basic"))
        == "search.basic"
    )
    assert (
        await get_route_target(stack, key=await stack.create_key("b", "search.premium"))
        == "search.premium"
    )
    vip_condition = {"type": "cel", "expression": "tier == 'vip' && now.getHours('UTC') == hour"}
    await push_routes(
        stack, {"skill": "search.premium", "priority": 70, "conditions": [vip_condition]}
    )
    vip_key = await stack.create_key("vip", "*", tier="vip")
    assert await get_route_target(stack) == "search.basic"
    assert await get_route_target(stack, key=vip_key) == "search.premium"
    await stack.publish(make_manifest("search.down", policy={"effect": "read"}, **SEARCH))
    await push_routes(stack, {"skill": "search.down", "priority": 99})
    assert await get_route_target(stack, key=vip_key) == "search.premium"


async def test_low_token_budget_selects_cheaper_equivalent_skill(stack, upstream):
    await add_configured_router(stack, limits={"conversationTokens": 7})
    await stack.publish(
        *(
            upstream.make_manifest(f"search.{cost}", policy={"costLevel": cost}, **SEARCH)
            for cost in ("low", "high")
        )
    )
    await push_routes(stack, {"skill": "search.high", "priority": 70})
    selected_skills = [
        (await stack.route(TEXT, conversation_id="c")).body["skill"] for _ in range(3)
    ]
    assert selected_skills == ["search.high", "search.high", "search.low"]


@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        (None, "no_match"),
        ({"type": "clarify", "message": "About what?"}, "clarify"),
        ({"type": "handoff"}, "handoff"),
        ({"type": "skill", "skill": "weather"}, "weather"),
    ],
)
async def test_failed_condition_uses_fallback_instead_of_next_candidate(
    stack, upstream, fallback, expected
):
    await stack.publish(
        upstream.make_manifest("web.search", **SEARCH), upstream.make_manifest("weather", **WEATHER)
    )
    topic_condition = {"type": "context", "key": "session.topic", "in": ["news"]}
    await push_routes(
        stack, {"skill": "web.search", "conditions": [topic_condition], "fallback": fallback}
    )
    assert await get_route_target(stack) == expected
    assert (await stack.route(TEXT)).status == 200
    assert await get_route_target(stack, context={"session": {"topic": "news"}}) == "web.search"
    assert (await stack.call("web.search")).status == 200


async def test_invalid_or_unauthorized_route_push_is_rejected(stack, upstream):
    await stack.publish(upstream.make_manifest("a"))
    publisher = await stack.connect_client(
        await stack.create_key("ci", roles=["publisher"], prefixes=["*"])
    )
    for push, expected_message in (
        (push_routes(stack, {"skill": "b"}), "No skill is named b"),
        (
            push_routes(
                stack, {"skill": "a", "conditions": [{"type": "cel", "expression": "tir"}]}
            ),
            "not valid CEL",
        ),
        (push_routes(stack, {"skill": "a", "conditions": [{"type": "auth"}]}), "requires scope"),
        (push_routes(stack, {"skill": "a"}, client=publisher), "role operator"),
    ):
        with pytest.raises(SkillwayError, match=expected_message):
            await push


async def test_recent_use_raises_score_only_in_same_conversation(stack, upstream):
    async def get_top_score(**options):
        return (await stack.route(TEXT, dry_run=True, **options)).body["candidates"][0]["score"]

    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    await stack.call("web.search", conversation_id="c")
    baseline_score = await get_top_score(conversation_id="other")
    for recent_use_options in (
        {"conversation_id": "c"},
        {"context": {"recent_actions": ["web.search"]}},
    ):
        assert await get_top_score(**recent_use_options) == pytest.approx(
            baseline_score + policy.RECENT_BONUS, abs=0.011
        )


async def test_emergency_mode_applies_write_guard_and_works_without_registry(stack, upstream):
    await stack.publish(
        upstream.make_manifest("web.search", **SEARCH),
        upstream.make_manifest("ticket.open", "POST"),
    )
    await stack.admin.send(SetEmergencyRequest(mode="skill", skill="ticket.open"))
    assert (await stack.route(TEXT)).body["outcome"] == "confirm"
    assert await get_route_target(stack, "do not open a ticket") == "no_match"
    await stack.admin.send(SetEmergencyRequest(mode="keywords"))
    stack.encoder.texts.clear()
    assert await get_route_target(stack) == "web.search"
    assert TEXT not in stack.encoder.texts

    await stack.registry.stop()
    assert (await stack.post("/v1/emergency", {"mode": "skill"})).status == 400
    cli_arguments = [
        "emergency",
        "handoff",
        "--direct",
        "--router",
        stack.router.address,
        "--api-key",
        ADMIN_KEY,
    ]
    assert (await asyncio.to_thread(run_cli, *cli_arguments)).returncode == 0
    assert await get_route_target(stack) == "handoff"


async def test_failing_encoder_falls_back_to_keywords_until_recovery(stack, upstream, monkeypatch):
    async def has_semantic_match():
        return await get_route_target(stack, "明天会下雨吗") == "weather"

    monkeypatch.setattr(embedding_cache, "COOLDOWN_SECONDS", 0.1)
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    stack.encoder.should_fail = True
    await stack.publish(upstream.make_manifest("weather", **WEATHER))
    assert await get_route_target(stack) == "web.search"
    assert await has_semantic_match() is False
    stack.encoder.should_fail = False
    await wait_until(has_semantic_match)


async def test_routing_uses_keywords_while_catalog_is_being_embedded(stack, upstream, monkeypatch):
    async def has_semantic_match():
        return await get_route_target(stack, "明天会下雨吗") == "weather"

    monkeypatch.setattr(search, "EMBED_TIMEOUT_SECONDS", -1)
    await stack.publish(
        upstream.make_manifest("web.search", **SEARCH), upstream.make_manifest("weather", **WEATHER)
    )
    assert await get_route_target(stack) == "web.search"
    assert await has_semantic_match() is False
    monkeypatch.setattr(search, "EMBED_TIMEOUT_SECONDS", 5)
    await wait_until(has_semantic_match)


async def test_retried_route_request_follows_later_handoff_mode(stack):
    await stack.publish(make_manifest("web.search", policy={"effect": "read"}, **SEARCH))
    assert (await stack.route(TEXT, idempotency_key="k")).status == 503
    await stack.admin.send(SetEmergencyRequest(mode="handoff"))
    assert (await stack.route(TEXT, idempotency_key="k")).body["outcome"] == "handoff"


async def test_counterexample_or_higher_threshold_rejects_match(stack, upstream):
    text = "search the web of a spider"
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    assert await get_route_target(stack, text) == "web.search"
    fields_with_counterexample = SEARCH | {"intent": SEARCH["intent"] | {"counterExamples": [text]}}
    await stack.publish(
        upstream.make_manifest("web.search", version="1.0.1", **fields_with_counterexample)
    )
    assert await get_route_target(stack) == "web.search"
    assert await get_route_target(stack, text) == "no_match"
    await add_configured_router(stack, minConfidence=1)
    assert await get_route_target(stack) == "clarify"


async def test_route_intent_model_is_logged(stack, upstream):
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    condition = {"type": "semantic", "threshold": 0.5, "intentModel": "web_v2"}
    await push_routes(stack, {"skill": "web.search", "conditions": [condition]})
    await stack.route(TEXT)
    assert (await stack.get("/v1/decisions")).body["decisions"][0]["intent_model"] == "web_v2"


async def test_new_router_reuses_cached_catalog_embeddings(stack, upstream):
    await stack.publish(upstream.make_manifest("web.search", **SEARCH))
    first_response = (await stack.route(TEXT, dry_run=True)).body
    stack.encoder.texts.clear()
    await add_configured_router(stack)
    assert (await stack.route(TEXT, dry_run=True)).body == first_response
    assert stack.encoder.texts == [TEXT]


async def test_text_pinned_or_redirected_to_sensitive_skill_is_not_logged(stack, upstream):
    await stack.publish(
        upstream.make_manifest("web.search", **SEARCH),
        upstream.make_manifest("weather", policy={"sensitive": ["place"]}, **WEATHER),
    )
    page_condition = {"type": "context", "key": "page", "in": ["sky"]}
    await add_configured_router(stack, pins=[{"when": [page_condition], "to": "weather"}])
    assert await get_route_target(stack) == "web.search"
    assert await get_route_target(stack, context={"page": "sky"}) == "weather"
    fallback = {"type": "skill", "skill": "weather"}
    await push_routes(
        stack, {"skill": "web.search", "conditions": [page_condition], "fallback": fallback}
    )
    assert await get_route_target(stack) == "weather"
    decisions = (await stack.get("/v1/decisions")).body["decisions"]
    assert [decision.get("text") for decision in decisions] == [None, None, TEXT]
