"""Builds one plugin directory for Claude Code, Codex, Gemini CLI and Agent Plugins hosts.

Each host reads its own manifest, because each has its own syntax for variables and for the plugin's root.
"""

import json
import re
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.hosts.registry import HOSTS
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import Json, compute_digest
from openapi_mcp.model.version import VERSION
from openapi_mcp.setup.hosts.environment import NETWORK_VARIABLES, HostEnvironment
from openapi_mcp.setup.hosts.remote import build_remote_entry
from openapi_mcp.setup.package.contents import build_contents
from openapi_mcp.setup.package.runtime import build_launch_arguments, build_runtime_files
from openapi_mcp.setup.package.skill import build_skill, get_plain_title, to_plain_text
from openapi_mcp.setup.package.variables import Variable
from openapi_mcp.setup.scaffold import render_template

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 200
_NAME_PATTERN = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")  # valid in every host, and as the name of a skill
# Claude Code names a tool mcp__plugin_PLUGIN_SERVER__TOOL, so its server name need not repeat the plugin's.
_CLAUDE_SERVER_NAME = "api"
_AGENT_PLUGINS_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json"  # Codex reads no later version
# Codex forwards only the variables that an entry lists. uv and the bridge need these on a company network.
_FORWARDED_VARIABLES = (*NETWORK_VARIABLES, "UV_DEFAULT_INDEX", "UV_SYSTEM_CERTS")


class _ServerEntries(NamedTuple):
    claude_code: Json
    codex: Json
    gemini: Json
    agent_plugins: Json | None  # None if that format cannot express the entry


def validate_package_name(name: str) -> None:
    """Raise ConfigError unless `name` is valid for a plugin and for a bundle."""
    if len(name) > _MAX_NAME_CHARS or not _NAME_PATTERN.fullmatch(name):
        raise ConfigError(
            f"--name {name!r} is not a valid package name. Use up to {_MAX_NAME_CHARS} lowercase letters, digits and "
            "single hyphens, such as acme-shop."
        )


def build_plugin_files(
    bridge: Bridge | None, name: str, *, url: str = "", token_variable: str = ""
) -> dict[str, bytes]:
    """Return the plugin's files by relative path.

    With `url`, the plugin connects to that shared bridge, and `bridge` is only the source of the skill.
    """
    validate_package_name(name)
    files: dict[str, bytes] = {}
    if url:
        entries = _build_remote_entries(url, token_variable)
        token = Variable(name=token_variable, description="Your access token.", is_secret=True, is_required=True)
        variables = [token] if token_variable else []
    elif token_variable:
        raise ConfigError("--token-env names the token of a shared bridge, so it requires --url.")
    elif bridge is None:
        raise ConfigError("A plugin requires a spec, a config file or --url.")
    else:
        contents = build_contents(bridge)
        files |= build_runtime_files(contents, name)
        variables = [
            replace(variable, description=to_plain_text(variable.description, _MAX_DESCRIPTION_CHARS))
            for variable in contents.variables
        ]
        entries = _build_local_entries([variable.name for variable in variables])

    catalog = bridge.catalog if bridge else None
    files[f"skills/{name}/SKILL.md"] = build_skill(catalog, name, over_stdio=not url).encode()
    title = get_plain_title(catalog, name)
    readme = render_template("plugin-README.md", name=name, title=title, url=url, variables=variables)
    files["README.md"] = readme.encode()
    # Hosts cache a plugin by version, so the version must change whenever the content does.
    file_digests = {path: sha256(content).hexdigest() for path, content in files.items()}
    version = f"{VERSION}+{compute_digest([file_digests, list(entries)], length=12)}"
    metadata = {"name": name, "version": version, "description": f"Tools for {title}."}
    for path, manifest in _build_manifests(metadata, {"name": title}, entries, variables).items():
        files[path] = (json.dumps(manifest, indent=2, ensure_ascii=False) + "\n").encode()
    return dict(sorted(files.items()))


def _build_remote_entries(url: str, token_variable: str) -> _ServerEntries:
    claude_code, codex, gemini = (
        build_remote_entry(HOSTS[host], url, token_variable, "", {}, {}).settings
        for host in ("claude-code", "codex", "gemini")
    )
    if not token_variable:
        return _ServerEntries(claude_code, codex, gemini, {"type": "streamable-http", "url": url})
    claude_code["headers"] = {"Authorization": f"Bearer {_format_user_config(token_variable)}"}
    # Agent Plugins has no variables in headers, and Codex would prefer that manifest to its own.
    return _ServerEntries(claude_code, codex, gemini, None)


def _build_local_entries(variables: list[str]) -> _ServerEntries:
    def build_command(root_expression: str) -> Json:
        return {"command": "uv", "args": build_launch_arguments(root_expression)}

    codex_environment = HostEnvironment(HOSTS["codex"], {}, is_shared=True).build_settings(
        [*variables, *_FORWARDED_VARIABLES], uses_secret_store=False
    )
    return _ServerEntries(
        claude_code=build_command("${CLAUDE_PLUGIN_ROOT}")
        | {"env": {variable: _format_user_config(variable) for variable in variables}},
        # Codex starts the Agent Plugins entry, and adds the `env_vars` of this one.
        codex=build_command(".") | {"cwd": "."} | codex_environment,
        gemini=build_command("${extensionPath}") | {"env": {variable: f"${{{variable}}}" for variable in variables}},
        agent_plugins={"type": "stdio"} | build_command("${PLUGIN_ROOT}"),
    )


def _format_user_config(variable: str) -> str:
    return f"${{user_config.{variable}}}"


def _build_manifests(
    metadata: Json, author: Json, entries: _ServerEntries, variables: list[Variable]
) -> dict[str, Json]:
    """Return each manifest by relative path. `metadata` has the plugin's `name`, `version` and `description`."""
    name, description = metadata["name"], metadata["description"]
    user_config = {
        variable.name: {
            "type": "string",
            "title": variable.title,
            "description": variable.description,
            "sensitive": variable.is_secret,
            **({"required": True} if variable.is_required else {"default": ""}),
        }
        for variable in variables
    }
    gemini_settings = [
        {
            "name": variable.title,
            "description": variable.description,
            "envVar": variable.name,
            "sensitive": variable.is_secret,
        }
        for variable in variables
    ]
    manifests: dict[str, Json] = {
        ".claude-plugin/marketplace.json": {
            "name": name,
            "description": description,
            "owner": author,
            "plugins": [{"name": name, "description": description, "source": "./"}],
        },
        ".claude-plugin/plugin.json": metadata
        | {"author": author, "userConfig": user_config, "mcpServers": {_CLAUDE_SERVER_NAME: entries.claude_code}},
        ".codex-plugin/plugin.json": metadata | {"mcpServers": {name: entries.codex}},
        "gemini-extension.json": metadata | {"settings": gemini_settings, "mcpServers": {name: entries.gemini}},
    }
    if entries.agent_plugins:
        manifests["plugin.json"] = {"$schema": _AGENT_PLUGINS_SCHEMA.format("plugin")} | metadata
        manifests["mcp.json"] = {
            "$schema": _AGENT_PLUGINS_SCHEMA.format("mcp"),
            "mcpServers": {name: entries.agent_plugins},
        }
    return manifests
