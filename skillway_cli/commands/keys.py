"""The commands `keys create`, `keys revoke`, `keys list` and `audit`."""

from typing import Annotated

from skillway_cli import output
from skillway_cli.options import Expires, Json, RegistryOptions, parse_duration_seconds
from skillway_cli.parameters import Argument, Option
from skillway_common.api_keys import ROLES, generate_api_key, hash_secret

KeyName = Annotated[str, Argument(help="The key's name, which skills see as the client.")]


def create_key(
    name: KeyName,
    options: RegistryOptions,
    scope: Annotated[list[str] | None, Option(help="A caller's scope; may end in *.")] = None,
    role: Annotated[
        list[str] | None, Option(help=f"{', '.join(ROLES)}; by default caller.")
    ] = None,
    prefix: Annotated[
        list[str] | None, Option(help="A skill name prefix that a publisher or executor may use.")
    ] = None,
    group: Annotated[list[str] | None, Option(help="A group that rollouts can target.")] = None,
    tier: Annotated[
        str | None, Option(help="Selects the key's limits in the router's configuration.")
    ] = None,
    expires: Expires = None,
    json: Json = False,
) -> None:
    """Create an API key, and print it once. Repeat an option to pass several values."""
    from skillway.registry.v1.access_pb2 import CreateKeyRequest

    secret = generate_api_key()
    request = CreateKeyRequest(
        name=name,
        sha256=hash_secret(secret),
        roles=role or ["caller"],
        scopes=scope,
        prefixes=prefix,
        groups=group,
        tier=tier or "",
        expires_in_seconds=parse_duration_seconds(expires),
    )
    receipt = options.send_request(request).receipt
    if not json:
        output.print_text(secret)
    output.print_receipt(receipt, to_stderr=True, api_key=secret)


def revoke_key(name: KeyName, options: RegistryOptions, json: Json = False) -> None:
    """Revoke an API key."""
    from skillway.registry.v1.access_pb2 import RevokeKeyRequest

    output.print_receipt(options.send_request(RevokeKeyRequest(name=name)).receipt)


def list_keys(options: RegistryOptions, json: Json = False) -> None:
    """List the API keys."""
    from skillway.registry.v1.access_pb2 import ListKeysRequest

    response = output.convert_to_dict(options.send_request(ListKeysRequest()))
    if json:
        output.print_json(response)
    else:
        output.print_records(
            response["keys"], "name state roles scopes granted prefixes groups tier expires"
        )


def show_audit_log(
    options: RegistryOptions,
    limit: Annotated[int, Option(min=1, max=1000, help="The number of commits to show.")] = 20,
    before: Annotated[
        int, Option(min=0, max=10**15, help="Only commits before this revision.")
    ] = 0,
    json: Json = False,
) -> None:
    """Show the audit trail, newest first."""
    from skillway.registry.v1.access_pb2 import ListAuditRequest

    response = output.convert_to_dict(
        options.send_request(ListAuditRequest(before=before, limit=limit))
    )
    if json:
        output.print_json(response)
    else:
        rows = [entry | change for entry in response["entries"] for change in entry["changes"]]
        output.print_records(rows, "revision at actor subject action")
