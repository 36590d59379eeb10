"""Tests of the stdio, Streamable HTTP and SSE transports, across protocol revisions."""

import asyncio
import json
import os
import pty
import signal
import subprocess
from contextlib import asynccontextmanager

import httpx
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client

from tests.support import (
    COMMAND,
    MockUser,
    connect_in_memory,
    connect_over_http,
    get_result_text,
    make_mcp_request,
    make_operation,
    make_parameter,
    make_spec,
    run_server,
    wait_until,
    write_file,
)

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec(
    {
        "GET /r": make_operation(make_parameter("tag")),
        "DELETE /r/{id}": make_operation(make_parameter("id", "path"), operationId="drop"),
    }
)
TRANSPORT_MODES = [("stdio", "auto"), ("stdio", "legacy"), ("http", "auto"), ("http", "legacy"), ("sse", "legacy")]


@asynccontextmanager
async def connect_client(transport, command, *arguments, **options):
    if transport == "stdio":
        argv = [*COMMAND[1:], command, *map(str, arguments)]
        async with Client(
            StdioServerParameters(command=COMMAND[0], args=argv, env=dict(os.environ)), **options
        ) as client:
            yield client
    else:
        with run_server(*arguments, command=command, transport=transport) as bridge:
            async with Client(sse_client(bridge.url) if transport == "sse" else bridge.url, **options) as client:
                yield client


@pytest.mark.parametrize(("transport", "protocol_mode"), TRANSPORT_MODES)
async def test_demo_works_over_every_transport_and_revision(transport, protocol_mode):
    user = MockUser()
    async with connect_client(transport, "demo", "--serve", mode=protocol_mode, elicitation_callback=user) as client:
        assert client.protocol_version == ("2026-07-28" if protocol_mode == "auto" else "2025-11-25")
        assert len((await client.list_tools()).tools) == 14
        added = json.loads((await client.call_tool("add_todo", {"title": "Test"})).content[0].text)
        assert (await client.call_tool("calculate", {"operation": "divide", "a": 1, "b": 0})).is_error
        assert not (await client.call_tool("delete_todo", {"id": added["id"]})).is_error
        assert "Test" not in get_result_text(await client.call_tool("list_todos", {}))
        assert f"/todos/{added['id']}" in user.prompts[0]
        with pytest.raises(MCPError, match="Did you mean add_todo"):
            await client.call_tool("add_tod", {})


@pytest.mark.parametrize(("transport", "protocol_mode"), TRANSPORT_MODES)
async def test_progress_is_reported_and_cancellation_closes_the_api_request(api, transport, protocol_mode):
    api.handler = lambda exchange: (
        exchange.wait_for_disconnect() if exchange.recorded_request.query else exchange.respond()
    )
    progress_received = asyncio.Event()

    async def on_progress(*_):
        progress_received.set()

    async with connect_client(
        transport, "serve", write_file("spec.yaml", DOCUMENT), "--base-url", api.url, mode=protocol_mode
    ) as client:
        for options in ({"progress_callback": on_progress}, {}):
            api.client_disconnected.clear()
            api.requests.clear()
            call = asyncio.create_task(client.call_tool("first_operation", {"tag": "slow"}, **options))
            await asyncio.to_thread(wait_until, lambda: api.requests and progress_received.is_set())
            call.cancel()
            assert await asyncio.to_thread(api.client_disconnected.wait, 10)
            assert not (await client.call_tool("first_operation", {})).is_error


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("action", "expected_message"),
    [("decline", "did not confirm"), ("cancel", "did not confirm"), (None, "--confirm none")],
)
async def test_unconfirmed_delete_sends_nothing(api, make_bridge, protocol_mode, action, expected_message):
    async with connect_in_memory(
        make_bridge(DOCUMENT), mode=protocol_mode, elicitation_callback=action and MockUser(action)
    ) as client:
        result = await client.call_tool("drop", {"id": "1"})
    assert (result.is_error, expected_message in get_result_text(result), api.requests) == (True, True, [])


def test_confirmation_is_single_use_and_bound_to_caller_and_arguments(api):
    config = {
        "version": 1,
        "apis": {"a": {"spec": "spec.yaml", "base_url": api.url}},
        "server": {"tokens": {"a": "ta", "b": "tb"}},
    }
    write_file("spec.yaml", DOCUMENT)
    with run_server("--config", write_file("c.yaml", config)) as bridge:

        def call_drop(token, row_id, **params):
            message = httpx.post(
                bridge.url,
                **make_mcp_request("tools/call", token, True, name="drop", arguments={"id": row_id}, **params),
            ).json()
            return message.get("result", {"resultType": "rejected"})

        accept_params = {"inputResponses": {"confirm": {"action": "accept", "content": {"confirm": True}}}}
        assert call_drop("ta", "1", **accept_params)["resultType"] == "input_required"
        accept_params["requestState"] = call_drop("ta", "1")["requestState"]
        attempts = [("tb", "1"), ("ta", "2"), ("ta", "1"), ("ta", "1")]
        assert [call_drop(*attempt, **accept_params)["resultType"] for attempt in attempts] == [
            "rejected",
            "rejected",
            "complete",
            "input_required",
        ]
    assert [request.target for request in api.requests] == ["/r/1"]


