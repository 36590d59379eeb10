"""Arguments as models send them: coercion, version headers, partial updates and 64-bit integers."""

import pytest

from openapi_mcp import CallError
from tests.host_rules import find_host_rule_violations
from tests.support import (
    INTEGER,
    STRING,
    connect_in_memory,
    get_result_text,
    make_array,
    make_object,
    make_offline_bridge,
    make_operation,
    make_parameter,
    make_request_body,
    make_responses,
    make_spec,
)

pytestmark = pytest.mark.anyio

EXACT_ID, ROUNDED_ID = 811402957716340737, 811402957716340700
DATE = STRING | {"format": "date"}
MERGE_PATCH = "application/merge-patch+json"


def make_field_spec(schema):
    return make_spec({"POST /r": make_request_body(make_object(field=schema))}, "3.1.0")


async def list_definitions(bridge):
    async with connect_in_memory(bridge) as client:
        return {tool.name: tool.model_dump(by_alias=True) for tool in (await client.list_tools()).tools}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (STRING, 7, b'{"field":"7"}'),
        ({"enum": ["1", "2"]}, 2, b'{"field":"2"}'),
        (make_array(STRING), "1.10", b'{"field":["1.10"]}'),
        (make_array(STRING), 7, b'{"field":["7"]}'),
        (make_array(INTEGER), "7", b'{"field":[7]}'),
        ({"anyOf": [make_array(STRING), {"type": "null"}]}, "a", b'{"field":["a"]}'),
        (make_array(STRING), "", b"{}"),
        ({"type": "string", "minLength": 1}, "", b"{}"),
        (STRING, "", b'{"field":""}'),
        *((STRING | {"format": name}, "", b"{}") for name in ("date", "date-time", "uuid", "email")),
        ({"anyOf": [DATE, {"type": "null"}]}, "", b"{}"),
        (make_array(make_object(day=DATE)), [{"day": ""}], b'{"field":[{}]}'),
        (make_object(day=DATE) | {"required": ["day"]}, {"day": ""}, b'{"field":{"day":""}}'),
        ({"anyOf": [DATE, {"enum": [""]}]}, "", b'{"field":""}'),
        ({"anyOf": [DATE, STRING]}, "", b'{"field":""}'),
        (DATE | {"default": ""}, "", b'{"field":""}'),
        (STRING | {"format": "password"}, "", b'{"field":""}'),
        (DATE, "today", b'{"field":"today"}'),
        (INTEGER, str(2**100 + 1), b'{"field":%d}' % (2**100 + 1)),
    ],
)
def test_value_with_one_reading_is_coerced(schema, value, expected):
    assert make_offline_bridge(make_field_spec(schema)).preview("first_operation", {"field": value}).content == expected


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING, 1.1),
        (STRING, True),
        (make_array(STRING), "a,b"),
        (make_array(STRING), "['a']"),
        (make_array(make_array(INTEGER)), [1, 2]),
        (make_array(INTEGER), [""]),
    ],
)
def test_ambiguous_value_is_rejected(schema, value):
    with pytest.raises(CallError, match="must be"):
        make_offline_bridge(make_field_spec(schema)).preview("first_operation", {"field": value})


@pytest.mark.parametrize("media_type", ["application/json", MERGE_PATCH])
async def test_empty_string_omitted_from_update_is_reported(api, make_bridge, media_type):
    bridge = make_bridge(make_spec({"PATCH /r": make_request_body(make_object(a=INTEGER, b=INTEGER), media_type)}))
    result = await bridge.call("first_operation", {"a": "", "b": 1})
    assert api.requests[0].json == {"b": 1}
    assert any('"" there: a.' in note for note in result.notes)


@pytest.mark.parametrize("method", ["PATCH", "PUT"])
async def test_update_reports_omitted_empty_date_and_sends_empty_email(api, make_bridge, method):
    document = make_spec({f"{method} /r": make_request_body(make_object(day=DATE, email=STRING | {"format": "email"}))})
    arguments = {"day": "", "email": ""}
    result = await make_bridge(document).call("first_operation", arguments)
    await make_bridge(document, validation="relaxed").call("first_operation", arguments)
    assert [request.json for request in api.requests] == [{"email": ""}, arguments]
    assert any("there: day. An empty string did not clear" in note for note in result.notes)


