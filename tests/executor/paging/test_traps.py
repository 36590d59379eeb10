"""Responses that could be misread. A result may be incomplete, but its note must never be wrong."""

import pytest

from tests.executor.paging.support import (
    INCOMPLETE_STATUSES,
    ORIGIN,
    ROWS,
    build_bridge,
    build_operation,
    get_list_status,
    get_next_arguments,
    get_page,
    get_rows_at,
)
from tests.support import INTEGER, STRING

pytestmark = pytest.mark.anyio


def make_cursor_handler(rows, build_body=lambda rows: {"items": rows}):
    def handle_request(request):
        start = int(request.query.get("cursor", "c0")[1:])
        return build_body(rows[start : start + 10]) | {"next_cursor": f"c{start + 10}" if rows[start + 10 :] else None}

    return handle_request


async def fetch_all_pages(handler, operation, arguments=None, **tool_settings):
    return await build_bridge(handler, operation, **tool_settings).call(
        "first_operation", {"_pages": 20} | (arguments or {})
    )


@pytest.mark.parametrize(
    ("operation", "response"),
    [
        (build_operation(offset=INTEGER), {"users": {"ada": 1, "bob": 2}, "total_count": 25}),
        (build_operation(page=INTEGER), [{"page": 1, "pages": 3, "total": 25}, ROWS[:10]]),
        (build_operation(page=INTEGER), {"items": ROWS[:10], "quota": {"limit_reached": False}}),
        (
            build_operation(startIndex=INTEGER),
            {"a": {"items": ROWS[:2], "next": "/a?at=2"}, "things": ROWS[:3], "next": None},
        ),
        ({}, {"id": "job", "items": ROWS[:10], "next": f"{ORIGIN}/things?page=2"}),
        ({}, {"dados": ROWS[:5], "totalRegistros": 25}),
        ({}, {"data": {"viewer": {"repo": {"issues": {"nodes": ROWS[:5], "pageInfo": {"hasNextPage": True}}}}}}),
    ],
)
@pytest.mark.parametrize("page_count", [1, 20])
async def test_partial_list_is_reported_as_incomplete(operation, response, page_count):
    assert (
        get_list_status(await fetch_all_pages(lambda _: response, operation, {"_pages": page_count}))
        in INCOMPLETE_STATUSES
    )


async def test_response_without_list_is_not_treated_as_empty_page():
    assert (
        get_list_status(await fetch_all_pages(lambda _: {"message": "busy"}, build_operation(page=INTEGER)))
        in INCOMPLETE_STATUSES
    )


@pytest.mark.parametrize(
    ("operation", "response"),
    [
        (build_operation(token=STRING), {"token": "abc", "scopes": ["a"]}),
        ({}, {"zone": "x", "offset": 3600, "abbreviations": ["CET"]}),
    ],
)
async def test_single_record_has_no_paging_note(operation, response):
    assert (await build_bridge(lambda _: response, operation).call("first_operation")).notes == ()


@pytest.mark.parametrize(
    "build_body", [lambda rows: {"backups": {"items": rows}}, lambda rows: {"preview": {"rows": rows}}]
)
async def test_rows_under_name_with_pointer_prefix_are_merged(build_body):
    assert (
        await fetch_all_pages(make_cursor_handler(ROWS, build_body), build_operation(cursor=STRING))
    ).json() == build_body(ROWS) | {"next_cursor": None}


async def test_rows_that_resemble_links_are_merged():
    rows = [{"url": f"/go/{number}", "label": f"L{number}"} for number in range(25)]
    assert (await fetch_all_pages(make_cursor_handler(rows), build_operation(cursor=STRING))).json()["items"] == rows


async def test_map_keyed_by_name_is_merged():
    users = [(first + last, {"age": 1}) for first in "abcde" for last in "vwxyz"]
    result = await fetch_all_pages(
        lambda request: {"users": dict(users[request.get_int("offset") :][:10]), "total_count": 25},
        build_operation(offset=INTEGER),
    )
    assert (result.json()["users"], get_list_status(result)) == (dict(users), "No more remain")


