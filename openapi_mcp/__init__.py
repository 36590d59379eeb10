"""Serve any REST API with an OpenAPI document as an MCP server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from openapi_mcp.model.version import VERSION

if TYPE_CHECKING:
    from openapi_mcp.bridge.api import Bridge
    from openapi_mcp.model.errors import BridgeError, CallError, ConfigError, NotFoundError, SpecError
    from openapi_mcp.model.result import Result
    from openapi_mcp.model.tool import Tool
    from openapi_mcp.server.mount import mount
    from openapi_mcp.server.run import serve

__all__ = [
    "Bridge",
    "BridgeError",
    "CallError",
    "ConfigError",
    "NotFoundError",
    "Result",
    "SpecError",
    "Tool",
    "mount",
    "serve",
]
__version__ = VERSION
_EXPORT_MODULES = {
    "Bridge": "bridge.api",
    "Result": "model.result",
    "Tool": "model.tool",
    "mount": "server.mount",
    "serve": "server.run",
}


def __getattr__(name: str) -> Any:
    """Import the export `name` on first use, so that only serving spends half a second importing the MCP SDK."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES.get(name, 'model.errors')}"), name)
