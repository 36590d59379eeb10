"""Finds the reads whose responses can supply the value of an argument."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.id_fields import Variable, normalize_name, strip_identifier, strip_qualifiers
from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment
from openapi_mcp.mapper.record_shape import ENVELOPE_KEYS, returns_list
from openapi_mcp.model.json_values import Schema
from openapi_mcp.model.tool import Tool
from openapi_mcp.search.id_sources import IdSourceIndex, strip_variable_names
from openapi_mcp.search.tokenizer import tokenize

_LIST_SUFFIXES = ("", "/list", "/all", "/search", "/filter", "/query")
_MAX_SOURCES_PER_KIND = 3
_MAX_SCHEMA_DEPTH = 3
_MAX_PLAIN_LISTS = 10
_SCHEMA_NAME_AFFIXES = frozenset(  # as in `Page_ShipmentSummary_`
    tokenize("summary brief detail out read public item row dto model schema response envelope list collection")
    + tokenize("page paged paginated cursor offset")
)


class SourceKind(Enum):
    COLLECTION = auto()  # the list at the path before the variable: /orders for /orders/{id}
    PARENT = auto()  # the record at a shorter path, which can embed the rows or refer to one
    SAME_RESOURCE = auto()  # a list of the same resource at another path
    REFERENCE = auto()  # a read with a field that is named like the variable


class ListSource(NamedTuple):
    tool: Tool
    kind: SourceKind


class _SchemaObject(NamedTuple):
    """An object in a response schema."""

    keys: tuple[str, ...]  # the fields that lead to it
    array_depth: int
    fields: dict[str, Schema]


class ListSourceIndex:
    """Indexes the callable `tools` of one API. A path "shape" has no variable names: `/orders/{}`."""

    def __init__(self, api: Api, tools: Mapping[str, Tool]) -> None:
        self._spec = api.spec
        self._flattener = api.mapper.output_flattener
        self._entries = {entry.name: entry for entry in api.entries if entry.name in tools}
        self._tools = {name: tools[name] for name in self._entries if tools[name].request_template.method != "HEAD"}
        self._id_sources = IdSourceIndex(self._entries[name] for name in self._tools)
        self._tools_by_shape: dict[str, Tool] = {}
        for tool in sorted(self._tools.values(), key=lambda tool: tool.request_template.method != "GET"):
            self._tools_by_shape.setdefault(strip_variable_names(tool.request_template.path), tool)

    def get_read(self, path: str) -> Tool | None:
        """Return the read at `path`, whatever the names of its variables."""
        return self._tools_by_shape.get(strip_variable_names(path))

    def list_collections(self, path_prefix: str) -> list[Tool]:
        tools = (self.get_read(path_prefix.rstrip("/") + suffix) for suffix in _LIST_SUFFIXES)
        return [tool for tool in tools if tool]

    def iter_sources(self, tool: Tool, path_prefix: str, variables: list[Variable]) -> Iterator[ListSource]:
        """Yield the sources for `variables`, which follow `path_prefix` in the path of `tool`, the best first."""
        is_in_path = bool(variables[0].noun)
        collections = self.list_collections(path_prefix) if is_in_path else []
        yield from (ListSource(collection, SourceKind.COLLECTION) for collection in collections)
        shape = strip_variable_names(path_prefix)
        scopes = [shape[: index + 1] for index in reversed(range(len(shape))) if shape[index] == "}"]
        lists = [other for other in self._list_same_resource(tool, variables[0]) if other not in collections]
        scoped_lists = [other for other in lists if "{" in other.request_template.path]
        yield from (ListSource(other, SourceKind.SAME_RESOURCE) for other in scoped_lists)
        if scopes and (parent := self.get_read(scopes[0])):
            yield ListSource(parent, SourceKind.PARENT)
        yield from (ListSource(other, SourceKind.SAME_RESOURCE) for other in lists if other not in scoped_lists)
        excluded = [*collections, *lists]
        row_types = {variables[0].noun, strip_identifier(variables[0].qualified_name)}
        if is_in_path and (record_read := self.get_read(path_prefix + "/".join(["{}"] * len(variables)))):
            row_types.update(self._iter_row_types(record_read, array_depth=0))
        name = variables[-1].qualified_name
        field_names = {
            *variables[-1].reference_names,
            strip_identifier(name),
            "path" if name.endswith("path") else name,
        }
        for kind, terms in ((SourceKind.SAME_RESOURCE, row_types), (SourceKind.REFERENCE, field_names)):
            found = {other.name: other for term in terms - {""} for other in self._tools_by_term.get((kind, term), ())}
            # A read below the variable needs the same value, and so cannot supply it.
            others = (
                other
                for other in found.values()
                if other not in excluded and not (is_in_path and _get_shape(other).startswith(shape + "/{}"))
            )
            yield from (ListSource(other, kind) for other in _sort_by_distance(others, shape)[:_MAX_SOURCES_PER_KIND])
        outer_shape = shape.rpartition("/")[0]  # /users for /users/by-name/{name}
        if is_in_path and outer_shape and not outer_shape.endswith("}"):
            yield from (ListSource(other, SourceKind.SAME_RESOURCE) for other in self.list_collections(outer_shape))

    def _list_same_resource(self, tool: Tool, variable: Variable) -> list[Tool]:
        entries = self._id_sources.list_sources(self._entries[tool.name], variable.name, lambda _: True, ("name",))
        return [self._tools[entry.name] for entry in entries[:_MAX_SOURCES_PER_KIND]]

    def list_plain_lists(self, tool: Tool) -> list[Tool]:
        """Return some lists that need no argument, the nearest to `tool` first."""
        lists = (
            other
            for other in self._tools_by_shape.values()
            if not other.schema.get("required") and returns_list(other, self._flattener)
        )
        return _sort_by_distance(lists, _get_shape(tool))[:_MAX_PLAIN_LISTS]

    def collect_field_names(self, tool: Tool) -> set[str]:
        """Return the names of the fields in the response schema of `tool`, at any level."""
        return {name for found in self._iter_objects(tool.response.schema) for name in found.fields}

    @cached_property
    def _tools_by_term(self) -> dict[tuple[SourceKind, str], list[Tool]]:
        """The reads by the type of their rows (SAME_RESOURCE), and by their normalized field names (REFERENCE)."""
        index = defaultdict(list)
        for shape, tool in self._tools_by_shape.items():
            names = self.collect_field_names(tool)
            for term in {*map(normalize_name, names), *map(strip_qualifiers, names)}:
                index[SourceKind.REFERENCE, term].append(tool)
            if not shape.endswith("}"):
                for term in {
                    normalize_name(get_last_literal_segment(shape)),
                    *self._iter_row_types(tool, array_depth=1),
                }:
                    index[SourceKind.SAME_RESOURCE, term].append(tool)
        return index

    def _iter_row_types(self, tool: Tool, array_depth: int) -> Iterator[str]:
        """Yield the schema name and joined field names of the rows (`array_depth` 1) or record (0) of `tool`."""
        _, schema_name, _ = self._spec.extract_search_terms(self._entries[tool.name].operation)
        yield "".join(term for term in tokenize(schema_name) if term not in _SCHEMA_NAME_AFFIXES)
        for keys, depth, fields in self._iter_objects(tool.response.schema):
            is_wrapped = len(keys) <= depth or all(key.lower() in ENVELOPE_KEYS for key in keys)
            if depth == array_depth and is_wrapped and len(fields) > 1:
                yield " ".join(sorted(fields))

    def _iter_objects(
        self, schema: Schema, keys: tuple[str, ...] = (), array_depth: int = 0
    ) -> Iterator[_SchemaObject]:
        flat_schema = self._flattener.flatten(schema)
        for alternative in flat_schema.non_object_schemas:
            if "items" in alternative and array_depth < _MAX_SCHEMA_DEPTH:
                yield from self._iter_objects(alternative["items"], keys, array_depth + 1)
        if flat_schema.fields:
            yield _SchemaObject(keys, array_depth, flat_schema.fields.properties)
            for key, field in flat_schema.fields.properties.items() if len(keys) + 1 < _MAX_SCHEMA_DEPTH else ():
                yield from self._iter_objects(field, (*keys, key), array_depth)


def count_shared_variables(first_path: str, second_path: str) -> int:
    """Return how many variables are in the common prefix of two paths."""
    return _get_common_prefix(strip_variable_names(first_path), strip_variable_names(second_path)).count("{}")


def _get_common_prefix(first: str, second: str) -> str:
    return "".join(char for char, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _get_shape(tool: Tool) -> str:
    return strip_variable_names(tool.request_template.path)


def _sort_by_distance(tools: Iterable[Tool], shape: str) -> list[Tool]:
    """Sort `tools` by how many variables they need that `shape` lacks, and then by how much of it they share."""

    def get_distance(tool: Tool) -> tuple[object, ...]:
        own_shape = _get_shape(tool)
        prefix = _get_common_prefix(shape, own_shape)
        unknown_count = own_shape.count("{}") - prefix.count("{}")
        return (
            unknown_count,
            -prefix.count("{}"),
            own_shape.endswith("}"),
            -prefix.count("/"),
            len(own_shape),
            tool.name,
        )

    return sorted(tools, key=get_distance)
