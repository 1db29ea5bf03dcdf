"""The stage that selects a call's version and deadline, and validates its arguments."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jsonschema_rs import ValidationErrorKind as Kind
from msgspec.structs import replace

from router_svc.auth.user_arguments import check_user_arguments
from router_svc.catalog import sensitive, versions
from router_svc.catalog.snapshot import Version
from router_svc.invocations.records import Invocation
from router_svc.pipeline.authorization import AliasedCall
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import AuthorizedCall, ResolvedCall
from router_svc.pipeline.policy import CallHandler
from router_svc.pipeline.request import CallRequest, min_optional
from router_svc.resilience.statistics import VersionStatistics
from skillway import json_codec
from skillway.errors import Code, Problem, SkillwayError
from skillway.json_numbers import convert_for_validation
from skillway.manifest.defaults import remove_invalid_nulls
from skillway.manifest.model import is_less_severe
from skillway.messages import Message
from skillway_common.resources import Override

DEFAULT_TIMEOUT_MS = 10_000

_NO_OVERRIDE = Override()


class VersionPlan(NamedTuple):
    """The parts of the pipeline that are chosen once for a version. It must not refer to that."""

    backend: Backend
    statistics: VersionStatistics
    handler: CallHandler
    """The enabled policies, followed by the claim and the backend."""


def resolve_and_validate(
    call: AuthorizedCall,
    previous_record: Invocation | None,
    get_plan: Callable[[Version], VersionPlan],
    job_timeout_ms: int,
) -> tuple[ResolvedCall, CallHandler]:
    """Return the resolved call, and the handler that runs the remaining stages for its version."""
    context = call.context
    request = _pin_resumed_version(call, previous_record) if previous_record else call.request
    version = versions.select_version(
        context.snapshot.catalog, call.name, request.version, context.key, context.caller
    )
    context.decision.record_manifest(version.manifest)
    if call.parent or previous_record:
        _check_effect(call, version, previous_record)
    arguments = _bind_arguments(call, version)
    if call.is_precondition and (version.effect != "read" or version.manifest.policy.precondition):
        # A precondition must change nothing, and must not lead to another, which could loop.
        raise SkillwayError(Code.SKILL_FAILED, Message("precondition.not_plain_read"))

    override = _NO_OVERRIDE
    if call.skill.record.overrides:
        override = call.skill.record.get_override(version.number, context.received_at)
    is_asynchronous = request.asynchronous or version.manifest.policy.asynchronous
    default_timeout_ms = job_timeout_ms if is_asynchronous else DEFAULT_TIMEOUT_MS
    skill_timeout_ms = override.timeout_ms or version.timeout_ms
    requested_timeout_ms = request.deadline_ms
    if call.parent:
        requested_timeout_ms = int((call.parent.deadline - context.started_at) * 1000) or -1
    timeout_ms = min_optional(requested_timeout_ms, skill_timeout_ms) or default_timeout_ms

    plan = get_plan(version)
    resolved_call = ResolvedCall(
        context,
        call.name,
        request,
        call.repeatable_id,
        call.intent,
        call.parent,
        call.is_precondition,
        skill=call.skill,
        version=version,
        backend=plan.backend,
        statistics=plan.statistics,
        override=override,
        arguments=arguments,
        deadline=context.started_at + timeout_ms / 1000,
        is_deadline_shortened=timeout_ms < (skill_timeout_ms or default_timeout_ms),
        is_job=bool(is_asynchronous) and not call.is_child,
        previous_record=previous_record,
    )
    return resolved_call, plan.handler


def _pin_resumed_version(call: AuthorizedCall, previous_record: Invocation) -> CallRequest:
    """Return a request for the version of a resumable earlier run, while that version is served."""
    release = call.skill.record.releases.get(previous_record.version)
    if previous_record.is_resumable and release and release.state in ("active", "deprecated"):
        return replace(call.request, version=previous_record.version)
    return call.request


def _check_effect(
    call: AuthorizedCall, version: Version, previous_record: Invocation | None
) -> None:
    """Reject a version whose effect is stronger than that of the parent or of the earlier run."""
    if call.parent and is_less_severe(call.parent.effect, version.effect):
        message = Message(
            "child_call.stronger_effect", parent_effect=call.parent.effect, effect=version.effect
        )
        raise SkillwayError(Code.REFUSED, message)
    if previous_record and previous_record.is_read and version.effect != "read":
        raise SkillwayError(Code.CONFLICT, Message("invocation.no_longer_read", skill=version.name))


def _bind_arguments(call: AuthorizedCall, version: Version) -> dict[str, Any]:
    """Return the arguments with defaults and bindings, or raise INVALID_PARAMETER."""
    context = call.context
    check_user_arguments(version, call.request.arguments, context.key, context.caller)
    arguments = version.bind_arguments(call.request.arguments, context.caller)
    problems = version.find_argument_problems(arguments)
    if problems:
        valid_arguments = _bind_without_nulls(call, version, arguments)
        if valid_arguments is None:
            if isinstance(call, AliasedCall):
                problems = [call.rename_problem(problem) for problem in problems]
            raise version.build_argument_error(problems, call.name)
        arguments = valid_arguments
    if call.skill.has_sensitive_release and arguments.keys() <= version.manifest.properties.keys():
        sensitive_paths = sensitive.get_sensitive_paths(context.snapshot.catalog, call.skill)
        context.decision.record_validated_paths(sensitive_paths)
    return arguments


def _bind_without_nulls(
    call: AuthorizedCall, version: Version, invalid_arguments: dict[str, Any]
) -> dict[str, Any] | None:
    """Bind the arguments without their invalid nulls. Return None if they are still invalid.

    A model in strict mode sends null for every argument that it would omit.
    """
    provided = call.request.arguments
    if b"null" not in json_codec.encode(provided):
        return None
    problems = list(_iter_invalid_fields(version, invalid_arguments))
    if not all(problem.path for problem in problems):
        # A union at the root reports no path for the arguments that only its branches declare.
        branch_names = provided.keys() - version.manifest.properties.keys()
        problems += [Problem((name,), "") for name in branch_names]
    arguments = version.bind_arguments(
        remove_invalid_nulls(provided, problems), call.context.caller
    )
    return None if version.find_argument_problems(arguments) else arguments


def _iter_invalid_fields(version: Version, arguments: dict[str, Any]) -> Iterator[Problem]:
    """Yield every problem without its message. `find_argument_problems` returns only the first."""
    for error in version.input_validator.iter_errors(convert_for_validation(arguments)):
        match error.kind:
            case Kind.AdditionalProperties(names) | Kind.UnevaluatedProperties(names):
                yield from (Problem((*error.instance_path, name), "") for name in names)
            case Kind.Required(name):
                yield Problem((*error.instance_path, name), "")
            case _:
                yield Problem(tuple(error.instance_path), "")