async def test_different_rows_with_same_id_are_not_deduplicated():
    rows = [*ROWS[:10], ROWS[9] | {"name": "another"}, *ROWS[10:15]]
    result = await fetch_all_pages(make_cursor_handler(rows), build_operation(cursor=STRING))
    assert result.json()["items"] == rows or get_list_status(result) in INCOMPLETE_STATUSES


async def test_rows_with_custom_key_are_not_duplicated_after_insert():
    rows = [{"order_number": number} for number in range(25)]

    def handle_request(request):
        number = request.get_int("page", 1)
        current_rows = rows if number == 1 else [{"order_number": 99}, *rows]
        return {"results": current_rows[number * 10 - 10 :][:10], "next": f"?page={number + 1}" if number < 3 else None}

    assert (await fetch_all_pages(handle_request, {})).json()["results"] == rows


async def test_constant_scroll_id_is_followed():
    starts = iter(range(0, 100, 10))
    result = await fetch_all_pages(
        lambda _: {"items": get_rows_at(next(starts)), "scroll_id": "abc"}, build_operation(scroll_id=STRING)
    )
    assert (result.json()["items"], get_list_status(result)) == (ROWS, "No more remain")


async def test_one_based_response_field_with_zero_based_argument():
    def handle_request(request):
        return {
            "items": get_page(request.get_int("pageIndex") + 1),
            "currentPage": request.get_int("pageIndex") + 1,
            "totalPages": 3,
        }

    assert (await fetch_all_pages(handle_request, build_operation(pageIndex=INTEGER | {"default": 0}))).json()[
        "items"
    ] == ROWS


@pytest.mark.parametrize(
    ("operation", "arguments", "response"),
    [
        (build_operation(page=INTEGER | {"minimum": 0}), {"page": 2}, {"items": get_page(2), "total_pages": 3}),
        (build_operation(startIndex=INTEGER), {"startIndex": 1}, {"Resources": ROWS[:5], "totalResults": 6}),
    ],
)
async def test_unknown_index_base_is_not_reported_as_complete(operation, arguments, response):
    assert (
        get_list_status(await build_bridge(lambda _: response, operation).call("first_operation", arguments))
        in INCOMPLETE_STATUSES
    )


async def test_offset_used_as_page_number_skips_no_row_of_long_list():
    rows = [{"id": row_id} for row_id in range(200)]
    result = await fetch_all_pages(
        lambda request: {"items": rows[request.get_int("offset") * 10 :][:10], "total": 200},
        build_operation(offset=INTEGER),
    )
    assert result.json()["items"] == rows


async def test_no_next_call_is_suggested_after_rows_shift():
    shifts = iter([0, 0, 1])

    def handle_request(request):
        return {"items": get_rows_at(request.get_int("offset") + next(shifts)), "total": 250}

    result = await fetch_all_pages(handle_request, build_operation(offset=INTEGER))
    assert (result.json()["items"], get_list_status(result), get_next_arguments(result)) == (
        ROWS[:19],
        "More remain",
        None,
    )


async def test_204_after_has_more_is_not_reported_as_complete():
    def handle_request(request):
        return (204, {}, b"") if request.query else {"items": get_rows_at(0), "has_more": True, "next_cursor": "c"}

    assert get_list_status(await fetch_all_pages(handle_request, build_operation(cursor=STRING))) in INCOMPLETE_STATUSES


@pytest.mark.parametrize("key", ["more", "next", "items"])
async def test_note_names_unmatched_paging_expression(key):
    result = await build_bridge(
        make_cursor_handler(ROWS), build_operation(cursor=STRING), paging={key: "misspelt"}
    ).call("first_operation")
    assert get_list_status(result) in INCOMPLETE_STATUSES
    assert f"`paging.{key}` matches nothing" in result.notes[0]


async def test_read_result_repeats_that_more_rows_remain():
    bridge = build_bridge(lambda _: {"items": ["x" * 100] * 400, "total": 900}, {})
    result_id = (await bridge.call("first_operation")).notes[-1].split('"')[3]
    for selection in ("items", "length(items)"):
        assert (
            get_list_status(await bridge.call("read_result", {"id": result_id, "_select": selection})) == "More remain"
        )
