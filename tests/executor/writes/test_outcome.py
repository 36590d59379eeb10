"""A response has the same outcome in a direct call, a script, the CLI and the audit log."""

import logging

import pytest

from tests.support import (
    INTEGER,
    SECRET,
    STRING,
    connect_in_memory,
    get_result_text,
    make_object,
    make_request_body,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

pytestmark = pytest.mark.anyio
SIGN_IN_PAGE = b"<!DOCTYPE html><title>Sign in</title>" + b"<script>var a = 1;</script><p>Welcome</p>" * 600
JSON_RESPONSES = make_responses(make_object(id=INTEGER))
ERROR_ENVELOPES = [
    {"ok": False, "error": "missing_scope", "needed": "chat:write", "provided": "identify"},
    {"success": False, "code": 500, "message": "Locked", "data": None, "traceId": "a1"},
    {"Success": "false"},
    {"success": 0, "message": "No stock"},
    {"status": False, "message": "Invalid key"},
    {"response": {"status": "error", "message": "No stock"}},
    {"success": False, "data": {"email": "is taken"}},
    {"success": False, "errors": [{"code": 7003}], "messages": [], "result": None},
    {"status": "error", "errorType": "bad_data", "error": "parse error"},
    {"status": "REQUEST_DENIED", "error_message": "The key is invalid.", "results": []},
    {"status": 403, "message": "No access"},
    {"type": "about:blank", "title": "Invalid", "status": 422, "detail": "No balance"},
    {"code": 1001, "msg": "余额不足", "data": None},
    {"code": "INVALID_TOKEN", "message": "Sign in again"},
    {"errcode": 40013, "errmsg": "invalid appid"},
    {"errorCode": "E42", "errorMessage": "No stock", "request_id": "r1"},
    {"error": {"code": 17, "message": "Limit reached"}},
    {"error": True, "message": "No", "data": {"field": "a"}},
    {"name": "ValidationError", "code": 422, "message": "Too long"},
    {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "No such method"}},
    {"id": 1, "result": None, "error": {"code": -5}},
    [{"jsonrpc": "2.0", "id": 1, "result": 1}, {"jsonrpc": "2.0", "id": 2, "error": {"code": -1}}],
    {"errors": [{"message": "Syntax error"}]},
    {"status": False, "message": "Invalid key"},
    {"ok": 0, "errmsg": "No such collection"},
    {"hasError": True, "message": "No stock"},
    {"code": 500, "message": "The transfer did not complete successfully"},
    {"code": 1000, "message": "Invalid parameter"},
    {"error": {"code": 200, "message": "Permissions error"}},
    {"error": {"code": 0, "message": "Invalid token"}},
    {"data": {"createUser": None}, "errors": [{"message": "Denied"}]},
]
DATA_BODIES = [
    {"id": 4, "success": False, "error": "2 tests failed"},
    {"buildId": "b4", "status": "failed"},
    {"uid": 3, "status": "failed", "error": {"code": "invalid_document_id"}},
    {"name": "operations/7", "done": True, "error": {"code": 3}},
    {"branch": "main", "duration": 9, "author": "ada", "success": False},
    {"level": "error", "code": 500, "message": "Timeout"},
    {"code": "SAVE10", "message": "10% off"},
    {"valid": False, "errors": ["too short"]},
    {"code": 0, "message": "", "data": None},
    {"code": 1, "msg": "success"},
    {"code": 7, "msg": "Here you are", "data": {"a": 1}},
    {"errcode": 0, "errmsg": "ok"},
    {"code": 100, "message": "Message queued"},
    {"success": 0, "skipped": 0},
    {"status": False},
    {"status": 2, "message": "Shipped"},
    {"error": None, "errors": [], "result": 1},
    {"error": {"code": 0, "message": "ok"}},
    {"error": 0.03},
    {"status": False},
    {"status": False, "message": "Disabled successfully"},
    {"success": 0, "skipped": 0},
    {"hasError": False, "message": "No stock"},
    {"code": 1000, "message": "No error"},
    {"code": 1, "message": "Saved successfully, but not published"},
    {"error": {"code": 0, "message": "No errors were found"}},
    {"ok": True, "error": "deprecated"},
    {"jsonrpc": "2.0", "id": 1, "result": {"success": False}},
    {"responses": [{"status": 500}]},
    [{"success": False, "error": "a"}],
]


