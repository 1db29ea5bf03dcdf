"""Builds the XML layout of a value from the XML Objects in its schema."""

from typing import Any

from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.inheritance import Inheritance, Source

MAX_NODE_COUNT = 2000
MAX_DEPTH = 16
MAX_RECURSION_COUNT = 2
"""The levels of a recursive schema that have a layout. Deeper values use the default nodes."""


def build_layout(source: Any, inheritance: Inheritance) -> dict[str, Any]:
    """Return the `XmlNode` of `source`. By default, the root is named after its schema."""
    node_count = 0

    def build_node(schema: Any, parent_ids: tuple[int, ...]) -> dict[str, Any]:
        nonlocal node_count
        node_count += 1
        if node_count > MAX_NODE_COUNT:
            raise UnusableError(f"the XML document has more than {MAX_NODE_COUNT} declared nodes")
        node = _read_xml_object(inheritance.find_keyword(schema, "xml"))
        schema_id = id(inheritance.resolve_alias(schema))
        if parent_ids.count(schema_id) >= MAX_RECURSION_COUNT or len(parent_ids) >= MAX_DEPTH:
            return node
        parent_ids = (*parent_ids, schema_id)
        fields = []
        for name, declaration in _find_fields(schema, inheritance).items():
            field = build_node(declaration, parent_ids)
            if "prefix" in field:
                field["name"] = f"{field.pop('prefix')}:{name}"
            fields.append({"field": name, **field})
        items = inheritance.find_keyword(schema, "items")
        item_node = build_node(items, parent_ids) if isinstance(items, dict) else {}
        item_node.pop("prefix", None)
        return node | {
            key: value for key, value in (("fields", fields), ("items", item_node)) if value
        }

    root = build_node(source, ())
    items = inheritance.find_keyword(source, "items")
    for node, schema in ((root, source), (root.setdefault("items", {}), items)):
        prefix = node.pop("prefix", None)
        names = filter(None, map(inheritance.get_name, inheritance.get_ancestors(schema).values()))
        name = next(names, None)
        if name and "name" not in node:
            node["name"] = f"{prefix}:{name}" if prefix else name
    return {key: value for key, value in root.items() if value}


def _find_fields(schema: Any, inheritance: Inheritance) -> dict[str, Source]:
    alternatives = [
        alternative
        for ancestor in inheritance.get_ancestors(schema).values()
        for alternative in inheritance.get_alternatives(ancestor)
    ]
    return {
        name: declarations[-1]
        for owner in (schema, *alternatives)
        for name, declarations in inheritance.get_properties(owner).items()
    }


def _read_xml_object(xml: Any) -> dict[str, Any]:
    """Return the node for `xml`. It has a `prefix` if that applies to a name yet to be inferred."""
    if not isinstance(xml, dict):
        return {}
    node = {key: xml[key] for key in ("name", "prefix", "namespace", "nodeType") if xml.get(key)}
    if "prefix" in node and "name" in node:
        node["name"] = f"{node.pop('prefix')}:{node['name']}"
    if xml.get("attribute") is True:
        node["nodeType"] = "attribute"
    elif xml.get("wrapped") is True:
        node["nodeType"] = "element"
    elif node.get("nodeType") == "cdata" or xml.get("x-ms-text") is True:
        node["nodeType"] = "text"
    return node
