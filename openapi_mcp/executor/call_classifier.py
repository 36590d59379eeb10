"""Decides from its arguments whether a call is a write, and whether it needs confirmation."""

from collections.abc import Hashable

from msgspec.structs import replace

from openapi_mcp.executor.context import CallContext
from openapi_mcp.executor.request.destructive_arguments import find_destructive_arguments, has_write_arguments
from openapi_mcp.executor.writes.masking import iter_strings
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import CallRejectedError
from openapi_mcp.model.threads import run_in_thread_if_large
from openapi_mcp.model.tool import PAGES_ARGUMENT
from openapi_mcp.schema.flatten import SchemaFlattener

_CLASSIFICATION_COST_PER_CHAR = 25  # in bytes of JSON processing, since query text is tokenized in Python
_MAX_CACHED_READS = 2000
_MAX_CACHED_VALUE_CHARS = 100


class CallClassifier:
    def __init__(self, flattener: SchemaFlattener, *, is_read_only: bool, confirm_destructive: bool) -> None:
        self._flattener = flattener
        self._is_read_only = is_read_only
        self._confirm_destructive = confirm_destructive
        self._harmless_reads: set[Hashable] = set()

    async def classify_call(self, call: ToolCall, context: CallContext) -> tuple[ToolCall, list[str]]:
        """Return the reclassified `call`, and the descriptions of its destructive arguments."""
        cache_key = _build_cache_key(call) if call.tool.read else None
        if cache_key in self._harmless_reads:
            return call, []
        cost = sum(map(len, iter_strings(call.arguments))) * _CLASSIFICATION_COST_PER_CHAR
        destructive_arguments = await run_in_thread_if_large(
            cost, find_destructive_arguments, _undo_read_inference(call), self._flattener
        )
        is_write = bool(destructive_arguments) or (
            call.tool.read and await run_in_thread_if_large(cost, has_write_arguments, call, self._flattener)
        )
        if is_write:
            return self._convert_to_write(call, context), destructive_arguments
        if cache_key:
            if len(self._harmless_reads) >= _MAX_CACHED_READS:
                self._harmless_reads.clear()
            self._harmless_reads.add(cache_key)
        return call, []

    def _convert_to_write(self, call: ToolCall, context: CallContext) -> ToolCall:
        """Return `call` as a write that needs confirmation, unless that is disabled for the tool or the bridge."""
        tool = call.tool
        if tool.read and (context.read_only or self._is_read_only):
            context.report_rejected_write(tool.name)
            raise CallRejectedError(
                f"With these arguments {tool.name} would change data, and only reads are allowed here."
            )
        confirm = tool.confirm or (self._confirm_destructive and not tool.skips_confirmation)
        arguments = {name: value for name, value in call.arguments.items() if name != PAGES_ARGUMENT}
        return replace(call, tool=replace(tool, read=False, confirm=confirm), arguments=arguments)


def _undo_read_inference(call: ToolCall) -> ToolCall:
    """Return `call` as a write if its tool is an inferred read, so that a wrong inference skips no argument check."""
    tool = call.tool
    return replace(call, tool=replace(tool, read=False)) if tool.is_inferred_read else call


def _build_cache_key(call: ToolCall) -> Hashable | None:
    """Return None unless every argument is a short scalar. Integers above 1 share a key, since none is a flag."""
    parts: list[object] = [call.tool.name]
    for name, value in call.arguments.items():
        if not (isinstance(value, int) or (isinstance(value, str) and len(value) <= _MAX_CACHED_VALUE_CHARS)):
            return None
        parts.append((name, type(value), min(value, 2) if isinstance(value, int) else value))
    return tuple(parts)
