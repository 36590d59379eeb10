"""Tests that the report states the settings that `serve` would use, and attributes findings and changes correctly."""

import html
import json
import os
import random
import re
import string
from pathlib import Path

import pytest

from openapi_mcp.ci.check import check_catalog
from openapi_mcp.ci.credential_facts import describe_credentials
from openapi_mcp.ci.deployment import describe_inbound_auth, redact_server_url, resolve_server_url
from openapi_mcp.ci.finding_tools import attribute_to_tools
from openapi_mcp.ci.local_paths import PathShortener
from openapi_mcp.ci.setting_facts import list_api_facts, list_bridge_facts
from openapi_mcp.ci.url_redaction import redact_url
from openapi_mcp.cli.main import cli
from openapi_mcp.cli.options import open_bridge
from tests.support import SECRET, MockServer, add_security, make_parameter, make_spec, run_cli, write_file

ORIGIN = "http://127.0.0.1:9"
HEX_KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
OPERATIONS = {
    "GET /items/{id}": {"operationId": "get_item", "parameters": [make_parameter("id", "path")]},
    "PUT /items/{id}": {"operationId": "put_item", "parameters": [make_parameter("id", "path")]},
    "DELETE /items/{id}": {"operationId": "delete_item", "parameters": [make_parameter("id", "path")]},
}
DOCUMENT = add_security(make_spec(OPERATIONS, servers=[{"url": ORIGIN}]), bearer={"type": "http", "scheme": "bearer"})


def write_config(api=None, document=DOCUMENT, **settings):
    write_file("spec.yaml", document)
    return write_file("c.yaml", {"version": 1, "apis": {"a": {"spec": "spec.yaml"} | (api or {})}} | settings)


def load_catalog(config, **flags):
    return open_bridge({"config": config} | flags, offline=True).catalog


def render_text(*arguments):
    """Return the text of the report, without markup and with whitespace collapsed."""
    result = run_cli("report", *arguments, "-o", "page.html")
    assert result.exit_code == 0, result.stderr
    page = re.sub(r"(?s)<(style|script)>.*?</\1>", "", Path("page.html").read_text())
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())


def test_report_takes_every_option_of_serve():
    serve_options, report_options = (
        {(*option.opts, option.name): option.to_info_dict() for option in cli.commands[name].params}
        for name in ("serve", "report")
    )
    assert {key: report_options.get(key) for key in serve_options} == serve_options
    assert {key[-1] for key in report_options.keys() - serve_options.keys()} == {"old", "output"}


def test_transport_flags_and_variables_change_the_reported_callers(monkeypatch):
    config, expected = write_config(), "Anyone who can connect to 127.0.0.1, without authentication"
    assert expected not in render_text("-c", config)
    assert expected in render_text("-c", config, "--transport", "http", "--no-auth")
    monkeypatch.setenv("OPENAPI_MCP_TRANSPORT", "http")
    monkeypatch.setenv("OPENAPI_MCP_NO_AUTH", "1")
    assert expected in render_text("-c", config)


def test_transport_flags_do_not_apply_to_the_compared_config():
    config = write_config()
    assert "server.no_auth" in render_text("-c", config, "--transport", "http", "--no-auth", "--diff", config)


def test_folder_with_keeps_output_in_the_starting_directory():
    config = write_config()
    Path("nested").mkdir()
    os.chdir("nested")
    result = run_cli("report", "-c", "c.yaml", "--folder-with", "c.yaml", "--diff", "../spec.yaml", "-o", "page.html")
    assert result.exit_code == 0, result.stderr
    assert (config.parent / "nested/page.html").exists()


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"transport": "http"}, "Any local program, without authentication"),
        ({"transport": "http", "host": "0.0.0.0"}, "will not start"),
        ({"transport": "http", "public_url": "https://mcp.example.com"}, "will not start"),
        (
            {"transport": "http", "public_url": "https://mcp.example.com", "no_auth": True},
            "Anyone who can connect to https://mcp.example.com",
        ),
        ({"transport": "http", "no_auth": True, "tokens": {"ada": SECRET}}, "(key names: ada)"),
        ({"no_auth": True}, "Only if served over HTTP instead: Anyone"),
    ],
)
def test_accepted_callers_match_the_server_settings(server, expected):
    *_, description = describe_inbound_auth(load_catalog(write_config(server=server)).config.server)
    assert expected in description


