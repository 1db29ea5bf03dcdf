"""Tests of clarification questions about arguments, and of the replies to them."""

import json

import pytest

from router_svc.state.sqlite import open_sqlite_state
from skillway.caller import Caller, derive_private_id
from tests.integration.router_svc.test_mcp import connect_mcp_client
from tests.support.stack import make_input_schema

ORDER_SCHEMA = make_input_schema(
    status={"enum": ["paid", "shipped"]}, sort={"type": "string", "default": "date"}
)
TOPIC_CONDITION = {"type": "context", "key": "topic", "in": ["news"]}


@pytest.fixture
async def gateway(stack, upstream):
    def make_skill(name, schema, *examples):
        return upstream.make_manifest(name, inputSchema=schema, intent={"examples": examples})

    await stack.publish(
        make_skill("issues.list", make_input_schema("owner", "repo"), "list the issues"),
        make_skill("orders.list", ORDER_SCHEMA, "show my orders"),
        make_skill("repo.owner", make_input_schema(), "owner of the repo", "repo owner"),
        make_skill("web.search", make_input_schema(), "search the web"),
    )
    return stack


async def route_text(gateway, text="", previous=None, **fields):
    resume = {"resume": previous["resume"]} if previous else {}
    return (await gateway.route(text, **resume, **fields)).body


async def test_clarify_response_lists_extracted_and_unread_values(gateway):
    response = await route_text(gateway, "show my paid orders from Berlin")
    assert response["outcome"] == "clarify"
    assert response["arguments"] == {"status": "paid"}
    assert response["missing"] == []
    assert response["unread"] == ["Berlin"]
    assert response["input_schema"] == ORDER_SCHEMA


async def test_call_response_includes_applied_defaults(gateway):
    assert (await route_text(gateway, "show my orders"))["arguments"] == {"sort": "date"}


@pytest.mark.parametrize(
    "replies",
    [
        ["a/b"],
        ["a, b"],
        ["owner a, repo b"],
        ["repo=b owner=a"],
        ["the owner is a and the repo is b"],
        ["a/b please"],
        ["owner: a, repository: b"],
        ["a", "b"],
        ["repo b", "a"],
    ],
)
async def test_replies_fill_two_text_arguments(gateway, upstream, replies):
    response = await route_text(gateway, "list the issues")
    for reply in replies:
        assert response["outcome"] == "clarify"
        response = await route_text(gateway, reply, response)
    assert upstream.requests[0].target in ("/?owner=a&repo=b", "/?repo=b&owner=a")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"text": "paid"}, {"status": "paid"}),
        ({"arguments": {"status": "paid"}}, {"status": "paid"}),
        ({"text": "yes"}, {}),
        ({"confirm": True}, {}),
    ],
)
async def test_one_reply_resolves_unread_text(gateway, reply, expected):
    question = await route_text(gateway, "show my orders that haven't shipped")
    response = await route_text(gateway, previous=question, **reply)
    assert response["outcome"] == "call"
    assert response["arguments"] == expected | {"sort": "date"}


async def test_null_argument_removes_extracted_value(gateway):
    question = await route_text(gateway, "show my paid orders from Berlin")
    response = await route_text(gateway, previous=question, arguments={"status": None})
    assert response["arguments"] == {"sort": "date"}


@pytest.mark.parametrize("reply", ["not shipped", "what?", "ok?", "sort is size"])
async def test_reply_with_unread_text_executes_nothing(gateway, upstream, reply):
    question = await route_text(gateway, "show my orders that haven't shipped")
    assert (await route_text(gateway, reply, question))["outcome"] == "clarify"
    assert upstream.requests == []


async def test_question_is_accepted_as_a_search_term(stack, upstream):
    await stack.publish(
        upstream.make_manifest("faq.search", inputSchema=make_input_schema("query"))
    )
    response = await route_text(stack, "why is it slow?", await route_text(stack, "search the faq"))
    assert response["arguments"] == {"query": "why is it slow?"}


async def test_dependent_argument_is_reported_missing(stack, upstream):
    schema = make_input_schema(lat={"type": "number"}, lon={"type": "number"})
    schema["dependentRequired"] = {"lat": ["lon"]}
    await stack.publish(upstream.make_manifest("tents.list", inputSchema=schema))
    assert (await route_text(stack, "list tents with lat 5"))["missing"] == ["lon"]


async def test_invalid_timezone_does_not_fail_a_sentence_without_a_date(gateway):
    response = await route_text(gateway, "show my orders", context={"timezone": "UTC+8"})
    assert response["outcome"] == "call"


async def add_fallback_route(gateway):
    fallback = {"type": "clarify", "message": "About what?"}
    route = {"skill": "web.search", "conditions": [TOPIC_CONDITION], "fallback": fallback}
    await gateway.admin.push([], routes_json=[json.dumps({"routes": [route]})])


@pytest.mark.parametrize("reply", ["news", "search the web"])
async def test_answered_fallback_question_is_not_repeated(gateway, reply):
    await add_fallback_route(gateway)
    response = await route_text(gateway, reply, await route_text(gateway, "search the web"))
    assert response["outcome"] == "no_match"
    assert "context.topic" in response["next_step"]


async def test_mcp_route_accepts_context_and_arguments(gateway):
    await add_fallback_route(gateway)
    async with connect_mcp_client(gateway) as client:

        async def call_route_tool(**fields):
            return (await client.call_tool("skillway_route", fields)).structured_content

        question = await call_route_tool(text="search the web")
        search_response = await call_route_tool(
            resume=question["resume"], context={"topic": "news"}
        )
        list_response = await call_route_tool(
            text="list the issues", arguments={"owner": "a", "repo": "b"}
        )
    assert search_response["outcome"] == "call"
    assert search_response["skill"] == "web.search"
    assert list_response["outcome"] == "call"
    assert list_response["skill"] == "issues.list"


async def test_resume_token_in_format_1_is_accepted(gateway, upstream):
    stored_record = (
        b'{"skills":["issues.list"],"version":"1.0.0","text":"list the issues","confidence":0.9,'
        b'"arguments":{"owner":"a"},"context":{},"missing":["repo"],"invocation_id":"a1",'
        b'"is_inferred":false,"decision":null,"is_secret":false,"format":1}'
    )
    await route_text(gateway, "search the web")
    caller = Caller(**(await gateway.get_decisions())[-1]["caller"])
    async with open_sqlite_state(gateway.directory / "state.db") as state:
        await state.set_if_absent(
            f"continuation:{derive_private_id(caller, 'token')}", stored_record, 60
        )
    response = await route_text(gateway, "b", {"resume": "token"})
    assert response["outcome"] == "call"
    assert response["arguments"] == {"owner": "a", "repo": "b"}


async def test_tool_definition_has_annotated_examples(stack, upstream):
    example = {"text": "weather in Oslo", "arguments": {"city": "Oslo"}}
    await stack.publish(
        upstream.make_manifest(
            "weather", inputSchema=make_input_schema("city"), intent={"examples": [example]}
        )
    )
    async with connect_mcp_client(stack) as client:
        tool, *_ = (await client.list_tools()).tools
    assert '"weather in Oslo" (city: Oslo)' in tool.description
    assert (await stack.get("/v1/skills/weather")).body["examples"] == [example]
