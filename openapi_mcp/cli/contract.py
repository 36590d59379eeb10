"""The `test` command, which runs contract tests against a live API."""

import math
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openapi_mcp.cli.diff_inputs import check_output_is_not_input, get_input_files
from openapi_mcp.cli.findings import (
    check_output_is_writable,
    finding_options,
    format_result,
    make_output_options,
    validate_baseline_options,
    write_output,
)
from openapi_mcp.cli.options import FILE_PATH, build_config_sources, make_flag, spec_options
from openapi_mcp.cli.terminal import show_progress, show_progress_bar, write_stderr

if TYPE_CHECKING:
    from openapi_mcp.bridge.api import Bridge
    from openapi_mcp.contract.cases import CaseResult
    from openapi_mcp.contract.suite import Suite

_INTERRUPTED_EXIT_CODE = 130


@click.command(
    "test",
    epilog="""\b
Examples:
  openapi-mcp test spec.yaml --base-url http://localhost:8080
  openapi-mcp test --config openapi-mcp.yaml --min-coverage 80 --junit results.xml""",
)
@spec_options
@make_flag("--allow-writes", help_text="Let the scripts in `test.scripts` send writes, with no confirmation prompt.")
@click.option(
    "--min-coverage",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Fail if a smaller share of the reads is tested. Default: 0.",
)
@finding_options
@make_output_options("junit")
@click.option("--junit", "junit_file", type=FILE_PATH, help="Also write JUnit XML to this file.")
def run_tests(
    allow_writes: bool,
    min_coverage: float | None,
    fail_on: str | None,
    baseline: Path | None,
    update_baseline: bool,
    output_format: str,
    output: Path | None,
    show_all: bool,
    junit_file: Path | None,
    **options: Any,
) -> None:
    """Call the live API, and compare its responses with the spec.

    Calls every read, then runs the scripts and search queries in the config's `test` section. Sends no write without
    --allow-writes.
    """
    from openapi_mcp.contract.junit import format_junit
    from openapi_mcp.contract.output import build_test_result
    from openapi_mcp.contract.suite import Suite

    if min_coverage is not None and math.isnan(min_coverage):
        raise click.BadParameter("nan is not in the range 0<=x<=100.", param_hint="'--min-coverage'")
    validate_baseline_options(baseline, update_baseline, output, junit_file)
    if output and junit_file and output.resolve() == junit_file.resolve():
        raise click.UsageError("--output and --junit must name different files.")
    for destination in filter(None, (output, junit_file, baseline if update_baseline else None)):
        check_output_is_writable(destination)
    bridge = _open_bridge_for_test(options)
    suite = Suite(bridge, allow_writes=allow_writes)
    script_files = [Path(script.file) for script in bridge.config.test.scripts.values() if script.file]
    inputs = [*get_input_files(bridge), *script_files, Path(bridge.config.lock), *filter(None, [baseline])]
    check_output_is_not_input(output, inputs)
    check_output_is_not_input(junit_file, inputs, "--junit")

    settings = bridge.config.test
    report = suite.build_report(
        _run_suite(bridge, suite, allow_writes=allow_writes),
        fail_on=fail_on or settings.fail_on,
        min_coverage=settings.min_coverage if min_coverage is None else min_coverage,
        baseline=baseline,
        update_baseline=update_baseline,
    )
    result = build_test_result(report)
    text = format_junit(report) if output_format == "junit" else format_result(result, output_format, show_all=show_all)
    write_output(text, output_format, output)
    if junit_file:
        write_output(format_junit(report), "junit", junit_file)
    if output:
        write_stderr(result.footer)
    sys.exit(1 if report.has_failed else 0)


def _open_bridge_for_test(options: dict[str, Any]) -> Bridge:
    with show_progress("Reading the spec"):
        from msgspec.structs import replace

        from openapi_mcp.bridge.api import Bridge
        from openapi_mcp.bridge.options import RuntimeOptions

        bridge = Bridge(replace(build_config_sources(options), runs_tests=True), RuntimeOptions(stores_results=False))
    for warning in bridge.get_warnings():
        write_stderr(f"warning: {warning}")
    return bridge


def _run_suite(bridge: Bridge, suite: Suite, *, allow_writes: bool) -> list[CaseResult]:
    """Run `suite` with a progress bar. Exits on SIGINT or SIGTERM, after any in-flight write has ended."""
    import asyncio

    async def run_cases() -> list[CaseResult]:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        # The handler of SIGINT cannot be reused, because a background job ignores that signal.
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        async with bridge:
            with show_progress_bar("Testing") as update_progress:
                return await suite.run_cases(update_progress)

    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        return asyncio.run(run_cases())
    except KeyboardInterrupt, asyncio.CancelledError:
        write_notice = " Writes that a script has sent are not rolled back." if allow_writes else ""
        write_stderr(f"Interrupted. No results were written.{write_notice}")
        sys.exit(_INTERRUPTED_EXIT_CODE)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
