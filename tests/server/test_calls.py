"""Tool calls: their cancellation and session checks over HTTP, and the message of progress notifications."""

import asyncio

import httpx
import pytest

from openapi_mcp.model.result import Result
from openapi_mcp.server.asgi_app import HttpApp
from openapi_mcp.server.mcp_server import BridgeServer
from tests.support import connect_in_memory, make_spec, run_server, wait_until, write_file

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec({"POST /r": {}})


def make_message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def open_session(http, url, capabilities):
    """Open a session of revision 2025-11-25, and return the headers of its requests."""
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
    message = make_message(
        "initialize",
        protocolVersion="2025-11-25",
        capabilities=capabilities,
        clientInfo={"name": "test", "version": "1"},
    )
    headers["mcp-session-id"] = (await http.post(url, json=message, headers=headers)).headers["mcp-session-id"]
    await http.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    return headers


@pytest.mark.parametrize("response_format", ["json", "sse"])
@pytest.mark.parametrize("is_stateless", [False, True])
async def test_disconnect_cancels_call(api, response_format, is_stateless):
    api.handler = lambda exchange: exchange.respond("fine") if api.requests[1:] else exchange.wait_for_disconnect()
    is_sse = response_format == "sse"
    with run_server(write_file("spec.yaml", DOCUMENT), "--base-url", api.url) as server:
        async with httpx.AsyncClient(timeout=30) as http:
            headers = await open_session(http, server.url, {"elicitation": {}} if is_sse else {})
            if is_stateless:  # the session ID of another process
                headers["mcp-session-id"] = "00000000" + headers["mcp-session-id"][8:]
            meta = {"progressToken": 1} if is_sse and is_stateless else {}
            message = make_message("tools/call", name="first_operation", _meta=meta)
            call = asyncio.create_task(http.post(server.url, json=message, headers=headers))
            await asyncio.to_thread(wait_until, lambda: api.requests)
            call.cancel()
            assert await asyncio.to_thread(api.client_disconnected.wait, 10)
            response = await http.post(server.url, json=message | {"id": 2}, headers=headers)
        assert "fine" in response.text
        assert ("event-stream" in response.headers["content-type"]) == is_sse
        assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(
    ("is_stateless", "method"), [(False, "POST"), (True, "POST"), (False, "DELETE")], ids=["own", "other", "deleted"]
)
async def test_json_call_is_cancelled_by_notification_or_session_deletion(api, is_stateless, method):
    api.handler = lambda exchange: exchange.wait_for_disconnect()
    with run_server(write_file("spec.yaml", DOCUMENT), "--base-url", api.url) as server:
        async with httpx.AsyncClient(timeout=30) as http:
            headers = await open_session(http, server.url, {})
            if is_stateless:
                headers["mcp-session-id"] = "00000000" + headers["mcp-session-id"][8:]
            message = make_message("tools/call", name="first_operation")
            call = asyncio.create_task(http.post(server.url, json=message, headers=headers))
            await asyncio.to_thread(wait_until, lambda: api.requests)
            notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
            await http.request(method, server.url, json=notification if method == "POST" else None, headers=headers)
            assert await asyncio.to_thread(api.client_disconnected.wait, 10)
            assert "cancelled" in (await call).text


async def test_json_call_needs_an_open_session_of_the_same_caller(api):
    write_file("spec.yaml", DOCUMENT)
    config = {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url}}}
    config["server"] = {"tokens": {"a": "ta", "b": "tb"}}
    message = make_message("tools/call", name="first_operation")
    with run_server("--config", write_file("config.yaml", config)) as server:
        async with httpx.AsyncClient(timeout=30, headers={"authorization": "Bearer ta"}) as http:
            headers = await open_session(http, server.url, {})
            responses = [
                await http.post(server.url, json=message, headers=headers | {"authorization": "Bearer tb"}),
                await http.post(server.url, json=message, headers=headers),
                await http.delete(server.url, headers=headers),
                await http.post(server.url, json=message, headers=headers),
            ]
    assert ([response.status_code for response in responses], len(api.requests)) == ([404, 200, 200, 404], 1)


async def test_json_call_gets_the_response_that_the_session_manager_would_send(api):
    """A `charset` parameter makes `parse_tool_call` leave the request to the manager."""
    messages = [
        make_message("tools/call", name="first_operation"),
        make_message("tools/call", name="first_operation", arguments={"unknown": "é"}) | {"id": "text"},
        make_message("tools/call", name="missing"),
        make_message("tools/call", name=5),
        make_message("tools/call") | {"params": None},
        make_message("tools/call", name="first_operation") | {"id": None},
        make_message("ping", name="tools/call"),
    ]
    with run_server(write_file("spec.yaml", DOCUMENT), "--base-url", api.url) as server:
        async with httpx.AsyncClient(timeout=30) as http:
            headers = await open_session(http, server.url, {})
            for message in messages:
                direct, managed = [
                    await http.post(server.url, json=message, headers=headers | {"content-type": media_type})
                    for media_type in ("application/json", "application/json; charset=utf-8")
                ]
                assert (direct.status_code, direct.json()) == (managed.status_code, managed.json())
                assert direct.headers["mcp-session-id"] == managed.headers["mcp-session-id"]


@pytest.mark.parametrize("is_stateless", [False, True])
async def test_json_calls_stop_with_the_app(api, make_bridge, is_stateless):
    api.handler = lambda exchange: exchange.respond("fine") if api.requests[1:] else exchange.wait_for_disconnect()
    app, url = HttpApp(BridgeServer(make_bridge(DOCUMENT))), "http://localhost/mcp"
    message = make_message("tools/call", name="first_operation")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app, raise_app_exceptions=False)) as http:
        async with app.run():
            headers = await open_session(http, url, {})
            if is_stateless:
                headers["mcp-session-id"] = "00000000" + headers["mcp-session-id"][8:]
            call = asyncio.create_task(http.post(url, json=message, headers=headers))
            await asyncio.to_thread(wait_until, lambda: api.requests)
        response = await http.post(url, json=message | {"id": 2}, headers=headers)
        assert (response.status_code, len(api.requests)) == (500, 1)
        assert "cancelled" in (await asyncio.wait_for(call, 10)).text


async def test_progress_message_is_latest_status(make_bridge, monkeypatch):
    bridge, notifications, received_messages = make_bridge(DOCUMENT), asyncio.Queue(), []

    async def call_in_context(name, arguments, context):
        for status in ("Compiling", ""):
            context.report_status("Superseded")
            context.report_status(status)
            received_messages.append(await asyncio.wait_for(notifications.get(), 20))
        return Result("done")

    async def on_progress(progress, total, message):
        notifications.put_nowait(message)

    monkeypatch.setattr(bridge, "call_in_context", call_in_context)
    async with connect_in_memory(bridge, mode="legacy") as client:
        await client.call_tool("first_operation", {}, progress_callback=on_progress)
    assert received_messages == ["Compiling", "Waiting for the API"]
