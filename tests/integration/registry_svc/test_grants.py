"""Access requests for a skill's scope, and the permissions that a grant gives."""

import json

import pytest

from skillway.errors import SkillwayError
from skillway.registry.v1 import access_pb2 as pb
from skillway.registry.v1.registry_pb2 import GetManifestRequest

SHARED_SCOPE_POLICY = {"authScope": "shop.read"}


@pytest.fixture
async def api_keys(stack, upstream):
    await stack.publish(
        upstream.make_manifest("order.query", owner="lead", policy=SHARED_SCOPE_POLICY),
        upstream.make_manifest("pay.query", policy=SHARED_SCOPE_POLICY),
    )
    return {
        "bot": await stack.create_key("bot", "nothing"),
        "lead": await stack.create_key("lead", roles=["viewer"]),
        "person": await stack.create_key("person", roles=["viewer"]),
        "orders": await stack.create_key("orders", roles=["publisher"], prefixes=["order."]),
        "pay": await stack.create_key("pay", roles=["publisher"], prefixes=["pay."]),
    }


async def send_with_key(stack, api_key, request):
    return await (await stack.connect_client(api_key)).send(request)


def make_approval_request(skill_name="order.query"):
    return pb.AnswerAccessRequest(skill=skill_name, key="bot", approve=True)


async def test_grant_and_revocation_apply_to_all_routers_immediately(stack, api_keys):
    routers = [stack.router, await stack.add_router()]
    bot_key = api_keys["bot"]

    async def collect_statuses(skill_name):
        return {
            (await stack.call(skill_name, key=bot_key, router=router)).status for router in routers
        }

    await stack.run_cli("access", "request", "order.query", "--reason=To help.", key=bot_key)
    process = await stack.run_cli("access", "list", "--json", key=api_keys["orders"])
    [access_request] = json.loads(process.stdout)["requests"]
    assert access_request["state"] == "asked"
    assert access_request["scope"] == "shop.read"
    assert access_request["reason"] == "To help."
    assert await collect_statuses("order.query") == {403}
    process = await stack.run_cli("access", "approve", "order.query", "bot", key=api_keys["orders"])
    assert process.returncode == 0
    assert await collect_statuses("order.query") == {200}
    assert await collect_statuses("pay.query") == {403}
    skills = (await stack.get("/v1/skills", key=bot_key)).body["skills"]
    assert [skill["name"] for skill in skills] == ["order.query"]
    assert (await stack.route("order query", key=bot_key)).body["outcome"] == "call"
    await stack.run_cli("access", "refuse", "order.query", "bot", key=api_keys["lead"])
    assert await collect_statuses("order.query") == {403}


async def test_approval_requires_skill_owner_and_pending_request(stack, api_keys):
    with pytest.raises(SkillwayError, match="has not requested"):
        await send_with_key(stack, api_keys["orders"], make_approval_request())
    request = pb.RequestAccessRequest(skill="order.query", key="bot")
    await send_with_key(stack, api_keys["person"], request)
    for name in ("bot", "person", "pay"):
        with pytest.raises(SkillwayError, match="does not own"):
            await send_with_key(stack, api_keys[name], make_approval_request())
    visible_request_counts = {
        name: len((await send_with_key(stack, api_key, pb.ListAccessRequest())).requests)
        for name, api_key in api_keys.items()
    }
    assert visible_request_counts == {"bot": 1, "lead": 1, "person": 1, "orders": 1, "pay": 0}
    request = pb.RequestAccessRequest(skill="order.query", key="lead")
    with pytest.raises(SkillwayError, match="only for itself"):
        await send_with_key(stack, api_keys["bot"], request)
    with pytest.raises(SkillwayError, match=r"named order\.quer\.$"):
        await send_with_key(stack, api_keys["bot"], pb.RequestAccessRequest(skill="order.quer"))


@pytest.mark.parametrize("scope", ["shop.read", "act-for-users"])
async def test_grant_does_not_extend_to_other_uses_of_its_scope(stack, upstream, api_keys, scope):
    bot_key = api_keys["bot"]
    document = upstream.make_manifest("order.scoped", policy={"authScope": scope})
    await stack.publish(document, client=await stack.connect_client(api_keys["orders"]))
    await send_with_key(stack, bot_key, pb.RequestAccessRequest(skill="order.scoped"))
    await send_with_key(stack, api_keys["orders"], make_approval_request("order.scoped"))
    assert (await stack.call("order.scoped", key=bot_key)).status == 200
    assert (await stack.call("pay.query", key=bot_key)).status == 403
    response = await stack.call("order.scoped", key=bot_key, headers={"Skillway-Subject": "x"})
    assert response.status == 403


async def test_new_scope_requires_new_grant_and_key_revocation_deletes_grants(
    stack, upstream, api_keys
):
    bot_key = api_keys["bot"]
    await send_with_key(stack, bot_key, pb.RequestAccessRequest(skill="order.query"))
    await send_with_key(stack, api_keys["orders"], make_approval_request())
    document = upstream.make_manifest(
        "order.query", version="2.0.0", policy={"authScope": "order.secret"}
    )
    await stack.publish(document | {"compatibility": "breaking"})
    assert (await stack.call("order.query@2", key=bot_key)).status == 403
    await send_with_key(stack, bot_key, pb.RequestAccessRequest(skill="order.query"))
    assert (await stack.call("order.query", key=bot_key)).status == 200
    await send_with_key(stack, api_keys["orders"], make_approval_request())
    for name in ("order.query", "order.query@2"):
        assert (await stack.call(name, key=bot_key)).status == 200
    await stack.admin.send(pb.RevokeKeyRequest(name="bot"))
    assert (
        await stack.call("order.query", key=await stack.create_key("bot", "nothing"))
    ).status == 403


async def test_viewer_reads_manifests_without_endpoints_and_cannot_call(stack, api_keys):
    response = await send_with_key(stack, api_keys["person"], GetManifestRequest(name="pay.query"))
    assert "127.0.0.1" not in response.manifest_json
    assert '"effect":"read"' in response.manifest_json
    for key_name, expected_status, expected_names in (
        ("person", 200, ["order.query", "pay.query"]),
        ("orders", 200, ["order.query"]),
        ("bot", 403, []),
    ):
        response = await stack.get("/v1/catalogue", key=api_keys[key_name])
        assert response.status == expected_status
        assert [skill["name"] for skill in response.body.get("skills", ())] == expected_names
    assert (await stack.call("pay.query", key=api_keys["person"])).status == 403
