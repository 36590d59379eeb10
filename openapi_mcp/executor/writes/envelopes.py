"""Finds the record in a response, and gives it the shape of an update's body."""

from collections.abc import Collection
from typing import Any, NamedTuple

from openapi_mcp.executor.writes.masking import is_redacted
from openapi_mcp.mapper.record_shape import ENVELOPE_KEYS
from openapi_mcp.model.json_values import Json

type FieldPath = tuple[str, ...]

_ENVELOPE_METADATA_KEYS = frozenset({"permissions", "meta", "links", "included", "options"})
_RESOURCE_KEYS = _ENVELOPE_METADATA_KEYS | {"id", "type", "relationships"}  # next to JSON:API's `attributes`
ID_KEYS = frozenset({"id", "_id", "Id", "ID", "uuid"})
_MAX_ENVELOPE_DEPTH = 2


class BodyShape(NamedTuple):
    """`names` are the record's fields that a body declares or has. They are inside `envelope_key`, if it is set."""

    names: frozenset[str] = frozenset()
    envelope_key: str = ""

    def align_record(self, value: Any, template: Any = None) -> Any:
        """Return the record in the response `value`, with the same envelope as the body.

        The envelope is detected in `template` if it is given, which is `value` before redaction.
        """
        template = value if template is None else template
        if self.envelope_key and isinstance(template, dict) and self.envelope_key in template:
            return value
        path = find_record_path(template, self.names)
        if self.envelope_key in path:
            return get_field(value, path[: path.index(self.envelope_key)])
        record = get_field(value, path)
        return {self.envelope_key: record} if self.envelope_key else record

    def get_fields(self, aligned: Any) -> Json:
        """Return the fields of an aligned record or body, without the envelope."""
        fields = get_field(aligned, (self.envelope_key,)) if self.envelope_key else aligned
        return fields if isinstance(fields, dict) else {}

    def is_envelope(self, path: FieldPath, sibling_names: Collection[str]) -> bool:
        """Return whether the object at `path` of the body only groups the record's fields."""
        if path == (self.envelope_key,):
            return True
        is_outermost = path[:-1] in ((), (self.envelope_key,))
        return is_outermost and path[-1] == "attributes" and set(sibling_names) - _RESOURCE_KEYS == {"attributes"}


def find_envelope_key(declared_names: Collection[str], body: Json) -> str:
    """Return the field of `body` that may wrap the record, or ""."""
    names = {*declared_names, *body} - _ENVELOPE_METADATA_KEYS
    if len(names) != 1:
        return ""
    (name,) = names
    is_wrapper = name in ENVELOPE_KEYS or (name in declared_names and name in body)
    return name if is_wrapper and isinstance(body.get(name, {}), dict) else ""


def find_record_path(value: Any, names: frozenset[str]) -> FieldPath:
    """Return the envelope keys that lead to the record in `value`. `names` are fields that the record may have."""
    path: list[str] = []
    while isinstance(value, dict) and len(path) < _MAX_ENVELOPE_DEPTH:
        key = next((key for key in value if _wraps_record(value, key, names)), None)
        if key is None:
            break
        path.append(key)
        value = value[key]
    return tuple(path)


def _wraps_record(outer: Json, key: str, names: frozenset[str]) -> bool:
    inner = outer[key]
    if not isinstance(inner, dict):
        return False
    inner_count, outer_count = len(names & inner.keys()), len(names & outer.keys())
    if key in names:
        return key in ENVELOPE_KEYS and key in inner and inner_count > outer_count
    if key.lower() in ENVELOPE_KEYS:
        return inner_count > outer_count or (inner_count == outer_count and not has_id(outer))
    if has_id(outer):
        return False
    return inner_count > outer_count == 0 or (len(outer) == 1 and has_id(inner))


def has_id(value: Json) -> bool:
    return not ID_KEYS.isdisjoint(value)


def get_field(value: Any, path: FieldPath, default: Any = None) -> Any:
    """Return the value at `path`, the redaction marker that replaces one of its parents, or else `default`."""
    for name in path:
        if is_redacted(value):
            break
        if not isinstance(value, dict) or name not in value:
            return default
        value = value[name]
    return value


def build_object(values: dict[FieldPath, Any]) -> Json:
    """Return the nested object that has each of `values` at its path."""
    root: Json = {}
    for path, value in values.items():
        parent = root
        for name in path[:-1]:
            child = parent.get(name)
            parent[name] = dict(child) if isinstance(child, dict) else {}
            parent = parent[name]
        parent[path[-1]] = value
    return root
