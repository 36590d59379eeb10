"""Which reads are called, and where their arguments come from."""

import pytest

from openapi_mcp.model.errors import ConfigError
from tests.contract.reads.support import ROW, ROWS, make_read
from tests.support import (
    INTEGER,
    STRING,
    make_array,
    make_object,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
)

pytestmark = pytest.mark.anyio
ORDERS = {"GET /orders": make_read("list_orders", ROWS), "GET /orders/{id}": make_read("get_order", ROW, id=INTEGER)}
NOTES = ORDERS | {
    "GET /orders/{order_id}/notes": make_read("list_notes", ROWS, order_id=INTEGER),
    "GET /orders/{order_id}/notes/{id}": make_read("get_note", ROW, order_id=INTEGER, id=INTEGER),
}


def build_note_routes(order_count=20):
    """Only order 13 has a note."""
    routes = {"/orders": [{"id": number} for number in range(1, order_count + 1)]}
    for row in routes["/orders"]:
        routes |= {f"/orders/{row['id']}": row, f"/orders/{row['id']}/notes": []}
    return routes | {"/orders/13/notes": [{"id": 700}], "/orders/13/notes/700": {"id": 700}}


def list_paths(api, fragment):
    return [request.path for request in api.requests if fragment in request.path]


async def test_further_parents_are_tried_until_a_child_list_has_rows(api, run_reads):
    run = await run_reads(make_spec(NOTES), build_note_routes())
    assert (run.skips, run.findings) == ({}, set())
    assert list_paths(api, "/notes/") == ["/orders/13/notes/700"]


@pytest.mark.parametrize(
    ("settings", "expected_count"), [({}, 1 + 100 + 100), ({"rate_limit": "9999/second"}, 1 + 10 + 30)]
)
async def test_number_of_calls_is_bounded(api, run_reads, settings, expected_count):
    routes = build_note_routes(2000) | {"/orders/13/notes": []}
    run = await run_reads(make_spec(NOTES), routes, **settings)
    assert run.skips == {"get_note": "empty-list"}
    assert len(api.requests) == expected_count


@pytest.mark.parametrize(
    ("variable", "schema", "rows", "expected_value"),
    [
        ("index", INTEGER, [{"id": 90, "number": 4}], 4),
        ("username", STRING, [{"id": 1, "name": "Ada L", "login": "ada"}], "ada"),
        ("sku", STRING, {"data": [{"id": 1, "sku": "A-1"}], "total": 1}, "A-1"),
        ("name", STRING, {"items": [{"metadata": {"name": "web"}, "spec": {}}]}, "web"),
        ("thing", STRING, ["red"], "red"),
        ("thing", STRING, [{"id": 5, "name": "Blue one", "slug": "blue"}], "blue"),
        ("thing", STRING, [{"id": 5, "name": "blue"}], 5),
        ("user_id", INTEGER, [{"id": 5, "user": {"id": 8}}], 8),
        ("handle", STRING, [{"size": 5, "isbn": "978-3"}], "978-3"),
    ],
)
async def test_loosely_named_variable_is_found_in_rows(run_reads, variable, schema, rows, expected_value):
    detail = make_read("get_thing") | {"parameters": [make_parameter(variable, "path", schema)]}
    spec = make_spec({"GET /things": make_read("list_things"), f"GET /things/{{{variable}}}": detail})
    run = await run_reads(spec, {"/things": rows, f"/things/{expected_value}": {"id": 1}})
    assert (run.skips, run.findings) == ({}, set())


async def test_adjacent_variables_come_from_one_row(api, run_reads):
    spec = make_spec(
        {
            "GET /user/repos": make_read("list_repos"),
            "GET /repos/{owner}/{repo}": make_read("get_repo", owner=None, repo=None),
        }
    )
    rows = [{"id": 1, "name": "a", "owner": {"id": 7, "login": "x"}}, {"id": 2, "name": "b", "owner": {"login": "y"}}]
    run = await run_reads(spec, {"/user/repos": rows, "/repos/x/a": {}, "/repos/y/b": {}})
    assert (run.skips, sorted(list_paths(api, "/repos/"))) == ({}, ["/repos/x/a", "/repos/y/b"])


