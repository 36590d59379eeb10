"""Runtime options, reloads, and a bridge that outlives an event loop."""

import asyncio

import pytest

from openapi_mcp import Bridge, ConfigError
from openapi_mcp.server.asgi_app import HttpApp
from openapi_mcp.server.mcp_server import BridgeServer
from tests.support import connect_in_memory, make_spec, write_file

DOCUMENT = make_spec({"GET /rows": {}})


@pytest.mark.parametrize("script", [False, True])
def test_bridge_queues_calls_in_each_event_loop(api, script):
    bridge = Bridge.from_spec(DOCUMENT, base_url=api.url, max_concurrent=1)

    async def call_concurrently():
        async with bridge:
            calls = [
                bridge.script("await api.first_operation()") if script else bridge.call("first_operation")
                for _ in range(3)
            ]
            return [result.text for result in await asyncio.gather(*calls)]

    assert [asyncio.run(call_concurrently()) for _ in range(2)] == [["{}"] * 3] * 2


@pytest.mark.anyio
@pytest.mark.parametrize("value", [object(), [{"a": print}], {(1, 2): 3}, "\ud800"], ids=range(4))
async def test_non_json_script_variable_is_an_argument_error(api, make_bridge, value):
    result = await make_bridge(DOCUMENT).script("await api.first_operation()", {"limit": value})
    assert (result.is_error, api.requests) == (True, [])
    assert result.text.startswith("Invalid arguments, nothing was sent: The variable limit must be a JSON value")


@pytest.mark.anyio
async def test_server_restores_the_options_when_it_stops(make_bridge):
    bridge = make_bridge(DOCUMENT)
    original_options = bridge.options
    async with HttpApp(BridgeServer(bridge)).run():
        assert bridge.options.is_shared
    assert bridge.options is original_options


@pytest.mark.anyio
async def test_untraced_call_has_no_request_hook(make_bridge):
    bridge = make_bridge(DOCUMENT)
    bridge.tool(name="count_hooks")(lambda: len(bridge.options.http.hooks))
    async with connect_in_memory(bridge) as client:
        untraced = await client.call_tool("count_hooks", {})
        traced = await client.call_tool("count_hooks", {}, meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    assert [untraced.content[0].text, traced.content[0].text] == ["0", "1"]


@pytest.mark.anyio
async def test_reload_keeps_custom_tools_and_a_rejected_reload_changes_nothing(api):
    def reject_catalog(catalog, warnings):
        raise ConfigError("rejected")

    async with Bridge.from_spec(write_file("spec.yaml", DOCUMENT), base_url=api.url) as bridge:
        bridge.tool(name="get_one")(lambda: 1)
        write_file("spec.yaml", make_spec({"GET /rows": {"operationId": "list_rows"}}))
        with pytest.raises(ConfigError, match="rejected"):
            await bridge.reload(reject_catalog)
        assert [tool.name for tool in bridge.tools()] == ["first_operation", "read_result", "get_one"]
        await bridge.reload()
        assert [tool.name for tool in bridge.tools()] == ["list_rows", "read_result", "get_one"]
