"""Describes and compares the deployment-specific settings that lock files omit.

These are the base URLs, caller authentication, and the values of headers and credentials.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import BREAKING, COMPATIBLE, RISKY, Change, ChangeImpact, format_names
from openapi_mcp.ci.url_redaction import iter_url_secrets, redact_url
from openapi_mcp.config.settings import Credential, ServerConfig
from openapi_mcp.model.errors import CallRejectedError, ConfigError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.tool import Tool
from openapi_mcp.model.urls import is_loopback, strip_url_secrets

# The change code for each setting that affects what an agent can access or who can call the bridge.
_API_SETTING_CODES = {
    "auth": "auth-changed",
    "schemes": "auth-changed",
    "tls": "auth-changed",
    "headers": "header-changed",
    "credential_origins": "server-changed",
    "redirect_origins": "server-changed",
    "validation": "guard-changed",
    "rate_limit": "guard-changed",
}
_SERVER_SETTING_CODES = {
    **dict.fromkeys(("transport", "host", "public_url", "tokens", "oauth", "sign_in", "no_auth"), "entry-changed"),
    **dict.fromkeys(("allowed_hosts", "allowed_origins", "allowed_ips", "trusted_proxies"), "entry-changed"),
    **dict.fromkeys(("rate_limit", "log_arguments", "audit_claim", "watch"), "guard-changed"),
}
# Adding or removing these settings only restricts access or adds a safeguard. Any other change may widen access.
_SAFE_TO_ADD = re.compile(r"(^|\.)(rate_limit|allowed_ips|required_scopes|audit_claim)$")
_SAFE_TO_REMOVE = re.compile(r"^(files|server\.(tokens\..*|no_auth|allowed_(hosts|origins))|apis\..*_origins)$")
_COMPATIBLE_TO_REMOVE = ("server.watch",)
_PATH_SETTING = re.compile(r"files|apis\..+\.(tls\.\w+|(auth|schemes\..+)\.(file|oauth\.private_key))")


def resolve_server_url(api: Api, tool: Tool | None = None) -> str:
    """Return the unredacted base URL of `tool`, or of `api`. An unset variable is left unexpanded."""
    try:
        return api.create_target().get_base_url(tool) if tool else api.create_target().base_url
    except ConfigError, CallRejectedError:
        url = api.config.base_url or (tool and tool.request_template.server) or api.spec.overview.server
        for name, value in api.config.server_variables.items():
            url = url.replace(f"{{{name}}}", value)
        return url.rstrip("/")


def redact_server_url(url: str, catalog: Catalog) -> str:
    """Return `url` with its secrets redacted, including an API key in the path."""
    return redact_url(url, iter_url_secrets(catalog))


def has_audit_log(server: ServerConfig) -> bool:
    return server.log_level in ("debug", "info")


def describe_inbound_auth(server: ServerConfig) -> Iterator[str]:
    """Yield a description of each kind of caller that `server` accepts."""
    if server.transport != "stdio":
        yield from _describe_http_callers(server)
        return
    yield "Any program that starts the bridge as a local process, with no authentication or access rules"
    if server.has_auth or server.no_auth:
        yield from (f"Only if served over HTTP instead: {text}" for text in _describe_http_callers(server))


def _describe_http_callers(server: ServerConfig) -> Iterator[str]:
    ip_restriction = f", from {' or '.join(server.allowed_ips)}" if server.allowed_ips else ""
    if server.tokens:
        yield f"Anyone with an access key for the bridge itself (key names: {', '.join(server.tokens)}){ip_restriction}"
    if oauth := server.oauth:
        scopes = f" with the scopes {' '.join(oauth.required_scopes)}" if oauth.required_scopes else ""
        yield f"Anyone authorized by {strip_url_secrets(oauth.issuer)}{scopes}{ip_restriction}"
    if provider := server.sign_in:
        yield f"Users who sign in at {strip_url_secrets(provider.issuer or provider.authorization_url)}{ip_restriction}"
    if server.has_auth:
        return
    is_public = not is_loopback(urlsplit(server.public_url).hostname or "localhost")
    if server.no_auth:
        address = strip_url_secrets(server.public_url) if is_public else server.host
        yield f"Anyone who can connect to {address}, without authentication{ip_restriction}"
    elif is_public or not is_loopback(server.host):
        yield "Only callers with the value of OPENAPI_MCP_ACCESS_TOKEN. The bridge will not start until that is set"
    else:
        yield "Any local program, without authentication, unless OPENAPI_MCP_ACCESS_TOKEN is set where the bridge runs"


def diff_deployments(old: Catalog, new: Catalog) -> Iterator[Change]:
    old_servers, new_servers = _get_server_urls_by_tool(old), _get_server_urls_by_tool(new)
    tools_by_server_change: dict[tuple[str, str], list[str]] = defaultdict(list)
    old_key_by_new_key = {key: key for key in new.apis}
    for name, server in new_servers.items():
        if name in old_servers:
            old_key_by_new_key[new.get_api_for_tool(name).key] = old.get_api_for_tool(name).key
        if old_servers.get(name, server) != server or (name not in old_servers and server not in old_servers.values()):
            tools_by_server_change[old_servers.get(name, ""), server].append(name)
    for (old_url, new_url), names in tools_by_server_change.items():
        tools_suffix = "" if len(names) == len(new_servers) else f" of {format_names(names)}"
        old_url, new_url = redact_server_url(old_url, old) or "none", redact_server_url(new_url, new) or "none"
        yield Change(RISKY, "server-changed", f"The server{tools_suffix} changes from {old_url} to {new_url}.")
    if has_audit_log(old.config.server) != has_audit_log(new.config.server):
        impact, state = (COMPATIBLE, "on") if has_audit_log(new.config.server) else (RISKY, "off")
        message = f"The audit log is now {state}, because `server.log_level` is {new.config.server.log_level}."
        yield Change(impact, "guard-changed", message)
    old_settings = _collect_settings(
        old, {key: old.apis[old_key] for key, old_key in old_key_by_new_key.items() if old_key in old.apis}
    )
    new_settings = _collect_settings(new, new.apis)
    for code, path in sorted(old_settings.keys() | new_settings.keys()):
        if old_settings.get((code, path)) != new_settings.get((code, path)):
            impact, description = _classify_setting_change(
                path, was_set=(code, path) in old_settings, is_set=(code, path) in new_settings
            )
            yield Change(impact, code, f"`{path}` {description}.")  # omits the value, which may be a secret


def _get_server_urls_by_tool(catalog: Catalog) -> dict[str, str]:
    default_urls = {key: resolve_server_url(api) for key, api in catalog.apis.items()}
    tool_api_pairs = [(tool, catalog.get_api_for_tool(tool.name)) for tool in catalog.get_callable_tools()]
    return {
        tool.name: resolve_server_url(api, tool) if tool.request_template.server else default_urls[api.key]
        for tool, api in tool_api_pairs
    }


def _classify_setting_change(path: str, *, was_set: bool, is_set: bool) -> tuple[ChangeImpact, str]:
    if not was_set:
        return COMPATIBLE if _SAFE_TO_ADD.search(path) else RISKY, "is now set"
    if not is_set and path in _COMPATIBLE_TO_REMOVE:
        return COMPATIBLE, "is no longer set"
    if not is_set:
        return BREAKING if _SAFE_TO_REMOVE.search(path) else RISKY, "is no longer set"
    return RISKY, "has a different value"


def _collect_settings(catalog: Catalog, apis: dict[str, Api]) -> dict[tuple[str, str], Any]:
    """Return the security-relevant settings, keyed by change code and config path."""
    server = msgspec.to_builtins(catalog.config.server)
    sections: list[tuple[str, str, Any]] = [("files-changed", "files", catalog.config.files)]
    sections += [(code, f"server.{name}", server.get(name)) for name, code in _SERVER_SETTING_CODES.items()]
    for key, api in apis.items():
        settings = _normalize_api_settings(api)
        sections += [(code, f"apis.{key}.{name}", settings.get(name)) for name, code in _API_SETTING_CODES.items()]
        for pattern, tool in api.config.tools.items():
            private_pins = {name: [value] for name, value in tool.pin.items() if name.lower() in catalog.private_pins}
            sections.append(("pin-changed", f"apis.{key}.tools.{pattern}.pin", private_pins))
    config_directory = Path(os.path.normpath(catalog.config_directory))
    return {
        (code, path): leaf
        for code, section_path, value in sections
        for path, leaf in _flatten_setting(section_path, value, config_directory)
    }


def _normalize_api_settings(api: Api) -> Json:
    """Return the config of `api` as JSON, with equivalent forms of a setting converted to one form."""
    config = api.config
    normalized = replace(
        config,
        auth=normalize_credential(config.auth) if config.auth is not None else None,
        schemes={name: normalize_credential(credential) for name, credential in config.schemes.items()},
        headers={name.lower(): value for name, value in config.headers.items()},
    )
    return dict(msgspec.to_builtins(normalized))


def normalize_credential(credential: Credential | str) -> Credential:
    return Credential(token=credential) if isinstance(credential, str) else credential


def _flatten_setting(path: str, value: Any, config_directory: Path) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each non-empty leaf of `value`.

    File paths are made relative to `config_directory`, so that two checkouts compare as equal.
    """
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten_setting(f"{path}.{key}", member, config_directory)
    elif isinstance(value, str) and _PATH_SETTING.fullmatch(path) and Path(value).is_relative_to(config_directory):
        yield path, Path(value).relative_to(config_directory)
    elif value:
        yield path, value