async def test_lookup_by_name_uses_the_outer_list(run_reads):
    spec = make_spec(ORDERS | {"GET /orders/by-name/{name}": make_read("find_order", name=None)})
    routes = {"/orders": [{"id": 1, "name": "a"}], "/orders/1": {"id": 1}, "/orders/by-name/a": {}}
    run = await run_reads(spec, routes)
    assert run.skips == {}


async def test_ids_come_from_references_and_embedded_rows(api, run_reads):
    spec = make_spec(
        ORDERS
        | {
            "GET /orders": make_read("list_orders", make_array(make_object(id=INTEGER, customer_id=INTEGER))),
            "GET /orders/{id}": make_read("get_order", id=INTEGER),
            "GET /orders/{id}/lines/{line_id}": make_read("get_line", id=INTEGER, line_id=INTEGER),
            "GET /customers/{id}": make_read("get_customer", id=INTEGER),
            "GET /invoices": make_read("list_invoices", None, make_parameter("orderId", required=True)),
        }
    )
    routes = {"/orders": [{"id": 1, "customer_id": 44}], "/orders/1": {"id": 1, "lines": [{"id": 6}]}}
    run = await run_reads(spec, routes | {"/orders/1/lines/6": {}, "/customers/44": {}, "/invoices": []})
    assert (run.skips, run.findings) == ({}, set())
    assert "/invoices?orderId=1" in [request.target for request in api.requests]


SHIPMENT = make_object(id=INTEGER, carrier=STRING)


@pytest.mark.parametrize(
    ("route", "schema", "parameters", "routes"),
    [
        ("/orders/{id}/shipments", ROWS, [], {"/orders/1/shipments": [], "/orders/2/shipments": [{"id": 70}]}),
        ("/deliveries", make_array(make_ref("ShipmentSummary")), [], {"/deliveries": [{"id": 70}]}),
        ("/orders/{id}/parcels", make_array(SHIPMENT), [], {"/orders/2/parcels": [{"id": 70, "carrier": "x"}]}),
        ("/orders/{id}", make_object(shipment_id=INTEGER), [], {"/orders/2": {"id": 2, "shipment_id": 70}}),
        ("/orders/{id}", make_object(shipment=ROW), [], {"/orders/2": {"id": 2, "shipment": {"id": 70}}}),
        ("/orders/{id}", make_object(shipments=ROWS), [], {"/orders/2": {"id": 2, "shipments": [{"id": 70}]}}),
        ("/orders/{id}", make_object(shipment_ids=make_array(INTEGER)), [], {"/orders/2": {"shipment_ids": [70]}}),
        ("/claims", make_array(make_object(lostShipmentId=INTEGER)), [], {"/claims": [{"lostShipmentId": 70}]}),
        ("/shipments/search", ROWS, [make_parameter("q", required=True)], {"/shipments/search": [{"id": 70}]}),
    ],
)
async def test_id_without_an_own_list_is_found_elsewhere(api, run_reads, route, schema, parameters, routes):
    variables = {"id": INTEGER} if "{" in route else {}
    operations = {
        "GET /orders": make_read("list_orders", ROWS),
        f"GET {route}": make_read("get_source", schema, *parameters, **variables),
        "GET /shipments/{shipment_id}": make_read("get_shipment", make_ref("Shipment"), shipment_id=INTEGER),
        "GET /shipments/{shipment_id}/events": make_read("list_events", ROWS, shipment_id=INTEGER),
    }
    spec = make_spec(operations, schemas={"Shipment": SHIPMENT, "ShipmentSummary": ROW})
    shipment_routes = {"/shipments/70": {"id": 70}, "/shipments/70/events": []}
    run = await run_reads(spec, {"/orders": [{"id": 1}, {"id": 2}]} | routes | shipment_routes)
    assert run.skips == {}
    assert {request.path for request in api.requests} >= shipment_routes.keys()


