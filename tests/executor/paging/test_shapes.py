"""Paging through each shape in the catalog, the note on a single page, pins on later page_count, and merging."""

import json
import re

import pytest

from tests.executor.paging.shapes import SHAPES
from tests.executor.paging.support import (
    INCOMPLETE_STATUSES,
    ROW_IDS,
    ROWS,
    build_bridge,
    build_operation,
    choose_if_more,
    get_list_status,
    get_next_arguments,
    get_reported_count,
    get_rows_at,
)
from tests.support import (
    INTEGER,
    STRING,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_request_body,
    make_responses,
    make_spec,
)

pytestmark = pytest.mark.anyio


def get_row_ids(result):
    return [int(row_id) for row_id in re.findall(r'"name":"row (\d+)"', json.dumps(result.json(), separators=",:"))]


@pytest.mark.parametrize("name", SHAPES)
async def test_each_row_is_returned_once_with_correct_status(name):
    handler, operation, route, arguments, has_end_marker, tool_settings = SHAPES[name]
    bridge = build_bridge(handler, operation, route, **tool_settings)
    full_result = await bridge.call("first_operation", arguments | {"_pages": 20})
    assert get_row_ids(full_result) == ROW_IDS, full_result.notes
    assert get_list_status(full_result) == ("No more remain" if has_end_marker else "More may remain"), (
        full_result.notes
    )
    assert get_reported_count(full_result) in (25, None)
    assert 'cursor":"c10' not in full_result.text
    for page_count in (1, 2):
        partial_result = await bridge.call("first_operation", arguments | {"_pages": page_count})
        assert get_list_status(partial_result) in INCOMPLETE_STATUSES, partial_result.notes
        assert get_row_ids(partial_result) == ROW_IDS[: len(get_row_ids(partial_result))]


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "offset_used_as_page_number"])
async def test_suggested_next_call_skips_no_row(name):
    handler, operation, route, arguments, _, tool_settings = SHAPES[name]
    bridge, fetched_ids = build_bridge(handler, operation, route, **tool_settings), []
    for _ in range(4):
        result = await bridge.call("first_operation", arguments)
        fetched_ids += (
            [] if result.is_error else [row_id for row_id in get_row_ids(result) if row_id not in fetched_ids]
        )
        if not (arguments := get_next_arguments(result)):
            break
    assert fetched_ids == ROW_IDS[: len(fetched_ids)]
    assert fetched_ids == ROW_IDS or get_list_status(result) in INCOMPLETE_STATUSES, result.notes


@pytest.mark.parametrize(
    ("operation", "response", "expected_status"),
    [
        ({}, {"id": 1, "items": ROWS[:2], "total": 5990, "next": "/things/2"}, ""),
        ({}, {"id": 1, "tags": ["a"], "comments_count": 9, "next_billing_date": "2027-02-01", "done": False}, ""),
        ({}, {"status": "ok", "checks": ["db"]}, ""),
        ({}, ROWS, ""),
        ({}, {"items": ROWS, "total": 25}, ""),
        ({}, {"items": ROWS[:10], "total_count": "25"}, "More remain"),
        ({}, {"things": ROWS[:10], "total_things": 25}, "More remain"),
        ({}, {"items": ROWS[:10], "truncated": True}, "More remain"),
        ({}, {"items": ROWS[:10], "next_token": "abc"}, "More remain"),
        ({}, {"items": ROWS[:3], "total_count": 3, "incomplete_results": True}, "More may remain"),
        ({}, {"items": ROWS[:10], "next_chunk": "abc"}, "More may remain"),
        ({}, {"id": 1, "tracks": ROWS[:10], "total_tracks": 25}, "More may remain"),
        ({}, {"items": ROWS[:10], "total": 25, "has_more": False}, "More may remain"),
        (build_operation(limit=INTEGER), ROWS[:10], "More may remain"),
        (build_operation(page=INTEGER), ROWS[:3], "More may remain"),
        (build_operation(page=INTEGER), {"items": ROWS[:10], "total": 10}, "More may remain"),
        (build_operation(page=INTEGER), {"items": ROWS[:3], "count": 3}, "More may remain"),
        (build_operation(page=INTEGER), {"items": [], "errors": [{"message": "timeout"}]}, "More may remain"),
        (build_operation(page=INTEGER), b"id,name\n1,a", "More may remain"),
        (build_operation(page=INTEGER), {"items": ROWS[:3], "total": 3}, "No more remain"),
        (build_operation(page=INTEGER), {"items": ROWS[:10], "total_count": 10}, "No more remain"),
        (build_operation(page=INTEGER), {"items": ROWS[:10], "next": None}, "No more remain"),
        (build_operation(page=INTEGER), [], "No more remain"),
        (build_operation(page=INTEGER), {"success": True, "data": None}, "No more remain"),
        (
            build_operation(pageToken=STRING)
            | make_responses(make_object(items=make_array(make_object()), nextPageToken=STRING)),
            {"items": ROWS[:3]},
            "No more remain",
        ),
        (build_operation(pageToken=STRING), {"items": ROWS[:3]}, "More may remain"),
    ],
)
async def test_list_status_of_single_page(operation, response, expected_status):
    assert get_list_status(await build_bridge(lambda _: response, operation).call("first_operation")) == expected_status


