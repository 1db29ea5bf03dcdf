"""Fills in defaults for the arguments that a caller omitted, or sent as null to omit them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from skillway.errors import Problem
from skillway.manifest.model import Manifest, Schema
from skillway.manifest.names import is_page_size
from skillway.manifest.references import resolve_local_reference

DEFAULT_PAGE_SIZE = 10
_NESTING_KEYWORDS = {"properties", "items", "allOf"}


@dataclass
class Defaults:
    values: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, Defaults] = field(default_factory=dict)
    items: Defaults | None = None

    def apply_to(self, value: Any) -> Any:
        """Return `value` with defaults added to its objects. A missing object is not created."""
        if isinstance(value, list) and self.items:
            return [self.items.apply_to(item) for item in value]
        if not (isinstance(value, dict) and (self.values or self.fields)):
            return value
        provided = {
            key: self.fields[key].apply_to(child) if key in self.fields else child
            for key, child in value.items()
        }
        return provided | {
            name: default for name, default in self.values.items() if name not in value
        }


def collect_defaults(root: Schema, is_valid: Callable[[Schema, Any], bool]) -> Defaults:
    """Collect the defaults that `root` declares at any depth.

    A default that fails `is_valid` for its own schema, such as null for a string, is skipped.
    """
    defaults_by_schema_id: dict[int, Defaults] = {}

    def visit_schema(schema: Any) -> Defaults | None:
        target = _resolve_schema(root, schema)
        if not (isinstance(schema, dict) and _NESTING_KEYWORDS & schema.keys()):
            schema = target
        if not _NESTING_KEYWORDS & schema.keys():
            return None
        if id(schema) not in defaults_by_schema_id:
            defaults = Defaults()
            defaults_by_schema_id[id(schema)] = defaults
            parents = [schema] if schema is target else [target, schema]
            branches = [
                _resolve_schema(root, branch)
                for parent in parents
                for branch in parent.get("allOf", ())
            ]
            for object_schema in (*parents, *branches):
                for name, subschema in object_schema.get("properties", {}).items():
                    local_keywords = subschema if isinstance(subschema, dict) else {}
                    keywords = _resolve_schema(root, subschema) | local_keywords
                    if "default" in keywords and is_valid(subschema, keywords["default"]):
                        defaults.values[name] = keywords["default"]
                    nested_defaults = visit_schema(subschema)
                    if nested_defaults:
                        defaults.fields[name] = nested_defaults
            defaults.items = visit_schema(schema.get("items", target.get("items")))
        return defaults_by_schema_id[id(schema)]

    return visit_schema(root) or Defaults()


def get_page_size_default(manifest: Manifest) -> dict[str, int]:
    """Return a page size argument for a read whose optional page size has no default."""
    for name, schema in manifest.properties.items() if manifest.effect == "read" else ():
        if not (is_page_size(name) and isinstance(schema, dict)) or name in manifest.required:
            continue
        for variant in (schema, *schema.get("anyOf", ())):  # FastAPI writes "integer or null".
            is_integer = isinstance(variant, dict) and variant.get("type") in (
                "integer",
                ["integer", "null"],
            )
            if (
                is_integer
                and schema.get("default") is None
                and not {"enum", "const"} & variant.keys()
            ):
                page_size = min(DEFAULT_PAGE_SIZE, variant.get("maximum", DEFAULT_PAGE_SIZE))
                return {name: int(max(variant.get("minimum", 1), page_size))}
    return {}


def _resolve_schema(root: Schema, schema: Any) -> Schema:
    target = resolve_local_reference(root, schema.get("$ref")) if isinstance(schema, dict) else None
    if target is not None:
        schema = target
    return schema if isinstance(schema, dict) else {}


def remove_invalid_nulls(value: Any, problems: Sequence[Problem]) -> Any:
    """Return `value` without the null fields at or below the path of any of `problems`."""
    invalid_paths = {problem.path for problem in problems}

    def remove_nulls(parent: Any, path: tuple[str | int, ...], is_parent_invalid: bool) -> Any:
        if not isinstance(parent, dict | list):
            return parent
        children = {}
        for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
            is_invalid = is_parent_invalid or (*path, key) in invalid_paths
            if child is not None or not is_invalid or isinstance(parent, list):
                children[key] = remove_nulls(child, (*path, key), is_invalid)
        return children if isinstance(parent, dict) else list(children.values())

    return remove_nulls(value, (), False)
