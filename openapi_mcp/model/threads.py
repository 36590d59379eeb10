"""Moves CPU-bound work on large payloads off the event loop."""

import asyncio
from collections.abc import Callable

LARGE_BYTES = 500_000


async def run_in_thread_if_large[*Args, T](size_bytes: int, function: Callable[[*Args], T], *args: *Args) -> T:
    """Return `function(*args)`, computed in a worker thread if `size_bytes` exceeds `LARGE_BYTES`.

    A smaller payload is processed inline, because switching threads would cost more than it saves.
    """
    if size_bytes > LARGE_BYTES:
        return await asyncio.to_thread(function, *args)
    return function(*args)
