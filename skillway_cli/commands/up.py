"""The `up` command."""

from typing import Annotated

from click import BadParameter

from skillway.clients.settings import ClientFile, get_default_data_dir
from skillway_cli import output
from skillway_cli.commands.services import ROUTER_PORT
from skillway_cli.options import ClickHouse, Config, DataDir, Etcd, KeywordsOnly, Port, Redis
from skillway_cli.parameters import Argument, Option


def run_local_stack(
    modules: Annotated[
        list[str] | None, Argument(help="Python modules whose skills to publish and serve.")
    ] = None,
    reload: Annotated[
        bool, Option("--reload", help="Publish each edit as a development pre-release.")
    ] = False,
    data_dir: DataDir = None,
    port: Port = ROUTER_PORT,
    etcd: Etcd = None,
    redis: Redis = None,
    clickhouse: ClickHouse = None,
    config: Config = None,
    keywords_only: KeywordsOnly = False,
) -> None:
    """Run all services on this machine, on loopback."""
    from skillway_cli.runner import run_until_stopped
    from skillway_cli.up.stack import StackConfig, run_stack

    if reload and not modules:
        raise BadParameter("--reload requires a module")
    settings = {
        "ETCD": etcd,
        "REDIS": redis,
        "CONFIG": config,
        "KEYWORDS_ONLY": keywords_only,
        "CLICKHOUSE": clickhouse,
    }
    stack_config = StackConfig(
        data_dir=data_dir or get_default_data_dir(),
        port=port,
        modules=modules or (),
        reload=reload,
        environment={f"SKILLWAY_{name}": str(value) for name, value in settings.items() if value},
    )

    async def print_addresses(client: ClientFile) -> bool:
        output.print_text(
            f"Skillway is up at {client.router}, with its registry at {client.registry}.\n"
            f"The console is at {client.console}.\n"
            f"The admin's key is in {stack_config.data_dir / 'client.json'}. Ctrl-C stops it."
        )
        return True

    run_until_stopped("up", run_stack(stack_config), print_addresses)