@pytest.mark.parametrize(
    ("schemas", "expected_query"),
    [
        ({"day": {"type": "string", "format": "date"}}, "day=2021-03-09"),
        ({"from": STRING, "to": STRING}, "from=2020-05-03&to=2021-03-09"),
        ({"since": {"type": "string", "format": "date-time"}}, "since=2020-05-03T23%3A59%3A59Z"),
        ({"year": INTEGER, "month": INTEGER}, "year=2021&month=3"),
        ({"period_month": {"type": "string", "pattern": r"^\d{4}-\d\d$"}}, "period_month=2021-03"),
        ({"q": {"type": "string", "minLength": 3}}, "q=Walnut"),
        ({"limit": {"type": "integer", "maximum": 5}}, "limit=5"),
        ({"weight": {"type": "number", "minimum": 2.5}}, "weight=2.5"),
        ({"net": {"type": "boolean"}}, "net=false"),
        ({"region": STRING}, "region=north"),
    ],
)
async def test_required_argument_is_guessed_and_its_rejection_is_a_skip(api, run_reads, schemas, expected_query):
    parameters = [make_parameter(name, schema=schema, required=True) for name, schema in schemas.items()]
    list_orders = make_read("list_orders", make_array(make_object(name=STRING, placed=STRING, region=STRING)))
    spec = make_spec({"GET /orders": list_orders, "GET /sales": make_read("get_sales", None, *parameters)})
    rows = [{"name": "Walnut desk", "placed": "2020-05-04"}, {"placed": "2021-03-09T10:00:00Z", "region": "north"}]
    run = await run_reads(spec, {"/orders": rows, "/sales": ({}, 422)})
    assert (run.skips, run.findings) == ({"get_sales": "guessed-argument"}, set())
    assert f"/sales?{expected_query}" in [request.target for request in api.requests]


@pytest.mark.parametrize(
    ("name", "schema", "value"),
    [
        ("status", {"enum": ["open", "archived"]}, "archived"),
        ("include_deleted", {"type": "boolean", "default": False}, "true"),
        ("expand", make_array({"enum": ["lines", "customer"]}), "customer"),
    ],
)
async def test_difference_that_only_a_filter_shows_is_found(run_reads, name, schema, value):
    def handle_request(exchange):
        query = exchange.recorded_request.query
        is_rejected = query.get(name, value) != value
        exchange.respond([{"id": "x" if query else 1}], 400 if is_rejected else 200)

    spec = make_spec({"GET /orders": make_read("list_orders", ROWS, make_parameter(name, schema=schema))})
    run = await run_reads(spec, {"/orders": handle_request})
    assert [problem.message for problem in run.problems] == [
        f"[*].id: must be integer; got string when `{name}` is set."
    ]


async def test_optional_argument_that_could_act_is_not_set(api, run_reads):
    flag = {"type": "boolean"}
    parameters = [make_parameter(name, schema=flag) for name in ("refresh", "mark_read", "burn", "include_and_purge")]
    parameters.append(make_parameter("all", schema=flag, description="Also marks every row as read."))
    status = make_parameter("status", schema={"enum": ["cancelled"]})
    operations = {
        "GET /orders": make_read("list_orders", ROWS, *parameters),
        "GET /orders/{id}": make_read("get_order", ROW, status, id=INTEGER),
    }
    await run_reads(make_spec(operations), {"/orders": [{"id": 1}], "/orders/1": {"id": 1}})
    assert [request.target for request in api.requests] == ["/orders", "/orders/1"]


async def test_difference_in_one_of_many_equal_records_is_found(run_reads):
    routes = build_note_routes(90) | {"/orders/58": {"id": "x"}, "/orders/77/notes": [{}]}
    run = await run_reads(make_spec(NOTES), routes)
    assert run.findings == {("get_order", "wrong-type", "id"), ("list_notes", "missing-field", "[*].id")}


