"""Access rules, rate limits, confirmation and audit logging apply to every entry point."""

import asyncio
import contextvars
import logging
import subprocess

import httpx
import pydantic
import pytest

from openapi_mcp import Bridge, CallError
from openapi_mcp.model.call import Caller
from openapi_mcp.server.asgi_app import HttpApp
from openapi_mcp.server.mcp_server import BridgeServer
from tests.support import (
    COMMAND,
    MockUser,
    connect_in_memory,
    get_result_text,
    make_mcp_request,
    make_spec,
    run_server,
    write_file,
)

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec({"GET /r": {}, "GET /pay": {"operationId": "payroll"}, "DELETE /r": {"operationId": "drop"}})
ADA = Caller("ada", headers={"x-key": "key-of-ada"}, asgi_scope={})


def get_audit_entries(caplog):
    return [(record.msg.caller, record.msg.tool, record.msg.outcome) for record in caplog.records]


@pytest.fixture(autouse=True)
def _enable_audit_logging(caplog):
    caplog.set_level(logging.INFO, "openapi_mcp")


@pytest.mark.parametrize("call_style", ["await", "task", "thread"])
async def test_custom_tool_makes_calls_as_its_caller(api, make_bridge, caplog, call_style):
    rules = [{"callers": ["ada"], "exclude": ["payroll"]}]
    bridge, loop = make_bridge(DOCUMENT, auth={"caller_header": "X-Key"}, access=rules), asyncio.get_running_loop()

    def relay(name: str):
        if call_style == "thread":
            return asyncio.run_coroutine_threadsafe(bridge.call(name), loop).result()
        return bridge.call(name)

    async def relay_in_a_task(name: str):
        return await asyncio.create_task(bridge.call(name))

    bridge.tool(name="relay")(relay_in_a_task if call_style == "task" else relay)
    assert (await bridge.call("relay", {"name": "first_operation"}, caller=ADA)).status == 200
    assert "no tool 'payroll'" in (await bridge.call("relay", {"name": "payroll"}, caller=ADA)).text
    assert [(request.path, request.headers["authorization"]) for request in api.requests] == [
        ("/r", "Bearer key-of-ada")
    ]
    assert get_audit_entries(caplog)[:2] == [("ada", "first_operation", "ok"), ("ada", "relay", "ok")]
    assert "needs your own key" in (await bridge.call("first_operation")).text


async def test_custom_tool_sees_only_its_callers_tools(make_bridge):
    bridge = make_bridge(DOCUMENT, access=[{"callers": ["ada"], "include": ["first_operation", "list_visible"]}])

    @bridge.tool(read=True)
    def list_visible():
        return [[tool.name for tool in bridge.tools()], [hit.tool.name for hit in bridge.search("payroll")]]

    assert (await bridge.call("list_visible", caller=ADA)).json() == [
        ["first_operation", "read_result", "list_visible"],
        [],
    ]


@pytest.mark.parametrize(
    ("protocol_mode", "action", "request_count"),
    [("legacy", "accept", 1), ("legacy", "decline", 0), ("auto", "accept", 0)],
)
async def test_nested_delete_is_confirmed_without_rerunning_the_custom_tool(
    api, make_bridge, protocol_mode, action, request_count
):
    bridge, runs = make_bridge(DOCUMENT), []

    @bridge.tool()
    async def clean_up():
        runs.append(1)
        return await bridge.call("drop")

    async with connect_in_memory(bridge, mode=protocol_mode, elicitation_callback=MockUser(action)) as client:
        result = await client.call_tool("clean_up", {})
    assert (len(runs), result.is_error) == (1, not request_count)
    record_reads = ["GET"] if protocol_mode == "legacy" else []  # only a legacy client is prompted for a nested call
    assert [request.method for request in api.requests] == record_reads + ["DELETE"] * request_count


