"""Normalizes schema keywords that contain no subschema, handling version differences and common mistakes."""

import math
import re
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from openapi_mcp.loader.node import Node
from openapi_mcp.model.json_values import Schema, as_text, to_builtin_types, to_canonical_bytes
from openapi_mcp.schema.normal_form import LOWER_BOUNDS, UPPER_BOUNDS, get_json_type, get_schema_types, to_type_keyword

_TYPES = frozenset({"string", "integer", "number", "boolean", "array", "object", "null"})
_TYPE_ALIASES = {
    **dict.fromkeys(("int", "int32", "int64", "long", "short"), "integer"),
    **dict.fromkeys(("float", "double", "decimal", "numeric"), "number"),
    **dict.fromkeys(("str", "text", "date", "datetime", "date-time", "uuid", "enum", "file", "binary"), "string"),
    **dict.fromkeys(("dict", "map"), "object"),
    "bool": "boolean",
    "list": "array",
}
_STRING_KEYWORDS = frozenset({"title", "description", "format", "contentMediaType", "contentEncoding"})
_NUMBER_KEYWORDS = frozenset((*LOWER_BOUNDS, *UPPER_BOUNDS, "multipleOf"))
_COUNT_KEYWORDS = frozenset(key for key in _NUMBER_KEYWORDS if key.endswith(("Length", "Items", "Properties")))
_BOOLEAN_KEYWORDS = frozenset({"deprecated", "uniqueItems"})
_SIMPLE_KEYWORDS = _STRING_KEYWORDS | _NUMBER_KEYWORDS | _BOOLEAN_KEYWORDS | {"pattern", "default"}
_JAVASCRIPT_LITERAL = re.compile(r"/(\^.*|.*\$)/[gimsu]*")
_COUNT_LIMIT = 2**63  # larger length and count limits are ignored
_EXACT_FLOAT_LIMIT = 2**53
_MAX_TYPE_NAME_CHARS = 40
MAX_EXAMPLE_CHARS = 60


def is_nullable(node: Node) -> bool:
    return isinstance(node.value, dict) and True in (node.value.get("nullable"), node.value.get("x-nullable"))


def read_keywords(node: Node) -> Schema:
    raw = node.value
    schema: Schema = {}
    types = _read_types(node) if "type" in raw else []
    if types:
        schema["type"] = to_type_keyword([*types, "null"] if is_nullable(node) else types)
    for keyword in sorted(_SIMPLE_KEYWORDS.intersection(raw)):
        value = raw[keyword]
        if keyword in _STRING_KEYWORDS:
            if text := node.get_string(keyword):
                schema[keyword] = text
        elif keyword in _NUMBER_KEYWORDS:
            _read_number(node, keyword, schema)
        elif keyword == "pattern":
            _read_pattern(node, schema)
        elif keyword in _BOOLEAN_KEYWORDS and value is True:
            schema[keyword] = True
        elif keyword == "default" and value is not None and not isinstance(value, dict):
            schema[keyword] = _coerce_literal(value, types)
    if raw.get("type") in ("file", "binary"):
        schema["format"] = "binary"
    if "const" in raw or "enum" in raw:
        _read_enum(node, types, schema)
    if "example" in raw:
        _read_example(raw["example"], schema)
    elif isinstance(raw.get("examples"), list) and raw["examples"]:
        _read_example(raw["examples"][0], schema)
    # Before OpenAPI 3.1, these are booleans that modify `minimum` and `maximum`.
    if raw.get("exclusiveMinimum") is True and "minimum" in schema:
        schema["exclusiveMinimum"] = schema.pop("minimum")
    if raw.get("exclusiveMaximum") is True and "maximum" in schema:
        schema["exclusiveMaximum"] = schema.pop("maximum")
    return schema


def _read_types(node: Node) -> list[str]:
    """Return the types in the `type` keyword, or [] (any type) if one is unrecognized."""
    declared = node.value["type"]
    names = declared if isinstance(declared, list) else [declared]
    types = []
    for name in names:
        if isinstance(name, str) and name in _TYPES:
            types.append(name)
        elif name is None and isinstance(declared, list):  # an unquoted `null` in YAML
            types.append("null")
        elif inferred_type := _infer_type(node, name):
            types.append(inferred_type)
        else:
            return []
    return types


def _infer_type(node: Node, name: object) -> str | None:
    """Return the type that the nonstandard type `name` probably means, if any, and report a warning."""
    text = as_text(name)
    lowercase = text.lower()
    inferred_type = lowercase if name is not None and lowercase in _TYPES else _TYPE_ALIASES.get(lowercase)
    if name != "file":  # `file` is a valid type in Swagger
        message = f"{text[:_MAX_TYPE_NAME_CHARS]!r} is not a type, and is treated as {inferred_type or 'any'}."
        node.get_child("type").report_warning(
            "sloppy-schema", message, "Use one of JSON Schema's type names.", values=(text[:_MAX_TYPE_NAME_CHARS],)
        )
    return inferred_type


