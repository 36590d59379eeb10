"""Runs the `check` rules on a catalog, with the severities and ignore patterns from the config."""

from collections.abc import Callable, Iterator
from pathlib import Path

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.findings import FindingsFilter
from openapi_mcp.ci.rules import RULES, CheckContext
from openapi_mcp.model.problem import Problem
from openapi_mcp.model.tool import Tool


def check_catalog(
    catalog: Catalog, config_file: Path | None, on_progress: Callable[[str], None] = lambda _: None
) -> list[Problem]:
    """Return the findings with their line numbers, most severe first."""
    findings_filter = FindingsFilter(catalog, "check", catalog.config.check, RULES)

    on_progress("Compiling the tools")
    catalog.get_callable_tools()
    all_problems = [*catalog.problems(), *_run_rules(CheckContext(catalog, config_file), on_progress)]
    reported_problems = findings_filter.filter_problems(all_problems)

    on_progress("Finding line numbers")
    return sorted(
        catalog.add_line_numbers(reported_problems),
        key=lambda problem: (problem.sort_key, problem.source.file, problem.source.line),
    )


def _run_rules(context: CheckContext, on_progress: Callable[[str], None]) -> Iterator[Problem]:
    catalog = context.catalog
    for code, rule in RULES.items():
        if rule.check is None or catalog.config.check.rules.get(code) == "off":
            continue
        on_progress(f"Checking {code}")
        for location, message, override_code, reason, values in rule.check(context):
            severity, _, fix, _ = RULES[override_code or code]
            if isinstance(location, Tool):
                source, route, tool = location.source, catalog.get_entry(location.name).operation.route, location.name
                values = (tool, *values)  # two APIs can have the same route
            else:
                source, route, tool = location, "", ""
            yield Problem(override_code or code, severity, source, message, fix, route, tool, reason, values)
