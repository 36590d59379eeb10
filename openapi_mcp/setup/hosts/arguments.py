"""Builds the `serve` command line from the options that were passed to `install` or `doctor`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from openapi_mcp.model.json_values import Json
from openapi_mcp.model.urls import is_url

# The settings whose flag is not simply their name with dashes.
_FLAG_BY_SETTING = {
    "overlays": "--overlay",
    "headers": "--header",
    "spec_headers": "--spec-header",
    "server_variables": "--server-var",
}
_PATH_SETTINGS = ("spec", "overlays", "ref_root", "files", "lock")


def build_serve_arguments(config: Path | None, flags: Json, format_path: Callable[[Path], str] = str) -> list[str]:
    """Return the `serve` arguments for `config` and `flags`. `format_path` converts each absolute path to text."""
    arguments = ["serve"]
    if config:
        arguments += ["--config", format_path(config.absolute())]
    for key, setting in flags.items():
        for value in _get_flag_values(key, setting):
            if value and key in _PATH_SETTINGS and not is_url(value) and not value.startswith("${"):
                arguments += _build_flag_arguments(key, format_path(Path(value).expanduser().absolute()))
            elif value:
                arguments += _build_flag_arguments(key, value)
    return arguments


def _get_flag_values(key: str, setting: Any) -> list[Any]:
    """Return one value for each occurrence of the flag for `key`."""
    if isinstance(setting, dict):
        separator = "=" if key == "server_variables" else ": "
        return [f"{name}{separator}{value}" for name, value in setting.items()]
    if isinstance(setting, (list, tuple)):
        return list(setting)
    return [setting]


def _build_flag_arguments(key: str, value: Any) -> list[str]:
    if key == "spec":
        return [str(value)]
    if key == "scripts":
        return ["--scripts" if value == "on" else "--no-scripts"]
    flag = _FLAG_BY_SETTING.get(key, "--" + key.replace("_", "-"))
    if value is True:
        return [flag]
    return [flag, str(value)]
