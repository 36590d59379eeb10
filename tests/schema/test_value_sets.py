"""The constraints that `ValueSet` derives from schemas."""

import pytest

from openapi_mcp.schema.normal_form import FALSE_SCHEMA
from openapi_mcp.schema.value_sets import ValueSet
from tests.support import INTEGER, STRING, make_object


def build_value_set(*schemas):
    return ValueSet().with_constraints(list(schemas), {})


@pytest.mark.parametrize(
    ("schema", "keyword", "value", "is_implied"),
    [
        ({"minimum": 1}, "minimum", 1, True),
        ({"minimum": 1}, "exclusiveMinimum", 1, False),
        ({"minimum": 2}, "exclusiveMinimum", 1, True),
        ({"exclusiveMaximum": 1}, "maximum", 1, True),
        ({"maximum": 2}, "maximum", 1, False),
        ({}, "minimum", 0, False),
        ({}, "minLength", 0, True),
        (INTEGER, "maxLength", 1, True),
        (INTEGER, "multipleOf", 0.5, True),
        ({"multipleOf": 0.3}, "multipleOf", 0.1, True),
        ({"type": "number"}, "multipleOf", 1, False),
        (STRING | {"pattern": "a"}, "pattern", "b", False),
    ],
)
def test_schema_implies_only_equal_or_weaker_constraints(schema, keyword, value, is_implied):
    assert build_value_set(schema).is_constraint_implied(keyword, value) is is_implied


def test_contradictory_schemas_give_empty_set():
    assert build_value_set(STRING, INTEGER).is_empty()
    assert build_value_set(FALSE_SCHEMA).is_empty()
    assert build_value_set(make_object("a"), {"additionalProperties": False}).is_empty()
    assert not build_value_set({"type": "number"}, INTEGER).is_empty()


def test_union_is_split_into_its_branches():
    branches = list(build_value_set({"anyOf": [STRING, INTEGER]}).split_first_union({}))
    assert [branch.get_types() for branch in branches] == [{"string"}, {"integer"}]
    assert not any(branch.unexpanded_unions for branch in branches)
