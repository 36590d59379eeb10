"""Builds the entry with which a host starts the server over stdio. The entry never contains a secret."""

import os
import re
import shutil
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.config.literal_secrets import find_literal_secrets
from openapi_mcp.config.load import DEFAULT_API_NAME, load_unexpanded_settings
from openapi_mcp.config.variables import ENV_PREFIX, VARIABLE_PATTERN, get_credential_variable, make_variable_name
from openapi_mcp.executor.auth.sources import SavedLoginSource
from openapi_mcp.hosts.registry import Host
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import Json, dumps
from openapi_mcp.setup.hosts.arguments import build_serve_arguments
from openapi_mcp.setup.hosts.entry import HostEntry
from openapi_mcp.setup.hosts.environment import HostEnvironment

_COMMAND = "openapi-mcp"


class Project(NamedTuple):
    directory: Path
    host_file: Path  # the host's config file for this project


def build_local_entry(
    host: Host, bridge: Bridge, secrets_name: str, *, locked: bool, project: Project | None
) -> HostEntry:
    """Return the stdio entry for `bridge`.

    With `project`, the entry has no machine-specific values and no secrets to save, so it can be committed.
    """
    flags = _collect_flags(bridge)
    if locked:
        flags["lock"] = bridge.config.lock
    secrets = _extract_secrets(flags)
    variables = [name for name in _collect_required_variables(bridge) if name not in secrets]
    environment = HostEnvironment(host, bridge.sources.environ, is_shared=project is not None)
    if project:
        variables, secrets = sorted([*variables, *secrets]), {}
    elif not host.variable_syntax:  # the host cannot forward variables, so save their values as secrets
        secrets |= {name: bridge.sources.environ.get(name, "") for name in variables}
        secrets |= environment.get_proxies_with_credentials()
        variables = []

    notes: list[str] = []
    format_path = partial(_format_project_path, project.directory, host, notes) if project else str
    arguments = _escape_variables(build_serve_arguments(bridge.sources.file, flags, format_path))
    if locked:
        arguments.append("--locked")
    if secrets:
        arguments += ["--secrets", secrets_name]
    if bridge.config.server.transport != "stdio":
        arguments += ["--transport", "stdio"]
    if project and not host.project_path_prefix and project.host_file.is_relative_to(project.directory):
        # A host that is started in a subdirectory finds the project's config, but runs the server in the subdirectory.
        arguments += ["--folder-with", project.host_file.relative_to(project.directory).as_posix()]
    if project and not shutil.which(_COMMAND):
        notes.append(f"{_COMMAND} must be on PATH. Install it with `pipx install` or `uv tool install`.")

    command = [*([_COMMAND] if project else _get_launch_command()), *arguments]
    launch_settings = {"command": command} if host.uses_command_list else {"command": command[0], "args": command[1:]}
    settings = host.local_settings | launch_settings
    settings |= environment.build_settings(variables, uses_secret_store=bool(secrets) or _has_saved_login(bridge))
    return HostEntry(settings, variables, secrets, notes)


def _format_project_path(project_directory: Path, host: Host, notes: list[str], path: Path) -> str:
    if not path.is_relative_to(project_directory):
        notes.append(
            f"{path} is outside the project, so other users will not have it. "
            "Move it into the project and run `install` again."
        )
    same_drive = path.drive == project_directory.drive
    return (
        host.project_path_prefix + Path(os.path.relpath(path, project_directory)).as_posix()
        if same_drive
        else str(path)
    )


def _escape_variables(arguments: list[str]) -> list[str]:
    """Rewrite `${VAR}` in `arguments` as `%{VAR}`, which only the server expands.

    A host would expand `${VAR}` itself, exposing the secret on a command line that any process can read.
    """
    escaped_arguments = [re.sub(r"\$\{(?!workspaceFolder\})", "%{", argument) for argument in arguments]
    return arguments if escaped_arguments == arguments else [*escaped_arguments, "--percent-variables"]


def _has_saved_login(bridge: Bridge) -> bool:
    executors = bridge.executors.values()
    return any(
        isinstance(source, SavedLoginSource)
        for executor in executors
        for source in executor.credentials.sources.values()
    )


def _collect_flags(bridge: Bridge) -> Json:
    """Return the provided flags, plus flags for settings from this shell's environment, which the host lacks."""
    environ = bridge.sources.environ
    flags: Json = {
        key: environ.get(make_variable_name([key])) for key in ("spec", "base_url", "mode", "confirm", "files")
    }
    if environ.get(f"{ENV_PREFIX}READ_ONLY") and all(api.read_only for api in bridge.config.apis.values()):
        flags["read_only"] = True
    if environ.get(f"{ENV_PREFIX}SCRIPTS") and bridge.config.scripts != "auto":
        flags["scripts"] = bridge.config.scripts
    return flags | deepcopy(bridge.sources.overrides)


def _extract_secrets(flags: Json) -> dict[str, str]:
    """Replace each literal secret in `flags` with a variable, in place, and return the values by variable name."""
    secrets = {}
    for config_path in list(find_literal_secrets({"apis": {DEFAULT_API_NAME: flags}})):
        path = config_path[2:]  # such as ("base_url",) or ("headers", "X-Key")
        variable = make_variable_name(path)
        name = path[-1]
        if len(path) == 1:
            secret = flags[name]
            flags[name] = None  # no flag is needed: the server reads this setting from its variable
        elif isinstance(flags[path[0]], (list, tuple)):
            secret = flags[path[0]][int(name)]
            flags[path[0]] = ["${" + variable + "}" if item == secret else item for item in flags[path[0]]]
        else:
            secret = flags[path[0]][name]
            flags[path[0]][name] = "${" + variable + "}"
        if VARIABLE_PATTERN.search(secret):
            raise ConfigError(f"{name} mixes a variable with a literal secret. Put the entire value in a variable.")
        secrets[variable] = secret
    return secrets


def _collect_required_variables(bridge: Bridge) -> list[str]:
    return sorted(_find_setting_variables(bridge) | _find_credential_variables(bridge))


def _find_setting_variables(bridge: Bridge) -> set[str]:
    """Return the variables that the settings reference. One that has a default is included only if it is set."""
    settings = {
        key: value
        for key, value in load_unexpanded_settings(bridge.sources).items()
        if key not in ("server", "prompts", "test")
    }
    names = set()
    for variable in VARIABLE_PATTERN.finditer(dumps(settings)):
        if variable["escaped"]:
            continue
        if variable["default"] is None or variable["name"] in bridge.sources.environ:
            names.add(variable["name"])
    return names


def _find_credential_variables(bridge: Bridge) -> set[str]:
    """Return the credential variables that are set, plus the unset ones that an operation requires."""
    names = set()
    for key, executor in bridge.executors.items():
        for scheme in ("", *executor.target.schemes):
            name = get_credential_variable(executor.target.name, scheme)
            if bridge.sources.environ.get(name):
                names.add(name)
        for security in bridge.catalog.apis[key].security_requirements:
            if executor.credentials.select_bindings(security) is None:
                names.update(executor.credentials.get_required_variables(security))
    return names


def _get_launch_command() -> list[str]:
    """Return the command that runs this installation. `-P` keeps the host's working directory off `sys.path`."""
    script_name = "openapi-mcp.exe" if sys.platform == "win32" else "openapi-mcp"
    script = Path(sys.executable).with_name(script_name)
    if script.exists():
        return [str(script)]
    return [sys.executable, "-P", "-m", "openapi_mcp"]
