"""Tests that a secret variable in text for the model is a finding, and is in no output of the CI commands."""

import json
from pathlib import Path

import pytest

from tests.support import make_spec, run_cli, write_file

SECRET_VALUE = "made-up<&>secret-value"
LOCK_PATH = Path("openapi-mcp.lock.json")


def write_config(variable):
    text = f"Use the value ${{{variable}}} here"
    write_file("spec.yaml", make_spec({"GET /a": {"summary": "Read it"}, "POST /a": {"summary": "Add it"}}))
    tools = {"POST /a": {"description": text, "title": f"{'x' * 40} {text}"}}
    script = {"description": text, "arguments": {"a": {"description": text}}, "operations": [], "code": "1"}
    config = {
        "version": 1,
        "instructions": text,
        "apis": {"a": {"spec": "spec.yaml", "auth": "${LOGIN}", "tools": tools}},
        "prompts": {"plan": {"description": text, "template": "Plan."}},
        "saved_scripts": {"run": script | {"operations": ["first_operation"]}},
    }
    return write_file("c.yaml", config)


def list_finding_codes(config):
    findings = json.loads(run_cli("check", "-c", config, "--format", "json").stdout)["findings"]
    return [finding["code"] for finding in findings]


@pytest.mark.parametrize("variable", ["LOGIN", "OTHER_API_KEY"])
def test_secret_is_a_finding_and_is_redacted(variable, monkeypatch):
    monkeypatch.setenv(variable, SECRET_VALUE)
    config = write_config(variable)
    run_cli("lock", "-c", config)
    run_cli("report", "-c", config, "--diff", "spec.yaml", "-o", "page.html")
    for text in (LOCK_PATH.read_text(), Path("page.html").read_text(), run_cli("diff", "spec.yaml", config).stdout):
        assert "[redacted]" in text and "made-up" not in text
    assert list_finding_codes(config) == ["secret-in-text"] * 6


@pytest.mark.parametrize("variable", ["AUTHOR", "PROJECT_KEY", "TOKEN_LIMIT"])
def test_ordinary_variable_is_recorded(variable, monkeypatch):
    monkeypatch.setenv(variable, "ordinary")
    config = write_config(variable)
    run_cli("lock", "-c", config)
    assert "Use the value ordinary here" in LOCK_PATH.read_text()
    assert list_finding_codes(config) == []


def test_lock_file_that_contains_the_secret_has_no_drift(monkeypatch):
    monkeypatch.setenv("AUTHOR", SECRET_VALUE)
    run_cli("lock", "-c", write_config("AUTHOR"))
    assert "made-up" in LOCK_PATH.read_text()
    monkeypatch.setenv("LOGIN", SECRET_VALUE)
    config = write_config("LOGIN")
    assert "lock-drift" not in list_finding_codes(config)
    assert run_cli("diff", LOCK_PATH, config).stdout.startswith("No changes")
