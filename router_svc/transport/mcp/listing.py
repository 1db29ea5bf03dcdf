"""Selects the tools in a caller's listing, and serves `tools/list`."""

import itertools
from collections.abc import Iterator
from typing import Literal

import msgspec

from router_svc.application.skill_catalog import (
    MAX_PAGE_SIZE,
    SkillCatalog,
    SkillQuery,
    is_skill_accessible,
    iter_accessible_names,
)
from router_svc.application.tool_listing import encode_tools
from router_svc.catalog.snapshot import Catalog
from router_svc.catalog.tool_definitions import ToolFormat
from router_svc.pipeline.context import RequestContext
from router_svc.transport.mcp import meta_tools
from router_svc.transport.mcp.protocol import Client, ProtocolError
from router_svc.transport.result_encoder import JsonObject
from skillway.json_codec import compute_digest
from skillway.messages import Message
from skillway_common.mcp.protocol import INVALID_PARAMS

MAX_LISTED_TOOL_COUNT = 40
"""A caller that may access more skills than this gets the meta-tools."""
MAX_CACHED_SELECTIONS = 10_000
"""At this count the cache is cleared."""
CURSOR_CHECKSUM_CHARACTERS = 8


class ToolListQuery(msgspec.Struct, forbid_unknown_fields=True):
    tools: Literal["auto", "all", "meta"] = "auto"
    prefix: str = ""


class Listing(msgspec.Struct, frozen=True):
    """A caller's tools: either the meta-tools, or a tool for each accessible skill."""

    context: RequestContext
    prefix: str
    has_meta_tools: bool

    def find_alias(self, name: str) -> str | None:
        """Return the name of the tool for the skill `name`, if that tool is listed."""
        if self.has_meta_tools or not is_skill_accessible(self.context, self.prefix, name):
            return None
        return self.context.snapshot.catalog.aliases.alias_by_name[name]

    def iter_tool_names(self) -> Iterator[str]:
        """Yield the names of the meta-tools or of the skills' tools, whichever are listed."""
        if self.has_meta_tools:
            return iter(meta_tools.DEFINITIONS)
        return filter(None, map(self.find_alias, self.context.snapshot.catalog.listed_versions))


class ListingSelector:
    """Selects a caller's listing. It caches the selection, which may scan the catalog."""

    def __init__(self) -> None:
        self._catalog: Catalog | None = None
        self._is_over_limit_by_digest: dict[str, bool] = {}

    def select_listing(self, context: RequestContext, query: ToolListQuery) -> Listing:
        has_meta_tools = query.tools == "meta" or (
            query.tools == "auto" and self._is_over_limit(context, query.prefix)
        )
        return Listing(context, query.prefix, has_meta_tools)

    def _is_over_limit(self, context: RequestContext, prefix: str) -> bool:
        cache = self._is_over_limit_by_digest
        if self._catalog is not context.snapshot.catalog or len(cache) >= MAX_CACHED_SELECTIONS:
            self._catalog = context.snapshot.catalog
            cache.clear()
        digest = compute_digest(msgspec.json.encode((context.key, ascii(prefix))))
        if digest not in cache:
            names = iter_accessible_names(context, prefix)
            cache[digest] = any(itertools.islice(names, MAX_LISTED_TOOL_COUNT, None))
        return cache[digest]


async def list_tools(
    catalog: SkillCatalog, listing: Listing, client: Client, cursor: object
) -> JsonObject:
    last_name = "" if cursor in (None, "") else _decode_cursor(listing, cursor)
    if listing.has_meta_tools:
        return {"tools": list(meta_tools.DEFINITIONS.values())}
    query = SkillQuery(limit=MAX_PAGE_SIZE, cursor=last_name, prefix=listing.prefix)
    page = await catalog.find_versions(listing.context, query)
    needs_job_tool = not last_name and any(
        version.manifest.policy.asynchronous for version in page.versions.values()
    )
    extra_definitions = [meta_tools.DEFINITIONS["skillway_job"]] if needs_job_tool else []
    tool_format: ToolFormat = "mcp-2026-07-28" if client.is_stateless else "mcp"
    encoded = await encode_tools(listing.context, page.versions, tool_format, extra_definitions)
    result: JsonObject = {"tools": msgspec.Raw(encoded)}
    if page.next_cursor:
        result["nextCursor"] = _encode_cursor(page.next_cursor)
    return result


def _encode_cursor(last_name: str) -> str:
    """Add a checksum to `last_name`, so that arbitrary text is not mistaken for a position."""
    checksum = compute_digest(last_name.encode())[:CURSOR_CHECKSUM_CHARACTERS]
    return checksum + last_name


def _decode_cursor(listing: Listing, cursor: object) -> str:
    if isinstance(cursor, str) and not listing.has_meta_tools:
        last_name = cursor[CURSOR_CHECKSUM_CHARACTERS:]
        if cursor == _encode_cursor(last_name):
            return last_name
    raise ProtocolError(INVALID_PARAMS, Message("mcp.invalid_cursor"), status=200)
