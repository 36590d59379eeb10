"""A lock shared by every process that uses the same store."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from openapi_mcp.store.base import Quota, Store, StoreError

_POLL_INTERVAL_SECONDS = 0.02
_MAX_BACKOFF_SECONDS = 0.25
_RENEWALS_PER_TTL = 5
_RENEWAL_QUOTA = Quota("leases", "", 1_000_000)


@asynccontextmanager
async def hold_lock(store: Store, name: str, ttl_seconds: float, *, auto_renew: bool = False) -> AsyncIterator[None]:
    """Hold the lock `name` for the block. It expires after `ttl_seconds`, so a crashed holder cannot block the others.

    With `auto_renew`, the block can take any time, and loses the lock only if the store is unreachable for that long.
    """
    key = f"lock {name}"
    poll_interval_seconds = _POLL_INTERVAL_SECONDS
    while not await store.try_claim(key, ttl_seconds):
        await asyncio.sleep(poll_interval_seconds)
        if auto_renew:  # frequent polling by many waiters would delay the holder's renewals
            poll_interval_seconds = min(poll_interval_seconds * 2, _MAX_BACKOFF_SECONDS)
    expires_at = time.monotonic() + ttl_seconds

    async def renew_lock() -> None:
        nonlocal expires_at
        while True:
            await asyncio.sleep(ttl_seconds / _RENEWALS_PER_TTL)
            if (now := time.monotonic()) >= expires_at:
                return
            with suppress(StoreError):
                await store.put(key, b"", ttl_seconds, _RENEWAL_QUOTA)
                expires_at = now + ttl_seconds

    renewal = asyncio.create_task(renew_lock()) if auto_renew else None
    try:
        yield
    finally:
        if renewal:
            renewal.cancel()
        if time.monotonic() < expires_at:  # after expiry, the key may belong to another holder
            with suppress(StoreError):
                await store.pop(key)
