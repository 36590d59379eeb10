"""Tests `init --add`, the warnings and API names of `doctor`, and the defaults of `install`."""

import json
from pathlib import Path

import pytest
import yaml

from openapi_mcp.documents.parse import parse_document, read_text
from openapi_mcp.hosts.registry import HOSTS, get_user_config_file
from tests.support import (
    INTEGER,
    SECRET,
    add_security,
    make_array,
    make_object,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

READ_OPERATION = {"summary": "List rows"}
DOCUMENT = add_security(make_spec({"GET /rows": READ_OPERATION}), s={"type": "http", "scheme": "bearer"})
INSTALL_FLAGS = ("--file", "host.json", "--base-url", "http://127.0.0.1:9")


def write_config(apis, **settings):
    write_file("s.yaml", DOCUMENT)
    write_file("openapi-mcp.yaml", {"version": 1, "apis": apis, **settings})


@pytest.mark.parametrize(
    "template",
    [
        "\ufeff# größe\r\nversion: 1\r\napis:\r\n    shop:  # mine\r\n        spec: s.yaml\r\n        base_url: URL\r\n"
        "\r\n# limits\r\nmode: direct\r\n",
        "version: 1\napis:\n  shop: {spec: s.yaml, base_url: 'URL'}",
        '{"version": 1, "apis": {"shop": {"spec": "s.yaml", "base_url": "URL"}}}',
    ],
)
def test_init_add_preserves_the_config_and_the_first_api(api, template):
    write_file("s.yaml", DOCUMENT)
    config, original = Path("openapi-mcp.yaml"), template.replace("URL", api.url).encode()
    config.write_bytes(original)
    result = run_cli("init", "s.yaml", "--add", "--name", "billing", "--base-url", api.url)
    assert result.exit_code == 0 and "OPENAPI_MCP_BILLING_TOKEN" in result.stderr, result.output
    edited = config.read_bytes()
    remaining_bytes = iter(edited)
    assert all(byte in remaining_bytes for byte in original)
    assert edited.count(b"\r\n") == (edited.count(b"\n") if b"\r\n" in original else 0)
    assert list(yaml.safe_load(edited)["apis"]) == ["shop", "billing"]
    assert run_cli("tools").exit_code == 0
    for tool in ("first_operation", "billing_first_operation"):
        run_cli("call", "--tool", tool, env={"OPENAPI_MCP_TOKEN": "first", "OPENAPI_MCP_BILLING_TOKEN": "second"})
    assert [request.headers["authorization"] for request in api.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    ("text", "first_name"),
    [
        ('{\n\t"version": 1,\n\t"apis": {\n\t\t"shop": {"spec": "s.yaml"}\n\t}\n}', "shop"),
        ('\ufeff{"version": 1, "apis": {"shop": {"spec": "s.yaml"}}}', "shop"),
        ("version: 1\napis:\n  no:\n    spec: s.yaml\n", "no"),
        ("version: 1\napis:\n  shop:\n    spec: s.yaml\n    headers: {X-Version: 2026-13-01}\n", "shop"),
        ("version: 1\napis:\n  shop:\n    spec: s.yaml\n---\n", "shop"),
    ],
)
def test_init_add_accepts_what_the_config_parser_accepts(text, first_name):
    write_file("s.yaml", DOCUMENT)
    config = Path("openapi-mcp.yaml")
    config.write_bytes(text.encode())
    result = run_cli("init", "s.yaml", "--add", "--name", "billing")
    assert result.exit_code == 0, result.output
    assert list(parse_document(read_text(config), config.name).value["apis"]) == [first_name, "billing"]


@pytest.mark.parametrize("indicator", ["|", ">", "|+"])
def test_init_add_asks_for_the_final_newline_of_a_block_scalar(indicator):
    write_file("s.yaml", DOCUMENT)
    text = f"version: 1\napis:\n  shop:\n    spec: s.yaml\n    tools:\n      '*':\n        description: {indicator}\n"
    config = Path("openapi-mcp.yaml")
    config.write_text(f"{text}          Lists rows.")
    result = run_cli("init", "s.yaml", "--add", "--name", "billing")
    assert (result.exit_code, "Add a newline at the end" in result.stderr) == (2, True)
    config.write_text(f"{text}          Lists rows.\n")
    assert run_cli("init", "s.yaml", "--add", "--name", "billing").exit_code == 0


@pytest.mark.parametrize(("title", "expected"), [("Café", "cafe"), ("Straßen API", "strassen"), ("商店", "api")])
def test_default_name_is_transliterated(title, expected):
    write_file("s.yaml", DOCUMENT | {"info": {"title": title, "version": "1"}})
    assert run_cli("install", "cursor", "s.yaml", *INSTALL_FLAGS).exit_code == 0
    assert list(json.loads(Path("host.json").read_text())["mcpServers"]) == [expected]


def test_install_updates_entry_that_was_named_without_transliteration():
    write_file("s.yaml", DOCUMENT | {"info": {"title": "Café", "version": "1"}})
    for name_flags in (["--name", "caf"], []):
        assert run_cli("install", "cursor", "s.yaml", *INSTALL_FLAGS, *name_flags).exit_code == 0
    assert list(json.loads(Path("host.json").read_text())["mcpServers"]) == ["caf"]
    assert run_cli("install", "cursor", "s.yaml", *INSTALL_FLAGS, "--remove").exit_code == 0
    assert not json.loads(Path("host.json").read_text()).get("mcpServers")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s.yaml"], "already has this spec"),
        (["other.yaml"], "already has an API called shop"),
        (["other.yaml", "--name", "b", "--mode", "search"], "applies to every API"),
        (["other.yaml", "--force"], "only one"),
    ],
)
def test_init_add_error_leaves_the_config_unchanged(arguments, message):
    write_config({"shop": {"spec": "s.yaml"}})
    write_file("other.yaml", DOCUMENT)
    original = Path("openapi-mcp.yaml").read_bytes()
    result = run_cli("init", "--add", *arguments)
    assert (result.exit_code, message in result.stderr, Path("openapi-mcp.yaml").read_bytes()) == (2, True, original)


