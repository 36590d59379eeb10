"""Validates a value against a schema, and repairs unambiguous errors."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError

from openapi_mcp.model.json_values import FloatLiteral, Schema, as_text, loads
from openapi_mcp.schema.empty_strings import find_invalid_empty_fields
from openapi_mcp.schema.error_messages import ValidationIssue, ValidationIssueBuilder
from openapi_mcp.schema.leniency import is_ignorable_error
from openapi_mcp.schema.lookup import ValuePath
from openapi_mcp.schema.normal_form import get_json_type
from openapi_mcp.schema.union_errors import find_root_causes, get_expected_types

__all__ = ["DroppedFields", "ValidationIssue", "Validator", "ValuePath"]

type DroppedFields = dict[ValuePath, str | None]  # the null or "" of each field that a repair removed

_MAX_REPAIR_PASSES = 20
_INTEGRAL_DECIMAL = re.compile(r"(-?[0-9]{1,100})\.0+")


class Validator:
    """Validates and repairs values for one schema.

    `coerce_to_string` converts a number or boolean where a string is expected, as YAML input needs. `show_values`
    includes invalid values in messages. `lenient` is for schemas from a spec, and ignores the errors in leniency.py.
    `coerce_arguments` converts an integer to a string and a scalar to a list, and removes a field with an invalid "".
    An optional field with one of `nonempty_formats` is also removed if it is "".
    """

    def __init__(
        self,
        schema: Schema,
        *,
        coerce_to_string: bool = False,
        coerce_arguments: bool = False,
        show_values: bool = True,
        lenient: bool = False,
        nonempty_formats: frozenset[str] = frozenset(),
    ) -> None:
        self._schema = schema
        self._lenient = lenient
        self._nonempty_formats = nonempty_formats
        self._coerce_to_string = coerce_to_string
        self._coerce_arguments = coerce_arguments
        self._compiled = jsonschema_rs.Draft202012Validator(schema, validate_formats=False)
        self._issue_builder = ValidationIssueBuilder(schema, show_values=show_values)

    def is_valid(self, value: Any) -> bool:
        try:
            return self._compiled.is_valid(value)
        except ValueError:  # jsonschema_rs rejects FloatLiteral, so retry with plain floats
            return self._compiled.is_valid(_copy_value(value, float))

    def find_issues(self, value: Any) -> list[ValidationIssue]:
        """Return the issues in `value` without repairing it, at most one for each path."""
        issues_by_path: dict[ValuePath, ValidationIssue] = {}
        for error in self._collect_errors(value):
            for issue in self._issue_builder.iter_issues(error):
                issues_by_path.setdefault(issue.path, issue)
        return list(issues_by_path.values())

    def repair_and_validate(
        self, value: Any, dropped_fields: DroppedFields | None = None
    ) -> tuple[Any, list[ValidationIssue]]:
        """Return the repaired value and its remaining issues. `value` is not modified.

        Each field that a repair removes is added to `dropped_fields`.
        """
        dropped_fields = {} if dropped_fields is None else dropped_fields
        if self.is_valid(value) and not self._find_invalid_empty_fields(value):
            return value, []
        value = _copy_value(value)
        # A repair can expose more errors: for example, a decoded JSON string can contain a null.
        for _ in range(_MAX_REPAIR_PASSES):
            for path in self._find_invalid_empty_fields(value):
                dropped_fields[path] = get_value_at(value, path[:-1]).pop(path[-1])
            if not self._repair_all(value, dropped_fields):
                break
        return value, self.find_issues(value)

    def _find_invalid_empty_fields(self, value: Any) -> list[ValuePath]:
        return find_invalid_empty_fields(value, self._schema, self._nonempty_formats) if self._nonempty_formats else []

    def _collect_errors(self, value: Any) -> list[ValidationError]:
        errors = self._drop_ignored_errors(self._compiled.iter_errors(_copy_value(value, float)))
        return self._drop_ignored_errors(cause for error in errors for cause in find_root_causes(error))

    def _drop_ignored_errors(self, errors: Iterable[ValidationError]) -> list[ValidationError]:
        return [error for error in errors if not (self._lenient and is_ignorable_error(error, self._schema))]

    def _repair_all(self, root: Any, dropped_fields: DroppedFields) -> bool:
        """Try one repair, in place, at each invalid path below `root`. Return whether anything changed."""
        # Type errors sort last, so that they replace other errors at the same path.
        errors = sorted(self._collect_errors(root), key=lambda error: bool(get_expected_types(error)))
        errors_by_path = {tuple(error.instance_path): error for error in errors if error.instance_path}
        changed = False
        for path, error in errors_by_path.items():
            if self._repair_value(root, path, error, dropped_fields):
                changed = True
        return changed

    def _repair_value(self, root: Any, path: ValuePath, error: ValidationError, dropped_fields: DroppedFields) -> bool:
        """Remove an empty field, or convert the value to an expected type. Return whether either applied."""
        key = path[-1]
        try:
            parent = get_value_at(root, path[:-1])
            value = parent[key]
        except LookupError, TypeError:
            return False  # an earlier repair replaced the parent
        is_field = isinstance(parent, dict)
        if is_field and (value is None or (self._coerce_arguments and value == "")):
            dropped_fields[path] = parent.pop(key)
            return True
        expected_types = get_expected_types(error)
        if not expected_types or get_json_type(value) in expected_types:
            return False
        parent[key] = self._convert_value(value, expected_types, is_field=is_field)
        return parent[key] is not value

    def _convert_value(self, value: Any, expected_types: list[str], *, is_field: bool) -> Any:
        """Return the only reading of `value` as one of `expected_types`, or else `value` itself."""
        # An item is never wrapped, because [1, 2] could mean [[1, 2]] or [[1], [2]].
        can_wrap = self._coerce_arguments and is_field and "array" in expected_types and _is_single_item(value)
        if isinstance(value, str):
            decoded = _decode_string(value, expected_types)
            is_expected = decoded is None or get_json_type(decoded) in expected_types
            return [value] if can_wrap and not is_expected else decoded
        if "string" in expected_types and (
            (self._coerce_to_string and isinstance(value, (int, float)))
            or (self._coerce_arguments and get_json_type(value) == "integer")
        ):
            return as_text(value)
        return [value] if can_wrap else value


def _decode_string(text: str, expected_types: list[str]) -> Any:
    """Return the non-string value that `text` encodes as JSON, or else `text` itself."""
    if "number" not in expected_types and (integer_match := _INTEGRAL_DECIMAL.fullmatch(text.strip())):
        return int(integer_match[1])
    if "boolean" in expected_types and text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        decoded = loads(text)
    except ValueError, RecursionError:
        return text
    return text if isinstance(decoded, str) else decoded


def _is_single_item(value: Any) -> bool:
    """Return whether `value` is a scalar. A string with a comma, or that starts like JSON, could be several items."""
    if isinstance(value, str):
        return "," not in value and not value.lstrip().startswith(("[", "{"))
    return isinstance(value, (int, float))


def _copy_value(value: Any, convert_float: Callable[[FloatLiteral], float] | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _copy_value(member, convert_float) for key, member in value.items()}
    if isinstance(value, list):
        return [_copy_value(item, convert_float) for item in value]
    return convert_float(value) if convert_float and isinstance(value, FloatLiteral) else value


def get_value_at(value: Any, path: ValuePath) -> Any:
    for key in path:
        value = value[key]
    return value
