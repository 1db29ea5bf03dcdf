"""Compiles and evaluates the CEL conditions of preconditions, composite steps and routes."""

import functools
from typing import Any, Literal

from skillway.json_numbers import convert_to_floats
from skillway.messages import Message

ConditionKind = Literal["precondition", "step", "route"]

_VARIABLES = {
    "precondition": {"result": "DYN", "arguments": "DYN"},
    "step": {"steps": "DYN", "arguments": "DYN"},
    "route": {
        "tier": "STRING",
        "hour": "INT",
        "now": "TIMESTAMP",
        "text": "STRING",
        "context": "DYN",
    },
}


@functools.cache
def _get_environment(kind: ConditionKind) -> Any:
    # Deferred, because the library is large and slow to import, and most skills have no conditions.
    from cel_expr_python import cel

    return cel.NewEnv(
        variables={
            name: getattr(cel.Type, type_name) for name, type_name in _VARIABLES[kind].items()
        }
    )


@functools.lru_cache(maxsize=10_000)
def compile_condition(kind: ConditionKind, expression: str) -> Any:
    """Compile `expression` with the variables of `kind`.

    Raise ValueError with a message that has no subject, such as "must be true or false".
    """
    from cel_expr_python import cel

    try:
        program = _get_environment(kind).compile(expression)
    except RuntimeError as error:
        raise ValueError(
            Message("route.invalid_cel", detail=str(error).splitlines()[0].partition("<input>:")[2])
        ) from None
    if program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ValueError(Message("route.non_boolean_cel"))
    return program


def is_condition_true(kind: ConditionKind, expression: str, **variables: Any) -> bool:
    """Return whether `expression` evaluates to true. An evaluation error counts as false."""
    return evaluate_condition(kind, expression, **variables) is True


def evaluate_condition(kind: ConditionKind, expression: str, **variables: Any) -> bool | None:
    """Return the boolean value of `expression`, or None after an evaluation error.

    CEL returns an error, such as a missing field, as a string.
    """
    data = {
        name: convert_to_floats(variable) if isinstance(variable, dict | list | float) else variable
        for name, variable in variables.items()
    }
    result = compile_condition(kind, expression).eval(data=data).value()
    return result if isinstance(result, bool) else None
