"""States the security-relevant settings in effect, after flags and environment variables, as rows for the report."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import format_names
from openapi_mcp.ci.deployment import has_audit_log, redact_server_url, resolve_server_url
from openapi_mcp.ci.tool_overrides import list_spec_overrides
from openapi_mcp.config.overrides import read_environment_overrides
from openapi_mcp.config.variables import VARIABLE_PATTERN, make_variable_name
from openapi_mcp.model.urls import get_origin, is_https_or_loopback, is_loopback, is_url

# The label and the effect of each tool setting that relaxes a safeguard, keyed by the setting's name and value.
_TOOL_SETTING_EFFECTS = {
    ("destructive", False): ("Exempt from confirmation", "Runs without confirmation, even if the call is destructive"),
    ("read", True): ("Marked as read-only", "Treated as reads, whatever the HTTP method"),
    ("check_conflicts", False): ("Conflict checks", "May overwrite a change that someone else just made"),
    ("put", "raw"): ("Unchecked updates", "May clear omitted fields and overwrite someone else's change"),
    ("put", "partial"): ("Partial updates", "The API is trusted to keep the fields that a call omits"),
    ("authenticate", True): ("Forced credential", "The credential is sent even if the spec requires none"),
    ("extra_query", True): ("Undeclared parameters", "May send query parameters that the spec does not declare"),
}
_SERVER_LIST_EFFECTS = {
    "allowed_origins": ("Web pages", "Pages at these origins may call the bridge from a browser"),
    "allowed_hosts": ("Host names", "The bridge also accepts requests for these names"),
    "trusted_proxies": ("Proxies", "These addresses are trusted to report a caller's IP address"),
}


class Fact(NamedTuple):
    label: str
    text: str  # code spans are in backticks
    is_warning: bool = False  # whether the setting removes a safeguard
    has_tool_label: bool = False  # whether the report also labels the affected tools


def list_api_facts(catalog: Catalog, api: Api) -> list[Fact]:
    return [
        *_describe_encryption(catalog, api),
        *_describe_api_safeguards(api),
        *_describe_tool_settings(catalog, api),
        *_describe_redaction(catalog, api),
        *_describe_spec_source(catalog, api),
    ]


def list_bridge_facts(catalog: Catalog, *, is_locked: bool = False) -> list[Fact]:
    """Return the facts that apply to all APIs. `is_locked` is the value of `--locked`."""
    return [
        *_describe_connection(catalog),
        _describe_files(catalog),
        _describe_audit_log(catalog),
        _describe_spec_updates(catalog, is_locked=is_locked),
        *_describe_overrides(catalog),
    ]


def _format_code_list(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _describe_encryption(catalog: Catalog, api: Api) -> Iterator[Fact]:
    tools = catalog.tools(entry.name for entry in api.all_entries if catalog.can_call(entry))
    tool_urls = {resolve_server_url(api, tool) for tool in tools if tool.request_template.server}
    urls = [url for url in (resolve_server_url(api), *tool_urls) if get_origin(url)]
    if not all(is_https_or_loopback(get_origin(url)) for url in urls):
        yield Fact("Encryption", "Requests and their credentials cross the network unencrypted, over HTTP.", True)
    elif any(get_origin(url).startswith("https:") for url in urls):
        suffix = ", and a private certificate authority is also trusted (`tls.ca`)" if api.config.tls.ca else ""
        yield Fact("Encryption", f"HTTPS. The API's certificate is verified{suffix}.")


def _describe_api_safeguards(api: Api) -> Iterator[Fact]:
    config = api.config
    if config.validation == "relaxed":
        text = "Relaxed: values that the spec forbids are sent to the API (`validation: relaxed`)."
        yield Fact("Argument checks", text, True, has_tool_label=True)
    else:
        yield Fact("Argument checks", "Strict: values that the spec forbids are rejected before they are sent.")
    if not config.check_conflicts:
        text = "Off, unless on for a tool: an update may overwrite someone else's change (`check_conflicts: false`)."
        yield Fact("Conflict checks", text, True)
    if config.post_reads:
        text = "A POST that is inferred to be a read is allowed even with read-only access (`post_reads: true`)."
        yield Fact("Inferred reads", text, True)
    if config.rate_limit:
        yield Fact("Rate limit", f"At most `{config.rate_limit}` requests to the API.")


def _describe_tool_settings(catalog: Catalog, api: Api) -> Iterator[Fact]:
    entries = [entry for entry in api.all_entries if catalog.can_call(entry)]
    for (setting, value), (label, effect) in _TOOL_SETTING_EFFECTS.items():
        if setting == "destructive" and catalog.config.confirm == "writes":
            continue  # every write still needs confirmation
        names_by_source = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.name):
            if getattr(entry.config, setting) == value:
                names_by_source["the config"].append(entry.name)
            elif (setting, value) in list_spec_overrides(entry):
                names_by_source["the spec or an overlay"].append(entry.name)
        for source, names in names_by_source.items():
            text = f"{effect} (`{setting}: {str(value).lower()}` in {source}): {_format_code_list(names)}."
            yield Fact(label, text, True, has_tool_label=setting in ("destructive", "read"))
    if names := sorted(entry.name for entry in entries if entry.config.multi_segment):
        text = f"An argument may add segments to the request's path (`multi_segment`): {_format_code_list(names)}."
        yield Fact("Path arguments", text, True)


def _describe_redaction(catalog: Catalog, api: Api) -> Iterator[Fact]:
    entries = [entry for entry in api.all_entries if catalog.can_call(entry)]
    names_by_field = defaultdict(list)
    for entry in entries:
        for field in dict.fromkeys(entry.config.redact):
            names_by_field[field].append(entry.name)
    scopes = [
        f"`{field}` for {'every tool' if len(names) == len(entries) else format_names(names)}"
        for field, names in sorted(names_by_field.items())
    ]
    if scopes:
        limit = "The same data in another field, or in free text, still reaches the agent."
        yield Fact("Redacted fields", f"Masked in responses: {'; '.join(scopes)}. {limit}")


def _describe_spec_source(catalog: Catalog, api: Api) -> Iterator[Fact]:
    def format_location(location: str) -> str:
        return redact_server_url(location, catalog) if is_url(location) else Path(location).name

    if is_url(api.config.spec):
        yield Fact("Spec source", f"Downloaded from `{format_location(api.config.spec)}` when the bridge starts.")
    if overlays := [format_location(overlay) for overlay in api.config.overlays]:
        yield Fact("Spec edits", f"The spec is modified by {_format_code_list(overlays)}.")
    if roots := [format_location(root) for root in api.config.ref_root]:
        yield Fact("Spec includes", f"The spec may also load files from {_format_code_list(roots)}.")


def _describe_connection(catalog: Catalog) -> Iterator[Fact]:
    server = catalog.config.server
    if server.transport == "stdio":
        yield Fact("Connection", "The agent's application starts the bridge as a local process (`stdio`).")
        return
    reach = "this computer only" if is_loopback(server.host) else "the network"
    text = f"HTTP on `{server.host}`, port {server.port}, reachable from {reach} (`{server.transport}`)."
    if server.public_url:
        text += f" A proxy publishes it at `{redact_server_url(server.public_url, catalog)}`."
    yield Fact("Connection", text)
    for setting, (label, effect) in _SERVER_LIST_EFFECTS.items():
        if values := getattr(server, setting):
            yield Fact(label, f"{effect}: {_format_code_list(values)}.")
    limit = f"At most `{server.rate_limit}` calls for each caller." if server.rate_limit else "None."
    yield Fact("Caller rate limit", limit)
    if server.store and server.store != "memory":
        store = "a SQLite file" if server.store.startswith("sqlite:") else "Redis"
        yield Fact("Stored data", f"Sign-ins and long API responses are stored in {store}.")


def _describe_files(catalog: Catalog) -> Fact:
    if not catalog.config.files:
        return Fact("Local files", "Calls cannot read or write local files.")
    directory = Path(catalog.config.files)
    if Path.home().is_relative_to(directory):
        name = "a directory that includes the user's entire home directory"
    elif catalog.config_directory.is_relative_to(directory):
        name = "a directory that includes the project's own files"
    else:
        name = f"the directory `{directory.name}`"
    return Fact("Local files", f"Calls can upload from, and download to, {name} (`files`).", True)


def _describe_audit_log(catalog: Catalog) -> Fact:
    server = catalog.config.server
    if not has_audit_log(server):
        return Fact("Audit log", f"Off: calls are not logged (`log_level: {server.log_level}`).", True)
    if server.log_arguments:
        return Fact("Audit log", "Each call is logged, including its argument values (`log_arguments: true`).", True)
    return Fact("Audit log", "Each call is logged, without its argument values.")


def _describe_spec_updates(catalog: Catalog, *, is_locked: bool) -> Fact:
    if is_locked and not Path(catalog.config.lock).exists():
        return Fact("Later changes", "The bridge will not start, because `--locked` needs a lock file.", True)
    if is_locked:
        return Fact("Later changes", "`--locked` is set, so the bridge serves only tools that match the lock file.")
    moment = "while the bridge runs (`watch`)" if catalog.config.server.watch else "when the bridge next starts"
    text = f"`--locked` is not set, so a change to the spec or the config takes effect {moment}, without review."
    return Fact("Later changes", text, any(is_url(api.spec) for api in catalog.config.apis.values()))


def _describe_overrides(catalog: Catalog) -> Iterator[Fact]:
    """Yield the settings whose values the config file alone does not determine."""
    sources = catalog.sources
    flags = sorted(sources.overrides.keys() - {"spec", "lock"})
    variables = [
        make_variable_name([key])
        for key, value in read_environment_overrides(sources.environ).items()
        if value is not None and key not in sources.overrides
    ]
    if flags:
        yield Fact("Set by flags", f"{_format_code_list(flags)}. The bridge must be started with the same flags.")
    if variables:
        yield Fact("Set by variables", f"{_format_code_list(variables)}. The bridge must run with the same values.")
    unset_settings = [
        f"`server.{name}` (`{match['name']}`)"
        for name, value in ((catalog.raw_config or {}).get("server") or {}).items()
        if isinstance(value, str) and name not in sources.overrides and make_variable_name([name]) not in variables
        for match in VARIABLE_PATTERN.finditer(value)
        if not match["escaped"] and match["default"] is None and match["name"] not in sources.environ
    ]
    if unset_settings:
        text = f"This report assumes the default for {format_names(unset_settings)}, because the variable is not set."
        yield Fact("Unknown settings", text, True)
