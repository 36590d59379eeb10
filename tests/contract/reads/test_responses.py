"""The findings for one response, and that none contains a response's values."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.contract.reads.support import ROW, ROWS, make_read
from tests.support import INTEGER, STRING, make_array, make_object, make_ref, make_responses, make_spec

pytestmark = pytest.mark.anyio
NULL = {"type": "null"}
SCHEMAS = {
    "Cat": make_object("kind", "lives", kind={"enum": ["cat"]}, lives=INTEGER, coat={"enum": ["long"]}),
    "Dog": make_object("kind", "breed", kind={"enum": ["dog"]}, breed=STRING),
    "Color": {"enum": ["red"]},
    "Password": {"type": "string", "writeOnly": True},
    "Tree": make_object(size=INTEGER, children=make_array(make_ref("Tree"))),
    "Loop": {"anyOf": [make_ref("Loop"), STRING]},
}
PET = {"oneOf": [make_ref("Cat"), make_ref("Dog")]}
UNTAGGED = {"anyOf": [make_object("iban", iban=STRING, bank=STRING), make_object("pan", pan=STRING)]}
MAP = {"type": "object", "additionalProperties": ROW}


def make_single_read(schema, version="3.0.3"):
    return make_spec({"GET /value": make_read("get_value", schema)}, version, SCHEMAS)


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, 2.0, []),
        (INTEGER, True, [("wrong-type", "x")]),
        ({"type": "number", "minimum": 0}, -1.50, [("constraint-violated", "x")]),
        (STRING, None, [("wrong-type", "x")]),
        (STRING | {"nullable": True, "enum": ["a"]}, None, []),
        ({"allOf": [make_ref("Color")], "nullable": True}, None, []),
        ({"allOf": [PET], "nullable": True}, None, []),
        (make_ref("Color"), "blue", [("invalid-enum", "x")]),
        ({"enum": [1]}, True, [("invalid-enum", "x")]),
        (STRING | {"format": "date-time"}, "yesterday", [("constraint-violated", "x")]),
        (STRING | {"format": "made-up"}, "a", []),
        (make_object("a", "b", a=STRING | {"writeOnly": True}, b=make_ref("Password")), {}, []),
        (make_object("a", a=STRING | {"readOnly": True}), {}, [("missing-field", "x.a")]),
        (make_object(a=make_ref("Password")), {"a": "b"}, [("undeclared-field", "x.a")]),
        (
            ROWS,
            [{"id": 1}, {"id": 2, "cost": 1}, {}],
            [("missing-field", "x[*].id"), ("undeclared-field", "x[*].cost")],
        ),
        ({"allOf": [ROW, make_object(a=STRING)]}, {"id": 1, "a": "b"}, []),
        (ROW | {"additionalProperties": True}, {"id": 1, "a": 1}, []),
        ({"type": "object"}, {"a": {"b": 1}}, []),
        (MAP, {"ada": {"id": "1", "age": 3}}, [("undeclared-field", "x.*.age"), ("wrong-type", "x.*.id")]),
        (ROW, {"id": 1, "ada@example.com": 1, "ord_9182": "a"}, [("undeclared-field", "x.*")]),
        (ROW, {"id": 1, "ada": {"name": "ada"}}, [("undeclared-field", "x.*")]),
        (ROW, {"id": 1, "sha256Sum": 1}, [("undeclared-field", "x.sha256Sum")]),
        (PET, {"kind": "dog", "breed": "pug"}, []),
        (PET, {"kind": "cat", "lives": "9"}, [("wrong-type", "x.lives")]),
        (PET, {"kind": "cat", "lives": 9, "coat": "no"}, [("invalid-enum", "x.coat")]),
        (PET, {"kind": "cat", "breed": "a"}, [("missing-field", "x.lives"), ("undeclared-field", "x.breed")]),
        (PET, {"kind": "fox"}, [("invalid-enum", "x.kind")]),
        (PET, [], [("wrong-type", "x")]),
        (UNTAGGED, {"iban": "a", "bank": 1}, [("wrong-type", "x.bank")]),
        (UNTAGGED, {}, [("wrong-type", "x")]),
        ({"oneOf": [make_object(a=STRING), make_object(b=STRING)]}, {"a": "1", "b": "2"}, []),
        (make_ref("Tree"), {"children": [{"size": "1"}]}, [("wrong-type", "x.children[*].size")]),
        (make_ref("Loop"), "a", []),
    ],
)
async def test_value_is_validated(run_reads, schema, value, expected):
    run = await run_reads(make_single_read(make_object(x=schema)), {"/value": {"x": value}})
    assert sorted(finding[1:] for finding in run.findings) == expected


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"type": ["string", "null"]}, None, []),
        ({"anyOf": [ROW, NULL]}, None, []),
        ({"anyOf": [ROW, NULL]}, {"id": None}, [("wrong-type", "x.id")]),
        ({"anyOf": [make_ref("Color"), NULL]}, "blue", [("invalid-enum", "x")]),
        ({"type": "array", "prefixItems": [STRING, INTEGER]}, ["a", "b"], [("wrong-type", "x[*]")]),
        ({"if": make_object("a"), "then": {"required": ["b"]}}, {"a": 1}, [("missing-field", "x.b")]),
    ],
)
async def test_openapi_3_1_value_is_validated(run_reads, schema, value, expected):
    run = await run_reads(make_single_read(make_object(x=schema), "3.1.0"), {"/value": {"x": value}})
    assert sorted(finding[1:] for finding in run.findings) == expected


async def test_swagger_allows_null_only_with_x_nullable(run_reads):
    response = {"description": "ok", "schema": make_object(a=STRING | {"x-nullable": True}, b=STRING)}
    spec = make_spec({"GET /value": {"operationId": "get_value", "responses": {"200": response}}}, "2.0")
    run = await run_reads(spec, {"/value": {"a": None, "b": None}})
    assert run.findings == {("get_value", "wrong-type", "b")}


async def test_returned_write_only_field_is_named_as_such(run_reads):
    spec = make_single_read(make_object(key={"anyOf": [make_ref("Password"), NULL]}), "3.1.0")
    run = await run_reads(spec, {"/value": {"key": "a"}})
    assert [problem.message for problem in run.problems] == ["key: is returned although it is `writeOnly`."]


async def test_finding_has_a_count_and_the_location_of_the_schema(run_reads):
    run = await run_reads(make_single_read(ROWS), {"/value": [{"id": "a"}, {"id": 1}, {"id": "b"}]})
    (problem,) = run.problems
    assert problem.message == "[*].id: must be integer; got string (2 times)."
    assert (problem.route, problem.reason, problem.values) == ("GET /value", "string", ("[*].id",))
    assert problem.source.pointer == "/paths/~1value/get/responses/200/content/application~1json/schema"


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"value": {"job": "a"}, "status": 202}, []),
        ({"value": {"id": 1}, "status": 202}, [("missing-field", "job"), ("undeclared-field", "id")]),
        ({"value": {"id": 1}, "status": 203}, [("undeclared-status", "203")]),
        ({"value": {}, "status": 503}, [("error-status", "503")]),
        ({"value": {"success": False, "error": "denied"}}, [("error-body",)]),
        ({"value": b"<html><input type=password>", "content_type": "text/html"}, [("error-body",)]),
        ({"value": b"id\n1", "content_type": "text/csv"}, [("wrong-media-type",)]),
        ({"value": b'{"id": '}, [("wrong-media-type",)]),
        ({"value": b""}, [("wrong-media-type",)]),
    ],
)
async def test_response_is_checked_against_its_own_status(run_reads, response, expected):
    responses = make_responses(ROW)["responses"]
    responses["202"] = make_responses(make_object("job", job=STRING))["responses"]["200"]
    spec = make_spec({"GET /value": {"operationId": "get_value", "responses": responses}})
    run = await run_reads(spec, {"/value": lambda exchange: exchange.respond(**response)})
    assert sorted(finding[1:] for finding in run.findings) == expected


@pytest.mark.parametrize(
    ("content_type", "body", "expected_count"),
    [("text/csv", b"a,b", 0), ("text/plain", b"[1]", 0), ("application/json", b"[1]", 1)],
)
async def test_declared_text_must_not_be_json(run_reads, content_type, body, expected_count):
    spec = make_spec({"GET /value": {"operationId": "get_value"} | make_responses(STRING, "text/csv")})
    run = await run_reads(spec, {"/value": lambda exchange: exchange.respond(body, content_type=content_type)})
    assert len(run.problems) == expected_count


@pytest.mark.parametrize(
    ("tool_config", "rows", "expected"),
    [
        ({"redact": ["id", "ssn"]}, [{"id": 1, "ssn": "a"}], []),
        ({"redact": ["ssn"]}, [{"id": 1}], [("redact-unmatched", "ssn")]),
        ({"redact": ["ssn"], "select": "[].nope"}, [], []),
        ({"select": "[].nope"}, [{"id": 1}], [("select-unmatched",)]),
        ({"select": "[].{a: id, b: nope}"}, [{"id": 1}], [("select-unmatched", "nope")]),
        ({"select": "[?id > `5`]"}, [{"id": 1}], []),
        ({"select": "abs(@)"}, [{"id": 1}], [("select-failed",)]),
    ],
)
async def test_select_and_redact_must_match(run_reads, tool_config, rows, expected):
    run = await run_reads(make_single_read(ROWS), {"/value": rows}, tools={"get_value": tool_config})
    assert sorted(finding[1:] for finding in run.findings) == expected


async def test_shared_redact_is_reported_once_if_no_response_has_it(run_reads):
    reads = {f"GET /{name}": make_read(f"list_{name}") for name in "abc"}
    spec = make_spec(reads | {"GET /d": make_read("list_d", make_array(make_object(iban=STRING)))})
    routes = {"/a": [{"id": 1}], "/b": [{"id": 1}], "/c": [{"email": "a"}], "/d": []}
    run = await run_reads(spec, routes, tools={"*": {"redact": ["email", "iban", "ssn"]}})
    assert run.findings == {("list_a", "redact-unmatched", "ssn")}


MARKERS = st.sampled_from(["ada.zq7391@example.com", "ord_7391", "7391", "7391a0c2-0000-4000-8000-00000000abcd"])
KEYS = st.sampled_from(["id", "kind", "lives", "tags", "pet", "error", "next", "items"]) | MARKERS
VALUES = st.recursive(
    MARKERS | st.sampled_from([7391, 7391.5, None, False]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=4),
    max_leaves=10,
)


@settings(max_examples=60)
@given(
    rows=st.lists(st.dictionaries(KEYS, VALUES), max_size=3), body=VALUES, status=st.sampled_from([200, 200, 404, 500])
)
async def test_results_contain_no_response_value(run_reads, rows, body, status):
    record = make_object("id", id=STRING | {"format": "uuid"}, kind=make_ref("Color"), tags=MAP, pet=PET)
    operations = {
        "GET /rows": make_read("list_rows", make_array(record)),
        "GET /rows/{id}": make_read("get_row", record, id=None),
        "GET /rows/{id}/parts": make_read("list_parts", ROWS, id={"type": "string", "maxLength": 4}),
    }
    routes = {"/rows": [*rows, {"id": "ord_7391"}], "/rows/ord_7391": (body, status)}
    run = await run_reads(make_spec(operations, schemas=SCHEMAS), routes, tools={"get_row": {"select": "abs(id)"}})
    assert run.problems
    assert "7391" not in repr([(case.problems, case.skip) for case in run.cases.values()])


@pytest.mark.parametrize(
    ("schema", "settings", "expected_codes"),
    [
        (make_object(success={"type": "boolean"}, message=STRING), {}, []),
        (make_object(success={"type": "boolean"}, message=STRING), {"error_when": "!success"}, ["error-body"]),
        (make_object("data", success={"type": "boolean"}, message=STRING, data=ROW), {}, ["error-body"]),
        ({"type": "object"}, {}, ["error-body"]),
    ],
)
async def test_envelope_that_matches_its_schema_is_no_finding(run_reads, schema, settings, expected_codes):
    routes = {"/value": {"success": False, "message": "disk full"}}
    run = await run_reads(make_single_read(schema), routes, tools={"get_value": {"read": True} | settings})
    assert (run.skips, [problem.code for problem in run.problems]) == ({}, expected_codes)


async def test_declared_text_that_resembles_an_envelope_is_no_finding(run_reads):
    responses = {"200": {"description": "OK", "content": {"text/plain": {"schema": STRING}}}}
    spec = make_spec({"GET /value": {"operationId": "get_value", "responses": responses}})
    routes = {"/value": lambda exchange: exchange.respond(b'{"error": "disk full"}', content_type="text/plain")}
    run = await run_reads(spec, routes)
    assert (run.skips, run.findings) == ({}, set())


async def test_each_wrong_type_has_its_own_baseline_key(run_reads):
    run = await run_reads(make_single_read(ROWS), {"/value": [{"id": None}, {"id": {}}]})
    assert sorted(problem.reason for problem in run.problems) == ["null", "object"]
