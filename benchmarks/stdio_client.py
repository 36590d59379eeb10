"""An MCP stdio client that uses no SDK, so that its overhead is the same for every bridge."""

import itertools
import json
import os
import queue
import shlex
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, Self

type Json = dict[str, Any]
PROTOCOL_VERSION = "2025-11-25"


class BenchmarkError(Exception):
    """The bridge exited, timed out or returned an error."""


def build_command(template: str, **values: object) -> list[str]:
    """Split a command template and fill its {placeholders}."""
    return [word.format(**values) for word in shlex.split(template)]


class StdioClient:
    """Runs an MCP server as a child process and exchanges JSON-RPC messages with it over stdio."""

    def __init__(self, argv: list[str], env: dict[str, str] | None = None, timeout: float = 30) -> None:
        self.timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (stays open for the client's lifetime)
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=os.environ | (env or {})
        )
        self._ids = itertools.count(1)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read_stdout, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def _read_stdout(self) -> None:
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(b"")

    def _write_message(self, message: Json) -> None:
        try:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()
        except BrokenPipeError:
            raise BenchmarkError(f"exited: {self.read_stderr()[-300:]}") from None

    def read_stderr(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()

    def send(self, method: str, params: Json) -> None:
        self._write_message({"id": next(self._ids), "method": method, "params": params})

    def receive(self) -> Json:
        """Return the next result, skipping notifications."""
        while True:
            try:
                line = self._lines.get(timeout=self.timeout)
            except queue.Empty:
                raise BenchmarkError(f"no response within {self.timeout} s") from None
            if not line:
                raise BenchmarkError(f"exited: {self.read_stderr()[-300:]}")
            message = json.loads(line)
            if "error" in message:
                raise BenchmarkError(f"JSON-RPC error: {message['error']}")
            if "result" in message:
                return message["result"]

    def request(self, method: str, params: Json) -> Json:
        self.send(method, params)
        return self.receive()

    def initialize(self) -> Json:
        client_info = {"name": "benchmark", "version": "1"}
        result = self.request(
            "initialize", {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client_info}
        )
        self._write_message({"method": "notifications/initialized"})
        return result

    def list_tools(self) -> list[Json]:
        page = self.request("tools/list", {})
        tools = page["tools"]
        while page.get("nextCursor"):
            page = self.request("tools/list", {"cursor": page["nextCursor"]})
            tools += page["tools"]
        return tools

    def call_tool(self, name: str, arguments: Json) -> Json:
        return self.request("tools/call", {"name": name, "arguments": arguments})

    def read_peak_memory_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024


def get_result_text(result: Json) -> str:
    return "\n".join(block.get("text", "") for block in result.get("content", []))
