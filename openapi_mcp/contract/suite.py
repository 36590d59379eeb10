"""Runs the reads, scripts and search queries of `test`, and selects the findings to report."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.baseline import BaselineScope, FindingKey, filter_by_baseline
from openapi_mcp.ci.findings import FindingsFilter, should_fail
from openapi_mcp.contract.cases import CaseKind, CaseResult
from openapi_mcp.contract.config_source import locate_setting
from openapi_mcp.contract.read_client import RATE_LIMITED
from openapi_mcp.contract.reads import run_read_cases
from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.contract.scripts import SCRIPT_CODE, ScriptTest
from openapi_mcp.contract.searches import SEARCH_CODE, SearchTest
from openapi_mcp.model.json_values import to_pointer
from openapi_mcp.model.problem import Problem, Severity, SourceLocation
from openapi_mcp.model.text import format_count


class Coverage(Struct, frozen=True):
    tested: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.tested / self.total if self.total else 0

    @property
    def rounded_percent(self) -> int:
        """`percent` to the nearest integer, except that it is 100 only if every case was tested."""
        return min(round(self.percent), 100 if self.tested == self.total else 99)


def compute_coverage(cases: list[CaseResult], kind: CaseKind) -> Coverage:
    is_tested = [case.skip is None for case in cases if case.kind is kind]
    return Coverage(sum(is_tested), len(is_tested))


class SuiteReport(Struct, frozen=True, kw_only=True):
    cases: list[CaseResult]  # with only their reported problems
    coverage_problem: Problem | None  # fails the run, regardless of `fail_on` and the baseline
    uncalled_write_count: int
    fail_on: str
    baseline_summary: str

    @property
    def problems(self) -> list[Problem]:
        problems = [problem for case in self.cases for problem in case.problems]
        return sorted([*problems, *filter(None, [self.coverage_problem])], key=lambda problem: problem.sort_key)

    @property
    def has_failed(self) -> bool:
        return self.coverage_problem is not None or should_fail(self.problems, self.fail_on)


class Suite:
    """The test cases of a bridge. Raises ConfigError, before any request, if its `test` section is invalid."""

    def __init__(self, bridge: Bridge, *, allow_writes: bool) -> None:
        settings = bridge.config.test
        self._bridge = bridge
        self._filter = FindingsFilter(bridge.catalog, "test", settings, CONTRACT_RULES)
        self._configured_tests: list[ScriptTest | SearchTest] = [
            *(ScriptTest(bridge, name, script, allow_writes=allow_writes) for name, script in settings.scripts.items()),
            *(SearchTest(bridge, index, search) for index, search in enumerate(settings.searches)),
        ]
        self._called_write_names: set[str] = set()

    async def run_cases(self, on_progress: Callable[[int, int], None]) -> list[CaseResult]:
        """Run the reads, then each script and query in order. `on_progress` gets the completed and total counts."""
        cases = await run_read_cases(
            self._bridge,
            lambda completed_count, read_count: on_progress(completed_count, read_count + len(self._configured_tests)),
        )
        total_count = len(cases) + len(self._configured_tests)
        with self._bridge.override_options(audit_observers=(self._record_write,)):
            for test in self._configured_tests:
                cases.append(await test.run())
                on_progress(len(cases), total_count)
        return cases

    def _record_write(self, line: AuditLine) -> None:
        if line.write_outcome:
            self._called_write_names.add(line.tool)

    def build_report(
        self,
        cases: list[CaseResult],
        *,
        fail_on: str,
        min_coverage: float,
        baseline: Path | None,
        update_baseline: bool,
    ) -> SuiteReport:
        catalog = self._bridge.catalog
        problems_by_case = [self._filter.filter_problems(map(self._prepare_problem, case.problems)) for case in cases]
        problems = [problem for case_problems in problems_by_case for problem in case_problems]
        baseline_summary = ""
        if baseline:
            scope = _build_baseline_scope(catalog, cases)
            result = filter_by_baseline(baseline, problems, catalog, scope, update=update_baseline)
            problems, baseline_summary = result.new_problems, str(result)
        located = dict(zip(problems, catalog.add_line_numbers(problems), strict=True))
        write_names = catalog.entries.keys() - {case.name for case in cases if case.kind is CaseKind.READ}
        return SuiteReport(
            cases=[
                replace(case, problems=tuple(located[problem] for problem in case_problems if problem in located))
                for case, case_problems in zip(cases, problems_by_case, strict=True)
            ],
            coverage_problem=self._check_coverage(cases, min_coverage),
            uncalled_write_count=len(write_names - self._called_write_names),
            fail_on=fail_on,
            baseline_summary=baseline_summary,
        )

    def _prepare_problem(self, problem: Problem) -> Problem:
        """Redact credentials, and add the tool's name to the baseline key, since two APIs can have the same route."""
        redact = self._bridge.redact
        values = [*filter(None, [problem.tool]), *map(redact, problem.values)]
        return replace(problem, message=redact(problem.message), values=tuple(values))

    def _check_coverage(self, cases: list[CaseResult], min_coverage: float) -> Problem | None:
        reads = compute_coverage(cases, CaseKind.READ)
        if all(case.skip for case in cases):
            code, message = "nothing-tested", "No read, script or search query was tested."
        elif limited_count := sum(case.skip == RATE_LIMITED for case in cases):
            code, message = "incomplete-run", f"A rate limit blocked {format_count(limited_count, 'read')}."
        elif reads.percent < min_coverage:
            code = "low-coverage"
            message = (
                f"{reads.tested:,} of {format_count(reads.total, 'read')} tested, which is "
                f"{math.floor(reads.percent * 10) / 10:g}%. The minimum coverage is {min_coverage:g}%."
            )
        else:
            return None
        if self._bridge.sources.file:
            source = locate_setting(self._bridge.sources, ("test", "min_coverage"))
        else:
            source = SourceLocation(next(iter(self._bridge.catalog.apis.values())).spec.document_set.root.document.file)
        fix = "Apply the fix of a skipped case." if reads.total else "No read is served. Check `include` and `exclude`."
        return Problem(code, Severity.ERROR, source, message, fix)


def _build_baseline_scope(catalog: Catalog, cases: list[CaseResult]) -> BaselineScope:
    """Return a scope without the entries of `check`, of skipped cases and of reads that a filter removes."""
    tested_reads = [case for case in cases if case.kind is CaseKind.READ and not case.skip]
    tested_names, tested_routes = {case.name for case in tested_reads}, {case.route for case in tested_reads}
    untested_names: dict[str, set[str]] = defaultdict(set)  # by route, which two APIs can share
    for api in catalog.apis.values():
        for entry in api.all_entries:
            if entry.name not in tested_names:
                untested_names[entry.operation.route].add(entry.name)
    skipped_scripts = {
        to_pointer(("test", "scripts", case.name)) for case in cases if case.kind is CaseKind.SCRIPT and case.skip
    }

    def is_in_scope(code: str, key: FindingKey) -> bool:
        if code not in CONTRACT_RULES:
            return False
        if code in (SCRIPT_CODE, SEARCH_CODE):
            return key.location not in skipped_scripts
        names = untested_names.get(key.location)
        return not names or (key.location in tested_routes and names.isdisjoint(key.values[:1]))

    return is_in_scope
