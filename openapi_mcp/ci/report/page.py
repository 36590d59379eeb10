"""Renders report.html from a catalog, its findings and its changes."""

import base64
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import TOKEN_ESTIMATE_NOTE, build_instructions
from openapi_mcp.ci.deployment import describe_inbound_auth, redact_server_url
from openapi_mcp.ci.exposed_secrets import find_exposed_secrets, redact_secrets
from openapi_mcp.ci.formatters import CiResult
from openapi_mcp.ci.local_paths import PathShortener
from openapi_mcp.ci.policy import LockedAccessRule, Policy, build_policy
from openapi_mcp.ci.report.cards import ToolCard, build_api_section
from openapi_mcp.ci.report.definitions import build_definitions, define_code
from openapi_mcp.ci.report.filters import ToolIndex
from openapi_mcp.ci.report.labels import LABELS, merge_label_keys
from openapi_mcp.ci.report.notices import build_notices
from openapi_mcp.ci.report.signoff import build_sign_off
from openapi_mcp.ci.report.sizes import build_chart_bars, compute_size_totals
from openapi_mcp.ci.setting_facts import list_bridge_facts
from openapi_mcp.config.settings import ServerConfig
from openapi_mcp.model.json_values import dumps, from_pointer
from openapi_mcp.model.problem import SourceLocation
from openapi_mcp.model.text import HIDDEN_CHARS, format_count
from openapi_mcp.model.version import VERSION


class Comparison(NamedTuple):
    """The changes since an earlier version of the catalog."""

    base_name: str  # the path or URL of the earlier version
    result: CiResult
    note: str  # the settings that could not be compared


def render_report(
    catalog: Catalog, findings: CiResult, comparison: Comparison | None, input_paths: list[Path], *, is_locked: bool
) -> str:
    """Return the report's HTML. `input_paths` are shortened in the page, and `is_locked` is the value of `--locked`."""
    api_sections = [build_api_section(catalog, api) for api in catalog.apis.values()]
    cards = sorted(
        (card for section in api_sections for card in section.cards),
        key=lambda card: (card.tool.read, card.tool.confirm, "destructive" not in card.labels, card.tool.name),
    )
    results = {"finding": findings} | ({"change": comparison.result} if comparison else {})
    policy = build_policy(catalog)
    index = ToolIndex(cards, results)
    script = _read_template_file("report.js")
    bridge_facts = list_bridge_facts(catalog, is_locked=is_locked)
    html = (
        _create_environment(catalog, input_paths)
        .get_template("report.html")
        .render(
            catalog=catalog,
            config=catalog.config,
            version=VERSION,
            policy=policy,
            has_limited_callers=_has_limited_callers(catalog.config.server, policy, cards),
            accepted_callers=describe_inbound_auth(catalog.config.server),
            api_sections=api_sections,
            cards=cards,
            index=index,
            labels=LABELS,
            script_label_keys={
                name: merge_label_keys(card.labels for card in cards if card.tool.name in saved_script.operations)
                for name, saved_script in catalog.saved_scripts.items()
            },
            notices=build_notices(catalog, api_sections, bridge_facts, index, results),
            bridge_facts=bridge_facts,
            sign_off=build_sign_off(catalog),
            definitions=build_definitions(results.values()),
            instructions=build_instructions(catalog),
            sizes=compute_size_totals(catalog, cards),
            bars=build_chart_bars(cards),
            token_estimate_note=TOKEN_ESTIMATE_NOTE,
            findings=findings,
            comparison=comparison,
            style=_read_template_file("report.css"),
            script=script,
            script_hash=base64.b64encode(sha256(script.encode()).digest()).decode(),
        )
    )
    return HIDDEN_CHARS.sub("\ufffd", html)


def _create_environment(catalog: Catalog, input_paths: list[Path]) -> Environment:
    secrets = find_exposed_secrets(catalog)

    def redact_output(value: object) -> object:
        # Markup comes from a macro, whose own expressions are already redacted.
        return value if hasattr(value, "__html__") else redact_secrets(value, secrets)

    environment = Environment(
        loader=FunctionLoader(_read_template_file),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=redact_output if secrets else None,
    )
    # Paths are relative to the project, because the working directory can be any of its ancestors.
    project_file = catalog.sources.file or next(iter(catalog.list_input_files()), Path(catalog.config.lock))
    environment.filters |= {
        "define_code": define_code,
        "dumps": dumps,
        "format_count": format_count,
        "format_location": _format_location,
        "format_number": "{:,}".format,
        "format_title": lambda title: title.rstrip("."),
        "redact_secrets": redact_output,
        "redact_url": lambda url: redact_server_url(url, catalog),
        "shorten_paths": PathShortener(input_paths, project_file.absolute().parent).shorten_paths,
    }
    return environment


def _format_location(source: SourceLocation) -> str:
    """Return `source` with its line number or, where `check` prints a JSON pointer, with that pointer's keys."""
    if not source.pointer or not str(source).endswith(source.pointer):
        return str(source)
    return f"{source.file}, at {' > '.join(from_pointer(source.pointer))}"


def _has_limited_callers(server: ServerConfig, policy: Policy, cards: list[ToolCard]) -> bool:
    """Return whether the access rules deny a tool to any caller that `server` accepts."""
    if server.transport == "stdio" or not policy.access:
        return False
    callers = ["*"] if server.oauth or server.sign_in or not server.tokens else list(server.tokens)
    for caller in callers:
        rules = [rule for rule in policy.access if rule.includes_callers_of(LockedAccessRule(callers=(caller,)))]
        if not all(any(rule.allows_tool(card.tool.name, read=card.tool.read) for rule in rules) for card in cards):
            return True
    return False


def _read_template_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