@pytest.fixture
def get_response(api, make_bridge):
    async def call_operation(route, body, status=200, arguments=None, operation=None, headers=None, **settings):
        api.set_response(body, status, **(headers or {}))
        request_body = make_request_body({"type": "object"}, required=False) if route.startswith("POST") else {}
        bridge = make_bridge(make_spec({route: request_body | (operation or {})}), **settings)
        return await bridge.reply("first_operation", arguments or {})

    return call_operation


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(("bodies", "expected"), [(ERROR_ENVELOPES, "failed"), (DATA_BODIES, "done")])
async def test_envelope_is_an_error_and_record_is_data(api, make_bridge, method, bodies, expected):
    bridge = make_bridge(make_spec({f"{method} /items": {}}))
    misclassified = []
    for body in bodies:
        api.set_response(body)
        if (await bridge.reply("first_operation")).outcome != expected:
            misclassified.append(body)
    assert misclassified == []


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        ("GET /errors", {"errors": [{"message": "a"}]}, "done"),
        ("GET /items", {"errors": [{"message": "a"}], "total": 1}, "done"),
        ("GET /import/status", {"status": "failed", "error": "Row 3 is invalid"}, "done"),
        ("GET /import/status", {"status": "error", "message": "Invalid API key"}, "failed"),
        ("POST /config/validate", {"success": False, "errors": ["line 3"]}, "done"),
        ("POST /rooms", {"ok": False, "error": "name_taken", "name": "lobby"}, "failed"),
        ("POST /batch", {"responses": [{"status": 201}, {"status": 403}]}, "failed"),
        ("POST /batch", {"responses": [{"status": 201}, {"status": 200}]}, "done"),
        ("POST /users/bulk", {"created": 3, "failed": [{"row": 2}]}, "failed"),
        ("POST /users/bulk", {"created": 3, "failed": []}, "done"),
        ("POST /builds/batch-get", {"results": [{"id": 1, "status": "failed"}]}, "done"),
        ("POST /_bulk", {"errors": True, "items": [{"index": {"status": 400, "error": {"type": "a"}}}]}, "failed"),
        ("POST /_bulk", {"errors": False, "items": [{"delete": {"status": 404}}]}, "done"),
        ("POST /graphql", {"data": {"addUser": {"user": None, "userErrors": [{"message": "a"}]}}}, "failed"),
    ],
)
async def test_route_is_evidence(get_response, route, body, expected):
    assert (await get_response(route, body)).outcome == expected


@pytest.mark.parametrize(
    ("sent", "body", "expected"),
    [
        ({"status": "error"}, {"status": "error"}, "done"),
        ({"order_id": 5}, {"ok": False, "error": "No stock", "order_id": 5}, "failed"),
        ({"rows": [1, 2]}, {"results": [{"success": True}, {"success": False}]}, "failed"),
        ({"rows": [{"status": 500}]}, {"results": [{"id": 1, "status": 500}]}, "done"),
    ],
)
async def test_arguments_are_evidence(get_response, sent, body, expected):
    operation = make_request_body(make_object(**{name: {} for name in sent}))
    assert (await get_response("POST /items", body, arguments=sent, operation=operation)).outcome == expected


async def test_response_schema_is_evidence(get_response):
    body, coupon = {"code": 4711, "message": "10% off"}, make_responses(make_object(code=INTEGER, message=STRING))
    assert (await get_response("GET /coupon", body, operation=coupon)).outcome == "done"
    assert (await get_response("GET /coupon", body, operation=JSON_RESPONSES)).outcome == "failed"


async def test_referenced_response_schema_is_evidence(get_response):
    coupon = make_responses({"allOf": [make_object(code=INTEGER), make_object(message=STRING)]})
    response = await get_response("GET /coupon", {"code": 4711, "message": "10% off"}, operation=coupon)
    assert response.outcome == "done"


