"""Navigates a request body's schema, and tells which of its fields are `readOnly` or `writeOnly`."""

import re
from functools import cached_property
from typing import Any, NamedTuple, Self

from openapi_mcp.model.json_values import Json, Schema
from openapi_mcp.model.tool import RESERVED_ARGUMENTS, Tool
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener
from openapi_mcp.schema.lookup import ValuePath
from openapi_mcp.schema.normal_form import get_schema_types

PASSWORD_NAME = re.compile(r"(password|passwd|passphrase)$", re.I)


class Flatteners(NamedTuple):
    request: SchemaFlattener
    response: SchemaFlattener


class BodySchema:
    """One value of a body. `writable` lacks the `readOnly` properties, and `readable` the `writeOnly` ones."""

    def __init__(self, writable: Schema, readable: Schema, flatteners: Flatteners) -> None:
        self._writable = flatteners.request.flatten(writable)
        self._readable = flatteners.response.flatten(readable)
        self._flatteners = flatteners
        self._children: dict[str | None, BodySchema] = {}
        self.properties = _get_properties(self._writable)

    @classmethod
    def from_tool(cls, tool: Tool, readable: Schema, flatteners: Flatteners) -> Self:
        """Return the schema of the body of `tool`, with wire names. Pinned fields accept any value."""
        body, parameters = tool.request_template.body, tool.request_template.parameters
        arguments = tool.schema["properties"] | {name: {} for name in tool.pinned}
        if body is None or body.body_argument:
            return cls(arguments.get(body.body_argument, {}) if body else {}, readable, flatteners)
        properties = {
            body.renamed.get(name, name): schema
            for name, schema in arguments.items()
            if name not in parameters and name not in RESERVED_ARGUMENTS
        }
        additional = tool.schema.get("additionalProperties", False)
        return cls(
            {"type": "object", "properties": properties, "additionalProperties": additional}, readable, flatteners
        )

    @cached_property
    def read_only_names(self) -> frozenset[str]:
        return frozenset(_get_properties(self._readable).keys() - self.properties.keys())

    @property
    def is_closed(self) -> bool:
        return bool(self._writable.fields and self._writable.fields.base.closed)

    @property
    def is_nullable(self) -> bool:
        return self._writable.nullable or any("type" not in schema for schema in self._writable.non_object_schemas)

    @property
    def is_id(self) -> bool:
        """Whether the value is an integer or a UUID. Any other string could also be a name."""
        schemas = () if self._writable.fields else self._writable.non_object_schemas
        return any("integer" in get_schema_types(schema) or schema.get("format") == "uuid" for schema in schemas)

    def is_write_only(self, name: str) -> bool:
        if name not in self.properties:
            return False
        if self._readable.fields and name not in self._readable.fields.properties:
            return True
        return any(schema.get("format") == "password" for schema in self.get_child(name)._writable.non_object_schemas)

    def get_child(self, name: str | None) -> BodySchema:
        """Return the schema of the field `name`, or of an array's items if `name` is None."""
        key = (
            name if name is None or name in self.properties or name in self.read_only_names else "*"
        )  # undeclared fields share one schema
        if key not in self._children:
            writable, readable = _get_child(self._writable, name), _get_child(self._readable, name)
            self._children[key] = BodySchema(writable, readable, self._flatteners)
        return self._children[key]

    def drop_read_only(self, value: Any, path: ValuePath, dropped_paths: list[ValuePath]) -> Any:
        """Return `value` without `readOnly` fields at any depth, and append their paths to `dropped_paths`."""
        if isinstance(value, list) and _get_child(self._readable, None):
            items = self.get_child(None)
            return [items.drop_read_only(item, (*path, index), dropped_paths) for index, item in enumerate(value)]
        if not isinstance(value, dict) or not self._readable.fields:
            return value
        fields: Json = {}
        for name, member in value.items():
            if name in self.read_only_names:
                dropped_paths.append((*path, name))
            elif isinstance(member, (dict, list)):
                fields[name] = self.get_child(name).drop_read_only(member, (*path, name), dropped_paths)
            else:
                fields[name] = member
        return fields

    def mask_write_only(self, value: Any, marker: str) -> Any:
        """Return `value` with `marker` in place of each password or `writeOnly` field."""
        if isinstance(value, list):
            return [self.get_child(None).mask_write_only(item, marker) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: marker
            if self.is_write_only(name) or PASSWORD_NAME.search(name)
            else self.get_child(name).mask_write_only(member, marker)
            for name, member in value.items()
        }


def _get_properties(flat_schema: FlatSchema) -> dict[str, Schema]:
    return flat_schema.fields.properties if flat_schema.fields else {}


def _get_child(flat_schema: FlatSchema, name: str | None) -> Schema:
    if name is None:
        return next((schema["items"] for schema in flat_schema.non_object_schemas if "items" in schema), {})
    if flat_schema.fields is None:
        return {}
    child = flat_schema.fields.properties.get(name, flat_schema.fields.additional_properties)
    return child if isinstance(child, dict) else {}
