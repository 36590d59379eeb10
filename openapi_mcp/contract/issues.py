"""A difference between a response and the spec, and its conversion to a finding."""

from collections import Counter, defaultdict
from typing import NamedTuple

from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.model.problem import Problem, SourceLocation
from openapi_mcp.model.tool import Tool


class Issue(NamedTuple):
    """No field may contain a value from a response. `identity` identifies it in a baseline."""

    code: str
    message: str
    subject: str = ""  # a JSON path, a status code or a config entry
    reason: str = ""  # such as the violated keyword or the observed JSON type
    source: SourceLocation | None = None  # the operation's location if None

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.code, self.subject, self.reason


def build_problems(issues: Counter[Issue], tool: Tool, route: str) -> tuple[Problem, ...]:
    """Return one finding for each identity in `issues`, with the number of occurrences, and errors first."""
    groups: dict[tuple[str, str, str], list[Issue]] = defaultdict(list)
    for issue in issues:
        groups[issue.identity].append(issue)
    problems = []
    for (code, subject, reason), group in groups.items():
        message, rule = group[0].message, CONTRACT_RULES[code]
        if (count := sum(issues[issue] for issue in group)) > 1:
            message += f" ({count:,} times)"
        source, values = group[0].source or tool.source, (subject,) if subject else ()
        problems.append(Problem(code, rule.severity, source, f"{message}.", rule.fix, route, tool.name, reason, values))
    return tuple(sorted(problems, key=lambda problem: (problem.sort_key, problem.values, problem.reason)))
