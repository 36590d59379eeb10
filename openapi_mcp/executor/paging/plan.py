"""What is known about a tool's paging before any request: from its schemas and its `paging` setting."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from openapi_mcp.executor.paging.description import find_row_caps, mentions_empty_pages
from openapi_mcp.executor.paging.response_scan import FieldKind, JsonPath, classify_field, parse_integer
from openapi_mcp.executor.request.styles import serialize_scalar
from openapi_mcp.mapper.paging import (
    InputRole,
    PagingInput,
    classify_input,
    classify_inputs,
    is_likely_paged,
    to_spaced_words,
)
from openapi_mcp.model.json_values import Json, Schema, dumps, loads
from openapi_mcp.model.tool import Paging, Tool
from openapi_mcp.schema.flatten import SchemaFlattener

_MAX_DEPTH = 3
_ROLES_BY_STYLE = {
    "cursor": InputRole.CURSOR,
    "page": InputRole.PAGE,
    "offset": InputRole.OFFSET,
    "range": InputRole.RANGE,
}


class PagingPlan(Struct, frozen=True):
    """A tool's paging inputs, and what its route and response schema say about its rows."""

    tool: Tool
    config: Paging  # the tool's `paging` setting, or the defaults
    inputs: list[PagingInput]
    is_likely_paged: bool
    has_paging_inputs: bool  # whether any input has a role, even with an ambiguous name
    route_nouns: frozenset[str]  # the noun in the route's last literal segment: `order` for /orders
    declared_row_paths: frozenset[JsonPath]  # where the response schema has a list of objects
    declares_pointer: bool  # whether the spec declares a pointer, so that its absence suggests the last page
    row_caps: frozenset[int]  # the numbers in the description that may be the maximum length of the list
    may_have_empty_pages: bool  # whether the description says that a page before the last can be empty

    def get_inputs(self, *roles: InputRole) -> list[PagingInput]:
        """Return the inputs that have one of `roles`, in the order of `roles`."""
        return [entry for role in roles for entry in self.inputs if entry.role is role]

    def with_free_form_inputs(self, arguments: Json) -> PagingPlan:
        """Return this plan plus the paging inputs that a call put in objects whose schema does not declare them."""
        if self.config.argument or not any(isinstance(value, dict) for value in arguments.values()):
            return self
        declared_paths = {entry.path for entry in self.inputs}
        new_paths = [path for path in _iter_paths(arguments) if len(path) > 1 and path not in declared_paths]
        inputs = self.inputs + [entry for entry in map(classify_input, new_paths) if entry.role]
        return replace(
            self,
            inputs=inputs,
            is_likely_paged=self.is_likely_paged or is_likely_paged(inputs),
            has_paging_inputs=self.has_paging_inputs or len(inputs) > len(self.inputs),
        )


def build_paging_plan(tool: Tool, input_flattener: SchemaFlattener, output_flattener: SchemaFlattener) -> PagingPlan:
    """Build the paging plan for `tool`. Its `paging` setting takes precedence over what the schemas imply."""
    config = tool.paging or Paging()
    inputs = classify_inputs(tool.schema["properties"], input_flattener)
    inputs = [entry for entry in inputs if entry.role is not InputRole.RANGE or _is_header(tool, entry)]
    inputs = _drop_path_identifiers(tool, inputs)
    if config.argument:
        inputs = [_build_configured_input(config, inputs), *(entry for entry in inputs if entry.role is InputRole.SIZE)]
    elif config.style == "range" and not any(entry.role is InputRole.RANGE for entry in inputs):
        inputs.append(PagingInput(("range",), InputRole.RANGE, is_unambiguous=True, undeclared_location="header"))
    declared_fields = dict(_iter_declared_fields(tool.response.schema, output_flattener))
    declares_next_field = any(classify_field(path[-1]) is FieldKind.NEXT for path in declared_fields)
    literal_segments = [segment for segment in tool.request_template.path.split("/") if segment and "{" not in segment]
    description = f"{tool.description_parts.text}\n\n{tool.response.description}"
    is_paged = any(entry.role not in (None, InputRole.SIZE) for entry in inputs)
    return PagingPlan(
        tool=tool,
        config=config,
        inputs=inputs,
        is_likely_paged=tool.paging is not None or is_likely_paged(inputs),
        has_paging_inputs=tool.paging is not None or any(entry.role for entry in inputs),
        route_nouns=frozenset(normalize_noun(segment) for segment in literal_segments[-1:]),
        declared_row_paths=frozenset(path for path, is_object_list in declared_fields.items() if is_object_list),
        declares_pointer="link" in tool.response.headers or declares_next_field,
        row_caps=find_row_caps(description, is_paged=is_paged),
        may_have_empty_pages=mentions_empty_pages(description),
    )


