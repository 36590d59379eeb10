"""Decides whether the paging of a list stalls, overlaps or ignores its page size.

Many APIs answer a request past the end with the last page again, or with an error. Either is a finding only if there is
evidence of further rows.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.issues import Issue
from openapi_mcp.executor.paging.page_metadata import PageMetadata, extract_page_metadata
from openapi_mcp.executor.paging.plan import build_paging_plan, get_argument
from openapi_mcp.executor.paging.response_scan import scan_response
from openapi_mcp.mapper.paging import InputRole, PagingInput, classify_input
from openapi_mcp.model.json_values import loads, to_canonical_bytes
from openapi_mcp.model.response import ApiResponse, FetchedPage, PaginationInfo
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.lookup import find_schemas_at

_MIN_PAGE_SIZE = 2  # with one row, an offset that starts at 1 would seem to be ignored
_MAX_PAGE_SIZE = 200
_MAX_EXTRA_ROWS = 1  # a page can also have a pinned row, such as the parent of a thread
_MIN_OVERLAPPING_PAGES = 2  # one overlap can come from a row that was inserted meanwhile
_REJECTION_STATUSES = (400, 404, 410, 416, 422)


class PagingProbe(NamedTuple):
    """A repeat of a call with another page size."""

    size_path: tuple[str, ...]  # the argument that sets the page size
    page_size: int
    known_row_count: int


class PagingChecker:
    """Checks the lists of `api`, of which a call fetches up to `max_pages` pages."""

    def __init__(self, api: Api, max_pages: int) -> None:
        self._api = api
        self._max_pages = max_pages

    def build_probes(self, response: ApiResponse, pages: list[FetchedPage], row_count: int) -> tuple[PagingProbe, ...]:
        """Return a probe with small pages, and one with the largest declared size if rows remain."""
        info, call = response.pages, response.call
        if info is None or info.get_rows is None or not info.size_argument or self._max_pages == 1:
            return ()
        path = tuple(info.size_argument.split("."))
        if get_argument(call.arguments, path) is not None:
            return ()
        schemas = find_schemas_at(call.tool.schema, self._api.spec.request_schemas, path)
        first_count = len(info.get_rows(pages[0].content.value) or ())
        spread_size = min(row_count / self._max_pages, first_count / 2)
        small_size = math.ceil(max(_MIN_PAGE_SIZE, spread_size, *(schema.get("minimum", 0) for schema in schemas)))
        sizes = [small_size] if small_size < first_count else []
        maximums = [int(min(schema["maximum"], _MAX_PAGE_SIZE)) for schema in schemas if "maximum" in schema]
        if info.more is not False and info.count >= self._max_pages:
            sizes += [size for size in maximums[:1] if size > first_count]
        return tuple(PagingProbe(path, size, row_count) for size in sizes)

    def iter_issues(
        self, response: ApiResponse, pages: list[FetchedPage], probe: PagingProbe | None
    ) -> Iterator[Issue]:
        """Yield the paging issues of a call. `pages` are all of its responses, in order."""
        info, tool = response.pages, response.call.tool
        if info is None or info.get_rows is None:
            return
        merged_rows = _encode_rows(info.get_rows, response.content.value)
        if len(set(merged_rows)) < len(merged_rows):  # with equal rows, two different pages can be equal too
            return
        first_count = len(info.get_rows(pages[0].content.value) or ())
        ignores_size = probe is not None and first_count > probe.page_size
        last_index = max(index for index, page in enumerate(pages) if page.is_merged)
        metadata, declares_pointer = self._read_metadata(tool, info, pages[last_index])
        has_more = bool(info.more or info.total or metadata.has_more) or (
            probe is not None and len(merged_rows) < probe.known_row_count
        )
        failed_pages = _list_failed_requests(tool, pages)
        for page in failed_pages:
            row_count = len(info.get_rows(page.content.value) or ())
            is_loop = page.is_from_pointer and row_count > 1  # an inclusive cursor repeats one row at the end
            ignores_both = ignores_size and row_count == first_count
            if page.has_no_new_rows and row_count and (has_more or ignores_both or is_loop):
                yield _build_stall(page, "the next page repeats earlier rows")
                return
            if page.status in _REJECTION_STATUSES and has_more:
                yield _build_stall(page, f"rows remain, and the next page is HTTP {page.status}")
                return
        uses_pointers = pages[last_index].is_from_pointer or metadata.blank_pointers or declares_pointer
        has_only_guesses = {page.is_guess for page in pages[last_index + 1 :]} == {True}
        if metadata.has_more and uses_pointers and not metadata.pointers and (not info.has_next or has_only_guesses):
            yield Issue(
                "paging-stalled", "Paging does not advance: a page reports more rows, and has no cursor or link"
            )
        compared_pages = [page for page in pages if page.is_merged or any(page is other for other in failed_pages)]
        if _has_overlap(info.get_rows, compared_pages):
            yield Issue("paging-overlap", "Some rows of a page are on an earlier page too")
        if probe and first_count > probe.page_size + _MAX_EXTRA_ROWS and classify_input(probe.size_path).is_unambiguous:
            yield Issue("page-size-ignored", f"A page has more rows than `{info.size_argument}` requests")

    def _read_metadata(self, tool: Tool, info: PaginationInfo, page: FetchedPage) -> tuple[PageMetadata, bool]:
        """Return what the body of `page` says about further rows, and whether the spec declares a next-page pointer."""
        if tool.paging or not info.may_be_paginated:  # the `paging` setting overrides what field names imply
            return PageMetadata(fields=()), False
        plan = build_paging_plan(tool, self._api.mapper.input_flattener, self._api.mapper.output_flattener)
        row_paths = [tuple(filter(None, path.split("."))) for path in info.row_counts]
        return extract_page_metadata(scan_response(page.content.value, {}), row_paths, plan), plan.declares_pointer


def _build_stall(page: FetchedPage, cause: str) -> Issue:
    selector = f"`{page.argument}`" if page.argument else "the next-page link"
    return Issue("paging-stalled", f"Paging with {selector} does not advance: {cause}")


def _list_failed_requests(tool: Tool, pages: list[FetchedPage]) -> list[FetchedPage]:
    """Return the last response for each argument or link that certainly selects a page, if it was not merged.

    Earlier responses do not count: page 1 is tried before page 2 if the first page's number is unknown. A cursor that
    a page repeats is sent as a guess, but its argument has worked before.
    """
    working_arguments = {page.argument for page in pages[1:] if page.is_merged}
    last_pages = {
        (page.argument, page.is_from_pointer): page
        for page in pages[1:]
        if not page.is_guess or page.argument in working_arguments
    }
    return [
        page
        for page in last_pages.values()
        if not page.is_merged
        and (
            page.is_from_pointer
            or tool.paging
            or page.argument in working_arguments
            or _classify_argument(page).is_unambiguous
        )
        and (not page.argument or not pages[-1].is_merged)  # if another argument worked, this one was a wrong choice
    ]


def _has_overlap(get_rows: Callable[[Any], Any], pages: list[FetchedPage]) -> bool:
    """Return whether pages with new rows also have more earlier rows than their paging style explains."""
    if len(pages) == 1:
        return False
    # Merging removes the overlaps from the parsed bodies, so the original ones are parsed again.
    try:
        bodies = [loads(page.content.raw_bytes or b"null") for page in pages]
    except ValueError:  # only the lenient parser accepts it
        return False
    first_rows, *later_rows = (_encode_rows(get_rows, body) for body in bodies)
    seen, overlap_count = set(first_rows), 0
    for page, rows in zip(pages[1:], later_rows, strict=True):
        pinned_rows = {row for row, first_row in zip(rows, first_rows, strict=False) if row == first_row}
        # An offset is sent to overlap by a row, or two if it starts at 1. A cursor can include its own row.
        role = _classify_argument(page).role
        allowed_count = 0 if role is InputRole.PAGE else 1 if page.is_from_pointer else 2
        if len(seen.intersection(rows) - pinned_rows) > allowed_count and not seen.issuperset(rows):
            overlap_count += 1 if page.is_merged else _MIN_OVERLAPPING_PAGES  # an insertion does not prevent merging
        seen.update(rows)
    return overlap_count >= _MIN_OVERLAPPING_PAGES


def _classify_argument(page: FetchedPage) -> PagingInput:
    return classify_input(tuple(page.argument.split(".")))


def _encode_rows(get_rows: Callable[[Any], Any], body: Any) -> list[bytes]:
    return list(map(to_canonical_bytes, get_rows(body) or ()))
