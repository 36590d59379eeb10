"""Finds the `select` and `redact` settings that match nothing in the API's responses."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.redact_check import ResponseFields
from openapi_mcp.contract.issues import Issue
from openapi_mcp.executor.expressions import ExpressionError
from openapi_mcp.executor.redaction.fields import contains_field_name, redact_fields
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import ApiResponse, FetchedPage
from openapi_mcp.model.tool import Tool
from openapi_mcp.results.bounded_jmespath import evaluate_with_limits
from openapi_mcp.schema.flatten import SchemaFlattener


class SelectResult(NamedTuple):
    """What a tool's `select` did with one response."""

    has_failed: bool = False
    has_values: bool = False
    missing_fields: frozenset[str] = frozenset()  # names from the expression


async def evaluate_select(response: ApiResponse) -> SelectResult | None:
    expression = response.call.tool.response_transform.select
    if not expression or response.content.kind is not MediaKind.JSON:
        return None
    try:
        evaluation = await evaluate_with_limits(expression, response.content.value, response.size_bytes)
    except ExpressionError:  # its message can quote the response
        return SelectResult(has_failed=True)
    # A filter that no row passes gives an empty list, which is a valid result.
    has_values = _has_values(evaluation.value) or (evaluation.value == [] and not evaluation.missing_fields)
    return SelectResult(has_values=has_values, missing_fields=frozenset(evaluation.missing_fields))


def check_select(tool: Tool, results: Sequence[SelectResult], flattener: SchemaFlattener) -> Iterator[Issue]:
    """Yield the issues of the tool's `select`. `results` are those of its responses that had data."""
    if any(result.has_failed for result in results):
        yield Issue("select-failed", "The selection failed: `select` cannot be evaluated on the response")
    elif results:
        fields = ResponseFields([tool.response.schema], flattener)
        missing_names = sorted(frozenset.intersection(*(result.missing_fields for result in results)))
        unknown_names = [name for name in missing_names if not fields.is_declared(name)]
        if any(result.has_values for result in results):
            for name in unknown_names:
                yield Issue("select-unmatched", f"`select` names `{name}`, which no response has", name)
        else:
            yield Issue("select-unmatched", "`select` matches nothing in any response")


def _has_values(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_values, value.values() if isinstance(value, dict) else value))
    return value is not None


def find_matched_redactions(tool: Tool, pages: Sequence[FetchedPage]) -> frozenset[str]:
    """Return the `redact` entries of `tool` that match something in `pages`."""

    def is_match(entry: str, page: FetchedPage) -> bool:
        if page.content.kind is MediaKind.JSON:
            return bool(redact_fields(page.content.value, [entry]) != page.content.value)
        return page.content.kind is MediaKind.TEXT and contains_field_name(page.content.value, [entry])

    return frozenset(entry for entry in tool.response_transform.redact if any(is_match(entry, page) for page in pages))


class RedactAudit:
    """Tracks each `redact` entry of one API over all tools that its pattern matches."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._names_by_pattern = {
            pattern: {entry.name for entry in api.find_entries(pattern)}
            for pattern, tool_config in api.config.tools.items()
            if tool_config.redact
        }
        self._checked_names: set[str] = set()
        self._matched: set[tuple[str, str]] = set()
        self._first_names: dict[tuple[str, str], str] = {}  # the first tool with data, by pattern and entry

    def record_tool(self, name: str, matched_entries: Collection[str]) -> bool:
        """Record a tool that returned data. Return whether it gets a finding unless a later tool has a match."""
        self._checked_names.add(name)
        for pattern, names in self._names_by_pattern.items():
            for entry in self._api.config.tools[pattern].redact if name in names else ():
                self._first_names.setdefault((pattern, entry), name)
                if entry in matched_entries:
                    self._matched.add((pattern, entry))
        return bool(self._list_unmatched(name))

    def iter_issues(self, name: str) -> Iterator[Issue]:
        """Yield the issues that are reported under the tool `name`. Call it after every tool was recorded."""
        for pattern, entry in self._list_unmatched(name):
            unchecked = [
                other.operation for other in self._api.find_entries(pattern) if other.name not in self._checked_names
            ]
            with self._api.spec.inspect_responses(unchecked) as (schemas, definitions):
                may_match_elsewhere = ResponseFields(schemas, SchemaFlattener(definitions)).is_declared(entry)
            if not may_match_elsewhere:
                message = f"The `redact` entry `{entry}` of `{pattern}` matches nothing in any response"
                yield Issue("redact-unmatched", message, entry)

    def _list_unmatched(self, name: str) -> list[tuple[str, str]]:
        return [key for key, first_name in self._first_names.items() if first_name == name and key not in self._matched]
