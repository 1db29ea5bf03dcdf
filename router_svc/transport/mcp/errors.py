"""Builds JSON-RPC error responses."""

from router_svc.transport.http.messages import HttpRequest, HttpResponse, make_json_response
from router_svc.transport.mcp import protocol
from router_svc.transport.mcp.protocol import ProtocolError
from router_svc.transport.mcp.requests import McpRequest
from router_svc.transport.mcp.results import render_failure
from router_svc.transport.result_encoder import JsonObject
from skillway.errors import Code, SkillwayError
from skillway.messages import translate_message
from skillway_common.mcp.protocol import INVALID_PARAMS, VERSION_HEADER

_NULL_ID_REVISIONS = ("2025-06-18", "2025-03-26")
"""An unreadable id is null in these, as in JSON-RPC. Later revisions omit it."""


def build_protocol_error_response(
    request: HttpRequest, request_id: object, error: ProtocolError, status: int
) -> HttpResponse:
    """`request_id` is None if the id could not be read."""
    message = translate_message(error.message, request.language)
    fields: JsonObject = {"code": error.code, "message": message}
    if error.data:
        fields["data"] = error.data
    body: JsonObject = {"jsonrpc": "2.0", "id": request_id, "error": fields}
    revision = request.headers.get(VERSION_HEADER, protocol.OLDEST_REVISION)
    if request_id is None and revision not in _NULL_ID_REVISIONS:
        del body["id"]
    return make_json_response(body, status)


def build_gateway_error_response(
    request: McpRequest, request_id: object, error: SkillwayError
) -> HttpResponse:
    """Report an `error` that is not a tool's result. `data` has it in the gateway's own format."""
    failure = render_failure(request, error)
    status = error.code.status
    if error.retryable:
        code = status  # The specification reserves no code for an overload or a rate limit.
    elif status >= 500:
        code = protocol.INTERNAL_ERROR
    else:
        code = INVALID_PARAMS
        status = status if error.code is Code.INVALID_REQUEST else 200
    fields = {"code": code, "message": f"{failure.message} {failure.next_step}", "data": failure}
    headers = {"Retry-After": str(failure.retry_after)} if error.retryable else None
    return make_json_response(
        {"jsonrpc": "2.0", "id": request_id, "error": fields}, status, headers
    )
