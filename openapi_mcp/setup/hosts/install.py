"""Adds a server entry to a host's config, or removes one."""

import os
import re
from pathlib import Path

import platformdirs

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.ci.drift import require_no_drift
from openapi_mcp.config.saved_secrets import delete_secret, load_secret, make_variables_key, save_secret
from openapi_mcp.hosts.names import derive_legacy_server_name, derive_remote_server_name, derive_server_name
from openapi_mcp.hosts.registry import HOSTS, Host, get_user_config_file, resolve_jsonc_variant
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.json_values import Json, compute_digest
from openapi_mcp.model.urls import get_origin
from openapi_mcp.setup.hosts.entry import HostEntry, has_same_source, merge_user_settings
from openapi_mcp.setup.hosts.files import HostFile, lock_host_file, set_entry
from openapi_mcp.setup.hosts.local import Project, build_local_entry
from openapi_mcp.setup.hosts.remote import build_remote_entry


class Installation:
    """One entry in a host's config: a local server (`bridge`) or a remote one (`url`).

    `add_entry` and `remove_entry` return a message for the user.
    """

    def __init__(
        self, host_name: str, *, scope: str, file: Path | None, name: str | None, bridge: Bridge | None, url: str | None
    ) -> None:
        self._host = HOSTS[host_name]
        self._path = (file or _get_default_config_file(self._host, scope)).absolute()
        self._project = Project(Path.cwd(), self._path) if scope == "project" else None
        self._bridge = bridge
        self._url = url or ""
        self._has_explicit_name = bool(name)
        self._name = name or self._derive_default_name()
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", self._name, re.ASCII):
            raise ConfigError(f"--name: {self._name!r} is not a valid server name. Use letters, digits and dashes.")
        self._is_default_user_file = file is None and scope != "project"

    @property
    def _secrets_name(self) -> str:
        return f"{self._name}-{compute_digest(str(self._path), length=8)}"

    def _derive_default_name(self) -> str:
        if self._bridge:
            return derive_server_name(self._bridge.catalog.title)
        return derive_remote_server_name(self._url)

    def _resolve_name(self, file: HostFile) -> str:
        """Return the entry's name in `file`. Earlier releases derived other names from a title or a URL's host."""
        title = self._bridge.catalog.title if self._bridge else get_origin(self._url).partition("//")[2]
        legacy_name = derive_legacy_server_name(title)
        if self._has_explicit_name or legacy_name == self._name or legacy_name not in file.entries:
            return self._name
        settings = self.build_entry().settings if self._bridge else {"url": self._url}
        for name in (self._name, legacy_name):
            if has_same_source(file.entries.get(name), settings, Path.cwd()):
                return name
        return self._name

    def build_entry(
        self,
        *,
        token_variable: str = "",
        client_id: str = "",
        headers: dict[str, str] | None = None,
        locked: bool = False,
    ) -> HostEntry:
        if self._bridge is None:
            return build_remote_entry(self._host, self._url, token_variable, client_id, headers or {}, os.environ)
        catalog = self._bridge.catalog
        if not any(catalog.get_tool(name) for name in catalog.entries):
            raise ConfigError(
                "The spec produces no tools, so nothing was installed. Run `openapi-mcp check` for details."
            )
        if locked:
            require_no_drift(catalog)
        return build_local_entry(self._host, self._bridge, self._secrets_name, locked=locked, project=self._project)

    def render_snippet(self, entry: HostEntry) -> str:
        """Return the text of a host config file that contains only `entry`."""
        return set_entry(self._host, text="", name=self._name, entry=entry.settings).strip()

    def add_entry(self, entry: HostEntry) -> str:
        with lock_host_file(self._host, self._path) as file:
            self._name = self._resolve_name(file)
            old_settings = file.entries.get(self._name)
            is_same_source = has_same_source(old_settings, entry.settings, Path.cwd())
            if old_settings is not None and not self._has_explicit_name and not is_same_source:
                raise ConfigError(
                    f"{self._path} already has a server called {self._name}. "
                    f"Pass --name {self._name} to replace it, or another --name to keep both."
                )
            secret_messages = self._save_secrets(entry.secrets)
            # Never merge with a different server's entry, which may contain that server's token.
            settings = merge_user_settings(file.entries[self._name], entry) if is_same_source else entry.settings
            backup_message = self._save_entry(file, settings)

        lines = [
            f"{'Updated' if old_settings else 'Added'} {self._name} in {self._path}.{backup_message}",
            *secret_messages,
        ]
        if entry.variables:
            lines.append(f"{self._host.title} must have {', '.join(entry.variables)} in its environment.")
        trust_step = self._host.trust_step if self._project else ""
        next_step = self._host.next_step.format(title=self._host.title)
        lines += [*entry.notes, f"Next, {next_step} {trust_step}".rstrip()]
        return "\n".join(lines)

    def _save_entry(self, file: HostFile, settings: Json | None) -> str:
        """Save `settings`, and return a sentence that names the backup, or "" if none was made.

        The backup of a project's config is stored outside the repository.
        """
        backup_directory = self._path.parent
        if self._project:
            backup_directory = (
                platformdirs.user_state_path("openapi-mcp") / "backups" / compute_digest(str(self._path), length=8)
            )
        backup = file.save_entry(self._name, settings, backup_directory)
        if backup is None:
            return ""
        return f" The backup is {backup if self._project else backup.name}."

    def _save_secrets(self, secrets: dict[str, str]) -> list[str]:
        """Save `secrets`, and return messages for the user. An empty value does not replace a previously saved one."""
        if not secrets:
            return []
        key = make_variables_key(self._secrets_name)
        saved = load_secret(key) or {}
        saved |= {name: value for name, value in secrets.items() if value}
        location = save_secret(key, saved)
        lines = []
        if saved:
            lines.append(f"Saved {', '.join(saved)} in {location}.")
        for name in secrets:
            if name not in saved:
                lines.append(f"{name} is not set. Set it and run `install` again.")
        return lines

    def _has_entry(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with lock_host_file(self._host, path) as file:
            return self._resolve_name(file) in file.entries

    def remove_entry(self) -> str:
        if self._host.legacy_user_file and self._is_default_user_file:
            paths = (self._path, Path.home() / self._host.legacy_user_file)
            self._path = next(filter(self._has_entry, paths), self._path)
        with lock_host_file(self._host, self._path) as file:
            self._name = self._resolve_name(file)
            if self._name not in file.entries:
                raise ConfigError(
                    f"{self._path} has no server called {self._name}.{format_suggestion(self._name, file.entries)}"
                )
            old_settings = file.entries[self._name]
            if not self._has_explicit_name and not has_same_source(
                old_settings, self.build_entry().settings, Path.cwd()
            ):
                raise ConfigError(
                    f"The server called {self._name} is for another API. Pass --name to select the entry to remove."
                )
            backup_message = self._save_entry(file, None)
        delete_secret(make_variables_key(self._secrets_name))
        return f"Removed {self._name} from {self._path}.{backup_message}"


def _get_default_config_file(host: Host, scope: str) -> Path:
    if scope != "project":
        return get_user_config_file(host)
    if not host.project_file:
        raise ConfigError(f"{host.title} has no project-level config. Omit --scope project.")
    return resolve_jsonc_variant(Path(host.project_file))
