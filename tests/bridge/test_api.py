"""The Python API: exports, custom tools, multiple APIs, resources and prompts."""

import subprocess
import sys
from datetime import date

import pytest
from mcp import MCPError, types

import openapi_mcp
from openapi_mcp import Bridge, ConfigError
from tests.support import (
    INTEGER,
    MockServer,
    connect_in_memory,
    get_result_text,
    make_operation,
    make_parameter,
    make_spec,
    write_file,
)

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec(
    {
        "GET /r/{id}": make_operation(
            make_parameter("id", "path", INTEGER),
            make_parameter("view", schema={"enum": ["full", "short"]}),
            tags=["rows"],
            summary="Get a row",
        ),
        "GET /secret": {"operationId": "secret", "tags": ["internal"]},
    }
)


def test_public_api_exports():
    names = "Bridge BridgeError CallError ConfigError NotFoundError Result SpecError Tool mount serve".split()
    assert [getattr(openapi_mcp, name).__name__ for name in openapi_mcp.__all__] == names


@pytest.mark.parametrize("command", ["--help", "tools", "lock", "check", "report"])
def test_offline_commands_do_not_import_the_sdk(command):
    argv = [sys.executable, "-X", "importtime", "-m", "openapi_mcp", command, write_file("spec.yaml", DOCUMENT)]
    imported = {
        line.rpartition(" ")[2] for line in subprocess.run(argv, capture_output=True, text=True).stderr.splitlines()
    }
    assert "click" in imported
    assert not {"mcp", "aiohttp"} & imported


async def test_custom_tools_are_served_with_generated_tools(make_bridge):
    bridge = make_bridge(DOCUMENT, exclude=["secret"])

    @bridge.tool(read=True)
    async def get_weekday(day: date, short: bool = False) -> dict:
        """Name a date's weekday."""
        return {
            "name": day.strftime("%a" if short else "%A"),
            "row": (await bridge.call("first_operation", {"id": 1})).json(),
        }

    @bridge.tool(destructive=True)
    def delete_all():
        raise AssertionError("unconfirmed")

    @bridge.tool()
    def raise_error():
        raise RuntimeError("private detail")

    async with connect_in_memory(bridge) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (list(tools), tools["get_weekday"].input_schema["required"]) == (
            ["first_operation", "read_result", "get_weekday", "delete_all", "raise_error"],
            ["day"],
        )
        assert (
            get_result_text(await client.call_tool("get_weekday", {"day": "2027-01-02", "short": "true"}))
            == '{"name":"Sat","row":{}}'
        )
        assert "day: " in get_result_text(await client.call_tool("get_weekday", {"day": "soon"}))
        assert "confirmation" in get_result_text(await client.call_tool("delete_all", {}))
        assert "private" not in get_result_text(failed := await client.call_tool("raise_error", {}))
        assert failed.is_error
    with pytest.raises(ConfigError, match="already"):
        bridge.tool(name="first_operation")(delete_all)


async def test_each_api_receives_only_its_own_credentials(api, monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", "unscoped-token")
    monkeypatch.setenv("OPENAPI_MCP_EAST_TOKEN", "east")
    write_file("spec.yaml", DOCUMENT)
    with MockServer() as other_api:
        apis = {
            "east": {"spec": "spec.yaml", "base_url": api.url},
            "west": {"spec": "spec.yaml", "base_url": other_api.url, "prefix": "w"},
        }
        async with Bridge.from_config(write_file("c.yaml", {"version": 1, "apis": apis}), include=["secret"]) as bridge:
            assert [
                (await bridge.call(tool.name)).status
                for tool in bridge.tools()
                if tool.name in ("east_secret", "w_secret")
            ] == [200, 200]
        assert [server.requests[0].headers.get("authorization") for server in (api, other_api)] == ["Bearer east", None]


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_resources_and_prompts(api, make_bridge, protocol_mode):
    prompts = {
        "fetch_record": {
            "template": "Use first_operation with the {{ view }} view of {{ record_id }}.",
            "arguments": {"view": {"enum": ["flat", "full", "short"], "default": "flat"}, "record_id": {}},
        },
        "hidden": {"template": "Use secret."},
    }
    bridge = make_bridge(DOCUMENT, exclude=["secret"], tools={"GET *": {"resource": True}}, prompts=prompts)
    async with connect_in_memory(bridge, mode=protocol_mode) as client:

        async def read_resource(path):
            return (await client.read_resource(f"openapi-mcp://api/{path}")).contents[0].text

        async def get_completions(ref, name, value):
            return (await client.complete(ref, {"name": name, "value": value})).completion.values

        assert [resource.uri for resource in (await client.list_resources()).resources] == [
            "openapi-mcp://api/overview",
            "openapi-mcp://api/tags/rows",
        ]
        template = (await client.list_resource_templates()).resource_templates[0].uri_template
        assert template == "openapi-mcp://api/data/first_operation/{id}{?view}"
        assert "internal" not in await read_resource("overview")
        assert "`first_operation` GET /r/{id}: Get a row" in await read_resource("tags/rows")
        assert (await read_resource("data/first_operation/7?view=full"), api.requests[0].target) == (
            "{}",
            "/r/7?view=full",
        )
        for path, expected_error in (
            ("data/first_operation/x", "id: must be integer"),
            ("data/secret", "no resource"),
            ("tags/internal", "no resource"),
        ):
            with pytest.raises(MCPError, match=expected_error):
                await read_resource(path)
        assert await get_completions(types.ResourceTemplateReference(uri=template), "view", "s") == ["short"]

        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["fetch_record"]
        rendered = await client.get_prompt("fetch_record", {"record_id": "{{ 7 * 7 }}"})
        assert rendered.messages[0].content.text == "Use first_operation with the flat view of {{ 7 * 7 }}."
        assert await get_completions(types.PromptReference(name="fetch_record"), "view", "f") == ["flat", "full"]
        with pytest.raises(MCPError, match="record_id: is required"):
            await client.get_prompt("fetch_record", {})


async def test_unconfirmed_python_call_suggests_the_confirm_parameter(api, make_bridge):
    bridge = make_bridge(make_spec({"DELETE /r": {"operationId": "delete_record"}}))
    assert "pass `confirm=True`" in (await bridge.call("delete_record")).text
    assert api.requests == []
    assert not (await bridge.call("delete_record", confirm=True)).is_error
