"""Indexes the rows of a list response by the values that may identify their records."""

from typing import Any

from openapi_mcp.executor.writes.envelopes import find_record_path, get_field
from openapi_mcp.model.json_values import Json, as_text

type RowIndex = dict[str, list[tuple[str, Json]]]  # for each ID, the rows that have it and the field that it is in

_ROW_LIST_KEYS = ("data", "items", "results", "records", "value", "content", "entries")
_ID_FIELDS = frozenset("id uuid uid sid gid iid key number slug code sku name login username".split())
_MAX_LIST_DEPTH = 3


def index_rows(body: Any, id_parameter: str) -> RowIndex:
    """Index the rows by the field that is named like `id_parameter`, or else by every usual ID field."""
    index: RowIndex = {}
    parameter_name = _normalize_name(id_parameter)
    for item in _find_rows(body):
        row = get_field(item, find_record_path(item, frozenset()))
        if not isinstance(row, dict):
            continue
        names = {_normalize_name(name): name for name, value in row.items() if isinstance(value, (str, int))}
        is_exact = parameter_name in names and parameter_name != "id"  # `{id}` often takes a slug or a key too
        for name in [parameter_name] if is_exact else names.keys() & _ID_FIELDS:
            index.setdefault(as_text(row[names[name]]), []).append((names[name], row))
    return index


def _find_rows(body: Any) -> list[Any]:
    """Return the outermost list of objects in `body`. Among several, prefer a usual key and then the longest."""
    level = [("", body)]
    for _ in range(_MAX_LIST_DEPTH):
        lists = [
            (key, value) for key, value in level if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if lists:
            return max(lists, key=lambda entry: (entry[0] in _ROW_LIST_KEYS, len(entry[1])))[1]
        level = [entry for _, value in level if isinstance(value, dict) for entry in value.items()]
    return []


def _normalize_name(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()
