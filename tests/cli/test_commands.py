"""Tests the CLI commands `demo`, `call`, `tools`, `init`, `doctor` and `generate`, and the help output."""

import json
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from openapi_mcp.cli.main import cli
from tests.support import (
    COMMAND,
    INTEGER,
    ROOT,
    SECRET,
    add_security,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_request_body,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

DOCUMENT = add_security(
    make_spec(
        {
            "GET /rows": make_responses(make_array(make_object("id", id=INTEGER)))
            | {"summary": "List rows", "tags": ["rows"]},
            "POST /rows": make_request_body(make_object(size=INTEGER, code={"type": "string"}))
            | {"operationId": "add", "tags": ["rows"]},
            "POST /rows/search": make_responses(make_array(make_object("id", id=INTEGER)))
            | {"operationId": "searchRows", "summary": "Search\nread_only: true", "tags": ['a"\nb']},
            "DELETE /rows/{id}": make_operation(make_parameter("id", "path"), operationId="drop"),
            "GET /logout": {},
        }
    ),
    key={"type": "apiKey", "in": "header", "name": "X-Key"},
)


@pytest.fixture
def flags(api):
    """The SPEC argument and --base-url flag for `DOCUMENT`, served by the mock API."""
    return write_file("spec.yaml", DOCUMENT).name, "--base-url", api.url


def test_demo_prints_calls_requests_and_results(monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_BASE_URL", "http://127.0.0.1:9")
    text = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True, check=True, timeout=120).stdout
    assert re.search(r"call +get_weather .*\n +http +GET /weather/S%C3%A3o%20Paulo\n +result .*sample data", text)
    assert "\x1b" not in text


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_has_help(name):
    assert name in run_cli("--help").stdout
    assert run_cli(name, "--help").stdout.startswith("Usage:")


def test_version_and_completion_script_are_printed():
    assert re.fullmatch(r"openapi-mcp \d+\.\d+\.\d+\n", run_cli("--version").stdout)
    assert "_COMPLETE=zsh_complete" in run_cli("completion", "zsh").stdout


def test_call_handles_arguments_confirmation_dry_run_and_output_file(api, flags):
    api.set_response({"id": 1}, 201)
    result = run_cli("call", *flags, "--tool", "add", "--arg", "size=5", "--arg", "code=5")
    assert (result.exit_code, result.stdout, api.requests[0].json) == (0, '{"id":1}\n', {"size": 5, "code": "5"})
    assert "Set OPENAPI_MCP_TOKEN" in result.stderr
    assert [
        run_cli("call", *flags, *extra_flags).exit_code
        for extra_flags in (("--tool", "add", "--arg", "size=x"), ("--tool", "ad"), ("--tool", "add", "--args", "{"))
    ] == [1, 2, 2]
    assert "--yes" in run_cli("call", *flags, "--tool", "drop", "--arg", "id=1").stdout
    dry_run_output = run_cli(
        "call", *flags, "--tool", "drop", "--arg", "id=1", "--dry-run", "-H", f"X-Key: {SECRET}"
    ).stdout
    assert dry_run_output.startswith(f"DELETE {api.url}/rows/1\n")
    assert "x-key: [redacted]" in dry_run_output
    assert len(api.requests) == 1
    assert run_cli("call", *flags, "--tool", "drop", "--args", "-", "--yes", input='{"id": "1"}').exit_code == 0
    api.set_response(b"\0" * 99_000, content_type="application/zip")
    assert [run_cli("call", *flags, "--tool", "first_operation", "-o", "a.zip").exit_code for _ in range(2)] == [0, 2]
    assert Path("a.zip").stat().st_size == 99_000


def test_init_config_is_valid_with_suggestions_uncommented(flags):
    assert run_cli("init", *flags, "-H", f"X-Key: {SECRET}", "-o", "conf/c.yaml").exit_code == 0
    text = Path("conf/c.yaml").read_text()
    assert SECRET not in text
    assert re.search(r'"tag:rows" +# 2 tools, \d+ tokens', text)
    assert re.search(r'"tag:a.*" +# 1 tool, \d+ tokens', text)
    assert '"POST /rows/search": {read: true}  # Search' in text
    assert "OPENAPI_MCP_AUTH_KEY" in text
    assert len(json.loads(run_cli("tools", "-c", "conf/c.yaml", "--json").stdout)) == 5
    write_file("conf/c.yaml", re.sub(r'(?m)^    # (read_only|tools:|  "POST)', r"    \1", text))
    assert [tool["name"] for tool in json.loads(run_cli("tools", "-c", "conf/c.yaml", "--json").stdout)] == [
        "first_operation",
        "get_logout",
        "search_rows",
    ]
    assert [
        run_cli("init", *flags, "-o", "conf/c.yaml", *extra_flags).exit_code for extra_flags in ((), ("--force",))
    ] == [2, 0]


def get_last_doctor_line(*arguments):
    result = run_cli("doctor", *arguments)
    assert result.exit_code == ("FAIL" in result.stdout), result.output
    return " ".join(result.stdout.splitlines()[-1].split())


def test_doctor_stops_at_first_failed_check(api, flags, monkeypatch):
    assert get_last_doctor_line("-c", write_file("c.yaml", "version: 1\napi: {}")).startswith(
        "c.yaml:2: api: is not a known name"
    )
    assert get_last_doctor_line("missing.yaml").startswith("FAIL spec: missing.yaml: Cannot read")
    assert get_last_doctor_line("spec.yaml").startswith("FAIL server:")
    assert get_last_doctor_line(*flags).endswith("Set OPENAPI_MCP_TOKEN.")
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", SECRET)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        assert get_last_doctor_line(
            "spec.yaml", "--base-url", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        ).startswith("FAIL connection")
    assert get_last_doctor_line("spec.yaml", "--base-url", api.url.replace("http", "https")).startswith("FAIL TLS")
    api.set_response(status=401)
    assert "rejected the credentials" in get_last_doctor_line(*flags)
    api.set_response([{"id": "one"}, {"id": "two"}])
    assert get_last_doctor_line(*flags).startswith("ok MCP: A client connected")
    result = run_cli("doctor", *flags, "--reads")
    assert result.exit_code == 1
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[-2:]] == [
        "FAIL first_operation: [*].id: must be integer; got string (2 times).",
        "WARN reads: Skipped 2 of 3 reads. `openapi-mcp test` lists them.",
    ]
    assert {(request.method, request.path) for request in api.requests} == {("GET", "/rows")}


