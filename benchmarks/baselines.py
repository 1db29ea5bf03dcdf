"""The benchmarks' supporting processes: an upstream, a bare proxy and an executor's skills."""

import asyncio
import sys
from typing import Any, cast

import aiohttp
import msgspec
import uvloop
from aiohttp import web

from skillway import Context, skill

ORDER = {"order_id": "88120345", "status": "shipped", "note": "x" * 245}
BODY = msgspec.json.encode(ORDER)
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"


@skill("executor.read", version="1.0.0", effect="read", examples=["where is my parcel"])
async def read_order(order_id: str) -> dict[str, Any]:
    """Returns an order."""
    return ORDER


@skill("executor.nested", version="1.0.0", effect="read")
async def read_order_nested(ctx: Context, order_id: str) -> Any:
    """Returns an order from a nested call to `executor.read`."""
    return await ctx.call("executor.read", {"order_id": order_id})


@skill("executor.write", version="1.0.0", effect="write")
async def write_order(order_id: str) -> dict[str, Any]:
    """Returns an order, and stores an invocation record."""
    return ORDER


@skill("executor.large", version="1.0.0", effect="read", output={"maxOutputCharacters": 2**24})
async def list_orders(rows: int) -> dict[str, Any]:
    """Returns `rows` orders."""
    return {"orders": [ORDER] * rows}


class _Upstream(asyncio.Protocol):
    """Responds to each GET without parsing it, so that it is never the bottleneck."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._transport.write(_RESPONSE % (len(BODY), BODY) * data.count(b"\r\n\r\n"))


async def serve_upstream(port: str) -> None:
    await asyncio.get_running_loop().create_server(_Upstream, "127.0.0.1", int(port))
    await asyncio.Event().wait()


async def serve_proxy(port: str, upstream_url: str) -> None:
    """Forward every request to `upstream_url` with aiohttp alone, as a lower bound on cost."""
    async with aiohttp.ClientSession() as session:

        async def forward_request(request: web.Request) -> web.Response:
            await request.read()
            async with session.get(upstream_url) as response:
                return web.Response(body=await response.read(), content_type="application/json")

        app = web.Application()
        app.router.add_post("/", forward_request)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(port)).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(
        serve_upstream(sys.argv[2]) if sys.argv[1] == "upstream" else serve_proxy(*sys.argv[2:])
    )
