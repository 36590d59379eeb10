"""The bundling step of `package` and `generate`: a config, its specs and its lock file, without secrets."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.saved_scripts import load_script_code
from openapi_mcp.ci.lock import build_lock, render_lock
from openapi_mcp.config.load import DEFAULT_CONFIG_FILE, ConfigSources, load_unexpanded_settings
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.loader.bundle import Bundle
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import Json, dumps, to_pretty_json
from openapi_mcp.model.urls import is_url
from openapi_mcp.setup.package.portability import FILES_VARIABLE, make_settings_portable
from openapi_mcp.setup.package.variables import Variable, find_config_variables, find_credential_variables
from openapi_mcp.setup.scaffold import replace_secrets_with_variables, to_yaml

_URL_WITH_PASSWORD = re.compile(r'"url":"https?://[^"/:@]*:(?!\d+/)[^"@{]+@')  # a number is a port


class PackageContents(Struct, frozen=True, kw_only=True):
    files: dict[str, bytes]  # by relative POSIX path
    variables: tuple[Variable, ...]
    bridge: Bridge  # the bridge that `files` define


def build_contents(bridge: Bridge, *, is_portable: bool = True) -> PackageContents:
    """Return the bundled specs, config and lock file of `bridge`, and the variables that its user must set.

    With `is_portable`, the config serves stdio on another user's machine: it has no `server` section or local path.
    """
    documents = {key: Bundle(api.spec.document_set).value for key, api in bridge.catalog.apis.items()}
    if is_portable:
        for key, api in bridge.catalog.apis.items():
            _check_servers(api, documents[key])
    settings = _build_settings(bridge)
    files = make_settings_portable(settings, bridge.config) if is_portable else {}
    replace_secrets_with_variables(settings)
    for key, document in documents.items():
        files[settings["apis"][key]["spec"]] = (to_pretty_json(document) + "\n").encode()
    files[DEFAULT_CONFIG_FILE] = to_yaml(settings).encode()

    variables = find_config_variables(settings)
    # The lock file and the recorded handshake contain expanded settings, so a portable config is loaded without the
    # publisher's variables. Those in `files` are required to load it, and the directory's path is not recorded.
    names = find_config_variables({"files": settings.get("files")}) if is_portable else variables
    available = {**bridge.sources.environ, FILES_VARIABLE: bridge.config.files}
    packaged_bridge = _load_bridge(files, {name: available[name] for name in names if name in available})
    catalog = packaged_bridge.catalog
    files[Path(catalog.config.lock).name] = render_lock(build_lock(catalog))
    if is_portable:
        variables = find_credential_variables(catalog) | variables
    return PackageContents(
        files=files, variables=tuple(variables[name] for name in sorted(variables)), bridge=packaged_bridge
    )


def _check_servers(api: Api, document: Json) -> None:
    """Raise ConfigError if `api` has no base URL, or if a server URL in its bundled `document` has a password."""
    if not api.config.base_url:
        api.create_target()
    if _URL_WITH_PASSWORD.search(dumps(document)):
        raise ConfigError(
            f"A `url` in the spec of {api.title} has a password, which the package would contain. "
            "Remove it from the spec, or with an overlay."
        )


def _build_settings(bridge: Bridge) -> Json:
    """Return the unexpanded settings of `bridge`, with scripts inlined and each `spec` set to its bundled file."""
    settings = load_unexpanded_settings(bridge.sources)
    for development_setting in ("lock", "test"):
        settings.pop(development_setting, None)
    for name, script in (settings.get("saved_scripts") or {}).items():
        if script.pop("file", None):
            script["code"] = load_script_code(name, bridge.config.saved_scripts[name])
    for number, (key, api) in enumerate(bridge.catalog.apis.items(), start=1):
        api_settings = settings["apis"][key]
        for loader_setting in ("overlays", "ref_root", "spec_headers"):
            api_settings.pop(loader_setting, None)
        api_settings["spec"] = "openapi.json" if number == 1 else f"openapi-{number}.json"
        # A bundled spec is a local file, so a relative server URL must be resolved now.
        if is_url(api.config.spec) and not is_url(api.spec.overview.server) and "base_url" not in api_settings:
            api_settings["base_url"] = _resolve_base_url(api)
    return settings


def _resolve_base_url(api: Api) -> str:
    spec_uri = api.spec.document_set.root.document.uri
    return ApiTarget("", api.config, api.spec.overview, spec_uri).base_url


def _load_bridge(files: dict[str, bytes], environ: dict[str, str]) -> Bridge:
    with TemporaryDirectory() as directory:
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
        config_file = Path(directory, DEFAULT_CONFIG_FILE)
        try:
            return Bridge(ConfigSources(file=config_file, offline=True, environ=environ))
        except ConfigError as error:
            issues = re.sub(rf"(?m)^.*?{re.escape(DEFAULT_CONFIG_FILE)}:\d+: ", "", str(error))
            raise ConfigError(
                f"The packaged config is invalid without this machine's environment:\n{issues}\n"
                "Write the value in the config, or give its variable a default."
            ) from None
