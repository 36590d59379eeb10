"""Runs the HTTP app on a socket, in one process or several workers, with graceful shutdown."""

import asyncio
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from threading import Thread
from types import FrameType

import uvicorn

from openapi_mcp.model.errors import ConfigError
from openapi_mcp.server.asgi_app import HttpApp
from openapi_mcp.server.internals import close_listeners, create_http_protocol, disable_sse_auto_drain, end_sse_streams
from openapi_mcp.server.logs import log
from openapi_mcp.server.mcp_server import BridgeServer

_BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75
_REQUEST_DRAIN_SECONDS = 0.3  # for requests to arrive on the connections that were accepted last
_RESPONSE_FLUSH_SECONDS = 0.1  # for the responses of finished calls to be sent
_RESTART_DELAY_SECONDS = 1
_PARENT_POLL_SECONDS = 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def bind_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port.") from None
    listener.setblocking(False)
    return listener


class _GracefulServer(uvicorn.Server):
    def __init__(self, mcp_server: BridgeServer, app: HttpApp, grace_seconds: float) -> None:
        self._mcp_server = mcp_server
        self._app = app
        self._grace_seconds = grace_seconds
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # RequestAuthenticator reads them, and only from `server.trusted_proxies`
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(grace_seconds) + 1,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start the shutdown. Unlike uvicorn's version, do not re-raise the signal later, so the exit code is 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT  # a second Ctrl-C exits immediately
        self.should_exit = True
        self._app.ready = False

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._stop_listening(sockets or [])
        await asyncio.sleep(_REQUEST_DRAIN_SECONDS)
        end_streams_task = asyncio.create_task(self._end_streams())
        await super().shutdown()
        end_streams_task.cancel()

    async def _stop_listening(self, sockets: list[socket.socket]) -> None:
        """Close the listeners, and serve the connections that were still queued on them.

        Closing a listener resets those connections, and a proxy cannot retry a POST that it has sent. So a duplicate
        keeps each listener open until its queue is empty.
        """
        duplicates = [listener.dup() for listener in sockets]
        close_listeners(self)
        for listener in sockets:
            listener.close()
        queued_connections = []
        for duplicate in duplicates:
            with duplicate:
                queued_connections += _accept_queued(duplicate)
        loop = asyncio.get_running_loop()
        for connection in queued_connections:
            await loop.connect_accepted_socket(partial(create_http_protocol, self), connection)

    async def _end_streams(self) -> None:
        await self._mcp_server.call_dispatcher.drain(self._grace_seconds)
        await asyncio.sleep(_RESPONSE_FLUSH_SECONDS)
        self._mcp_server.listen_handler.close()
        end_sse_streams()


def _accept_queued(listener: socket.socket) -> list[socket.socket]:
    connections = []
    with suppress(OSError):  # a non-blocking accept() raises once the queue is empty
        while True:
            connection, _ = listener.accept()
            connections.append(connection)
    return connections


async def serve_http(mcp_server: BridgeServer, listener: socket.socket, grace_seconds: float) -> None:
    disable_sse_auto_drain()  # auto-drain would close the SSE responses of in-flight calls
    app = HttpApp(mcp_server)
    async with app.run():
        await _GracefulServer(mcp_server, app, grace_seconds).serve([listener])


def supervise_workers(run_worker: Callable[[], None], worker_count: int, listener: socket.socket) -> None:
    """Fork `worker_count` workers that share `listener` and the compiled catalog, and restart any that exits."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise ConfigError("--workers requires an OS with fork(). Run several bridges behind a proxy instead.")
    _Supervisor(run_worker, listener).run(worker_count)


class _Supervisor:
    def __init__(self, run_worker: Callable[[], None], listener: socket.socket) -> None:
        self._run_worker = run_worker
        self._listener = listener
        self._workers: dict[int, BaseProcess] = {}  # by sentinel, a descriptor that is ready when the process ends
        self._stopping = False

    def run(self, worker_count: int) -> None:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self._stop)
        for _ in range(worker_count):
            self._start_worker()
        while self._workers:
            ready_sentinels = wait(list(self._workers))
            for sentinel in set(self._workers).intersection(ready_sentinels):
                worker = self._workers.pop(sentinel)
                worker.join()
                if not self._stopping:
                    self._restart_worker(worker)

    def _restart_worker(self, worker: BaseProcess) -> None:
        log.error("Worker %s exited with code %s. Restarting it.", worker.pid, worker.exitcode)
        time.sleep(_RESTART_DELAY_SECONDS)
        if not self._stopping:  # a signal may have come during the sleep
            self._start_worker()

    def _start_worker(self) -> None:
        worker = multiprocessing.get_context("fork").Process(target=self._run_in_worker)
        worker.start()
        self._workers[worker.sentinel] = worker

    def _run_in_worker(self) -> None:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)  # fork copied the supervisor's handlers
        Thread(target=_terminate_when_orphaned, daemon=True).start()
        self._run_worker()

    def _stop(self, signal_number: int, frame: FrameType | None) -> None:
        self._stopping = True
        self._listener.close()
        for worker in self._workers.values():
            worker.terminate()


def _terminate_when_orphaned() -> None:
    """Raise SIGTERM in this worker when its parent PID changes, which means that the supervisor was killed."""
    parent_pid = os.getppid()
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    signal.raise_signal(signal.SIGTERM)
