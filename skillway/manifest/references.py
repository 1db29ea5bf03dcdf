"""Resolves a `$ref` that is a JSON pointer into its own document."""

import re
from typing import Any
from urllib.parse import unquote

import jsonpointer


def resolve_local_reference(document: Any, reference: object) -> Any:
    """Return the value that `reference` points to in `document`.

    Return None if the target is missing, or if `reference` is an anchor or is external.
    """
    if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
        return None
    # Validators treat an unescaped ~ as a literal character.
    pointer = re.sub("~(?![01])", "~0", unquote(reference[1:]))
    try:
        return jsonpointer.resolve_pointer(document, pointer)
    except jsonpointer.JsonPointerException, TypeError:
        return None
