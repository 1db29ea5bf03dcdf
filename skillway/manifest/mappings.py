"""Evaluates a composite's mappings, whose strings are JMESPath so that values keep their types."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from skillway import json_codec
from skillway.manifest.model import Step

type PathRoot = tuple[str, ...]
"""The first one or two names of a path from the root, such as `steps` and a step id."""

_STEP_IN_CEL = re.compile(r"(?<![\w.])steps\b(?:\s*\.\s*(\w+))?")
_QUOTED = re.compile(r"'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"")
# In these node types, the later children are evaluated on the value of the first child.
_CHAINED_NODE_TYPES = ("subexpression", "index_expression", "pipe", "flatten", "projection")
_OPERATOR_NODE_TYPES = (
    "comparator",
    "and_expression",
    "or_expression",
    "not_expression",
    "function_expression",
)


class _ExactFunctions(Functions):
    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        """Convert `value` to a string without rounding numbers, unlike the built-in function."""
        return value if isinstance(value, str) else json_codec.encode(value).decode()


_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_ExactFunctions()))


def evaluate_mapping(mapping: Any, scope: dict[str, Any]) -> Any:
    """Evaluate each expression in `mapping` against `scope`.

    Raise JMESPathError or TypeError if the data has the wrong type for an expression.
    """
    if isinstance(mapping, str):
        return _INTERPRETER.visit(jmespath.compile(mapping).parsed, scope)
    if isinstance(mapping, dict):
        return {key: evaluate_mapping(child, scope) for key, child in mapping.items()}
    return (
        [evaluate_mapping(child, scope) for child in mapping]
        if isinstance(mapping, list)
        else mapping
    )


def has_operand(expression: str, data: Any) -> bool:
    """Return whether any path that `expression` reads has a value in `data`."""
    return _has_operand(jmespath.compile(expression).parsed, data)


def _has_operand(node: Any, data: Any) -> bool:
    if node["type"] in _OPERATOR_NODE_TYPES:
        return any(_has_operand(child, data) for child in node["children"])
    if node["type"] in ("literal", "expref"):
        return False
    return TreeInterpreter().visit(node, data) is not None


def iter_expressions(mapping: Any) -> Iterator[str]:
    if isinstance(mapping, str):
        yield mapping
    elif isinstance(mapping, dict | list):
        for child in mapping.values() if isinstance(mapping, dict) else mapping:
            yield from iter_expressions(child)


def get_step_dependencies(step: Step) -> set[str]:
    """Return the ids of the steps whose results `step` requires before it can run."""
    roots = (
        root
        for expression in iter_expressions(step.arguments)
        for root in get_path_roots(expression)
    )
    return {*step.after, *(root[1] for root in roots if root[0] == "steps")}


def find_steps_in_condition(condition: str | None) -> set[str]:
    """Return the step ids that `condition` references. An empty id represents a bare `steps`."""
    return set(_STEP_IN_CEL.findall(_QUOTED.sub("", condition or "")))


@functools.lru_cache(10_000)
def get_path_roots(expression: str) -> frozenset[PathRoot]:
    """Return the root of each path that `expression` reads.

    Raise JMESPathError if `expression` is invalid for any data.
    """
    parsed = jmespath.compile(expression).parsed
    _validate_node(parsed)
    return frozenset(_iter_path_roots(parsed))


def _iter_path_roots(node: Any) -> Iterator[PathRoot]:
    node_type = node["type"]
    children = node["children"]
    if node_type in ("field", "current", "identity"):
        yield (node.get("value", "@"),)
    elif node_type == "subexpression" and children[0]["type"] == "field":
        second_node = children[1]
        while second_node["type"].endswith(_CHAINED_NODE_TYPES):
            second_node = second_node["children"][0]
        yield (
            children[0]["value"],
            *([second_node["value"]] if second_node["type"] == "field" else []),
        )
    elif node_type not in ("expref", "slice"):
        for child in children[:1] if node_type.endswith(_CHAINED_NODE_TYPES) else children:
            yield from _iter_path_roots(child)


def _validate_node(node: Any) -> None:
    node_type = node["type"]
    children = node["children"]
    if node_type == "slice":
        if children[2] == 0:
            raise JMESPathError("a slice step must not be 0")
        return
    if node_type == "function_expression":
        function = Functions.FUNCTION_TABLE.get(node["value"])
        if not function:
            raise JMESPathError(f"unknown function {node['value']}")
        parameters = function["signature"]
        if len(children) < len(parameters) or (
            len(children) > len(parameters) and not parameters[-1].get("variadic")
        ):
            raise JMESPathError(f"{node['value']} is called with the wrong number of arguments")
    for child in children:
        _validate_node(child)