def _read_example(example: object, schema: Schema) -> None:
    if isinstance(example, str) and 0 < len(example) <= MAX_EXAMPLE_CHARS and example.isprintable():
        schema["examples"] = [example]


def _read_number(node: Node, keyword: str, schema: Schema) -> None:
    value = node.value[keyword]
    if value is None or isinstance(value, bool):
        return
    number = _coerce_literal(value, ["number"])
    is_finite = type(number) is int or (type(number) is float and math.isfinite(number))
    if not is_finite or (keyword in _COUNT_KEYWORDS and number < 0) or (keyword == "multipleOf" and number <= 0):
        node.get_child(keyword).report_warning(
            "sloppy-schema",
            f"`{keyword}` has an invalid value, and is ignored.",
            "Correct the value.",
            values=(keyword,),
        )
    elif keyword in _COUNT_KEYWORDS:
        if number < _COUNT_LIMIT:
            schema[keyword] = int(number)
    elif number == int(number) and abs(number) < _EXACT_FLOAT_LIMIT:
        schema[keyword] = int(number)
    else:
        schema[keyword] = number


def _read_pattern(node: Node, schema: Schema) -> None:
    pattern = node.get_string("pattern")
    javascript_literal = _JAVASCRIPT_LITERAL.fullmatch(pattern)
    if javascript_literal or not is_valid_pattern(pattern):
        cause = "is written as a JavaScript literal" if javascript_literal else "does not compile"
        node.get_child("pattern").report_warning(
            "bad-pattern",
            f"The pattern {cause}, and is not enforced.",
            "Correct `pattern`.",
            reason="javascript-literal" if javascript_literal else "syntax",
        )
    elif pattern:
        schema["pattern"] = pattern


@lru_cache(4096)
def is_valid_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:
        return False
    return True


def _read_enum(node: Node, types: list[str], schema: Schema) -> None:
    raw_values = [node.value["const"]] if "const" in node.value else node["enum"].value
    if not isinstance(raw_values, list) or not raw_values:
        node.get_child("enum").report_warning(
            "sloppy-schema",
            "`enum` is not a list of values, and is ignored.",
            "Use a non-empty list.",
            reason="not-a-list",
        )
        return
    if types == ["string"] and all(type(value) is str for value in raw_values):  # fast path for the common case
        values = list(dict.fromkeys(raw_values))
    else:
        converted = [_coerce_literal(value, types) for value in raw_values]
        values = list({to_canonical_bytes(value): value for value in converted}.values())
        if types and not _has_value_of_type(values, get_schema_types(schema)):
            node.get_child("enum").report_warning(
                "sloppy-schema",
                "No value of `enum` matches `type`.",
                "Correct `enum` or `type`.",
                reason="type-mismatch",
            )
            if types == ["array"]:
                schema["items"] = {"enum": values}
            return
    if is_nullable(node) and None not in values:
        values.append(None)
    schema["enum"] = values


def _has_value_of_type(values: list[Any], types: list[str]) -> bool:
    """Return whether any of `values` has one of `types`. Null counts only if it is the only value."""
    if values == [None]:
        return "null" in types
    return any(_has_type(value, types) for value in values if value is not None)


def _has_type(value: Any, types: list[str]) -> bool:
    """Return whether `value` has one of `types`, treating `integer` and `number` as interchangeable."""
    name = get_json_type(value)
    if name in ("integer", "number"):
        return "integer" in types or "number" in types
    return name in types


def _coerce_literal(value: Any, types: list[str]) -> Any:
    """Convert `value` to one of `types` if possible, because YAML authors often omit or add quotes by mistake."""
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        return int(value)
    if value is not None and types and not _has_type(value, types):
        if "string" in types and isinstance(value, (int, float)):
            return as_text(value)
        if isinstance(value, str):
            try:
                decoded = msgspec.json.decode(value)
            except ValueError:
                return value
            return decoded if _has_type(decoded, types) else value
    return value if type(value) in (str, int, bool) else to_builtin_types(value)


def merge_keywords(first: Schema, second: Schema) -> Schema:
    """Combine the constraints of both schemas. If they conflict, `second` overrides `first`."""
    merged = first | second
    for keyword in first.keys() & second.keys():
        if keyword in LOWER_BOUNDS:
            merged[keyword] = max(first[keyword], second[keyword])
        elif keyword in UPPER_BOUNDS:
            merged[keyword] = min(first[keyword], second[keyword])
        elif keyword == "enum":
            merged["enum"] = [value for value in second["enum"] if value in first["enum"]] or second["enum"]
        elif keyword == "type":
            common_types = _compute_common_types(get_schema_types(first), get_schema_types(second))
            if common_types - {"null"}:
                merged["type"] = to_type_keyword(list(common_types))
    return merged


def _compute_common_types(first: list[str], second: list[str]) -> set[str]:
    return {name for name in first + second if _is_type_allowed(first, name) and _is_type_allowed(second, name)}


def _is_type_allowed(types: list[str], name: str) -> bool:
    return name in types or (name == "integer" and "number" in types)
