"""Searches a catalog, and formats each hit as one line that is enough for a model to make the call."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from threading import Lock
from typing import NamedTuple

from openapi_mcp.bridge.access import ToolFilter
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.documents.parse import pause_gc
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.tools import render_full_description
from openapi_mcp.model.json_values import Schema, as_text
from openapi_mcp.model.operation import READ_METHODS
from openapi_mcp.model.text import clean_text, join_sentences, truncate_text
from openapi_mcp.model.tool import RESERVED_ARGUMENTS, Tool
from openapi_mcp.search.document import SearchDocument
from openapi_mcp.search.id_sources import IdSourceIndex
from openapi_mcp.search.index import SearchIndex
from openapi_mcp.search.semantic import EmbeddingIndex, resolve_model_name

_MAX_QUERY_CHARS = 1000
# Limits on a formatted hit and its parts.
_MAX_LINE_CHARS = 480
_MAX_SUMMARY_CHARS = 110
_DESCRIPTION_SAMPLE_CHARS = 600  # the prefix of the description that is read when there is no summary
_MAX_CHOICES_CHARS = 60
_MIN_REQUIRED_LIST_CHARS = 60  # required arguments are shown even if the line is full
_MIN_OPTIONAL_LIST_CHARS = 30  # optional arguments are omitted unless more than this remains
_MAX_OPTIONAL_LIST_CHARS = 160


class SearchHit(NamedTuple):
    entry: CatalogEntry
    tool: Tool
    id_sources: dict[str, CatalogEntry]  # argument name -> the operation that returns its value

    def __str__(self) -> str:
        properties = self.tool.input_schema["properties"]
        required = self.tool.input_schema.get("required", [])
        optional = [name for name in properties if name not in required and name not in RESERVED_ARGUMENTS]
        line = _format_headline(self.entry)
        if required:
            arguments = ", ".join(self._format_argument(name, properties[name]) for name in required)
            max_chars = max(_count_remaining_chars(line), _MIN_REQUIRED_LIST_CHARS)
            line = join_sentences(line, truncate_text(f"Required: {arguments}.", max_chars))
        max_chars = min(_count_remaining_chars(line), _MAX_OPTIONAL_LIST_CHARS)
        if optional and max_chars > _MIN_OPTIONAL_LIST_CHARS:
            arguments = ", ".join(optional)
            line = join_sentences(line, truncate_text(f"Optional: {arguments}.", max_chars))
        return line

    def _format_argument(self, name: str, schema: Schema) -> str:
        details = []
        if argument_type := _format_argument_type(schema):
            details.append(argument_type)
        if name in self.id_sources:
            details.append(f"from {self.id_sources[name].name}")
        return f"{name} ({', '.join(details)})" if details else name


def _count_remaining_chars(line: str) -> int:
    return _MAX_LINE_CHARS - len(line) - len(". ")


def _format_headline(entry: CatalogEntry) -> str:
    """Return the name, route and summary, with "(read)" or "(write)" if the method suggests the opposite."""
    parts = [entry.name, *entry.operation.route.split()]
    if entry.read != (entry.operation.method in READ_METHODS):
        parts.append("(read)" if entry.read else "(write)")
    summary = " ".join(_get_summary(entry).split())
    if summary != entry.operation.route:
        parts.append(truncate_text(summary, _MAX_SUMMARY_CHARS))
    return " ".join(parts)


def _get_summary(entry: CatalogEntry) -> str:
    summary = entry.config.description or clean_text(entry.operation.summary)
    if not summary:
        return render_full_description(entry, _DESCRIPTION_SAMPLE_CHARS)
    return join_sentences("Deprecated.", summary) if entry.operation.deprecated else summary


def _format_argument_type(schema: Schema) -> str:
    """Return the enum values if they are short enough, otherwise the type. "string" is omitted."""
    choices = "|".join(map(as_text, schema.get("enum", ())))
    if 0 < len(choices) <= _MAX_CHOICES_CHARS:
        return choices
    json_type: str = schema.get("type", "")
    return "" if json_type == "string" else json_type


class CatalogSearcher:
    """Searches one catalog. The index is built on first use."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._embedding_model = resolve_model_name(catalog.config.semantic)
        self._build_lock = Lock()
        self._index: SearchIndex | None = None
        self._id_source_indexes: dict[str, IdSourceIndex] = {}
        self.embeddings: EmbeddingIndex | None = None

    def ensure_index(self) -> SearchIndex:
        with self._build_lock, pause_gc():
            if self._index is None:
                catalog = self._catalog
                documents = [self._build_document(entry) for entry in catalog.entries.values()]
                self._id_source_indexes = {key: IdSourceIndex(api.entries) for key, api in catalog.apis.items()}
                self._index = SearchIndex(documents)
                if self._embedding_model:
                    self.embeddings = EmbeddingIndex(self._embedding_model, documents, catalog.title)
            return self._index

    def _build_document(self, entry: CatalogEntry) -> SearchDocument:
        spec = self._catalog.get_api_for_tool(entry.name).spec
        input_terms, response_schema_name, response_fields = spec.extract_search_terms(entry.operation)
        return SearchDocument(entry, " ".join(input_terms), response_schema_name, response_fields)

    def wait_until_indexed(self) -> None:
        """Build the index and block until the embeddings are ready too. A server never waits for them."""
        self.ensure_index()
        if self.embeddings:
            self.embeddings.wait_until_built()

    def search(self, query: str, limit: int, is_allowed: ToolFilter) -> list[SearchHit]:
        index = self.ensure_index()
        query = query[:_MAX_QUERY_CHARS]
        similarities = self.embeddings.compute_similarities(query) if self.embeddings else []
        ranked = index.rank(query, is_allowed, similarities)
        return list(islice(self._iter_hits(ranked, is_allowed), limit))

    def _iter_hits(self, ranked: list[CatalogEntry], is_allowed: ToolFilter) -> Iterator[SearchHit]:
        """Yield hits, compiling each tool lazily. A tool that does not compile is neither a hit nor an ID source."""
        get_tool = cache(partial(self._catalog.get_tool, verify=False))
        for entry in ranked:
            if tool := get_tool(entry.name):
                sources = self._find_id_sources(entry, tool, is_allowed)
                valid_sources = {argument: source for argument, source in sources.items() if get_tool(source.name)}
                yield SearchHit(entry, tool, valid_sources)

    def _find_id_sources(self, entry: CatalogEntry, tool: Tool, is_allowed: ToolFilter) -> dict[str, CatalogEntry]:
        source_index = self._id_source_indexes[self._catalog.get_api_for_tool(entry.name).key]
        sources = {}
        for argument in tool.schema.get("required", ()):
            binding = tool.request_template.parameters.get(argument)
            parameter_name = binding.name if binding else argument
            if source := source_index.find_source(entry, parameter_name, is_allowed):
                sources[argument] = source
        return sources
