"""The `lock`, `check` and `diff` commands, for CI. None needs a credential or calls the API."""

import sys
from pathlib import Path
from typing import Any

import click

from openapi_mcp.cli.diff_inputs import (
    check_output_is_not_input,
    compare_inputs,
    describe_uncompared_settings,
    get_input_files,
    open_bridge_for_check,
    read_diff_input,
)
from openapi_mcp.cli.findings import (
    finding_options,
    format_result,
    make_output_options,
    validate_baseline_options,
    write_output,
)
from openapi_mcp.cli.options import lock_option, open_bridge, settings_options, spec_options
from openapi_mcp.cli.terminal import show_progress, write_stderr


@click.command(epilog="\b\nExample:\n  openapi-mcp lock spec.yaml && git add openapi-mcp.lock.json")
@spec_options
@click.option(
    "-o",
    "--output",
    "--lock",
    "lock",
    type=click.Path(dir_okay=False),
    help="The lock file to write. Default: openapi-mcp.lock.json.",
)
def lock(**options: Any) -> None:
    """Write a lock file of the tools, to commit and review."""
    from openapi_mcp.ci.lock import build_lock, render_lock
    from openapi_mcp.documents.parse import format_path
    from openapi_mcp.documents.write import write_atomically
    from openapi_mcp.model.text import format_count

    bridge = open_bridge(options, offline=True)
    catalog, path = bridge.catalog, Path(bridge.config.lock)
    check_output_is_not_input(path, get_input_files(bridge))
    with show_progress("Compiling the tools"):
        write_atomically(path, render_lock(build_lock(catalog)))
    message = f"Locked {format_count(len(catalog.tools()), 'tool')} in {format_path(path)}."
    if skipped_count := sum(1 for problem in catalog.problems() if problem.route):
        message += f" Skipped {format_count(skipped_count, 'operation')}; run `openapi-mcp check` for details."
    write_stderr(message)


@click.command(epilog="\b\nExample:\n  openapi-mcp check spec.yaml --fail-on warning --format github")
@spec_options
@lock_option
@finding_options
@make_output_options("sarif")
def check(
    fail_on: str | None,
    baseline: Path | None,
    update_baseline: bool,
    output_format: str,
    output: Path | None,
    show_all: bool,
    **options: Any,
) -> None:
    """Validate the spec, lint its tools and check the lock file."""
    from openapi_mcp.ci.baseline import filter_by_baseline
    from openapi_mcp.ci.check import check_catalog
    from openapi_mcp.ci.findings import should_fail
    from openapi_mcp.ci.formatters import build_check_result
    from openapi_mcp.contract.rules import CONTRACT_RULES

    validate_baseline_options(baseline, update_baseline, output)
    bridge = open_bridge_for_check(options)
    with show_progress("Checking") as update_progress:
        problems = check_catalog(bridge.catalog, bridge.sources.file, update_progress)
    check_output_is_not_input(output, [*get_input_files(bridge), Path(bridge.config.lock), *filter(None, [baseline])])
    baseline_summary = ""
    if baseline:
        baseline_result = filter_by_baseline(
            baseline, problems, bridge.catalog, lambda code, _: code not in CONTRACT_RULES, update=update_baseline
        )
        problems, baseline_summary = baseline_result.new_problems, str(baseline_result)
    result = build_check_result(bridge.catalog, problems, baseline_summary)
    write_output(format_result(result, output_format, show_all=show_all), output_format, output)
    failed = should_fail(problems, fail_on or bridge.config.check.fail_on)
    sys.exit(1 if failed else 0)


@click.command(epilog="\b\nExample:\n  openapi-mcp diff openapi-mcp.lock.json spec.yaml --format markdown")
@click.argument("old", type=click.Path(readable=False))
@click.argument("new", type=click.Path(readable=False))
@settings_options
@make_output_options("sarif")
def diff(old: str, new: str, output_format: str, output: Path | None, show_all: bool, **options: Any) -> None:
    """Compare two versions of an API's tools.

    OLD and NEW are specs, configs or lock files. The exit code is 1 if any change is breaking or risky.
    """
    from openapi_mcp.ci.changes import ChangeImpact
    from openapi_mcp.ci.formatters import build_diff_result
    from openapi_mcp.model.urls import strip_url_secrets

    before, after = read_diff_input(old, options), read_diff_input(new, options)
    check_output_is_not_input(output, [*before.files, *after.files])
    with show_progress("Comparing"):
        changes = compare_inputs(before, after)
        needs_line_numbers = output_format in ("github", "sarif")
        catalog = after.catalog if needs_line_numbers else None
        result = build_diff_result(
            before.lock,
            after.lock,
            changes,
            catalog,
            strip_url_secrets(new),
            describe_uncompared_settings(before, after),
        )
    write_output(format_result(result, output_format, show_all=show_all), output_format, output)
    is_compatible = all(change.impact is ChangeImpact.COMPATIBLE for change in changes)
    sys.exit(0 if is_compatible else 1)
