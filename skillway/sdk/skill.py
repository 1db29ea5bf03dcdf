"""The decorators that define a skill, from a function's signature or from a manifest file."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from skillway import validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest.model import Binding, Effect, Manifest
from skillway.sdk.handler import Handler, RuntimeOptions, Signature
from skillway.sdk.resource import Resource

type DescribeSkill = Callable[[Callable[..., Any]], tuple[Manifest, Signature]]

_ATTRIBUTE = "__skillway__"


def skill[F: Callable[..., Any]](
    name: str,
    *,
    version: str,
    effect: Effect | None = None,
    description: str | None = None,
    examples: Sequence[str | Mapping[str, Any]] = (),
    keywords: Sequence[str] = (),
    actions: Sequence[str] = (),
    counter_examples: Sequence[str] = (),
    extract: Mapping[str, str] | None = None,
    bindings: Mapping[str, Binding] | None = None,
    auth_scope: str | None = None,
    owner: str | None = None,
    compatibility: Literal["breaking"] | None = None,
    policy: Mapping[str, Any] | None = None,
    output: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
    isolation: Literal["process"] | None = None,
    memory_mb: int = RuntimeOptions.memory_mb,
) -> Callable[[F], F]:
    """Define the decorated function as the skill `name`.

    The schemas come from the function's type hints, and `description` defaults to its docstring.
    """

    def describe_skill(function: Callable[..., Any]) -> tuple[Manifest, Signature]:
        skill_description = description or inspect.getdoc(function)
        if not skill_description:
            raise TypeError("the function requires a docstring or `description`")
        signature = Signature.from_function(function, forbid_unknown=True)
        document = {
            "skillName": name,
            "version": version,
            "description": skill_description,
            "inputSchema": signature.arguments.schema,
            "outputSchema": signature.result.schema or None,
            "owner": owner,
            "intent": {
                "examples": examples,
                "keywords": keywords,
                "actions": actions,
                "counterExamples": counter_examples,
                "extract": dict(extract or {}),
            },
            "bindings": dict(bindings or {}),
            "policy": {"effect": effect, "authScope": auth_scope, **(policy or {})},
            "output": dict(output or {}),
            "compatibility": compatibility,
        }
        manifest = validation.convert_to_struct(
            msgspec.json.decode(msgspec.json.encode(document)), Manifest
        )
        return manifest, signature

    return _build_decorator(describe_skill, RuntimeOptions(concurrency, isolation, memory_mb))


def implements[F: Callable[..., Any]](
    manifest: str | Path,
    name: str | None = None,
    *,
    concurrency: int | None = None,
    isolation: Literal["process"] | None = None,
    memory_mb: int = RuntimeOptions.memory_mb,
) -> Callable[[F], F]:
    """Define the decorated function as the implementation of the manifest file `manifest`.

    The path is relative to the function's file. `name`, a skill name or `name@version`, selects one
    manifest from a file that has several.
    """

    def describe_skill(function: Callable[..., Any]) -> tuple[Manifest, Signature]:
        # Deferred, because this import loads the YAML and JSON Schema libraries.
        from skillway.sdk.manifest_binding import check_signature, load_manifest

        loaded_manifest = load_manifest(
            Path(inspect.getfile(inspect.unwrap(function))).parent / manifest, name
        )
        signature = Signature.from_function(function, forbid_unknown=False)
        check_signature(loaded_manifest, signature.arguments.schema)
        return loaded_manifest, signature

    return _build_decorator(describe_skill, RuntimeOptions(concurrency, isolation, memory_mb))


def get_handlers(function: Any) -> list[Handler]:
    """Return one handler for each skill decorator on `function`, which may be any object."""
    registrations = (
        getattr(function, "__dict__", {}).get(_ATTRIBUTE, ()) if callable(function) else ()
    )
    return [
        _build_handler(function, describe_skill, options)
        for describe_skill, options in registrations
    ]


def _build_decorator[F: Callable[..., Any]](
    describe_skill: DescribeSkill, options: RuntimeOptions
) -> Callable[[F], F]:
    def register_function(function: F) -> F:
        # Type hints may be forward references, so they are read after the module has loaded.
        setattr(
            function, _ATTRIBUTE, [*getattr(function, _ATTRIBUTE, ()), (describe_skill, options)]
        )
        return function

    return register_function


def _build_handler(
    function: Callable[..., Any], describe_skill: DescribeSkill, options: RuntimeOptions
) -> Handler:
    try:
        manifest, signature = describe_skill(function)
    except Exception as error:  # Reading type hints runs the author's code.
        reason = (
            join_problems(error.problems)
            if isinstance(error, validation.FieldValidationError)
            else str(error)
        )
        raise SkillwayError(
            Code.INVALID_MANIFEST,
            f"{function.__name__} cannot be a skill: {reason}",
            "Correct the function and try again.",
        ) from error
    module_globals = inspect.unwrap(function).__globals__.values()
    resources = tuple(member for member in module_globals if isinstance(member, Resource))
    return Handler(
        manifest=manifest,
        function=function,
        signature=signature,
        runtime_options=options,
        resources=resources,
    )
