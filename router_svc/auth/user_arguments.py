"""Stops a caller from passing another user's id as an argument."""

from typing import Any

from router_svc.catalog.snapshot import Version
from skillway.caller import Caller
from skillway.errors import Code, Problem, SkillwayError
from skillway.manifest.user_arguments import find_other_user
from skillway.messages import Message
from skillway_common.api_keys import ACT_FOR_USERS, Key


def check_user_arguments(
    version: Version, arguments: dict[str, Any], key: Key, caller: Caller
) -> None:
    """Raise FORBIDDEN if an unbound argument such as `userId` identifies another user."""
    manifest = version.manifest
    is_end_user = caller.subject != caller.client
    if manifest.policy.any_user or (not is_end_user and ACT_FOR_USERS in key.scopes):
        return
    if manifest.bindings:
        arguments = {
            name: value for name, value in arguments.items() if name not in manifest.bindings
        }
    path = find_other_user(
        arguments, caller.subject, is_end_user=is_end_user, is_recursive=version.has_user_arguments
    )
    if path:
        raise SkillwayError(
            Code.FORBIDDEN,
            Message("auth.other_user", field=Problem(path, "").field),
            Message("auth.other_user_next_step"),
        )
