"""The catalog page and the skill detail page."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from console_svc.request_context import Page, RequestContext
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.model import Manifest, Schema
from skillway.registry.v1.registry_pb2 import GetManifestRequest


class SchemaField(NamedTuple):
    name: str
    type_name: str
    is_required: bool
    description: str
    constraints: dict[str, Any]


async def show_catalog(context: RequestContext) -> web.Response:
    query = {name: context.get_parameter(name) for name in ("query", "cursor")}
    return context.render_page("catalog", page=await context.query_router("/v1/catalogue", **query))


async def show_skill(context: RequestContext) -> web.Response:
    name = context.request.match_info["name"]
    response = await context.registry.send(
        GetManifestRequest(name=name, version=context.get_parameter("version"))
    )
    manifest = msgspec.json.decode(response.manifest_json, type=Manifest)
    catalog_entry = None
    usage_by_version = {}
    with suppress(SkillwayError):  # Show the manifest even if the router is unavailable.
        entries = (await context.query_router("/v1/catalogue", prefix=name, limit=1))["skills"]
        catalog_entry = next((entry for entry in entries if entry["name"] == name), None)
        usage = (await context.query_router("/v1/usage", prefix=name))["usage"]
        usage_by_version = {row["version"]: row for row in usage if row["skill"] == name}
    return context.render_page(
        "skill",
        manifest=manifest,
        versions=response.versions[::-1],
        catalog_entry=catalog_entry,
        usage_by_version=usage_by_version,
        input_fields=list(_iter_schema_fields(manifest.public_schema)),
        output_fields=list(_iter_schema_fields(manifest.output_schema or {})),
    )


async def raise_not_found(context: RequestContext) -> web.Response:
    message = f"There is no page {truncate_text(context.request.path)}."
    raise SkillwayError(Code.NOT_FOUND, message, "Select a page from the menu.")


def _iter_schema_fields(schema: Schema) -> Iterator[SchemaField]:
    """Yield the top-level properties of `schema`. The page also shows the full schema."""
    properties = schema.get("properties")
    required = schema.get("required")
    for name, subschema in properties.items() if isinstance(properties, dict) else ():
        keywords = dict(subschema) if isinstance(subschema, dict) else {}
        type_name = keywords.pop("type", "")
        description = keywords.pop("description", "")
        constraints = {
            keyword: value
            for keyword, value in keywords.items()
            if keyword == "enum" or not isinstance(value, dict | list)
        }
        is_required = isinstance(required, list) and name in required
        yield SchemaField(
            name=name,
            type_name=" or ".join(type_name) if isinstance(type_name, list) else type_name,
            is_required=is_required,
            description=description,
            constraints=constraints,
        )


PAGES = [Page("GET", "/", show_catalog), Page("GET", "/skills/{name}", show_skill)]
