"""Tests that only the CLI changes process-wide settings, and that this package's deprecation warnings are errors."""

import subprocess
import sys

import pytest

from tests.support import ROOT, make_spec, write_file

PRINT_SETTINGS = """
import gc, sys, pydantic
is_lazy = sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all"
print(gc.isenabled(), is_lazy, pydantic.BaseModel.model_config.get("defer_build", False))
"""
WARN_FROM_PACKAGE = """
import warnings
warnings.warn_explicit("old", DeprecationWarning, "sqlite.py", 1, module="openapi_mcp.store.sqlite")
"""


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], input="", capture_output=True, text=True, timeout=120)


def test_library_leaves_process_settings_unchanged():
    code = f"""
from openapi_mcp import Bridge, mount, serve
import openapi_mcp.cli.main
Bridge.from_spec({str(ROOT / "specs/demo.yaml")!r}, base_url="http://127.0.0.1:9").tools()
"""
    assert run_python(code + PRINT_SETTINGS).stdout.split() == ["True", "False", "False"]


def test_serve_command_defers_imports_and_model_builds():
    code = f"""
import contextlib, sys
from openapi_mcp.cli.main import main
with contextlib.suppress(SystemExit):
    main(["serve", {str(ROOT / "specs/demo.yaml")!r}, "--base-url", "http://127.0.0.1:9"])
"""
    last_line = run_python(code + PRINT_SETTINGS).stderr.splitlines()[-1]  # `serve` redirects stdout to stderr
    assert last_line.split() == ["True", str(sys.version_info >= (3, 15)), "True"]


def test_missing_redis_extra_is_reported_despite_lazy_imports():
    config = write_file("config.yaml", {"version": 1, "apis": {"demo": {"spec": str(ROOT / "specs/demo.yaml")}}})
    code = f"""
import os, sys
from openapi_mcp.cli.main import main
sys.modules["redis"] = None
os.environ["OPENAPI_MCP_STORE"] = "redis://127.0.0.1:9"
main(["serve", "--config", {str(config)!r}])
"""
    process = run_python(code)
    assert process.returncode == 2
    assert "openapi-mcp-serve[redis]" in process.stderr


def test_check_runs_its_rules_despite_lazy_imports():
    spec = write_file("spec.yaml", make_spec({"GET /a": {}}))
    process = run_python(f"from openapi_mcp.cli.main import main; main(['check', {str(spec)!r}])")
    assert "tool-undescribed" in process.stdout


def test_package_deprecation_warning_is_an_error():
    with pytest.raises(DeprecationWarning):
        exec(WARN_FROM_PACKAGE, {})


def test_package_deprecation_warning_is_an_error_in_subprocesses():
    assert run_python(WARN_FROM_PACKAGE).returncode == 1
