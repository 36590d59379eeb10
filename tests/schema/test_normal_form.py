"""The helpers that inspect unions, `allOf` and types in a schema."""

from openapi_mcp.schema.normal_form import (
    collect_alternatives,
    expand_all_of,
    get_all_of_conditions,
    get_all_of_unions,
    get_branches,
    get_unions,
    has_union,
    to_type_keyword,
)
from tests.support import INTEGER, STRING

REF_A, REF_B = {"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}


def test_top_level_unions_are_separate_from_all_of_unions():
    union, condition = {"anyOf": [REF_A, REF_B]}, {"not": STRING}
    schema = {"oneOf": [STRING, INTEGER], "allOf": [condition, union]}
    assert get_unions(schema) == [("oneOf", [STRING, INTEGER])]
    assert get_branches(schema) == [STRING, INTEGER]
    assert get_all_of_unions(schema) == [union]
    assert get_all_of_conditions(schema) == [condition]
    assert has_union(schema)
    assert not has_union({"allOf": [union]})


def test_expand_all_of_follows_nested_refs():
    definitions = {"A": {"allOf": [REF_B, INTEGER]}, "B": {"allOf": [STRING]}}
    assert expand_all_of(REF_A, definitions) == [definitions["A"], definitions["B"], STRING, INTEGER]


def test_alternatives_are_collected_breadth_first():
    inner = {"anyOf": [STRING]}
    outer = {"anyOf": [REF_A, INTEGER]}
    assert collect_alternatives(outer, {"A": inner}, max_count=10) == [outer, inner, INTEGER, STRING]


def test_alternatives_follow_a_chain_of_refs_and_skip_boolean_schemas():
    union = {"anyOf": [True, REF_A]}
    assert collect_alternatives(union, {"A": REF_B, "B": STRING}, max_count=10) == [union, STRING]


def test_recursive_union_stops_at_max_count():
    assert len(collect_alternatives(REF_A, {"A": {"anyOf": [REF_A, STRING]}}, max_count=5)) == 5


def test_type_keyword_is_string_for_one_type_and_sorted_list_for_several():
    assert to_type_keyword(["string"]) == "string"
    assert to_type_keyword(["string", "null", "string"]) == ["null", "string"]
