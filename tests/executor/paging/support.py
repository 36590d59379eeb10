"""An in-process mock of a paged API, its rows, and parsers for the paging note in a result."""

import json
import re
from typing import NamedTuple

import httpx

from tests.support import make_offline_bridge, make_operation, make_parameter, make_spec

ORIGIN = "http://127.0.0.1:9"
ROWS = [{"id": row_id, "name": f"row {row_id}"} for row_id in range(101, 126)]
ROW_IDS = [row["id"] for row in ROWS]
PAGE_SIZE = 10
INCOMPLETE_STATUSES = ("More remain", "More may remain")


class MockRequest(NamedTuple):
    path: str
    query: dict
    headers: httpx.Headers
    body: dict
    method: str

    def get_int(self, name, default=0):
        """Return the query parameter `name` as an integer."""
        return int(self.query.get(name, default))


def get_rows_at(offset):
    return ROWS[offset : offset + PAGE_SIZE]


def get_page(page_number):
    """Return the rows of a page. The first page is number 1."""
    return get_rows_at((page_number - 1) * PAGE_SIZE)


def choose_if_more(offset, value, otherwise=None):
    """Return `value` if rows remain after the page that starts at `offset`, and `otherwise` if not."""
    return value if offset + PAGE_SIZE < len(ROWS) else otherwise


def build_operation(**schemas):
    """Return an OpenAPI operation that has a query parameter for each keyword argument."""
    return make_operation(*(make_parameter(name, schema=schema) for name, schema in schemas.items()))


def build_bridge(handler, operation, route="GET /things", request_log=None, **tool_settings):
    """Return a bridge whose `first_operation` requests go to `handler` and are appended to `request_log`.

    `handler` takes a MockRequest, and returns a body or a tuple of status, headers and body.
    """

    def handle_request(request):
        request_body = json.loads(request.content or "{}")
        mock_request = MockRequest(
            request.url.path, dict(request.url.params), request.headers, request_body, request.method
        )
        if request_log is not None:
            request_log.append(mock_request)
        response = handler(mock_request)
        status, headers, body = response if isinstance(response, tuple) else (200, {}, response)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | {name: str(value) for name, value in headers.items()}
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(content))

    tools = {"first_operation": {"read": True} | tool_settings}
    return make_offline_bridge(
        make_spec({route: operation}), http_transport=httpx.MockTransport(handle_request), tools=tools, retries=0
    )


def get_list_status(result):
    """Return the sentence in the notes that says whether more rows remain, without its period, or ""."""
    statuses = re.findall(r"No more remain|More remain|More may remain", " ".join(result.notes))
    assert len(statuses) <= 1
    return statuses[0] if statuses else ""


def get_reported_count(result):
    """Return the row count in the notes, or None."""
    match = re.search(r"(\d+) items", " ".join(result.notes))
    return match and int(match[1])


def get_next_arguments(result):
    """Return the arguments of the call that the notes suggest for the next page, or None."""
    match = re.search(r"Next page: first_operation (\{.*\})", " ".join(result.notes))
    return match and json.loads(match[1])
