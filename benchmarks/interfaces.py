"""Times the features of calls and scripts through stdio, HTTP, Python and the CLI, on a small and a large input."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.stdio_client import StdioClient
from openapi_mcp import Bridge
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
    write_file,
)

ROW_COUNTS = (10, 10_000)
SCRIPT_ROW_COUNTS = (10, 1000)
PAGE_SIZE = 10
ID_PARAMETER = make_parameter("id", "path", INTEGER)
ROWS = make_array(make_object(id=STRING, name=STRING, price={"type": "number"}))
SPEC = make_spec(
    {
        "GET /orders/{id}": make_operation(ID_PARAMETER, operationId="get_order", **make_responses(make_ref("Order"))),
        "PUT /orders/{id}": make_operation(
            ID_PARAMETER, operationId="put_order", **make_request_body(make_ref("Order"))
        ),
        "DELETE /orders/{id}": make_operation(ID_PARAMETER, operationId="delete_order"),
        "POST /orders/search": make_request_body(make_object(count=INTEGER))
        | make_responses(ROWS)
        | {"operationId": "search_orders"},
        "POST /imports": make_request_body(make_object(rows=ROWS)) | {"operationId": "create_import"},
        "POST /batches": make_request_body(make_object(count=INTEGER)) | {"operationId": "create_batch"},
        "GET /rows": make_operation(
            make_parameter("count", schema=INTEGER), make_parameter("page", schema=INTEGER), operationId="list_rows"
        ),
    },
    schemas={"Order": make_object(title=STRING, rows=ROWS)},
)
ACCEPTED_CONFIRMATION = {"confirm": {"action": "accept", "content": {"confirm": True}}}


class Call(NamedTuple):
    tool: str
    arguments: dict


def build_rows(count, first_id=0):
    return [{"id": f"r{first_id + index}", "name": "x" * 60, "price": 1.5} for index in range(count)]


class OrderApi:
    """Serves the order with ID N with N rows. Bodies are cached, so that the API's own time stays small."""

    def __init__(self):
        self._bodies = {}

    def __call__(self, exchange):
        request = exchange.recorded_request
        exchange.server.requests.clear()
        key = (request.method, request.target, len(request.body))
        if key not in self._bodies:
            value, status = self._build_response(request)
            self._bodies[key] = json.dumps(value).encode(), status
        exchange.respond(*self._bodies[key])

    def _build_response(self, request):
        if request.path == "/orders/search":
            return build_rows(request.json["count"]), 200
        if request.path == "/batches":
            return {"results": [{"id": index, "status": 201} for index in range(request.json["count"])]}, 207
        if request.path == "/rows":
            count, start = int(request.query["count"]), (int(request.query.get("page", 1)) - 1) * PAGE_SIZE
            return build_rows(min(PAGE_SIZE, count - start), start), 200
        if request.method == "GET":
            return {"title": "New", "rows": build_rows(int(request.path.rpartition("/")[2]))}, 200
        return {"title": "New"}, 200


def iter_cases():
    """Yield the label and the call of each case."""
    for count in ROW_COUNTS:
        Path(f"files/{count}.json").write_text(json.dumps(build_rows(count)))
        integer_rows = [row | {"id": index} for index, row in enumerate(build_rows(count))]
        calls = {
            "Read a record": Call("get_order", {"id": count}),
            "Update it: conflict check, omitted fields": Call("put_order", {"id": count, "title": "New"}),
            "Delete it, with confirmation": Call("delete_order", {"id": count}),
            "Read by POST": Call("search_orders", {"count": count}),
            "Write with a 207 response": Call("create_batch", {"count": count}),
            "Write with coerced arguments": Call("create_import", {"rows": integer_rows}),
            "Write with `_from_files`": Call("create_import", {"_from_files": {"rows": f"{count}.json"}}),
        }
        yield from ((f"{label} | {count:,}", call) for label, call in calls.items())
    for count in SCRIPT_ROW_COUNTS:
        update_code = f"for _ in range({count}):\n    await api.put_order(id=1, title='New')"
        calls = {
            "Script: `list_all`": {"code": f"len(await list_all('list_rows', count={count}, page=1))"},
            "Script: update each row": {"code": update_code},
            "Script: the same as a dry run": {"code": update_code, "dry_run": True},
        }
        yield from ((f"{label} | {count:,}", Call("script_write", arguments)) for label, arguments in calls.items())


