"""Rate limits, which apply to all processes that share the store, and concurrency limits, which are per process."""

import asyncio
from collections.abc import Callable

from openapi_mcp.executor.http.cooldowns import CooldownTable
from openapi_mcp.model.errors import CallRejectedError
from openapi_mcp.store.base import Store, TokenBucket
from openapi_mcp.store.loop_resources import LoopResources

_SECONDS_BY_UNIT = {"s": 1, "second": 1, "minute": 60, "hour": 3600}


class ConcurrencyLimiter:
    """Allows `max_concurrent` calls at a time, queues up to `max_queued` more, and rejects the rest."""

    def __init__(self, max_concurrent: int, max_queued: int) -> None:
        self._semaphore = asyncio.Semaphore(max_concurrent)
        self._max_queued = max_queued
        self._capacity = max_concurrent + max_queued
        self._call_count = 0

    async def __aenter__(self) -> None:
        if self._call_count >= self._capacity:
            raise CallRejectedError(
                f"Too many calls to this API are waiting (`max_queued` is {self._max_queued}). Try again shortly."
            )
        self._call_count += 1
        try:
            await self._semaphore.acquire()
        except BaseException:
            self._call_count -= 1
            raise

    async def __aexit__(self, *_: object) -> None:
        self._call_count -= 1
        self._semaphore.release()


class LimiterRegistry:
    """A bridge's cooldowns and limiters. Each survives a reload, unless its own setting changes."""

    def __init__(self, get_store: Callable[[], Store], loop_resources: LoopResources) -> None:
        self.cooldowns = CooldownTable()
        self._get_store = get_store
        self._loop_resources = loop_resources

    async def reserve_token(self, owner: str, rate: str, max_wait_seconds: float = 0) -> float:
        """Call `Store.reserve_token` for `owner`. A `rate` of `10/second` also allows a burst of 10."""
        count, _, unit = rate.partition("/")
        period = _SECONDS_BY_UNIT[unit.strip()]
        return await self._get_store().reserve_token(
            f"rate {rate} {owner!a}", TokenBucket(period / int(count), period), max_wait_seconds
        )

    def get_concurrency_limiter(self, api_name: str, max_concurrent: int, max_queued: int) -> ConcurrencyLimiter:
        return self._loop_resources.get_or_create(
            (ConcurrencyLimiter, api_name, max_concurrent, max_queued),
            lambda: ConcurrencyLimiter(max_concurrent, max_queued),
        )
