import json
import random
import re
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from openapi_mcp import CallError, ci
from openapi_mcp.ci.change_codes import CHANGE_SUMMARIES
from openapi_mcp.ci.changes import Change
from openapi_mcp.ci.diff import diff_locks
from openapi_mcp.ci.lock import build_lock
from tests.ci.test_lock import shuffle_document
from tests.support import (
    INTEGER,
    STRING,
    add_security,
    make_array,
    make_object,
    make_offline_bridge,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
    run_cli,
    write_file,
)


def diff_specs(old, new) -> list[Change]:
    return diff_locks(build_lock(make_offline_bridge(old).catalog), build_lock(make_offline_bridge(new).catalog))


def classify_changes(old, new):
    return {f"{change.impact} {change.code}" for change in diff_specs(old, new)}


def make_spec_with_field(field, **schemas):
    return make_spec({"POST /r": make_request_body(make_object(field=field))}, "3.1.0", schemas)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({"type": "number"}, INTEGER),
        ({}, STRING),
        (STRING, STRING | {"maxLength": 3}),
        (STRING, STRING | {"pattern": "a"}),
        (STRING, {"enum": ["a"]}),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}),
        (INTEGER | {"minimum": 0}, INTEGER | {"exclusiveMinimum": 0}),
        (INTEGER | {"multipleOf": 2}, INTEGER | {"multipleOf": 4}),
        ({"type": ["string", "null"]}, STRING),
        ({"anyOf": [STRING, INTEGER]}, STRING),
        (make_array(make_object(a=make_object(b=STRING))), make_array(make_object(a=make_object("b", b=STRING)))),
        (make_object() | {"additionalProperties": {}}, make_object() | {"additionalProperties": STRING}),
        (
            {"anyOf": [make_object("a", a=STRING), make_object("b", b=STRING)]},
            {"oneOf": [make_object("a", a=STRING), make_object("b", b=STRING)]},
        ),
    ],
)
def test_narrowing_is_breaking_and_widening_is_compatible(wide, narrow):
    assert classify_changes(make_spec_with_field(wide), make_spec_with_field(narrow)) == {"breaking argument-narrowed"}
    assert classify_changes(make_spec_with_field(narrow), make_spec_with_field(wide)) == {"compatible argument-widened"}


def test_change_in_ref_cycle_is_reported_for_every_tool():
    def make_document(size_schema):
        schemas = {"A": make_object(b=make_ref("B"), size=size_schema), "B": make_object(a=make_ref("A"))}
        return make_spec(
            {
                "POST /a": make_request_body(make_object(field=make_ref("A"))),
                "POST /b": make_request_body(make_object(field=make_ref("B"))),
            },
            schemas=schemas,
        )

    changes = diff_specs(make_document(STRING), make_document(INTEGER))
    paths = [change.message.split()[0] for change in changes]
    assert [change.tool for change in changes] == ["first_operation", "post_b"]
    assert [path.rpartition(".")[2] for path in paths] == ["size", "size"]


def test_change_at_end_of_long_ref_chain_is_detected():
    def make_document(last_schema):
        return make_spec_with_field(
            make_ref("S0"),
            **{f"S{index}": make_object(a=make_ref(f"S{index + 1}")) for index in range(1500)},
            S1500=last_schema,
        )

    assert classify_changes(make_document(STRING), make_document(INTEGER)) == {"breaking argument-narrowed"}


