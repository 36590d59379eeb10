"""Tests how `diff`, `check`, `report` and tool descriptions show the record policy of writes."""

import html
import json
from pathlib import Path

import pytest

from tests.golden import scenarios
from tests.support import connect_in_memory, get_result_text, make_offline_bridge, run_cli, write_file

FORMAT_2_LOCK = Path(__file__).with_name("writes_format_2.lock.json")  # written from FORMAT_2_SPEC by a release
FORMAT_2_SPEC = Path(__file__).with_name("writes_format_2.yaml")
GUARD_DROPPED, SETTING_CHANGED = "risky guard-dropped", "compatible behaviour-changed"


@pytest.fixture(autouse=True)
def copy_inputs(home):
    scenarios.copy_inputs()


def write_config(script_limits=(), **api_settings):
    config = {"version": 1, "apis": {"api": {"spec": "writes.yaml"} | api_settings}}
    return write_file("config.yaml", config | {"script_limits": dict(script_limits)})


def classify_changes(old, new):
    changes = json.loads(run_cli("diff", old, new, "--format", "json").stdout)["changes"]
    return {f"{change['verdict']} {change['code']}" for change in changes} - {"compatible description-changed"}


def has_drift(*arguments):
    findings = json.loads(run_cli("check", *arguments, "--format", "json").stdout)["findings"]
    return any(finding["code"] == "lock-drift" for finding in findings)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"check_conflicts": False}, {GUARD_DROPPED}),
        ({"tools": {"replace_driver": {"put": "partial"}}}, {GUARD_DROPPED, SETTING_CHANGED}),
        (
            {"tools": {"replace_driver": {"put": "raw"}}},
            {GUARD_DROPPED, SETTING_CHANGED, "compatible record-read-removed"},
        ),
        ({"tools": {"replace_driver": {"read_with": "get_driver"}}}, {SETTING_CHANGED}),
        ({"error_when": "error"}, {"risky guard-changed"}),
        ({"script_limits": {"unconfirmed_updates": 101}}, {"risky consent-changed"}),
        ({"script_limits": {"unconfirmed_updates": 0}}, {"compatible consent-changed"}),
    ],
)
def test_changed_setting_is_classified_and_is_drift(settings, expected):
    run_cli("lock", "-c", write_config())
    assert not has_drift("-c", "config.yaml")
    assert classify_changes("openapi-mcp.lock.json", write_config(**settings)) == expected
    assert has_drift("-c", "config.yaml")


def test_new_server_of_excluded_record_read_is_risky():
    run_cli("lock", "-c", write_config(exclude=["get_driver"]))
    server = "get_driver\n      servers: [{url: 'http://127.0.0.1:8'}]"
    write_file("writes.yaml", Path("writes.yaml").read_text().replace("get_driver", server))
    assert classify_changes("openapi-mcp.lock.json", "config.yaml") == {"risky server-changed"}


def test_format_2_lock_has_no_drift_and_diff_shows_record_reads():
    write_file("writes.yaml", FORMAT_2_SPEC.read_text())
    assert not has_drift("writes.yaml", "--lock", FORMAT_2_LOCK)
    result = run_cli("diff", FORMAT_2_LOCK, "writes.yaml")
    assert result.exit_code == 0
    assert "replace_driver: The write now sends the record read get_driver (GET /drivers/{id})" in result.stdout
    assert classify_changes(FORMAT_2_LOCK, "writes.yaml") == {"compatible record-read-added", "compatible guard-added"}
    assert classify_changes("writes.yaml", FORMAT_2_LOCK) == set()


@pytest.mark.parametrize(
    ("settings", "expected_texts"),
    [
        ({}, ["first reads the record", "rejects a write that would overwrite", "only to name the record"]),
        ({"exclude": ["get_driver"]}, ["That read is still sent", "Still sent as the record read of a write"]),
        (
            {"tools": {"replace_driver": {"put": "raw"}}},
            ["does not read the record", "write can overwrite", "may clear them"],
        ),
    ],
)
def test_report_describes_record_policy(settings, expected_texts):
    run_cli("report", "-c", write_config(**settings), "-o", "page.html")
    page = html.unescape(Path("page.html").read_text("utf-8"))
    assert [text for text in expected_texts if text not in page] == []


@pytest.mark.anyio
@pytest.mark.parametrize(("put", "expected"), [(None, True), ("partial", False)])
async def test_model_is_told_that_omitted_fields_are_kept(put, expected):
    bridge = make_offline_bridge("writes.yaml", mode="search", tools={"replace_driver": {"put": put, "listed": True}})
    async with connect_in_memory(bridge) as client:
        descriptions = {tool.name: tool.description for tool in (await client.list_tools()).tools}
        result = await client.call_tool("describe_operation", {"name": "replace_driver"})
    assert ("Omitted fields keep" in descriptions["replace_driver"]) is expected
    assert ("omitted_fields" in json.loads(get_result_text(result))) is expected
