import os
import sys

import pytest
import yaml
from hypothesis import HealthCheck, settings

from openapi_mcp import Bridge
from openapi_mcp.sandbox import native_cache
from tests.support import ROOT, MockServer

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# pyproject.toml's `filterwarnings` does not reach subprocesses. PYTHONWARNINGS matches exact module names on 3.14.
os.environ["PYTHONWARNINGS"] = ",".join(
    f"error::DeprecationWarning:{'.'.join(path.relative_to(ROOT).with_suffix('').parts).removesuffix('.__init__')}"
    for path in (ROOT / "openapi_mcp").rglob("*.py")
)


@pytest.fixture(scope="session", autouse=True)
def compiled_sandbox():
    """Compile the sandbox into the temporary cache directory, which every test finds although each has its own HOME."""
    native_cache.compile_into_cache(native_cache.list_cache_directories()[1:])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Isolate the test from the user's settings, keyring and proxy, and run it in a temporary directory."""
    for name in os.environ:
        if name.startswith(
            ("OPENAPI_MCP_", "XDG_", "OTEL_", "CODEX_", "CLAUDE_", "GEMINI_", "CLINE_", "OPENCODE_")
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    if sys.platform != "linux":
        monkeypatch.setenv("BROWSER", "false")
    (home_directory := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("OPENAPI_MCP_SEMANTIC", "off")
    monkeypatch.chdir(tmp_path)
    return home_directory


@pytest.fixture
def api():
    """Yield a mock API server that records its requests."""
    with MockServer() as server:
        yield server


@pytest.fixture
async def make_bridge(api):
    """Yield a factory that creates a Bridge for a spec, with the `api` mock server as its base URL."""
    bridges = []

    def create_bridge(document, **settings):
        document = yaml.safe_load(document) if isinstance(document, str) else document
        bridges.append(Bridge.from_spec(document, **({"base_url": api.url} | settings)))
        return bridges[-1]

    yield create_bridge
    for bridge in bridges:
        await bridge.__aexit__()
