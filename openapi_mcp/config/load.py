"""Merges the config file, `OPENAPI_MCP_*` variables and flags, in increasing precedence, into a validated Config."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from openapi_mcp.config.overrides import apply_overrides, expand_overrides, read_environment_overrides
from openapi_mcp.config.settings import Config
from openapi_mcp.config.validation import find_config_issues
from openapi_mcp.config.variables import ENV_PREFIX, expand_variables
from openapi_mcp.documents.lines import find_lines
from openapi_mcp.documents.parse import format_path, parse_document, read_text
from openapi_mcp.model.errors import ConfigError, SpecError
from openapi_mcp.model.json_values import FloatLiteral, IntLiteral, Json, Schema, dumps, to_builtin_types, to_pointer
from openapi_mcp.model.urls import is_url
from openapi_mcp.schema.validation import ValidationIssue, Validator, ValuePath

DEFAULT_CONFIG_FILE = "openapi-mcp.yaml"
DEFAULT_API_NAME = "api"
_DEFAULT_LOCK_FILE = "openapi-mcp.lock.json"
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # Python decodes invalid bytes in variables and flags as these
# The environment settings that affect which tools are served. The others are specific to a deployment.
_CATALOG_KEYS = ("spec", "base_url", "read_only", "mode", "confirm", "scripts", "files")

# JSON pointers to the settings that hold a path.
_PATH_POINTER = re.compile(
    r"/(files|lock|(saved_scripts|test/scripts)/[^/]+/file|apis/[^/]+/(spec|(overlays|ref_root)/\d+|tls/\w+"
    r"|(auth|schemes/[^/]+)/(file|oauth/private_key)))"
)
# Only a running bridge reads these, so the CI commands do not need their variables.
_RUNTIME_POINTER = re.compile(
    r"/(server|apis/[^/]+/(auth|schemes|headers|tls|base_url|server_variables|\w+_origins|tools/[^/]+/pin))(/|$)"
)
# An unexpanded variable could fail the type check of these settings, so they take their defaults instead.
_DEFAULTED_POINTER = re.compile(r"/(server/[^/]+|test/([^/]+|rules/[^/]+|searches/\d+/within))")
# In a Jinja2 template or a script, `${` is ordinary text.
TEMPLATE_POINTER = re.compile(
    r"/(prompts/[^/]+|apis/[^/]+/tools/[^/]+)/template|/apis/[^/]+/auth/login/\d+/set/[^/]+"
    r"|/(saved_scripts|test/scripts)/[^/]+/code"
)


class ConfigSources(Struct, frozen=True, kw_only=True):
    """The inputs of `load_config`, retained so that a reload can read them again."""

    file: Path | None = None
    overrides: Json = {}
    environ: Mapping[str, str] = msgspec.field(default_factory=lambda: os.environ)
    offline: bool = False  # whether the command never calls the API, so runtime variables can be unset
    is_compared: bool = False  # in `diff`, where a pattern may match only the other version
    runs_tests: bool = False  # whether the command uses the `test` section, so that its variables must be set

    def __repr__(self) -> str:
        return f"ConfigSources({self.file})"


@cache
def get_config_schema() -> Schema:
    schema = msgspec.json.schema(Config)
    root = schema["$defs"].pop("Config")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": schema["$defs"]}


def load_config(sources: ConfigSources) -> Config:
    text, settings = _read_config_file(sources.file)
    issues: list[ValidationIssue] = []
    settings = _expand_value(_normalize_scripts_setting(settings), (), sources, issues)
    if not issues:
        settings, issues = _validate_settings(settings)
    if issues:
        raise _make_config_error(issues, sources.file, text)

    settings = _with_absolute_paths(settings, _get_base_directory(sources.file))
    config_file = sources.file or Path(DEFAULT_CONFIG_FILE)
    settings.setdefault("lock", str(config_file.absolute().with_name(_DEFAULT_LOCK_FILE)))
    _apply_environment_and_flags(settings, sources)
    settings, issues = _validate_settings(_with_absolute_paths(_normalize_scripts_setting(settings), Path.cwd()))
    if issues:
        raise _make_config_error(issues, file=None, text="")  # the file was valid, so a flag or variable is not

    config = msgspec.convert(to_builtin_types(settings), Config)
    issues = list(find_config_issues(config, offline=sources.offline))
    if issues:
        raise _make_config_error(issues, sources.file, text)
    return config


def load_unexpanded_settings(sources: ConfigSources) -> Json:
    """Return the merged settings, with absolute paths and with each `${VAR}` unexpanded."""
    _, settings = _read_config_file(sources.file)
    settings = _with_absolute_paths(settings, _get_base_directory(sources.file), portable=True)
    from_environment = read_environment_overrides(sources.environ)
    catalog_overrides = {key: from_environment[key] for key in _CATALOG_KEYS}
    apply_overrides(settings, catalog_overrides | sources.overrides)
    return dict(_with_absolute_paths(settings, Path.cwd(), portable=True))


def read_file_settings(sources: ConfigSources) -> Json | None:
    """Return only the config file's settings, with each `${VAR}` unexpanded, or None if there is no file."""
    return _read_config_file(sources.file)[1] if sources.file else None


def find_variable_pins(file_settings: Json | None) -> set[str]:
    """Return the lowercase names of the pins that use variables. Their values must not be written to a lock file."""
    names: set[str] = set()
    for api in _get_section(file_settings, "apis").values():
        for tool in _get_section(api, "tools").values():
            for name, value in _get_section(tool, "pin").items():
                if "${" in dumps(value):
                    names.add(name.lower())
    return names


def _get_section(parent: Json | None, key: str) -> Json:
    """Return `parent[key]`, or {} if it is missing or null. YAML parses an empty section as null."""
    if not parent:
        return {}
    return parent.get(key) or {}


