"""Converts jsonschema_rs errors to messages that tell a model or user how to fix the value."""

from collections.abc import Iterator
from typing import NamedTuple

from jsonschema_rs import ValidationError

from openapi_mcp.model.errors import format_suggestion
from openapi_mcp.model.json_values import Schema, as_text, dumps
from openapi_mcp.schema.lookup import ValuePath, find_schemas_at
from openapi_mcp.schema.normal_form import UNION_KEYWORDS, collect_alternatives, get_json_type, get_schema_types
from openapi_mcp.schema.union_errors import get_branch_errors, get_expected_types

_MAX_LISTED_CHOICES = 30
_MAX_LISTED_BRANCHES = 6
_MAX_ERRORS_PER_BRANCH = 3
_MAX_PATH_CHARS = 200
_MAX_VALUE_CHARS = 80
_MAX_MESSAGE_CHARS = 300
_MAX_BRANCH_MESSAGE_CHARS = 120
_CONSTRAINT_MESSAGES = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "minLength": "needs at least {} characters",
    "maxLength": "may have at most {} characters",
    "minItems": "needs at least {} items",
    "maxItems": "may have at most {} items",
    "minProperties": "needs at least {} fields",
    "maxProperties": "may have at most {} fields",
    "multipleOf": "must be a multiple of {}",
    "pattern": "must match the pattern {}",
}


class ValidationIssue(NamedTuple):
    path: ValuePath
    keyword: str
    message: str

    def __str__(self) -> str:
        location = format_value_path(self.path)
        return f"{location}: {self.message}" if location else self.message


def format_value_path(path: ValuePath) -> str:
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return "".join(segments).removeprefix(".")[:_MAX_PATH_CHARS]


class ValidationIssueBuilder:
    """Builds `ValidationIssue`s from the errors of one schema.

    If `show_values` is false, a message has only the type of the invalid value, except for an `enum` error.
    """

    def __init__(self, schema: Schema, *, show_values: bool) -> None:
        self._schema = schema
        self._definitions = schema.get("$defs", {})
        self._show_values = show_values

    def iter_issues(self, error: ValidationError) -> Iterator[ValidationIssue]:
        """Yield the issues for `error`. A missing or unknown field is reported at its own path, not its parent's."""
        path = tuple(error.instance_path)
        keyword = error.kind.name
        if keyword == "required":
            name = str(error.kind.as_dict()["property"])
            yield ValidationIssue((*path, name), keyword, self._describe_missing_field(path, name))
        elif keyword == "additionalProperties":
            for name in map(str, error.kind.as_dict()["unexpected"]):
                yield ValidationIssue((*path, name), keyword, self._describe_unexpected_field(path, name))
        else:
            yield ValidationIssue(path, keyword, self._describe_invalid_value(path, error))

    def _describe_unexpected_field(self, path: ValuePath, name: str) -> str:
        known_names = list(dict.fromkeys(field_name for field_name, _ in self._get_fields_at(path)))
        if name in known_names:
            return "belongs to another alternative, and cannot be given together with the other values."
        hint = format_suggestion(name, known_names) or f" Known: {_format_truncated_list(known_names) or 'none'}."
        return f"is not a known name.{hint}"

    def _describe_missing_field(self, path: ValuePath, name: str) -> str:
        field_schemas = [field for field_name, field in self._get_fields_at(path) if field_name == name]
        alternatives = collect_alternatives(field_schemas[0], self._definitions, max_count=1) if field_schemas else []
        if not alternatives:
            return "is required."
        schema = alternatives[0]
        return f"is required{_format_parenthetical(' or '.join(get_schema_types(schema)), _summarize_schema(schema))}."

    def _describe_invalid_value(self, path: ValuePath, error: ValidationError) -> str:
        keyword = error.kind.name
        details = error.kind.as_dict()
        actual = (
            _format_truncated_value(error.instance)
            if self._show_values or keyword == "enum"
            else get_json_type(error.instance)
        )
        if keyword == "enum":
            choices = list(details["options"])
            hint = format_suggestion(as_text(error.instance), map(as_text, choices))
            return f"must be {_format_choices(choices)}; got {actual}.{hint}"
        if expected_types := get_expected_types(error):
            schemas = find_schemas_at(self._schema, self._definitions, path)
            summary = _summarize_schema(schemas[0]) if schemas else ""
            return f"must be {' or '.join(expected_types)}{_format_parenthetical(summary)}; got {actual}."
        if keyword in _CONSTRAINT_MESSAGES:
            return f"{_CONSTRAINT_MESSAGES[keyword].format(*details.values())}; got {actual}."
        if keyword in UNION_KEYWORDS:
            return _describe_union_error(error)
        if keyword == "not" and details.get("schema") == {}:
            return "cannot be given together with the other values."
        return f"{error.message[:_MAX_MESSAGE_CHARS]}."

    def _get_fields_at(self, path: ValuePath) -> list[tuple[str, Schema]]:
        """Return the name and schema of each field of the object at `path`, for every union branch."""
        schemas = find_schemas_at(self._schema, self._definitions, path)
        return [field for schema in schemas for field in schema.get("properties", {}).items()]


def _describe_union_error(error: ValidationError) -> str:
    errors_by_branch = get_branch_errors(error)
    if not errors_by_branch or not all(errors_by_branch):
        return "the values match more than one of the alternatives; give the fields of only one."
    depth = len(error.instance_path)
    descriptions = []
    for branch_errors in errors_by_branch[:_MAX_LISTED_BRANCHES]:
        description = " and ".join(
            _describe_branch_error(branch_error, depth) for branch_error in branch_errors[:_MAX_ERRORS_PER_BRANCH]
        )
        if description not in descriptions:
            descriptions.append(description)
    return f"the values match none of the alternatives. Fix one of these: {'; or '.join(descriptions)}."


def _describe_branch_error(error: ValidationError, depth: int) -> str:
    """Return the message of `error`, after its path relative to the union at `depth`."""
    relative_path = ".".join(map(str, error.instance_path[depth:]))
    return f"{relative_path} {error.message[:_MAX_BRANCH_MESSAGE_CHARS]}".strip()


def _summarize_schema(schema: Schema) -> str:
    if "enum" in schema:
        return _format_choices(schema["enum"])
    if "properties" in schema:
        return f"fields: {_format_truncated_list(list(schema['properties']))}"
    return ""


def _format_parenthetical(*parts: str) -> str:
    text = ", ".join(part for part in parts if part)
    return f" ({text})" if text else ""


def _format_choices(values: list[object]) -> str:
    return f"one of {_format_truncated_list([dumps(value) for value in values])}"


def _format_truncated_list(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_LISTED_CHOICES])
    if len(names) > _MAX_LISTED_CHOICES:
        return f"{text} and {len(names) - _MAX_LISTED_CHOICES} more"
    return text


def _format_truncated_value(value: object) -> str:
    text = dumps(value)
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[: _MAX_VALUE_CHARS - 3]}..."