async def test_json_of_a_truncated_custom_tool_result_is_complete(make_bridge):
    bridge = make_bridge(DOCUMENT)
    bridge.tool(name="numbers")(lambda: list(range(20_000)))
    result = await bridge.call("numbers")
    assert len(result.text) <= 30_000
    assert result.json() == list(range(20_000))


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_confirmed_call_counts_once_against_the_rate_limit(api, make_bridge, protocol_mode):
    async with connect_in_memory(
        make_bridge(DOCUMENT, server={"rate_limit": "2/hour"}), mode=protocol_mode, elicitation_callback=MockUser()
    ) as client:
        rate_limited = ["rate limit" in get_result_text(await client.call_tool("drop", {})) for _ in range(3)]
    assert (rate_limited, [request.method for request in api.requests]) == ([False, False, True], ["GET", "DELETE"] * 2)


@pytest.mark.parametrize("config_section", ["server", "api"])
async def test_reload_preserves_rate_limit_counts(api, config_section):
    def write_config(rate):
        config = {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url}}, "server": {}}
        (config["server"] if config_section == "server" else config["apis"]["a"])["rate_limit"] = rate
        return write_file("c.yaml", config)

    write_file("spec.yaml", DOCUMENT)
    async with Bridge.from_config(write_config("1/hour")) as bridge:
        await bridge.call("first_operation")
        await bridge.reload()
        assert "rate limit" in (await bridge.call("first_operation")).text
        write_config("10/second")
        await bridge.reload()
        assert (await bridge.call("first_operation")).status == 200


def test_unknown_tool_names_share_one_metric_label(api):
    write_file("spec.yaml", DOCUMENT)
    config = {
        "version": 1,
        "apis": {"a": {"spec": "spec.yaml", "base_url": api.url}},
        "server": {"rate_limit": "2/hour"},
    }
    with run_server("--config", write_file("c.yaml", config)) as bridge:
        for index in range(5):
            httpx.post(bridge.url, **make_mcp_request("tools/call", name=f"nonexistent_{index}"))
            httpx.post(
                bridge.url,
                **make_mcp_request("tools/call", name="call_read", arguments={"name": f"nonexistent_{index}"}),
            )
        metrics = httpx.get(f"{bridge.origin}/metrics").text
    assert "nonexistent" not in metrics
    assert 'openapi_mcp_calls_total{outcome="error",tool="(unknown)"} 5.0' in metrics


async def test_every_outcome_is_audited(api, make_bridge, caplog):
    bridge = make_bridge(DOCUMENT)
    await bridge.call("first_operation")
    await bridge.reply("payroll")
    await bridge.call("drop")
    with pytest.raises(CallError, match="confirmation"):
        await bridge.reply("drop")
    api.handler = lambda exchange: exchange.wait_for_disconnect()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bridge.call("first_operation"), 0.1)
    assert [line[1:] for line in get_audit_entries(caplog)] == [
        ("first_operation", "ok"),
        ("payroll", "ok"),
        ("drop", "error"),
        ("drop", "error"),
        ("first_operation", "cancelled"),
    ]
    assert caplog.messages[0].startswith('call caller="local" tool="first_operation" outcome="ok" status=200')


@pytest.mark.parametrize("entry_point", ["call", "reply"])
@pytest.mark.parametrize(("method", "expected"), [("POST", "outcome unknown"), ("GET", None)])
async def test_write_cancelled_in_flight_is_audited_as_unknown(api, make_bridge, caplog, entry_point, method, expected):
    api.handler = lambda exchange: exchange.wait_for_disconnect()
    call_operation = getattr(make_bridge(make_spec({f"{method} /items": {}}), max_concurrent=1), entry_point)
    in_flight_task = asyncio.create_task(call_operation("first_operation"))
    while not api.requests:
        await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call_operation("first_operation"), 0.1)  # waits for the `max_concurrent` slot
    in_flight_task.cancel()
    await asyncio.wait([in_flight_task])
    lines = [record.msg for record in caplog.records if hasattr(record.msg, "write_outcome")]
    assert [(line.outcome, line.write_outcome) for line in lines] == [("cancelled", None), ("cancelled", expected)]


async def test_resource_read_is_audited_as_a_call(make_bridge, caplog):
    bridge = make_bridge(DOCUMENT, tools={"first_operation": {"resource": True}})
    async with connect_in_memory(bridge) as client:
        await client.read_resource("openapi-mcp://api/data/first_operation")
    assert get_audit_entries(caplog) == [("local", "first_operation", "ok")]


