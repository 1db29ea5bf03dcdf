"""The response envelope of a call: the skill's own object, plus `_gateway`."""

from typing import Any

from skillway import json_codec

GATEWAY_KEY = "_gateway"
RESOURCES_KEY = "_resources"


def wrap_result(result: Any) -> dict[str, Any]:
    # Also wrap a dict that has the reserved key, so that it cannot spoof metadata or lose data.
    if isinstance(result, dict) and GATEWAY_KEY not in result:
        return result
    return {"result": result}


def inline_long_text_blocks(
    result: Any, blocks: list[Any], max_characters: int
) -> tuple[Any, list[Any]]:
    """Return `result` and `blocks`, after moving text that exceeds `max_characters` into `result`.

    Content blocks are never paginated, so only binary data may be longer than the limit.
    """
    text_blocks = [block for block in blocks if not _is_binary_block(block)]
    if len(json_codec.encode(text_blocks).decode()) <= max_characters:
        return result, blocks
    can_merge = isinstance(result, dict) and RESOURCES_KEY not in result
    resources = [block.get("resource", block) for block in text_blocks]
    merged = (result if can_merge else {"result": result}) | {RESOURCES_KEY: resources}
    return merged, list(filter(_is_binary_block, blocks))


def _is_binary_block(block: Any) -> bool:
    match block:
        case {"type": "image" | "audio"} | {"resource": {"blob": str()}}:
            return True
    return False


def estimate_tokens(text: bytes) -> int:
    """Estimate the tokens in `text`: one per four ASCII characters, or per Chinese character."""
    if text.isascii():
        return (len(text) + 3) // 4
    character_count = len(text.decode())
    wide_count = (len(text) - character_count) // 2
    return wide_count + (character_count - wide_count + 3) // 4