def call_over_mcp(send_params, call):
    """Make `call` with revision 2026-07-28, and accept its confirmation request if it has one."""
    params = {"name": call.tool, "arguments": call.arguments}
    result = send_params(make_mcp_request("tools/call", elicitation=True, **params))
    if result["resultType"] == "input_required":
        params |= {"requestState": result["requestState"], "inputResponses": ACCEPTED_CONFIRMATION}
        result = send_params(make_mcp_request("tools/call", elicitation=True, **params))
    assert result["isError"] is False, result


@contextmanager
def connect_stdio():
    with StdioClient(["openapi-mcp", "serve"], timeout=120) as client:
        yield lambda call: call_over_mcp(lambda request: client.request("tools/call", request["json"]["params"]), call)


@contextmanager
def connect_http():
    with run_server() as server, httpx.Client(timeout=120) as client:
        yield lambda call: call_over_mcp(lambda request: client.post(server.url, **request).json()["result"], call)


@contextmanager
def connect_python():
    bridge = Bridge.from_config("openapi-mcp.yaml")

    async def accept_prompt(_):
        return True

    def make_call(call):
        if call.tool == "script_write":
            result = runner.run(bridge.script(**call.arguments, confirm=accept_prompt))
        else:
            result = runner.run(bridge.call(*call, confirm=accept_prompt))
        assert not result.is_error, result

    with asyncio.Runner() as runner:
        yield make_call
        runner.run(bridge.__aexit__())


@contextmanager
def connect_cli():
    def run_command(call):
        if call.tool == "script_write":
            Path("script.py").write_text(call.arguments["code"])
            argv = ["script", "--file", "script.py", *["--dry-run"] * ("dry_run" in call.arguments)]
        else:
            argv = ["call", "--tool", call.tool, "--args", "-"]
        stdin = json.dumps(call.arguments).encode()
        process = subprocess.run(["openapi-mcp", *argv, "--yes"], input=stdin, capture_output=True)
        assert process.returncode == 0, process.stderr

    yield run_command


INTERFACES = {"stdio": connect_stdio, "HTTP": connect_http, "Python": connect_python, "CLI": connect_cli}


def measure_interfaces(functions, call, round_count):
    """Return the median milliseconds of each function, over alternating rounds that follow one warm-up round."""
    durations = [[] for _ in functions]
    for _ in range(round_count + 1):
        for function, function_durations in zip(functions, durations, strict=True):
            started_at = time.perf_counter()
            function(call)
            function_durations.append((time.perf_counter() - started_at) * 1000)
    return [statistics.median(function_durations[1:]) for function_durations in durations]


def main():
    round_count = int(sys.argv[1]) if sys.argv[1:] else 5
    with tempfile.TemporaryDirectory() as directory, chdir(directory), MockServer(OrderApi()) as api:
        Path("files").mkdir()
        write_file("spec.json", SPEC)
        apis = {"orders": {"spec": "spec.json", "base_url": api.url}}
        limits = {"unconfirmed_updates": max(SCRIPT_ROW_COUNTS)}
        config = {"version": 1, "apis": apis, "scripts": "on", "files": "files", "script_limits": limits}
        write_file("openapi-mcp.yaml", config)
        with ExitStack() as stack:
            functions = [stack.enter_context(connect()) for connect in INTERFACES.values()]
            print(f"| | Rows | {' | '.join(INTERFACES)} |\n{'|---' * (len(INTERFACES) + 2)}|")
            for label, call in iter_cases():
                cells = (f"{ms:,.{int(ms < 20)}f}" for ms in measure_interfaces(functions, call, round_count))
                print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
