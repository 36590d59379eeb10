"""Finds optional fields whose `format` rules out their value "". Formats are not validated otherwise."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.lookup import ValuePath, find_schemas_at
from openapi_mcp.schema.normal_form import get_schema_types, has_union

TYPED_FORMATS = frozenset({"date", "date-time", "time", "duration", "uuid", "guid", "ipv4", "ipv6", "decimal"})
# APIs often store these as text that may be blank, so "" can be the only way to clear one.
TEXT_FORMATS = frozenset({"email", "idn-email", "hostname", "idn-hostname", "uri", "iri", "url"})


def find_invalid_empty_fields(value: Any, root: Schema, formats: frozenset[str]) -> list[ValuePath]:
    """Return the paths of the optional fields in `value` that are "" although they must have one of `formats`."""
    definitions = root.get("$defs", {})

    @cache
    def is_invalid(path: ValuePath) -> bool:
        parents = find_schemas_at(root, definitions, path[:-1])
        is_required = any(path[-1] in parent.get("required", ()) for parent in parents)
        return not is_required and _requires_format(find_schemas_at(root, definitions, path), formats)

    # All items of an array have one schema, so they share a cache entry.
    return [
        path
        for path in _iter_empty_fields(value, ())
        if is_invalid(tuple(0 if isinstance(key, int) else key for key in path))
    ]


def _iter_empty_fields(value: Any, path: ValuePath) -> Iterator[ValuePath]:
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, (dict, list)):
            yield from _iter_empty_fields(member, (*path, key))
        elif member == "" and isinstance(key, str):
            yield (*path, key)


def _requires_format(alternatives: list[Schema], formats: frozenset[str]) -> bool:
    """Return whether every alternative that accepts a string has one of `formats`, and none documents ""."""
    if any("" in (item.get("default"), *item.get("enum", ()), *item.get("examples", ())) for item in alternatives):
        return False
    strings = [
        item for item in alternatives if not has_union(item) and "string" in (get_schema_types(item) or ["string"])
    ]
    return bool(strings) and all(item.get("format") in formats for item in strings)
