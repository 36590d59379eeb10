"""The `report` command. It needs no credential and does not call the API."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openapi_mcp.cli.diff_inputs import (
    DiffInput,
    check_output_is_not_input,
    compare_inputs,
    describe_uncompared_settings,
    get_input_files,
    open_bridge_for_check,
    read_diff_input,
)
from openapi_mcp.cli.options import FILE_PATH, change_to_marker_directory, serve_options
from openapi_mcp.cli.terminal import show_progress, write_stderr

if TYPE_CHECKING:
    from openapi_mcp.catalog.catalog import Catalog
    from openapi_mcp.ci.report.page import Comparison
    from openapi_mcp.model.problem import Problem


@click.command(epilog="\b\nExample:\n  openapi-mcp report spec.yaml --diff old.yaml -o report.html")
@serve_options
@click.option(
    "--diff",
    "old",
    metavar="OLD",
    help="Show the changes since this spec, config or lock file. Default: the lock file, if it is stale.",
)
@click.option(
    "-o",
    "--output",
    type=FILE_PATH,
    default="openapi-mcp-report.html",
    help="The file to write. Default: openapi-mcp-report.html.",
)
def report(old: str | None, output: Path, locked: bool, marker_file: str | None, **options: Any) -> None:
    """Write an HTML report of what agents can do with an API.

    Pass the config, flags and environment variables that `serve` runs with.
    """
    from openapi_mcp.ci.check import check_catalog
    from openapi_mcp.ci.finding_tools import attribute_to_tools
    from openapi_mcp.ci.formatters import build_check_result
    from openapi_mcp.ci.report.page import render_report
    from openapi_mcp.documents.write import write_atomically
    from openapi_mcp.model.urls import is_url, strip_url_secrets

    if marker_file:  # --output and --diff are relative to the directory in which the command was started
        output, old = output.absolute(), str(Path(old).absolute()) if old and not is_url(old) else old
    change_to_marker_directory(marker_file)
    bridge = open_bridge_for_check(options)
    catalog, lock_path = bridge.catalog, Path(bridge.config.lock)
    old_options = options | {"spec": None, "config": bridge.sources.file}
    before = read_diff_input(old, old_options, ignore_deployment_options=True) if old else None
    inputs = [*get_input_files(bridge), lock_path, *(before.files if before else ())]
    check_output_is_not_input(output, inputs)
    with show_progress("Checking") as update_progress:
        problems = attribute_to_tools(catalog, check_catalog(catalog, bridge.sources.file, update_progress))
        base_name = strip_url_secrets(old) if old else str(lock_path)
        problems, comparison = _compare_catalog(catalog, before, base_name, problems)
        # A file that failed to load is named only by its finding, and `old` may be spelled in any way.
        names = {base_name, *(problem.source.file for problem in problems)}
        inputs += [Path(name) for name in names if name and not is_url(name)]
        update_progress("Writing the page")
        html = render_report(catalog, build_check_result(catalog, problems), comparison, inputs, is_locked=locked)
        write_atomically(output, html.encode())
    write_stderr(f"Wrote {output}.")


def _compare_catalog(
    catalog: Catalog, before: DiffInput | None, base_name: str, problems: list[Problem]
) -> tuple[list[Problem], Comparison | None]:
    """Return `problems` with all drift as one finding, and the changes since `before` or else a stale lock file."""
    from openapi_mcp.ci.drift import DRIFT_CODE, diff_against_lock, read_catalog_lock, summarize_drift
    from openapi_mcp.ci.formatters import build_diff_result
    from openapi_mcp.ci.lock import build_lock
    from openapi_mcp.ci.report.page import Comparison

    drift_problem = next((problem for problem in problems if problem.code == DRIFT_CODE), None)
    if not before and not drift_problem:
        return problems, None
    after = DiffInput(build_lock(catalog), catalog, [])
    changes = compare_inputs(before, after) if before else []
    if drift_problem:
        lock_path = Path(catalog.config.lock)
        lock = read_catalog_lock(catalog)
        drift = diff_against_lock(lock, after.lock)
        if not before:
            before, changes = DiffInput(lock, None, [lock_path]), drift
        is_listed = before.lock == lock or set(drift) <= set(changes)
        summary = summarize_drift(lock_path, drift, drift_problem.severity, is_listed=is_listed)
        problems = [problem for problem in problems if problem.code != DRIFT_CODE]
        problems = sorted([*problems, summary], key=lambda problem: problem.sort_key)
    assert before is not None
    result = build_diff_result(before.lock, after.lock, changes, None, "", "")
    return problems, Comparison(base_name, result, describe_uncompared_settings(before, after))
