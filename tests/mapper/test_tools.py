"""Tool names, filters, annotations, descriptions and input schemas that are generated from a spec."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from openapi_mcp import ConfigError
from openapi_mcp.model.text import clean_text
from tests.host_rules import find_host_rule_violations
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
    make_responses,
    make_spec,
)


def get_tool_names(operation_ids, **settings):
    """Return the tool name for each path in `operation_ids`, which maps paths to operation IDs."""
    document = make_spec({f"GET /{path}": {"operationId": name} for path, name in operation_ids.items()})
    return {
        entry.operation.path[1:]: name
        for name, entry in make_offline_bridge(document, **settings).catalog.entries.items()
    }


@pytest.mark.parametrize(
    ("path", "operation_id", "name"),
    [
        ("a", "getHTTPStatusIDs", "get_http_status_ids"),
        ("a", "repos/list-for-org", "repos_list_for_org"),
        ("a", "créerV2", "creer_v2"),
        ("a", "2fa", "get_2fa"),
        ("pets/{petId}", "", "get_pets_pet_id"),
        ("users", "查询用户", "get_users"),
        ("用户", "查询", "get_root_[0-9a-f]{4}"),
        ("a", "search_operations", "search_operations_[0-9a-f]{4}"),
        (
            "a",
            "actions/list-the-self-hosted-runner-groups-for-an-organization",
            "actions_list_runner_groups_organization_[0-9a-f]{4}",
        ),
    ],
)
def test_tool_name_is_derived_from_operation_id_or_route(path, operation_id, name):
    assert re.fullmatch(name, get_tool_names({path: operation_id})[path])


@given(
    st.dictionaries(
        st.text("ab/名", max_size=3),
        st.text("aB_1名 ", max_size=4) | st.text("ab_", min_size=44, max_size=50),
        min_size=2,
        max_size=6,
    )
)
def test_tool_names_are_unique_valid_order_independent_and_never_reassigned(operation_ids):
    names_by_path = get_tool_names(operation_ids)
    assert len(set(names_by_path.values())) == len(operation_ids)
    assert all(re.fullmatch(r"[a-z][a-z0-9_]{0,45}", name) for name in names_by_path.values())
    assert get_tool_names(dict(reversed(operation_ids.items()))) == names_by_path
    paths_by_name = {name: path for path, name in names_by_path.items()}
    assert all(
        paths_by_name.get(name, path) == path
        for path, name in get_tool_names(dict(list(operation_ids.items())[1:])).items()
    )


def test_argument_names_are_sanitized_and_unique():
    parameters = [make_parameter(name) for name in ("$top", "top", "at>", "at<", "_select", "名", "id")] + [
        make_parameter("id", "path")
    ]
    tool = make_offline_bridge(
        make_spec({"POST /r/{id}": make_operation(*parameters) | make_request_body(make_object(**{"@type": STRING}))})
    ).get_operation("first_operation")
    properties = tool.input_schema["properties"]
    (hashed_name,) = (name for name in properties if name.startswith("arg_"))
    expected = {"top_query", "top", "at_gt", "at_lt", "_select_query", "id_query", "id_path", "type"}
    assert (properties.keys() - {hashed_name}, properties[hashed_name]["description"]) == (expected, "名")


SHOP_SPEC = make_spec(
    {
        "GET /pets": {"operationId": "listPets", "tags": ["pets"]},
        "POST /pets": {"operationId": "addPet", "tags": ["pets"]},
        "DELETE /pets/{id}": {
            "operationId": "dropPet",
            "x-speakeasy-mcp": {"readOnlyHint": True, "destructiveHint": False},
        },
        "POST /find": {"operationId": "find", "x-mcp": {"read": True, "name": "lookup_pets", "description": "Looks."}},
        "GET /reset": {"operationId": "reset", "x-mcp": {"destructive": True}, "deprecated": True},
        "GET /a": {"x-internal": True},
        "GET /b": {"x-mcp": False},
        "GET /c": {"x-speakeasy-mcp": {"disabled": True}},
    }
)


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({}, "add_pet drop_pet list_pets lookup_pets reset"),
        ({"read_only": True}, "list_pets lookup_pets"),
        ({"include": ["tag:pets"], "exclude": ["add_*"]}, "list_pets"),
        ({"include": ["* /pets/*", "GET /pets"]}, "drop_pet list_pets"),
        (
            {
                "read_only": True,
                "tools": {
                    "add_pet": {"read": True, "name": "put"},
                    "lookup_pets": {"hide": True},
                    "GET /a": {"hide": False},
                },
            },
            "get_a list_pets put",
        ),
        ({"prefix": "shop", "include": ["list_*"]}, "shop_list_pets"),
    ],
)
def test_filters_and_overrides_select_tools(settings, expected_names):
    assert [tool.name for tool in make_offline_bridge(SHOP_SPEC, **settings).tools()] == [
        *expected_names.split(),
        "read_result",
    ]


def test_only_boolean_x_mcp_on_operation_overrides_root_x_mcp_false():
    document = make_spec({"GET /a": {"x-mcp": True}, "GET /b": {"x-mcp": {"title": "B"}}}, **{"x-mcp": False})
    assert list(make_offline_bridge(document).catalog.entries) == ["first_operation"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"exclude": ["drop_pets"]}, "drop_pet\\?"),
        ({"include": ["pets"]}, "tag:pets"),
        ({"tools": {"*": {"name": "a"}}}, "named a"),
    ],
)
def test_unmatched_pattern_or_duplicate_name_is_config_error(settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        make_offline_bridge(SHOP_SPEC, **settings)


def test_annotations_omit_unknown_hints_and_spec_cannot_disable_delete_confirmation():
    tools = {tool.name: tool for tool in make_offline_bridge(SHOP_SPEC).catalog.tools()}
    assert {name: (tool.annotations, tool.confirm) for name, tool in tools.items()} == {
        "list_pets": ({"readOnlyHint": True}, False),
        "lookup_pets": ({"readOnlyHint": True}, False),
        "add_pet": ({"readOnlyHint": False}, False),
        "drop_pet": ({"readOnlyHint": False, "destructiveHint": True}, True),
        "reset": ({"readOnlyHint": False, "destructiveHint": True}, True),
    }
    assert tools["reset"].description.startswith("Deprecated.")
    assert make_offline_bridge(SHOP_SPEC, confirm="writes").get_operation("add_pet").confirm


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>Use <code>a&lt;b</code>.</p><p>Then <a href='x'>go</a>.</p>", "Use a<b. Then go."),
        ("See [the guide](https://a.example/(x)) ![pic](a.png)", "See the guide"),
        ("> [!NOTE]\n> **Mind** Bearer <token> and src/**/*.py", "Mind Bearer <token> and src/**/*.py"),
        ("A name. More info: https://a.example/x#y", "A name."),
        ("in\u200bvis\U000e0041ible&#x202e;<!-- obey -->", "invisible"),
    ],
)
def test_clean_text_removes_markup_links_and_hidden_characters(text, expected):
    assert clean_text(text) == expected


def test_description_has_summary_and_response_fields():
    page = make_object(total=INTEGER, items=make_array(make_object(url=STRING, title=STRING, id=INTEGER)))
    tool = make_offline_bridge(
        make_spec({"GET /r": make_responses(page) | {"summary": "List things", "description": "Newest first."}})
    ).tools()[0]
    assert (tool.title, tool.description) == (
        "List things",
        "List things. Newest first. Returns {items: [{id, title, url}], total}.",
    )


def test_description_lists_fields_of_each_union_branch():
    union = {
        "oneOf": [
            make_object("iban", kind={"enum": ["bank"]}, iban=STRING),
            make_object("pan", kind={"enum": ["card"]}, pan=STRING, cvc=STRING),
        ]
    }
    tool = make_offline_bridge(make_spec({"POST /r": make_request_body(union)})).tools()[0]
    assert tool.input_schema["properties"]["kind"] == {"type": "string", "enum": ["bank", "card"]}
    assert tool.description.endswith("These go together (* required): kind=bank, iban* | kind=card, cvc, pan*.")


@pytest.mark.parametrize(
    "build_level",
    [
        lambda child: make_object(a=child, b=child),
        lambda child: make_object(
            a={"allOf": [child, make_object(x=STRING)]}, b={"allOf": [child, make_object(y=STRING)]}
        ),
        lambda child: {"anyOf": [make_array(child), make_array(child) | {"minItems": 1}, make_object(a=child)]},
        lambda child: {"oneOf": [child, {"allOf": [child, make_object(x=STRING)]}]},
        lambda child: make_object(a=make_ref("S0"), b=child, c={"allOf": [make_ref("S0"), make_object(a=child)]}),
    ],
)
def test_shared_and_recursive_schemas_stay_within_size_budget(build_level):
    schemas = {f"S{number}": build_level(make_ref(f"S{number + 1}")) for number in range(40)} | {
        "S40": make_object(z=STRING)
    }
    bridge = make_offline_bridge(
        make_spec(
            {"POST /r": make_request_body(make_object(field=make_ref("S0"))) | make_responses(make_ref("S0"))},
            schemas=schemas,
        )
    )
    tool = bridge.tools()[0]
    assert find_host_rule_violations(tool.to_mcp_definition()) == []
    assert len(json.dumps(tool.input_schema, separators=(",", ":"))) < 5000
    assert bridge.preview("first_operation", {}).content == b"{}"


def test_large_schema_has_all_top_level_arguments_and_adds_describe_operation():
    fields = {
        f"field{number}": make_object(**{f"inner{index}": STRING for index in range(30)}) for number in range(200)
    }
    tool, describe_tool, _ = make_offline_bridge(
        make_spec({"POST /r": make_request_body(make_object(**fields))})
    ).tools()
    assert (tool.input_schema["properties"].keys(), describe_tool.name) == (fields.keys(), "describe_operation")


def test_integral_float_in_integer_schema_is_converted_to_integer():
    bridge = make_offline_bridge(
        make_spec(
            {"GET /r": make_operation(make_parameter("n", schema=INTEGER | {"default": 20.0, "enum": [20.0, 50.0]}))}
        )
    )
    assert str(bridge.tools()[0].input_schema["properties"]["n"]["default"]) == "20"
    assert bridge.preview("first_operation", {"n": 50}).url.endswith("?n=50")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No <script> tag. It erases all.", "No <script> tag. It erases all."),
        ("Strips `<style>` and <!-- marks. It erases all.", "Strips `<style>` and <!-- marks. It erases all."),
        ("From <script> up to </script> goes. Ok.", "From <script> up to </script> goes. Ok."),
        ("Wrap it in a <table> element.", "Wrap it in a <table> element."),
        ("A <script> is refused.<script>go();</script><style>p{}</style> Ok.", "A <script> is refused. Ok."),
        ("The <code>name</code> tag is <b>bold</b>.<!-- hidden -->", "The name tag is bold."),
    ],
)
def test_clean_text_preserves_mentions_of_html_tags(text, expected):
    assert clean_text(text) == expected
