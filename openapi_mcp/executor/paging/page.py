"""A fetched page, and a candidate step from it to the next page."""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from openapi_mcp.executor.http.messages import Response
from openapi_mcp.executor.paging.page_metadata import PageMetadata
from openapi_mcp.executor.paging.response_scan import parse_integer
from openapi_mcp.executor.paging.rows import RowList
from openapi_mcp.mapper.paging import PagingInput
from openapi_mcp.model.response import Content

type Position = dict[PagingInput, Any]


class Page(Struct, frozen=True):
    response: Response
    content: Content
    position: Position  # the value that the request sent for each paging input
    metadata: PageMetadata

    def can_be_index(self, value: Any) -> bool:
        """Return whether the pointer `value` is small enough to be a row or page number, whatever its name."""
        number = parse_integer(value)
        return number is not None and number <= (self.metadata.total or 0) + 1


class Step(Struct, frozen=True):
    """A candidate request for the next page: `url` if that is set, or else the first request at a new `position`.

    A step with a `url` also has a `position` if the URL's query can be expressed as the tool's arguments.
    """

    strategy_key: Hashable  # identifies the strategy and its input. Later pages use only the first key that worked
    position: Position = {}
    url: str = ""
    is_from_pointer: bool = False  # whether the API provided the position or URL. Otherwise it is a guess
    is_trusted: bool = True  # whether it can be suggested to a model, or prove the end, before it has been confirmed
    is_index_based: bool = False  # whether it would skip rows if rows were deleted from earlier pages
    requests_overlap: bool = False  # whether it requests the last row again, to verify that the pages are contiguous
    row_list: RowList | None = None  # the list that its row key was taken from
    fallback: Step | None = None  # the step to try if this one returns the same page, or its overlap is rejected
