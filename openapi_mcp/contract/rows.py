"""Extracts the rows of a response, and samples those whose details and children are read."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from openapi_mcp.executor.paging.response_scan import ID_FIELDS, scan_response
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import ApiResponse

MAX_SAMPLE_ROWS = 100
_MAX_COMPARED_ROWS = 500
_MAX_DEPTH = 3
_MAX_EMBEDDED_ITEMS = 3
_MAX_CATEGORIES = 8  # a field with more distinct values is an ID or free text, and not a state or a kind

type KeyPath = tuple[str, ...]


def extract_rows(response: ApiResponse) -> list[Any] | None:
    """Return the rows of `response`, or None if it is not a list. A map's key becomes its row's `id`."""
    body, info = response.content.value, response.pages
    has_id = isinstance(body, dict) and not body.keys().isdisjoint(ID_FIELDS)
    if response.content.kind is not MediaKind.JSON or (has_id and not (info and info.may_be_paginated)):
        return None
    rows = info.get_rows(body) if info and info.get_rows else None
    if rows is None:
        scan = scan_response(body, {})
        containers: list[Any] = [*scan.lists.values(), *scan.maps.values()]
        rows = max(containers, key=len, default=None)
    if isinstance(rows, dict):
        return [{"id": key} | (row if isinstance(row, dict) else {}) for key, row in rows.items()]
    return rows


def iter_leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and value of each member of `value` that is not an object. A scalar has the empty path."""
    if not isinstance(value, dict):
        yield path, value
    elif len(path) < _MAX_DEPTH:
        for key, member in value.items():
            yield from iter_leaves(member, (*path, key))


def iter_embedded_rows(row: Any) -> Iterator[Any]:
    """Yield `row`, and the first items of its arrays under their own key: `{"tag_ids": 7}` for `{"tag_ids": [7]}`."""
    yield row
    for path, value in iter_leaves(row):
        if path and isinstance(value, list):
            yield from ({path[-1]: item} for item in value[:_MAX_EMBEDDED_ITEMS])


def sample_rows(rows: list[Any]) -> list[Any]:
    """Return up to `MAX_SAMPLE_ROWS` rows, so that every prefix of the result is as varied as possible.

    Rows that add a new field, type or category come first. The others are spread over the list, from both ends.
    """
    ordered = [rows[index] for index in _spread_indexes(len(rows))]
    leaves = [dict(iter_leaves(row)) for row in ordered]
    distinct_leaves = {(path, value) for row in leaves for path, value in row.items() if isinstance(value, (str, int))}
    value_counts = Counter(path for path, _ in distinct_leaves)
    max_categories = min(_MAX_CATEGORIES, len(ordered) // 2)

    def get_feature(path: KeyPath, value: Any) -> tuple[object, ...]:
        is_category = isinstance(value, (str, int)) and value_counts[path] <= max_categories
        return path, type(value), value if is_category else bool(value)

    features = {index: {get_feature(*leaf) for leaf in row.items()} for index, row in enumerate(leaves)}
    indexes: list[int] = []
    while features and len(indexes) < MAX_SAMPLE_ROWS:
        indexes.append(max(features, key=lambda index: len(features[index])))
        covered = features[indexes[-1]]
        features = {index: rest for index, remaining in features.items() if (rest := remaining - covered)}
    return [ordered[index] for index in dict.fromkeys([*indexes, *range(len(ordered))])][:MAX_SAMPLE_ROWS]


def _spread_indexes(count: int) -> list[int]:
    """Return the first and last index, and then the midpoints of ever smaller intervals."""
    indexes = dict.fromkeys([0, count - 1][:count])
    interval_count = 2
    while len(indexes) < min(count, _MAX_COMPARED_ROWS):
        indexes |= dict.fromkeys(step * count // interval_count for step in range(1, interval_count))
        interval_count *= 2
    return list(indexes)
