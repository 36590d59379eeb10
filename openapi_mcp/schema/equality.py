"""Compares schemas for structural equality, following refs."""

from typing import Any

from openapi_mcp.model.json_values import Schema, to_canonical_bytes
from openapi_mcp.schema.normal_form import (
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    Definitions,
    resolve_ref,
)

type _SchemaIdPair = tuple[int, int]  # the ids of an old and a new schema


class SchemaEquality:
    """A callable that returns whether an old and a new schema are equal.

    Results are cached by `id()`, so each pair is compared once however many tools share it. The definitions must
    therefore outlive this object.
    """

    def __init__(self, old_definitions: Definitions, new_definitions: Definitions) -> None:
        self._old_definitions = old_definitions
        self._new_definitions = new_definitions
        self._equality_cache: dict[_SchemaIdPair, bool] = {}
        self._strong_references: list[Schema] = []  # so that no id in a key is reused

    def __call__(self, old: Schema, new: Schema) -> bool:
        self._strong_references += (old, new)
        parents: dict[_SchemaIdPair, _SchemaIdPair | None] = {}
        pending: list[tuple[Schema, Schema, _SchemaIdPair | None]] = [(old, new, None)]
        while pending:
            old_node, new_node, parent = pending.pop()
            old_target, new_target = (
                resolve_ref(old_node, self._old_definitions),
                resolve_ref(new_node, self._new_definitions),
            )
            # A `$ref` can have a sibling description. A change to it counts against the parent, not the ref's target.
            if old_node.get("description", old_target.get("description")) != new_node.get(
                "description", new_target.get("description")
            ):
                self._mark_different(parent, parents)
                return False
            key = (id(old_target), id(new_target))
            if key in parents or self._equality_cache.get(key):
                continue
            parents[key] = parent
            known_to_differ = key in self._equality_cache
            pairs = None if known_to_differ else _get_subschema_pairs(old_target, new_target)
            if pairs is None:
                self._mark_different(key, parents)
                return False
            pending += [(*pair, key) for pair in pairs]
        self._equality_cache |= dict.fromkeys(parents, True)
        return True

    def _mark_different(self, key: _SchemaIdPair | None, parents: dict[_SchemaIdPair, _SchemaIdPair | None]) -> None:
        """Cache the pair `key` and all of its ancestors in `parents` as unequal."""
        while key is not None:
            self._equality_cache[key] = False
            key = parents[key]


def _get_subschema_pairs(left: Schema, right: Schema) -> list[tuple[Schema, Schema]] | None:
    """Return the subschema pairs to compare next, or None if `left` and `right` differ at this level."""
    pairs: list[tuple[Schema, Schema]] = []
    for keyword in (left.keys() | right.keys()) - {"description", "title"}:
        left_value: Any = left.get(keyword)
        right_value: Any = right.get(keyword)
        if type(left_value) is not type(right_value):
            return None
        if keyword in SCHEMA_MAP_KEYWORDS and left_value.keys() == right_value.keys():
            pairs += [(left_value[name], right_value[name]) for name in left_value]
        elif keyword in SCHEMA_LIST_KEYWORDS and len(left_value) == len(right_value):
            pairs += zip(left_value, right_value, strict=True)
        elif keyword in SUBSCHEMA_KEYWORDS and isinstance(left_value, dict):
            pairs.append((left_value, right_value))
        elif left_value != right_value:
            return None
        elif keyword == "enum" and to_canonical_bytes(left_value) != to_canonical_bytes(right_value):
            return None  # 1 == True in Python, but not in JSON
    return pairs
