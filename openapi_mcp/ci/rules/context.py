"""Defines the input and the output of a rule's check function."""

from pathlib import Path
from typing import NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import get_listed_tools
from openapi_mcp.model.problem import SourceLocation
from openapi_mcp.model.tool import Tool


class CheckContext(NamedTuple):
    catalog: Catalog
    config_file: Path | None

    @property
    def listed_tools(self) -> list[Tool]:
        """The operation tools that hosts receive in the tool list, which excludes those found only by search."""
        return [tool for tool in get_listed_tools(self.catalog) if tool.name in self.catalog.entries]

    @property
    def root_source(self) -> SourceLocation:
        """The location for a finding about the entire catalog."""
        first_api = next(iter(self.catalog.apis.values()))
        return first_api.spec.document_set.root.source


class Finding(NamedTuple):
    location: SourceLocation | Tool
    message: str  # without the tool's name, which the formatters add
    code: str = ""  # overrides the code of the rule that yields the finding
    reason: str = ""  # see Problem.reason
    values: tuple[str, ...] = ()  # see Problem.values; check.py prepends the tool's name
