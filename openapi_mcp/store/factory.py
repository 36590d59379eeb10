"""Creates the store backend that `server.store` selects."""

import os
from importlib.util import find_spec
from pathlib import Path

from openapi_mcp.model.errors import ConfigError
from openapi_mcp.store.base import Store
from openapi_mcp.store.loop_resources import LoopResources
from openapi_mcp.store.memory import MemoryStore


def open_store(setting: str, base_directory: Path, loop_resources: LoopResources | None = None) -> Store:
    """Return the store for `setting`: a Redis URL, `sqlite:FILE`, or anything else for an in-memory store.

    A relative FILE is resolved against `base_directory`.
    """
    if setting.startswith(("redis:", "rediss:")):
        if not find_spec("redis"):
            raise ConfigError("server.store: Redis needs an extra. Install 'openapi-mcp-serve[redis]'.")
        from openapi_mcp.store.redis import RedisStore

        return RedisStore(setting, loop_resources=loop_resources)
    if not setting.startswith("sqlite:"):
        return MemoryStore()
    from openapi_mcp.store.sqlite import SqliteStore

    path = os.path.expanduser(setting.removeprefix("sqlite:"))  # noqa: PTH111 (`Path.expanduser` can raise)
    return SqliteStore(base_directory / path)
