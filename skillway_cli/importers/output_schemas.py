"""Documents a skill's result from a source's schema, and marks its free text as untrusted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from skillway import json_codec
from skillway.errors import truncate_text
from skillway.manifest.model import Schema
from skillway.manifest.names import split_name_words
from skillway.manifest.schemas import compile_schema
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.references import References, is_reference

MAX_DOCUMENTED_FIELDS = 120
"""An outline has complete levels of nesting, up to the first that would exceed this count."""
MAX_TOP_LEVEL_FIELDS = 500
MAX_DESCRIBED_FIELDS = 60
"""The fields of later levels have a type but no description."""
MAX_SCANNED_VALUES = 2000
MAX_DEPTH = 10
MAX_DESCRIPTION_CHARACTERS = 120
MAX_ENUM_VALUES = 20
MAX_UNTRUSTED_PATHS = 100
MAX_INTACT_SCHEMA_BYTES = 64 * 1024

UNREADABLE_SCHEMA = "A response schema that cannot be read is omitted"

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_PLAIN_KEY = re.compile(r"[\w-]{1,80}")
_FREE_TEXT_WORDS = {
    *("description", "summary", "title", "subject", "headline", "caption", "bio", "about"),
    *("comment", "note", "remark", "review", "feedback", "question", "answer", "reply"),
    *("body", "text", "content", "message", "markdown", "html", "excerpt", "snippet"),
    *("transcript", "observation"),
}
_OPAQUE_WORDS = {"encrypted", "encoded", "base64", "cipher", "signed"}
_FREE_TEXT_FORMATS = (None, "string", "text", "html", "markdown", "commonmark", "multiline")


type _Child = tuple[str, str | None, _Node]
"""The keyword, the property name if any, and the node."""


@dataclass(eq=False)
class _Node:
    """The merged alternatives and conjuncts of the schemas of one value."""

    keywords: Schema = field(default_factory=dict)
    types: set[str] = field(default_factory=set)
    properties: dict[str, list[Any]] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    map_values: list[Any] = field(default_factory=list)
    enum_values: list[Any] = field(default_factory=list)
    is_write_only: bool = False
    children: list[_Child] | None = None


class OutputDocumenter:
    """Builds a manifest's `outputSchema` and `output`, from the schemas of one document."""

    def __init__(self, references: References, warnings: Warnings) -> None:
        self._references = references
        self._warnings = warnings
        self._nodes: dict[tuple[int, ...], tuple[Sequence[Any], _Node]] = {}
        """By the identities of the sources, which the value keeps alive."""

    def document_output(self, sources: Sequence[Any], location: str) -> dict[str, Any]:
        """Return `outputSchema` and `output` for a result that matches any of `sources`."""
        try:
            root = self._get_node(sources)
            schema = self._build_outline(root)
            untrusted_paths = self._find_free_text(root)
        except UnusableError as error:
            self._warnings.add(UNREADABLE_SCHEMA, f"{location} ({error})")
            return {}
        if not schema:
            return {}
        output = {"enforceSchema": False} | (
            {"untrusted": untrusted_paths} if untrusted_paths else {}
        )
        return {"outputSchema": schema, "output": output}

    def _build_outline(self, root: _Node) -> Schema:
        """Return the types and fields of `root` as a tree, breadth first."""
        outline = _format_node(root, is_described=True)
        level: list[tuple[Schema, _Node, tuple[_Node, ...]]] = [(outline, root, ())]
        field_count = 0
        for _ in range(MAX_DEPTH):
            is_top_level = field_count == 0
            field_count += sum(len(node.properties) for _, node, _ in level)
            if field_count > (MAX_TOP_LEVEL_FIELDS if is_top_level else MAX_DOCUMENTED_FIELDS):
                break
            is_described = field_count <= MAX_DESCRIBED_FIELDS
            next_level = []
            for schema, node, ancestors in level:
                for keyword, name, child in self._get_children(node):
                    child_schema = _format_node(child, is_described=is_described)
                    if name is None:
                        schema[keyword] = child_schema
                    else:
                        schema.setdefault(keyword, {})[name] = child_schema
                    if child is not node and child not in ancestors:
                        next_level.append((child_schema, child, (*ancestors, node)))
            level = next_level
        return outline

    def _find_free_text(self, root: _Node) -> list[str]:
        """Return the paths of the shallowest strings whose names denote a person's text."""
        paths = []
        queue: list[tuple[str, str, _Node, tuple[_Node, ...]]] = [("", "", root, ())]
        for path, name, node, ancestors in queue:
            # A path through a string, such as an id that may be expanded, would fence that string.
            if "string" in node.types:
                if _has_free_text_name(name) and not _is_constrained(node):
                    paths.append(path.removeprefix("."))
            elif len(queue) < MAX_SCANNED_VALUES and len(ancestors) < MAX_DEPTH:
                child_ancestors = (*ancestors, node)
                for keyword, key, child in () if node in ancestors else self._get_children(node):
                    if keyword == "items":
                        queue.append((f"{path}[*]", name, child, child_ancestors))
                    elif key is None or _PLAIN_KEY.fullmatch(key):
                        queue.append((f"{path}.{key or '*'}", key or "", child, child_ancestors))
        return paths[:MAX_UNTRUSTED_PATHS]

    def _get_children(self, node: _Node) -> list[_Child]:
        if node.children is None:
            node.children = list(self._iter_children(node))
        return node.children

    def _iter_children(self, node: _Node) -> Iterator[_Child]:
        for name, sources in node.properties.items():
            child = self._get_node(sources)
            if not child.is_write_only:
                yield "properties", name, child
        if node.items:
            yield "items", None, self._get_node(node.items)
        if node.map_values and not node.properties:
            yield "additionalProperties", None, self._get_node(node.map_values)

    def _get_node(self, sources: Sequence[Any]) -> _Node:
        # Bare references to one schema share a node, so that it is merged once.
        sources = [
            self._references.get_target(source)
            if is_reference(source) and len(source) == 1
            else source
            for source in sources
        ]
        key = tuple(map(id, sources))
        if key not in self._nodes:
            self._nodes[key] = (sources, self._merge_sources(sources))
        return self._nodes[key][1]

    def _merge_sources(self, sources: Sequence[Any]) -> _Node:
        node = _Node()
        visited_ids = set()
        pending = list(sources)
        for source in pending:
            if not isinstance(source, dict) or id(source) in visited_ids:
                continue
            visited_ids.add(id(source))
            self._add_keywords(node, source)
            if is_reference(source):
                pending.append(self._references.get_target(source))
            for keyword in ("allOf", "anyOf", "oneOf"):
                pending += source[keyword] if isinstance(source.get(keyword), list) else ()
        return node

    def _add_keywords(self, node: _Node, source: Schema) -> None:
        declared_type = source.get("type")
        type_names = declared_type if isinstance(declared_type, list) else [declared_type]
        # Gemini's declarations spell types in upper case.
        node.types.update(name.lower() for name in map(str, type_names) if name.lower() in _TYPES)
        if source.get("nullable") is True or source.get("x-nullable") is True:
            node.types.add("null")
        node.is_write_only |= source.get("writeOnly") is True
        for keyword in ("description", "format", "contentEncoding"):
            if isinstance(source.get(keyword), str):
                node.keywords.setdefault(keyword, source[keyword])
        node.enum_values += source["enum"] if isinstance(source.get("enum"), list) else ()
        node.enum_values += [source["const"]] if "const" in source else ()
        properties = self._references.resolve_node(source.get("properties"))
        for name, subschema in properties.items() if isinstance(properties, dict) else ():
            node.properties.setdefault(str(name), []).append(subschema)
        if isinstance(source.get("items"), dict):
            node.items.append(source["items"])
        if isinstance(source.get("additionalProperties"), dict) and source["additionalProperties"]:
            node.map_values.append(source["additionalProperties"])


