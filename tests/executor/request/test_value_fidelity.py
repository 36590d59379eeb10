"""The API receives exactly the values in the arguments, or the result reports the difference."""

from decimal import Decimal

import pytest

from tests.support import (
    INTEGER,
    STRING,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_request_body,
    make_spec,
    run_cli,
    write_file,
)

pytestmark = pytest.mark.anyio
AMOUNT = {"type": "number"}
RECORD = make_object(due=STRING, title=STRING, labels={"type": "object", "additionalProperties": STRING}, size=INTEGER)
PATCH = {"due": None, "labels": {"old": None, "new": "x"}}


@pytest.mark.parametrize("media_type", ["application/merge-patch+json", "application/strategic-merge-patch+json"])
async def test_null_in_a_merge_patch_is_sent(api, make_bridge, media_type):
    bridge = make_bridge(
        make_spec({"PATCH /r": make_operation(make_parameter("dry")) | make_request_body(RECORD, media_type)})
    )
    result = await bridge.call("first_operation", PATCH | {"dry": None, "_select": None, "size": "5"})
    assert (api.requests[0].target, api.requests[0].json, result.notes) == ("/r", PATCH | {"size": 5}, ())
    assert (await bridge.call("first_operation", {"due": None, "size": "many"})).is_error


@pytest.mark.parametrize(("method", "is_reported"), [("PATCH", True), ("PUT", True), ("POST", False)])
async def test_null_dropped_from_update_is_reported(api, make_bridge, method, is_reported):
    result = await make_bridge(make_spec({f"{method} /r": make_request_body(RECORD)})).call("first_operation", PATCH)
    assert api.requests[0].json == {"labels": {"new": "x"}}
    assert ("null there: due, labels.old." in str(result.notes)) == is_reported


@pytest.mark.parametrize("digits", ["1.123456789012345678", "10.50", "123456789012345678901.5"])
async def test_decimal_digits_are_preserved(api, make_bridge, digits):
    document = make_spec(
        {
            "POST /r": make_operation(make_parameter("fee", schema=AMOUNT))
            | make_request_body(make_object(sum=AMOUNT, lines=make_array(make_object(sum=AMOUNT))))
        }
    )
    bridge = make_bridge(document)
    api.set_response(f'{{"sum": {digits}}}'.encode())
    result = await bridge.call("first_operation", {"fee": digits, "sum": digits, "lines": f'[{{"sum": {digits}}}]'})
    assert api.requests[0].target == f"/r?fee={digits}"
    assert api.requests[0].body.decode() == f'{{"sum":{digits},"lines":[{{"sum":{digits}}}]}}'
    await bridge.call("first_operation", result.json())
    await bridge.call("first_operation", {"sum": Decimal(digits)})
    await make_bridge(document, tools={"*": {"pin": {"sum": digits}}}).call("first_operation")
    assert {request.body.decode() for request in api.requests[1:]} == {f'{{"sum":{digits}}}'}


async def test_integral_decimal_is_sent_as_integer(api, make_bridge):
    await make_bridge(make_spec({"GET /r": make_operation(make_parameter("n", schema={"type": "integer"}))})).call(
        "first_operation", {"n": "10.00"}
    )
    assert api.requests[0].target == "/r?n=10"


def test_cli_preserves_decimal_digits():
    command = (
        "call",
        write_file("spec.yaml", make_spec({"POST /r": make_request_body(make_object(sum=AMOUNT))})),
        "--base-url",
        "http://127.0.0.1:9",
    )
    assert (
        '{"sum":0.10000000000000000001}'
        in run_cli(
            *command, "--tool", "first_operation", "--dry-run", "--args", '{"sum": 0.10000000000000000001}'
        ).stdout
    )


PIN_DOCUMENT = make_spec(
    {
        "POST /free": make_operation(make_parameter("tenant")) | make_request_body({"type": "object"}),
        "POST /rows": make_operation(make_parameter("tenant"), operationId="rows")
        | make_request_body(make_array(make_object(tenant=STRING))),
        "POST /bare": {"operationId": "bare"} | make_request_body({"type": "object"}),
        "POST /open": {"operationId": "open"}
        | make_request_body(make_object(a=STRING) | {"additionalProperties": True}),
        "POST /r/{id}": make_operation(make_parameter("id", "path"), operationId="edit")
        | make_request_body(make_object(owner=make_object(id=STRING))),
    }
)


@pytest.mark.parametrize(
    ("name", "arguments", "is_sent"),
    [
        ("first_operation", {"body": {"tenant": "other"}}, False),
        ("first_operation", {"body": '{"Tenant": "other"}'}, False),
        ("first_operation", {"body": {"records": [{"data": {"tenant": None}}]}}, False),
        ("rows", {"body": [{"tenant": "acme"}, {"tenant": "other"}]}, False),
        ("bare", {"body": {"tenant": "other"}}, False),
        ("open", {"TENANT": "other"}, False),
        ("first_operation", {"body": {"tenant": "acme", "note": "tenant"}}, True),
        ("edit", {"owner": {"id": "someone"}}, True),
    ],
)
async def test_body_field_cannot_override_pin(api, make_bridge, name, arguments, is_sent):
    result = await make_bridge(PIN_DOCUMENT, tools={"*": {"pin": {"tenant": "acme", "id": "7"}}}).call(name, arguments)
    assert (len(api.requests), "is fixed by the bridge" in result.text) == (int(is_sent), not is_sent)


@pytest.mark.parametrize(
    ("operation", "arguments", "location"),
    [
        (
            make_request_body(make_object(hook=make_object(url=STRING))),
            {"hook": {"url": "/in?key=[redacted]"}},
            "hook.url",
        ),
        (make_request_body(make_object(url=STRING), "application/x-www-form-urlencoded"), {"url": "[redacted]"}, "url"),
        (make_operation(make_parameter("key")), {"key": "[redacted]"}, "key"),
        (
            make_request_body({"type": "string", "format": "binary"}, "image/svg"),
            {"body": {"base64": "W3JlZGFjdGVkXQ=="}},
            "The request",
        ),
    ],
)
async def test_write_containing_redaction_marker_is_rejected(api, make_bridge, operation, arguments, location):
    result = await make_bridge(make_spec({"PUT /r": operation})).call("first_operation", arguments)
    assert (api.requests, f"{location}: has [redacted]" in result.text) == ([], True)
