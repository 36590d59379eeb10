"""Paging checks, and the differences that only a later page has."""

import pytest

from openapi_mcp.contract.reads import run_read_cases
from tests.contract.reads.support import ROWS, make_read
from tests.executor.paging.shapes import SHAPES
from tests.executor.paging.support import build_bridge
from tests.support import INTEGER, STRING, make_object, make_parameter, make_spec

pytestmark = pytest.mark.anyio
STYLES = ["page", "offset", "cursor", "link"]
STALLED = {("list_rows", "paging-stalled")}


def make_list_spec(style, schema=None):
    parameters = [make_parameter("limit", schema=INTEGER)]
    if style != "link":
        parameters.append(make_parameter(style, schema=STRING if style == "cursor" else INTEGER))
    return make_spec({"GET /rows": make_read("list_rows", schema, *parameters)})


def make_list_handler(style, row_count, get_start=lambda start, size: start, default_size=10):
    """Return a handler whose `get_start` can change the index of a page's first row."""
    rows = [{"id": number} for number in range(row_count)]

    def handle_request(exchange):
        query = exchange.recorded_request.query
        size = int(query.get("limit", default_size))
        position = int(query.get(style, "0").removeprefix("c"))
        start = get_start(max(position - 1, 0) * size if style == "page" else position, size)
        page, end = rows[start : start + size], start + size
        if style == "cursor":
            exchange.respond({"items": page, "next_cursor": f"c{end}" if end < row_count else None})
        else:
            has_link = style == "link" and end < row_count
            exchange.respond(page, link=f'</rows?link={end}&limit={size}>; rel="next"' if has_link else None)

    return handle_request


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("row_count", [1, 2, 4, 10, 20, 100])
async def test_working_paging_has_no_finding(run_reads, style, row_count):
    run = await run_reads(make_list_spec(style), {"/rows": make_list_handler(style, row_count)})
    assert (run.skips, run.findings) == ({}, set())


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("row_count", [3, 7, 100])
async def test_ignored_position_is_an_error(run_reads, style, row_count):
    run = await run_reads(make_list_spec(style), {"/rows": make_list_handler(style, row_count, lambda *_: 0)})
    assert run.findings == STALLED


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("row_count", [9, 100])
async def test_third_page_that_repeats_the_first_is_an_error(run_reads, style, row_count):
    handler = make_list_handler(style, row_count, lambda start, size: start if start <= size else 0)
    run = await run_reads(make_list_spec(style), {"/rows": handler})
    assert run.findings == STALLED


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("page_index", [1, 4])
async def test_position_that_stops_at_a_later_page_is_an_error(run_reads, style, page_index):
    handler = make_list_handler(style, 100, lambda start, size: min(start, page_index * size))
    run = await run_reads(make_list_spec(style), {"/rows": handler}, {"pages": 10})
    assert run.findings == STALLED


@pytest.mark.parametrize("has_flag", [True, False])
@pytest.mark.parametrize("next_cursors", [["b", "b"], ["b", "c", "b"], ["b", "c", "d", "d"]])
async def test_cursor_that_repeats_or_cycles_is_an_error(run_reads, next_cursors, has_flag):
    def handle_request(exchange):
        query = exchange.recorded_request.query
        index, size = "abcd".index(query.get("cursor", "a")), int(query.get("limit", 10))
        rows = [{"id": index * size + number} for number in range(size)]
        exchange.respond({"items": rows, "next_cursor": next_cursors[index]} | ({"has_more": True} if has_flag else {}))

    run = await run_reads(make_list_spec("cursor"), {"/rows": handle_request}, {"pages": 10})
    assert run.findings == STALLED


@pytest.mark.parametrize("last_index", [0, 1])
@pytest.mark.parametrize(("has_more", "expected"), [(True, STALLED), (False, set())])
async def test_more_rows_without_a_cursor_is_an_error(run_reads, last_index, has_more, expected):
    def handle_request(exchange):
        index = int("cursor" in exchange.recorded_request.query)
        cursor = None if index == last_index else "abc"
        exchange.respond({"items": [{"id": index}], "next_cursor": cursor, "has_more": has_more or bool(cursor)})

    run = await run_reads(make_list_spec("cursor"), {"/rows": handle_request})
    assert run.findings == expected


