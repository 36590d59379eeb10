"""Runs a script in the sandbox, and routes its calls through the pipeline as its caller."""

from functools import partial
from typing import Protocol

from msgspec.structs import replace

from openapi_mcp.bridge.handlers import Invocation
from openapi_mcp.bridge.registry import ToolRegistry
from openapi_mcp.bridge.runtime import SCRIPT_WORKERS_KEY, Runtime
from openapi_mcp.bridge.script_tools import ScriptRequest
from openapi_mcp.bridge.snapshot import Snapshot
from openapi_mcp.executor.context import CallContext
from openapi_mcp.executor.files import FilesDirectory
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import ArgumentError, CallRejectedError, NotFoundError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.response import ApiResponse
from openapi_mcp.model.result import Result
from openapi_mcp.model.tool import SCRIPT_WRITE, Tool
from openapi_mcp.results.result_store import ResultStore, StoredResult
from openapi_mcp.results.status import build_status_advice
from openapi_mcp.sandbox.run_store import RunStore
from openapi_mcp.sandbox.runner import Script, ScriptRunner
from openapi_mcp.sandbox.workers import WorkerPool
from openapi_mcp.schema.lookup import find_schemas_at
from openapi_mcp.schema.normal_form import get_schema_types


class ScriptHost(Protocol):
    """The part of the pipeline that a script uses."""

    snapshot: Snapshot
    runtime: Runtime
    registry: ToolRegistry

    async def fetch_response(
        self, name: str, arguments: Json, context: CallContext, *, include_hidden: bool = False
    ) -> ApiResponse: ...

    def open_result_store(self, caller: Caller) -> ResultStore: ...


async def run_script(host: ScriptHost, request: ScriptRequest, invocation: Invocation) -> Result:
    config, runtime, context = host.snapshot.config, host.runtime, invocation.context
    may_pause = request.may_pause and runtime.options.stores_results
    script = Script(
        request.tool,
        request.code,
        request.variables,
        request.resume_arguments,
        may_pause,
        request.dry_run or context.dry_run,
        request.declared_operations or (),
        request.is_from_model,
    )
    worker_pool = runtime.loop_resources.get_or_create(
        SCRIPT_WORKERS_KEY, partial(WorkerPool, config.script_limits.running, starts_spare=may_pause), WorkerPool.aclose
    )
    run_store = RunStore(runtime.store, config, host.snapshot.get_identity(context.caller) + context.caller.sign_in_id)
    runner = ScriptRunner(
        script, _PipelineGateway(host, request, context), config, worker_pool, run_store, invocation.formatter
    )
    script_context = replace(context, read_only=context.read_only or request.tool.read)
    # A host answers a confirmation request by repeating the original call, which must not restart the script.
    return await runner.run_script(context.confirmation_nonce or request.resume_id, script_context)


class _PipelineGateway:
    def __init__(self, host: ScriptHost, request: ScriptRequest, context: CallContext) -> None:
        self._host = host
        self._caller = context.caller
        self._report_rejected_write = context.report_rejected_write
        self._tool = request.tool
        self._declared_operations = request.declared_operations

    @property
    def files_directory(self) -> FilesDirectory | None:
        return self._host.snapshot.files_directory

    def resolve_operation(self, name: str) -> Tool:
        catalog = self._host.snapshot.catalog
        operation_names = catalog.entries if self._declared_operations is None else self._declared_operations
        listed_name = catalog.resolve_script_name(name, operation_names)
        if self._declared_operations is not None and listed_name not in operation_names:
            raise CallRejectedError(f"{name} is not among the `operations` that {self._tool.name} declares.")
        try:
            handler = self._host.registry.resolve_operation(
                name if catalog.resolve_name(name) == listed_name else listed_name,  # an error quotes this name
                self._caller,
                include_hidden=self._declared_operations is not None,
            )
            tool = handler.compile_tool()
        except NotFoundError as error:
            raise ArgumentError(str(error)) from None
        if self._tool.read and not tool.read:
            self._report_rejected_write(tool.name)
            raise CallRejectedError(f"{name} is not a read. Use {SCRIPT_WRITE}.")
        return tool

    async def fetch_response(self, name: str, arguments: Json, context: CallContext) -> ApiResponse:
        return await self._host.fetch_response(
            name, arguments, context, include_hidden=self._declared_operations is not None
        )

    def get_status_advice(self, response: ApiResponse) -> str:
        return build_status_advice(response, self._host.snapshot.get_executor(response.call.tool.name).client)

    def returns_string_id(self, tool: Tool) -> bool:
        definitions = self._host.snapshot.catalog.get_api_for_tool(tool.name).mapper.output_flattener.definitions
        return any(
            "string" in get_schema_types(schema)
            for schema in find_schemas_at(tool.response.schema, definitions, ("id",))
        )

    async def get_stored_result(self, result_id: str) -> StoredResult:
        return await self._host.open_result_store(self._caller).get(result_id)
