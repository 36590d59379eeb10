"""Cancels a tool call when its HTTP client disconnects, which the SDK does only from revision 2026-07-28.

The server has no event store, so a client cannot resume a response, and the call's result would be lost.
"""

import asyncio

import anyio
from starlette.types import Receive

DISCONNECT_MONITOR_SCOPE_KEY = "openapi_mcp.disconnect_monitor"  # the ASGI scope key of the DisconnectMonitor
_LISTEN_DELAY_SECONDS = 0.01  # a call that finishes sooner costs a timer and no task


class DisconnectMonitor:
    """Links one HTTP request to the tool call that it carries, which the SDK runs in another task.

    `receive` is None for an SSE response, which reads that channel itself and ends the request on a disconnect.
    """

    def __init__(self, receive: Receive | None) -> None:
        self._receive = receive
        self._is_closed = False
        self._cancel_scope: anyio.CancelScope | None = None
        self._listener: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def attach_call(self, cancel_scope: anyio.CancelScope) -> None:
        """Cancel `cancel_scope` if the client disconnects. The request body must already have been read."""
        self._cancel_scope = cancel_scope
        if self._is_closed:
            cancel_scope.cancel()
        elif self._receive:
            loop = asyncio.get_running_loop()
            self._listener = loop.call_later(_LISTEN_DELAY_SECONDS, self._start_listener, self._receive)

    def detach_call(self) -> None:
        if self._listener:
            self._listener.cancel()
        self._cancel_scope = self._listener = None

    def close(self) -> None:
        """Record that no response can be delivered any more, and cancel the call if it is still running."""
        self._is_closed = True
        if self._cancel_scope:
            self._cancel_scope.cancel()

    def _start_listener(self, receive: Receive) -> None:
        self._listener = asyncio.create_task(self._wait_for_disconnect(receive))

    async def _wait_for_disconnect(self, receive: Receive) -> None:
        if (await receive())["type"] == "http.disconnect":
            self.close()
