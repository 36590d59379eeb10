"""Summarizes the structure of a JSON value, such as `{items: [250 x {id, name, error?}], total}`."""

from collections import Counter
from itertools import chain
from typing import Any

from openapi_mcp.schema.normal_form import get_json_type

_MAX_DEPTH = 4
_MAX_FIELDS = 150


def summarize_value(value: Any, max_chars: int) -> str:
    """Summarize as many levels of `value` as fit in `max_chars`.

    The summary of a list covers all its items, and `?` marks a field that only some items have.
    """
    for depth in range(_MAX_DEPTH, 1, -1):
        text = _summarize_values([value], depth)
        if len(text) <= max_chars:
            return text
    return f"{text[: max_chars - 1]}…"


def _summarize_values(values: list[Any], max_depth: int) -> str:
    """Return one combined summary of `values`, which occur at the same path in different rows."""
    lists = [value for value in values if isinstance(value, list)]
    objects = [value for value in values if isinstance(value, dict)]
    summaries = []
    if lists:
        summaries.append(_summarize_lists(lists, max_depth))
    if objects:
        summaries.append(_summarize_objects(objects, max_depth) if max_depth else "{…}")
    if len(lists) + len(objects) < len(values):
        scalar_samples = {type(value): value for value in values if not isinstance(value, (dict, list))}.values()
        summaries += sorted({get_json_type(value) for value in scalar_samples})
    return "|".join(summaries)


def _summarize_lists(lists: list[list[Any]], max_depth: int) -> str:
    items = list(chain.from_iterable(lists))
    item_summary = _summarize_values(items, max_depth - 1) if items and max_depth else ""
    if len(lists) > 1:
        return "[…]" if items and not item_summary else f"[{item_summary}]"
    return f"[{len(items)} x {item_summary}]" if item_summary else f"[{len(items)}]"


def _summarize_objects(objects: list[dict[str, Any]], max_depth: int) -> str:
    counts = Counter(chain.from_iterable(objects))
    fields = []
    for name in list(counts)[:_MAX_FIELDS]:
        label = name if counts[name] == len(objects) else f"{name}?"
        nested = [member for row in objects if isinstance(member := row.get(name), (dict, list))]
        fields.append(f"{label}: {_summarize_values(nested, max_depth - 1)}" if nested else label)
    if len(counts) > _MAX_FIELDS:
        fields.append(f"+{len(counts) - _MAX_FIELDS} more")
    return f"{{{', '.join(fields)}}}"
