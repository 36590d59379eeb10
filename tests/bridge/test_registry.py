"""A caller can call the tools that are listed for them, and no others."""

import pytest
from mcp import MCPError

from openapi_mcp import Bridge, NotFoundError
from openapi_mcp.model.call import Caller
from openapi_mcp.model.tool import BUILTIN_TOOL_NAMES
from tests.support import connect_in_memory, make_spec, write_file

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec({"GET /rows": {"operationId": "list_rows"}, "POST /rows": {"operationId": "add_row"}})
ADA = Caller("ada", asgi_scope={})


async def test_unlisted_call_write_sends_nothing(api, make_bridge):
    async with connect_in_memory(make_bridge(DOCUMENT, mode="direct")) as client:
        with pytest.raises(MCPError, match="no tool 'call_write'"):
            await client.call_tool("call_write", {"name": "add_row"})
    assert api.requests == []


@pytest.mark.parametrize("mode", ["direct", "search"])
@pytest.mark.parametrize("scripts", ["on", "off"])
@pytest.mark.parametrize("rule", [{}, {"read_only": True}, {"include": ["count_rows"]}, {"callers": ["bob"]}])
async def test_builtin_and_custom_tools_are_callable_only_if_listed(make_bridge, mode, scripts, rule):
    """`describe_operation` is the one exception."""
    bridge = make_bridge(DOCUMENT, mode=mode, scripts=scripts, access=[{"callers": ["ada"]} | rule])
    bridge.tool(name="count_rows")(lambda: 0)
    names = {*BUILTIN_TOOL_NAMES, "count_rows"}
    callable_names = set()
    for name in names:
        try:
            await bridge.call(name, caller=ADA)
        except NotFoundError:
            continue
        callable_names.add(name)
    assert callable_names == names & {tool.name for tool in bridge.tools(ADA)} | {"describe_operation"}


async def test_operation_is_callable_by_name_in_search_mode(make_bridge):
    async with connect_in_memory(make_bridge(DOCUMENT, mode="search")) as client:
        assert "list_rows" not in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("list_rows", {})).is_error


async def test_program_reads_its_scripts_stored_result_with_scripts_off(make_bridge):
    bridge = make_bridge(DOCUMENT, scripts="off")
    notes = " ".join((await bridge.script("list(range(20000))")).notes)
    result_id = notes.partition('read_result {"id":"')[2].partition('"')[0]
    assert (await bridge.call("read_result", {"id": result_id, "_select": "[19999]"})).json() == 19999


async def test_saved_script_calls_hidden_operation_named_like_a_custom_tool(api, make_bridge):
    script = {"description": "Adds a row.", "code": "await api.add_row()", "operations": ["add_row"]}
    bridge = make_bridge(DOCUMENT, tools={"add_row": {"hide": True}}, saved_scripts={"append": script})
    bridge.tool(name="add_row")(lambda: "custom")
    result = await bridge.call("append", confirm=True)
    assert not result.is_error, result.text
    assert [request.method for request in api.requests] == ["POST"]


async def test_allowed_custom_tool_grants_no_access_to_hidden_operation_of_its_name(api, make_bridge):
    script = {"description": "Adds a row.", "code": "await api.add_row()", "operations": ["add_row"]}
    bridge = make_bridge(
        DOCUMENT,
        tools={"add_row": {"hide": True}},
        saved_scripts={"append": script},
        access=[{"callers": ["ada"], "include": ["append"]}, {"callers": ["ada"], "read_only": True}],
    )
    bridge.tool(name="add_row", read=True)(lambda: 7)
    assert (await bridge.call("add_row", caller=ADA)).json() == 7
    with pytest.raises(NotFoundError):
        await bridge.call("append", caller=ADA, confirm=True)
    assert api.requests == []


async def test_operation_shadowed_by_denied_custom_tool_is_not_listed(api):
    spec_path = write_file("spec.yaml", DOCUMENT)
    async with Bridge.from_spec(
        spec_path, base_url=api.url, access=[{"callers": ["ada"], "read_only": True}]
    ) as bridge:
        bridge.tool(name="count_rows")(lambda: 0)
        write_file(
            "spec.yaml", make_spec({"GET /rows": {"operationId": "list_rows"}, "GET /n": {"operationId": "count_rows"}})
        )
        await bridge.reload()
        assert {"list_rows", "count_rows"} & {tool.name for tool in bridge.tools(ADA)} == {"list_rows"}
        with pytest.raises(NotFoundError):
            await bridge.call("count_rows", caller=ADA)
