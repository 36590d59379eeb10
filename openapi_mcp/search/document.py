"""The searchable text of an operation."""

import re
from typing import NamedTuple

from openapi_mcp.mapper.overrides import CatalogEntry

_TAGS_AND_LINKS = re.compile(r"<[^<>]*>|\]\([^()]*\)|https?://\S+")
_MAX_DESCRIPTION_CHARS = 400
_MAX_SUMMARY_CHARS = 200
_MAX_FIRST_SENTENCE_CHARS = 120


class SearchDocument(NamedTuple):
    """An operation and the field names of its inputs and response."""

    entry: CatalogEntry
    input_fields: str = ""
    response_schema_name: str = ""
    response_fields: str = ""

    @property
    def description(self) -> str:
        operation = self.entry.operation
        description = self.entry.config.description or operation.hints.description or operation.description
        prefix = description[: _MAX_DESCRIPTION_CHARS * 2]  # extra length for markup that is removed
        return _TAGS_AND_LINKS.sub(" ", prefix).strip()[:_MAX_DESCRIPTION_CHARS]

    @property
    def title(self) -> str:
        if explicit_title := self.entry.config.title or self.entry.operation.summary[:_MAX_SUMMARY_CHARS]:
            return explicit_title
        first_sentence = self.description.partition(". ")[0]
        return first_sentence[:_MAX_FIRST_SENTENCE_CHARS] or self.entry.name
