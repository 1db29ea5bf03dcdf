"""Version lifecycle states and their effect on calls."""

import asyncio
import json

import pytest
from aiohttp import web

from skillway.errors import Code, SkillwayError
from skillway.registry.v1 import lifecycle_pb2 as pb
from skillway.registry.v1.access_pb2 import ListAuditRequest
from tests.support.stack import make_input_schema, wait_until

NAME = "order.get"
BREAKING_CHANGE = {
    "compatibility": "breaking",
    "inputSchema": make_input_schema(orderId={"type": "string", "x-renamedFrom": "id"}),
}
UNDECLARED_BREAKING_CHANGE = BREAKING_CHANGE | {"compatibility": None}
ADDITIVE_CHANGE = {"inputSchema": make_input_schema(id={"type": "string"}, more={})}


@pytest.fixture
def publish_version(stack, upstream):
    """Return a function that publishes a version whose endpoint returns its version number."""
    upstream.respond = lambda request: web.json_response({"executed_version": request.path[1:]})

    def publish_version(version, activate=True, canary_percent=None, **fields):
        fields.setdefault("inputSchema", make_input_schema(id={"type": "string"}))
        document = upstream.make_manifest(NAME, path=f"/{version}", version=version, **fields)
        activate = activate and canary_percent is None
        return stack.publish(document, activate=activate, canary_percent=canary_percent)

    return publish_version


async def invoke_skill(stack, name=NAME, **options):
    """Call the skill `name`, and return the executed version or the error code."""
    response = await stack.call(name, **options)
    return response.body.get("executed_version") or response.error["code"]


async def get_version_states(stack):
    return {
        ref.partition("@")[2]: state
        for ref, state in (await stack.get_version_states(NAME)).items()
    }


async def list_skill_names(stack):
    return [skill["name"] for skill in (await stack.get("/v1/skills")).body["skills"]]


def retire_version(stack, version, event, **fields):
    return stack.admin.send(pb.RetireRequest(name=NAME, version=version, event=event, **fields))


async def test_published_version_is_immutable(publish_version):
    first_receipt = await publish_version("1.0.0", inputSchema={"type": "object", "title": "a"})
    second_receipt = await publish_version(
        "1.0.0", inputSchema={"title": "a", "type": "object"}, policy={}
    )
    assert not second_receipt.changes
    assert second_receipt.revision == first_receipt.revision
    with pytest.raises(SkillwayError, match=r'inputSchema\.title was "a" and is "b"'):
        await publish_version("1.0.0", inputSchema={"type": "object", "title": "b"})


