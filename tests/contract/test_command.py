"""Tests `openapi-mcp test` as a command: its output formats, exit codes, baseline and progress bar."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from openapi_mcp import Bridge
from openapi_mcp.ci.rules import RULES
from openapi_mcp.config.load import ConfigSources
from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.demo.server import run_demo_api
from openapi_mcp.setup.package.contents import build_contents
from tests.contract.shop import PRIVATE_VALUE, SPEC, run_json, run_test, write_config
from tests.support import COMMAND, ROOT, SECRET, find_free_port, make_spec, run_cli, wait_until, write_file

FORMATS = ("text", "json", "junit", "markdown", "github")
BASELINE = ("--baseline", "baseline.json")
UPDATE_BASELINE = (*BASELINE, "--update-baseline")


def read_baseline_codes():
    return set(json.loads(Path("baseline.json").read_text())["findings"])


def test_text_output_has_findings_then_skips_then_coverage(shop):
    shop.order["total"] = PRIVATE_VALUE
    result = run_test(shop, skip=["get_status"])
    assert (result.exit_code, result.stderr) == (1, "")
    findings, skips, summary = result.stdout.strip().split("\n\n")
    assert re.search(r"spec.yaml:\d+: list_orders: .*total", findings)
    assert "get_status: " in skips and "test.skip" in skips
    assert summary == "2 errors. Tested 2 of 3 reads (67%). 2 writes were not called."
    assert {request.method for request in shop.requests} == {"GET"}


def test_read_with_only_empty_lists_is_listed_as_unchecked(shop):
    shop.handler = lambda exchange: exchange.respond([])
    output = run_test(shop, skip=["get_status"]).stdout
    assert "unchecked no-rows\n  list_orders: " in output
    assert "Tested 1 of 3 reads (33%). 1 of them returned only empty lists." in output


def test_json_finding_has_the_tool_and_json_path(shop):
    shop.order["total"] = PRIVATE_VALUE
    report = run_json(shop)
    assert {(finding["code"], finding["tool"], finding["subject"]) for finding in report["findings"]} == {
        ("wrong-type", "get_order", "total"),
        ("wrong-type", "list_orders", "[*].total"),
    }
    assert report["coverage"] == {"tested": 3, "reads": 3, "percent": 100}


def test_unreachable_api_is_an_error_and_writes_no_baseline(shop):
    result = run_test(shop, "--base-url", f"http://127.0.0.1:{find_free_port()}", *UPDATE_BASELINE)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ") and not Path("baseline.json").exists()


def test_documented_config_gives_the_documented_output():
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/testing.md").read_text())
    shutil.copytree(ROOT / "specs", "specs")
    config = next(text for language, text in blocks if language == "yaml")
    with run_demo_api() as demo:
        flags, environ = ("--base-url", demo["DEMO_URL"]), {"OPENAPI_MCP_TOKEN": demo["DEMO_KEY"]}
        outputs = [run_cli("test", "specs/demo.yaml", "--exclude", "tag:tools", *flags, env=environ).output]
        write_file("openapi-mcp.yaml", config)
        outputs.append(run_cli("test", *flags, env=environ).output)
        assert "Ran 2 of 2 scripts" in run_cli("test", "--allow-writes", *flags, env=environ).output
    assert outputs == [text for language, text in blocks if language == "text"]


def test_spec_and_flags_need_no_config(shop):
    result = run_cli("test", write_file("spec.yaml", SPEC), "--base-url", shop.url, "-H", "X-Key: blue")
    assert (result.exit_code, result.output) == (
        0,
        "No findings. Tested 3 of 3 reads (100%). 2 writes were not called.\n",
    )
    assert {request.headers["x-key"] for request in shop.requests} == {"blue"}


@pytest.mark.parametrize("output_format", FORMATS)
def test_no_format_has_a_credential_or_response_value(shop, output_format):
    shop.order |= {"total": PRIVATE_VALUE, "note": PRIVATE_VALUE}
    shop.status_code = 500
    scripts = {
        "calls": {"code": "await api.get_status()"},
        "writes": {"code": "await api.add_order()"},
        "quotes": {"code": f"assert False, {SECRET!r}"},
    }
    result = run_test(shop, "--format", output_format, scripts=scripts)
    assert result.exit_code == 1
    assert "quotes" in result.stdout and "allow-writes" in result.stdout
    assert PRIVATE_VALUE not in result.output and SECRET not in result.output


@pytest.mark.parametrize(
    ("flags", "settings", "exit_code"),
    [
        ((), {}, 1),
        (("--fail-on", "never"), {}, 0),
        ((), {"fail_on": "never"}, 0),
        ((), {"rules": {"script-failed": "warning"}}, 0),
        (("--fail-on", "warning"), {"rules": {"script-failed": "warning"}, "fail_on": "never"}, 1),
        (("--fail-on", "info"), {"rules": {"script-failed": "off"}}, 0),
        ((), {"rules": {"script-faild": "off"}}, 2),
    ],
)
def test_exit_code_follows_severity_settings(shop, flags, settings, exit_code):
    assert run_test(shop, *flags, scripts={"fails": {"code": "assert False"}}, **settings).exit_code == exit_code


def test_ignore_pattern_applies_only_to_the_api_that_it_names(shop):
    shop.status_code = 500
    (finding,) = run_json(shop)["findings"]
    report = run_json(shop, api_keys=("east", "west"), ignore={finding["code"]: ["east_get_status"]})
    assert [finding["tool"] for finding in report["findings"]] == ["west_get_status"]


@pytest.mark.parametrize(
    ("flags", "settings", "codes"),
    [
        (("--min-coverage", "66"), {}, []),
        (("--min-coverage", "67", "--fail-on", "never"), {}, ["low-coverage"]),
        ((), {"min_coverage": 70}, ["low-coverage"]),
        (("--min-coverage", "0"), {"min_coverage": 70}, []),
        (("--include", "get_status", *UPDATE_BASELINE), {}, ["nothing-tested"]),
        (("--include", "add_order"), {}, ["nothing-tested"]),
    ],
)
def test_insufficient_coverage_fails(shop, flags, settings, codes):
    result = run_test(shop, "--format", "json", "--junit", "junit.xml", *flags, skip=["get_status"], **settings)
    assert [finding["code"] for finding in json.loads(result.stdout)["findings"]] == codes
    assert [failure.get("type") for failure in ElementTree.parse("junit.xml").iter("failure")] == codes
    assert result.exit_code == len(codes)


@pytest.mark.parametrize(("fail_on", "failure_count"), [("error", 1), ("warning", 2)])
def test_junit_has_one_testcase_for_each_case(shop, fail_on, failure_count):
    name = "<b>&\x1b[31m\uffff]]> é"
    result = run_test(
        shop,
        *("--format", "junit", "-o", "out/junit.xml", "--fail-on", fail_on),
        skip=["get_status"],
        scripts={name: {"code": 'assert 1 < 0, "\\x00</failure>\\ud800"'}},
        searches=[{"query": "xylophone", "route": "GET /orders"}],
        rules={"search-miss": "warning"},
    )
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Tested 2 of 3 reads" in result.stderr
    root = ElementTree.parse("out/junit.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("5", str(failure_count))
    assert [(suite.get("name"), suite.get("skipped")) for suite in root] == [
        ("read", "1"),
        ("script", "0"),
        ("search", "0"),
    ]
    assert all(float(testcase.get("time")) >= 0 for testcase in root.iter("testcase"))
    assert "test.skip" in root.find("*/testcase[@name='get_status']/skipped").get("message")
    assert root[1][0].get("name") == "<b>&\ufffd[31m\ufffd]]> é"
    assert "\ufffd</failure>" in root[1][0].find("failure").text
    (search_output,) = root[2][0]
    assert search_output.tag == ("system-out" if fail_on == "error" else "failure")
    assert "xylophone" in search_output.text


def test_github_output_cannot_be_injected_by_a_name(shop):
    scripts = {"::error::a ##[error]": {"code": "await api.add_order()"}, "b\n::error::c": {"code": "assert False"}}
    lines = run_test(shop, "--format", "github", scripts=scripts).stdout.splitlines()
    (command,) = [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
    assert re.match(r"::error file=openapi-mcp.yaml,line=\d+,title=error%3A script-failed::", command)


def test_all_shows_every_finding_and_skips_are_always_listed(shop):
    scripts = {f"fails_{index}": {"code": "assert False"} for index in range(7)}
    scripts |= {f"writes_{index}": {"code": "await api.add_order()"} for index in range(7)}
    text = run_test(shop, scripts=scripts).stdout
    assert (text.count("fails_"), text.count("writes_"), text.count("--allow-writes")) == (5, 7, 1)
    assert run_test(shop, "--all", scripts=scripts).stdout.count("fails_") == 7


@pytest.mark.parametrize("flag", ["--output", "--junit"])
@pytest.mark.parametrize("file", ["spec.yaml", "openapi-mcp.yaml", "smoke.py", "baseline.json"])
def test_output_cannot_replace_an_input(shop, flag, file):
    write_file("smoke.py", "assert True")
    result = run_test(shop, *UPDATE_BASELINE, flag, file, scripts={"smoke": {"file": "smoke.py"}})
    assert (result.exit_code, shop.requests) == (2, [])
    assert "Choose another path" in result.stderr
    assert result.stderr.startswith(f"error: {'--baseline' if file == 'baseline.json' else flag}: ")


@pytest.mark.parametrize("flags", [["-o"], ["--junit"], ["--update-baseline", "--baseline"]])
def test_unwritable_output_is_an_error_before_any_request(shop, flags):
    result = run_test(shop, *flags, "spec.yaml/results/out")
    assert (result.exit_code, shop.requests) == (2, [])
    assert result.stderr == "error: Cannot write spec.yaml/results/out: Not a directory.\n"


def test_check_and_test_share_a_baseline(shop):
    assert RULES.keys().isdisjoint(CONTRACT_RULES)
    shop.status_code = 500
    write_config(shop)
    run_cli("check", *UPDATE_BASELINE)
    check_codes = read_baseline_codes()
    assert run_test(shop, *UPDATE_BASELINE).exit_code == 0
    assert set() < check_codes < read_baseline_codes()
    content = Path("baseline.json").read_text()
    for command in ("check", "test"):
        result = run_cli(command, *BASELINE, "--fail-on", "info")
        assert result.exit_code == 0 and "No longer found" not in result.stdout
        run_cli(command, *UPDATE_BASELINE)
        assert Path("baseline.json").read_text() == content

    shop.status_code = 200
    assert "No longer found: 1 " in run_test(shop, *BASELINE).stdout
    run_test(shop, *UPDATE_BASELINE)
    assert read_baseline_codes() == check_codes


@pytest.mark.parametrize(
    ("api_keys", "flags", "settings"),
    [
        (("shop",), (), {"skip": ["get_status"]}),
        (("shop",), ("--exclude", "get_status"), {}),
        (("east", "west"), (), {"skip": ["east_get_status"]}),
    ],
)
def test_baseline_preserves_the_entries_of_cases_that_did_not_run(shop, api_keys, flags, settings):
    shop.status_code = 500
    write_name = "add_order" if len(api_keys) == 1 else "east_add_order"
    shared_settings = {"api_keys": api_keys, "scripts": {"writes": {"code": f"assert not await api.{write_name}()"}}}
    run_test(shop, *UPDATE_BASELINE, "--allow-writes", **shared_settings)
    content = Path("baseline.json").read_text()
    assert len(read_baseline_codes()) == 2
    assert "No longer found" not in run_test(shop, *BASELINE, *flags, **shared_settings, **settings).stdout
    run_test(shop, *UPDATE_BASELINE, *flags, **shared_settings, **settings)
    assert Path("baseline.json").read_text() == content


def test_format_1_baseline_is_not_overwritten(shop):
    content = '{"version": 1, "findings": {"tool-undescribed": ["GET /status: No description."]}}'
    write_file("baseline.json", content)
    assert "Accepted by the baseline: 0. Tested" in run_test(shop, *BASELINE).stdout
    result = run_test(shop, *UPDATE_BASELINE)
    assert result.exit_code == 2 and "check --update-baseline" in result.stderr
    assert Path("baseline.json").read_text() == content


def test_only_the_test_command_needs_the_test_section(shop):
    write_config(shop)
    run_cli("lock")
    lock = Path("openapi-mcp.lock.json").read_text()
    write_config(
        shop,
        arguments={"get_order": {"id": "${UNSET_ORDER_ID}"}},
        pages="${UNSET_PAGES}",
        rules={"wrong-type": "${UNSET_SEVERITY}"},
        scripts={"smoke": {"file": "missing.py"}},
        searches=[{"query": "orders", "route": "GET /orders", "within": "${UNSET_RANK}"}],
    )
    for arguments in (["check"], ["lock"], ["call", "--tool", "get_status"], ["generate", "-o", "project"]):
        assert run_cli(*arguments).exit_code == 0
    assert Path("openapi-mcp.lock.json").read_text() == lock
    assert subprocess.run([*COMMAND, "serve", "--locked"], input=b"", capture_output=True, check=False).returncode == 0
    assert not any("UNSET_" in file.read_text() for file in Path("project").rglob("*") if file.is_file())
    contents = build_contents(Bridge(ConfigSources(file=Path("openapi-mcp.yaml"), offline=True)))
    assert [variable.name for variable in contents.variables] == ["SHOP_KEY"]
    assert "test" not in yaml.safe_load(contents.files["openapi-mcp.yaml"])
    result = run_cli("test")
    assert result.exit_code == 2
    assert re.search(r"openapi-mcp.yaml:\d+: .*UNSET_ORDER_ID is not set", result.stderr)


@pytest.mark.parametrize(("ci_variable", "has_bar"), [("", True), ("true", False)])
def test_progress_bar_is_shown_only_on_a_terminal_outside_ci(shop, ci_variable, has_bar):
    write_config(shop, searches=[{"query": "list orders", "route": "GET /orders"}])
    primary, secondary = pty.openpty()
    environ = os.environ | {"CI": ci_variable, "TERM": "xterm"}
    terminal_output = b""
    with subprocess.Popen([*COMMAND, "test"], stdout=subprocess.PIPE, stderr=secondary, env=environ) as process:
        os.close(secondary)
        with suppress(OSError):  # Linux raises EIO at the end of a terminal's output
            while chunk := os.read(primary, 4096):
                terminal_output += chunk
        assert process.stdout.read().startswith(b"No findings.")
    os.close(primary)
    assert b"4/4" in terminal_output if has_bar else terminal_output == b""


@pytest.mark.parametrize(("signal_number", "is_in_script"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_signal_ends_the_run_without_a_traceback_or_response_value(shop, signal_number, is_in_script):
    code = "order = await api.add_order()\nawait api.delete_order(id=order['id'])\nawait asyncio.sleep(600)"
    write_config(shop, scripts={"waits": {"code": code}})
    if not is_in_script:
        shop.handler = lambda exchange: exchange.wait_for_disconnect()
    # If pytest is a background job, its children inherit an ignored SIGINT.
    launcher = "import os, signal as s, sys; s.signal(s.SIGINT, s.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    command = [COMMAND[0], "-c", launcher, *COMMAND, "test", "--allow-writes", *UPDATE_BASELINE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: any(request.method == "DELETE" or not is_in_script for request in shop.requests), 60)
        finally:
            process.send_signal(signal_number)
        assert process.communicate(timeout=30) == (
            "",
            "Interrupted. No results were written. Writes that a script has sent are not rolled back.\n",
        )
    assert process.returncode == 130
    assert not Path("baseline.json").exists()


def test_sigterm_ends_a_background_job(shop):
    write_config(shop)
    shop.handler = lambda exchange: exchange.wait_for_disconnect()
    command = ["bash", "-c", 'trap "" INT; exec "$@"', "bash", *COMMAND, "test"]  # as `&` does in a shell script
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: shop.requests, 60)
            process.terminate()
            assert process.communicate(timeout=15)[1] == "Interrupted. No results were written.\n"
        finally:
            process.kill()
    assert process.returncode == 130


def test_action_runs_the_tests_and_keeps_inputs_as_text(shop, tmp_path):
    step = yaml.safe_load((ROOT / "action.yml").read_bytes())["runs"]["steps"][-1]
    assert "${{" not in step["run"]
    write_config(shop, scripts={"adds": {"code": "await api.add_order()"}}, api_settings={"base_url": "", "auth": None})
    (tmp_path / "openapi-mcp").mkdir()
    junit_file = "results $(touch injected).xml"
    environ = os.environ | dict.fromkeys(step["env"], "") | {"RUNNER_TEMP": str(tmp_path), "OPENAPI_MCP_TOKEN": SECRET}
    environ |= {"INPUT_BASE_URL": shop.url, "INPUT_JUNIT": junit_file}
    environ["PATH"] = f"{Path(COMMAND[0]).parent}{os.pathsep}{environ['PATH']}"

    def run_step(**inputs):
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, env=environ | inputs, capture_output=True, text=True, check=False)

    assert (run_step(INPUT_TEST="false").returncode, shop.requests) == (0, [])
    assert run_step(INPUT_TEST="true").returncode == 0
    assert {(request.method, request.headers["x-key"]) for request in shop.requests} == {("GET", SECRET)}
    shop.status_code = 500
    result = run_step(INPUT_TEST="true", INPUT_ALLOW_WRITES="true")
    assert result.returncode == 1 and "::error file=spec.yaml" in result.stdout
    assert shop.requests[-1].method == "POST"
    assert ElementTree.parse(junit_file).getroot().get("failures") == "1"
    assert not Path("injected").exists()


def test_doctor_needs_the_test_variables_only_to_call_the_reads(shop):
    write_config(shop, arguments={"get_order": {"id": "${UNSET_ORDER_ID}"}})
    result = run_cli("doctor", "--reads")
    assert (result.exit_code, shop.requests) == (1, [])
    assert "UNSET_ORDER_ID is not set" in result.stdout
    assert run_cli("doctor").exit_code == 0


def test_min_coverage_rejects_nan(shop):
    result = run_test(shop, "--min-coverage", "nan")
    assert result.exit_code == 2 and "--min-coverage" in result.stderr


def test_rate_limited_read_fails_the_run(api):
    api.handler = lambda exchange: exchange.respond([], 429 if exchange.recorded_request.path == "/orders" else 200)
    spec = make_spec({f"GET /{name}": {"operationId": f"list_{name}"} for name in ("orders", "users")})
    result = run_cli("test", write_file("spec.yaml", spec), "--base-url", api.url, "--fail-on", "never")
    assert result.exit_code == 1 and "incomplete-run" in result.stdout
