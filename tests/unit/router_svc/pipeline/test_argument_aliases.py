"""Tests of calls that follow a tool definition: with argument aliases, or strict mode's nulls."""

import pytest

from skillway.errors import Code
from tests.support.snapshots import make_manifest
from tests.support.unusual_schemas import TEXT, make_object
from tests.unit.router_svc.pipeline.harness import capture_error

SCHEMA = make_object(
    {
        "$top": {"type": "integer"},
        "filter[by]": make_object({"userId": TEXT, "card[pin]": TEXT}),
        "labels": {"type": "object"},
        "owner[id]": TEXT,
    },
    required=["$top"],
)


@pytest.fixture(autouse=True)
def _publish_skill(cluster):
    bindings = {"owner[id]": "caller.subject"}
    cluster.publish_manifests(make_manifest("a.b", "write", inputSchema=SCHEMA, bindings=bindings))


@pytest.mark.parametrize(
    "arguments",
    [
        {"top": 1, "filter_by": {"card_pin": "x"}},
        {"$top": 1, "filter[by]": {"card[pin]": "x"}},
        {"$top": 1, "filter[by]": {"card_pin": "x"}},
    ],
)
async def test_backend_receives_original_names(router, backend, arguments):
    await router.call_skill("a_b", arguments=arguments)
    expected = {"$top": 1, "filter[by]": {"card[pin]": "x"}, "owner[id]": "agent"}
    assert backend.calls[0].arguments == expected


async def test_key_of_free_form_object_is_unchanged(router, backend):
    await router.call_skill("a_b", arguments={"top": 1, "labels": {"top": 2}})
    assert backend.calls[0].arguments["labels"] == {"top": 2}


async def test_alias_does_not_override_binding(router, backend):
    await router.call_skill("a_b", arguments={"top": 1, "owner_id": "other"})
    assert backend.calls[0].arguments == {"$top": 1, "owner[id]": "agent"}


async def test_alias_does_not_hide_other_user(router):
    call = router.call_skill("a_b", arguments={"top": 1, "filter_by": {"userId": "other"}})
    assert (await capture_error(call)).code is Code.FORBIDDEN


async def test_alias_and_original_name_have_same_fingerprint(router, backend):
    for name in ("top", "$top"):
        await router.call_skill("a_b", arguments={name: 1, "idempotency_key": "k"})
    assert backend.count_calls("a.b") == 1


async def test_alias_with_its_original_name_is_rejected(router):
    error = await capture_error(router.call_skill("a_b", arguments={"top": 1, "$top": 2}))
    assert error.message.startswith('top is an alias of "$top"')


@pytest.mark.parametrize(
    ("skill", "arguments", "expected_field"),
    [
        ("a.b", {"top": "x"}, "top"),
        ("a_b", {"$top": "x"}, "$top"),
        ("a.b", {"top": 1, "filter[by]": {"card_pin": 1}}, "filter[by].card_pin"),
        ("a_b", {}, "top"),
        ("a.b", {}, "$top"),
    ],
)
async def test_error_names_field_as_caller_knows_it(router, skill, arguments, expected_field):
    error = await capture_error(router.call_skill(skill, arguments=arguments))
    assert error.message.startswith(f"{expected_field} is")


async def test_sensitive_path_applies_to_aliased_argument(cluster, router, backend):
    policy = {"sensitive": ["$top"]}
    cluster.publish_manifests(make_manifest("a.b", "write", inputSchema=SCHEMA, policy=policy))
    await router.call_skill("a_b", arguments={"top": 1})
    decision = backend.calls[0].context.decision
    assert decision.arguments == {"$top": 1}
    assert decision.sensitive_paths == {}


async def test_any_number_of_invalid_nulls_is_dropped(cluster, router, backend):
    names = [f"field_{index}" for index in range(100)]
    schema = make_object(dict.fromkeys(names, TEXT))
    cluster.publish_manifests(make_manifest("wide", "read", inputSchema=schema))
    await router.call_skill("wide", arguments=dict.fromkeys(names))
    assert backend.calls[0].arguments == {}


async def test_null_for_another_branch_of_root_union_is_dropped(cluster, router, backend):
    branches = [make_object({name: TEXT}, additionalProperties=False) for name in "ab"]
    cluster.publish_manifests(make_manifest("union", "read", inputSchema={"oneOf": branches}))
    await router.call_skill("union", arguments={"a": "x", "b": None})
    assert backend.calls[0].arguments == {"a": "x"}
