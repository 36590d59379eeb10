"""Times each command and kind of call on generated inputs at 1x, 10x and 100x scale."""

import asyncio
import base64
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir
from pathlib import Path

import httpx

from benchmarks.paths import CORPUS_DIRECTORY, UNREACHABLE_URL
from benchmarks.stdio_client import StdioClient
from openapi_mcp import Bridge
from openapi_mcp.bridge.audit import AuditLine
from tests.server.test_team import MockIssuer
from tests.support import (
    INTEGER,
    STRING,
    MockServer,
    make_array,
    make_mcp_request,
    make_object,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_responses,
    make_spec,
    run_server,
)

SCALES = (1, 10, 100)
CALLS_SPEC = make_spec(
    {
        "GET /rows": make_operation(
            make_parameter("n", schema=INTEGER), make_parameter("page", schema=INTEGER), operationId="list_rows"
        ),
        "PUT /file": make_request_body({"type": "string", "format": "binary"}, "application/octet-stream")
        | {"operationId": "put"},
        "POST /xml": make_request_body(
            make_object(rows=make_array(make_object(id=INTEGER))) | {"xml": {"name": "all"}}, "application/xml"
        )
        | {"operationId": "xml"},
        "POST /lines": make_request_body(make_array(make_object(id=INTEGER)), "application/x-ndjson")
        | {"operationId": "lines"},
    }
)


def generate_spec(count, changed=False):
    """Build a spec of `count` operations whose schemas form reference cycles. `changed` alters some field types."""
    schema_count, operations, schemas = count // 2, {}, {}
    for index in range(schema_count):
        fields = {
            f"field{field_index}": STRING | {"description": f"Field {field_index} of kind {index}."}
            for field_index in range(10)
        }
        size = STRING if changed and index % 10 == 0 else INTEGER
        schemas[f"K{index}"] = make_object(
            size=size, peer=make_ref(f"K{index ^ 1}"), parts=make_array(make_ref(f"K{index // 2}")), **fields
        )
        shared_fields = {"tags": [f"area{index % 20}"], **make_responses(make_ref(f"K{index}"))}
        operations[f"GET /kind{index}/{{id}}"] = make_operation(
            make_parameter("id", "path"), operationId=f"get{index}", summary=f"Get kind {index}", **shared_fields
        )
        operations[f"POST /kind{index}"] = make_request_body(make_ref(f"K{index}")) | {
            "operationId": f"add{index}",
            "summary": f"Add kind {index}",
            **shared_fields,
        }
    return make_spec(operations, schemas=schemas, servers=[{"url": UNREACHABLE_URL}])


