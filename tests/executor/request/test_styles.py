"""Serialization of parameters in each OpenAPI style."""

import re
from urllib.parse import unquote

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from openapi_mcp import CallError
from tests.support import (
    STRING,
    make_array,
    make_object,
    make_offline_bridge,
    make_operation,
    make_parameter,
    make_request_body,
    make_spec,
)

LIST, OBJECT = ["a", "b"], {"x": 1, "y": 2}


def serialize_parameter(location, value, schema=None, version="3.2.0", **parameter_fields):
    """Return the serialized form of `value` for a parameter `p` in `location`."""
    path = "/r/{p}" if location == "path" else "/r"
    bridge = make_offline_bridge(
        make_spec(
            {f"GET {path}": make_operation(make_parameter("p", location, schema or {}, **parameter_fields))}, version
        )
    )
    return extract_parameter(location, bridge.preview("first_operation", {"p": value}))


def extract_parameter(location, request):
    if location in ("header", "cookie"):
        return request.headers.get("p" if location == "header" else "cookie")
    return request.url.partition("/r")[2][1:]


@pytest.mark.parametrize(
    ("location", "style", "unexploded_list", "exploded_list", "unexploded_object", "exploded_object"),
    [
        ("path", "simple", "a,b", "a,b", "x,1,y,2", "x=1,y=2"),
        ("path", "label", ".a,b", ".a.b", ".x,1,y,2", ".x=1.y=2"),
        ("path", "matrix", ";p=a,b", ";p=a;p=b", ";p=x,1,y,2", ";x=1;y=2"),
        ("header", "simple", "a,b", "a,b", "x,1,y,2", "x=1,y=2"),
        ("query", "form", "p=a,b", "p=a&p=b", "p=x,1,y,2", "x=1&y=2"),
        ("query", "spaceDelimited", "p=a%20b", "p=a&p=b", "p=x%201%20y%202", "x=1&y=2"),
        ("query", "pipeDelimited", "p=a%7Cb", "p=a&p=b", "p=x%7C1%7Cy%7C2", "x=1&y=2"),
        ("cookie", "cookie", "p=a,b", "p=a; p=b", "p=x,1,y,2", "x=1; y=2"),
    ],
)
def test_styles_match_openapi_style_table(
    location, style, unexploded_list, exploded_list, unexploded_object, exploded_object
):
    actual = [
        serialize_parameter(location, value, style=style, explode=explode)
        for value in (LIST, OBJECT)
        for explode in (False, True)
    ]
    assert actual == [unexploded_list, exploded_list, unexploded_object, exploded_object]


@pytest.mark.parametrize(
    ("location", "value", "parameter_fields", "expected"),
    [
        ("query", {"a": {"b": [1]}}, {"style": "deepObject"}, "p%5Ba%5D%5Bb%5D%5B%5D=1"),
        ("query", "a/b:c&d#%41%", {"allowReserved": True}, "p=a/b:c%26d%23%41%25"),
        ("query", [], {}, ""),
        ("query", "", {}, "p="),
        ("query", 1e-7, {}, "p=0.0000001"),
        ("query", 3.0, {}, "p=3"),
        ("query", 2**70, {}, f"p={2**70}"),
        ("query", {"a": "b c"}, {"content": {"application/json": {}}}, "p=%7B%22a%22%3A%22b%20c%22%7D"),
        ("header", "a b/é", {}, "a b/é"),
        ("cookie", "a b;c", {}, "p=a%20b%3Bc"),
        ("cookie", "a%20b", {"style": "cookie"}, "p=a%20b"),
        ("path", "a/b c", {"x-multi-segment": True}, "a/b%20c"),
        ("path", "a/b?c", {"allowReserved": True}, "a/b%3Fc"),
        ("path", "{p}", {}, "%7Bp%7D"),
        (
            "querystring",
            {"a": [1, 2], "b": "x y"},
            {"content": {"application/x-www-form-urlencoded": {}}},
            "a=1&a=2&b=x%20y",
        ),
        ("querystring", {"a": 1}, {"content": {"application/json": {}}}, "%7B%22a%22%3A1%7D"),
    ],
)
def test_edge_case_values_are_serialized(location, value, parameter_fields, expected):
    assert serialize_parameter(location, value, **parameter_fields) == expected


@pytest.mark.parametrize(
    ("collection_format", "expected"),
    [(None, "p=a,b"), ("multi", "p=a&p=b"), ("ssv", "p=a%20b"), ("tsv", "p=a%09b"), ("pipes", "p=a%7Cb")],
)
def test_swagger_collection_formats(collection_format, expected):
    parameter = {"name": "p", "in": "query", **make_array(STRING), "collectionFormat": collection_format}
    assert (
        extract_parameter(
            "query",
            make_offline_bridge(make_spec({"GET /r": make_operation(parameter)}, "2.0")).preview(
                "first_operation", {"p": LIST}
            ),
        )
        == expected
    )


