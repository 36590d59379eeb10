"""A small API and its config, for the tests of the `test` command."""

import json

from tests.support import (
    INTEGER,
    STRING,
    MockServer,
    add_security,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

PRIVATE_VALUE = "private-7391"
_ORDER = make_object("id", id=STRING, total=INTEGER)
_ID = make_parameter("id", "path")
SPEC = add_security(
    make_spec(
        {
            "GET /orders": make_operation(
                make_parameter("sql"),
                operationId="list_orders",
                summary="List orders",
                **make_responses(make_array(_ORDER)),
            ),
            "POST /orders": {"operationId": "add_order", "summary": "Add an order", **make_responses(_ORDER)},
            "GET /orders/{id}": make_operation(
                _ID, operationId="get_order", summary="Get an order", **make_responses(_ORDER)
            ),
            "DELETE /orders/{id}": make_operation(_ID, operationId="delete_order", summary="Delete an order"),
            "GET /status": {"operationId": "get_status", **make_responses(make_object(state=STRING))},
        }
    ),
    key={"type": "apiKey", "in": "header", "name": "X-Key"},
)


class ShopServer(MockServer):
    """Serves `order` on every orders route, and responds to GET /status with `status_code`."""

    def __init__(self):
        super().__init__(self._respond)
        self.order, self.status_code = {"id": PRIVATE_VALUE, "total": 5}, 200

    def _respond(self, exchange):
        request = exchange.recorded_request
        if request.path == "/status":
            exchange.respond({"state": PRIVATE_VALUE}, self.status_code)
        else:
            exchange.respond([self.order] if (request.method, request.path) == ("GET", "/orders") else self.order)

    def list_write_methods(self):
        return [request.method for request in self.requests if request.method != "GET"]


def write_config(shop, api_keys=("shop",), api_settings=None, file="openapi-mcp.yaml", **test_settings):
    api = {"spec": str(write_file("spec.yaml", SPEC)), "base_url": shop.url, "auth": "${SHOP_KEY}", "retries": 0}
    apis = {key: api | (api_settings or {}) for key in api_keys}
    return write_file(file, {"version": 1, "scripts": "off", "apis": apis, "test": test_settings})


def run_test(shop, *flags, **settings):
    return run_cli("test", "--config", write_config(shop, **settings), *flags)


def run_json(shop, *flags, **settings):
    result = run_test(shop, "--format", "json", *flags, **settings)
    assert result.exit_code in (0, 1), result.output
    report = json.loads(result.stdout)
    assert report["passed"] == (result.exit_code == 0)
    return report
