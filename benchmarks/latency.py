"""Measures bridges as black boxes on loopback (Linux only), in interleaved rounds, and reports medians."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.stdio_client import PROTOCOL_VERSION, BenchmarkError, Json, StdioClient, build_command, get_result_text

BENCHMARKS_DIRECTORY = Path(__file__).parent
LATENCY_SPEC = BENCHMARKS_DIRECTORY / "latency_spec.json"
CALL_COUNT, IN_FLIGHT, HTTP_CLIENTS = 400, 64, 16
type Metrics = dict[str, float]


@contextmanager
def run_mock_api() -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, BENCHMARKS_DIRECTORY / "latency_upstream.py"], stdout=subprocess.PIPE
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def read_cpu_ms(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def find_tool_name(tools: list[Json], operation: str) -> str:
    return next(tool["name"] for tool in tools if operation in tool["name"].lower())


def check_result(result: Json, expected: str = "item 1") -> None:
    if result.get("isError") or expected not in get_result_text(result):
        raise BenchmarkError(f"unexpected result: {str(result)[:200]}")


def measure_startup(command_template: str, base_url: str, spec: Path) -> Metrics:
    started_at = time.perf_counter()
    with StdioClient(build_command(command_template, spec=spec, base_url=base_url), timeout=180) as bridge:
        bridge.initialize()
        tools = bridge.list_tools()
        return {
            "launch to tools listed, s": time.perf_counter() - started_at,
            "peak memory, MB": bridge.read_peak_memory_mb(),
            "tool list, kB": len(json.dumps(tools, separators=(",", ":"))) / 1000,
            "(tools listed)": len(tools),
        }


def measure_stdio_calls(command_template: str, base_url: str, spec: Path) -> Metrics:
    metrics = {}
    with StdioClient(build_command(command_template, spec=spec, base_url=base_url)) as bridge:
        bridge.initialize()
        tools = bridge.list_tools()
        for operation, label, expected in (("one", "160 B", "item 1"), ("page", "18 kB", "item 99")):
            name, durations = find_tool_name(tools, operation), []
            for number in range(CALL_COUNT + 50):
                arguments = {"id": number, "expand": "owner"} if operation == "one" else {}
                started_at = time.perf_counter()
                result = bridge.call_tool(name, arguments)
                durations.append(time.perf_counter() - started_at)
                check_result(result, expected)
            metrics[f"{label} call, median ms"] = statistics.median(durations[50:]) * 1000
        call = {"name": find_tool_name(tools, "slow"), "arguments": {}}
        total_calls, initial_cpu_ms = CALL_COUNT * 3, read_cpu_ms(bridge.process.pid)
        for number in range(total_calls + IN_FLIGHT):
            if number >= IN_FLIGHT:
                check_result(bridge.receive())
            if number < total_calls:
                bridge.send("tools/call", call)
        metrics[f"{IN_FLIGHT} in flight, CPU ms per call"] = (
            read_cpu_ms(bridge.process.pid) - initial_cpu_ms
        ) / total_calls
    return metrics


def measure_scripts(command_template: str, base_url: str, spec: Path) -> Metrics:
    """Time equivalent scripts in this bridge's API or in that of FastMCP's CodeMode, which allows 50 calls."""
    metrics = {}
    with StdioClient(build_command(command_template, spec=spec, base_url=base_url)) as bridge:
        bridge.initialize()
        if any(tool["name"] == "execute" for tool in bridge.list_tools()):
            tool, item_call, page_call = "execute", 'call_tool("one", {"id": n})', 'call_tool("page", {})'
        else:
            tool, item_call, page_call = "script_read", "api.one(id=n)", "api.page()"
        for label, code, expected in (
            ("1 call", f'n = 1\nreturn (await {item_call})["name"]', "item 1"),
            ("40 sequential calls", f'return sum([(await {item_call})["id"] for n in range(40)])', "40"),
            ("40 pages of 18 kB", f'return sum([len((await {page_call})["items"]) for n in range(40)])', "4000"),
        ):
            durations = []
            for _ in range(25):
                started_at = time.perf_counter()
                result = bridge.call_tool(tool, {"code": code})
                durations.append(time.perf_counter() - started_at)
                check_result(result, expected)
            metrics[f"{label}, median ms"] = statistics.median(durations[5:]) * 1000
    return metrics


class HttpClient:
    """A Streamable HTTP client that uses one keep-alive connection."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        self._headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        self._id = 0
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client})
        self._headers["mcp-protocol-version"] = PROTOCOL_VERSION
        self._post({"method": "notifications/initialized"})

    def _post(self, message: Json) -> bytes:
        self._connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **message}).encode(), self._headers)
        response = self._connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            self._headers["mcp-session-id"] = session
        return response.read()

    def request(self, method: str, params: Json) -> Json:
        self._id += 1
        body = self._post({"id": self._id, "method": method, "params": params})
        events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
        return json.loads(events[-1] if events else body)["result"]


def connect_with_retry(port: int) -> HttpClient:
    for _ in range(300):
        try:
            return HttpClient(port)
        except ConnectionError:
            time.sleep(0.1)
    raise BenchmarkError("no HTTP response within 30 s")


def measure_http_calls(command_template: str, base_url: str, spec: Path) -> Metrics:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    argv = build_command(command_template, spec=spec, base_url=base_url, port=port)
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            clients = [connect_with_retry(port) for _ in range(HTTP_CLIENTS)]
            name = find_tool_name(clients[0].request("tools/list", {})["tools"], "one")

            def make_calls(client: HttpClient, call_count: int = 60) -> None:
                for number in range(call_count):
                    check_result(client.request("tools/call", {"name": name, "arguments": {"id": number}}))

            make_calls(clients[0])
            initial_cpu_ms = read_cpu_ms(process.pid)
            with ThreadPoolExecutor(HTTP_CLIENTS) as pool:
                list(pool.map(make_calls, clients))
            return {
                f"{HTTP_CLIENTS} clients, CPU ms per call": (read_cpu_ms(process.pid) - initial_cpu_ms)
                / (HTTP_CLIENTS * 60)
            }
        finally:
            process.kill()


BENCHMARKS: dict[str, Callable[[str, str, Path], Metrics]] = {
    "start": measure_startup,
    "stdio": measure_stdio_calls,
    "http": measure_http_calls,
    "script": measure_scripts,
}


def compare_bridges(
    kind: str, bridges: dict[str, str], spec: Path = LATENCY_SPEC, rounds: int = 3
) -> dict[str, Metrics]:
    """Run the benchmark `kind` and return each bridge's median metrics. `bridges` maps names to command templates."""
    runs: dict[str, list[Metrics]] = {name: [] for name in bridges}
    with run_mock_api() as base_url:
        for _ in range(rounds):
            for name, command_template in bridges.items():
                runs[name].append(BENCHMARKS[kind](command_template, base_url, spec.resolve()))
    return {
        name: {label: statistics.median(run[label] for run in bridge_runs) for label in bridge_runs[0]}
        for name, bridge_runs in runs.items()
    }
