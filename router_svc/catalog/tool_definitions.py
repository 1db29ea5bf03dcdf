"""Builds the tool definition of one skill in one provider's format."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from router_svc.catalog import mcp_schemas, strict_schemas, tool_schemas
from router_svc.catalog.inline_schemas import MAX_SCHEMA_BYTES, inline_references
from router_svc.catalog.portable_schemas import PortableSchema, convert_schema
from router_svc.catalog.snapshot import Version
from skillway.errors import truncate_text
from skillway.manifest.model import KEY_ARGUMENT, Manifest, Schema

ToolFormat = Literal[
    "openai",
    "openai-strict",
    "openai-responses",
    "openai-responses-strict",
    "anthropic",
    "anthropic-strict",
    "gemini",
    "mcp",
    "mcp-2026-07-28",
]

MAX_DESCRIPTION_CHARACTERS = 1024
MAX_EXAMPLES = 2

_DIALECT_URI = "https://json-schema.org/draft/2020-12/schema"
_IDEMPOTENCY_KEY_SCHEMA = {
    "type": "string",
    "description": "New random text for each action. Repeat it to retry without acting twice.",
}
_FALLBACK_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": True}
_STRICT_MODES = {
    "openai-strict": strict_schemas.OPENAI_MODE,
    "openai-responses-strict": strict_schemas.OPENAI_MODE,
    "anthropic-strict": strict_schemas.ANTHROPIC_MODE,
}

log = logging.getLogger(__name__)


class StrictUsage(NamedTuple):
    """The counts that a provider limits over all strict tools of one request."""

    tool_count: int = 0
    optional_count: int = 0
    union_count: int = 0


class _Entry(msgspec.Struct, frozen=True, gc=False):
    definition: msgspec.Raw
    strict_usage: StrictUsage


_NO_USAGE = StrictUsage()


def get_tool_definition(alias: str, version: Version, tool_format: ToolFormat) -> msgspec.Raw:
    """Return the tool definition of `version` as JSON, cached by `alias` and `tool_format`."""
    return _get_entry(alias, version, tool_format).definition


def get_strict_usage(alias: str, version: Version, tool_format: ToolFormat) -> StrictUsage:
    return _get_entry(alias, version, tool_format).strict_usage


def _get_entry(alias: str, version: Version, tool_format: ToolFormat) -> _Entry:
    entry = version.tool_definition_cache.get((alias, tool_format))
    if isinstance(entry, _Entry):
        return entry
    try:
        entry = _build_entry(alias, version, tool_format)
    except Exception:  # One skill must not fail the listing of the others.
        log.exception("Listing %s without its schemas in format %s", version.ref, tool_format)
        description = truncate_text(version.manifest.description, MAX_DESCRIPTION_CHARACTERS)
        fields = {"name": alias, "description": description}
        definition = _format_definition(version, tool_format, fields, _FALLBACK_SCHEMA)
        entry = _Entry(msgspec.Raw(msgspec.json.encode(definition)), _NO_USAGE)
    version.tool_definition_cache[alias, tool_format] = entry
    return entry


def _build_entry(alias: str, version: Version, tool_format: ToolFormat) -> _Entry:
    manifest = version.manifest
    portable = convert_schema(manifest.input_schema)
    schema = tool_schemas.build_input_schema(portable, manifest.bindings)
    if version.effect != "read" and KEY_ARGUMENT not in manifest.properties:
        schema["properties"] = schema["properties"] | {KEY_ARGUMENT: _IDEMPOTENCY_KEY_SCHEMA}
        # The gateway removes the key before it validates, so these do not apply to it.
        schema.pop("maxProperties", None)
        schema.pop("propertyNames", None)
    fields: dict[str, Any] = {
        "name": alias,
        "description": _build_description(manifest, portable.aliases),
    }
    mode = _STRICT_MODES.get(tool_format)
    strict_schema = mode and strict_schemas.build_strict_schema(schema, mode)
    usage = _NO_USAGE
    if strict_schema and _is_within_size_limit(strict_schema.schema):
        schema = strict_schema.schema
        fields["strict"] = True
        usage = StrictUsage(1, strict_schema.optional_count, strict_schema.union_count)
    elif tool_format == "gemini" or portable.has_reference_loop:
        schema = inline_references(schema)
    is_mcp = tool_format.startswith("mcp")
    if is_mcp and manifest.output_schema:
        fields["outputSchema"] = mcp_schemas.build_output_schema(
            manifest.output_schema, is_enforced=manifest.output.enforce_schema
        )

    def encode_definition(input_schema: Schema) -> bytes:
        if is_mcp:
            input_schema = _extend_mcp_schema(input_schema, manifest, portable, tool_format)
        return msgspec.json.encode(_format_definition(version, tool_format, fields, input_schema))

    encoded = encode_definition(schema)
    if len(encoded) > MAX_SCHEMA_BYTES and not _is_within_size_limit(schema):
        encoded = encode_definition(inline_references(schema))
    return _Entry(msgspec.Raw(encoded), usage)


def _is_within_size_limit(schema: Schema) -> bool:
    return len(msgspec.json.encode(schema)) <= MAX_SCHEMA_BYTES


def _extend_mcp_schema(
    schema: Schema, manifest: Manifest, portable: PortableSchema, tool_format: ToolFormat
) -> Schema:
    if portable.has_header_annotations:
        schema = mcp_schemas.add_header_annotations(schema, manifest.input_schema, portable)
    if manifest.input_schema.get("$schema") == _DIALECT_URI:
        schema["$schema"] = _DIALECT_URI
    # This revision requires clients to accept composition at the root.
    if tool_format == "mcp-2026-07-28" and not manifest.bindings:
        constraints = tool_schemas.get_root_constraints(portable.schema)
        if constraints and _is_within_size_limit(portable.schema):
            schema["allOf"] = constraints
    return schema


def _build_description(manifest: Manifest, argument_aliases: Mapping[str, str]) -> str:
    """Add annotated examples while they fit. Every format keeps the description."""
    description = truncate_text(manifest.description, MAX_DESCRIPTION_CHARACTERS)
    examples = [example for example in manifest.intent.annotated_examples if example.arguments]
    for example in examples[:MAX_EXAMPLES]:
        values = "; ".join(
            f"{argument_aliases.get(name, name)}: "
            f"{', '.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in example.arguments.items()
        )
        line = f'\nExample request: "{example.text}" ({values})'
        if len(description) + len(line) <= MAX_DESCRIPTION_CHARACTERS:
            description += line
    return description


def _format_definition(
    version: Version, tool_format: ToolFormat, fields: dict[str, Any], schema: Schema
) -> dict[str, Any]:
    """Return `fields` and the input `schema` in the structure that `tool_format` requires."""
    match tool_format:
        case "openai":
            return {"type": "function", "function": fields | {"parameters": schema}}
        case "openai-strict":
            function = fields | {"parameters": schema, "strict": "strict" in fields}
            return {"type": "function", "function": function}
        case "openai-responses" | "openai-responses-strict":
            # Without `strict: false`, this API makes every argument required.
            return {
                "type": "function",
                **fields,
                "parameters": schema,
                "strict": "strict" in fields,
            }
        case "anthropic" | "anthropic-strict":
            return fields | {"input_schema": schema}
        case "gemini":
            return fields | {"parametersJsonSchema": schema}
    annotations = {
        "readOnlyHint": version.effect == "read",
        "destructiveHint": version.effect == "destructive",
    }
    return fields | {"inputSchema": schema, "annotations": annotations}
