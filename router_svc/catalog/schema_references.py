"""Resolves a schema's references, including those that use `$id` or an anchor. It does no I/O."""

from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urljoin

import msgspec

from skillway.manifest.model import Schema
from skillway.manifest.references import resolve_local_reference

DEFINITION_PREFIX = "#/$defs/"

_ROOT_URI = "https://schema.invalid/root"


class ReferenceResolver:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._target_by_pointer: dict[str, Any] = {}
        self._schema_by_uri: dict[str, Schema] = {_ROOT_URI: root}
        self._base_uri_by_object_id: dict[int, str] = {}

    def resolve_reference(self, owner: Schema, reference: str) -> Any:
        """Return the target of `reference`, a keyword of the subschema `owner`, or None."""
        if reference.startswith("#/") and not self._has_embedded_resources:
            if reference not in self._target_by_pointer:
                self._target_by_pointer[reference] = self._resolve_pointer(reference)
            return self._target_by_pointer[reference]
        if not self._base_uri_by_object_id:
            self._index_identifiers(self._root, _ROOT_URI, "$id")
        address, _, fragment = reference.partition("#")
        uri = _join_uri(self._base_uri_by_object_id[id(owner)], address)
        if fragment and not fragment.startswith("/"):
            return self._schema_by_uri.get(f"{uri}#{fragment}")
        return resolve_local_reference(self._schema_by_uri.get(uri), f"#{fragment}")

    @cached_property
    def _has_embedded_resources(self) -> bool:
        """Whether a pointer may be relative to a subschema with an id, and not to the root."""
        is_draft_4 = "draft-04" in str(self._root.get("$schema"))
        return (b'"id":"' if is_draft_4 else b"$id") in msgspec.json.encode(self._root)

    def _resolve_pointer(self, reference: str) -> Any:
        name = reference.removeprefix(DEFINITION_PREFIX)
        definitions = self._root.get("$defs")
        if name.isidentifier() and isinstance(definitions, dict):  # It needs no unescaping.
            return definitions.get(name)
        return resolve_local_reference(self._root, reference)

    def _index_identifiers(self, value: Any, base_uri: str, id_keyword: str) -> None:
        if isinstance(value, list):
            for item in value:
                self._index_identifiers(item, base_uri, id_keyword)
        if not isinstance(value, dict):
            return
        if isinstance(value.get("$schema"), str):
            id_keyword = "id" if "draft-04" in value["$schema"] else "$id"
        anchors = [value.get("$anchor"), value.get("$dynamicAnchor")]
        if isinstance(value.get(id_keyword), str):
            address, _, fragment = value[id_keyword].partition("#")
            base_uri = _join_uri(base_uri, address)
            self._schema_by_uri.setdefault(base_uri, value)
            anchors.append(fragment)
        for anchor in filter(None, anchors):
            self._schema_by_uri.setdefault(f"{base_uri}#{anchor}", value)
        self._base_uri_by_object_id[id(value)] = base_uri
        for child in value.values():
            self._index_identifiers(child, base_uri, id_keyword)


def _join_uri(base_uri: str, address: str) -> str:
    with suppress(ValueError):  # An example may have an `$id` that is not a URI.
        return urljoin(base_uri, address)
    return address
