"""Validates a composite's steps, without reference to the skills that they call."""

import re
from collections.abc import Container, Iterator
from typing import Any

from jmespath.exceptions import JMESPathError

from skillway.errors import Problem, format_suggestion, format_value
from skillway.manifest import conditions, mappings
from skillway.manifest.model import Manifest

type Path = tuple[str | int, ...]

_STEP_ID_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def check_steps(manifest: Manifest) -> Iterator[Problem]:
    if not manifest.steps:
        if manifest.result is not None:
            yield Problem(("result",), "is allowed only when steps is set")
        return
    if manifest.endpoint or manifest.output.select or manifest.output.success_when:
        yield Problem(("steps",), "cannot be combined with endpoint, output.select or successWhen")
    earlier_ids: list[str] = []
    for index, step in enumerate(manifest.steps):
        step_path = "steps", index
        if not _STEP_ID_PATTERN.fullmatch(step.id) or step.id in earlier_ids:
            yield Problem((*step_path, "id"), "must be a unique name of letters, digits and _")
        if not step.skill.partition("@")[2].isdecimal() and "@" in step.skill:
            yield Problem(
                (*step_path, "skill"), "must be a name, or name@major; not one exact version"
            )
        yield from _check_step_references((*step_path, "after"), set(step.after), earlier_ids)
        for name, mapping in step.arguments.items():
            yield from _check_mapping(
                (*step_path, "arguments", name), mapping, earlier_ids, manifest
            )
        if step.when:
            try:
                conditions.compile_condition("step", step.when)
            except ValueError as error:
                yield Problem((*step_path, "when"), str(error))
            yield from _check_step_references(
                (*step_path, "when"), mappings.find_steps_in_condition(step.when), earlier_ids
            )
        earlier_ids.append(step.id)
    yield from _check_mapping(("result",), manifest.result, earlier_ids, manifest)


def _check_mapping(
    path: Path, mapping: Any, step_ids: list[str], manifest: Manifest
) -> Iterator[Problem]:
    for expression in mappings.iter_expressions(mapping):
        try:
            roots = mappings.get_path_roots(expression)
        except (JMESPathError, RecursionError) as error:
            yield Problem(path, f"is not JMESPath: {str(error).splitlines()[0]}")
            continue
        for root, *name in sorted(roots):
            if root == "steps":
                yield from _check_step_references(path, {"".join(name)}, step_ids)
            elif root != "arguments":
                rule = "start from arguments or steps, or put a string literal in single quotes"
                yield Problem(path, f"is {format_value(expression)}; {rule}")
            elif name and name[0] not in manifest.properties:
                hint = format_suggestion(name[0], manifest.properties)
                yield Problem(path, f"uses {name[0]}, which inputSchema lacks{hint}")


def _check_step_references(
    path: Path, referenced_ids: set[str], earlier_ids: Container[str]
) -> Iterator[Problem]:
    for unknown_id in sorted(step_id for step_id in referenced_ids if step_id not in earlier_ids):
        message = (
            f"uses {unknown_id}, which is not an earlier step"
            if unknown_id
            else "must reference a step: steps.ID"
        )
        yield Problem(path, message)
