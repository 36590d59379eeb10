"""Checks a `redact` entry against response schemas, because a misspelt entry would leave its field exposed."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from openapi_mcp.executor.redaction.fields import parse_field_path
from openapi_mcp.model.errors import format_suggestion
from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.flatten import ObjectFields, SchemaFlattener

_WILDCARD = "*"
_SEPARATORS = re.compile(r"[\W_]")
_MIN_TYPO_CHARS = 5  # shorter names, such as `pin` and `pan`, differ by one letter too often

type _Path = tuple[str, ...]


class ResponseFields:
    """The fields that a set of response schemas declares at any depth."""

    def __init__(self, schemas: Iterable[Schema], flattener: SchemaFlattener) -> None:
        self._flattener = flattener
        self._is_closed = True  # whether no response can have an undeclared field
        self._objects = list(self._iter_objects(schemas, into_properties=True))

    def is_declared(self, entry: str) -> bool:
        """Return whether the `redact` entry matches a declared field."""
        return bool(self._find_field(parse_field_path(entry), str.__eq__))

    def find_error(self, entry: str) -> str:
        """Return why the undeclared `redact` entry is a mistake, or "" if a response may still have that field."""
        path = parse_field_path(entry)
        if similar := self._find_field(path, _is_similar):
            return (
                f"matches no response field. Did you mean {similar}? "
                "If the spec omits the field, add it with an overlay."
            )
        if self._is_closed:
            names = [name for fields in self._objects for name in fields.properties]
            suggestion = format_suggestion(path[-1], names)
            return f"matches no response field, and the response schemas allow no others.{suggestion}"
        return ""

    def _iter_objects(self, schemas: Iterable[Schema], *, into_properties: bool) -> Iterator[ObjectFields]:
        """Yield the objects among `schemas` and their array items, and optionally those in their properties."""
        pending = deque(schemas)
        visited: dict[str | int, Schema] = {}  # holds each schema, so that its id() is not reused
        while pending:
            schema = pending.popleft()
            key = schema.get("$ref") or id(schema)
            if key in visited:
                continue
            visited[key] = schema
            flattened = self._flattener.flatten(schema)
            for alternative in flattened.non_object_schemas:
                if alternative.get("type") == "array":
                    pending.append(alternative.get("items") or {})
                    pending.extend(alternative.get("prefixItems", ()))
                elif "type" not in alternative:
                    self._is_closed = False
            if flattened.fields:
                self._is_closed &= _is_closed_object(flattened.fields)
                yield flattened.fields
                if into_properties:
                    pending.extend(_list_members(flattened.fields).values())

    def _find_field(self, path: _Path, is_match: Callable[[str, str], bool]) -> str:
        """Return the declared spelling of a field whose path ends in `path`, or "" if there is none."""
        pending: list[tuple[ObjectFields, _Path]] = [(fields, ()) for fields in self._objects]
        visited = set()
        while pending:
            fields, matched = pending.pop()
            for key, schema in _list_members(fields).items():
                names = tuple(key.split("."))
                for offset in range(1 if matched else len(names)):  # a match can start inside a dotted key
                    candidate = (*matched, *names[offset:])[: len(path)]
                    pairs = zip(path, candidate, strict=False)
                    if not all(expected == _WILDCARD or is_match(expected, name.lower()) for expected, name in pairs):
                        continue
                    if len(candidate) == len(path):
                        return ".".join(candidate)
                    state = (schema.get("$ref") or id(schema), len(candidate))
                    if state not in visited:
                        visited.add(state)
                        children = self._iter_objects([schema], into_properties=False)
                        pending.extend((child, candidate) for child in children)
        return ""


def _list_members(fields: ObjectFields) -> dict[str, Schema]:
    """Return an object's properties, with the values of a map under the wildcard."""
    return fields.properties | (
        {_WILDCARD: fields.additional_properties} if isinstance(fields.additional_properties, dict) else {}
    )


def _is_closed_object(fields: ObjectFields) -> bool:
    is_union_closed = any(all(branch.closed for branch in branches) for _, branches in fields.unions)
    return not fields.additional_properties and (fields.base.closed or is_union_closed)


def _is_similar(first: str, second: str) -> bool:
    """Return whether two lowercase names differ only in separators and at most one typo."""
    first, second = _SEPARATORS.sub("", first), _SEPARATORS.sub("", second)
    if first == second or max(len(first), len(second)) < _MIN_TYPO_CHARS:
        return first == second
    for _ in range(2):  # removes the common prefix, and then the common suffix
        length = len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))
        first, second = first[length:][::-1], second[length:][::-1]
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
