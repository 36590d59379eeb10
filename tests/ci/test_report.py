"""Tests the content of the HTML report. tests/integration/test_report.py tests it in a browser."""

import html
import json
import os
import re
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import pytest

from openapi_mcp.ci.change_codes import CHANGE_SUMMARIES
from openapi_mcp.ci.changes import ChangeImpact
from openapi_mcp.ci.report.definitions import LEVELS, define_code
from openapi_mcp.ci.report.labels import LABELS
from openapi_mcp.ci.rules import RULES
from openapi_mcp.model.problem import Severity
from tests.support import (
    ROOT,
    SECRET,
    STRING,
    add_security,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

SCHEMES = {
    "desk": {"type": "apiKey", "in": "header", "name": "X-Desk-Key"},
    "link": {"type": "apiKey", "in": "query", "name": "sig"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
OPERATIONS = {
    "GET /either": {"operationId": "either", "security": [{"desk": []}, {"bearer": []}]},
    "GET /linked": {"operationId": "linked", "security": [{"link": []}]},
    "GET /open": {"operationId": "open", "security": []},
    "GET /external": {
        "operationId": "external",
        "security": [{"desk": []}],
        "servers": [{"url": "http://127.0.0.1:8/external"}],
    },
}
SERVERS = [{"url": "http://127.0.0.1:9/{stage}", "variables": {"stage": {"default": "test"}}}]


def render_report(*arguments):
    result = run_cli("report", *arguments, "-o", "page.html")
    assert result.exit_code == 0, result.stderr
    return html.unescape(Path("page.html").read_text())


def parse_request(request):
    """Return the URL of `request` without its query, and the names of its headers and query parameters."""
    request_line, *headers = request.strip().splitlines()
    url, _, query = request_line.split()[1].partition("?")
    names = {line.partition(":")[0].lower() for line in headers if line} | set(re.findall(r"(\w+)=", query))
    return url, names - {"accept", "accept-encoding", "user-agent"}


@pytest.mark.parametrize(
    "settings",
    [
        {"auth": "${KEY}"},
        {"auth": "${KEY}", "base_url": "http://127.0.0.1:9911/prod", "headers": {"Sudo": "root"}},
        {"auth": {"username": "ada", "password": "${KEY}"}, "server_variables": {"stage": "live"}},
        {"schemes": {"desk": "${KEY}", "link": "${KEY}"}, "credential_origins": ["http://127.0.0.1:8"]},
    ],
)
def test_reported_request_matches_dry_run(settings, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    write_file("spec.yaml", add_security(make_spec(OPERATIONS, servers=SERVERS), **SCHEMES))
    config = write_file("c.yaml", {"version": 1, "apis": {"a": {"spec": "spec.yaml"} | settings}})
    page = render_report("-c", config)
    page_header = page.partition('<section id="findings"')[0].lower()
    for tool in ("either", "linked", "open", "external"):
        url, names = parse_request(run_cli("call", "-c", config, "--tool", tool, "--dry-run").stdout)
        assert parse_request(re.search(f'(?s)id="tool-{tool}".*?<pre>(.*?)</pre>', page)[1]) == (url, names)
        assert [text for text in (url.rpartition("/")[0], *names) if f"<code>{text}" not in page_header] == []
    assert SECRET not in page


def test_report_shows_all_model_visible_text_and_no_secret_or_local_path(tmp_path, monkeypatch):
    large_enum = STRING | {"enum": [f"colour{index}" for index in range(300)]}
    node = make_object(
        child=make_ref("Node"),
        flags=make_array(make_object(is_admin=STRING | {"description": "Deep words."})),
        colour=large_enum,
    )
    write_operation = make_request_body(make_object(root=make_ref("Node"))) | make_operation(
        make_parameter("org"), make_parameter("api_key"), description="Long. " * 900 + "The end."
    )
    operations = {
        "POST /a": write_operation,
        "POST /b": {"x-mcp": {"read": True}},
        "GET /c": make_operation({"$ref": "gone.yaml"}),
    }
    write_file("outside/spec.yaml", make_spec(operations, schemas={"Node": node}))
    api = {"spec": "spec.yaml", "base_url": "http://127.0.0.1:9/bot${BOT_TOKEN}", "exclude": ["GET /c"]}
    api["tools"] = {"POST /a": {"pin": {"org": "acme", "api_key": SECRET}}}
    config = write_file("outside/c.yaml", {"version": 1, "apis": {"a": api}}).absolute()
    monkeypatch.setenv("BOT_TOKEN", f"{SECRET}-bot")
    Path("workdir").mkdir()
    os.chdir("workdir")
    page = render_report("-c", config, "--diff", tmp_path / "outside/spec.yaml")
    expected_texts = [
        "The end.",
        "root.flags[].is_admin",
        "Deep words.",
        "colour299",
        'Always "acme"',
        "see its fields",
    ]
    expected_texts += [
        '<span class="badge warning">marked as read-only</span>',
        "Agents can call 2 of the spec's 3 operations",
        "<code>spec.yaml</code>",
    ]
    assert [text for text in expected_texts if text not in page] == []
    assert [text for text in (SECRET, str(tmp_path), "outside/") if text in page] == []


def test_finding_and_change_name_their_tool_once():
    old = write_file("old.yaml", make_spec({"GET /a": {}, "GET /removed": {}}))
    page = render_report(write_file("new.yaml", make_spec({"GET /a": {}})), "--diff", old)
    text = " ".join(re.sub(r"<[^>]+>", "", page).split())
    assert '<a href="#tool-first_operation"><code>first_operation</code></a>:' in page
    assert "List 1 tool with this code first_operation: The tool has no description." in text
    assert "get_removed: The tool for GET /removed is removed." in text


def test_optional_sections_are_rendered():
    operations = {"GET /a": {"tags": ["shop"]}, "POST /a": {"operationId": "add"}}
    document = make_spec(operations, servers=SERVERS, tags=[{"name": "shop", "description": "Tag text."}])
    write_file("spec.yaml", add_security(document, bearer=SCHEMES["bearer"]))
    api = {
        "spec": "spec.yaml",
        "auth": {"oauth": {"client_id": "a", "token_url": "http://127.0.0.1:9/token"}},
        "redirect_origins": ["http://127.0.0.1:8"],
        "tools": {
            "first_operation": {"select": "id", "redact": ["ssn"], "template": "Template text."},
            "add": {"hide": True},
        },
    }
    config = {
        "version": 1,
        "apis": {"a": api},
        "files": ".",
        "prompts": {"greet": {"description": "Greeting.", "template": "Prompt text."}},
        "saved_scripts": {"add_one": {"description": "Add one.", "operations": ["add"], "code": "api.add()"}},
        "server": {"access": [{"callers": ["ada"], "exclude": ["first_operation"], "read_only": True}]},
    }
    page = render_report("-c", write_file("config.yaml", config))
    expected_texts = [
        "OAuth from <code>http://127.0.0.1:9/token</code>",
        "redirected to <code>http://127.0.0.1:8</code>",
        "ada: all tools, except <code>first_operation</code>, reads only",
        "Calls can upload from",
        "Tag text.",
        "Prompt text.",
        "<code>POST /a</code>",
        '<code>add_one</code> <span class="badge warning">no confirmation</span>',
        "for saved scripts only",
        "Default selection: <code>id</code>",
        "Redacted fields</a> of the response: <code>ssn</code>",
        "Template text.",
    ]
    assert [text for text in expected_texts if text not in page] == []


SHOP_OPERATIONS = {
    "GET /orders": {"operationId": "list_orders", "summary": "List the orders", "tags": ["orders"]},
    "POST /orders": {"operationId": "add_order", "summary": "Place an order", "tags": ["orders"]},
    "POST /notes": {"operationId": "add_note", "summary": "Write a note"},
    "DELETE /orders": {"operationId": "delete_orders", "summary": "Delete the orders", "tags": ["orders"]},
}


def write_shop_config(api=None, operations=SHOP_OPERATIONS, **settings):
    write_file("shop.yaml", make_spec(operations, servers=[{"url": "http://127.0.0.1:9"}]))
    return write_file("c.yaml", {"version": 1, "apis": {"shop": {"spec": "shop.yaml"} | (api or {})}} | settings)


def extract_text(markup):
    return " ".join(re.sub(r"<[^>]+>", "", markup).split())


def find_tool_markup(page, name):
    return re.search(f'(?s)<details class="tool" id="tool-{name}".*?</details>', page)[0]


def list_tool_labels(page, name):
    summary = find_tool_markup(page, name).partition("</summary>")[0]
    return re.findall(r'class="badge \w+">([^<]+)', summary)


def test_summary_states_each_figure_and_links_to_its_filter():
    page = render_report("-c", write_shop_config())
    figures = re.search(r'(?s)<ul class="figures">.*?</ul>', page)[0]
    assert {link: extract_text(text) for link, text in re.findall(r'href="#(.*?)">(.*?)</a>', figures)} == {
        "access=read": "Agents can read 1 kind of data.",
        "access=write&confirmation=none": "Agents can make 2 kinds of change without confirmation.",
        "access=write&confirmation=required": "The user must first confirm 1 kind of change.",
    }
    assert 'Of the 3 kinds of change, <a href="#access=destructive">1 is classified as destructive' in page
    assert "Shop at http://127.0.0.1:9" in extract_text(page)


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ({}, "No account"),
        ({"auth": "${KEY}"}, "One account for all callers"),
        ({"auth": {"caller_header": "X-Key"}}, "Each caller's own account."),
    ],
)
def test_summary_names_the_account(api, expected):
    operations = SHOP_OPERATIONS if api else {"GET /a": {"security": []}}
    server = {"transport": "http", "tokens": {"ci": "${CI_KEY}"}}
    page = render_report("-c", write_shop_config(api, operations, server=server))
    assert f"<dt>Acting as<dd>{expected}" in page


@pytest.mark.parametrize(
    ("api", "settings", "expected_codes"),
    [
        ({}, {}, []),
        ({}, {"server": {"transport": "http", "no_auth": True}}, ["no-auth"]),
        ({}, {"confirm": "none"}, ["confirmation-off", "unconfirmed-destructive"]),
        ({}, {"scripts": "on"}, ["scripts"]),
        ({}, {"files": "."}, ["setting"]),
        ({}, {"check": {"rules": {"tools-alike": "off"}}}, ["checks-adjusted"]),
        ({"auth": SECRET}, {}, ["error"]),
        ({"validation": "relaxed"}, {}, ["relaxed"]),
        ({"tools": {"delete_orders": {"destructive": False}}}, {}, ["unconfirmed-destructive"]),
        ({"tools": {"list_orders": {"destructive": False}}}, {}, ["exempt"]),
        ({"tools": {"list_orders": {"destructive": False}}, "read_only": True}, {}, []),
        ({"tools": {"add_note": {"read": True}}}, {}, ["marked-as-read"]),
    ],
)
def test_summary_has_one_notice_for_each_unusual_setting(api, settings, expected_codes):
    page = render_report("-c", write_shop_config(api, **settings))
    assert re.findall(r'data-code="(.*?)"', page) == expected_codes


@pytest.mark.parametrize(
    ("api", "settings", "expected_labels"),
    [
        ({}, {}, ["write", "destructive", "needs confirmation"]),
        ({"validation": "relaxed"}, {}, ["write", "destructive", "needs confirmation", "relaxed validation"]),
        (
            {"tools": {"delete_orders": {"destructive": False}}},
            {},
            ["write", "destructive", "no confirmation", "exempt from confirmation", "warning"],
        ),
        (
            {"tools": {"delete_orders": {"destructive": False}}},
            {"confirm": "writes"},
            ["write", "destructive", "needs confirmation"],
        ),
        (
            {"tools": {"delete_orders": {"read": True}}},
            {},
            ["write", "destructive", "no confirmation", "exempt from confirmation", "marked as read-only", "warning"],
        ),
    ],
)
def test_tool_labels_show_config_overrides(api, settings, expected_labels):
    page = render_report("-c", write_shop_config(api, **settings))
    assert list_tool_labels(page, "delete_orders") == expected_labels


def test_digest_is_the_checksum_of_the_lock_file_in_any_directory():
    def read_digest(page):
        return re.search(r'id="digest">(\w+)', page)[1]

    config = write_shop_config({"auth": "${KEY}"})
    page = render_report("-c", config)
    assert "There is no lock file yet" in page
    run_cli("lock", "-c", config)
    digest = sha256(Path("openapi-mcp.lock.json").read_bytes()).hexdigest()
    assert read_digest(page) == digest
    assert "sha256sum openapi-mcp.lock.json</code> prints the digest above" in render_report("-c", config)

    page = render_report("-c", config, "--exclude", "add_note")
    assert read_digest(page) != digest and "lock file needs an update" in page

    Path("checkout").mkdir()
    os.chdir("checkout")
    config = write_shop_config({"auth": "${KEY}"}, dict(reversed(SHOP_OPERATIONS.items())))
    assert read_digest(render_report("-c", config)) == digest


def test_source_date_epoch_sets_the_date_and_makes_the_page_reproducible(monkeypatch):
    config = write_shop_config()
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    start_date = str(datetime.now(UTC).date())
    assert start_date <= re.search("<time>(.*?)<", render_report("-c", config))[1] <= str(datetime.now(UTC).date())
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86399")
    page = render_report("-c", config)
    assert "<time>1970-01-01</time>" in page and render_report("-c", config) == page


@pytest.mark.parametrize("epoch", ["yesterday", "1.5", "9" * 30])
def test_invalid_source_date_epoch_is_rejected(epoch):
    result = run_cli("report", "-c", write_shop_config(), env={"SOURCE_DATE_EPOCH": epoch})
    assert result.exit_code == 2 and "SOURCE_DATE_EPOCH must be" in result.stderr


def test_every_label_and_code_on_the_page_is_defined():
    old = write_file("old.yaml", make_spec({"GET /removed": {}, "GET /notes": {"operationId": "list_notes"}}))
    operations = SHOP_OPERATIONS | {
        "POST /orders/search": {"operationId": "search_orders"} | make_responses(make_array(make_object(id=STRING))),
        "GET /notes": {"operationId": "list_notes", "summary": "List the notes"},
        "POST /members": {"operationId": "add_member"},
        "GET /broken": make_operation({"$ref": "#/missing"}),
    }
    overrides = {
        "add_note": {"read": True},
        "add_order": {"destructive": False, "hide": True},
        "list_orders": {"redact": ["ssn"]},
    }
    scripts = {"order": {"description": "Order one.", "operations": ["add_order"], "code": "api.add_order()"}}
    config = write_shop_config({"validation": "relaxed", "tools": overrides}, operations, saved_scripts=scripts)
    page = render_report("-c", config, "--diff", old)
    used_terms = set(re.findall(r'class="(?:badge \w+|code)">([^<]+)', page))
    definitions = dict(re.findall(r"<dt>([^<]+)</dt> <dd>(.+?)</dd>", page))
    assert used_terms >= {*(label.text for label in LABELS.values()), *Severity, *ChangeImpact, "tool-removed"}
    assert used_terms - definitions.keys() == set()
    element_ids = set(re.findall(r' id="(.*?)"', page))
    assert set(re.findall(r'href="#([^"=]+)"', page)) - element_ids == set()


def test_every_registered_code_and_level_has_a_definition():
    assert [code for code in (*RULES, *CHANGE_SUMMARIES) if not define_code(code).endswith(".")] == []
    assert RULES.keys() & CHANGE_SUMMARIES.keys() == set()
    assert LEVELS.keys() == {*Severity, *ChangeImpact}
    source = "".join(path.read_text("utf-8") for path in (ROOT / "openapi_mcp").rglob("*.py"))
    raised_codes = set(re.findall(r'\b(?:SpecError|Problem|make_error)\(\s*"([a-z-]+)"', source))
    assert raised_codes - RULES.keys() == {"bad-overlay", "unreadable"}  # errors that are never findings


def test_token_is_used_only_as_a_unit_of_size():
    old = write_shop_config({"auth": {"file": "key.txt"}}).rename("old.yaml")
    config = write_shop_config({"auth": "${KEY}"}, server={"transport": "http", "tokens": {"ci": "${CI_KEY}"}})
    page = render_report("-c", config, "--diff", old).partition("<main>")[2].partition("<script>")[0]
    page = re.sub(r'(?s)<section id="size".*?</section>|<div id="term-token">.*?</div>', "", page)
    text = re.sub(r"server\.tokens|auth\.token", "", extract_text(page))
    assert "auth-changed" in text
    assert re.findall(r"(?i).{30}\btokens?\b", text) == []


@pytest.mark.parametrize("mode", ["direct", "search"])
def test_size_table_reconciles_the_totals_of_check_and_diff(mode):
    config = write_shop_config(mode=mode)
    tokens = json.loads(run_cli("diff", config, config, "--format", "json").stdout)["tokens"]
    page = render_report("-c", config)
    cells = {name: int(value.replace(",", "")) for name, value in re.findall(r'id="(\w+)-tokens">([\d,]+)', page)}
    assert cells == {"listed": tokens["listed"]["new"], "all": tokens["all_tools"]["new"]}


@pytest.mark.parametrize(
    ("is_body_required", "expected"), [(True, "required"), (False, "required if any body argument is set")]
)
def test_required_fields_of_a_body_are_marked(is_body_required, expected):
    operation = make_request_body(make_object(title=STRING, note=STRING) | {"required": ["title"]})
    operation["requestBody"]["required"] = is_body_required
    page = render_report(write_file("spec.yaml", make_spec({"POST /a": operation})))
    assert re.findall(r">(\w+)</code> <b>(.*?)</b>", page) == [("title", expected)]


def test_finding_in_a_one_line_spec_links_to_its_tool_or_shows_its_pointer():
    parameter = make_parameter("code") | {"schema": {"type": "string", "pattern": "("}}
    document = make_spec({"GET /a": make_operation(parameter, summary="Read it")})
    document["info"]["description"] = "Zero\u200bwidth."
    Path("spec.json").write_text(json.dumps(document))
    page = render_report("spec.json")
    findings = re.search(r'(?s)<section id="findings".*?</section>', page)[0]
    assert 'href="#tool-first_operation"' in findings and "spec.json, at info > description" in findings
    assert "spec.json:1" not in findings
    assert "bad-pattern" in extract_text(find_tool_markup(page, "first_operation"))


def test_locked_flag_is_reported():
    run_cli("lock", "-c", write_shop_config())
    pages = [render_report("-c", "c.yaml", *flags) for flags in ((), ("--locked",))]
    assert [re.search("--locked</code> (is .*?),", page)[1] for page in pages] == ["is not set", "is set"]


def find_notices(page):
    return {code: extract_text(text) for code, text in re.findall(r'data-code="(.*?)">(.*)', page)}


@pytest.mark.parametrize("override", [{"destructive": False}, {"read": True}])
@pytest.mark.parametrize("source", ["config", "spec", "overlay"])
def test_override_from_any_source_cannot_hide_a_destructive_tool(source, override):
    operation = {"operationId": "wipe_all", "summary": "Wipe all records"}
    actions = [{"target": "$.paths['/wipe'].post", "update": {"x-mcp": override}}]
    write_file("overlay.yaml", {"overlay": "1.0.0", "info": {"title": "a", "version": "1"}, "actions": actions})
    api = {"config": {"tools": {"wipe_all": override}}, "overlay": {"overlays": ["overlay.yaml"]}}.get(source)
    operations = {"POST /wipe": operation | ({"x-mcp": override} if source == "spec" else {})}
    page = render_report("-c", write_shop_config(api, operations))
    assert list_tool_labels(page, "wipe_all")[:4] == [
        "write",
        "destructive",
        "no confirmation",
        "exempt from confirmation",
    ]
    assert find_notices(page)["unconfirmed-destructive"].startswith("1 tool")
    text = extract_text(page)
    assert "Agents can make 1 kind of change without confirmation" in text
    assert f"in {'the config' if source == 'config' else 'the spec or an overlay'}): wipe_all" in text
    assert "Required for destructive calls, except for 1 exempt tool" in text


def test_exempt_notice_states_its_overlap_with_the_destructive_notice():
    page = render_report("-c", write_shop_config({"tools": {"*_orders": {"destructive": False}}}))
    assert re.fullmatch(r"2 tools .* SQL .* includes 1 counted above as destructive\.", find_notices(page)["exempt"])


def test_unconfirmed_writes_that_may_grant_access_have_a_notice():
    routes = ("POST /keys", "PUT /collaborators", "POST /webhooks", "GET /roles", "DELETE /members", "POST /monkeys")
    operations = {route: {"operationId": f"operation{index}"} for index, route in enumerate(routes)}
    assert find_notices(render_report("-c", write_shop_config({}, operations)))["grants-access"].startswith("3 tools")
    assert find_notices(render_report("-c", write_shop_config({}, operations, confirm="writes"))) == {}


@pytest.mark.parametrize(
    ("operations", "expected_labels"),
    [
        (["list_orders"], ["read"]),
        (["list_orders", "delete_orders"], ["write", "destructive", "needs confirmation"]),
    ],
)
def test_saved_script_has_the_labels_of_its_operations(operations, expected_labels):
    scripts = {"tidy": {"description": "Tidy up.", "operations": operations, "code": "1"}}
    page = render_report("-c", write_shop_config(saved_scripts=scripts))
    summary = re.search(r'(?s)id="tool-tidy">.*?</summary>', page)[0]
    assert re.findall(r'class="badge \w+">([^<]+)', summary) == expected_labels


@pytest.mark.parametrize(
    ("api", "flags", "environment"),
    [
        ({}, (), {"OPENAPI_MCP_AUTH_DESK": SECRET}),
        ({}, ("-H", "X-Desk-Key: ${SHARED}"), {}),
        ({"headers": {"X-Desk-Key": "${SHARED}"}}, (), {}),
        ({"tools": {"*": {"pin": {"apiKey": "${SHARED}"}}}}, (), {}),
    ],
)
def test_summary_states_a_shared_credential_beside_the_callers_own(api, flags, environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    server = {"transport": "http", "tokens": {"ci": "${CI_KEY}"}}
    config = write_shop_config({"auth": {"caller_header": "X-Key"}} | api, server=server)
    document = make_spec({"GET /a": make_operation(make_parameter("apiKey"))})
    write_file("shop.yaml", add_security(document, desk=SCHEMES["desk"]))
    assert "<dt>Acting as<dd>A shared account or each caller's own" in render_report("-c", config, *flags)


@pytest.mark.parametrize(
    ("rules", "is_limited"),
    [
        ([{"callers": ["*"]}], False),
        ([{"callers": ["ada", "ci"]}], False),
        ([{"callers": ["*"], "read_only": True}, {"callers": ["*"], "include": ["add_*", "delete_*"]}], False),
        ([{"callers": ["ada"]}], True),
        ([{"callers": ["*"], "exclude": ["add_note"]}], True),
    ],
)
def test_summary_mentions_access_rules_only_if_they_deny_a_tool(rules, is_limited):
    server = {"transport": "http", "tokens": {"ada": "${ADA}", "ci": "${CI_KEY}"}, "access": rules}
    assert ("Access rules</a> limit" in render_report("-c", write_shop_config(server=server))) is is_limited


def test_pin_names_its_variable_and_settings_list_redacted_fields(monkeypatch):
    monkeypatch.setenv("TENANT", "tenant-value")
    operations = {"GET /a": make_operation(make_parameter("X-Tenant", "header")), "GET /b": {}}
    tools = {"*": {"redact": ["email"]}, "GET /a": {"pin": {"X-Tenant": "${TENANT}"}, "redact": ["ssn"]}}
    text = extract_text(render_report("-c", write_shop_config({"tools": tools}, operations)))
    assert "Always a value from the variable TENANT" in text and "tenant-value" not in text
    assert "Masked in responses: email for every tool; ssn for first_operation." in text


@pytest.mark.parametrize("config_flags", [("-c", "{}/c.yaml"), ("{}/shop.yaml",)])
@pytest.mark.parametrize("ancestor_index", [0, -1])
def test_page_has_no_local_directory_from_any_working_directory(config_flags, ancestor_index, tmp_path):
    write_shop_config({}, SHOP_OPERATIONS | {"GET /c": make_operation({"$ref": "gone.yaml"})})
    os.chdir(tmp_path.parents[ancestor_index])
    flags = [flag.format(tmp_path) for flag in config_flags]
    result = run_cli("report", *flags, "--diff", tmp_path / "shop.yaml", "-o", tmp_path / "page.html")
    assert result.exit_code == 0, result.stderr
    page = (tmp_path / "page.html").read_text()
    assert "gone.yaml" in page and tmp_path.name not in page


def test_stale_lock_asks_for_review_and_is_not_an_error_to_resolve_first():
    run_cli("lock", "-c", write_shop_config({"exclude": ["add_note"]}))
    page = render_report("-c", write_shop_config())
    assert list(find_notices(page)) == ["risky", "lock-drift"]
    assert "Compared with openapi-mcp.lock.json: 1 risky change." in extract_text(page)
