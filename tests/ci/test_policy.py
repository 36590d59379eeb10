"""Tests `diff` on servers, credentials, confirmation, access rules and responses."""

import json
from pathlib import Path

import pytest

from tests.support import (
    INTEGER,
    ROOT,
    STRING,
    make_array,
    make_object,
    make_ref,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

DOCUMENT = make_spec(
    {"GET /a": {"operationId": "list_records"}, "POST /a": {"operationId": "add"}, "PUT /a": {"operationId": "put"}},
    servers=[{"url": "http://127.0.0.1:9/{stage}", "variables": {"stage": {"default": "test"}}}],
)
OAUTH_CLIENT = {"client_id": "a", "token_url": "http://127.0.0.1:9"}
ALLOW_ALL, ALLOW_READS = {"callers": ["*"]}, {"callers": ["*"], "read_only": True}


def write_config(name, settings, api_key="a"):
    write_file("spec.yaml", DOCUMENT)
    top_level = {key: value for key, value in settings.items() if key in ("confirm", "files", "server")}
    api = {key: value for key, value in settings.items() if key not in top_level}
    return write_file(name, {"version": 1, "apis": {api_key: {"spec": "spec.yaml"} | api}} | top_level)


def make_access_config(*access):
    return {"server": {"access": list(access)}}


def classify_changes(old, new, *flags):
    changes = json.loads(run_cli("diff", old, new, "--format", "json", *flags).stdout)["changes"]
    return sorted({f"{change['verdict']} {change['code']}" for change in changes})


ACCESS_WIDENED, ACCESS_NARROWED = ["risky access-widened"], ["breaking access-narrowed"]
LOCKED_SETTING_CASES = [
    ({}, {"headers": {"Sudo": "root"}}, ["risky header-changed"]),
    ({"headers": {"Dry-Run": "1"}}, {}, ["risky header-changed"]),
    ({"headers": {"X-A": "1"}}, {"headers": {"x-a": "1"}}, []),
    ({"headers": {"Authorization": "${READER}"}}, {"headers": {"Authorization": "${ADMIN}"}}, ["risky header-changed"]),
    ({"auth": "${READER}"}, {"auth": "${ADMIN}"}, ["risky auth-changed"]),
    ({"auth": {"caller_header": "X-Key"}}, {"auth": "${KEY}"}, ["risky auth-changed"]),
    ({"auth": "${KEY}"}, {"auth": {"token": "${KEY}"}}, []),
    ({}, {"confirm": "none"}, ["risky consent-changed"]),
    ({}, {"tools": {"add": {"extra_query": True}}}, ["compatible argument-added", "risky guard-dropped"]),
    ({"confirm": "none"}, {}, ["compatible consent-changed"]),
    (make_access_config(ALLOW_READS), make_access_config(ALLOW_ALL), ACCESS_WIDENED),
    (make_access_config(ALLOW_READS), {}, ACCESS_WIDENED),
    ({}, make_access_config(ALLOW_READS), ACCESS_NARROWED),
    (
        make_access_config(ALLOW_ALL | {"exclude": ["put"]}),
        make_access_config(ALLOW_ALL | {"include": ["list_records", "POST /a"]}),
        [],
    ),
    (make_access_config(ALLOW_READS, {"callers": ["ada"]}), make_access_config({"callers": ["ada"]}, ALLOW_READS), []),
    (make_access_config({"callers": ["ada"]}), make_access_config({"callers": ["a*"]}), ACCESS_WIDENED),
    (make_access_config({"callers": ["a?"]}), make_access_config({"callers": ["a*"]}), ACCESS_WIDENED),
    (make_access_config({"callers": ["a*"]}), make_access_config({"callers": ["a*"]}, {"callers": ["ada"]}), []),
    (make_access_config({"scopes": ["a", "b"]}), make_access_config({"scopes": ["a"]}), ACCESS_WIDENED),
    (
        make_access_config({"claims": {"groups": "it"}}),
        make_access_config({"claims": {"groups": ["it", "hr"]}}),
        ACCESS_WIDENED,
    ),
    (
        make_access_config({"claims": {"groups": "it"}}),
        make_access_config({"claims": {"groups": "it", "staff": True}}),
        ACCESS_NARROWED,
    ),
]
DEPLOYMENT_SETTING_CASES = [
    ({"base_url": "http://127.0.0.1:9/a"}, {"base_url": "${PRODUCTION}"}, ["risky server-changed"]),
    ({"server_variables": {"stage": "test"}}, {"server_variables": {"stage": "live"}}, ["risky server-changed"]),
    ({}, {"base_url": "http://127.0.0.1:9/test/"}, []),
    ({}, {"credential_origins": ["http://127.0.0.1:8"]}, ["risky server-changed"]),
    ({"headers": {"X-Tenant": "a"}}, {"headers": {"X-Tenant": "b"}}, ["risky header-changed"]),
    ({"auth": {"command": ["vault", "ro"]}}, {"auth": {"command": ["vault", "admin"]}}, ["risky auth-changed"]),
    ({"auth": {"file": "ro"}}, {"auth": {"file": "admin"}}, ["risky auth-changed"]),
    (
        {"auth": {"oauth": OAUTH_CLIENT}},
        {"auth": {"oauth": OAUTH_CLIENT | {"token_url": "http://127.0.0.1:8"}}},
        ["risky auth-changed"],
    ),
    ({}, {"validation": "relaxed"}, ["risky guard-changed"]),
    ({}, {"rate_limit": "1/second"}, ["compatible guard-changed"]),
    ({"server": {"transport": "http"}}, {}, ["risky entry-changed"]),
    ({"server": {"allowed_ips": ["10.0.0.0/8"]}}, {}, ["risky entry-changed"]),
    ({"server": {"tokens": {"a": "${A}"}}}, {}, ["breaking entry-changed"]),
    ({}, {"server": {"log_level": "error"}}, ["risky guard-changed"]),
    ({"server": {"log_level": "warning"}}, {}, ["compatible guard-changed"]),
    ({}, {"server": {"log_level": "debug"}}, []),
    ({}, {"server": {"watch": True}}, ["risky guard-changed"]),
    ({"server": {"watch": True}}, {}, ["compatible guard-changed"]),
    ({"server": {"audit_claim": "email"}}, {}, ["risky guard-changed"]),
    ({"server": {"port": 1}}, {"server": {"port": 2}}, []),
    ({"files": "."}, {"files": ".."}, ["risky files-changed"]),
    ({}, {"files": "."}, ["risky files-changed"]),
    (
        {"server": {"tokens": {"a": "${A}"}}},
        {"server": {"tokens": {"a": "${A}", "b": "${B}"}}},
        ["risky entry-changed"],
    ),
]


@pytest.mark.parametrize(("old", "new", "expected"), LOCKED_SETTING_CASES + DEPLOYMENT_SETTING_CASES)
def test_config_diff_reports_all_settings_and_lock_diff_only_locked_ones(old, new, expected):
    for name, settings in (("old", old), ("new", new)):
        assert run_cli("lock", "-c", write_config(f"{name}.yaml", settings), "-o", f"{name}.json").exit_code == 0
    assert classify_changes("old.yaml", "new.yaml") == expected
    assert classify_changes("old.json", "new.json") == (
        expected if (old, new, expected) in LOCKED_SETTING_CASES else []
    )


def test_lock_is_independent_of_variables_and_deployment_flags(monkeypatch):
    settings = {"auth": "${KEY:-}", "headers": {"X-Org": "${ORG}"}} | make_access_config({"callers": ["${BOSS}"]})
    run_cli("lock", "-c", write_config("c.yaml", settings), "-o", "ci.json")
    for name in ("KEY", "ORG", "BOSS"):
        monkeypatch.setenv(name, "made-up-value")
    run_cli("lock", "-c", "c.yaml", "--header", "X-More: 1", "--base-url", "http://127.0.0.1:9911", "-o", "live.json")
    assert Path("ci.json").read_text() == Path("live.json").read_text()
    assert "base_url" in json.loads(Path("ci.json").read_text())["not_recorded"]


def test_diff_handles_separate_checkouts_renamed_tools_and_operation_servers():
    settings = {"auth": {"file": "key"}, "files": "."}
    for directory in ("old", "new"):
        write_file(f"{directory}/spec.yaml", DOCUMENT)
        write_config(f"{directory}/c.yaml", settings)
    assert classify_changes("old/c.yaml", "new/c.yaml") == []
    assert (
        classify_changes("old/c.yaml", write_config("new/c.yaml", settings | {"server_variables": {"stage": "test"}}))
        == []
    )
    renamed = {"tools": {"put": {"name": "replace"}}} | make_access_config(ALLOW_ALL | {"exclude": ["add"]})
    assert "risky access-widened" in classify_changes(
        write_config("a.yaml", make_access_config(ALLOW_READS)), write_config("b.yaml", renamed)
    )
    old, new = write_config("a.yaml", {}), write_config("b.yaml", {"base_url": "http://127.0.0.1:9/test"})
    write_file("spec.yaml", DOCUMENT | {"paths": {"/a": {"post": {"servers": [{"url": "http://127.0.0.1:8"}]}}}})
    assert classify_changes(old, new) == ["risky server-changed"]
    run_cli("lock", "-c", old)
    assert "Not compared" in run_cli("diff", "openapi-mcp.lock.json", new).stdout


def test_mutually_recursive_responses_keep_lock_small():
    names = [str(index) for index in range(30)]
    unions = {name: {"anyOf": [STRING, make_ref(name), make_ref(names[int(name) - 1])]} for name in names}
    schemas = {name: make_object(**{other: unions[other] for other in names[int(name) % 3 :: 3]}) for name in names}
    run_cli(
        "lock",
        write_file(
            "spec.yaml", make_spec({f"GET /{name}": make_responses(make_ref(name)) for name in names}, schemas=schemas)
        ),
    )
    lock = Path("openapi-mcp.lock.json").read_text()
    assert len(lock) < 200_000 and lock.count('"reply"') == 30


def test_filter_pattern_must_match_old_or_new_spec():
    old, new = (
        write_file("old.yaml", DOCUMENT),
        write_file("new.yaml", make_spec({"DELETE /b": {"operationId": "purge"}})),
    )
    assert [run_cli("diff", *pair, "--exclude", "purge").exit_code for pair in ((old, new), (new, old))] == [1, 1]
    assert "matches no operation" in run_cli("diff", old, new, "--exclude", "prge").stderr
    assert run_cli("report", new, "--diff", old, "--exclude", "purge").exit_code == 0


def write_spec_with_response(name, node_schema):
    return write_file(
        name, make_spec({"GET /a": make_responses(make_array(make_ref("Node")))}, schemas={"Node": node_schema})
    )


def make_node_schema(**fields):
    default_fields = {
        "id": INTEGER,
        "parent": {"allOf": [make_ref("Node")], "nullable": True},
        "owner": make_object(email=STRING),
    }
    default_fields["by_name"] = {"type": "object", "additionalProperties": make_object(a=STRING)}
    return make_object(**{name: schema for name, schema in (default_fields | fields).items() if schema})


@pytest.mark.parametrize(
    ("new", "expected_message"),
    [
        (make_node_schema(owner=make_object(name=STRING)), "[].owner.email is removed"),
        (make_node_schema(id=STRING), "[].id changes from integer to string"),
        (make_node_schema(owner=make_array(STRING)), "[].owner changes from object to array"),
        (make_node_schema(parent=make_object(id=INTEGER)), "[].parent.owner is removed"),
        (
            make_node_schema(owner={"oneOf": [make_object(email=STRING), STRING]}),
            "[].owner changes from object to object or string",
        ),
        (
            make_node_schema(by_name={"type": "object", "additionalProperties": make_object(b=STRING)}),
            "[].by_name.*.a is removed",
        ),
        (make_node_schema(more=STRING), ""),
        ({"allOf": [make_node_schema(id=None), make_object(id=INTEGER)]}, ""),
    ],
)
def test_removed_or_retyped_response_field_is_reported(new, expected_message):
    run_cli("lock", write_spec_with_response("old.yaml", make_node_schema()))
    for old in ("old.yaml", "openapi-mcp.lock.json"):
        result = run_cli("diff", old, write_spec_with_response("new.yaml", new))
        assert expected_message in result.stdout
        assert ("reply-changed" in result.stdout) == bool(expected_message)
        assert result.exit_code == (1 if expected_message else 0)


def list_findings(code, *arguments):
    result = run_cli("check", *arguments, "--format", "json")
    assert result.exit_code == 0
    return [finding for finding in json.loads(result.stdout)["findings"] if finding["code"] == code]


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"headers": {"X-Admin": "yes"}, "auth": "${KEY}"}, "headers, credentials"),
        (make_access_config(ALLOW_READS), "access rules"),
        ({"confirm": "none"}, "confirmation settings"),
        ({"timeout": 5}, ""),
    ],
)
def test_check_warns_if_only_one_of_lock_and_check_reads_the_config(settings, expected_names):
    config = write_config("c.yaml", settings, api_key="api")  # the key that a spec without a config gets
    config_input, spec_input = ("-c", config), ("spec.yaml",)
    for lock_input, check_input in ((spec_input, config_input), (config_input, spec_input)):
        run_cli("lock", *lock_input)
        assert list_findings("policy-not-compared", *lock_input) == []
        findings = list_findings("policy-not-compared", *check_input)
        assert len(findings) == bool(expected_names)
        for finding in findings:
            assert finding["message"].endswith(f"'s {expected_names}.")
            assert "lock -c" in finding["fix"]


