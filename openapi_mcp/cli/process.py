"""Process-wide settings that shorten start-up. Only the CLI applies them, because it owns its process."""

import gc
import sys

# Imports in these packages are deferred. Other packages may depend on the side effects of their imports.
# A deferred import fails on first use, outside any `except ImportError`: test for an extra with `find_spec`.
_LAZY_IMPORTERS = frozenset({"mcp", "mcp_types", "httpx", "openapi_mcp"})


def configure_process() -> None:
    """Pause garbage collection, set the encoding of stdout and stderr, and enable lazy imports on Python 3.15."""
    # Start-up allocates millions of objects and almost no garbage. `serve` enables the collector again.
    gc.disable()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace", encoding=None if stream.isatty() else "utf-8")
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] in _LAZY_IMPORTERS)
        sys.set_lazy_imports("all")


def defer_model_builds() -> None:
    """Make pydantic build each model's validator on first use. Call this before the MCP SDK is imported."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
