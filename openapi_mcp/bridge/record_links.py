"""Finds, for each tool of an API, the conflict-checked records that its calls return or change."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.record_reads import has_update_route, list_path_arguments, normalize_path
from openapi_mcp.executor.writes.links import LinkRole, RecordLink, RecordSource
from openapi_mcp.executor.writes.record_read import is_per_request_header, list_record_arguments
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.model.operation import ParameterLocation
from openapi_mcp.model.tool import Tool


class RecordLinker:
    """Compiles only the tools on the paths that are called, and caches the result."""

    def __init__(self, catalog: Catalog, api: Api) -> None:
        self._catalog = catalog
        self._api = api
        self._links: dict[tuple[str, bool], tuple[RecordLink, ...]] = {}
        self._sources: dict[str, RecordSource | None] = {}

    def get_links(self, tool: Tool) -> tuple[RecordLink, ...]:
        key = (tool.name, tool.read)  # arguments can turn a read into a write
        if key not in self._links:
            self._links[key] = tuple(self._iter_read_links(tool) if tool.read else self._iter_write_links(tool))
        return self._links[key]

    def _iter_read_links(self, tool: Tool) -> Iterator[RecordLink]:
        if source := self._get_source(tool.name):
            yield RecordLink(source, LinkRole.READ, {name: name for name in source.key_names})
        elif tool.request_template.method == "GET":
            yield from self._iter_parent_links(tool, LinkRole.LIST)

    def _iter_write_links(self, tool: Tool) -> Iterator[RecordLink]:
        own_source = self._get_source(tool.record_policy.read_tool)
        path = _to_resource_path(tool.request_template.path)
        if own_source:
            read_path = _to_resource_path(own_source.read.request_template.path)
            is_action = path.startswith(read_path) and not tool.record_policy.checks_conflicts
            subpath = path.removeprefix(read_path).lstrip("/:") if is_action else ""
            role = LinkRole.SUBRESOURCE if subpath else LinkRole.WRITE
            yield RecordLink(own_source, role, list_record_arguments(tool, own_source.read), subpath)
        segments = path.split("/")
        for length in range(2, len(segments) + 1):
            source = self._find_source_at("/".join(segments[:length]))
            if source and source is not own_source:
                subpath = "/".join(segments[length:])
                role = LinkRole.SUBRESOURCE if subpath else LinkRole.WRITE
                yield RecordLink(source, role, _map_arguments(source.read, tool), subpath)
        if tool.request_template.method == "POST":
            yield from self._iter_parent_links(tool, LinkRole.CREATE)

    def _iter_parent_links(self, tool: Tool, role: LinkRole) -> Iterator[RecordLink]:
        source = self._find_source_at(f"{_to_resource_path(tool.request_template.path)}/{{}}")
        if source and source.id_name:
            yield RecordLink(source, role, _map_arguments(source.read, tool))

    @cached_property
    def _updates_by_read(self) -> dict[str, list[CatalogEntry]]:
        updates = defaultdict(list)
        for entry in self._iter_callable_entries():
            if has_update_route(entry) and (read := self._api.record_reads.find_entry(entry)):
                updates[read.name].append(entry)
        return dict(updates)

    @cached_property
    def _get_names_by_path(self) -> dict[str, str]:
        entries = (entry for entry in self._api.all_entries if entry.operation.method == "GET")
        return {_to_resource_path(entry.operation.path): entry.name for entry in entries}

    def _iter_callable_entries(self) -> Iterator[CatalogEntry]:
        return (entry for entry in self._api.all_entries if self._is_callable(entry.name))

    def _is_callable(self, name: str) -> bool:
        return name in self._catalog.entries or name in self._catalog.hidden_entries

    def _find_source_at(self, normalized_path: str) -> RecordSource | None:
        if not self._updates_by_read:
            return None
        return self._get_source(self._get_names_by_path.get(normalized_path, ""))

    def _get_source(self, read_name: str) -> RecordSource | None:
        if read_name not in self._sources:
            self._sources[read_name] = self._build_source(read_name)
        return self._sources[read_name]

    def _build_source(self, read_name: str) -> RecordSource | None:
        tools = self._catalog.tools(entry.name for entry in self._updates_by_read.get(read_name, ()))
        writes = [tool for tool in tools if tool.record_policy.checks_conflicts]
        read = self._catalog.get_record_read(writes[0]) if writes else None
        if read is None:
            return None
        key_names = tuple(sorted({name for write in writes for name in list_record_arguments(write, read)}))
        path = _to_resource_path(read.request_template.path)
        path_names = list_path_arguments(read)
        if not (path.endswith("/{}") and path_names):
            return RecordSource(read, key_names)
        list_name = self._get_names_by_path.get(path.removesuffix("/{}"), "")
        list_tool = self._catalog.get_tool(list_name) if self._is_callable(list_name) else None
        list_names = _map_arguments(read, list_tool) if list_tool else {}
        return RecordSource(read, key_names, tuple(name for name in key_names if name in list_names), path_names[-1])


def _to_resource_path(path: str) -> str:
    """Return the normalized `path` without a format suffix, so that `/items.json` is the parent of `/items/{}`."""
    return normalize_path(path).removesuffix(".json")


def _map_arguments(read: Tool, tool: Tool) -> dict[str, str]:
    """Map the parameters of `read` to those of `tool`: by position in the path, and elsewhere by wire name."""
    tool_names = {(binding.location, binding.name): name for name, binding in tool.request_template.parameters.items()}
    names = {
        name: tool_names[binding.location, binding.name]
        for name, binding in read.request_template.parameters.items()
        if binding.location is not ParameterLocation.PATH
        and (binding.location, binding.name) in tool_names
        and not is_per_request_header(read, name)
    }
    return names | dict(zip(list_path_arguments(read), list_path_arguments(tool), strict=False))
