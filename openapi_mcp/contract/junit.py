"""Formats the report of `test` as JUnit XML: a test suite for each kind of case."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from openapi_mcp.ci.findings import should_fail
from openapi_mcp.ci.formatters import format_problem, to_single_line
from openapi_mcp.contract.cases import CaseKind, CaseResult
from openapi_mcp.contract.suite import SuiteReport
from openapi_mcp.model.problem import Problem

_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED_ELEMENTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def format_junit(report: SuiteReport) -> str:
    root = Element("testsuites", name="openapi-mcp test")
    for kind in CaseKind:
        if cases := [case for case in report.cases if case.kind is kind]:
            suite = SubElement(root, "testsuite", name=kind)
            for case in cases:
                _add_case(suite, case, report.fail_on)
    if problem := report.coverage_problem:  # a CI system that reads only this file must fail too
        suite = SubElement(root, "testsuite", name="coverage")
        _add_failure(_create_testcase(suite, "coverage", 0), [problem])
    for element in (root, *root):
        for attribute, tag in _COUNTED_ELEMENTS.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
        element.set("time", f"{sum(float(testcase.attrib['time']) for testcase in element.iter('testcase')):.3f}")
    del root.attrib["skipped"]  # the schema that Jenkins validates against allows it only on a test suite
    indent(root)
    text = _INVALID_XML_CHARACTER.sub("\ufffd", tostring(root, "unicode"))
    # Character references keep the document valid if stdout's encoding is not UTF-8.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text.encode("ascii", "xmlcharrefreplace").decode()}'


def _create_testcase(suite: Element, name: str, duration_seconds: float) -> Element:
    classname = f"openapi-mcp.{suite.attrib['name']}"
    return SubElement(suite, "testcase", classname=classname, name=to_single_line(name), time=f"{duration_seconds:.3f}")


def _add_case(suite: Element, case: CaseResult, fail_on: str) -> None:
    name = f"{case.name} ({case.route})" if case.kind is CaseKind.SEARCH else case.name  # a query can have two routes
    testcase = _create_testcase(suite, name, case.duration_seconds)
    failures = [problem for problem in case.problems if should_fail([problem], fail_on)]
    if failures:
        _add_failure(testcase, failures)
    elif case.skip:
        SubElement(testcase, "skipped", message=to_single_line(f"{case.skip.reason} {case.skip.fix}"))
    if other_problems := [problem for problem in case.problems if not should_fail([problem], fail_on)]:
        SubElement(testcase, "system-out").text = _format_problems(other_problems)


def _add_failure(testcase: Element, problems: list[Problem]) -> None:
    message = to_single_line(problems[0].message)
    SubElement(testcase, "failure", type=problems[0].code, message=message).text = _format_problems(problems)


def _format_problems(problems: list[Problem]) -> str:
    return "\n".join(
        to_single_line(f"{problem.severity} {problem.code}: {format_problem(problem, with_location=True)}")
        for problem in problems
    )
