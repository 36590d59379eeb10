"""The `serve`, `demo` and `tools` commands."""

import sys
from typing import TYPE_CHECKING, Any

import click

from openapi_mcp.cli.options import (
    change_to_marker_directory,
    get_provided_options,
    make_flag,
    open_bridge,
    serve_options,
    spec_options,
    transport_options,
)
from openapi_mcp.cli.process import defer_model_builds
from openapi_mcp.cli.terminal import print_labeled, print_table, show_progress, write_stderr, write_stdout

if TYPE_CHECKING:
    from openapi_mcp.bridge.api import Bridge
    from openapi_mcp.model.tool import Tool

_STDIO_TERMINAL_HINT = """The server is waiting for an MCP host on stdin. Press Ctrl-C to stop. To use the API:
  openapi-mcp install HOST ...        register the server with Claude, Cursor or another host
  openapi-mcp tools ...               list the tools
  openapi-mcp call ...                call one tool
  openapi-mcp serve --transport http  serve over HTTP"""


def _serve_bridge(bridge: Bridge, *, locked: bool = False) -> None:
    defer_model_builds()
    from openapi_mcp.server.run import serve as run_server

    if bridge.config.server.transport == "stdio" and sys.stdin.isatty():
        write_stderr(_STDIO_TERMINAL_HINT)
    run_server(bridge, locked=locked)


@click.command(
    epilog="""\b
Examples:
  OPENAPI_MCP_TOKEN=... openapi-mcp serve spec.yaml
  openapi-mcp serve https://api.example.com/openapi.json --read-only
  openapi-mcp serve --config team.yaml --transport http --locked"""
)
@serve_options
def serve(locked: bool, marker_file: str | None, **options: Any) -> None:
    """Run the MCP server.

    SPEC is the path or URL of an OpenAPI document. Set OPENAPI_MCP_TOKEN to the API's key or token.
    """
    change_to_marker_directory(marker_file)
    _serve_bridge(open_bridge(options), locked=locked)


@click.command()
@make_flag("--serve", "keep_serving", help_text="Serve the demo API to an MCP host instead of running example calls.")
@transport_options
def demo(keep_serving: bool, **options: Any) -> None:
    """Show real MCP calls on a bundled API. Needs no network or key."""
    if keep_serving:
        from openapi_mcp.bridge.api import Bridge
        from openapi_mcp.config.load import ConfigSources
        from openapi_mcp.demo.server import CONFIG_FILE, run_demo_api

        with run_demo_api() as environ:
            _serve_bridge(
                Bridge(ConfigSources(file=CONFIG_FILE, overrides=get_provided_options(options), environ=environ))
            )
        return
    import asyncio

    from openapi_mcp.demo.tour import run_tour

    def print_step(label: str, text: str) -> None:
        if label:
            print_labeled(label, text)
        else:
            click.secho(f"\n{text}", bold=True)

    asyncio.run(run_tour(print_step))
    click.echo("\nNext, with your own API: openapi-mcp tools SPEC, then openapi-mcp install HOST SPEC")


@click.command(
    epilog="""\b
Examples:
  openapi-mcp tools spec.yaml --include 'tag:pets'
  openapi-mcp tools spec.yaml --search 'cancel an order'
  openapi-mcp tools spec.yaml --tool list_pets"""
)
@spec_options
@make_flag("--json", "as_json", help_text="Print the MCP tool definitions as JSON.")
@click.option("--tool", "name", metavar="NAME", help="Print this tool's full definition.")
@click.option("--search", "query", metavar="QUERY", help="Rank the tools as search_operations does.")
@click.option("--limit", type=click.IntRange(1), default=5, help="The maximum number of --search results. Default: 5.")
def tools(as_json: bool, name: str | None, query: str | None, limit: int, **options: Any) -> None:
    """List the tools generated from a spec."""
    from openapi_mcp.model.json_values import to_pretty_json

    bridge = open_bridge(options, offline=True)
    if name:
        saved_script = bridge.catalog.saved_scripts.get(name)
        write_stdout(
            to_pretty_json((saved_script.tool if saved_script else bridge.get_operation(name)).to_mcp_definition())
        )
    elif query is not None:
        _print_search_hits(bridge, query, limit, as_json=as_json)
    else:
        _print_tools(bridge, as_json=as_json)
        _print_problems(bridge)


def _print_search_hits(bridge: Bridge, query: str, limit: int, *, as_json: bool) -> None:
    from openapi_mcp.model.json_values import to_pretty_json

    with show_progress("Indexing"):
        bridge.build_search_index(wait_for_embeddings=True)
        hits = bridge.search(query, limit)
    if as_json:
        write_stdout(to_pretty_json([hit.tool.to_mcp_definition() for hit in hits]))
    else:
        write_stdout("\n".join(map(str, hits)) or "No tools match the query.")


def _print_tools(bridge: Bridge, *, as_json: bool) -> None:
    from openapi_mcp.catalog.listing import TOKEN_ESTIMATE_NOTE, estimate_tool_tokens
    from openapi_mcp.model.json_values import to_pretty_json
    from openapi_mcp.model.text import format_count

    with show_progress("Compiling the tools"):
        all_tools = [
            *bridge.catalog.tools(),
            *(saved_script.tool for saved_script in bridge.catalog.saved_scripts.values()),
        ]
    if as_json:
        write_stdout(to_pretty_json([tool.to_mcp_definition() for tool in all_tools]))
        return
    rows = [
        (tool.name, _get_tool_kind(tool), f"{tool.request_template.method} {tool.request_template.path}", tool.title)
        for tool in all_tools
    ]
    print_table(("Tool", "Kind", "Request", "Summary"), rows)
    subject = "In search mode, the tool list" if bridge.catalog.is_search_mode else "The tool list"
    token_count = sum(map(estimate_tool_tokens, bridge.tools()))
    write_stderr(
        f"\n{format_count(len(all_tools), 'tool')}. {subject} takes about {format_count(token_count, 'token')}. "
        f"{TOKEN_ESTIMATE_NOTE}"
    )


def _get_tool_kind(tool: Tool) -> str:
    if tool.read:
        return "read"
    return "confirm" if tool.confirm else "write"


def _print_problems(bridge: Bridge) -> None:
    from openapi_mcp.model.text import format_count

    problems = bridge.catalog.problems()
    serious_problems = [problem for problem in problems if problem.needs_attention]
    for name, reason in bridge.catalog.script_errors.items():
        write_stderr(f"error: The saved script {name} was skipped. {reason}")
    for problem in bridge.catalog.add_line_numbers(serious_problems):
        write_stderr(f"{problem.severity}: {problem}")
    if minor_count := len(problems) - len(serious_problems):
        write_stderr(f"Worked around {format_count(minor_count, 'spec problem')}; run `openapi-mcp check` for details.")
