"""Only an explicit grant lets a caller act for a user, or see another user's cached result."""

import pytest

from skillway import Context, skill
from skillway_common.api_keys import ROLES
from tests.support.stack import make_input_schema, make_manifest

SUBJECT_HEADERS = {"Skillway-Subject": "u1"}


@pytest.mark.parametrize(
    ("scope", "expected_status"),
    [("*", 403), ("act-*", 403), ("act-for-users*", 403), ("act-for-users", 200)],
)
async def test_subject_header_requires_literal_scope(stack, upstream, scope, expected_status):
    await stack.publish(upstream.make_manifest())
    key = await stack.create_key("agent", "thing.get", scope)
    response = await stack.call("thing.get", key=key, headers=SUBJECT_HEADERS)
    assert response.status == expected_status


@pytest.mark.parametrize(
    ("name", "roles", "expected_status"),
    [("admin-0123abcd", ROLES, 200), ("admin-0123abcd", ("caller",), 403), ("ops", ROLES, 403)],
)
async def test_registry_start_migrates_only_admin_keys(
    empty_stack, etcd_settings, name, roles, expected_status
):
    await empty_stack.add_registry(etcd=etcd_settings)
    key = await empty_stack.create_key(name, "*", roles=roles, prefixes=["*"])
    restarted = await empty_stack.add_registry(etcd=etcd_settings)
    await empty_stack.add_router(restarted.address)
    response = await empty_stack.get("/v1/skills", key=key, headers=SUBJECT_HEADERS)
    assert response.status == expected_status


NESTED_SCHEMA = make_input_schema(filter={"type": "array", "items": make_input_schema("userId")})


@pytest.mark.parametrize(
    ("schema", "provided", "expected_field"),
    [
        (make_input_schema("userId"), {"userId": "u2"}, "userId"),
        (make_input_schema(user_id={"type": "integer"}), {"user_id": 2}, "user_id"),
        (make_input_schema("UserID"), {"UserID": "u2"}, "UserID"),
        (make_input_schema("X-User-Id"), {"X-User-Id": "u2"}, "X-User-Id"),
        (make_input_schema("filter_user"), {"filter_user": "u2"}, "filter_user"),
        (make_input_schema("username"), {"username": "u2"}, "username"),
        (make_input_schema("customerId"), {"customerId": "u2"}, "customerId"),
        (make_input_schema(userIds={"type": "array"}), {"userIds": ["u1", "u2"]}, "userIds"),
        (make_input_schema(user={"type": "object"}), {"user": {"id": "u2"}}, "user"),
        (NESTED_SCHEMA, {"filter": [{"userId": "u1"}, {"userId": "u2"}]}, "filter[1].userId"),
        ({"type": "object"}, {"userId": "u2"}, "userId"),
    ],
)
async def test_other_users_id_is_rejected(stack, upstream, schema, provided, expected_field):
    await stack.publish(upstream.make_manifest(method="POST", inputSchema=schema))
    response = await stack.call("thing.get", provided, headers=SUBJECT_HEADERS)
    assert response.code == (403, "FORBIDDEN")
    assert response.error["message"].startswith(f"{expected_field} identifies a user")
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("provided", "fields"),
    [
        ({"userId": "u1"}, {}),
        ({"userId": "u2"}, {"policy": {"anyUser": True}}),
        ({"userId": "u2"}, {"bindings": {"userId": "caller.subject"}}),
        ({"userId": "u1", "orderId": "u2", "accountId": "u2", "userAgent": "u2"}, {}),
    ],
)
async def test_own_bound_or_declared_user_id_is_accepted(stack, upstream, provided, fields):
    await stack.publish(upstream.make_manifest(inputSchema=make_input_schema("userId"), **fields))
    assert (await stack.call("thing.get", provided, headers=SUBJECT_HEADERS)).status == 200


@pytest.mark.parametrize(
    ("scopes", "provided", "expected_status"),
    [
        (["*"], {"userId": "u2"}, 403),
        (["*"], {"userId": "agent"}, 200),
        (["*"], {"customerId": "c2"}, 200),
        (["*", "act-for-users"], {"userId": "u2"}, 200),
    ],
)
async def test_service_key_requires_scope_to_pass_user_id(
    stack, upstream, scopes, provided, expected_status
):
    await stack.publish(upstream.make_manifest())
    key = await stack.create_key("agent", *scopes)
    assert (await stack.call("thing.get", provided, key=key)).status == expected_status


async def test_composite_step_cannot_name_another_user(stack, upstream):
    step = {"id": "read", "skill": "thing.get", "arguments": {"userId": "arguments.who"}}
    await stack.publish(
        upstream.make_manifest(inputSchema=make_input_schema("userId")),
        make_manifest(
            "outer", inputSchema=make_input_schema("who"), steps=[step], policy={"effect": "read"}
        ),
    )
    assert (await stack.call("outer", {"who": "u2"}, headers=SUBJECT_HEADERS)).status == 403
    assert upstream.requests == []


async def test_routed_text_fills_user_id_only_for_any_user_skill(stack, upstream):
    fields = {
        "description": "Show the profile of a user.",
        "inputSchema": make_input_schema(userId={"type": "string", "pattern": "^u\\d+$"}),
        "intent": {"examples": ["show the profile of the user"]},
    }
    text = "show the profile of user u4821"
    await stack.publish(upstream.make_manifest("profile.show", **fields))
    assert (await stack.route(text, headers=SUBJECT_HEADERS)).body["outcome"] == "clarify"
    await stack.publish(
        upstream.make_manifest("profile.show", version="1.1.0", policy={"anyUser": True}, **fields)
    )
    assert (await stack.route(text, headers=SUBJECT_HEADERS)).body["arguments"] == {
        "userId": "u4821"
    }


@skill("thing.get", version="1.0.0", effect="read", policy={"cacheSeconds": 60})
async def get_context(context: Context) -> dict:
    """Return the request's context."""
    return dict(context.context)


@pytest.mark.parametrize("is_http", [True, False])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"context": {"user": "u1"}}, {"context": {"user": "u2"}}),
        ({"conversation_id": "c1"}, {"conversation_id": "c2"}),
        ({"conversation_id": "c1"}, {}),
    ],
)
async def test_cache_is_not_shared_across_contexts(stack, upstream, is_http, first, second):
    if is_http:
        await stack.publish(upstream.make_manifest(policy={"cacheSeconds": 60}))
    else:
        await stack.add_executor(get_context)
    responses = [await stack.call("thing.get", **options) for options in (first, second, first)]
    assert ["cached" in response.body["_gateway"] for response in responses] == [False, False, True]
