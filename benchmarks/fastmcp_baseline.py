"""Serves an upstream through FastMCP at its fastest: stateless, JSON, and no authentication.

It runs in its own environment. The arguments are a port, the upstream's URL and the tool count.
"""

import os
import sys

os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}

import httpx2
import uvicorn
from fastmcp import FastMCP  # type: ignore[import-not-found]

port = int(sys.argv[1])
upstream_url = sys.argv[2]
tool_count = int(sys.argv[3])
parameter = {"name": "order_id", "in": "path", "required": True, "schema": {"type": "string"}}
paths = {
    f"/{index}/{{order_id}}": {
        "get": {
            "operationId": f"listed_{index}",
            "summary": "Returns an order.",
            "parameters": [parameter],
            "responses": {"200": {"description": "An order."}},
        }
    }
    for index in range(tool_count)
}
document = {"openapi": "3.1.0", "info": {"title": "Orders", "version": "1"}, "paths": paths}
server = FastMCP.from_openapi(document, httpx2.AsyncClient(base_url=upstream_url, trust_env=False))
application = server.http_app(stateless_http=True, json_response=True)
uvicorn.run(application, port=port, log_level="error", access_log=False)
