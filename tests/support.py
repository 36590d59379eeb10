"""Shared test helpers: spec builders, a recording mock API server, MCP clients and CLI runners."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import anyio
import httpx2
import yaml
from click.testing import CliRunner
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from openapi_mcp import Bridge
from openapi_mcp.cli.main import cli
from openapi_mcp.server.mcp_server import BridgeServer

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "openapi_mcp"]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SECRET = "s3cr3t/made+up-0123456789"


def make_spec(operations, version="3.0.3", schemas=None, **root_fields):
    """Build a spec from `operations`, keyed by "GET /path".

    The first operation's `operationId` defaults to `first_operation`.
    """
    paths = {}
    for index, (route, operation) in enumerate(operations.items()):
        method, path = route.split(" ", 1)
        defaults = {"responses": {"200": {"description": "ok"}}} | ({} if index else {"operationId": "first_operation"})
        paths.setdefault(path, {})[method.lower()] = defaults | operation
    root = {"swagger" if version == "2.0" else "openapi": version, "info": {"title": "Shop", "version": "1"}}
    return root | {"paths": paths} | ({"components": {"schemas": schemas}} if schemas else {}) | root_fields


def make_parameter(name, location="query", schema=STRING, **extra_fields):
    return {
        "name": name,
        "in": location,
        "schema": schema,
        **({"required": True} if location == "path" else {}),
        **extra_fields,
    }


def make_operation(*parameters, **extra_fields):
    return {"parameters": list(parameters), **extra_fields}


def make_request_body(schema, media_type="application/json", required=True, **media):
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema, **media}}}}


def make_responses(schema, media_type="application/json"):
    return {"responses": {"200": {"description": "ok", "content": {media_type: {"schema": schema}}}}}


def make_object(*required, **properties):
    """Build an object schema. Positional arguments name the required properties."""
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def make_array(items):
    return {"type": "array", "items": items}


def make_ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def add_security(document, security=None, **schemes):
    """Return `document` with `schemes` declared. By default, any one of them satisfies its `security`."""
    components = document.get("components", {}) | {"securitySchemes": schemes}
    return document | {"components": components, "security": security or [{name: []} for name in schemes]}


def write_file(name, value):
    """Write `value` to the file `name`, as YAML unless it is a string, and return the absolute path."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else yaml.safe_dump(value, sort_keys=False), "utf-8")
    return path


def make_offline_bridge(document, **settings):
    """Create a Bridge whose base URL is an unused loopback port, for tests that send no request."""
    return Bridge.from_spec(document, **({"base_url": "http://127.0.0.1:9"} | settings))


def run_cli(*arguments, **options):
    """Run the CLI in this process and return click's result."""
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=20):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.02)
    return value


@dataclass
class RecordedRequest:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class MockExchange(BaseHTTPRequestHandler):
    """One request to a MockServer. The server's `handler` receives it and decides how to respond."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._handle_request

    def log_message(self, *_):
        pass

    def _handle_request(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        content = self.rfile.read(int(headers.get("content-length", 0)))
        self.recorded_request = RecordedRequest(self.command, self.requestline.split(" ")[1], headers, content)
        self.server.requests.append(self.recorded_request)
        self.server.handler(self)

    def respond(self, value=b"{}", status=200, **headers):
        """Send `value`, as JSON unless it is bytes. In `headers`, `_` stands for `-`, and None omits the header."""
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        headers = {"content_type": "application/json", "content_length": len(data)} | headers
        lines = "".join(f"{name.replace('_', '-')}: {text}\r\n" for name, text in headers.items() if text is not None)
        self.wfile.write(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + data * (self.command != "HEAD"))

    def wait_for_disconnect(self):
        """Send no response, and block until the client closes the connection."""
        try:
            self.rfile.read(1)
        finally:
            self.server.client_disconnected.set()
            self.close_connection = True

    def drop_connection(self):
        self.close_connection = True


class MockServer(ThreadingHTTPServer):
    """A loopback HTTP server that records each request in `requests` and passes it to `handler`."""

    request_queue_size = 512

    def __init__(self, handler=lambda exchange: exchange.respond(), tls=None):
        super().__init__(("127.0.0.1", 0), MockExchange)
        self.handler, self.requests, self.client_disconnected = handler, [], threading.Event()
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def set_response(self, *arguments, **options):
        self.handler = lambda exchange: exchange.respond(*arguments, **options)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Suppress the traceback, because tests disconnect clients on purpose."""


class MockUser:
    """An elicitation callback that answers every confirmation request with `action` and records the prompts."""

    def __init__(self, action="accept"):
        self.action, self.prompts = action, []

    async def __call__(self, context, params):
        self.prompts.append(params.message)
        return types.ElicitResult(action=self.action, content={"confirm": True} if self.action == "accept" else None)


def install_fake_browser(monkeypatch=None):
    """Create a fake browser script, and return the environment variables that select it.

    The script records its URL, stdin and environment in browser.urls, browser.input and browser.env.
    """
    script = Path("browser").absolute()
    script.write_text(f'#!/bin/sh\ncat >{script}.input\nenv >{script}.env\necho noise\necho "$1" >>{script}.urls\n')
    script.chmod(0o755)
    if monkeypatch:
        monkeypatch.setenv("BROWSER", str(script))
    return {"BROWSER": str(script)}


async def wait_for_opened_url(count=1):
    """Wait until the fake browser has opened `count` URLs, and return the URL at that position."""
    urls = Path("browser.urls")
    with anyio.fail_after(30):
        while not urls.exists() or len(urls.read_text().splitlines()) < count:
            await anyio.sleep(0.02)
    return urls.read_text().splitlines()[count - 1]


def connect_in_memory(bridge, **options):
    return Client(BridgeServer(bridge), **options)


@asynccontextmanager
async def connect_over_http(url, token=None, headers=None, **options):
    headers = (headers or {}) | ({"authorization": f"Bearer {token}"} if token else {})
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def get_result_text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


@dataclass
class ServerProcess:
    process: subprocess.Popen
    log: Path
    url: str = ""

    @property
    def origin(self):
        return self.url.rpartition("/")[0]

    def read_log_lines(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@contextmanager
def run_server(*arguments, command="serve", transport="http", port=0, env=None):
    """Run the CLI as a subprocess that listens on loopback, and yield its ServerProcess."""
    log = Path(f"bridge-{time.monotonic_ns()}.log").absolute()
    argv = [*COMMAND, command, *map(str, arguments), "--transport", transport, "--port", str(port)]
    with log.open("w") as log_file, subprocess.Popen(argv, stderr=log_file, env=os.environ | (env or {})) as process:
        try:
            match = wait_until(lambda: re.search(r'at (http://[^"]+)', log.read_text()) or process.poll() is not None)
            assert match is not True, log.read_text()
            yield ServerProcess(process, log, match[1])
        finally:
            process.terminate()
            try:
                process.wait(15)
            finally:
                process.kill()


def make_mcp_request(method, token=None, elicitation=False, **params):
    """Return the `json` and `headers` of a request of MCP revision 2026-07-28, for a plain HTTP client."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}} if elicitation else {},
    }
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": method,
    }
    headers |= {"mcp-name": params["name"]} if "name" in params else {}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    return {
        "json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}},
        "headers": headers,
    }
