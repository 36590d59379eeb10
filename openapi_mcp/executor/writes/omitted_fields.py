"""Completes the body of an update with the fields of the current record that the call omits.

A PUT that replaces the record gets all of them. Any other update gets only the redacted fields of the objects and
arrays that it sets, which the API may replace as a whole.
"""

import re
from collections.abc import Callable
from typing import Any

from openapi_mcp.executor.writes.body_arguments import format_paths, is_body_argument, replace_body, to_argument_path
from openapi_mcp.executor.writes.body_schema import PASSWORD_NAME, BodySchema
from openapi_mcp.executor.writes.item_matching import NO_MATCH, ItemMatcher, ItemPair
from openapi_mcp.executor.writes.masking import contains_redacted, get_member, is_redacted, iter_strings
from openapi_mcp.executor.writes.patched_record import PatchedRecord
from openapi_mcp.executor.writes.update import Update
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.json_values import Json, from_pointer
from openapi_mcp.schema.error_messages import format_value_path
from openapi_mcp.schema.lookup import ValuePath
from openapi_mcp.schema.validation import ValidationIssue, get_value_at

_MASKED_VALUE = re.compile(r"\S{0,8}[*•●]{4,}\S{0,8}|\*{3}|[<\[_]*(?:redacted|masked|filtered)[>\]_]+", re.I)
_SERVER_FIELD_NAME = re.compile(r"_?id|uuid|_?links|self|href|url|(created|updated|(last_?)?modified).*", re.I)


