"""Binds the selected skill's arguments, and sets the outcome to `call`, `confirm` or `clarify`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from router_svc.catalog.snapshot import Version
from router_svc.routing import write_guard
from router_svc.routing.arguments.conversion import is_valid_value
from router_svc.routing.arguments.signature import USER_ARGUMENTS
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.result import RoutingResult, Sentence
from skillway.errors import truncate_text
from skillway.manifest.defaults import remove_invalid_nulls
from skillway.manifest.model import Manifest


def bind_arguments(
    result: RoutingResult,
    version: Version,
    sentence: Sentence,
    inputs: RoutingInputs,
    *,
    values: dict[str, Any],
    unread: Sequence[str],
) -> RoutingResult:
    """Return `result` with its arguments and final outcome.

    `values` and `unread` were extracted from the text. Raise SkillwayError if the arguments are
    invalid, unless `inputs.is_evaluation` is set.
    """
    manifest = version.manifest
    provided = values | sentence.arguments
    for name in USER_ARGUMENTS:
        subject = inputs.caller.subject
        if name in manifest.properties and is_valid_value(version, name, subject):
            provided.setdefault(name, subject)
    provided = remove_invalid_nulls(provided, version.find_argument_problems(provided))
    bound_arguments = version.bind_arguments(provided, inputs.caller)
    problems = version.find_argument_problems(bound_arguments)
    schema_missing = (
        problem.path[0]
        for problem in problems
        if len(problem.path) == 1 and problem.path[0] not in bound_arguments
    )
    missing = [name for name in manifest.required if name not in bound_arguments]
    missing = list(dict.fromkeys([*missing, *map(str, schema_missing)]))
    problems = [
        problem
        for problem in problems
        if problem.path[:1] not in [(name,) for name in missing] or problem.path[1:]
    ]
    unfilled = [name for name in manifest.properties if name not in bound_arguments]
    if problems and not any(problem.path for problem in problems) and (unfilled or values):
        # The schema requires one of several arguments, or forbids a combination of them.
        if values and not sentence.arguments:
            unread = unread or [truncate_text(str(value)) for value in values.values()]
        else:
            missing = missing or unfilled
        problems = [] if missing or unread else problems
    if problems and not inputs.is_evaluation:
        raise version.build_argument_error(problems, result.skill)
    provided = {name: value for name, value in provided.items() if name not in manifest.bindings}
    result = replace(result, version=version, arguments=provided, missing=missing, unread=unread)
    if missing or unread:
        return replace(result, outcome="clarify")
    question = sentence.pending_question if result.is_continuation else None
    turns = [question.text, sentence.text] if question else [sentence.text]
    can_run = version.effect == "read" or _can_skip_confirmation(manifest, result, turns)
    arguments = add_defaults(version, provided)
    return replace(result, outcome="call" if can_run else "confirm", arguments=arguments)


def add_defaults(version: Version, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the schema's defaults.

    Bound arguments are omitted, and so is the gateway's default page size, which the result reports
    in `paged_by`.
    """
    hidden_names = version.manifest.bindings.keys() | (
        version.page_size_default.keys() - arguments.keys()
    )
    with_defaults = version.fill_defaults(arguments)
    return {name: value for name, value in with_defaults.items() if name not in hidden_names}


def _can_skip_confirmation(manifest: Manifest, result: RoutingResult, turns: Sequence[str]) -> bool:
    """Return whether a write may run without confirmation.

    Lint allows `policy.confirm: false` only for the `write` effect. It applies only if the first of
    `turns` requests the action and no turn qualifies that request.
    """
    return (
        not (manifest.policy.confirm or result.is_inferred)
        and write_guard.has_action_request(turns[0], manifest)
        and all(
            write_guard.is_unqualified_request(turn, manifest, result.arguments) for turn in turns
        )
    )
