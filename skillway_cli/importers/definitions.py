"""Holds the converted schemas that others reference, and rewrites schemas across references."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from skillway.manifest.model import Schema

DEPENDENCY_KEYWORDS = ("dependentRequired", "dependentSchemas")
COMPOSITION_KEYWORDS = ("allOf", "anyOf", "oneOf")
CLOSING_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
ANNOTATION_KEYWORDS = ("description", "title", "default", "examples", "deprecated", "readOnly")

_PLAIN_OBJECT_KEYWORDS = {
    *("type", "properties", "required", "description", "writeOnly"),
    *CLOSING_KEYWORDS,
    *DEPENDENCY_KEYWORDS,
}


class Definitions:
    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {}
        """By name. A schema that is still being converted is absent."""

    def attach_definitions(self, schema: Schema) -> Schema:
        """Return `schema` with the definitions that it references under `$defs`."""
        definitions: dict[str, Schema] = {}
        pending_json = [msgspec.json.encode(schema)]
        while pending_json:
            for encoded_name in re.findall(
                rb'(?<!\\)"\$ref":"#/\$defs/([\w.-]+)"', pending_json.pop()
            ):
                name = encoded_name.decode()
                if name not in definitions and name in self.schemas:
                    definitions[name] = self.schemas[name]
                    pending_json.append(msgspec.json.encode(definitions[name]))
        return schema | ({"$defs": dict(sorted(definitions.items()))} if definitions else {})

    def inline_reference(self, schema: Schema) -> Schema:
        """Return `schema` with its own `$ref` replaced by the definition, if that is complete."""
        definition = self.schemas.get(_get_reference_name(schema))
        if definition is None:
            return schema
        return self.inline_reference(combine_schemas(definition, omit_keywords(schema, ["$ref"])))

    def expand_schema(self, schema: Schema) -> Schema:
        """Merge in the `$ref` and any `allOf` of plain objects, to expose the properties."""
        schema = self.inline_reference(schema)
        merged = omit_keywords(schema, ["allOf"])
        for subschema in map(self.expand_schema, schema.get("allOf", ())):
            if not is_plain_object(subschema):
                return schema
            properties = dict(merged.get("properties", {}))
            for name, field in get_fields(subschema).items():
                properties[name] = combine_schemas(properties.get(name, {}), field)
            required = dict.fromkeys([*merged.get("required", ()), *subschema.get("required", ())])
            merged |= {"properties": properties} if properties else {}
            merged |= {"required": list(required)} if required else {}
            if subschema.get("type") == "object":
                merged.setdefault("type", "object")
            for keyword in subschema.keys() & DEPENDENCY_KEYWORDS:
                merged[keyword] = subschema[keyword] | merged.get(keyword, {})
        return merged

    def expand_alternatives(self, schema: Schema) -> list[Schema]:
        """Return the expanded branches of the first `anyOf` in `schema` or in its `allOf`.

        Each branch includes the other constraints of `schema`.
        """
        schema = self.expand_schema(schema)
        if "anyOf" in schema:
            shared = omit_keywords(schema, ["anyOf"])
            branches = [branch for branch in schema["anyOf"] if branch != {"type": "null"}]
            return [
                alternative
                for branch in branches
                for alternative in self.expand_alternatives({"allOf": [branch, shared]})
            ]
        conjuncts = schema.get("allOf", [])
        for index, conjunct in enumerate(conjuncts):
            branches = self.expand_alternatives(conjunct)
            if branches != [self.expand_schema(conjunct)]:
                others = [*conjuncts[:index], *conjuncts[index + 1 :]]
                return [
                    self.expand_schema(schema | {"allOf": [branch, *others]}) for branch in branches
                ]
        return [schema]

    def iter_branches(self, schema: Schema) -> Iterator[Schema]:
        """Yield `schema` and each subschema that describes the same value."""
        pending = [schema]
        visited_names = set()
        for branch in pending:
            yield branch
            name = _get_reference_name(branch)
            if name in self.schemas and name not in visited_names:
                visited_names.add(name)
                pending.append(self.schemas[name])
            for keyword in COMPOSITION_KEYWORDS:
                pending += branch.get(keyword, ())

    def get_types(self, schema: Schema) -> set[str]:
        """Return the types that any branch of `schema` declares or implies."""
        types: set[str] = set()
        for branch in self.iter_branches(schema):
            declared = branch.get("type", ())
            types.update([declared] if isinstance(declared, str) else declared)
            if not declared and branch.keys() & {"properties", "additionalProperties"}:
                types.add("object")
            if not declared and branch.keys() & {"items", "prefixItems"}:
                types.add("array")
        return types

    def remove_fields(self, schema: Schema, names: set[str], parent: str | None = None) -> Schema:
        """Return `schema` with the fields `names` neither declared nor required in any branch.

        With `parent`, they are the fields of that property.
        """
        affected_names = names if parent is None else {parent}
        if all(
            affected_names.isdisjoint([*branch.get("required", ()), *branch.get("properties", ())])
            for branch in self.iter_branches(schema)
        ):
            return schema
        result = dict(self.inline_reference(schema))
        properties = result.get("properties", {})
        if parent is None:
            result = remove_required(result, names)
            result |= {"properties": omit_keywords(properties, names)} if properties else {}
        elif parent in properties:
            result["properties"] = properties | {
                parent: self.remove_fields(properties[parent], names)
            }
        for keyword in result.keys() & COMPOSITION_KEYWORDS:
            result[keyword] = [
                self.remove_fields(branch, names, parent) for branch in result[keyword]
            ]
        return result

    def build_merge_patch(self, schema: Schema) -> Schema:
        """Return `schema` for a merge patch, in which any field outside an array may be null."""
        return self._convert_to_patch(self.expand_schema(schema), is_nullable=False)

    def _convert_to_patch(self, schema: Schema, *, is_nullable: bool = True) -> Schema:
        # Null is added in place. With an `anyOf` around an object, one invalid null in it would
        # cause the router to remove all of them.
        patch = add_null_value(schema) if is_nullable else dict(schema)
        name = _get_reference_name(schema)
        if name:
            patch_name = f"{name}.patch"
            if patch_name not in self.schemas:
                self.schemas[patch_name] = {}  # This ends the recursion.
                self.schemas[patch_name] = self._convert_to_patch(self.schemas[name])
            patch["$ref"] = f"#/$defs/{patch_name}"
        for keyword in schema.keys() & {"properties", "patternProperties"}:
            patch[keyword] = {
                key: self._convert_to_patch(field) for key, field in schema[keyword].items()
            }
        for keyword in schema.keys() & CLOSING_KEYWORDS:
            if isinstance(schema[keyword], dict):
                patch[keyword] = self._convert_to_patch(schema[keyword])
        for keyword in schema.keys() & COMPOSITION_KEYWORDS:
            patch[keyword] = [
                self._convert_to_patch(branch, is_nullable=is_nullable)
                for branch in schema[keyword]
            ]
        return patch


def is_plain_object(schema: Schema) -> bool:
    """Return whether `schema` allows only its `properties`, so that they can be flat arguments."""
    return (
        schema.keys() <= _PLAIN_OBJECT_KEYWORDS
        and schema.get("type", "object") in ("object", ["object", "null"])
        and all(schema.get(keyword, False) is False for keyword in CLOSING_KEYWORDS)
    )


def get_fields(schema: Schema) -> dict[str, Schema]:
    """Return the properties of a plain object, each of which inherits its `writeOnly`."""
    hints = {"writeOnly": True} if schema.get("writeOnly") else {}
    return {name: field | hints for name, field in schema.get("properties", {}).items()}


def omit_keywords(schema: dict[str, Any], keywords: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keywords}


def append_description(schema: Schema, sentence: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')} {sentence}".strip()}


def combine_schemas(target: Schema, siblings: Schema) -> Schema:
    """Return a schema that enforces both a `$ref`'s target and the keywords beside the `$ref`."""
    shared_keywords = (siblings.keys() & target.keys()) - {*ANNOTATION_KEYWORDS}
    if any(siblings[keyword] != target[keyword] for keyword in shared_keywords):
        return siblings | {"allOf": [target, *siblings.get("allOf", ())]}
    return target | siblings


def remove_required(schema: Schema, names: Collection[str]) -> Schema:
    required = [name for name in schema.get("required", ()) if name not in names]
    return omit_keywords(schema, ["required"]) | ({"required": required} if required else {})


def allow_null(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "const", "not", "if", *COMPOSITION_KEYWORDS}:
        annotations = {key: schema[key] for key in ANNOTATION_KEYWORDS if key in schema}
        return {"anyOf": [omit_keywords(schema, annotations), {"type": "null"}], **annotations}
    return add_null_value(schema)


def add_null_value(schema: Schema) -> Schema:
    """Return `schema` with null added to its own `type`, `enum` and `const`."""
    result = omit_keywords(schema, ["const"])
    types = schema.get("type", "null")
    types = [types] if isinstance(types, str) else types
    if "null" not in types:
        result["type"] = [*types, "null"]
    if "const" in schema:
        result["enum"] = [schema["const"]]
    if None not in result.get("enum", [None]):
        result["enum"] = [*result["enum"], None]
    return result


def _get_reference_name(schema: Schema) -> str:
    return str(schema.get("$ref", "")).rpartition("/")[2]
