"""Defines the report's terms, severities, verdicts and codes, for a reader who does not know MCP."""

from collections.abc import Iterable

from openapi_mcp.ci.change_codes import CHANGE_SUMMARIES, IMPACT_SUMMARIES
from openapi_mcp.ci.formatters import CiResult
from openapi_mcp.ci.report.labels import LABELS
from openapi_mcp.ci.rules import RULES
from openapi_mcp.model.problem import Severity

TERMS = {
    "agent, model": "An AI model that acts for a user by calling tools. It can make mistakes, and text that it "
    "reads can mislead it.",
    "host": "The application that runs the agent, such as Claude, ChatGPT or VS Code.",
    "API": "The interface through which programs read and change a system's data.",
    "bridge": "openapi-mcp, the program between agents and the API. It enforces the settings in this report.",
    "MCP": "Model Context Protocol, the standard by which a host calls the bridge: over stdio, as a program on the "
    "user's computer, or over HTTP, as a network service.",
    "operator": "The person who configures and runs the bridge, and applies the fix of each finding.",
    "built-in tool": "A tool of the bridge itself, which reaches only the tools in this report. `search_operations` "
    "and `describe_operation` find and explain them, `call_read` and `call_write` call them, `script_read` and "
    "`script_write` run scripts, and `read_result` returns the rest of a long response.",
    "tool, operation": "One kind of request to the API, such as “create an invoice”. The catalog is the set of all "
    "tools.",
    "argument": "A value that the agent provides in a call, which is sent in the request's path, query, headers or "
    "body. A pinned argument has a fixed value that the agent cannot change. A schema describes the valid values.",
    "HTTP method": "A request's verb. GET normally reads. POST, PUT, PATCH and DELETE normally change data.",
    "caller": "A user or program that connects to the bridge. Access rules limit which tools each caller has.",
    "credential": "A secret that proves an identity, such as a key or a password. This report omits the values "
    "of the bridge's credentials.",
    "confirmation": "The bridge shows the user a request, and sends it only if the user approves. If no user can "
    "answer, the call is rejected.",
    "user": "The person who talks to the agent.",
    "spec": "The OpenAPI document that lists the API's operations. A `$ref` is a link within it, an overlay is a set "
    "of corrections to it, and a tag groups its operations by subject.",
    "config": "The bridge's settings, from a file or the command line.",
    "script": "A program that makes many calls in one step, in an isolated environment. An agent writes a "
    "model-written script. A saved script is fixed in the config.",
    "record": "One item of the API's data, such as one invoice.",
    "record read": "A read that the bridge sends before a write, to get the current state of the record.",
    "redacted field": "A response field whose value the bridge replaces with “[redacted]” before the agent gets it. "
    "Fields are matched by name, so the same data in free text is not masked.",
    "variable": "An environment variable: a named value that is set where the bridge runs, and not in the config.",
    "lock file": "A file that records the catalog, so that later changes to it are detected.",
    "digest": "A SHA-256 checksum. Any change to a file changes its digest.",
    "finding": "A problem that an automatic check found in the spec or the config.",
    "token": "The unit in which a model's input is measured and billed: about four characters of text. In a name "
    "from the API or the config, the word usually means a credential.",
}

LEVELS: dict[str, str] = {
    Severity.ERROR: "A finding that the operator must resolve: the spec or the config is invalid or unsafe, or the "
    "lock file is out of date.",
    Severity.WARNING: "A finding to review: the tool works, but may be unsafe or hard for an agent to use correctly.",
    Severity.INFO: "A finding for information. It usually needs no action.",
    **{str(impact): summary for impact, summary in IMPACT_SUMMARIES.items()},
}


def define_code(code: str) -> str:
    """Return the definition of a finding code or a change code."""
    return RULES[code].summary if code in RULES else CHANGE_SUMMARIES[code]


def build_definitions(results: Iterable[CiResult]) -> dict[str, dict[str, str]]:
    """Return the definitions by heading. Severities, verdicts and codes are included only if `results` have them."""
    items = [item for result in results for item in result.items]
    levels = {item.label for item in items}
    sections = {
        "Terms": TERMS,
        "Tool labels": {label.text: label.definition for label in LABELS.values()},
        "Severities and verdicts": {level: text for level, text in LEVELS.items() if level in levels},
        "Codes": {code: define_code(code) for code in sorted({item.problem.code for item in items})},
    }
    return {heading: definitions for heading, definitions in sections.items() if definitions}