def test_empty_date_filter_is_omitted_from_a_read_and_rejected_in_a_delete():
    operation = make_operation(make_parameter("before", schema=DATE))
    request = make_offline_bridge(make_spec({"GET /r": operation})).preview("first_operation", {"before": ""})
    assert str(request.url).endswith("/r")
    with pytest.raises(CallError, match='before: cannot be ""'):
        make_offline_bridge(make_spec({"DELETE /r": operation})).preview("first_operation", {"before": ""})


def test_empty_filter_does_not_widen_a_delete():
    bridge = make_offline_bridge(make_spec({"DELETE /r": make_operation(make_parameter("owner", schema=INTEGER))}))
    with pytest.raises(CallError, match='owner: cannot be ""'):
        bridge.preview("first_operation", {"owner": ""})


@pytest.mark.parametrize(
    ("route", "operation", "arguments"),
    [
        ("DELETE /r", make_request_body(make_object(owner=INTEGER)), {"owner": ""}),
        ("POST /r/delete", make_request_body(make_object(owner=INTEGER)), {"owner": ""}),
        ("POST /r/archive", make_operation(make_parameter("owner", schema=INTEGER)), {"owner": ""}),
        ("PATCH /r", make_request_body(make_object(where=make_object(owner=INTEGER))), {"where": {"owner": ""}}),
        (
            "DELETE /r/{table}",
            make_operation(make_parameter("table", "path"), make_parameter("owner", schema=INTEGER)),
            {"table": "a", "owner": ""},
        ),
    ],
)
def test_empty_filter_does_not_widen_a_bulk_write(route, operation, arguments):
    bridge = make_offline_bridge(make_spec({route: operation}))
    with pytest.raises(CallError, match='owner: cannot be ""'):
        bridge.preview("first_operation", arguments)


async def test_version_parameters_are_sent_unless_given(api, make_bridge):
    operation = make_operation(
        make_parameter("Shop-Version", "header", STRING | {"default": "2"}, required=True),
        make_parameter("X-ApiVersion", "header", {"enum": ["3"]}),
        make_parameter("api-version", "query", {"enum": ["4"]}, required=True),
        make_parameter("X-Expected-Version", "header", STRING | {"default": "0"}),
        make_parameter("X-Region", "header", STRING | {"default": "eu"}),
    )
    bridge = make_bridge(make_spec({"GET /r": operation}))
    assert "required" not in (await list_definitions(bridge))["first_operation"]["inputSchema"]
    await bridge.call("first_operation", {})
    await bridge.call("first_operation", {"Shop-Version": "1"})
    first, second = api.requests
    assert (first.headers["shop-version"], first.headers["x-apiversion"], first.query) == (
        "2",
        "3",
        {"api-version": "4"},
    )
    assert not {"x-expected-version", "x-region"} & first.headers.keys()
    assert second.headers["shop-version"] == "1"


async def test_merge_patch_is_partial_except_in_arrays(api, make_bridge):
    author = make_object("name", name=STRING, age=INTEGER)
    book = make_object("title", title=STRING, author=author, editors=make_array(author))
    bridge = make_bridge(make_spec({"PATCH /r": make_request_body(book, MERGE_PATCH)}))
    schema = (await list_definitions(bridge))["first_operation"]["inputSchema"]
    assert "required" not in schema and "required" not in schema["properties"]["author"]
    described = (await bridge.call("describe_operation", {"name": "first_operation"})).json()["arguments"]
    assert "required" not in described and "required" not in described["properties"]["author"]
    assert described["properties"]["editors"]["items"]["required"] == ["name"]
    await bridge.call("first_operation", {"author": {"age": 3}})
    assert "editors[0].name: is required" in (await bridge.call("first_operation", {"editors": [{"age": 3}]})).text
    assert [request.json for request in api.requests] == [{"author": {"age": 3}}]


async def test_put_does_not_require_carried_fields_or_version_header(api, make_bridge):
    record = make_object("title", "size", title=STRING, size=INTEGER)
    version = make_parameter("Shop-Version", "header", {"enum": ["2"]}, required=True)
    parameters = make_operation(make_parameter("id", "path"), version)
    operations = {
        "PUT /r/{id}": parameters | make_request_body(record),
        "GET /r/{id}": parameters | make_responses(record),
    }
    bridge = make_bridge(make_spec(operations))
    api.handler = lambda exchange: exchange.respond({"title": "Atlas", "size": 1})
    assert (await list_definitions(bridge))["first_operation"]["inputSchema"]["required"] == ["id"]
    result = await bridge.call("first_operation", {"id": "a", "size": 2})
    assert [request.headers["shop-version"] for request in api.requests] == ["2", "2"], result
    assert api.requests[1].json == {"title": "Atlas", "size": 2}


