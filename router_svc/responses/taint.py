"""Tracks untrusted text through a mapping, by comparing its results on plain and marked data."""

from collections.abc import Iterable
from typing import Any

from skillway.manifest.paths import PathTree, get_subtree


def find_tainted_paths(plain_result: Any, marked_result: Any) -> PathTree | None:
    """Return the paths at which `plain_result` may contain untrusted text, or None.

    If the structure of `marked_result` differs at a path, that entire subtree is tainted.
    """
    if plain_result == marked_result or not isinstance(plain_result, str | list | dict):
        return None
    if (
        isinstance(plain_result, dict)
        and isinstance(marked_result, dict)
        and plain_result.keys() == marked_result.keys()
    ):
        subtrees = {
            key: find_tainted_paths(value, marked_result[key])
            for key, value in plain_result.items()
        }
        return {key: tree for key, tree in subtrees.items() if tree is not None} or None
    if (
        isinstance(plain_result, list)
        and isinstance(marked_result, list)
        and len(plain_result) == len(marked_result)
    ):
        return merge_trees(map(find_tainted_paths, plain_result, marked_result, strict=True))
    return {}


def merge_trees(trees: Iterable[PathTree | None]) -> PathTree | None:
    """Return the union of `trees`, in which None selects no path and `{}` selects all paths."""
    present_trees = [tree for tree in trees if tree is not None]
    if not present_trees:
        return None
    if not all(present_trees):
        return {}
    keys = {key for tree in present_trees for key in tree}
    return {
        key: merge_trees(get_subtree(tree, key) for tree in present_trees) or {}
        for key in sorted(keys)
    }
