"""Pagination over a real socket: common styles, origins, pins, failures and merging."""

import json

import pytest

from tests.support import (
    INTEGER,
    SECRET,
    STRING,
    MockServer,
    add_security,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_request_body,
    make_responses,
    make_spec,
)

pytestmark = pytest.mark.anyio
ITEMS = [{"id": row_id} for row_id in range(7)]


def get_page(start):
    """Return the three items at `start`, and the next offset or None."""
    return ITEMS[start : start + 3], start + 3 if start + 3 < len(ITEMS) else None


def serve_link_header(query):
    items, next_offset = get_page(int(query.get("from", 0)))
    return items, {"link": f'</r?from={next_offset}>; rel="next"'} if next_offset else {}


def make_body_handler(parameter, build_body):
    """Return a handler that reads the offset from `parameter` and responds with `build_body(items, next_offset)`."""

    def handle_query(query):
        items, next_offset = get_page(int(str(query.get(parameter, 0)).removeprefix("c")))
        return build_body(items, next_offset), {}

    return handle_query


def make_page_number_handler(first_page):
    return lambda query: (get_page((int(query.get("page", first_page)) - first_page) * 3)[0], {})


STYLES = {
    "link header": ([], serve_link_header),
    "next url": (
        [],
        make_body_handler(
            "from", lambda items, next_offset: {"results": items, "next": next_offset and f"/r?from={next_offset}"}
        ),
    ),
    "odata": (
        [],
        make_body_handler(
            "from",
            lambda items, next_offset: (
                {"value": items} | ({"@odata.nextLink": f"?from={next_offset}"} if next_offset else {})
            ),
        ),
    ),
    "hal": (
        [],
        make_body_handler(
            "from",
            lambda items, next_offset: {
                "_embedded": {"rows": items},
                "_links": {"next": next_offset and {"href": f"/r?from={next_offset}"}},
            },
        ),
    ),
    "cursor": (
        [make_parameter("cursor")],
        make_body_handler(
            "cursor",
            lambda items, next_offset: {
                "rows": items,
                "meta": {"next_cursor": f"c{next_offset}" if next_offset else ""},
            },
        ),
    ),
    "page token": (
        [make_parameter("pageToken")],
        make_body_handler(
            "pageToken", lambda items, next_offset: {"files": items, "nextPageToken": next_offset and f"c{next_offset}"}
        ),
    ),
    "last id": (
        [make_parameter("starting_after")],
        lambda query: (
            {"data": (page := get_page(int(query.get("starting_after", -1)) + 1))[0], "has_more": bool(page[1])},
            {},
        ),
    ),
    "page from 1": ([make_parameter("page", schema=INTEGER)], make_page_number_handler(1)),
    "page from 0": ([make_parameter("page", schema=INTEGER)], make_page_number_handler(0)),
    "offset": (
        [make_parameter("offset", schema=INTEGER), make_parameter("limit", schema=INTEGER)],
        make_body_handler("offset", lambda items, _: {"items": items, "total": 7}),
    ),
}


def serve(api, query_handler):
    """Make `api` respond with the body and headers that `query_handler` returns for a request's query."""

    def handle_request(exchange):
        value, headers = query_handler(exchange.recorded_request.query)
        exchange.respond(value, **headers)

    api.handler = handle_request


def get_row_ids(result):
    return [int(fragment.split("}")[0]) for fragment in result.text.split('{"id":')[1:]]


@pytest.mark.parametrize("style", STYLES)
async def test_each_style_is_followed_and_reports_whether_more_remain(api, make_bridge, style):
    parameters, query_handler = STYLES[style]
    serve(api, query_handler)
    bridge = make_bridge(make_spec({"GET /r": make_operation(*parameters)}))
    full_result, partial_result = (
        await bridge.call("first_operation", {"_pages": 10}),
        await bridge.call("first_operation", {"_pages": 2}),
    )
    assert get_row_ids(full_result) == list(range(7))
    assert full_result.notes[-1] == "Fetched 3 pages, 7 items. No more remain."
    assert get_row_ids(partial_result) == list(range(6))
    assert "Fetched 2 pages, 6 items. More" in partial_result.notes[-1]
    if parameters:
        assert get_row_ids(
            await bridge.call(
                "first_operation", json.loads(partial_result.notes[-1].partition("Next page: first_operation ")[2])
            )
        ) == [6]


async def test_page_size_capped_by_api_loses_no_row(api, make_bridge):
    serve(api, make_page_number_handler(1))
    bridge = make_bridge(
        make_spec(
            {"GET /r": make_operation(make_parameter("page", schema=INTEGER), make_parameter("limit", schema=INTEGER))}
        )
    )
    assert (await bridge.call("first_operation", {"limit": 100, "_pages": 9, "_select": "[].id"})).json() == list(
        range(7)
    )


