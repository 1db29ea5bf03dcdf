"""Converts an MCP server's failures into gateway errors, with its text bounded and fenced."""

from typing import Any

from skillway import json_codec
from skillway.errors import Code, SkillError, SkillwayError
from skillway.messages import Message
from skillway.untrusted_text import quote_upstream_text
from skillway_common.mcp import protocol
from skillway_common.mcp.protocol import JsonObject, Reply
from skillway_common.server.message_batcher import MAX_RESULT_BYTES

_REJECTION_CODES = (
    protocol.PARSE_ERROR,
    protocol.INVALID_REQUEST,
    protocol.METHOD_NOT_FOUND,
    protocol.HEADER_MISMATCH,
    protocol.MISSING_CLIENT_CAPABILITY,
    protocol.UNSUPPORTED_PROTOCOL_VERSION,
)
"""The codes with which a server rejects a request before it runs the tool.

INVALID_PARAMS is not one, because the TypeScript SDK also returns it for a tool's invalid result.
"""


class ServerError(SkillError):
    """A failure that the server reported."""

    def __init__(self, message: str, rpc_code: object = None) -> None:
        super().__init__(message)
        self.rpc_code = rpc_code

    @property
    def is_rejection(self) -> bool:
        return self.rpc_code in _REJECTION_CODES


class NoResultError(SkillwayError):
    """The server may have run the tool, but returned neither its result nor its error."""


def convert_rpc_error(error: JsonObject) -> ServerError:
    code = error.get("code")
    reason = quote_value(error.get("message")) or Message(
        "mcp_server.error_code", code=code if isinstance(code, int) else quote_value(code)
    )
    message = Message("mcp_server.refused", reason=reason)
    return ServerError(append_details(message, error.get("data")), code)


def convert_failed_reply(reply: Reply) -> SkillwayError:
    """Return the error for a `reply` that has no result."""
    if reply.error:
        return convert_rpc_error(reply.error)
    return reply.http_error or make_no_result_error()


def make_no_result_error() -> NoResultError:
    return NoResultError(Code.SKILL_FAILED, Message("mcp_server.no_result"))


def make_too_large_error() -> SkillwayError:
    message = Message("mcp_server.response_too_large", max_mebibytes=MAX_RESULT_BYTES >> 20)
    return SkillwayError(Code.INVALID_RESULT, message)


def make_input_required_error(input_requests: Any) -> ServerError:
    """Return the error for `input_requests`, which quotes the message or method of each."""
    questions = []
    for request in input_requests.values() if isinstance(input_requests, dict) else ():
        match request:
            case {"params": {"message": str(question)}} | {"method": str(question)}:
                questions.append(question)
    return ServerError(append_details(Message("mcp_server.input_required"), " ".join(questions)))


def append_details(message: str, details: Any) -> str:
    quoted = quote_value(details)
    return (
        Message("mcp_server.with_details", message=message, details=quoted) if quoted else message
    )


def quote_value(value: Any) -> str:
    """Return the server's JSON `value` bounded and fenced, or "" if it is empty."""
    if value in (None, {}, []):
        return ""
    text = value if isinstance(value, str) else json_codec.encode(value).decode()
    return quote_upstream_text(text)
