"""Compiles a config to its tools. Every command uses this compiler."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from openapi_mcp.catalog.api import Api, is_included
from openapi_mcp.catalog.name_index import NameIndex
from openapi_mcp.catalog.redact_check import ResponseFields
from openapi_mcp.catalog.saved_scripts import CompiledSavedScript, compile_saved_script, to_identifier
from openapi_mcp.config.load import ConfigSources, find_variable_pins, read_file_settings
from openapi_mcp.config.settings import Config, Credential, SavedScript
from openapi_mcp.documents.lines import find_lines
from openapi_mcp.documents.parse import pause_gc
from openapi_mcp.loader.node import Document
from openapi_mcp.mapper.input_schema import COMPACT_BUDGET, FULL_BUDGET
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.tools import apply_record_policy
from openapi_mcp.model.errors import ConfigError, SpecError, format_suggestion
from openapi_mcp.model.json_values import to_bytes
from openapi_mcp.model.operation import ParameterLocation
from openapi_mcp.model.problem import Problem, SourceLocation
from openapi_mcp.model.tool import BUILTIN_TOOL_NAMES, Tool
from openapi_mcp.model.urls import is_url
from openapi_mcp.schema.flatten import SchemaFlattener

MAX_DIRECT_TOOLS = 100
MAX_DIRECT_BYTES = 120_000


class Catalog:
    """The tools of a config. Operations are named and filtered eagerly, and compiled on first use."""

    def __init__(self, config: Config, spec_text: str | None, sources: ConfigSources) -> None:
        self.config = config
        self.sources = sources
        self.raw_config = read_file_settings(sources)
        self.config_directory = (sources.file.parent if sources.file else Path()).absolute()
        self.private_pins = find_variable_pins(self.raw_config)
        # By (config key, pattern). An input to `diff` records these errors instead of raising them.
        self.unmatched_patterns: dict[tuple[str, str], ConfigError] = {}
        # The API key, tool pattern and entry of each `redact` entry that can match only an undeclared field.
        self.undeclared_redactions: list[tuple[str, str, str]] = []
        self._is_diff_input = sources.is_compared
        with pause_gc():
            self.apis = {key: Api(key, config, spec_text, sources) for key in config.apis}
            for api in self.apis.values():
                api.index_operations(config, self.apis.values())
        served_entries = [entry for api in self.apis.values() for entry in api.entries]
        served_entries.sort(key=lambda entry: entry.name)
        self.entries = {entry.name: entry for entry in served_entries}
        self.name_index = NameIndex([entry for api in self.apis.values() for entry in api.all_entries])
        self.name_index.check_aliases([*BUILTIN_TOOL_NAMES, *config.saved_scripts])
        self.compile_errors: dict[str, Problem] = {}
        self._api_by_tool = {entry.name: api for api in self.apis.values() for entry in api.entries}
        self.hidden_entries: dict[str, CatalogEntry] = {}  # the operations that only saved scripts call
        self.saved_scripts: dict[str, CompiledSavedScript] = {}
        self.script_errors: dict[str, str] = {}  # by script name: why the script was skipped
        self.missing_operations: dict[str, str] = {}  # by script name: the unavailable operation
        for name, script in config.saved_scripts.items():
            self._add_saved_script(name, script)
        _check_unique_names([*(entry.name for entry in served_entries), *self.hidden_entries, *config.saved_scripts])
        self._tools: dict[str, Tool] = {}
        self.budget = COMPACT_BUDGET if len(served_entries) > MAX_DIRECT_TOOLS else FULL_BUDGET
        self._check_patterns()
        for api in self.apis.values():
            self._check_tool_overrides(api)

    def _add_saved_script(self, name: str, script: SavedScript) -> None:
        """Compile and add `script`. It can call hidden operations, but not those that a filter removes."""
        operations_by_name = {entry.name: (api, entry) for api in self.apis.values() for entry in api.all_entries}
        operations = {}
        for operation in script.operations:
            api, entry = operations_by_name.get(self.resolve_name(operation)) or (None, None)
            if api and entry and is_included(entry, api.config):
                operations[entry.name] = entry
            elif not (api and entry):
                self.script_errors[name] = (
                    f"There is no operation {operation!r}.{format_suggestion(operation, operations_by_name)}"
                )
                self.missing_operations[name] = operation
            elif entry.is_trusted_read or not api.config.read_only:
                self.script_errors[name] = (
                    f"`include` or `exclude` removes {operation}. To make it available only to scripts, use `hide`."
                )
                self.missing_operations[name] = operation
        compiled_script = compile_saved_script(name, script, operations)
        if operations.keys() == set(map(self.resolve_name, script.operations)):
            self.saved_scripts[name] = compiled_script
            self.hidden_entries |= {operation: entry for operation, entry in operations.items() if entry.hidden}
            self._api_by_tool |= {operation: operations_by_name[operation][0] for operation in operations}

    def resolve_name(self, name: str) -> str:
        """Return the listed name of the operation that has the name or alias `name`, or else `name` itself."""
        entry = None if name in self.entries else self.name_index.find_entry(name)
        return entry.name if entry else name

    def resolve_script_name(self, name: str, operation_names: Collection[str]) -> str:
        """Resolve `name` for a script that can call `operation_names`. It may be the identifier form of a name."""
        if name in operation_names:
            return name
        if listed_name := next((other for other in operation_names if to_identifier(other) == name), None):
            return listed_name
        entry = self.name_index.find_entry_for_script(name)
        return entry.name if entry else name

    def list_former_names(self, entry: CatalogEntry) -> list[str]:
        """Return the former names of `entry` that still call it."""
        names = set(entry.names.former_names) - {entry.name, *BUILTIN_TOOL_NAMES, *self.saved_scripts}
        return sorted(name for name in names if self.resolve_name(name) == entry.name)

    def can_call(self, entry: CatalogEntry) -> bool:
        """Return whether a model or a saved script can call `entry`."""
        return entry is self.entries.get(entry.name) or entry is self.hidden_entries.get(entry.name)

    def get_entry(self, name: str) -> CatalogEntry:
        return self.entries.get(name) or self.hidden_entries[name]

    @property
    def title(self) -> str:
        return self.config.name or " + ".join(api.title for api in self.apis.values())

    def get_api_for_tool(self, name: str) -> Api:
        return self._api_by_tool[name]

    def get_tool(self, name: str, *, verify: bool = True) -> Tool | None:
        """Return the compiled tool, or None if compilation fails, with the cause in `compile_errors`.

        `verify` builds every input schema that the tool references, which can be most of the spec.
        """
        if name not in self._tools and name not in self.compile_errors:
            api = self._api_by_tool[name]
            entry = self.get_entry(name)
            try:
                operation = api.spec.build_operation(entry.operation, force_auth=bool(entry.config.authenticate))
                tool = api.mapper.build_tool(entry, operation, self.budget)
                if not tool.read:
                    tool = apply_record_policy(tool, api.record_reads.build_policy(entry, tool, operation))
                if not verify:
                    return tool
                api.mapper.verify_input_schemas(tool)
                self._tools[name] = tool
            except SpecError as error:
                self.compile_errors[name] = error.problem.with_skipped_route(entry.operation.route)
            except ConfigError:
                raise
            except Exception as error:  # a failure in one operation must not affect the others
                problem = _to_spec_error(error, entry).problem
                self.compile_errors[name] = problem.with_skipped_route(entry.operation.route)
        return self._tools.get(name)

    def get_record_read(self, tool: Tool) -> Tool | None:
        """Return the compiled record read of the write `tool`, even if it is hidden or removed by a filter."""
        if not tool.record_policy.read_tool:
            return None
        return self._api_by_tool[tool.name].record_reads.get_read(self.get_entry(tool.name))

    def tools(self, names: Iterable[str] | None = None) -> list[Tool]:
        """Return the compiled tools for `names` (default: all served operations), omitting those that fail."""
        if names is None:
            names = self.entries
        with pause_gc():
            return [tool for name in names if (tool := self.get_tool(name))]

    def get_callable_tools(self) -> list[Tool]:
        """Return the served tools plus the hidden operations that saved scripts call."""
        return self.tools([*self.entries, *sorted(self.hidden_entries)])

    @cached_property
    def is_search_mode(self) -> bool:
        """Whether the model finds operations with the search tool, instead of in the tool list."""
        if self.config.mode != "auto":
            return self.config.mode == "search"
        if len(self.entries) > MAX_DIRECT_TOOLS:
            return True
        return len(to_bytes([tool.to_mcp_definition() for tool in self.tools()])) > MAX_DIRECT_BYTES

    def allows_scripts(self, *, over_stdio: bool) -> bool:
        """Return whether the script tools are enabled.

        `scripts: auto` enables them only in search mode over stdio. Otherwise a script could bypass a host's per-tool
        permissions or use other users' credentials.
        """
        return self.config.scripts == "on" or (self.config.scripts == "auto" and over_stdio and self.is_search_mode)

    def problems(self) -> list[Problem]:
        """Return the problems found so far. Call `tools` first to find all of them."""
        problems = list(self.compile_errors.values())
        for api in self.apis.values():
            problems.extend(api.spec.document_set.problems)
        return problems

    def add_line_numbers(self, problems: Iterable[Problem]) -> list[Problem]:
        """Return `problems` with the line number set in each source location."""
        problems = list(problems)
        documents = self._index_documents_by_file()
        pointers_by_file: dict[str, set[str]] = defaultdict(set)
        for problem in problems:
            source = problem.source
            if not source.line and source.file in documents:
                pointers_by_file[source.file].add(source.pointer)
        sources_with_line = {}
        for file, pointers in pointers_by_file.items():
            for pointer, line in find_lines(documents[file].text, pointers).items():
                sources_with_line[SourceLocation(file, pointer)] = SourceLocation(file, pointer, line)
        return [replace(problem, source=sources_with_line.get(problem.source, problem.source)) for problem in problems]

    def list_input_files(self) -> list[Path]:
        """Return the local files that the config refers to: specs, overlays, scripts, TLS files and secrets."""
        documents = [
            document.file for document in self._index_documents_by_file().values() if not is_url(document.file)
        ]
        scripts = [script.file for script in self.config.saved_scripts.values() if script.file]
        secrets = [name for api in self.config.apis.values() for name in (api.tls.ca, api.tls.cert, api.tls.key)]
        for api in self.config.apis.values():
            for credential in (api.auth, *api.schemes.values()):
                if isinstance(credential, Credential):
                    secrets += [credential.file, credential.oauth.private_key if credential.oauth else ""]
        return [Path(name) for name in (*documents, *scripts, *secrets) if name]

    def _index_documents_by_file(self) -> dict[str, Document]:
        documents = {}
        for api in self.apis.values():
            document_set = api.spec.document_set
            for document in (*document_set.documents.values(), *document_set.overlays):
                documents[document.file] = document
        return documents

    def _check_patterns(self) -> None:
        """Check that each pattern matches. One API with a match is enough, because a CLI filter applies to all."""
        apis_by_pattern: dict[tuple[str, str], list[Api]] = defaultdict(list)
        for api in self.apis.values():
            patterns_by_key = {
                "include": api.config.include,
                "exclude": api.config.exclude,
                f"apis.{api.key}.tools": tuple(api.config.tools),
            }
            for config_key, patterns in patterns_by_key.items():
                for pattern in patterns:
                    apis_by_pattern[config_key, pattern].append(api)
        for (config_key, pattern), apis in apis_by_pattern.items():
            self.require_match(config_key, pattern, apis)

    def require_match(self, config_key: str, pattern: str, apis: Iterable[Api]) -> None:
        if not any(next(api.find_entries(pattern), None) for api in apis):
            entries = [entry for api in apis for entry in api.all_entries]
            self._report_unmatched_pattern(
                config_key, pattern, f"matches no operation.{_suggest_pattern(pattern, entries)}"
            )

    def _report_unmatched_pattern(self, config_key: str, pattern: str, message: str) -> None:
        self.unmatched_patterns[config_key, pattern] = error = ConfigError(f"{config_key}: {pattern!r} {message}")
        if not self._is_diff_input:
            raise error

    def _check_tool_overrides(self, api: Api) -> None:
        for pattern, tool_config in api.config.tools.items():
            served_entries = [entry for entry in api.find_entries(pattern) if self.can_call(entry)]
            if not served_entries:
                continue
            names = [entry.name for entry in served_entries]
            if tool_config.resource:
                _check_resources(pattern, served_entries)
            if tool_config.paging or tool_config.read_with or tool_config.put == "replace":
                self.tools(names)  # compiling validates these, so an invalid setting fails at startup
            for argument in (*tool_config.pin, *tool_config.multi_segment):
                self._require_argument(pattern, argument, names)
            if tool_config.redact:
                self._check_redact(api, pattern, tool_config.redact)

    def _check_redact(self, api: Api, pattern: str, entries: Iterable[str]) -> None:
        """Check `entries` against every operation that `pattern` matches, including those that a filter removes."""
        operation_summaries = [catalog_entry.operation for catalog_entry in api.find_entries(pattern)]
        with pause_gc(), api.spec.inspect_responses(operation_summaries) as (schemas, definitions):
            fields = ResponseFields(schemas, SchemaFlattener(definitions))
            errors = {entry: fields.find_error(entry) for entry in entries if not fields.is_declared(entry)}
        for entry, error in errors.items():
            if error:
                self._report_unmatched_pattern(f"apis.{api.key}.tools.{pattern}.redact", entry, error)
            else:
                self.undeclared_redactions.append((api.key, pattern, entry))

    def _require_argument(self, pattern: str, argument: str, names: list[str]) -> None:
        """Check that a tool in `names` has `argument`. A misspelt pin would let the model set the real argument."""
        argument_names: set[str] = set()
        for name in names:
            if tool := self.get_tool(name):
                argument_names |= _get_argument_names(tool)
            if argument in argument_names or argument.lower() in argument_names:
                return
        hint = format_suggestion(argument, argument_names)
        self._report_unmatched_pattern("tools", pattern, f"matches no tool with an argument {argument!r}.{hint}")


def _to_spec_error(error: Exception, entry: CatalogEntry) -> SpecError:
    if isinstance(error, RecursionError):
        return SpecError("limit", entry.operation.source, "The operation's schemas are nested too deeply.")
    message = f"Compiling the operation raised {error!r}."
    return SpecError(
        "bad-operation",
        entry.operation.source,
        message,
        "If the operation is valid, report this as a bug.",
        reason="internal-error",
        values=(type(error).__name__,),
    )


def _check_unique_names(names: list[str]) -> None:
    counts = Counter([*BUILTIN_TOOL_NAMES, *names])
    duplicates = [name for name, count in counts.items() if count > 1]
    if duplicates:
        raise ConfigError(f"More than one tool would be named {duplicates[0]}. Change a `name` or a `prefix`.")


def _check_resources(pattern: str, entries: list[CatalogEntry]) -> None:
    for entry in entries:
        if entry.operation.method != "GET" or not entry.read:
            raise ConfigError(f"tools: {pattern!r}: only a GET can be a resource, and {entry.name} is not one.")


def _suggest_pattern(pattern: str, entries: list[CatalogEntry]) -> str:
    tags = {f"tag:{tag}" for entry in entries for tag in entry.operation.tags}
    if f"tag:{pattern}" in tags:
        return f" Did you mean tag:{pattern}?"
    operations = {entry.operation.route if "/" in pattern else entry.name for entry in entries}
    return format_suggestion(pattern, operations | tags)


def _get_argument_names(tool: Tool) -> set[str]:
    """Return the argument names that the config can use: those in the tool's schema and in the HTTP request."""
    names = {*tool.schema["properties"], *tool.pinned}
    for binding in tool.request_template.parameters.values():
        names.add(binding.name.lower() if binding.location == ParameterLocation.HEADER else binding.name)
    if tool.request_template.body:
        names.update(tool.request_template.body.renamed.values())
    return names