def test_call_command_logs_its_audit_line_at_info_level(api):
    argv = [*COMMAND, "call", write_file("spec.yaml", DOCUMENT), "--base-url", api.url, "--tool", "first_operation"]
    stderr_outputs = [
        subprocess.run(argv + flags, capture_output=True, text=True).stderr for flags in ([], ["--log-level", "info"])
    ]
    assert ['"tool":"first_operation"' in text for text in stderr_outputs] == [False, True]


async def test_task_that_outlives_its_tool_loses_the_caller_context(api, make_bridge):
    bridge, tool_returned, tasks = make_bridge(DOCUMENT, auth={"caller_header": "X-Key"}), asyncio.Event(), []

    async def call_later():
        await tool_returned.wait()
        return [await bridge.call("first_operation"), await bridge.call("drop")]

    async def start_task():
        tasks.append(asyncio.create_task(call_later()))

    async def approve(prompt):
        return True

    bridge.tool()(start_task)
    await bridge.call("start_task", caller=ADA, confirm=approve)
    tool_returned.set()
    assert ([result.is_error for result in await tasks[0]], api.requests) == ([True, True], [])


async def test_call_without_caller_context_is_rejected_under_access_rules(api, make_bridge):
    bridge = make_bridge(DOCUMENT, access=[{"callers": ["ada"], "include": ["drop_context"]}])

    @bridge.tool(read=True)
    async def drop_context():
        return await asyncio.create_task(bridge.call("payroll"), context=contextvars.Context())

    async with HttpApp(BridgeServer(bridge)).run():
        assert "caller is unknown" in (await bridge.call("drop_context", caller=ADA)).text
    assert api.requests == []


async def test_synchronous_tool_can_run_its_own_event_loop(make_bridge):
    bridge = make_bridge(DOCUMENT, auth={"caller_header": "X-Key"})
    bridge.tool(name="blocking")(lambda: asyncio.run(bridge.call("first_operation")))
    assert [(await bridge.call(name, caller=ADA)).status for name in ("blocking", "first_operation", "blocking")] == [
        200
    ] * 3


async def test_advance_approval_excludes_nested_calls_and_earlier_writes_are_reported(api, make_bridge):
    bridge = make_bridge(DOCUMENT)

    @bridge.tool()
    async def clean_up():
        await bridge.reply("drop", confirm=True)
        await bridge.reply("drop")

    text = (await bridge.call("clean_up", confirm=True)).text
    assert (len(api.requests), "nothing was sent" in text, "not rolled back" in text) == (1, False, True)


@pytest.mark.parametrize("decision", ["no", 1, None])
async def test_only_true_approves_a_confirmation(api, make_bridge, decision):
    async def confirm(prompt):
        return decision

    assert (await make_bridge(DOCUMENT).call("drop", confirm=confirm)).is_error
    assert [request.method for request in api.requests] == ["GET"]  # the record read for the prompt


async def test_custom_tool_preserves_field_aliases_and_nested_error_messages(make_bridge):
    class User(pydantic.BaseModel):
        user_id: int = pydantic.Field(alias="userId")

    bridge = make_bridge(DOCUMENT, auth={"caller_header": "X-Key"})
    bridge.tool(name="user")(lambda: User(userId=1))
    bridge.tool(name="count", read=True)(lambda: len(asyncio.run(bridge.call("first_operation")).json()))
    assert (await bridge.call("user")).json() == {"userId": 1}
    assert "needs your own key" in (await bridge.call("count")).text


def test_unanswered_confirmation_counts_against_the_rate_limit(api):
    write_file("spec.yaml", DOCUMENT)
    apis = {"a": {"spec": "spec.yaml", "base_url": api.url}}
    with run_server(
        "--config", write_file("c.yaml", {"version": 1, "apis": apis, "server": {"rate_limit": "2/hour"}})
    ) as bridge:
        results = [
            httpx.post(bridge.url, **make_mcp_request("tools/call", None, True, name="drop")).json() for _ in range(3)
        ]
    assert [result["result"]["resultType"] for result in results] == ["input_required", "input_required", "complete"]
