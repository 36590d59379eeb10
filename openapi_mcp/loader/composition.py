"""Resolves the `$ref` and `allOf` composition of raw schemas."""

from collections.abc import Sequence
from typing import NamedTuple

from openapi_mcp.loader.node import Node
from openapi_mcp.schema.normal_form import (
    LOWER_BOUNDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    UPPER_BOUNDS,
)

# Keywords that contain subschemas or constrain an object's properties.
STRUCTURAL_KEYWORDS = frozenset(
    (
        *SUBSCHEMA_KEYWORDS,
        *SCHEMA_LIST_KEYWORDS,
        *SCHEMA_MAP_KEYWORDS,
        "required",
        "dependentRequired",
        "unevaluatedProperties",
    )
)
_CONSTRAINT_KEYWORDS = STRUCTURAL_KEYWORDS | {
    *LOWER_BOUNDS,
    *UPPER_BOUNDS,
    "enum",
    "const",
    "pattern",
    "format",
    "discriminator",
}
_CONSTRAINT_KEYWORDS_EXCEPT_ALL_OF = _CONSTRAINT_KEYWORDS - {"allOf"}


class SchemaAlias(NamedTuple):
    """A schema that refers to `target` and adds no constraint."""

    target: Node
    wrappers: list[Node]  # the schemas around the ref, which can add a description or nullability


class CompositionResolver:
    """Follows `$ref` and `allOf`. With `apply_ref_siblings` (OpenAPI 3.1 and later), `$ref` siblings apply too."""

    def __init__(self, *, apply_ref_siblings: bool) -> None:
        self._apply_ref_siblings = apply_ref_siblings

    def collect_parts(self, nodes: Sequence[Node]) -> list[Node]:
        """Return `nodes` and every schema that they inherit from ("parts"), with parents before children."""
        parts: list[Node] = []
        visited_ids: set[int] = set()
        # Depth-first with an explicit stack, because a ref chain can exceed Python's recursion limit.
        pending = [(node, False) for node in reversed(nodes)]
        while pending:
            node, parents_visited = pending.pop()
            if parents_visited:
                parts.append(node)
            elif isinstance(node.value, dict) and id(node.value) not in visited_ids:
                visited_ids.add(id(node.value))
                ref = get_ref(node)
                if ref is None or self._apply_ref_siblings:
                    pending.append((node, True))
                    if "allOf" in node.value:
                        pending += [(member, False) for member in reversed(node["allOf"].list_items())]
                if ref is not None:
                    pending.append((node.document.resolve_ref(node, ref), False))
        return parts

    def collect_annotation_parts(self, node: Node) -> list[Node]:
        """Return the parts from which `node` inherits annotations such as `readOnly`.

        `anyOf: [X, null]` inherits from X.
        """
        branches = []
        if "anyOf" in node:
            branches = [branch for branch in node.get_child("anyOf").list_items() if branch.get("type") != "null"]
        if "$ref" in node or "allOf" in node or len(branches) == 1:
            return self.collect_parts([node, *branches])
        return []

    def resolve_alias(self, node: Node) -> SchemaAlias | None:
        """Return the alias if `node` is a `$ref`, or an `allOf` around one, with no other constraint."""
        if get_ref(node) is not None:
            referrer = node
            wrappers = [node]
        else:
            members = node["allOf"].list_items()
            significant = [member for member in members if _has_constraints(member) or get_ref(member) is not None]
            if len(significant) != 1 or not _CONSTRAINT_KEYWORDS_EXCEPT_ALL_OF.isdisjoint(node.value):
                return None
            referrer = significant[0]
            wrappers = [node, *members]
        ref = get_ref(referrer)
        if ref is None or (self._apply_ref_siblings and _has_constraints(referrer)):
            return None
        return SchemaAlias(referrer.document.resolve_ref(referrer, ref), wrappers)


def get_ref(node: Node) -> str | None:
    """Return the node's `$dynamicRef` or `$ref`. Both are resolved the same way."""
    dynamic_ref = node.get("$dynamicRef")
    return dynamic_ref if isinstance(dynamic_ref, str) else node.ref


def _has_constraints(node: Node) -> bool:
    return isinstance(node.value, dict) and not _CONSTRAINT_KEYWORDS.isdisjoint(node.value)
