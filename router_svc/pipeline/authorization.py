"""The first stage: finds the skill that the caller may access, and the call's invocation id."""

from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from router_svc.catalog import sensitive, versions, visibility
from router_svc.catalog.argument_aliases import ArgumentAliases
from router_svc.catalog.snapshot import Skill
from router_svc.pipeline.calls import AuthorizedCall, Call
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.request import CallRequest
from skillway.caller import derive_private_id
from skillway.errors import Problem, SkillwayError
from skillway.manifest.model import KEY_ARGUMENT
from skillway.untrusted_text import has_markers, remove_markers


class AliasedCall(AuthorizedCall, frozen=True, kw_only=True):
    """A call to a version with argument aliases. Its `request` has the original names."""

    aliases: ArgumentAliases
    sent_arguments: dict[str, Any]
    prefers_aliases: bool
    """Whether the caller follows a tool definition, and so knows the aliases."""

    def rename_problem(self, problem: Problem) -> Problem:
        """Return `problem` with the names that the caller sent, or would send."""
        path = self.aliases.get_sent_path(problem.path, self.sent_arguments, self.prefers_aliases)
        return replace(problem, path=path)


def authorize_call(call: Call) -> AuthorizedCall:
    context = call.context
    request = call.request
    # A model copies fenced text from a result. Remove the markers before any argument check.
    if request.arguments and not call.parent and has_markers(request.arguments):
        request = replace(request, arguments=remove_markers(request.arguments))
    catalog = context.snapshot.catalog
    name = catalog.resolve_alias(call.name)
    _record_call(context, catalog.skills.get(name.partition("@")[0]), request)
    skill = visibility.find_skill(catalog, context.key, name)
    if KEY_ARGUMENT in request.arguments:
        request = _extract_idempotency_key(context, name, request)
    repeatable_id = call.repeatable_id
    if repeatable_id is None and request.idempotency_key:
        repeatable_id = derive_private_id(context.caller, request.idempotency_key)
    if repeatable_id and request.key_for_writes and _is_synchronous_read(skill, request):
        repeatable_id = None
    authorized_call = AuthorizedCall(
        context,
        name,
        request,
        repeatable_id,
        call.intent,
        call.parent,
        call.is_precondition,
        skill=skill,
    )
    if skill.newest_argument_aliases:
        return _restore_argument_names(authorized_call, skill.newest_argument_aliases, call.name)
    return authorized_call


def _restore_argument_names(
    call: AuthorizedCall, newest_aliases: ArgumentAliases, sent_name: str
) -> AuthorizedCall:
    """Replace aliases, so that the fingerprint, the checks and the log see the original names."""
    context = call.context
    aliases: ArgumentAliases | None = newest_aliases
    with suppress(SkillwayError):  # A repeat may arrive after its version was retired.
        aliases = versions.select_version(
            context.snapshot.catalog, call.name, call.request.version, context.key, context.caller
        ).argument_aliases
    if aliases is None:
        _record_call(context, call.skill, call.request, has_aliases=False)
        return call
    sent_arguments = call.request.arguments
    request = replace(call.request, arguments=aliases.restore_names(sent_arguments))
    _record_call(context, call.skill, request, has_aliases=False)
    return AliasedCall(
        **asdict(replace(call, request=request)),
        aliases=aliases,
        sent_arguments=sent_arguments,
        prefers_aliases=sent_name != call.name or sent_arguments != request.arguments,
    )


def _record_call(
    context: RequestContext, skill: Skill | None, request: CallRequest, has_aliases: bool = True
) -> None:
    """Record the call. `has_aliases` is whether `request` may still contain argument aliases."""
    if skill is None:
        context.decision.record_call(None, request.arguments, is_sensitive=None)
        return
    # Before validation, a sensitive value may be under any argument name.
    is_sensitive = (
        skill.has_sensitive_release
        # An alias may hide a name, such as 密码, by which the log would recognize a secret.
        or (has_aliases and skill.newest_argument_aliases is not None)
        or sensitive.get_sensitive_paths(context.snapshot.catalog, skill) is not None
    )
    context.decision.record_call(skill.record.name, request.arguments, is_sensitive=is_sensitive)


def _extract_idempotency_key(
    context: RequestContext, name: str, request: CallRequest
) -> CallRequest:
    """Move the key out of a tool's arguments, unless the skill has an argument of that name."""
    with suppress(SkillwayError):  # A repeat may arrive after its version was retired.
        version = versions.select_version(
            context.snapshot.catalog, name, request.version, context.key, context.caller
        )
        if KEY_ARGUMENT in version.manifest.properties:
            return request
    arguments = dict(request.arguments)
    idempotency_key = arguments.pop(KEY_ARGUMENT)
    if idempotency_key and (request.key_for_writes or not request.idempotency_key):
        return replace(request, arguments=arguments, idempotency_key=str(idempotency_key))
    return replace(request, arguments=arguments)


def _is_synchronous_read(skill: Skill, request: CallRequest) -> bool:
    """Return whether no version of `skill` could make the call a write or a job."""
    return not request.asynchronous and all(
        version.effect == "read" and not version.manifest.policy.asynchronous
        for version in skill.versions.values()
    )
