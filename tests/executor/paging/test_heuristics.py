"""For each detection rule that the shape catalog does not exercise, a response whose result depends on that rule."""

import httpx
import pytest

from tests.executor.paging.support import (
    ROWS,
    build_bridge,
    build_operation,
    get_list_status,
    get_page,
    get_reported_count,
    get_rows_at,
)
from tests.support import INTEGER, STRING, make_array, make_object, make_responses

pytestmark = pytest.mark.anyio
BY_PAGE = build_operation(page=INTEGER)
BY_CURSOR = build_operation(cursor=STRING)


def build_keyless_rows(row_count):
    return [{"amount": amount} for amount in range(row_count)]


async def call_tool(handler, operation, arguments=None, **tool_settings):
    return await build_bridge(handler, operation, **tool_settings).call("first_operation", arguments or {})


TWO, THREE, FIVE = map(build_keyless_rows, (2, 3, 5))


@pytest.mark.parametrize(
    ("operation", "response"),
    [
        pytest.param({}, {"included": FIVE, "widgets": THREE}, id="auxiliary name"),
        pytest.param(
            make_responses(make_object(widgets=make_array(make_object(amount=INTEGER)), next=STRING)),
            {"parts": FIVE, "widgets": THREE},
            id="not declared",
        ),
        pytest.param({}, {"owner": {"id": 1, "roles": FIVE}, "widgets": THREE}, id="inside record"),
        pytest.param({}, {"parts": FIVE, "widgets": THREE, "total": 4}, id="exceeds total"),
        pytest.param({}, {"parts": FIVE, "widgets": THREE, "per_page": 3}, id="matches page size"),
        pytest.param(
            {}, {"a": {"parts": FIVE}, "b": {"widgets": THREE, "has_more": True}}, id="sibling indicates more"
        ),
    ],
)
async def test_each_weight_selects_the_row_list(operation, response):
    assert get_reported_count(await call_tool(lambda _: response, operation, {"_pages": 2})) == 3


@pytest.mark.parametrize(
    ("arguments", "response", "expected_status"),
    [
        pytest.param({}, {"items": THREE, "next": True}, "More remain", id="boolean next"),
        pytest.param({}, {"items": THREE, "remaining": 22}, "More remain", id="remaining rows"),
        pytest.param({}, {"items": THREE, "pages": {"total": 3}}, "More remain", id="total of pages"),
        pytest.param({}, {"items": THREE, "total": 25.0}, "More remain", id="total as float"),
        pytest.param({}, {"items": [], "success": False}, "More may remain", id="failed response"),
        pytest.param(
            {}, {"items": THREE, "total": {"value": 3, "relation": "gte"}}, "More may remain", id="total as lower bound"
        ),
        pytest.param({"limit": 3}, {"items": THREE, "total": 3}, "More may remain", id="total of one full page"),
        pytest.param({}, {"parts": TWO, "widgets": THREE, "total": 3}, "More may remain", id="total of either list"),
        pytest.param(
            {},
            {"things": THREE, "next": None, "related": {"parts": TWO, "next": "/parts?at=2"}},
            "More may remain",
            id="other list has more",
        ),
        pytest.param({}, (200, {"x-ratelimit-total": 3}, THREE), "More may remain", id="rate limit header"),
        pytest.param({}, (200, {"link": '</docs>; rel="help"'}, THREE), "More may remain", id="unrelated link header"),
    ],
)
async def test_page_without_proof_of_end_is_not_reported_as_complete(arguments, response, expected_status):
    result = await call_tool(lambda _: response, build_operation(page=INTEGER, limit=INTEGER), arguments)
    assert get_list_status(result) == expected_status


async def test_offset_is_not_compared_with_total_if_response_counts_pages():
    response = {"items": get_page(3), "total": 25, "total_pages": 3}
    result = await call_tool(lambda _: response, build_operation(offset=INTEGER), {"offset": 2})
    assert get_list_status(result) == "More may remain"


