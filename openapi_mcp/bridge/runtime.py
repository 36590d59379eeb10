"""The state of a bridge that outlives a reload."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from openapi_mcp.bridge.custom_tool import CustomTool
from openapi_mcp.bridge.options import RuntimeOptions, ServerOverrides
from openapi_mcp.executor.http.limits import LimiterRegistry
from openapi_mcp.store.base import Store
from openapi_mcp.store.factory import open_store
from openapi_mcp.store.loop_resources import LoopResources

SCRIPT_WORKERS_KEY = "script workers"  # in `Runtime.loop_resources`


class Runtime:
    """`store_setting` is the value of `server.store`. A relative path in it is resolved against `directory`."""

    def __init__(self, options: RuntimeOptions, store_setting: str, directory: Path) -> None:
        self._options = options
        self.loop_resources = LoopResources()
        self.limiters = LimiterRegistry(lambda: self.store, self.loop_resources)
        self.custom_tools: dict[str, CustomTool] = {}
        self._configured_store = open_store(store_setting, directory, self.loop_resources)

    @property
    def options(self) -> RuntimeOptions:
        return self._options

    @property
    def store(self) -> Store:
        return self._options.store or self._configured_store

    @contextmanager
    def override_options(self, **overrides: Unpack[ServerOverrides]) -> Iterator[None]:
        previous = self._options
        self._options = replace(previous, **overrides)
        try:
            yield
        finally:
            self._options = previous

    def pause_scripts(self) -> None:
        if worker_pool := self.loop_resources.find(SCRIPT_WORKERS_KEY):
            worker_pool.pause_scripts()

    async def aclose(self) -> None:
        await self.loop_resources.aclose()
        await self.store.aclose()
