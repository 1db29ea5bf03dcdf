"""Converts schemas of any OpenAPI version or draft to self-contained JSON Schema 2020-12."""

import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Any, Literal

import msgspec

from skillway.errors import format_value, truncate_text
from skillway.manifest.model import Schema
from skillway_cli.importers import discriminators, keywords
from skillway_cli.importers.definitions import (
    ANNOTATION_KEYWORDS,
    CLOSING_KEYWORDS,
    Definitions,
    allow_null,
    append_description,
    combine_schemas,
    omit_keywords,
    remove_required,
)
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.inheritance import Inheritance, Source
from skillway_cli.importers.keywords import parse_boolean
from skillway_cli.importers.references import References

MAX_DESCRIPTION_CHARACTERS = 300
MAX_INLINE_BYTES = 1000
"""A larger referenced schema stays under `$defs`."""

INVALID_SCHEMA = "A schema that is not an object accepts any value"
UNREADABLE_SCHEMA = "A part of an input schema that cannot be read accepts any value"
UNREADABLE_TEXT = "A description or summary that cannot be read is omitted"

_ANNOTATION_TYPES = {
    **dict.fromkeys(("title", "description", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly"), bool),
    "examples": list,
    "default": object,
}
_DRAFT_WITHOUT_REFERENCE_SIBLINGS = re.compile(r".*json-schema\.org/draft-0[3-7]/.*")

type _Losses = Counter[Literal["omitted", "loosened"]]
"""Counts the constraints that were omitted, and those that may accept more than their source."""


class Converter:
    """Converts the schemas of one document.

    A constraint that cannot be converted is omitted, together with any constraint that would then
    reject more values. Each referenced schema is converted once, so its warnings are reported once.
    """

    def __init__(
        self, references: References, warnings: Warnings, *, is_openapi: bool = True
    ) -> None:
        """With `is_openapi`, apply its rules for requests: `readOnly`, files and discriminators."""
        self.references = references
        self.warnings = warnings
        self.definitions = Definitions()
        self.inheritance = Inheritance(references)
        self._is_openapi = is_openapi
        self._names: dict[tuple[int, bool], str] = {}
        self._recursive_names: set[str] = set()
        self._losses: _Losses = Counter()
        self._losses_by_name: dict[str, _Losses] = {}

    def read_text(
        self, node: Any, location: str, max_characters: int = MAX_DESCRIPTION_CHARACTERS
    ) -> str:
        """Return the first paragraph of a description, on one line, to save a model's tokens."""
        try:
            text = self.references.resolve_node(node)
        except UnusableError as error:
            self.warnings.add(UNREADABLE_TEXT, f"{location} ({error})")
            return ""
        if text and isinstance(text, dict | list):
            self.warnings.add(UNREADABLE_TEXT, location)
            return ""
        return truncate_text(
            " ".join(str(text or "").strip().split("\n\n")[0].split()), max_characters
        )

    def convert_schema(self, source: Any, location: str, *, is_parent: bool = False) -> Schema:
        """Convert `source` to JSON Schema 2020-12.

        `location` identifies `source` in warnings and errors, as in `POST /pets: body.name`. With
        `is_parent`, `source` is being inherited from, and does not stand for its subtypes.
        """
        if isinstance(source, bool):
            return {} if source else {"not": {}}
        if not isinstance(source, dict):
            self._add_loss(INVALID_SCHEMA, f"{location} ({format_value(source)})")
            return {}
        schema = None
        if self._is_openapi and not is_parent:
            schema = self._convert_subtypes(source, location)
        if schema is None:
            schema = self._convert_constraints(source, location, is_parent=is_parent)
        if parse_boolean(source.get("nullable")) or parse_boolean(source.get("x-nullable")):
            return allow_null(schema)
        return schema

    def expand_schema(self, schema: Schema) -> Schema:
        return self.definitions.expand_schema(schema)

    def attach_definitions(self, schema: Schema) -> Schema:
        return self.definitions.attach_definitions(schema)

    def _add_loss(self, cause: str, detail: str) -> None:
        self.warnings.add(cause, detail)
        self._losses["omitted"] += 1

    def _convert_subschema(self, source: Any, location: str, *, is_parent: bool = False) -> Schema:
        try:
            return self.convert_schema(source, location, is_parent=is_parent)
        except UnusableError as error:
            if self._is_openapi:  # The schema may decide how the request is encoded.
                raise
            self._add_loss(UNREADABLE_SCHEMA, f"{location} ({error})")
            return {}

    def _convert_constraints(self, source: Source, location: str, *, is_parent: bool) -> Schema:
        own_keywords = source
        if is_parent and self.inheritance.lists_subtypes(source):
            own_keywords = omit_keywords(source, ("oneOf", "anyOf"))
        elif "$ref" in source and self._ignores_reference_siblings():
            own_keywords = {key: source[key] for key in ANNOTATION_KEYWORDS if key in source}
        own_keywords = keywords.normalize_keywords(own_keywords, location, self.references)
        is_subtype = is_parent or ("allOf" in source and self.inheritance.is_subtype(source))
        schema = self._convert_value_keywords(own_keywords, location)

        omitted_count = self._losses["omitted"]
        self._convert_compositions(own_keywords, schema, location, is_subtype=is_subtype)
        self._convert_conditions(own_keywords, schema, location)
        target = self._convert_target(source, location, is_parent) if "$ref" in source else None
        has_dynamic_reference = not source.keys().isdisjoint(("$dynamicRef", "$recursiveRef"))
        if self._losses["omitted"] > omitted_count or has_dynamic_reference:
            # An omitted subschema no longer marks the fields and items that it evaluates.
            own_keywords = omit_keywords(
                own_keywords, ("unevaluatedProperties", "unevaluatedItems")
            )
        read_only_names = (
            self.inheritance.find_read_only_names(source) if self._is_openapi else set()
        )
        self._convert_members(own_keywords, schema, location, read_only_names)
        schema = self._add_annotations(own_keywords, schema, location)
        if target is not None:
            schema = combine_schemas(target, schema)
        if not self._is_openapi:
            return schema
        schema = self._remove_read_only_fields(source, schema, read_only_names)
        # Merging lets a subtype add fields to a parent with `additionalProperties: false`.
        return self.definitions.expand_schema(schema) if is_subtype else schema

    def _remove_read_only_fields(self, source: Source, schema: Schema, names: set[str]) -> Schema:
        """Remove the fields that one subschema of `source` makes read-only from the others."""
        find_names = self.inheritance.find_read_only_names
        if names:
            schema = self.definitions.remove_fields(schema, names)
        for name, fields in self.inheritance.get_properties(source).items():
            nested_names = set().union(*map(find_names, fields)) if len(fields) > 1 else set()
            if nested_names:
                schema = self.definitions.remove_fields(schema, nested_names, parent=name)
        for alternative in (
            self.inheritance.get_alternatives(source) if "required" in schema else ()
        ):
            schema = remove_required(schema, find_names(alternative))
        return schema

    def _ignores_reference_siblings(self) -> bool:
        """Return whether the document names a draft that ignores the keywords beside a `$ref`."""
        return not self._is_openapi and bool(
            _DRAFT_WITHOUT_REFERENCE_SIBLINGS.fullmatch(str(self.references.root.get("$schema")))
        )

    def _convert_subtypes(self, source: Source, location: str) -> Schema | None:
        """Return the union of the schemas that a discriminator lets replace `source`, if any."""
        inheritance = self.inheritance
        if "discriminator" not in source and "allOf" not in source:
            return None
        discriminator = inheritance.read_discriminator(source)
        if discriminator is None or any(
            map(inheritance.get_alternatives, inheritance.get_ancestors(source).values())
        ):
            return None
        descendants = inheritance.find_descendants(source, discriminator)
        if len(descendants) == 1 and not inheritance.is_subtype(source):
            return None
        branches = []
        for subtype in inheritance.assign_values(descendants, discriminator):
            name = inheritance.get_name(subtype.source) or "subtype"
            schema = self._convert_definition(subtype.source, name, location, is_parent=True)
            branches.append((subtype, schema))
        schemas = discriminators.tag_branches(
            branches, discriminator, self.definitions, is_enforced=len(descendants) > 1
        )
        if len(schemas) <= 1:
            return schemas[0] if schemas else None
        description = self.read_text(source.get("description"), location)
        return {"anyOf": schemas} | ({"description": description} if description else {})

    def _convert_target(self, source: Source, location: str, is_parent: bool) -> Schema:
        target = self.inheritance.resolve_alias(self.references.get_target(source))
        if not isinstance(self.references.resolve_node(target), dict | bool):
            raise UnusableError(f"the $ref {truncate_text(source['$ref'])} is not a schema")
        address, _, fragment = source["$ref"].partition("#")
        name = fragment.rpartition("/")[2] or PurePosixPath(address).stem or "root"
        return self._convert_definition(target, name, location, is_parent=is_parent)

    def _convert_definition(
        self, source: Any, preferred_name: str, location: str, *, is_parent: bool
    ) -> Schema:
        """Return the conversion of `source` if it is small, and otherwise a `$ref` to it."""
        name = self._names.get((id(source), is_parent))
        if name is None:
            name = re.sub(r"[^\w.-]", "_", preferred_name, flags=re.ASCII)
            name += ".base" if is_parent else ""
            while name in self._losses_by_name:
                name += "_"
            self._names[id(source), is_parent] = name
            # Until it is complete, a recursive definition may yet lose a constraint.
            self._losses_by_name[name] = Counter(["loosened"])
            earlier_losses = self._losses.copy()
            location = f"{location.partition(': ')[0]}: {name.removesuffix('.base')}"
            try:
                definition = self._convert_subschema(source, location, is_parent=is_parent)
            except Exception:  # A definition that was completed meanwhile may reference this one.
                self._names.clear()
                self.definitions.schemas.clear()
                self._recursive_names.clear()
                self._losses_by_name.clear()
                raise
            if is_parent and name in self._recursive_names:
                # A subtype that referenced it meanwhile could not merge its own fields into it.
                definition = omit_keywords(
                    definition, [key for key in CLOSING_KEYWORDS if definition.get(key) is False]
                )
            self.definitions.schemas[name] = definition
            self._losses_by_name[name] = self._losses - earlier_losses
        else:
            self._losses.update(self._losses_by_name[name].keys())
        if name not in self.definitions.schemas:
            self._recursive_names.add(name)
        elif name not in self._recursive_names:
            definition = self.definitions.schemas[name]
            if len(msgspec.json.encode(definition)) <= MAX_INLINE_BYTES:
                return definition
        return {"$ref": f"#/$defs/{name}"}

    def _convert_value_keywords(self, source: Source, location: str) -> Schema:
        warning_count = self.warnings.count
        for key in keywords.find_unknown_keys(source, keywords.KNOWN_KEYWORDS):
            self.warnings.add(keywords.UNSUPPORTED_KEYWORD, f"{location} ({key})")
        if self._is_openapi:
            schema = keywords.convert_content_keywords(source, location, self.warnings)
        else:
            schema = keywords.convert_value_keywords(source, location, self.warnings)
        self._losses["omitted"] += self.warnings.count - warning_count
        return schema

    def _add_annotations(self, source: Source, schema: Schema, location: str) -> Schema:
        if not self._is_openapi:
            return schema | {
                key: value
                for key, value in source.items()
                if key.startswith("x-") or isinstance(value, _ANNOTATION_TYPES.get(key, ()))
            }
        description = self.read_text(source.get("description"), location)
        if description:
            schema = schema | {"description": description}
        if schema.get("format") in keywords.BASE64_FORMATS:  # Some providers drop `format`.
            encoding = "base64url" if schema["format"] == "base64url" else "base64"
            schema = append_description(schema, f"In {encoding}.")
        # `default` is only described: the gateway would send it, and overwrite a field that a
        # partial update omits.
        if source.get("default") is not None:
            schema = append_description(schema, f"Default: {format_value(source['default'])}.")
        return schema

    def _convert_compositions(
        self, source: Source, schema: Schema, location: str, *, is_subtype: bool
    ) -> None:
        if source.get("allOf"):
            schema["allOf"] = [
                self._convert_subschema(subschema, location, is_parent=is_subtype)
                for subschema in source["allOf"]
            ]
        for keyword in ("anyOf", "oneOf"):
            if not source.get(keyword):
                continue
            loss_count = self._losses.total()
            branches = self._convert_alternatives(source, keyword, location)
            # The branches of real documents overlap, and so may branches that lost a constraint.
            if keyword == "oneOf" and (self._is_openapi or self._losses.total() > loss_count):
                self._losses["loosened"] += 1
                keyword = "anyOf"
            if keyword in schema:
                schema.setdefault("allOf", []).append({keyword: branches})
            else:
                schema[keyword] = branches
        for name, subschema in source.get("dependentSchemas", {}).items():
            converted = self._convert_subschema(subschema, location)
            schema.setdefault("dependentSchemas", {})[name] = converted

    def _convert_alternatives(self, source: Source, keyword: str, location: str) -> list[Schema]:
        branches = [self._convert_subschema(node, location) for node in source[keyword]]
        if not (self._is_openapi and "discriminator" in source):
            return branches
        discriminator = self.inheritance.read_discriminator(source)
        sources = [self.inheritance.resolve_alias(node) for node in source[keyword]]
        if discriminator is None or not all(isinstance(node, dict) for node in sources):
            return branches
        subtypes = self.inheritance.assign_branch_values(sources, discriminator)
        return discriminators.tag_branches(
            list(zip(subtypes, branches, strict=True)),
            discriminator,
            self.definitions,
            is_enforced=False,
        )

    def _convert_conditions(self, source: Source, schema: Schema, location: str) -> None:
        """Convert the keywords under which a looser subschema could reject a valid value."""
        for keyword in ("not", "if", "contains"):
            loss_count = self._losses.total()
            self._convert_keyword(source, keyword, schema, location)
            if self._losses.total() > loss_count:
                self._losses["omitted"] += 1
                schema.pop("maxContains" if keyword == "contains" else keyword, None)
        for keyword in ("then", "else") if "if" in schema else ():
            self._convert_keyword(source, keyword, schema, location)

    def _convert_members(
        self, source: Source, schema: Schema, location: str, read_only_names: set[str]
    ) -> None:
        """Convert the keywords that describe an object's fields or an array's items."""
        if "properties" in source:
            schema["properties"] = {}
        for name, field in omit_keywords(source.get("properties", {}), read_only_names).items():
            # Draft 3 marks a required property in the property's own schema.
            if isinstance(field, dict) and field.get("required") is True:
                schema["required"] = list(dict.fromkeys([*schema.get("required", ()), name]))
            schema["properties"][name] = self._convert_subschema(field, f"{location}.{name}")
        for pattern, subschema in source.get("patternProperties", {}).items():
            patterns = schema.setdefault("patternProperties", {})
            if keywords.is_supported_pattern(pattern):
                patterns[pattern] = self._convert_subschema(subschema, f"{location}.*")
            else:
                detail = f"{location} (patternProperties: {format_value(pattern)})"
                self._add_loss(keywords.UNSUPPORTED_PATTERN, detail)
                # These keywords would reject the keys that the omitted pattern matches.
                source = omit_keywords(source, CLOSING_KEYWORDS)
        if source.get("prefixItems"):
            schema["prefixItems"] = [
                self._convert_subschema(subschema, location) for subschema in source["prefixItems"]
            ]
        for keyword in ("items", "unevaluatedItems", "propertyNames", *CLOSING_KEYWORDS):
            self._convert_keyword(source, keyword, schema, location)
        if source.get("x-kubernetes-preserve-unknown-fields") and "properties" in schema:
            schema.setdefault("additionalProperties", True)

    def _convert_keyword(self, source: Source, keyword: str, schema: Schema, location: str) -> None:
        subschema = source.get(keyword)
        if isinstance(subschema, bool | str) and parse_boolean(subschema) is not None:
            schema[keyword] = parse_boolean(subschema)
        elif subschema is not None:
            schema[keyword] = self._convert_subschema(subschema, f"{location}.{keyword}")
