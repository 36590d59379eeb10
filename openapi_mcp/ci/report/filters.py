"""Builds the report's filters, and the links that select tools with them.

A condition is a `name=value` string. A tool matches a link's fragment if it has every condition in it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlencode

from openapi_mcp.ci.formatters import CiResult, LabeledProblem
from openapi_mcp.ci.report.cards import ToolCard
from openapi_mcp.ci.report.definitions import LEVELS
from openapi_mcp.ci.report.labels import LABELS

_FILTER_TITLES = {
    "access": "Access",
    "confirmation": "Confirmation",
    "label": "Other labels",
    "finding": "Findings",
    "change": "Changes",
    "tag": "Tag",
    "api": "API",
}
_ANY = "any"


class Filter(NamedTuple):
    name: str
    title: str
    options: dict[str, str]  # display text by value

    @property
    def is_shown(self) -> bool:
        """Whether the filter offers a choice. Otherwise it appears only if a link uses it."""
        return len(self.options) >= (2 if self.name == "api" else 1)


class Selection(NamedTuple):
    """The tools that match a set of conditions."""

    fragment: str
    cards: list[ToolCard]

    def rank_categories(self) -> list[str]:
        """Return the categories of the tools, the most frequent first."""
        return [name for name, _ in Counter(name for card in self.cards for name in card.categories).most_common()]


class ToolIndex:
    """The conditions, findings and changes of each tool. `results` is keyed by filter name."""

    def __init__(self, cards: Iterable[ToolCard], results: dict[str, CiResult]) -> None:
        self._cards = list(cards)
        self._values: dict[str, set[str]] = defaultdict(set)  # by filter name
        self.conditions: dict[str, set[str]] = {card.tool.name: set() for card in self._cards}
        self.problems: dict[str, list[LabeledProblem]] = {name: [] for name in self.conditions}
        for card in self._cards:
            for key in card.labels:
                self._add_conditions(card.tool.name, LABELS[key].filter_name, key)
            self._add_conditions(card.tool.name, "tag", *card.categories)
            self._add_conditions(card.tool.name, "api", card.api_key)
        for filter_name, result in results.items():
            for item in result.items:
                if item.problem.tool in self.problems:
                    self.problems[item.problem.tool].append(item)
                    self._add_conditions(item.problem.tool, filter_name, _ANY, item.label, item.problem.code)

    def _add_conditions(self, tool_name: str, filter_name: str, *values: str) -> None:
        self._values[filter_name].update(values)
        self.conditions[tool_name].update(f"{filter_name}={value}" for value in values)

    def select_tools(self, **values: str) -> Selection:
        """Return the tools that match `values`, which are keyed by filter name."""
        conditions = {f"{name}={value}" for name, value in values.items()}
        return Selection(
            urlencode(values), [card for card in self._cards if conditions <= self.conditions[card.tool.name]]
        )

    def build_filters(self) -> list[Filter]:
        return [Filter(name, title, self._build_options(name)) for name, title in _FILTER_TITLES.items()]

    def _build_options(self, filter_name: str) -> dict[str, str]:
        values = self._values[filter_name]
        texts = {key: label.text for key, label in LABELS.items() if label.filter_name == filter_name}
        if filter_name in ("finding", "change"):
            texts = {_ANY: "at least one"} | {level: level for level in LEVELS}
        options = {value: text for value, text in texts.items() if value in values}
        return options | {value: value for value in sorted(values - options.keys() - {""})}
