"""Builds and compares type trees: compact summaries of response fields, which scripts and `_select` depend on.

A node is a dict for an object, a one-element list for an array, a type name, or `#NAME` for a shared tree. In a dict,
the key `*` holds the values of a map. A union stores its array items under `[]` and all its types under `(is)`. Lock
files store these tokens.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from openapi_mcp.ci.changes import BREAKING, Change
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Json, Schema, to_canonical_bytes
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener
from openapi_mcp.schema.normal_form import get_schema_types

_ANY = "any"
_TYPES_KEY = "(is)"
_MAX_INLINE_DEPTH = 20
_MAX_REPORTED_CHANGES = 5


class TypeTreeBuilder:
    """Builds type trees. Shared trees are named in call order, so call `build_tree` in a deterministic order."""

    def __init__(self, flattener: SchemaFlattener) -> None:
        self.shared_trees: Json = {}
        self._flattener = flattener
        self._names: dict[bytes, str] = {}  # shared tree names, keyed by structure
        self._pending: deque[tuple[str, FlatSchema]] = deque()
        self._label_counts: Counter[str] = Counter()
        self._seen: set[bytes] = set()

    def build_tree(self, schema: Schema) -> Any:
        """Return the type tree of `schema`, or None if the schema is unconstrained or invalid."""
        try:
            tree = self._build_node(schema, 0)
            while self._pending:  # iterative, because a chain of refs can exceed the recursion limit
                name, flat_schema = self._pending.popleft()
                self.shared_trees[name] = self._build_children(flat_schema, 0)
        except SpecError:
            return None
        return None if tree == _ANY else tree

    def _build_node(self, schema: Schema, depth: int) -> Any:
        """Return the node for `schema`. Each structure is stored at most twice: once inline, then as a shared tree."""
        flat_schema = self._flattener.flatten(schema)
        # The loader turns every subschema of a response into a ref, so any other schema was merged from a union's
        # branches. Those are not expanded, because merging their fields may never terminate.
        is_merged = depth > 0 and "$ref" not in schema
        if is_merged or not (flat_schema.fields or _get_items_schema(flat_schema)):
            return _format_types(flat_schema)
        structure_key = to_canonical_bytes(
            [
                flat_schema.fields and (flat_schema.fields.properties, flat_schema.fields.additional_properties),
                _get_items_schema(flat_schema),
                _format_types(flat_schema),
            ]
        )
        # Anonymous subschemas have numeric names, which are not stable between runs.
        labels = [name.partition("--")[0] for name in flat_schema.definition_names if not name.isdecimal()]
        if not labels and structure_key not in self._seen and depth < _MAX_INLINE_DEPTH:
            self._seen.add(structure_key)
            return self._build_children(flat_schema, depth)
        if structure_key not in self._names:
            label = min(labels, default="") or "shape"
            self._label_counts[label] += 1
            name = self._names[structure_key] = (
                label if self._label_counts[label] == 1 else f"{label} {self._label_counts[label]}"
            )
            self._pending.append((name, flat_schema))
        return f"#{self._names[structure_key]}"

    def _build_children(self, flat_schema: FlatSchema, depth: int) -> Any:
        items = _get_items_schema(flat_schema)
        if _format_types(flat_schema) == "array":
            return [self._build_node(items, depth + 1)]
        fields = dict(flat_schema.fields.properties) if flat_schema.fields else {}
        if (
            flat_schema.fields
            and isinstance(flat_schema.fields.additional_properties, dict)
            and flat_schema.fields.additional_properties
        ):
            fields["*"] = flat_schema.fields.additional_properties
        if items:
            fields["[]"] = items
        tree = {name: self._build_node(fields[name], depth + 1) for name in sorted(fields)}
        return tree if _format_types(flat_schema) == "object" else tree | {_TYPES_KEY: _format_types(flat_schema)}


def _format_types(flat_schema: FlatSchema) -> str:
    type_names = {
        type_name for schema in flat_schema.non_object_schemas for type_name in get_schema_types(schema) or [_ANY]
    }
    if flat_schema.fields:
        type_names.add("object")
    return _ANY if _ANY in type_names or not type_names else " or ".join(sorted(type_names))


def _get_items_schema(flat_schema: FlatSchema) -> Schema:
    return next(
        (schema["items"] for schema in flat_schema.non_object_schemas if isinstance(schema.get("items"), dict)), {}
    )


class ResponseDiff:
    def __init__(self, old_shared: Json, new_shared: Json) -> None:
        self._old_shared, self._new_shared = old_shared, new_shared
        self._is_shared_unchanged = old_shared == new_shared
        self._compatible_pairs: set[tuple[str, str]] = set()

    def compare(self, old: Any, new: Any) -> Iterator[Change]:
        if old is None or (old == new and self._is_shared_unchanged):
            return
        visited: set[tuple[str, str]] = set()
        messages = list(
            islice(self._iter_breaking_changes(old, _ANY if new is None else new, visited), _MAX_REPORTED_CHANGES + 1)
        )
        if not messages:
            self._compatible_pairs |= visited
            return
        suffix = "; and more" if len(messages) > _MAX_REPORTED_CHANGES else ""
        yield Change(
            BREAKING, "reply-changed", f"In the response, {'; '.join(messages[:_MAX_REPORTED_CHANGES])}{suffix}."
        )

    def _iter_breaking_changes(self, old_tree: Any, new_tree: Any, visited: set[tuple[str, str]]) -> Iterator[str]:
        """Yield a message for each removed field or changed type, breadth first."""
        pending = deque([("", old_tree, new_tree)])
        while pending:
            path, old, new = pending.popleft()
            if isinstance(old, str) and old == new and not _is_shared_ref(old):
                continue
            if _is_shared_ref(old) or _is_shared_ref(new):
                pair = (str(old), str(new))
                if pair in visited or pair in self._compatible_pairs:
                    continue
                visited.add(pair)
                old = self._old_shared.get(old[1:], _ANY) if _is_shared_ref(old) else old
                new = self._new_shared.get(new[1:], _ANY) if _is_shared_ref(new) else new
            old_types, new_types = _get_node_types(old), _get_node_types(new)
            if _ANY not in old_types and not new_types <= (
                old_types | {"integer"} if "number" in old_types else old_types
            ):
                old_label, new_label = " or ".join(sorted(old_types)), " or ".join(sorted(new_types))
                yield f"{path or 'the root value'} changes from {old_label} to {new_label}"
            elif isinstance(old, (dict, list)) and isinstance(new, (dict, list)):
                old_children, new_children = _get_children(old), _get_children(new)
                for name in sorted(old_children):
                    child_path = f"{path}.{name}" if path and name != "[]" else path + name
                    if name in new_children:
                        pending.append((child_path, old_children[name], new_children[name]))
                    else:
                        yield f"{child_path} is removed"


def _get_children(node: Json | list[Any]) -> Json:
    if isinstance(node, list):
        return {"[]": node[0]} if node else {}
    return {name: member for name, member in node.items() if name != _TYPES_KEY}


def _is_shared_ref(node: Any) -> bool:
    return isinstance(node, str) and node.startswith("#")


def _get_node_types(node: Any) -> set[str]:
    if isinstance(node, dict):
        node = node.get(_TYPES_KEY, "object")
    elif isinstance(node, list):
        node = "array"
    return set(str(node).split(" or "))
