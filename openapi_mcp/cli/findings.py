"""The options and the output step that `check`, `diff` and `test` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from openapi_mcp.cli.options import FILE_PATH, Decorator, combine_options, make_flag
from openapi_mcp.cli.terminal import print_with_colored_labels, write_stdout

if TYPE_CHECKING:
    from openapi_mcp.ci.formatters import CiResult

finding_options = combine_options(
    click.option(
        "--fail-on",
        type=click.Choice(["info", "warning", "error", "never"]),
        help="The lowest severity that causes exit code 1. Default: error.",
    ),
    click.option("--baseline", type=FILE_PATH, help="Ignore the findings recorded in this file."),
    make_flag("--update-baseline", help_text="Write the current findings to the --baseline file."),
)


def make_output_options(extra_format: str) -> Decorator:
    return combine_options(
        click.option(
            "--format",
            "output_format",
            type=click.Choice(["text", "json", "markdown", "github", extra_format]),
            default="text",
            help="The output format. Default: text.",
        ),
        click.option("-o", "--output", type=FILE_PATH, help="Write to this file instead of stdout."),
        make_flag("--all", "show_all", help_text="Show every occurrence of each code, not only the first few."),
    )


def validate_baseline_options(baseline: Path | None, update_baseline: bool, *outputs: Path | None) -> None:
    """Raise if the baseline cannot be used, so that the command fails before its slow work."""
    from openapi_mcp.ci.baseline import read_baseline, read_existing_baseline
    from openapi_mcp.model.errors import ConfigError

    if baseline is None:
        if update_baseline:
            raise click.UsageError("--update-baseline needs --baseline FILE.")
    elif not update_baseline:
        read_baseline(baseline)
    elif not read_existing_baseline(baseline) and baseline.resolve() in (path.resolve() for path in outputs if path):
        raise ConfigError(f"--baseline: {baseline} is also an output of this command. Choose another path.")


def check_output_is_writable(path: Path) -> None:
    """Raise ConfigError if `path` cannot be written. Leaves no file or directory behind."""
    from tempfile import TemporaryFile

    from openapi_mcp.model.errors import ConfigError

    try:
        TemporaryFile(dir=next(parent for parent in path.resolve().parents if parent.exists())).close()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def format_result(result: CiResult, output_format: str, *, show_all: bool) -> str:
    from openapi_mcp.ci.formatters import FORMATTERS

    return FORMATTERS[output_format](result._replace(max_problems_per_group=None) if show_all else result)


def write_output(text: str, output_format: str, output: Path | None) -> None:
    from openapi_mcp.documents.write import write_atomically

    if output:
        write_atomically(output, f"{text}\n".encode())
    elif output_format == "text":
        print_with_colored_labels(text)
    else:
        write_stdout(text)
