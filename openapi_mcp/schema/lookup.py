"""Finds the subschema at a path.

A `ValuePath` has exact keys and indexes, and resolves to the schemas that the validator applied. A dotted path, which a
model writes, can omit arrays and maps, and resolves through the flattened fields that the model was shown.
"""

from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.normal_form import Definitions, collect_alternatives

type ValuePath = tuple[str | int, ...]  # the keys and indexes that lead into a value

_MAX_ALTERNATIVES = 30
_MAX_SKIPPED_CONTAINERS = 3  # consecutive arrays and maps that a dotted path can omit


class UnknownFieldError(LookupError):
    """A dotted path has the unknown field `name`. `known_names` are the fields that exist at that level."""

    def __init__(self, name: str, known_names: list[str]) -> None:
        super().__init__(name)
        self.name = name
        self.known_names = known_names


def find_schemas_at(schema: Schema, definitions: Definitions, path: ValuePath) -> list[Schema]:
    """Return the schemas that can apply to the value at `path`, across all union branches."""
    schemas = collect_alternatives(schema, definitions, _MAX_ALTERNATIVES)
    for key in path:
        children = []
        for parent in schemas:
            if isinstance(key, int):
                child = parent.get("items")
            else:
                child = parent.get("properties", {}).get(key, parent.get("additionalProperties"))
            if child is not None:
                children += collect_alternatives(child, definitions, _MAX_ALTERNATIVES)
        schemas = children[:_MAX_ALTERNATIVES]
    return schemas


def find_field_schema(schema: Schema, flattener: SchemaFlattener, path: str) -> Schema:
    """Return the schema at a dotted `path`, such as `spec.containers[].name`. Raises UnknownFieldError.

    Arrays and maps are traversed implicitly. A field name can contain dots, so the longest match is used.
    """
    remaining_path = path.replace("[]", "").replace("/", ".").strip(".")
    while remaining_path:
        fields = _collect_nested_fields(schema, flattener)
        matches = [name for name in fields if remaining_path == name or remaining_path.startswith(f"{name}.")]
        if not matches:
            raise UnknownFieldError(remaining_path.partition(".")[0], list(fields))
        name = max(matches, key=len)
        schema = fields[name]
        remaining_path = remaining_path[len(name) + 1 :]
    return schema


def _collect_nested_fields(schema: Schema, flattener: SchemaFlattener) -> dict[str, Schema]:
    """Return the fields of `schema` and of its array items and map values. An outer field shadows an inner one."""
    fields: dict[str, Schema] = {}
    level = [schema]
    for _ in range(_MAX_SKIPPED_CONTAINERS + 1):
        next_level = []
        for flat_schema in map(flattener.flatten, level):
            next_level += [
                alternative["items"] for alternative in flat_schema.non_object_schemas if "items" in alternative
            ]
            if flat_schema.fields:
                fields = flat_schema.fields.properties | fields
                if isinstance(flat_schema.fields.additional_properties, dict):
                    next_level.append(flat_schema.fields.additional_properties)
        level = next_level
    return fields
