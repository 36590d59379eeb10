"""Starts the demo API on a loopback port, with a random API key."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import uvicorn

from openapi_mcp.config.variables import ENV_PREFIX
from openapi_mcp.demo.api import DemoApi

_PACKAGE_DIRECTORY = Path(__file__).parent
CONFIG_FILE = _PACKAGE_DIRECTORY / "config.yaml"
_SHUTDOWN_TIMEOUT_SECONDS = 5


def _find_spec_file() -> Path:
    """Return the path of demo.yaml: next to this file in a wheel, or under specs/ in a source checkout."""
    packaged_spec = _PACKAGE_DIRECTORY / "demo.yaml"
    if packaged_spec.exists():
        return packaged_spec
    return _PACKAGE_DIRECTORY.parents[1] / "specs" / "demo.yaml"


def _get_inherited_environment() -> dict[str, str]:
    """Return the environment without OPENAPI_MCP_* settings, which are for other APIs. Access tokens are kept."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX) or "ACCESS_TOKEN" in name
    }


@contextmanager
def run_demo_api(on_request: Callable[[str], None] = lambda _: None) -> Iterator[dict[str, str]]:
    """Run the demo API in a thread, and yield the environment for `CONFIG_FILE`. See `DemoApi` for `on_request`."""
    api_key = secrets.token_urlsafe(24)
    app = DemoApi(api_key, on_request).app
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        environ = _get_inherited_environment() | {
            "DEMO_SPEC": str(_find_spec_file()),
            "DEMO_URL": f"http://127.0.0.1:{port}",
            "DEMO_KEY": api_key,
            "no_proxy": "127.0.0.1",
        }
        thread = Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
        thread.start()
        try:
            yield environ
        finally:
            server.should_exit = True
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
