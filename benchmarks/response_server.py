"""An upstream with large responses of each kind, for timing how a router decodes them.

python -m benchmarks.response_server PORT MEGABYTES
"""

import random
import sys
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from benchmarks.baselines import ORDER

ROWS_PER_MEGABYTE = 3300


def make_app(megabytes: int) -> web.Application:
    rows = [{"id": index, "comment": "x" * 275} for index in range(ROWS_PER_MEGABYTE * megabytes)]
    tool_result = msgspec.json.encode({"content": [], "structuredContent": {"rows": rows}})

    def make_handler(
        body: bytes, content_type: str
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def send_body(_: web.Request) -> web.Response:
            headers = {"Link": "</?page=2>; rel=next"}
            return web.Response(body=body, content_type=content_type, headers=headers)

        return send_body

    async def handle_mcp_message(request: web.Request) -> web.Response:
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        response = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] == "initialize":
            response["result"] = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        elif message["method"] == "tools/call":
            is_small = message["params"]["name"] == "small"
            response["result"] = (
                {"content": [], "structuredContent": ORDER}
                if is_small
                else msgspec.Raw(tool_result)
            )
        else:
            response["error"] = {"code": -32601, "message": "Method not found"}
        event = b"data: %s\n\n" % msgspec.json.encode(response)
        return web.Response(body=event, content_type="text/event-stream")

    app = web.Application()
    app.router.add_get("/image", make_handler(random.randbytes(megabytes * 10**6), "image/png"))
    app.router.add_get("/list", make_handler(msgspec.json.encode(rows), "application/json"))
    lines = msgspec.json.Encoder().encode_lines(rows)
    app.router.add_get("/lines", make_handler(lines, "application/x-ndjson"))
    app.router.add_post("/mcp", handle_mcp_message)
    return app


if __name__ == "__main__":
    web.run_app(make_app(int(sys.argv[2])), host="127.0.0.1", port=int(sys.argv[1]), print=None)
