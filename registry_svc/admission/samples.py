"""Generates small candidate values for a schema, which the caller must check with a validator."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from jsonschema_rs import CanonicalSchema
from jsonschema_rs import canonical as views

MAX_DEPTH = 6
MAX_LENGTH = 300
_GENERIC_SAMPLES: list[Any] = ["a", 1, 0.5, True, None, [], {}, {"other": 1}, [1], ["a"]]
_STRING_SAMPLES = ["a", "A", "1", "12345678", "a b", "", "2026-01-02", "2026-01-02T03:04:05Z"]


def generate_samples(schema: CanonicalSchema, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        return

    def get_first_sample(subschema: CanonicalSchema | None) -> Any:
        return next(generate_samples(subschema, depth + 1), None) if subschema else "a"

    schema_view = schema.view()
    match schema_view:
        case views.ConstView():
            yield schema_view.value
        case views.EnumView():
            yield from schema_view.values
        case views.ReferenceView() if target := schema.definition(schema_view.uri):
            yield from generate_samples(target, depth + 1)
        case views.TypedGroupView():
            yield from generate_samples(schema_view.body, depth + 1)
        case views.AnyOfView() | views.OneOfView() | views.AllOfView():
            for branch in schema_view.branches:
                yield from itertools.islice(
                    generate_samples(branch, depth + 1), len(_GENERIC_SAMPLES)
                )
        case views.StringView():
            length = min(schema_view.min_length or 0, MAX_LENGTH)
            yield from (text.ljust(length, text[:1] or "a") for text in _STRING_SAMPLES)
        case views.IntegerView() | views.NumberView():
            for bound in (schema_view.minimum, schema_view.maximum):
                if bound is not None:
                    floor = math.floor(bound)
                    yield from (floor, floor + 1, floor - 1, float(bound), floor + 0.5)
            yield from (1, 0.5, 0, -1)
        case views.ArrayView():
            remaining_count = min(schema_view.min_items or 0, MAX_LENGTH) - len(
                schema_view.prefix_items
            )
            items = [
                *map(get_first_sample, schema_view.prefix_items),
                *[get_first_sample(schema_view.items)] * remaining_count,
            ]
            yield from (
                items,
                [
                    *items,
                    *(get_first_sample(constraint.schema) for constraint in schema_view.contains),
                ],
                [*items, 1],
            )
        case views.ObjectView():
            value = {
                name: get_first_sample(schema_view.properties.get(name))
                for name in schema_view.required
            }
            yield from (value, value | {"other": 1})
        case views.MultiTypeView():
            yield from (
                sample for sample in _GENERIC_SAMPLES if _get_json_type(sample) in schema_view.types
            )
        case _:
            yield from _GENERIC_SAMPLES


def _get_json_type(value: object) -> str:
    type_names = {
        str: "string",
        int: "integer",
        float: "number",
        bool: "boolean",
        list: "array",
        dict: "object",
    }
    return type_names.get(type(value), "null")
