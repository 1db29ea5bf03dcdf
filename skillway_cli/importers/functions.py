"""Builds a manifest for each OpenAI-style function definition."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from skillway.errors import format_value
from skillway.manifest.model import Schema
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.keywords import find_unknown_keys
from skillway_cli.importers.manifest_writer import ImportedSkill, Listing, sanitize_name
from skillway_cli.importers.output_schemas import document_tool_output
from skillway_cli.importers.tool_schemas import read_description, read_input_schema

MISPLACED_REQUIRED = "`required` was a sibling of `parameters`, and was moved into it"
UNKNOWN_FIELD = "An unknown field of a function is ignored"

_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_OUTPUT_KEYS = (
    "output_schema",
    "outputSchema",
    "response",
    "responseJsonSchema",
    "response_json_schema",
)
_FUNCTION_KEYS = {"type", "name", "description", "required", "strict", *_SCHEMA_KEYS, *_OUTPUT_KEYS}


def read_functions(documents: Sequence[Any], base_url: str | None, upstream: str | None) -> Listing:
    """Return a listing of the functions in `documents`.

    With `base_url` or `upstream`, each skill sends a POST to the path of its name. Otherwise, an
    executor must serve it.
    """
    listing = Listing("functions", set())
    for item_number, definition in enumerate(_iter_definitions(documents), 1):
        name = definition.get("name") if isinstance(definition, dict) else None
        if not (isinstance(name, str) and name.strip(". ")):
            listing.skipped[f"item {item_number}"] = (
                f"{format_value(definition)} is not a function with a name"
            )
            listing.is_complete &= isinstance(definition, dict) and "type" in definition
            continue
        if name in listing.source_keys:
            listing.skipped[f"item {item_number}"] = f"an earlier function is also named {name}"
            continue
        listing.source_keys.add(name)
        try:
            schema = _read_schema(definition, listing.warnings)
        except UnusableError as error:
            listing.skipped[name] = str(error)
            continue
        manifest = {
            "description": read_description(definition.get("description"), name),
            "inputSchema": schema,
        }
        output_schema = next(filter(None, map(definition.get, _OUTPUT_KEYS)), None)
        manifest |= document_tool_output(output_schema, name, listing.warnings)
        path = f"/{quote(name, safe='')}"
        if upstream:
            manifest["endpoint"] = {"upstream": upstream, "url": path}
        elif base_url:
            manifest["endpoint"] = {"url": base_url.rstrip("/") + path}
        listing.skills.append(ImportedSkill(name, sanitize_name(name), manifest))
    if listing.skills:
        listing.notes.append(
            "Functions declare no effect, so each is destructive until you set policy.effect."
        )
    elif not listing.skipped:
        listing.notes.append("The source has no function definitions.")
    return listing


def _read_schema(definition: dict[str, Any], warnings: Warnings) -> Schema:
    name = definition["name"]
    schema_keys = [key for key in _SCHEMA_KEYS if definition.get(key) not in (None, {})]
    unknown_keys = find_unknown_keys(definition, _FUNCTION_KEYS)
    if not schema_keys:
        if definition.get("type", "function") != "function":
            raise UnusableError(
                f"the item is a tool of type {format_value(definition['type'])}, not a function"
            )
        for key in unknown_keys:
            # An unknown field may contain the arguments, unless an empty schema is declared.
            is_undeclared = definition.keys().isdisjoint(_SCHEMA_KEYS)
            if is_undeclared and isinstance(definition[key], dict | list):
                raise UnusableError(
                    f"the function has the unknown field `{key}`, but no `parameters`"
                )
    for key in (*unknown_keys, *schema_keys[1:]):
        warnings.add(UNKNOWN_FIELD, f"{name} ({key})")
    source = definition[schema_keys[0]] if schema_keys else {"type": "object"}
    schema = read_input_schema(source, name, warnings)
    misplaced_required = definition.get("required")
    if misplaced_required is None:
        return schema
    if not isinstance(misplaced_required, list):
        raise UnusableError(f"`required` is {format_value(misplaced_required)}, not an array")
    warnings.add(MISPLACED_REQUIRED, name)
    required = [*schema.get("required", ()), *map(str, misplaced_required)]
    return schema | {"required": list(dict.fromkeys(required))}


def _iter_definitions(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        if not isinstance(item, dict):
            yield item
        elif isinstance(item.get("function"), dict):
            yield {key: value for key, value in item.items() if key != "function"} | item[
                "function"
            ]
        elif item.keys().isdisjoint(_LIST_KEYS):
            yield item
        else:
            for key in _LIST_KEYS:
                definitions = item.get(key) or []
                yield from _iter_definitions(
                    definitions if isinstance(definitions, list) else [definitions]
                )
