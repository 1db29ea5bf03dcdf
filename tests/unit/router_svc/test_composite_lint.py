"""Tests of the lint rules for composite steps."""

import json

import pytest

from registry_svc.admission.lint import lint_manifest
from tests.support.stack import make_input_schema, make_manifest


def make_composite(*steps, name="both", effect="write", version="1.0.0", **fields):
    definitions = [{"id": step, "skill": step} if isinstance(step, str) else step for step in steps]
    return make_manifest(name, version, steps=definitions, policy={"effect": effect}, **fields)


@pytest.mark.parametrize(
    ("step", "expected_error"),
    [
        ({"arguments": {"a": "gift"}}, "put a string literal in single quotes"),
        ({"arguments": {"a": "steps.b.x"}}, "uses b, which is not an earlier step"),
        ({"arguments": {"a": "steps"}}, "must reference a step"),
        ({"arguments": {"a": "arguments.nam"}}, "did you mean name"),
        ({"arguments": {"a": "steps.a["}}, "is not JMESPath"),
        ({"arguments": {"a": "lenght(steps.a)"}}, "unknown function lenght"),
        ({"arguments": {"a": "length(steps.a, steps.a)"}}, "wrong number"),
        ({"arguments": {"a": '"steps".z[0].ok'}}, "uses z"),
        ({"arguments": {"a": "{steps: steps.a[1:].b}"}}, None),
        ({"when": "steps.a +"}, "is not valid CEL"),
        ({"after": ["c"]}, "not an earlier step"),
        ({"id": "a"}, "must be a unique name"),
        ({"skill": "pay@1.0.0"}, "not one exact version"),
        ({"arguments": {"a": "length(steps.a.x[?y > `1`].z | sort(@))", "b": "'steps.z'"}}, None),
    ],
)
def test_lint_reports_only_invalid_steps(step, expected_error):
    document = make_composite(
        "a", {"id": "b", "skill": "pay"} | step, inputSchema=make_input_schema("name")
    )
    errors = list(map(str, lint_manifest(json.dumps(document).encode()).errors))
    if expected_error:
        assert expected_error in errors[0]
    else:
        assert errors == []
