"""The three task solvers. Each counts its tool calls, and the characters that a model would write and read."""

import asyncio
import json
import re
import subprocess
import textwrap
from pathlib import Path

from benchmarks.paths import NODE_MODULES, PEERS_BIN_DIRECTORY
from benchmarks.stdio_client import BenchmarkError, StdioClient, get_result_text

FASTMCP_LAUNCHER = Path(__file__).parents[1] / "fastmcp_peer.py"
MAX_WRITES_PER_SCRIPT = 35


class Solver(StdioClient):
    def __init__(self, argv, env=None):
        super().__init__(list(map(str, argv)), env, timeout=180)
        self.call_count = self.character_count = 0
        self.seen_text = ""
        self.initialize()
        self.list_tools()

    def call_and_count(self, tool, /, **arguments):
        result = self.call_tool(tool, arguments)
        text = get_result_text(result)
        self.call_count += 1
        self.character_count += len(tool) + len(json.dumps(arguments, separators=(",", ":"))) + len(text)
        self.seen_text += text
        if result.get("isError"):
            raise BenchmarkError(f"{tool}: {text[:600]}")
        return result

    def measure_task(self, task):
        """Return the solution's value, call count and character count. Earlier tasks' search results are forgotten."""
        self.call_count = self.character_count = 0
        self.seen_text = ""
        return self.solve(task), self.call_count, self.character_count

    def search_for_tool(self, tool, query, name):
        """Search until a result mentions `name`. Like a model, request three hits first, and more only if needed."""
        for limit in (3, 10, 50):
            if not re.search(rf"\b{name}\b", self.seen_text):
                self.call_and_count(tool, query=query, limit=limit)

    def has_unseen_argument(self, code):
        """Return whether `code` uses a keyword argument whose name has not appeared in any result."""
        return any(name not in self.seen_text for name in re.findall(r"[(, ](\w+)=(?!=)", code))


class ScriptSolver(Solver):
    def __init__(self, server, spec):
        headers = [
            part
            for name in get_credential_header_names(server)
            for part in ("-H", f"{name}: {server.api_client.headers[name]}")
        ]
        argv = ["openapi-mcp", "serve", spec, "--base-url", server.base_url, "--mode", "search", "--confirm", "none"]
        super().__init__([*argv, *headers], {"OPENAPI_MCP_SEMANTIC": "off"})

    def solve(self, task):
        for operation in task.operations:
            self.search_for_tool("search_operations", operation.query, operation.our_name)
        if self.has_unseen_argument(task.our_script):
            self.call_and_count(
                "describe_operation", name=",".join(operation.our_name for operation in task.operations)
            )
        result = self.call_and_count("script_write", code=task.our_script)
        while resume := re.search(r"script_write (\{.*\})", get_result_text(result)):
            result = self.call_and_count("script_write", **json.loads(resume[1]))
        return json.loads(result["content"][0]["text"])


class FastMcpSolver(Solver):
    def __init__(self, server, spec, *mode):
        if "swagger" in server.spec:  # FastMCP reads only OpenAPI 3
            converted = spec.with_name("converted.json")
            converter = ["node", NODE_MODULES / "swagger2openapi/swagger2openapi.js", "--patch", "--warnOnly"]
            subprocess.run([*converter, spec, "-o", converted], check=True)
            spec = converted
        headers = {name: server.api_client.headers[name] for name in get_credential_header_names(server)}
        super().__init__(
            [PEERS_BIN_DIRECTORY / "python", FASTMCP_LAUNCHER, spec, server.base_url, *mode],
            {"PEER_HEADERS": json.dumps(headers)},
        )


class FastMcpToolSolver(FastMcpSolver):
    """Calls FastMCP's plain tools. The tool list is not counted, so this solver has no discovery cost."""

    def solve(self, task):
        async def call_tool(name, arguments):
            result = self.call_and_count(name, **arguments)
            return result.get("structuredContent") or json.loads(get_result_text(result) or "null")

        scope = {"call_tool": call_tool, "MAX_WRITES": 10**6}
        exec(f"async def solution():\n{textwrap.indent(task.fastmcp_script, '    ')}", scope)
        return asyncio.run(scope["solution"]())


class CodeModeSolver(FastMcpSolver):
    def __init__(self, server, spec):
        super().__init__(server, spec, "code")

    def solve(self, task):
        for operation in task.operations:
            self.search_for_tool("search", operation.query, operation.fastmcp_name)
        self.call_and_count(
            "get_schema", tools=[operation.fastmcp_name for operation in task.operations]
        )  # search hits omit arguments
        while True:
            text = get_result_text(
                self.call_and_count(
                    "execute", code=task.fastmcp_script.replace("MAX_WRITES", str(MAX_WRITES_PER_SCRIPT))
                )
            )
            value = json.loads(text) if re.match(r"[\d[{]", text) else text
            if "MAX_WRITES" not in task.fastmcp_script or not value:
                return value


def get_credential_header_names(server):
    return [name for name in ("authorization", "x-csrftoken", "cookie") if name in server.api_client.headers]
