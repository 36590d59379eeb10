"""Applies the settings that `check` and `test` share: severity overrides, ignore patterns and the failure threshold."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.config.settings.findings import FindingsConfig
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.problem import Problem, Severity


class FindingsFilter:
    """`settings` is the config section `section`. Raises ConfigError if it names a code that is not in `codes`."""

    def __init__(self, catalog: Catalog, section: str, settings: FindingsConfig, codes: Collection[str]) -> None:
        if unknown_codes := {*settings.rules, *settings.ignore}.difference(codes):
            code = min(unknown_codes)
            raise ConfigError(
                f"`{section}.rules` or `{section}.ignore` names the unknown rule {code!r}."
                f"{format_suggestion(code, codes)}"
            )
        self._severities = settings.rules
        # Two APIs can have the same route, so a finding that names a tool must match by that name too.
        self._ignored = {
            (code, entry.operation.route, tool_name)
            for code, patterns in settings.ignore.items()
            for pattern in patterns
            for api in catalog.apis.values()
            for entry in api.find_entries(pattern)
            for tool_name in (entry.name, "")
        }

    def filter_problems(self, problems: Iterable[Problem]) -> list[Problem]:
        """Return the distinct `problems` that are reported, with their configured severities."""
        reported_problems = []
        for problem in dict.fromkeys(problems):
            severity = self._severities.get(problem.code, problem.severity)
            if severity != "off" and (problem.code, problem.route, problem.tool) not in self._ignored:
                reported_problems.append(replace(problem, severity=Severity(severity)))
        return reported_problems


def should_fail(problems: Iterable[Problem], threshold: str) -> bool:
    if threshold == "never":
        return False
    return any(problem.severity.rank >= Severity(threshold).rank for problem in problems)