READ_OPERATIONS = {"GET /r": make_operation(make_parameter("q"), summary="Read")}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (make_spec({}), "breaking tool-removed"),
        (make_spec({"GET /r": READ_OPERATIONS["GET /r"] | {"operationId": "other"}}), "breaking tool-renamed"),
        (make_spec({"GET /s": READ_OPERATIONS["GET /r"]}), "breaking request-changed"),
        (
            make_spec({"GET /r": make_operation(make_parameter("q", "header"), summary="Read")}),
            "breaking request-changed",
        ),
        (make_spec({"GET /r": {"summary": "Read"}}), "breaking argument-removed"),
        (
            make_spec({"GET /r": make_operation(make_parameter("q", required=True), summary="Read")}),
            "breaking argument-required",
        ),
        (make_spec(READ_OPERATIONS | {"POST /r": {}}), "risky write-added"),
        (make_spec({"POST /r": READ_OPERATIONS["GET /r"]}), "risky read-became-write"),
        (make_spec(READ_OPERATIONS, servers=[{"url": "https://other.example"}]), "risky server-changed"),
        (add_security(make_spec(READ_OPERATIONS), s={"type": "http", "scheme": "basic"}), "risky auth-changed"),
        (make_spec(READ_OPERATIONS | {"GET /s": {}}), "compatible read-added"),
        (
            make_spec({"GET /r": make_operation(make_parameter("q"), make_parameter("p"), summary="Read")}),
            "compatible argument-added",
        ),
        (
            make_spec({"GET /r": make_operation(make_parameter("q", description="New"), summary="Read")}),
            "compatible description-changed",
        ),
    ],
)
def test_change_has_expected_impact_and_exit_code(new, expected):
    assert classify_changes(make_spec(READ_OPERATIONS), new) == {expected}
    run_cli("lock", write_file("old.yaml", make_spec(READ_OPERATIONS)))
    for old in ("old.yaml", "openapi-mcp.lock.json"):
        result = run_cli("diff", old, write_file("new.yaml", new), "--format", "json")
        impact = expected.split()[0]
        assert json.loads(result.stdout)["verdict"] == impact
        assert result.exit_code == (0 if impact == "compatible" else 1)


def test_removed_confirmation_is_risky_and_removed_nested_field_is_breaking():
    marked = make_spec({"POST /r": {"x-mcp": {"destructive": True}}})
    unmarked = make_spec({"POST /r": {"x-mcp": {"destructive": None}}})
    assert "risky confirmation-dropped" in classify_changes(marked, unmarked)
    assert classify_changes(
        make_spec_with_field(make_object(a=STRING, b=STRING)), make_spec_with_field(make_object(a=STRING))
    ) >= {"breaking argument-removed"}


def test_text_output_shows_word_diff_and_token_change():
    old = write_file("red.yaml", make_spec({"GET /r": {"description": "Reads a red thing."}}))
    new = write_file("purplish.yaml", make_spec({"GET /r": {"description": "Reads a purplish thing."}}))
    text = run_cli("diff", old, new).stdout
    assert "first_operation: The description changes: Reads a [-red-][+purplish+] thing." in text
    assert "(+1)" in text or "(+2)" in text


# The property tests generate a schema, mutate it, and generate values from only the fields of the old schema.
VALUES = [None, True, 0, 1, 2, 1.5, "", "a", "ab"]


def generate_schema(rng, depth=0):
    if depth < 3:
        kind = rng.choice(["leaf", "leaf", "object", "object", "array", "union", "ref", "allOf"])
    else:
        kind = rng.choice(["leaf", "ref"])
    if kind == "object":
        names = rng.sample("abc", rng.randint(1, 3))
        additional_properties = (
            {"additionalProperties": rng.choice([False, True, STRING])} if rng.random() < 0.3 else {}
        )
        required = names[: rng.randint(0, 1)]
        fields = {name: generate_schema(rng, depth + 1) for name in names}
        return make_object(*required, **fields) | additional_properties
    if kind == "array":
        return make_array(generate_schema(rng, depth + 1)) | rng.choice([{}, {"minItems": 1}, {"maxItems": 1}])
    if kind == "union":
        return {rng.choice(["anyOf", "oneOf"]): [generate_schema(rng, depth + 1) for _ in range(2)]}
    if kind == "allOf":
        return {"allOf": [make_ref("A"), make_object(c=generate_schema(rng, depth + 1))]}
    bounds = [{}, {"minimum": 1}, {"exclusiveMaximum": 2}, {"maxLength": 1}, {"pattern": "b"}, {"multipleOf": 2}]
    leaves = [
        {},
        STRING,
        INTEGER,
        {"type": "number"},
        {"type": ["string", "null"]},
        {"enum": rng.sample(VALUES[2:], 2)},
    ]
    return make_ref(rng.choice("AB")) if kind == "ref" else rng.choice(leaves) | rng.choice(bounds)


