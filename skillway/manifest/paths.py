"""Parses paths into a result, such as `items[*].note`. A path applies to each item of a list."""

import re
from collections.abc import Iterable

type PathTree = dict[str, PathTree]
"""A set of paths as a trie. An empty tree selects the entire value, and `*` matches any key."""

_SEGMENT = r'(?:[^."\[\]\s]+|"[^"]+")'
_LIST = r"(?:\[\*?\])*"
PATH = re.compile(
    rf"(?:\[\*?\])+(?:\.{_SEGMENT}{_LIST})*|{_SEGMENT}{_LIST}(?:\.{_SEGMENT}{_LIST})*"
)


def split_path(path: str) -> list[str]:
    """Split `path` into its keys. `@` is the entire result, and has no keys."""
    segments = re.findall(_SEGMENT, re.sub(r"\[\*?\]", "", path))
    return [segment.strip('"') for segment in segments if segment != "@"]


def build_path_tree(paths: Iterable[str]) -> PathTree | None:
    """Merge `paths` into a tree, or return None if there are none. A path covers its subtree."""
    split_paths = [split_path(path) for path in paths]
    return _merge_paths(split_paths) if split_paths else None


def _merge_paths(paths: list[list[str]]) -> PathTree:
    if not all(paths):
        return {}
    first_keys = dict.fromkeys(path[0] for path in paths)
    return {
        key: _merge_paths([path[1:] for path in paths if path[0] in (key, "*")])
        for key in first_keys
    }


def get_subtree(path_tree: PathTree | None, key: str) -> PathTree | None:
    """Return the subtree of `path_tree` that applies to the object key `key`."""
    return path_tree.get(key, path_tree.get("*")) if path_tree else path_tree


def has_path(path_tree: PathTree | None, path: str) -> bool:
    """Return whether `path_tree` selects the entire value at `path`. None selects everything."""
    is_unrestricted = path_tree is None
    for key in split_path(path):
        path_tree = get_subtree(path_tree, key)
    return is_unrestricted or path_tree == {}
