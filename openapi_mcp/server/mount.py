"""Adds an MCP endpoint to an ASGI app, whose operations are then called in process."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, overload
from urllib.parse import urljoin

import httpx
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from openapi_mcp.bridge.api import Bridge, SpecSource
from openapi_mcp.bridge.options import RuntimeOptions
from openapi_mcp.executor.http.options import HttpOptions
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.urls import is_url
from openapi_mcp.server.approval.store import APPROVAL_ROUTE
from openapi_mcp.server.asgi_app import HttpApp, get_route_path
from openapi_mcp.server.logs import log
from openapi_mcp.server.mcp_server import BridgeServer

_CALLER_SCOPE_KEY = "openapi_mcp.caller_scope"


@overload
def mount[App: Starlette](
    app: App, path: str = ..., *, spec: SpecSource | None = ..., forward: Iterable[str] = ..., **settings: Any
) -> App: ...
@overload
def mount(
    app: ASGIApp, path: str = ..., *, spec: SpecSource, forward: Iterable[str] = ..., **settings: Any
) -> ASGIApp: ...
def mount(
    app: ASGIApp, path: str = "/mcp", *, spec: SpecSource | None = None, forward: Iterable[str] = (), **settings: Any
) -> ASGIApp:
    """Add an MCP endpoint at `path`, and return the app to serve.

    A Starlette or FastAPI app is modified in place. Any other ASGI app is wrapped.

    Each call forwards the caller's `Authorization` header, the headers of the spec's security schemes and the headers
    in `forward`, so the app's own authorization applies.
    """
    if spec is None and not hasattr(app, "openapi"):
        raise ConfigError("mount: `spec` is required, because the app has no `openapi()` method.")
    options = {"root_app": app, "path": path, "spec": spec, "forward": tuple(forward), "settings": settings}
    if not isinstance(app, Starlette):
        return _McpMiddleware(app, **options)  # type: ignore[arg-type]
    app.user_middleware.append(Middleware(_McpMiddleware, **options))  # type: ignore[arg-type]
    return app


class _RunningApp(NamedTuple):
    app: HttpApp
    task: asyncio.Task[None]  # keeps the app's session managers running


class _McpMiddleware:
    """Serves the MCP endpoint. It is the innermost middleware, so the app's middleware also protects the tool list."""

    def __init__(
        self,
        app: ASGIApp,
        root_app: Any,
        path: str,
        spec: SpecSource | None,
        forward: tuple[str, ...],
        settings: dict[str, Any],
    ) -> None:
        self._app = app
        self._path = path.rstrip("/")
        self._lifespan_state: dict[str, Any] = {}
        if spec is None:
            spec = root_app.openapi()
            # The app's own routes have no base path, regardless of the spec's `servers`.
            settings = {"base_url": "http://localhost"} | settings
        http_options = HttpOptions(
            _InProcessTransport(root_app, self._lifespan_state),
            forward=frozenset(name.lower() for name in ("authorization", *forward)),
            bridge_hooks=(_attach_caller_scope,),
        )
        options = RuntimeOptions(http=http_options, forwards_scheme_headers=True, is_shared=True)
        self._bridge = _create_in_process_bridge(spec, settings, options)
        self._mcp_server = BridgeServer(self._bridge)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, self._wrap_lifespan_send(scope, send))
        if scope["type"] != "http" or get_route_path(scope).partition(APPROVAL_ROUTE)[0] != self._path:
            return await self._app(scope, receive, send)
        # The MCP app starts on the first request in each event loop, instead of at ASGI lifespan startup. Some ASGI
        # servers send no lifespan events, a mounted sub-app gets none, and a test client may use a loop per request.
        app, task = self._bridge.loop_resources.get_or_create(self, self._start_app)
        while not app.ready:
            if task.done():
                task.result()  # re-raises the startup error
            await asyncio.sleep(0)
        return await app(scope, receive, send)

    def _start_app(self) -> _RunningApp:
        app = HttpApp(self._mcp_server, self._path)

        async def run_until_cancelled() -> None:
            async with self._bridge, app.run():
                await asyncio.Future()

        return _RunningApp(app, asyncio.create_task(run_until_cancelled()))

    def _wrap_lifespan_send(self, scope: Scope, send: Send) -> Send:
        async def intercept_message(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                self._lifespan_state.update(scope.get("state", {}))
            elif message["type"].startswith("lifespan.shutdown") and (
                running := self._bridge.loop_resources.find(self)
            ):
                running.task.cancel()
                with suppress(asyncio.CancelledError):
                    await running.task
            await send(message)

        return intercept_message


def _attach_caller_scope(request: httpx.Request, caller: Caller) -> None:
    request.extensions[_CALLER_SCOPE_KEY] = caller.asgi_scope
    if "host" in caller.headers:
        request.headers["host"] = caller.headers["host"]


def _create_in_process_bridge(document: SpecSource, settings: dict[str, Any], options: RuntimeOptions) -> Bridge:
    """Return a bridge for `document`. A relative server URL in the spec is resolved against http://localhost."""
    bridge = Bridge.from_document(document, settings, options)
    api = next(iter(bridge.catalog.apis.values()))
    if api.config.base_url or is_url(api.spec.overview.server):
        return bridge
    settings = settings | {"base_url": urljoin("http://localhost", api.spec.overview.server)}
    return Bridge.from_document(document, settings, options)


class _InProcessTransport(httpx.AsyncBaseTransport):
    """Calls the ASGI app with the caller's address and scheme, so that remote callers do not appear as localhost."""

    def __init__(self, app: ASGIApp, lifespan_state: dict[str, Any]) -> None:
        self._app = app
        self._lifespan_state = lifespan_state

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        caller_scope = request.extensions.get(_CALLER_SCOPE_KEY) or {}
        scope_overrides = {
            "client": caller_scope.get("client"),
            "scheme": caller_scope.get("scheme", "http"),
            "state": dict(self._lifespan_state),
        }

        async def call_app(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await self._app({**scope, **scope_overrides}, receive, send)
            except Exception:  # log it as an ASGI server would; ASGITransport turns it into a 500
                log.exception("%s %s failed", request.method, request.url.path)
                raise

        return await httpx.ASGITransport(call_app, raise_app_exceptions=False).handle_async_request(request)
