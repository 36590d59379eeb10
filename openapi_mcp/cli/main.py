"""The entry point of the `openapi-mcp` command."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from openapi_mcp.cli import call, ci, contract, package, report, serve, sessions, setup, usage
from openapi_mcp.cli.process import configure_process
from openapi_mcp.cli.terminal import sanitize_text
from openapi_mcp.model.version import VERSION

_HELP_SECTIONS = {
    "Use an API": (serve.serve, serve.demo, serve.tools, call.call, call.script),
    "Set up": (setup.init, setup.install, setup.login, setup.doctor, setup.generate, setup.completion, setup.schema),
    "Publish": (package.package,),
    "Administer": (sessions.sessions, usage.usage),
    "In CI": (ci.lock, ci.check, ci.diff, contract.run_tests, report.report),
}
_NAME_WIDTH = 10
_LIST_MARGIN_WIDTH = 6  # columns of padding that click adds around a command's name and summary
_ERROR_EXIT_CODE = 2


class _CommandGroup(click.Group):
    """Lists commands by section in --help, and prints a `BridgeError` without a traceback."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summary_width = formatter.width - _NAME_WIDTH - _LIST_MARGIN_WIDTH
        for heading, commands in _HELP_SECTIONS.items():
            rows = [
                (f"{command.name:{_NAME_WIDTH}}", command.get_short_help_str(summary_width)) for command in commands
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        from openapi_mcp.model.errors import BridgeError

        try:
            return super().invoke(ctx)
        except BridgeError as error:
            label = click.style("error:", fg="red", bold=True)
            click.echo(f"{label} {sanitize_text(str(error))}", err=True)
            ctx.exit(_ERROR_EXIT_CODE)


@click.group(
    cls=_CommandGroup,
    commands=[command for commands in _HELP_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""\b
Examples:
  openapi-mcp demo
  openapi-mcp tools spec.yaml
  openapi-mcp install cursor spec.yaml

Exit codes: 0 success, 1 findings or a failed call, 2 unable to run.""",
)
@click.version_option(VERSION, "-V", "--version", message="openapi-mcp %(version)s")
def cli() -> None:
    """Serve any REST API with an OpenAPI document as an MCP server."""


def main(arguments: list[str] | None = None, name: str = "openapi-mcp") -> None:
    configure_process()
    try:
        cli.main(arguments, prog_name=name)
    finally:
        gc.freeze()  # skip the full garbage collection at interpreter exit


def main_for(config: Path) -> None:
    """Run the CLI of a generated project, with `config` as its config file and `serve` as the default command."""
    os.environ["OPENAPI_MCP_CONFIG"] = str(config)
    arguments = sys.argv[1:]
    if not arguments or arguments[0] not in (*cli.commands, "-h", "--help", "-V", "--version"):
        arguments = ["serve", *arguments]
    main(arguments, name=Path(sys.argv[0]).stem)
