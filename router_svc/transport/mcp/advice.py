"""Renders a message for an MCP caller, naming only the tools and fields available to it.

`skillway/messages/mcp.LANGUAGE.toml` has the replacement templates, by message id.
"""

from collections.abc import Callable, Mapping

from router_svc.transport.mcp.listing import Listing
from skillway.messages import load_catalog


def reword_message(
    get_listing: Callable[[], Listing],
    message_id: str,
    parameters: Mapping[str, str],
    language: str,
) -> str | None:
    """Return the text of `message_id` over MCP, or None if it is the same on every transport.

    `get_listing` is called only if the text depends on its result.
    """
    templates = load_catalog(f"mcp.{language}")
    if f"meta_tools.{message_id}" not in templates:
        template = templates.get(f"any_listing.{message_id}")
        return template and template.format_map(parameters)
    listing = get_listing()
    table = "meta_tools" if listing.has_meta_tools else "skill_tools"
    if table == "skill_tools" and message_id == "skill.successor":
        alias = listing.find_alias(parameters["name"])
        if alias:
            parameters = {**parameters, "name": alias}
        else:
            table = "unlisted_tool"
    return templates[f"{table}.{message_id}"].format_map(parameters)
