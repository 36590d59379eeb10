"""Runs the `openapi-mcp` command and returns what it outputs or stores.

record.py runs these functions with a release, and the tests run them with this checkout. They use only the command
line, HTTP and files, so no internal name appears in them.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx

from tests.server.signin.support import STATE_KEY, MockHost, MockIdentityProvider
from tests.support import MockServer, find_free_port, make_mcp_request, wait_until, write_file

GOLDEN_DIRECTORY = Path(__file__).parent
CALLER_TOKEN = "made-up-token-of-ada"
LONG_RESPONSE = [{"id": index, "name": f"row {index}"} for index in range(100)]
CHECK_ARGUMENTS = ("check", "-c", "findings.config.yaml", "--fail-on", "info", "--format", "json")
JSON_COMMANDS = {
    "tools": ("tools", "-c", "features.config.yaml", "--json"),
    "config_schema": ("schema",),
    "check": CHECK_ARGUMENTS,
    "diff": ("diff", "minimal.yaml", "features.yaml", "--format", "json"),
}
_TEXT_KEYS = ("description", "title", "message", "fix")


def copy_inputs():
    shutil.copytree(GOLDEN_DIRECTORY / "inputs", ".", dirs_exist_ok=True)


def strip_english_text(value, key=""):
    """Return `value` with its English text and token counts replaced by their type names."""
    if isinstance(value, dict):
        return {
            name: strip_english_text(member, "tokens" if key == "tokens" else name) for name, member in value.items()
        }
    if isinstance(value, list):
        return [strip_english_text(item) for item in value]
    is_text = isinstance(value, str) and key in _TEXT_KEYS
    return type(value).__name__ if is_text or key in ("tokens", "listed_tokens") else value


def strip_token_counts(lock_text):
    return re.sub(r'tokens": \d+', 'tokens": 0', lock_text)


def load_released(name):
    return json.loads((GOLDEN_DIRECTORY / "released" / f"{name}.json").read_bytes())


def run_command(command, *arguments, env=None):
    return subprocess.run(
        [*command, *arguments], capture_output=True, text=True, env=os.environ | (env or {}), check=False
    )


def build_clock_environment(timestamp):
    """Return environment variables that make `time.time()` in a subprocess start at `timestamp`."""
    code = f"import time\ntime.time = lambda real=time.time: real() + {timestamp - time.time()}\n"
    return {"PYTHONPATH": str(write_file("clock/sitecustomize.py", code).parent)}


@contextmanager
def start_server(command, config, port, env=None, flags=()):
    """Serve `config` over HTTP on `port`, and yield the path of the log."""
    log = Path("server.log")
    argv = [*command, "serve", "-c", str(write_file("server.yaml", config)), "--transport", "http", "--port", str(port)]
    argv += flags
    with log.open("w") as stream, subprocess.Popen(argv, stderr=stream, env=os.environ | (env or {})) as process:
        try:
            wait_until(lambda: f"127.0.0.1:{port}" in log.read_text() or process.poll() is not None, 60)
            assert process.poll() is None, log.read_text()
            yield log
        finally:
            process.terminate()


def collect_audit_lines(command):
    """Return one audit line for each outcome, with the values that vary replaced by their type names."""
    port = find_free_port()

    def build_request(name):
        return make_mcp_request("tools/call", CALLER_TOKEN, elicitation=True, name=name, arguments={})

    def call_tool(name):
        httpx.post(f"http://127.0.0.1:{port}/mcp", timeout=60, **build_request(name))

    def read_lines():
        return [line for line in map(json.loads, log.read_text().splitlines()) if "outcome" in line]

    with MockServer() as api:
        server = {"tokens": {"ada": CALLER_TOKEN}, "log_arguments": True}
        config = {"version": 1, "apis": {"a": {"spec": "minimal.yaml", "base_url": api.url}}, "server": server}
        with start_server(command, config, port) as log:
            for name in ("get", "delete", "unknown"):
                call_tool(name)
            api.set_response(status=404)
            call_tool("get")
            api.handler = lambda exchange: exchange.wait_for_disconnect()
            with closing(HTTPConnection("127.0.0.1", port)) as connection:  # closing it cancels the call
                request = build_request("get")
                headers = request["headers"] | {"content-type": "application/json"}
                connection.request("POST", "/mcp", json.dumps(request["json"]), headers)
                wait_until(lambda: len(api.requests) == 3)
            wait_until(lambda: len(read_lines()) == 5)
    stable_keys = ("caller", "tool", "outcome", "status", "arguments", "level", "logger")
    return [
        {key: value if key in stable_keys else type(value).__name__ for key, value in line.items()}
        for line in read_lines()
    ]


def write_login_config(token_url, base_url):
    oauth = {"client_id": "bridge", "token_url": token_url, "refresh_token": "made-up-first", "scopes": ["read"]}
    api = {"spec": "minimal.yaml", "base_url": base_url, "auth": {"oauth": oauth}}
    return str(write_file("login.yaml", {"version": 1, "apis": {"a": api}}))


def save_login(command):
    """Make a call that refreshes an OAuth token, which saves the login. Return the token URL."""
    with MockServer() as provider:
        provider.set_response({"access_token": "made-up-access", "refresh_token": "made-up-second", "expires_in": 3600})
        token_url = f"{provider.url}/token"
        result = run_command(command, "call", "-c", write_login_config(token_url, provider.url), "--tool", "get")
    assert result.returncode == 0, result.stderr
    return token_url


def read_saved_secrets():
    """Return the saved secrets by file name."""
    return {path.name: json.loads(path.read_text()) for path in sorted(Path.home().rglob("secrets/*.json"))}


def build_sign_in_config(public_url, issuer, base_url):
    server = {
        "public_url": public_url,
        "sign_in": {"issuer": issuer, "client_id": "bridge", "client_secret": "made-up-secret"},
        "store": "sqlite:state.db",
        "state_key": STATE_KEY,
    }
    api = {"spec": "minimal.yaml", "base_url": base_url, "auth": {"sign_in": True}}
    return {"version": 1, "apis": {"a": api}, "server": server, "max_result_chars": 2000}


def dump_store():
    with closing(sqlite3.connect("state.db")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return [*database.iterdump(), f"PRAGMA user_version = {version};"]


def record_sign_in(command):
    """Sign in, store a long result and leave one code unredeemed. Return the store and what the client holds."""
    port = find_free_port()
    public_url = f"http://127.0.0.1:{port}/mcp"
    with MockIdentityProvider() as provider, MockServer() as api:
        api.set_response(LONG_RESPONSE)
        with start_server(command, build_sign_in_config(public_url, provider.url, api.url), port):
            host = MockHost(public_url).sign_in()
            result_text = host.call_tool_for_text()
            code = host.get_authorization_code()
    return {
        "time": time.time(),
        "public_url": public_url,
        "issuer": provider.url,
        "client_id": host.client_id,
        "tokens": host.tokens,
        "code": code,
        "upstream_authorization": api.requests[0].headers["authorization"],
        "result_note": result_text.splitlines()[-1],
        "store": dump_store(),
    }
