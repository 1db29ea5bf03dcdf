"""The `demo` command."""

from pathlib import Path
from typing import Annotated

from skillway_cli.options import KeywordsOnly, Port
from skillway_cli.parameters import Option


def run_demo(
    port: Port = 0,
    data_dir: Annotated[
        Path | None, Option(help="The data directory; by default a temporary directory.")
    ] = None,
    keywords_only: KeywordsOnly = False,
) -> None:
    """Run the example shop, and route sample sentences through it."""
    from skillway_cli.runner import run_until_stopped
    from skillway_cli.up.shop import run_demo_requests, run_shop

    run_until_stopped("demo", run_shop(data_dir, port, keywords_only), run_demo_requests)
