"""Finds the settings and results that a reviewer must not miss, for the report's summary."""

from collections.abc import Iterator
from typing import NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import ChangeImpact
from openapi_mcp.ci.drift import DRIFT_CODE
from openapi_mcp.ci.formatters import CiResult
from openapi_mcp.ci.report.cards import ApiSection
from openapi_mcp.ci.report.filters import ToolIndex
from openapi_mcp.ci.setting_facts import Fact
from openapi_mcp.model.problem import Severity
from openapi_mcp.model.text import format_count, truncate_text

_MAX_EXPLANATION_CHARS = 240


class Notice(NamedTuple):
    code: str
    subject: str  # the link text
    explanation: str
    fragment: str  # the link target
    is_severe: bool = False


class _ToolNoticeRule(NamedTuple):
    """A notice that counts the tools which match `conditions`, and links to them."""

    code: str
    conditions: dict[str, str]
    explanation: str
    is_severe: bool = False


_TOOL_NOTICE_RULES = (
    _ToolNoticeRule(
        "unconfirmed-destructive",
        {"access": "destructive", "confirmation": "none"},
        "classified as destructive can run without confirmation.",
        is_severe=True,
    ),
    _ToolNoticeRule(
        "exempt",
        {"confirmation": "exempt"},
        "exempt from confirmation can delete data without it, for example with a SQL statement in an argument.",
    ),
    _ToolNoticeRule(
        "grants-access",
        {"label": "grants-access", "confirmation": "none"},
        "may grant access or send data elsewhere without confirmation, judging by names such as key, member or "
        "webhook. Other tools may do so too.",
    ),
    _ToolNoticeRule(
        "relaxed", {"label": "relaxed"}, "can send values that the spec forbids, because validation is relaxed."
    ),
    _ToolNoticeRule(
        "marked-as-read",
        {"label": "marked-as-read"},
        "marked as read-only may change data, even for read-only callers, if the spec or the config is wrong.",
    ),
    _ToolNoticeRule(
        "inferred-read", {"label": "inferred-read"}, "inferred to be read-only may change data if that is wrong."
    ),
    _ToolNoticeRule(
        "asks-for-secret",
        {"finding": "asks-for-secret"},
        "can take a password or key, which the agent then sees. The automatic check can miss others.",
    ),
)


def build_notices(
    catalog: Catalog,
    api_sections: list[ApiSection],
    bridge_facts: list[Fact],
    index: ToolIndex,
    results: dict[str, CiResult],
) -> list[Notice]:
    """Return the notices, the severe ones first. `results` is keyed by filter name."""
    notices = [*_iter_setting_notices(catalog, api_sections), *_iter_result_notices(results)]
    notices += _iter_tool_notices(index)
    for fact in [*(fact for section in api_sections for fact in section.facts), *bridge_facts]:
        if fact.is_warning and not fact.has_tool_label:
            explanation = truncate_text(fact.text, _MAX_EXPLANATION_CHARS)
            notices.append(Notice("setting", f"{fact.label}:", explanation, "settings"))
    return sorted(dict.fromkeys(notices), key=lambda notice: not notice.is_severe)


def _iter_tool_notices(index: ToolIndex) -> Iterator[Notice]:
    severe_names: set[str] = set()
    for rule in _TOOL_NOTICE_RULES:
        selection = index.select_tools(**rule.conditions)
        names = {card.tool.name for card in selection.cards}
        # An exemption is the usual reason that a destructive tool is unconfirmed, so it is not a second problem.
        repeated_names = names & severe_names if rule.code == "exempt" else set()
        if names - repeated_names:
            suffix = f" This includes {len(repeated_names):,} counted above as destructive." if repeated_names else ""
            subject = format_count(len(names), "tool")
            yield Notice(rule.code, subject, rule.explanation + suffix, selection.fragment, rule.is_severe)
        if rule.is_severe:
            severe_names |= names


def _iter_setting_notices(catalog: Catalog, api_sections: list[ApiSection]) -> Iterator[Notice]:
    config, server = catalog.config, catalog.config.server
    if server.no_auth and not server.has_auth:
        explanation = "Anyone who can connect to the bridge over HTTP can use its access to the API."
        yield Notice("no-auth", "Callers are not authenticated.", explanation, "settings", is_severe=True)
    if config.confirm == "none":
        explanation = "The bridge never asks the user, even before a deletion."
        yield Notice("confirmation-off", "Confirmation is turned off.", explanation, "settings", is_severe=True)
    if catalog.allows_scripts(over_stdio=server.transport == "stdio"):
        explanation = "One script can make many calls, and a host's permissions for single tools do not apply to them."
        yield Notice("scripts", "Agents can write and run scripts.", explanation, "settings")
    if catalog.saved_scripts:
        subject = format_count(len(catalog.saved_scripts), "saved script")
        yield Notice("saved-scripts", subject, "can make several calls in one step.", "saved")
    if any(section.other_servers for section in api_sections):
        explanation = "Their arguments go to that address."
        yield Notice("other-servers", "Some tools use another address.", explanation, "settings")
    if adjusted_codes := sorted({*config.check.rules, *config.check.ignore}):
        explanation = f"It turns off, limits or changes the severity of: {', '.join(adjusted_codes)}."
        yield Notice("checks-adjusted", "The config adjusts the checks.", explanation, "findings")


def _iter_result_notices(results: dict[str, CiResult]) -> Iterator[Notice]:
    all_items = [item for result in results.values() for item in result.items]
    items = [item for item in all_items if item.problem.code != DRIFT_CODE]
    if len(items) < len(all_items):
        explanation = "Review the changes. If you approve them, the operator updates the lock file."
        yield Notice(DRIFT_CODE, "The tools differ from the lock file.", explanation, "findings")
    for level, noun, explanation, fragment in (
        (Severity.ERROR, "error", "among the findings, to resolve before approval.", "findings"),
        (ChangeImpact.RISKY, "risky change", "can let agents or callers do more than before.", "changes"),
        (ChangeImpact.BREAKING, "breaking change", "can make calls fail that worked before.", "changes"),
    ):
        if count := sum(item.label == level for item in items):
            is_severe = level is not ChangeImpact.BREAKING
            yield Notice(level, format_count(count, noun), explanation, fragment, is_severe)
    if any(item.problem.code == "hidden-characters" for item in items):
        explanation = "They can hide instructions for an agent from a reviewer. The bridge removes them."
        yield Notice("hidden-characters", "The spec has invisible characters.", explanation, "findings")
