"""The owner of everything that is bound to an event loop: connection pools, semaphores and tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple


class _LoopResource(NamedTuple):
    value: Any
    close: Callable[[Any], Awaitable[object]] | None


class LoopResources:
    """Holds one resource for each key and event loop. Every method acts on the running loop only.

    A bridge can outlive a loop: a program may call `asyncio.run` several times, and a forked worker starts its own.
    """

    def __init__(self) -> None:
        self._resources_by_loop: dict[asyncio.AbstractEventLoop, dict[Hashable, _LoopResource]] = {}

    def get_or_create[T](
        self, key: Hashable, create: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None
    ) -> T:
        """Return the resource at `key`, calling `create` if there is none. `close` runs when it is released."""
        loop = asyncio.get_running_loop()
        resources = self._resources_by_loop.get(loop)
        if resources is None:
            self._prune_closed_loops()
            resources = self._resources_by_loop[loop] = {}
        resource = resources.get(key)
        if resource is None:
            resource = resources[key] = _LoopResource(create(), close)
        value: T = resource.value
        return value

    def find(self, key: Hashable) -> Any:
        """Return the resource at `key`, or None."""
        resource = self._resources_by_loop.get(asyncio.get_running_loop(), {}).get(key)
        return resource.value if resource else None

    async def release(self, key: Hashable) -> None:
        """Close and remove the resource at `key`, if there is one."""
        resource = self._resources_by_loop.get(asyncio.get_running_loop(), {}).pop(key, None)
        if resource and resource.close:
            await resource.close(resource.value)

    async def aclose(self) -> None:
        """Close and remove every resource, newest first. A later `get_or_create` creates a new one."""
        async with AsyncExitStack() as stack:
            for value, close in self._resources_by_loop.pop(asyncio.get_running_loop(), {}).values():
                if close:
                    stack.push_async_callback(close, value)

    def _prune_closed_loops(self) -> None:
        for loop in list(self._resources_by_loop):
            if loop.is_closed():
                self._resources_by_loop.pop(loop, None)
