"""Serializes a JSON value as an XML document."""

import re
from typing import Any
from xml.etree.ElementTree import Element, tostring

from router_svc.backends.parameter_styles import format_text
from router_svc.dispatch import NotStartedError
from skillway.errors import Code, format_value, truncate_text
from skillway.manifest.model import XmlNode
from skillway.messages import Message

_DEFAULT_NODE = XmlNode()
_NIL_ATTRIBUTES = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}
_QUALIFIED_NAME = re.compile(r"([^\W\d][\w.-]*:)?[^\W\d][\w.-]*")
_FORBIDDEN_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def serialize_document(default_name: str, value: Any, root: XmlNode | None) -> str:
    """Return `value` as XML. The root element is named `default_name` unless `root` has a name."""
    root = root or _DEFAULT_NODE
    name = root.name or default_name
    element = _create_element(name, root)
    _add_content(element, name, value, root)
    # A parser would normalize an unescaped carriage return to a line feed.
    return tostring(element, encoding="unicode").replace("\r", "&#13;")


def _add_node(parent: Element, default_name: str, value: Any, node: XmlNode) -> None:
    name = node.name or default_name
    node_type = node.node_type or ("none" if isinstance(value, list) else "element")
    if node_type == "element":
        element = _create_element(name, node)
        parent.append(element)
        if value is None:
            element.attrib |= _NIL_ATTRIBUTES
        else:
            _add_content(element, name, value, node)
    elif value is None:
        return
    elif node_type == "attribute":
        _declare_name(parent, name, node.namespace if ":" in name else None)
        parent.set(name, _format_xml_text(name, value))
    else:
        _add_content(parent, name, value, node)


def _add_content(element: Element, name: str, value: Any, node: XmlNode) -> None:
    if isinstance(value, dict):
        declared_nodes = {child.field: child for child in node.fields if child.field in value}
        for key in dict.fromkeys([*declared_nodes, *value]):
            _add_node(element, str(key), value[key], declared_nodes.get(key, _DEFAULT_NODE))
    elif isinstance(value, list):
        for item in value:
            _add_node(element, name, item, node.items or _DEFAULT_NODE)
    elif len(element):
        element[-1].tail = (element[-1].tail or "") + _format_xml_text(name, value)
    else:
        element.text = (element.text or "") + _format_xml_text(name, value)


def _create_element(name: str, node: XmlNode) -> Element:
    element = Element(name)
    _declare_name(element, name, node.namespace)
    return element


def _declare_name(element: Element, name: str, namespace: str | None) -> None:
    """Validate `name`, which ElementTree does not escape, and bind its prefix to `namespace`."""
    if not _QUALIFIED_NAME.fullmatch(name):
        message = Message("arguments.invalid_xml_name", name=format_value(name))
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    if namespace:
        prefix = name.rpartition(":")[0]
        element.set(f"xmlns:{prefix}" if prefix else "xmlns", namespace)


def _format_xml_text(name: str, value: Any) -> str:
    text = format_text(value)
    if _FORBIDDEN_CHARACTER.search(text):
        message = Message("arguments.invalid_xml_text", name=truncate_text(name))
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    return text
