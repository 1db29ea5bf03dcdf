"""Builds the parts of a tool's schemas that only MCP has: the output schema, and header names."""

import itertools
from typing import Any

from router_svc.catalog.portable_schemas import PortableSchema
from router_svc.catalog.schema_references import ReferenceResolver
from router_svc.catalog.snapshot import Catalog
from skillway.errors import truncate_text
from skillway.json_numbers import convert_for_validation
from skillway.manifest import schemas
from skillway.manifest.contract import is_unanswerable
from skillway.manifest.model import CONTENT_KEY, Schema
from skillway_common.mcp.headers import HEADER_KEYWORD, HEADER_NAME_PATTERN, HEADER_TYPES

MAX_OUTPUT_FIELDS = 50
MAX_FIELD_NAME_CHARACTERS = 128
MAX_FIELD_DESCRIPTION_CHARACTERS = 160
MAX_REFERENCE_DEPTH = 8

_UNTYPED_FIELDS = frozenset(
    (
        # The gateway's own responses use these, whichever types the skill declares.
        *("job_id", "skill", "status", "poll_after_ms", "next_step", "progress"),
        *("answerable", "hint", "patch", "result", "_gateway", CONTENT_KEY),
        # Ajv finds these on every JavaScript object, and validates the inherited value.
        *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable"),
        *("toLocaleString", "toString", "valueOf"),
    )
)


def build_output_schema(schema: Schema, *, is_enforced: bool) -> Schema:
    """Return a summary of `schema` that every response satisfies, since clients validate it.

    A view or a size limit may omit any field, so only top-level types and descriptions remain.
    Unless `is_enforced`, a result may violate `schema`, and so only the descriptions remain.
    """
    resolver = ReferenceResolver(schema)

    def summarize_subschema(subschema: Any, has_type: bool) -> Schema:
        chain = _follow_references(resolver, subschema)
        # Older dialects ignore the siblings of `$ref`, so only the last type is certain.
        summary = {"type": chain[-1]["type"]} if has_type and "type" in chain[-1] else {}
        for link in reversed(chain):
            if isinstance(link.get("description"), str):
                text = truncate_text(link["description"], MAX_FIELD_DESCRIPTION_CHARACTERS)
                summary["description"] = text
        return summary

    root = _follow_references(resolver, schema)[-1]
    if "object" not in root.get("type", "object"):
        return {"type": "object", "properties": {"result": summarize_subschema(root, is_enforced)}}
    fields = itertools.islice(root.get("properties", {}).items(), MAX_OUTPUT_FIELDS)
    properties = {
        name: summarize_subschema(
            child, is_enforced and name not in _UNTYPED_FIELDS and not name.startswith("__")
        )
        for name, child in fields
        if len(name) <= MAX_FIELD_NAME_CHARACTERS
    }
    return {"type": "object", "properties": properties}


def move_mistyped_fields(response: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    """Return a call's `response`, with each field that violates its listed type in `_gateway`.

    Only an unanswerable result may have one, because it is exempt from the skill's output schema.
    """
    if not is_unanswerable(response):
        return response
    metadata = response["_gateway"]
    skill = catalog.skills.get(metadata["skill"].partition("@")[0])
    version = skill.versions.get(metadata["version"]) if skill else None
    if not (version and version.manifest.output_schema):
        return response
    schema = build_output_schema(
        version.manifest.output_schema, is_enforced=version.manifest.output.enforce_schema
    )
    errors = schemas.compile_schema(schema).iter_errors(convert_for_validation(response))
    names = [str(error.instance_path[0]) for error in errors]
    if not names:
        return response
    valid_fields = {name: value for name, value in response.items() if name not in names}
    mistyped_fields = {name: response[name] for name in names}
    return valid_fields | {"_gateway": metadata | {"mistyped_fields": mistyped_fields}}


def add_header_annotations(schema: Schema, source: Schema, portable: PortableSchema) -> Schema:
    """Return `schema` with the valid `x-mcp-header` annotations of `source`.

    A client drops a tool that has an invalid one.
    """
    used_headers = set()

    def annotate_properties(parent: Schema, source_parent: Any) -> Schema:
        sources = source_parent.get("properties") if isinstance(source_parent, dict) else None
        if not (isinstance(sources, dict) and "properties" in parent):
            return parent
        properties = dict(parent["properties"])
        for name, source_child in sources.items():
            alias = portable.aliases.get(name, name)
            if alias not in properties or not isinstance(source_child, dict):
                continue
            child = annotate_properties(properties[alias], source_child)
            header = source_child.get(HEADER_KEYWORD)
            if (
                isinstance(header, str)
                and HEADER_NAME_PATTERN.fullmatch(header)
                and header.lower() not in used_headers
                and child.get("type") in HEADER_TYPES
            ):
                used_headers.add(header.lower())
                child = child | {HEADER_KEYWORD: header}
            properties[alias] = child
        return parent | {"properties": properties}

    return annotate_properties(schema, source)


def _follow_references(resolver: ReferenceResolver, schema: Any) -> list[Schema]:
    """Return `schema` and the targets of its references. The last one has no reference."""
    chain: list[Schema] = []
    while isinstance(schema, dict) and len(chain) <= MAX_REFERENCE_DEPTH:
        chain.append(schema)
        if "$ref" not in schema:
            return chain
        schema = resolver.resolve_reference(schema, schema["$ref"])
    return [*chain, {}]