def document_tool_output(source: Any, tool_name: str, warnings: Warnings) -> dict[str, Any]:
    """Return `outputSchema` and `output` for a tool. A valid `source` is not modified."""
    if not (isinstance(source, dict) and source):
        return {}
    fields = OutputDocumenter(References(source), warnings).document_output([source], tool_name)
    try:
        compile_schema(source)
    except ValueError:
        return fields
    if len(json_codec.encode(source)) > MAX_INTACT_SCHEMA_BYTES:
        return fields
    return {"outputSchema": source, "output": fields.get("output", {"enforceSchema": False})}


def _format_node(node: _Node, *, is_described: bool) -> Schema:
    types = node.types | ({"object"} if node.properties else set())
    types |= {"array"} if node.items else set()
    type_names = [name for name in _TYPES if name in types and types != {"null"}]
    schema: Schema = {"type": type_names if type_names[1:] else type_names[0]} if type_names else {}
    if "format" in node.keywords:
        schema["format"] = truncate_text(node.keywords["format"])
    elif "contentEncoding" in node.keywords:
        schema["format"] = "byte"
    enum_values = [value for value in node.enum_values if isinstance(value, str | int | None)]
    if enum_values:
        distinct_values = list(dict.fromkeys(enum_values))
        if len(enum_values) == len(node.enum_values) and len(distinct_values) <= MAX_ENUM_VALUES:
            schema["enum"] = distinct_values
        else:
            schema["examples"] = distinct_values[:3]
    description = " ".join(node.keywords.get("description", "").strip().split("\n\n")[0].split())
    if description and is_described:
        schema["description"] = truncate_text(description, MAX_DESCRIPTION_CHARACTERS)
    return schema


@lru_cache(4096)
def _has_free_text_name(name: str) -> bool:
    words = split_name_words(name)
    last_word = "".join(words[-1:])
    return last_word.removesuffix("s") in _FREE_TEXT_WORDS and _OPAQUE_WORDS.isdisjoint(words)


def _is_constrained(node: _Node) -> bool:
    has_machine_format = node.keywords.get("format") not in _FREE_TEXT_FORMATS
    return bool(node.enum_values) or has_machine_format or "contentEncoding" in node.keywords