def test_format_1_lock_gets_no_policy_warning():
    api = {"spec": str(ROOT / "specs/demo.yaml"), "headers": {"X-Admin": "yes"}}
    config = write_file("c.yaml", {"version": 1, "apis": {"api": api}})
    assert list_findings("policy-not-compared", "-c", config, "--lock", ROOT / "tests/ci/format_1/demo.lock.json") == []


def test_diff_names_the_input_that_has_no_policy():
    config = write_config("c.yaml", {"headers": {"X-Admin": "yes"}})
    run_cli("lock", "-c", config, "-o", "config.json")
    run_cli("lock", "spec.yaml", "-o", "spec.json")
    assert (
        "either, because the new input is a spec, not a config." in run_cli("diff", "config.json", "spec.yaml").stdout
    )
    assert "either, because the old lock file lacks them." in run_cli("diff", "spec.json", config).stdout
    assert "credentials" not in run_cli("diff", "config.json", config).stdout


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ({"redact": ["ssn"]}, {}, "ssn is no longer redacted in the response."),
        ({}, {"redact": ["ssn"]}, "ssn is now redacted in the response."),
        ({}, {"select": "id"}, 'The setting `select` is now "id".'),
        ({"select": "id"}, {}, "The setting `select` is now unset."),
    ],
)
def test_changed_response_setting_is_reported_once_by_name(old, new, expected_message):
    paths = [write_config(name, {"tools": {"add": tool}}) for name, tool in (("old.yaml", old), ("new.yaml", new))]
    changes = json.loads(run_cli("diff", *paths, "--format", "json").stdout)["changes"]
    assert [change["message"] for change in changes if "description" not in change["message"]] == [expected_message]
