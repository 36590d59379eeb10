"""Resolves an API's base URL from the config and the spec's `servers`."""

from urllib.parse import urljoin, urlsplit

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.config.variables import VARIABLE_PATTERN
from openapi_mcp.model.errors import CallRejectedError, ConfigError
from openapi_mcp.model.operation import ApiOverview
from openapi_mcp.model.tool import Tool
from openapi_mcp.model.urls import get_origin, is_url, strip_url_secrets


class ApiTarget:
    """An API's base URL, origin and security schemes.

    `name` is the API's key in the config, or empty if there is only one API. `spec_uri` is where the spec was loaded
    from.
    """

    def __init__(self, name: str, api: ApiConfig, overview: ApiOverview, spec_uri: str) -> None:
        self.name = name
        self.schemes = overview.schemes
        self._has_configured_base_url = bool(api.base_url)
        self._spec_uri = strip_url_secrets(spec_uri)
        self._server_variables = api.server_variables
        if unset_variable := VARIABLE_PATTERN.search(" ".join((api.base_url, *api.server_variables.values()))):
            raise ConfigError(
                f"`base_url` or `server_variables` needs the variable {unset_variable['name']}, which is not set."
            )
        self.base_url = api.base_url.rstrip("/") or self._resolve_server_url(overview.server or "/", "")
        self.origin = get_origin(self.base_url)
        if not self.origin:
            raise ConfigError(f"{strip_url_secrets(api.spec)}: {_explain_missing_base_url(overview.server)}")
        self.warning = ""
        server_path = urlsplit(overview.server.replace("{", "").replace("}", "")).path.rstrip("/")
        if self._has_configured_base_url and server_path and not urlsplit(self.base_url).path:
            self.warning = f"The base URL has no path, but the spec's server ends in {server_path}."

    def get_base_url(self, tool: Tool) -> str:
        """Return the operation's own server URL if it has one and `base_url` is not configured, or else the API's."""
        if self._has_configured_base_url or not tool.request_template.server:
            return self.base_url
        url = self._resolve_server_url(tool.request_template.server, self.base_url)
        if not get_origin(url):
            raise CallRejectedError(f"The server {url!r} of {tool.name} is not a complete HTTP URL. Use --base-url.")
        return url

    def _resolve_server_url(self, server: str, fallback_base_url: str) -> str:
        """Substitute the server variables, and resolve `server` against the spec's URL or else `fallback_base_url`."""
        for name, value in self._server_variables.items():
            server = server.replace(f"{{{name}}}", value)
        base = self._spec_uri if is_url(self._spec_uri) else fallback_base_url
        if not base and server.startswith("//"):
            base = "https:"
        try:
            return urljoin(base, server).rstrip("/")
        except ValueError:
            return server


def _explain_missing_base_url(server: str) -> str:
    fix = "Set the API's URL with --base-url"
    if not server:
        return f"the spec declares no server. {fix}."
    if "{" in server:
        fix += ", or use --server-var"
    return f"the server {server!r} is not a complete HTTP URL. {fix}."
