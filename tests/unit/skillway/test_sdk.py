"""Deriving manifests from decorated functions, and loading skill modules."""

import json
import sys
from dataclasses import dataclass
from typing import Annotated, Literal, NewType

import pydantic
import pytest

from skillway import Context, NotAnswerable, SkillwayError, skill, testing
from skillway.caller import Caller
from skillway.sdk.discovery import load_handlers
from skillway.sdk.skill import get_handlers


@dataclass
class Tree:
    children: list[Tree]


def derive_manifest_document(function):
    return json.loads(get_handlers(function)[0].manifest.encode())


def test_manifest_is_derived_from_signature():
    @skill("tree.get", version="1.2.0", effect="read", examples=["show the tree"])
    async def get_tree(ctx: Context, name: str, size: Literal["s", "l"] = "s") -> Tree:
        """Get one tree."""

    document = derive_manifest_document(get_tree)
    assert document["description"] == "Get one tree."
    assert document["intent"] == {"examples": ["show the tree"]}
    assert document["inputSchema"] == {
        "type": "object",
        "properties": {"name": {"type": "string"}, "size": {"enum": ["l", "s"], "default": "s"}},
        "required": ["name"],
        "additionalProperties": False,
    }
    assert document["outputSchema"]["type"] == "object"
    assert list(document["outputSchema"]["$defs"]) == ["Tree"]


def omit_docstring(value: int): ...


def omit_type_hint(value):
    """Declare `value` without a type hint."""


def accept_varargs(*values: int):
    """Declare a variadic positional parameter."""


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (omit_docstring, "requires a docstring"),
        (omit_type_hint, "value has no type hint"),
        (accept_varargs, "by name"),
    ],
)
def test_invalid_function_error_includes_name_and_reason(function, reason):
    with pytest.raises(SkillwayError, match=f"{function.__name__} cannot be a skill: .*{reason}"):
        derive_manifest_document(skill("a", version="1.0.0")(function))


type CallerAlias = Caller
type CallerTuple[T] = tuple[T, Caller]
CallerNewType = NewType("Someone", Caller)


@dataclass
class CallerField[T]:
    text: T
    sender: Caller


@dataclass
class CallerBound[T: Caller]:
    content: T


@pytest.mark.parametrize(
    "hint",
    [list[Caller], CallerAlias, CallerTuple[int], CallerNewType, CallerField[str], CallerBound],
)
def test_argument_type_containing_caller_is_rejected(hint):
    def accept_caller(caller: hint):
        """Declare an argument whose type contains `Caller`."""

    with pytest.raises(SkillwayError, match="forge its identity"):
        derive_manifest_document(skill("a", version="1.0.0")(accept_caller))


def test_unresolvable_type_hint_is_named_in_error():
    def accept_undefined_type(value: json.Nothing):
        """Declare an argument whose type hint cannot be resolved."""

    with pytest.raises(SkillwayError, match="Nothing"):
        derive_manifest_document(skill("a", version="1.0.0")(accept_undefined_type))


type Age = Annotated[int, pydantic.Field(ge=0)]
type OptionalContext = Context | None
type GenericResult[T] = T | NotAnswerable
type TreeResult = Tree | NotAnswerable
type NestedList = list[NestedList] | int


@pytest.mark.parametrize(
    "return_hint", [TreeResult, GenericResult[Tree], TreeResult | NotAnswerable]
)
def test_type_aliases_resolve_to_underlying_types(return_hint):
    @skill("a", version="1.0.0", effect="read")
    def get_tree(ctx: OptionalContext, age: Age, nest: NestedList = 0) -> return_hint:
        """Return an empty tree if the caller's subject is "u1"."""
        return Tree([]) if ctx.caller.subject == "u1" else NotAnswerable("Not yours.")

    assert list(derive_manifest_document(get_tree)["inputSchema"]["properties"]) == ["age", "nest"]
    assert derive_manifest_document(get_tree)["outputSchema"]["required"] == ["children"]
    assert testing.call(get_tree, {"age": 1, "nest": [[1]]}, subject="u1") == {"children": []}
    with pytest.raises(SkillwayError, match="age"):
        testing.call(get_tree, {"age": -1})


@skill("a", version="1.0.0")
@skill("a", version="2.0.0")
def accept_optional_context(ctx: Context | None = None) -> str:
    """Declare an optional context and no argument."""


def test_optional_context_is_excluded_from_input_schema():
    handlers = get_handlers(accept_optional_context)
    assert [handler.manifest.properties for handler in handlers] == [{}, {}]


def test_stacked_decorators_create_one_handler_per_version():
    handlers = get_handlers(accept_optional_context)
    assert [handler.manifest.version for handler in handlers] == ["2.0.0", "1.0.0"]


def test_files_load_despite_module_name_collision(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "json.py").write_text(
            f"from skillway import skill\n@skill('{name}', version='1.0.0')\ndef f():\n 'Text.'"
        )
    handlers = load_handlers([str(tmp_path / name / "json.py") for name in "aba"])
    assert [handler.manifest.ref for handler in handlers] == ["a@1.0.0", "b@1.0.0"]


def test_import_failure_reports_file_and_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "broken_skills.py").write_text("x = 1\nx / 0\n")
    with pytest.raises(SkillwayError, match=r"ZeroDivisionError.*broken_skills.py:2"):
        load_handlers([str(tmp_path / "broken_skills.py")])
