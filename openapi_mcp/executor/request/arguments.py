"""Validates and repairs a call's arguments before any request is sent."""

import re
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.executor.expressions import ExpressionError, parse_expression
from openapi_mcp.executor.files import FilesDirectory
from openapi_mcp.executor.request.audit_paths import format_audit_path
from openapi_mcp.executor.request.bodies import find_unencodable_empty_lists
from openapi_mcp.executor.request.pin_checks import reject_pin_overrides, validate_extra_query
from openapi_mcp.mapper.optional_arguments import is_omittable, may_be_carried_over
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.json_values import Json, Schema
from openapi_mcp.model.operation import ParameterLocation, SecurityScheme
from openapi_mcp.model.tool import (
    ACCEPT_ARGUMENT,
    OFFSET_ARGUMENT,
    PAGES_ARGUMENT,
    READ_RESULT,
    RESERVED_ARGUMENTS,
    SAVE_AS_ARGUMENT,
    SELECT_ARGUMENT,
    Tool,
)
from openapi_mcp.schema.empty_strings import TEXT_FORMATS, TYPED_FORMATS
from openapi_mcp.schema.error_messages import format_value_path
from openapi_mcp.schema.normal_form import Definitions, bundle_definitions
from openapi_mcp.schema.validation import DroppedFields, ValidationIssue, Validator, ValuePath, get_value_at

_MAX_REPORTED_ISSUES = 20
_MAX_CACHED_VALIDATORS = 2000
_FILTER_NAME = re.compile(r"filters?|where|query|selector|criteria|conditions?", re.I)

type _PathFormatter = Callable[[ValuePath, str], str]

_format_path_without_schema: _PathFormatter = partial(format_audit_path, {}, {})


