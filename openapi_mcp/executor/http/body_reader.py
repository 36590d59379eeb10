"""Reads and decompresses a response body, within size and time limits."""

import asyncio
import math
import zlib
from collections.abc import AsyncIterable, Iterable
from typing import NamedTuple

import httpx

from openapi_mcp.executor.http.messages import Response, StreamingResponse
from openapi_mcp.model.media import is_stream
from openapi_mcp.model.response import IncompleteReason

_STREAM_GRACE_SECONDS = 2
_AUTO_DETECT_WBITS = zlib.MAX_WBITS + 32
_SUPPORTED_ENCODINGS = ("gzip", "x-gzip", "deflate")
_UNSUPPORTED_ENCODINGS = ("br", "zstd", "compress")


class ReadLimits(NamedTuple):
    max_bytes: int
    # An SSE or NDJSON stream may never end. After this many bytes, it is read for `_STREAM_GRACE_SECONDS` more.
    soft_max_stream_bytes: int | None = None
    deadline: float | None = None  # in event loop time
    drain: bool = False  # whether to read and discard data past `max_bytes`, since disconnecting could abort a write


class _BodyCollector:
    """Collects the chunks of a body. Decompression stops as soon as the output exceeds `limits.max_bytes`."""

    def __init__(self, encoding: str, limits: ReadLimits) -> None:
        self.chunks: list[bytes] = []
        self._decompressor = zlib.decompressobj(_AUTO_DETECT_WBITS) if encoding in _SUPPORTED_ENCODINGS else None
        self._limits = limits
        self._remaining_bytes = limits.max_bytes

    async def collect(
        self, stream: AsyncIterable[bytes], timeout: asyncio.Timeout | None = None
    ) -> IncompleteReason | None:
        """Read `stream` into `chunks`, and return why the body is incomplete, or None if it is complete."""
        has_data = False
        async for chunk in stream:
            has_data = has_data or bool(chunk)
            if self._remaining_bytes >= 0:
                self.chunks.append(self._decompress(chunk))
                self._remaining_bytes -= len(self.chunks[-1])
            if self._remaining_bytes < 0 and not self._limits.drain:
                break
            if timeout and self._exceeds_soft_limit:
                timeout.reschedule(
                    min(timeout.when() or math.inf, asyncio.get_running_loop().time() + _STREAM_GRACE_SECONDS)
                )
                timeout = None
        if self._remaining_bytes < 0:
            return IncompleteReason.TOO_LARGE
        if self._decompressor and has_data and not self._decompressor.eof:
            raise httpx.ReadError("the compressed response is truncated")
        return None

    @property
    def _exceeds_soft_limit(self) -> bool:
        soft_max_bytes = self._limits.soft_max_stream_bytes
        return soft_max_bytes is not None and self._limits.max_bytes - self._remaining_bytes > soft_max_bytes

    async def collect_records(self, stream: AsyncIterable[bytes]) -> IncompleteReason | None:
        """Like `collect`, for a stream of records. At the deadline it stops and retains the chunks read so far."""
        try:
            async with asyncio.timeout_at(self._limits.deadline) as timeout:
                incomplete = await self.collect(stream, timeout)
        except TimeoutError:
            return IncompleteReason.OPEN_STREAM
        if incomplete and not self._limits.drain:  # a partial stream is usable, unlike a partial document
            return IncompleteReason.OPEN_STREAM
        return incomplete

    def _decompress(self, chunk: bytes) -> bytes:
        if self._decompressor is None:
            return chunk
        data = b""
        try:
            while chunk and len(data) <= self._remaining_bytes:
                if self._decompressor.eof:  # a gzip stream may have several members
                    self._decompressor = zlib.decompressobj(_AUTO_DETECT_WBITS)
                data += self._decompressor.decompress(chunk, self._remaining_bytes + 1 - len(data))
                chunk = self._decompressor.unused_data
        except zlib.error:
            raise httpx.ReadError("the compressed response is corrupt") from None
        return data


def _decode_headers(raw_headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw_headers:
        name = raw_name.decode("latin-1").lower()
        value = raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


async def read_response(response: StreamingResponse, url: str, limits: ReadLimits) -> Response:
    stream, raw_headers = response.stream, response.raw_headers
    try:
        headers = _decode_headers(raw_headers)
        encoding = headers.get("content-encoding", "").lower()
        if encoding in _UNSUPPORTED_ENCODINGS:  # not in Accept-Encoding, so the body is returned as opaque bytes
            headers["content-type"] = f"application/x-{encoding}"
        collector = _BodyCollector(encoding, limits)
        if is_stream(headers.get("content-type", "")):
            incomplete = await collector.collect_records(stream)
        else:
            incomplete = await collector.collect(stream)
    finally:
        await stream.aclose()
    body = b"".join(collector.chunks)
    if incomplete is IncompleteReason.OPEN_STREAM:
        body = body[: body.rfind(b"\n") + 1] or body  # drop an incomplete last line
    return Response(response.status, headers, raw_headers, body, url, incomplete)
