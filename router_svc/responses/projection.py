"""Projects a result onto the fields of its concise view."""

from typing import Any

from skillway.manifest.paths import PathTree, get_subtree


def project_fields(value: Any, fields: PathTree | None) -> Any:
    if fields and isinstance(value, list):
        return [project_fields(item, fields) for item in value]
    if fields and isinstance(value, dict):
        entries = ((key, item, get_subtree(fields, key)) for key, item in value.items())
        return {
            key: project_fields(item, subtree)
            for key, item, subtree in entries
            if subtree is not None
        }
    return value
