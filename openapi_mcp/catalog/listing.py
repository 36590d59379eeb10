"""Builds the MCP tool list, with built-in tools last, and the server instructions."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.saved_scripts import RESUME_ARGUMENT, CompiledSavedScript
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.model.json_values import Schema, to_bytes
from openapi_mcp.model.text import clean_text, format_count, join_sentences, truncate_text
from openapi_mcp.model.tool import (
    CALL_READ,
    CALL_WRITE,
    DESCRIBE,
    OFFSET_ARGUMENT,
    READ_RESULT,
    RESUME,
    SCRIPT_READ,
    SCRIPT_WRITE,
    SEARCH,
    SELECT_ARGUMENT,
    Tool,
)

_BYTES_PER_TOKEN = 4
TOKEN_ESTIMATE_NOTE = f"Tokens are estimated as the bytes of compact JSON divided by {_BYTES_PER_TOKEN}."
_MAX_INSTRUCTIONS_CHARS = 2000  # older versions of Claude Code truncate them at 2,048 characters
_SEARCH_INSTRUCTIONS = (
    f"Find operations with {SEARCH}, then use {CALL_READ} or {CALL_WRITE}. {DESCRIBE} lists every argument."
)
_MAX_CATEGORIES = 60
_MAX_SUBCATEGORIES = 3 * _MAX_CATEGORIES  # above this count, a tag such as users.calendar is grouped under users
# A path segment that is a prefix, a version or a variable.
_NON_CATEGORY_SEGMENT = re.compile(r"api|rest|v?\d.*|.*[{#?].*")


class Category(NamedTuple):
    name: str
    operation_count: int


def _create_builtin_tool(
    *, name: str, title: str, description: str, properties: dict[str, Schema], required: str = "", read: bool = True
) -> Tool:
    schema: Schema = {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}
    if not required:
        del schema["required"]
    return Tool(name=name, title=title, description=description, input_schema=schema, schema=schema, read=read)


_NAME_SCHEMA = {"type": "string", "description": "The operation's name."}
_ARGUMENTS_SCHEMA = {"type": "object", "description": "The operation's arguments.", "additionalProperties": True}
_SCRIPT_PROPERTIES = {"code": {"type": "string"}, RESUME: RESUME_ARGUMENT}
_BUILTIN_TOOL_DEFINITIONS = (
    _create_builtin_tool(
        name=SEARCH,
        title="Search operations",
        description="Find the API's operations. Each match has the name, method and path, summary and arguments, "
        "which is often enough to make the call.",
        properties={
            "query": {"type": "string", "description": "One action in a few words, such as 'list open orders'."},
            "limit": {"type": "integer", "description": "Default 5.", "minimum": 1, "maximum": 50},
        },
        required="query",
    ),
    _create_builtin_tool(
        name=DESCRIBE,
        title="Describe an operation",
        description="Get an operation's full description, its arguments as JSON Schema and its response structure.",
        properties={
            "name": {"type": "string", "description": "The operation's name, or several, comma-separated."},
            "path": {"type": "string", "description": "The part to expand: 'argument.field' or 'reply.field'."},
        },
        required="name",
    ),
    _create_builtin_tool(
        name=CALL_READ,
        title="Call a read operation",
        description="Call an operation that changes nothing. Besides its own arguments it takes _select (JMESPath to "
        "filter the response, such as '[].{id: id, name: name}') and _pages (how many pages to fetch and merge).",
        properties={"name": _NAME_SCHEMA, "arguments": _ARGUMENTS_SCHEMA},
        required="name",
    ),
    _create_builtin_tool(
        name=CALL_WRITE,
        title="Call a write operation",
        description="Call an operation that creates, changes or deletes something. Besides its own arguments it "
        "takes _select.",
        properties={"name": _NAME_SCHEMA, "arguments": _ARGUMENTS_SCHEMA},
        required="name",
        read=False,
    ),
    _create_builtin_tool(
        name=SCRIPT_READ,
        title="Run a script that reads",
        description="Run Python that calls read operations, to count, filter, join or wait in one step. "
        "`await api.NAME(arg=...)` returns the parsed body, or raises with the status and the API's message; "
        "_full=True gives {status, headers, data}. "
        '`await list_all("NAME", arg=...)` returns the rows of every page. The last expression is the result, so '
        "keep it small. Use asyncio.gather for many calls and asyncio.sleep to poll. You have the standard library "
        f"without network access, `await {READ_RESULT}(id)`, and open() in the files directory. "
        f"{DESCRIBE} shows response structures.",
        properties=_SCRIPT_PROPERTIES,
    ),
    _create_builtin_tool(
        name=SCRIPT_WRITE,
        title="Run a script that writes",
        description=f"As {SCRIPT_READ}, with every operation: for bulk changes, or to read, edit and write back a "
        "large object. The user confirms destructive calls, once per gather. The result counts the writes, "
        "and lists them after a failure. Writes are not rolled back, so do not rerun the entire script.",
        properties=_SCRIPT_PROPERTIES
        | {"dry_run": {"type": "boolean", "description": "Send only the reads, and list the writes."}},
        read=False,
    ),
    _create_builtin_tool(
        name=READ_RESULT,
        title="Read a long result",
        description="Read more of a truncated result, or select from the full result, without calling the API again.",
        properties={
            "id": {"type": "string", "description": "From the result's note."},
            SELECT_ARGUMENT: {"type": "string", "description": "JMESPath over the full result."},
            OFFSET_ARGUMENT: {
                "type": "integer",
                "description": "The item, key or character to start at.",
                "minimum": 0,
            },
        },
        required="id",
    ),
)
BUILTIN_TOOLS_BY_NAME = {tool.name: tool for tool in _BUILTIN_TOOL_DEFINITIONS}


def allow_all(entry: CatalogEntry) -> bool:
    """Allow every entry. This is the filter for a caller without access rules."""
    return True


def get_allowed_scripts(catalog: Catalog, is_allowed: Callable[[CatalogEntry], bool]) -> dict[str, CompiledSavedScript]:
    """Return the saved scripts for which `is_allowed` accepts both the script and all its operations."""
    return {
        name: script
        for name, script in catalog.saved_scripts.items()
        if is_allowed(script.entry) and all(map(is_allowed, script.operations.values()))
    }


def get_listed_tools(
    catalog: Catalog,
    is_allowed: Callable[[CatalogEntry], bool] = allow_all,
    over_stdio: bool = True,
    sandbox_available: bool = True,
) -> list[Tool]:
    """Return the tools that a caller sees. The defaults are machine-independent, as lock files require."""
    entries = [entry for entry in catalog.entries.values() if is_allowed(entry)]
    # The write tools also accept inferred reads, and existing clients call them that way.
    has_writes = any(not entry.is_trusted_read for entry in entries)
    has_scripts = sandbox_available and bool(entries) and catalog.allows_scripts(over_stdio=over_stdio)
    tools = catalog.tools(entry.name for entry in entries if entry.listed or not catalog.is_search_mode)
    if sandbox_available:
        tools += [script.tool for script in get_allowed_scripts(catalog, is_allowed).values()]
    if catalog.is_search_mode:
        tools += [
            BUILTIN_TOOLS_BY_NAME[SEARCH],
            BUILTIN_TOOLS_BY_NAME[DESCRIBE],
            BUILTIN_TOOLS_BY_NAME[CALL_READ],
            *([BUILTIN_TOOLS_BY_NAME[CALL_WRITE]] if has_writes else []),
        ]
    elif has_scripts or any(tool.is_summarized for tool in tools):
        tools.append(BUILTIN_TOOLS_BY_NAME[DESCRIBE])
    if has_scripts:
        tools += [BUILTIN_TOOLS_BY_NAME[SCRIPT_READ], *([BUILTIN_TOOLS_BY_NAME[SCRIPT_WRITE]] if has_writes else [])]
    if tools:
        tools.append(BUILTIN_TOOLS_BY_NAME[READ_RESULT])
    return tools


def estimate_tool_tokens(tool: Tool) -> int:
    return math.ceil(len(to_bytes(tool.to_mcp_definition())) / _BYTES_PER_TOKEN)


def estimate_listed_tokens(catalog: Catalog, *, over_stdio: bool = True) -> int:
    return sum(estimate_tool_tokens(tool) for tool in get_listed_tools(catalog, over_stdio=over_stdio))


def get_categories(entry: CatalogEntry) -> tuple[str, ...]:
    """Return the operation's tags or, if it has none, its first meaningful path segment."""
    if entry.operation.tags:
        return entry.operation.tags
    for segment in entry.operation.path.split("/"):
        if segment and not _NON_CATEGORY_SEGMENT.fullmatch(segment):
            return (segment,)
    return ("other",)


