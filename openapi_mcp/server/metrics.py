"""Prometheus metrics of this process."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.metrics_core import Metric
from starlette.responses import Response

from openapi_mcp.bridge.audit import UNKNOWN_TOOL, AuditLine

_DURATION_BUCKETS_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30)
_CALLS_METRIC = "openapi_mcp_calls"
_OTHER_TOOLS = "(other)"  # the label of all tools that are hidden from the caller


class Metrics:
    def __init__(self, get_in_flight_count: Callable[[], float]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._call_count = Counter(
            _CALLS_METRIC, "Tool calls by tool and outcome.", ["tool", "outcome"], registry=registry
        )
        self._call_seconds = Histogram(
            "openapi_mcp_call_seconds",
            "Tool call duration in seconds.",
            buckets=_DURATION_BUCKETS_SECONDS,
            registry=registry,
        )
        self._result_chars = Counter(
            "openapi_mcp_result_characters", "Characters returned in tool results.", registry=registry
        )
        self.rejected_requests = Counter(
            "openapi_mcp_refused_requests", "Rejected HTTP requests by status code.", ["status"], registry=registry
        )
        Gauge("openapi_mcp_calls_in_flight", "Tool calls in progress.", registry=registry).set_function(
            get_in_flight_count
        )

    def record_call(self, line: AuditLine) -> None:
        self._call_count.labels(line.tool, line.outcome).inc()
        self._call_seconds.observe(line.duration_ms / 1000)
        self._result_chars.inc(line.size)

    def render_page(self, is_tool_visible: Callable[[str], bool]) -> Response:
        """Return the metrics, with the calls of tools that fail `is_tool_visible` summed under one label."""
        return Response(
            generate_latest(_FilteredRegistry(self._registry, is_tool_visible)), media_type=CONTENT_TYPE_LATEST
        )


class _FilteredRegistry(NamedTuple):
    registry: CollectorRegistry
    is_tool_visible: Callable[[str], bool]

    def collect(self) -> Iterator[Metric]:
        for metric in self.registry.collect():
            yield self._merge_hidden_tools(metric) if metric.name == _CALLS_METRIC else metric

    def _merge_hidden_tools(self, metric: Metric) -> Metric:
        merged = copy(metric)
        merged.samples = []
        total_name = f"{metric.name}_total"
        hidden_counts: dict[str, float] = defaultdict(float)
        for sample in metric.samples:
            tool = sample.labels["tool"]
            if tool == UNKNOWN_TOOL or self.is_tool_visible(tool):
                merged.samples.append(sample)
            elif sample.name == total_name:
                hidden_counts[sample.labels["outcome"]] += sample.value
        for outcome, count in hidden_counts.items():
            merged.add_sample(total_name, {"tool": _OTHER_TOOLS, "outcome": outcome}, count)
        return merged