def validate_arguments(
    validator: Validator,
    arguments: Json,
    *,
    is_ignored: Callable[[ValidationIssue], bool] | None = None,
    dropped_fields: DroppedFields | None = None,
    format_path: _PathFormatter = _format_path_without_schema,
) -> Json:
    """Return `arguments` with unambiguous repairs applied, such as "7" to 7 for an integer.

    Raises one ArgumentError that lists the validation issues, so that one retry can fix them all. The fields that
    the repair removes are added to `dropped_fields`. `format_path` formats each issue's path for the audit log.
    """
    try:
        repaired, issues = validator.repair_and_validate(arguments, dropped_fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise ArgumentError(f"The arguments are not JSON values, or are nested too deeply ({error}).") from None
    _raise_for_issues([issue for issue in issues if not is_ignored(issue)] if is_ignored else issues, format_path)
    return dict(repaired)


def _raise_for_issues(issues: list[ValidationIssue], format_path: _PathFormatter) -> None:
    if issues:
        lines = [str(issue) for issue in issues[:_MAX_REPORTED_ISSUES]]
        if len(issues) > _MAX_REPORTED_ISSUES:
            lines.append(f"and {len(issues) - _MAX_REPORTED_ISSUES} more.")
        paths = [format_path(issue.path, issue.keyword) for issue in issues[:_MAX_REPORTED_ISSUES] if issue.path]
        raise ArgumentError("".join(f"\n- {line}" for line in lines), paths=paths)


def validate_selection(arguments: Json) -> None:
    """Raise ArgumentError if the `_select` argument is not a valid JMESPath expression."""
    try:
        if arguments.get(SELECT_ARGUMENT):
            parse_expression(arguments[SELECT_ARGUMENT])
    except ExpressionError as error:
        raise ArgumentError(f"{SELECT_ARGUMENT}: is not valid JMESPath: {error}", paths=[SELECT_ARGUMENT]) from None


def _is_enforced_when_relaxed(issue: ValidationIssue) -> bool:
    """Return whether `issue` is an error even with `validation: relaxed`.

    An unknown argument has no location in the request, and the API never gets to validate a reserved argument.
    """
    return len(issue.path) == 1 and (issue.keyword == "additionalProperties" or issue.path[0] in RESERVED_ARGUMENTS)


class ArgumentValidator:
    """Validates calls to one API's tools, and caches a compiled validator for each tool."""

    def __init__(
        self,
        api: ApiConfig,
        definitions: Definitions,
        files_directory: FilesDirectory | None,
        schemes: Collection[SecurityScheme],
    ) -> None:
        self._api = api
        self._schemes = schemes
        self._definitions = definitions
        self._files_directory = files_directory
        self._validators: dict[str, Validator] = {}

    def validate_call(self, call: ToolCall) -> ToolCall:
        """Return `call` with its arguments repaired, or raise ArgumentError."""
        tool = call.tool
        arguments = call.arguments
        if arguments.get(ACCEPT_ARGUMENT) == "":  # some models send "" for unused arguments
            arguments = {name: value for name, value in arguments.items() if name != ACCEPT_ARGUMENT}
        if OFFSET_ARGUMENT in arguments:
            arguments = dict(arguments)
            if arguments.pop(OFFSET_ARGUMENT):
                raise ArgumentError(
                    f"{OFFSET_ARGUMENT}: belongs to {READ_RESULT}. A truncated result's note shows how to call it.",
                    paths=[OFFSET_ARGUMENT],
                )
        body = tool.request_template.body
        if tool.configured_pins:
            reject_pin_overrides(tool, arguments)
        dropped_fields: DroppedFields = {}
        format_path = partial(format_audit_path, tool.schema, self._definitions)
        arguments = validate_arguments(
            self._get_validator(tool),
            arguments,
            is_ignored=partial(self._is_ignored, tool),
            dropped_fields=dropped_fields,
            format_path=format_path,
        )
        if not tool.read and (empty_paths := [path for path, value in dropped_fields.items() if value == ""]):
            call = replace(call, notes=(*call.notes, _describe_dropped_empty_strings(tool, empty_paths, format_path)))
        dropped_paths = [path for path, value in dropped_fields.items() if value is None]
        if PAGES_ARGUMENT in arguments:
            arguments[PAGES_ARGUMENT] = int(arguments[PAGES_ARGUMENT])  # JSON Schema counts 2.0 as an integer
        validate_selection(arguments)
        if self._files_directory and arguments.get(SAVE_AS_ARGUMENT):
            self._files_directory.validate_name(arguments[SAVE_AS_ARGUMENT])
        if tool.request_template.extra_query and tool.request_template.extra_query in arguments:
            validate_extra_query(tool, arguments[tool.request_template.extra_query], self._schemes)
        if ACCEPT_ARGUMENT in arguments:
            tool = replace(tool, request_template=replace(tool.request_template, accept=arguments[ACCEPT_ARGUMENT]))
        null_paths = _resolve_dropped_nulls(tool, arguments, dropped_paths) if dropped_paths else ()
        if tool.record_policy.keeps_omitted_fields:
            call, null_paths = replace(call, cleared_paths=null_paths), ()
        dropped_nulls = tuple(map(format_value_path, null_paths))
        empty_lists = find_unencodable_empty_lists(body, arguments) if body else ()
        dropped_lists = [name for name in empty_lists if name not in tool.request_template.parameters]
        return replace(
            call, tool=tool, arguments=arguments, dropped_nulls=dropped_nulls, dropped_lists=tuple(dropped_lists)
        )

    def find_issues(self, tool: Tool, arguments: Json) -> list[ValidationIssue]:
        return self._get_validator(tool).find_issues(arguments)

    def check_required_fields(self, call: ToolCall) -> None:
        """Raise ArgumentError for the missing fields that `validate_call` allowed, since they could be carried over."""
        if self._api.validation != "relaxed":
            issues = self.find_issues(call.tool, call.arguments)
            missing = [issue for issue in issues if issue.keyword == "required"]
            _raise_for_issues(
                [issue for issue in missing if may_be_carried_over(call.tool, issue.path)],
                partial(format_audit_path, call.tool.schema, self._definitions),
            )

    def _is_ignored(self, tool: Tool, issue: ValidationIssue) -> bool:
        is_relaxed = self._api.validation == "relaxed" and not _is_enforced_when_relaxed(issue)
        return is_relaxed or (issue.keyword == "required" and is_omittable(tool, issue.path))

    def _get_validator(self, tool: Tool) -> Validator:
        if tool.name not in self._validators:
            if len(self._validators) >= _MAX_CACHED_VALIDATORS:
                self._validators.clear()
            schema = tool.schema | {"properties": tool.schema["properties"] | self._build_reserved_schemas(tool)}
            is_strict = self._api.validation != "relaxed"
            formats = TYPED_FORMATS if _may_clear_fields(tool) else TYPED_FORMATS | TEXT_FORMATS
            self._validators[tool.name] = Validator(
                bundle_definitions(schema, self._definitions),
                lenient=True,
                coerce_arguments=is_strict,
                nonempty_formats=formats if is_strict else frozenset(),
            )
        return self._validators[tool.name]

    def _build_reserved_schemas(self, tool: Tool) -> dict[str, Schema]:
        """Return the reserved arguments' schemas. They apply even if not advertised, since any response can be long."""
        return {
            SELECT_ARGUMENT: {"type": "string"},
            PAGES_ARGUMENT: {"type": "integer", "minimum": 0, "maximum": self._api.max_pages if tool.read else 1},
            SAVE_AS_ARGUMENT: {"type": "string"} if self._files_directory else {"enum": [""]},
            ACCEPT_ARGUMENT: {"enum": list(tool.response_media_types or [tool.request_template.accept])},
        }


def _may_clear_fields(tool: Tool) -> bool:
    """Return whether `tool` is a PUT, a PATCH or a write to the path of one record."""
    template = tool.request_template
    return not tool.read and (template.method in ("PUT", "PATCH") or template.path.rstrip("/").endswith("}"))


def _may_be_filter(tool: Tool, path: ValuePath) -> bool:
    """Return whether the value at `path` may restrict which records the write `tool` affects."""
    template = tool.request_template
    if path[0] in RESERVED_ARGUMENTS:
        return False
    if template.method == "DELETE" or (template.method == "POST" and tool.destructive):
        return True
    if template.path.rstrip("/").endswith("}"):  # the route selects one record
        return False
    if binding := template.parameters.get(str(path[0])):
        return binding.location is ParameterLocation.QUERY
    return any(_FILTER_NAME.fullmatch(str(key)) for key in path)


def _describe_dropped_empty_strings(tool: Tool, paths: list[ValuePath], format_path: _PathFormatter) -> str:
    """Return the note for the empty strings that a write omits.

    Raises ArgumentError if one may be a filter, without which the write would affect more records.
    """
    for path in paths:
        if _may_be_filter(tool, path):
            raise ArgumentError(
                f'{format_value_path(path)}: cannot be "". Give a value, or omit the argument.',
                paths=[format_path(path, "")],
            )
    names = ", ".join(map(format_value_path, paths[:_MAX_REPORTED_ISSUES]))
    return f'Not sent, since the spec does not allow "" there: {names}. An empty string did not clear these values.'


def _resolve_dropped_nulls(tool: Tool, arguments: Json, dropped_paths: list[ValuePath]) -> tuple[ValuePath, ...]:
    """Return the paths of the null body fields that a PATCH or PUT will not send.

    In a merge patch, where null removes a field, the nulls are restored in `arguments` instead.
    """
    body = tool.request_template.body
    if body is None:
        return ()
    unsent_paths = []
    for path in dropped_paths:
        if (
            path[0] in tool.request_template.parameters
            or path[0] in RESERVED_ARGUMENTS
            or path == (body.body_argument,)
        ):
            continue
        if body.is_merge_patch:
            get_value_at(arguments, path[:-1])[path[-1]] = None
        elif tool.request_template.method in ("PATCH", "PUT"):
            unsent_paths.append(path)
    return tuple(unsent_paths)
