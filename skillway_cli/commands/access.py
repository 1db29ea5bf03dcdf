"""The commands `access request`, `access list`, `access approve` and `access refuse`."""

from collections.abc import Callable
from typing import Annotated

from skillway_cli import output
from skillway_cli.options import Json, RegistryOptions
from skillway_cli.parameters import Argument, Option

Skill = Annotated[str, Argument(help="The skill's name.")]
Reason = Annotated[str, Option(help="A note for the skill's owner or the requester.")]


def request_access(
    skill: Skill,
    options: RegistryOptions,
    key: Annotated[str, Option(help="The name of the key that needs access, if not yours.")] = "",
    reason: Reason = "",
    json: Json = False,
) -> None:
    """Request a skill's scope from its owner."""
    from skillway.registry.v1.access_pb2 import RequestAccessRequest

    output.print_receipt(
        options.send_request(RequestAccessRequest(skill=skill, key=key, reason=reason)).receipt
    )


def list_requests(options: RegistryOptions, json: Json = False) -> None:
    """List your access requests, and those that you may approve."""
    from skillway.registry.v1.access_pb2 import ListAccessRequest

    response = output.convert_to_dict(options.send_request(ListAccessRequest()))
    if json:
        output.print_json(response)
    elif response["requests"]:
        output.print_records(
            response["requests"], "skill key state scope asked_by reason decided_by answer"
        )
    else:
        output.print_text("No requests. Create one with `skillway access request SKILL`.")


def build_decision_command(should_approve: bool, summary: str) -> Callable[..., None]:
    def decide_request(
        skill: Skill,
        key: Annotated[str, Argument(help="The name of the key that needs access.")],
        options: RegistryOptions,
        reason: Reason = "",
        json: Json = False,
    ) -> None:
        from skillway.registry.v1.access_pb2 import AnswerAccessRequest

        decision_request = AnswerAccessRequest(
            skill=skill, key=key, approve=should_approve, reason=reason
        )
        output.print_receipt(options.send_request(decision_request).receipt)

    decide_request.__doc__ = summary
    return decide_request
