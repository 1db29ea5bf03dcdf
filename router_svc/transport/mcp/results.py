"""Encodes typed results as the results of `tools/call`, and decodes the reply to an elicitation."""

from typing import Any

import msgspec

from router_svc.application.routing_types import InputRequired, RouteRequest
from router_svc.catalog.mcp_schemas import move_mistyped_fields
from router_svc.pipeline.results import Accepted, Completed
from router_svc.transport.http.messages import convert_input
from router_svc.transport.mcp.protocol import OLDEST_REVISION, make_parameter_error
from router_svc.transport.mcp.requests import McpRequest
from router_svc.transport.result_encoder import JsonObject
from skillway import json_codec
from skillway.errors import Failure, SkillwayError, truncate_text
from skillway.manifest.contract import split_content
from skillway.messages import Message

MAX_MALFORMED_BLOCK_CHARACTERS = 1000

_INPUT_REQUEST_KEY = "answer"


def build_tool_result(value: object, revision: str) -> JsonObject:
    structured_content, content_blocks = split_content(value)
    encoded = json_codec.encode(structured_content)
    content = [_build_text_block(encoded.decode())]
    if content_blocks:
        content += [_adapt_content_block(block, revision) for block in content_blocks]
    return {"content": content, "structuredContent": msgspec.Raw(encoded)}


def build_call_result(request: McpRequest, result: Completed | Accepted) -> JsonObject:
    """Return the tool result for a skill call, with content that matches the output schema."""
    value = request.create_encoder().encode_call_result(result)
    value = move_mistyped_fields(value, request.context.snapshot.catalog)
    return build_tool_result(value, request.client.revision)


def build_tool_error(request: McpRequest, error: SkillwayError) -> JsonObject:
    """Return a result without `structuredContent`, which would have to fit the output schema."""
    text = json_codec.encode({"error": render_failure(request, error)}).decode()
    return {"content": [_build_text_block(text)], "isError": True}


def render_failure(request: McpRequest, error: SkillwayError) -> Failure:
    return request.create_encoder().encode_error(error, request.http.language)


def _build_text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _adapt_content_block(block: JsonObject, revision: str) -> JsonObject:
    """Return `block` as text if a client of `revision` would reject the whole result for it."""
    match block:
        case {"type": "resource_link", "uri": str(), "name": str()}:
            if revision == OLDEST_REVISION:
                return _build_text_block(json_codec.encode(block).decode())
            return block
        case (
            {"type": "text", "text": str()}
            | {"type": "image" | "audio", "data": str(), "mimeType": str()}
            | {"type": "resource", "resource": {"uri": str(), "text": str()}}
            | {"type": "resource", "resource": {"uri": str(), "blob": str()}}
        ):
            return block
    text = json_codec.encode(block).decode()
    return _build_text_block(truncate_text(text, MAX_MALFORMED_BLOCK_CHARACTERS))


def build_elicitation(response: InputRequired) -> JsonObject:
    """Return a form for a `confirm` or a `clarify`, which the user fills in, not the model."""
    summary = response.summary
    if summary.outcome == "confirm":
        arguments_json = json_codec.encode(summary.arguments).decode()
        prompt: str | None = f"Run {summary.skill} with {arguments_json}?"
        properties = {"confirm": {"type": "boolean"}}
    else:
        prompt = summary.question
        properties = {"text": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    params = {"mode": "form", "message": prompt, "requestedSchema": schema}
    return {
        "resultType": "input_required",
        "inputRequests": {_INPUT_REQUEST_KEY: {"method": "elicitation/create", "params": params}},
        "requestState": response.resume_token,
    }


def parse_elicitation_reply(params: dict[str, Any]) -> RouteRequest | None:
    """Return the user's reply in `params`. If there is none, the caller must ask again."""
    resume_token = params.get("requestState")
    if resume_token is None:
        return None
    if not isinstance(resume_token, str):
        raise make_parameter_error("requestState", Message("type.string"))
    responses = params.get("inputResponses", {})
    if not isinstance(responses, dict):
        raise make_parameter_error("inputResponses", Message("type.object"))
    match responses.get(_INPUT_REQUEST_KEY):
        case {"action": "accept", "content": {"confirm": bool(is_confirmed)}}:
            return RouteRequest(resume=resume_token, confirm=is_confirmed)
        case {"action": "accept", "content": {"text": str(text)}}:
            return convert_input({"resume": resume_token, "text": text}, RouteRequest)
        case {"action": "decline" | "cancel"}:
            return RouteRequest(resume=resume_token, confirm=False)
        case None | {"action": "accept"}:
            return None
    raise make_parameter_error(f"inputResponses.{_INPUT_REQUEST_KEY}", "ElicitResult")