def write_multi_file_spec(count):
    """Write a spec that consists of about `count` files to the directory split/."""
    Path("split").mkdir(exist_ok=True)
    for index in range(count // 2):
        Path(f"split/s{index}.yaml").write_text(
            f"properties:\n  name: {{type: string}}\n  up: {{$ref: s{index // 2}.yaml}}"
        )
        Path(f"split/o{index}.yaml").write_text(
            f"requestBody:\n  content:\n    application/json:\n      schema: {{$ref: s{index}.yaml}}"
        )
    paths = {f"/r{index}": {"post": {"$ref": f"o{index}.yaml"}} for index in range(count // 2)}
    Path("split/root.json").write_text(json.dumps(make_spec({}) | {"paths": paths}))


def measure_ms(action, repeat_count=1):
    """Call `action` `repeat_count` times, and return its median duration in milliseconds."""
    durations = []
    for _ in range(repeat_count):
        started_at = time.perf_counter()
        action()
        durations.append(time.perf_counter() - started_at)
    return statistics.median(durations) * 1000


def measure_command(*argv):
    """Run a command, and return its duration and peak memory as text.

    A minimal intermediate process spawns it, because a direct child's peak memory would include this process's.
    """
    wrapper_code = (
        "import os, sys, time; start = time.time(); _, status, usage = os.wait4(os.spawnvp(1, sys.argv[1], "
        "sys.argv[1:]), 0); print(time.time() - start, usage.ru_maxrss, status >> 8)"
    )
    process = subprocess.run(
        [sys.executable, "-S", "-c", wrapper_code, *map(str, argv)], capture_output=True, text=True
    )
    seconds, kilobytes, status = map(float, process.stdout.splitlines()[-1].split())
    assert status < 2, process.stderr
    return f"{seconds * 1000:,.0f} ms, {kilobytes / 1024:.0f} MB"


def start_bridge(path, *flags):
    bridge = StdioClient(["openapi-mcp", "serve", str(path), *flags], timeout=120)
    bridge.initialize()
    return bridge


def call_tool(bridge, tool, /, **arguments):
    result = bridge.call_tool(tool, arguments)
    assert not result["isError"], result
    return result


def trigger_reload(bridge):
    """Touch the spec, and wait until the log reports the reload."""
    reload_count = bridge.read_stderr().count("Reloaded")
    Path("spec.json").touch()
    while bridge.read_stderr().count("Reloaded") == reload_count:
        time.sleep(0.01)


def measure_contract_tests():
    """Run `test` on spec.json, against an API whose records each have 20 nested records."""
    record = {"size": 1, "field0": "text"}
    with MockServer(lambda exchange: exchange.respond(record | {"parts": [record] * 20})) as api:
        apis = {"a": {"spec": "spec.json", "base_url": api.url}}
        config = {"version": 1, "apis": apis, "test": {"arguments": {"*": {"id": "1"}}, "min_coverage": 100}}
        Path("test.json").write_text(json.dumps(config))
        return measure_command("openapi-mcp", "test", "-c", "test.json")


def measure_spec_commands(scale):
    Path("spec.json").write_text(json.dumps(generate_spec(30 * scale)))
    Path("new.json").write_text(json.dumps(generate_spec(30 * scale, changed=True)))
    write_multi_file_spec(30 * scale)
    commands = {
        "tools": "tools spec.json --json",
        "call --dry-run": "call spec.json --tool add1 --dry-run",
        "init": "init spec.json --force",
        "install": f"install cursor spec.json --file host{scale}.json",
        "generate": f"generate spec.json -o project{scale}",
        "lock": "lock spec.json",
        "check": "check spec.json",
        "check --baseline": f"check spec.json --baseline known{scale}.json --update-baseline",
        "diff": "diff spec.json new.json",
        "report": "report spec.json",
        "package --format mcpb": f"package spec.json --format mcpb -o bundle{scale}.mcpb",
        "package --format plugin": f"package spec.json --format plugin -o plugin{scale}",
    }
    for label, line in commands.items():
        yield f"`{label}`", measure_command("openapi-mcp", *line.split())
    yield "`tools` on a spec of 30, 300 and 3,000 files", measure_command("openapi-mcp", "tools", "split/root.json")
    yield "`test` of 15, 150 and 1,500 reads", measure_contract_tests()
    line = {"message": "call"} | AuditLine(caller="ada", tool="add1", outcome="ok").to_dict()
    Path("audit.log").write_text(f"{json.dumps(line)}\n" * 10_000 * scale)
    yield "`usage` of 10,000, 100,000 and 1,000,000 lines", measure_command("openapi-mcp", "usage", "audit.log")
    with start_bridge("spec.json", "--mode", "search", "--watch") as bridge:
        yield "first search", measure_ms(lambda: call_tool(bridge, "search_operations", query="get kind"))
        yield "search", measure_ms(lambda: call_tool(bridge, "search_operations", query="add a kind 7"), 21)
        yield "describe", measure_ms(lambda: call_tool(bridge, "describe_operation", name="add7"), 21)
        yield "reload, with up to 600 ms of polling", measure_ms(lambda: trigger_reload(bridge), 3)


def respond_with_rows(exchange):
    count, page = (int(exchange.recorded_request.query.get(name, 1)) for name in ("n", "page"))
    exchange.server.requests.clear()
    exchange.respond(b"[" + b",".join([b'{"id":%d,"price":1.5,"name":"%s"}' % (page, b"x" * 70)] * count) + b"]")


def read_full_result(bridge, row_count):
    result = call_tool(bridge, "list_rows", n=row_count)
    while "read_result {" in (notes := result["content"][-1]["text"]):
        result = call_tool(bridge, "read_result", **json.loads(notes.rpartition("read_result ")[2]))


def measure_calls(scale, api):
    upload = {"base64": base64.b64encode(os.urandom(200_000 * scale)).decode()}
    with start_bridge("calls.json", "--base-url", api.url) as bridge:
        call_tool(bridge, "list_rows")
        yield "a response of 0.1, 1 and 10 MB", measure_ms(lambda: call_tool(bridge, "list_rows", n=1000 * scale), 5)
        yield (
            "the same with `_select`",
            measure_ms(lambda: call_tool(bridge, "list_rows", n=1000 * scale, _select="[].id"), 5),
        )
        yield "the same, read in full with `read_result`", measure_ms(lambda: read_full_result(bridge, 1000 * scale))
        yield (
            "`_pages` of 1, 5 and 50",
            measure_ms(lambda: call_tool(bridge, "list_rows", n=100, page=1, _pages=max(scale // 2, 1)), 5),
        )
        yield "an upload of 0.2, 2 and 20 MB", measure_ms(lambda: call_tool(bridge, "put", body=upload), 3)
        rows = [{"id": number} for number in range(1000 * scale)]
        yield (
            "an XML body of 1,000, 10,000 and 100,000 rows",
            measure_ms(lambda: call_tool(bridge, "xml", rows=rows), 3),
        )
        yield "the same as JSON Lines", measure_ms(lambda: call_tool(bridge, "lines", body=rows), 3)
        yield "peak memory after these calls", f"{bridge.read_peak_memory_mb():.0f} MB"

    async def measure_python_api():
        async with Bridge.from_spec("calls.json", base_url=api.url) as bridge:
            await bridge.call("list_rows")
            started_at = time.perf_counter()
            for _ in range(10 * scale):
                await bridge.call("list_rows")
            return (time.perf_counter() - started_at) * 1000

    yield "10, 100 and 1,000 calls from Python", asyncio.run(measure_python_api())


def measure_scripts(scale, api):
    sequential_script = f"for _ in range({100 * scale}):\n    await api.list_rows()"
    concurrent_script = f"len(await asyncio.gather(*(api.list_rows() for _ in range({100 * scale}))))"
    with start_bridge("calls.json", "--base-url", api.url, "--scripts") as bridge:
        call_tool(bridge, "script_read", code="await api.list_rows()")
        yield (
            "a script of 100, 1,000 and 10,000 calls",
            measure_ms(lambda: call_tool(bridge, "script_read", code=sequential_script)),
        )
        yield (
            "the same with `asyncio.gather`",
            measure_ms(lambda: call_tool(bridge, "script_read", code=concurrent_script)),
        )
        large_read_script = f"len(await api.list_rows(n={1000 * scale}))"
        yield (
            "a script that reads 0.1, 1 and 10 MB",
            measure_ms(lambda: call_tool(bridge, "script_read", code=large_read_script), 3),
        )


def measure_http_calls(api):
    """Yield the latency of small JWT-authenticated HTTP calls, with and without concurrent heavy load."""
    with MockIssuer() as issuer:
        apis = {"a": {"spec": "calls.json", "base_url": api.url, "prefix": ""}, "b": {"spec": "spec.json"}}
        Path("team.json").write_text(json.dumps({"version": 1, "apis": apis, "server": issuer.make_server_config()}))
        with run_server("-c", "team.json", "--watch") as bridge, httpx.Client(timeout=60) as client:
            token = issuer.issue_token()

            def call_over_http(token=token, **arguments):
                assert not client.post(
                    bridge.url, **make_mcp_request("tools/call", token, name="list_rows", arguments=arguments)
                ).json()["result"]["isError"]

            unused_tokens = iter([issuer.issue_token(sub=str(number)) for number in range(301)])
            yield "A call over HTTP with a previously verified JWT, median", measure_ms(call_over_http, 301)
            connect_page_headers = {"accept": "text/html"}
            yield (
                "The connect page, median",
                measure_ms(lambda: client.get(bridge.url, headers=connect_page_headers).raise_for_status(), 21),
            )
            yield (
                "A call with a new JWT each time, median",
                measure_ms(lambda: call_over_http(next(unused_tokens)), 301),
            )
            background_loads = {
                "10 MB responses": lambda: call_over_http(n=100_000),
                "reloads of 3,000 operations": lambda: (Path("spec.json").touch(), time.sleep(1)),
            }
            for label, action in background_loads.items():
                thread, durations = threading.Thread(target=measure_ms, args=(action, 8)), []
                thread.start()
                while thread.is_alive():
                    durations.append(measure_ms(call_over_http))
                yield f"Small calls during {label}, 99th percentile", statistics.quantiles(durations, n=100)[-1]


def measure_graph_spec():
    graph = CORPUS_DIRECTORY / "microsoft.com/graph-beta.json"
    yield "`json.loads` of Microsoft Graph beta", measure_ms(lambda: json.loads(graph.read_bytes()), 3)
    started_at = time.perf_counter()
    with start_bridge(graph, "--base-url", UNREACHABLE_URL) as bridge:
        bridge.list_tools()
        call_tool(bridge, "search_operations", query="send an email")
        yield "Graph: launch to the first search result", (time.perf_counter() - started_at) * 1000
        queries = ["list users", "create a calendar event", "delete a group", "get my photo", "list team channels"]
        queries += ["upload a file to a drive", "update a device", "get a user's messages", "add a member to a group"]
        durations = [
            measure_ms(lambda query=query: call_tool(bridge, "search_operations", query=query)) for query in queries
        ]
        yield "Graph: later searches, median", statistics.median(durations)
        yield "Graph: later searches, slowest", max(durations)


def format_cell(value):
    return value if isinstance(value, str) else f"{value:,.{int(value < 20)}f} ms"


def main():
    os.environ["OPENAPI_MCP_SEMANTIC"] = "off"
    with tempfile.TemporaryDirectory() as directory, chdir(directory), MockServer(respond_with_rows) as api:
        Path("calls.json").write_text(json.dumps(CALLS_SPEC))
        columns = [
            dict([*measure_spec_commands(scale), *measure_calls(scale, api), *measure_scripts(scale, api)])
            for scale in SCALES
        ]
        print("| | 1x input | 10x input | 100x input |\n|---|---|---|---|")
        for label in columns[0]:
            print(f"| {label} | {' | '.join(format_cell(column[label]) for column in columns)} |")
        print("\n| | Time |\n|---|---|")
        startup_commands = {
            "Importing the SDK": [sys.executable, "-c", "import mcp.server"],
            "`--help`": ["openapi-mcp", "--help"],
        }
        rows = [
            (label, measure_ms(lambda argv=argv: subprocess.run(argv, capture_output=True), 5))
            for label, argv in startup_commands.items()
        ]
        for label, value in (*rows, *measure_http_calls(api), *measure_graph_spec()):
            print(f"| {label} | {format_cell(value)} |")


if __name__ == "__main__":
    main()
