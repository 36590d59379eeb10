"""Collects what the report shows about each API and each tool."""

from collections import defaultdict
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import estimate_tool_tokens, get_categories
from openapi_mcp.ci.credential_facts import describe_account, describe_credentials
from openapi_mcp.ci.formatters import to_single_line
from openapi_mcp.ci.policy import find_variables
from openapi_mcp.ci.report.arguments import ArgumentRow, ArgumentTableBuilder
from openapi_mcp.ci.report.labels import get_label_keys
from openapi_mcp.ci.report.requests import ReportRequestFormatter
from openapi_mcp.ci.setting_facts import Fact, list_api_facts
from openapi_mcp.ci.write_guards import build_write_guards, describe_write_guards
from openapi_mcp.mapper.response_summary import ResponseSummarizer
from openapi_mcp.mapper.tools import render_full_description
from openapi_mcp.model.operation import SecurityScheme
from openapi_mcp.model.text import clean_text
from openapi_mcp.model.tool import Tool

_MAX_RESPONSE_SUMMARY_CHARS = 500


class ToolCard(NamedTuple):
    """The data for one tool's collapsible section."""

    tool: Tool
    api_key: str
    labels: list[str]  # keys of `LABELS`
    categories: tuple[str, ...]
    tokens: int
    full_description: str  # empty unless the listed description is truncated
    request: str
    write_guards: str  # empty for a read
    rows: list[ArgumentRow]
    response_summary: str
    keywords: str  # extra text for the page's search


class ApiSection(NamedTuple):
    api: Api
    cards: list[ToolCard]
    server: str
    other_servers: list[str]
    schemes: list[SecurityScheme]
    account: str  # whose permissions the API applies
    credentials: list[str]
    facts: list[Fact]
    description: str
    tags: dict[str, str]
    shared_tables: dict[str, tuple[str, list[ArgumentRow]]]
    unserved_record_reads: list[str]  # the names of the hidden or filtered-out reads that writes still send


def build_api_section(catalog: Catalog, api: Api) -> ApiSection:
    request_formatter = ReportRequestFormatter(catalog, api)
    table_builder = ArgumentTableBuilder(api, catalog.private_pins, _find_pin_variables(catalog, api))
    tools = catalog.tools(entry.name for entry in api.all_entries if catalog.can_call(entry))
    cards = [_build_tool_card(catalog, tool, request_formatter, table_builder) for tool in tools]
    other_servers = sorted(
        {request_formatter.get_server_url(tool) for tool in tools} - {request_formatter.default_server_url}
    )
    schemes = {
        (scheme.location, scheme.name, scheme.prefix): scheme
        for tool in tools
        for scheme in request_formatter.get_security_schemes(tool)
    }
    tags = {tag: clean_text(api.spec.overview.tags.get(tag, "")) for tool in tools for tag in tool.tags}
    described_tags = {tag: text for tag, text in sorted(tags.items()) if text}
    description = clean_text(api.spec.overview.description)
    return ApiSection(
        api,
        cards,
        request_formatter.default_server_url,
        other_servers,
        list(schemes.values()),
        describe_account(catalog, api, has_schemes=bool(schemes)),
        describe_credentials(catalog, api),
        list_api_facts(catalog, api),
        description,
        described_tags,
        table_builder.shared_tables,
        sorted({tool.record_policy.read_tool for tool in tools} - {"", *catalog.entries}),
    )


def _find_pin_variables(catalog: Catalog, api: Api) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return the environment variables in each pin's value, by tool name and then by lowercase pin name."""
    variables: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    raw_api = (catalog.raw_config or {}).get("apis", {}).get(api.key) or {}
    for pattern, raw_tool in (raw_api.get("tools") or {}).items():
        if pins := (raw_tool or {}).get("pin"):
            for entry in api.find_entries(pattern):
                variables[entry.name] |= {name.lower(): find_variables(value) for name, value in pins.items()}
    return variables


def _build_tool_card(
    catalog: Catalog, tool: Tool, request_formatter: ReportRequestFormatter, table_builder: ArgumentTableBuilder
) -> ToolCard:
    entry = catalog.get_entry(tool.name)
    full_description = render_full_description(entry)
    summarizer = ResponseSummarizer(catalog.get_api_for_tool(tool.name).mapper.output_flattener)
    tool_server = request_formatter.get_server_url(tool) if tool.request_template.server else ""
    operation, names = entry.operation, entry.names
    keywords = (operation.route, operation.operation_id, *names.former_names, *names.aliases, tool_server)
    return ToolCard(
        tool=tool,
        api_key=catalog.get_api_for_tool(tool.name).key,
        labels=get_label_keys(catalog, tool),
        categories=tuple(map(to_single_line, get_categories(entry))),
        tokens=estimate_tool_tokens(tool),
        full_description="" if tool.description.startswith(full_description) else full_description,
        request=request_formatter.format_request(tool),
        write_guards="" if tool.read else describe_write_guards(build_write_guards(catalog, tool), tool),
        rows=table_builder.build_rows(tool),
        response_summary=clean_text(summarizer.summarize_with_types(tool.response.schema, _MAX_RESPONSE_SUMMARY_CHARS))
        if tool.response.schema
        else "",
        keywords=" · ".join(filter(None, keywords)),
    )
