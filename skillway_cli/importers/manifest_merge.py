"""Applies a source's changes to a manifest that has local edits, as a three-way merge."""

import copy
import io
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

type Document = dict[str, Any]

_ABSENT: Any = object()
_PATH_LISTS = (("policy", "sensitive"), ("output", "untrusted"))


def merge_manifests(
    local: Document, base: Document, remote: Document, conflicts: list[str]
) -> Document:
    """Return `local` with the changes from `base` to `remote`. Paths are merged as a set."""
    manifests = [copy.deepcopy(manifest) for manifest in (local, base, remote)]
    for manifest in manifests:
        for section, _ in _PATH_LISTS:
            manifest.setdefault(section, {})
    merged, base, remote = manifests
    _exclude_local_output_keys(merged, base, remote)
    merged_paths = {
        (section, key): _merge_paths(*(manifest[section].pop(key, []) for manifest in manifests))
        for section, key in _PATH_LISTS
    }
    _merge_changes(merged, base | {"version": "1.0.0"}, remote, conflicts)
    for (section, key), paths in merged_paths.items():
        if paths:
            merged[section][key] = paths
        if not merged[section]:
            del merged[section]
    return merged


def rewrite_yaml(file: Path, old_manifest: Document, new_manifest: Document) -> bytes:
    """Return the content of `file` with the changes from `old_manifest` to `new_manifest`."""
    yaml = YAML()  # This library is slow, but preserves comments.
    yaml.preserve_quotes = True
    yaml.width = 100
    yaml.representer.ignore_aliases = lambda *_: True
    document = yaml.load(file.read_text(encoding="utf-8-sig"))
    _merge_changes(document, old_manifest, new_manifest, [])
    stream = io.BytesIO()
    yaml.dump(document, stream)
    return stream.getvalue()


def _exclude_local_output_keys(local: Document, base: Document, remote: Document) -> None:
    """Remove from `base` and `remote` their description of a result that `local` redefines."""
    has_selection = "select" in local["output"]
    imported_schemas = (None, base.get("outputSchema"), remote.get("outputSchema"))
    has_local_contract = (
        local["output"].get("enforceSchema", True)
        and local.get("outputSchema") not in imported_schemas
    )
    for manifest in (base, remote):
        if has_selection or has_local_contract:
            manifest.pop("outputSchema", None)
            manifest["output"].pop("enforceSchema", None)
        if has_selection:
            manifest["output"].pop("untrusted", None)


def _merge_paths(local: list[str], base: list[str], remote: list[str]) -> list[str]:
    """Apply to `local` the additions and removals between `base` and `remote`."""
    retained = [path for path in local if path in remote or path not in base]
    return retained + [path for path in remote if path not in base and path not in local]


def _merge_changes(
    local: MutableMapping[str, Any], base: Any, remote: Any, conflicts: list[str], path: str = ""
) -> None:
    """Apply to `local` each change from `base` to `remote`, as a three-way merge.

    A value that also changed in `local` is preserved, and its path is appended to `conflicts`.
    """
    for key in {**base, **remote}:
        local_value = local.get(key, _ABSENT)
        base_value = base.get(key, _ABSENT)
        remote_value = remote.get(key, _ABSENT)
        if base_value == remote_value or local_value == remote_value:
            continue
        if (
            isinstance(local_value, dict)
            and isinstance(remote_value, dict)
            and (base_value is _ABSENT or isinstance(base_value, dict))
        ):
            nested_base = {} if base_value is _ABSENT else base_value
            _merge_changes(local_value, nested_base, remote_value, conflicts, path=f"{path}{key}.")
        elif local_value != base_value:
            conflicts.append(path + key)
        elif remote_value is _ABSENT:
            del local[key]
        else:
            local[key] = remote_value
