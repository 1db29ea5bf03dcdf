"""Converts a part of a sentence to a value that a parameter's schema accepts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from typing import Any

from router_svc.catalog.snapshot import Version
from router_svc.routing.arguments.parameters import Parameter, get_phrase
from router_svc.routing.language import dates, lexicon, numbers
from router_svc.routing.language.segments import Kind, fold_width
from skillway import json_codec
from skillway.json_numbers import convert_for_validation, parse_lossless

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT")


def convert_text(
    version: Version, parameter: Parameter, text: str, kind: Kind, now: datetime
) -> Any:
    """Return `text` as a value or a list item of `parameter`, or None if it is not valid."""
    for value in _generate_values(parameter, text, kind, now):
        if is_valid_value(version, parameter.name, value):
            return value
        if parameter.is_list and _is_valid_item(version, parameter.name, value):
            return value
    return None


def is_valid_value(version: Version, name: str, value: Any) -> bool:
    errors = version.input_validator.iter_errors({name: convert_for_validation(value)})
    return not any(error.instance_path[:1] == [name] for error in errors)


def _is_valid_item(version: Version, name: str, value: Any) -> bool:
    errors = version.input_validator.iter_errors({name: [convert_for_validation(value)]})
    return all(
        error.instance_path[:1] != [name] or error.schema_path[-1] == "minItems" for error in errors
    )


def _generate_values(parameter: Parameter, text: str, kind: Kind, now: datetime) -> Iterator[Any]:
    folded = fold_width(text)
    if kind == "json":
        with suppress(json_codec.InvalidJsonError):
            yield json_codec.decode_exact(text.encode(errors="replace"))
        return
    if "boolean" in parameter.types and folded.lower() in lexicon.BOOLEANS:
        yield lexicon.BOOLEANS[folded.lower()]
    if parameter.is_flag:
        return
    option = parameter.options.get(get_phrase(text)) if parameter.options else None
    if option:
        yield option
    if parameter.is_date:
        if kind == "date":
            yield from _generate_dates(parameter, folded, now)
        elif kind == "quoted":
            yield folded
        return
    number = None
    if kind in ("number", "quoted") and parameter.types & {"integer", "number"}:
        number = numbers.parse_number(folded)
    if number is not None and not re.match(r"0\d", folded):
        if number == int(number):
            yield int(number)
        else:
            with suppress(ValueError):  # The number is too long.
                yield parse_lossless(str(number))
    if "string" in parameter.types:
        if kind == "number" and parameter.is_money and not parameter.is_identifier:
            yield str(numbers.parse_number(folded))
        yield folded if kind in ("number", "code") else text


def _generate_dates(parameter: Parameter, text: str, now: datetime) -> Iterator[str]:
    period = dates.parse_period(text.lower(), now.date())
    if not period:
        return
    is_end = parameter.side == "end"
    if period.first != period.last and not parameter.is_bound:
        return
    day = period.last if is_end else period.first
    if parameter.format == "date":
        if not period.instant:
            yield day.isoformat()
    elif period.instant:
        if _TIMESTAMP.match(text):
            yield text
        yield period.instant.replace(tzinfo=period.instant.tzinfo or now.tzinfo).isoformat()
    elif parameter.is_bound:
        yield datetime.combine(day, time(23, 59, 59) if is_end else time(), now.tzinfo).isoformat()
