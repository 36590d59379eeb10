"""Flattens an operation's parameters and body into one argument schema, and binds each argument to the request.

A "wire name" is the name of a parameter or body field in the HTTP request. The argument's name can differ from it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from openapi_mcp.mapper.body import BODY_ARGUMENT, BodyPlan, build_body_plan
from openapi_mcp.mapper.descriptions import build_description, get_description_parts
from openapi_mcp.mapper.names import BODY_LOCATION, InputKey, assign_argument_names
from openapi_mcp.model.json_values import Schema
from openapi_mcp.model.operation import Operation, Parameter, ParameterLocation, RequestBodySpec
from openapi_mcp.model.tool import RESERVED_ARGUMENTS, BodyBinding, ParameterBinding
from openapi_mcp.schema.flatten import ObjectBranch, ObjectFields, SchemaFlattener
from openapi_mcp.schema.normal_form import (
    FALSE_SCHEMA,
    get_all_of_conditions,
    get_schema_types,
    resolve_ref,
    to_type_keyword,
)

# A closed branch (`additionalProperties: false`) lists the other branches' fields as forbidden. In a larger union, that
# would make the schema quadratic in size.
_MAX_CLOSED_BRANCHES = 20
_CHARACTER_CLASS = re.compile(r"\[(\\.|[^]\\])*\]")
_CONDITION_KEYWORDS = ("not", "if", "then", "else", "dependentRequired", "dependentSchemas")


class Pin(NamedTuple):
    """A fixed value for an argument that is hidden from the model, and the schema that the value must satisfy."""

    value: Any
    schema: Schema


class ToolArguments(NamedTuple):
    schema: Schema
    parameters: dict[str, ParameterBinding]
    body: BodyBinding | None
    pinned: dict[str, Pin]


def build_tool_arguments(
    operation: Operation,
    flattener: SchemaFlattener,
    *,
    configured_pins: Mapping[str, Any],
    supplied_headers: Collection[str],
    multi_segment_names: Collection[str],
    allow_file_paths: bool,
) -> ToolArguments:
    """Return the complete argument schema of `operation`, its request bindings and its pinned arguments.

    Header parameters in `supplied_headers` (lowercase names) get no argument, because the bridge sets them.
    """
    parameters = {
        (str(parameter.location), parameter.name): parameter
        for parameter in operation.parameters
        if not (parameter.location is ParameterLocation.HEADER and parameter.name.lower() in supplied_headers)
    }
    inputs = {key: _build_parameter_schema(parameter) for key, parameter in parameters.items()}
    body = operation.body
    plan = (
        build_body_plan(body, flattener, operation.operation_summary.source, allow_file_paths=allow_file_paths)
        if body
        else None
    )
    if plan:
        inputs |= {(BODY_LOCATION, wire_name): schema for wire_name, schema in plan.arguments.items()}
    names = assign_argument_names(inputs, RESERVED_ARGUMENTS)
    pinned = _match_pins(inputs, names, configured_pins) if configured_pins else {}

    properties = {
        names[key]: _with_wire_name(schema, key[1], names[key])
        for key, schema in inputs.items()
        if names[key] not in pinned
    }
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    required = {names[key] for key, parameter in parameters.items() if parameter.required}
    body_binding = None
    if body and plan:
        body_names = {wire_name: name for (location, wire_name), name in names.items() if location == BODY_LOCATION}
        body_binding = _build_body_binding(body, plan, body_names)
        if plan.fields:
            constraints = _BodyConstraints(body, plan, plan.fields, body_names, pinned)
            schema = constraints.apply_to(schema, resolve_ref(body.schema, flattener.definitions))
            required.update(constraints.get_required_arguments())
        elif body.required:
            required.update(body_names.values())
    required -= pinned.keys()
    if required:
        schema["required"] = sorted(required)
    bindings = {
        names[key]: _build_parameter_binding(parameter, multi_segment_names, flattener)
        for key, parameter in parameters.items()
    }
    return ToolArguments(schema, bindings, body_binding, pinned)


def _match_pins(
    inputs: dict[InputKey, Schema], names: dict[InputKey, str], configured_pins: Mapping[str, Any]
) -> dict[str, Pin]:
    """Return the entries of `configured_pins` that match an input, keyed by argument name."""
    pinned = {}
    for (location, wire_name), name in names.items():
        # A pin on a wire name applies in every location. Otherwise a body field could override a pinned path value.
        spellings = [name, wire_name]
        if location == ParameterLocation.HEADER:
            spellings += [spelling for spelling in configured_pins if spelling.lower() == wire_name.lower()]
        for spelling in spellings:
            if spelling in configured_pins:
                pinned[name] = Pin(configured_pins[spelling], inputs[location, wire_name])
                break
    return pinned


def _build_parameter_schema(parameter: Parameter) -> Schema:
    """Return the schema of `parameter` without the null type, which a URL cannot represent."""
    schema = parameter.schema
    if isinstance(schema.get("type"), list):
        types = [name for name in get_schema_types(schema) if name != "null"]
        if types:
            return schema | {"type": to_type_keyword(types)}
    if "anyOf" in schema:
        branches = [branch for branch in schema["anyOf"] if branch.get("type") != "null"]
        if branches:
            return schema | {"anyOf": branches}
    return schema


def _with_wire_name(schema: Schema, wire_name: str, name: str) -> Schema:
    """Return `schema` with a non-ASCII `wire_name` added to its description, because `name` loses its meaning."""
    if wire_name == name or wire_name.isascii():
        return schema
    return schema | build_description(wire_name, *get_description_parts(schema))


def _build_parameter_binding(
    parameter: Parameter, multi_segment_names: Collection[str], flattener: SchemaFlattener
) -> ParameterBinding:
    spans_segments = parameter.spans_segments or parameter.name in multi_segment_names
    pattern = ""
    if parameter.location is ParameterLocation.PATH and not spans_segments:
        pattern = resolve_ref(parameter.schema, flattener.definitions).get("pattern", "")
    if pattern and "/" not in _CHARACTER_CLASS.sub("", pattern):
        pattern = ""
    return ParameterBinding(parameter.name, parameter.location, parameter.encoding, spans_segments, pattern)


def _build_body_binding(body: RequestBodySpec, plan: BodyPlan, names: dict[str, str]) -> BodyBinding:
    return BodyBinding(
        media_type=plan.media_type,
        kind=plan.kind,
        required=body.required,
        body_argument="" if plan.fields else names[BODY_ARGUMENT],
        renamed={name: wire_name for wire_name, name in names.items() if plan.fields and name != wire_name},
        encodings=body.encodings,
        files=plan.files,
        xml=body.xml,
    )


class _BodyConstraints:
    """Translates a body's cross-field constraints (required fields, unions, conditions) to the tool's arguments.

    The constraints of an optional body apply only if at least one of its fields is provided.
    """

    def __init__(
        self,
        body: RequestBodySpec,
        plan: BodyPlan,
        fields: ObjectFields,
        names: dict[str, str],
        pinned: Collection[str],
    ) -> None:
        self._fields = fields
        self._file_fields = plan.files
        self._argument_names = {wire_name: name for wire_name, name in names.items() if name not in pinned}
        self._has_pins = len(self._argument_names) < len(names)
        self._always_sent = body.required or self._has_pins

    def get_required_arguments(self) -> list[str]:
        return self._to_argument_names(self._fields.required) if self._always_sent else []

    def apply_to(self, arguments_schema: Schema, body_schema: Schema) -> Schema:
        """Return `arguments_schema` with the body's constraints added."""
        schema = arguments_schema | {"additionalProperties": self._fields.additional_properties}
        if not self._always_sent and (required := self._to_argument_names(self._fields.required)):
            schema["dependentRequired"] = dict.fromkeys(self._argument_names.values(), required)
        all_of = []
        if self._fields.unions:
            first_union, *all_of = [
                self._build_union_schema(keyword, branches) for keyword, branches in self._fields.unions
            ]
            schema |= first_union
        if self._can_copy_conditions():
            schema = {
                keyword: body_schema[keyword] for keyword in _CONDITION_KEYWORDS if keyword in body_schema
            } | schema
            all_of += get_all_of_conditions(body_schema)
        if all_of:
            schema["allOf"] = all_of
        return schema

    def _can_copy_conditions(self) -> bool:
        """Return whether `if`, `not` and similar keywords remain valid when copied to the argument schema.

        This requires a body that is always sent, with no renamed or pinned field.
        """
        if self._has_pins or not self._always_sent:
            return False
        return all(name == wire_name for wire_name, name in self._argument_names.items())

    def _build_union_schema(self, keyword: str, branches: list[ObjectBranch]) -> Schema:
        can_close = len(branches) <= _MAX_CLOSED_BRANCHES
        schemas = [self._build_branch_schema(branch, closed=can_close and branch.closed) for branch in branches]
        if not self._always_sent and all("required" in schema for schema in schemas):
            no_body = {"properties": dict.fromkeys(self._argument_names.values(), FALSE_SCHEMA)}
            schemas.append(no_body)
        # A pinned field may be the discriminator. Without it, several branches can match and `oneOf` would fail.
        return {"anyOf" if self._has_pins else keyword: schemas}

    def _build_branch_schema(self, branch: ObjectBranch, *, closed: bool) -> Schema:
        base_properties = self._fields.base.properties
        properties = {
            self._argument_names[wire_name]: field
            for wire_name, field in branch.properties.items()
            if wire_name in self._argument_names
            and wire_name not in self._file_fields
            and field != base_properties.get(wire_name)
        }
        if closed:
            properties |= dict.fromkeys(
                self._to_argument_names(self._argument_names.keys() - branch.properties.keys()), FALSE_SCHEMA
            )
        schema: Schema = {}
        if properties:
            schema["properties"] = properties
        if required := self._to_argument_names(branch.required):
            schema["required"] = required
        return schema

    def _to_argument_names(self, wire_names: Iterable[str]) -> list[str]:
        """Return the sorted argument names for `wire_names`, skipping pinned fields."""
        return sorted(self._argument_names[wire_name] for wire_name in wire_names if wire_name in self._argument_names)
