"""A dry run sends a script's reads, and only lists its writes."""

import logging
from pathlib import Path

import pytest

from openapi_mcp.bridge.audit import AuditLine
from tests.sandbox.support import (
    SHOP_SPEC,
    get_text_with_notes,
    make_shop_handler,
    parse_suggested_arguments,
)
from tests.support import (
    SECRET,
    STRING,
    MockUser,
    connect_in_memory,
    get_result_text,
    make_object,
    make_request_body,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

pytestmark = pytest.mark.anyio
CODE = """order = await api.get_order(id=1)
await api.edit_order(id=order["id"], status="void")
await api.drop_order(id=2)
open("out/report.txt", "w").write("text")
"done"
"""


@pytest.fixture(autouse=True)
def prepare_shop(api, home):
    api.handler = make_shop_handler()
    Path("files").mkdir()


def assert_only_the_read_took_effect(api, text):
    assert [(request.method, request.path) for request in api.requests] == [("GET", "/orders/1")], text
    assert list(Path("files").iterdir()) == []
    for fragment in (
        '"done"',
        "This is a dry run",
        "Writes: edit_order 1 would be sent; drop_order 1 would be sent.",
        f"PATCH {api.url}/orders/1",
        f"DELETE {api.url}/orders/2 (needs confirmation)",
        "Files that would be written: out/report.txt.",
    ):
        assert fragment in text


async def test_script_write_dry_run_requests_no_confirmation(api, make_bridge):
    bridge, user = make_bridge(SHOP_SPEC, scripts="on", files="files"), MockUser()
    async with connect_in_memory(bridge, elicitation_callback=user) as client:
        result = await client.call_tool("script_write", {"code": CODE, "dry_run": True})
    assert_only_the_read_took_effect(api, get_result_text(result))
    assert (result.is_error, user.prompts) == (False, [])


def test_script_command_dry_run(api):
    spec_path, script_path = write_file("spec.yaml", SHOP_SPEC), write_file("script.py", CODE)
    result = run_cli("script", spec_path, "--base-url", api.url, "--files", "files", "--file", script_path, "--dry-run")
    assert_only_the_read_took_effect(api, result.output)
    assert result.exit_code == 0


async def test_python_api_dry_run_is_audited_and_overrides_confirm(api, make_bridge, caplog):
    caplog.set_level(logging.INFO, "openapi_mcp")
    result = await make_bridge(SHOP_SPEC, files="files").script(CODE, dry_run=True, confirm=True)
    assert_only_the_read_took_effect(api, get_text_with_notes(result))
    audit_lines = [record.msg for record in caplog.records if isinstance(record.msg, AuditLine)]
    assert [(line.tool, line.outcome) for line in audit_lines[:3]] == [
        ("get_order", "ok"),
        ("edit_order", "dry_run"),
        ("drop_order", "dry_run"),
    ]


async def test_resumed_dry_run_is_still_a_dry_run(api, make_bridge):
    bridge = make_bridge(SHOP_SPEC, scripts="on", files="files", script_limits={"pause_seconds": 0.3})
    arguments, segment_count = {"code": f"await asyncio.sleep(0.5)\n{CODE}", "dry_run": True}, 0
    while arguments:
        text = get_text_with_notes(await bridge.call("script_write", arguments))
        arguments, segment_count = parse_suggested_arguments(text, "script_write"), segment_count + 1
    assert_only_the_read_took_effect(api, text)
    assert segment_count > 1


async def test_invalid_arguments_fail_and_save_as_writes_no_file(api, make_bridge):
    bridge = make_bridge(SHOP_SPEC, files="files")
    result = await bridge.script("await api.edit_order(id=1, status='lost')", dry_run=True)
    assert result.is_error and "status: must be" in result.text and "would be sent" not in get_text_with_notes(result)
    assert api.requests == []
    result = await bridge.script("await api.get_order(id=1, _save_as='order.json')", dry_run=True)
    assert not result.is_error and list(Path("files").iterdir()) == []


async def test_placeholder_can_be_passed_to_a_later_write(api, make_bridge):
    code = """order = await api.add_order(body={"cents": 5})
order, await api.edit_order(id=order["id"], status="paid", _full=True)"""
    result = await make_bridge(SHOP_SPEC).script(code, dry_run=True)
    edited = {"status": 200, "headers": {}, "data": {"id": -1, "status": "paid"}}
    assert (result.json(), api.requests) == ([{"cents": 5, "id": -1}, edited], [])


async def test_placeholder_id_is_a_string_if_the_spec_declares_one(api, make_bridge):
    operation = {"operationId": "add"} | make_request_body(make_object(name=STRING))
    bridge = make_bridge(make_spec({"POST /a": operation | make_responses(make_object(id=STRING))}), auth=SECRET)
    result = await bridge.script("[await api.add(name=name) for name in 'ab']", dry_run=True)
    assert result.json() == [{"name": "a", "id": "dry-run-1"}, {"name": "b", "id": "dry-run-2"}]
    assert api.requests == [] and SECRET not in get_text_with_notes(result)
