"""Maps the argument aliases of a tool definition back to the names in the skill's schema."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from router_svc.catalog.portable_schemas import convert_schema
from router_svc.catalog.schema_patterns import matches_pattern
from router_svc.catalog.schema_references import DEFINITION_PREFIX
from skillway.errors import Code, Problem, SkillwayError, format_value
from skillway.manifest.model import Schema
from skillway.messages import Message

type Path = tuple[str | int, ...]

log = logging.getLogger(__name__)


class _ValueSchemas:
    """The subschemas that may apply to one value, whichever branch of a union it matches."""

    def __init__(self, subschemas: list[Schema]) -> None:
        self.subschemas = subschemas
        self.names = {name for subschema in subschemas for name in _iter_names(subschema)}


class ArgumentAliases:
    def __init__(self, schema: Schema, alias_by_name: Mapping[str, str]) -> None:
        """`schema` is the portable schema, which declares the aliases."""
        self.alias_by_name = alias_by_name
        self._schema = schema
        self._name_by_alias = {alias: name for name, alias in alias_by_name.items()}

    def restore_names(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return `arguments` with the original names, or raise INVALID_PARAMETER.

        A key is an alias only where the schema declares it, so a free-form object is unchanged.
        """
        restored: dict[str, Any] = self._restore_value(arguments, [self._schema], (), {})
        return restored

    def get_sent_path(self, path: Path, sent_value: Any, prefers_aliases: bool) -> Path:
        """Return `path` with the keys of `sent_value`. `prefers_aliases` decides an absent key."""
        sent_path: list[str | int] = []
        for key in path:
            if isinstance(key, int):
                is_present = isinstance(sent_value, list) and key < len(sent_value)
                sent_key: str | int = key
            else:
                sent_keys = sent_value if isinstance(sent_value, dict) else {}
                alias = self.alias_by_name.get(key, key)
                is_alias = key not in sent_keys and (prefers_aliases or alias in sent_keys)
                sent_key = alias if is_alias else key
                is_present = sent_key in sent_keys
            sent_value = sent_value[sent_key] if is_present else None
            sent_path.append(sent_key)
        return tuple(sent_path)

    def _restore_value(
        self,
        value: Any,
        subschemas: Iterable[Any],
        path: Path,
        schema_cache: dict[tuple[int, ...], _ValueSchemas],
    ) -> Any:
        if not (isinstance(value, dict | list) and value):
            return value
        roots = [subschema for subschema in subschemas if isinstance(subschema, dict)]
        if not roots:
            return value
        cache_key = tuple(map(id, roots))
        if cache_key not in schema_cache:
            schema_cache[cache_key] = _ValueSchemas(self._expand_subschemas(roots))
        value_schemas = schema_cache[cache_key]
        if isinstance(value, list):
            return [
                self._restore_value(
                    item, _iter_item_schemas(value_schemas, index), (*path, index), schema_cache
                )
                for index, item in enumerate(value)
            ]
        restored = {}
        for key, child in value.items():
            name = self._name_by_alias.get(key, key) if key in value_schemas.names else key
            if name != key and name in value:
                predicate = Message("validation.duplicate_alias", name=format_value(name))
                message = Problem((*path, key), predicate).to_message()
                raise SkillwayError(Code.INVALID_PARAMETER, message)
            child_schemas = _iter_property_schemas(value_schemas, self.alias_by_name.get(key, key))
            restored[name] = self._restore_value(child, child_schemas, (*path, key), schema_cache)
        return restored

    def _expand_subschemas(self, roots: list[Schema]) -> list[Schema]:
        """Return `roots`, and every subschema that they apply to the same value."""
        expanded: dict[int, Schema] = {}
        pending = list(roots)
        while pending:
            subschema = pending.pop()
            if id(subschema) in expanded:
                continue
            expanded[id(subschema)] = subschema
            if "$ref" in subschema:
                name = subschema["$ref"].removeprefix(DEFINITION_PREFIX)
                pending.append(self._schema["$defs"][name])
            for keyword in ("allOf", "anyOf", "oneOf"):
                pending += subschema.get(keyword, ())
            pending += [subschema[key] for key in ("not", "if", "then", "else") if key in subschema]
            pending += subschema.get("dependentSchemas", {}).values()
        return list(expanded.values())


def build_argument_aliases(input_schema: Schema) -> ArgumentAliases | None:
    """Return the aliases that tool definitions of `input_schema` use, or None if there are none."""
    try:
        portable = convert_schema(input_schema)
    except Exception:  # The definition is then a fallback without aliases, and calls must work.
        log.exception("Cannot derive the argument aliases of an input schema")
        return None
    return ArgumentAliases(portable.schema, portable.aliases) if portable.aliases else None


def _iter_names(schema: Schema) -> Iterator[str]:
    for keyword in ("properties", "required", "dependentRequired", "dependentSchemas"):
        yield from schema.get(keyword, ())
    for names in schema.get("dependentRequired", {}).values():
        yield from names


def _iter_item_schemas(value_schemas: _ValueSchemas, index: int) -> Iterator[Any]:
    for schema in value_schemas.subschemas:
        prefix = schema.get("prefixItems", ())
        yield prefix[index] if index < len(prefix) else schema.get("items")
        yield schema.get("contains")


def _iter_property_schemas(value_schemas: _ValueSchemas, name: str) -> Iterator[Any]:
    for schema in value_schemas.subschemas:
        matches = [
            subschema
            for pattern, subschema in schema.get("patternProperties", {}).items()
            if matches_pattern(pattern, name)
        ]
        if name in schema.get("properties", ()):
            matches.append(schema["properties"][name])
        yield from matches or [schema.get("additionalProperties")]
        if name not in value_schemas.names:
            yield schema.get("unevaluatedProperties")
