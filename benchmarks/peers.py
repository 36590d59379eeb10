"""Compares this bridge with others, prints the table for docs/performance.md, and regenerates its chart."""

import json
import os
from math import log10
from pathlib import Path

import yaml

from benchmarks.latency import LATENCY_SPEC, compare_bridges
from benchmarks.paths import CORPUS_DIRECTORY, GITHUB_SPEC, INSTALL_DIRECTORY, NODE_MODULES, PEERS_BIN_DIRECTORY

SERVE_COMMAND = "openapi-mcp serve {spec} --base-url {base_url}"
STDIO_COMMANDS = {
    "openapi-mcp": f"{SERVE_COMMAND} --mode direct",
    "FastMCP": f"{PEERS_BIN_DIRECTORY}/python {Path(__file__).with_name('fastmcp_peer.py')} {{spec}} {{base_url}}",
    "mcpify": f"{PEERS_BIN_DIRECTORY}/mcpify serve {{spec}} --base-url {{base_url}}",
    "ivotoby": f"node {NODE_MODULES}/@ivotoby/openapi-mcp-server/bin/mcp-server.js "
    "--api-base-url {base_url} --openapi-spec {spec}",
}
HTTP_COMMANDS = {
    "openapi-mcp": f"{SERVE_COMMAND} --transport http --port {{port}}",
    "FastMCP": f"{STDIO_COMMANDS['FastMCP']} {{port}}",
}
SCRIPT_COMMANDS = {"openapi-mcp": f"{SERVE_COMMAND} --scripts", "FastMCP": f"{STDIO_COMMANDS['FastMCP']} code"}
COLORS = {"openapi-mcp": "#1f77c4", "mcpify": "#e08a2e", "ivotoby": "#8a8f98"}


def convert_github_spec_to_yaml():
    path = INSTALL_DIRECTORY / "github.yaml"
    if not path.exists():
        path.write_text(yaml.dump(json.loads(GITHUB_SPEC.read_bytes()), Dumper=yaml.CSafeDumper, allow_unicode=True))
    return path


def measure_rows():
    """Run each benchmark, and yield each metric's label with its value for each bridge."""
    benchmarks = [("stdio", "", STDIO_COMMANDS, LATENCY_SPEC, 7), ("http", "HTTP, ", HTTP_COMMANDS, LATENCY_SPEC, 5)]
    benchmarks.append(("script", "Script of ", SCRIPT_COMMANDS, LATENCY_SPEC, 5))
    specs = {
        "GitHub": GITHUB_SPEC,
        "GitHub as YAML": convert_github_spec_to_yaml(),
        "Stripe": CORPUS_DIRECTORY / "stripe.com.json",
    }
    benchmarks += [
        ("start", f"{name}: ", STDIO_COMMANDS, path, 1 if name == "Stripe" else 3) for name, path in specs.items()
    ]
    for kind, label, bridges, spec, rounds in benchmarks:
        results = compare_bridges(kind, bridges, spec, rounds)
        for row in results["FastMCP"]:
            if not row.startswith("("):
                yield label + row, {name: values[row] for name, values in results.items()}


def render_chart(table):
    """Return an SVG bar chart. The scale is logarithmic, since the ratios range from 1 to several hundred."""
    elements, y = [], 34
    for index, (name, color) in enumerate(COLORS.items()):
        elements.append(f'<text x="{300 + index * 100}" y="18" fill="{color}" font-weight="bold">{name}</text>')
    for label, values in table:
        elements.append(f'<text x="290" y="{y + 12}" text-anchor="end">{label}</text>')
        for name in filter(values.__contains__, COLORS):
            ratio = values["FastMCP"] / values[name]
            width = max(log10(ratio) * 150, 1)
            elements.append(f'<rect x="300" y="{y}" width="{width:.0f}" height="10" fill="{COLORS[name]}"/>')
            elements.append(f'<text x="{305 + width:.0f}" y="{y + 9}" font-size="11">{ratio:.1f}x</text>')
            y += 12
        y += 10
    svg_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{y}" font-family="sans-serif" font-size="13">'
    )
    title = '<text x="290" y="18" text-anchor="end" font-weight="bold">Times better than FastMCP (log scale)</text>'
    return "\n".join([svg_tag, '<rect width="100%" height="100%" fill="white"/>', title, *elements, "</svg>\n"])


def format_cell(values, name):
    if name not in values:
        return ""
    value = f"{values[name]:,.{0 if values[name] >= 100 else 2}f}"
    return value if name == "FastMCP" else f"{value} ({values['FastMCP'] / values[name]:.1f}x)"


def main():
    os.environ["OPENAPI_MCP_SEMANTIC"] = "off"
    print(f"| | {' | '.join(STDIO_COMMANDS)} |\n|{'---|' * (len(STDIO_COMMANDS) + 1)}")
    table = []
    for label, values in measure_rows():
        table += [(label, values)] * ("tool list" not in label)
        print(f"| {label} | {' | '.join(format_cell(values, name) for name in STDIO_COMMANDS)} |", flush=True)
    (Path(__file__).parents[1] / "docs" / "performance.svg").write_text(render_chart(table))


if __name__ == "__main__":
    main()
