"""Converts an MCP tool's result into a skill result, without duplicated content."""

from collections.abc import Iterator
from typing import Any

from skillway import json_codec
from skillway.manifest.contract import CONTENT_BLOCK_TYPES
from skillway.manifest.model import ANNOTATIONS_KEY, CONTENT_KEY, TEXT_KEY
from skillway.messages import Message
from skillway_common.mcp import errors
from skillway_common.mcp.protocol import JsonObject

MAX_DUPLICATE_MEDIA_CHARACTERS = 1024
MEDIA_PLACEHOLDER = f"(see {CONTENT_KEY})"
"""Replaces longer Base64 data that structured content repeats, which would fill the size limit."""

_NOT_JSON = object()
_SUMMARY_KEYS = ("type", "name", "uri", "mimeType", "description", "text")


def convert_tool_result(result: JsonObject) -> Any:
    """Return the skill result for a tool's `result`, or raise ServerError for a tool error."""
    result_type = result.get("resultType")
    if result_type not in (None, "complete"):
        message = Message("mcp_server.unknown_result_type", name=errors.quote_value(result_type))
        raise errors.ServerError(message)
    text_blocks, media_blocks = _split_blocks(result.get("content"))
    value = result.get("structuredContent")
    if result.get("isError"):
        raise _make_tool_error(text_blocks, media_blocks, value)
    extra_fields: JsonObject = {}
    if value is None:
        value = _parse_text_result(_join_text(text_blocks))
    else:
        text_blocks = _remove_copies(text_blocks, value)
        if text_blocks:
            extra_fields[TEXT_KEY] = _join_text(text_blocks)
        media_data = _collect_media_data(media_blocks)
        if media_data:
            value = _replace_media_data(value, media_data)
    annotations = [block.get("annotations") for block in text_blocks]
    if any(annotations):
        extra_fields[ANNOTATIONS_KEY] = annotations
    if media_blocks:
        extra_fields[CONTENT_KEY] = media_blocks
    if not extra_fields:
        return value
    can_merge = isinstance(value, dict) and value.keys().isdisjoint(extra_fields)
    return (value if can_merge else {"result": value}) | extra_fields


def _split_blocks(content: Any) -> tuple[list[JsonObject], list[JsonObject]]:
    """Return the text blocks and the media blocks. Anything else becomes a text block."""
    text_blocks = []
    media_blocks = []
    blocks = content if isinstance(content, list) else [content]
    for block in blocks:
        match block:
            case None:
                pass
            case {"type": "text", "text": str()}:
                text_blocks.append(block)
            case {"type": str(block_type)} if block_type in CONTENT_BLOCK_TYPES:
                media_blocks.append(block)
            case str():
                text_blocks.append({"text": block})
            case _:
                text_blocks.append({"text": json_codec.encode(block).decode()})
    return text_blocks, media_blocks


def _join_text(text_blocks: list[JsonObject]) -> str:
    return "\n".join(block["text"] for block in text_blocks)


def _parse_text_result(text: str) -> JsonObject:
    parsed = _parse_json(text)
    if isinstance(parsed, dict):
        return parsed
    return {"result": text} if text else {}


def _parse_json(text: str) -> Any:
    try:
        return json_codec.decode_exact(text.encode())
    except json_codec.InvalidJsonError:
        return _NOT_JSON


def _remove_copies(text_blocks: list[JsonObject], structured: Any) -> list[JsonObject]:
    """Return the `text_blocks` that are not copies of `structured` or of its items.

    SDKs wrap a scalar or a list in an object with one key, and write a block for each list item.
    """
    fields = list(structured.values()) if isinstance(structured, dict) else []
    unwrapped = fields[0] if len(fields) == 1 else structured
    originals = [structured, unwrapped, *(field for field in fields if isinstance(field, str))]
    items = _iter_items(unwrapped if isinstance(unwrapped, list) else [])
    next_item = next(items, _NOT_JSON)
    remaining_blocks = []
    for block in text_blocks:
        text = block["text"].strip()
        parsed = _parse_json(text)
        if _is_copy(text, parsed, next_item):
            next_item = next(items, _NOT_JSON)
        elif text and not any(_is_copy(text, parsed, original) for original in originals):
            remaining_blocks.append(block)
    return remaining_blocks


def _is_copy(text: str, parsed: Any, original: Any) -> bool:
    if isinstance(original, str) and text == original.strip():
        return True
    return parsed is not _NOT_JSON and bool(parsed == original)


def _iter_items(values: list[Any]) -> Iterator[Any]:
    """Yield the items of `values` as the Python SDK writes them: flattened, and without nulls."""
    for value in values:
        if isinstance(value, list):
            yield from _iter_items(value)
        elif value is not None:
            yield value


def _collect_media_data(media_blocks: list[JsonObject]) -> set[str]:
    media_data = set()
    for block in media_blocks:
        match block:
            case {"data": str(data)} | {"resource": {"blob": str(data)}}:
                if len(data) > MAX_DUPLICATE_MEDIA_CHARACTERS:
                    media_data.add(data)
    return media_data


def _replace_media_data(value: Any, media_data: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_media_data(item, media_data) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_media_data(item, media_data) for item in value]
    return MEDIA_PLACEHOLDER if isinstance(value, str) and value in media_data else value


def _make_tool_error(
    text_blocks: list[JsonObject], media_blocks: list[JsonObject], structured: Any
) -> errors.ServerError:
    text = _join_text(text_blocks)
    reason = errors.quote_value(text)
    message: str = (
        Message("mcp_server.tool_failed_with_reason", reason=reason)
        if reason
        else Message("mcp_server.tool_failed")
    )
    details = [_summarize_block(block) for block in media_blocks]
    if structured is not None and structured not in (_parse_json(text), {"result": text}):
        details.insert(0, structured)
    return errors.ServerError(
        errors.append_details(message, details[0] if len(details) == 1 else details)
    )


def _summarize_block(block: JsonObject) -> JsonObject:
    """Return the fields of a media `block` that describe it, without its Base64 data."""
    resource = block.get("resource")
    fields = block | resource if isinstance(resource, dict) else block
    return {key: fields[key] for key in _SUMMARY_KEYS if key in fields}
