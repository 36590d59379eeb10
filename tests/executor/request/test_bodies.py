"""Encoding of XML, JSON Lines, multipart and form bodies."""

from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given
from hypothesis import strategies as st

from openapi_mcp import CallError
from tests.support import (
    INTEGER,
    STRING,
    make_array,
    make_object,
    make_offline_bridge,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
)

pytestmark = pytest.mark.anyio
BINARY = {"type": "string", "format": "binary"}
CSV_UPLOAD = {"text": "a,b", "filename": "a.csv"}


def add_xml_hints(schema, **hints):
    return schema | {"xml": hints}


def preview_xml_body(schema, arguments, **schemas):
    bridge = make_offline_bridge(make_spec({"POST /r": make_request_body(schema, "application/xml")}, schemas=schemas))
    return (
        bridge.preview("first_operation", arguments)
        .content.decode()
        .removeprefix('<?xml version="1.0" encoding="utf-8"?>')
    )


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        (STRING, "a<&>\r", "<R><f>a&lt;&amp;&gt;&#13;</f></R>"),
        ({"type": "boolean"}, False, "<R><f>false</f></R>"),
        (add_xml_hints(STRING, name="G", attribute=True), '"', '<R G="&quot;" />'),
        (
            add_xml_hints(STRING, nodeType="attribute", prefix="p", namespace="urn:p"),
            "v",
            '<R p:f="v" xmlns:p="urn:p" />',
        ),
        (add_xml_hints(STRING, nodeType="text"), "v", "<R>v</R>"),
        (add_xml_hints(STRING, namespace="urn:d"), "v", '<R><f xmlns="urn:d">v</f></R>'),
        (make_array(INTEGER), [1, 2], "<R><f>1</f><f>2</f></R>"),
        (add_xml_hints(make_array(add_xml_hints(INTEGER, name="n")), name="unused"), [1], "<R><n>1</n></R>"),
        (add_xml_hints(make_array(INTEGER), wrapped=True), [1], "<R><f><f>1</f></f></R>"),
        (add_xml_hints(make_array(add_xml_hints(INTEGER, name="n")), wrapped=True, name="N"), [], "<R><N /></R>"),
        (make_ref("Named"), {"id": 1}, '<R><named id="1" /></R>'),
        (make_ref("Named") | {"xml": {"name": "own"}}, {"id": 1}, '<R><own id="1" /></R>'),
        (make_ref("R"), {"f": {}}, "<R><f><f /></f></R>"),
        ({"type": "object"}, {"a": {"b": [1, 2]}}, "<R><f><a><b>1</b><b>2</b></a></f></R>"),
        ({"oneOf": [make_ref("Named"), make_object(z=STRING)]}, {"z": "v"}, "<R><f><z>v</z></f></R>"),
    ],
)
def test_xml_hints_control_serialization(field, value, expected):
    named = add_xml_hints(make_object(id=add_xml_hints(INTEGER, attribute=True)), name="named")
    assert preview_xml_body(make_ref("R"), {"f": value}, R=make_object(f=field), Named=named) == expected


def test_xml_uses_spec_field_order_and_infers_root_element():
    combined = {"allOf": [make_ref("Base"), make_object(a=STRING)]}
    assert (
        preview_xml_body(make_ref("R"), {"a": "1", "z": "2"}, R=combined, Base=make_object(z=STRING))
        == "<R><z>2</z><a>1</a></R>"
    )
    assert preview_xml_body(make_object(Tags=make_object(k=STRING)), {"Tags": {"k": "v"}}) == "<Tags><k>v</k></Tags>"
    pets = add_xml_hints(make_array(make_ref("Pet")), name="Pets")
    assert (
        preview_xml_body(pets, {"body": [{"k": "v"}]}, Pet=make_object(k=STRING)) == "<Pets><Pet><k>v</k></Pet></Pets>"
    )


@pytest.mark.parametrize("schema", [STRING, make_object(a=STRING, b=STRING)])
def test_xml_body_without_known_root_is_sent_as_text(schema):
    assert preview_xml_body(schema, {"body": "<a/>"}) == "<a/>"


@pytest.mark.parametrize("value", [{"a><b": 1}, {"a b='c'": 1}, {"": 1}, {"a": "\x00"}])
async def test_invalid_xml_names_and_characters_are_rejected(api, make_bridge, value):
    bridge = make_bridge(
        make_spec(
            {"POST /r": make_request_body(add_xml_hints(make_object(f={"type": "object"}), name="R"), "text/xml")}
        )
    )
    assert "nothing was sent" in (await bridge.call("first_operation", {"f": value})).text
    assert api.requests == []


