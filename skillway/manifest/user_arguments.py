"""Finds the arguments that identify a user, in a schema and in a call."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from skillway.manifest.model import Manifest
from skillway.manifest.names import split_name_words

_USER_NAME = re.compile(r"(x|filter|by|for|as|acting|current|end)?user(id|uuid|name)?s?|uids?")
_PERSON_NAME = re.compile(r"(customer|member|employee)ids?")
_MAX_NAME_CHARACTERS = 24


def is_user_argument(name: str, *, includes_other_persons: bool = True) -> bool:
    """Return whether `name` is like `userId`, or optionally like `customerId`."""
    return len(name) <= _MAX_NAME_CHARACTERS and _is_user_name(name, includes_other_persons)


@functools.lru_cache(4096)
def _is_user_name(name: str, includes_other_persons: bool) -> bool:
    # `user[id]`, `filter[userId]` and `$userId` identify a user too.
    joined = re.sub(r"[\[\]$@:]", "", "".join(split_name_words(name)))
    if _USER_NAME.fullmatch(joined):
        return True
    return includes_other_persons and _PERSON_NAME.fullmatch(joined) is not None


def get_unbound_user_arguments(manifest: Manifest) -> list[str]:
    """Return the names of the user arguments that `inputSchema` declares at any depth."""
    root_properties = {
        name: schema
        for name, schema in manifest.properties.items()
        if name not in manifest.bindings
    }
    return get_user_arguments(manifest.input_schema | {"properties": root_properties})


def get_user_arguments(schema: Any) -> list[str]:
    return list(dict.fromkeys(filter(is_user_argument, _iter_property_names(schema))))


def _iter_property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield from schema["properties"]
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from _iter_property_names(child)


def find_other_user(
    value: Any, subject: str, *, is_end_user: bool, is_recursive: bool
) -> tuple[str | int, ...] | None:
    """Return the path of a user argument in `value` that does not equal `subject`."""
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        if (
            isinstance(key, str)
            and is_user_argument(key, includes_other_persons=is_end_user)
            and _is_other_user(child, subject)
        ):
            return (key,)
        if is_recursive and isinstance(child, dict | list):
            path = find_other_user(child, subject, is_end_user=is_end_user, is_recursive=True)
            if path:
                return (key, *path)
    return None


def _is_other_user(value: Any, subject: str) -> bool:
    if isinstance(value, list):
        return any(_is_other_user(item, subject) for item in value)
    if isinstance(value, dict):
        return _is_other_user(value.get("id"), subject)
    return not (value is None or isinstance(value, bool) or str(value) == subject)
