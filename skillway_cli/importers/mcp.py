"""Builds a manifest for each tool of an MCP server."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from skillway.errors import Code, SkillwayError, format_value
from skillway.json_codec import compute_digest
from skillway.manifest.model import Schema
from skillway_cli.importers import mcp_port
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.manifest_writer import ImportedSkill, Listing, sanitize_name
from skillway_cli.importers.output_schemas import document_tool_output
from skillway_cli.importers.tool_schemas import read_description, read_input_schema
from skillway_common.clients import stdio
from skillway_common.mcp import headers
from skillway_common.mcp.negotiation import HandshakeError, open_session
from skillway_common.mcp.session import Client
from skillway_common.mcp.sse import open_sse_client
from skillway_common.mcp.streamable_http import StreamableHttpTransport, build_termination_request
from skillway_common.mcp.tools import ToolList, list_tools

LISTING_TIMEOUT_SECONDS = 120

MISSING_SCHEMA = "A tool without `inputSchema` accepts any arguments"
INVALID_FIELD = "A field of a tool with an invalid value is ignored"

_SSE_FALLBACK_STATUSES = (400, 404, 405)


async def read_tools_from_url(
    url: str, token: str | None, base_url: str | None, upstream: str | None
) -> Listing:
    try:
        initial_url = URL(url)
    except ValueError as error:
        message = f"{format_value(url)} is not a URL: {error}"
        raise SkillwayError(Code.INVALID_SETTING, message, "Check the URL.") from None
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        port = mcp_port.ImportPort(session, initial_url, token)
        transport_fields, tool_list, is_stateless = await _list_over_http(port)
    if upstream and port.is_cross_origin:
        message = f"The MCP server redirects to {port.url.origin()}, which is another origin."
        next_step = "Import from that origin, and use it in the upstream's `baseUrl`."
        raise SkillwayError(Code.INVALID_SETTING, message, next_step)
    if upstream:
        source = f"{upstream} {initial_url.raw_path}"
        target = {"upstream": upstream, "url": port.url.raw_path}
    else:
        source = base_url or url
        target = {"url": _get_final_url(url, port.url, base_url)}
    listing = _build_listing(
        f"mcp {source}", tool_list, target | transport_fields, should_check_headers=is_stateless
    )
    if port.url != initial_url:
        listing.notes.append(f"The server redirected, and the manifests use {target['url']}.")
    if token and not upstream:
        listing.notes.append("Routers send a credential only to a named --upstream.")
    return listing


async def read_tools_from_command(command: str) -> Listing:
    async with stdio.run_server(command) as server:
        tool_list = await _list_within_timeout(await server.ensure_client())
    listing = _build_listing("mcp ", tool_list, {}, should_check_headers=False)
    listing.notes.append("To serve the tools: skillway executor DIRECTORY --mcp COMMAND")
    return listing


async def _list_over_http(port: mcp_port.ImportPort) -> tuple[dict[str, str], ToolList, bool]:
    """Return the manifest's transport fields, the tools, and whether the server is stateless."""
    transport = StreamableHttpTransport(port)
    try:
        session = await open_session(transport)
    except HandshakeError as error:
        if error.status not in _SSE_FALLBACK_STATUSES:
            raise
        with suppress(HandshakeError):
            async with open_sse_client(port) as client:
                return {"transport": "sse"}, await _list_within_timeout(client), False
        raise
    try:
        return {}, await _list_within_timeout(Client(transport, session)), session.is_stateless
    finally:
        if session.id:
            with suppress(SkillwayError):
                await port.send_request(build_termination_request(session))


async def _list_within_timeout(client: Client) -> ToolList:
    try:
        async with asyncio.timeout(LISTING_TIMEOUT_SECONDS):
            return await list_tools(client)
    except TimeoutError:
        message = f"The MCP server did not list its tools within {LISTING_TIMEOUT_SECONDS} s."
        raise SkillwayError(Code.UNAVAILABLE, message, "Check the server's log.") from None


