"""Defines the options that commands share, and builds a `Bridge` from their values."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openapi_mcp.cli.terminal import show_progress

if TYPE_CHECKING:
    from openapi_mcp.bridge.api import Bridge
    from openapi_mcp.bridge.options import RuntimeOptions
    from openapi_mcp.config.load import ConfigSources

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]
FILE_PATH = click.Path(dir_okay=False, path_type=Path)
LOG_LEVELS = click.Choice(["debug", "info", "warning", "error"])


def _make_pair_parser(separator: str) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], dict[str, str]]:
    """Return a click callback that splits each value at `separator` and collects the pairs into a dict."""

    def parse_pairs(_: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
        parsed = {}
        for pair in pairs:
            if separator not in pair:
                raise click.BadParameter(f"expected {option.metavar}")  # omit the value, which may be a secret
            name, value = pair.split(separator, 1)
            parsed[name.strip()] = value.strip()
        return parsed

    return parse_pairs


def combine_options(*options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def make_flag(*names: str, help_text: str) -> Decorator:
    return click.option(*names, is_flag=True, help=help_text)


def make_repeatable_option(*names: str, metavar: str, help_text: str, separator: str = "") -> Decorator:
    callback = _make_pair_parser(separator) if separator else None
    return click.option(*names, multiple=True, metavar=metavar, callback=callback, help=f"{help_text} Repeatable.")


settings_options = combine_options(
    click.option(
        "-c",
        "--config",
        type=FILE_PATH,
        envvar="OPENAPI_MCP_CONFIG",
        help="The config file. Default without SPEC: openapi-mcp.yaml.",
    ),
    click.option("--base-url", metavar="URL", help="The API's base URL. Overrides the spec's servers."),
    make_repeatable_option(
        "-H",
        "--header",
        "headers",
        metavar="'Name: value'",
        separator=":",
        help_text="A header to send to the API; ${VAR} is expanded.",
    ),
    make_repeatable_option(
        "--include", metavar="PATTERN", help_text="Include only matching tools: 'list_*', 'tag:pets' or 'GET /pets/*'."
    ),
    make_repeatable_option("--exclude", metavar="PATTERN", help_text="Exclude matching tools."),
    make_flag("--read-only", help_text="Include only read operations."),
    make_repeatable_option(
        "--overlay", "overlays", metavar="FILE", help_text="An OpenAPI Overlay to apply to the spec."
    ),
    click.option(
        "--mode",
        type=click.Choice(["auto", "direct", "search"]),
        help="direct lists every tool; search lists tools that find and call operations. Default: auto, by API size.",
    ),
    click.option(
        "--confirm", type=click.Choice(["destructive", "writes", "none"]), help="Which calls the user must confirm."
    ),
    click.option(
        "--scripts",
        "scripts",
        flag_value="on",
        default=None,
        help="Let the model run Python scripts that call the API.",
    ),
    click.option(
        "--no-scripts", "scripts", flag_value="off", default=None, help="Disable scripts, even for a large API."
    ),
    click.option("--files", type=click.Path(file_okay=False), help="The directory for uploads and downloads."),
    click.option("--server", metavar="SERVER", help="One of the spec's servers, by number, name or URL."),
    make_repeatable_option(
        "--server-var",
        "server_variables",
        metavar="NAME=VALUE",
        separator="=",
        help_text="A variable in the server URL.",
    ),
    make_repeatable_option(
        "--spec-header",
        "spec_headers",
        metavar="'Name: value'",
        separator=":",
        help_text="A header to send when fetching the spec.",
    ),
    make_repeatable_option(
        "--ref-root", metavar="DIR_OR_URL", help_text="An additional directory or URL that a $ref may point into."
    ),
    click.option(
        "--validation",
        type=click.Choice(["strict", "relaxed"]),
        help="Argument validation. Use relaxed if the spec is stricter than the API.",
    ),
    make_flag("--structured", help_text="Add outputSchema to tools and structuredContent to results."),
    click.option("--timeout", type=float, metavar="SECONDS", help="The total timeout of a call. Default: 30."),
)
spec_options = combine_options(
    click.argument("spec", required=False, type=click.Path(readable=False)), settings_options
)
lock_option = click.option(
    "--lock", type=click.Path(dir_okay=False), help="The lock file. Default: openapi-mcp.lock.json."
)
transport_options = combine_options(
    click.option(
        "--transport",
        type=click.Choice(["stdio", "http", "streamable-http", "sse"]),
        help="The MCP transport. Default: stdio.",
    ),
    click.option("--host", help="The address to listen on. Default: 127.0.0.1."),
    click.option("--port", type=int, help="The port to listen on. Default: 8000."),
    make_flag("--no-auth", help_text="Accept unauthenticated clients, even on a non-loopback address."),
)
# Every option of `serve`. `report` takes the same ones, so that it describes the bridge that they start.
serve_options = combine_options(
    spec_options,
    transport_options,
    click.option("--public-url", metavar="URL", help="The URL that clients use, if the server is behind a proxy."),
    click.option("--workers", type=int, help="The number of worker processes that share the port."),
    make_flag("--watch", help_text="Reload when the spec, an overlay or the config changes."),
    make_flag("--locked", help_text="Do not serve tools that differ from the lock file."),
    lock_option,
    click.option("--log-level", type=LOG_LEVELS, help="Default: info."),
    click.option(
        "--log-format", type=click.Choice(["auto", "text", "json"]), help="Default: text on a terminal, otherwise json."
    ),
    click.option("--secrets", metavar="NAME", help="Read variables that `install` saved under this name."),
    make_flag(
        "--percent-variables", help_text="Treat %{VAR} in other flags as ${VAR}. This keeps the host from expanding it."
    ),
    click.option(
        "--folder-with",
        "marker_file",
        metavar="FILE",
        help="Change to the nearest directory that contains FILE, searching upward from the current one.",
    ),
)


def change_to_marker_directory(marker_file: str | None) -> None:
    """Apply `--folder-with`: change to the nearest directory, searching upward, that contains `marker_file`."""
    if marker_file:
        working_directory = Path.cwd()
        candidates = (working_directory, *working_directory.parents)
        os.chdir(next((directory for directory in candidates if (directory / marker_file).exists()), working_directory))


def get_provided_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user passed, so that omitted ones do not override the config file."""
    # Compare with False by identity: 0 == False, but `--port 0` is a provided value.
    return {key: value for key, value in options.items() if value is not False and value not in (None, (), {})}


