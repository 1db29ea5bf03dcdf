"""Serves `subscriptions/listen`. The gateway sends no notifications, so the stream ends at once."""

from router_svc.transport.http.messages import HttpResponse
from router_svc.transport.mcp import protocol
from router_svc.transport.mcp.requests import McpRequest
from skillway import json_codec
from skillway.messages import Message
from skillway_common.mcp.http_port import EVENT_STREAM_TYPE

_STREAM_HEADERS = {"Content-Type": EVENT_STREAM_TYPE, "X-Accel-Buffering": "no"}


def build_empty_subscription(request: McpRequest, request_id: object) -> HttpResponse:
    """Acknowledge none of the requested notifications, and close the subscription gracefully."""
    notifications = request.params.get("notifications")
    if not isinstance(notifications, dict):
        raise protocol.make_parameter_error("notifications", Message("type.object"))
    if notifications.get("taskIds") is not None:
        protocol.require_tasks(request.client)
    metadata = {protocol.SUBSCRIPTION_ID_KEY: request_id}
    acknowledgment = {
        "jsonrpc": "2.0",
        "method": "notifications/subscriptions/acknowledged",
        "params": {"_meta": metadata, "notifications": {}},
    }
    result = {"resultType": "complete", "_meta": protocol.RESULT_METADATA | metadata}
    response = {"jsonrpc": "2.0", "id": request_id, "result": result}
    events = (b"data: %b\n\n" % json_codec.encode(item) for item in (acknowledgment, response))
    return HttpResponse(b"".join(events), headers=_STREAM_HEADERS)
