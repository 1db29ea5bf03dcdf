"""Lists the skills that a caller may access as tool definitions in a provider's format."""

import asyncio
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from router_svc.application.skill_catalog import MAX_PAGE_SIZE, SkillCatalog, SkillQuery
from router_svc.catalog.snapshot import Version
from router_svc.catalog.tool_definitions import (
    StrictUsage,
    ToolFormat,
    get_strict_usage,
    get_tool_definition,
)
from router_svc.pipeline.context import RequestContext
from router_svc.responses.envelope import estimate_tokens

MAX_INLINE_TOOL_COUNT = 20
"""More definitions than this are built in a thread."""
MAX_ANTHROPIC_STRICT_USAGE = StrictUsage(tool_count=20, optional_count=24, union_count=16)
"""Anthropic rejects a request whose strict tools together exceed any of these."""

_STRICT_FORMATS: dict[str, ToolFormat] = {
    "openai": "openai-strict",
    "openai-responses": "openai-responses-strict",
    "anthropic": "anthropic-strict",
}


class ToolQuery(SkillQuery):
    format: Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"] = "openai"
    strict: Literal["true", "false"] = "false"
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 128
    """The default is the maximum that OpenAI accepts."""


class ToolList(msgspec.Struct, omit_defaults=True):
    tools: msgspec.Raw
    tokens: int
    next_cursor: str | None = None


async def list_tools(catalog: SkillCatalog, context: RequestContext, query: ToolQuery) -> ToolList:
    page = await catalog.find_versions(context, query)
    tool_format: ToolFormat = query.format
    if query.strict == "true":
        tool_format = _STRICT_FORMATS.get(query.format, tool_format)
    encoded = await encode_tools(context, page.versions, tool_format)
    if tool_format == "gemini" and page.versions:  # One Gemini tool holds all the functions.
        encoded = msgspec.json.encode([{"functionDeclarations": msgspec.Raw(encoded)}])
    return ToolList(msgspec.Raw(encoded), estimate_tokens(encoded), page.next_cursor)


async def encode_tools(
    context: RequestContext,
    versions: Mapping[str, Version],
    tool_format: ToolFormat,
    extra_definitions: Sequence[object] = (),
) -> bytes:
    """Return a JSON array of the definitions of `versions`, followed by `extra_definitions`."""

    def encode_definitions() -> bytes:
        aliases = context.snapshot.catalog.aliases.alias_by_name
        if tool_format == "anthropic-strict":
            definitions = list(_iter_anthropic_definitions(aliases, versions))
        else:
            definitions = [
                get_tool_definition(aliases[name], version, tool_format)
                for name, version in versions.items()
            ]
        return msgspec.json.encode([*definitions, *extra_definitions])

    if len(versions) <= MAX_INLINE_TOOL_COUNT:
        return encode_definitions()
    return await asyncio.to_thread(encode_definitions)


def _iter_anthropic_definitions(
    aliases: Mapping[str, str], versions: Mapping[str, Version]
) -> Iterator[msgspec.Raw]:
    """Yield a strict definition of each version that fits MAX_ANTHROPIC_STRICT_USAGE."""
    remaining = list(MAX_ANTHROPIC_STRICT_USAGE)
    for name, version in versions.items():
        usage = get_strict_usage(aliases[name], version, "anthropic-strict")
        tool_format: ToolFormat = "anthropic"
        if all(map(operator.le, usage, remaining, strict=True)):
            remaining = list(map(operator.sub, remaining, usage, strict=True))
            tool_format = "anthropic-strict"
        yield get_tool_definition(aliases[name], version, tool_format)
