"""The `package` command."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from openapi_mcp.cli.options import get_provided_options, open_bridge, spec_options
from openapi_mcp.cli.terminal import show_progress, write_stderr


@click.command(
    epilog="""\b
Examples:
  openapi-mcp package spec.yaml --format mcpb --output acme.mcpb
  openapi-mcp package --config team.yaml --format plugin --output acme-plugin
  openapi-mcp package --format plugin --url https://mcp.acme.example/mcp"""
)
@spec_options
@click.option(
    "--format",
    "package_format",
    type=click.Choice(["mcpb", "plugin"]),
    required=True,
    help="mcpb is a file for Claude Desktop; plugin is a directory for Claude Code, Codex and Gemini CLI.",
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The path to write. Default: NAME.mcpb or NAME-plugin."
)
@click.option("--name", help="The package's name. Default: derived from the API's title or from --url.")
@click.option("--url", metavar="URL", default="", help="Make the plugin connect to this shared bridge.")
@click.option(
    "--token-env",
    "token_variable",
    metavar="NAME",
    default="",
    help="With --url, the variable that holds each user's token for the bridge.",
)
def package(
    package_format: str, output: Path | None, name: str | None, url: str, token_variable: str, **options: Any
) -> None:
    """Build a bundle or plugin that others can install."""
    from openapi_mcp.config.load import DEFAULT_CONFIG_FILE
    from openapi_mcp.hosts.names import derive_remote_server_name, derive_server_name
    from openapi_mcp.setup.package.mcpb import build_bundle
    from openapi_mcp.setup.package.output import write_bundle, write_directory
    from openapi_mcp.setup.package.plugin import build_plugin_files, validate_package_name

    if url and package_format == "mcpb":
        raise click.UsageError("--url requires --format plugin. Claude Desktop adds a shared bridge as a connector.")
    if url and (filters := get_provided_options(options).keys() & {"read_only", "include", "exclude"}):
        flag = f"--{min(filters).replace('_', '-')}"
        raise click.UsageError(f"{flag} has no effect with --url. Limit the tools in the shared bridge's own config.")
    if token_variable and not url:
        raise click.UsageError("--token-env requires --url.")
    if name is not None:
        validate_package_name(name)

    has_spec = bool(get_provided_options(options)) or Path(DEFAULT_CONFIG_FILE).exists()
    bridge = open_bridge(options, offline=True) if has_spec or not url else None
    name = name or (derive_server_name(bridge.catalog.title) if bridge else derive_remote_server_name(url))
    with show_progress("Building the package"):
        if bridge and package_format == "mcpb":
            output = output or Path(f"{name}.mcpb")
            write_bundle(output, build_bundle(bridge, name))
            next_step = "To install it in Claude Desktop, double-click the file."
        else:
            output = output or Path(f"{name}-plugin")
            write_directory(output, build_plugin_files(bridge, name, url=url, token_variable=token_variable))
            next_step = "Its README.md has the installation commands for each host."
    if url and not urlsplit(url).path.strip("/"):
        write_stderr(f"warning: --url has no path. A bridge's MCP endpoint is usually {url.rstrip('/')}/mcp.")
    write_stderr(f"Wrote {output}. {next_step}")