def _get_final_url(url: str, final_url: URL, base_url: str | None) -> str:
    """Return the URL for routers, with the change that the redirects made to `url`."""
    initial_url = URL(url)
    if final_url == initial_url:
        return base_url or url
    if not base_url:
        return str(final_url)
    if base_url.endswith(initial_url.raw_path):
        return base_url.removesuffix(initial_url.raw_path) + final_url.raw_path
    return base_url


def _build_listing(
    source: str, tool_list: ToolList, target: dict[str, str], *, should_check_headers: bool
) -> Listing:
    listing = Listing(source, set())
    for item_number, tool in enumerate(tool_list.definitions, 1):
        name = tool.get("name") if isinstance(tool, dict) else None
        if not (name and isinstance(name, str)):
            reason = f"{format_value(tool)} is not a tool with a name"
            listing.skipped[f"item {item_number}"] = reason
            listing.is_complete = False
        elif name in listing.source_keys:
            listing.skipped[f"item {item_number}"] = f"an earlier tool is also named {name}"
        else:
            _add_tool(listing, tool, target, should_check_headers=should_check_headers)
    # If two names collide, the one that needed no change keeps it.
    listing.skills.sort(key=lambda skill: skill.name != skill.key)
    if tool_list.failure:
        listing.is_complete = False
        listing.notes.append(
            f"The server's list is incomplete, so tools may be missing: {tool_list.failure}."
        )
    return listing


def _add_tool(
    listing: Listing, tool: dict[str, Any], target: dict[str, str], *, should_check_headers: bool
) -> None:
    name = tool["name"]
    listing.source_keys.add(name)
    try:
        header_parameters = headers.find_header_parameters(tool.get("inputSchema"))
    except ValueError as error:
        if should_check_headers:
            listing.skipped[name] = str(error)
            return
        header_parameters = {}
    try:
        manifest = _build_manifest(tool, target, listing.warnings)
    except UnusableError as error:
        listing.skipped[name] = str(error)
        return
    _restore_header_annotations(manifest["inputSchema"], header_parameters)
    skill_name = sanitize_name(name) or f"tool_{compute_digest(name.encode())[:6]}"
    listing.skills.append(ImportedSkill(name, skill_name, manifest))


def _restore_header_annotations(schema: Schema, parameters: headers.HeaderParameters) -> None:
    """Put each annotation of `parameters` back into `schema`, whose repair may have removed it."""
    for header_name, path in parameters.items():
        subschema: Any = schema
        with suppress(KeyError, TypeError):
            for key in path:
                subschema = subschema["properties"][key]
            subschema[headers.HEADER_KEYWORD] = header_name


def _build_manifest(
    tool: dict[str, Any], target: dict[str, str], warnings: Warnings
) -> dict[str, Any]:
    name = tool["name"]
    requires_task = _read_object(tool, "execution", warnings).get("taskSupport") == "required"
    hints = _read_object(tool, "annotations", warnings)
    for key in ("readOnlyHint", "destructiveHint"):
        if not isinstance(hints.get(key), bool | None):
            warnings.add(INVALID_FIELD, f"{name} ({key}: {format_value(hints[key])})")
    effect = "write" if hints.get("destructiveHint") is False else "destructive"
    input_schema = tool.get("inputSchema")
    if input_schema is None:
        warnings.add(MISSING_SCHEMA, name)
    if input_schema in (None, {}):
        input_schema = {"type": "object"}
    return {
        "description": read_description(
            tool.get("description"), tool.get("title"), hints.get("title"), name
        ),
        "inputSchema": read_input_schema(input_schema, name, warnings),
        **document_tool_output(_read_object(tool, "outputSchema", warnings), name, warnings),
        "mcp": {"tool": name, **target, **({"requiresTask": True} if requires_task else {})},
        "policy": {"effect": "read" if hints.get("readOnlyHint") is True else effect},
    }


def _read_object(tool: dict[str, Any], key: str, warnings: Warnings) -> dict[str, Any]:
    value = tool.get(key)
    if not isinstance(value, dict | None):
        warnings.add(INVALID_FIELD, f"{tool['name']} ({key}: {format_value(value)})")
    return value if isinstance(value, dict) else {}
