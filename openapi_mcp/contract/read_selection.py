"""Decides which reads are safe to call, and applies the `test.arguments` and `test.skip` settings."""

from collections import defaultdict
from collections.abc import Iterator

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.contract.cases import Skip
from openapi_mcp.contract.side_effects import ReadSafety, classify_read
from openapi_mcp.loader.declarations import DeclarationReader
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.patterns import matches_filters
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.media import is_stream
from openapi_mcp.model.operation import READ_METHODS
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.normal_form import bundle_definitions
from openapi_mcp.schema.validation import Validator

_DECLARE_READ = "If it changes nothing, set the tool's `read: true`."
_SKIPS_BY_SAFETY = {
    ReadSafety.ACTION: Skip("side-effect", "Its name, path or description suggests a side effect.", _DECLARE_READ),
    ReadSafety.ACKNOWLEDGEMENT: Skip(
        "side-effect", "Its response is only an acknowledgement, which suggests a side effect.", _DECLARE_READ
    ),
    ReadSafety.UNKNOWN: Skip(
        "side-effect", "Nothing in its name, path or description shows that it only reads.", _DECLARE_READ
    ),
}


class ReadSelection:
    """The reads of a catalog. Raises ConfigError for a `test.arguments` or `test.skip` entry that has no effect."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.entries = [entry for entry in catalog.entries.values() if _is_read_candidate(entry)]
        self._tools = {tool.name: tool for tool in catalog.tools(entry.name for entry in self.entries)}
        settings = catalog.config.test
        self._skipped_names = {entry.name for pattern in settings.skip for entry in self._match("skip", pattern)}
        self.configured_arguments: dict[str, Json] = defaultdict(dict)  # by tool name
        for pattern, arguments in settings.arguments.items():
            self._add_arguments(pattern, arguments)
        self.skips = {entry.name: skip for entry in self.entries if (skip := self._find_skip(entry))}
        self.callable_tools = {name: tool for name, tool in self._tools.items() if name not in self.skips}

    def _match(self, setting: str, pattern: str) -> list[CatalogEntry]:
        """Return the served reads that `pattern` matches. It may match only reads that a filter removes."""
        matches = [entry for entry in self.entries if matches_filters([pattern], (), entry.aliases, entry.operation)]
        if not matches and not any(self._iter_all_reads(pattern)):
            choices = [entry.operation.route if "/" in pattern else entry.name for entry in self.entries]
            choices += [f"tag:{tag}" for entry in self.entries for tag in entry.operation.tags]
            raise ConfigError(f"test.{setting}: {pattern!r} matches no read.{format_suggestion(pattern, choices)}")
        return matches

    def _add_arguments(self, pattern: str, arguments: Json) -> None:
        tools = [self._tools[entry.name] for entry in self._match("arguments", pattern) if entry.name in self._tools]
        for key, value in arguments.items():
            targets = [(tool, name) for tool in tools for name in _iter_argument_names(tool, key)]
            if not targets and not self._has_unserved_input(pattern, key):
                hint = format_suggestion(key, {name for tool in tools for name in tool.schema["properties"]})
                if any(key in tool.pinned for tool in tools):
                    hint = " It is pinned."
                raise ConfigError(f"test.arguments: {pattern!r} matches no read with an argument {key!r}.{hint}")
            for tool, name in targets:
                self.configured_arguments[tool.name][name] = self._validate_argument(pattern, tool, name, value)

    def _has_unserved_input(self, pattern: str, key: str) -> bool:
        """Return whether a read that a filter removes has the parameter `key`, so `--include` keeps a config valid."""
        return any(
            key in DeclarationReader(api.spec).read_examples(entry.operation)
            for api in self._catalog.apis.values()
            for entry in api.find_entries(pattern)
            if _is_read_candidate(entry) and entry.name not in self._tools
        )

    def _iter_all_reads(self, pattern: str) -> Iterator[CatalogEntry]:
        for api in self._catalog.apis.values():
            yield from filter(_is_read_candidate, api.find_entries(pattern))

    def _validate_argument(self, pattern: str, tool: Tool, name: str, value: object) -> object:
        """Return `value` with the coercion that a pin gets, since YAML reads the ID `123` as a number."""
        api = self._catalog.get_api_for_tool(tool.name)
        schema = bundle_definitions({"properties": {name: tool.schema["properties"][name]}}, api.spec.request_schemas)
        validator = Validator(schema, coerce_to_string=True, coerce_arguments=True, show_values=False, lenient=True)
        repaired, issues = validator.repair_and_validate({name: value})
        if issues and api.config.validation == "strict":
            raise ConfigError(f"test.arguments: {pattern!r}: for {tool.name}, {issues[0]}")
        return repaired.get(name, value)

    def _find_skip(self, entry: CatalogEntry) -> Skip | None:
        if entry.name in self._skipped_names:
            return Skip("configured", "`test.skip` matches it.", "Remove its pattern from `test.skip`.")
        if not entry.read:
            return Skip("destructive", "Its name or summary suggests that it destroys data.", _DECLARE_READ)
        if not entry.is_trusted_read:
            fix = "Set `post_reads: true`, or the tool's `read: true`."
            return Skip("inferred-read", "It is a POST that is only inferred to be a read.", fix)
        if entry.name not in self._tools:
            return Skip(
                "invalid-operation", "The operation does not compile.", "Run `openapi-mcp check` for the cause."
            )
        tool = self._tools[entry.name]
        if skip := _SKIPS_BY_SAFETY.get(classify_read(entry, tool, self._catalog.get_api_for_tool(tool.name))):
            return skip
        media_types = tool.response.media_types
        if media_types and all(map(is_stream, media_types)):
            return Skip("stream", "Its response is a stream, which may never end.", "Call it in `test.scripts`.")
        return None


def _is_read_candidate(entry: CatalogEntry) -> bool:
    """Return whether `entry` is a read, or a GET that only inference makes a write."""
    is_declared_write = entry.config.read is False or entry.config.destructive or entry.operation.hints.read is False
    return entry.read or (entry.operation.method in READ_METHODS and not is_declared_write)


def _iter_argument_names(tool: Tool, key: str) -> Iterator[str]:
    """Yield the arguments of `tool` that have the name `key`, in the tool's schema or in the request."""
    for name in tool.schema["properties"]:
        binding = tool.request_template.parameters.get(name)
        if key == name or (binding is not None and key == binding.name):
            yield name
