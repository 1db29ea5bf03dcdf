"""Resolves `$ref`s on demand, relative to the file that contains each one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from skillway.errors import format_value, truncate_text
from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.loader import Loader, LoadError

MAX_REFERENCE_CHARACTERS = 200
MAX_CHAIN_LENGTH = 64
"""The number of `$ref`s that may be followed to reach one value."""
MAX_ARRAY_DEPTH = 4

_MISSING: Any = object()


@dataclass(frozen=True)
class _Scope:
    """The context in which the `$ref`s of a node are interpreted."""

    file_uri: str
    document: Any
    base_uri: str
    """`file_uri`, or the nearest `$id` or `$self`."""
    resource: Any
    """The node that `base_uri` identifies."""


class References:
    """Resolves `$ref`s. Scopes are indexed by object identity, so documents stay unmodified."""

    def __init__(self, root: Any, loader: Loader | None = None) -> None:
        """Index `root`. Without `loader`, only references within `root` can be resolved."""
        self.root = root
        self._loader = loader
        self._documents: dict[str, Any] = {}
        self._scopes: dict[int, _Scope] = {}
        self._resources: dict[str, dict[str, Any]] = {}
        """Keyed by `$id` or `$self`, then by file, since several files may share an identifier."""
        self._anchors: dict[tuple[int, str], Any] = {}
        self._root_scope = self._index_document(loader.root.uri if loader else "", root)

    def resolve_node(self, node: Any) -> Any:
        """Follow `node`'s chain of `$ref`s. A sibling of a `$ref` overrides the target's key."""
        return self._follow_chain(node, ())

    def resolve_object(self, node: Any, name: str) -> dict[str, Any]:
        """Resolve an optional object. `name` identifies it in the error message."""
        value = self.resolve_node(node)
        if value is None or value == []:  # PHP encodes an empty object as an empty array.
            return {}
        if not isinstance(value, dict):
            raise UnusableError(f"{name} is {format_value(value)}, not an object")
        return value

    def resolve_array(self, node: Any, name: str) -> list[Any]:
        """Resolve an optional array and its items. A referenced array is spliced into it."""
        value = self.resolve_node(node)
        if value is None or value == {}:
            return []
        if is_reference(node) and isinstance(value, dict):
            value = [value]
        if not isinstance(value, list):
            raise UnusableError(f"{name} is {format_value(value)}, not an array")
        return list(self._flatten_array(value, 0))

    def get_target(self, node: dict[str, Any]) -> Any:
        """Return the node that `node["$ref"]` identifies, which may itself have a `$ref`."""
        return self._get_target(node, ())

    def resolve_uri(self, uri: str, discriminator: dict[str, Any]) -> Any:
        """Return the node at `uri`, a value in the Discriminator Object `discriminator`."""
        scope = self._scopes.get(id(discriminator), self._root_scope)
        return self._get_target({"$ref": uri}, (), scope)

    def _flatten_array(self, array: list[Any], depth: int) -> Iterator[Any]:
        if depth > MAX_ARRAY_DEPTH:
            raise UnusableError(
                f"an array includes itself, or nests more than {MAX_ARRAY_DEPTH} arrays"
            )
        for item in map(self.resolve_node, array):
            if isinstance(item, list):
                yield from self._flatten_array(item, depth + 1)
            else:
                yield item

    def _follow_chain(self, node: Any, pending: tuple[int, ...]) -> Any:
        """Resolve `node`. `pending` has the IDs of the `$ref` objects being resolved."""
        if not is_reference(node):
            return node
        target = self._get_target(node, pending)
        target = self._follow_chain(target, (*pending, id(node)))
        siblings = {key: value for key, value in node.items() if key != "$ref"}
        if not (siblings and isinstance(target, dict)):
            return target
        if siblings.get("parameters") and target.get("parameters"):
            # Overriding the list of a path item or operation would silently drop a filter.
            siblings["parameters"] = [target["parameters"], siblings["parameters"]]
        return target | siblings

    def _get_target(
        self, node: dict[str, Any], pending: tuple[int, ...], scope: _Scope | None = None
    ) -> Any:
        reference = node["$ref"]
        if not (isinstance(reference, str) and reference):
            hint = "; in YAML, quote a value that starts with #" if reference is None else ""
            raise UnusableError(f"a $ref is {format_value(reference)}, not a URI{hint}")
        scope = scope or self._scopes.get(id(node), self._root_scope)
        try:
            if id(node) in pending:
                raise LoadError("is circular")
            if len(pending) >= MAX_CHAIN_LENGTH:
                raise LoadError(f"is in a chain of more than {MAX_CHAIN_LENGTH} references")
            address, _, fragment = reference.partition("#")
            for resource in self._find_resources(address, scope):
                target = self._find_fragment(resource, fragment, (*pending, id(node)))
                if target is not _MISSING and target is not None:
                    return target
            raise LoadError("has no target")
        except LoadError as error:
            subject = f"the $ref {truncate_text(reference, MAX_REFERENCE_CHARACTERS)}"
            raise UnusableError(f"{subject}{self._format_referrer(scope)} {error}") from None

    def _find_resources(self, address: str, scope: _Scope) -> list[Any]:
        """Return the nodes to which the fragment may apply, in order of precedence."""
        if not address:
            return [scope.resource, scope.document]
        try:
            identifier = urljoin(scope.base_uri, address)
            # An `$id` or `$self` is rarely a location, so resolve a file relative to its referrer.
            uri = urljoin(scope.file_uri, address.replace("\\", "/"))
        except ValueError:
            raise LoadError("is not a valid URI") from None
        resources_by_file = self._resources.get(identifier, {})
        if scope.file_uri in resources_by_file:
            return [resources_by_file[scope.file_uri]]
        try:
            return [self._load_document(uri)]
        except LoadError:
            if len(resources_by_file) != 1:
                raise
            return list(resources_by_file.values())

    def _load_document(self, uri: str) -> Any:
        if self._loader is None:
            raise LoadError("is outside the document")
        source_file = self._loader.load_file(uri)
        if source_file.uri not in self._documents:
            if len(source_file.documents) != 1:
                raise LoadError(f"has {len(source_file.documents)} documents; expected 1")
            self._index_document(source_file.uri, source_file.documents[0])
        return self._documents[source_file.uri]

    def _find_fragment(self, resource: Any, fragment: str, pending: tuple[int, ...]) -> Any:
        pointer = unquote(fragment)
        if pointer and not pointer.startswith("/"):
            return self._anchors.get((id(resource), pointer), _MISSING)
        node = resource
        for token in pointer.split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            child = _get_child(node, key)
            # A pointer may pass through a `$ref`, as when `components` is a separate file.
            if child is _MISSING and is_reference(node):
                child = _get_child(self._follow_chain(node, pending), key)
            node = child
        return resource if node is _MISSING and pointer == "/" else node

    def _index_document(self, uri: str, document: Any) -> _Scope:
        self._documents[uri] = document
        document_scope = _Scope(uri, document, uri, document)
        stack = [(document, document_scope)]
        while stack:
            node, scope = stack.pop()
            if isinstance(node, dict):
                scope = self._index_object(node, scope)
            if isinstance(node, dict | list):
                children = node.values() if isinstance(node, dict) else node
                stack += ((child, scope) for child in children if isinstance(child, dict | list))
        return document_scope

    def _index_object(self, node: dict[str, Any], scope: _Scope) -> _Scope:
        """Return the scope of `node`, which differs from `scope` if `node` has an identifier."""
        identifier = node.get("$id") or node.get("$self")
        anchors = [node.get("$anchor"), node.get("$dynamicAnchor")]
        if isinstance(identifier, str) and identifier.startswith("#"):
            anchors.append(identifier[1:])
        elif isinstance(identifier, str):
            try:
                base_uri = urldefrag(urljoin(scope.base_uri, identifier)).url
            except ValueError:
                base_uri = scope.base_uri
            self._resources.setdefault(base_uri, {}).setdefault(scope.file_uri, node)
            scope = replace(scope, base_uri=base_uri, resource=node)
        for anchor in anchors:
            if isinstance(anchor, str):
                self._anchors[id(scope.resource), anchor] = node
        if "$ref" in node or "propertyName" in node:
            self._scopes[id(node)] = scope
        return scope

    def _format_referrer(self, scope: _Scope) -> str:
        if scope.file_uri == self._root_scope.file_uri:
            return ""
        directory_uri = urljoin(self._root_scope.file_uri, ".")
        name = unquote(scope.file_uri.removeprefix(directory_uri))
        return f" in {truncate_text(name, MAX_REFERENCE_CHARACTERS)}"


def is_reference(node: Any) -> bool:
    """Return whether `node` is a reference. An object under `$ref` is a property of that name."""
    return isinstance(node, dict) and not isinstance(node.get("$ref", {}), dict)


def _get_child(node: Any, key: str) -> Any:
    if isinstance(node, list):
        return {str(index): item for index, item in enumerate(node)}.get(key, _MISSING)
    return node.get(key, _MISSING) if isinstance(node, dict) else _MISSING