@pytest.mark.parametrize(
    ("environment", "headers", "expected_source", "expected_value"),
    [
        ({}, {}, "using `KEY` (`auth` in the config)", "from-config"),
        ({"OPENAPI_MCP_TOKEN": "from-env"}, {}, "`OPENAPI_MCP_TOKEN`, which overrides `auth`", "from-env"),
        ({"OPENAPI_MCP_TOKEN": "${UNSET}"}, {}, "using `KEY` (`auth` in the config)", "from-config"),
        ({"OPENAPI_MCP_AUTH_BEARER": "from-scheme"}, {}, "the value of `OPENAPI_MCP_AUTH_BEARER`", "from-scheme"),
        ({}, {"Authorization": "Bearer from-flag"}, "`Authorization` from `--header`", "from-flag"),
    ],
)
def test_reported_credential_is_the_one_that_is_sent(
    environment, headers, expected_source, expected_value, monkeypatch
):
    for name, value in (environment | {"KEY": "from-config"}).items():
        monkeypatch.setenv(name, value)
    with MockServer() as server:
        config = write_config({"auth": "${KEY}", "base_url": server.url})
        flags = [f"--header={name}: {value}" for name, value in headers.items()]
        run_cli("call", "-c", config, *flags, "--tool", "get_item", "--args", json.dumps({"id": "1"}))
    assert server.requests[0].headers["authorization"] == f"Bearer {expected_value}"
    catalog = load_catalog(config, headers=headers)
    sentences = describe_credentials(catalog, catalog.apis["a"])
    assert expected_source in sentences[-1]
    assert expected_value not in " ".join(sentences)