async def test_configured_cursor_in_request_body(api, make_bridge):
    def handle_request(exchange):
        items, next_offset = get_page(int(exchange.recorded_request.json.get("mark", 0)))
        exchange.respond({"other": list(range(9)), "out": {"rows": items}, "resume": next_offset and str(next_offset)})

    api.handler = handle_request
    paging = {"style": "cursor", "argument": "mark", "items": "out.rows", "next": "resume"}
    bridge = make_bridge(
        make_spec({"POST /r": make_request_body(make_object(mark=STRING))}),
        tools={"first_operation": {"read": True, "paging": paging}},
    )
    assert get_row_ids(await bridge.call("first_operation", {"_pages": 9})) == list(range(7))


async def test_link_to_another_origin_is_not_followed(api, make_bridge):
    with MockServer() as other_origin:
        api.set_response([1], link=f'<{other_origin.url}/r?p=2>; rel="next"')
        result = await make_bridge(make_spec({"GET /r": {}}), auth=SECRET).call("first_operation", {"_pages": 5})
        assert other_origin.requests == []
    assert "on another origin. More remain." in result.notes[-1]


async def test_next_link_is_sent_with_api_key_and_pins_and_key_is_redacted(api, make_bridge):
    api.handler = lambda exchange: exchange.respond(
        [len(api.requests)], link=f'</r?p={len(api.requests)}&k={exchange.recorded_request.query["k"]}>; rel="next"'
    )
    document = add_security(
        make_spec({"GET /r": make_operation(make_parameter("org"))}), s={"type": "apiKey", "in": "query", "name": "k"}
    )
    result = await make_bridge(document, auth="key-0123456789", tools={"*": {"pin": {"org": "a"}}}).call(
        "first_operation", {"_pages": 2}
    )
    assert api.requests[1].target == "/r?p=1&org=a&k=key-0123456789"
    assert "0123456789" not in repr(result)


@pytest.mark.parametrize(
    ("handle_second_page", "expected_reason"),
    [
        (lambda exchange: exchange.respond(status=403), "gave HTTP 403"),
        (lambda exchange: exchange.wait_for_disconnect(), "Stopped because the call reached `timeout` (1 s)."),
        (lambda exchange: exchange.respond([1]), "same page"),
    ],
)
async def test_failure_on_later_page_returns_earlier_rows(api, make_bridge, handle_second_page, expected_reason):
    api.handler = lambda exchange: (
        handle_second_page(exchange)
        if exchange.recorded_request.query
        else exchange.respond([1], link='</r?p=2>; rel="next"')
    )
    result = await make_bridge(make_spec({"GET /r": {}}), timeout=1).call("first_operation", {"_pages": 5})
    assert (result.json(), result.is_error) == ([1], False)
    assert expected_reason in result.notes[-1]
    assert "More remain" in result.notes[-1]


async def test_reserved_arguments_are_advertised_only_where_applicable(make_bridge):
    document = make_spec(
        {
            "GET /list": make_responses(make_array(STRING)),
            "GET /one": make_responses(make_object(id=INTEGER)),
            "GET /picture": make_responses({}, "image/png"),
            "DELETE /one": {"responses": {"204": {"description": "gone"}}},
        }
    )
    assert {tool.name: list(tool.input_schema["properties"]) for tool in make_bridge(document).catalog.tools()} == {
        "first_operation": ["_select", "_pages"],
        "get_one": ["_select"],
        "get_picture": [],
        "delete_one": [],
    }


@pytest.mark.parametrize(
    ("pages", "expected_body"),
    [
        ([{"items": [1]}, {}, {"items": [2]}], {"items": [1, 2]}),
        ([{}, {"items": [2]}], {"items": [2]}),
        (
            [{"users": [1, 2, 3], "fields": ["a", "b"]}, {"users": [4], "fields": ["a", "b"]}],
            {"users": [1, 2, 3, 4], "fields": ["a", "b"]},
        ),
        (
            [{"data": [1], "included": ["u"]}, {"data": [2], "included": ["v"]}],
            {"data": [1, 2], "included": ["u", "v"]},
        ),
        (
            [{"files": [1, 2], "folders": [3]}, {"files": [4], "folders": [5, 6]}],
            {"files": [1, 2, 4], "folders": [3, 5, 6]},
        ),
        ([{"data": {"items": [1]}, "notices": []}, {"data": {"items": [2]}}], {"data": {"items": [1, 2]}}),
    ],
)
async def test_merging_loses_nothing_from_any_page(api, make_bridge, pages, expected_body):
    def handle_request(exchange):
        index = int(exchange.recorded_request.query.get("cursor", "c0")[1:])
        exchange.respond(pages[index] | ({"next_cursor": f"c{index + 1}"} if index + 1 < len(pages) else {}))

    api.handler = handle_request
    result = await make_bridge(make_spec({"GET /r": make_operation(make_parameter("cursor"))})).call(
        "first_operation", {"_pages": 9}
    )
    assert {key: value for key, value in result.json().items() if value} == expected_body
    assert len(api.requests) == len(pages)
