"""`python -m skillway_shop HOST` serves the two REST services, on ports 8080 and 8081."""

import asyncio
import signal
import sys

from skillway_common.server.http import serve_http
from skillway_shop import orders, parcels


async def serve_apis(host: str) -> None:
    stop_event = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_event.set)
    async with (
        serve_http(orders.create_app(), host, 8080),
        serve_http(parcels.create_app(), host, 8081),
    ):
        await stop_event.wait()


asyncio.run(serve_apis(sys.argv[1]))
