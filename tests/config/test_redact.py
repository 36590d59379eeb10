"""A `redact` entry that would leave its field exposed is a config error."""

import json

import pytest

from openapi_mcp import ConfigError
from tests.support import (
    STRING,
    make_array,
    make_object,
    make_offline_bridge,
    make_ref,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

CLOSED = {"additionalProperties": False}
PERSON = make_object(
    ssnNumber=STRING,
    pin=STRING,
    friends=make_array(make_ref("Person")),
    owner=make_object(email=STRING) | CLOSED,
    **{"vendor.secret": STRING},
)


def build_spec(person):
    return make_spec(
        {"GET /a": make_responses(make_array(make_ref("Person"))), "GET /b": make_responses(STRING)},
        schemas={"Person": person},
    )


def list_tool_names(person, entry, pattern="first_operation", **settings):
    bridge = make_offline_bridge(build_spec(person), tools={pattern: {"redact": [entry]}}, **settings)
    return list(bridge.catalog.entries)


@pytest.mark.parametrize("person", [PERSON, PERSON | CLOSED])
@pytest.mark.parametrize(
    ("entry", "suggestion"),
    [
        ("ssn_number", "ssnNumber"),
        ("ssnNumbr", "ssnNumber"),
        ("emial", "email"),
        ("onwer.email", "owner.email"),
        ("friends[].owner.emails", "friends.owner.email"),
    ],
)
def test_misspelt_entry_is_rejected(person, entry, suggestion):
    with pytest.raises(ConfigError) as raised:
        list_tool_names(person, entry)
    assert all(text in str(raised.value) for text in ("tools.first_operation.redact", repr(entry), suggestion))


@pytest.mark.parametrize(
    "entry", ["SSNNUMBER", "$..email", "[].friends[*].friends.owner.email", "owner.*", "*", "secret", "vendor.secret"]
)
@pytest.mark.parametrize("pattern", ["first_operation", "*"])
def test_matching_entry_is_accepted(entry, pattern):
    assert list_tool_names(PERSON | CLOSED, entry, pattern) == ["first_operation", "get_b"]


@pytest.mark.parametrize("entry", ["salary", "pan", "owner.ssnNumber"])
def test_undeclared_entry_is_rejected_only_by_closed_schemas(entry):
    for person in (PERSON, PERSON | {"additionalProperties": STRING}, make_object(anything={}) | CLOSED):
        assert list_tool_names(person, entry) == ["first_operation", "get_b"]
    with pytest.raises(ConfigError, match=entry):
        list_tool_names(PERSON | CLOSED, entry)


def test_entry_may_match_only_an_excluded_operation():
    assert list_tool_names(PERSON | CLOSED, "email", "*", exclude=["first_operation"]) == ["get_b"]


def test_redact_adds_no_finding_from_deep_in_a_response():
    write_file(
        "spec.yaml",
        build_spec(make_object(a=make_object(b=make_object(c=make_object(email=STRING, broken=make_ref("Missing")))))),
    )

    def list_findings(tools):
        config = write_file("config.yaml", {"version": 1, "apis": {"a": {"spec": "spec.yaml", "tools": tools}}})
        return json.loads(run_cli("check", "-c", config, "--format", "json").stdout)["findings"]

    assert list_findings({"first_operation": {"redact": ["email"]}}) == list_findings({})


@pytest.mark.parametrize("redact_key", ["redact", "<<"])
def test_check_reports_undeclared_entry_without_failing(redact_key):
    write_file("spec.yaml", build_spec(PERSON))
    entries = ["email", "salary"]
    tools = {"GET /a": {redact_key: entries if redact_key == "redact" else {"redact": entries}}}
    config = {"version": 1, "apis": {"a": {"spec": "spec.yaml", "tools": tools}}}
    write_file("config.yaml", "---\n" + json.dumps(config).replace('"<<"', "<<"))  # a merge key is unquoted
    result = run_cli("check", "-c", "config.yaml", "--format", "json")
    [finding] = [finding for finding in json.loads(result.stdout)["findings"] if finding["code"] == "redact-undeclared"]
    assert (result.exit_code, finding["severity"]) == (0, "info")
    assert "tools.GET /a.redact: 'salary'" in finding["message"]
