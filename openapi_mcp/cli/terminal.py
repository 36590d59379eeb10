"""Writes CLI output: with color and progress indicators on a terminal, and as plain text in a pipe."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LABEL_COLORS = {
    **dict.fromkeys(("error", "breaking", "FAIL"), "red"),
    **dict.fromkeys(("warning", "WARN", "risky", "confirm"), "yellow"),
    **dict.fromkeys(("result", "compatible", "ok"), "green"),
}
_LABEL_AT_LINE_START = re.compile(r"^(error|warning|info|skipped|breaking|risky|compatible)(?= )", re.MULTILINE)
_MIN_TEXT_WIDTH = 30
_PIPE_TEXT_WIDTH = 10_000
_COLUMN_GAP = "  "
_READABLE_COLUMN_WIDTH = 24


def sanitize_text(text: str) -> str:
    """Replace control characters, so that a spec or a response cannot send escape sequences to the terminal."""
    return _CONTROL_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n"))


def write_stdout(text: str) -> None:
    """Write `text` to stdout: sanitized for a terminal, unchanged for a pipe."""
    click.echo(sanitize_text(text) if sys.stdout.isatty() else text, color=True)


def write_stderr(text: str) -> None:
    """Write a sanitized message to stderr."""
    click.echo(sanitize_text(text), err=True)


def _colorize_label(label: str) -> str:
    if os.environ.get("NO_COLOR"):
        return label
    return click.style(label, fg=_LABEL_COLORS.get(label.strip(), "cyan"), bold=True)


def print_labeled(label: str, text: str, label_width: int = 7) -> None:
    """Print a colored `label` followed by `text`, wrapped to the terminal width."""
    heading = f"  {_colorize_label(label.ljust(label_width))} "
    indent = "  " + " " * label_width + " "
    if sys.stdout.isatty():
        text_width = max(shutil.get_terminal_size().columns - len(indent), _MIN_TEXT_WIDTH)
    else:
        text_width = _PIPE_TEXT_WIDTH
    lines = []
    for line in sanitize_text(text).splitlines():
        lines += textwrap.wrap(line, text_width)
    click.echo(heading + f"\n{indent}".join(lines))


def print_with_colored_labels(text: str) -> None:
    click.echo(_LABEL_AT_LINE_START.sub(lambda match: _colorize_label(match[0]), text))


def _shows_progress() -> bool:
    """Return false in a pipe, and in CI systems, some of which attach a terminal and log every frame."""
    return sys.stderr.isatty() and os.environ.get("CI", "").lower() in ("", "0", "false")


@contextmanager
def show_progress(text: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner with `text` if stderr is a terminal outside CI, and yield a function that updates the text."""
    if not _shows_progress():
        yield lambda _: None
        return
    from rich.console import Console

    with Console(stderr=True).status(text) as status:
        yield status.update


@contextmanager
def show_progress_bar(text: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar if stderr is a terminal outside CI, and yield a function that sets its completed and total counts."""
    if not _shows_progress():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (text, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(text, total=None)
        yield lambda completed_count, total_count: progress.update(task, completed=completed_count, total=total_count)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns on a terminal, truncated to one line per row, or tab-separated values in a pipe."""
    cells = [[_collapse_whitespace(cell) for cell in row] for row in (headings, *rows)]
    if not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in cells))
        return
    widths = _compute_column_widths(cells)
    click.secho(_format_row(cells[0], widths), bold=True)
    for row in cells[1:]:
        click.secho(_format_row(row, widths), bold=False)


def _collapse_whitespace(text: str) -> str:
    return " ".join(sanitize_text(text).split())


def _compute_column_widths(cells: list[list[str]]) -> list[int]:
    """Return column widths that fit the terminal.

    Columns shrink from the right: first to `_READABLE_COLUMN_WIDTH`, then to zero. The first column never shrinks.
    """
    from rich.cells import cell_len

    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(cells[0]))]
    available_width = shutil.get_terminal_size().columns - len(_COLUMN_GAP) * (len(widths) - 1)
    for min_width in (_READABLE_COLUMN_WIDTH, 0):
        for column in reversed(range(1, len(widths))):
            excess = sum(widths) - available_width
            if excess > 0 and widths[column] > min_width:
                widths[column] = max(widths[column] - excess, min_width)
    return widths


def _format_row(row: list[str], widths: list[int]) -> str:
    from rich.cells import cell_len, set_cell_size

    formatted_cells = []
    for cell, width in zip(row, widths, strict=True):
        if width <= 1:
            continue  # too narrow for anything but the ellipsis
        if cell_len(cell) <= width:
            formatted_cells.append(set_cell_size(cell, width))
        else:
            formatted_cells.append(set_cell_size(cell, width - 1) + "…")
    return _COLUMN_GAP.join(formatted_cells).rstrip()
