"""The commands `list`, `show`, `status` and `export`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from skillway import Client
from skillway.clients.settings import write_private_file
from skillway.errors import Code, SkillwayError, truncate_text
from skillway_cli import output
from skillway_cli.options import Json, RegistryOptions, Router
from skillway_cli.parameters import Argument, Option
from skillway_common.decisions import Usage, format_age

type UsageByVersion = dict[tuple[str, str], Usage]


def list_skills(
    options: RegistryOptions,
    prefix: Annotated[str, Argument(help="Only skills with this name prefix.")] = "",
    router: Router = None,
    json: Json = False,
) -> None:
    """List the published skills and their versions, with usage in the last day."""
    messages = options.run_with_registry(lambda registry: registry.list_skills(prefix))
    versions = [output.convert_to_dict(message) for message in messages]
    usage = _fetch_usage(options, router, prefix) if versions else None
    for version in versions:
        version |= _pop_usage_fields(version, usage)
    if json:
        output.print_json({"skills": versions})
    elif versions:
        _print_versions(versions)
    else:
        output.print_text("No skills. Publish some with `skillway push PATH --activate`.")


def show_skill(
    skill: Annotated[str, Argument(metavar="NAME[@VERSION]")],
    options: RegistryOptions,
    json: Json = False,
) -> None:
    """Show a skill's manifest and its versions."""
    from skillway.registry.v1.registry_pb2 import GetManifestRequest

    name, _, version = skill.partition("@")
    response = output.convert_to_dict(
        options.send_request(GetManifestRequest(name=name, version=version))
    )
    if json:
        output.print_json(response)
    else:
        output.print_json(response["manifest"])
        _print_versions(response["versions"])


def show_status(options: RegistryOptions, json: Json = False) -> None:
    """Show each router's synchronization state, and the executors."""
    from skillway.registry.v1.registry_pb2 import GetStatusRequest

    response = output.convert_to_dict(options.send_request(GetStatusRequest()))
    if json:
        output.print_json(response)
        return
    output.print_text(
        "Revision {revision}, epoch {epoch}. Skills: {skills}. Emergency: {emergency}.".format_map(
            response
        )
    )
    routers = [
        router | {"router": router["id"], "state": router["state"].replace("nack", "NACK")}
        for router in response["routers"]
    ]
    output.print_records(routers, "router state revision rejection")
    output.print_records(
        [executor | {"executor": executor["id"]} for executor in response["executors"]],
        "executor address skills draining",
    )


def export_registry(
    options: RegistryOptions,
    output_file: Annotated[
        Path | None,
        Option(
            "--out",
            envvar="SKILLWAY_OUT",
            help="A .json file to write; by default, standard output.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Export the entire registry, with its audit trail, for `push` to restore."""
    from skillway.manifest.loader import MAX_FILE_BYTES
    from skillway.manifest.model import STATE_KEY
    from skillway.registry.v1.registry_pb2 import ExportRequest

    documents = [
        text for page in options.send_request(ExportRequest()) for text in page.documents_json
    ]
    text = ("[\n" + ",\n".join(documents) + "\n]\n").encode()
    if output_file:
        write_private_file(output_file, text)
    else:
        sys.stdout.buffer.write(text)
    if not documents or "end" not in msgspec.json.decode(documents[-1]).get(STATE_KEY, {}):
        output.print_text(
            "warning: this registry runs an earlier release, whose export has no audit trail "
            "and no emergency switch.",
            to_stderr=True,
        )
    if len(text) > MAX_FILE_BYTES:
        raise SkillwayError(
            Code.TOO_LARGE,
            f"The export was written, but it has {len(text) >> 20} MiB, "
            f"and `push` restores at most {MAX_FILE_BYTES >> 20} MiB.",
            "Back up the store itself, with `etcdctl snapshot save` or a copy of registry.db.",
        )


def _fetch_usage(
    options: RegistryOptions, router: str | None, prefix: str
) -> UsageByVersion | None:
    """Return the usage of the skills under `prefix`, or None if no router is available."""
    try:
        url_and_key = options.locate_router(router)
    except SkillwayError:
        return None
    try:
        with Client(*url_and_key, retries=0) as client:
            records = client.request("GET", f"/v1/usage?{urlencode({'prefix': prefix})}")["usage"]
    except SkillwayError as error:
        output.print_text(f"Usage is omitted. {error.message}", to_stderr=True)
        return None
    return {(usage.skill, usage.version): usage for usage in msgspec.convert(records, list[Usage])}


def _pop_usage_fields(version: dict[str, Any], usage: UsageByVersion | None) -> dict[str, Any]:
    """Remove the entries of `version` from `usage`, and return their totals.

    Calls rejected before version selection count toward the version with the most traffic.
    """
    if usage is None:
        return dict.fromkeys(("matches", "errors", "last_used"))
    name = version["name"]
    version_keys = [version["version"], *([""] if version["percent"] >= 50 else [])]
    total = Usage.sum_by_skill(usage.pop((name, key), Usage(name, "")) for key in version_keys)[
        name
    ]
    last_used = (
        datetime.fromtimestamp(int(total.last_used), UTC).isoformat() if total.last_used else None
    )
    return {"matches": total.matches, "errors": total.errors, "last_used": last_used}


def _print_versions(versions: list[dict[str, Any]]) -> None:
    for version in versions:
        if version["state"] == "active" and (version["percent"] < 100 or version["groups"]):
            version["state"] = " ".join([f"active {version['percent']}%", *version["groups"]])
        if version["awaited"]:
            version["state"] += ", awaited"
        version["name"] = version["called"]
        version["executors"] = version["instances"] or ""
        version["override"] = (
            version["override"] and msgspec.json.encode(version["override"]).decode()
        )
        version["description"] = truncate_text(version["description"], 60)
        version["last_used"] = version.get("last_used") and format_age(
            datetime.fromisoformat(version["last_used"]).timestamp()
        )
        version |= {
            name: version.get(name) is not None and str(version[name])
            for name in ("matches", "errors")
        }
    columns = "name version state effect executors matches errors last_used override successor"
    output.print_records(versions, f"{columns} description")
