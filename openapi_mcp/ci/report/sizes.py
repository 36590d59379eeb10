"""Computes the report's size table and chart, in tokens."""

from collections import Counter
from typing import NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import BUILTIN_TOOLS_BY_NAME, estimate_tool_tokens, get_listed_tools
from openapi_mcp.ci.report.cards import ToolCard

_MAX_CHART_BARS = 15


class SizeTotals(NamedTuple):
    listed_tokens: int  # the API's tools that are in the tool list
    unlisted_tokens: int  # the API's other tools
    saved_script_tokens: int
    builtin_tokens: int


class ChartBar(NamedTuple):
    """A bar in the size chart: one category, or all the smaller categories combined."""

    label: str
    read_tokens: int
    write_tokens: int
    is_combined: bool = False

    @property
    def tokens(self) -> int:
        return self.read_tokens + self.write_tokens


def compute_size_totals(catalog: Catalog, cards: list[ToolCard]) -> SizeTotals:
    listed_tools = get_listed_tools(catalog, over_stdio=catalog.config.server.transport == "stdio")
    listed = {tool.name: estimate_tool_tokens(tool) for tool in listed_tools}
    return SizeTotals(
        listed_tokens=sum(card.tokens for card in cards if card.tool.name in listed),
        unlisted_tokens=sum(card.tokens for card in cards if card.tool.name not in listed),
        saved_script_tokens=sum(listed.get(name, 0) for name in catalog.saved_scripts),
        builtin_tokens=sum(listed.get(name, 0) for name in BUILTIN_TOOLS_BY_NAME),
    )


def build_chart_bars(cards: list[ToolCard]) -> list[ChartBar]:
    """Return a bar per category, largest first. Categories beyond `_MAX_CHART_BARS` share one bar."""
    read_tokens: Counter[str] = Counter()
    write_tokens: Counter[str] = Counter()
    for card in cards:
        token_counts = read_tokens if card.tool.read else write_tokens
        token_counts[card.categories[0]] += card.tokens
    bars = [
        ChartBar(category, read_tokens[category], write_tokens[category])
        for category in read_tokens.keys() | write_tokens.keys()
    ]
    bars.sort(key=lambda bar: (-bar.tokens, bar.label))
    remaining_bars = bars[_MAX_CHART_BARS:]
    if len(remaining_bars) <= 1:
        return bars
    combined_bar = ChartBar(
        f"{len(remaining_bars)} others",
        sum(bar.read_tokens for bar in remaining_bars),
        sum(bar.write_tokens for bar in remaining_bars),
        is_combined=True,
    )
    return [*bars[:_MAX_CHART_BARS], combined_bar]
