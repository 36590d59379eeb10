"""Summarizes a response schema in compact notation, such as `{items: [{id, title, …}], total}`."""

import re
from functools import lru_cache

from openapi_mcp.model.json_values import Schema, dumps
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener
from openapi_mcp.schema.normal_form import get_schema_types

_HIGH_PRIORITY_NAMES = (
    "id",
    "number",
    "key",
    "name",
    "title",
    "login",
    "items",
    "data",
    "results",
    "value",
    "status",
    "state",
)
_LOW_PRIORITY_NAME = re.compile(r"(url|href|links?|etag)$|^[_@]", re.I)
_MAX_WRAPPER_FIELDS = 6
_MAX_DEPTH = 6
_MAX_ENUM_VALUES = 8
_LIST_COST_CHARS = 20  # more than the two brackets, so that the budget also limits nesting


@lru_cache(8192)
def _rank_field_name(name: str) -> tuple[int, bool, int, str]:
    """Return a sort key: `_HIGH_PRIORITY_NAMES` in order, then other names by length, then links and metadata."""
    rank = _HIGH_PRIORITY_NAMES.index(name) if name in _HIGH_PRIORITY_NAMES else len(_HIGH_PRIORITY_NAMES)
    return rank, bool(_LOW_PRIORITY_NAME.search(name)), len(name), name


class ResponseSummarizer:
    def __init__(self, flattener: SchemaFlattener) -> None:
        self._flattener = flattener
        self._remaining_chars = 0

    def summarize_fields(self, schema: Schema, max_fields: int) -> str:
        """Return the `max_fields` highest-ranked field names of `schema`.

        For a small object that wraps a list, the fields of the items are included, because `_select` needs that path.
        """
        flat_schema = self._flattener.flatten(schema)
        if not flat_schema.fields or not flat_schema.fields.properties:
            return self._summarize_list(flat_schema, max_fields, depth=2)
        fields = flat_schema.fields.properties
        names = _select_top_names(fields, max_fields)
        if len(fields) <= _MAX_WRAPPER_FIELDS:
            for index, name in enumerate(names[:max_fields]):
                if list_summary := self._summarize_list(self._flattener.flatten(fields[name]), max_fields, depth=1):
                    names[index] = f"{name}: {list_summary}"
                    break
        return _format_object(names)

    def _summarize_list(self, flat_schema: FlatSchema, max_fields: int, depth: int) -> str:
        """Return the summary of a list of objects, nested in at most `depth` lists. Otherwise return ""."""
        if flat_schema.fields and flat_schema.fields.properties:
            return ""
        items = next(
            (alternative["items"] for alternative in flat_schema.non_object_schemas if "items" in alternative), None
        )
        if not items:
            return ""
        item = self._flattener.flatten(items)
        if item.fields and item.fields.properties:
            return f"[{_format_object(_select_top_names(item.fields.properties, max_fields))}]"
        inner_summary = self._summarize_list(item, max_fields, depth - 1) if depth > 1 else ""
        return f"[{inner_summary}]" if inner_summary else ""

    def summarize_with_types(self, schema: Schema, max_chars: int) -> str:
        """Return every field of `schema` with its type, to the greatest depth that fits in `max_chars`."""
        summary = ""
        for depth in range(1, _MAX_DEPTH + 1):
            self._remaining_chars = max_chars
            text = self._format_type(schema, depth, frozenset())
            if summary and (len(text) > max_chars or text == summary):
                break
            summary = text
        return summary if len(summary) <= max_chars else f"{summary[: max_chars - 1]}…"

    def _format_type(self, schema: Schema, max_depth: int, ancestors: frozenset[str]) -> str:
        """Return the type of `schema`. A definition in `ancestors` is recursive, and is not expanded again."""
        flat_schema = self._flattener.flatten(schema)
        can_expand = ancestors.isdisjoint(flat_schema.definition_names) and self._remaining_chars > 0
        child_ancestors = ancestors | flat_schema.definition_names
        type_texts = []
        for alternative in flat_schema.non_object_schemas:
            if "items" in alternative:
                self._remaining_chars -= _LIST_COST_CHARS
                item = self._format_type(alternative["items"], max_depth, child_ancestors) if can_expand else "…"
                type_texts.append(f"[{item}]")
            elif 0 < len(alternative.get("enum", ())) <= _MAX_ENUM_VALUES:
                type_texts.append("|".join(map(dumps, alternative["enum"])))
            else:
                type_texts.append("|".join(get_schema_types(alternative)) or "any")
        if flat_schema.fields:
            fields = flat_schema.fields.properties
            if not fields:
                type_texts.append("object")
            elif max_depth and can_expand:
                self._remaining_chars -= sum(map(len, fields))
                names = sorted(fields, key=_rank_field_name)
                members = [
                    f"{name}: {self._format_type(fields[name], max_depth - 1, child_ancestors)}" for name in names
                ]
                type_texts.append(_format_object(members))
            else:
                type_texts.append("{…}")
        return "|".join(dict.fromkeys(type_texts)) or "null"


def _select_top_names(fields: dict[str, Schema], max_fields: int) -> list[str]:
    """Return the `max_fields` highest-ranked names, followed by an ellipsis if there are more."""
    names = sorted(fields, key=_rank_field_name)[:max_fields]
    if len(fields) > max_fields:
        names.append("…")
    return names


def _format_object(members: list[str]) -> str:
    return "{" + ", ".join(members) + "}"
