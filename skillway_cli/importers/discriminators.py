"""Expresses a discriminator in JSON Schema, as a union or as the flat fields of its subtypes."""

from collections.abc import Sequence
from typing import Any

from skillway.errors import format_value
from skillway.manifest.model import Schema
from skillway_cli.importers.definitions import (
    Definitions,
    append_description,
    combine_schemas,
    get_fields,
    omit_keywords,
)
from skillway_cli.importers.inheritance import Discriminator, Subtype

MAX_LISTED_VALUES = 8


def tag_branches(
    branches: Sequence[tuple[Subtype, Schema]],
    discriminator: Discriminator,
    definitions: Definitions,
    *,
    is_enforced: bool,
) -> list[Schema]:
    """Return the schema of each subtype, with the discriminator values that select it.

    Unless `is_enforced`, values that are only implied by a schema's name are only described.
    """
    name = discriminator.property_name
    tagged_branches = []
    for subtype, schema in branches:
        constraints: Schema = {}
        if subtype.source is discriminator.default_source:
            excluded = [
                value for other, _ in branches if other is not subtype for value in other.values
            ]
            constraints = {"not": {"enum": excluded}} if excluded else {}
        elif subtype.values and (is_enforced or subtype.is_explicit):
            constraints = {"enum": subtype.values}
        elif is_enforced:  # No value selects it, as with an abstract parent.
            continue
        elif subtype.values:
            constraints = {"description": f"Use {format_value(subtype.values[0])}."}
        is_required = discriminator.default_source is not None and "enum" in constraints
        tagged_branches.append(
            _constrain_field(schema, name, constraints, is_required, definitions)
        )
    return tagged_branches


def flatten_subtypes(subtypes: Sequence[Schema], property_name: str) -> tuple[Schema, list[Schema]]:
    """Return a plain object with the fields of all `subtypes`, and the conditions for each.

    A condition is an `if` and a `then` with `properties` and `required`.
    """
    required = [
        name
        for name in subtypes[0].get("required", ())
        if all(name in subtype.get("required", ()) for subtype in subtypes)
    ]
    fields_by_subtype: list[dict[str, Schema]] = [
        {name: {} for name in (property_name, *subtype.get("required", ()))} | get_fields(subtype)
        for subtype in subtypes
    ]
    tags = [dict(fields[property_name]) for fields in fields_by_subtype]
    properties = {property_name: _merge_tags(tags)}
    conflicting_names = set()
    for name in dict.fromkeys(name for fields in fields_by_subtype for name in fields):
        if name == property_name:
            continue
        variants: list[Schema] = []
        owner_tags = []
        for fields in fields_by_subtype:
            if name in fields:
                owner_tags.append(fields[property_name])
                variants += [] if fields[name] in variants else [fields[name]]
        properties[name] = variants[0]
        if len(variants) > 1:
            conflicting_names.add(name)
            properties[name] = {"anyOf": variants}
        if len(owner_tags) < len(subtypes):
            sentence = f"Only if {property_name} is {_describe_tags(owner_tags)}."
            properties[name] = append_description(properties[name], sentence)
    conditions = []
    for subtype, fields, tag in zip(subtypes, fields_by_subtype, tags, strict=True):
        own_required = [
            name for name in subtype.get("required", ()) if name not in (*required, property_name)
        ]
        own_fields = {name: field for name, field in fields.items() if name in conflicting_names}
        # Subtypes that share a value are alternatives, so neither one's constraints are certain.
        other_values = _get_tag_values([other for other in tags if other is not tag])
        if (own_required or own_fields) and not any(
            value in other_values for value in tag.get("enum", ())
        ):
            selector = {key: tag[key] for key in ("enum", "not") if key in tag}
            condition: Schema = {"properties": {property_name: selector}}
            condition |= {"required": [property_name]} if "enum" in tag else {}
            consequence = {"required": own_required, "properties": own_fields}
            consequence = {key: value for key, value in consequence.items() if value}
            conditions.append({"if": condition, "then": consequence})
            for name in own_required:
                sentence = f"Required for {_describe_tags([tag])}."
                properties[name] = append_description(properties[name], sentence)
    return {"properties": properties, "required": required}, conditions


def _constrain_field(
    schema: Schema, name: str, constraints: Schema, is_required: bool, definitions: Definitions
) -> Schema:
    expanded = definitions.expand_schema(schema)
    field = expanded.get("properties", {}).get(name, {})
    allowed_values = [field["const"]] if "const" in field else field.get("enum", ())
    is_redundant = [value for value in allowed_values if value is not None] == constraints.get(
        "enum"
    )
    if not constraints or (is_redundant and not is_required):
        return schema
    if "description" in constraints:
        field = append_description(field, constraints["description"])
    else:  # The values are among those that the replaced keywords allow.
        replaced = ("enum", "const") if "enum" in constraints else ("not",)
        field = combine_schemas(omit_keywords(field, replaced), constraints)
    required = dict.fromkeys([*expanded.get("required", ()), *([name] if is_required else [])])
    properties = expanded.get("properties", {}) | {name: field}
    return expanded | {"properties": properties} | ({"required": [*required]} if required else {})


def _get_tag_values(tags: Sequence[Schema]) -> list[Any]:
    values: list[Any] = []
    for tag in tags:
        values += [value for value in tag.get("enum", ()) if value not in values]
    return values


def _describe_tags(tags: Sequence[Schema]) -> str:
    values = _get_tag_values(tags)
    descriptions = [format_value(value) for value in values[:MAX_LISTED_VALUES]]
    if len(values) > MAX_LISTED_VALUES or not all("enum" in tag for tag in tags):
        descriptions.append("another value")
    return " or ".join(descriptions)


def _merge_tags(tags: Sequence[Schema]) -> Schema:
    merged = omit_keywords(tags[-1], ["enum", "not", "allOf", "$ref"])
    if all("enum" in tag for tag in tags):
        return merged | {"enum": _get_tag_values(tags)}
    return append_description(merged, f"Use {_describe_tags(tags)}.")