def normalize_noun(name: str) -> str:
    """Return `name` in lowercase, without separators or a final "s": `dagRuns` and `dag-run` both give `dagrun`."""
    return to_spaced_words(name).replace(" ", "").removesuffix("s")


def _drop_path_identifiers(tool: Tool, inputs: list[PagingInput]) -> list[PagingInput]:
    """Return `inputs` without ambiguous path parameters, unless the path has a page size too.

    `{index}` in `/issues/{index}/comments` is an ID, and changing it would fetch the rows of another record.
    """
    bindings = tool.request_template.parameters
    in_path = [entry for entry in inputs if (binding := bindings.get(entry.path[0])) and binding.location == "path"]
    if any(entry.role is InputRole.SIZE for entry in in_path):
        return inputs
    return [entry for entry in inputs if entry.is_unambiguous or entry not in in_path]


def _is_header(tool: Tool, paging_input: PagingInput) -> bool:
    binding = tool.request_template.parameters.get(paging_input.path[0])
    return binding is not None and binding.location == "header"


def _build_configured_input(config: Paging, inputs: list[PagingInput]) -> PagingInput:
    """Return the input that `paging.argument` names, with the role and first index from `config`."""
    location, name = config.undeclared_parameter
    if location:
        target = classify_input((name,))._replace(undeclared_location=location)
    else:
        matches = [entry for entry in inputs if ".".join(entry.path) == config.argument]
        target = matches[0] if matches else classify_input(tuple(config.argument.split(".")))
    role = _ROLES_BY_STYLE.get(config.style) or target.role or InputRole.CURSOR
    first_index = target.first_index if config.first is None else config.first
    return target._replace(role=role, is_unambiguous=True, first_index=first_index)


def _iter_declared_fields(
    schema: Schema, shapes: SchemaFlattener, parent_path: JsonPath = ()
) -> Iterator[tuple[JsonPath, bool]]:
    """Yield the path of each field in `schema`, and whether it is a list of objects. Records are skipped."""
    fields = shapes.flatten(schema).fields
    if fields is None or "id" in fields.properties:
        return
    for name, field_schema in fields.properties.items():
        path = (*parent_path, name)
        item_schemas = [
            option["items"] for option in shapes.flatten(field_schema).non_object_schemas if "items" in option
        ]
        yield path, any(shapes.flatten(item_schema).fields for item_schema in item_schemas)
        if len(path) < _MAX_DEPTH:
            yield from _iter_declared_fields(field_schema, shapes, path)


def _iter_paths(members: Json, parent_path: JsonPath = ()) -> Iterator[JsonPath]:
    for name, value in members.items():
        path = (*parent_path, name)
        yield path
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            yield from _iter_paths(value, path)


def get_argument(arguments: Json, path: JsonPath) -> Any:
    """Return the value at `path`, or None. The path can lead into an object that was passed as JSON text."""
    value: Any = arguments
    for name in path:
        value = _to_object(value).get(name)
    return value


def with_value(container: Any, path: JsonPath, value: Any) -> Any:
    """Return a copy of `container` with `value` at `path`. An object that was passed as JSON text remains text."""
    if not path:
        return value
    members = _to_object(container)
    updated = members | {path[0]: with_value(members.get(path[0]), path[1:], value)}
    return dumps(updated) if isinstance(container, str) else updated


def _to_object(value: Any) -> Json:
    """Return `value` if it is an object, the parsed object if it is JSON text, and an empty object otherwise."""
    if isinstance(value, str):
        try:
            value = loads(value)
        except ValueError:
            return {}
    return value if isinstance(value, dict) else {}


def convert_for_input(target: PagingInput, value: Any) -> Any:
    """Return `value` in the type that `target` declares. A page number can be a string, and a cursor a number."""
    if isinstance(value, (dict, list)):
        return dumps(value) if target.types == {"string"} else value
    if target.types == {"string"}:
        return serialize_scalar(value)
    if target.types == {"array"}:
        return [value]
    number = parse_integer(value)
    if number is not None and "string" not in target.types and str(number) == str(value):
        return number
    return value