def iter_subschemas(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if "items" in schema:
        children.append(schema["items"])
    for child in children:
        yield from iter_subschemas(child)


def mutate_schemas(schemas, rng):
    node = rng.choice([node for schema in schemas.values() for node in iter_subschemas(schema)])
    mutation = rng.choice(["replace", "drop", "require", "bound", "field", "close"])
    if mutation == "drop" and node:
        del node[rng.choice(list(node))]
    elif mutation == "replace":
        node.clear()
        node.update(deepcopy(generate_schema(rng, 2)))
    elif mutation == "field":
        node.setdefault("properties", {})[rng.choice("abcd")] = deepcopy(generate_schema(rng, 2))
    elif mutation == "require":
        node["required"] = [rng.choice("abcd")]
    elif mutation == "close":
        node["additionalProperties"] = False
    else:
        node.update({"minimum": 1, "minLength": 1})


def generate_value(schema, schemas, rng, depth=0):
    if "$ref" in schema:
        return generate_value(schemas[schema["$ref"].rpartition("/")[2]], schemas, rng, depth)
    if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        chosen = rng.sample(branches, rng.randint(1, 2))
        values = [generate_value(branch, schemas, rng, depth + 1) for branch in chosen]
        return values[0] | values[-1] if all(isinstance(value, dict) for value in values) else values[0]
    if "properties" in schema:
        names = [name for name in schema["properties"] if depth < 5 and rng.random() < 0.7]
        return {name: generate_value(schema["properties"][name], schemas, rng, depth + 1) for name in names}
    if "items" in schema:
        length = rng.randint(0, 2) if depth < 5 else 0
        return [generate_value(schema["items"], schemas, rng, depth + 1) for _ in range(length)]
    return rng.choice(schema.get("enum", VALUES))


def generate_schemas(rng):
    named_schemas = {
        name: make_object(**{key: generate_schema(rng, 1) for key in keys}) for name, keys in (("A", "ab"), ("B", "bc"))
    }
    return json.loads(json.dumps(named_schemas | {"Body": generate_schema(rng)}))


def make_spec_with_body(schemas, required):
    return make_spec({"POST /r": make_request_body(make_ref("Body"), required=required)}, "3.1.0", schemas)


def preview_body(bridge, value):
    body_argument = bridge.get_operation("first_operation").request_template.body.body_argument
    try:
        content = bridge.preview("first_operation", {"body": value} if body_argument else value).content
    except CallError:
        return "rejected"
    return json.loads(content or b"{}")


@settings(max_examples=600)
@given(st.integers(0, 2**32))
@example(1036)  # an enum value that only lenient validation accepts
def test_change_that_rejects_previously_valid_call_is_breaking(seed):
    rng = random.Random(seed)
    old = generate_schemas(rng)
    required = rng.random() < 0.7
    new = deepcopy(old)
    mutate_schemas(new, rng)
    old_bridge = make_offline_bridge(make_spec_with_body(old, required))
    new_bridge = make_offline_bridge(make_spec_with_body(new, required))
    if not old_bridge.catalog.tools():
        return
    if any(
        change.impact == "breaking"
        for change in diff_locks(build_lock(old_bridge.catalog), build_lock(new_bridge.catalog))
    ):
        return
    for _ in range(40):
        value = generate_value(old["Body"], old, rng)
        is_valid_argument_shape = (
            isinstance(value, dict) or old_bridge.get_operation("first_operation").request_template.body.body_argument
        )
        if is_valid_argument_shape and json.dumps(preview_body(old_bridge, value)) == json.dumps(value):
            assert preview_body(new_bridge, value) != "rejected", (old, new, value)


@given(st.integers(0, 2**32))
def test_reordering_and_inlining_refs_produce_no_changes(seed):
    rng = random.Random(seed)
    old = generate_schemas(rng)
    new = deepcopy(old)
    for node in [node for schema in new.values() for node in iter_subschemas(schema) if "$ref" in node]:
        if rng.random() < 0.6:
            node.update(deepcopy(old[node.pop("$ref").rpartition("/")[2]]))
    assert diff_specs(make_spec_with_body(old, True), shuffle_document(make_spec_with_body(new, True), rng)) == []


def test_changed_default_is_breaking_and_changed_pin_is_risky():
    default_true, default_false = (
        make_spec_with_field({"type": "boolean", "default": default}) for default in (True, False)
    )
    assert [change.impact for change in diff_specs(default_true, default_false)] == ["breaking"]
    test_spec, live_spec = (
        make_spec({"POST /r": make_operation(make_parameter("to")) | {"x-mcp": {"pin": {"to": target}}}})
        for target in ("test", "live")
    )
    assert [change.impact for change in diff_specs(test_spec, live_spec)] == ["risky"]


def make_spec_with_requirement(state, *, is_nested):
    """Build a spec whose body field `title` is required as `state` says."""
    keywords = {
        "optional": {},
        "conditional": {"dependentRequired": {"assignee": ["title"]}},
        "optional body": {"required": ["title"]},
        "required": {"required": ["title"]},
        "implied": {"required": ["assignee"], "dependentRequired": {"assignee": ["title"]}},
        "assignee required": {"required": ["assignee"]},
    }[state]
    schema = make_object(assignee=STRING, title=STRING, label=STRING) | keywords
    body = make_request_body(make_object(issue=schema) if is_nested else schema, required=state != "optional body")
    return make_spec({"POST /r": body}, "3.1.0")


def describe_requirement_change(old, new, *, is_nested=False):
    changes = diff_specs(*(make_spec_with_requirement(state, is_nested=is_nested) for state in (old, new)))
    return [f"{change.impact}: {change.message}" for change in changes if change.code != "description-changed"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("optional", "conditional", "breaking: title is now required when assignee is given."),
        ("optional", "optional body", "breaking: title is now required when a request body is sent."),
        ("optional", "required", "breaking: title is now required."),
        ("conditional", "optional", "compatible: title is now optional."),
        ("conditional", "optional body", "breaking: title is now required when a request body is sent."),
        ("conditional", "required", "breaking: title is now required."),
        ("optional body", "optional", "compatible: title is now optional."),
        ("optional body", "conditional", "compatible: title is now required only when assignee is given."),
        ("optional body", "required", "breaking: title is now required."),
        ("required", "optional", "compatible: title is now optional."),
        ("required", "conditional", "compatible: title is now required only when assignee is given."),
        ("required", "optional body", "compatible: title is now required only when a request body is sent."),
        ("assignee required", "implied", "breaking: title is now required."),
    ],
)
def test_argument_requirement_change_states_its_condition(old, new, expected):
    assert describe_requirement_change(old, new) == [expected]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("optional", "conditional", "breaking: issue.title is now required when assignee is given."),
        ("conditional", "required", "breaking: issue.title is now required."),
        ("assignee required", "implied", "breaking: issue.title is now required."),
        ("conditional", "optional", "compatible: issue.title is no longer required when assignee is given."),
        ("required", "conditional", "compatible: issue.title is now required only when assignee is given."),
        ("required", "optional", "compatible: issue.title is now optional."),
    ],
)
def test_nested_field_requirement_change_states_its_condition(old, new, expected):
    assert describe_requirement_change(old, new, is_nested=True) == [expected]


def test_every_change_code_has_a_summary():
    source = "".join(path.read_text() for path in Path(ci.__file__).parent.glob("*.py"))
    codes = set(re.findall(r'\bChange\(\s*[^,"]+,\s*"([a-z-]+)"', source))
    assert len(codes) > 30
    assert codes - CHANGE_SUMMARIES.keys() == set()
