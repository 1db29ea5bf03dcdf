"""The commands that change a version's state, traffic or limits."""

from collections.abc import Callable
from typing import Annotated, Any

from click import BadParameter

from skillway_cli import output
from skillway_cli.options import Expires, Json, RegistryOptions, parse_duration_seconds
from skillway_cli.parameters import Argument, Option
from skillway_cli.regressions import CaseOptions

ExactVersion = Annotated[str, Argument(metavar="NAME@VERSION")]
OptionalVersion = Annotated[str, Argument(metavar="NAME[@VERSION]")]


def activate_version(
    skill: ExactVersion, options: RegistryOptions, cases: CaseOptions, json: Json = False
) -> None:
    """Send all traffic to a version."""
    cases.check_version(options, _require_version(skill))
    _send_lifecycle_request(options, "ActivateRequest", _require_version(skill))


def build_retirement_command(event: str, summary: str) -> Callable[..., None]:
    def retire_version(
        skill: ExactVersion,
        options: RegistryOptions,
        successor: Annotated[
            str | None, Option(help="The replacement: NAME or NAME@VERSION.")
        ] = None,
        rename: Annotated[
            list[str] | None,
            Option(metavar="OLD=NEW", help="An argument's new name. Repeat for more."),
        ] = None,
        json: Json = False,
    ) -> None:
        renames = dict(pair.partition("=")[::2] for pair in rename or ())
        if not all([*renames, *renames.values()]):
            raise BadParameter("use the format OLD=NEW", param_hint="--rename")
        _send_lifecycle_request(
            options,
            "RetireRequest",
            _require_version(skill),
            event=event,
            successor=successor,
            renames=renames,
        )

    retire_version.__doc__ = summary
    return retire_version


def roll_out_version(
    skill: ExactVersion,
    options: RegistryOptions,
    cases: CaseOptions,
    percent: Annotated[
        int | None, Option(min=0, max=100, help="The percentage of callers; 100 ends the rollout.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(help="A key group that receives this version. Repeat for more.")
    ] = None,
    json: Json = False,
) -> None:
    """Send part of the traffic to a version, and the remainder to the active version."""
    if percent is None and not group:
        raise BadParameter("specify --percent, --group or both")
    if percent or group:
        cases.check_version(options, _require_version(skill))
    _send_lifecycle_request(
        options, "RolloutRequest", _require_version(skill), percent=percent, groups=group
    )


def roll_back_version(skill: OptionalVersion, options: RegistryOptions, json: Json = False) -> None:
    """Reactivate the previous version, or the specified version."""
    _send_lifecycle_request(options, "RollbackRequest", skill)


def override_limits(
    skill: OptionalVersion,
    options: RegistryOptions,
    timeout_ms: Annotated[
        int | None, Option(min=1, max=10**9, help="The call timeout in milliseconds.")
    ] = None,
    rate_limit: Annotated[float | None, Option(min=0.001, help="Calls per second.")] = None,
    max_output_characters: Annotated[
        int | None, Option(min=1, max=10**9, help="The maximum response length.")
    ] = None,
    expires: Expires = None,
    reason: Annotated[str | None, Option(help="The reason to record in the audit trail.")] = None,
    clear: Annotated[bool, Option("--clear", help="Remove the override.")] = False,
    json: Json = False,
) -> None:
    """Change a timeout or limit without a new version."""
    if clear == bool(timeout_ms or rate_limit or max_output_characters):
        raise BadParameter("specify either a value to override or --clear")
    _send_lifecycle_request(
        options,
        "OverrideRequest",
        skill,
        timeout_ms=timeout_ms,
        rate_limit=rate_limit,
        max_output_characters=max_output_characters,
        expires_in_seconds=parse_duration_seconds(expires),
        reason=reason,
    )


def _require_version(skill: str) -> str:
    if not all(skill.partition("@")):
        raise BadParameter("use the format NAME@VERSION; `skillway list` shows the versions")
    return skill


def _send_lifecycle_request(
    options: RegistryOptions, request_type_name: str, skill: str, **fields: Any
) -> None:
    from skillway.registry.v1 import lifecycle_pb2

    name, _, version = skill.partition("@")
    request = getattr(lifecycle_pb2, request_type_name)(name=name, version=version, **fields)
    output.print_receipt(options.send_request(request).receipt)