def test_variable_does_not_override_a_per_caller_credential(monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", SECRET)
    catalog = load_catalog(write_config({"auth": {"caller_header": "X-Key"}}))
    assert describe_credentials(catalog, catalog.apis["a"]) == [
        "An API key from each caller's request header (`auth` in the config)."
    ]


def list_warnings(config, **options):
    catalog = load_catalog(config)
    facts = [*list_api_facts(catalog, catalog.apis["a"]), *list_bridge_facts(catalog, **options)]
    assert [fact for fact in facts if re.search(r"(?i)\btokens?\b", fact.text)] == []
    return [fact.text for fact in facts if fact.is_warning]


def test_default_settings_have_no_warning():
    assert list_warnings(write_config()) == []


@pytest.mark.parametrize(
    ("api", "settings", "expected"),
    [
        ({"validation": "relaxed"}, {}, "`validation: relaxed`"),
        ({"check_conflicts": False}, {}, "`check_conflicts: false`"),
        ({"post_reads": True}, {}, "`post_reads: true`"),
        ({"base_url": "http://api.example.com"}, {}, "unencrypted"),
        ({"tools": {"delete_*": {"destructive": False}}}, {}, "(`destructive: false` in the config): `delete_item`."),
        (
            {"tools": {"put_item": {"check_conflicts": False}}},
            {},
            "(`check_conflicts: false` in the config): `put_item`.",
        ),
        ({"tools": {"put_item": {"put": "raw"}}}, {}, "(`put: raw` in the config): `put_item`."),
        ({"tools": {"put_item": {"read": True}}}, {}, "(`read: true` in the config): `put_item`."),
        ({"tools": {"get_item": {"extra_query": True}}}, {}, "(`extra_query: true` in the config): `get_item`."),
        ({"tools": {"get_item": {"authenticate": True}}}, {}, "(`authenticate: true` in the config): `get_item`."),
        ({"tools": {"get_item": {"multi_segment": ["id"]}}}, {}, "(`multi_segment`): `get_item`."),
        ({}, {"files": "uploads"}, "the directory `uploads`"),
        ({}, {"files": "/"}, "entire home directory"),
        ({}, {"server": {"log_level": "error"}}, "calls are not logged"),
        ({}, {"server": {"log_arguments": True}}, "including its argument values"),
        ({}, {"server": {"transport": "${UNSET_TRANSPORT}"}}, "default for `server.transport` (`UNSET_TRANSPORT`)"),
    ],
)
def test_relaxed_safeguard_is_a_warning(api, settings, expected):
    [warning] = list_warnings(write_config(api, **settings))
    assert expected in warning


def test_locked_without_a_lock_file_is_a_warning():
    config = write_config()
    assert "will not start" in list_warnings(config, is_locked=True)[0]
    run_cli("lock", "-c", config)
    assert list_warnings(config, is_locked=True) == []


@pytest.mark.parametrize(
    "path",
    [
        "/api/2024-06-01-preview",
        "/acme-production-eu1/v2beta1",
        "/CustomerServiceV2/order_management_service_rest",
        "/tenants/0b7c2f1e-93d4-4a6b-8c15-7e2d9f3a6b41/v1",
    ],
)
def test_ordinary_url_is_not_redacted(path):
    url = f"https://acme-production-eu1.example.com:8443{path}"
    assert redact_url(url, []) == url


@pytest.mark.parametrize(
    "key",
    [HEX_KEY, "bot123456:ABC-DEF1234ghIkl", "sk_live_madeup_value1", "made-up-secret-value-1", "abc1-def2-gab3-heb4"],
)
def test_key_in_path_is_redacted(key):
    assert redact_url(f"https://ada:pw@example.com/v3/{key}/x?sig=1", []) == "https://example.com/v3/[redacted]/x"


def test_random_keys_are_redacted():
    rng = random.Random(0)
    alphabets = (
        "0123456789abcdef",
        string.ascii_lowercase + string.digits,
        string.ascii_letters + string.digits + "-_",
    )
    keys = ["".join(rng.choices(alphabet, k=size)) for alphabet in alphabets for size in (20, 32) for _ in range(2000)]
    keys = [key for key in keys if re.search(r"\d", key) and re.search(r"[A-Za-z]", key)]
    assert [key for key in keys if key in redact_url(f"{ORIGIN}/{key}", [])] == []


def test_only_secret_variables_are_redacted(monkeypatch):
    monkeypatch.setenv("AUTH_HOST", "login.example.com")
    monkeypatch.setenv("API_KEY", "hunter2")
    variables = {name: {"default": "x"} for name in ("host", "site", "code")}
    document = DOCUMENT | {"servers": [{"url": "https://{host}/{site}/{code}", "variables": variables}]}
    config = write_config({"server_variables": {"host": "${AUTH_HOST}", "site": "acme-production-eu1"}}, document)
    catalog = load_catalog(config, server_variables={"code": "${API_KEY}"})
    url = redact_server_url(resolve_server_url(catalog.apis["a"]), catalog)
    assert url == "https://login.example.com/acme-production-eu1/[redacted]"


def test_finding_is_attributed_to_the_tools_at_its_location():
    hidden = {"description": "Text\u200b."}
    document = make_spec({"GET /a": hidden, "GET /b": {}, "POST /b": {}, "GET /excluded": hidden, "GET /d": {}})
    document["info"] |= hidden
    document["paths"]["/b"]["parameters"] = [make_parameter("q") | hidden]
    document["paths"]["/c"] = {"$ref": "item.yaml"}
    document["paths"]["/d"]["get"]["deprecated"] = "maybe"
    write_file("item.yaml", {"get": {"responses": {"200": hidden}}})
    catalog = load_catalog(write_config({"exclude": ["GET /excluded"]}, document))
    findings = [item for item in check_catalog(catalog, None) if item.code in ("hidden-characters", "spec-invalid")]
    problems = {problem.source.pointer: problem for problem in attribute_to_tools(catalog, findings)}
    assert {pointer: problem.tool for pointer, problem in problems.items()} == {
        "/info/description": "",
        "/paths/~1a/get/description": "first_operation",
        "/paths/~1b/parameters/0/description": "get_b",
        "/paths/~1excluded/get/description": "",
        "/paths/~1d/get/deprecated": "get_d",
        "/get/responses/200/description": "get_c",
    }
    assert problems["/paths/~1b/parameters/0/description"].message.endswith("This also applies to post_b.")
    assert {problem.route for problem in problems.values()} == {""}


def test_finding_in_minified_spec_is_located_by_pointer():
    write_file("spec.json", json.dumps(make_spec({"GET /a": {"description": "Text\u200b."}})))
    assert "spec.json#/paths/~1a/get/description: " in run_cli("check", "spec.json").stdout


def test_only_complete_file_paths_are_shortened():
    directory = Path.cwd()
    sibling = Path(f"{directory}c/x.yaml")
    shorten_paths = PathShortener([Path("specs/a.yaml"), sibling], directory).shorten_paths
    assert (
        shorten_paths(f"{directory}/specs/a.yaml:3 {sibling}:4 {sibling.as_uri()}") == "specs/a.yaml:3 x.yaml:4 x.yaml"
    )
    for text in (f"GET {directory}/users is skipped.", f"GET {directory}c/users", "The $ref '../gone.yaml'"):
        assert shorten_paths(text) == text


@pytest.mark.parametrize("arguments", [(), ("--diff", "openapi-mcp.lock.json"), ("--diff", "old.yaml")])
def test_stale_lock_is_one_finding_and_each_change_is_shown_once(arguments):
    write_file("old.yaml", DOCUMENT)
    run_cli("lock", "old.yaml")
    spec = write_file(
        "new.yaml", DOCUMENT | {"paths": DOCUMENT["paths"] | make_spec({"POST /a": {}, "GET /b": {}})["paths"]}
    )
    text = render_text(spec, *arguments)
    assert text.count("differ from the lock file by 2 changes (1 risky, 1 compatible). See Changes.") == 1
    assert text.count("A new write: POST /a.") == text.count("A new read: GET /b.") == 1
    assert "A new write: POST /a." in run_cli("check", spec).stdout


def test_stale_lock_finding_says_when_its_changes_are_not_shown():
    run_cli("lock", write_file("old.yaml", make_spec({"GET /a": {}})))
    spec = write_file("new.yaml", make_spec({"GET /a": {}, "POST /a": {}}))
    assert "by 1 change (1 risky). A report without --diff lists" in render_text(spec, "--diff", spec)


def test_token_budget_excludes_script_tools_over_http():
    config = write_config(mode="search", check={"catalog_tokens": 1})

    def get_listed_tokens(transport):
        problems = check_catalog(load_catalog(config, transport=transport), None)
        [message] = [problem.message for problem in problems if problem.code == "token-budget"]
        return int(re.search(r"about ([\d,]+)", message)[1].replace(",", ""))

    assert get_listed_tokens("http") < get_listed_tokens("stdio")


def test_page_shows_the_effective_settings_and_no_secret(monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", SECRET)
    config = write_config({"auth": "${KEY}", "base_url": f"{ORIGIN}/2024-06-01-preview/{HEX_KEY}"})
    run_cli("lock", "-c", config)
    text = render_text("-c", config, "--validation", "relaxed", "--locked", "--transport", "http", "--port", "8123")
    expected_texts = [
        "OPENAPI_MCP_TOKEN, which overrides auth",
        "validation: relaxed",
        "serves only tools that match the lock file",
        "HTTP on 127.0.0.1, port 8123",
        f"{ORIGIN}/2024-06-01-preview/[redacted]",
    ]
    assert [expected for expected in expected_texts if expected not in text] == []
    assert [secret for secret in (SECRET, HEX_KEY) if secret in text] == []


def test_page_keeps_a_route_that_starts_with_the_working_directory():
    route = f"POST {Path.cwd()}/users"
    old = write_file("old.yaml", make_spec({"GET /a": {}}))
    new = write_file("new.yaml", make_spec({"GET /a": {}, route: {}}))
    assert f"A new write: {route}." in render_text(new, "--diff", old)