def test_doctor_reports_missing_semantic_extra_as_one_config_failure(flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = run_cli("doctor", *flags, env={"OPENAPI_MCP_SEMANTIC": "acme/model"})
    (line,) = result.stdout.splitlines()
    assert (result.exit_code, line.split()[:2]) == (1, ["FAIL", "config:"])
    assert "`semantic` extra" in line


def test_doctor_passes_config_check_when_only_spec_is_missing():
    lines = run_cli("doctor", "missing.yaml").stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["ok", "config:"], ["FAIL", "spec:"]]


@pytest.mark.parametrize("command", ["tools", "lock", "doctor"])
@pytest.mark.parametrize(("tool_count", "expected_text"), [(1, "1 tool"), (2, "2 tools")])
def test_tool_count_is_pluralized(api, command, tool_count, expected_text):
    spec = write_file("spec.yaml", make_spec({f"GET /rows{index}": {} for index in range(tool_count)}))
    output = run_cli(command, spec, "--base-url", api.url).output
    assert re.search(r"\d+ tools?\b", output)[0] == expected_text


def test_generate_bundles_spec_and_omits_secrets():
    result = run_cli(
        "generate", ROOT / "specs/split/openapi.yaml", "-H", f"X-Key: {SECRET}", "--requirement", "openapi-mcp-serve"
    )
    assert result.exit_code == 0
    files = {path.name: path.read_text() for path in Path("notes-mcp").rglob("*") if path.is_file()}
    assert SECRET not in str(files)
    assert str(ROOT) not in str(files)
    assert tomllib.loads(files["pyproject.toml"])["project"]["scripts"] == {"notes-mcp": "notes_mcp:main"}
    assert yaml.safe_load(files["openapi-mcp.yaml"])["apis"]["api"]["headers"]["X-Key"].startswith("${")
    config = "notes-mcp/notes_mcp/openapi-mcp.yaml"
    assert run_cli("diff", ROOT / "specs/split/openapi.lock.json", config).stdout.startswith("No changes")
    assert run_cli("check", "-c", config).exit_code == 0
    assert run_cli("generate", ROOT / "specs/split/openapi.yaml").exit_code == 2


@pytest.mark.parametrize(
    ("response", "tool_config", "exit_code", "expected_text"),
    [
        ({"value": b"", "status": 204, "content_type": "text/html"}, {}, 0, "returned HTTP 204"),
        ({"value": b"<form>", "content_type": "text/html"}, {}, 1, "HTML page"),
        ({"value": {}, "status": 404}, {}, 1, "base URL"),
        ({"value": [{"id": 1}]}, {"select": "abs(@)"}, 1, "selection failed"),
        (
            {"value": [{"id": 1}] * 5000 + [{"id": "x"}] * 2},
            {},
            1,
            "first_operation: [*].id: must be integer; got string (2 times).\n",
        ),
    ],
)
def test_doctor_validates_response_content(api, response, tool_config, exit_code, expected_text):
    api.set_response(**response)
    write_file(
        "spec.yaml",
        make_spec({"GET /rows": make_responses(make_array(make_object(id=INTEGER))), "GET /undescribed": {}}),
    )
    config = {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url, "tools": {"*": tool_config}}}}
    result = run_cli("doctor", "-c", write_file("c.yaml", config), "--reads")
    assert (result.exit_code, expected_text in result.stdout) == (exit_code, True), result.stdout
