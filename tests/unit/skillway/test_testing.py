"""Skill functions called through `skillway.testing`."""

import dataclasses
from datetime import date
from typing import Annotated

import msgspec
import pydantic
import pytest

from skillway import Context, NotAnswerable, SkillwayError, implements, resource, skill, testing
from skillway.sdk.skill import get_handlers

RESOURCE_EVENTS = []


@resource
async def connection_pool():
    RESOURCE_EVENTS.append("open")
    yield "real pool"
    RESOURCE_EVENTS.append("close")


@dataclasses.dataclass
class DataclassModel:
    day: date


class MsgspecModel(msgspec.Struct):
    day: date


class PydanticModel(pydantic.BaseModel):
    day: date


@pytest.fixture(params=[DataclassModel, MsgspecModel, PydanticModel])
def date_skill(request):
    model_type = request.param

    @skill("next", version="1.0.0")
    def add_days(item: model_type, step: int = 1) -> model_type | NotAnswerable:
        """Return `item` with its date advanced by `step` days."""
        if not step:
            return NotAnswerable("No step.")
        return model_type(day=item.day.replace(day=item.day.day + step))

    return add_days


def test_model_argument_is_decoded_and_result_is_encoded(date_skill):
    assert testing.call(date_skill, {"item": {"day": "2026-01-02"}}) == {"day": "2026-01-03"}


def test_not_answerable_result_includes_hint(date_skill):
    result = testing.call(date_skill, {"item": {"day": "2026-01-02"}, "step": 0})
    assert result == {"answerable": False, "hint": "No step."}


def test_model_return_type_defines_output_schema(date_skill):
    assert get_handlers(date_skill)[0].manifest.output_schema["required"] == ["day"]


def test_invalid_model_field_is_rejected_with_its_path(date_skill):
    with pytest.raises(SkillwayError, match=r'item\.day is "soon"'):
        testing.call(date_skill, {"item": {"day": "soon"}})


def test_pydantic_field_defaults_and_constraints_apply():
    @skill("page", version="1.0.0")
    def get_page_start(
        size: Annotated[int, pydantic.Field(le=50)], start: int = pydantic.Field(3, ge=1)
    ) -> int:
        """Return `start`."""
        return start

    assert testing.call(get_page_start, {"size": 1}) == 3
    with pytest.raises(SkillwayError, match="the maximum is 50"):
        testing.call(get_page_start, {"size": 80})


def test_result_violating_output_schema_is_rejected():
    @skill("wrong", version="1.0.0")
    def return_invalid_result() -> DataclassModel:
        """Return a value that violates the return annotation."""
        return {"day": 3}

    with pytest.raises(SkillwayError, match="does not match its outputSchema, at day"):
        testing.call(return_invalid_result)


async def test_resource_opens_and_closes_around_call_unless_overridden():
    @skill("use", version="1.0.0", bindings={"user": "caller.subject"})
    async def read_pool(ctx: Context, user: str) -> list[str]:
        """Return the resource value, the bound `user` and the caller's subject."""
        return [connection_pool.value, user, ctx.caller.subject]

    RESOURCE_EVENTS.clear()
    assert await testing.acall(read_pool, subject="u1") == ["real pool", "u1", "u1"]
    assert (await testing.acall(read_pool, resources={connection_pool: "fake"}))[0] == "fake"
    assert RESOURCE_EVENTS == ["open", "close"]


@pytest.fixture
def manifest_path(tmp_path):
    path = tmp_path / "m.yaml"
    path.write_text(
        "skillName: order.get\nversion: 1.0.0\ndescription: Get.\ninputSchema:\n  required: [id]\n"
        "  properties: {id: {type: string, pattern: '^[0-9]+$'}, full: {type: boolean}}\n"
    )
    return path


def test_implements_validates_arguments_against_manifest_file(manifest_path):
    @implements(manifest_path)
    def get_order(id: str, full: bool = False):  # noqa: A002
        return [id, full]

    assert testing.call(get_order, {"id": "1"}) == ["1", False]
    with pytest.raises(SkillwayError, match="must match"):
        testing.call(get_order, {"id": "x"})


def test_signature_mismatch_with_manifest_file_is_rejected_at_load(manifest_path):
    @implements(manifest_path)
    def get_order(full: str, other: int): ...

    with pytest.raises(SkillwayError) as raised:
        get_handlers(get_order)
    for fragment in ("no parameter id", "no argument other", "full is optional", "type of full"):
        assert fragment in raised.value.message
