"""Finds the fields of a response that its schema does not declare."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from openapi_mcp.contract.schema_checks import (
    ANY_INDEX,
    ANY_KEY,
    FieldPath,
    SchemaChecker,
    get_item_schema,
    list_member_schemas,
)
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.loader.declarations import WRITE_ONLY_NAMES
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.json_values import Json, Schema
from openapi_mcp.schema.normal_form import has_union

# Words in any naming convention, with at most one short number that is attached to a word: `line1`, `sha256_sum`.
_FIELD_NAME = re.compile(
    r"(@odata\.|[@$_]{0,2})[A-Za-z][A-Za-z_-]*((?<=[A-Za-z]{2})(\d\d?|256|512)([A-Z_][A-Za-z_]+)?)?"
)
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{6}")
_UPPERCASE_CODE = re.compile(r"[A-Z\d]+(-[A-Z\d]+)+")
_MAX_NAME_CHARS = 48
_MAX_SHORT_WORDS = 2  # a random mixed-case string splits into many words of one or two letters
_MAX_NAMED_KEYS = 30
_MIN_MAP_ENTRIES = 2


def iter_undeclared_fields(
    checker: SchemaChecker, value: Any, schemas: list[Schema], path: FieldPath = ()
) -> Iterator[tuple[FieldPath, bool]]:
    """Yield the path of each field in the object or array `value` that none of `schemas` declares for a response.

    Each path comes with whether the field is declared as `writeOnly`.
    """
    parts = [part for schema in schemas for part in checker.expand_schema(value, schema)]
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, (dict, list)):
                item_schemas = [schema for part in parts if (schema := get_item_schema(part, index))]
                yield from iter_undeclared_fields(checker, item, item_schemas, (*path, ANY_INDEX))
        return
    field_maps = [part["properties"] for part in parts if "properties" in part]
    unknown_keys = set(value).difference(*field_maps)
    for key, member in value.items():
        if isinstance(member, (dict, list)):
            if key not in unknown_keys:
                member_schemas, label = [fields[key] for fields in field_maps if key in fields], key
            else:
                member_schemas, label = [schema for part in parts for schema in list_member_schemas(part, key)], ANY_KEY
            if member_schemas:
                yield from iter_undeclared_fields(checker, member, member_schemas, (*path, label))
    if unknown_keys and not _is_open(parts):
        undeclared = {
            key: value[key]
            for key in sorted(unknown_keys)
            if value[key] != REDACTED and not any(list_member_schemas(part, key) for part in parts)
        }
        is_map = _is_map(undeclared, has_declared_fields=len(unknown_keys) < len(value))
        for key, member in undeclared.items():
            is_write_only = any(key in part.get(WRITE_ONLY_NAMES, ()) for part in parts)
            is_data = not is_write_only and (is_map or not is_field_name(key) or _is_own_id(key, member))
            yield (*path, ANY_KEY if is_data else key), is_write_only


def _is_open(parts: list[Schema]) -> bool:
    """Return whether the schemas of an object describe a map or a free-form object."""
    if any(part.get("additionalProperties") for part in parts):
        return True
    has_free_form_branch = any(map(has_union, parts)) and any(
        part.get("type") == "object" and part.keys() <= {"type", "title", "description"} for part in parts
    )
    return has_free_form_branch or not any("properties" in part or "additionalProperties" in part for part in parts)


@lru_cache(4096)
def is_field_name(key: str) -> bool:
    """Return whether `key` is written like a field name, and not like an ID, an address or other data."""
    if len(key) > _MAX_NAME_CHARS or not _FIELD_NAME.fullmatch(key) or _UPPERCASE_CODE.fullmatch(key):
        return False
    words = split_words(key)
    is_random = not key.islower() and sum(len(word) <= 2 for word in words) > _MAX_SHORT_WORDS
    return not is_random and not any(map(_UNPRONOUNCEABLE.search, words))


def _is_map(members: Json, *, has_declared_fields: bool) -> bool:
    """Return whether undeclared `members` are probably entries that are keyed by data, such as user names."""
    if len(members) > _MAX_NAMED_KEYS:
        return True
    shapes = {frozenset(member) if isinstance(member, dict) else type(member) for member in members.values()}
    if len(members) < _MIN_MAP_ENTRIES or len(shapes) > 1:
        return False
    return not has_declared_fields or (isinstance(shape := shapes.pop(), frozenset) and bool(shape))


def _is_own_id(key: str, member: Any) -> bool:
    return key in member.values() if isinstance(member, dict) else key == member
