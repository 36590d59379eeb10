"""Tests of the private library behavior that the server depends on. Run them before raising a version bound."""

import asyncio
import re
import socket

import anyio
import httpx
import pytest
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.message import SessionMessage
from pydantic import ValidationError
from sse_starlette.sse import AppStatus
from starlette.responses import PlainTextResponse

from openapi_mcp.server import internals
from tests.support import ROOT

pytestmark = pytest.mark.anyio


def test_sdk_installs_only_the_tracing_middleware():
    """tracing.py skips this middleware for untraced requests, which would be unsafe for a security middleware."""
    assert [type(middleware).__name__ for middleware in Server("probe").middleware] == ["OpenTelemetryMiddleware"]


async def test_sdk_session_ids_are_32_hex_digits():
    """sessions.py adds a prefix to each session ID, and uses this pattern to extract the SDK's ID."""
    manager = StreamableHTTPSessionManager(Server("probe"), json_response=True)
    initialize_params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    async with manager.run(), httpx.AsyncClient(transport=httpx.ASGITransport(manager.handle_request)) as client:
        response = await client.post(
            "http://localhost/",
            json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params},
            headers={"accept": "application/json, text/event-stream"},
        )
    session_id = response.headers["mcp-session-id"]
    assert re.fullmatch(internals.SDK_SESSION_ID_PATTERN, session_id)


async def test_uvicorn_serves_and_tracks_externally_accepted_connection():
    """On shutdown, http_server.py passes queued connections to uvicorn, which must then wait for them."""
    server = uvicorn.Server(uvicorn.Config(PlainTextResponse("ok"), log_config=None, ws="none"))
    server.config.load()
    server_socket, client_socket = socket.socketpair()
    await asyncio.get_running_loop().connect_accepted_socket(
        lambda: internals.create_http_protocol(server), server_socket
    )
    assert len(server.server_state.connections) == 1
    reader, writer = await asyncio.open_connection(sock=client_socket)
    writer.write(b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n")
    assert (await reader.read()).endswith(b"ok")
    writer.close()


def test_sse_starlette_has_the_shutdown_flags():
    """Assigning a renamed attribute would raise no error, and shutdown would then interrupt in-flight calls."""
    assert {"should_exit", "enable_automatic_graceful_drain"} <= vars(AppStatus).keys()


def test_sdk_builds_error_response_for_malformed_line():
    """stdio.py parses lines itself, with `check_request_id` and `error_reply` from a private SDK module."""
    line = '{"jsonrpc": "2.0", "id": 7, "method": 5}'
    with pytest.raises(ValidationError) as exc_info:
        internals.check_request_id(types.jsonrpc_message_adapter.validate_json(line), line)
    assert internals.error_reply(line, exc_info.value).id == 7


async def test_eof_does_not_interrupt_shielded_cleanup_of_cancelled_call():
    """A cancelled script waits for its in-flight writes in a shielded scope, which `Task.cancel` would interrupt."""
    cleanup_started, completed_cleanups = anyio.Event(), []

    async def handle_call(ctx, params):
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                cleanup_started.set()
                await anyio.sleep(0.3)
                completed_cleanups.append(params.name)

    def make_message(**fields):
        return SessionMessage(types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **fields}))

    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    initialize = make_message(id=0, method="initialize", params=params)
    client_writer, reader = anyio.create_memory_object_stream(10)
    writer, client_reader = anyio.create_memory_object_stream(10)
    with client_writer, client_reader, anyio.fail_after(20):
        server = Server("probe", on_call_tool=handle_call)
        server_task = asyncio.create_task(internals.serve_streams(server, reader, writer, initialize))
        await client_writer.send(initialize)
        await client_writer.send(make_message(method="notifications/initialized"))
        await client_writer.send(make_message(id=1, method="tools/call", params={"name": "write"}))
        await anyio.wait_all_tasks_blocked()
        await client_writer.send(make_message(method="notifications/cancelled", params={"requestId": 1}))
        await cleanup_started.wait()
        client_writer.close()
        await server_task
    assert completed_cleanups == ["write"]


def test_uvicorn_has_the_methods_that_subclasses_override():
    assert {"handle_exit", "shutdown", "capture_signals"} <= vars(uvicorn.Server).keys()


async def test_close_listeners_stops_uvicorn_from_accepting():
    server = uvicorn.Server(uvicorn.Config(PlainTextResponse("ok"), log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_task = asyncio.create_task(server.serve([listener]))
        while not server.started:
            await asyncio.sleep(0.01)
        internals.close_listeners(server)
        assert listener.fileno() == -1
        server.should_exit = True
        await server_task


def test_only_internals_imports_private_library_modules():
    private_import = re.compile(r"^\s*(from|import) (mcp|uvicorn|sse_starlette)\b.*[. ]_[a-z]", re.MULTILINE)
    paths = [path for path in (ROOT / "openapi_mcp").rglob("*.py") if private_import.search(path.read_text("utf-8"))]
    assert [path.name for path in paths] == ["internals.py"]
