"""The `emergency` command."""

from typing import Annotated

from skillway import Client
from skillway_cli import output
from skillway_cli.options import Json, RegistryOptions, Router
from skillway_cli.parameters import Argument, Option


def set_emergency_mode(
    mode: Annotated[str, Argument(help="keywords, skill, handoff or off.")],
    options: RegistryOptions,
    skill: Annotated[
        str, Argument(help="In `skill` mode, the skill that receives every sentence.")
    ] = "",
    direct: Annotated[
        bool, Option("--direct", help="Switch only --router, without the registry.")
    ] = False,
    router: Router = None,
    json: Json = False,
) -> None:
    """Switch the routing mode of all routers immediately."""
    if direct:
        with Client(router, options.api_key, retries=0, data_dir=options.data_dir) as client:
            output.print_json(
                client.request("POST", "/v1/emergency", {"mode": mode, "skill": skill})
            )
    else:
        from skillway.registry.v1.lifecycle_pb2 import SetEmergencyRequest

        output.print_receipt(
            options.send_request(SetEmergencyRequest(mode=mode, skill=skill)).receipt
        )
