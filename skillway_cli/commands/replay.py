"""The `replay` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from click.exceptions import Exit

from skillway import json_codec
from skillway.errors import truncate_text
from skillway_cli import output
from skillway_cli.log_filters import Filters, LogOptions
from skillway_cli.options import Json
from skillway_cli.parameters import Argument, Option
from skillway_common.clients import decision_log as log_client
from skillway_common.decisions import MAX_REPLAYED_DECISIONS, DecisionFilter

if TYPE_CHECKING:
    from router_svc.catalog.snapshot import Catalog


def run_replay(
    options: LogOptions,
    filters: Filters,
    paths: Annotated[
        list[str] | None, Argument(help="A candidate push: manifests, modules and routes.")
    ] = None,
    limit: Annotated[
        int,
        Option(
            min=1, max=MAX_REPLAYED_DECISIONS, help="The maximum number of decisions to replay."
        ),
    ] = 1000,
    with_config: Annotated[
        Path | None,
        Option(help="Route locally, with the model and settings of this router configuration."),
    ] = None,
    check: Annotated[bool, Option("--check", help="Exit 1 if anything would change.")] = False,
    json: Json = False,
) -> None:
    """Reroute logged sentences without calling skills, and show what would change."""
    selection = filters.build_selection(kind="route")
    proposal: dict[str, Any] = {}
    if paths:
        from skillway_cli.manifest_loader import load_sources

        lint_result = load_sources(paths)
        proposal = {"manifests": lint_result.get_valid_manifests(), "routes": lint_result.routes}
    if with_config:
        report = _replay_locally(
            options, selection, limit=limit, proposal=proposal, config_file=with_config
        )
    else:
        body = proposal | {"select": selection, "limit": limit}
        report = options.run_with_router(lambda client: client.request("POST", "/v1/replay", body))
    if json:
        output.print_json(report)
    else:
        _print_report(report)
    raise Exit(1 if check and report["changes"] else 0)


def _replay_locally(
    options: LogOptions,
    selection: DecisionFilter,
    *,
    limit: int,
    proposal: dict[str, Any],
    config_file: Path,
) -> Any:
    """Replay the decisions in this process, with the router configuration in `config_file`.

    A router never loads a model that a request names, so it cannot replay with another model.
    """
    import asyncio

    from router_svc import config
    from router_svc.evaluation.regressions import Proposal
    from router_svc.evaluation.replay import replay_decisions
    from router_svc.routing.arguments.models import ArgumentModels
    from router_svc.routing.embeddings import open_search

    settings = config.load_config(config_file)
    page = options.run_with_router(lambda client: log_client.fetch_newest(client, selection, limit))
    catalog = Proposal(**proposal).apply_to_catalog(_fetch_catalog(options))

    async def replay_page() -> object:
        async with open_search(settings) as search:
            models = ArgumentModels(search.vectors)
            return await replay_decisions(catalog, page.decisions, search, models, settings)

    return json_codec.decode_exact(json_codec.encode(asyncio.run(replay_page())))


def _fetch_catalog(options: LogOptions) -> Catalog:
    from router_svc.catalog.snapshot import Catalog
    from skillway.json_codec import compute_digest
    from skillway.manifest.model import STATE_KEY
    from skillway.registry.v1.registry_pb2 import ExportRequest
    from skillway_common.resources import MANIFEST_PREFIX, SKILL_PREFIX

    resources = {}
    for page in options.send_request(ExportRequest(skills_only=True)):
        for text in map(str.encode, page.documents_json):
            state = msgspec.json.decode(text).get(STATE_KEY)
            if state is None:
                resources[MANIFEST_PREFIX + compute_digest(text)] = text
            elif state.get("skill"):
                skill = state["skill"]
                resources[SKILL_PREFIX + skill["name"]] = json_codec.encode(skill)
    return Catalog().apply_changes(resources)


def _print_report(report: dict[str, Any]) -> None:
    def format_outcome(result: dict[str, Any], other_result: dict[str, Any]) -> str:
        has_different_arguments = (
            result["skill"] == other_result["skill"]
            and result["arguments"] != other_result["arguments"]
        )
        arguments = (
            truncate_text(json_codec.encode(result["arguments"]).decode(), 40)
            if has_different_arguments
            else ""
        )
        return f"{result['outcome']} {result['skill'] or ''} {arguments}"

    rows = [
        change
        | {"text": truncate_text(change["text"], 60)}
        | {"was": format_outcome(change["before"], change["after"])}
        | {"would_be": format_outcome(change["after"], change["before"])}
        for change in report["changes"]
    ]
    output.print_records(rows, "id text was would_be")
    summary = f"{len(rows)} of {report['replayed']} sentences would change."
    skipped_note = f" {report['skipped']} were skipped: replies, repeats, or not fully logged."
    output.print_text(summary + (skipped_note if report["skipped"] else ""))
