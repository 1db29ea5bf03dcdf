"""Converts plain data to a struct, with a readable error message for each invalid field."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import inspect

from skillway.errors import (
    Problem,
    describe_violation,
    format_suggestion,
    get_exception_text,
)
from skillway.messages import Message, join_messages

type Path = tuple[str | int, ...]

_JSON_TYPES: dict[type[inspect.Type], tuple[str, tuple[type, ...]]] = {
    inspect.StrType: (Message("type.string"), (str,)),
    inspect.IntType: (Message("type.integer"), (int,)),
    inspect.FloatType: (Message("type.number"), (int, float)),
    inspect.BoolType: (Message("type.boolean"), (bool,)),
    inspect.ListType: (Message("type.list"), (list,)),
    inspect.VarTupleType: (Message("type.list"), (list,)),
}
_OBJECT_TYPE = (Message("type.object"), (dict,))
_get_type_info: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


class FieldValidationError(ValueError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(*problems)
        self.problems = problems


def convert_to_struct[T](value: object, target_type: type[T]) -> T:
    """Convert `value` to `target_type`, as `msgspec.convert` does.

    The error lists every invalid field, and suggests the nearest name for an unknown key.
    """
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        problems = list(_iter_problems(value, _get_type_info(target_type), ()))
        raise FieldValidationError(
            problems or [Problem((), _describe_conversion_error(error))]
        ) from None


def _describe_conversion_error(error: msgspec.ValidationError) -> str:
    """Return the text of `error`, with the message id of a `__post_init__` error that caused it."""
    reason = get_exception_text(error.__cause__ or error)
    if not isinstance(reason, Message):
        return str(error)
    location = str(error).removeprefix(reason).removeprefix(" - at ")
    return (
        Message("validation.at_location", reason=reason, location=location) if location else reason
    )


def get_numeric_fields(struct_type: type) -> list[str]:
    info = _get_type_info(struct_type)
    return [
        field.name
        for field in (info.fields if isinstance(info, inspect.StructType) else ())
        if isinstance(
            getattr(field.type, "types", [field.type])[0], inspect.IntType | inspect.FloatType
        )
    ]


def _iter_problems(value: Any, info: inspect.Type, path: Path) -> Iterator[Problem]:
    match info:
        case inspect.Metadata():
            yield from _iter_problems(value, info.type, path)
        case inspect.UnionType() if value is not None or not info.includes_none:
            yield from _iter_problems(value, _select_union_member(value, info), path)
        case inspect.StructType() if isinstance(value, dict):
            yield from _iter_field_problems(value, info, path)
        case inspect.DictType() if isinstance(value, dict):
            for key, item in value.items():
                yield from _iter_problems(item, info.value_type, (*path, key))
        case inspect.ListType() | inspect.VarTupleType() if isinstance(value, list):
            yield from (
                Problem(path, message) for message in _iter_constraint_violations(value, info)
            )
            for index, item in enumerate(value):
                yield from _iter_problems(item, info.item_type, (*path, index))
        case inspect.LiteralType() if value not in info.values:
            allowed_values = join_messages([str(option) for option in info.values], ", ")
            yield Problem(
                path, describe_violation(value, Message("constraint.one_of", values=allowed_values))
            )
        case inspect.UnionType() | inspect.LiteralType() | inspect.AnyType():
            pass
        case _:
            yield from (
                Problem(path, message) for message in _iter_constraint_violations(value, info)
            )


def _select_union_member(value: Any, info: inspect.UnionType) -> inspect.Type:
    """Return the member whose JSON type is that of `value`, or else the first member."""
    for member in info.types:
        _, accepted_types = _JSON_TYPES.get(type(member), _OBJECT_TYPE)
        if type(value) in accepted_types and not isinstance(member, inspect.NoneType):
            return member
    return info.types[0]


def _iter_field_problems(
    value: dict[str, Any], info: inspect.StructType, path: Path
) -> Iterator[Problem]:
    fields = {field.encode_name: field for field in info.fields}
    for key, item in value.items():
        if key in fields:
            yield from _iter_problems(item, fields[key].type, (*path, key))
        elif info.forbid_unknown_fields:
            yield Problem(
                (*path, key),
                Message("validation.unknown_key", hint=_build_unknown_key_hint(key, fields)),
            )
    for key, field in fields.items():
        if field.required and key not in value:
            yield Problem((*path, key), Message("validation.required"))


def _build_unknown_key_hint(key: str, fields: dict[str, inspect.Field]) -> str:
    for name, field in fields.items():
        field_type = getattr(field.type, "types", [field.type])[0]
        if any(
            nested_field.encode_name == key for nested_field in getattr(field_type, "fields", ())
        ):
            return Message("validation.misplaced_key", parent=name)
    return format_suggestion(key, fields) or Message(
        "validation.known_keys", keys=join_messages(list(fields), ", ")
    )


def _iter_constraint_violations(value: Any, info: inspect.Type) -> Iterator[str]:
    """Yield a message for each type or range constraint in `info` that `value` violates."""
    expected_type, accepted_types = _JSON_TYPES.get(type(info), _OBJECT_TYPE)
    if type(value) not in accepted_types:
        constraints = [Message("constraint.must_be", expected=expected_type)]
        if str in accepted_types and isinstance(value, int | float):
            constraints.append(Message("constraint.needs_quotes"))
        yield describe_violation(value, join_messages(constraints, "; "))
        return
    unit = Message("unit.characters") if isinstance(value, str) else Message("unit.items")
    min_length = getattr(info, "min_length", None)
    if min_length and not value:
        yield Message("validation.empty")
    elif min_length and len(value) < min_length:
        yield Message("validation.too_short", limit=min_length, unit=unit)
    max_length = getattr(info, "max_length", None)
    if max_length and len(value) > max_length:
        yield Message("validation.too_long", length=len(value), unit=unit, limit=max_length)
    pattern = getattr(info, "pattern", None)
    if pattern and not re.search(pattern, value):
        yield describe_violation(value, Message("constraint.pattern", pattern=pattern))
    minimum = getattr(info, "ge", None)
    if minimum is not None and value < minimum:
        yield describe_violation(value, Message("constraint.minimum", limit=minimum))
    exclusive_minimum = getattr(info, "gt", None)
    if exclusive_minimum is not None and value <= exclusive_minimum:
        yield describe_violation(
            value, Message("constraint.exclusive_minimum", limit=exclusive_minimum)
        )
    maximum = getattr(info, "le", None)
    if maximum is not None and value > maximum:
        yield describe_violation(value, Message("constraint.maximum", limit=maximum))
