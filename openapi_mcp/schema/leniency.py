"""Identifies validation errors to ignore, where a spec's schema rejects a value that its API evidently accepts."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError

from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.normal_form import (
    Definitions,
    collect_alternatives,
    get_json_type,
    get_schema_types,
    is_bare_object,
    resolve_ref,
)
from openapi_mcp.schema.union_errors import get_branch_errors

_MAX_BRANCHES = 200
_NON_ASCII_LETTER = re.compile(r"[^\W\x00-\x7f]|[\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e]")  # includes combining marks


def is_ignorable_error(error: ValidationError, root: Schema) -> bool:
    """Return whether a leniency rule applies to `error`, or to every error of one of its union branches."""
    if errors_by_branch := get_branch_errors(error):
        matches_branch = any(
            branch_errors and all(is_ignorable_error(branch_error, root) for branch_error in branch_errors)
            for branch_errors in errors_by_branch
        )
        if matches_branch:
            return True
    definitions = root.get("$defs", {})
    *schema_path, _ = error.evaluation_path
    schema: Any = root
    for key in schema_path:
        is_ref = key == "$ref" and isinstance(schema[key], str)  # a property can also be named "$ref"
        schema = resolve_ref(schema, definitions) if is_ref else schema[key]
    return any(rule(error, schema, definitions) for rule in _LENIENCY_RULES)


def _is_documented_value(error: ValidationError, schema: Schema, _: Definitions) -> bool:
    """Return whether the value is the schema's default, example or enum member, which can violate its constraints."""
    documented_values = [*schema.get("enum", ()), *schema.get("examples", ())]
    if "default" in schema:
        documented_values.append(schema["default"])
    value = error.instance
    return error.kind.name != "type" and any(
        get_json_type(documented) == get_json_type(value) and documented == value for documented in documented_values
    )


def _is_overridden_by_branch(error: ValidationError, schema: Schema, definitions: Definitions) -> bool:
    """Return whether a union branch accepts a value that the parent's `type` or `enum` rejects.

    An example is `type: object` next to a union of scalars. The union itself is still validated.
    """
    if error.kind.name not in ("type", "enum"):
        return False
    _, *branches = collect_alternatives(schema, definitions, _MAX_BRANCHES)
    if error.kind.name == "enum":
        return any(error.instance in branch.get("enum", ()) for branch in branches)
    value_type = get_json_type(error.instance)
    matching_types = {value_type, "number"} if value_type == "integer" else {value_type}
    return any(not matching_types.isdisjoint(get_schema_types(branch)) for branch in branches)


def _is_untyped_map_value(error: ValidationError, schema: Schema, _: Definitions) -> bool:
    """Return whether `error` rejects a non-object in a map. Java and .NET generators type "any value" as object."""
    keys = [key for key in error.evaluation_path if key != "$ref"]
    return keys[-2:] == ["additionalProperties", "type"] and is_bare_object(schema)


def _matches_with_unicode_letters(error: ValidationError, schema: Schema, _: Definitions) -> bool:
    """Return whether the pattern matches if `\\w` accepts non-ASCII letters, as in Python, .NET and Rust.

    In JSON Schema, `\\w` is ASCII only, so each such letter is replaced with an underscore before matching.
    """
    if error.kind.name != "pattern" or "\\w" not in schema["pattern"]:
        return False
    return compile_pattern_matcher(schema["pattern"])(_NON_ASCII_LETTER.sub("_", str(error.instance)))


@lru_cache(1024)
def compile_pattern_matcher(pattern: str) -> Callable[[str], bool]:
    """Return a matcher for `pattern`. jsonschema_rs supports JSON Schema's regex dialect and limits backtracking."""
    return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid


_LENIENCY_RULES = (_is_documented_value, _is_overridden_by_branch, _is_untyped_map_value, _matches_with_unicode_letters)