async def test_draft_call_requires_owner_and_explicit_version(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("1.1.0", activate=False, owner="orders-team")
    publisher_key = await stack.create_key("ci", roles=["publisher"], prefixes=["order."])
    unrelated_key = await stack.create_key("other-ci", roles=["publisher"], prefixes=["bank."])
    owner_key = await stack.create_key("orders-team", "*")
    agent_key = await stack.create_key("agent", "*")
    assert await invoke_skill(stack, key=publisher_key, version="1.1.0") == "1.1.0"
    assert await invoke_skill(stack, f"{NAME}@1.1.0", key=owner_key) == "1.1.0"
    assert await invoke_skill(stack, key=agent_key, version="1.1.0") == "SKILL_NOT_FOUND"
    assert await invoke_skill(stack, key=unrelated_key, version="1.1.0") == "FORBIDDEN"
    assert await invoke_skill(stack, key=publisher_key) == "FORBIDDEN"
    assert await invoke_skill(stack, key=owner_key) == "1.0.0"


async def test_activation_drains_old_version_and_completes_in_flight_call(
    stack, upstream, publish_version
):
    await publish_version("1.0.0")
    released = asyncio.Event()
    original_handler = upstream.respond

    async def delay_response(request):
        await released.wait()
        return original_handler(request)

    upstream.respond = delay_response
    in_flight_call = asyncio.create_task(invoke_skill(stack))
    await wait_until(lambda: upstream.requests)
    await publish_version("1.1.0")
    assert await get_version_states(stack) == {"1.0.0": "draining", "1.1.0": "active"}
    assert await invoke_skill(stack, version="1.0.0") == "SKILL_RETIRED"
    released.set()
    assert await in_flight_call == "1.0.0"
    assert await invoke_skill(stack) == "1.1.0"


async def test_disabled_skill_names_successor_only_to_authorized_callers(
    stack, upstream, publish_version
):
    await publish_version("1.0.0")
    await stack.publish(upstream.make_manifest("order.find"))
    await retire_version(stack, "1.0.0", "disable", successor="order.find")
    response = await stack.call(NAME)
    assert response.code == (404, "SKILL_RETIRED")
    assert "Call order.find instead" in response.error["next_step"]
    response = await stack.call(NAME, key=await stack.create_key("agent", NAME))
    assert response.status == 404
    assert "order.find" not in json.dumps(response.body)


async def test_deprecated_skill_is_callable_but_not_listed_or_routed(
    stack, upstream, publish_version
):
    await publish_version("1.0.0")
    await stack.publish(upstream.make_manifest("bill.find"))
    await retire_version(stack, "1.0.0", "deprecate", successor="bill.find", renames={"id": "ref"})
    body = (await stack.call(NAME)).body
    assert body["executed_version"] == "1.0.0"
    assert body["_gateway"]["deprecated"] is True
    assert "bill.find" in body["_gateway"]["suggestion"]
    assert "id is ref" in body["_gateway"]["suggestion"]
    assert await list_skill_names(stack) == ["bill.find"]
    assert NAME not in json.dumps((await stack.route("order get")).body)


async def test_draft_cannot_be_drained_or_deprecated(stack, publish_version):
    await publish_version("1.0.0", activate=False)
    for event in ("drain", "deprecate"):
        with pytest.raises(SkillwayError, match="is draft, so it cannot become"):
            await retire_version(stack, "1.0.0", event)


async def test_canary_assignment_is_sticky_and_grows_with_percentage(stack, publish_version):
    async def find_canary_subjects():
        header_sets = [{"Skillway-Subject": f"u{index}"} for index in range(200)]
        calls = (invoke_skill(stack, headers=headers) for headers in header_sets)
        versions = await asyncio.gather(*calls)
        return {index for index, version in enumerate(versions) if version == "1.1.0"}

    await publish_version("1.0.0")
    await publish_version("1.1.0", canary_percent=20)
    initial_subjects = await find_canary_subjects()
    assert 20 < len(initial_subjects) < 60
    assert await find_canary_subjects() == initial_subjects
    await stack.admin.send(pb.RolloutRequest(name=NAME, version="1.1.0", percent=60))
    assert initial_subjects < await find_canary_subjects()
    assert await list_skill_names(stack) == [NAME]
    assert len((await stack.route("order get", dry_run=True)).body["candidates"]) == 1
    with pytest.raises(SkillwayError, match="two active versions already"):
        await publish_version("1.2.0", canary_percent=5)
    await publish_version("1.1.0")
    assert await get_version_states(stack) == {"1.0.0": "draining", "1.1.0": "active"}


async def test_group_rollout_applies_only_to_group_members(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("1.1.0", activate=False)
    await stack.admin.send(pb.RolloutRequest(name=NAME, version="1.1.0", groups=["beta"]))
    beta_key = await stack.create_key("tester", "*", groups=["beta"])
    assert await invoke_skill(stack, key=beta_key) == "1.1.0"
    assert await invoke_skill(stack) == "1.0.0"
    assert (await stack.get("/v1/skills", key=beta_key)).body["skills"][0]["version"] == "1.1.0"


async def test_rollback_reverts_one_version_and_survives_repeated_push(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("1.1.0", **ADDITIVE_CHANGE)
    await publish_version("1.2.0", canary_percent=99, **ADDITIVE_CHANGE)
    for expected_version in ("1.1.0", "1.0.0"):
        await stack.admin.send(pb.RollbackRequest(name=NAME))
        assert await invoke_skill(stack) == expected_version
    with pytest.raises(SkillwayError, match="no earlier version"):
        await stack.admin.send(pb.RollbackRequest(name=NAME))
    receipt = await publish_version("1.1.0", **ADDITIVE_CHANGE)
    assert await invoke_skill(stack) == "1.0.0"
    assert len(receipt.notes) == 1
    await stack.admin.send(pb.ActivateRequest(name=NAME, version="1.1.0"))
    assert await invoke_skill(stack) == "1.1.0"


@pytest.mark.parametrize(
    ("version", "declaration"), [("1.1.0", None), ("2.0.0", None), ("1.1.0", "breaking")]
)
async def test_breaking_change_requires_declaration_and_new_major_version(
    stack, publish_version, version, declaration
):
    await publish_version("1.0.0")
    fields = BREAKING_CHANGE | {"compatibility": declaration}
    with pytest.raises(SkillwayError, match=r"inputSchema\.id is renamed orderId") as raised:
        await publish_version(version, activate=False, **fields)
    assert "as 2.0.0 with `compatibility: breaking`" in raised.value.next_step
    assert await get_version_states(stack) == {"1.0.0": "active"}


async def test_compatibility_is_checked_against_canary_and_disabled_versions(
    stack, publish_version
):
    await publish_version("1.0.0")
    await publish_version("1.0.1", activate=False)
    await publish_version("1.1.0", canary_percent=10, **ADDITIVE_CHANGE)
    activate_request = pb.ActivateRequest(name=NAME, version="1.0.1")
    for operation in (publish_version("1.2.0"), stack.admin.send(activate_request)):
        with pytest.raises(SkillwayError, match=r"callers of 1\.1\.0"):
            await operation
    for version in ("1.1.0", "1.0.0"):
        await retire_version(stack, version, "disable")
    with pytest.raises(SkillwayError) as raised:
        await publish_version("1.2.0", inputSchema=make_input_schema("other"))
    assert raised.value.code is Code.INCOMPATIBLE


async def test_call_resolves_only_to_versions_of_requested_contract(stack, publish_version):
    await publish_version("1.0.0")
    with pytest.raises(SkillwayError, match="same contract"):
        await publish_version("2.0.0", canary_percent=10, **BREAKING_CHANGE)
    receipt = await publish_version("2.0.0", **BREAKING_CHANGE)
    assert [change.action for change in receipt.changes] == ["published", "deprecated", "active"]
    call_body = (await stack.call(NAME)).body
    assert call_body["executed_version"] == "1.0.0"
    assert await invoke_skill(stack, f"{NAME}@1") == "1.0.0"
    assert await invoke_skill(stack, f"{NAME}@2") == "2.0.0"
    assert f"{NAME}@2" in call_body["_gateway"]["suggestion"]
    assert "id is orderId" in call_body["_gateway"]["suggestion"]
    assert await list_skill_names(stack) == [f"{NAME}@2"]
    route_body = (await stack.route("order get")).body
    assert route_body["skill"] == f"{NAME}@2"
    assert route_body["result"]["executed_version"] == "2.0.0"
    assert await invoke_skill(stack, f"{NAME}@2", version="1.0.0") == "INVALID_REQUEST"

    await publish_version("1.0.1")
    await publish_version("3.0.0", **UNDECLARED_BREAKING_CHANGE)
    await publish_version("1.0.0")
    assert await invoke_skill(stack) == "1.0.1"
    assert await invoke_skill(stack, f"{NAME}@2") == "3.0.0"
    await retire_version(stack, "1.0.1", "disable")
    error = (await stack.call(NAME)).error
    assert error["code"] == "SKILL_RETIRED"
    assert f"{NAME}@2" in error["next_step"]


async def test_rollback_of_breaking_change_retires_new_contract(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("2.0.0", **BREAKING_CHANGE)
    await stack.admin.send(pb.RollbackRequest(name=NAME))
    assert "deprecated" not in (await stack.call(NAME)).body["_gateway"]
    assert await invoke_skill(stack, f"{NAME}@2") == "SKILL_RETIRED"


async def test_push_of_all_versions_is_idempotent(stack, upstream):
    documents = [upstream.make_manifest(NAME, version=version) for version in ("1.10.0", "1.9.0")]
    documents.append(upstream.make_manifest(NAME, version="2.0.0", **BREAKING_CHANGE))
    await stack.publish(*documents)
    expected_states = {"1.9.0": "draft", "1.10.0": "deprecated", "2.0.0": "active"}
    assert await get_version_states(stack) == expected_states
    receipt = await stack.publish(*documents)
    assert not receipt.changes
    assert not receipt.notes


async def test_rollback_restores_last_version_with_full_traffic(stack, publish_version):
    for version in ("1.0.0", "1.1.0", "1.2.0"):
        await publish_version(version)
    await stack.admin.send(pb.RollbackRequest(name=NAME, version="1.0.0"))
    await publish_version("1.3.0", canary_percent=1)
    await publish_version("1.4.0")
    await stack.admin.send(pb.RollbackRequest(name=NAME))
    assert await invoke_skill(stack) == "1.0.0"


async def test_stale_push_does_not_shift_traffic(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("1.1.0")
    await publish_version("1.2.0", canary_percent=50)
    for stale_push in (publish_version("1.0.0"), publish_version("1.2.0", canary_percent=10)):
        receipt = await stale_push
        assert not receipt.changes
        assert len(receipt.notes) == 1
    with pytest.raises(SkillwayError, match=r"traffic to 1\.2\.0"):
        await retire_version(stack, "1.1.0", "deprecate")


async def test_changes_to_old_contract_do_not_affect_active_contract(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("2.0.0", **BREAKING_CHANGE)
    await publish_version("1.0.1")
    await stack.admin.send(pb.RollbackRequest(name=NAME, version="1.0.0"))
    assert await invoke_skill(stack) == "1.0.0"
    await retire_version(stack, "1.0.0", "disable")
    await publish_version("1.0.2")
    assert await invoke_skill(stack) == "SKILL_RETIRED"
    assert await list_skill_names(stack) == [f"{NAME}@2"]


async def test_undeclared_breaking_change_is_rejected_after_disabled_draft(stack, publish_version):
    await publish_version("1.0.0")
    await publish_version("2.0.0", activate=False, **BREAKING_CHANGE)
    await retire_version(stack, "2.0.0", "disable")
    with pytest.raises(SkillwayError, match="could break"):
        await publish_version("3.0.0", **UNDECLARED_BREAKING_CHANGE)


async def test_push_reports_relaxed_effect(publish_version):
    await publish_version("1.0.0", policy={"effect": "destructive"})
    receipt = await publish_version("1.1.0")
    assert "policy.effect is loosened from destructive to read" in str(receipt)


async def test_prune_disables_only_omitted_skills_under_prefix(stack, upstream):
    retained_document = upstream.make_manifest("a.retained")
    omitted_document = upstream.make_manifest("a.omitted")
    await stack.publish(retained_document, omitted_document, upstream.make_manifest("b.other"))
    await stack.publish(retained_document, prune_prefix="a.")
    assert await list_skill_names(stack) == ["a.retained", "b.other"]
    await stack.publish(omitted_document)
    assert "a.omitted" in await list_skill_names(stack)


async def test_timeout_override_applies_is_audited_and_expires(stack, upstream, publish_version):
    async def get_deadline_ms():
        await stack.call(NAME)
        return int(upstream.requests[-1].headers["Skillway-Deadline-Ms"])

    async def has_default_deadline():
        return await get_deadline_ms() <= 10_000

    await publish_version("1.0.0")
    request = pb.OverrideRequest(
        name=NAME, timeout_ms=60_000, expires_in_seconds=2, reason="slow db"
    )
    await stack.admin.send(request)
    assert await get_deadline_ms() > 50_000
    [entry] = (await stack.admin.send(ListAuditRequest(limit=1))).entries
    assert entry.actor == "admin"
    assert entry.changes[0].action.startswith("overrides timeout_ms = 60000 until")
    assert entry.changes[0].action.endswith(": slow db")
    await wait_until(has_default_deadline)
