"""Serves the approval page on loopback and opens it in the browser, for a bridge on the user's own machine."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from openapi_mcp.config.variables import ENV_PREFIX, is_secret_name
from openapi_mcp.server.approval.routes import handle_approval_request
from openapi_mcp.server.approval.store import ConfirmationStore

_OPEN_BROWSER_CODE = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.stdin.read()))"
_LAUNCH_TIMEOUT_SECONDS = 2  # a browser command may not exit until its window is closed
_DESKTOP_VARIABLE_PREFIXES = ("XAUTHORITY", "XDG_", "DBUS_", "DESKTOP_", "KDE_", "GNOME_", "SESSION")


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, because the MCP transport handles the signals."""
        yield


class LocalApprovalServer:
    def __init__(self, confirmation_store: ConfirmationStore, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._confirmation_store = confirmation_store
        listener = socket.create_server(("127.0.0.1", 0))
        self._host = f"127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self._serve, interface="asgi3", lifespan="off", ws="none", log_config=None, access_log=False
        )
        self._server_task = asyncio.create_task(_EmbeddedServer(config).serve([listener]))

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        response: Response = PlainTextResponse("The Host header does not match the approval server's address.", 421)
        if request.headers.get("host") == self._host:
            response = await handle_approval_request(
                request, scope["path"].strip("/"), self._confirmation_store, authenticator=None
            )
        await response(scope, receive, send)

    async def open_page(self, page_id: str) -> bool:
        """Open the page in a browser, and return whether one was launched."""
        environ = {
            name: value
            for name, value in os.environ.items()
            if _is_browser_safe_variable(name) and self._redact(value) == value
        }
        return await asyncio.to_thread(_open_browser, f"http://{self._host}/{page_id}", environ)


def _open_browser(url: str, environ: dict[str, str]) -> bool:
    """Open `url` from a subprocess, so that the browser inherits no MCP pipes, terminal or credentials."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", _OPEN_BROWSER_CODE],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environ,
            start_new_session=True,
        )
    except OSError:
        return False
    with suppress(subprocess.TimeoutExpired):
        process.communicate(url.encode(), _LAUNCH_TIMEOUT_SECONDS)
        return process.returncode == 0
    Thread(target=process.wait, daemon=True).start()
    return True


def _is_browser_safe_variable(name: str) -> bool:
    """Return whether the browser may inherit this variable. TERM is excluded so that no text browser is tried."""
    if name.startswith(_DESKTOP_VARIABLE_PREFIXES):
        return True
    return name != "TERM" and not name.startswith(ENV_PREFIX) and not is_secret_name(name)