def build_config_sources(options: dict[str, Any], *, offline: bool = False) -> ConfigSources:
    from openapi_mcp.config.load import DEFAULT_CONFIG_FILE, ConfigSources
    from openapi_mcp.model.errors import ConfigError

    overrides = get_provided_options(options)
    if overrides.pop("percent_variables", False):
        overrides = _convert_percent_variables(overrides)
    file = overrides.pop("config", None)
    environ = dict(os.environ)
    if secrets_name := overrides.pop("secrets", None):
        environ = _merge_saved_secrets(environ, secrets_name)
    has_spec = overrides.get("spec") or environ.get("OPENAPI_MCP_SPEC")
    if not file and not has_spec:
        file = Path(DEFAULT_CONFIG_FILE)
        if not file.exists():
            raise ConfigError(
                f"Pass SPEC (the path or URL of an OpenAPI document) or --config. The current directory has no {file}."
            )
    return ConfigSources(file=file, overrides=overrides, environ=environ, offline=offline)


def _convert_percent_variables(value: Any) -> Any:
    """Replace `%{VAR}` with `${VAR}` in every string nested in `value`."""
    if isinstance(value, dict):
        return {key: _convert_percent_variables(member) for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_convert_percent_variables, value))
    return value.replace("%{", "${") if isinstance(value, str) else value


def _merge_saved_secrets(environ: dict[str, str], secrets_name: str) -> dict[str, str]:
    """Return `environ` with its empty or unset variables filled from those that `install` saved as `secrets_name`."""
    from openapi_mcp.config.saved_secrets import load_secret, make_variables_key
    from openapi_mcp.model.errors import ConfigError

    saved = load_secret(make_variables_key(secrets_name))
    if saved is None:
        raise ConfigError(f"--secrets: no secrets are saved as {secrets_name!r}. Run `openapi-mcp install` again.")
    missing = {name: value for name, value in saved.items() if not environ.get(name)}
    # Proxy settings are read from the process environment, not from `ConfigSources.environ`.
    os.environ |= {name: value for name, value in missing.items() if name.lower().endswith("_proxy")}
    return environ | missing


def open_bridge(
    options: dict[str, Any],
    *,
    offline: bool = False,
    is_compared: bool = False,
    runtime_options: RuntimeOptions | None = None,
) -> Bridge:
    """Build a `Bridge` from command-line `options`.

    `offline` is for commands that never call the API: credential variables may then be unset.
    """
    with show_progress("Reading the spec"):
        from msgspec.structs import replace

        from openapi_mcp.bridge.api import Bridge

        return Bridge(replace(build_config_sources(options, offline=offline), is_compared=is_compared), runtime_options)
