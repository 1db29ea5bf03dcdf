"""Imports an MCP server's tools with the real importer, and publishes them unedited."""

from skillway_cli.importers import manifest_writer, mcp
from skillway_cli.manifest_loader import load_sources
from skillway_common.mcp_handlers import build_mcp_handlers


def write_and_load(stack, listing, prefix):
    """Write the manifests of `listing`, and return them as `skillway push` would load them."""
    directory = stack.directory / f"imported-{prefix}"
    manifest_writer.write_manifests(listing, directory, prefix)
    return load_sources([str(directory)]).get_valid_manifests() if listing.skills else []


async def publish_http_server(stack, url, prefix):
    """Publish the tools at `url`, and return their manifests by tool name."""
    listing = await mcp.read_tools_from_url(url, None, None, None)
    manifests = write_and_load(stack, listing, prefix)
    if manifests:
        await stack.admin.push([manifest.encode() for manifest in manifests], activate=True)
    return {manifest.mcp.tool: manifest for manifest in manifests}


async def publish_stdio_server(stack, command, prefix):
    """Publish the tools of `command`, host them, and return their manifests by tool name."""
    manifests = write_and_load(stack, await mcp.read_tools_from_command(command), prefix)
    await stack.add_executor(*build_mcp_handlers(command, manifests))
    return {manifest.mcp.tool: manifest for manifest in manifests}
