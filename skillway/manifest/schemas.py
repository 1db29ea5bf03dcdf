"""Compiles a manifest's JSON Schemas, and formats validation errors for a language model."""

import itertools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, Validator
from jsonschema_rs import ValidationErrorKind as Kind

from skillway.errors import (
    MAX_PROBLEMS,
    Problem,
    describe_violation,
    find_similar_words,
    format_suggestion,
    format_value,
    join_problems,
    truncate_text,
)
from skillway.json_numbers import convert_for_validation
from skillway.manifest.model import Schema
from skillway.messages import Message, join_messages

MAX_ALTERNATIVES_CHARACTERS = 300

# A schema can never cause a network request, and its patterns run in linear time.
SAFE_OPTIONS: dict[str, Any] = {
    "offline": True,
    "validate_formats": True,
    "pattern_options": jsonschema_rs.RegexOptions(),
}


def compile_schema(schema: Schema, *, should_validate_formats: bool = True) -> Validator:
    """Compile `schema`. Raise `ValidationError` if `schema` itself is invalid."""
    options: dict[str, Any] = SAFE_OPTIONS | {"validate_formats": should_validate_formats}
    return jsonschema_rs.validator_for(schema, **options)


def extract_definitions(schema: Schema) -> Schema:
    """Return the keywords of `schema` that a subschema needs for use as a standalone schema."""
    return {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}


def find_problems(validator: Validator, value: object, schema: Schema) -> list[Problem]:
    """Return the validation problems of `value`, or an empty list if it is valid."""
    try:
        if validator.is_valid(value):
            return []
    except ValueError:  # The validator rejects an ExactFloat, and accepts a Decimal.
        pass
    errors = validator.iter_errors(convert_for_validation(value))
    all_problems = (
        problem for error in errors for problem in describe_validation_error(error, schema)
    )
    return list(itertools.islice(all_problems, MAX_PROBLEMS + 1))


def describe_validation_error(error: ValidationError, schema: Schema) -> Iterator[Problem]:
    path = tuple(error.instance_path)
    match error.kind:
        case Kind.Required(name):
            arguments = error.instance if isinstance(error.instance, dict) and not path else {}
            unknown_keys = [
                key for key in list(arguments)[:100] if key not in schema.get("properties", ())
            ]
            similar_keys = find_similar_words(name, unknown_keys)
            if similar_keys:
                sent_name = truncate_text(similar_keys[0])
                yield Problem(
                    (*path, name), Message("validation.misspelled_required", sent_name=sent_name)
                )
            else:
                yield Problem((*path, name), Message("validation.required"))
        case Kind.AdditionalProperties(names) | Kind.UnevaluatedProperties(names):
            declared_names = () if path else schema.get("properties", ())
            for name in names:
                yield Problem(
                    (*path, name),
                    Message(
                        "validation.unknown_field",
                        suggestion=format_suggestion(name, declared_names),
                    ),
                )
        case _:
            yield Problem(path, describe_violation(error.instance, _describe_constraint(error)))


def _describe_constraint(error: ValidationError) -> str:
    match error.kind:
        case Kind.Type(types):
            return Message("constraint.type", types=join_messages(types, " or "))
        case Kind.Enum(options):
            allowed_values = join_problems([format_value(option) for option in options], ", ")
            return Message("constraint.one_of", values=allowed_values)
        case Kind.Constant(value):
            return Message("constraint.constant", value=format_value(value))
        case Kind.AnyOf(branches) | Kind.OneOfNotValid(branches):
            return _describe_alternatives(error, branches)
        case Kind.OneOfMultipleValid():
            return Message("constraint.ambiguous_one_of")
        case Kind.Not(schema):
            return Message("constraint.excluded_schema", schema=format_value(schema))
        case Kind.FalseSchema():
            return Message("constraint.false_schema")
    return (
        _describe_scalar_constraint(error)
        or _describe_collection_constraint(error)
        or Message(
            "constraint.other", keyword=error.kind.name, detail=truncate_text(error.message, 200)
        )
    )


def _describe_scalar_constraint(error: ValidationError) -> str | None:
    match error.kind:
        case Kind.Maximum(limit):
            return Message("constraint.maximum", limit=limit)
        case Kind.Minimum(limit):
            return Message("constraint.minimum", limit=limit)
        case Kind.ExclusiveMaximum(limit):
            return Message("constraint.exclusive_maximum", limit=limit)
        case Kind.ExclusiveMinimum(limit):
            return Message("constraint.exclusive_minimum", limit=limit)
        case Kind.MultipleOf(factor):
            return Message("constraint.multiple_of", factor=factor)
        case Kind.Pattern(pattern):
            return Message("constraint.pattern", pattern=pattern)
        case Kind.Format("regex"):
            return Message("constraint.regex")
        case Kind.Format(name) | Kind.ContentMediaType(name):
            return Message("constraint.format", format=name)
        case Kind.ContentEncoding(encoding):
            return Message("constraint.content_encoding", encoding=encoding)
        case Kind.FromUtf8():
            return Message("constraint.content_encoding", encoding="UTF-8")
    return None


def _describe_collection_constraint(error: ValidationError) -> str | None:
    match error.kind:
        case Kind.MaxLength(count) | Kind.MaxItems(count) | Kind.AdditionalItems(count):
            return Message("constraint.max_length", limit=count)
        case Kind.MinLength(count) | Kind.MinItems(count):
            return Message("constraint.min_length", limit=count)
        case Kind.UniqueItems():
            return Message("constraint.unique_items")
        case Kind.UnevaluatedItems():
            return Message("constraint.undeclared_items")
        case Kind.Contains():
            return Message("constraint.min_contains", limit=1)
        case Kind.MinContains(count):
            return Message("constraint.min_contains", limit=count)
        case Kind.MaxContains(count):
            return Message("constraint.max_contains", limit=count)
        case Kind.MinProperties(count):
            return Message("constraint.min_properties", limit=count)
        case Kind.MaxProperties(count):
            return Message("constraint.max_properties", limit=count)
        case Kind.Required(name):
            return Message("constraint.required_field", name=format_value(name))
        case Kind.AdditionalProperties(names) | Kind.UnevaluatedProperties(names):
            quoted_names = [format_value(name) for name in names[: MAX_PROBLEMS + 1]]
            return Message("constraint.undeclared_fields", names=join_problems(quoted_names, ", "))
        case Kind.PropertyNames(name_error):
            return Message(
                "constraint.field_name",
                name=format_value(name_error.instance),
                constraint=_describe_constraint(name_error),
            )
    return None


def _describe_alternatives(error: ValidationError, branches: list[list[ValidationError]]) -> str:
    """Join one constraint of each branch, omitting those past MAX_ALTERNATIVES_CHARACTERS."""
    constraints = dict.fromkeys(
        _describe_branch_constraint(error, branch[0]) for branch in branches if branch
    )
    alternatives: list[str] = []
    character_count = 0
    for constraint in constraints:
        character_count += len(constraint)
        if alternatives and character_count > MAX_ALTERNATIVES_CHARACTERS:
            alternatives.append("…")
            break
        alternatives.append(constraint)
    return join_messages(alternatives, ", or ")


def _describe_branch_constraint(parent: ValidationError, error: ValidationError) -> str:
    constraint = _describe_constraint(error)
    relative_path = Problem(tuple(error.instance_path[len(parent.instance_path) :]), "").field
    if not relative_path:
        return constraint
    return Message("constraint.at_path", path=relative_path, constraint=constraint)
