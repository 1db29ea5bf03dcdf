"""Reads the keywords of one schema in any draft, and warns about unusable values."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from skillway.errors import format_value
from skillway.manifest import media_types, schemas
from skillway.manifest.model import Schema
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.references import References

SUBSCHEMA_KEYWORDS = (
    "items",
    "additionalProperties",
    "not",
    "contains",
    "propertyNames",
    "if",
    "then",
    "else",
    "unevaluatedProperties",
    "unevaluatedItems",
)
SUBSCHEMA_ARRAY_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
SUBSCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")
FILE_SCHEMA: Schema = {"type": "string", "contentEncoding": "base64"}
BASE64_FORMATS = ("byte", "base64", "base64url")

INVALID_KEYWORD = "A keyword with an invalid value is not enforced by the gateway"
UNSUPPORTED_KEYWORD = "An unknown or unsupported keyword is not enforced by the gateway"
UNSUPPORTED_PATTERN = (
    "A pattern that is invalid or requires backtracking is not enforced by the gateway"
)

_TYPE_ALIASES = {
    "string": ("str",),
    "number": ("float", "double"),
    "integer": ("int", "long"),
    "boolean": ("bool",),
    "array": ("list",),
    "object": ("dict",),
    "null": (),
}
_TYPES = {alias: name for name, aliases in _TYPE_ALIASES.items() for alias in (name, *aliases)}
_ANNOTATIONS = """$schema $id $anchor $dynamicAnchor $recursiveAnchor $comment $defs $vocabulary
definitions title description summary default example examples deprecated readOnly xml id
externalDocs discriminator contentMediaType contentEncoding contentSchema"""


def parse_boolean(value: Any) -> bool | None:
    """Return None unless `value` is a boolean or a spelling of one, such as `"true"` or `yes`."""
    if not isinstance(value, int | str):
        return None
    booleans_by_text = {
        "true": True,
        "yes": True,
        "1": True,
        "false": False,
        "no": False,
        "0": False,
    }
    return booleans_by_text.get(str(value).strip().lower())


def is_supported_pattern(pattern: object) -> bool:
    try:
        return isinstance(pattern, str) and bool(schemas.compile_schema({"pattern": pattern}))
    except ValueError:
        return False


def _parse_number(value: Any) -> int | float | None:
    if isinstance(value, str):
        with suppress(ValueError, msgspec.DecodeError):
            value = msgspec.json.decode(value.strip().removeprefix("+"))
    return value if type(value) in (int, float) else None


def _parse_divisor(value: Any) -> int | float | None:
    number = _parse_number(value)
    return number if number is not None and number > 0 else None


def _parse_count(value: Any) -> int | None:
    number = _parse_number(value)
    return int(number) if number is not None and number >= 0 and number % 1 == 0 else None


def _parse_exclusive_bound(value: Any) -> int | float | None:
    """Parse an exclusive bound, which is a boolean in OpenAPI 3.0 and a number in 3.1."""
    number = _parse_number(value)
    return parse_boolean(value) if number is None else number


def _parse_type(value: Any) -> str | list[str] | None:
    # In YAML, an unquoted `null` in the list is not a string.
    names = value if isinstance(value, list) else [value]
    types = [_TYPES.get("null" if name is None else str(name).lower(), "") for name in names]
    types = list(dict.fromkeys(types))
    if not types or "" in types:
        return None
    return types if len(types) > 1 else types[0]


def _parse_names(value: Any) -> list[str] | None:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list) and all(type(name) in (str, int) for name in names):
        return list(dict.fromkeys(map(str, names)))
    return None


def _parse_dependent_required(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict):
        return None
    dependencies = {name: _parse_names(names) for name, names in value.items()}
    return None if None in dependencies.values() else dependencies


# Each parser returns None for an invalid value.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "type": _parse_type,
    "enum": lambda value: value if isinstance(value, list) and value else None,
    "format": lambda value: value if isinstance(value, str) else None,
    "pattern": lambda value: value if is_supported_pattern(value) else None,
    "minimum": _parse_number,
    "maximum": _parse_number,
    "exclusiveMinimum": _parse_exclusive_bound,
    "exclusiveMaximum": _parse_exclusive_bound,
    "multipleOf": _parse_divisor,
    **{
        bound + dimension: _parse_count
        for bound in ("min", "max")
        for dimension in ("Length", "Items", "Properties", "Contains")
    },
    "uniqueItems": parse_boolean,
    "writeOnly": parse_boolean,
    "nullable": parse_boolean,
    "required": _parse_names,
    "dependentRequired": _parse_dependent_required,
}
VALUE_KEYWORDS = frozenset(_PARSERS)
KNOWN_KEYWORDS = frozenset(
    {
        *VALUE_KEYWORDS,
        *SUBSCHEMA_KEYWORDS,
        *SUBSCHEMA_ARRAY_KEYWORDS,
        *SUBSCHEMA_MAP_KEYWORDS,
        *_ANNOTATIONS.split(),
        *("$ref", "const", "additionalItems", "dependencies"),
    }
)


def find_unknown_keys(node: dict[str, Any], known_keys: Iterable[str]) -> list[str]:
    """Return the keys of `node` that are neither in `known_keys` nor `x-` extensions."""
    unknown_keys = node.keys() - known_keys
    return [key for key in node if key in unknown_keys and not key.lower().startswith("x-")]


def normalize_keywords(
    source: dict[str, Any], location: str, references: References
) -> dict[str, Any]:
    """Resolve `$ref`s in place of keyword values, and rewrite older drafts' keywords."""
    source = dict(source)
    for keyword in source.keys() & VALUE_KEYWORDS:
        source[keyword] = references.resolve_node(source[keyword])
    if isinstance(source.get("enum"), list):
        source["enum"] = list(map(references.resolve_node, source["enum"]))
    for keyword in source.keys() & {*SUBSCHEMA_MAP_KEYWORDS, "dependencies"}:
        name = f"`{keyword}` of {location.partition(': ')[2]}"
        source[keyword] = references.resolve_object(source[keyword], name)
    for keyword in source.keys() & SUBSCHEMA_ARRAY_KEYWORDS:
        subschemas = source[keyword]
        if isinstance(subschemas, dict):
            resolved = references.resolve_node(subschemas)
            source[keyword] = resolved if isinstance(resolved, list) else [subschemas]
        elif not isinstance(subschemas, list | None):
            name = f"`{keyword}` of {location.partition(': ')[2]}"
            raise UnusableError(f"{name} is {format_value(subschemas)}, not an array")
    if isinstance(source.get("items"), list):
        source["prefixItems"] = source["items"]
        source["items"] = source.get("additionalItems")
    for name, dependency in source.get("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
        declared = references.resolve_object(source.get(keyword), f"`{keyword}`")
        source[keyword] = declared | {name: dependency}
    return source


def convert_value_keywords(source: dict[str, Any], location: str, warnings: Warnings) -> Schema:
    """Return the usable `VALUE_KEYWORDS` of `source` in 2020-12 form, without `nullable`."""
    schema: Schema = {}
    for keyword, parse_value in _PARSERS.items():
        # Generators write null for an absent keyword. A parent reads draft 3's boolean `required`.
        if source.get(keyword) is None or (keyword == "required" and type(source[keyword]) is bool):
            continue
        value = parse_value(source[keyword])
        if value is None:
            cause = UNSUPPORTED_PATTERN if keyword == "pattern" else INVALID_KEYWORD
            warnings.add(cause, f"{location} ({keyword}: {format_value(source[keyword])})")
        elif value is not False and keyword != "nullable":
            schema[keyword] = value
    if "const" in source:
        schema["const"] = source["const"]
    for bound in ("Minimum", "Maximum"):
        if schema.get(f"exclusive{bound}") is True:
            del schema[f"exclusive{bound}"]
            if bound.lower() in schema:
                schema[f"exclusive{bound}"] = schema.pop(bound.lower())
    # Kubernetes declares such a value as a string, because Swagger has no union of types.
    if schema.get("format") == "int-or-string" and schema.get("type") == "string":
        schema["type"] = ["integer", "string"]
    # On other types, a format such as int32 names a representation.
    if "string" not in schema.get("type", ()) and schema.get("format") != "password":
        schema.pop("format", None)
    return schema


def convert_content_keywords(source: dict[str, Any], location: str, warnings: Warnings) -> Schema:
    """Return `convert_value_keywords` of an OpenAPI schema, which may describe binary data.

    In the result, `contentEncoding` marks raw bytes, which a caller provides in base64. Text that
    the API itself takes in base64 has a `format` instead.
    """
    media_type = source.get("contentMediaType")
    hints = {"contentMediaType": media_type} if isinstance(media_type, str) else {}
    encoding = source.get("contentEncoding")
    if isinstance(encoding, str) and encoding.lower() not in ("binary", "8bit", "7bit"):
        encoded_format = "byte" if encoding.lower() == "base64" else encoding.lower()
        source = source | {"type": source.get("type") or "string", "format": encoded_format}
    elif _is_raw(source):
        source = source | {"type": "string", "format": "binary"}
        schema = convert_value_keywords(source, location, warnings)
        # The bounds describe the bytes, while the argument is their base64 encoding.
        for keyword in sorted(schema.keys() - {"type", "format", "writeOnly"}):
            warnings.add(UNSUPPORTED_KEYWORD, f"{location} ({keyword} of a file)")
        return FILE_SCHEMA | hints | ({"writeOnly": True} if "writeOnly" in schema else {})
    return convert_value_keywords(source, location, warnings) | hints


def _is_raw(source: dict[str, Any]) -> bool:
    if source.get("type") in ("array", "object") or source.get("format") in BASE64_FORMATS:
        return False
    media_type = source.get("contentMediaType")
    return (
        str(source.get("type")).lower() == "file"
        or source.get("format") in ("binary", "file")
        or source.get("contentEncoding") == "binary"
        or (isinstance(media_type, str) and media_types.get_kind(media_type) == "binary")
    )
