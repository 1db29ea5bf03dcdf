"""Compiles RE2 patterns, which match in linear time, on first use."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import re2

type Span = tuple[int, int]
"""The start and end indexes of a substring."""

MAX_MEMORY_BYTES = 64 << 20


@cache
def compile_pattern(pattern: str, *, longest_match: bool = False) -> Any:
    options = re2.Options()
    options.max_mem = MAX_MEMORY_BYTES
    options.longest_match = longest_match
    return re2.compile(pattern, options)


def compile_set(patterns: Iterable[str]) -> Any:
    """Compile `patterns` into a set whose `Match` returns the matching indexes, or None."""
    options = re2.Options()
    options.max_mem = MAX_MEMORY_BYTES
    pattern_set = re2.Set.SearchSet(options)
    for pattern in patterns:
        pattern_set.Add(pattern)
    pattern_set.Compile()
    return pattern_set
