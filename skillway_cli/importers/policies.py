"""Derives `policy.anyUser` and `policy.sensitive` from a manifest's schemas."""

from typing import Any

from skillway.manifest.model import Manifest
from skillway.manifest.user_arguments import get_user_arguments
from skillway_cli.importers.diagnostics import format_examples
from skillway_cli.importers.sensitive_paths import find_sensitive_paths

MAX_SENSITIVE_PATH_COUNT = 200


def derive_policy(manifest: Manifest) -> dict[str, Any]:
    """Return the `policy` keys that follow from the schemas of `manifest`."""
    policy: dict[str, Any] = {}
    if get_user_arguments(manifest.input_schema):
        policy["anyUser"] = True
    paths = find_sensitive_paths(manifest)
    if paths:
        policy["sensitive"] = paths if len(paths) <= MAX_SENSITIVE_PATH_COUNT else ["*"]
    return policy


def format_any_user_note(skill_names: list[str]) -> str:
    return (
        f"Review policy.anyUser, which lets a caller specify any user, in: "
        f"{format_examples(skill_names)}. Either bind the user argument to caller.subject under "
        "`bindings` and remove the flag, or retain the flag and restrict policy.authScope."
    )
