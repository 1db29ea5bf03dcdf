"""Pairs the fields that two versions of a schema declare, through references and combinators."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import re2

from skillway.manifest.model import Schema
from skillway.manifest.references import resolve_local_reference

type Path = tuple[str, ...]

ITEM = "[*]"
ANY_KEY = "*"
MAX_SCHEMA_GROUPS = 50_000

_ITEM_KEYWORDS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")


class UnsupportedSchemaError(Exception):
    """The fields cannot be paired. The message is a predicate whose subject is the schema."""


class SchemaGroup:
    """All subschemas that may apply to one value, through `$ref` and the combinator keywords."""

    def __init__(self, document: Schema, schemas: Iterable[Any]) -> None:
        self._document = document
        self.nodes: dict[int, Schema] = {}
        stack = list(schemas)
        while stack:
            node = stack.pop()
            if isinstance(node, dict) and id(node) not in self.nodes:
                self.nodes[id(node)] = node
                stack += (node.get("then"), node.get("else"), self._resolve_reference(node))
                for keyword in ("dependentSchemas", "dependencies"):
                    stack += node.get(keyword, {}).values()
                for keyword in ("allOf", "anyOf", "oneOf"):
                    stack += node.get(keyword, ())

    @property
    def identity(self) -> frozenset[int]:
        """The node ids, which are equal for all plain references to the same definition."""
        return frozenset(key for key, node in self.nodes.items() if node.keys() != {"$ref"})

    def get_keyword_values(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self.nodes.values() if keyword in node]

    def get_fields(self) -> dict[str, SchemaGroup]:
        schemas_by_name = defaultdict(list)
        for properties in self.get_keyword_values("properties"):
            for name, schema in properties.items():
                if schema is not False:
                    schemas_by_name[name].append(schema)
        return {
            name: SchemaGroup(self._document, schemas) for name, schemas in schemas_by_name.items()
        }

    def get_members(self) -> dict[str, SchemaGroup]:
        """Return the schema groups of the array items and of the map values."""
        items = [value for keyword in _ITEM_KEYWORDS for value in self.get_keyword_values(keyword)]
        items = [
            item for value in items for item in (value if isinstance(value, list) else [value])
        ]
        values = [
            *self.get_keyword_values("additionalProperties"),
            *self.get_keyword_values("unevaluatedProperties"),
        ]
        values += (
            schema
            for schemas_by_pattern in self.get_keyword_values("patternProperties")
            for schema in schemas_by_pattern.values()
        )
        return {
            ITEM: SchemaGroup(self._document, items),
            ANY_KEY: SchemaGroup(self._document, values),
        }

    def has_implicit_field(self, name: str) -> bool:
        """Return whether a keyword other than `properties` may declare the field `name`."""
        for keyword in ("additionalProperties", "unevaluatedProperties", "propertyNames"):
            if any(
                isinstance(schema, dict) and schema for schema in self.get_keyword_values(keyword)
            ):
                return True
        if any(
            _can_match(pattern, name)
            for schemas_by_pattern in self.get_keyword_values("patternProperties")
            for pattern in schemas_by_pattern
        ):
            return True
        keywords = ("required", "const", "enum", "dependentRequired", "dependencies", "if")
        return any(
            _has_name(value, name)
            for keyword in keywords
            for value in self.get_keyword_values(keyword)
        )

    def _resolve_reference(self, node: Schema) -> Any:
        """Return the target of the JSON pointer or anchor in the `$ref` of `node`, if any."""
        reference = node.get("$ref", "#")
        has_nested_id = node is not self._document and not node.get("$id", "#").startswith("#")
        if (
            has_nested_id
            or not reference.startswith("#")
            or {"$dynamicRef", "$recursiveRef"} & node.keys()
        ):
            raise UnsupportedSchemaError("has a reference that is neither a pointer nor an anchor")
        if "$ref" not in node:
            return None
        if reference.partition("/")[0] != "#":
            return _find_anchor(self._document, reference)
        return resolve_local_reference(self._document, reference)


def _find_anchor(value: Any, reference: str) -> Schema | None:
    if isinstance(value, dict):
        if reference[1:] in (value.get("$anchor"), value.get("$dynamicAnchor")) or reference in (
            value.get("$id"),
            value.get("id"),
        ):
            return value
        value = list(value.values())
    matches = (_find_anchor(item, reference) for item in value) if isinstance(value, list) else ()
    return next(filter(None, matches), None)


def _can_match(pattern: str, name: str) -> bool:
    try:
        return bool(re2.search(pattern, name))
    except re2.error:
        return True


def _has_name(value: Any, name: str) -> bool:
    if isinstance(value, dict):
        return name in value or _has_name(list(value.values()), name)
    return (
        any(_has_name(item, name) for item in value) if isinstance(value, list) else value == name
    )


@dataclass(frozen=True)
class SchemaPair:
    path: Path
    old: SchemaGroup
    new: SchemaGroup
    old_fields: dict[str, SchemaGroup]
    new_fields: dict[str, SchemaGroup]


def iter_schema_pairs(old: Schema, new: Schema) -> Iterator[SchemaPair]:
    """Yield each schema group that `old` and `new` share, once, with its shortest path.

    Visited pairs are skipped, so recursive schemas terminate.
    """
    queue: list[tuple[Path, SchemaGroup, SchemaGroup]] = [
        ((), SchemaGroup(old, [old]), SchemaGroup(new, [new]))
    ]
    visited = set()
    for path, old_group, new_group in queue:
        identity = old_group.identity, new_group.identity
        if identity in visited:
            continue
        visited.add(identity)
        if len(queue) > MAX_SCHEMA_GROUPS:
            raise UnsupportedSchemaError(f"has more than {MAX_SCHEMA_GROUPS} subschemas to compare")
        pair = SchemaPair(
            path=path,
            old=old_group,
            new=new_group,
            old_fields=old_group.get_fields(),
            new_fields=new_group.get_fields(),
        )
        yield pair
        old_members = old_group.get_members()
        old_groups = {
            name: old_members[ANY_KEY]
            for name in pair.new_fields
            if old_group.has_implicit_field(name)
        }
        old_groups |= pair.old_fields
        queue += [
            ((*path, name), old_groups[name], group)
            for name, group in pair.new_fields.items()
            if name in old_groups
        ]
        queue += [
            ((*path, segment), old_members[segment], group)
            for segment, group in new_group.get_members().items()
            if group.nodes or old_members[segment].nodes
        ]


def remove_added_fields(old: Schema, new: Schema, *, include_required: bool = False) -> Schema:
    """Return a copy of `new` without the fields that `old` does not declare.

    The copy and `new` agree on every value that uses only the fields of `old`. A definition that is
    referenced from several paths therefore retains a field if `old` has it at any of those paths.
    Added required fields are removed only if `include_required` is true.
    """
    new = copy.deepcopy(new)
    nodes: dict[int, Schema] = {}
    retained_names: dict[int, set[str]] = defaultdict(set)
    for pair in iter_schema_pairs(old, new):
        existing_names = {
            name
            for name in pair.new_fields
            if name in pair.old_fields or pair.old.has_implicit_field(name)
        }
        nodes |= pair.new.nodes
        for identity in pair.new.nodes:
            retained_names[identity] |= existing_names
    for identity, node in nodes.items():
        for name, schema in list(node.get("properties", {}).items()):
            is_required = name in node.get("required", ())
            if (
                name not in retained_names[identity]
                and schema is not False
                and (include_required or not is_required)
            ):
                del node["properties"][name]
                if is_required:
                    node["required"].remove(name)
        if node.get("required") == []:  # Draft 4 forbids an empty list.
            del node["required"]
    return new