@pytest.mark.parametrize(
    ("style", "get_start"),
    [("page", lambda start, size: start - start // size), ("cursor", lambda start, size: max(start - size // 3, 0))],
)
async def test_overlapping_pages_are_a_warning(run_reads, style, get_start):
    run = await run_reads(make_list_spec(style), {"/rows": make_list_handler(style, 200, get_start)})
    assert run.findings == {("list_rows", "paging-overlap")}


async def test_ignored_page_size_is_a_warning(run_reads):
    def handle_request(exchange):
        start = (int(exchange.recorded_request.query.get("page", 1)) - 1) * 10
        exchange.respond([{"id": number} for number in range(25)][start : start + 10])

    run = await run_reads(make_list_spec("page"), {"/rows": handle_request})
    assert run.findings == {("list_rows", "page-size-ignored")}


async def test_largest_page_size_reaches_rows_past_the_page_limit(run_reads):
    def handle_request(exchange):
        query = exchange.recorded_request.query
        start, rows = int(query.get("offset", 0)), [*({"id": number} for number in range(150)), {}]
        exchange.respond(rows[start : start + int(query.get("limit", 10))])

    parameters = make_parameter("limit", schema=INTEGER | {"maximum": 100}), make_parameter("offset", schema=INTEGER)
    run = await run_reads(
        make_spec({"GET /rows": make_read("list_rows", ROWS, *parameters)}), {"/rows": handle_request}
    )
    assert run.findings == {("list_rows", "missing-field", "[*].id")}


@pytest.mark.parametrize("row_count", [3, 4, 10, 12, 20])
async def test_last_page_repeated_past_the_end_is_no_finding(run_reads, row_count):
    handler = make_list_handler("page", row_count, lambda start, size: min(start, (row_count - 1) // size * size))
    run = await run_reads(make_list_spec("page"), {"/rows": handler})
    assert run.findings == set()


async def test_ignored_size_and_page_is_an_error(run_reads):
    run = await run_reads(make_list_spec("page"), {"/rows": [{"id": number} for number in range(5)]})
    assert run.findings == STALLED


@pytest.mark.parametrize(
    ("second_page", "page_count", "expected"),
    [
        (({"items": [{"id": "2"}], "total": 2}, 200), 3, {("wrong-type", "items[*].id")}),
        (({"items": [{"id": "2"}], "total": 2}, 200), 1, set()),
        (({"items": [{"id": 2}]}, 200), 3, {("missing-field", "total")}),
        (({}, 500), 3, {("error-status", "500")}),
        (({}, 400), 3, {("paging-stalled",)}),
        (({}, 429), 3, set()),
    ],
)
async def test_later_page_is_checked_on_its_own(run_reads, second_page, page_count, expected):
    def handle_request(exchange):
        first_page = ({"items": [{"id": 1}], "total": 2, "next_cursor": "abc"}, 200)
        exchange.respond(*(second_page if "cursor" in exchange.recorded_request.query else first_page))

    spec = make_list_spec("cursor", make_object("total", items=ROWS, total=INTEGER, next_cursor=STRING))
    run = await run_reads(spec, {"/rows": handle_request}, {"pages": page_count})
    assert {finding[1:] for finding in run.findings} == expected


@pytest.mark.parametrize("name", [name for name, shape in SHAPES.items() if not shape.arguments])
async def test_no_supported_paging_style_is_an_error(name):
    shape = SHAPES[name]
    async with build_bridge(shape.handler, shape.operation, shape.route, **shape.tool_settings) as bridge:
        (case,) = await run_read_cases(bridge, lambda *_: None)
    assert case.skip is None
    # The range styles return 206, and many of the handlers have a fixed page size.
    assert {problem.code for problem in case.problems} <= {"undeclared-status", "page-size-ignored"}
