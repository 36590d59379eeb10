"""Formats the result of `check`, `diff` or `test` as text, JSON, Markdown, GitHub annotations or SARIF.

Text from the spec is escaped in every format, so that it cannot inject markup or commands.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import TOKEN_ESTIMATE_NOTE, estimate_listed_tokens
from openapi_mcp.ci.change_codes import CHANGE_SUMMARIES
from openapi_mcp.ci.changes import Change, ChangeImpact
from openapi_mcp.ci.lock import Lock
from openapi_mcp.ci.rules import RULES
from openapi_mcp.model.json_values import Json, to_pretty_json
from openapi_mcp.model.problem import Problem, Severity, SourceLocation
from openapi_mcp.model.text import HIDDEN_CHARS
from openapi_mcp.model.urls import is_url
from openapi_mcp.model.version import VERSION

_SEVERITIES = {
    ChangeImpact.BREAKING: Severity.ERROR,
    ChangeImpact.RISKY: Severity.WARNING,
    ChangeImpact.COMPATIBLE: Severity.INFO,
}
_MAX_MARKDOWN_CHARS = 60_000  # a GitHub comment is limited to 65,536 characters
_MAX_FINDINGS_PER_GROUP = 5
_MAX_CHANGES_PER_GROUP = 10
_PLURALS = {"error": "errors", "warning": "warnings"}
# Characters that Markdown parses as markup or HTML, or that GitHub turns into a mention or a link.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~#&!$]|@|:(?=//)|\.(?<=www\.)")
# Characters that must be percent-encoded in GitHub workflow commands.
_GITHUB_MESSAGE_SPECIAL = "%\r\n"
_GITHUB_PROPERTY_SPECIAL = "%\r\n:,"


class LabeledProblem(NamedTuple):
    label: str  # a Severity or ChangeImpact value
    problem: Problem


class ProblemGroup(NamedTuple):
    """The problems that share a label and a code."""

    label: str
    code: str
    problems: list[Problem]
    shown_problems: list[Problem]


class ListSection(NamedTuple):
    """A list that follows the problems and is never truncated by count, such as the skipped cases of `test`."""

    label: str
    code: str
    lines: list[str]
    fix: str = ""


class CiResult(NamedTuple):
    title: str
    summary: str
    items: list[LabeledProblem]
    data: Json
    max_problems_per_group: int | None  # None with --all
    with_locations: bool = True
    sections: tuple[ListSection, ...] = ()
    footnote: str = TOKEN_ESTIMATE_NOTE

    @property
    def footer(self) -> str:
        return f"{self.summary} {self.footnote}"

    def iter_groups(self) -> Iterator[ProblemGroup]:
        ordered = sorted(self.items, key=lambda item: item.problem.sort_key)
        for (label, code), items in groupby(ordered, lambda item: (item.label, item.problem.code)):
            problems = [item.problem for item in items]
            always_shown = label in (ChangeImpact.BREAKING, ChangeImpact.RISKY)
            shown = problems if always_shown else problems[: self.max_problems_per_group]
            yield ProblemGroup(label, code, problems, shown)


def _format_label_counts(items: list[LabeledProblem]) -> str:
    """Return the number of `items` per label, such as "2 errors, 1 warning"."""
    parts = []
    for label, count in Counter(item.label for item in items).items():
        noun = _PLURALS.get(label, label) if count > 1 else label
        parts.append(f"{count:,} {noun}")
    return ", ".join(parts)


def build_findings_result(title: str, problems: list[Problem], note: str, data: Json) -> CiResult:
    items = [LabeledProblem(problem.severity, problem) for problem in problems]
    summary = f"{_format_label_counts(items) or 'No findings'}. {note}".rstrip()
    return CiResult(title, summary, items, data, _MAX_FINDINGS_PER_GROUP)


def build_check_result(catalog: Catalog, problems: list[Problem], note: str = "") -> CiResult:
    tokens = estimate_listed_tokens(catalog, over_stdio=catalog.config.server.transport == "stdio")
    tool_count = len(catalog.tools())
    size_text = f"{tool_count:,} {'tool' if tool_count == 1 else 'tools'}; the tool list is about {tokens:,} tokens."
    data = {
        "findings": [serialize_finding(problem) for problem in problems],
        "tools": tool_count,
        "tokens": {"listed": tokens, "method": TOKEN_ESTIMATE_NOTE},
    }
    return build_findings_result("openapi-mcp check", problems, f"{note} {size_text}".lstrip(), data)


def serialize_finding(problem: Problem) -> Json:
    return {
        "code": problem.code,
        "severity": problem.severity,
        "file": problem.source.file,
        "line": problem.source.line or None,
        "pointer": problem.source.pointer,
        "operation": problem.route or None,
        "message": format_problem(problem, with_fix=False),
        "fix": problem.fix,
    }


class _TokenCounts(NamedTuple):
    old: int
    new: int

    def __str__(self) -> str:
        return f"{self.old:,} to {self.new:,} ({self.new - self.old:+,})"

    def to_json(self) -> Json:
        return {"old": self.old, "new": self.new, "change": self.new - self.old}


def build_diff_result(
    old: Lock, new: Lock, changes: list[Change], catalog: Catalog | None, file: str, note: str
) -> CiResult:
    """Build the result of `diff`.

    `catalog` is the new catalog, and provides a line number for each change. Without it, changes are located at `file`.
    """
    problems = [_to_problem(change, catalog, file) for change in changes]
    if catalog:
        problems = catalog.add_line_numbers(problems)
    items = [LabeledProblem(change.impact, problem) for change, problem in zip(changes, problems, strict=True)]
    listed = _TokenCounts(old.listed_tokens, new.listed_tokens)
    all_tools = _TokenCounts(_sum_tool_tokens(old), _sum_tool_tokens(new))
    label_counts = _format_label_counts(items) or "No changes"
    summary = " ".join(filter(None, (f"{label_counts}.", note, f"Tokens: listed {listed}; all tools {all_tools}.")))
    data = {
        "verdict": changes[0].impact if changes else "unchanged",
        "changes": changes,
        "tokens": {"listed": listed.to_json(), "all_tools": all_tools.to_json(), "method": TOKEN_ESTIMATE_NOTE},
    }
    return CiResult("openapi-mcp diff", summary, items, data, _MAX_CHANGES_PER_GROUP, with_locations=False)


def _to_problem(change: Change, catalog: Catalog | None, file: str) -> Problem:
    entry = catalog.entries.get(change.tool) if catalog else None
    source = entry.operation.source if entry else SourceLocation(file)
    return Problem(change.code, _SEVERITIES[change.impact], source, change.message, tool=change.tool)


def _sum_tool_tokens(lock: Lock) -> int:
    return sum(tool.tokens for api in lock.apis.values() for tool in api.tools.values())


def to_single_line(text: str) -> str:
    return HIDDEN_CHARS.sub("\ufffd", " ".join(text.split()))


def format_problem(problem: Problem, *, with_location: bool = False, with_fix: bool = True) -> str:
    text = f"{problem.tool}: {problem.message}" if problem.tool else problem.message
    if with_location:
        text = f"{problem.source}: {text}"
    if with_fix:
        text = f"{text} {problem.fix}"
    return text.strip()


def _format_text(result: CiResult) -> str:
    lines: list[str] = []
    for group in result.iter_groups():
        lines += _format_text_group(group, with_locations=result.with_locations)
        lines.append("")
    for section in result.sections:
        lines += [*_format_text_section(section), ""]
    lines.append(result.footer)
    return "\n".join(lines)


def _format_text_section(section: ListSection, line_prefix: str = "  ") -> Iterator[str]:
    yield f"{section.label} {section.code}" + (f" ({len(section.lines):,})" if len(section.lines) > 1 else "")
    for line in section.lines:
        yield line_prefix + to_single_line(line)
    if section.fix:
        yield f"  fix: {to_single_line(section.fix)}"


def _format_text_group(group: ProblemGroup, *, with_locations: bool) -> Iterator[str]:
    """Yield the lines of `group`. A fix that all of its problems share is printed once, at the end."""
    heading = f"{group.label} {group.code}"
    if len(group.problems) > 1:
        heading += f" ({len(group.problems):,})"
    yield heading
    first_fix = group.problems[0].fix
    fixes_differ = any(problem.fix != first_fix for problem in group.problems)
    for problem in group.shown_problems:
        yield "  " + to_single_line(format_problem(problem, with_location=with_locations, with_fix=fixes_differ))
    omitted_count = len(group.problems) - len(group.shown_problems)
    if omitted_count:
        yield f"  and {omitted_count:,} more (--all shows them)"
    if first_fix and not fixes_differ:
        yield f"  fix: {to_single_line(first_fix)}"


def _format_markdown(result: CiResult) -> str:
    text = f"### {result.title}\n\n{result.footer}\n"
    for group in result.iter_groups():
        lines = [format_problem(problem, with_location=result.with_locations) for problem in group.shown_problems]
        section = ListSection(group.label, group.code, lines)
        text += _format_markdown_section(section, len(group.problems), _MAX_MARKDOWN_CHARS - len(text))
    for section in result.sections:
        text += _format_markdown_section(section, len(section.lines), _MAX_MARKDOWN_CHARS - len(text))
    return text.rstrip()


def _format_markdown_section(section: ListSection, total_count: int, remaining_chars: int) -> str:
    """Return a heading and a bullet per line, stopping after the first bullet that exceeds `remaining_chars`."""
    text = f"\n**{section.label.capitalize()}: `{section.code}`** ({total_count:,})\n\n"
    omitted_count = total_count
    for line in section.lines:
        if len(text) > remaining_chars:
            break
        text += f"- {_escape_markdown(line)}\n"
        omitted_count -= 1
    if omitted_count:
        text += f"- and {omitted_count:,} more\n"
    return f"{text}\nFix: {_escape_markdown(section.fix)}\n" if section.fix else text


def _escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(lambda match: f"&#{ord(match[0])};", to_single_line(text))
    # GitHub detects a mention even after an escaped @, so add a zero-width space.
    return escaped.replace("&#64;", "&#64;&#8203;")


def _format_github(result: CiResult) -> str:
    lines = [_format_github_annotation(item) for item in result.items]
    for section in result.sections:
        # GitHub parses `::` as a command even after leading whitespace, and `##[` anywhere in a line.
        lines += (line.replace("##[", "## [") for line in _format_text_section(section, "  - "))
    return "\n".join([*lines, result.footer])


def _format_github_annotation(item: LabeledProblem) -> str:
    problem = item.problem
    level = "notice" if problem.severity is Severity.INFO else problem.severity
    file = _percent_encode(problem.source.file, _GITHUB_PROPERTY_SPECIAL)
    line = problem.source.line or 1
    title = _percent_encode(f"{item.label}: {problem.code}", _GITHUB_PROPERTY_SPECIAL)
    message = _percent_encode(to_single_line(format_problem(problem)), _GITHUB_MESSAGE_SPECIAL)
    return f"::{level} file={file},line={line},title={title}::{message}"


def _percent_encode(text: str, special_characters: str) -> str:
    return "".join(f"%{ord(character):02X}" if character in special_characters else character for character in text)


def _format_sarif(result: CiResult) -> str:
    codes = sorted({item.problem.code for item in result.items})
    driver = {"name": "openapi-mcp", "version": VERSION, "rules": [_build_sarif_rule(code) for code in codes]}
    run = {"tool": {"driver": driver}, "results": [_build_sarif_result(item.problem) for item in result.items]}
    return to_pretty_json(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    )


def _build_sarif_rule(code: str) -> Json:
    """Describe `code` with the three texts that GitHub requires. The codes of `diff` are not in RULES."""
    if rule := RULES.get(code):
        summary, fix = rule.summary, rule.fix or "Apply the fix in the finding's message."
    else:
        summary, fix = CHANGE_SUMMARIES[code], "Review the change, then run `openapi-mcp lock`."
    return {
        "id": code,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary},
        "help": {"text": f"{summary} {fix}"},
    }


def _build_sarif_result(problem: Problem) -> Json:
    """Convert `problem` to a SARIF result.

    GitHub accepts only repository paths, so a spec URL goes in the message and its last path segment is the location.
    """
    file = problem.source.file
    is_remote = is_url(file)
    if is_remote:
        file = unquote(urlsplit(file).path).rstrip("/").rpartition("/")[2] or "openapi"
    location = {
        "artifactLocation": {"uri": quote(file)},
        "region": {"startLine": problem.source.line or 1},
    }
    # SARIF parses unescaped brackets as a link.
    message = re.sub(r"([\\\[\]])", r"\\\1", format_problem(problem, with_location=is_remote))
    return {
        "ruleId": problem.code,
        "level": "note" if problem.severity is Severity.INFO else problem.severity,
        "message": {"text": message},
        "locations": [{"physicalLocation": location}],
    }


FORMATTERS: dict[str, Callable[[CiResult], str]] = {
    "text": _format_text,
    "json": lambda result: to_pretty_json(result.data),
    "markdown": _format_markdown,
    "github": _format_github,
    "sarif": _format_sarif,
}
