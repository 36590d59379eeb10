"""Converts the `xml` annotations of a body schema to the layout used to serialize the body."""

from msgspec.structs import replace

from openapi_mcp.loader.composition import CompositionResolver, get_ref
from openapi_mcp.loader.node import Node
from openapi_mcp.model.operation import XmlNode, XmlRole

_DEFAULT_NODE = XmlNode()
_LAYOUT_KEYWORDS = frozenset({"xml", "properties", "items", "oneOf", "anyOf"})


def read_xml_layout(schema: Node) -> tuple[XmlNode, ...]:
    """Return the layout nodes with the root first, or () if the spec does not name the root element."""
    reader = _XmlLayoutReader()
    reader.read_schema(schema)
    root = reader.nodes[0]
    name = root.name or _get_component_name(schema)
    if not root.name and len(root.fields) == 1 and name.lower().endswith("wrapper"):
        name = ""  # code generators emit such a schema around the actual root element
    if name and (root.fields or root.items is not None):
        reader.nodes[0] = replace(root, name=name, role=XmlRole.ELEMENT)
    elif len(root.fields) == 1 and (child_index := root.fields[0][1]) and reader.nodes[child_index].fields:
        reader.nodes[0] = replace(root, role=XmlRole.NONE)  # its only field is the root, as in S3's spec
    else:
        return ()
    return tuple(reader.nodes)


class _XmlLayoutReader:
    """Builds layout nodes. `xml` next to a `$ref` applies in every OpenAPI version, as authors intend."""

    def __init__(self) -> None:
        self.nodes: list[XmlNode] = []
        self._node_indexes: dict[tuple[int, ...], int] = {}
        self._composition = CompositionResolver(apply_ref_siblings=True)

    def read_schema(self, schema: Node) -> int:
        """Return the index of `schema` in `nodes`, adding a node if needed.

        The root node is not cached, so that a field of the same type does not inherit the root's element name.
        """
        parts = self._composition.collect_parts([schema])
        key = tuple(id(part.value) for part in parts if not part.value.keys() <= {"$ref", "description"})
        if key in self._node_indexes:
            return self._node_indexes[key]
        index = len(self.nodes)
        if index:
            self._node_indexes[key] = index
        self.nodes.append(_DEFAULT_NODE)
        self.nodes[index] = self._build_node(parts)
        return index

    def _read_field(self, schema: Node) -> int | None:
        """Return the field's index in `nodes`, or None for a scalar without `xml` annotations (the common case)."""
        parts = self._composition.collect_parts([schema])
        return self.read_schema(schema) if any(not _LAYOUT_KEYWORDS.isdisjoint(part.value) for part in parts) else None

    def _build_node(self, parts: list[Node]) -> XmlNode:
        branches = [
            branch for part in parts for key in ("oneOf", "anyOf") for branch in part.get_child(key).list_items()
        ]
        if not parts:
            return _DEFAULT_NODE
        branches = [branch for branch in branches if branch.get("type") != "null"]
        own_parts, parts = parts, [*self._composition.collect_parts(branches), *parts]
        # If a union has several branches, none of them determines the element's name.
        annotated_parts = parts if len(branches) == 1 else own_parts
        hints = parts[0].with_value(
            {key: hint.value for part in annotated_parts for key, hint in part["xml"].iter_members()}
        )
        fields = {name: member for part in parts for name, member in part["properties"].iter_members()}
        items = next((part.get_child("items") for part in reversed(parts) if isinstance(part.get("items"), dict)), None)
        return XmlNode(
            name=hints.get_string("name"),
            role=_read_role(hints, is_list=items is not None),
            prefix=hints.get_string("prefix"),
            namespace=hints.get_string("namespace"),
            fields=tuple((name, self._read_field(member)) for name, member in fields.items()),
            items=None if items is None else self.read_schema(items),
            item_name="" if items is None else _get_component_name(items),
        )


def _read_role(hints: Node, *, is_list: bool) -> XmlRole:
    """Read the node's role from `nodeType` (OpenAPI 3.2), or from `attribute`, `wrapped` and text extensions."""
    node_type = hints.get_string("nodeType").replace("cdata", "text")
    if node_type in tuple(XmlRole):
        return XmlRole(node_type)
    if hints.get_bool("attribute"):
        return XmlRole.ATTRIBUTE
    if hints.get_bool("x-text") or hints.get_bool("x-ms-text") or hints.get_bool("text"):
        return XmlRole.TEXT
    return XmlRole.NONE if is_list and not hints.get_bool("wrapped") else XmlRole.ELEMENT


def _get_component_name(schema: Node) -> str:
    members = schema.get_child("allOf").list_items()
    ref = get_ref(schema) or (get_ref(members[0]) if members else None) or ""
    name = ref.replace("#", "/").rpartition("/")[2]
    return name if "#" in ref else name.partition(".")[0]
