"""Finds the ancestors and subtypes of a document's schemas, and their discriminator values."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.keywords import parse_boolean
from skillway_cli.importers.references import References, is_reference

type Source = dict[str, Any]

_VALUE_EXTENSIONS = ("x-discriminator-value", "x-ms-discriminator-value")


@dataclass(frozen=True)
class Discriminator:
    property_name: str
    mapping: dict[str, Source]
    default_source: Source | None


@dataclass(frozen=True)
class Subtype:
    source: Source
    values: list[Any]
    """The discriminator values that select `source`."""
    is_explicit: bool
    """Whether the document states `values`, in a keyword or by listing the schema in a union."""


class Inheritance:
    """Reads unconverted schemas, which are compared by identity."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._ancestors: dict[int, dict[int, Source]] = {}

    def resolve_alias(self, node: Any) -> Any:
        """Follow the `$ref`s of `node` that have no constraint beside them."""
        self._references.resolve_node(node)  # This rejects a cycle.
        while is_reference(node) and node.keys() <= {"$ref", "description"}:
            node = self._references.get_target(node)
        return node

    def get_ancestors(self, source: Any) -> dict[int, Source]:
        """Return `source`, and what it includes through `$ref` and `allOf`, by identity."""
        if not isinstance(source, dict):
            return {}
        if "allOf" not in source and "$ref" not in source:
            return {id(source): source}
        if id(source) not in self._ancestors:
            ancestors: dict[int, Source] = {}
            pending = [source]
            for node in pending:
                if isinstance(node, dict) and id(node) not in ancestors:
                    ancestors[id(node)] = node
                    pending += self._get_subschemas(node, "allOf")
                    with suppress(UnusableError):  # The conversion reports it.
                        pending += [self._references.get_target(node)] if "$ref" in node else []
            self._ancestors[id(source)] = ancestors
        return self._ancestors[id(source)]

    def get_alternatives(self, source: Source) -> list[Any]:
        return self._get_subschemas(source, "oneOf") or self._get_subschemas(source, "anyOf")

    def get_properties(self, source: Any) -> dict[str, list[Any]]:
        """Return the declarations of each property of `source`, the inherited ones first."""
        declarations = defaultdict(list)
        for ancestor in reversed(self.get_ancestors(source).values()):
            with suppress(UnusableError):
                properties = self._references.resolve_object(ancestor.get("properties"), "")
                for name, field in properties.items():
                    declarations[name].append(field)
        return dict(declarations)

    def find_keyword(self, source: Any, keyword: str) -> Any:
        """Return the nearest value of `keyword` among the ancestors of `source`, or None."""
        ancestors = self.get_ancestors(source).values()
        return next((ancestor[keyword] for ancestor in ancestors if keyword in ancestor), None)

    def find_read_only_names(self, source: Any) -> set[str]:
        return {
            name
            for name, fields in self.get_properties(source).items()
            if any(map(self._is_read_only, fields))
        }

    def _is_read_only(self, field: Any) -> bool:
        """Return whether `field` is read-only, or each of its alternatives other than null is."""
        if parse_boolean(self.find_keyword(field, "readOnly")):
            return True
        branches = [
            branch
            for ancestor in self.get_ancestors(field).values()
            for branch in self.get_alternatives(ancestor)
            if self.find_keyword(branch, "type") != "null"
        ]
        return bool(branches) and all(
            parse_boolean(self.find_keyword(branch, "readOnly")) for branch in branches
        )

    def get_name(self, source: Any) -> str | None:
        """Return the name of `source` among the document's schemas."""
        return self._names.get(id(source))

    def lists_subtypes(self, source: Source) -> bool:
        """Return whether an alternative of `source` inherits from `source`, which is a cycle."""
        return any(
            id(source) in self.get_ancestors(alternative)
            for alternative in self.get_alternatives(source)
        )

    def is_subtype(self, source: Source) -> bool:
        """Return whether `source` extends its parent itself, rather than any subtype of it."""
        ancestors = self.get_ancestors(source)
        for ancestor in list(ancestors.values())[1:]:
            alternatives = self.get_alternatives(ancestor)
            if any(id(self.resolve_alias(node)) in ancestors for node in alternatives):
                return True
            if "discriminator" in ancestor and not alternatives and self.get_name(source):
                return True
        return False

    def read_discriminator(self, source: Any) -> Discriminator | None:
        """Return the discriminator that `source` declares or inherits."""
        node = self.find_keyword(source, "discriminator")
        if isinstance(node, str):
            return Discriminator(node, {}, None)
        if not (isinstance(node, dict) and isinstance(node.get("propertyName"), str)):
            return None
        mapping = node.get("mapping") if isinstance(node.get("mapping"), dict) else {}
        targets = {
            str(value): self._resolve_mapping(reference, node)
            for value, reference in (mapping or {}).items()
        }
        return Discriminator(
            node["propertyName"],
            {value: target for value, target in targets.items() if target is not None},
            self._resolve_mapping(node.get("defaultMapping"), node),
        )

    def find_descendants(self, source: Source, discriminator: Discriminator) -> list[Source]:
        """Return the schemas that may replace `source`, followed by `source` itself."""
        mapped_sources = [*discriminator.mapping.values(), discriminator.default_source]
        descendants = [
            candidate
            for candidate in mapped_sources
            if candidate is not None
            and ("discriminator" in source or id(source) in self.get_ancestors(candidate))
        ]
        descendants += self._descendants.get(id(source), ())
        others = {id(node): node for node in descendants if node is not source}
        return [*others.values(), source]

    def assign_values(self, sources: list[Source], discriminator: Discriminator) -> list[Subtype]:
        """Return the discriminator values of each of `sources`.

        Documents often contradict the implied name, so an `enum` of the property takes precedence.
        """
        subtypes = [self._read_subtype(source, discriminator) for source in sources]
        # Unclaimed values go to the subtypes that have none, or else to all that allow them.
        for candidates in ([subtype for subtype in subtypes if not subtype.values], subtypes):
            claimed_values = [value for subtype in subtypes for value in subtype.values]
            for subtype in candidates:
                allowed = self._get_allowed_values(subtype.source, discriminator) or []
                subtype.values.extend(value for value in allowed if value not in claimed_values)
        return subtypes

    def assign_branch_values(
        self, sources: list[Source], discriminator: Discriminator
    ) -> list[Subtype]:
        """Return the discriminator values of `sources`, which are the branches of a union.

        A branch has no value if the document shows that its name does not select it.
        """
        source_ids = set(map(id, sources))
        has_other_targets = not source_ids.issuperset(map(id, discriminator.mapping.values()))
        subtypes = []
        for subtype in self.assign_values(sources, discriminator):
            is_reliable = subtype.is_explicit or not (
                has_other_targets or self._has_other_values(subtype, discriminator)
            )
            values = subtype.values if is_reliable else []
            subtypes.append(Subtype(subtype.source, values, is_explicit=True))
        return subtypes

    def _has_other_values(self, subtype: Subtype, discriminator: Discriminator) -> bool:
        """Return whether `subtype` has subtypes itself, or an example outside its `values`."""
        source = subtype.source
        ancestors = self.get_ancestors(source).values()
        if self._descendants.get(id(source), [])[1:] or any(
            self.get_alternatives(node) and not self.lists_subtypes(node) for node in ancestors
        ):
            return True
        examples = []
        for field in self.get_properties(source).get(discriminator.property_name, ()):
            examples += [self.find_keyword(field, keyword) for keyword in ("default", "example")]
            listed_examples = self.find_keyword(field, "examples")
            examples += listed_examples if isinstance(listed_examples, list) else []
        if isinstance(source.get("example"), dict):
            examples.append(source["example"].get(discriminator.property_name))
        return any(example not in (None, *subtype.values) for example in examples)

    def _read_subtype(self, source: Source, discriminator: Discriminator) -> Subtype:
        values: list[Any] = [key for key, node in discriminator.mapping.items() if node is source]
        values = values or [source[key] for key in _VALUE_EXTENSIONS if key in source]
        is_explicit = bool(values)
        name = self.get_name(source)
        if not values and name and name not in discriminator.mapping:
            values = [name]
        allowed = self._get_allowed_values(source, discriminator)
        if allowed is not None:
            folded_values = [str(value).lower() for value in values]
            values = [value for value in allowed if str(value).lower() in folded_values]
            return Subtype(source, values, is_explicit=True)
        fields = self.get_properties(source).get(discriminator.property_name, ())
        types = [self.find_keyword(field, "type") for field in fields]
        if any(name in types for name in ("integer", "number", "boolean")):
            try:  # The keys of `mapping` are always strings.
                values = [msgspec.json.decode(str(value).lower()) for value in values]
            except msgspec.DecodeError:
                values = []
        return Subtype(source, values, is_explicit)

    def _get_allowed_values(self, source: Source, discriminator: Discriminator) -> list[Any] | None:
        """Return the values to which `source` restricts the property, or None if it does not."""
        allowed = None
        for field in self.get_properties(source).get(discriminator.property_name, ()):
            for node in self.get_ancestors(field).values():
                values = [node["const"]] if "const" in node else node.get("enum")
                if isinstance(values, list):
                    allowed = [value for value in values if allowed is None or value in allowed]
        return allowed

    def _resolve_mapping(self, reference: Any, discriminator: Source) -> Source | None:
        if not isinstance(reference, str):
            return None
        target = self._components.get(reference)
        if target is None:
            with suppress(UnusableError):  # The subtype may still be found by its name.
                target = self.resolve_alias(self._references.resolve_uri(reference, discriminator))
        return target if isinstance(target, dict) else None

    def _get_subschemas(self, source: Source, keyword: str) -> list[Any]:
        subschemas = source.get(keyword)
        if isinstance(subschemas, dict):
            return [subschemas]
        return subschemas if isinstance(subschemas, list) else []

    @cached_property
    def _components(self) -> dict[str, Source]:
        """The document's named schemas. An unreadable one concerns only operations that use it."""
        resolve_object = self._references.resolve_object
        root = self._references.root
        nodes = {}
        with suppress(UnusableError):
            components = resolve_object(root.get("components"), "")
            nodes = resolve_object(components.get("schemas") or root.get("definitions"), "")
        sources = {}
        for name, node in nodes.items():
            with suppress(UnusableError):
                sources[name] = self.resolve_alias(node)
        return {name: source for name, source in sources.items() if isinstance(source, dict)}

    @cached_property
    def _names(self) -> dict[int, str]:
        return {id(source): name for name, source in reversed(self._components.items())}

    @cached_property
    def _descendants(self) -> dict[int, list[Source]]:
        descendants = defaultdict(list)
        for source in self._components.values():
            for ancestor_id in self.get_ancestors(source):
                descendants[ancestor_id].append(source)
        return descendants
