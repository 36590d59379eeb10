"""Serializes a JSON value as an XML document, following the spec's `xml` objects."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from openapi_mcp.executor.request.styles import serialize_scalar
from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.operation import XmlNode, XmlRole

_DEFAULT_NODE = XmlNode()
_XML_NAME = re.compile(r"[^\W\d][\w.-]*(:[^\W\d][\w.-]*)?")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NIL_ATTRIBUTES = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}


def to_xml(value: Any, layout: Sequence[XmlNode], charset: str) -> bytes:
    """Return `value` as an XML document encoded in `charset`. `layout[0]` describes the root element."""
    container = Element("")
    root = layout[0]
    if root.items is not None and not layout[root.items].name:  # a root list's items have no field name to inherit
        _XmlWriter(layout).add_list(
            _create_element(container, root.name, root), root.item_name or root.name, value, root
        )
    else:
        _XmlWriter(layout).add_value(container, root.name, value, root)
    if len(container) != 1:
        raise ArgumentError(f"An XML body needs one root element, but the arguments produce {len(container)}.")
    document = tostring(container[0], encoding="unicode").replace("\r", "&#13;")  # parsers normalize a literal CR
    return f'<?xml version="1.0" encoding="{charset}"?>{document}'.encode(charset, "xmlcharrefreplace")


class _XmlWriter:
    def __init__(self, layout: Sequence[XmlNode]) -> None:
        self._layout = layout

    def _get_node(self, index: int | None) -> XmlNode:
        return _DEFAULT_NODE if index is None else self._layout[index]

    def add_value(self, parent: Element, field: str, value: Any, node: XmlNode) -> None:
        name = node.name or field
        if node.role is XmlRole.ATTRIBUTE:
            if value is not None:
                parent.set(_to_qualified_name(name, node), _serialize_text(field, value))
                if node.prefix:
                    parent.attrib.update(_build_namespace_declaration(node))
        elif isinstance(value, list) and node.role is XmlRole.ELEMENT and node.items is not None:
            self.add_list(_create_element(parent, name, node), name, value, node)
        elif isinstance(value, list):
            self.add_list(parent, field, value, node)
        elif isinstance(value, dict):
            is_unwrapped = node.role is XmlRole.NONE and node.items is None
            self._add_fields(parent if is_unwrapped else _create_element(parent, name, node), value, node)
        elif node.role is XmlRole.TEXT:
            _append_text(parent, "" if value is None else _serialize_text(field, value))
        elif value is not None:
            _create_element(parent, name, node).text = _serialize_text(field, value)
        elif node.role is XmlRole.ELEMENT:
            _create_element(parent, name, node).attrib.update(_NIL_ATTRIBUTES)

    def add_list(self, parent: Element, item_name: str, items: list[Any], node: XmlNode) -> None:
        for item in items:
            self.add_value(parent, item_name, item, self._get_node(node.items))

    def _add_fields(self, element: Element, fields: dict[str, Any], node: XmlNode) -> None:
        """Add `fields` in the spec's order, as an XSD sequence requires, followed by the undeclared fields."""
        node_indexes = dict(node.fields)
        fields_by_xml_name = {(self._get_node(index).name or name).casefold(): name for name, index in node.fields}
        for field in fields.keys() - node_indexes.keys():
            # An undeclared field with the XML name of a declared one could override a pin.
            if declared_field := fields_by_xml_name.get(field.rpartition(":")[2].casefold()):
                raise ArgumentError(f"{field}: is the XML name of {declared_field}, so it cannot be a separate field.")
        for field in [
            *(name for name in node_indexes if name in fields),
            *(name for name in fields if name not in node_indexes),
        ]:
            self.add_value(element, field, fields[field], self._get_node(node_indexes.get(field)))


def _create_element(parent: Element, name: str, node: XmlNode) -> Element:
    return SubElement(parent, _to_qualified_name(name, node), _build_namespace_declaration(node))


def _build_namespace_declaration(node: XmlNode) -> dict[str, str]:
    if not node.namespace:
        return {}
    return {f"xmlns:{node.prefix}" if node.prefix else "xmlns": node.namespace}


def _to_qualified_name(name: str, node: XmlNode) -> str:
    """Return `name` with its namespace prefix, or raise ArgumentError if that is not a valid XML name.

    ElementTree does not escape names, and the keys of a free-form object come from the model.
    """
    qualified = f"{node.prefix}:{name}" if node.prefix and ":" not in name else name
    if not _XML_NAME.fullmatch(qualified):
        raise ArgumentError(f"{qualified[:80]!r} is not a valid XML name.")
    return qualified


def _serialize_text(field: str, value: Any) -> str:
    text = " ".join(map(serialize_scalar, value)) if isinstance(value, list) else serialize_scalar(value)
    if _INVALID_XML_CHARACTER.search(text):
        raise ArgumentError(f"{field}: has a control character, which XML does not allow.")
    return text


def _append_text(parent: Element, text: str) -> None:
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
