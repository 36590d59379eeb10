"""Attributes findings that have only a location in the spec to the tools defined there."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import format_names
from openapi_mcp.model.json_values import to_pointer
from openapi_mcp.model.problem import Problem, SourceLocation

# The fields of a path item that apply to each of its operations.
_SHARED_FIELDS = ("parameters", "servers", "summary", "description")

type _ToolIndex = dict[tuple[str, str], set[str]]  # tool names, by file and JSON pointer


def attribute_to_tools(catalog: Catalog, problems: Iterable[Problem]) -> list[Problem]:
    """Return `problems`, with `tool` set for each one that is inside an operation or its path item.

    `route` is unchanged, because baselines and `check.ignore` depend on it.
    """
    subtrees: _ToolIndex = defaultdict(set)
    path_items: _ToolIndex = defaultdict(set)
    for tool in catalog.get_callable_tools():
        operation = catalog.get_entry(tool.name).operation
        file, pointer = operation.source.file, operation.source.pointer
        subtrees[file, pointer].add(tool.name)
        root_file = catalog.get_api_for_tool(tool.name).spec.document_set.root.source.file
        locations = {(root_file, to_pointer(("paths", operation.path)))}
        parent, _, key = pointer.rpartition("/")
        if key.upper() == operation.method:  # otherwise the operation is the target of a `$ref`
            locations.add((file, parent.removesuffix("/additionalOperations")))
        for item_file, item_pointer in locations:
            path_items[item_file, item_pointer].add(tool.name)
            for field in _SHARED_FIELDS:
                subtrees[item_file, f"{item_pointer}/{field}"].add(tool.name)
    return [_set_tool(problem, _find_tools(problem.source, subtrees, path_items)) for problem in problems]


def _find_tools(source: SourceLocation, subtrees: _ToolIndex, path_items: _ToolIndex) -> list[str]:
    tokens = source.pointer.split("/")
    for end in range(len(tokens), 0, -1):
        if names := subtrees.get((source.file, "/".join(tokens[:end]))):
            return sorted(names)
    return sorted(path_items.get((source.file, source.pointer), ()))


def _set_tool(problem: Problem, names: list[str]) -> Problem:
    if problem.tool or problem.route or not names:  # a problem with only `route` is about a skipped operation
        return problem
    first, *others = names
    suffix = f" This also applies to {format_names(others)}." if others else ""
    return replace(problem, tool=first, message=problem.message + suffix)
