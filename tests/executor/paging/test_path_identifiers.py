"""A path parameter selects a page only if its name, or a page size beside it, says so."""

import pytest

from tests.executor.paging.support import ROWS, build_bridge, get_page, get_rows_at
from tests.support import INTEGER, make_operation, make_parameter

pytestmark = pytest.mark.anyio


def make_path_operation(*names):
    return make_operation(*(make_parameter(name, "path", INTEGER) for name in names))


async def test_id_named_index_is_never_changed():
    requests = []
    bridge = build_bridge(lambda _: ROWS[:10], make_path_operation("index"), "GET /issues/{index}/events", requests)
    await bridge.reply("first_operation", {"index": 1, "_pages": 3})
    assert [request.path for request in requests] == ["/issues/1/events"]


@pytest.mark.parametrize(
    ("route", "arguments", "get_rows"),
    [
        ("GET /rows/{page}", {"page": 1}, get_page),
        ("GET /rows/{start}/{limit}", {"start": 0, "limit": 10}, get_rows_at),
    ],
)
async def test_position_in_the_path_is_advanced(route, arguments, get_rows):
    operation = make_path_operation(*arguments)
    bridge = build_bridge(lambda request: get_rows(int(request.path.split("/")[2])), operation, route)
    response = await bridge.reply("first_operation", arguments | {"_pages": 5})
    assert response.content.value == ROWS