class CarryOver:
    """Merges `record` into the body of `update`. `redacted_record` is what the caller may see of `record`."""

    def __init__(self, call: ToolCall, update: Update, schema: BodySchema, record: Json, redacted_record: Any) -> None:
        self._call = call
        self._shape = update.shape
        self._carried_paths: list[ValuePath] = []
        self._secret_paths: list[ValuePath] = []
        self._invalid_paths: list[ValuePath] = []
        self._unmatched_array_paths: list[ValuePath] = []
        self._set_paths = update.values.keys()
        self._body: Any
        if isinstance(update.body, list):
            self._body = self._merge_json_patch(update.body, PatchedRecord(record, redacted_record), schema)
        elif call.tool.record_policy.keeps_omitted_fields:
            self._body = self._merge_object(update.body, record, redacted_record, schema, ())
        else:
            self._body = self._merge_partial(update.body, record, redacted_record, schema, ())
        self.redacted_strings = set(iter_strings(record)).difference(iter_strings(redacted_record))

    def build_arguments(self, find_issues: Callable[[Json], list[ValidationIssue]]) -> Json:
        """Return the call's arguments with the carried values, except those for which `find_issues` has an issue."""
        tool = self._call.tool
        issues = find_issues(replace_body(tool, self._call.arguments, self._body))
        invalid_prefixes = {issue.path[:length] for issue in issues for length in range(1, len(issue.path) + 1)}
        carried_paths, self._carried_paths = self._carried_paths, []
        for path in carried_paths:
            if to_argument_path(tool, path) in invalid_prefixes:
                del get_value_at(self._body, path[:-1])[path[-1]]
                self._invalid_paths.append(path)
            else:
                self._carried_paths.append(path)
        return replace_body(tool, self._call.arguments, self._body)

    def build_notes(self, *, is_record_visible: bool) -> list[str]:
        """Return the notes. They name no field of the record unless `is_record_visible`."""
        paths_by_label = {
            "Omitted, and carried over from the current record": self._carried_paths,
            "Omitted, and perhaps cleared, since they are passwords, masked or writeOnly": self._secret_paths,
            "Omitted, and perhaps cleared, since the request schema rejects their values": self._invalid_paths,
            "Redacted fields may be lost, since an item matches no current item": self._unmatched_array_paths,
        }
        return [
            f"{label}: {format_paths(self._call.tool, paths) if is_record_visible else f'{len(paths)} of the fields'}."
            for label, paths in paths_by_label.items()
            if paths
        ]

    def _merge_partial(self, given: Any, current: Any, redacted: Any, schema: BodySchema, path: ValuePath) -> Any:
        """Complete the values that a partial update sets. The API merges the objects that contain them."""
        if path in self._set_paths:
            return self._merge_value(given, current, redacted, schema, path, is_merged=False)
        return {
            name: self._merge_partial(
                value, get_member(current, name), get_member(redacted, name), schema.get_child(name), (*path, name)
            )
            for name, value in given.items()
        }

    def _merge_json_patch(self, operations: list[Any], record: PatchedRecord, schema: BodySchema) -> list[Any]:
        """Complete the value of each operation that overwrites a field or an array item."""
        merged, value_schema = list(operations), schema.get_child(None).get_child("value")
        matchers: dict[int, tuple[Any, ItemMatcher]] = {}  # by `id` of the array, which the entry keeps allocated
        for index, operation in enumerate(operations):
            if not isinstance(operation, dict):
                continue
            value, tokens = operation.get("value"), from_pointer(str(operation.get("path", "")))
            if operation.get("op") in ("add", "replace") and isinstance(value, (dict, list)):
                path = (index, "value")
                parent, redacted_parent = record.get_values(tokens[:-1])
                if not isinstance(parent, list):
                    pair = record.get_values(tokens)
                elif operation["op"] == "add":  # inserts an item
                    pair = NO_MATCH
                else:  # may put a different item at the index
                    if id(parent) not in matchers:
                        matchers[id(parent)] = parent, ItemMatcher(parent, redacted_parent)
                    (pair,) = self._match_items(matchers[id(parent)][1], [value], path)
                value = self._merge_value(value, *pair, value_schema, path, is_merged=False)
                merged[index] = operation | {"value": value}
            record.apply_operation(operation, value)
        return merged

    def _match_items(self, matcher: ItemMatcher, items: list[Any], path: ValuePath) -> list[ItemPair]:
        matches = matcher.match_items(items)
        if NO_MATCH in matches and matcher.has_unmatched_redacted_items:
            self._unmatched_array_paths.append(path)
        return matches

    def _merge_object(
        self,
        given: Json,
        current: Json,
        redacted: Any,
        schema: BodySchema,
        path: ValuePath,
        *,
        is_replaced: bool = False,
    ) -> Json:
        """Return `given` plus the omitted fields of `current`; if `is_replaced`, only the redacted ones."""
        merged = {}
        for name, value in given.items():
            field_path = (*path, name)
            if value is None and to_argument_path(self._call.tool, field_path) in self._call.cleared_paths:
                continue
            is_envelope = self._shape.is_envelope(tuple(map(str, field_path)), given)
            merged[name] = self._merge_value(
                value,
                current.get(name),
                get_member(redacted, name),
                schema.get_child(name),
                field_path,
                is_merged=is_envelope or (not is_replaced and bool(schema.get_child(name).properties)),
            )
        omitted = {
            name: value
            for name, value in current.items()
            if name not in given
            and (
                not is_replaced or _is_hidden(value, get_member(redacted, name), is_declared=name in schema.properties)
            )
            and not self._is_dropped_null((*path, name))
        }
        carried = self._filter_fields(omitted, schema, path)
        self._carried_paths += [(*path, name) for name in carried]
        self._secret_paths += [
            (*path, name)
            for name in schema.properties
            if name not in given and name not in current and not is_replaced and schema.is_write_only(name)
        ]
        return merged | carried

    def _is_dropped_null(self, path: ValuePath) -> bool:
        dropped_nulls = self._call.dropped_nulls
        return bool(dropped_nulls) and format_value_path(to_argument_path(self._call.tool, path)) in dropped_nulls

    def _merge_value(
        self, given: Any, current: Any, redacted: Any, schema: BodySchema, path: ValuePath, *, is_merged: bool
    ) -> Any:
        if isinstance(given, dict):
            fields = current if isinstance(current, dict) else {}
            return self._merge_object(given, fields, redacted, schema, path, is_replaced=not is_merged)
        if not isinstance(given, list):
            return given
        matches = self._match_items(ItemMatcher(current, redacted), given, path)
        return [
            self._merge_value(item, *matches[index], schema.get_child(None), (*path, index), is_merged=False)
            for index, item in enumerate(given)
        ]

    def _filter_fields(self, fields: Json, schema: BodySchema, path: ValuePath) -> Json:
        """Return the `fields` of the record that a request may contain."""
        tool, accepted = self._call.tool, {}
        for name, value in fields.items():
            field_path = (*path, name)
            argument_name = to_argument_path(tool, field_path)[0]
            is_null_rejected = value is None and not schema.get_child(name).is_nullable
            if name in schema.read_only_names or argument_name in tool.pinned or is_null_rejected:
                continue
            if schema.is_write_only(name) or _is_masked(name, value):
                self._secret_paths.append(field_path)
            elif (name in schema.properties or not schema.is_closed) and is_body_argument(tool, argument_name):
                accepted[name] = self._filter_value(value, schema.get_child(name), field_path)
            elif value is not None and not _SERVER_FIELD_NAME.fullmatch(name):
                self._invalid_paths.append(field_path)
        return accepted

    def _filter_value(self, value: Any, schema: BodySchema, path: ValuePath) -> Any:
        if isinstance(value, list):
            items = schema.get_child(None)
            return [self._filter_value(item, items, (*path, index)) for index, item in enumerate(value)]
        return self._filter_fields(value, schema, path) if isinstance(value, dict) else value


def find_omitted_paths(call: ToolCall, body: Json, schema: BodySchema, path: ValuePath = ()) -> list[ValuePath]:
    """Return the declared fields that `body` omits, at any depth of its objects."""
    paths: list[ValuePath] = []
    for name in schema.properties:
        if isinstance(body.get(name), dict):
            paths += find_omitted_paths(call, body[name], schema.get_child(name), (*path, name))
        elif name not in body and to_argument_path(call.tool, (*path, name))[0] not in call.tool.pinned:
            paths.append((*path, name))
    return paths


def _is_hidden(value: Any, redacted: Any, *, is_declared: bool) -> bool:
    """Return whether a field is redacted, or has a redacted part. Omitting an entry of a map removes it."""
    return value != redacted and (contains_redacted(redacted) if is_declared else is_redacted(redacted))


def _is_masked(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return bool(PASSWORD_NAME.search(name) or _MASKED_VALUE.fullmatch(value) or is_redacted(value))