@given(st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn"), include_characters="\r\n\t"), min_size=1))
def test_text_round_trips_through_xml(text):
    root = fromstring(
        preview_xml_body(
            add_xml_hints(make_object(a=add_xml_hints(STRING, attribute=True), b=STRING), name="R"),
            {"a": text, "b": text},
        )
    )
    assert (root.attrib, [(child.tag, child.text) for child in root]) == ({"a": text}, [("b", text)])


@pytest.mark.parametrize(
    ("media_type", "media", "expected"),
    [
        ("application/jsonl", {"schema": make_object(a=STRING)}, b'{"a":"x\\ny"}\n{}\n'),
        ("application/x-ndjson", {}, b'{"a":"x\\ny"}\n{}\n'),
        ("application/json-seq", {"itemSchema": make_object(a=STRING)}, b'\x1e{"a":"x\\ny"}\n\x1e{}\n'),
    ],
)
def test_list_is_encoded_as_json_lines(media_type, media, expected):
    bridge = make_offline_bridge(make_spec({"POST /r": {"requestBody": {"content": {media_type: media}}}}, "3.2.0"))
    assert bridge.preview("first_operation", {"body": [{"a": "x\ny"}, {}]}).content == expected


@pytest.mark.parametrize(
    ("operation", "value"),
    [
        (
            make_request_body(make_object(file={"type": "string", "format": "text/csv"}), "multipart/form-data"),
            CSV_UPLOAD,
        ),
        (make_request_body(BINARY, "multipart/form-data"), CSV_UPLOAD),
        (make_request_body(make_array(BINARY), "multipart/form-data"), [CSV_UPLOAD]),
        (make_operation(make_parameter("file", schema=BINARY, required=True)), CSV_UPLOAD),
        (
            make_operation(make_parameter("file", schema=make_array(BINARY)))
            | make_request_body(make_object(note=STRING), "multipart/form-data"),
            [CSV_UPLOAD],
        ),
    ],
)
def test_nonstandard_upload_schemas_are_sent_as_multipart(operation, value):
    request = make_offline_bridge(make_spec({"POST /r": operation})).preview("first_operation", {"file": value})
    assert request.url.endswith("/r") and request.headers["content-type"].startswith("multipart/form-data")
    assert b'name="file"; filename="a.csv"\r\nContent-Type: text/csv\r\n\r\na,b\r\n' in request.content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_body_is_loaded_from_file(encoding):
    Path("rows").write_text('{"a": "é"}\r\n\r\n', encoding, newline="")
    operations = {
        "POST /a": make_request_body(STRING, "text/csv"),
        "POST /b": make_request_body({}, "application/x-ndjson"),
    }
    bridge = make_offline_bridge(make_spec(operations), files=".")
    assert bridge.preview("first_operation", {"body": {"path": "rows"}}).content == '{"a": "é"}\r\n\r\n'.encode()
    assert bridge.preview("post_b", {"body": {"path": "rows"}}).content == '{"a":"é"}\n'.encode()
    assert bridge.preview("first_operation", {"body": "a,b"}).content == b"a,b"


async def test_body_from_file_is_subject_to_all_checks(api, make_bridge):
    Path("files").mkdir()
    Path("files/bulk").write_text('{"delete": {"_id": 1}}\n')
    Path("files/broken").write_text("{}\n{")
    bridge = make_bridge(make_spec({"POST /bulk": make_request_body({}, "application/x-ndjson")}), files="files")
    for path, message in {"bulk": "confirmation", "broken": "line 2", "../x": "not inside"}.items():
        assert message in (await bridge.call("first_operation", {"body": {"path": path}})).text
    assert api.requests == []


async def test_empty_form_lists_are_sent_as_empty_values_or_reported(api, make_bridge):
    schema = make_object(deep={"type": "object"}, joined=make_array(STRING), each=make_array(STRING))
    encoding = {"deep": {"style": "deepObject"}, "joined": {"explode": False}}
    bridge = make_bridge(
        make_spec({"POST /r": make_request_body(schema, "application/x-www-form-urlencoded", encoding=encoding)})
    )
    result = await bridge.call("first_operation", {"deep": {"tags": [], "n": 0}, "joined": [], "each": []})
    assert api.requests[0].body == b"deep%5Btags%5D=&deep%5Bn%5D=0&joined="
    assert result.notes == ("Not sent, since this form cannot encode an empty list: each.",)


def test_xml_name_cannot_override_pin():
    schema = add_xml_hints(make_object(tenant=add_xml_hints(STRING, name="TenantId")), name="R") | {
        "additionalProperties": True
    }
    bridge = make_offline_bridge(
        make_spec({"POST /r": make_request_body(schema, "text/xml")}),
        tools={"first_operation": {"pin": {"tenant": "mine"}}},
    )
    with pytest.raises(CallError, match="the XML name of tenant"):
        bridge.preview("first_operation", {"TenantId": "other"})


def test_stringified_path_loads_utf16_xml_file():
    Path("a.xml").write_text('<?xml version="1.0" encoding="UTF-16"?><a>é</a>', "utf-16")
    bridge = make_offline_bridge(make_spec({"POST /r": make_request_body(STRING, "application/xml")}), files=".")
    assert fromstring(bridge.preview("first_operation", {"body": '{"path": "a.xml"}'}).content).text == "é"