@pytest.mark.parametrize(
    ("body", "media_type", "expected", "explanation"),
    [
        ([{"status": 201}, {"status": 409}], "application/json", "failed", "1 of 2 parts failed, at index 1."),
        ([{"status": 201}], "application/json", "done", ""),
        (b"<a><status>HTTP/1.1 423 Locked</status></a>", "application/xml", "failed", "Every part"),
        ({"parts": ["?"]}, "application/json", "outcome unknown", "not recognized"),
    ],
)
async def test_parts_decide_the_outcome_of_207(get_response, body, media_type, expected, explanation):
    response = await get_response("POST /items", body, 207, headers={"content_type": media_type})
    assert (response.outcome, explanation in response.classification.explanation) == (expected, True)


@pytest.mark.parametrize(("query", "is_error"), [("{ a b }", False), ("mutation { a b }", True)])
async def test_partial_graphql_data_is_reported(api, make_bridge, query, is_error):
    api.set_response({"data": {"a": 1, "b": None}, "errors": [{"message": "Denied"}]})
    bridge = make_bridge(make_spec({"POST /graphql": make_request_body(make_object(query=STRING))}))
    result = await bridge.call("first_operation", {"query": query})
    assert (result.is_error, "partial" in str(result.notes), result.json()["data"]["a"]) == (is_error, True, 1)


@pytest.mark.parametrize(
    ("expression", "body", "expected"),
    [
        ("state == 'rejected'", {"id": 1, "state": "rejected"}, "failed"),
        ("state == 'rejected'", {"ok": False}, "done"),
        ("errcode", {"errcode": 0}, "done"),
        ("length(problems) > `0`", {"ok": False}, "failed"),
    ],
)
async def test_error_when_replaces_detection(get_response, expression, body, expected):
    response = await get_response("POST /items", body, error_when=expression)
    assert response.outcome == expected
    assert ("cannot be evaluated" in response.classification.caveat) == expression.startswith("length")


async def test_envelope_is_classified_before_redaction_and_redacted_as_an_error(get_response):
    body = {"ok": False, "detail": f"Bad key {SECRET}"}
    response = await get_response("POST /items", body, auth=SECRET, tools={"*": {"redact": ["ok"]}})
    assert response.outcome == "failed"
    assert response.content.value == {"ok": "[redacted]", "detail": "Bad key [redacted]"}


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("operation", "is_error"), [(JSON_RESPONSES, True), ({}, True), (make_responses(STRING, "text/html"), False)]
)
async def test_sign_in_page_is_a_short_error_unless_html_is_declared(api, make_bridge, method, operation, is_error):
    api.set_response(SIGN_IN_PAGE, content_type="text/html")
    async with connect_in_memory(make_bridge(make_spec({f"{method} /items": operation}))) as client:
        result = await client.call_tool("first_operation", {})
    assert (result.is_error, len(get_result_text(result)) < 1500) == (is_error, is_error)


@pytest.mark.parametrize(
    ("status", "location", "expected"),
    [
        (303, "/items/1", "done"),
        (302, "/items/1", "outcome unknown"),
        (303, "/users/sign_in?next=/items", "outcome unknown"),
        (303, "/oauth/authorize?client_id=a", "outcome unknown"),
        (307, "/login", "failed"),
    ],
)
async def test_write_redirected_to_sign_in_is_not_done(api, get_response, status, location, expected):
    response = await get_response("POST /items", b"", status, headers={"location": location})
    assert (response.outcome, len(api.requests)) == (expected, 1)


async def test_write_redirected_to_the_configured_login_form_is_not_done(api, make_bridge):
    api.handler = lambda exchange: (
        exchange.respond(set_cookie="sid=made-up-session")
        if exchange.recorded_request.path == "/enter"
        else exchange.respond(b"", 303, location="/enter")
    )
    login = [{"request": "POST /enter", "form": {"user": "ada"}}]
    response = await make_bridge(make_spec({"POST /items": {}}), auth={"login": login}).reply("first_operation")
    assert response.outcome == "outcome unknown"


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [({}, 201, "done"), ({}, 202, "accepted"), ({"ok": False}, 200, "failed"), ({}, 502, "outcome unknown")],
)
async def test_direct_call_script_and_audit_log_agree(api, make_bridge, caplog, body, status, expected):
    caplog.set_level(logging.INFO, "openapi_mcp")
    api.set_response(body, status)
    bridge, is_error = make_bridge(make_spec({"POST /items": {}})), expected in ("failed", "outcome unknown")
    direct_result = await bridge.call("first_operation")
    script_result = await bridge.script("await api.first_operation()")
    assert (direct_result.is_error, script_result.is_error) == (is_error, is_error)
    assert f"Writes: first_operation 1 {expected}." in script_result.notes
    lines = [record.msg for record in caplog.records if getattr(record.msg, "tool", "") == "first_operation"]
    assert [(line.outcome, line.write_outcome) for line in lines] == [("error" if is_error else "ok", expected)] * 2


