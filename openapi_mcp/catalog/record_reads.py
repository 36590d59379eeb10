"""Finds the record read of each write, and builds the write's `RecordPolicy`."""

import re
from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace

from openapi_mcp.catalog.name_index import NameIndex
from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.loader.spec import Spec
from openapi_mcp.mapper.input_schema import COMPACT_BUDGET
from openapi_mcp.mapper.names import split_words
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.record_shape import (
    can_return_json,
    has_field_body,
    has_json_patch_body,
    replaces_record,
    returns_list,
)
from openapi_mcp.mapper.tools import ToolMapper
from openapi_mcp.model.errors import ConfigError, SpecError, format_suggestion
from openapi_mcp.model.operation import Operation, ParameterLocation
from openapi_mcp.model.tool import RecordPolicy, Tool

_UPDATE_METHODS = ("PUT", "PATCH")
_PATH_VARIABLE = re.compile(r"\{((?:[^{}]|\{[^{}]*\})*)\}|(?<=/):\w+")
_ID_WORDS = frozenset({"id", "ids", "uuid", "guid"})
# Words in the name of a parameter that changes the response, not which record it has, as `fields` and `If-Match` do.
_RESPONSE_OPTION_WORDS = frozenset(
    "fields select include exclude expand embed view mask projection format alt callback prefer range if".split()
)
_ACTION_SUFFIX = re.compile(r"(?<=\{\})(/actions)?[/:][^/{}]+$")  # `/void`, `/actions/void` or `:void` after an ID


class RecordReads:
    """The record reads of one API. `entries` includes hidden and filtered-out operations."""

    def __init__(self, config: ApiConfig, spec: Spec, mapper: ToolMapper, entries: list[CatalogEntry]) -> None:
        self._config = config
        self._spec = spec
        self._mapper = mapper
        self._entries = entries
        self._compiled_reads: dict[str, Tool] = {}  # by route

    def find_entry(self, write: CatalogEntry) -> CatalogEntry | None:
        """Return the read that `read_with` names, or else the GET on the path of `write`. It compiles nothing."""
        if write.read or _is_raw(write):
            return None
        if write.config.read_with:
            return self._get_configured_entry(write)
        return self._find_get(normalize_path(write.operation.path), write)

    def get_read(self, write: CatalogEntry) -> Tool | None:
        """Return the compiled record read of `write`, or else the read of the record that it is an action on."""
        entry = self.find_entry(write) or self._find_parent_entry(write)
        if entry is None:
            return None
        route = entry.operation.route
        if route not in self._compiled_reads:
            try:
                operation = self._spec.build_operation(entry.operation, force_auth=bool(entry.config.authenticate))
                read = self._mapper.build_tool(entry, operation, COMPACT_BUDGET)
                self._mapper.verify_input_schemas(read)
            except (SpecError, ConfigError, RecursionError) as error:
                if write.config.read_with:
                    raise ConfigError(f"read_with: for {write.name}, {entry.name} does not compile: {error}") from None
                return None
            self._compiled_reads[route] = read
        return self._compiled_reads[route]

    def build_policy(self, entry: CatalogEntry, write: Tool, operation: Operation) -> RecordPolicy:
        """Return the policy of `write`. Raises ConfigError if its `read_with` or `put` cannot be applied."""
        if _is_raw(entry):
            return RecordPolicy(is_raw=True)
        method, config = entry.operation.method, entry.config
        flattener = self._mapper.input_flattener
        is_update = has_update_route(entry) and (
            has_field_body(write, flattener) or has_json_patch_body(write, flattener)
        )
        read = self.get_read(entry)
        if read and not self._validate_read(entry, write, read):
            read = None
        policy = RecordPolicy(read.name, read_arguments=_map_read_arguments(write, read)) if read else RecordPolicy()
        if not (read and is_update and self.find_entry(entry)):
            if is_update and method == "PUT" and config.put == "replace":
                raise ConfigError(
                    f"put: `replace` needs a record read, and {entry.name} has none. Name one with `read_with`."
                )
            return policy
        return replace(
            policy,
            checks_conflicts=self._config.check_conflicts if config.check_conflicts is None else config.check_conflicts,
            keeps_omitted_fields=method == "PUT" and self._replaces_record(entry, operation, read),
        )

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self._entries)

    @cached_property
    def _entries_by_route(self) -> dict[tuple[str, str], list[CatalogEntry]]:
        """The entries by method and normalized path."""
        index = defaultdict(list)
        for entry in self._entries:
            index[entry.operation.method, normalize_path(entry.operation.path)].append(entry)
        return dict(index)

    def _find_get(self, normalized_path: str, write: CatalogEntry) -> CatalogEntry | None:
        """Return the read at `normalized_path`. Among several, only one with the path of `write` is unambiguous."""
        entries = self._entries_by_route.get(("GET", normalized_path), [])
        if len(entries) > 1:
            entries = [entry for entry in entries if entry.operation.path == write.operation.path]
        return entries[0] if entries and entries[0].read else None

    def _find_parent_entry(self, write: CatalogEntry) -> CatalogEntry | None:
        path = normalize_path(write.operation.path)
        if write.read or _is_raw(write) or self._has_item_route(path):
            return None
        parent_path, suffix_count = _ACTION_SUFFIX.subn("", path)
        return self._find_get(parent_path, write) if suffix_count else None

    def _has_item_route(self, normalized_path: str) -> bool:
        """Return whether `normalized_path` is a collection, as `/items` is if the API has `/items/{id}`."""
        methods = ("GET", "DELETE", *_UPDATE_METHODS)
        return any((method, f"{normalized_path}/{{}}") in self._entries_by_route for method in methods)

    def _get_configured_entry(self, write: CatalogEntry) -> CatalogEntry:
        name = write.config.read_with
        matches = [entry for entry in self._entries if entry.name == name]
        matches = matches or list(filter(None, [self._name_index.find_entry(name)]))
        if matches and matches[0].read:
            return matches[0]
        reason = f"{name} is not a read" if matches else f"the API has no tool {name!r}"
        hint = format_suggestion(name, [entry.name for entry in self._entries if entry.read])
        raise ConfigError(f"read_with: for {write.name}, {reason}.{hint}")

    def _validate_read(self, entry: CatalogEntry, write: Tool, read: Tool) -> bool:
        """Return whether `read` returns the record of `write`. Raises ConfigError if a configured read cannot."""
        argument_names = _map_read_arguments(write, read)
        missing_names = [name for name in read.schema.get("required", ()) if name not in argument_names]
        # If only the read has a pin, it would return another record than the one that the write changes.
        missing_names += [
            name
            for name in list_path_arguments(read)
            if name in read.pinned
            and name in argument_names
            and write.pinned.get(argument_names[name]) != read.pinned[name]
        ]
        if not entry.config.read_with:
            return not missing_names and can_return_json(read) and not self._is_collection(write, read)
        if missing_names:
            hint = format_suggestion(missing_names[0], write.schema["properties"])
            raise ConfigError(
                f"read_with: {read.name} needs the argument {missing_names[0]!r}, which {write.name} cannot supply."
                f"{hint} Name another read, or give both tools the same `pin`."
            )
        return True

    def _is_collection(self, write: Tool, read: Tool) -> bool:
        path = normalize_path(read.request_template.path)
        method = write.request_template.method
        if returns_list(read, self._mapper.output_flattener):
            return True
        if path.endswith("{}"):
            return False
        if method == "POST" or _has_unsupplied_id(write, read):
            return True
        is_undeclared = not self._mapper.output_flattener.flatten(read.response.schema).fields
        if method in _UPDATE_METHODS:
            return is_undeclared and self._has_item_route(path)
        return self._has_item_route(path) or (is_undeclared and path.endswith("s"))

    def _replaces_record(self, entry: CatalogEntry, operation: Operation, read: Tool) -> bool:
        if entry.config.put or operation.body is None:
            return entry.config.put == "replace"
        flatteners = self._mapper.input_flattener, self._mapper.output_flattener
        return replaces_record(
            flatteners[0].flatten(operation.body.schema),
            flatteners[1].flatten(read.response.schema),
            flatteners,
            has_patch=("PATCH", normalize_path(entry.operation.path)) in self._entries_by_route,
        )


