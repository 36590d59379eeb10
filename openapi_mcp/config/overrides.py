"""Applies flat settings from `OPENAPI_MCP_*` variables and flags to the matching sections of a config."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from openapi_mcp.config.settings import ApiConfig, Config, ServerConfig
from openapi_mcp.config.variables import ENV_PREFIX, expand_variables
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.json_values import Json

_ENVIRONMENT_KEYS = (
    "spec",
    "base_url",
    "read_only",
    "timeout",
    "mode",
    "confirm",
    "scripts",
    "files",
    "semantic",
    "transport",
    "host",
    "port",
    "workers",
    "watch",
    "public_url",
    "no_auth",
    "state_key",
    "store",
    "log_format",
    "log_level",
)
_BOOLEAN_KEYS = ("read_only", "watch", "no_auth")
_BOOLEAN_STRINGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_EXPANDABLE_KEYS = frozenset({"headers", "spec_headers", "server_variables"})
_MULTI_API_KEYS = ("include", "exclude", "read_only", "timeout", "validation", "structured")
# These extend the file's value, so that a flag cannot re-enable what the file excludes. Other keys replace it.
_APPENDED_LIST_KEYS = ("exclude", "overlays", "ref_root")
_MERGED_MAPPING_KEYS = ("headers", "spec_headers", "server_variables", "tools", "server")


def read_environment_overrides(environ: Mapping[str, str]) -> Json:
    """Return the settings from `environ`. The value is None if the variable is empty or unset."""
    overrides: Json = {}
    for key in _ENVIRONMENT_KEYS:
        text = environ.get(ENV_PREFIX + key.upper())
        if not text:
            overrides[key] = None
        elif key in _BOOLEAN_KEYS:
            overrides[key] = _BOOLEAN_STRINGS.get(text.lower(), text)
        else:
            overrides[key] = text
    return overrides


def expand_overrides(overrides: Json, environ: Mapping[str, str], *, offline: bool) -> Json:
    """Return `overrides` with variables expanded, so that `--header 'X-Key: ${KEY}'` keeps a secret out of argv."""
    expanded = {key: value for key, value in overrides.items() if value is not None}
    for key in _EXPANDABLE_KEYS.intersection(expanded):
        required = key == "spec_headers" or not offline  # an offline command still fetches the spec
        try:
            expanded[key] = {
                name: expand_variables(str(value), environ, required=required) for name, value in expanded[key].items()
            }
        except ConfigError as error:
            raise ConfigError(f"{key}: {error}") from None
    return expanded


def apply_overrides(settings: Json, overrides: Json) -> None:
    for key, value in overrides.items():
        if value is None:
            continue
        for section in _get_target_sections(settings, key, value):
            if key in _APPENDED_LIST_KEYS and isinstance(value, (list, tuple)):
                section[key] = [*(section.get(key) or ()), *value]
            elif key in _MERGED_MAPPING_KEYS and isinstance(value, dict):
                section[key] = (section.get(key) or {}) | value
            else:
                section[key] = deepcopy(value)


def _get_target_sections(settings: Json, key: str, value: Any) -> list[Json]:
    """Return the sections that `key` belongs in: each API, `server` (created if missing) or the top level."""
    # A mapping for `server` is the top-level section. Any other value selects one of a spec's servers.
    is_server_section = key == "server" and isinstance(value, dict)
    if key in ApiConfig.__struct_fields__ and not is_server_section:
        apis = list(settings["apis"].values())
        if len(apis) > 1 and key not in _MULTI_API_KEYS:
            raise ConfigError(f"The config has several APIs, so set `{key}` in the config file, under `apis.NAME`.")
        return apis
    if key in ServerConfig.__struct_fields__:
        settings["server"] = settings.get("server") or {}
        return [settings["server"]]
    if key in Config.__struct_fields__:
        return [settings]
    known_keys = ApiConfig.__struct_fields__ + ServerConfig.__struct_fields__ + Config.__struct_fields__
    raise ConfigError(f"There is no setting `{key}`.{format_suggestion(key, known_keys)}")