async def test_paging_style_none_suppresses_note():
    bridge = build_bridge(lambda _: {"items": [1], "total": 9}, build_operation(page=INTEGER), paging={"style": "none"})
    assert (await bridge.call("first_operation")).notes == ()


async def test_post_not_marked_as_read_reports_more_rows_and_is_sent_once():
    request_log = []
    bridge = build_bridge(lambda _: {"items": ROWS[:10], "total": 25}, {}, "POST /search", request_log, read=False)
    result = await bridge.call("first_operation")
    assert (get_list_status(result), "`read: true`" in result.notes[0], len(request_log)) == ("More remain", True, 1)


async def test_paging_backwards_sends_one_cursor():
    def handle_request(request):
        assert "starting_after" not in request.query
        earlier_rows = [row for row in ROWS if row["id"] < request.get_int("ending_before")]
        return {"data": earlier_rows[-10:], "has_more": len(earlier_rows) > 10}

    bridge = build_bridge(handle_request, build_operation(starting_after=STRING, ending_before=STRING))
    result = await bridge.call("first_operation", {"ending_before": "126", "_pages": 9})
    assert (sorted(get_row_ids(result)), get_list_status(result)) == (ROW_IDS, "No more remain")


@pytest.mark.parametrize(
    ("link", "expected_target"),
    [
        ("/o/acme/things?page=2&projects=p9", "/o/acme/things?page=2&projects=p1&projects=p2&scope%5Bteam%5D=a"),
        ("/o/other/things?page=2&scope[team]=b", "/o/acme/things?page=2&projects=p1&projects=p2&scope%5Bteam%5D=a"),
    ],
)
async def test_pins_apply_to_later_pages(api, make_bridge, link, expected_target):
    api.handler = lambda exchange: exchange.respond(
        {"items": [{"id": len(api.requests)}], "next": None if api.requests[1:] else link}
    )
    scope = make_parameter("scope", schema=make_object(team=STRING), style="deepObject", explode=True)
    document = make_spec(
        {
            "GET /o/{org}/things": make_operation(
                make_parameter("org", "path"), make_parameter("projects", schema=make_array(STRING)), scope
            )
        }
    )
    pins = {"org": "acme", "projects": ["p1", "p2"], "scope": {"team": "a"}}
    await make_bridge(document, tools={"first_operation": {"pin": pins}}).call("first_operation", {"_pages": 2})
    assert api.requests[1].target == expected_target


async def test_link_to_another_route_is_requested_without_body():
    request_log = []
    bridge = build_bridge(
        lambda request: {"items": [len(request_log)], "next": "/things/purge"},
        make_request_body(make_object(a=STRING)),
        "POST /things",
        request_log,
    )
    await bridge.call("first_operation", {"a": "1", "_pages": 2})
    assert [(request.method, request.body) for request in request_log] == [("POST", {"a": "1"}), ("GET", {})]


async def test_merging_keeps_maps_and_parallel_lists_and_drops_old_pointers():
    def handle_request(request):
        start = request.get_int("at")
        rows = get_rows_at(start)
        first_page_fields = {} if start else {"@odata.count": 25}
        auxiliary_fields = {
            "names": {str(row["id"]): row["name"] for row in rows},
            "errors": [0] * len(rows),
            "columns": ["id"],
        }
        return (
            first_page_fields
            | auxiliary_fields
            | {"value": rows}
            | choose_if_more(start, {"paging": {"next": f"/things?at={start + 10}"}}, {})
        )

    merged = (await build_bridge(handle_request, {}).call("first_operation", {"_pages": 9})).json()
    names = {str(row["id"]): row["name"] for row in ROWS}
    assert merged == {"@odata.count": 25, "names": names, "errors": [0] * 25, "columns": ["id"], "value": ROWS}


async def test_equal_rows_without_ids_are_not_deduplicated():
    rows = [{"level": "info"}] * 25
    bridge = build_bridge(
        lambda request: {"items": rows[request.get_int("offset") :][:10], "total": 25}, build_operation(offset=INTEGER)
    )
    result = await bridge.call("first_operation", {"_pages": 9})
    assert result.json()["items"] == rows or get_list_status(result) != "No more remain"


async def test_parallel_list_stays_aligned_when_pages_overlap():
    def handle_request(request):
        rows = get_rows_at(request.get_int("offset"))
        return {"ids": [row["id"] for row in rows], "columns": list("abcdefghij"), "result": rows}

    merged = (
        await build_bridge(handle_request, build_operation(offset=INTEGER)).call("first_operation", {"_pages": 9})
    ).json()
    assert merged == {"ids": ROW_IDS, "columns": list("abcdefghij"), "result": ROWS}


async def test_overlapping_pages_reach_total_that_requested_pages_cover():
    rows = [{"id": row_id} for row_id in range(120)]
    bridge = build_bridge(
        lambda request: {"items": rows[request.get_int("offset") :][:10], "total": 120}, build_operation(offset=INTEGER)
    )
    result = await bridge.call("first_operation", {"_pages": 12})
    assert (result.json()["items"], get_list_status(result)) == (rows, "No more remain")
