"""Finds the arguments that an API will execute as a query, as opposed to text that it stores or searches for."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from openapi_mcp.executor.request.graphql_effects import classify_graphql
from openapi_mcp.executor.request.sql_effects import QueryEffect, classify_statements, has_write_keyword
from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment
from openapi_mcp.mapper.paging import to_spaced_words
from openapi_mcp.model.json_values import Json, dumps, loads
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.lookup import ValuePath, find_schemas_at

_MAX_EXCERPT_CHARS = 300
_BIND_PARAMETER_KEYS = frozenset({"parameters", "params", "args", "bindings"})
# These patterns match lowercase words separated by spaces.
_LANGUAGE = re.compile(
    r"\b((k|my|n1|postgre|t)?sql|sqlite|(graph|influx|parti|n1) ?ql|gql|cql|cypher|sparql|click ?house|ddl|dml)\b"
)
_QUERY_KEY = re.compile(r"(.* )?(q|quer(y|ies)|statements?|stmts?|mutation)( (text|string|str))?|commands?|update")
_TEXT_KEY = re.compile(r"body|text|script|code|document|expression|input|source|request")
_EXECUTION_VERB = re.compile(r"\b(run|exec|execute|eval|evaluate)s?\b")
_QUERY_ENDPOINT = re.compile(r"(.* )?(quer(y|ies)|statements?|tx|transaction|commit)( (get|post))?|")
_SEARCH_TOOL = re.compile(r"\b(search|find|list|lookup|suggest|autocomplete|ask|chat)(e?s)?\b")
_STORAGE_TOOL = re.compile(
    r"\b(saved?|snippet|template|bookmark|favou?rite|draft|named query|gist|paste|comment|issue|note|message|file"
    r"|format|validate|lint|parse|translate|transpile)s?\b"
)


class QueryText(NamedTuple):
    """An argument with a query that changes data."""

    path: ValuePath
    effect: QueryEffect
    description: str


class _ToolKind(Enum):
    QUERY_LANGUAGE = auto()  # the name, title or path names a query language
    QUERY = auto()
    SEARCH = auto()
    STORAGE = auto()  # stores or analyzes text without executing it
    OTHER = auto()


def find_writing_queries(tool: Tool, arguments: Json, flattener: SchemaFlattener) -> Iterator[QueryText]:
    """Yield each query in `arguments`, at any depth, that is not a read."""
    kind = _classify_tool(tool.name, tool.title, tool.request_template.path)
    if kind is _ToolKind.STORAGE:
        return
    for path, key, text, siblings in _iter_strings(arguments, (), "", arguments):
        if "mutation" not in text and not has_write_keyword(text):
            continue
        is_query = _is_query_argument(tool, kind, path, key, flattener)
        if is_query is None:
            continue
        if graphql_result := classify_graphql(text, siblings.get("operationName")):
            yield QueryText(path, *graphql_result)
        elif effect := classify_statements(text, is_query=is_query):
            yield QueryText(path, effect, dumps(text[:_MAX_EXCERPT_CHARS]))


def is_text_storage(tool: Tool) -> bool:
    """Return whether `tool` stores or analyzes text, such as a comment or a file, without executing it."""
    return _classify_tool(tool.name, tool.title, tool.request_template.path) is _ToolKind.STORAGE


def _iter_strings(value: Any, path: ValuePath, key: str, parent: Json) -> Iterator[tuple[ValuePath, str, str, Json]]:
    """Yield the path, field name, value and enclosing object of each string whose field name could hold a query."""
    if isinstance(value, dict):
        for name, member in value.items():
            if isinstance(member, (dict, list)) or _is_candidate_key(name):
                yield from _iter_strings(member, (*path, name), name, value)
    elif isinstance(value, list):
        # In `[["INSERT ... VALUES (?)", "drop table lamp"]]`, the items after the statement are its parameters.
        is_parameterized = isinstance(path[-1], int) and value and isinstance(value[0], str)
        for index, item in enumerate(value[:1] if is_parameterized else value):
            yield from _iter_strings(item, (*path, index), key, parent)
    elif isinstance(value, str) and _is_candidate_key(key):
        if len(path) == 1 and value.lstrip().startswith(("{", "[")):
            try:
                yield from _iter_strings(loads(value), path, key, parent)
                return
            except ValueError, RecursionError:
                pass
        yield path, key, value, parent


@lru_cache(8192)
def _is_candidate_key(key: str) -> bool:
    words = to_spaced_words(key)
    return bool(_LANGUAGE.search(words) or _QUERY_KEY.fullmatch(words) or _TEXT_KEY.fullmatch(words))


@lru_cache(4096)
def _classify_tool(name: str, title: str, path: str) -> _ToolKind:
    name, endpoint = to_spaced_words(name), to_spaced_words(get_last_literal_segment(path))
    words = f"{name} {to_spaced_words(title)} {endpoint}"
    is_executor = _EXECUTION_VERB.search(words)
    if _STORAGE_TOOL.search(words) and not is_executor and not _LANGUAGE.fullmatch(endpoint):
        return _ToolKind.SEARCH if _SEARCH_TOOL.search(words) or endpoint == "query" else _ToolKind.STORAGE
    if _SEARCH_TOOL.search(words) and not _LANGUAGE.fullmatch(endpoint) and endpoint != "exec":
        return _ToolKind.SEARCH
    if _LANGUAGE.search(words):
        return _ToolKind.QUERY_LANGUAGE
    if is_executor or _QUERY_ENDPOINT.fullmatch(endpoint) or name.endswith("query"):
        return _ToolKind.QUERY
    return _ToolKind.OTHER


def _is_query_argument(
    tool: Tool, kind: _ToolKind, path: ValuePath, key: str, flattener: SchemaFlattener
) -> bool | None:
    """Return True if the string at `path` is a query, False if it could be one or be prose, and None if it is not."""
    if "variables" in path[:-1]:
        return None
    words = to_spaced_words(key)
    if _LANGUAGE.search(words):  # also in the arguments of an RPC, as in `{"type": "run_sql", "args": {"sql": ...}}`
        return True
    if key != "query" and not _BIND_PARAMETER_KEYS.isdisjoint(path[:-1]):
        return None
    body = tool.request_template.body
    is_whole_body = body is not None and path[0] == key == body.body_argument
    if is_whole_body and body and _names_language(body.media_type):
        return True
    schemas = find_schemas_at(tool.schema, flattener.definitions, path)
    if any(_names_language(schema.get("description", "")) for schema in schemas):
        return True
    if kind is _ToolKind.SEARCH or not (is_whole_body or _QUERY_KEY.fullmatch(words)):
        return False if kind is _ToolKind.QUERY_LANGUAGE else None
    if kind is _ToolKind.QUERY_LANGUAGE or _names_language(tool.description):
        return True
    if kind is _ToolKind.QUERY:
        return False
    # On any other tool, `q` or `query` of a read is a search term, and a text body is a document.
    return None if is_whole_body or (tool.read and "statement" not in words) else False


@lru_cache(4096)
def _names_language(text: str) -> bool:
    return bool(_LANGUAGE.search(text.lower()))
