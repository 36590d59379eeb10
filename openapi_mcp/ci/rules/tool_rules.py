"""The rules about each tool's name, description, size and safety."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache

from openapi_mcp.catalog.catalog import MAX_DIRECT_TOOLS
from openapi_mcp.catalog.listing import estimate_listed_tokens, estimate_tool_tokens
from openapi_mcp.ci.rules.context import CheckContext, Finding
from openapi_mcp.mapper.names import split_words
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.tools import render_full_description
from openapi_mcp.model.json_values import Schema, compute_digest, to_bytes
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.normal_form import get_schema_types
from openapi_mcp.search.tokenizer import tokenize

_SECRET_ARGUMENT = re.compile(
    r"(^|_)(password|passwd|passphrase|secret|(api|private|secret)_?key|(access|auth|bearer|refresh|api)_token)$"
)
_MAX_SCANNED_FIELDS = 1000  # per tool
_DESCRIPTION_SAMPLE_CHARS = 200  # enough to detect a missing description
_VS_CODE_MAX_DESCRIPTION_CHARS = 1024
_CODEX_MAX_SCHEMA_BYTES = 5000


def check_missing_descriptions(context: CheckContext) -> Iterator[Finding]:
    for tool in context.catalog.tools():
        entry = context.catalog.entries[tool.name]
        if _is_placeholder(render_full_description(entry, _DESCRIPTION_SAMPLE_CHARS), entry):
            yield Finding(tool, "The tool has no description.")


def _is_placeholder(description: str, entry: CatalogEntry) -> bool:
    """Return whether `description` is the fallback for an undescribed operation, which is its route."""
    return description.endswith(entry.operation.route)


def check_duplicate_descriptions(context: CheckContext) -> Iterator[Finding]:
    groups: dict[tuple[str, tuple[str, ...]], list[Tool]] = defaultdict(list)
    for tool in context.catalog.tools():
        entry = context.catalog.entries[tool.name]
        description = render_full_description(entry)
        if not _is_placeholder(description, entry):
            api = context.catalog.get_api_for_tool(tool.name)
            groups[api.key, tuple(tokenize(description))].append(tool)
    for first, *others in groups.values():
        for tool in others:
            yield Finding(tool, f"The description is equivalent to that of {first.name}.", values=(first.name,))


def check_host_limits(context: CheckContext) -> Iterator[Finding]:
    listed_tools = context.listed_tools
    if len(listed_tools) > MAX_DIRECT_TOOLS:
        yield Finding(
            context.root_source,
            f"{len(listed_tools):,} tools are listed, which exceeds Windsurf's limit of {MAX_DIRECT_TOOLS}.",
        )
    for tool in listed_tools:
        if len(tool.description) > _VS_CODE_MAX_DESCRIPTION_CHARS:
            yield Finding(
                tool,
                f"The description exceeds {_VS_CODE_MAX_DESCRIPTION_CHARS:,} characters, so VS Code truncates it.",
                values=("description",),
            )
        schema_bytes = len(to_bytes(tool.input_schema))
        if schema_bytes > _CODEX_MAX_SCHEMA_BYTES:
            yield Finding(
                tool,
                f"The input schema is {schema_bytes:,} bytes. "
                f"Codex drops the descriptions from a schema over {_CODEX_MAX_SCHEMA_BYTES:,} bytes.",
                values=("schema",),
            )


def check_shortened_names(context: CheckContext) -> Iterator[Finding]:
    for tool in context.listed_tools:
        entry = context.catalog.entries[tool.name]
        original_name = entry.operation.hints.name or entry.operation.operation_id
        is_unchanged = original_name.isascii() and _to_snake_case(original_name) in tool.name
        if not is_unchanged and not entry.names.former_names:  # it has neither a short name nor a configured one
            yield Finding(
                tool, f"The name is shortened or replaced. The original is {original_name}.", values=(original_name,)
            )


@cache
def _to_snake_case(name: str) -> str:
    return "_".join(split_words(name))


def check_token_budget(context: CheckContext) -> Iterator[Finding]:
    budgets = context.catalog.config.check
    total = estimate_listed_tokens(context.catalog, over_stdio=context.catalog.config.server.transport == "stdio")
    if total > budgets.catalog_tokens:
        yield Finding(
            context.root_source,
            f"The tool list is about {total:,} tokens, over `check.catalog_tokens` ({budgets.catalog_tokens:,}).",
        )
    for tool in context.listed_tools:
        tokens = estimate_tool_tokens(tool)
        if tokens > budgets.tool_tokens:
            yield Finding(
                tool, f"The tool is about {tokens:,} tokens, over `check.tool_tokens` ({budgets.tool_tokens:,})."
            )


def check_unconfirmed_destructive_tools(context: CheckContext) -> Iterator[Finding]:
    for tool in context.catalog.tools():
        if (tool.destructive or tool.request_template.method == "DELETE") and not tool.confirm:
            exemption = "destructive: false" if tool.skips_confirmation else "read: true"
            setting = "confirm: none" if context.catalog.config.confirm == "none" else exemption
            yield Finding(tool, f"The tool is destructive but runs without confirmation, because of `{setting}`.")


def check_secret_arguments(context: CheckContext) -> Iterator[Finding]:
    for tool in context.catalog.tools():
        flattener = context.catalog.get_api_for_tool(tool.name).mapper.input_flattener
        for path in _find_secret_fields(tool.schema, flattener):
            yield Finding(tool, f"The argument {path} takes a secret from the model.", values=(path,))


def _find_secret_fields(schema: Schema, flattener: SchemaFlattener) -> Iterator[str]:
    """Yield the path of each field in `schema` that takes a secret, breadth first.

    Each named schema is visited once.
    """
    pending = deque(sorted(schema["properties"].items()))
    visited: set[str] = set()
    for _ in range(_MAX_SCANNED_FIELDS):
        if not pending:
            return
        path, field = pending.popleft()
        flat_schema = flattener.flatten(field)
        has_secret_name = _SECRET_ARGUMENT.search(_to_snake_case(path.rpartition(".")[2]))
        string_schemas = [
            branch
            for branch in flat_schema.non_object_schemas
            if "string" in get_schema_types(branch) and "enum" not in branch
        ]
        if any(has_secret_name or string_schema.get("format") == "password" for string_schema in string_schemas):
            yield path
        if flat_schema.definition_names:
            key = field.get("$ref") or compute_digest(field, 16)
            if key in visited:
                continue
            visited.add(key)
        if flat_schema.fields:
            pending.extend((f"{path}.{name}", member) for name, member in sorted(flat_schema.fields.properties.items()))
            if isinstance(flat_schema.fields.additional_properties, dict):
                pending.append((f"{path}.*", flat_schema.fields.additional_properties))
        pending.extend(
            (f"{path}[]", branch["items"])
            for branch in flat_schema.non_object_schemas
            if isinstance(branch.get("items"), dict)
        )