async def test_empty_page_from_ambiguous_input_does_not_prove_end():
    result = await call_tool(
        lambda request: [] if request.query else ROWS[:2], build_operation(start=INTEGER, limit=INTEGER), {"_pages": 9}
    )
    assert (result.json(), get_list_status(result)) == (ROWS[:2], "More may remain")


async def test_since_is_not_used_on_list_that_is_not_sorted_by_id():
    rows = [{"id": row_id} for row_id in (2, 1, 9, 3, 4, 10)]

    def handle_request(request):
        return [row for row in rows if row["id"] > request.get_int("since")][:3]

    result = await call_tool(handle_request, build_operation(since=INTEGER, limit=INTEGER), {"_pages": 9})
    assert (result.json(), get_list_status(result)) == (rows[:3], "More may remain")


async def test_empty_page_that_repeats_its_cursor_ends_list():
    def handle_request(request):
        start = int(request.query.get("nextToken", "f/0")[2:])
        return {"events": get_rows_at(start), "nextForwardToken": f"f/{min(start + 10, 25)}"}

    result = await call_tool(handle_request, build_operation(nextToken=STRING), {"_pages": 9})
    assert (result.json()["events"], get_list_status(result)) == (ROWS, "No more remain")


async def test_auxiliary_list_that_exceeds_total_is_not_counted():
    def handle_request(request):
        rows = get_page(request.get_int("page", 1))
        return {
            "parts": [{"id": f"{row['id']}{suffix}"} for row in rows for suffix in "ab"],
            "orders": rows,
            "total": 25,
        }

    assert get_reported_count(await call_tool(handle_request, BY_PAGE, {"_pages": 9})) == 25


@pytest.mark.parametrize("field", ["type", "version"])
async def test_rows_with_same_id_and_different_type_or_version_are_distinct(field):
    first_rows, second_rows = ([row | {field: value} for row in ROWS[:3]] for value in "ab")

    def handle_request(request):
        return {"data": second_rows} if request.query else {"data": first_rows, "next_cursor": "c"}

    assert (await call_tool(handle_request, BY_CURSOR, {"_pages": 9})).json()["data"] == first_rows + second_rows


async def test_overlap_of_rows_without_key_is_removed():
    def handle_request(request):
        return {"items": FIVE[2:]} if request.query else {"items": FIVE[:3], "next_cursor": "c"}

    assert (await call_tool(handle_request, BY_CURSOR, {"_pages": 9})).json()["items"] == FIVE


async def test_merged_body_drops_used_cursor_and_keeps_object_of_earlier_page():
    def handle_request(request):
        if request.query:
            return {"records": ROWS[10:15]}
        return {"records": ROWS[:10], "offset": "itr/10", "summary": {"currency": "EUR"}}

    result = await call_tool(handle_request, build_operation(offset=STRING), {"_pages": 2})
    assert result.json() == {"records": ROWS[:15], "summary": {"currency": "EUR"}}


def raise_connect_error():
    raise httpx.ConnectError("connection refused")


@pytest.mark.parametrize(
    ("build_second_page", "tool_settings", "expected_reason"),
    [
        (raise_connect_error, {}, "Stopped because of an error: "),
        (lambda: {"message": "busy"}, {}, "the next page has no list"),
        (lambda: {"items": ROWS[10:20], "total": 24}, {}, "total fell from 25 to 24"),
        (lambda: {"items": ROWS[9:19]}, {"paging": {"items": "items[?id]"}}, "`paging.items` (items[?id])"),
    ],
)
async def test_note_gives_reason_for_rejected_second_page(build_second_page, tool_settings, expected_reason):
    def handle_request(request):
        return build_second_page() if request.query else {"items": ROWS[:10], "total": 25}

    result = await call_tool(handle_request, BY_PAGE, {"_pages": 9}, **tool_settings)
    assert (result.json()["items"], get_list_status(result)) == (ROWS[:10], "More remain")
    assert expected_reason in result.notes[-1]
    assert ".." not in result.notes[-1]