async def test_unsafe_numbers_are_enforced_but_not_listed(api, make_bridge):
    schema = make_object(
        id=INTEGER | {"minimum": 1, "maximum": 2**63 - 1, "default": EXACT_ID},
        kind={"enum": [1, EXACT_ID]},
        ratio={"type": "number", "minimum": -1.7e308, "maximum": float("inf")},
        ids=make_array(INTEGER) | {"default": [EXACT_ID], "maxItems": 2**63 - 1},
        name=STRING | {"example": EXACT_ID},
    )
    bridge = make_bridge(make_spec({"POST /r": make_request_body(schema)}))
    definition = (await list_definitions(bridge))["first_operation"]
    assert find_host_rule_violations(definition) == []
    assert definition["inputSchema"]["properties"]["id"] == {"type": "integer", "minimum": 1}
    assert str(EXACT_ID) in definition["inputSchema"]["properties"]["kind"]["description"]
    assert "must be at most" in (await bridge.call("first_operation", {"id": 2**63})).text
    await bridge.call("first_operation", {"id": 2**63 - 1, "ratio": 1.5})
    assert [request.json for request in api.requests] == [{"id": 2**63 - 1, "ratio": 1.5}]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (INTEGER, ROUNDED_ID),
        (INTEGER, -(2**53)),
        (INTEGER, 1.2345678901234568e22),
        (STRING, ROUNDED_ID),
        ({}, {"rows": [{"id": ROUNDED_ID}]}),
    ],
)
async def test_possibly_rounded_integer_from_host_is_rejected(api, make_bridge, schema, value):
    async with connect_in_memory(make_bridge(make_field_spec(schema))) as client:
        result = await client.call_tool("first_operation", {"field": value})
    assert result.is_error and "as a string" in get_result_text(result)
    assert api.requests == []


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, EXACT_ID, EXACT_ID),
        (INTEGER, 2**53 - 1, 2**53 - 1),
        (make_array(INTEGER), [str(ROUNDED_ID)], [ROUNDED_ID]),
        ({"type": "number", "format": "double"}, 10**18, 10**18),
        ({"type": "number"}, 6.02e23, 6.02e23),
    ],
)
async def test_exact_or_floating_point_number_from_host_is_sent(api, make_bridge, schema, value, expected):
    async with connect_in_memory(make_bridge(make_field_spec(schema))) as client:
        await client.call_tool("first_operation", {"field": value})
    assert api.requests[0].json == {"field": expected}


async def test_integers_from_python_and_scripts_are_exact(api, make_bridge):
    bridge = make_bridge(make_field_spec(INTEGER), scripts=True, confirm="none")
    await bridge.call("first_operation", {"field": ROUNDED_ID})
    async with connect_in_memory(bridge) as client:
        result = await client.call_tool("script_write", {"code": f"await api.first_operation(field={ROUNDED_ID})"})
    assert [request.json for request in api.requests] == [{"field": ROUNDED_ID}] * 2, get_result_text(result)


@pytest.mark.parametrize("tool_name", ["saved_echo", "custom_echo"])
async def test_saved_script_and_custom_tool_reject_rounded_integer(make_bridge, tool_name):
    def echo_id(row_id: int):
        return row_id

    script = {"description": "Echo.", "operations": ["first_operation"], "code": "row_id"}
    saved_scripts = {"saved_echo": script | {"arguments": {"row_id": INTEGER}}}
    bridge = make_bridge(make_spec({"GET /r": {}}), saved_scripts=saved_scripts)
    bridge.tool(name="custom_echo")(echo_id)
    async with connect_in_memory(bridge) as client:
        rejected = await client.call_tool(tool_name, {"row_id": ROUNDED_ID})
        accepted = await client.call_tool(tool_name, {"row_id": str(ROUNDED_ID)})
    assert rejected.is_error and "as a string" in get_result_text(rejected)
    assert get_result_text(accepted) == str(ROUNDED_ID)
