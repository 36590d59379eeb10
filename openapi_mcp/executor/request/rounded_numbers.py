"""Rejects integers that a host may have rounded, which would address the wrong record.

JavaScript parses every JSON number as a double, and prints the shortest digits that identify that double. For example,
811402957716340737 becomes 811402957716340700. An integer with any other digits has not been through a double.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.json_values import MAX_SAFE_INTEGER, Json, Schema
from openapi_mcp.schema.error_messages import format_value_path
from openapi_mcp.schema.lookup import ValuePath, find_schemas_at
from openapi_mcp.schema.normal_form import Definitions, get_schema_types

_MAX_LISTED_PATHS = 20
_MIN_EXPONENT_NOTATION = 10**21  # JavaScript prints this and larger numbers with an exponent


def reject_rounded_numbers(arguments: Json, schema: Schema, definitions: Definitions) -> None:
    """Raise ArgumentError if `arguments` has a possibly rounded number where `schema` may need an exact one."""
    paths = [
        format_value_path(path)
        for path, number in _iter_rounded_numbers(arguments, ())
        if _needs_exact_digits(number, find_schemas_at(schema, definitions, path))
    ]
    if paths:
        raise ArgumentError(
            f"{', '.join(paths[:_MAX_LISTED_PATHS])}: the host may have rounded this number, since it exceeds 2^53. "
            "Pass it as a string, with every digit of the original value. It is sent with the type that the API needs."
        )


def _iter_rounded_numbers(value: Any, path: ValuePath) -> Iterator[tuple[ValuePath, float]]:
    if isinstance(value, (dict, list)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_rounded_numbers(member, (*path, key))
    elif isinstance(value, (int, float)) and abs(value) > MAX_SAFE_INTEGER and _is_printed_double(value):
        yield path, value


def _is_printed_double(number: float) -> bool:
    return isinstance(number, float) or (
        abs(number) < _MIN_EXPONENT_NOTATION and Decimal(repr(float(number))) == number
    )


def _needs_exact_digits(number: float, schemas: list[Schema]) -> bool:
    """Return False for a floating-point value. A plain `number` schema is no proof of one, since some IDs have it."""
    if isinstance(number, float):
        return any("integer" in get_schema_types(schema) for schema in schemas)
    return not any(schema.get("format") in ("float", "double") for schema in schemas)
