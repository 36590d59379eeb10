"""The entry point of every call: the audit line, the caller's rate limit, then the tool's handler."""

from contextlib import AbstractContextManager
from functools import partial

from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.bridge.builtin_tools import build_builtin_handlers
from openapi_mcp.bridge.handlers import Invocation, ToolHandler
from openapi_mcp.bridge.registry import ToolRegistry
from openapi_mcp.bridge.runtime import Runtime
from openapi_mcp.bridge.script_tools import ProgramScriptHandler, ScriptRequest, build_script_handlers
from openapi_mcp.bridge.snapshot import Snapshot
from openapi_mcp.catalog.saved_scripts import NO_SANDBOX_MESSAGE, has_sandbox
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.call import Caller, ToolCall
from openapi_mcp.model.errors import CallError, CallRejectedError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.response import ApiResponse
from openapi_mcp.model.result import Result
from openapi_mcp.results.formatter import ResultFormatter
from openapi_mcp.results.result_store import ResultStore


class Pipeline:
    """Serves calls from one snapshot. A reload builds a new pipeline, and calls in progress finish on the old one."""

    def __init__(self, snapshot: Snapshot, runtime: Runtime) -> None:
        self.snapshot = snapshot
        self.runtime = runtime
        self.registry = ToolRegistry(snapshot, runtime.custom_tools)
        self.registry.register_handlers(build_builtin_handlers(snapshot, self.registry))
        self.registry.register_handlers(build_script_handlers(snapshot, self.registry, self._run_in_sandbox))

    async def call_tool(
        self, name: str, arguments: Json, context: CallContext, handler: ToolHandler | None = None
    ) -> Result:
        """Call the tool `name`, or an unregistered `handler`. A CallError becomes a Result; NotFoundError is raised."""
        formatter = self.build_formatter(context.caller)
        try:
            with self._audit_call(name, arguments, context) as line:
                await self._enforce_rate_limit(context)
                handler = handler or self.registry.resolve_tool(name, context.caller)
                result = await handler.run(Invocation(arguments, context, formatter, line))
                line.outcome = "error" if result.is_error else "ok"
                line.status, line.size = result.status, len(result.text)
                return result
        except CallError as error:
            return formatter.format_error(error)

    async def run_script(self, name: str, code: str, variables: Json, context: CallContext) -> Result:
        """Run a program's script to completion as the tool `name`, regardless of the `scripts` setting."""
        handler = ProgramScriptHandler(name, variables, self._run_in_sandbox)
        return await self.call_tool(name, {"code": code}, context, handler)

    async def fetch_response(
        self, name: str, arguments: Json, context: CallContext, *, include_hidden: bool = False
    ) -> ApiResponse:
        """Call an operation for a program or a script. Raises NotFoundError or CallError."""
        with self._audit_call(name, arguments, context) as line:
            await self._enforce_rate_limit(context)
            handler = self.registry.resolve_operation(name, context.caller, include_hidden=include_hidden)
            return await handler.fetch_response(ToolCall(handler.compile_tool(), arguments), context, line)

    def build_formatter(self, caller: Caller) -> ResultFormatter:
        options, snapshot = self.runtime.options, self.snapshot
        open_store = partial(self.open_result_store, caller) if options.stores_results else None
        return ResultFormatter(
            snapshot.max_result_bytes, snapshot.files_directory, open_store, attaches_body=not options.truncates_results
        )

    def open_result_store(self, caller: Caller) -> ResultStore:
        is_visible = partial(self.registry.is_visible, caller=caller)
        return ResultStore(self.runtime.store, self.snapshot.config, self.snapshot.get_identity(caller), is_visible)

    async def _run_in_sandbox(self, request: ScriptRequest, invocation: Invocation) -> Result:
        if not has_sandbox():
            raise CallRejectedError(NO_SANDBOX_MESSAGE)
        from openapi_mcp.bridge.script_gateway import run_script  # the sandbox is slow to import

        return await run_script(self, request, invocation)

    def _audit_call(self, name: str, arguments: Json, context: CallContext) -> AbstractContextManager[AuditLine]:
        return self.snapshot.auditor.audit_call(
            self.registry.get_audit_name(name, arguments), arguments, context.caller
        )

    async def _enforce_rate_limit(self, context: CallContext) -> None:
        """Count the call against `server.rate_limit`. Raises CallRejectedError if the limit is reached."""
        server = self.snapshot.config.server
        if not server.rate_limit or context.resumed:  # a resumed call was counted when it requested confirmation
            return
        key = f"caller {server.public_url} {context.caller.name}"
        if delay := await self.runtime.limiters.reserve_token(key, server.rate_limit):
            raise CallRejectedError(f"Your rate limit of {server.rate_limit} is reached. Try again in {delay:.1f} s.")
