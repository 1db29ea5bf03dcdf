"""Builds the input schema that all tool formats start from. The gateway enforces the original."""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from router_svc.catalog.portable_schemas import PortableSchema
from router_svc.catalog.schema_references import DEFINITION_PREFIX
from skillway.manifest.model import Schema
from skillway.manifest.references import resolve_local_reference

MAX_ROOT_DEPTH = 32
"""The limit on references and branches that are followed to find the root's properties."""

_UNION_KEYWORDS = ("anyOf", "oneOf")
_FORBIDDEN_ROOT_KEYWORDS = frozenset(
    (*_UNION_KEYWORDS, "allOf", "$ref", "not", "enum", "const", "$anchor")
)
# These may name or count a bound argument, which the caller does not send.
_CROSS_PROPERTY_KEYWORDS = frozenset(
    ("if", "then", "else", "dependentRequired", "dependentSchemas", "minProperties")
)
_REFERENCE = re.compile(rb'"\$ref":"%s([^"]+)"' % re.escape(DEFINITION_PREFIX).encode())
_PROPERTY_DECLARATION = re.compile(rb'[pP]roperties"|"propertyNames"|"\$ref"')


class _RootFields(NamedTuple):
    alternatives: dict[str, list[Any]]
    """The subschemas of each property, one for each branch of a union that declares it."""
    required: list[str]
    is_free_form: bool


def build_common_schema(schema: Schema) -> Schema:
    """Return `schema` with an object root that declares every argument, and has no composition."""
    if not _FORBIDDEN_ROOT_KEYWORDS.isdisjoint(schema):
        root = _flatten_root(schema)
        schema = {key: root[key] for key in root if key not in _FORBIDDEN_ROOT_KEYWORDS}
    return {**schema, "type": "object", "properties": schema.get("properties", {})}


def build_input_schema(portable: PortableSchema, bound_names: Iterable[str]) -> Schema:
    """Return the common schema of `portable`, without the arguments in `bound_names`."""
    schema = build_common_schema(portable.schema)
    hidden_names = {portable.aliases.get(name, name) for name in bound_names}
    if hidden_names:
        required = [name for name in schema.pop("required", ()) if name not in hidden_names]
        schema = {key: schema[key] for key in schema if key not in _CROSS_PROPERTY_KEYWORDS}
        schema["properties"] = {
            name: child for name, child in schema["properties"].items() if name not in hidden_names
        }
        schema |= {"required": required} if required else {}
    if "$defs" in schema and (hidden_names or portable.schema.keys() & _FORBIDDEN_ROOT_KEYWORDS):
        return _remove_unused_definitions(schema)
    return schema


def get_root_constraints(schema: Schema) -> list[Schema]:
    """Return the members of the root's `allOf` that only relate arguments, and declare none."""
    return [
        member
        for member in schema.get("allOf", ())
        if not _PROPERTY_DECLARATION.search(msgspec.json.encode(member))
    ]


def _flatten_root(schema: Schema) -> Schema:
    fields = _collect_fields(schema, schema, 0, {})
    target = resolve_local_reference(schema, schema.get("$ref"))
    root = (target if isinstance(target, dict) else {}) | schema
    root["properties"] = {
        name: {"anyOf": alternatives} if alternatives[1:] else alternatives[0]
        for name, alternatives in fields.alternatives.items()
    }
    if fields.required:
        root["required"] = fields.required
    if fields.is_free_form:
        root.setdefault("additionalProperties", True)
    return root


def _collect_fields(
    root: Schema, schema: Any, depth: int, cache: dict[int, _RootFields]
) -> _RootFields:
    if not isinstance(schema, dict) or depth > MAX_ROOT_DEPTH:
        return _RootFields({}, [], False)
    if id(schema) in cache:
        return cache[id(schema)]
    fields = _RootFields(
        {name: [child] for name, child in schema.get("properties", {}).items()},
        list(schema.get("required", ())),
        bool(schema.get("additionalProperties") or schema.get("patternProperties")),
    )
    cache[id(schema)] = fields  # A reference back to `schema` gets only its own fields.
    members = [resolve_local_reference(root, schema.get("$ref")), *schema.get("allOf", ())]
    conjuncts = [fields, *(_collect_fields(root, member, depth + 1, cache) for member in members)]
    for keyword in _UNION_KEYWORDS:
        branches = [
            _collect_fields(root, branch, depth + 1, cache) for branch in schema.get(keyword, ())
        ]
        if branches:
            conjuncts.append(_merge_branches(branches))
    cache[id(schema)] = _merge_conjuncts(conjuncts)
    return cache[id(schema)]


def _merge_branches(branches: list[_RootFields]) -> _RootFields:
    distinct_schemas: dict[str, dict[bytes, Any]] = {}
    for branch in branches:
        for name, alternatives in branch.alternatives.items():
            schema_by_json = distinct_schemas.setdefault(name, {})
            schema_by_json.update({msgspec.json.encode(child): child for child in alternatives})
    required_by_all = set.intersection(*(set(branch.required) for branch in branches))
    return _RootFields(
        {name: list(schemas.values()) for name, schemas in distinct_schemas.items()},
        [name for name in branches[0].required if name in required_by_all],
        any(branch.is_free_form for branch in branches),
    )


def _merge_conjuncts(conjuncts: list[_RootFields]) -> _RootFields:
    merged: dict[str, list[Any]] = {}
    for conjunct in conjuncts:
        for name, alternatives in conjunct.alternatives.items():
            match merged.get(name, [True]), alternatives:
                case [first], _ if first is True or first == {}:
                    merged[name] = alternatives
                case [dict(first)], [dict(second)] if not _has_subschemas(second):
                    merged[name] = [second | first]
    required = dict.fromkeys(name for conjunct in conjuncts for name in conjunct.required)
    is_free_form = any(conjunct.is_free_form for conjunct in conjuncts)
    return _RootFields(merged, list(required), is_free_form)


def _has_subschemas(schema: Schema) -> bool:
    """Return whether `schema` has a keyword whose meaning may depend on its siblings."""
    return "additionalProperties" in schema or any(
        isinstance(value, dict) for value in schema.values()
    )


def _remove_unused_definitions(schema: Schema) -> Schema:
    root = dict(schema)
    definitions = root.pop("$defs")
    used_definitions: Schema = {}
    pending = deque([root])
    while pending:
        for name in map(bytes.decode, _REFERENCE.findall(msgspec.json.encode(pending.popleft()))):
            if name in definitions and name not in used_definitions:
                used_definitions[name] = definitions[name]
                pending.append(definitions[name])
    return root | {"$defs": used_definitions} if used_definitions else root