async def test_read_with_only_empty_lists_is_marked(run_reads):
    run = await run_reads(make_spec(NOTES), build_note_routes(3))
    assert [name for name, case in run.cases.items() if case.is_empty] == ["list_notes"]


@pytest.mark.parametrize(
    ("fields", "expected_values"),
    [
        ({"example": 2024, "schema": INTEGER}, ["2024"]),
        ({"examples": {"first": {"value": "north"}}}, ["north"]),
        ({"schema": {"type": "integer", "examples": [3]}}, ["3"]),
        ({"schema": {"type": "boolean", "default": False}}, ["false"]),
        ({"schema": {"enum": ["a", "b"]}}, ["a", "b"]),
        ({"schema": {"const": "c"}}, ["c"]),
        ({}, []),
    ],
)
async def test_required_argument_comes_from_the_spec(api, run_reads, fields, expected_values):
    spec = make_spec(
        {"GET /sales": make_read("get_sales", None, make_parameter("by", required=True) | fields)}, "3.1.0"
    )
    run = await run_reads(spec, {"/sales": {}})
    assert [request.query["by"] for request in api.requests] == expected_values
    assert run.skips == ({} if expected_values else {"get_sales": "missing-argument"})


@pytest.mark.parametrize(
    ("status", "configured", "expected_skips", "expected_count"),
    [
        (404, {}, {"get_zip": "guessed-argument"}, 0),
        (422, {}, {"get_zip": "guessed-argument"}, 0),
        (500, {}, {}, 1),
        (404, {"get_zip": {"code": 123}}, {}, 1),
    ],
)
async def test_client_error_for_a_guess_is_a_skip(run_reads, status, configured, expected_skips, expected_count):
    spec = make_spec({"GET /zips/{code}": make_read("get_zip", code={"type": "string", "example": "123"})})
    run = await run_reads(spec, {"/zips/123": ({}, status)}, {"arguments": configured})
    assert (run.skips, len(run.problems)) == (expected_skips, expected_count)
    assert all("code" in case.skip.fix for case in run.cases.values() if case.skip)


async def test_404_for_a_listed_id_is_an_error_but_a_missing_part_is_not(run_reads):
    spec = make_spec(NOTES | {"GET /orders/{id}/receipt": make_read("get_receipt", ROW, id=INTEGER)})
    run = await run_reads(spec, {"/orders": [{"id": 1}, {"id": 2}], "/orders/1": {"id": 1}})
    assert run.findings == {("get_order", "error-status", "404"), ("list_notes", "error-status", "404")}
    assert run.skips == {"get_receipt": "not-applicable", "get_note": "missing-argument"}


async def test_404_for_a_listed_value_with_a_slash_is_a_skip(run_reads):
    spec = make_spec({"GET /refs": make_read("list_refs"), "GET /refs/{ref}": make_read("get_ref", ref=None)})
    run = await run_reads(spec, {"/refs": [{"ref": "refs/heads/main"}]})
    assert (run.skips, run.findings) == ({"get_ref": "guessed-argument"}, set())


async def test_details_are_read_for_each_kind_of_row(run_reads):
    rows = [{"id": number, "kind": "gift" if number == 137 else "plain"} for number in range(300)]
    routes = {f"/orders/{row['id']}": {"id": "x" if row["kind"] == "gift" else 1} for row in rows}
    run = await run_reads(make_spec(ORDERS), routes | {"/orders": rows})
    assert ("get_order", "wrong-type", "id") in run.findings


@pytest.mark.parametrize(
    "settings",
    [
        {"test": {"arguments": {"*_note*": {"order_id": 13}}}},
        {"test": {"arguments": {"list_notes": {"order_id": "13"}}}},
        {"tools": {"*_note*": {"pin": {"order_id": 13}}}},
    ],
)
async def test_fixed_parent_applies_to_its_children(api, run_reads, settings):
    run = await run_reads(make_spec(NOTES), build_note_routes(), **settings)
    assert (run.skips, list_paths(api, "/notes")) == ({}, ["/orders/13/notes", "/orders/13/notes/700"])


