"""Saved scripts, the `script` command, and a bridge without the sandbox installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from openapi_mcp import Bridge, ConfigError, NotFoundError
from openapi_mcp.model.call import Caller
from tests.sandbox.support import (
    SHOP_SPEC,
    get_text_with_notes,
    get_written_ids,
    make_shop_handler,
    parse_suggested_arguments,
)
from tests.support import COMMAND, INTEGER, STRING, run_cli, write_file

pytestmark = pytest.mark.anyio
CODE = """orders = [row for row in await list_all("list_orders") if row["cents"] <= up_to]
for order in orders:
    await api.edit_order(id=order["id"], status=status)
f"${len(orders)}"
"""
VOID_SCRIPT = {
    "description": "Void the small orders.",
    "operations": ["list_orders", "edit_order"],
    "arguments": {"up_to": INTEGER, "status": STRING | {"default": "void"}},
    "code": CODE,
}


def write_config(api, script=VOID_SCRIPT, settings=None, **root_settings):
    settings = {
        "spec": str(write_file("s.yaml", SHOP_SPEC)),
        "base_url": api.url,
        "tools": {"edit_order": {"hide": True}},
    } | (settings or {})
    return write_file(
        "openapi-mcp.yaml",
        {"version": 1, "apis": {"a": settings}, "saved_scripts": {"void_small": script}, **root_settings},
    )


async def test_saved_script_can_call_hidden_operations(api):
    api.handler = make_shop_handler()
    async with Bridge.from_config(write_config(api)) as bridge:
        tools = {tool.name: tool for tool in bridge.tools()}
        assert tools.keys().isdisjoint({"edit_order", "script_read"})
        assert (tools["void_small"].read, tools["void_small"].input_schema["required"]) == (False, ["up_to"])
        assert "up_to: is required" in (await bridge.call("void_small")).text
        assert (await bridge.call("void_small", {"up_to": "2"})).json() == "$2"
        assert (await bridge.script("await api.edit_order(id=1)")).is_error
        with pytest.raises(NotFoundError):
            await bridge.call("edit_order", {"id": 1})
    assert (get_written_ids(api), api.requests[-1].json) == ([1, 2], {"status": "void"})


async def test_saved_script_calls_only_declared_operations_and_arguments_are_not_code(api):
    script = VOID_SCRIPT | {"arguments": {"name": STRING}, "code": "await getattr(api, name)(id=1)"}
    async with Bridge.from_config(write_config(api, script, confirm="none")) as bridge:
        for name in ("drop_order", "x'); await api.drop_order(id=1) #"):
            assert "not among the `operations`" in (await bridge.call("void_small", {"name": name})).text
    assert api.requests == []


async def test_saved_script_is_resumed_through_its_own_tool(api):
    script = VOID_SCRIPT | {"code": "await asyncio.sleep(0.2)\nup_to"}
    async with Bridge.from_config(write_config(api, script, script_limits={"pause_seconds": 0.1})) as bridge:
        result = await bridge.call("void_small", {"up_to": 3})
        assert parse_suggested_arguments(get_text_with_notes(result), "void_small")["up_to"] == 3
        while arguments := parse_suggested_arguments(get_text_with_notes(result), "void_small"):
            result = await bridge.call("void_small", arguments)
    assert result.json() == 3


@pytest.mark.parametrize(
    ("rule", "is_listed"),
    [({}, True), ({"read_only": True}, False), ({"exclude": ["edit_order"]}, False), ({"exclude": ["void_*"]}, False)],
)
def test_caller_needs_access_to_the_script_and_all_its_operations(api, rule, is_listed):
    bridge = Bridge.from_config(write_config(api, server={"access": [{"callers": ["*"], **rule}]}))
    assert ("void_small" in [tool.name for tool in bridge.tools(Caller("ada", asgi_scope={}))]) == is_listed


@pytest.mark.parametrize(
    ("changes", "settings", "finding"),
    [
        ({"operations": ["list_orders", "edit_ordr"]}, {}, "no operation 'edit_ordr'. Did you mean edit_order?"),
        ({"operations": ["list_orders"]}, {}, "calls edit_order, which is not in `operations`"),
        ({}, {"exclude": ["PATCH *"]}, "removes edit_order"),
    ],
)
def test_check_finds_a_missing_operation(api, changes, settings, finding):
    write_config(api, VOID_SCRIPT | changes, settings)
    result = run_cli("check")
    assert result.exit_code == 1 and finding in " ".join(result.output.split()) and "openapi-mcp.yaml:" in result.output


def test_read_only_excludes_a_script_that_writes(api):
    write_config(api)
    assert "void_small" in run_cli("tools").output and "void_small" not in run_cli("tools", "--read-only").output


@pytest.mark.parametrize(
    ("changes", "expected_error"),
    [
        ({"arguments": {"a-b": STRING}}, "name of a variable"),
        ({"arguments": {"a": {"type": "text"}}}, "JSON Schema"),
        ({"file": "x.py"}, "either `code` or `file`"),
        ({"code": "", "file": "x.py"}, "saved_scripts.void_small.file"),
    ],
)
def test_invalid_saved_script_is_a_config_error(api, changes, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        Bridge.from_config(write_config(api, VOID_SCRIPT | changes))


def test_saved_script_appears_in_lock_diff_report_and_generated_project(api):
    file = write_file("void.py", CODE)
    script = VOID_SCRIPT | {"code": "", "file": "void.py"}
    write_config(api, script)
    run_cli("lock", "--output", "old.json")
    run_cli("lock")
    assert json.loads(Path("old.json").read_text())["apis"]["a"]["tools"]["edit_order"]["hidden"]
    assert run_cli("check").exit_code == 0
    assert run_cli("generate", "--name", "generated").exit_code == 0
    assert "up_to]" in Path("generated/generated/openapi-mcp.yaml").read_text()

    file.write_text(CODE.replace("<=", ">"))
    write_config(api, script | {"operations": [*VOID_SCRIPT["operations"], "drop_order"]}, scripts=True)
    assert run_cli("check").exit_code == 1
    run_cli("lock")
    changes = " ".join(run_cli("diff", "old.json", "openapi-mcp.lock.json").output.split())
    for fragment in ("The code changes", "> up_to", "may now call drop_order", "from auto to on"):
        assert fragment in changes
    run_cli("report", "--output", "r.html")
    assert "&gt; up_to" in Path("r.html").read_text() and "for saved scripts only" in Path("r.html").read_text()


def test_script_command_runs_a_file_and_requires_confirmation(api):
    api.handler = make_shop_handler()
    write_config(api)
    Path("s.py").write_text("print('é')\nawait api.drop_order(id=n)\nlist(range(20000))", "utf-16")
    command = [*COMMAND, "script", "--file", "s.py", "--args", '{"n": 4}']
    unconfirmed = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (unconfirmed.returncode, "--yes" in unconfirmed.stdout, api.requests) == (1, True, [])
    result = subprocess.run([*command, "--yes"], capture_output=True, text=True)
    assert (result.returncode, json.loads(result.stdout)) == (0, list(range(20000)))
    assert result.stderr == "Writes: drop_order 1 done.\nPrinted:\né\n"
    assert run_cli("call", "--tool", "void_small", "--arg", "up_to=1").stdout == '"$1"\n'


def test_operations_work_without_the_sandbox(api):
    write_config(api, scripts="on")
    launcher = "import sys; sys.modules['wasmtime'] = None; from openapi_mcp.cli.main import main; main()"

    def run_call_command(*arguments):
        return subprocess.run(
            [sys.executable, "-c", launcher, "call", "--tool", *arguments], capture_output=True, text=True
        )

    result = run_call_command("list_orders")
    assert (result.returncode, "Scripts are off: wasmtime" in result.stderr) == (0, True)
    assert "Scripts are off" in run_call_command("script_read", "--arg", "code=1").stderr


@pytest.mark.parametrize("arguments", [{"name": "get_order, list_orders"}, {"names": ["get_order", "list_orders"]}])
async def test_describe_operation_accepts_several_names(make_bridge, arguments):
    described = (await make_bridge(SHOP_SPEC).call("describe_operation", arguments)).json()
    assert [operation["name"] for operation in described] == ["get_order", "list_orders"]
