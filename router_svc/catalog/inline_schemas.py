"""Replaces a portable schema's references with their targets, within limits on depth and size."""

from typing import Any

import msgspec

from router_svc.catalog.portable_schemas import add_note
from router_svc.catalog.schema_references import DEFINITION_PREFIX
from skillway.errors import truncate_text
from skillway.manifest.model import Schema

MAX_SCHEMA_BYTES = 128 * 1024
"""About 32,000 tokens. A larger schema would exhaust the context that all tools share."""
MAX_NESTED_SUBSCHEMAS = 400
"""In addition to the root's properties. Inlining can multiply a schema's size exponentially."""
MAX_SUMMARY_CHARACTERS = 200
MAX_CONJUNCTS = 100
DEPTH_LIMITS = (12, 6, 4, 2, 1)
"""Each is tried until the schema fits."""

# Without these, a subschema that accepts more values never makes its parent accept fewer.
_OMITTED_KEYWORDS = frozenset(
    (
        *("$defs", "$anchor", "$ref", "allOf", "not", "if", "then", "else", "dependentSchemas"),
        *("contains", "minContains", "maxContains", "propertyNames", "unevaluatedProperties"),
    )
)
_REWRITTEN_KEYWORDS = _OMITTED_KEYWORDS | {
    *("properties", "patternProperties", "additionalProperties", "required", "const"),
    *("items", "prefixItems", "anyOf", "oneOf"),
}


class _TooLargeError(Exception):
    pass


def resolve_subschema(definitions: Schema, schema: Schema) -> tuple[Schema, set[str]]:
    """Return `schema` merged with its `$ref` and `allOf`, and the names of the merged definitions.

    Where two conjuncts have the same keyword, the first is kept, so the result may accept more.
    """
    names: set[str] = set()
    if "$ref" not in schema and "allOf" not in schema:
        return schema, names
    merged: Schema = {}
    conjuncts = [schema]
    for conjunct in conjuncts:
        name = conjunct.get("$ref", "").removeprefix(DEFINITION_PREFIX)
        if len(conjuncts) < MAX_CONJUNCTS:
            if name and name not in names:
                names.add(name)
                conjuncts.append(definitions[name])
            conjuncts += conjunct.get("allOf", [])[:MAX_CONJUNCTS]
        merged = merge_schemas(merged, conjunct)
    return {key: merged[key] for key in merged if key not in ("$ref", "allOf")}, names


def merge_schemas(first: Schema, second: Schema) -> Schema:
    """Return a schema that accepts at least the values that both `first` and `second` accept."""
    merged = second | first
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    for keyword in ("properties", "patternProperties"):
        if keyword in first and keyword in second:
            merged[keyword] = first[keyword] | {
                name: {"allOf": [first[keyword][name], child]} if name in first[keyword] else child
                for name, child in second[keyword].items()
            }
    return merged


def inline_references(schema: Schema) -> Schema:
    """Return `schema` without references. A recursive or deep part keeps only its type."""
    for max_depth in DEPTH_LIMITS:
        try:
            inlined = _Inliner(schema, max_depth).inline_subschema(schema, 0, frozenset())
        except _TooLargeError:
            continue
        if len(msgspec.json.encode(inlined)) <= MAX_SCHEMA_BYTES:
            return inlined
    return _summarize_root(schema)


class _Inliner:
    def __init__(self, root: Schema, max_depth: int) -> None:
        self._definitions = root.get("$defs", {})
        self._max_depth = max_depth
        self._remaining_subschemas = MAX_NESTED_SUBSCHEMAS + len(root["properties"])

    def inline_subschema(self, source: Schema, depth: int, ancestors: frozenset[str]) -> Schema:
        """`ancestors` names the definitions that contain `source`."""
        self._remaining_subschemas -= 1
        if self._remaining_subschemas < 0:
            raise _TooLargeError
        if _REWRITTEN_KEYWORDS.isdisjoint(source) and depth < self._max_depth:
            return source
        resolved, names = resolve_subschema(self._definitions, source)
        if names:
            if names <= ancestors:
                return _summarize_subschema(resolved)
            ancestors |= names
        if depth >= self._max_depth:
            return _summarize_subschema(resolved)
        depth += 1
        schema: Schema = {}
        for keyword, value in resolved.items():
            if keyword in ("properties", "patternProperties"):
                schema[keyword] = {
                    name: self.inline_subschema(child, depth, ancestors)
                    for name, child in value.items()
                }
            elif keyword in ("anyOf", "oneOf", "prefixItems"):
                children = [self.inline_subschema(child, depth, ancestors) for child in value]
                schema["anyOf" if keyword == "oneOf" else keyword] = children
            elif keyword in ("items", "additionalProperties") and isinstance(value, dict):
                schema[keyword] = self.inline_subschema(value, depth, ancestors)
            elif keyword not in _OMITTED_KEYWORDS:
                schema[keyword] = value
        return _restrict_keywords(schema) if "required" in schema or "const" in schema else schema


def _restrict_keywords(schema: Schema) -> Schema:
    """Rewrite `const`, which Gemini ignores, and an undeclared `required`, which it rejects."""
    if type(schema.get("const")) in (str, int, float):
        schema["enum"] = [schema.pop("const")]
    required = schema.get("required", ())
    undeclared_names = [name for name in required if name not in schema.get("properties", ())]
    if not undeclared_names:
        return schema
    schema["required"] = [name for name in required if name in schema.get("properties", ())]
    return add_note(schema, "required", undeclared_names)


def _summarize_subschema(schema: Schema) -> Schema:
    summary: dict[str, Any] = {"type": schema["type"]} if "type" in schema else {}
    if "array" in summary.get("type", ()):
        summary["items"] = {}
    if "description" in schema:
        summary["description"] = truncate_text(schema["description"], MAX_SUMMARY_CHARACTERS)
    return summary


def _summarize_root(schema: Schema) -> Schema:
    """Return an open object with as many arguments as fit, starting with the required ones."""
    required = [name for name in schema.get("required", ()) if name in schema["properties"]]
    properties = {}
    size_bytes = 0
    for name in dict.fromkeys([*required, *schema["properties"]]):
        resolved, _ = resolve_subschema(schema.get("$defs", {}), schema["properties"][name])
        summary = _summarize_subschema(resolved)
        size_bytes += len(msgspec.json.encode((name, name, summary)))
        if size_bytes > MAX_SCHEMA_BYTES:
            break
        properties[name] = summary
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in required if name in properties],
        "additionalProperties": True,
    }
