"""Tests of reloading with `--watch`."""

import asyncio

import httpx
import pytest

from tests.server.test_transports import connect_client
from tests.support import make_mcp_request, make_spec, run_cli, run_server, wait_until, write_file

pytestmark = pytest.mark.anyio
ONE_TOOL_SPEC, TWO_TOOL_SPEC = make_spec({"GET /a": {}}), make_spec({"GET /a": {}, "GET /b": {}})
UNUSED_BASE_URL_FLAGS = ("--base-url", "http://127.0.0.1:9")


def list_tool_names(bridge, token=None):
    result = httpx.post(bridge.url, **make_mcp_request("tools/list", token)).json().get("result", {})
    return [tool["name"] for tool in result.get("tools", ()) if tool["name"] != "read_result"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_clients_are_notified_of_tool_list_change(transport, protocol_mode):
    notification_received = asyncio.Event()

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            notification_received.set()

    arguments = (write_file("spec.yaml", ONE_TOOL_SPEC), *UNUSED_BASE_URL_FLAGS, "--watch")
    async with (
        connect_client(transport, "serve", *arguments, mode=protocol_mode, message_handler=on_message) as client,
        asyncio.timeout(20),
    ):
        assert client.server_capabilities.tools.list_changed
        if protocol_mode == "auto":
            async with client.listen(tools_list_changed=True) as events:
                write_file("spec.yaml", TWO_TOOL_SPEC)
                await anext(aiter(events))
        else:
            write_file("spec.yaml", TWO_TOOL_SPEC)
            await notification_received.wait()
        assert len((await client.list_tools()).tools) == 3


def test_invalid_edit_keeps_previous_catalog_and_reload_revokes_token():
    def write_config(**tokens):
        return write_file(
            "c.yaml",
            {
                "version": 1,
                "apis": {"a": {"spec": "spec.yaml"}},
                "server": {"tokens": tokens, "public_url": "https://mcp.example.com/mcp"},
            },
        )

    write_file("spec.yaml", ONE_TOOL_SPEC)
    with run_server("--config", write_config(a="old"), *UNUSED_BASE_URL_FLAGS, "--watch") as bridge:
        write_file("spec.yaml", "paths: [")
        wait_until(lambda: "previous catalog stays in use. spec.yaml:" in bridge.log.read_text())
        assert list_tool_names(bridge, "old") == ["first_operation"]
        write_file("spec.yaml", TWO_TOOL_SPEC)
        wait_until(lambda: len(list_tool_names(bridge, "old")) == 2)
        write_config()
        wait_until(lambda: "Anyone who can reach" in bridge.log.read_text())
        assert list_tool_names(bridge) == []
        write_config(a="new")
        wait_until(lambda: list_tool_names(bridge, "new"))
        assert list_tool_names(bridge, "old") == []


@pytest.mark.parametrize("locked", [False, True])
def test_spec_url_is_polled_with_etag_and_lock_file_blocks_reload(api, locked):
    api.handler = lambda exchange: (
        exchange.respond(b"", 304)
        if exchange.recorded_request.headers.get("if-none-match") == "v1"
        else exchange.respond(ONE_TOOL_SPEC, etag="v1")
    )
    write_file(
        "openapi-mcp.yaml",
        {"version": 1, "apis": {"a": {"spec": f"{api.url}/spec"}}, "server": {"watch": True, "watch_interval": 0.1}},
    )
    run_cli("lock")
    with run_server(*["--locked"] * locked) as bridge:
        wait_until(lambda: "if-none-match" in api.requests[-1].headers)
        api.set_response(TWO_TOOL_SPEC, etag="v2")
        wait_until(lambda: ("differs from" if locked else "Reloaded") in bridge.log.read_text())
        assert len(list_tool_names(bridge)) == (1 if locked else 2)
