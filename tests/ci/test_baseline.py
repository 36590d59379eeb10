import json
from pathlib import Path

import pytest

from openapi_mcp.ci import spec_validation
from tests.support import (
    STRING,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
    run_cli,
    write_file,
)

BASELINE_FLAGS = ("--baseline", "known.json", "--fail-on", "info", "--format", "json")
INVALID_PARAMETER = make_parameter("b", schema={"type": "int"})


def list_findings(*arguments):
    return [
        (finding["code"], finding["message"]) for finding in json.loads(run_cli("check", *arguments).stdout)["findings"]
    ]


def test_baseline_reports_only_new_findings_after_spec_is_moved_and_reordered():
    write_file("spec.yaml", make_spec({"GET /a": make_operation(INVALID_PARAMETER, operationId="a"), "GET /b": {}}))
    assert "--update-baseline" in run_cli("check", "spec.yaml", *BASELINE_FLAGS).stderr
    assert len(list_findings("spec.yaml", "--fail-on", "info", "--format", "json")) >= 3
    assert run_cli("check", "spec.yaml", *BASELINE_FLAGS, "--update-baseline").exit_code == 0
    reordered_operations = {
        "GET /z": {"summary": "Zed"},
        "GET /b": {},
        "GET /a": make_operation(make_parameter("first"), INVALID_PARAMETER, operationId="a"),
    }
    assert (
        list_findings(write_file("moved/spec.json", json.dumps(make_spec(reordered_operations))), *BASELINE_FLAGS) == []
    )
    assert list_findings(
        write_file("spec.yaml", make_spec(reordered_operations | {"GET /c": {}})), *BASELINE_FLAGS
    ) == [("tool-undescribed", "get_c: The tool has no description.")]
    assert (
        "No longer found"
        in run_cli("check", write_file("spec.yaml", make_spec({"GET /b": {}})), "--baseline", "known.json").stdout
    )


def test_baseline_never_accepts_drift_and_commands_never_overwrite_inputs():
    run_cli("lock", write_file("spec.yaml", make_spec({"GET /a": {}})))
    original_bytes = write_file("spec.yaml", make_spec({"GET /b": {}})).read_bytes()
    assert {code for code, _ in list_findings("spec.yaml", *BASELINE_FLAGS, "--update-baseline")} == {"lock-drift"}
    for command in (
        ("check", "spec.yaml", "--baseline", "spec.yaml", "--update-baseline"),
        *((name, "spec.yaml", "-o", "./spec.yaml") for name in ("check", "lock", "report")),
        ("report", "spec.yaml", "-o", "openapi-mcp.lock.json"),
        ("diff", "openapi-mcp.lock.json", "spec.yaml", "-o", "spec.yaml"),
    ):
        assert run_cli(*command).exit_code == 2, command
    assert Path("spec.yaml").read_bytes() == original_bytes


def test_findings_are_sorted_by_priority_and_include_nested_secrets():
    user = make_object(password=STRING, boss=make_ref("User"))
    operations = {
        "DELETE /a": {},
        "POST /a": make_request_body(make_object(users=make_array(make_ref("User")))) | {"summary": "Add"},
    }
    findings = list_findings(
        write_file("spec.yaml", make_spec(operations, schemas={"User": user})), "--confirm", "none", "--format", "json"
    )
    assert [code for code, _ in findings] == ["unconfirmed-destruction", "asks-for-secret", "tool-undescribed"]
    assert "users[].password" in findings[1][1]


def test_validator_crash_is_reported_as_info(monkeypatch):
    monkeypatch.setattr(spec_validation, "_create_offline_validator_class", lambda _: lambda _: 1 / 0)
    result = run_cli(
        "check", write_file("spec.yaml", make_spec({"GET /a": {"summary": "Look"}})), "--fail-on", "warning"
    )
    assert (result.exit_code, "info validator-stopped" in result.stdout) == (0, True)


def test_sarif_location_of_spec_url_is_relative_path(api):
    api.set_response(make_spec({"GET /a": {}}))
    sarif = json.loads(run_cli("check", f"{api.url}/v1/my%20spec.json?key=a", "--format", "sarif").stdout)
    [result] = sarif["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "my%20spec.json"}
    assert result["message"]["text"].startswith(f"{api.url}/v1/")


def test_spec_violation_has_cause_and_pointer():
    document = make_spec(
        {"GET /a": make_operation(make_parameter("a"), make_parameter("b") | {"required": "yes"}, summary="Look")}
    )
    findings = json.loads(run_cli("check", write_file("spec.yaml", document), "--format", "json").stdout)["findings"]
    [violation] = [finding for finding in findings if finding["code"] == "spec-invalid"]
    assert (violation["pointer"], "boolean" in violation["message"]) == ("/paths/~1a/get/parameters/1/required", True)


def test_format_1_entry_without_location_accepts_identical_schema_violations():
    entry = ": 'int' is not one of ['array', 'boolean', 'integer', 'null', 'number', 'object', 'string']."
    write_file("known.json", json.dumps({"version": 1, "findings": {"spec-invalid": [entry]}}))
    schemas = {"A": {"type": "int"}, "B": make_object(b={"type": "int"}), "C": {"type": "float"}}
    path = write_file("spec.yaml", make_spec({"GET /a": {"summary": "Read"}}, "3.1.0", schemas))
    [(code, message)] = list_findings(path, *BASELINE_FLAGS)
    assert code == "spec-invalid" and "'float'" in message
    summary = run_cli("check", path, "--baseline", "known.json").stdout
    assert "Accepted by the baseline: 2." in summary and "No longer found" not in summary


@pytest.mark.parametrize("text", ["", "\n"])
def test_empty_baseline_is_reported_and_can_be_updated(text):
    write_file("spec.yaml", make_spec({"GET /a": {}}))
    write_file("known.json", text)
    result = run_cli("check", "spec.yaml", *BASELINE_FLAGS)
    assert result.exit_code == 2
    assert "known.json is empty" in result.stderr
    assert "--update-baseline" in result.stderr
    assert run_cli("check", "spec.yaml", *BASELINE_FLAGS, "--update-baseline").exit_code == 0
