"""Ranks the fields of a list's rows by how likely each is to hold the value of an argument."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from openapi_mcp.contract.rows import KeyPath, iter_leaves
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.leniency import compile_pattern_matcher
from openapi_mcp.schema.normal_form import get_schema_types
from openapi_mcp.search.tokenizer import tokenize


@lru_cache(65536)
def normalize_name(name: str) -> str:
    """Return the stems of `name` without separators: `repoIds` and `repository_id` give the same result."""
    return "".join(tokenize(name)) or name.lower()


_ID_NAMES = ("id", "uuid", "uid", "gid", "sid", "pk")
_NUMBER_NAMES = ("number", "index", "iid")
_TEXT_NAMES = tuple(
    map(normalize_name, ("login", "username", "slug", "handle", "name", "key", "code", "sku", "sha", "path", "title"))
)
IDENTIFIER_NAMES = (*_ID_NAMES, *_NUMBER_NAMES, *_TEXT_NAMES)
_INTEGER = re.compile(r"-?\d+", re.ASCII)
_UUID = re.compile(r"[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.I)
_URL_SAFE_TEXT = re.compile(r"[\w.@+-]{1,100}")
_MAX_FIELDS = 3


class Variable(NamedTuple):
    """An argument whose value can come from a response."""

    argument: str
    name: str  # its name in the request
    noun: str  # the normalized path segment before it, or "" if it is not in the path
    schemas: list[Schema]  # the alternatives of its schema
    item_schemas: list[Schema]  # those of its items, if it is an array

    @property
    def qualified_name(self) -> str:
        """The name by which another resource refers to it: `orderid` for `/orders/{id}` and for `{order_id}`."""
        name = normalize_name(self.name)
        return self.noun + name if name in (*_ID_NAMES, *_NUMBER_NAMES, "name", "key") else name

    @property
    def reference_names(self) -> tuple[str, ...]:
        """`qualified_name`, and `clinicslug` for `/clinics/{slug}`."""
        return self.qualified_name, self.noun + normalize_name(self.name)

    def accepts(self, value: Any) -> bool:
        if type(value) not in (str, int) or value == "" or REDACTED in str(value):
            return False
        return any(_matches_schema(value, schema) for schema in self.schemas)


class FieldMatch(NamedTuple):
    path: KeyPath
    is_exact: bool  # whether the names leave no doubt that the field is the argument


def strip_identifier(name: str) -> str:
    """Return the normalized `name` without a final word such as `id` or `name`."""
    return next((name.removesuffix(word) for word in IDENTIFIER_NAMES if name.endswith(word)), name)


def strip_qualifiers(name: str) -> str:
    """Return the last two stems of `name`: `courierid` for `assigned_courier_id`."""
    return "".join(tokenize(name)[-2:])


def rank_fields(variable: Variable, rows: Sequence[Any], *, is_own_resource: bool) -> list[FieldMatch]:
    """Return the fields of `rows` that can be `variable`, the most likely first.

    `is_own_resource` means that the rows are what `variable` identifies. Otherwise they can only refer to it by name.
    """
    values_by_path: dict[KeyPath, list[Any]] = defaultdict(list)
    for row in rows:
        for path, value in iter_leaves(row):
            if variable.accepts(value):
                values_by_path[path].append(value)
    ranks = {}
    for path, values in values_by_path.items():
        rank = _rank_own_field(variable, path, values) if is_own_resource else _rank_reference(variable, path)
        if rank is not None:
            ranks[path] = rank
    matches = [FieldMatch(path, ranks[path][0] == 0) for path in sorted(ranks, key=ranks.__getitem__)]
    if matches and matches[0].is_exact:  # another number could identify another row by chance
        matches[1:] = [match for match in matches[1:] if not _INTEGER.fullmatch(str(values_by_path[match.path][0]))]
    return matches[:_MAX_FIELDS]


def _rank_reference(variable: Variable, path: KeyPath) -> tuple[int, ...] | None:
    """Rank a field that names the variable: `customer_id`, `customer.id`, `owner.login`, or `path` for `filepath`."""
    name, keys = variable.qualified_name, [normalize_name(key) for key in path]
    if not {"".join(keys[-1:]), "".join(keys[-2:])}.isdisjoint(variable.reference_names):
        return 1, len(path)
    if path and strip_qualifiers(path[-1]) in variable.reference_names:
        return 3, 1
    if len(keys) > 1 and keys[-2] == name and keys[-1] in IDENTIFIER_NAMES:
        return 2, len(path), _order_identifiers(variable).index(keys[-1])
    if len(keys) == 1 and keys[0] in (strip_identifier(name), "path" if name.endswith("path") else None):
        return 3, 0
    return None


def _rank_own_field(variable: Variable, path: KeyPath, values: list[Any]) -> tuple[int, ...] | None:
    if not path:
        return 0, 0
    name, key = normalize_name(variable.name), normalize_name(path[-1])
    if len(path) == 1 and key in (name, variable.qualified_name):
        return 0, key != name
    if len(path) == 2 and name == normalize_name(path[0]) + key:  # `user.id` for /members/{user_id}
        return 0, 2
    if len(path) == 1 and name.endswith(key) and variable.noun.endswith(name.removesuffix(key)):
        return 0, 3
    if len(path) == 1 and key in IDENTIFIER_NAMES and name.endswith(key):
        return 1, 0
    if rank := _rank_reference(variable, path):
        # `parent.sha` can name the variable and still identify another row, so the row's own identifier comes first.
        return rank if rank[0] > 1 or len(path) == 1 else (4, 1, len(IDENTIFIER_NAMES))
    if key in IDENTIFIER_NAMES:
        return 4, len(path), _order_identifiers(variable).index(key)
    is_unique_text = len(set(values)) == len(values) and all(
        isinstance(value, str) and _URL_SAFE_TEXT.fullmatch(value) for value in values
    )
    return (5,) if len(path) == 1 and is_unique_text else None


def _order_identifiers(variable: Variable) -> tuple[str, ...]:
    name = normalize_name(variable.name)
    if name.endswith(_NUMBER_NAMES):
        return *_NUMBER_NAMES, *_ID_NAMES, *_TEXT_NAMES
    return IDENTIFIER_NAMES if name.endswith(_ID_NAMES) else (*_TEXT_NAMES, *_ID_NAMES, *_NUMBER_NAMES)


def _matches_schema(value: str | int, schema: Schema) -> bool:
    types, text = set(get_schema_types(schema)), str(value)
    if types and types.isdisjoint(("string", "array")):
        return not types.isdisjoint(("integer", "number")) and bool(_INTEGER.fullmatch(text))
    if schema.get("format") == "uuid" and not _UUID.fullmatch(text):
        return False
    return "pattern" not in schema or compile_pattern_matcher(schema["pattern"])(text)
