"""Creates an OpenTelemetry span for each MCP request, and propagates its trace context to the API."""

import os
from typing import Any

import httpx
from mcp.server.context import CallNext, HandlerResult, ServerMiddleware, ServerRequestContext
from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from openapi_mcp.executor.http.options import use_request_hook
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import ConfigError

# Baggage may hold the caller's private data, so only the trace context is propagated.
_PROPAGATOR = TraceContextTextMapPropagator()


def configure_trace_export() -> None:
    """Export spans over OTLP if an endpoint variable is set and the program has no tracer provider yet."""
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not endpoint or _is_recording():
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError(
            "An OTLP endpoint is set, but the `otel` extra is not installed, so no spans are exported."
        ) from None
    service_name = os.environ.get("OTEL_SERVICE_NAME", "openapi-mcp")
    provider = TracerProvider(resource=Resource.create({"service.name": service_name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _is_recording() -> bool:
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


class ConditionalTracingMiddleware:
    """Runs the SDK's tracing middleware only if spans are recorded or the request has a `traceparent`.

    Otherwise that middleware has no effect, but adds about 10% to the latency of a small call.
    """

    def __init__(self, tracing_middleware: ServerMiddleware[Any]) -> None:
        self._tracing_middleware = tracing_middleware
        self._is_recording = _is_recording()

    async def __call__(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        if ctx.request is not None and "traceparent" in ctx.request.headers and not (ctx.meta or {}).get("traceparent"):
            token = context.attach(_PROPAGATOR.extract(ctx.request.headers))
            try:
                return await self._trace_request(ctx, call_next)
            finally:
                context.detach(token)
        if self._is_recording or "traceparent" in (ctx.meta or {}):
            return await self._trace_request(ctx, call_next)
        return await call_next(ctx)

    async def _trace_request(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        """Run the request in a span. The request hook is installed only here, so untraced calls avoid its cost."""
        with use_request_hook(_inject_trace_context):
            return await self._tracing_middleware(ctx, call_next)


def _inject_trace_context(request: httpx.Request, _: Caller) -> None:
    if trace.get_current_span() is not trace.INVALID_SPAN:
        _PROPAGATOR.inject(request.headers)
