"""Tests `test.searches`."""

import pytest

from openapi_mcp import Bridge
from tests.contract.shop import run_json, run_test, write_config


def list_messages(shop, *searches, flags=(), **settings):
    report = run_json(shop, *flags, searches=list(searches), skip=["*"], **settings)
    assert {finding["code"] for finding in report["findings"]} <= {"search-miss"}
    return [finding["message"] for finding in report["findings"]]


@pytest.mark.parametrize("route", ["DELETE /orders/{id}", "delete  /orders/{orderId}"])
def test_route_matches_with_any_variable_name(shop, route):
    assert list_messages(shop, {"query": "delete an order", "route": route, "within": 1}) == []


def test_miss_has_the_rank_and_the_routes_above(shop):
    routes = [hit.entry.operation.route for hit in Bridge.from_config(write_config(shop)).search("delete an order")]
    search = {"query": "delete an order", "route": routes[2]}
    (message,) = list_messages(shop, search | {"within": 2}, search | {"within": 3})
    assert message.endswith(f"its rank is 3 and `within` is 2. Above it: {routes[0]}, {routes[1]}.")


@pytest.mark.parametrize(
    ("query", "route", "expected_message"),
    [
        ("xylophone", "GET /orders", "the query has no hits."),
        ("status", "GET /orders", "the only hits are GET /status."),
        ("orders", "GET /order/{id}", "no operation has that route. Did you mean GET /orders/{id}?"),
        ("add an order", "POST /orders", "that operation is not served."),
    ],
)
def test_miss_names_its_cause(shop, query, route, expected_message):
    (message,) = list_messages(shop, {"query": query, "route": route}, flags=["--read-only"])
    assert message.endswith(expected_message)


def test_route_in_several_apis_needs_the_api_key(shop):
    search, api_keys = {"query": "delete an order", "route": "DELETE /orders/{id}", "within": 1}, ("east", "west")
    for invalid_search, message in ((search, "Set `api` to east or west"), (search | {"api": "wst"}, "mean west?")):
        result = run_test(shop, searches=[invalid_search], api_keys=api_keys)
        assert result.exit_code == 2 and message in result.stderr
    (message,) = list_messages(shop, search | {"api": "east"}, search | {"api": "west"}, api_keys=api_keys)
    assert message.startswith("west_delete_order: ") and "Above it: DELETE /orders/{id} (east)" in message


def test_baseline_accepts_a_miss_after_the_queries_are_reordered(shop):
    searches = [{"query": "xylophone", "route": "GET /nowhere"}, {"query": "xylophone", "route": "GET /orders"}]
    list_messages(shop, *searches, flags=["--baseline", "baseline.json", "--update-baseline"])
    (message,) = list_messages(
        shop, {"query": "zither", "route": "GET /orders"}, *searches, flags=["--baseline", "baseline.json"]
    )
    assert "zither" in message


@pytest.mark.parametrize("route", ["list_orders", "/orders"])
def test_route_without_a_method_is_an_error_before_any_request(shop, route):
    result = run_test(shop, searches=[{"query": "orders", "route": route}])
    assert (result.exit_code, shop.requests) == (2, [])
    assert "test.searches[0].route must be a method and a path" in result.stderr