def make_request_line(request_id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + "\n"


def make_handshake_lines(revision="2025-11-25"):
    initialize_line = make_request_line(
        0, "initialize", protocolVersion=revision, capabilities={}, clientInfo={"name": "t", "version": "1"}
    )
    return initialize_line + '{"jsonrpc": "2.0", "method": "notifications/initialized"}\n'


@pytest.mark.parametrize(
    ("revision", "block_type"), [("2024-11-05", "resource"), ("2025-03-26", "audio"), ("2025-06-18", "audio")]
)
def test_stdio_serves_old_revisions_from_regular_files_despite_malformed_line(api, tmp_path, revision, block_type):
    api.set_response(b"RIFF", content_type="audio/wav")
    input_path = write_file(
        "in",
        make_handshake_lines(revision)
        + '{"jsonrpc": \n\n'
        + make_request_line(1, "tools/call", name="first_operation"),
    )
    with input_path.open() as input_file, (tmp_path / "out").open("w") as output_file:
        argv = [*COMMAND, "serve", write_file("spec.yaml", DOCUMENT), "--base-url", api.url]
        subprocess.run(argv, stdin=input_file, stdout=output_file, check=True, timeout=60)
    results_by_id = {
        message["id"]: message.get("result") for message in map(json.loads, (tmp_path / "out").read_text().splitlines())
    }
    assert (results_by_id[0]["protocolVersion"], results_by_id[1]["content"][0]["type"]) == (revision, block_type)


@pytest.mark.parametrize("stop_signal", [None, signal.SIGINT, signal.SIGTERM])
def test_stdio_exits_cleanly_after_in_flight_call_finishes(api, stop_signal):
    api.handler = lambda exchange: (api.client_disconnected.wait(20), exchange.respond("late"))
    argv, pipe = [*COMMAND, "serve", write_file("spec.yaml", DOCUMENT), "--base-url", api.url], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        process.stdin.write(make_handshake_lines() + make_request_line(1, "tools/call", name="first_operation"))
        process.stdin.flush()
        wait_until(lambda: api.requests)
        process.send_signal(stop_signal) if stop_signal else process.stdin.close()
        api.client_disconnected.set()
        assert process.wait(20) == 0
        assert "late" in process.stdout.read()
        assert "Traceback" not in process.stderr.read()


def test_stdio_call_still_running_after_eof_gets_an_error_response(api):
    api.handler = lambda exchange: exchange.wait_for_disconnect()
    argv, pipe = [*COMMAND, "serve", write_file("spec.yaml", DOCUMENT), "--base-url", api.url], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        process.stdin.write(make_handshake_lines() + make_request_line(1, "tools/call", name="first_operation"))
        process.stdin.flush()
        wait_until(lambda: api.requests)
        stdout, stderr = process.communicate(timeout=20)  # closes stdin
    responses = [message for message in map(json.loads, stdout.splitlines()) if message.get("id") == 1]
    assert [response["error"]["code"] for response in responses] == [types.CONNECTION_CLOSED]
    assert process.returncode == 0
    assert "Traceback" not in stderr


def test_stdio_on_a_terminal_prints_waiting_for_host_message():
    primary_fd, terminal_fd = pty.openpty()
    argv = [*COMMAND, "serve", write_file("spec.yaml", DOCUMENT), "--base-url", "http://127.0.0.1:9"]
    with subprocess.Popen(argv, stdin=terminal_fd, stderr=subprocess.PIPE, text=True) as process:
        os.write(primary_fd, b"\x04")
        assert "waiting for an MCP host" in process.communicate(timeout=60)[1]
    assert process.returncode == 0


@pytest.mark.parametrize(("protocol_mode", "user"), [("auto", None), ("legacy", None), ("legacy", MockUser())])
async def test_sigterm_lets_an_http_call_finish(api, protocol_mode, user):
    api.handler = lambda exchange: (api.client_disconnected.wait(20), exchange.respond("late"))
    with run_server(write_file("spec.yaml", DOCUMENT), "--base-url", api.url) as bridge:
        async with connect_over_http(bridge.url, mode=protocol_mode, elicitation_callback=user) as client:
            await client.list_tools()
            call = asyncio.create_task(client.call_tool("first_operation", {}))
            await asyncio.to_thread(wait_until, lambda: api.requests)
            bridge.process.terminate()
            await asyncio.sleep(1)  # long enough for the server to close idle connections
            api.client_disconnected.set()
            assert get_result_text(await call) == '"late"'
            assert await asyncio.to_thread(bridge.process.wait, 15) == 0
    assert {line["level"] for line in bridge.read_log_lines()} == {"info"}


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_workers_share_a_port(api, protocol_mode):
    api.handler = lambda exchange: exchange.respond(exchange.recorded_request.target)
    with run_server(write_file("spec.yaml", DOCUMENT), "--base-url", api.url, "--workers", 3) as bridge:
        async with connect_over_http(
            bridge.url, mode=protocol_mode, headers={"connection": "close"}, elicitation_callback=MockUser()
        ) as client:
            results = await asyncio.gather(
                *(client.call_tool("first_operation", {"tag": str(number)}) for number in range(40))
            )
            assert list(map(get_result_text, results)) == [f'"/r?tag={number}"' for number in range(40)]
            for _ in range(5 * (protocol_mode == "auto")):
                assert not (await client.call_tool("drop", {"id": "1"})).is_error
    assert bridge.process.returncode == 0
