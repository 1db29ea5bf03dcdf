"""Finds the differences between two JSON values."""

from collections.abc import Iterator
from typing import Any

from skillway.errors import Problem, format_value
from skillway.json_codec import encode_canonical


def find_differences(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Problem]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield Problem((*path, key), f"was {format_value(old[key])} and is now absent")
            elif key not in old:
                yield Problem((*path, key), f"was absent and is {format_value(new[key])}")
            else:
                yield from find_differences(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from find_differences(dict(enumerate(old)), dict(enumerate(new)), path)
    elif encode_canonical(old) != encode_canonical(new):
        yield Problem(path, f"was {format_value(old)} and is {format_value(new)}")