def _normalize_scripts_setting(settings: Json) -> Json:
    """Convert a boolean `scripts` to "on" or "off". Tools that use YAML 1.1 rewrite `on` as `true`."""
    if isinstance(settings.get("scripts"), bool):
        return settings | {"scripts": "on" if settings["scripts"] else "off"}
    return settings


def _apply_environment_and_flags(settings: Json, sources: ConfigSources) -> None:
    from_environment = read_environment_overrides(sources.environ)
    from_flags = expand_overrides(sources.overrides, sources.environ, offline=sources.offline)
    apply_overrides(settings, from_environment | from_flags)
    if token := sources.environ.get(f"{ENV_PREFIX}ACCESS_TOKEN"):
        server = settings.setdefault("server", {})
        server.setdefault("tokens", {})["default"] = token


def _read_config_file(file: Path | None) -> tuple[str, Json]:
    """Return the text and settings of `file`. For None, return a config with one empty API for flags to complete."""
    if file is None:
        return "", {"version": 1, "apis": {DEFAULT_API_NAME: {}}}
    name = format_path(file.absolute())
    try:
        text = read_text(file.absolute())
        parsed = parse_document(text, name)
    except SpecError as error:
        raise ConfigError(str(error)) from None
    if parsed.problems:
        raise ConfigError(str(parsed.problems[0]))
    if not isinstance(parsed.value, dict):
        raise ConfigError(f"{name}: a config is a mapping with `version: 1` and `apis`.")
    if "openapi" in parsed.value or "swagger" in parsed.value:
        raise ConfigError(f"{name} is an OpenAPI document, not a config. Pass it as SPEC, without --config.")
    return text, parsed.value


def _expand_value(value: Any, path: ValuePath, sources: ConfigSources, issues: list[ValidationIssue]) -> Any:
    """Return `value` with its variables expanded. Each required variable that is unset is appended to `issues`."""
    if isinstance(value, dict):
        return {key: _expand_value(member, (*path, key), sources, issues) for key, member in value.items()}
    if isinstance(value, list):
        return [_expand_value(item, (*path, index), sources, issues) for index, item in enumerate(value)]
    if isinstance(value, (FloatLiteral, IntLiteral)):
        return value.text  # validation converts it back if the setting is numeric
    if isinstance(value, str) and "${" in value:
        return _expand_string(value, path, sources, issues)
    return value


def _expand_string(text: str, path: ValuePath, sources: ConfigSources, issues: list[ValidationIssue]) -> str | None:
    pointer = to_pointer(path)
    if TEMPLATE_POINTER.fullmatch(pointer):
        return text
    try:
        return expand_variables(text, sources.environ)
    except ConfigError as error:
        may_be_unset = (
            not sources.runs_tests if path[0] == "test" else sources.offline and _RUNTIME_POINTER.match(pointer)
        )
        if not may_be_unset:
            issues.append(ValidationIssue(path, "variable", str(error)))
    return None if _DEFAULTED_POINTER.fullmatch(pointer) else text


def _find_encoding_issues(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[ValidationIssue]:
    """Yield an issue for each string or key that has a lone surrogate. Values are not shown, as they may be secret."""
    if isinstance(value, dict):
        for key, member in value.items():
            if _SURROGATE.search(str(key)):
                yield ValidationIssue(path, "encoding", f"has the key {key!a}, which is not valid UTF-8.")
            else:
                yield from _find_encoding_issues(member, (*path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _find_encoding_issues(item, (*path, index))
    elif isinstance(value, str) and _SURROGATE.search(value):
        yield ValidationIssue(path, "encoding", "is not valid UTF-8: the value contains a lone surrogate.")


def _validate_settings(settings: Json) -> tuple[Json, list[ValidationIssue]]:
    if issues := list(_find_encoding_issues(settings)):
        return settings, issues
    try:
        return Validator(get_config_schema(), coerce_to_string=True, show_values=False).repair_and_validate(settings)
    except ValueError as error:
        raise ConfigError(f"Settings must be strings, numbers, lists and dicts: {error}.") from None


def _get_base_directory(file: Path | None) -> Path:
    return file.parent.absolute() if file else Path.cwd()


def _with_absolute_paths(settings: Json, base_directory: Path, *, portable: bool = False) -> Any:
    """Return a copy of `settings` with each path resolved against `base_directory`.

    If `portable` is true, paths that start with `~` or a variable are unchanged.
    """

    def resolve_paths(value: Any, pointer: str) -> Any:
        if isinstance(value, dict):
            return {key: resolve_paths(member, pointer + to_pointer([key])) for key, member in value.items()}
        if isinstance(value, (list, tuple)):
            return [resolve_paths(item, f"{pointer}/{index}") for index, item in enumerate(value)]
        if portable and isinstance(value, str) and value.startswith(("~", "${")):
            return value
        if isinstance(value, (str, Path)) and value and _PATH_POINTER.fullmatch(pointer) and not is_url(str(value)):
            # Path.expanduser can raise RuntimeError.
            return os.path.normpath(base_directory / os.path.expanduser(value))  # noqa: PTH111
        return value

    return resolve_paths(settings, "")


def _make_config_error(issues: list[ValidationIssue], file: Path | None, text: str) -> ConfigError:
    """Return an error with one line for each issue: its location in `file`, or only its key if `file` is None."""
    if file is None:
        messages = [str(issue._replace(path=issue.path[-1:])) for issue in issues]
    else:
        name = format_path(file.absolute())
        lines = find_lines(text, [to_pointer(issue.path) for issue in issues])
        messages = [f"{name}:{lines[to_pointer(issue.path)]}: {issue}" for issue in issues]
    return ConfigError("\n".join(messages))