@pytest.mark.parametrize(("body", "exit_code"), [({"ok": False}, 1), ({"ok": True}, 0)])
def test_exit_code_follows_the_outcome(api, body, exit_code):
    api.set_response(body)
    spec = write_file("spec.yaml", make_spec({"GET /items": {}}))
    assert run_cli("call", spec, "--tool", "first_operation", "--base-url", api.url).exit_code == exit_code


async def test_batch_of_records_with_a_failed_state_is_data_with_a_note(api, make_bridge):
    bridge = make_bridge(make_spec({"POST /jobs/bulk": {}}))
    api.set_response({"results": [{"id": 1, "status": "created"}, {"id": 2, "status": "failed"}]})
    result = await bridge.call("first_operation")
    assert not result.is_error and "1 of 2 parts failed" in " ".join(result.notes)
    api.set_response({"results": [{"id": 1, "status": "created"}, {"id": 2, "status": "failed", "error": "Too long"}]})
    assert (await bridge.call("first_operation")).is_error


OPAQUE_ID = "9b2f6c1e-52d7-4c1b-8a44-0d3f7e9a1c55"
BUILD_RESPONSES = make_responses(make_object(id=STRING, branch=STRING, success={}, error=STRING))


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ({"id": OPAQUE_ID, "success": False, "error": "No stock"}, {}, "failed"),
        ({"id": OPAQUE_ID, "ok": False, "message": "No stock"}, {}, "failed"),
        ({"id": OPAQUE_ID, "status": "error", "message": "No stock"}, {}, "failed"),
        ({"id": OPAQUE_ID, "error": {"code": "no_stock"}}, {}, "failed"),
        ({"id": OPAQUE_ID, "errors": [{"message": "No stock"}]}, {}, "failed"),
        ({"incidentId": "a7", "code": 409, "message": "No stock"}, {}, "failed"),
        ({"id": "req_a7", "status": "failed", "service": "orders"}, {}, "failed"),
        ({"id": "a7", "status": "failed"}, {"headers": {"x_request_id": "a7"}}, "failed"),
        ({"id": 4, "success": False, "error": "No stock"}, {"operation": JSON_RESPONSES}, "failed"),
        ({"id": 4, "success": False, "error": "Locked"}, {"arguments": {"body": {"id": 4}}}, "failed"),
        ({"id": OPAQUE_ID, "success": False}, {}, "done"),
        ({"id": OPAQUE_ID, "status": "failed", "error": "2 tests failed"}, {}, "done"),
        ({"id": OPAQUE_ID, "success": False, "error": "2 tests failed"}, {"status": 201}, "done"),
        ({"id": OPAQUE_ID, "success": False, "error": "2 tests failed"}, {"operation": BUILD_RESPONSES}, "done"),
        ({"id": OPAQUE_ID, "success": False, "error": "2 tests failed", "branch": "main"}, {}, "done"),
        ({"id": OPAQUE_ID, "code": 404, "message": "Moved"}, {"arguments": {"body": {"code": 404}}}, "done"),
    ],
)
async def test_id_in_error_envelope_is_not_a_record(get_response, body, options, expected):
    assert (await get_response("POST /items", body, **options)).outcome == expected


async def test_record_with_id_that_resembles_a_request_id_is_data(get_response):
    body = {"id": "req_a7", "status": "failed"}
    assert (await get_response("POST /requests", body)).outcome == "done"
    assert (await get_response("GET /items", body)).outcome == "done"
