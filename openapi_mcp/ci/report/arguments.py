"""Builds the report's argument tables, with a row for each argument and nested field."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.executor.request.pin_checks import is_private_pin
from openapi_mcp.model.json_values import Schema, as_text, compute_digest, dumps
from openapi_mcp.model.text import clean_text
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import FlatSchema
from openapi_mcp.schema.normal_form import get_schema_types

_MAX_INLINE_ROWS_PER_TOOL = 150
_MAX_TOTAL_INLINE_ROWS = 30_000
_MAX_SHARED_TABLES = 20_000
_SEPARATELY_SHOWN_KEYWORDS = frozenset({"type", "enum", "items", "description"})


class ArgumentRow(NamedTuple):
    name: str
    location: str
    type_label: str
    requirement: str  # empty for an optional argument
    description: str
    shared_table_id: str = ""  # the key in `shared_tables` of the table that lists the nested fields


class ArgumentTableBuilder:
    """Builds the argument rows of one API's tools.

    A named schema goes into `shared_tables`, once, if it is recursive or the tool has reached its row limit.
    """

    def __init__(
        self, api: Api, private_pins: Collection[str], pin_variables: Mapping[str, Mapping[str, tuple[str, ...]]]
    ) -> None:
        """`pin_variables` has the variables in each pin's value, by tool name and then by lowercase pin name."""
        self.shared_tables: dict[str, tuple[str, list[ArgumentRow]]] = {}  # schema name and rows, by HTML id
        self._flattener = api.mapper.input_flattener
        self._api_key = api.key
        self._private_pins = private_pins
        self._pin_variables = pin_variables
        self._pending: list[tuple[str, FlatSchema]] = []
        self._max_rows_per_tool = min(_MAX_INLINE_ROWS_PER_TOOL, _MAX_TOTAL_INLINE_ROWS // max(len(api.entries), 1))
        self._remaining_rows = 0

    def build_rows(self, tool: Tool) -> list[ArgumentRow]:
        self._remaining_rows = self._max_rows_per_tool - len(tool.schema["properties"])
        rows: list[ArgumentRow] = []
        for name, schema in tool.schema["properties"].items():
            rows += self._iter_field_rows(
                name, _get_argument_location(tool, name), schema, frozenset(), _describe_requirement(tool, name)
            )
        rows += [
            ArgumentRow(name, _get_argument_location(tool, name), "pinned", "", self._describe_pin(tool, name))
            for name in tool.pinned
        ]
        self._remaining_rows = 0
        while self._pending:
            key, flat_schema = self._pending.pop()
            self.shared_tables[key] = (
                self.shared_tables[key][0],
                list(self._iter_child_rows("", "", flat_schema, frozenset())),
            )
        return rows

    def _describe_pin(self, tool: Tool, name: str) -> str:
        if not is_private_pin(tool, name, self._private_pins):
            return f"Always {dumps(tool.pinned[name])}."
        template, variables_by_pin = tool.request_template, self._pin_variables.get(tool.name, {})
        renamed = template.body.renamed if template.body else {}
        wire_name = template.parameters[name].name if name in template.parameters else renamed.get(name, name)
        variables = variables_by_pin.get(name.lower()) or variables_by_pin.get(wire_name.lower())
        source = f"a value from the variable {' and '.join(variables)}" if variables else "a value from the settings"
        return f"Always {source}, which this report omits."

    def _iter_field_rows(
        self, name: str, location: str, schema: Schema, ancestor_names: frozenset[str], requirement: str = ""
    ) -> Iterator[ArgumentRow]:
        flat_schema = self._flattener.flatten(schema)
        self._remaining_rows -= 1
        row = ArgumentRow(
            name,
            location,
            _format_type(flat_schema),
            requirement,
            clean_text(schema.get("description") or flat_schema.description),
        )
        if (
            flat_schema.definition_names
            and _has_children(flat_schema)
            and (self._remaining_rows < 0 or flat_schema.definition_names & ancestor_names)
        ):
            yield row._replace(shared_table_id=self._register_shared_table(schema, flat_schema))
        else:
            yield row
            yield from self._iter_child_rows(name, location, flat_schema, ancestor_names | flat_schema.definition_names)

    def _iter_child_rows(
        self, name: str, location: str, flat_schema: FlatSchema, ancestor_names: frozenset[str]
    ) -> Iterator[ArgumentRow]:
        prefix = f"{name}." if name else ""
        if fields := flat_schema.fields:
            for field, schema in fields.properties.items():
                yield from self._iter_field_rows(
                    prefix + field, location, schema, ancestor_names, "required" if field in fields.required else ""
                )
            if isinstance(fields.additional_properties, dict) and fields.additional_properties:
                yield from self._iter_field_rows(f"{prefix}*", location, fields.additional_properties, ancestor_names)
        for branch in flat_schema.non_object_schemas:
            if isinstance(branch.get("items"), dict) and branch["items"]:
                yield from self._iter_field_rows(f"{name}[]", location, branch["items"], ancestor_names)

    def _register_shared_table(self, schema: Schema, flat_schema: FlatSchema) -> str:
        key = f"schema-{compute_digest([self._api_key, schema.get('$ref') or schema], 10)}"
        if key not in self.shared_tables and len(self.shared_tables) < _MAX_SHARED_TABLES:
            self.shared_tables[key] = (min(flat_schema.definition_names), [])
            self._pending.append((key, flat_schema))
        return key


def _has_children(flat_schema: FlatSchema) -> bool:
    return bool(flat_schema.fields) or any("items" in branch for branch in flat_schema.non_object_schemas)


def _describe_requirement(tool: Tool, argument: str) -> str:
    """Return the condition under which a call must provide `argument`, or "" if it is optional."""
    if argument in tool.schema.get("required", ()):
        return "required"
    triggers = [name for name, required in tool.schema.get("dependentRequired", {}).items() if argument in required]
    if argument in triggers:  # the mapper makes every field of an optional body a trigger for its required fields
        return "required if any body argument is set"
    return f"required with {' or '.join(triggers)}" if triggers else ""


def _get_argument_location(tool: Tool, argument: str) -> str:
    if argument == tool.request_template.extra_query:
        return "query"
    return (
        tool.request_template.parameters[argument].location if argument in tool.request_template.parameters else "body"
    )


def _format_type(flat_schema: FlatSchema) -> str:
    """Return the type label, with all enum values and other keywords such as `default` and `pattern`."""
    labels = ["object"] if flat_schema.fields else []
    for branch in flat_schema.non_object_schemas:
        label = (
            " | ".join(map(as_text, branch["enum"]))
            if "enum" in branch
            else " or ".join(get_schema_types(branch)) or "any"
        )
        details = [
            f"{keyword} {dumps(value)}"
            for keyword, value in branch.items()
            if keyword not in _SEPARATELY_SHOWN_KEYWORDS
        ]
        labels.append(f"{label} ({', '.join(details)})" if details else label)
    return " or ".join([*labels, "null"] if flat_schema.nullable else labels)
