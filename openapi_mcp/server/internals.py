"""Isolates every use of a private or undocumented name of mcp, uvicorn and sse-starlette.

pyproject.toml bounds their versions, and tests/server/test_internals.py fails when one of these names changes.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, override

from mcp import types
from mcp.server import Server
from mcp.server._malformed import check_request_id, error_reply
from mcp.server._streamable_http_modern import _SingleExchangeDispatchContext, _to_jsonrpc_response
from mcp.server.connection import Connection
from mcp.server.context import ServerMiddleware
from mcp.server.runner import ServerRunner, _has_modern_envelope, _serve_modern_stream, serve_connection
from mcp.shared._stream_protocols import ReadStream, WriteStream
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp.shared.transport_context import TransportContext

if TYPE_CHECKING:
    import uvicorn
    from starlette.requests import Request

__all__ = [
    "SDK_SESSION_ID_PATTERN",
    "check_request_id",
    "close_listeners",
    "create_http_protocol",
    "disable_sse_auto_drain",
    "end_sse_streams",
    "error_reply",
    "get_tracing_middleware",
    "serve_single_request",
    "serve_streams",
]

SDK_SESSION_ID_PATTERN = "[0-9a-f]{32}"


class _EagerDispatcher(JSONRPCDispatcher[Any]):
    """Starts each handler at once as a plain asyncio task, which costs less than a task in an anyio task group."""

    def __init__(self, reader: ReadStream[SessionMessage | Exception], writer: WriteStream[SessionMessage]) -> None:
        super().__init__(reader, writer, inline_methods=frozenset({"initialize"}))
        self._handler_tasks: set[asyncio.Task[Any]] = set()

    @override
    def _spawn(self, fn: Callable[..., Any], *args: object, sender_ctx: object) -> None:
        task = asyncio.Task(fn(*args), loop=asyncio.get_running_loop(), eager_start=True)
        self._handler_tasks.add(task)
        task.add_done_callback(self._handler_tasks.discard)

    async def cancel_handlers(self) -> None:
        """Cancel the handlers that are still running, and wait until each has sent its error response."""
        for task in self._handler_tasks:
            if not task.cancelling():  # a second `cancel` would interrupt cleanup, even in a shielded anyio scope
                task.cancel()
        await asyncio.gather(*self._handler_tasks, return_exceptions=True)


async def serve_streams(
    server: Server[Any],
    reader: ReadStream[SessionMessage | Exception],
    writer: WriteStream[SessionMessage],
    first_message: SessionMessage | Exception,
) -> None:
    """Serve one connection like `Server.run`, with less CPU time a call. `reader` must yield `first_message` first.

    `Server.run` relays every message through a queue, only to choose the protocol revision from the first request.
    """
    request = first_message.message if isinstance(first_message, SessionMessage) else None
    options = server.create_initialization_options()
    if isinstance(request, types.JSONRPCRequest) and request.method == "initialize":
        dispatcher = _EagerDispatcher(reader, writer)
        connection = Connection.for_loop(dispatcher)
        async with server.lifespan(server) as state:
            try:
                await serve_connection(
                    server, dispatcher, connection=connection, lifespan_state=state, init_options=options
                )
            finally:
                await dispatcher.cancel_handlers()
    elif isinstance(request, types.JSONRPCRequest) and _has_modern_envelope(request.params):
        async with server.lifespan(server) as state:
            await _serve_modern_stream(server, reader, writer, lifespan_state=state, raise_exceptions=False)
    else:
        await server.run(reader, writer, options)


async def serve_single_request(
    server: Server[Any], message: types.JSONRPCRequest, protocol_version: str, request: Request
) -> types.JSONRPCResponse | types.JSONRPCError:
    """Return the response to `message`, which the HTTP `request` carried. The handler can send no other message."""
    context = _SingleExchangeDispatchContext(
        TransportContext(kind="streamable-http", can_send_request=False),
        message.id,
        ServerMessageMetadata(request_context=request),
    )
    runner = ServerRunner(server, Connection.from_envelope(protocol_version, None, None), None)
    return await _to_jsonrpc_response(message.id, runner.on_request(context, message.method, message.params))


def get_tracing_middleware(server: Server[Any]) -> ServerMiddleware[Any]:
    """Return the OpenTelemetry middleware of a new `server`, which is the only one that the SDK installs."""
    (middleware,) = server.middleware
    return middleware


def close_listeners(server: uvicorn.Server) -> None:
    """Stop accepting connections, without closing the open ones."""
    for listener in server.servers:
        listener.close()


def create_http_protocol(server: uvicorn.Server) -> Any:
    """Return an asyncio protocol for a connection accepted outside `server`, which `server.shutdown` will await."""
    protocol_class: Any = server.config.http_protocol_class
    return protocol_class(config=server.config, server_state=server.server_state, app_state={})


def disable_sse_auto_drain() -> None:
    """Keep SSE responses open after a stop signal, until `end_sse_streams` is called."""
    from sse_starlette.sse import AppStatus

    AppStatus.enable_automatic_graceful_drain = False
    AppStatus.should_exit = False


def end_sse_streams() -> None:
    from sse_starlette.sse import AppStatus

    AppStatus.should_exit = True
