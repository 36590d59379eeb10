"""Truncates compact JSON to a byte limit, keeping it valid and recording what was omitted.

Values are handled as slices of the serialized data (`msgspec.Raw`), so measuring a member needs no serialization.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Raw

from openapi_mcp.model.json_values import loads, to_bytes
from openapi_mcp.schema.lookup import ValuePath

_MAX_TRUNCATED_MEMBERS = 3
_MAX_DEPTH = 8
_MIN_CONTAINER_BYTES = 100
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Truncation(NamedTuple):
    """Records that the value at `path` is included up to `offset`, out of `total` units."""

    path: ValuePath
    offset: int
    total: int
    unit: str


class TruncatedJson(NamedTuple):
    data: bytes
    truncations: list[Truncation]


def truncate_json(data: bytes, max_bytes: int, start: int = 0) -> TruncatedJson:
    """Return as much of `data` as fits in `max_bytes`, from the item, key or character at index `start`."""
    truncations: list[Truncation] = []
    return TruncatedJson(to_bytes(_truncate_value(Raw(data), max_bytes, (), truncations, start)), truncations)


def extract_json_at(data: bytes, path: ValuePath) -> bytes | None:
    """Return the JSON at `path` in `data`, or None if the path does not exist."""
    raw = Raw(data)
    try:
        for key in path:
            raw = _decode_array(raw)[key] if isinstance(key, int) else _decode_object(raw)[key]
    except LookupError, msgspec.ValidationError:
        return None
    return bytes(raw) if path else data


def _truncate_value(raw: Raw, max_bytes: int, path: ValuePath, truncations: list[Truncation], start: int = 0) -> object:
    if len(raw) <= max_bytes and not start:
        return raw
    first_byte = _get_first_byte(raw)
    if first_byte == b'"':
        return _truncate_string(loads(raw), max_bytes, path, truncations, start)
    if len(path) > _MAX_DEPTH or max_bytes < _MIN_CONTAINER_BYTES:
        max_bytes = 0
    if first_byte == b"[":
        return _truncate_array(_decode_array(raw), max_bytes, path, truncations, start)
    if first_byte == b"{":
        return _truncate_object(_decode_object(raw), max_bytes, path, truncations, start)
    return raw


def _truncate_string(text: str, max_bytes: int, path: ValuePath, truncations: list[Truncation], start: int) -> str:
    chunk = text[start : start + max(max_bytes, 0)]
    while chunk and (size := len(to_bytes(chunk))) > max_bytes:  # an escape or a wide character takes several bytes
        chunk = chunk[: len(chunk) * max_bytes // size]
    _record_truncation(Truncation(path, start + len(chunk), len(text), "characters"), truncations)
    return chunk


def _truncate_array(
    items: list[Raw], max_bytes: int, path: ValuePath, truncations: list[Truncation], start: int
) -> list[object]:
    remaining_items = items[start:]
    included: list[object] = list(remaining_items[: _count_items_within(map(len, remaining_items), max_bytes)])
    if remaining_items and max_bytes and not included:
        included = [_truncate_value(remaining_items[0], max_bytes - len("[]"), (*path, start), truncations)]
    _record_truncation(Truncation(path, start + len(included), len(items), "items"), truncations)
    return included


def _truncate_object(
    members: dict[str, Raw], max_bytes: int, path: ValuePath, truncations: list[Truncation], start: int
) -> dict[str, object]:
    keys = list(members)[start:]
    sizes = {key: len(to_bytes(key)) + len(":") + len(members[key]) for key in keys}
    count = _count_items_within(sizes.values(), max_bytes)
    if count < len(keys) and max_bytes:
        largest_keys, base_size = _select_largest_members(members, sizes, max_bytes // 2)
        if base_size <= max_bytes // 2:  # keep the other members intact, and give the largest the remaining bytes
            included: dict[str, object] = {key: members[key] for key in keys}
            for key in largest_keys:
                included[key] = _truncate_value(
                    members[key], max_bytes - base_size if key == largest_keys[0] else 0, (*path, key), truncations
                )
            return included
    included = {key: members[key] for key in keys[:count]}
    if keys and max_bytes and not included:
        included = {
            keys[0][: max_bytes // 10]: _truncate_value(members[keys[0]], max_bytes // 3, (*path, keys[0]), truncations)
        }
    _record_truncation(Truncation(path, start + len(included), len(members), "keys"), truncations)
    return included


def _select_largest_members(members: dict[str, Raw], sizes: dict[str, int], target_bytes: int) -> tuple[list[str], int]:
    """Return the keys of the largest members to empty to approach `target_bytes`, and the resulting size."""
    size = sum(sizes.values()) + len(sizes) + len("{}")
    largest_keys = []
    for key in sorted(sizes, key=lambda key: -sizes[key])[:_MAX_TRUNCATED_MEMBERS]:
        if size > target_bytes and _get_first_byte(members[key]) in (b'"', b"[", b"{"):
            largest_keys.append(key)
            size -= len(members[key]) - len("[]")
    return largest_keys, size


def _count_items_within(sizes: Iterable[int], max_bytes: int) -> int:
    """Return how many leading items fit in `max_bytes`, including commas and the enclosing brackets."""
    count = 0
    max_bytes -= 1
    for size in sizes:
        max_bytes -= size + 1
        if max_bytes < 0:
            break
        count += 1
    return count


def _record_truncation(truncation: Truncation, truncations: list[Truncation]) -> None:
    if truncation.offset < truncation.total:
        truncations.append(truncation)


def _get_first_byte(raw: Raw) -> bytes:
    return bytes(memoryview(raw)[:1])