@pytest.mark.parametrize(
    ("location", "value", "parameter_fields"),
    [
        *(("path", value, {}) for value in ("", ".", "..", "a/../b", "..\\a", [], None)),
        ("path", "a/%2e%2e/b", {"allowReserved": True}),
        ("path", ".", {"style": "label"}),
        ("path", "\n", {"style": "label"}),  # a dot segment with a trailing newline is rejected too
        *(("header", value, {}) for value in ("a\r\nb: c", "a\nb", "a\0")),
        ("cookie", "a; admin=1", {"style": "cookie"}),
    ],
)
def test_values_that_would_alter_request_structure_are_rejected(location, value, parameter_fields):
    with pytest.raises(CallError, match="p: "):
        serialize_parameter(location, value, **parameter_fields)


def test_adjacent_values_cannot_form_dot_segment():
    bridge = make_offline_bridge(
        make_spec(
            {
                "GET /r/{a}{b}/x": make_operation(
                    make_parameter("a", "path", style="label"), make_parameter("b", "path", style="label")
                )
            }
        )
    )
    assert bridge.preview("first_operation", {"a": "1", "b": "2"}).url.endswith("/r/.1.2/x")
    with pytest.raises(CallError):
        bridge.preview("first_operation", {"a": ".", "b": "2"})


def test_form_uses_encoding_of_each_field():
    encoding = {"csv": {"explode": False}, "doc": {"contentType": "application/json"}}
    form = make_request_body(
        make_object(csv=make_array(STRING), doc=STRING, map=make_object()),
        "application/x-www-form-urlencoded",
        encoding=encoding,
    )
    request = make_offline_bridge(make_spec({"POST /r": form})).preview(
        "first_operation", {"csv": LIST, "doc": "a", "map": {"k": 1}}
    )
    assert request.content == b"csv=a,b&doc=%22a%22&map=%7B%22k%22%3A1%7D"


def decode_parameter(text, location, style, explode, value_type):
    """Decode `text` according to OpenAPI's style table, independently of the encoder under test."""
    unescape = str if location == "header" or style == "cookie" else unquote
    if style == "deepObject":
        return {unquote(key)[2:-1]: unquote(value) for key, value in (pair.split("=") for pair in text.split("&"))}
    separator = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}.get(style, ",")
    text = text[1:] if style in ("label", "matrix") else text
    has_name_prefix = style not in ("simple", "label")
    if explode and value_type is not str:
        parts = text.split(
            {"simple": ",", "label": ".", "matrix": ";"}.get(style, "; " if location == "cookie" else "&")
        )
        if value_type is dict:
            return {unescape(key): unescape(value) for key, value in (part.split("=", 1) for part in parts)}
        return [unescape(part.removeprefix("p=") if has_name_prefix else part) for part in parts]
    text = text.removeprefix("p=") if has_name_prefix else text
    items = [unescape(part) for part in text.split(separator)]
    return (
        unescape(text)
        if value_type is str
        else items
        if value_type is list
        else dict(zip(items[::2], items[1::2], strict=True))
    )


STYLES = [
    *(("path", style) for style in ("simple", "label", "matrix")),
    *(("query", style) for style in ("form", "spaceDelimited", "pipeDelimited", "deepObject")),
    ("header", "simple"),
    ("cookie", "form"),
    ("cookie", "cookie"),
]


@pytest.mark.parametrize("explode", [False, True])
@pytest.mark.parametrize(("location", "style"), STYLES)
def test_encoding_then_decoding_returns_the_value(location, style, explode):
    # Exclude delimiters that the style does not escape. The assumptions below exclude dot segments in a path.
    excluded_chars = {"label": ".", "spaceDelimited": " ", "pipeDelimited": "|", "deepObject": "[]"}.get(style, "")
    is_unescaped = location == "header" or style == "cookie"
    characters = st.characters(
        codec="utf-8",
        exclude_characters=excluded_chars + ",;=" * is_unescaped,
        exclude_categories=["Cc", "Z"] * is_unescaped,
    )
    texts = st.text(characters, min_size=1, max_size=6)
    keys = st.text("abc-_", min_size=1, max_size=3) if location == "cookie" else texts
    objects = st.dictionaries(keys, texts, min_size=1, max_size=3)
    path = "/r/{p}" if location == "path" else "/r"
    bridge = make_offline_bridge(
        make_spec(
            {f"GET {path}": make_operation(make_parameter("p", location, {}, style=style, explode=explode))}, "3.2.0"
        )
    )

    @given(objects if style == "deepObject" else texts | st.lists(texts, min_size=1, max_size=3) | objects)
    def check_round_trip(value):
        assume(location != "path" or not re.search(r"(^|[/\\'\"])\.\.?($|[/\\'\";])", str(value)))
        assume(style != "label" or not re.search(r"['\"][/\\;]|^[/\\;]", str(value)))
        assume(style != "label" or (value[-1] if isinstance(value, list) else value) != "\n")
        text = extract_parameter(location, bridge.preview("first_operation", {"p": value}))
        assert decode_parameter(text, location, style, explode, type(value)) == value

    check_round_trip()
