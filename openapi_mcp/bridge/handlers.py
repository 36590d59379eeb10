"""The interface that every kind of tool implements, and the handlers of operations and custom tools."""

import asyncio
from abc import ABC, abstractmethod
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.bridge.custom_tool import CustomTool
from openapi_mcp.bridge.snapshot import Snapshot
from openapi_mcp.bridge.status_calls import add_status_call
from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.executor.request.rounded_numbers import reject_rounded_numbers
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.model.call import Caller, ToolCall
from openapi_mcp.model.errors import NotFoundError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.response import ApiResponse, Outcome
from openapi_mcp.model.result import Result
from openapi_mcp.model.tool import Tool
from openapi_mcp.results.formatter import ResultFormatter


class Invocation(NamedTuple):
    """The input of one call, and the formatter and audit line that its handler uses."""

    arguments: Json
    context: CallContext
    formatter: ResultFormatter
    audit_line: AuditLine

    @property
    def may_be_rounded(self) -> bool:
        """Whether the host may have rounded numbers in `arguments`. Those that a custom tool passes are exact."""
        return self.context.host_rounds_numbers and not self.context.nested

    def reject_rounded_numbers(self, tool: Tool) -> None:
        """Raise ArgumentError for a possibly rounded argument of `tool`, a custom tool or a saved script."""
        if self.may_be_rounded:
            reject_rounded_numbers(self.arguments, tool.schema, tool.schema.get("$defs", {}))


class ToolHandler(ABC):
    """Authorizes and runs the calls to one tool.

    All callers share a handler, so it holds no per-caller state. A reload creates new handlers for its `Snapshot`.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def is_allowed(self, caller: Caller) -> bool:
        """Return whether `caller` may call the tool by name."""

    @abstractmethod
    async def run(self, invocation: Invocation) -> Result:
        """Run the tool. Raises CallError if the call fails before it has a result."""

    def is_visible(self, caller: Caller) -> bool:
        """Return whether `caller` may see the tool's metrics and their own stored results of it."""
        return self.is_allowed(caller)

    def get_operation_name(self, arguments: Json) -> str | None:
        """Return the operation named in `arguments` if this is `call_read` or `call_write`, or else None."""
        return None

    def get_unavailable_hint(self, caller: Caller) -> str:
        """Return a sentence on how to enable the tool, for the error that `caller` gets if it is unavailable.

        Return "" if an access rule may be the cause, so that the error does not reveal that the tool exists.
        """
        return ""


class OperationHandler(ToolHandler):
    """An API operation. In search mode it can be called by name although it is not listed."""

    def __init__(self, snapshot: Snapshot, entry: CatalogEntry) -> None:
        super().__init__(entry.name)
        self._snapshot = snapshot
        self._entry = entry
        self._is_hidden = entry.name not in snapshot.catalog.entries  # only saved scripts can call it

    def is_allowed(self, caller: Caller) -> bool:
        return not self._is_hidden and self.is_allowed_in_saved_script(caller)

    def is_allowed_in_saved_script(self, caller: Caller) -> bool:
        return self._snapshot.access_policy.get_tool_filter(caller)(self._entry)

    def compile_tool(self) -> Tool:
        """Return the operation's tool. Raises NotFoundError if the operation does not compile."""
        catalog = self._snapshot.catalog
        tool = catalog.get_tool(self.name)
        if tool is None:
            raise NotFoundError(catalog.compile_errors[self.name].message)
        return tool

    async def run(self, invocation: Invocation) -> Result:
        return await self.run_call(ToolCall(self.compile_tool(), invocation.arguments), invocation)

    async def run_call(self, call: ToolCall, invocation: Invocation) -> Result:
        call = replace(call, may_be_rounded=invocation.may_be_rounded)
        response = await self.fetch_response(call, invocation.context, invocation.audit_line)
        return await invocation.formatter.format_response(response, self._snapshot.get_executor(self.name).client)

    async def fetch_response(self, call: ToolCall, context: CallContext, audit_line: AuditLine) -> ApiResponse:
        """Execute `call`, and record its response or its unknown outcome in `audit_line`."""
        # An argument such as `action=delete` makes a call to a read-only tool a write. With `read_only` set, the
        # executor rejects such a call from a caller who has no write access.
        if call.tool.read and not self._snapshot.access_policy.has_write_access(self.name, context.caller):
            context = replace(context, read_only=True)
        delivery = context.delivery or DeliveryState()
        try:
            response = await self._snapshot.get_executor(self.name).run(call, replace(context, delivery=delivery))
        except asyncio.CancelledError:
            if delivery.is_write and delivery.request_sent:
                audit_line.write_outcome = Outcome.UNKNOWN.value
            raise
        audit_line.record_response(response)
        return add_status_call(response, self._snapshot, context.caller)


class CustomToolHandler(ToolHandler):
    def __init__(self, snapshot: Snapshot, custom_tool: CustomTool) -> None:
        super().__init__(custom_tool.tool.name)
        self._access_policy = snapshot.access_policy
        self._custom_tool = custom_tool

    def is_allowed(self, caller: Caller) -> bool:
        return self._access_policy.get_tool_filter(caller)(self._custom_tool.entry)

    async def run(self, invocation: Invocation) -> Result:
        invocation.reject_rounded_numbers(self._custom_tool.tool)
        value = await self._custom_tool.run(invocation.arguments, invocation.context)
        return value if isinstance(value, Result) else await invocation.formatter.format_value((self.name,), value)
