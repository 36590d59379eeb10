"""Serves MCP over stdin and stdout."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Self

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from openapi_mcp.server.internals import check_request_id, error_reply, serve_streams
from openapi_mcp.server.logs import log
from openapi_mcp.server.mcp_server import BridgeServer

_MAX_LINE_BYTES = 300_000_000
_EOF_TIMEOUT_SECONDS = 2  # after closing stdin, hosts wait about this long before they send SIGTERM
_READ_CHUNK_BYTES = 65536
_DRAIN_POLL_SECONDS = 0.01
_STDIN, _STDOUT, _STDERR = 0, 1, 2


class _StdioStreams:
    """Stdin and stdout on the event loop, used as both the read stream and the write stream of the SDK's server.

    The SDK's stdio transport passes each line through a thread and a queue, which more than doubles the latency of a
    small call.
    """

    def __init__(self, mcp_server: BridgeServer, signal_timeout_seconds: float) -> None:
        self._mcp_server = mcp_server
        self._signal_timeout_seconds = signal_timeout_seconds
        # How long in-flight calls get to finish. A stop signal replaces it with `signal_timeout_seconds`.
        self._drain_timeout_seconds: float = _EOF_TIMEOUT_SECONDS
        self._reader = asyncio.StreamReader(limit=_MAX_LINE_BYTES)
        self._stop_reading: Callable[[], None] = self._reader.feed_eof
        self._write_transport: asyncio.WriteTransport | None = None
        self._peeked_message: SessionMessage | Exception | None = None
        self._unsent_lines: list[bytes] = []
        # MCP uses duplicated descriptors, so that a stray print or a child process cannot corrupt the stream.
        self._input = os.fdopen(os.dup(_STDIN), "rb", buffering=0)
        self._output = os.fdopen(os.dup(_STDOUT), "wb")
        with open(os.devnull, "rb") as devnull:  # noqa: PTH123
            os.dup2(devnull.fileno(), _STDIN)
        os.dup2(_STDERR, _STDOUT)

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        if _is_pollable(self._input.fileno()):
            pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self._reader), self._input)
            self._stop_reading = pipe.close
        else:
            Thread(target=self._read_in_thread, args=(loop,), daemon=True).start()
        # connect_write_pipe makes the pipe non-blocking, which would break logging if stderr is the same pipe.
        if _is_pollable(self._output.fileno()) and not os.path.sameopenfile(self._output.fileno(), _STDERR):
            self._write_transport, _ = await loop.connect_write_pipe(asyncio.Protocol, self._output)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(self._stop))

    def _read_in_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(OSError, RuntimeError):
            while data := self._input.read(_READ_CHUNK_BYTES):
                loop.call_soon_threadsafe(self._reader.feed_data, data)
            loop.call_soon_threadsafe(self._reader.feed_eof)

    def _stop(self) -> None:
        self._drain_timeout_seconds = self._signal_timeout_seconds
        self._stop_reading()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C exits immediately

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def aclose(self) -> None:
        """Do nothing. The SDK closes the read and write streams separately, and the pipes must outlive both."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        return await self.receive()

    async def peek_message(self) -> SessionMessage | Exception | None:
        """Return the next message without consuming it, or None at EOF."""
        self._peeked_message = await anext(self, None)
        return self._peeked_message

    async def receive(self) -> SessionMessage | Exception:
        if peeked_message := self._peeked_message:
            self._peeked_message = None
            return peeked_message
        line = await self._read_line()
        if not line:
            await self._mcp_server.call_dispatcher.drain(self._drain_timeout_seconds)
            self._mcp_server.listen_handler.close()
            raise StopAsyncIteration
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
            check_request_id(message, line)
        except ValidationError as error:
            if error_response := error_reply(line, error):
                await self.send(SessionMessage(error_response))
            return error
        return SessionMessage(message)

    async def _read_line(self) -> str:
        """Return the next line, or an empty string at EOF. Lines over `_MAX_LINE_BYTES` are skipped."""
        while True:
            try:
                return (await self._reader.readline()).decode(errors="replace")
            except ValueError:
                log.error("Dropped a message on stdin that exceeds the limit of %d MB.", _MAX_LINE_BYTES // 1_000_000)
            except OSError:
                return ""

    async def send(self, item: SessionMessage) -> None:
        """Queue `item`. The messages of one event loop iteration share a write, which wakes the host only once."""
        if not self._unsent_lines:
            asyncio.get_running_loop().call_soon(self._flush_lines)
        self._unsent_lines.append(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    def _flush_lines(self) -> None:
        data = b"".join(self._unsent_lines)
        self._unsent_lines.clear()
        if self._write_transport is None:
            with suppress(BrokenPipeError):
                self._output.write(data)
                self._output.flush()
        elif not self._write_transport.is_closing():
            self._write_transport.write(data)

    async def drain_output(self) -> None:
        """Wait up to `_EOF_TIMEOUT_SECONDS` for the host to read the buffered responses."""
        self._flush_lines()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EOF_TIMEOUT_SECONDS):
                while (
                    self._write_transport
                    and not self._write_transport.is_closing()
                    and self._write_transport.get_write_buffer_size()
                ):
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)


def _is_pollable(descriptor: int) -> bool:
    """Return whether the event loop can poll `descriptor`. It cannot poll a regular file, or anything on Windows."""
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


async def serve_stdio(mcp_server: BridgeServer, grace_seconds: float) -> None:
    """Serve until EOF or a stop signal. After a signal, in-flight calls get `grace_seconds` to finish."""
    streams = _StdioStreams(mcp_server, signal_timeout_seconds=grace_seconds)
    await streams.open()
    if first_message := await streams.peek_message():
        await serve_streams(mcp_server, streams, streams, first_message)
    await streams.drain_output()
