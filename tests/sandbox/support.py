import json
import re

from tests.support import INTEGER, STRING, make_object, make_operation, make_parameter, make_request_body, make_spec

ID_PARAMETER = make_parameter("id", "path", INTEGER)
STATUS_SCHEMA = STRING | {"enum": ["paid", "void"]}
SHOP_SPEC = make_spec(
    {
        "GET /orders": make_operation(
            make_parameter("offset", schema=INTEGER), make_parameter("from"), operationId="list_orders"
        ),
        "POST /orders": make_request_body({"type": "object"}) | {"operationId": "add_order"},
        "GET /orders/{id}": make_operation(ID_PARAMETER, operationId="get_order"),
        "PATCH /orders/{id}": make_operation(ID_PARAMETER, operationId="edit_order")
        | make_request_body(make_object(status=STATUS_SCHEMA)),
        "DELETE /orders/{id}": make_operation(ID_PARAMETER, operationId="drop_order"),
    }
)


def make_shop_handler(order_count=120, locked_ids=()):
    """Return a handler that serves orders in pages of 50, and responds 409 for the orders in `locked_ids`."""

    def handle_request(exchange):
        if exchange.recorded_request.path == "/orders":
            rows = [{"id": order_id, "cents": order_id} for order_id in range(1, order_count + 1)]
            return exchange.respond(
                {"total": order_count, "data": rows[int(exchange.recorded_request.query.get("offset", 0)) :][:50]}
            )
        order_id = int(exchange.recorded_request.path.rpartition("/")[2])
        return (
            exchange.respond({"error": "locked"}, 409) if order_id in locked_ids else exchange.respond({"id": order_id})
        )

    return handle_request


def get_text_with_notes(result):
    return "\n".join([result.text, *result.notes])


def parse_suggested_arguments(text, tool):
    """Return the arguments of the call to `tool` that `text` suggests, or None."""
    match = re.search(rf"{tool} (\{{.*)", text)
    return match and json.JSONDecoder().raw_decode(match[1])[0]


def get_written_ids(api):
    return [int(request.path.rpartition("/")[2]) for request in api.requests if request.method in ("PATCH", "DELETE")]


async def assert_script_values(bridge, cases):
    """Run each (code, expected value) of `cases` in `bridge`, whose worker they share, and report every mismatch."""
    mismatches = []
    for code, expected in cases:
        result = await bridge.script(code)
        if result.is_error or result.json() != expected:
            mismatches.append(f"{code}\nexpected: {expected!r}\nactual: {get_text_with_notes(result)}")
    assert not mismatches, "\n\n".join(mismatches)


async def assert_script_errors(bridge, cases):
    """Run each (code, expected fragments of its error) of `cases` in `bridge`, and report every mismatch."""
    mismatches = []
    for code, fragments in cases:
        result = await bridge.script(code)
        text = get_text_with_notes(result)
        if not result.is_error or not all(fragment in text for fragment in fragments):
            mismatches.append(f"{code}\nexpected an error with: {fragments}\nactual: {text}")
    assert not mismatches, "\n\n".join(mismatches)