def get_top_categories(entries: Iterable[CatalogEntry]) -> list[Category]:
    """Return the categories with the most operations, largest first."""
    counts = Counter(name for entry in entries for name in get_categories(entry))
    if len(counts) > _MAX_SUBCATEGORIES:
        counts = Counter(name.partition(".")[0] for name in counts.elements())
    categories = [Category(name, count) for name, count in counts.items()]
    categories.sort(key=lambda category: (-category.operation_count, category.name))
    return categories[:_MAX_CATEGORIES]


def build_instructions(catalog: Catalog) -> str:
    search_instructions = _SEARCH_INSTRUCTIONS if catalog.is_search_mode else ""
    overview = catalog.config.instructions
    if not overview:
        max_chars_per_api = (_MAX_INSTRUCTIONS_CHARS - len(search_instructions)) // len(catalog.apis) - len("\n")
        overview = "\n".join(_describe_api(catalog, api, max_chars_per_api) for api in catalog.apis.values())
    return f"{overview}\n{search_instructions}".strip()


def _describe_api(catalog: Catalog, api: Api, max_chars: int) -> str:
    overview = truncate_text(
        join_sentences(clean_text(api.title), clean_text(api.spec.overview.description)), max_chars // 3
    )
    # All callers get the same instructions, so with access rules the categories could reveal hidden operations.
    if not catalog.is_search_mode or catalog.config.server.access:
        return overview
    category_names = ", ".join(clean_text(category.name) for category in get_top_categories(api.entries))
    category_summary = f"{format_count(len(api.entries), 'operation')}. Main categories: {category_names}."
    return join_sentences(overview, truncate_text(category_summary, max_chars - len(overview) - len(". ")))
