"""Detects how overrides, in the config, the spec or an overlay, change the classification of an operation."""

from msgspec.structs import replace

from openapi_mcp.mapper.overrides import CatalogEntry, build_catalog_entry
from openapi_mcp.model.operation import READ_METHODS


def is_destructive_by_default(entry: CatalogEntry) -> bool:
    """Return whether `entry` would be destructive if no override made it a read or non-destructive."""
    hints = entry.operation.hints
    operation = replace(entry.operation, hints=replace(hints, read=None, destructive=hints.destructive or None))
    return bool(entry.destructive or build_catalog_entry(operation, entry.names, ()).destructive)


def list_spec_overrides(entry: CatalogEntry) -> list[tuple[str, bool]]:
    """Return the name and value of each extension, such as `x-mcp`, that removes a safeguard from `entry`."""
    hints = entry.operation.hints
    is_effective = {
        ("read", True): hints.read and entry.read and entry.operation.method not in READ_METHODS,
        ("destructive", False): hints.destructive is False
        and not entry.destructive
        and is_destructive_by_default(entry),
    }
    return [override for override, value in is_effective.items() if value]
