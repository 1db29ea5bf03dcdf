"""Tests that a write without confirmation runs only if explicitly requested and still allowed."""

import json

import pytest

from skillway.registry.v1.lifecycle_pb2 import SetEmergencyRequest
from tests.support.stack import make_input_schema

TOPIC_CONDITION = {"type": "context", "key": "topic", "in": ["order"]}


@pytest.fixture
async def write_stack(stack, upstream):
    def make_write_skill(action, **policy):
        return upstream.make_manifest(
            f"order.{action}",
            "POST",
            description=f"{action.title()} an order.",
            intent={"examples": [f"{action} my order", f"{action} order 12345678"]},
            inputSchema={
                "type": "object",
                "properties": {"orderId": {"type": "string"}},
                "required": ["orderId"],
            },
            policy={"effect": "write", **policy},
        )

    await stack.publish(make_write_skill("cancel", confirm=False), make_write_skill("return"))
    return stack


async def get_outcome(write_stack, text, **options):
    return (await write_stack.route(text, **options)).body["outcome"]


async def get_resume_token(write_stack, text, **options):
    return (await write_stack.route(text, **options)).body["resume"]


def push_routes(write_stack, *routes):
    return write_stack.admin.push([], routes_json=[json.dumps({"routes": routes})])


@pytest.mark.parametrize(
    ("text", "should_execute"),
    [
        ("cancel order 88120345", True),
        ("don't cancel order 88120345, cancel my other order", False),
        ("cancel my order but not 88120345", False),
        ("cancel my order, except order 88120345", False),
        ("cancel another order instead of order 88120345", False),
        ("my order 88120345", False),
        ("cancel all my orders but 88120345", False),
        ("keep order 88120345 and cancel the other order", False),
        ("I wouldn't cancel order 88120345", False),
        ("cancel order 88120345... actually no", False),
        ("cancellation status of order 88120345", False),
        ("cancel the warranty on order 88120345", False),
        ("Hi, could you cancel my order 88120345 please?", True),
        ("order 88120345, do not return or cancel it", False),
    ],
)
async def test_write_executes_only_for_explicit_non_negated_request(
    write_stack, text, should_execute
):
    assert (await get_outcome(write_stack, text) == "call") == should_execute


@pytest.mark.parametrize(
    "text", ["don't cancel order 88120345, cancel my other order", "cancel order except 88120345"]
)
async def test_excluded_order_id_is_not_extracted(write_stack, text):
    response = (await write_stack.route(text)).body
    assert response["skill"] == "order.cancel"
    assert response["arguments"] == {}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("88120345", "call"),
        ("it's 88120345", "call"),
        ("wait, 88120345 is fine", "clarify"),
        ("算了，88120345留着吧", "clarify"),
        ("no wait, do not cancel 88120345", "no_match"),
        ("what happens if I cancel 88120345?", "clarify"),
    ],
)
async def test_write_guard_applies_to_replies(write_stack, reply, expected):
    assert (
        await get_outcome(
            write_stack, reply, resume=await get_resume_token(write_stack, "cancel my order")
        )
        == expected
    )


async def test_degenerate_actions_and_any_of_arguments_return_clarify(stack, upstream):
    schema = make_input_schema(a={}, b={}) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    intent = {"actions": [" ", "'", "e", "cancel"], "examples": ["cancel my order"]}
    await stack.publish(
        upstream.make_manifest("order.cancel", "POST", intent=intent, inputSchema=schema)
    )
    assert (await stack.route("cancel my order")).body["question"] == "Please give a and b."


async def test_resume_token_allows_only_one_write(write_stack):
    resume = await get_resume_token(write_stack, "cancel my order")
    assert await get_outcome(write_stack, "88120345", resume=resume) == "call"
    assert (await write_stack.route("88120346", resume=resume)).status == 422


async def test_route_conditions_and_emergency_mode_apply_on_resume(write_stack):
    question_token = await get_resume_token(write_stack, "cancel my order")
    completed_token = await get_resume_token(write_stack, "return order 88120345")
    pending_token = await get_resume_token(write_stack, "return order 88120345")
    assert await get_outcome(write_stack, "", resume=completed_token, confirm=True) == "call"
    await push_routes(write_stack, {"skill": "order.cancel", "conditions": [TOPIC_CONDITION]})
    assert await get_outcome(write_stack, "88120345", resume=question_token) == "no_match"
    await write_stack.admin.send(SetEmergencyRequest(mode="handoff"))
    assert await get_outcome(write_stack, "", resume=pending_token, confirm=True) == "handoff"
    assert await get_outcome(write_stack, "", resume=completed_token, confirm=True) == "call"


async def test_fallback_with_failed_conditions_returns_no_match(write_stack):
    fallback = {"type": "skill", "skill": "order.cancel"}
    await push_routes(
        write_stack,
        {"skill": "order.return", "conditions": [TOPIC_CONDITION], "fallback": fallback},
        {"skill": "order.cancel", "conditions": [TOPIC_CONDITION]},
    )
    assert await get_outcome(write_stack, "return order 88120345") == "no_match"


async def test_emergency_skill_requires_confirmation_for_unrequested_action(write_stack):
    await write_stack.admin.send(SetEmergencyRequest(mode="skill", skill="order.cancel"))
    assert await get_outcome(write_stack, "track order 88120345") == "confirm"


@pytest.mark.parametrize(
    ("text", "expected_status"), [("yes, 88120345", 200), ("no, the other order 99990000", 400)]
)
async def test_text_contradicting_confirmation_is_rejected(write_stack, text, expected_status):
    resume = await get_resume_token(write_stack, "return order 88120345")
    assert (await write_stack.route(text, resume=resume, confirm=True)).status == expected_status
