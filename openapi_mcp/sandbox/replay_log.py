"""The log of the bridge's responses to a script, from which a new worker rebuilds a paused script's state."""

import zlib
from collections.abc import Iterator
from hashlib import blake2b

import msgspec
from msgspec import Struct

from openapi_mcp.model.threads import run_in_thread_if_large

MAX_LOG_BYTES = 50_000_000  # after compression
_CHUNK_BYTES = 2_000_000

type LogEntry = tuple[bytes, bytes]  # the digest of a request, and the response


def compute_request_digest(request: bytes) -> bytes:
    return blake2b(request, digest_size=16).digest()


class ReplayLog(Struct):
    """Past `MAX_LOG_BYTES` the log is discarded, and the run can no longer pause."""

    compressed_chunks: list[bytes] = []
    recent_entries: list[LogEntry] = []  # not compressed, so a short script pays nothing for compression
    recent_bytes: int = 0
    is_discarded: bool = False

    async def append_entry(self, request_digest: bytes, response: bytes) -> None:
        if self.is_discarded:
            return
        self.recent_entries.append((request_digest, response))
        self.recent_bytes += len(request_digest) + len(response)
        if self.recent_bytes > _CHUNK_BYTES:
            chunk = await run_in_thread_if_large(self.recent_bytes, _compress_entries, self.recent_entries)
            self.compressed_chunks.append(chunk)
            self.recent_entries, self.recent_bytes = [], 0
            if sum(map(len, self.compressed_chunks)) > MAX_LOG_BYTES:
                self.compressed_chunks, self.is_discarded = [], True

    def iter_entries(self) -> Iterator[LogEntry]:
        for chunk in self.compressed_chunks:
            yield from msgspec.msgpack.decode(zlib.decompress(chunk), type=list[LogEntry])
        yield from self.recent_entries


def _compress_entries(entries: list[LogEntry]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(entries), 1)