async def test_configured_child_is_not_blamed_for_other_parents(run_reads):
    run = await run_reads(make_spec(NOTES), build_note_routes(), {"arguments": {"get_note": {"id": 700}}})
    assert run.findings == set()


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"arguments": {"get_ordr": {"id": 1}}}, "'get_ordr' matches no read. Did you mean get_order"),
        ({"arguments": {"get_note": {"orderid": 1}}}, "argument 'orderid'. Did you mean order_id"),
        ({"arguments": {"get_order": {"id": "x"}}}, "for get_order, id: must be integer"),
        ({"skip": ["lst_orders"]}, "test.skip: 'lst_orders' matches no read. Did you mean list_orders"),
    ],
)
async def test_setting_without_effect_is_a_config_error(api, run_reads, settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        await run_reads(make_spec(NOTES), {}, settings)
    assert not api.requests


@pytest.mark.parametrize("settings", [{"exclude": ["list_orders"]}, {"tools": {"list_orders": {"hide": True}}}])
async def test_unserved_list_is_not_called_for_ids(api, run_reads, settings):
    run = await run_reads(make_spec(ORDERS), build_note_routes(), **settings)
    assert (run.skips, list(run.cases), api.requests) == ({"get_order": "missing-argument"}, ["get_order"], [])


async def test_arguments_of_an_excluded_read_stay_valid(run_reads):
    test = {"arguments": {"get_order": {"id": 1}}}
    run = await run_reads(make_spec(ORDERS), build_note_routes(), test, include=["list_orders"])
    assert (list(run.cases), run.skips) == (["list_orders"], {})


UNSAFE = {
    "GET /session/logout": make_read("get_session"),
    "GET /jobs/trigger": make_read("get_jobs"),
    "GET /cache": make_read("rebuild_cache"),
    "GET /mail": make_read("get_mail") | {"summary": "Sends the digest"},
    "GET /everything": make_read("wipe_everything"),
    "POST /orders/search": make_read("search_orders", ROWS) | make_request_body(make_object(query=STRING)),
    "POST /orders": make_read("create_order"),
    "GET /events": {"operationId": "get_events", "responses": {"200": {"content": {"text/event-stream": {}}}}},
    "GET /sync/status": make_read("sync_status"),
    "GET /triggers": make_read("list_triggers"),
    "GET /slow": make_read("get_slow"),
}


async def test_only_trusted_reads_are_called(api, run_reads):
    run = await run_reads(make_spec(UNSAFE), {"/sync/status": {}, "/triggers": []}, {"skip": ["/slow"]})
    assert run.skips == dict.fromkeys(["get_session", "get_jobs", "rebuild_cache", "get_mail"], "side-effect") | {
        "wipe_everything": "destructive",
        "search_orders": "inferred-read",
        "get_events": "stream",
        "get_slow": "configured",
    }
    assert sorted(request.path for request in api.requests) == ["/sync/status", "/triggers"]


async def test_declared_reads_are_called(api, run_reads):
    settings = {"post_reads": True, "tools": {"get_jobs": {"read": True}}, "include": ["get_jobs", "*order*"]}
    run = await run_reads(make_spec(UNSAFE), {"/jobs/trigger": {}, "/orders/search": []}, **settings)
    assert (run.skips, sorted(request.path for request in api.requests)) == ({}, ["/jobs/trigger", "/orders/search"])


async def test_enum_value_that_makes_a_write_is_not_sent(api, run_reads):
    action = make_parameter("action", schema={"enum": ["delete", "list"]}, required=True)
    spec = make_spec({"GET /api": make_read("get_api", None, action)})
    await run_reads(spec, {"/api": []}, root={"confirm": "none"})
    assert [request.target for request in api.requests] == ["/api?action=list"]