def has_update_route(entry: CatalogEntry) -> bool:
    """Return whether `entry` is a PUT, a PATCH, or a POST to the path of a record, as in `POST /customers/{id}`."""
    method = entry.operation.method
    return method in _UPDATE_METHODS or (method == "POST" and normalize_path(entry.operation.path).endswith("/{}"))


def _has_unsupplied_id(write: Tool, read: Tool) -> bool:
    """Return whether `read` selects its record by an optional ID in the query, for which `write` has no parameter."""
    supplied_names = {*_map_read_arguments(write, read), *read.pinned}
    return any(
        binding.location is ParameterLocation.QUERY and not _ID_WORDS.isdisjoint(split_words(binding.name)[-1:])
        for name, binding in read.request_template.parameters.items()
        if name not in supplied_names
    )


def _is_raw(entry: CatalogEntry) -> bool:
    return entry.config.put == "raw" and entry.operation.method == "PUT"


def normalize_path(path: str) -> str:
    """Return `path` without variable names and trailing slash."""
    return _PATH_VARIABLE.sub("{}", path).rstrip("/")


def list_path_arguments(tool: Tool) -> list[str]:
    """Return the names of the path arguments of `tool`, in path order."""
    template = tool.request_template
    names = {
        binding.name: name
        for name, binding in template.parameters.items()
        if binding.location is ParameterLocation.PATH
    }
    return [names[variable] for variable in _PATH_VARIABLE.findall(template.path) if variable in names]


def _map_read_arguments(write: Tool, read: Tool) -> dict[str, str]:
    """Map each argument of `read` that `write` can supply to the name of the write's argument.

    Path arguments match by position if the read's path is a prefix of the write's. All others match by name.
    A body field supplies only a required argument, because an optional one of the same name is usually a filter.
    """
    write_names = {*write.schema["properties"], *write.pinned}
    required_names = read.schema.get("required", ())
    names = {name: name for name in required_names if name in write_names}
    write_parameters = {binding.name: name for name, binding in write.request_template.parameters.items()}
    for name, binding in read.request_template.parameters.items():
        is_optional = name not in required_names and binding.location is not ParameterLocation.PATH
        is_response_option = is_optional and not _RESPONSE_OPTION_WORDS.isdisjoint(split_words(binding.name))
        if binding.name in write_parameters and not is_response_option:
            names[name] = write_parameters[binding.name]
    if normalize_path(write.request_template.path).startswith(normalize_path(read.request_template.path)):
        names |= zip(list_path_arguments(read), list_path_arguments(write), strict=False)
    return names
