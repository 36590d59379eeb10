"""Lookup of subschemas by value path and by dotted path."""

import pytest

from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.lookup import UnknownFieldError, find_field_schema, find_schemas_at
from tests.support import INTEGER, STRING, make_array, make_object

BOOLEAN = {"type": "boolean"}
PET = {"$ref": "#/$defs/Pet"}
DEFINITIONS = {"Pet": {"oneOf": [make_object(tag=STRING, bark=BOOLEAN), make_object(tag=INTEGER)]}}
OWNER = make_object(
    pets=make_array(PET), by_name={"additionalProperties": PET}, a=make_object(b=STRING), **{"a.b": INTEGER}
)


@pytest.mark.parametrize(
    ("path", "schemas"),
    [
        ((), [OWNER]),
        (("pets", 0, "tag"), [STRING, INTEGER]),
        (("by_name", "rex", "bark"), [BOOLEAN]),
        (("a", "b"), [STRING]),
        (("pets", "tag"), []),
        (("gone", 0), []),
    ],
)
def test_value_path_is_exact_and_returns_each_branch(path, schemas):
    assert find_schemas_at(OWNER, DEFINITIONS, path) == schemas


@pytest.mark.parametrize(
    ("path", "schema"),
    [
        ("", OWNER),
        ("pets.tag", {"anyOf": [STRING, INTEGER]}),
        ("pets[].bark", BOOLEAN),
        ("/by_name/bark", BOOLEAN),
        ("a.b", INTEGER),
    ],
)
def test_dotted_path_traverses_containers_and_merges_branches(path, schema):
    assert find_field_schema(OWNER, SchemaFlattener(DEFINITIONS), path) == schema


def test_unknown_field_error_lists_known_names():
    with pytest.raises(UnknownFieldError) as caught:
        find_field_schema(OWNER, SchemaFlattener(DEFINITIONS), "pets.tags.x")
    assert (caught.value.name, caught.value.known_names) == ("tags", ["tag", "bark"])
