"""Defines `Bridge`, the entry point for the CLI, the server and other programs."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Self, Unpack

import httpx
from msgspec.structs import replace

from openapi_mcp.bridge.custom_tool import CustomTool
from openapi_mcp.bridge.options import RuntimeOptions, ServerOverrides
from openapi_mcp.bridge.pipeline import Pipeline
from openapi_mcp.bridge.prompts import get_visible_prompts
from openapi_mcp.bridge.resources import ResourceProvider
from openapi_mcp.bridge.runtime import Runtime
from openapi_mcp.bridge.search import SearchHit
from openapi_mcp.bridge.snapshot import Snapshot
from openapi_mcp.bridge.tool_context import get_running_tool
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.saved_scripts import has_sandbox
from openapi_mcp.config.load import ConfigSources, load_config
from openapi_mcp.config.settings import Config, Prompt
from openapi_mcp.executor.confirmation import (
    ConfirmationDecision,
    ConfirmationHandler,
    ConfirmationRequest,
    approve_automatically,
    reject_confirmation,
)
from openapi_mcp.executor.confirmation_prompt import build_prompt
from openapi_mcp.executor.context import CallContext
from openapi_mcp.executor.executor import Executor
from openapi_mcp.executor.http.messages import Request
from openapi_mcp.executor.http.options import HttpAuth, HttpOptions
from openapi_mcp.model.call import LOCAL_CALLER, Caller, ToolCall
from openapi_mcp.model.errors import CallError, CallRejectedError, ConfigError
from openapi_mcp.model.json_values import Json, dumps
from openapi_mcp.model.response import ApiResponse
from openapi_mcp.model.result import Result
from openapi_mcp.model.tool import BUILTIN_TOOL_NAMES, SCRIPT_READ, SCRIPT_WRITE, Tool
from openapi_mcp.results.result_store import ResultStore
from openapi_mcp.store.base import Store
from openapi_mcp.store.loop_resources import LoopResources

type CallArguments = Mapping[str, Any] | None
# A callback that shows a confirmation request to the user and returns their decision. True approves in advance.
type ConfirmOption = Callable[[str], Awaitable[bool]] | bool
type SpecSource = str | os.PathLike[str] | Mapping[str, Any]
# Gets a catalog and its warnings, and raises BridgeError if the catalog must not be served.
type CatalogValidator = Callable[[Catalog, Iterable[str]], None]

_DRAIN_POLL_SECONDS = 1


class Bridge:
    """The tools of one or more APIs.

    Keyword settings are config keys without their section: `base_url`, `read_only`, `port`. Inside a custom tool, every
    method acts for that tool's caller unless `caller` is passed.
    """

    def __init__(
        self, sources: ConfigSources, options: RuntimeOptions | None = None, spec_text: str | None = None
    ) -> None:
        self.sources = sources
        self.created_at_ns = time.time_ns()  # taken before any source is read
        self._spec_text = spec_text
        config = load_config(sources)
        directory = (sources.file.parent if sources.file else Path()).absolute()
        self._runtime = Runtime(options or RuntimeOptions(), "" if sources.offline else config.server.store, directory)
        self._pipeline = self._build_pipeline(config)
        self._draining_pipelines: dict[Pipeline, asyncio.Task[None]] = {}

    @classmethod
    def from_spec(
        cls,
        spec: SpecSource,
        *,
        http_auth: HttpAuth = None,
        http_transport: httpx.AsyncBaseTransport | None = None,
        **settings: Any,
    ) -> Self:
        """Build a bridge from `spec`, which is a path, a URL or a parsed document."""
        return cls.from_document(spec, settings, RuntimeOptions(http=HttpOptions(http_transport, http_auth)))

    @classmethod
    def from_document(cls, spec: SpecSource, settings: dict[str, Any], options: RuntimeOptions) -> Self:
        """Build a bridge as `from_spec` does, with explicit runtime `options`."""
        if isinstance(spec, Mapping):
            return cls(ConfigSources(overrides=settings | {"spec": "openapi.json"}), options, dumps(spec))
        return cls(ConfigSources(overrides=settings | {"spec": os.fspath(spec)}), options)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        http_auth: HttpAuth = None,
        http_transport: httpx.AsyncBaseTransport | None = None,
        **settings: Any,
    ) -> Self:
        """Build a bridge from the config file at `path`. With several APIs, `http_auth` is a dict by API key."""
        options = RuntimeOptions(http=HttpOptions(http_transport, http_auth))
        return cls(ConfigSources(file=Path(path), overrides=settings), options)

    @property
    def config(self) -> Config:
        return self._pipeline.snapshot.config

    @property
    def catalog(self) -> Catalog:
        return self._pipeline.snapshot.catalog

    @property
    def store(self) -> Store:
        return self._runtime.store

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._draining_pipelines:
            pipeline, task = self._draining_pipelines.popitem()
            task.cancel()
            await pipeline.snapshot.aclose()
        await self._pipeline.snapshot.aclose()
        await self._runtime.aclose()

    def tools(self, caller: Caller | None = None) -> list[Tool]:
        """Return the tools listed to a host. In search mode, `catalog.tools()` returns the unlisted operations."""
        return self._pipeline.registry.list_tools(self._build_context(caller).caller)

    def tool[Function: Callable[..., Any]](
        self, *, name: str = "", read: bool = False, destructive: bool | None = None
    ) -> Callable[[Function], Function]:
        """Return a decorator that registers a function as a custom tool."""

        def register_tool(function: Function) -> Function:
            tool_name = name or function.__name__
            custom_tools = self._runtime.custom_tools
            # A custom tool can replace a short name in the list, because the operation keeps its released name.
            taken_names = [*BUILTIN_TOOL_NAMES, *self.catalog.saved_scripts, *custom_tools]
            for entry in self.catalog.entries.values():
                taken_names += [entry.names.released_name, *entry.names.aliases]
            if tool_name in taken_names:
                raise ConfigError(f"A tool named {tool_name} already exists. Pass a different `name`.")
            custom_tools[tool_name] = CustomTool(function, tool_name, self.config, read=read, destructive=destructive)
            return function

        return register_tool

    def search(self, query: str, limit: int = 5, caller: Caller | None = None) -> list[SearchHit]:
        snapshot = self._pipeline.snapshot
        return snapshot.searcher.search(
            query, limit, snapshot.access_policy.get_tool_filter(self._build_context(caller).caller)
        )

    def get_operation(self, name: str, caller: Caller | None = None) -> Tool:
        """Return the tool of the operation `name`, even if it is unlisted. Raises NotFoundError."""
        return self._pipeline.registry.resolve_operation(name, self._build_context(caller).caller).compile_tool()

    def preview(self, name: str, arguments: CallArguments = None) -> Request:
        """Return the request that a call would send, with credentials redacted. Raises ArgumentError."""
        call = ToolCall(self.get_operation(name), dict(arguments or {}))
        return self._pipeline.snapshot.get_executor(call.tool.name).preview(call)

    async def call(
        self,
        name: str,
        arguments: CallArguments = None,
        *,
        confirm: ConfirmOption | None = None,
        caller: Caller | None = None,
    ) -> Result:
        """Call a tool. A failure is a Result with `is_error`; only an unknown `name` raises NotFoundError."""
        try:
            context = self._build_context(caller, confirm)
        except CallError as error:
            return Result.from_error(error)
        return await _run_on_bridge_loop(self._pipeline.call_tool(name, dict(arguments or {}), context))

    async def reply(
        self,
        name: str,
        arguments: CallArguments = None,
        *,
        confirm: ConfirmOption | None = None,
        caller: Caller | None = None,
    ) -> ApiResponse:
        """Call an operation and return its full response, with no selection. Raises NotFoundError or CallError."""
        context = self._build_context(caller, confirm)
        return await _run_on_bridge_loop(self._pipeline.fetch_response(name, dict(arguments or {}), context))

    async def script(
        self,
        code: str,
        variables: CallArguments = None,
        *,
        read_only: bool = False,
        dry_run: bool = False,
        confirm: ConfirmOption | None = None,
        caller: Caller | None = None,
    ) -> Result:
        """Run `code` to completion, regardless of the `scripts` setting. `Result.json()` is its return value."""
        try:
            context = self._build_context(caller, confirm)
        except CallError as error:
            return Result.from_error(error)
        return await _run_on_bridge_loop(
            self.run_script_in_context(code, dict(variables or {}), context, read_only=read_only, dry_run=dry_run)
        )

    # The rest serves this package's commands and server, and is not part of the documented Python API.

    def list_preview_notes(self, name: str, arguments: Json) -> tuple[str, ...]:
        """Return the notes for the request that `preview` returns. Raises ArgumentError."""
        call = ToolCall(self.get_operation(name), arguments)
        return self._pipeline.snapshot.get_executor(call.tool.name).list_preview_notes(call)

    @property
    def options(self) -> RuntimeOptions:
        return self._runtime.options

    @property
    def loop_resources(self) -> LoopResources:
        return self._runtime.loop_resources

    @property
    def executors(self) -> Mapping[str, Executor]:
        """The executor of each API, by its key. Raises ConfigError if an API's base URL is unknown."""
        return self._pipeline.snapshot.executors

    def override_options(self, **overrides: Unpack[ServerOverrides]) -> AbstractContextManager[None]:
        """Use a copy of `options` with `overrides` until the block ends.

        A server cannot build a new bridge instead, because custom tools make their calls through this one.
        """
        return self._runtime.override_options(**overrides)

    def call_in_context(self, name: str, arguments: Json, context: CallContext) -> Coroutine[Any, Any, Result]:
        """Call a tool as `call` does, taking the caller and the confirmation handler from `context`."""
        return self._pipeline.call_tool(name, arguments, context)

    def reply_in_context(self, name: str, arguments: Json, context: CallContext) -> Coroutine[Any, Any, ApiResponse]:
        """Call an operation as `reply` does, with the restrictions and observers of `context`."""
        return self._pipeline.fetch_response(name, arguments, context)

    def run_script_in_context(
        self, code: str, variables: Json, context: CallContext, *, read_only: bool, dry_run: bool = False
    ) -> Coroutine[Any, Any, Result]:
        """Run `code` as `script` does, taking the caller and the confirmation handler from `context`."""
        context = replace(context, dry_run=dry_run)
        return self._pipeline.run_script(SCRIPT_READ if read_only else SCRIPT_WRITE, code, variables, context)

    async def format_response(self, response: ApiResponse) -> Result:
        """Return the Result that a local model would get for `response`."""
        client = self._pipeline.snapshot.get_executor(response.call.tool.name).client
        return await self._pipeline.build_formatter(LOCAL_CALLER).format_response(response, client)

    def is_tool_visible(self, name: str, caller: Caller) -> bool:
        return self._pipeline.registry.is_visible(name, caller)

    def open_result_store(self, caller: Caller) -> ResultStore:
        return self._pipeline.open_result_store(caller)

    def get_resources(self, caller: Caller) -> ResourceProvider:
        snapshot = self._pipeline.snapshot
        return snapshot.get_resources(snapshot.access_policy.get_tool_filter(caller))

    def get_prompts(self, caller: Caller) -> dict[str, Prompt]:
        snapshot = self._pipeline.snapshot
        return get_visible_prompts(snapshot.catalog, snapshot.access_policy.get_tool_filter(caller))

    def get_identity(self, caller: Caller) -> str:
        """Return a digest of `caller` and their API credentials, which keys what is stored for them."""
        return self._pipeline.snapshot.get_identity(caller)

    def get_warnings(self) -> Iterator[str]:
        """Yield the configuration problems that will make calls fail."""
        return self._pipeline.snapshot.iter_warnings()

    def redact(self, text: str) -> str:
        """Return `text` with every API credential redacted."""
        return self._pipeline.snapshot.redact(text)

    def build_search_index(self, *, wait_for_embeddings: bool = False) -> None:
        """Build the search index now and not on the first search. This blocks."""
        searcher = self._pipeline.snapshot.searcher
        if wait_for_embeddings:
            searcher.wait_until_indexed()
        else:
            searcher.ensure_index()

    @property
    def serves_scripts(self) -> bool:
        return self._pipeline.snapshot.serves_scripts

    async def prepare_scripts(self) -> None:
        """Compile the sandbox ahead of the first script, if the config serves any script tool."""
        if self.serves_scripts and has_sandbox():
            from openapi_mcp.sandbox.workers import compile_sandbox

            with suppress(OSError):  # the first script reports a sandbox that cannot start
                await compile_sandbox()

    def pause_scripts(self) -> None:
        """Ask every running script to pause, so that its caller gets a run report before the server stops."""
        self._runtime.pause_scripts()

    async def reload(self, validate: CatalogValidator | None = None) -> None:
        """Read the sources again, and serve new calls from them. If loading or `validate` raises, nothing changes."""

        def load_pipeline() -> Pipeline:
            pipeline = self._build_pipeline(load_config(self.sources))
            if validate:
                validate(pipeline.snapshot.catalog, pipeline.snapshot.iter_warnings())
            return pipeline

        pipeline = await asyncio.to_thread(load_pipeline)
        previous, self._pipeline = self._pipeline, pipeline
        self._draining_pipelines[previous] = asyncio.create_task(self._close_when_idle(previous))

    def _build_pipeline(self, config: Config) -> Pipeline:
        return Pipeline(Snapshot(config, self.sources, self._spec_text, self._runtime), self._runtime)

    async def _close_when_idle(self, pipeline: Pipeline) -> None:
        """Close a replaced pipeline once its calls have ended, including those that wait for a confirmation."""
        await asyncio.sleep(_DRAIN_POLL_SECONDS)
        while pipeline.snapshot.auditor.active_call_count:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        del self._draining_pipelines[pipeline]
        await pipeline.snapshot.aclose()

    def _build_context(self, caller: Caller | None, confirm: ConfirmOption | None = None) -> CallContext:
        tool = get_running_tool()
        context = tool.context if tool and tool.context else CallContext()
        if caller is not None:
            context = replace(context, caller=caller)
        elif tool is None and self.options.is_shared and self.config.server.access:
            raise CallRejectedError(
                "The caller is unknown, so `server.access` cannot be applied. Make the call while the custom tool "
                "is running, and in its context: see `contextvars.copy_context`."
            )
        if confirm is not None:
            context = replace(context, confirmation_handler=_build_confirmation_handler(confirm))
        return context


async def _run_on_bridge_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine` on the event loop that owns the bridge's connections.

    A synchronous custom tool runs in a thread, where `asyncio.run` creates a different loop.
    """
    tool = get_running_tool()
    if tool is None or tool.loop is asyncio.get_running_loop():
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, tool.loop))


def _build_confirmation_handler(confirm: ConfirmOption) -> ConfirmationHandler:
    if not callable(confirm):
        return approve_automatically if confirm is True else reject_confirmation

    async def request_confirmation(confirmation: ConfirmationRequest) -> ConfirmationDecision:
        prompt = await build_prompt(confirmation)
        return ConfirmationDecision.YES if await confirm(prompt) is True else ConfirmationDecision.NO

    return request_confirmation