def run_doctor(*arguments, **variables):
    result = run_cli("doctor", *arguments, env=variables)
    return result.exit_code, " ".join(result.stdout.split())


def test_doctor_names_each_api_and_continues_after_a_failure(api):
    api.handler = lambda exchange: exchange.respond(
        status=200 if "authorization" in exchange.recorded_request.headers else 401
    )
    write_config({name: {"spec": "s.yaml", "base_url": api.url} for name in ("a", "b")})
    exit_code, text = run_doctor(OPENAPI_MCP_B_TOKEN=SECRET)
    assert exit_code == 1
    assert "FAIL [a] credentials" in text and "ok [b] read" in text and "ok [b] authentication" in text


def test_doctor_names_the_api_whose_spec_is_missing(api):
    write_config({"a": {"spec": "missing.yaml"}, "b": {"spec": "s.yaml", "base_url": api.url}})
    _, text = run_doctor()
    assert "FAIL [a] spec" in text and "ok [b] spec" in text


@pytest.mark.parametrize(
    ("operation", "flags", "reason"),
    [({}, [], "is not rejected without it"), ({"security": []}, ["--spec-header", "X-Key: k"], "was not sent")],
)
def test_doctor_warns_about_unverified_credential(api, operation, flags, reason):
    api.set_response(
        add_security(make_spec({"GET /rows": READ_OPERATION | operation}), s={"type": "http", "scheme": "bearer"})
    )
    exit_code, text = run_doctor(f"{api.url}/spec", *flags, OPENAPI_MCP_TOKEN=SECRET)
    assert exit_code == 0 and "WARN authentication" in text and reason in text, text
    assert "WARN spec" not in text


@pytest.mark.parametrize("has_token", [True, False])
def test_doctor_warns_only_if_the_spec_request_had_no_token(api, has_token):
    api.set_response(DOCUMENT)
    _, text = run_doctor(f"{api.url}/spec", OPENAPI_MCP_TOKEN=SECRET if has_token else None)
    sent_token = any("authorization" in request.headers for request in api.requests if request.path == "/spec")
    assert (sent_token, "WARN spec" in text) == (has_token, not has_token), text


def test_doctor_and_init_report_inferred_reads(api):
    operation = {"operationId": "search_rows"} | make_responses(make_array(make_object(id=INTEGER)))
    spec = write_file("s.yaml", make_spec({"GET /rows": {}, "POST /rows/search": operation}))
    exit_code, text = run_doctor(spec, "--base-url", api.url, "--read-only")
    assert exit_code == 0 and "WARN config" in text and "post_reads" in text, text
    run_cli("init", spec)
    config_text = Path("openapi-mcp.yaml").read_text()
    assert "# post_reads: true" in config_text and "POST /rows/search" in config_text


@pytest.mark.parametrize(
    ("settings", "flags", "expected_flags"),
    [
        ({}, [], ["--scripts"]),
        ({}, ["--no-scripts"], ["--no-scripts"]),
        ({"scripts": "off"}, [], []),
        ({}, ["--locked"], []),
    ],
)
def test_install_turns_scripts_on_by_default(api, settings, flags, expected_flags):
    write_config({"shop": {"spec": "s.yaml", "base_url": api.url}}, **settings)
    run_cli("lock")
    result = run_cli("install", "cursor", "--print", *flags)
    arguments = json.loads(result.stdout)["mcpServers"]["shop"]["args"]
    assert [argument for argument in arguments if argument.endswith("-scripts")] == expected_flags
    assert ("Scripts are on" in result.stderr) == (expected_flags == ["--scripts"])


def test_windsurf_uses_the_devin_file_and_removes_a_legacy_entry():
    assert get_user_config_file(HOSTS["windsurf"], "darwin").parts[-2:] == ("devin", "mcp_config.json")
    legacy_file = write_file(Path.home() / ".codeium/windsurf/mcp_config.json", '{"mcpServers": {"shop": {}}}')
    assert run_cli("install", "windsurf", "--name", "shop", "--remove").exit_code == 0
    assert "shop" not in legacy_file.read_text()
