"""Validates a Bridge's catalog and serves it over the configured transport."""

import asyncio
import gc
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from openapi_mcp.bridge.api import Bridge, CatalogValidator
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import get_listed_tools
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.urls import is_loopback
from openapi_mcp.server.logs import configure_logs, log
from openapi_mcp.server.mcp_server import BridgeServer
from openapi_mcp.server.tracing import configure_trace_export
from openapi_mcp.store.factory import open_store

_MAX_LOGGED_PROBLEMS = 10
_COMPILE_DELAY_SECONDS = 1  # lets the handshake and the tool list go first
_GC_THRESHOLD = 20_000


def serve(bridge: Bridge, *, locked: bool = False) -> None:
    """Serve `bridge` until EOF, SIGINT or SIGTERM. With `locked`, reject a catalog that differs from the lock file."""
    server = bridge.config.server
    configure_logs(server, bridge.redact)
    validate = partial(_validate_catalog, locked=locked, host=None if server.transport == "stdio" else server.host)
    validate(bridge.catalog, bridge.get_warnings())
    try:
        configure_trace_export()
    except ConfigError as error:  # not fatal: the OTLP variable may be meant for another program
        log.warning("%s", error)
    mcp_server = BridgeServer(bridge)
    grace_seconds = max(api.timeout for api in bridge.config.apis.values()) + 1
    operation_count = len(bridge.catalog.entries)
    catalog_summary = f"{operation_count:,} operation{'' if operation_count == 1 else 's'}"
    if bridge.catalog.is_search_mode:
        catalog_summary += " in search mode"
    if server.transport == "stdio":
        from openapi_mcp.server.stdio import serve_stdio

        log.info("Serving %s over stdio.", catalog_summary)
        return _run_event_loop(mcp_server, partial(serve_stdio, mcp_server, grace_seconds), validate)

    from openapi_mcp.server.http_server import bind_listener, serve_http, supervise_workers

    if server.workers > 1 and server.transport == "sse":
        raise ConfigError("--workers cannot share the sessions of the legacy SSE transport. Use --transport http.")
    is_loopback_only = is_loopback(server.host) and not (server.public_url or server.no_auth)
    with (
        bind_listener(server.host, server.port) as listener,
        bridge.override_options(is_loopback_only=is_loopback_only),
    ):
        host = f"[{server.host}]" if ":" in server.host else server.host
        path = "sse" if server.transport == "sse" else "mcp"
        log.info("Serving %s at http://%s:%d/%s", catalog_summary, host, listener.getsockname()[1], path)
        run_worker = partial(
            _run_event_loop, mcp_server, partial(serve_http, mcp_server, listener, grace_seconds), validate
        )
        if server.workers == 1:
            return run_worker()
        with _use_shared_store(bridge):
            return supervise_workers(run_worker, server.workers, listener)


@contextmanager
def _use_shared_store(bridge: Bridge) -> Iterator[None]:
    """Give the workers a shared SQLite store in a temporary directory, unless `server.store` is set."""
    if bridge.config.server.store:
        yield
        return
    with (
        TemporaryDirectory(prefix="openapi-mcp-") as directory,
        bridge.override_options(store=open_store("sqlite:store.db", Path(directory))),
    ):
        yield


def _validate_catalog(catalog: Catalog, warnings: Iterable[str], *, locked: bool, host: str | None) -> None:
    """Raise BridgeError if `catalog` must not be served. Otherwise log `warnings` and the spec's problems."""
    if host is not None:
        from openapi_mcp.server.http_auth import require_auth

        require_auth(catalog.config.server, host)
    if locked:
        from openapi_mcp.ci.drift import require_no_drift

        require_no_drift(catalog)
    get_listed_tools(catalog)  # compiling the listed tools records their problems
    for warning in warnings:
        log.warning("%s", warning)
    problems = catalog.problems()
    logged_problems = [problem for problem in problems if problem.needs_attention][:_MAX_LOGGED_PROBLEMS]
    for problem in catalog.add_line_numbers(logged_problems):
        log.warning("%s", problem)
    if remaining_count := len(problems) - len(logged_problems):
        log.info("Spec problems not logged here: %d. Run `openapi-mcp check` to list them.", remaining_count)


async def _prepare_scripts(bridge: Bridge) -> None:
    await asyncio.sleep(_COMPILE_DELAY_SECONDS)
    await bridge.prepare_scripts()


def _run_event_loop(
    mcp_server: BridgeServer, serve_transport: Callable[[], Awaitable[None]], validate: CatalogValidator
) -> None:
    async def main() -> None:
        async with mcp_server.bridge, asyncio.TaskGroup() as tasks:
            watch_task = None
            if mcp_server.bridge.config.server.watch:
                from openapi_mcp.server.watch import SourceWatcher

                watch_task = tasks.create_task(SourceWatcher(mcp_server, validate).run())
            compile_task = tasks.create_task(_prepare_scripts(mcp_server.bridge))
            await serve_transport()
            compile_task.cancel()
            if watch_task:
                watch_task.cancel()

    # Without reloads the spec is never freed, and scanning it in every full garbage collection would stall calls.
    if not mcp_server.bridge.config.server.watch:
        gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    if sys.platform == "win32":
        asyncio.run(main())
    else:
        import uvloop

        uvloop.run(main())
