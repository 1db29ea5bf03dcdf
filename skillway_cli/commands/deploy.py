"""The commands `secrets` and `models`, which prepare a cluster and its image."""

from pathlib import Path
from typing import Annotated

import click

from skillway.errors import Code, SkillwayError
from skillway_cli import output
from skillway_cli.commands.services import EtcdOptions
from skillway_cli.options import ClickHouse, Redis
from skillway_cli.parameters import Argument, Option


def generate_secrets(
    directory: Annotated[
        Path, Argument(metavar="FOLDER", help="The overlay's `secrets` directory.")
    ],
    store: EtcdOptions,
    redis: Redis = None,
    clickhouse: ClickHouse = None,
    namespace: Annotated[
        str | None, Option(help="The Kubernetes namespace; initially `skillway`.")
    ] = None,
    registry_host: Annotated[
        list[str] | None,
        Option(help="A registry host name that pipelines use. Repeat for more."),
    ] = None,
    for_executor: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Only issue an executor certificate, into this directory."),
    ] = None,
) -> None:
    """Generate a cluster's keys and certificates, reusing existing files.

    With --etcd and --redis, generate them for the production overlay; otherwise, for the
    self-contained overlay.
    """
    from skillway_cli.cluster_secrets import SecretsDirectory

    if for_executor:
        SecretsDirectory(directory, namespace).issue_executor_certificate(for_executor)
        return output.print_text(f"The executor's certificate is in {for_executor}.")
    get_parameter_source = click.get_current_context().get_parameter_source
    external_settings = {
        name.upper(): value
        for name, value in (vars(store) | {"redis": redis, "clickhouse": clickhouse}).items()
        if value and get_parameter_source(name) is not click.ParameterSource.DEFAULT
    }
    SecretsDirectory(directory, namespace).generate_secrets(registry_host or (), external_settings)
    return output.print_text(
        f"The secrets are in {directory}. The admin's key is admin.key; store ca.key securely."
    )


def download_models() -> None:
    """Fetch and build the embedding models, so that a router needs no network to start."""
    import asyncio

    from router_svc.routing.retrieval.model_loader import load_encoder
    from skillway.manifest.model import EMBEDDING_MODELS
    from skillway_common.telemetry.logs import configure_logging

    configure_logging("models")
    encoder = asyncio.run(load_encoder())
    if not encoder or len(encoder.models) < len(EMBEDDING_MODELS):
        raise SkillwayError(
            Code.UNAVAILABLE, "A model could not be fetched.", "See the error above."
        )
    output.print_text("The models are ready.")
