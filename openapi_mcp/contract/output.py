"""Converts the report of `test` to the result that the formatters of `check` print."""

from collections import defaultdict

from msgspec.structs import asdict

from openapi_mcp.ci.formatters import CiResult, ListSection, build_findings_result, serialize_finding
from openapi_mcp.contract.cases import CaseKind, CaseResult, Skip
from openapi_mcp.contract.suite import SuiteReport, compute_coverage
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.problem import Problem
from openapi_mcp.model.text import format_count


def build_test_result(report: SuiteReport) -> CiResult:
    reads = compute_coverage(report.cases, CaseKind.READ)
    data = {
        "passed": not report.has_failed,
        "findings": [_serialize_problem(problem) for problem in report.problems],
        "cases": [_serialize_case(case) for case in report.cases],
        "coverage": {"tested": reads.tested, "reads": reads.total, "percent": round(reads.percent, 1)},
        "writes_not_called": report.uncalled_write_count,
    }
    result = build_findings_result("openapi-mcp test", report.problems, report.baseline_summary, data)
    sections = _build_skip_sections(report.cases)
    if lines := [
        f"{case.name}: Every list was empty, so no row was checked." for case in report.cases if case.is_empty
    ]:
        sections += (ListSection("unchecked", "no-rows", lines, "Create a record, or set `test.arguments`."),)
    return result._replace(sections=sections, footnote=format_coverage(report))


def format_coverage(report: SuiteReport) -> str:
    reads, scripts, searches = (compute_coverage(report.cases, kind) for kind in CaseKind)
    sentences = [f"Tested {reads.tested:,} of {format_count(reads.total, 'read')} ({reads.rounded_percent}%)."]
    if empty_count := sum(case.is_empty for case in report.cases):
        sentences.append(f"{empty_count:,} of them returned only empty lists.")
    if scripts.total:
        sentences.append(f"Ran {scripts.tested:,} of {format_count(scripts.total, 'script')}.")
    if searches.total:
        sentences.append(f"Ran {searches.total:,} search {'query' if searches.total == 1 else 'queries'}.")
    if count := report.uncalled_write_count:
        sentences.append(f"{format_count(count, 'write')} {'was' if count == 1 else 'were'} not called.")
    return " ".join(sentences)


def _serialize_problem(problem: Problem) -> Json:
    """`subject` is the JSON path, status code, config entry or query that a tool's finding is about."""
    subject = problem.values[1] if problem.tool and len(problem.values) > 1 else None
    return serialize_finding(problem) | {"tool": problem.tool or None, "subject": subject}


def _serialize_case(case: CaseResult) -> Json:
    return {
        "kind": case.kind,
        "name": case.name,
        "operation": case.route or None,
        "codes": sorted({problem.code for problem in case.problems}),
        "skip": asdict(case.skip) if case.skip else None,
        "empty": case.is_empty,
        "seconds": round(case.duration_seconds, 3),
    }


def _build_skip_sections(cases: list[CaseResult]) -> tuple[ListSection, ...]:
    """Return a section for each skip code. A fix that all of its cases share is printed once."""
    skips_by_code: dict[str, dict[str, Skip]] = defaultdict(dict)
    for case in cases:
        if case.skip:
            skips_by_code[case.skip.code][case.name] = case.skip
    sections = []
    for code, skips in sorted(skips_by_code.items()):
        fixes = {skip.fix for skip in skips.values()}
        shared_fix = fixes.pop() if len(fixes) == 1 else ""
        lines = [f"{name}: {skip.reason} {'' if shared_fix else skip.fix}" for name, skip in skips.items()]
        sections.append(ListSection("skipped", code, lines, shared_fix))
    return tuple(sections)
